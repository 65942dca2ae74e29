//! The step that replaces values by the text that the destination prints for them, such as `01:30:00` for
//! `90 minutes`, so that they can be compared with destination rows.

use foldhash::HashMap;
use futures::TryStreamExt;

use crate::connector::Reader;
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, ConversionError, DataType, Value};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::transfer::execute::layout::{RowError, Sentinel};
use crate::transfer::plan::MappedField;
use crate::transfer::rows::get_cell;

/// None for a cell that is null, absent or invalid.
type NormalizedValue<'a> = Option<Result<Value<'a>, ConversionError>>;

/// Appends a cell for each of `fields`. The result is spooled, since `destination` is needed again to write it.
pub async fn append_normalized(
    destination: &mut dyn Reader,
    fields: &[MappedField],
    mut rows: BatchStream<'_>,
) -> Result<Spool> {
    let mut spool = Spool::default();
    while let Some(batch) = rows.try_next().await? {
        let mut values_by_field = Vec::new();
        for field in fields {
            values_by_field.push(normalize_field(destination, field, &batch).await?);
        }
        let mut out = BatchBuilder::default();
        for (row_index, row) in batch.rows().enumerate() {
            for cell in row.cells() {
                out.push_cell(cell);
            }
            for (field, values) in fields.iter().zip(&values_by_field) {
                match &values[row_index] {
                    None => out.push_cell(get_cell(row, field.work_row_index)),
                    Some(Ok(value)) => out.push_value(value, field.column.data_type),
                    Some(Err(error)) => {
                        let error = RowError::new(error.format_for_field(&field.column.name));
                        out.push_cell(Sentinel::from_error(&error).as_cell());
                    }
                }
            }
            out.end_row();
        }
        spool.push(out.finish())?;
    }
    Ok(spool)
}

/// Returns the value of `field` for each row of `batch`. Sends each distinct text to the destination once.
async fn normalize_field<'a>(
    destination: &mut dyn Reader,
    field: &MappedField,
    batch: &'a Batch,
) -> Result<Vec<NormalizedValue<'a>>> {
    let convert = |cell: Cell<'a>| matches!(cell, Cell::Bytes(_)).then(|| field.converter.convert(cell));
    let converted: Vec<_> = batch.rows().map(|row| convert(get_cell(row, field.work_row_index))).collect();
    let mut texts = Vec::new();
    let mut text_indices = HashMap::default();
    for value in &converted {
        if let Some(Ok(Value::Text(text) | Value::Json(text))) = value {
            text_indices.entry(text.as_ref()).or_insert_with(|| {
                texts.push(text.as_ref());
                texts.len() - 1
            });
        }
    }
    if texts.is_empty() {
        return Ok(converted);
    }
    let normalized = destination.normalize_texts(&field.column, &texts).await?;
    if normalized.len() != texts.len() {
        return Err(Error::internal(format!(
            "normalize_texts returned {} values for {}",
            normalized.len(),
            texts.len()
        )));
    }
    // JSON is compared by value, so outside the key it only needs to be accepted.
    let keeps_original = field.column.data_type == DataType::Json && !field.is_key;
    let replace = |value: &NormalizedValue<'a>| match value {
        Some(Ok(Value::Text(text) | Value::Json(text))) => match &normalized[text_indices[text.as_ref()]] {
            Ok(_) if keeps_original => value.clone(),
            result => Some(result.clone().map(Value::text)),
        },
        other => other.clone(),
    };
    Ok(converted.iter().map(replace).collect())
}
