//! PostgreSQL array literals, such as `{a,"b c",NULL}`, to and from JSON arrays.

use serde_json::Value as Json;

use super::{ConversionError, Converter, Rounding};
use crate::data::{Cell, Column, DataType, DatabaseKind, Subtype, Value};

/// PostgreSQL's limit.
const MAX_DIMENSIONS: usize = 6;
const NOT_AN_ARRAY: ConversionError = ConversionError::new("is not an array such as {1,2} or [1,2]");

#[derive(Clone, Copy, Debug)]
pub struct ArrayType {
    element_type: DataType,
    delimiter: char,
}

impl ArrayType {
    pub fn new(type_name: &str, element_type: DataType) -> Self {
        Self { element_type, delimiter: if type_name == "box[]" { ';' } else { ',' } }
    }

    /// Converts a literal that PostgreSQL printed to a JSON array.
    pub fn convert_to_json(self, literal: &str) -> Result<Value<'static>, ConversionError> {
        if literal.starts_with('[') {
            return Err(ConversionError::new(
                "is an array whose first index is not 1, which a JSON array cannot represent",
            ));
        }
        let mut json = Vec::with_capacity(2 * literal.len());
        self.write_json(&self.parse_literal(literal)?, &mut json);
        Ok(Value::Json(String::from_utf8_lossy(&json).into_owned().into()))
    }

    fn write_json(self, item: &Json, out: &mut Vec<u8>) {
        match item {
            Json::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    self.write_json(item, out);
                }
                out.push(b']');
            }
            // Only a BC date does not parse. It keeps PostgreSQL's text.
            Json::String(text) => match Value::text(text).convert(self.element_type.to_unbounded(), Rounding::Never) {
                Ok(element) => element.write_json(out),
                Err(_) => Value::text(text).write_json(out),
            },
            _ => out.extend_from_slice(b"null"),
        }
    }

    /// Returns nested JSON arrays of strings and nulls.
    fn parse_literal(self, literal: &str) -> Result<Json, ConversionError> {
        let mut rest = literal;
        let array = self.parse_array(&mut rest, 1);
        array.filter(|_| rest.is_empty()).ok_or(NOT_AN_ARRAY)
    }

    fn parse_array(self, rest: &mut &str, dimension: usize) -> Option<Json> {
        *rest = rest.strip_prefix('{').filter(|_| dimension <= MAX_DIMENSIONS)?.trim_ascii_start();
        let mut items = Vec::new();
        while !rest.starts_with('}') {
            if !items.is_empty() {
                *rest = rest.strip_prefix(self.delimiter)?.trim_ascii_start();
            }
            let is_nested = rest.starts_with('{');
            items.push(if is_nested { self.parse_array(rest, dimension + 1)? } else { self.parse_element(rest)? });
            *rest = rest.trim_ascii_start();
        }
        *rest = &rest[1..];
        Some(Json::Array(items))
    }

    fn parse_element(self, rest: &mut &str) -> Option<Json> {
        let is_quoted = rest.starts_with('"');
        let mut characters = rest.char_indices().skip(is_quoted.into());
        // Trailing whitespace is not part of an element unless it is quoted or escaped.
        let mut significant_length = 0;
        let mut text = String::new();
        let mut has_escape = false;
        let end = loop {
            match characters.next()? {
                (_, '\\') => {
                    text.push(characters.next()?.1);
                    significant_length = text.len();
                    has_escape = true;
                }
                (index, '"') if is_quoted => break index + 1,
                (index, character) if !is_quoted && (character == self.delimiter || character == '}') => break index,
                (_, '"' | '{') if !is_quoted => return None,
                (_, character) => {
                    text.push(character);
                    if is_quoted || !character.is_ascii_whitespace() {
                        significant_length = text.len();
                    }
                }
            }
        };
        *rest = &rest[end..];
        text.truncate(significant_length);
        if !is_quoted && !has_escape && text.eq_ignore_ascii_case("NULL") {
            return Some(Json::Null);
        }
        (is_quoted || !text.is_empty()).then_some(Json::String(text))
    }
}

