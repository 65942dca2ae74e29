//! Describes the writes of a dry run.

use serde_json::Value as Json;

use super::equality::is_field_changed;
use super::layout::{Sentinel, UpdateRow};
use super::redaction::{redact_stored_value, redact_written_value};
use super::report::{RowChange, RowChangeKind};
use crate::data::{Cell, Row};
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::get_cell;

/// `row` is a `MappedRow`, an `UpdateRow` or a `DeleteRow`, according to `kind`.
pub fn describe_change(node: &PlanNode, kind: RowChangeKind, row: Row<'_>) -> RowChange {
    let to_json = |cell: Cell<'_>, index: usize| {
        if Sentinel::is_pending(cell) {
            return Json::Null;
        }
        cell.decode(node.destination_columns[index].data_type).to_api_json()
    };
    let old_row = (kind == RowChangeKind::Update).then(|| UpdateRow::new(row).old_row());
    let mut fields = Vec::new();
    for (index, (field, cell)) in node.mapping.fields.iter().zip(row.cells()).enumerate() {
        let (before, after) = match old_row.map(|old_row| get_cell(old_row, index)) {
            Some(old_cell) if is_field_changed(field, cell, old_cell) => (old_cell, cell),
            Some(_) => continue,
            None if kind == RowChangeKind::Delete => (cell, Cell::Null),
            None if field.is_generated || cell == Cell::Absent => continue,
            None => (Cell::Null, cell),
        };
        let mut before = to_json(before, index);
        redact_stored_value(field, &mut before);
        let mut after = to_json(after, index);
        redact_written_value(field, &mut after);
        fields.push((field.column.name.clone(), before, after));
    }
    let mut key = Vec::new();
    for index in node.mapping.key.indices() {
        let is_unknown = kind == RowChangeKind::Insert && node.mapping.fields[index].is_generated;
        let mut value = if is_unknown { Json::Null } else { to_json(get_cell(row, index), index) };
        if kind == RowChangeKind::Delete {
            redact_stored_value(&node.mapping.fields[index], &mut value);
        } else {
            redact_written_value(&node.mapping.fields[index], &mut value);
        }
        key.push(value);
    }
    RowChange { transfer_code: node.transfer.code.clone(), table: node.selected_table.clone(), kind, key, fields }
}
