//! Computes the URL of each page. Error messages continue a sentence whose subject is the page.

use url::Url;

use super::options::Pagination;
use super::page::{PageJson, find_in_object, to_token};
use super::path::set_query_parameter;
use crate::connector::http_client::header::{HeaderMap, LINK};
use crate::error::{Error, Problems, Result};

/// Where widely used APIs announce a further page.
const NEXT_PAGE_PATHS: [&str; 20] = [
    "next",
    "next_url",
    "nextUrl",
    "next_page",
    "next_cursor",
    "nextCursor",
    "nextPageToken",
    "@odata.nextLink",
    "has_more",
    "hasMore",
    "links.next",
    "meta.next",
    "paging.next",
    "next_page_token",
    "next_page_url",
    "nextLink",
    "nextRecordsUrl",
    "nextToken",
    "meta.next_cursor",
    "response_metadata.next_cursor",
];

/// Where widely used APIs give the number of records of all pages.
const TOTAL_PATHS: [&str; 7] =
    ["total", "total_count", "totalCount", "totalResults", "totalSize", "@odata.count", "meta.total"];

/// A page, and how far its request has come.
pub struct CurrentPage<'a> {
    /// The URL that the path of the table gives, without a parameter for paging.
    pub table_url: &'a Url,
    /// The URL that returned the page, after redirects.
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
    pub json: &'a PageJson<'a>,
    pub last_record: Option<&'a str>,
    /// The pages and the records so far, including this page.
    pub page_count: u64,
    pub record_count: u64,
}

impl Pagination {
    pub fn validate(&self, problems: &mut Problems) {
        match self {
            Self::Cursor { path, field, .. } if path.is_some() == field.is_some() => {
                problems.add("pagination", "Pagination of the type cursor needs either path or field.");
            }
            Self::Page { start: Some(start), .. } if *start > 1 => {
                problems.add("pagination.start", format!("start must be 0 or 1, not {start}."));
            }
            _ => {}
        }
    }

    pub fn build_first_url(&self, table_url: &Url) -> Url {
        self.build_numbered_url(table_url, 0, 0).unwrap_or_else(|| table_url.clone())
    }

    /// For the types `offset` and `page`: the URL that follows `page_count` pages with `record_count` records.
    fn build_numbered_url(&self, table_url: &Url, page_count: u64, record_count: u64) -> Option<Url> {
        let (parameter, number) = match self {
            Self::Offset { parameter, .. } => (parameter.as_deref().unwrap_or("offset"), record_count),
            Self::Page { parameter, start, .. } => {
                (parameter.as_deref().unwrap_or("page"), start.unwrap_or(1) + page_count)
            }
            _ => return None,
        };
        Some(set_query_parameter(table_url, parameter, &number.to_string()))
    }

    /// None after the last page. A short page is not taken for the last, since a server may cap the page size.
    pub fn find_next_url(&self, page: &CurrentPage<'_>) -> Result<Option<Url>> {
        let resolve_link = |link: &str| {
            page.url.join(link).map_err(|error| Error::failed(format!("has an invalid next link: {error}.")))
        };
        let lacks_next_value = match self {
            Self::LinkHeader {} => !page.headers.contains_key(LINK),
            Self::NextUrl { path } | Self::Cursor { path: Some(path), .. } => page.json.find_json(path).is_none(),
            _ => false,
        };
        // A misspelled path would otherwise make the first page the last.
        if lacks_next_value && page.page_count == 1 {
            require_single_page(page, "not where the table's pagination expects it. Correct its type or its path.")?;
        }
        match self {
            Self::None {} => Ok(None),
            Self::LinkHeader {} => find_next_link(page.headers).as_deref().map(resolve_link).transpose(),
            Self::NextUrl { path } => {
                to_token(page.json.find_json(path), path)?.as_deref().map(resolve_link).transpose()
            }
            Self::Cursor { parameter, path, field } => {
                let cursor = match (path, field.as_ref().zip(page.last_record)) {
                    (Some(path), _) => to_token(page.json.find_json(path), path)?,
                    (None, Some((field, record))) => {
                        let cursor = to_token(find_in_object(record, field), field)?;
                        Some(cursor.ok_or_else(|| Error::failed(format!("ends in a record without \"{field}\".")))?)
                    }
                    (None, None) => None,
                };
                let next_url = cursor.map(|cursor| set_query_parameter(page.table_url, parameter, &cursor));
                // Some APIs, such as Solr, end with an empty page that repeats its own cursor.
                Ok(next_url.filter(|next_url| page.last_record.is_some() || next_url != page.url))
            }
            Self::Offset { total_path, .. } | Self::Page { total_path, .. } => {
                if is_last_numbered_page(page, total_path.as_deref())? {
                    return Ok(None);
                }
                Ok(self.build_numbered_url(page.table_url, page.page_count, page.record_count))
            }
        }
    }
}

