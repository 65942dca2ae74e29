//! The `Connector` implementation: metadata queries, and beginning transactions.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_postgres::Client;

use super::dialect::DIALECT;
use super::driver::build_begin_read;
use super::locks::{self, LockedTables};
use super::settings::Settings;
use super::transaction::Transaction;
use super::{catalog, constraints, ddl, isolation, table_status, types};
use crate::connector::sql::{self, Database, Dialect, Lease, Pool, Session};
use crate::connector::{
    Capabilities, ColumnChange, ConnectionLimiter, Connector, Endpoint, ForeignKey, NewTable, Purpose, Reader,
    SourceStatus, Table, TableAlteration, TableListing, TableName, TableVersion, Writer,
};
use crate::data::Column;
use crate::error::{Error, Result};

const CAPABILITIES: Capabilities = Capabilities { store_type: "PostgreSQL", ..Capabilities::STANDARD_SQL };

const MAX_DESCRIBE_ATTEMPTS: usize = 10;
/// Each created table takes about five slots of the server's shared lock table until the commit.
const MAX_CREATED_TABLES_PER_TRANSACTION: usize = 100;

/// The rows to change have just been read and are cached, so index lookups are cheaper than the planner assumes.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL random_page_cost = 1";

pub struct PostgresConnector {
    pool: Arc<Pool<Settings>>,
    is_internal: bool,
}

impl PostgresConnector {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let settings = Settings::new(endpoint)?;
        let limits = settings.limits;
        Ok(Self { pool: Pool::new(settings, limits), is_internal: false })
    }

    /// For the server's own tables. It may use the catalog's schemas, and its writers trust `WriteTarget` instead of
    /// describing the table.
    pub fn new_internal(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self { is_internal: true, ..Self::new(endpoint)? })
    }

    async fn begin_write_lease(&self) -> Result<Lease<Settings>> {
        self.pool.begin(Purpose::Transaction, BEGIN_WRITE).await
    }

    /// Each of `statements` ends with a semicolon.
    async fn commit_statements(&self, statements: String) -> Result<()> {
        self.begin_write_lease().await?.commit(&format!("{statements} COMMIT")).await
    }

    async fn replace_missing_types(&self, mut columns: Vec<Column>) -> Result<Vec<Column>> {
        if columns.iter().any(types::has_unmapped_type) {
            self.query_metadata(async |client| catalog::replace_missing_types(client, &mut columns).await).await?;
        }
        Ok(columns)
    }

    async fn check_can_create(&self, tables: &[TableName], creates_schemas: bool) -> Result<()> {
        if self.is_internal || tables.is_empty() {
            return Ok(());
        }
        let check_schemas = async |client: &Client, is_isolated: bool| {
            if is_isolated {
                isolation::check_tables(client, tables).await?;
            }
            ddl::check_can_create(client, tables, creates_schemas).await
        };
        self.query_isolated_metadata(check_schemas).await
    }

    async fn query_metadata<T>(&self, query: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        self.query_isolated_metadata(async |client, _| query(client).await).await
    }

    /// The second argument of `query` is true if the database contains a catalog that this store must not use.
    async fn query_isolated_metadata<T>(&self, query: impl AsyncFnOnce(&Client, bool) -> Result<T>) -> Result<T> {
        let mut lease = self.pool.begin(Purpose::Metadata, &build_begin_read()).await?;
        let monitor = lease.monitor.clone();
        let connection = &*lease.begin_operation()?;
        let result = monitor.watch(query(&connection.client, connection.has_catalog && !self.is_internal)).await;
        lease.close_with(result).await
    }
}

/// None if a table was replaced after the snapshot was taken, so that the queries could not find it.
async fn try_describe_tables(
    client: &Client,
    names: &[String],
    is_isolated: bool,
) -> Result<Option<Vec<Option<Table>>>> {
    let tables = catalog::describe_tables(client, names).await?;
    let mut found_names = Vec::new();
    let mut missing_names = Vec::new();
    for (name, table) in names.iter().zip(&tables) {
        match table {
            Some(table) => found_names.push(table.name.clone()),
            None => missing_names.push(name.clone()),
        }
    }
    if is_isolated && !found_names.is_empty() {
        isolation::check_tables(client, &found_names).await?;
    }
    let was_replaced = locks::was_replaced_since_snapshot(client, &missing_names).await?;
    Ok((!was_replaced).then_some(tables))
}

async fn describe_isolated_query(client: &Client, name: &str, query: &str, is_isolated: bool) -> Result<Table> {
    let table = catalog::describe_query(client, name, query).await?;
    if is_isolated {
        isolation::check_prepared_query(client).await?;
    }
    Ok(Table { has_row_security: catalog::has_row_security_in_locked_relations(client).await?, ..table })
}

#[async_trait]
impl Connector for PostgresConnector {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    async fn list_table_names(&self) -> Result<Vec<String>> {
        Ok(self.list_tables().await?.iter().map(TableListing::format_name).collect())
    }

    async fn list_tables(&self) -> Result<Vec<TableListing>> {
        let list_tables = async |client: &Client, is_isolated: bool| {
            let mut entries = catalog::list_tables(client).await?;
            entries.retain(|entry| !(is_isolated && isolation::is_catalog_schema(&entry.schema)));
            Ok(sql::list_user_tables(&entries))
        };
        self.query_isolated_metadata(list_tables).await
    }

