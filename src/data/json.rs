//! Converts values and rows to and from JSON.
//!
//! JSON text (`write_json`) keeps every digit of a number. The API's form (`to_api_json`) uses strings for the numbers
//! that JavaScript would round.

use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::{Cell, Column, ConversionError, DataType, Decimal, Rounding, Row, Value};
use crate::error::Result;

const MAX_SAFE_INTEGER: u64 = 1 << 53;

/// Checks the syntax without building a value.
pub fn is_valid_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

impl<'a> Value<'a> {
    /// Numbers keep every digit, and objects and arrays become `Value::Json`.
    pub fn from_json(json: &'a Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => Self::from_json_number(number.as_str()),
            Json::String(text) => Self::text(text),
            Json::Array(_) | Json::Object(_) => Self::Json(json.to_string().into()),
        }
    }

    /// Like `from_json`, for valid JSON text without surrounding whitespace. Objects and arrays are not parsed.
    pub fn from_json_text(json: &'a str) -> Self {
        match json.as_bytes() {
            [] | [b'n', ..] => Self::Null,
            [b't', ..] => Self::Bool(true),
            [b'f', ..] => Self::Bool(false),
            [b'"', content @ .., b'"'] if !content.contains(&b'\\') => Self::text(&json[1..json.len() - 1]),
            // An unpaired surrogate is valid syntax, but not text.
            [b'"', ..] => serde_json::from_str::<String>(json).map_or(Self::Invalid(json.into()), Self::text),
            [b'[' | b'{', ..] => Self::Json(json.into()),
            _ => Self::from_json_number(json),
        }
    }

    /// Returns an integer or a decimal. Only a float can represent negative zero.
    pub fn from_json_number(digits: &'a str) -> Self {
        // Programs print a float like this. `-0.00` is an amount, which keeps its scale.
        if let "-0" | "-0.0" | "-0e0" | "-0.0e0" = digits {
            return Self::Float(-0.0);
        }
        match digits.parse() {
            Ok(integer) => Self::Int(integer),
            Err(_) => Decimal::parse(digits).map_or(Self::Invalid(digits.into()), Self::Decimal),
        }
    }

    /// Converts a value that a client sent for a column of `data_type`.
    pub fn from_api_json(json: &'a Json, data_type: DataType, rounding: Rounding) -> Result<Self, ConversionError> {
        Self::from_json(json).convert_dynamic(data_type, rounding)
    }

    /// Decimals, and integers past 2^53, become strings.
    pub fn to_api_json(&self) -> Json {
        match self {
            Self::Null | Self::Absent => Json::Null,
            Self::Bool(flag) => Json::Bool(*flag),
            Self::Int(number) if number.unsigned_abs() <= MAX_SAFE_INTEGER => Json::from(*number),
            // NaN, the infinities, and JSON that is too deep to parse are returned as strings.
            Self::Real(_) | Self::Float(_) | Self::Json(_) => {
                let text = self.to_string();
                serde_json::from_str(&text).unwrap_or(Json::String(text))
            }
            other => Json::String(other.to_string()),
        }
    }

    /// Appends JSON text on one line. A value for which JSON has no type becomes a string.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let needs_quotes = match self {
            Self::Null | Self::Absent => return out.extend_from_slice(b"null"),
            Self::Text(text) | Self::Invalid(text) => return write_json_string(text, out),
            Self::Binary(_) => return write_json_string(&self.to_string(), out),
            // Valid JSON has line breaks only between its tokens.
            Self::Json(text) if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() => {
                return out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
            }
            Self::Json(_) | Self::Bool(_) | Self::Int(_) => false,
            Self::Real(number) => !number.is_finite(),
            Self::Float(number) => !number.is_finite(),
            Self::Decimal(decimal) => !decimal.is_finite(),
            Self::Date(_) | Self::Time(_) | Self::Timestamp(_) | Self::Instant(_) | Self::Uuid(_) => true,
        };
        if needs_quotes {
            out.push(b'"');
        }
        self.write_text(out);
        if needs_quotes {
            out.push(b'"');
        }
    }
}

