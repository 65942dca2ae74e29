//! Decodes rows from MySQL's text protocol, and encodes rows as the tuples of an `INSERT`.

use super::dialect::{DIALECT, MySqlDialect};
use super::types::WIDEST_DECIMAL;
use crate::connector::sql::{self, Dialect};
use crate::data::{BatchBuilder, Column, ConversionError, DataType, Decimal, Rounding, Row, Value};
use crate::error::Result;

pub fn decode_row(row: &mysql_async::Row, columns: &[Column], out: &mut BatchBuilder) {
    for (index, column) in columns.iter().enumerate() {
        let value = match row.as_ref(index) {
            Some(mysql_async::Value::Bytes(bytes)) => {
                decode_value(bytes, column.data_type).unwrap_or_else(|| Value::Invalid(String::from_utf8_lossy(bytes)))
            }
            _ => Value::Null,
        };
        out.push_value(&value, column.data_type);
    }
    out.end_row();
}

/// None for a value outside `data_type`, such as a zero date.
fn decode_value(bytes: &[u8], data_type: DataType) -> Option<Value<'_>> {
    if let DataType::Binary { .. } = data_type {
        return Some(Value::Binary(bytes.into()));
    }
    let text = simdutf8::basic::from_utf8(bytes).ok()?;
    Some(match data_type {
        DataType::Text { .. } => Value::text(text),
        DataType::Float32 => Value::Real(text.parse::<f64>().ok()? as f32),
        DataType::Float64 => Value::Float(text.parse().ok()?),
        DataType::Time(_) => Value::parse_duration(text)?,
        // The widest decimal pads every number to 30 decimal places.
        DataType::Decimal(None) => Value::Decimal(Decimal::parse(text)?.normalized()),
        _ => sql::parse_canonical_temporal(text, data_type)
            .or_else(|| Value::text(text).convert(data_type, Rounding::Never).ok())?,
    })
}

pub fn write_tuple(row: Row<'_>, columns: &[Column], out: &mut Vec<u8>) -> Result<()> {
    out.push(b'(');
    for (index, (cell, column)) in row.cells().zip(columns).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let value = cell.decode(column.data_type);
        let result = check_stored_unchanged(&value, column).and_then(|()| MySqlDialect.write_literal(&value, out));
        result.map_err(|error| sql::describe_bad_value(column, &value, &error))?;
    }
    out.push(b')');
    Ok(())
}

/// The limit of a text type that is not declared with a length.
fn get_max_bytes(native_type: &str) -> Option<usize> {
    match native_type.split(' ').next()? {
        "tinytext" => Some(0xFF),
        "text" => Some(0xFFFF),
        "mediumtext" => Some(0xFF_FFFF),
        _ => None,
    }
}

/// Rejects a value that MySQL would change silently, even in strict mode.
fn check_stored_unchanged(value: &Value<'_>, column: &Column) -> Result<(), ConversionError> {
    let native_type = &column.native_type;
    let is_member = |text: &str| {
        let quoted = sql::quote_text(DIALECT, text).replace('\n', "\\n").replace('\r', "\\r");
        native_type.contains(&format!("({quoted}")) || native_type.contains(&format!(",{quoted}"))
    };
    Err(ConversionError::new(match (value, column.data_type) {
        (Value::Null, _) if !column.nullable => "is null, which its column does not allow",
        (Value::Decimal(decimal), DataType::Decimal(None)) if decimal.get_min_scale() > WIDEST_DECIMAL.scale => {
            "has more than the 30 decimal places that MySQL stores"
        }
        (Value::Binary(bytes), DataType::Binary { max_bytes: Some(length) })
            if native_type.starts_with("binary") && bytes.len() != length as usize =>
        {
            "is not of its column's fixed length"
        }
        (Value::Text(text), _)
            if text.ends_with(' ') && get_max_bytes(native_type).is_some_and(|max| text.len() > max) =>
        {
            "is longer than its column, which would drop its trailing spaces"
        }
        (Value::Int(1..=99), _) if native_type.starts_with("year") => "is not a year of four digits",
        (Value::Int(..=-1), _) if native_type.starts_with("bit") => "is negative, which bits cannot be",
        (Value::Text(text), _) if native_type.starts_with("enum(") && !is_member(text) => {
            "is not one of its enum's values"
        }
        (Value::Text(text), _)
            if native_type.starts_with("set(") && !text.is_empty() && !text.split(',').all(is_member) =>
        {
            "has a part that is not one of its set's values"
        }
        _ => return Ok(()),
    }))
}
