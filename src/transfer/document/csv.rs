//! The flat form as CSV. Spreadsheet formulas are escaped, and lists and objects are JSON in their cells.

use serde_json::Value as Json;

use super::{DEFAULTS, Object, list_flat_keys};
use crate::data::{BatchBuilder, Column, DataType, Rounding, Value};
use crate::error::{Error, Result};
use crate::format::{self, FileLayout, FormatOptions, unescape_formula};

/// The keys whose cells hold JSON, besides those whose default is an array or a number.
const JSON_KEYS: [&str; 9] = [
    "type",
    "comments",
    "scheduler",
    "timeout",
    "retry",
    "action_table",
    "cursor_lookback",
    "source_tables",
    "history",
];

/// An attribute that an object omits becomes an empty cell, which an import reads as null, and so as the default.
pub(super) fn write_csv(objects: impl Iterator<Item = Result<Object>>) -> Result<Vec<u8>> {
    let keys = list_flat_keys();
    let columns = keys.iter().map(|key| Column::new(key, DataType::Any)).collect();
    let layout = FileLayout { escape_formulas: true, ..FileLayout::new(format::CSV, columns) };
    let mut bytes = Vec::new();
    let mut encoder = layout.create_encoder(&mut bytes)?;
    let mut rows = BatchBuilder::default();
    for object in objects {
        let object = object?;
        for key in &keys {
            rows.push_value(&object.get(key).map_or(Value::Null, Value::from_json), DataType::Any);
        }
        rows.end_row();
        if let Some(batch) = rows.finish_if_full() {
            encoder.push(&batch)?;
        }
    }
    encoder.push(&rows.finish())?;
    encoder.finish()?;
    Ok(bytes)
}

/// Calls `visit` with the index of each row, and with its text cells as a JSON object. Returns the row count.
pub(super) fn read_csv(text: &str, mut visit: impl FnMut(usize, &str) -> Result<()>) -> Result<usize> {
    let mut input = text.as_bytes();
    let options = FormatOptions::default();
    let mut records = format::CSV.read_records(&mut input, &options)?;
    let mut row_count = 0;
    while let Some(record) = records.next_record()? {
        visit(row_count, record)?;
        row_count += 1;
    }
    Ok(row_count)
}

/// Converts text cells to the JSON types of their keys. An invalid cell stays text, and is reported by the caller.
pub(super) fn restore_types(object: &mut Object, mut parse_json: impl FnMut(&str) -> Result<Json>) -> Result<()> {
    for (key, cell) in object {
        let Json::String(text) = cell else { continue };
        let text = unescape_formula(text);
        let default = DEFAULTS.get(key);
        let typed_value = if let Some(Json::Bool(_)) = default {
            Value::text(text).convert(DataType::Boolean, Rounding::Never).ok().map(|flag| flag.to_api_json())
        } else if matches!(default, Some(Json::Array(_) | Json::Number(_))) || JSON_KEYS.contains(&key.as_str()) {
            match parse_json(text) {
                Err(Error::InvalidInput(_)) => None,
                result => Some(result?),
            }
        } else {
            None
        };
        *cell = typed_value.unwrap_or_else(|| text.into());
    }
    Ok(())
}
