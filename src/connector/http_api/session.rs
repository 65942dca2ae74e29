//! Downloads each table of a run at most once for each pass, and keeps its records for the run's selects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_stream::try_stream;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use url::Url;

use super::HttpApi;
use super::cursor_parameter::{TextFormats, format_watermark};
use super::download::{Download, DownloadContents};
use super::pager::Pager;
use super::path::set_query_parameter;
use super::settings::ApiTable;
use crate::connector::http_client::{HttpClient, RetryPolicy};
use crate::connector::{Select, SourceStatus};
use crate::data::{Condition, Value};
use crate::error::{Error, Result};
use crate::limits::STORE_PROBE_TIMEOUT;

/// The values of a path's placeholders.
pub type PathValues = Vec<Value<'static>>;

/// Clones share their downloads.
#[derive(Clone)]
pub struct Session {
    pub api: Arc<HttpApi>,
    /// If set, the pages of a URL are read only until they have given this many records.
    pub sample_size: Option<u64>,
    pub state: Arc<SessionState>,
    client: HttpClient,
}

pub struct SessionState {
    /// As of before the first request. A row that changes later may have been missed.
    pub status: SourceStatus,
    pub needs_second_pass: AtomicBool,
    pub descriptions: parking_lot::Mutex<Descriptions>,
    /// By table name and the value of `cursorParameter`.
    downloads: tokio::sync::Mutex<HashMap<(String, Option<String>), Download>>,
}

/// What the session remembers of the tables that it has described.
#[derive(Default)]
pub struct Descriptions {
    /// The tables with placeholders whose records have not been requested for their parents yet, parents first. Each
    /// has a select of its parent's values for the placeholders.
    pub pending_children: Vec<(String, Select)>,
    /// The tables with placeholders whose columns were inferred.
    pub inferred_children: HashSet<String>,
    /// The tables of which a run may read only the rows that have changed.
    pub incremental_tables: HashSet<String>,
}

/// The records that a select reads.
pub struct LoadedTable {
    pub contents: DownloadContents,
    pub text_formats: TextFormats,
    /// Whether it has all records of a table without placeholders.
    pub is_complete: bool,
}

impl Session {
    pub fn new(api: Arc<HttpApi>, sample_size: Option<u64>) -> Self {
        // A client waits for a sample.
        let client = if sample_size.is_some() { api.client.with_retry(RetryPolicy::Never) } else { api.client.clone() };
        let state = SessionState {
            status: SourceStatus::from_local_clock(),
            needs_second_pass: AtomicBool::new(false),
            descriptions: Default::default(),
            downloads: Default::default(),
        };
        Self { api, sample_size, state: Arc::new(state), client }
    }

    pub fn get_table(&self, name: &str) -> Result<&ApiTable> {
        self.api.settings.tables.iter().find(|table| table.name == name).ok_or_else(|| Error::not_found("table", name))
    }

    /// For a table without placeholders.
    pub async fn download_root_table(&self, table: &ApiTable) -> Result<LoadedTable> {
        self.download_table(table, vec![Vec::new()], None).await
    }

    /// Returns at least the records that match `select`.
    pub async fn download_selected(&self, table: &ApiTable, select: &Select) -> Result<LoadedTable> {
        if !table.path.get_fields().is_empty() {
            return self.download_table(table, list_path_values(table, select)?, None).await;
        }
        let cursor_value = select.watermark.as_deref().filter(|_| table.cursor_parameter.is_some()).and_then(|bound| {
            let known_schemas = self.api.known_schemas.lock();
            let format = known_schemas.get(&table.name).and_then(|known| known.text_formats.get(&bound.column.name));
            format_watermark(&bound.column, &bound.value, format.copied())
        });
        self.download_table(table, vec![Vec::new()], cursor_value).await
    }

