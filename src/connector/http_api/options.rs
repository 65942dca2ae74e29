//! The JSON form of an HTTP API's options. `docs/http-apis.md` describes each.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::connector::http_client::ClientAuthentication;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Options {
    pub allow_http: bool,
    pub auth: Option<Auth>,
    pub headers: BTreeMap<String, String>,
    pub requests_per_second: Option<f64>,
    pub max_connections: Option<usize>,
    pub max_retries: Option<u32>,
    pub retry_delay_seconds: Option<f64>,
    pub read_timeout_seconds: Option<NonZeroU32>,
    pub tables: BTreeMap<String, TableOptions>,
}

/// Empty variants have braces, since serde ignores unknown fields in a unit variant.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Auth {
    Bearer {},
    Header {
        name: String,
    },
    Basic {
        username: Option<String>,
    },
    #[serde(rename = "oauth2")]
    OAuth2 {
        token_url: String,
        client_id: String,
        scope: Option<String>,
        audience: Option<String>,
        #[serde(default)]
        client_authentication: ClientAuthentication,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TableOptions {
    pub path: String,
    pub records: Option<String>,
    #[serde(default)]
    pub primary_key: Vec<String>,
    pub pagination: Option<Pagination>,
    pub cursor_parameter: Option<String>,
    /// The name of each column and of its type, in order.
    pub columns: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Pagination {
    None {},
    LinkHeader {},
    NextUrl {
        path: String,
    },
    /// The next cursor is at `path` in the page, or in `field` of its last record.
    Cursor {
        parameter: String,
        path: Option<String>,
        field: Option<String>,
    },
    Offset {
        parameter: Option<String>,
        total_path: Option<String>,
    },
    Page {
        parameter: Option<String>,
        start: Option<u64>,
        total_path: Option<String>,
    },
}
