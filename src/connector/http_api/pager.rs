//! Requests the pages of one URL in order, and ends a sequence of pages that would never end.

use bytes::Bytes;
use foldhash::HashSet;
use url::Url;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::page::PageJson;
use super::pagination::{CurrentPage, require_single_page};
use super::settings::{ApiTable, Settings};
use crate::connector::http_client::header::LOCATION;
use crate::connector::http_client::{HttpClient, Request, Response};
use crate::error::{Error, Result};
use crate::limits::{MAX_API_PAGES, MAX_API_REDIRECTS, MAX_EMPTY_API_PAGES};

pub struct Pager<'a> {
    settings: &'a Settings,
    client: &'a HttpClient,
    table: &'a ApiTable,
    table_url: Url,
    next_url: Option<Url>,
    page_count: u64,
    record_count: u64,
    consecutive_empty_page_count: u64,
    /// Whether the previous page had records and no error property. Some APIs set that property on every page.
    follows_error_free_page: bool,
    /// Hashes of the URLs that were requested, and of the records of each page that had any.
    seen_urls: HashSet<u64>,
    seen_pages: HashSet<u64>,
}

impl<'a> Pager<'a> {
    pub fn new(settings: &'a Settings, client: &'a HttpClient, table: &'a ApiTable, table_url: Url) -> Self {
        let first_url = table.pagination.as_ref().map(|pagination| pagination.build_first_url(&table_url));
        Self {
            settings,
            client,
            table,
            next_url: Some(first_url.unwrap_or_else(|| table_url.clone())),
            table_url,
            page_count: 0,
            record_count: 0,
            consecutive_empty_page_count: 0,
            follows_error_free_page: false,
            seen_urls: HashSet::default(),
            seen_pages: HashSet::default(),
        }
    }

    pub fn get_record_count(&self) -> u64 {
        self.record_count
    }

    /// Returns the records of the next page, each a JSON object. None after the last page.
    pub async fn read_next_page(&mut self) -> Result<Option<Vec<Bytes>>> {
        let Some(url) = self.next_url.take() else { return Ok(None) };
        self.page_count += 1;
        self.seen_urls.insert(xxh3_64(url.as_str().as_bytes()));
        // A URL is never quoted, since it may hold a row value or a token.
        let subject = format!("Page {} of the table \"{}\"", self.page_count, self.table.name);
        let fetched = self.fetch_page(url).await;
        let (url, response) = fetched.map_err(|error| error.with_context(format_args!("{subject} cannot be read.")))?;
        self.parse_page(&url, &response).map(Some).map_err(|error| error.with_context(subject))
    }

    /// Follows redirects. Also returns the final URL.
    async fn fetch_page(&self, mut url: Url) -> Result<(Url, Response)> {
        for _ in 0..=MAX_API_REDIRECTS {
            if url.scheme() != "https" && !(url.scheme() == "http" && self.settings.allows_http) {
                return Err(Error::failed("A link or a redirect leads to a URL that does not start with https://."));
            }
            let is_own_origin = url.origin() == self.settings.base_url.origin();
            let mut request = Request::get(url);
            if is_own_origin {
                request.headers = self.settings.headers.clone();
            }
            let response = self.client.send(&request).await?;
            if response.status.is_success() {
                return Ok((request.url, response));
            }
            let location = response.headers.get(LOCATION).filter(|_| response.status.is_redirection());
            let target = location.and_then(|location| request.url.join(location.to_str().ok()?).ok());
            url = target.ok_or_else(|| build_status_error(&request.url, &response, is_own_origin))?;
        }
        Err(Error::failed(format!("The request was redirected more than {MAX_API_REDIRECTS} times.")))
    }

    /// Sets `next_url`. An error message continues a sentence whose subject is the page.
    fn parse_page(&mut self, url: &Url, response: &Response) -> Result<Vec<Bytes>> {
        let json = PageJson::parse(&response.body)?;
        let records = json.list_records(self.table)?;
        self.check_error_property(&json, records.is_empty())?;
        self.record_count += records.len() as u64;
        let page = CurrentPage {
            table_url: &self.table_url,
            url,
            headers: &response.headers,
            json: &json,
            last_record: records.last().copied(),
            page_count: self.page_count,
            record_count: self.record_count,
        };
        self.next_url = match &self.table.pagination {
            Some(pagination) => pagination.find_next_url(&page)?,
            None => require_single_page(&page, "the table has no pagination. Set it, if need be to the type none.")
                .map(|()| None)?,
        };
        self.check_progress(&records)?;
        Ok(records.iter().map(|record| response.body.slice_ref(record.as_bytes())).collect())
    }

    /// Some APIs report a failure with status 200 and no records, which would otherwise look like the end of the table.
    fn check_error_property(&mut self, json: &PageJson<'_>, is_empty: bool) -> Result<()> {
        let is_set = |name: &&str| {
            json.find_json(name).is_some_and(|value| !matches!(value, "null" | "false" | "0" | "\"\"" | "[]" | "{}"))
        };
        let error_property = ["error", "errors"].into_iter().find(is_set);
        if let Some(name) = error_property
            && is_empty
            && self.follows_error_free_page
        {
            return Err(Error::failed(format!(
                "has no records, and reports an error in \"{name}\". If the API ends its pages that way, set totalPath."
            )));
        }
        self.follows_error_free_page = !is_empty && error_property.is_none();
        Ok(())
    }

    fn check_progress(&mut self, records: &[&str]) -> Result<()> {
        let mut hasher = Xxh3::new();
        for record in records {
            hasher.update(record.as_bytes());
        }
        if !records.is_empty() && !self.seen_pages.insert(hasher.digest()) {
            return Err(Error::failed("repeats an earlier page. Check the table's pagination."));
        }
        let Some(next_url) = &self.next_url else { return Ok(()) };
        self.consecutive_empty_page_count = if records.is_empty() { self.consecutive_empty_page_count + 1 } else { 0 };
        if self.seen_urls.contains(&xxh3_64(next_url.as_str().as_bytes())) {
            Err(Error::failed("leads to a page that was already read. Check the table's pagination."))
        } else if self.consecutive_empty_page_count >= MAX_EMPTY_API_PAGES {
            Err(Error::failed(format!(
                "is the last of {MAX_EMPTY_API_PAGES} empty pages in a row, and has a next page."
            )))
        } else if self.page_count >= MAX_API_PAGES {
            Err(Error::failed(format!("has a next page, but the limit is {MAX_API_PAGES} pages.")))
        } else {
            Ok(())
        }
    }
}

/// The body is not quoted, since a server may repeat the request's credentials in it.
fn build_status_error(url: &Url, response: &Response, is_own_origin: bool) -> Error {
    let hint = match response.status.as_u16() {
        401 | 403 if !is_own_origin => " A link or a redirect led to another origin, which gets no credentials.",
        401 | 403 => " Check the data store's auth and secrets.",
        400 | 404 | 422 => " Check the table's path, pagination and cursorParameter.",
        429 => " Try again later, or lower requestsPerSecond.",
        _ => "",
    };
    response.to_error(format!("{} answered {}.{hint}", url.host_str().unwrap_or_default(), response.status))
}