    /// Reads the pages for each of `requests` that were not read before. The result includes the earlier records.
    pub async fn download_table(
        &self,
        table: &ApiTable,
        requests: Vec<PathValues>,
        cursor_value: Option<String>,
    ) -> Result<LoadedTable> {
        let mut downloads = self.state.downloads.lock().await;
        let cursor_value = cursor_value.filter(|_| !downloads.contains_key(&(table.name.clone(), None)));
        let key = (table.name.clone(), cursor_value);
        // It is put back only on success, so that no select sees a part of a pass.
        let mut download = downloads.remove(&key).map_or_else(Download::new, Ok)?;
        let passes = self.run_passes(table, &mut download, &requests, key.1.as_deref());
        let outcome = match self.sample_size {
            None => passes.await,
            Some(_) => tokio::time::timeout(STORE_PROBE_TIMEOUT, passes).await.unwrap_or_else(|_| {
                let seconds = STORE_PROBE_TIMEOUT.as_secs();
                Err(Error::unavailable(format!("A sample of the table \"{}\" took more than {seconds} s.", table.name)))
            }),
        };
        let contents = outcome.map_err(|error| match self.api.store_name.get() {
            Some(store_name) => error.with_store_name(store_name),
            None => error,
        })?;
        let is_complete = key.1.is_none() && table.path.get_fields().is_empty();
        let loaded = LoadedTable { contents, text_formats: download.text_formats.clone(), is_complete };
        downloads.insert(key, download);
        Ok(loaded)
    }

    /// None unless the whole table has been downloaded.
    pub async fn count_downloaded_rows(&self, table: &ApiTable) -> Result<Option<u64>> {
        let mut downloads = self.state.downloads.lock().await;
        let Some(download) = downloads.get_mut(&(table.name.clone(), None)) else { return Ok(None) };
        Ok(Some(download.get_contents(table).await?.row_count))
    }

    async fn run_passes(
        &self,
        table: &ApiTable,
        download: &mut Download,
        requests: &[PathValues],
        cursor_value: Option<&str>,
    ) -> Result<DownloadContents> {
        let settings = &self.api.settings;
        let pass_count = if self.state.needs_second_pass.load(Ordering::Relaxed) { 2 } else { 1 };
        for pass in 1..=pass_count {
            let mut pending_urls = Vec::new();
            for path_values in requests {
                let mut url = table.path.build_url(&settings.base_url, path_values)?;
                if let Some((parameter, value)) = table.cursor_parameter.as_ref().zip(cursor_value) {
                    url = set_query_parameter(&url, parameter, value);
                }
                if let Some(request_index) = download.begin_pass(url.as_str(), path_values, pass) {
                    pending_urls.push((request_index, url));
                }
            }
            let mut pages = self.stream_all_pages(table, pending_urls);
            while let Some((request_index, records)) = pages.try_next().await? {
                download.add_page(table, request_index, &records)?;
            }
        }
        download.get_contents(table).await
    }

    /// Reads up to `maxConnections` of `urls` at once. Each page comes with the request index of its URL.
    fn stream_all_pages<'a>(
        &'a self,
        table: &'a ApiTable,
        urls: Vec<(usize, Url)>,
    ) -> BoxStream<'a, Result<(usize, Vec<Bytes>)>> {
        let stream_pages = move |(request_index, url): (usize, Url)| -> BoxStream<'a, Result<(usize, Vec<Bytes>)>> {
            Box::pin(try_stream! {
                let mut pager = Pager::new(&self.api.settings, &self.client, table, url);
                while pager.get_record_count() < self.sample_size.unwrap_or(u64::MAX) {
                    let Some(records) = pager.read_next_page().await? else { break };
                    yield (request_index, records);
                }
            })
        };
        stream::iter(urls).map(stream_pages).flatten_unordered(self.api.settings.max_connections).boxed()
    }
}

/// Takes the values of the placeholders from the keys that `select` looks up.
fn list_path_values(table: &ApiTable, select: &Select) -> Result<Vec<PathValues>> {
    let fields = table.path.get_fields();
    for condition in &select.conditions {
        let Condition::KeyIn(key_set) = condition else { continue };
        let find_index = |field: &String| key_set.columns.iter().position(|column| column.name == *field);
        if let Some(indices) = fields.iter().map(find_index).collect::<Option<Vec<_>>>() {
            let to_path_values = |key: &PathValues| indices.iter().map(|index| key[*index].clone()).collect();
            return Ok(key_set.keys.iter().map(to_path_values).collect());
        }
    }
    Err(Error::failed(format!(
        "The table \"{}\" has the path \"{}\", so only a child transfer can read it, with sourceLinks for: {}.",
        table.name,
        table.path.get_text(),
        fields.join(", ")
    )))
}
