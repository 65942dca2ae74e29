//! `excludeFields`: the source fields that a transfer treats as if they did not exist.

use crate::connector::Table;
use crate::data::is_same_name;
use crate::error::{Problems, Result};
use crate::transfer::Definition;

/// Returns `table` without the fields of `excludeFields`.
pub(super) fn remove_excluded_fields(table: &Table, definition: &Definition, problems: &mut Problems) -> Result<Table> {
    let mut remaining = table.clone();
    for (index, name) in definition.exclude_fields.iter().enumerate() {
        // With `sourceTables`, the selector has checked the names, and a shared one need not be in every table.
        let (path, found) = match definition.source_tables {
            Some(_) => ("excludeFields".to_string(), table.get_column(name).ok()),
            None => {
                let path = format!("excludeFields[{index}]");
                let found = problems.collect_errors(&path, table.get_column(name))?;
                (path, found)
            }
        };
        let Some(column) = found else { continue };
        match find_usage(table, definition, &column.name) {
            Some(usage) => problems.add(path, format!("\"{}\" cannot be excluded, because {usage}.", column.name)),
            None => remaining.columns.retain(|other| other.name != column.name),
        }
    }
    Ok(remaining)
}

/// Why a run must read the column `name`, as a clause that follows "because".
fn find_usage(table: &Table, definition: &Definition, name: &String) -> Option<&'static str> {
    let is_named = |field: &Option<String>| field.as_ref().is_some_and(|field| is_same_name(field, name));
    if table.primary_key.contains(name) {
        Some("the field is part of the source's primary key")
    } else if is_named(&definition.cursor_field) {
        Some("the field is the cursorField")
    } else if definition.list_mappings().any(|mapping| is_named(&mapping.source)) {
        Some("a mapping reads it")
    } else {
        None
    }
}
