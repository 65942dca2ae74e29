//! The `Connector` implementation: metadata queries, and beginning transactions.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::connection::{AccessMode, AsyncConnection};
use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::pool::ConnectionPool;
use super::transaction::Transaction;
use super::{catalog, constraints, ddl, table_status};
use crate::connector::sql::{self, Database, Dialect, Session};
use crate::connector::{
    AllowedPaths, Capabilities, ColumnChange, ConnectionLimiter, ConnectionLimits, Connector, Endpoint, ForeignKey,
    NewTable, Purpose, Reader, Table, TableAlteration, TableListing, TableName, TableVersion, WriteLockScope, Writer,
};
use crate::data::Column;
use crate::error::{Error, Result};

const CAPABILITIES: Capabilities = Capabilities {
    store_type: "SQLite",
    supports_procedures: false,
    write_lock_scope: WriteLockScope::Database,
    defers_all_foreign_keys: true,
    ..Capabilities::STANDARD_SQL
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoOptions {}

pub struct SqliteConnector {
    path: PathBuf,
    /// None for the server's own files.
    allowed_paths: Option<AllowedPaths>,
    /// Only for a file that the server reads while it writes it. Such a file uses a write-ahead log.
    pool: Option<Arc<ConnectionPool>>,
    limiter: Arc<ConnectionLimiter>,
}

impl SqliteConnector {
    pub fn new(endpoint: &Endpoint, allowed_paths: &AllowedPaths) -> Result<Self> {
        endpoint.check_secret_names(&[])?;
        let (limits, endpoint) = ConnectionLimits::extract_from(endpoint)?;
        endpoint.parse_options::<NoOptions>()?;
        let path = endpoint.url.strip_prefix("sqlite:").map(|rest| rest.strip_prefix("//").unwrap_or(rest));
        let Some(path) = path.filter(|path| !path.is_empty() && !path.contains('?') && *path != ":memory:") else {
            return Err(Error::invalid_field(
                "url",
                "url must name a file, as in sqlite:shop.db, and must have no query parameters.",
            ));
        };
        let path = PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy());
        allowed_paths.resolve(&path).map_err(|error| Error::invalid_field("url", error.to_string()))?;
        let limiter = ConnectionLimiter::new(limits);
        Ok(Self { path, allowed_paths: Some(allowed_paths.clone()), pool: None, limiter })
    }

    /// For one of the server's own files. It uses a write-ahead log, so that readers never wait.
    pub fn new_internal(path: PathBuf) -> Self {
        Self { pool: Some(Arc::default()), ..Self::new_write_once(path) }
    }

    /// For one of the server's own files that is read only after it is complete. A log would double the bytes written.
    pub fn new_write_once(path: PathBuf) -> Self {
        Self { path, allowed_paths: None, pool: None, limiter: ConnectionLimiter::new(ConnectionLimits::default()) }
    }

    fn resolve_path(&self) -> Result<PathBuf> {
        match &self.allowed_paths {
            Some(allowed_paths) => allowed_paths.resolve(&self.path),
            None => Ok(self.path.clone()),
        }
    }

    fn file_exists(&self) -> Result<bool> {
        Ok(self.resolve_path()?.exists())
    }

    async fn begin_transaction(&self, mode: AccessMode, purpose: Purpose) -> Result<AsyncConnection> {
        if mode == AccessMode::Read && !self.file_exists()? {
            return Err(Error::failed(format!("There is no SQLite file \"{}\".", self.path.display())));
        }
        AsyncConnection::open(self.resolve_path()?, mode, self.pool.clone(), &self.limiter, purpose).await
    }

    async fn query_metadata<T: Send + 'static>(
        &self,
        query: impl FnOnce(&rusqlite::Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.begin_transaction(AccessMode::Read, Purpose::Metadata).await?;
        let result = connection.run(query).await;
        connection.close().await;
        result
    }
}

/// A file has one schema, so any other prefix is part of the name.
fn parse_table_name(name: &str) -> TableName {
    TableName::unqualified(name.strip_prefix("main.").unwrap_or(name))
}

