//! The integration tables as the built-in data store `tables`.
//!
//! A transfer also keeps internal tables there, such as its commit marker. Those are ordinary SQL tables beside the
//! records, and calls for them pass through to the database.

mod mapped_fields;
mod reader;
mod writer;

use std::collections::BTreeMap;

use async_trait::async_trait;

use self::reader::{TableResolver, TablesReader, is_internal_table};
use self::writer::TablesWriter;
use super::definition::{IntegrationTableInput, TableDefinition, TableSettings};
use super::field::Field;
use super::record::layout::{PAYLOAD_NAME, is_reserved_name, to_visible_columns};
use super::record_store::RecordStore;
use super::storage::with_lock_timeout;
use super::tables::IntegrationTables;
use super::validation::validate_name_and_fields;
use crate::connector::{Capabilities, ConnectionLimiter, Connector, Reader, Table, TableName, Writer};
use crate::data::{Column, fold_case};
use crate::error::{Error, Problems, Result};

/// The author of the first revision of a table that a transfer creates as its destination.
const TRANSFER_AUTHOR: &str = "transfer";

pub(crate) struct TablesConnector {
    tables: IntegrationTables,
    records: RecordStore,
    /// Definitions that are not saved yet, by folded name. They are described in place of the stored ones.
    pending_tables: BTreeMap<String, TableDefinition>,
}

impl TablesConnector {
    pub fn new(tables: IntegrationTables, records: RecordStore) -> Self {
        Self { tables, records, pending_tables: BTreeMap::new() }
    }

    /// Describes the tables as they will be once `inputs` are applied. The result is only for planning.
    pub fn with_pending_tables(mut self, inputs: &[IntegrationTableInput]) -> Self {
        for input in inputs {
            let (name, settings) = input.clone().into_parts();
            self.pending_tables.insert(fold_case(&name), TableDefinition::new_unsaved(name, settings));
        }
        self
    }

    fn create_resolver(&self) -> TableResolver {
        TableResolver { tables: self.tables.clone(), records: self.records.clone() }
    }
}

/// Returns `table` as transfers and extracts see it. Its `identity` is its storage name.
pub(super) fn describe_visible_table(table: &TableDefinition, undeclared_names: &[String]) -> Table {
    let columns = to_visible_columns(table.get_columns(), undeclared_names);
    Table {
        identity: Some(table.storage_name.clone()),
        ..Table::new(TableName::unqualified(&table.name), columns, vec!["id".into()])
    }
}

/// Returns settings that declare a field for each of `columns`, except the payload.
fn build_settings<'a>(columns: impl Iterator<Item = &'a Column>) -> TableSettings {
    let fields = columns
        .filter(|column| column.name != PAYLOAD_NAME)
        .map(|column| Field::from_data_type(&column.name, column.get_created_type()))
        .collect();
    TableSettings { fields, ..TableSettings::default() }
}

#[async_trait]
impl Connector for TablesConnector {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities::INTEGRATION_TABLES
    }

    async fn list_table_names(&self) -> Result<Vec<String>> {
        let tables = self.tables.list_tables().await?;
        let mut names: Vec<_> = self.pending_tables.values().map(|table| table.name.clone()).collect();
        for table in tables {
            if table.corruption.is_none() && !self.pending_tables.contains_key(&fold_case(&table.name)) {
                names.push(table.name);
            }
        }
        Ok(names)
    }

    async fn describe_table(&self, name: &str) -> Result<Option<Table>> {
        if is_internal_table(name) {
            return self.records.storage().describe_table(name).await;
        }
        let pending = self.pending_tables.get(&fold_case(name));
        let Some(table) = self.tables.find_table(name).await? else {
            return Ok(pending.map(|pending| describe_visible_table(pending, &[])));
        };
        let metadata = self.records.get_metadata(&table).await?;
        Ok(Some(describe_visible_table(pending.unwrap_or(&table), &metadata.undeclared_names)))
    }

    async fn plan_table_schema(
        &self,
        name: &str,
        columns: &[Column],
        key: &[String],
        is_key_generated: bool,
    ) -> Result<Table> {
        if is_internal_table(name) {
            let storage = self.records.storage();
            let qualified_name = storage.qualify_table_name(name).to_string();
            return storage.database().plan_table_schema(&qualified_name, columns, key, is_key_generated).await;
        }
        let settings =
            build_settings(columns.iter().filter(|column| !(is_key_generated && key.contains(&column.name))));
        if let Some(field) = settings.fields.iter().find(|field| is_reserved_name(&fold_case(&field.name))) {
            return Err(Error::invalid_input(format!(
                "\"{}\" is reserved for a built-in column of integration tables. Map the source field to another name.",
                field.name
            )));
        }
        let mut problems = Problems::default();
        validate_name_and_fields(name, &settings.fields, &mut problems);
        problems.into_result()?;
        let key = if is_key_generated { vec!["id".into()] } else { key.to_vec() };
        let table = TableDefinition::new_unsaved(name.into(), settings);
        Ok(Table::new(TableName::unqualified(name), to_visible_columns(table.get_columns(), &[]), key))
    }

    async fn create_table(&self, table: &Table) -> Result<()> {
        if is_internal_table(&table.name.name) {
            let storage = self.records.storage();
            let _guard = with_lock_timeout(None, async { Ok(storage.acquire_database_lock().await) }).await?;
            return storage.database().create_table(table).await;
        }
        let settings = build_settings(table.columns.iter().filter(|column| !column.computed));
        match self.tables.create_table(table.name.name.clone(), settings, TRANSFER_AUTHOR).await {
            Ok(_) | Err(Error::AlreadyExists(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn begin_read(&self) -> Result<Box<dyn Reader>> {
        let sql_reader = self.records.storage().database().begin_read().await?;
        Ok(Box::new(TablesReader { resolver: self.create_resolver(), sql_reader }))
    }

    fn get_limiter(&self) -> Option<&ConnectionLimiter> {
        self.records.storage().database().get_limiter()
    }

    async fn begin_write(&self) -> Result<Box<dyn Writer>> {
        let transaction = self.records.begin_write().await?;
        Ok(Box::new(TablesWriter { resolver: self.create_resolver(), transaction }))
    }

    /// `id`, `create_ts` and `update_ts` are taken under the write lock, so they rise in commit order.
    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }
}
