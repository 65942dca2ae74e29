//! Decides whether a mapped value differs from the value in the destination.

use super::layout::UpdateRow;
use crate::data::{Cell, DataType, Rounding, Row, Value};
use crate::transfer::plan::MappedField;
use crate::transfer::rows::get_cell;

/// Whether an update with `new_cell` would change `field`, which now holds `old_cell`.
pub fn is_field_changed(field: &MappedField, new_cell: Cell<'_>, old_cell: Cell<'_>) -> bool {
    !field.insert_only && is_field_different(field, new_cell, old_cell)
}

/// Whether `mapped_row` has a source value that `destination_row` lacks, and that `onInsertOnly` keeps from being written.
pub fn has_unwritten_value(fields: &[MappedField], mapped_row: Row<'_>, destination_row: Row<'_>) -> bool {
    fields.iter().zip(mapped_row.cells().zip(destination_row.cells())).any(|(field, (new_cell, old_cell))| {
        field.insert_only
            && field.reads_source
            && new_cell != Cell::Null
            && is_field_different(field, new_cell, old_cell)
    })
}

fn is_field_different(field: &MappedField, new_cell: Cell<'_>, old_cell: Cell<'_>) -> bool {
    if new_cell == old_cell || new_cell == Cell::Absent || field.is_key {
        return false;
    }
    let data_type = field.column.data_type;
    !is_same_value(new_cell.decode(data_type), old_cell.decode(data_type), data_type)
}

fn is_same_value(new_value: Value<'_>, old_value: Value<'_>, data_type: DataType) -> bool {
    match (new_value, old_value) {
        // An untyped column of SQLite returns a boolean as an integer, and the other types that it lacks as text.
        (Value::Bool(flag), Value::Int(old_number)) => i64::from(flag) == old_number,
        (Value::Instant(micros), old_value @ Value::Text(_)) => {
            old_value.convert(DataType::INSTANT, Rounding::Never) == Ok(Value::Instant(micros))
        }
        (Value::Float(number), Value::Text(old_text)) if number.is_nan() => old_text == "NaN",
        (new_value, Value::Text(old_text))
            if data_type == DataType::Any && !matches!(new_value, Value::Null | Value::Int(_) | Value::Float(_)) =>
        {
            new_value.to_string() == old_text
        }
        (new_value, old_value) => new_value.is_equivalent(&old_value, data_type),
    }
}

/// Whether an update with `mapped_row` would change any of `fields` in `destination_row`.
pub fn is_row_changed(fields: &[MappedField], mapped_row: Row<'_>, destination_row: Row<'_>) -> bool {
    if starts_with_cells(mapped_row, get_leading_cell_bytes(destination_row, fields.len())) {
        return false;
    }
    let cell_pairs = mapped_row.cells().zip(destination_row.cells());
    fields.iter().zip(cell_pairs).any(|(field, (new_cell, old_cell))| is_field_changed(field, new_cell, old_cell))
}

/// Whether the `UpdateRow` `update` changes one of the `fields` at `indices`.
pub fn changes_any_field(fields: &[MappedField], update: Row<'_>, indices: &[usize]) -> bool {
    let old_row = UpdateRow::new(update).old_row();
    indices.iter().any(|&index| is_field_changed(&fields[index], get_cell(update, index), get_cell(old_row, index)))
}

/// A row starts with its 16-bit cell count, and each cell with its 32-bit length.
const ROW_HEADER_BYTES: usize = 2;
const CELL_HEADER_BYTES: usize = 4;

/// Returns the encoding of the first `cell_count` cells of `row`.
#[inline]
pub fn get_leading_cell_bytes(row: Row<'_>, cell_count: usize) -> &[u8] {
    let (header, cells) = row.bytes().split_at(ROW_HEADER_BYTES);
    if header == (cell_count as u16).to_be_bytes() {
        return cells;
    }
    let get_length = |cell: Cell<'_>| match cell {
        Cell::Bytes(bytes) | Cell::Invalid(bytes) => CELL_HEADER_BYTES + bytes.len(),
        Cell::Null | Cell::Absent => CELL_HEADER_BYTES,
    };
    &cells[..row.cells().take(cell_count).map(get_length).sum()]
}

/// Cells carry their lengths, so a row that starts with `cell_bytes` starts with exactly those cells.
#[inline]
pub fn starts_with_cells(row: Row<'_>, cell_bytes: &[u8]) -> bool {
    row.bytes()[ROW_HEADER_BYTES..].starts_with(cell_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untyped_column_matches_the_form_in_which_it_returns_a_value() {
        assert!(is_same_value(Value::Bool(true), Value::Int(1), DataType::Any));
        assert!(!is_same_value(Value::Bool(true), Value::Int(2), DataType::Any));
        assert!(is_same_value(Value::Float(f64::NAN), Value::text("NaN"), DataType::Any));
        assert!(!is_same_value(Value::Int(1), Value::text("1"), DataType::Any));
    }
}