#[async_trait]
impl Connector for SqliteConnector {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    async fn list_table_names(&self) -> Result<Vec<String>> {
        Ok(self.list_tables().await?.iter().map(TableListing::format_name).collect())
    }

    async fn list_tables(&self) -> Result<Vec<TableListing>> {
        if self.allowed_paths.is_none() && !self.file_exists()? {
            return Ok(Vec::new());
        }
        Ok(sql::list_user_tables(&self.query_metadata(catalog::list_tables).await?))
    }

    async fn describe_table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.describe_tables(&[name.to_owned()]).await?.pop().flatten())
    }

    async fn describe_tables(&self, names: &[String]) -> Result<Vec<Option<Table>>> {
        if !self.file_exists()? {
            return Ok(vec![None; names.len()]);
        }
        let names = names.to_vec();
        self.query_metadata(move |connection| catalog::describe_tables(connection, &names)).await
    }

    async fn describe_query(&self, name: &str, query: &str) -> Result<Table> {
        let name = name.to_owned();
        let query = sql::trim_query(query)?.to_owned();
        self.query_metadata(move |connection| catalog::describe_query(connection, &name, &query)).await
    }

    async fn list_foreign_keys(&self, tables: &[TableName]) -> Result<Vec<ForeignKey>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let tables = tables.to_vec();
        self.query_metadata(move |connection| {
            constraints::list_declared_foreign_keys(connection, &tables).map_err(map_driver_error)
        })
        .await
    }

    async fn plan_table_schema(
        &self,
        name: &str,
        columns: &[Column],
        key: &[String],
        generates_key: bool,
    ) -> Result<Table> {
        sql::plan_table_schema(DIALECT, parse_table_name(name), columns, key, generates_key)
    }

    async fn plan_selected_table(&self, table: &NewTable) -> Result<Table> {
        sql::plan_new_table(DIALECT, parse_table_name(&table.name), table)
    }

    async fn create_table(&self, table: &Table) -> Result<()> {
        self.create_tables(&[table]).await
    }

    async fn create_tables(&self, tables: &[&Table]) -> Result<()> {
        let statements = tables.iter().map(|table| ddl::build_create_table(table)).collect::<Result<String>>()?;
        let mut session = self.begin_session().await?;
        session.execute(&statements).await?;
        session.commit().await
    }

    async fn plan_alteration(&self, table: &Table, changes: &[ColumnChange]) -> Result<TableAlteration> {
        let mut changes = changes.to_vec();
        changes.retain(|change| match change {
            ColumnChange::Widen(column) => {
                !table.get_column(&column.name).is_ok_and(|column| ddl::is_rowid(table, column))
            }
            _ => true,
        });
        sql::plan_alteration(DIALECT, table, &changes)
    }

    async fn begin_read(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Transaction::new(self.begin_transaction(AccessMode::Read, Purpose::Transaction).await?)))
    }

    /// SQLite's snapshot includes the schema, so the tables need no lock and are only compared.
    async fn begin_locked_read(&self, tables: &[&Table]) -> Result<Box<dyn Reader>> {
        let connection = self.begin_transaction(AccessMode::Read, Purpose::Transaction).await?;
        let tables: Vec<Table> = tables.iter().copied().cloned().collect();
        connection.run(move |connection| catalog::check_tables_unchanged(connection, &tables)).await?;
        Ok(Box::new(Transaction::new(connection)))
    }

    fn get_limiter(&self) -> Option<&ConnectionLimiter> {
        Some(&self.limiter)
    }

    async fn begin_write(&self) -> Result<Box<dyn Writer>> {
        Ok(self.begin_session().await?)
    }

    /// With one writer at a time, a transaction that commits later has also read the clock later.
    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }

    async fn get_table_version(&self, table: &Table, _column: Option<&Column>) -> Result<Option<TableVersion>> {
        if let Some(query) = &table.query {
            return Ok(Some(sql::get_query_version(query)));
        }
        let name = table.name.name.clone();
        self.query_metadata(move |connection| table_status::get_version(connection, &name)).await
    }
}

#[async_trait]
impl Database for SqliteConnector {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    async fn begin_session(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(Transaction::new(self.begin_transaction(AccessMode::Write, Purpose::Transaction).await?)))
    }
}
