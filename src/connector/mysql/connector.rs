//! The `Connector` implementation: metadata queries, and beginning transactions.

use std::sync::Arc;

use async_trait::async_trait;

use super::dialect::DIALECT;
use super::driver::{Connection, Settings};
use super::transaction::Transaction;
use super::{alter, catalog, constraints, create, locks, source_query, table_status};
use crate::connector::sql::{self, Pool};
use crate::connector::{
    Capabilities, ColumnChange, ConnectionLimiter, Connector, Endpoint, ForeignKey, NewTable, Purpose, Reader,
    SourceStatus, Table, TableAlteration, TableListing, TableName, TableVersion, Writer,
};
use crate::data::Column;
use crate::error::Result;

const CAPABILITIES: Capabilities = Capabilities {
    store_type: "MySQL",
    has_transactional_ddl: false,
    requires_cursor_lookback: true,
    can_defer_constraints: false,
    checks_foreign_keys_per_row: true,
    max_cascade_depth: Some(15),
    triggers_can_write_own_table: false,
    ..Capabilities::STANDARD_SQL
};

const BEGIN_READ: &str =
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const BEGIN_READ_WITHOUT_SNAPSHOT: &str =
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY";
/// `Transaction::begin_writer` starts the transaction itself.
const PREPARE_WRITE: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub struct MySqlConnector {
    pool: Arc<Pool<Settings>>,
}

impl MySqlConnector {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let settings = Settings::new(endpoint)?;
        let limits = settings.limits;
        Ok(Self { pool: Pool::new(settings, limits) })
    }

    async fn query_metadata<T>(&self, query: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut lease = self.pool.begin(Purpose::Metadata, BEGIN_READ).await?;
        let result = lease.run(query).await;
        lease.close_with(result).await
    }

    async fn run_ddl(&self, operation: impl AsyncFnOnce(&mut Connection) -> Result<()>) -> Result<()> {
        // DDL commits implicitly, so the no-op only tests the connection.
        let mut lease = self.pool.begin(Purpose::Transaction, "DO 0").await?;
        let result = lease.run(operation).await;
        lease.close_with(result).await
    }

    async fn begin_writer(&self, calls_procedures: bool) -> Result<Box<dyn Writer>> {
        let lease = self.pool.begin(Purpose::Transaction, PREPARE_WRITE).await?;
        Ok(Box::new(Transaction::begin_writer(lease, calls_procedures).await?))
    }
}

#[async_trait]
impl Connector for MySqlConnector {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    async fn list_table_names(&self) -> Result<Vec<String>> {
        Ok(self.list_tables().await?.iter().map(TableListing::format_name).collect())
    }

    async fn list_tables(&self) -> Result<Vec<TableListing>> {
        let entries = self.query_metadata(async |connection| catalog::list_tables(connection, &[]).await).await?;
        Ok(sql::list_user_tables(&entries))
    }

    async fn describe_tables(&self, names: &[String]) -> Result<Vec<Option<Table>>> {
        self.query_metadata(async |connection| catalog::describe_tables(connection, names).await).await
    }

    async fn describe_query(&self, name: &str, query: &str) -> Result<Table> {
        let query = sql::trim_query(query)?;
        self.query_metadata(async |connection| source_query::describe_query(connection, name, query).await).await
    }

    async fn list_foreign_keys(&self, tables: &[TableName]) -> Result<Vec<ForeignKey>> {
        self.query_metadata(async |connection| constraints::list_foreign_keys(connection, tables).await).await
    }

    async fn describe_table(&self, name: &str) -> Result<Option<Table>> {
        self.query_metadata(async |connection| catalog::describe_table(connection, name).await).await
    }

    async fn plan_table_schema(
        &self,
        name: &str,
        columns: &[Column],
        key: &[String],
        generates_key: bool,
    ) -> Result<Table> {
        let table = sql::plan_table_schema(DIALECT, TableName::parse(name), columns, key, generates_key)?;
        if table.name.schema.is_some() {
            self.query_metadata(async |connection| create::check_can_create(connection, &table.name).await).await?;
        }
        Ok(table)
    }

    async fn plan_selected_table(&self, table: &NewTable) -> Result<Table> {
        sql::plan_new_table(DIALECT, TableName::parse(&table.name), table)
    }

    async fn create_table(&self, table: &Table) -> Result<()> {
        self.run_ddl(async |connection| create::create_table(connection, table).await).await
    }

    async fn create_tables(&self, tables: &[&Table]) -> Result<()> {
        self.run_ddl(async |connection| create::create_tables(connection, tables).await).await
    }

    async fn plan_alteration(&self, table: &Table, changes: &[ColumnChange]) -> Result<TableAlteration> {
        sql::plan_alteration(DIALECT, table, changes)
    }

    async fn alter_table(&self, alteration: &TableAlteration) -> Result<()> {
        let result = self.run_ddl(async |connection| alter::alter_table(connection, alteration).await).await;
        result.map_err(|error| sql::add_alteration_context(error, alteration))
    }

    async fn begin_read(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Transaction::new_reader(self.pool.begin(Purpose::Transaction, BEGIN_READ).await?)))
    }

    async fn begin_locked_read(&self, tables: &[&Table]) -> Result<Box<dyn Reader>> {
        if tables.is_empty() {
            return self.begin_read().await;
        }
        let mut lease = self.pool.begin(Purpose::Transaction, BEGIN_READ_WITHOUT_SNAPSHOT).await?;
        locks::lock_source_tables(&mut lease, tables).await?;
        Ok(Box::new(Transaction::new_reader(lease)))
    }

    fn get_limiter(&self) -> Option<&ConnectionLimiter> {
        Some(&self.pool.limiter)
    }

    async fn begin_write(&self) -> Result<Box<dyn Writer>> {
        self.begin_writer(false).await
    }

    async fn begin_write_with_procedures(&self) -> Result<Box<dyn Writer>> {
        self.begin_writer(true).await
    }

    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>> {
        self.query_metadata(async |connection| table_status::list_open_transactions(connection).await).await
    }

    async fn describe_transactions(&self, ids: &[String]) -> Result<Vec<String>> {
        self.query_metadata(async |connection| table_status::describe_transactions(connection, ids).await).await
    }

    async fn get_table_version(&self, table: &Table, _column: Option<&Column>) -> Result<Option<TableVersion>> {
        if let Some(query) = &table.query {
            return Ok(Some(sql::get_query_version(query)));
        }
        self.query_metadata(async |connection| table_status::get_version(connection, table).await).await
    }

    async fn get_source_status(&self, table: &Table) -> Result<SourceStatus> {
        self.query_metadata(async |connection| table_status::get_source_status(connection, table).await).await
    }
}
