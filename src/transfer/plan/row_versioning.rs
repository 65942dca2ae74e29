//! `softDeleteField` and `history`: timestamp columns that the run writes in place of deleting or overwriting a row.

use super::fields::ResolvedMapping;
use super::keys::contains_primary_key;
use crate::connector::{Capabilities, Table};
use crate::data::{Column, DataType, is_same_name};
use crate::error::{Problems, Result};
use crate::transfer::{Definition, Transfer, TransferType};

pub struct RowVersioning {
    /// `softDeleteField` or `validToField`, which is null in a current row.
    pub end_column: Column,
    /// `validFromField`. None for a soft delete.
    pub start_column: Option<Column>,
}

impl RowVersioning {
    /// Whether an update ends the current row and inserts another.
    pub fn keeps_history(&self) -> bool {
        self.start_column.is_some()
    }
}

/// The path of each attribute that names a timestamp column, and that name. The end column comes first.
fn list_timestamp_fields(definition: &Definition) -> Vec<(&'static str, &str)> {
    match (&definition.history, &definition.soft_delete_field) {
        (Some(history), _) => vec![
            ("history.validToField", history.valid_to_field.as_str()),
            ("history.validFromField", history.valid_from_field.as_str()),
        ],
        (None, Some(name)) => vec![("softDeleteField", name.as_str())],
        (None, None) => Vec::new(),
    }
}

fn get_attribute_name(definition: &Definition) -> &'static str {
    if definition.history.is_some() { "history" } else { "softDeleteField" }
}

/// Adds the problems that can be found without the tables.
pub(super) fn validate_row_versioning(
    transfer: &Transfer,
    destination: Option<&Capabilities>,
    problems: &mut Problems,
) {
    let definition = transfer.definition();
    let fields = list_timestamp_fields(definition);
    if fields.is_empty() {
        return;
    }
    let attribute = get_attribute_name(definition);
    let has_history = definition.history.is_some();
    let conflicts = [
        (has_history && definition.soft_delete_field.is_some(), "softDeleteField"),
        (definition.delete_all, "deleteAll"),
        (definition.disable_dest_lookup, "disableDestLookup"),
        (definition.autogenerate_key, "autogenerateKey"),
        (!definition.update, "update: false"),
        (!has_history && !definition.delete, "delete: false"),
        (transfer.transfer_type == TransferType::GatherTransfer, "a gather, which writes no table"),
        (
            destination.is_some_and(|store| !store.supports_row_writes || store.transforms_rows),
            "a destination that is not a SQL database",
        ),
    ];
    for (_, setting) in conflicts.into_iter().filter(|(is_set, _)| *is_set) {
        problems.add(attribute, format!("{attribute} cannot be used with {setting}."));
    }
    for (path, name) in &fields {
        problems.require_non_blank(*path, name);
    }
    if let [(_, end_name), (path, start_name)] = fields[..]
        && is_same_name(end_name, start_name)
    {
        problems.add(path, format!("validFromField and validToField must differ, but both are \"{start_name}\"."));
    }
}

/// Adds the timestamp columns to those of a new table. With `history`, the start of a version joins its key.
pub(super) fn add_timestamp_columns(definition: &Definition, columns: &mut Vec<Column>, key: &mut Vec<String>) {
    for (index, (_, name)) in list_timestamp_fields(definition).into_iter().enumerate().rev() {
        // A mapped field of that name is a problem, which `bind_row_versioning` reports.
        if columns.iter().any(|column| is_same_name(&column.name, name)) {
            continue;
        }
        let is_start = index == 1;
        columns.push(Column { nullable: !is_start, ..Column::new(name, DataType::INSTANT) });
        if is_start && !key.is_empty() {
            key.push(name.into());
        }
    }
}

/// Finds the timestamp columns in `table`. Returns None if the transfer has none, or if they have a problem.
pub(super) fn bind_row_versioning(
    definition: &Definition,
    table: &Table,
    mappings: &[ResolvedMapping],
    key: &[String],
    problems: &mut Problems,
) -> Result<Option<RowVersioning>> {
    let mut columns = Vec::new();
    for (path, name) in list_timestamp_fields(definition) {
        let Some(column) = problems.collect_errors(path, table.get_column(name))? else { return Ok(None) };
        let is_end = columns.is_empty();
        let problem = if mappings.iter().any(|mapping| *mapping.name() == column.name) {
            "is also mapped. Choose another field, or list the source's in excludeFields"
        } else if !matches!(column.data_type, DataType::Timestamp(_) | DataType::Instant(_)) || column.computed {
            "must be a timestamp that can be written"
        } else if is_end && !column.nullable {
            "must allow nulls"
        } else {
            columns.push(column.clone());
            continue;
        };
        problems.add(path, format!("The field \"{}\" of \"{}\" {problem}.", column.name, table.name));
        return Ok(None);
    }
    let mut columns = columns.into_iter();
    let Some(end_column) = columns.next() else { return Ok(None) };
    let versioning = RowVersioning { end_column, start_column: columns.next() };
    let attribute = get_attribute_name(definition);
    if key.is_empty() {
        problems
            .add(attribute, format!("{attribute} needs a key for \"{}\". Name its fields in tableLinks.", table.name));
    } else if versioning.keeps_history() && contains_primary_key(table, key) {
        let message = format!(
            "The primary key of \"{}\" admits only one version of a row. Add validFromField to it.",
            table.name
        );
        problems.add(attribute, message);
    }
    Ok(Some(versioning))
}
