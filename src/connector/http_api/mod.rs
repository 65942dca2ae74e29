//! An HTTP API that returns JSON, as a read-only data store.
//!
//! An API has no snapshot and no catalog. So a `Session` downloads each table that its run needs into a temporary file,
//! and describes and reads it from there. A request that fails therefore fails before any row of its table is read.

mod connector;
mod cursor_parameter;
mod download;
mod duplicates;
mod options;
mod page;
mod pager;
mod pagination;
mod path;
mod schema;
mod session;
mod settings;

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use self::cursor_parameter::TextFormats;
use self::session::Session;
use self::settings::Settings;
use super::http_client::HttpClient;
use super::{Connector, Endpoint};
use crate::data::Column;
use crate::error::Result;

pub struct HttpApi {
    settings: Settings,
    client: HttpClient,
    store_name: OnceLock<String>,
    /// By table name.
    known_schemas: Mutex<HashMap<String, KnownSchema>>,
}

/// What the last complete download of a table has shown. It lets an incremental run, which must be planned before its
/// cursor is known, describe the table without downloading all of it.
#[derive(Clone)]
struct KnownSchema {
    columns: Vec<Column>,
    text_formats: TextFormats,
    /// Cleared when a run uses it, and set when that run's records match it. So after any failure that an outdated
    /// schema could have caused, the next run downloads the whole table.
    is_confirmed: bool,
}

impl HttpApi {
    /// For an `https://` or `http://` URL. Does not connect.
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let (settings, client_settings) = Settings::parse(endpoint)?;
        let client = HttpClient::new(client_settings);
        Ok(Self { settings, client, store_name: OnceLock::new(), known_schemas: Mutex::default() })
    }

    /// Makes outage errors include `name`.
    pub fn set_store_name(&self, name: &str) {
        self.store_name.get_or_init(|| name.to_owned());
    }

    /// The connector keeps what it downloads, so each run needs its own.
    pub fn open_session(self: &Arc<Self>) -> Arc<dyn Connector> {
        Arc::new(Session::new(self.clone(), None))
    }

    /// Signs in, and requests the first page of each table whose path has no placeholder. Returns their number.
    pub async fn test_tables(self: &Arc<Self>) -> Result<usize> {
        self.client.sign_in().await?;
        let session = Session::new(self.clone(), Some(1));
        let mut table_count = 0;
        for table in self.settings.tables.iter().filter(|table| table.path.get_fields().is_empty()) {
            session.download_root_table(table).await?;
            table_count += 1;
        }
        Ok(table_count)
    }
}
