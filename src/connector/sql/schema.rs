//! Finding tables by name, and planning and creating new ones.

use std::collections::HashMap;

use super::dialect::{ColumnConstraint, Dialect};
use super::syntax::{check_identifier, check_table_name, join_list, quote_identifier, quote_table};
use super::types::format_column_type;
use crate::connector::{NewTable, Table, TableKind, TableListing, TableName};
use crate::data::{Column, DataType, find_by_name, fold_case};
use crate::error::{Error, Result};

/// Marks the tables that Ferryline has created. It is stored in users' databases, so it must not change.
pub const MANAGED_TABLE_COMMENT: &str = "Created by Ferryline";

/// A table or a view in the database's catalog.
pub struct CatalogEntry {
    pub schema: String,
    pub name: String,
    /// Its unqualified name resolves to it.
    pub is_visible: bool,
    pub kind: TableKind,
}

impl CatalogEntry {
    pub fn to_table_name(&self) -> TableName {
        TableName { schema: (!self.is_visible).then(|| self.schema.clone()), name: self.name.clone() }
    }
}

/// Returns `entries` in the order of their names, without Ferryline's internal tables.
pub fn list_user_tables(entries: &[CatalogEntry]) -> Vec<TableListing> {
    let mut tables = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.name.starts_with("_ferryline_")) {
        tables.push(TableListing { name: entry.to_table_name(), schema: Some(entry.schema.clone()), kind: entry.kind });
    }
    tables.sort_by_cached_key(|table| table.name.to_string());
    tables
}

pub fn find_catalog_entry(entries: &[CatalogEntry], name: &str) -> Result<Option<TableName>> {
    Ok(resolve_table_names(entries, &[name.to_owned()])?.pop().flatten())
}

/// Finds each of `names` as `Connector::describe_table` specifies. Names are compared here and not in SQL, because a
/// database would fold their case or truncate them.
pub fn resolve_table_names(entries: &[CatalogEntry], names: &[String]) -> Result<Vec<Option<TableName>>> {
    let unqualified = entries.iter().filter(|entry| entry.is_visible).map(|entry| (entry.name.clone(), entry));
    let qualified = entries.iter().map(|entry| (format!("{}.{}", entry.schema, entry.name), entry));
    let mut candidates_by_folded_name = HashMap::<String, Vec<_>>::new();
    for (name, entry) in unqualified.chain(qualified) {
        candidates_by_folded_name.entry(fold_case(&name)).or_default().push((name, entry));
    }
    let mut resolved_names = Vec::new();
    for name in names {
        let candidates = candidates_by_folded_name.get(&fold_case(name)).into_iter().flatten();
        let found = find_by_name(candidates, name, |candidate| candidate.0.as_str())?;
        resolved_names.push(found.map(|(_, entry)| entry.to_table_name()));
    }
    Ok(resolved_names)
}

/// Like `plan_table_schema`, and keeps `NOT NULL`.
pub fn plan_new_table(dialect: &dyn Dialect, name: TableName, table: &NewTable) -> Result<Table> {
    let mut planned = plan_table_schema(dialect, name, &table.columns, &table.key, false)?;
    for (column, source) in planned.columns.iter_mut().zip(&table.columns) {
        column.nullable &= source.nullable;
    }
    Ok(planned)
}

/// Returns the table as `Connector::describe_table` will describe it once it is created.
pub fn plan_table_schema(
    dialect: &dyn Dialect,
    name: TableName,
    columns: &[Column],
    key: &[String],
    generates_key: bool,
) -> Result<Table> {
    check_table_name(dialect, &name)?;
    let mut columns = columns.to_vec();
    for column in &mut columns {
        column.data_type = column.get_created_type();
        apply_type_override(dialect, column);
    }
    if generates_key {
        add_generated_key(&name, &mut columns, key)?;
    }
    let key_indices = key.iter().map(|name| Column::find_index(&columns, name)).collect::<Result<Vec<_>>>()?;
    dialect.fit_columns_to_limits(&mut columns, &key_indices);
    for (index, column) in columns.iter_mut().enumerate() {
        check_identifier(dialect, &column.name)?;
        let is_key = key_indices.contains(&index);
        *column = Column { nullable: !is_key, has_default: is_key && generates_key, ..plan_column(dialect, column) };
    }
    let primary_key = key_indices.iter().map(|index| columns[*index].name.clone()).collect();
    Ok(Table { is_managed: true, ..Table::new(name, columns, primary_key) })
}

