//! Checks that a record can be stored. The limits are those that both SQLite and PostgreSQL can meet, so that a record
//! has the same outcome on either.

use std::ops::Range;

use super::layout::{FIRST_FIELD, PAYLOAD, PAYLOAD_NAME, UNDECLARED, UPDATE_TS};
use super::undeclared::list_undeclared_names;
use crate::data::{Cell, Column, ConversionError, DataType, Row, Value, exceeds_json_depth, temporal};
use crate::limits::{MAX_RECORD_BYTES, MAX_RECORD_DEPTH};

/// From 4713 BC to the year 294276, which is PostgreSQL's range.
const STORABLE_DAYS: Range<i32> = -2_451_545..106_751_983;

pub fn check_storable(cell: Cell<'_>, data_type: DataType) -> Result<(), ConversionError> {
    let Cell::Bytes(bytes) = cell else { return Ok(()) };
    match data_type {
        DataType::Text { .. } if bytes.contains(&0) => Err(ConversionError::new("contains a NUL character")),
        DataType::Json if exceeds_json_depth(bytes, MAX_RECORD_DEPTH) => {
            Err(format!("is nested deeper than the limit of {MAX_RECORD_DEPTH}").into())
        }
        DataType::Time(_) | DataType::Date | DataType::Instant(_) => match cell.decode(data_type) {
            Value::Time(micros) if !(0..=temporal::MICROS_PER_DAY).contains(&micros) => {
                Err(ConversionError::new("is outside 00:00 to 24:00; use a field of type TEXT"))
            }
            Value::Date(days) => check_storable_day(days),
            Value::Instant(micros) => check_storable_day(temporal::split_micros(micros).0),
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

fn check_storable_day(days: i32) -> Result<(), ConversionError> {
    let is_infinite = days == i32::MIN || days == i32::MAX;
    if is_infinite || STORABLE_DAYS.contains(&days) {
        return Ok(());
    }
    Err(ConversionError::new("is outside the years 4713 BC to 294276"))
}

/// Checks the record that results from applying `changes` to `stored`, which is None for a new record.
pub fn validate_changes(columns: &[Column], stored: Option<Row<'_>>, changes: Row<'_>) -> Result<(), String> {
    for (index, (cell, column)) in changes.cells().zip(columns).enumerate() {
        if index == UNDECLARED {
            validate_undeclared_fields(cell, &columns[UPDATE_TS].name)?;
        } else {
            check_storable(cell, column.data_type).map_err(|error| error.format_for_field(&column.name))?;
        }
    }
    if stored.map_or(0, |row| row.bytes().len()) + changes.bytes().len() <= MAX_RECORD_BYTES {
        return Ok(());
    }
    // The payload and the fields each have the full limit, so that steps can work on a payload of any valid size.
    let mut payload_bytes = 0;
    let mut field_bytes = 0;
    for (index, cell) in overlay_changes(stored.unwrap_or(changes), changes).enumerate() {
        match (index, cell) {
            (PAYLOAD, Cell::Bytes(bytes)) => payload_bytes = bytes.len(),
            (UNDECLARED | FIRST_FIELD.., Cell::Bytes(bytes)) => field_bytes += bytes.len(),
            _ => {}
        }
    }
    if payload_bytes.max(field_bytes) > MAX_RECORD_BYTES {
        return Err(describe_oversized_record());
    }
    Ok(())
}

fn validate_undeclared_fields(cell: Cell<'_>, update_ts_name: &str) -> Result<(), String> {
    check_storable(cell, DataType::Json).map_err(|error| format!("An undeclared field {error}."))?;
    // The substring search avoids parsing the JSON of most records.
    if let Cell::Bytes(json) = cell
        && memchr::memmem::find(json, update_ts_name.as_bytes()).is_some()
        && list_undeclared_names(cell).any(|name| name == update_ts_name)
    {
        return Err(format!("\"{update_ts_name}\" is read-only: it is a built-in column."));
    }
    Ok(())
}

/// Returns the cells of `changes`, and where those are absent the cells of `stored`.
pub fn overlay_changes<'a>(stored: Row<'a>, changes: Row<'a>) -> impl Iterator<Item = Cell<'a>> {
    let mut changes = changes.cells();
    stored.cells().map(move |cell| changes.next().filter(|change| *change != Cell::Absent).unwrap_or(cell))
}

/// A stored payload is immutable. Writing an equivalent value is allowed, so that a rerun succeeds.
pub fn require_same_payload(stored: Cell<'_>, written: &Value<'_>) -> Result<(), String> {
    if written.is_equivalent(&stored.decode(DataType::Json), DataType::Json) {
        return Ok(());
    }
    Err(format!("\"{PAYLOAD_NAME}\" never changes once it holds a value."))
}

pub fn describe_oversized_record() -> String {
    format!("The record is larger than the limit of {} MiB.", MAX_RECORD_BYTES >> 20)
}
