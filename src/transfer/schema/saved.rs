//! The schemas of a tree's source tables at its last successful run, in the catalog.

use std::collections::BTreeMap;

use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use super::type_rules::may_change_values;
use crate::catalog::schema::transfer_schemas;
use crate::catalog::{Catalog, Tx, query};
use crate::connector::Table;
use crate::data::{Column, DataType};
use crate::error::Result;
use crate::transfer::plan::{PlanNode, SchemaContext};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TableKey {
    pub transfer_id: i64,
    pub table_name: String,
}

impl TableKey {
    pub fn from_node(node: &PlanNode) -> Self {
        let table_name = node.selected_table.clone().unwrap_or_else(|| node.mapping.select.table.name.to_string());
        Self { transfer_id: node.transfer.id, table_name }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedTable {
    /// Includes the excluded columns.
    pub columns: Vec<SavedColumn>,
    pub primary_key: Vec<String>,
    /// Whether a run has reported the table as removed. Its columns are kept, so that it is compared if it returns.
    pub is_removed: bool,
    /// For many files: the names of the columns that some of them lacked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partial_columns: Vec<String>,
}

impl SavedTable {
    pub fn from_table(table: &Table) -> Self {
        let columns = table.columns.iter().map(SavedColumn::from_column).collect();
        let partial_columns =
            table.file_set.iter().flat_map(|file_set| file_set.list_partial_columns()).map(String::from).collect();
        Self { columns, primary_key: table.primary_key.clone(), is_removed: false, partial_columns }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedColumn {
    pub name: String,
    native_type: String,
    data_type: DataType,
    nullable: bool,
}

impl SavedColumn {
    pub fn from_column(column: &Column) -> Self {
        let Column { name, native_type, data_type, nullable, .. } = column;
        Self { name: name.clone(), native_type: native_type.clone(), data_type: *data_type, nullable: *nullable }
    }

    pub fn has_same_type(&self, column: &Column) -> bool {
        self.native_type == column.native_type && self.data_type == column.data_type && self.nullable == column.nullable
    }

    /// Whether `field` already converted this column's values as it converts those of its successor `column`.
    pub fn was_converted_like(&self, column: &Column, field: &Column) -> bool {
        // CSV files and sheets declare no types, and may take turns in one directory.
        let is_untyped = matches!(self.data_type, DataType::TEXT | DataType::Any) && column.text_options.is_some();
        (is_untyped || self.data_type.to_unbounded() == column.data_type.to_unbounded())
            && self.native_type != field.native_type
            && may_change_values(&Column { data_type: self.data_type, ..column.clone() }, field)
    }

    pub fn format_type(&self) -> String {
        let type_name = format_native_type(&self.native_type);
        if self.nullable { type_name.into() } else { format!("{type_name} NOT NULL") }
    }
}

pub(super) fn format_native_type(native_type: &str) -> &str {
    if native_type.is_empty() { "untyped" } else { native_type }
}

pub struct SavedSchemas {
    pub(super) root_id: i64,
    pub(super) tables: BTreeMap<TableKey, SavedTable>,
}

impl SavedSchemas {
    pub async fn load(catalog: &Catalog, root_id: i64) -> Result<Self> {
        use transfer_schemas::{content, table_name, transfer_id};
        let rows = transfer_schemas::table.filter(transfer_schemas::root_id.eq(root_id));
        let rows = rows.select((transfer_id, table_name, content));
        let rows = query!(catalog.get_connection().await?, rows => load::<(i64, String, String)>)?;
        let mut tables = BTreeMap::new();
        for (id, name, json) in rows {
            tables.insert(TableKey { transfer_id: id, table_name: name }, serde_json::from_str(&json)?);
        }
        Ok(Self { root_id, tables })
    }

    /// Returns a context without alterations.
    pub fn to_context(&self) -> SchemaContext {
        let known_tables = self.tables.keys().map(|key| key.table_name.clone()).collect();
        SchemaContext { known_tables, ..SchemaContext::default() }
    }
}

/// The rows that differ from the saved ones. None deletes the row.
pub struct SchemaUpdates {
    pub(super) root_id: i64,
    pub(super) tables: BTreeMap<TableKey, Option<SavedTable>>,
}

impl SchemaUpdates {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub async fn save(&self, tx: &mut Tx) -> Result<()> {
        use transfer_schemas::{content, root_id, table_name, transfer_id};
        for (key, table) in &self.tables {
            let Some(table) = table else {
                let row = transfer_schemas::table.find((self.root_id, key.transfer_id, &key.table_name));
                query!(tx, diesel::delete(row) => execute)?;
                continue;
            };
            let json = serde_json::to_string(table)?;
            let values = (
                root_id.eq(self.root_id),
                transfer_id.eq(key.transfer_id),
                table_name.eq(&key.table_name),
                content.eq(&json),
            );
            let insert = diesel::insert_into(transfer_schemas::table).values(values);
            query!(tx, insert.on_conflict((root_id, transfer_id, table_name)).do_update().set(content.eq(&json)) => execute)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn saved_table() {
        crate::catalog::assert_stored_json::<super::SavedTable>(concat!(
            r#"{"columns":[{"name":"id","native_type":"integer","data_type":"Int32","nullable":false}],"#,
            r#""primary_key":["id"],"is_removed":false}"#
        ));
        crate::catalog::assert_stored_json::<super::SavedTable>(
            r#"{"columns":[],"primary_key":[],"is_removed":false,"partial_columns":["note"]}"#,
        );
    }
}
