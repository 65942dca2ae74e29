//! Collects writes to one record, by field name.

use serde_json::Value as Json;

use super::layout::{ORIGIN, PAYLOAD, UNDECLARED};
use super::undeclared::{JsonObject, encode_undeclared_fields, parse_undeclared_fields};
use super::validation::require_same_payload;
use crate::data::{BatchBuilder, Cell, Column, ConversionError, Rounding, Row, Value};

/// A record with uncommitted writes. Names must match exactly: see `layout::resolve_field_name`.
pub struct RecordDraft<'a> {
    columns: &'a [Column],
    /// Empty for a new record.
    stored: Vec<Cell<'a>>,
    /// For each column. Absent where nothing was written.
    written: Vec<Value<'static>>,
    undeclared: JsonObject,
}

impl<'a> RecordDraft<'a> {
    /// `stored` is None for a new record.
    pub fn new(columns: &'a [Column], stored: Option<Row<'a>>) -> Self {
        let stored: Vec<_> = stored.iter().flat_map(|row| row.cells()).collect();
        let undeclared = stored.get(UNDECLARED).map(|cell| parse_undeclared_fields(*cell)).unwrap_or_default();
        Self { columns, stored, written: vec![Value::Absent; columns.len()], undeclared }
    }

    pub fn columns(&self) -> &'a [Column] {
        self.columns
    }

    fn find_column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// Returns the written value, or else the stored one, or else null.
    pub fn get_value(&self, name: &str) -> Value<'_> {
        match self.find_column_index(name) {
            None => self.undeclared.get(name).map_or(Value::Null, Value::from_json),
            Some(index) if self.written[index] != Value::Absent => self.written[index].clone(),
            Some(index) => {
                self.stored.get(index).map_or(Value::Null, |cell| cell.decode(self.columns[index].data_type))
            }
        }
    }

    /// Converts `value` to the type of its field. An error is a message for the user.
    pub fn set_value(&mut self, name: &str, value: Value<'_>) -> Result<(), String> {
        let format_error = |error: ConversionError| error.format_for_field(name);
        let Some(index) = self.find_column_index(name) else {
            self.undeclared.insert(name.into(), convert_to_json(&value).map_err(format_error)?);
            return Ok(());
        };
        let value = value.convert_dynamic(self.columns[index].data_type, Rounding::FloatsOnly).map_err(format_error)?;
        match self.stored.get(index) {
            Some(stored @ Cell::Bytes(_)) if index == PAYLOAD => require_same_payload(*stored, &value)?,
            _ => self.written[index] = value.into_owned(),
        }
        Ok(())
    }

    pub fn get_stored_origin(&self) -> Cell<'a> {
        self.stored.get(ORIGIN).copied().unwrap_or(Cell::Null)
    }

    pub fn set_origin(&mut self, origin: String) {
        self.written[ORIGIN] = Value::text(origin);
    }

    /// Pushes a cell for each column, absent where nothing was written.
    pub fn push_changes(&self, output: &mut BatchBuilder) {
        for (index, (value, column)) in self.written.iter().zip(self.columns).enumerate() {
            if index == UNDECLARED
                && let Some(json) = encode_undeclared_fields(&self.undeclared)
            {
                output.push_cell(Cell::Bytes(&json));
            } else {
                output.push_value(value, column.data_type);
            }
        }
    }
}

pub fn convert_to_json(value: &Value<'_>) -> Result<Json, ConversionError> {
    let mut text = Vec::new();
    value.write_json(&mut text);
    serde_json::from_slice(&text).map_err(|_| ConversionError::new("is not valid JSON"))
}
