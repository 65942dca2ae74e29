//! The SQL tables that hold records. A *storage name* is the name of such a table.
//!
//! With a PostgreSQL catalog they are in a schema of their own in the same database. With a SQLite catalog they share a
//! second file, and each test table has a file of its own, so that a long write blocks neither the API nor a test.

mod idempotency;
mod metadata;
mod write_queue;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::sync::OwnedMutexGuard;

pub use self::idempotency::IdempotencyKey;
pub(super) use self::idempotency::UploadReceipt;
pub(crate) use self::metadata::{RerunProgress, TableMetadata};
use self::write_queue::WriteQueues;
pub(super) use self::write_queue::with_lock_timeout;
use super::definition::TableDefinition;
use super::record::layout::{self, ID, ORIGIN};
use crate::catalog::CatalogLocation;
use crate::connector::postgres::PostgresConnector;
use crate::connector::sql::{
    Database, Dialect, Session, build_create_table, format_column_type, quote_identifier, quote_table, quote_text,
};
use crate::connector::sqlite::SqliteConnector;
use crate::connector::{Reader, Select, Table, TableName};
use crate::data::{Batch, Column, Condition, DataType, FilterOperator, Value};
use crate::error::{Error, Result};

const POSTGRES_SCHEMA: &str = "ferryline_tables";
/// Has a row for each storage name, with its `TableMetadata` as JSON.
const METADATA_TABLE: &str = "heads";
const TEST_TABLE_PREFIX: &str = "test_";
/// The key of the write queue for a whole SQLite database. No table has this name.
const DATABASE_QUEUE_KEY: &str = "";

/// Keeps its holder at the front of a write queue of this process. None if there is no queue to wait in.
pub(super) type WriteLockGuard = Option<OwnedMutexGuard<()>>;

pub(crate) struct Storage {
    database: Arc<dyn Database>,
    /// The directory of the SQLite files. None on PostgreSQL.
    sqlite_directory: Option<PathBuf>,
    write_queues: WriteQueues,
}

/// The SQL that creates a test table.
pub(crate) struct TestTableSql {
    pub before_insert: String,
    pub after_insert: String,
}

pub(crate) fn format_test_storage_name(run_id: i64, attempt: i32) -> String {
    format!("{TEST_TABLE_PREFIX}{run_id}_{attempt}")
}

pub(super) fn is_test_storage(storage_name: &str) -> bool {
    storage_name.starts_with(TEST_TABLE_PREFIX)
}

impl Storage {
    pub(super) async fn open(location: &CatalogLocation, data_directory: &Path) -> Result<Self> {
        let (database, sqlite_directory): (Arc<dyn Database>, _) = match location {
            CatalogLocation::Postgres(endpoint) => (Arc::new(PostgresConnector::new_internal(endpoint)?), None),
            CatalogLocation::Sqlite(_) => {
                let directory = data_directory.join("tables");
                (Arc::new(SqliteConnector::new_internal(directory.join("records.sqlite"))), Some(directory))
            }
        };
        let storage = Self { database, sqlite_directory, write_queues: WriteQueues::default() };
        let mut session = storage.database.begin_session().await?;
        if storage.is_postgres() {
            // IF NOT EXISTS does not protect nodes that start at the same time from each other.
            let lock = "SELECT pg_advisory_xact_lock(hashtextextended('ferryline storage', 0))";
            session.execute(&format!("{lock}; CREATE SCHEMA IF NOT EXISTS {POSTGRES_SCHEMA}")).await?;
        }
        for table in [storage.build_metadata_table(), storage.build_idempotency_table()] {
            session.execute(&build_create_table(storage.dialect(), &table)?).await?;
        }
        session.commit().await?;
        Ok(storage)
    }

    /// The database of all tables, except SQLite's test tables.
    pub fn database(&self) -> &dyn Database {
        &*self.database
    }

    pub fn get_database_for(&self, storage_name: &str) -> Arc<dyn Database> {
        match self.get_test_file(storage_name) {
            Some(file) => Arc::new(SqliteConnector::new_write_once(file)),
            None => self.database.clone(),
        }
    }

