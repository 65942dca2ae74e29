//! Connections to the catalog, and their pool.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use deadpool::managed::{Manager, Metrics, Object, RecycleError, RecycleResult};
use diesel::connection::SimpleConnection;
use diesel::{Connection, QueryResult, SqliteConnection};
use diesel_async::{AsyncPgConnection, SimpleAsyncConnection};
use futures::future::BoxFuture;
use tokio::task::block_in_place;

use super::{build_session_setup, with_timeout};
use crate::connector::{Endpoint, postgres};
use crate::error::{Error, Result};
use crate::limits::CATALOG_TIMEOUT;

/// In PostgreSQL the catalog has a schema of its own, so that it can share a database.
pub(super) const POSTGRES_SCHEMA: &str = "ferryline";
/// A connection that was last verified this long ago is pinged before it is used. That includes one whose statement timed out.
const MAX_IDLE_WITHOUT_PING: Duration = Duration::from_millis(250);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type Pool = deadpool::managed::Pool<CatalogLocation>;

pub enum CatalogLocation {
    Sqlite(PathBuf),
    Postgres(Endpoint),
}

// One connection is pooled either way, so the difference in size costs nothing.
#[allow(clippy::large_enum_variant)]
pub enum Backend {
    Postgres(AsyncPgConnection),
    Sqlite(SqliteConnection),
}

impl CatalogLocation {
    /// PostgreSQL if there is a URL, else the SQLite file.
    pub fn from_url_or_file(url: Option<&str>, sqlite_file: PathBuf) -> Result<Self> {
        match url {
            None => Ok(Self::Sqlite(sqlite_file)),
            Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                Ok(Self::Postgres(Endpoint::from_url(url)))
            }
            Some(_) => Err(Error::invalid_input("--database-url must start with postgres://. Omit it to use SQLite.")),
        }
    }

    /// Opens a connection outside the pool. Boxed, since its 14 kB would be part of each future that takes a connection.
    pub fn connect(&self) -> BoxFuture<'_, Result<Backend>> {
        Box::pin(self.open_backend())
    }

    async fn open_backend(&self) -> Result<Backend> {
        let map_error = |cause: &dyn std::error::Error| {
            let source = cause.source().map(|source| format!(": {source}")).unwrap_or_default();
            Error::failed(format!("Cannot open the server's database: {cause}{source}."))
        };
        let mut backend = match self {
            Self::Sqlite(path) => {
                let conn = block_in_place(|| SqliteConnection::establish(&path.to_string_lossy()));
                Backend::Sqlite(conn.map_err(|error| map_error(&error))?)
            }
            Self::Postgres(endpoint) => {
                let settings = postgres::Settings::new(endpoint)?;
                // `connect_timeout` covers only the TCP handshake.
                let connected = tokio::time::timeout(CATALOG_TIMEOUT, settings.config.connect(settings.tls)).await;
                let (client, connection) =
                    connected.map_err(|error| map_error(&error))?.map_err(|error| map_error(&error))?;
                let conn = AsyncPgConnection::try_from_client_and_connection(client, connection).await;
                Backend::Postgres(conn.map_err(|error| map_error(&error))?)
            }
        };
        let setup = match backend {
            Backend::Sqlite(_) => format!(
                "PRAGMA busy_timeout = {}; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
                CATALOG_TIMEOUT.as_millis()
            ),
            Backend::Postgres(_) => format!("{}; SET search_path = {POSTGRES_SCHEMA}", build_session_setup()),
        };
        backend.execute(&setup).await.map_err(|error| map_error(&error))?;
        Ok(backend)
    }
}

impl Backend {
    /// Runs statements without bound parameters.
    pub async fn execute(&mut self, sql: &str) -> QueryResult<()> {
        match self {
            Self::Postgres(conn) => with_timeout(conn.batch_execute(sql)).await,
            Self::Sqlite(conn) => block_in_place(|| conn.batch_execute(sql)),
        }
    }
}

pub struct PooledConnection {
    backend: Backend,
    /// If true on drop, the connection is closed, not reused: it would keep its locks while it waits in the pool.
    pub(super) in_transaction: bool,
    verified_at: Instant,
}

impl Manager for CatalogLocation {
    type Type = PooledConnection;
    type Error = Error;

    async fn create(&self) -> Result<PooledConnection> {
        Ok(PooledConnection { backend: self.connect().await?, in_transaction: false, verified_at: Instant::now() })
    }

    async fn recycle(&self, pooled: &mut PooledConnection, _: &Metrics) -> RecycleResult<Error> {
        if matches!(pooled.backend, Backend::Postgres(_)) && pooled.verified_at.elapsed() > MAX_IDLE_WITHOUT_PING {
            if !matches!(tokio::time::timeout(PING_TIMEOUT, pooled.backend.execute("")).await, Ok(Ok(()))) {
                return Err(RecycleError::message("the connection does not answer"));
            }
            pooled.verified_at = Instant::now();
        }
        Ok(())
    }
}

/// A pooled connection, for `query!`.
pub struct Conn(Option<Object<CatalogLocation>>);

impl Conn {
    pub(super) fn new(pooled: Object<CatalogLocation>) -> Self {
        Self(Some(pooled))
    }

    pub(super) fn pooled(&mut self) -> &mut PooledConnection {
        self.0.as_mut().expect("the connection is taken only on drop")
    }

    /// Counts as one statement in the metrics.
    pub fn backend(&mut self) -> &mut Backend {
        metrics::counter!("ferryline_catalog_statements_total").increment(1);
        &mut self.pooled().backend
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        if let Some(pooled) = self.0.take_if(|pooled| pooled.in_transaction) {
            drop(Object::take(pooled));
        }
    }
}