fn is_last_numbered_page(page: &CurrentPage<'_>, total_path: Option<&str>) -> Result<bool> {
    let Some(path) = total_path else {
        if page.last_record.is_some() {
            return Ok(false);
        }
        let Some(path) = find_unreached_total_path(page) else { return Ok(true) };
        return Err(Error::failed(format!(
            "is empty, although \"{path}\" announces more than the {} records that have arrived. Check the \
             pagination's type, parameter and start.",
            page.record_count
        )));
    };
    let total = to_token(page.json.find_json(path), path)?.and_then(|text| text.parse::<u64>().ok());
    let total = total.ok_or_else(|| Error::failed(format!("has no number of records at the totalPath \"{path}\".")))?;
    let record_count = page.record_count;
    if record_count > total && page.page_count == 1 {
        return Err(Error::failed(format!("has {record_count} records, but the totalPath \"{path}\" gives {total}.")));
    }
    if record_count < total && page.last_record.is_none() {
        return Err(Error::unavailable(format!(
            "is empty, although only {record_count} of {total} records have arrived."
        )));
    }
    Ok(record_count >= total)
}

/// Returns the first of `TOTAL_PATHS` at which `page` has a number above its `record_count`.
fn find_unreached_total_path(page: &CurrentPage<'_>) -> Option<&'static str> {
    TOTAL_PATHS.into_iter().find(|path| {
        let total = page.json.find_json(path).and_then(|json| json.parse::<u64>().ok());
        total.is_some_and(|total| total > page.record_count)
    })
}

/// Fails if `page` announces a next page, which would be lost. `problem` ends the message, after "but".
pub fn require_single_page(page: &CurrentPage<'_>, problem: &str) -> Result<()> {
    let is_set = |path: &&str| page.json.find_json(path).is_some_and(|json| !matches!(json, "null" | "false" | "\"\""));
    // The properties of a page that is itself the record are data.
    let is_record = page.last_record.is_some_and(|record| page.json.is_whole_page(record));
    let next_page_path = NEXT_PAGE_PATHS.into_iter().find(is_set);
    let location = match next_page_path.or_else(|| find_unreached_total_path(page)) {
        Some(path) if !is_record => format!("\"{path}\""),
        _ if find_next_link(page.headers).is_some() => "its Link header".to_owned(),
        _ => return Ok(()),
    };
    Err(Error::failed(format!("announces a next page in {location}, but {problem}")))
}

/// Returns the target of the link with the relation `next` (RFC 8288).
fn find_next_link(headers: &HeaderMap) -> Option<String> {
    let is_next_relation = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, relations)| {
            let mut relations = relations.split([' ', '"', '\'', ',']);
            name.trim().eq_ignore_ascii_case("rel") && relations.any(|relation| relation.eq_ignore_ascii_case("next"))
        })
    };
    headers.get_all(LINK).iter().find_map(|header| {
        let header = String::from_utf8_lossy(header.as_bytes());
        let mut links = header.split('<').filter_map(|link| link.split_once('>'));
        let next_link = links.find(|(_, parameters)| parameters.split(';').any(is_next_relation));
        next_link.map(|(target, _)| target.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_link_is_found_among_others() {
        for (header, expected) in [
            (r#"<a?x=1,2>; rel="prev", <b?x=1;2>; title="t"; rel="last next", <c>; rel=first"#, Some("b?x=1;2")),
            ("<a>;REL=next,<b>;rel=last", Some("a")),
            (r#"<a?rel=next>; rel="next-archive""#, None),
        ] {
            let headers = HeaderMap::from_iter([(LINK, header.parse().unwrap())]);
            assert_eq!(find_next_link(&headers).as_deref(), expected, "{header}");
        }
    }
}
