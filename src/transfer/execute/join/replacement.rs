//! The step that applies a field's `conversions` and `mask`.

use futures::{StreamExt, TryStreamExt};

use crate::data::{Batch, BatchBuilder, BatchStream, Cell, DataType, Row, Value};
use crate::transfer::execute::layout::{RowError, Sentinel};
use crate::transfer::plan::{REDACTED_TEXT, Replacement, ReplacementOutput, encode_match_key};

/// Appends one cell to each row.
pub fn append_replacement<'a>(step: &'a Replacement, rows: BatchStream<'a>) -> BatchStream<'a> {
    rows.map_ok(move |batch| replace_in_batch(step, &batch)).boxed()
}

fn replace_in_batch(step: &Replacement, batch: &Batch) -> Batch {
    let mut out = BatchBuilder::default();
    let mut key_buffer = Vec::new();
    for row in batch.rows() {
        for cell in row.cells() {
            out.push_cell(cell);
        }
        if let Err(error) = push_replacement(step, row, &mut key_buffer, &mut out) {
            out.push_cell(Sentinel::from_error(&error).as_cell());
        }
        out.end_row();
    }
    out.finish()
}

/// Pushes nothing on an error.
fn push_replacement(
    step: &Replacement,
    row: Row<'_>,
    key_buffer: &mut Vec<u8>,
    out: &mut BatchBuilder,
) -> Result<(), RowError> {
    let (cell, value) =
        step.value_key.cells(row).zip(step.value_key.values(row)).next().expect("a replacement reads one cell");
    if cell == Cell::Absent || Sentinel::is_pending(cell) || Sentinel::get_error(cell).is_some() {
        out.push_cell(cell);
        return Ok(());
    }
    encode_match_key(&value, key_buffer);
    let conversion_result = step.conversions.get(key_buffer.as_slice());
    match (&step.output, conversion_result.unwrap_or(&value)) {
        (ReplacementOutput::Converted(field), result) if conversion_result.is_some() => {
            out.push_value(result, field.column.data_type);
        }
        (ReplacementOutput::Converted(field), _) => {
            let result = field.converter.convert_into(cell, out);
            result.map_err(|error| RowError::new(error.format_for_field(&step.field_name)))?;
        }
        (_, Value::Null) => out.push_cell(Cell::Null),
        (ReplacementOutput::Redacted, _) => out.push_value(&Value::text(REDACTED_TEXT), DataType::TEXT),
        (ReplacementOutput::Hashed(_), Value::Invalid(_)) => {
            let name = &step.field_name;
            return Err(RowError::new(format!("The value for \"{name}\" is not valid for its type in the source.")));
        }
        (ReplacementOutput::Hashed(key), result) => {
            encode_match_key(result, key_buffer);
            out.push_value(&Value::text(key.compute_hash(key_buffer)), DataType::TEXT);
        }
    }
    Ok(())
}
