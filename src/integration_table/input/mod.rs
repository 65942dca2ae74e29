//! Validates the records that the API receives, and encodes them as rows.

mod json_text;

use async_graphql::InputObject;

use self::json_text::JsonText;
use super::record::draft::RecordDraft;
use super::record::layout::{PAYLOAD_NAME, is_reserved_in, resolve_field_name};
use super::record::validation::validate_changes;
use crate::data::{BatchBuilder, Column, Value, count_json_values};
use crate::error::{Error, Problems, Result};
use crate::limits::{MAX_RECORD_BYTES, MAX_REQUEST_VALUES};
use crate::operator::Spool;

/// Validation stops after this many problems.
const MAX_PROBLEMS: usize = 100;

/// A record to insert.
#[derive(Clone, Debug, Default, InputObject)]
pub struct RecordInput {
    /// Any JSON value, which is stored with every digit. Omit it for a record without a payload.
    pub source_payload: Option<JsonText>,
    /// An object of field values by name. A string is converted to the type of its field. By default, no values.
    pub fields: Option<JsonText>,
}

/// Returns a row of `columns` for each record, absent where the record has no value.
pub(super) fn encode_records(columns: &[Column], records: &[RecordInput]) -> Result<Spool> {
    let mut rows = Spool::default();
    let mut buffer = BatchBuilder::default();
    let mut problems = Problems::default();
    for (index, record) in records.iter().enumerate() {
        let path = format!("records[{index}]");
        buffer.clear();
        problems.collect_errors(&path, push_record(record, columns, &mut buffer))?;
        let row = buffer.end_row();
        match validate_changes(columns, None, row) {
            Ok(()) => rows.push_row(row)?,
            Err(message) if row.bytes().len() > MAX_RECORD_BYTES => {
                return Err(Error::LimitExceeded(format!("{path}: {message}")));
            }
            Err(message) => problems.add(path, message),
        }
        if problems.0.len() >= MAX_PROBLEMS {
            break;
        }
    }
    problems.into_result()?;
    Ok(rows)
}

fn push_record(record: &RecordInput, columns: &[Column], output: &mut BatchBuilder) -> Result<()> {
    let mut draft = RecordDraft::new(columns, None);
    let mut problems = Problems::default();
    if let Some(JsonText(payload)) = &record.source_payload
        && let Err(message) = draft.set_value(PAYLOAD_NAME, Value::Json(payload.as_str().into()))
    {
        problems.add("sourcePayload", message);
    }
    match &parse_fields(record)? {
        serde_json::Value::Null => {}
        serde_json::Value::Object(fields) => {
            for (name, json) in fields {
                let result = if is_reserved_in(columns, name) {
                    Err(format!("\"{name}\" is reserved for a built-in column, and cannot be set as a field."))
                } else {
                    draft.set_value(&resolve_field_name(columns, name), Value::from_json(json))
                };
                if let Err(message) = result {
                    problems.add(format!("fields.{name}"), message);
                }
            }
        }
        _ => problems.add("fields", "fields must be an object of values by field name."),
    }
    draft.push_changes(output);
    problems.into_result()
}

fn parse_fields(record: &RecordInput) -> Result<serde_json::Value> {
    let Some(JsonText(fields)) = &record.fields else { return Ok(serde_json::Value::Null) };
    let to_input_error = |error| Error::invalid_field("fields", format!("fields cannot be parsed: {error}."));
    if count_json_values(fields).map_err(to_input_error)? > MAX_REQUEST_VALUES {
        return Err(Error::LimitExceeded(format!(
            "The fields of a record may hold at most {MAX_REQUEST_VALUES} JSON values. Send more in sourcePayload."
        )));
    }
    serde_json::from_str(fields).map_err(to_input_error)
}
