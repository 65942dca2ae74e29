//! Converts the values of undeclared fields whose names have been declared since.

use super::undeclared::{encode_undeclared_fields, parse_undeclared_fields};
use super::validation::check_storable;
use crate::data::{Batch, BatchBuilder, Cell, Column, ConversionError, Rounding, Row, Value};

/// The undeclared fields of one record, split into those that now have a column and the others.
pub struct DeclaredValues {
    /// The JSON of the fields that remain undeclared.
    remaining: Option<Vec<u8>>,
    /// One row, with the value that was found under the name of each field.
    values: Batch,
}

/// A value does not fit the field at `field_index`.
pub struct FieldConversionError {
    pub field_index: usize,
    pub cause: ConversionError,
}

impl DeclaredValues {
    /// Returns None if `undeclared` has no value for any of `fields`.
    pub fn extract(undeclared: Cell<'_>, fields: &[Column]) -> Result<Option<Self>, FieldConversionError> {
        let mut remaining = parse_undeclared_fields(undeclared);
        if remaining.is_empty() || !fields.iter().any(|field| remaining.contains_key(&field.name)) {
            return Ok(None);
        }
        let mut values = BatchBuilder::default();
        for (field_index, field) in fields.iter().enumerate() {
            let json = remaining.shift_remove(&field.name).unwrap_or(serde_json::Value::Null);
            let value = Value::from_api_json(&json, field.data_type, Rounding::FloatsOnly)
                .map_err(|cause| FieldConversionError { field_index, cause })?;
            values.push_value(&value, field.data_type);
        }
        for (field_index, (field, cell)) in fields.iter().zip(values.end_row().cells()).enumerate() {
            check_storable(cell, field.data_type).map_err(|cause| FieldConversionError { field_index, cause })?;
        }
        Ok(Some(Self { remaining: encode_undeclared_fields(&remaining), values: values.finish() }))
    }

    /// Fills the null cells of `fields`, and returns the new `UNDECLARED` cell.
    pub fn move_into<'a>(&'a self, fields: &mut [Cell<'a>]) -> Cell<'a> {
        for (field, value) in fields.iter_mut().zip(Row::new(self.values.bytes()).cells()) {
            if *field == Cell::Null {
                *field = value;
            }
        }
        self.remaining.as_deref().map_or(Cell::Null, Cell::Bytes)
    }
}
