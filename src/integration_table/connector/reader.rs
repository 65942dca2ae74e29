//! Reads the data store `tables`.

use async_trait::async_trait;

use super::mapped_fields::select_inserted_values;
use crate::connector::{Reader, Select, Table};
use crate::data::BatchStream;
use crate::error::{Error, Result};
use crate::integration_table::definition::TableDefinition;
use crate::integration_table::record::layout::{RESERVED_PREFIX, reads_undeclared_field};
use crate::integration_table::record_store::RecordStore;
use crate::integration_table::tables::IntegrationTables;

pub(super) fn is_internal_table(name: &str) -> bool {
    name.starts_with(RESERVED_PREFIX)
}

/// Translates the tables that transfers and extracts see to the SQL tables of their records.
pub(super) struct TableResolver {
    pub tables: IntegrationTables,
    pub records: RecordStore,
}

impl TableResolver {
    /// Fails if `table` was deleted since it was described, even if another table now has its name.
    pub async fn get_definition(&self, table: &Table) -> Result<TableDefinition> {
        match self.tables.find_table(&table.name.name).await? {
            Some(definition) if table.identity.as_ref().is_none_or(|name| *name == definition.storage_name) => {
                Ok(definition)
            }
            _ => Err(Error::failed(format!("The integration table \"{}\" has been deleted.", table.name))),
        }
    }

    /// Returns `select` with the name of the SQL table.
    async fn resolve_select(&self, select: &Select) -> Result<Select> {
        let mut resolved = select.clone();
        if !is_internal_table(&select.table.name.name) {
            let storage_name = match &select.table.identity {
                Some(storage_name) => storage_name.clone(),
                None => self.get_definition(&select.table).await?.storage_name,
            };
            resolved.table.name = self.records.storage().qualify_table_name(&storage_name);
        }
        Ok(resolved)
    }

    pub async fn select_rows<'a>(&self, sql_reader: &'a mut dyn Reader, select: &Select) -> Result<BatchStream<'a>> {
        select_inserted_values(sql_reader, self.resolve_select(select).await?).await
    }

    pub async fn estimate_row_count(&self, sql_reader: &mut dyn Reader, select: &Select) -> Result<Option<u64>> {
        let select = self.resolve_select(select).await?;
        if is_internal_table(&select.table.name.name)
            || !select.aggregates.is_empty()
            || select.conditions.iter().any(reads_undeclared_field)
        {
            return Ok(None);
        }
        if !select.conditions.is_empty() {
            return sql_reader.estimate_row_count(&Select { columns: Vec::new(), ..select }).await;
        }
        let metadata = self.records.storage().read_metadata(sql_reader, &select.table.name.name).await?;
        Ok(Some((metadata.record_count as u64).min(select.limit.unwrap_or(u64::MAX))))
    }
}

pub(super) struct TablesReader {
    pub resolver: TableResolver,
    pub sql_reader: Box<dyn Reader>,
}

#[async_trait]
impl Reader for TablesReader {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        self.resolver.select_rows(&mut *self.sql_reader, select).await
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        self.resolver.estimate_row_count(&mut *self.sql_reader, select).await
    }

    async fn close(self: Box<Self>) {
        self.sql_reader.close().await;
    }
}
