//! The catalog: everything that the server itself stores, in SQLite or PostgreSQL.
//!
//! Each query is written once, inside `query!`. Read through [`Catalog::get_connection`], and write only through
//! [`Catalog::begin`]. Never take a second connection while holding one: under load that would exhaust the pool.

mod cache_versions;
mod connection;
mod corruption;
mod json_column;
mod migrate;
mod outage;
mod paging;
pub mod schema;
pub mod settings;
mod transaction;

use std::sync::Arc;

use diesel::QueryResult;
use futures::future::BoxFuture;

pub use cache_versions::{CacheKind, CacheVersions};
pub use connection::{Backend, CatalogLocation, Conn};
pub use corruption::{Corruption, LenientJsonColumn, LenientParse, retain_intact};
pub use json_column::JsonColumn;
pub use outage::{build_session_setup, with_timeout};
pub(crate) use paging::select_page;
pub use transaction::Tx;

use crate::error::{Error, Result};
use crate::limits::{CATALOG_BULK_TIMEOUT, CATALOG_TIMEOUT};

const POOL_SIZE: usize = 16;
/// Keeps a statement's bound values below SQLite's limit of 32,766, for rows of up to 32 columns.
pub const MAX_ROWS_PER_STATEMENT: usize = 1_000;

/// Runs one Diesel query on whichever database `$conn` is connected to, and returns a `QueryResult`.
///
/// `query!(conn, runs::table.find(id).select(Run::as_select()) => get_result::<Run>)`. The query is expanded once for
/// each backend, so it may be a block that builds a boxed query. `=> count` returns the number of rows.
///
/// A query for a single row (`get_result`, `first`) must have an index: see `run_on_sqlite`.
macro_rules! query {
    ($conn:expr, $query:expr => count) => {
        $crate::catalog::query!($conn, $query.count() => load::<i64>).map(|counts| counts.into_iter().sum::<i64>())
    };
    ($conn:expr, $query:expr => $method:ident $(::<$row:ty>)?) => {
        match ($conn.backend(), matches!(stringify!($method), "get_result" | "first")) {
            ($crate::catalog::Backend::Postgres(conn), is_single_row) => {
                let statement: futures::future::BoxFuture<'_, _> =
                    Box::pin(diesel_async::RunQueryDsl::$method$(::<$row>)?($query, conn));
                $crate::catalog::run_on_postgres(is_single_row, statement).await
            }
            ($crate::catalog::Backend::Sqlite(conn), is_single_row) => {
                $crate::catalog::run_on_sqlite(is_single_row, || diesel::RunQueryDsl::$method$(::<$row>)?($query, conn))
            }
        }
    };
}
pub(crate) use query;

/// `statement` is boxed so that the type of its query is no part of the caller's future, which shortens the build.
pub(crate) async fn run_on_postgres<T>(
    is_single_row: bool,
    statement: BoxFuture<'_, QueryResult<T>>,
) -> QueryResult<T> {
    outage::with_custom_timeout(if is_single_row { CATALOG_TIMEOUT } else { CATALOG_BULK_TIMEOUT }, statement).await
}

/// SQLite blocks, so the thread's other tasks move to another thread first. For a single row that would take longer
/// than the query.
pub(crate) fn run_on_sqlite<T>(is_single_row: bool, statement: impl FnOnce() -> T) -> T {
    if is_single_row {
        return statement();
    }
    let mut statement = Some(statement);
    let mut result = None;
    run_blocking(&mut || result = statement.take().map(|statement| statement()));
    result.expect("run_blocking calls its closure once")
}

/// Not generic, so that `block_in_place` is compiled once and not for each query.
fn run_blocking(work: &mut dyn FnMut()) {
    tokio::task::block_in_place(work);
}

/// A handle to the catalog's connection pool. Cloning is cheap.
#[derive(Clone)]
pub struct Catalog(Arc<CatalogState>);

struct CatalogState {
    pool: connection::Pool,
    /// SQLite has one writer. Waiting here is fair and blocks no thread, unlike its busy handler.
    sqlite_write_lock: Arc<tokio::sync::Mutex<()>>,
    version_reader: cache_versions::SharedReader,
}

impl Catalog {
    /// Connects, and applies the pending migrations.
    pub async fn open(location: CatalogLocation) -> Result<Self> {
        migrate::run_migrations(&location).await?;
        let pool = connection::Pool::builder(location).max_size(POOL_SIZE).build().map_err(Error::internal)?;
        Ok(Self(Arc::new(CatalogState { pool, sqlite_write_lock: Arc::default(), version_reader: Default::default() })))
    }

    pub fn location(&self) -> &CatalogLocation {
        self.0.pool.manager()
    }

    pub fn get_connection(&self) -> BoxFuture<'_, Result<Conn>> {
        Box::pin(async {
            let pooled = tokio::time::timeout(CATALOG_TIMEOUT, self.0.pool.get()).await;
            let pooled = pooled.map_err(|_| outage::report_outage("timed out waiting for a connection"))?;
            Ok(Conn::new(pooled.map_err(outage::report_outage)?))
        })
    }
}

/// The one check of `expectedVersion`. A definition that does not exist yet is at version 0.
pub fn check_version(kind: &str, name: &str, expected: Option<i64>, current: i64) -> Result<()> {
    match expected {
        Some(expected) if expected != current => Err(Error::version_conflict(kind, name, expected, current)),
        _ => Ok(()),
    }
}

/// Asserts that `json` parses as a `T`, and that the value serializes to the same text.
#[cfg(test)]
pub fn assert_stored_json<T: serde::Serialize + serde::de::DeserializeOwned>(json: &str) {
    let value: T = serde_json::from_str(json).unwrap();
    assert_eq!(serde_json::to_string(&value).unwrap(), json);
}