#[inline]
fn write_json_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing a string to a vector cannot fail");
}

impl Row<'_> {
    /// Returns an object of the row's values by column name, in the API's form.
    pub fn to_api_json(self, columns: &[Column]) -> serde_json::Map<String, Json> {
        let entries = self.cells().zip(columns);
        entries.map(|(cell, column)| (column.name.clone(), cell.decode(column.data_type).to_api_json())).collect()
    }
}

/// Writes rows as the text of JSON objects, with a property for each column.
pub struct JsonObjectWriter {
    columns: Vec<Column>,
    /// The text before each value: `"a":`, then `,"b":`.
    prefixes: Vec<Vec<u8>>,
}

impl JsonObjectWriter {
    pub fn new(columns: &[Column]) -> Self {
        let mut prefixes = Vec::new();
        for column in columns {
            let mut prefix = if prefixes.is_empty() { Vec::new() } else { vec![b','] };
            write_json_string(&column.name, &mut prefix);
            prefix.push(b':');
            prefixes.push(prefix);
        }
        Self { columns: columns.to_vec(), prefixes }
    }

    /// Ignores the cells after the last column. An invalid value is `Error::BadRows`.
    pub fn write_row(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.write_cells(row.cells(), out)
    }

    #[inline]
    pub fn write_cells<'a>(&self, cells: impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        for ((cell, column), prefix) in cells.zip(&self.columns).zip(&self.prefixes) {
            out.extend_from_slice(prefix);
            let value = column.decode_for_json(cell).map_err(|error| error.to_row_error(&column.name))?;
            value.check_valid(&column.name)?;
            value.write_json(out);
        }
        out.push(b'}');
        Ok(())
    }
}

/// Ignores whitespace, the order of keys and the notation of numbers, all of which databases change.
pub(super) fn is_equivalent_json(left: &str, right: &str) -> bool {
    match (serde_json::from_str(left), serde_json::from_str(right)) {
        (Ok(left), Ok(right)) => is_equivalent_tree(&left, &right),
        _ => false,
    }
}

fn is_equivalent_tree(left: &Json, right: &Json) -> bool {
    match (left, right) {
        (Json::Number(_), Json::Number(_)) => {
            Value::from_json(left).is_equivalent(&Value::from_json(right), DataType::Any)
        }
        (Json::Array(left), Json::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_equivalent_tree(left, right))
        }
        (Json::Object(left), Json::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| is_equivalent_tree(left, right)))
        }
        _ => left == right,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn text_and_parsed_json_yield_the_same_value() {
        for text in ["null", "true", "false", "7", "1.10", "1e40", r#""""#, r#""ä""#, r#""a\"\u00e4""#, "[1]", "{}"] {
            let parsed = serde_json::from_str(text).unwrap();
            assert_eq!(Value::from_json_text(text), Value::from_json(&parsed), "{text}");
        }
        assert_eq!(Value::from_json_text(r#""\ud800""#), Value::Invalid(r#""\ud800""#.into()));
    }

    #[test]
    fn objects_have_one_property_for_each_column() {
        let writer = JsonObjectWriter::new(&[Column::new("a\"", DataType::TEXT), Column::new("b", DataType::Date)]);
        let mut json = Vec::new();
        writer.write_cells([Cell::Bytes(b"x\n"), Cell::Bytes(&[0; 4]), Cell::Null].into_iter(), &mut json).unwrap();
        assert_eq!(json, br#"{"a\"":"x\n","b":"2000-01-01"}"#);
        let result = writer.write_cells([Cell::Null, Cell::Invalid(b"0000-00-00")].into_iter(), &mut json);
        assert!(matches!(result, Err(Error::BadRows { message, .. }) if message.contains("\"b\"")));
    }
}