fn apply_type_override(dialect: &dyn Dialect, column: &mut Column) {
    let Some(native_type) = dialect.override_column_type(column) else { return };
    column.data_type = dialect.parse_type(&native_type).unwrap_or(DataType::TEXT);
    column.subtype = dialect.parse_subtype(&native_type);
    column.dialect = Some(dialect.kind());
    column.native_type = native_type;
}

/// Makes the column `key` a 64-bit integer, and adds it first if it is missing.
fn add_generated_key(table: &TableName, columns: &mut Vec<Column>, key: &[String]) -> Result<()> {
    let [key_name] = key else {
        return Err(Error::invalid_input(format!(
            "To generate keys, the new table \"{table}\" needs a key of one field, not {}.",
            key.len()
        )));
    };
    match Column::find_index(columns, key_name) {
        Ok(index) => columns[index] = Column::new(&columns[index].name, DataType::Int64),
        Err(_) => columns.insert(0, Column::new(key_name, DataType::Int64)),
    }
    Ok(())
}

/// The column that this database creates for `source`, without constraints.
fn plan_column(dialect: &dyn Dialect, source: &Column) -> Column {
    let native_type = format_column_type(dialect, source);
    let is_same_type = source.dialect == Some(dialect.kind()) && native_type == source.native_type;
    // A type that cannot be parsed, such as a domain, was copied from the source.
    let data_type = dialect.parse_type(&native_type).unwrap_or(source.data_type);
    Column {
        subtype: if is_same_type { source.subtype.clone() } else { dialect.parse_subtype(&native_type) },
        enum_labels: if is_same_type { source.enum_labels.clone() } else { Vec::new() },
        dialect: Some(dialect.kind()),
        native_type,
        ..Column::new(&source.name, data_type)
    }
}

pub fn build_create_table(dialect: &dyn Dialect, table: &Table) -> Result<String> {
    let elements = build_table_elements(dialect, table)?;
    Ok(format!("CREATE TABLE IF NOT EXISTS {} ({elements})", quote_table(dialect, &table.name)))
}

/// The column definitions and the primary key. A key of one column with `has_default` is generated by the database.
pub fn build_table_elements(dialect: &dyn Dialect, table: &Table) -> Result<String> {
    check_table_name(dialect, &table.name)?;
    let mut definitions = Vec::new();
    let mut key_modifier = "";
    for column in &table.columns {
        let constraint = if column.nullable {
            ColumnConstraint::Nullable
        } else if column.has_default && table.primary_key == [column.name.as_str()] {
            key_modifier = dialect.get_generated_key_modifier();
            ColumnConstraint::GeneratedKey
        } else {
            ColumnConstraint::NotNull
        };
        definitions.push(build_column_definition(dialect, column, constraint)?);
    }
    if !table.primary_key.is_empty() {
        let key = join_list(table.primary_key.iter().map(|name| quote_identifier(dialect, name)));
        definitions.push(format!("PRIMARY KEY ({key}{key_modifier})"));
    }
    Ok(join_list(definitions))
}

pub fn build_column_definition(dialect: &dyn Dialect, column: &Column, constraint: ColumnConstraint) -> Result<String> {
    check_identifier(dialect, &column.name)?;
    let name = quote_identifier(dialect, &column.name);
    Ok(format!("{name} {}{}", format_column_type(dialect, column), dialect.format_column_constraint(constraint)))
}
