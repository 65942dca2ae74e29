//! Creates the client of a data store from the scheme of its URL.

use std::sync::Arc;

use crate::connector::d365::D365;
use crate::connector::files::FileStore;
use crate::connector::http_api::HttpApi;
use crate::connector::kafka::Kafka;
use crate::connector::{self, AllowedPaths, Connector, Endpoint};
use crate::error::{Error, Result};
use crate::limits::API_SAMPLE_RECORDS;

#[derive(Clone)]
pub enum StoreClient {
    Database(Arc<dyn Connector>),
    Files(Arc<FileStore>),
    HttpApi(Arc<HttpApi>),
    Kafka(Arc<Kafka>),
    D365(Arc<D365>),
}

impl StoreClient {
    /// Validates `endpoint`, but does not connect.
    pub(super) fn new(endpoint: &Endpoint, allowed_paths: &AllowedPaths) -> Result<Self> {
        if let Some(database) = connector::open_database(endpoint, allowed_paths) {
            return database.map(Self::Database);
        }
        let scheme = endpoint.url.split_once(':').map_or("", |(scheme, _)| scheme);
        match scheme {
            "file" | "s3" => Ok(Self::Files(Arc::new(FileStore::new(endpoint, allowed_paths)?))),
            "https" | "http" => Ok(Self::HttpApi(Arc::new(HttpApi::new(endpoint)?))),
            "kafka" => Ok(Self::Kafka(Arc::new(Kafka::new(endpoint)?))),
            "d365" => Ok(Self::D365(Arc::new(D365::new(endpoint)?))),
            _ => {
                let database_prefixes = connector::list_database_url_prefixes().join(", ");
                let message =
                    format!("url must start with {database_prefixes}, file:, s3://, https://, kafka:// or d365://.");
                Err(Error::invalid_field("url", message))
            }
        }
    }

    /// For validation and listings, which must not download whole tables. See `Connector::to_sampler`.
    pub fn into_sampler(self) -> Self {
        self.to_connector().and_then(|connector| connector.to_sampler(API_SAMPLE_RECORDS)).map_or(self, Self::Database)
    }

    /// Returns None for a store without tables. The connector of an HTTP API keeps what it reads, so call this once for
    /// each run.
    pub fn to_connector(&self) -> Option<Arc<dyn Connector>> {
        match self {
            Self::Database(connector) => Some(connector.clone()),
            Self::Files(file_store) => Some(file_store.clone()),
            Self::HttpApi(api) => Some(api.open_session()),
            Self::Kafka(_) | Self::D365(_) => None,
        }
    }

    /// Makes outage errors and wait reports include `store_name`. For Kafka and D365, the extract adds the name.
    pub(super) fn with_name(self, store_name: &str) -> Self {
        match &self {
            Self::Files(file_store) => {
                return Self::Files(Arc::new(FileStore::clone(file_store).with_store_name(store_name)));
            }
            Self::Database(connector) if let Some(limiter) = connector.get_limiter() => {
                limiter.set_store_name(store_name);
            }
            Self::HttpApi(api) => api.set_store_name(store_name),
            _ => {}
        }
        self
    }
}
