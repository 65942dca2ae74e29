//! Plans changes to the columns of an existing table.

use super::Dialect;
use super::schema::plan_table_schema;
use crate::connector::{ColumnChange, Table, TableAlteration, is_widening};
use crate::data::Column;
use crate::error::{Error, Result};

/// See `Connector::plan_alteration`.
pub fn plan_alteration(dialect: &dyn Dialect, table: &Table, changes: &[ColumnChange]) -> Result<TableAlteration> {
    // The types are planned for the whole table, because the limits on the size of a row and a key apply to it.
    let mut requested_columns = table.columns.clone();
    for change in changes {
        match change {
            ColumnChange::Add(column) => requested_columns.push(column.clone()),
            ColumnChange::Widen(column) => {
                requested_columns[Column::find_index(&table.columns, &column.name)?] = column.clone();
            }
            ColumnChange::AllowNulls(_) => {}
        }
    }
    let planned = plan_table_schema(dialect, table.name.clone(), &requested_columns, &table.primary_key, false)?;

    let mut after = table.clone();
    let mut effective_changes = Vec::new();
    for change in changes {
        match change {
            ColumnChange::Add(_) => {
                let column = planned.columns[after.columns.len()].clone();
                effective_changes.push(ColumnChange::Add(column.clone()));
                after.columns.push(column);
            }
            ColumnChange::Widen(column) => {
                let index = Column::find_index(&table.columns, &column.name)?;
                let current = &mut after.columns[index];
                if can_widen(dialect, current, &planned.columns[index]) {
                    current.data_type = planned.columns[index].data_type;
                    current.native_type.clone_from(&planned.columns[index].native_type);
                    current.enum_labels.clone_from(&planned.columns[index].enum_labels);
                    effective_changes.push(ColumnChange::Widen(current.clone()));
                }
            }
            ColumnChange::AllowNulls(name) => {
                let column = &mut after.columns[Column::find_index(&table.columns, name)?];
                if !column.nullable && !table.primary_key.contains(&column.name) {
                    column.nullable = true;
                    effective_changes.push(ColumnChange::AllowNulls(column.name.clone()));
                }
            }
        }
    }
    Ok(TableAlteration { before: table.clone(), after, changes: effective_changes })
}

fn can_widen(dialect: &dyn Dialect, current: &Column, planned: &Column) -> bool {
    // A domain may have a constraint, and a subtype has a range that `DataType` does not describe.
    let are_builtin_types = [current, planned].iter().all(|column| dialect.parse_type(&column.native_type).is_some());
    if current.computed || !are_builtin_types || current.subtype != planned.subtype {
        return false;
    }
    if current.data_type == planned.data_type {
        return dialect.is_wider_type_name(&current.native_type, &planned.native_type);
    }
    planned.enum_labels.is_empty() && is_widening(current.data_type, planned.data_type)
}

/// Names the table in an error of `ALTER TABLE`, which must never be taken for a rejected row.
pub fn add_alteration_context(error: Error, alteration: &TableAlteration) -> Error {
    error.with_context(format!("Cannot alter the table \"{}\".", alteration.before.name))
}
