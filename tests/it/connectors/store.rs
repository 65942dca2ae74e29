//! A store under test. Rows are written as `1|text|~`, where `~` is null.

use std::sync::Arc;

use ferryline::app::StorageConfig;
use ferryline::connector::files::FileStore;
use ferryline::connector::mysql::MySqlConnector;
use ferryline::connector::postgres::PostgresConnector;
use ferryline::connector::sqlite::SqliteConnector;
use ferryline::connector::{AllowedPaths, Connector, Endpoint, Reader, Select, Table, WriteTarget};
use ferryline::data::{Batch, BatchBuilder, Column, DataType, DecimalSize, Rounding, Value};
use ferryline::error::{Error, Result};
use ferryline::run::RunService;
use ferryline::script::WorkerPool;
use ferryline::transform::TransformServices;
use futures::TryStreamExt;
use mysql_async::prelude::Queryable;
use serde_json::json;
use tempfile::TempDir;

use crate::support::servers::{self, get_required_env};
use crate::support::{Catalog, get_binary_path};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreKind {
    Postgres,
    MySql,
    Sqlite,
    Tables,
    Files,
}

pub struct TestStore {
    pub kind: StoreKind,
    connector: Arc<dyn Connector>,
    pub url: String,
    pub directory: TempDir,
}

impl std::ops::Deref for TestStore {
    type Target = dyn Connector;

    fn deref(&self) -> &Self::Target {
        &*self.connector
    }
}

impl TestStore {
    fn new<C: Connector + 'static>(
        kind: StoreKind,
        endpoint: Endpoint,
        open: impl Fn(&Endpoint, &AllowedPaths) -> Result<C>,
    ) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let connector = open(&endpoint, &AllowedPaths::new(directory.path(), &[]).unwrap()).unwrap();
        Self { kind, connector: Arc::new(connector), url: endpoint.url, directory }
    }

    pub fn sqlite() -> Self {
        Self::new(StoreKind::Sqlite, Endpoint::from_url("sqlite:test.db"), SqliteConnector::new)
    }

    pub async fn postgres() -> Self {
        Self::new(StoreKind::Postgres, Endpoint::from_url(servers::create_postgres_database().await), |endpoint, _| {
            PostgresConnector::new(endpoint)
        })
    }

    pub async fn mysql() -> Self {
        Self::new(StoreKind::MySql, Endpoint::from_url(servers::create_mysql_database().await), |endpoint, _| {
            MySqlConnector::new(endpoint)
        })
    }

    pub fn disk() -> Self {
        Self::new(StoreKind::Files, Endpoint::from_url("file:out"), FileStore::new)
    }

    pub fn s3() -> Self {
        let secrets = [("accessKeyId", "TEST_S3_KEY"), ("secretAccessKey", "TEST_S3_SECRET")];
        let endpoint = Endpoint {
            url: format!("s3://{}/", servers::create_bucket()),
            options: serde_json::from_value(json!({"endpoint": get_required_env("TEST_S3_URL"), "allowHttp": true}))
                .unwrap(),
            secrets: secrets.map(|(name, variable)| (name.into(), get_required_env(variable))).into(),
        };
        Self::new(StoreKind::Files, endpoint, FileStore::new)
    }

    pub async fn open_integration_tables(catalog: Catalog) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let database_url =
            if catalog == Catalog::Postgres { Some(servers::create_postgres_database().await) } else { None };
        let storage = StorageConfig { data_dir: directory.path().into(), database_url };
        let catalog_handle = storage.open_catalog().await.unwrap();
        let workers = WorkerPool::new(get_binary_path());
        let tables = TransformServices::open(
            catalog_handle.clone(),
            RunService::new(catalog_handle),
            workers,
            directory.path().into(),
        )
        .await
        .unwrap();
        Self { kind: StoreKind::Tables, connector: tables.create_connector(), url: String::new(), directory }
    }

    /// Leaves only the declared fields of an integration table, so that it has the columns that a test gave it.
    fn hide_built_in_columns(&self, mut table: Table) -> Table {
        if self.kind == StoreKind::Tables {
            table.columns.retain(|column| !column.computed && column.name != "source_payload");
        }
        table
    }

    /// Runs statements as another program would.
    pub async fn execute(&self, sql: &str) {
        match self.kind {
            StoreKind::Postgres => servers::connect_postgres(&self.url).await.batch_execute(sql).await.unwrap(),
            StoreKind::MySql => servers::connect_mysql(&self.url).await.query_drop(sql).await.unwrap(),
            _ => rusqlite::Connection::open(self.directory.path().join("test.db")).unwrap().execute_batch(sql).unwrap(),
        }
    }

    pub fn format_table_name(&self, name: &str) -> String {
        if self.kind == StoreKind::Files { format!("{name}.parquet") } else { name.into() }
    }

    pub async fn get_table(&self, name: &str) -> Table {
        self.hide_built_in_columns(self.describe_table(&self.format_table_name(name)).await.unwrap().unwrap())
    }

    /// Creates a table whose key is its first `key_len` columns.
    pub async fn create_from_columns(&self, name: &str, columns: &[Column], key_len: usize) -> Table {
        self.try_create_from_columns(name, columns, key_len).await.unwrap()
    }

    pub async fn try_create_from_columns(&self, name: &str, columns: &[Column], key_len: usize) -> Result<Table> {
        let is_reserved = |column: &Column| self.kind == StoreKind::Tables && column.name == "id";
        let rename = |column: &Column| column.with_name(if is_reserved(column) { "key" } else { &column.name });
        let columns: Vec<_> = columns.iter().map(rename).collect();
        let key: Vec<_> = columns[..key_len].iter().map(|column| column.name.clone()).collect();
        let table = self.plan_table_schema(&self.format_table_name(name), &columns, &key, false).await?;
        self.create_table(&table).await?;
        Ok(self.hide_built_in_columns(table))
    }

    /// A new table of `id` and `name`.
    pub async fn create_names_table(&self, rows: &[&str]) -> Table {
        let table = self
            .create_from_columns("names", &build_columns(&[("id", DataType::Int64), ("name", DataType::TEXT)]), 1)
            .await;
        self.insert_rows(&table, rows).await.unwrap();
        table
    }

    pub async fn insert_rows(&self, table: &Table, rows: &[&str]) -> Result<()> {
        self.insert_batch(table, parse_batch(&table.columns, rows)).await
    }

    pub async fn insert_batch(&self, table: &Table, rows: Batch) -> Result<()> {
        let mut writer = self.begin_write().await?;
        match writer.insert(&build_full_target(table), rows.into_stream()).await {
            Ok(_) => writer.commit().await,
            Err(error) => {
                writer.close().await;
                Err(error)
            }
        }
    }

    pub async fn read_batches(&self, select: &Select) -> Vec<Batch> {
        let mut reader = self.begin_read().await.unwrap();
        let batches = reader.select(select).await.unwrap().try_collect().await.unwrap();
        reader.close().await;
        batches
    }

    pub async fn select(&self, select: &Select) -> Vec<String> {
        self.read_batches(select)
            .await
            .iter()
            .flat_map(|batch| format_rows(batch, &select.get_output_columns()))
            .collect()
    }

    /// Sorted as text.
    pub async fn read_sorted_rows(&self, table: &Table) -> Vec<String> {
        let mut rows = self.select(&build_full_select(table)).await;
        rows.sort();
        rows
    }
}