    /// Returns the file of a test table on SQLite.
    fn get_test_file(&self, storage_name: &str) -> Option<PathBuf> {
        let directory = self.sqlite_directory.as_ref()?;
        is_test_storage(storage_name).then(|| directory.join(format!("{storage_name}.sqlite")))
    }

    pub(super) fn dialect(&self) -> &'static dyn Dialect {
        self.database.dialect()
    }

    pub(super) fn is_postgres(&self) -> bool {
        self.sqlite_directory.is_none()
    }

    pub(super) fn qualify_table_name(&self, storage_name: &str) -> TableName {
        TableName { schema: self.is_postgres().then(|| POSTGRES_SCHEMA.into()), name: storage_name.into() }
    }

    pub(super) fn quote_table_name(&self, storage_name: &str) -> String {
        quote_table(self.dialect(), &self.qualify_table_name(storage_name))
    }

    /// Describes a SQL table of records without asking the database.
    pub fn build_table(&self, storage_name: &str, mut columns: Vec<Column>) -> Table {
        if self.is_postgres() && !is_test_storage(storage_name) {
            // A column with a known native type is read without a cast.
            for column in &mut columns {
                column.native_type = format_column_type(self.dialect(), column);
            }
        }
        let primary_key = vec![columns[ID].name.clone()];
        Table::new(self.qualify_table_name(storage_name), columns, primary_key)
    }

    /// Reads the actual columns of a SQL table. None if it does not exist.
    pub(super) async fn describe_table(&self, storage_name: &str) -> Result<Option<Table>> {
        self.get_database_for(storage_name).describe_table(&self.qualify_table_name(storage_name).to_string()).await
    }

    /// Waits for SQLite's single write lock, which all tables share. Returns at once on PostgreSQL.
    pub(super) async fn acquire_database_lock(&self) -> WriteLockGuard {
        if self.is_postgres() { None } else { Some(self.write_queues.acquire(DATABASE_QUEUE_KEY).await) }
    }

    /// Waits for the earlier writers of one table in this process. On SQLite that is all writers.
    pub(super) async fn acquire_table_lock(&self, storage_name: &str) -> WriteLockGuard {
        let key = if self.is_postgres() { storage_name } else { DATABASE_QUEUE_KEY };
        Some(self.write_queues.acquire(key).await)
    }

    /// Call it before DDL. A statement that waits for an exclusive lock blocks every other user of the table.
    pub(super) async fn set_short_lock_timeout(&self, session: &mut dyn Session) -> Result<()> {
        if self.is_postgres() {
            session.execute("SET LOCAL lock_timeout = '200ms'").await?;
        }
        Ok(())
    }

    fn build_metadata_table(&self) -> Table {
        let columns = ["storage", "head"].map(|name| Column { nullable: false, ..Column::new(name, DataType::TEXT) });
        Table::new(self.qualify_table_name(METADATA_TABLE), columns.into(), vec!["storage".into()])
    }

    pub(super) async fn read_metadata(&self, reader: &mut dyn Reader, storage_name: &str) -> Result<TableMetadata> {
        self.select_metadata(reader, storage_name, false).await
    }

    /// Takes the table's write lock until the transaction ends.
    pub(super) async fn lock_metadata(&self, session: &mut dyn Session, storage_name: &str) -> Result<TableMetadata> {
        self.select_metadata(session, storage_name, true).await
    }

    async fn select_metadata(
        &self,
        reader: &mut dyn Reader,
        storage_name: &str,
        locks_rows: bool,
    ) -> Result<TableMetadata> {
        let table = self.build_metadata_table();
        let condition = Condition::compare(&table.columns[0], FilterOperator::Eq, Value::text(storage_name));
        let select = Select::new(&table, vec![table.columns[1].clone()]).filter([condition]);
        // With a limit, PostgreSQL is read without the extra round trip of a COPY.
        let select = Select { locks_rows, limit: Some(1), ..select };
        let batches: Vec<Batch> = reader.select(&select).await?.try_collect().await?;
        let row = batches.iter().flat_map(Batch::rows).next();
        let row = row.ok_or_else(|| Error::NotFound("The integration table has been deleted or replaced.".into()))?;
        Ok(serde_json::from_str(&row.cell(0).decode(DataType::TEXT).to_string())?)
    }

    pub(super) async fn save_metadata(
        &self,
        session: &mut dyn Session,
        storage_name: &str,
        metadata: &TableMetadata,
    ) -> Result<()> {
        let table = self.quote_table_name(METADATA_TABLE);
        let key = quote_text(self.dialect(), storage_name);
        let json = quote_text(self.dialect(), &serde_json::to_string(metadata)?);
        let upsert = format!(
            "INSERT INTO {table} VALUES ({key}, {json}) ON CONFLICT (storage) DO UPDATE SET head = excluded.head"
        );
        session.execute(&upsert).await
    }

    /// Creates an empty SQL table for the records of `definition`, and returns its storage name.
    pub(super) async fn create_table(&self, definition: &TableDefinition) -> Result<String> {
        let storage_name = format!("records_{}", uuid::Uuid::new_v4().simple());
        let mut table = self.build_table(&storage_name, definition.get_columns());
        table.columns.push(layout::get_pending_column());
        let create_table = build_create_table(self.dialect(), &table)?;
        let table_name = self.quote_table_name(&storage_name);
        let origin = quote_identifier(self.dialect(), &table.columns[ORIGIN].name);
        let create_index =
            format!("CREATE INDEX {storage_name}_origin ON {table_name} ({origin}) WHERE {origin} IS NOT NULL");
        let metadata =
            TableMetadata { backfilled_field_count: definition.settings.fields.len(), ..TableMetadata::default() };

        let begin = async { Ok((self.acquire_database_lock().await, self.database.begin_session().await?)) };
        let (_guard, mut session) = with_lock_timeout(None, begin).await?;
        session.execute(&format!("{create_table}; {create_index}")).await?;
        self.save_metadata(&mut *session, &storage_name, &metadata).await?;
        session.commit().await?;
        Ok(storage_name)
    }

    pub fn build_test_table_sql(&self, table: &Table) -> Result<TestTableSql> {
        if !self.is_postgres() {
            let before_insert = build_create_table(self.dialect(), table)?;
            return Ok(TestTableSql { before_insert, after_insert: String::new() });
        }
        let mut table = Table { primary_key: Vec::new(), ..table.clone() };
        for column in &mut table.columns {
            // The JSON has been validated before, and is only read as text.
            if column.data_type == DataType::Json {
                column.data_type = DataType::TEXT;
            }
        }
        // A test can be repeated, so its table skips the write-ahead log. A crash of PostgreSQL then empties it.
        let create_table = build_create_table(self.dialect(), &table)?;
        Ok(TestTableSql {
            before_insert: create_table.replacen("CREATE TABLE", "CREATE UNLOGGED TABLE", 1),
            after_insert: format!("ALTER TABLE {} ADD PRIMARY KEY (id)", self.quote_table_name(&table.name.name)),
        })
    }

    /// Drops a table if it exists. Returns false if SQLite's write lock is not free within `lock_timeout`.
    pub(super) async fn try_drop_table(&self, storage_name: &str, lock_timeout: Duration) -> Result<bool> {
        if let Some(file) = self.get_test_file(storage_name) {
            for extension in ["sqlite", "sqlite-journal", "sqlite-wal", "sqlite-shm"] {
                if let Err(error) = tokio::fs::remove_file(file.with_extension(extension)).await
                    && error.kind() != std::io::ErrorKind::NotFound
                {
                    return Err(error.into());
                }
            }
            return Ok(true);
        }
        let Ok(_guard) = tokio::time::timeout(lock_timeout, self.acquire_database_lock()).await else {
            return Ok(false);
        };
        let mut session = self.database.begin_session().await?;
        self.set_short_lock_timeout(&mut *session).await?;
        let key = quote_text(self.dialect(), storage_name);
        let delete_metadata = format!("DELETE FROM {} WHERE storage = {key}", self.quote_table_name(METADATA_TABLE));
        let drop_table = format!("DROP TABLE IF EXISTS {}", self.quote_table_name(storage_name));
        let delete_receipts = self.build_delete_receipts(storage_name);
        session.execute(&format!("{delete_metadata}; {delete_receipts}; {drop_table}")).await?;
        session.commit().await?;
        Ok(true)
    }
}