    async fn describe_table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.describe_tables(&[name.to_owned()]).await?.pop().flatten())
    }

    async fn describe_tables(&self, names: &[String]) -> Result<Vec<Option<Table>>> {
        for _ in 0..MAX_DESCRIBE_ATTEMPTS {
            let attempt = self.query_isolated_metadata(async |client, is_isolated| {
                try_describe_tables(client, names, is_isolated).await
            });
            if let Some(tables) = attempt.await? {
                return Ok(tables);
            }
        }
        let subject = if let [name] = names { format!("The table \"{name}\"") } else { "A table".into() };
        Err(self.pool.limiter.add_store_name(Error::unavailable(format!(
            "{subject} was replaced during each of {MAX_DESCRIBE_ATTEMPTS} attempts to read its columns. Try again."
        ))))
    }

    async fn describe_query(&self, name: &str, query: &str) -> Result<Table> {
        let query = sql::trim_query(query)?;
        self.query_isolated_metadata(async |client, is_isolated| {
            describe_isolated_query(client, name, query, is_isolated).await
        })
        .await
    }

    async fn list_foreign_keys(&self, tables: &[TableName]) -> Result<Vec<ForeignKey>> {
        self.query_metadata(async |client| constraints::list_declared_foreign_keys(client, tables).await).await
    }

    async fn plan_table_schema(
        &self,
        name: &str,
        columns: &[Column],
        key: &[String],
        generates_key: bool,
    ) -> Result<Table> {
        let columns = self.replace_missing_types(columns.to_vec()).await?;
        let table = sql::plan_table_schema(DIALECT, TableName::parse(name), &columns, key, generates_key)?;
        self.check_can_create(std::slice::from_ref(&table.name), false).await?;
        Ok(table)
    }

    async fn plan_selected_table(&self, table: &NewTable) -> Result<Table> {
        let columns = self.replace_missing_types(table.columns.clone()).await?;
        let table = NewTable { name: table.name.clone(), columns, key: table.key.clone() };
        sql::plan_new_table(DIALECT, TableName::parse(&table.name), &table)
    }

    async fn check_can_create_tables(&self, tables: &[TableName]) -> Result<()> {
        self.check_can_create(tables, true).await
    }

    async fn create_table(&self, table: &Table) -> Result<()> {
        self.commit_statements(ddl::build_create_tables(&[table])?).await
    }

    async fn create_tables(&self, tables: &[&Table]) -> Result<()> {
        if tables.iter().any(|table| table.name.schema.is_some()) {
            let statements =
                self.query_metadata(async |client| ddl::build_create_schemas(client, tables).await).await?;
            self.commit_statements(statements).await?;
        }
        for chunk in tables.chunks(MAX_CREATED_TABLES_PER_TRANSACTION) {
            self.commit_statements(ddl::build_create_tables(chunk)?).await?;
        }
        Ok(())
    }

    async fn plan_alteration(&self, table: &Table, changes: &[ColumnChange]) -> Result<TableAlteration> {
        let mut changes = changes.to_vec();
        for change in &mut changes {
            if let ColumnChange::Add(column) | ColumnChange::Widen(column) = change {
                *column = self.replace_missing_types(vec![column.clone()]).await?.remove(0);
            }
        }
        sql::plan_alteration(DIALECT, table, &changes)
    }

    async fn begin_read(&self) -> Result<Box<dyn Reader>> {
        // The empty SELECT takes the snapshot.
        let lease = self.pool.begin(Purpose::Transaction, &format!("{}; SELECT", build_begin_read())).await?;
        Ok(Box::new(Transaction::new_reader(lease, self.pool.clone(), LockedTables::default())))
    }

    async fn begin_locked_read(&self, tables: &[&Table]) -> Result<Box<dyn Reader>> {
        if tables.is_empty() {
            return self.begin_read().await;
        }
        let mut lease = self.pool.begin(Purpose::Transaction, &build_begin_read()).await?;
        let locked_tables = locks::lock_tables(&mut lease, tables).await?;
        Ok(Box::new(Transaction::new_reader(lease, self.pool.clone(), locked_tables)))
    }

    fn get_limiter(&self) -> Option<&ConnectionLimiter> {
        Some(&self.pool.limiter)
    }

    async fn begin_write(&self) -> Result<Box<dyn Writer>> {
        Ok(self.begin_session().await?)
    }

    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>> {
        self.query_metadata(async |client| table_status::list_open_transactions(client).await).await
    }

    async fn describe_transactions(&self, ids: &[String]) -> Result<Vec<String>> {
        self.query_metadata(async |client| table_status::describe_transactions(client, ids).await).await
    }

    async fn get_table_version(&self, table: &Table, column: Option<&Column>) -> Result<Option<TableVersion>> {
        if let Some(query) = &table.query {
            return Ok(Some(sql::get_query_version(query)));
        }
        self.query_metadata(async |client| table_status::get_version(client, table, column).await).await
    }

    async fn get_source_status(&self, table: &Table) -> Result<SourceStatus> {
        self.query_metadata(async |client| table_status::get_source_status(client, table).await).await
    }
}

#[async_trait]
impl Database for PostgresConnector {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    async fn begin_session(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(Transaction::new_writer(self.begin_write_lease().await?, self.is_internal)))
    }
}