/// Converts JSON arrays and literals for an array column. Each element is converted like the value of a column, because
/// PostgreSQL would round or misread it silently.
#[derive(Clone, Debug)]
pub struct ArrayConverter {
    source: ArrayType,
    destination: ArrayType,
    element_converter: Converter,
}

impl ArrayConverter {
    /// None unless `to` is an array. The elements of a source that is not an array count as text.
    pub fn new(from: &Column, to: &Column, rounding: Rounding) -> Option<Self> {
        let (destination, to_element) = describe_elements(to)?;
        let text = (ArrayType { element_type: DataType::TEXT, ..destination }, Column::new("", DataType::TEXT));
        let (source, from_element) = describe_elements(from).unwrap_or(text);
        Some(Self { source, destination, element_converter: Converter::new(&from_element, &to_element, rounding) })
    }

    pub fn convert_to_literal(&self, value: &Value<'_>) -> Result<Value<'static>, ConversionError> {
        let (Value::Text(text) | Value::Json(text)) = value else { return Err(NOT_AN_ARRAY) };
        let text = text.trim();
        let mut literal = String::new();
        if let Ok(json @ Json::Array(_)) = serde_json::from_str(text) {
            self.write_literal(&json, true, &mut literal)?;
        } else if let (Value::Text(_), Some(start)) = (value, text.find('{')) {
            // Explicit bounds, such as `[0:1]=`, are left for PostgreSQL to check.
            literal.push_str(&text[..start]);
            self.write_literal(&self.source.parse_literal(&text[start..])?, false, &mut literal)?;
        } else {
            return Err(NOT_AN_ARRAY);
        }
        Ok(Value::text(literal))
    }

    fn write_literal(&self, array: &Json, is_json: bool, out: &mut String) -> Result<(), ConversionError> {
        let holds_json = self.destination.element_type == DataType::Json;
        out.push('{');
        for (index, item) in array.as_array().into_iter().flatten().enumerate() {
            if index > 0 {
                out.push(self.destination.delimiter);
            }
            let element = match item {
                Json::Null => Ok(Value::Null),
                _ if is_json && holds_json => Ok(Value::Json(item.to_string().into())),
                Json::Array(_) => {
                    self.write_literal(item, is_json, out)?;
                    continue;
                }
                Json::String(text) if text.ends_with(" BC") && !holds_json => Ok(Value::text(text)),
                Json::String(text) => Value::text(text)
                    .convert(self.source.element_type.to_unbounded(), Rounding::Never)
                    .and_then(|element| self.element_converter.convert_value(element)),
                _ => self.element_converter.convert_value(Value::from_json(item)),
            };
            match element.map_err(|error| ConversionError::from(format!("has an element that {error}")))? {
                Value::Null => out.push_str("NULL"),
                element => {
                    out.push('"');
                    out.push_str(&element.to_string().replace('\\', "\\\\").replace('"', "\\\""));
                    out.push('"');
                }
            }
        }
        out.push('}');
        Ok(())
    }
}

/// The type of an array column, and a column of its elements.
fn describe_elements(column: &Column) -> Option<(ArrayType, Column)> {
    let Some(Subtype::Array { type_name, element_type, element_subtype }) = &column.subtype else { return None };
    let subtype = element_subtype.as_deref().cloned();
    let element = Column { subtype, dialect: Some(DatabaseKind::Postgres), ..Column::new("", *element_type) };
    Some((ArrayType::new(type_name, *element_type), element))
}

impl Column {
    /// Decodes `cell` for output as JSON, where a PostgreSQL array is a JSON array.
    #[inline]
    pub fn decode_for_json<'a>(&self, cell: Cell<'a>) -> Result<Value<'a>, ConversionError> {
        match (&self.subtype, cell.decode(self.data_type)) {
            (Some(Subtype::Array { type_name, element_type, .. }), Value::Text(literal)) => {
                ArrayType::new(type_name, *element_type).convert_to_json(&literal)
            }
            (_, value) => Ok(value),
        }
    }
}