pub async fn select_rows(reader: &mut dyn Reader, select: &Select) -> Vec<String> {
    let batches: Vec<_> = reader.select(select).await.unwrap().try_collect().await.unwrap();
    batches.iter().flat_map(|batch| format_rows(batch, &select.get_output_columns())).collect()
}

pub fn build_columns(list: &[(&str, DataType)]) -> Vec<Column> {
    list.iter().map(|(name, data_type)| Column::new(*name, *data_type)).collect()
}

pub const fn build_decimal_type(precision: u16, scale: u16) -> DataType {
    DataType::Decimal(Some(DecimalSize { precision, scale }))
}

pub fn build_full_select(table: &Table) -> Select {
    Select::new(table, table.columns.clone())
}

pub fn build_full_target(table: &Table) -> WriteTarget {
    WriteTarget::new(table, table.columns.clone())
}

pub fn parse_batch(columns: &[Column], rows: &[&str]) -> Batch {
    let mut batch = BatchBuilder::default();
    for row in rows {
        for (text, column) in row.split('|').zip(columns) {
            let value = if text == "~" { Value::Null } else { Value::text(text) };
            batch.push_value(&value.convert(column.data_type, Rounding::Never).unwrap(), column.data_type);
        }
        batch.end_row();
    }
    batch.finish()
}

/// An invalid cell is `!` and its text.
pub fn format_rows(batch: &Batch, columns: &[Column]) -> Vec<String> {
    let cell = |value: Value| match value {
        Value::Null => "~".into(),
        Value::Invalid(text) => format!("!{text}"),
        other => other.to_string(),
    };
    let types = || columns.iter().map(|column| column.data_type);
    batch.rows().map(|row| row.decode_values(types()).map(cell).collect::<Vec<_>>().join("|")).collect()
}

/// The message of an error that must be `BadRows`.
#[track_caller]
pub fn expect_bad_rows<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    match outcome {
        Err(Error::BadRows { message, .. }) => message,
        other => panic!("expected bad rows, not {other:?}"),
    }
}
