//! The `format` of a mapping: how a time or bytes are encoded as JSON text.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use chrono::SecondsFormat;
use chrono::format::{Item, Parsed, StrftimeItems};

use crate::data::{ConversionError, DataType, Rounding, Value, temporal};

#[derive(Clone, Debug)]
pub(super) enum ValueFormat {
    Plain,
    Hex,
    Base64,
    Strftime(Vec<Item<'static>>),
}

impl ValueFormat {
    /// Returns None if `text` is not a valid format.
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "hex" => Some(Self::Hex),
            "base64" => Some(Self::Base64),
            pattern if pattern.contains('%') => StrftimeItems::new(pattern).parse_to_owned().ok().map(Self::Strftime),
            _ => None,
        }
    }

    /// Decodes a value from JSON, for a field of `data_type`.
    pub fn decode_value<'a>(&self, value: Value<'a>, data_type: DataType) -> Result<Value<'a>, ConversionError> {
        let bytes = match self {
            _ if value.is_null() => return Ok(value),
            Self::Plain => return Ok(value),
            Self::Strftime(pattern) => {
                let iso_text = parse_time(value.to_string().trim(), pattern, data_type);
                let error = ConversionError::new("is not a date or time in the mapping's format");
                return iso_text.map(Value::text).ok_or(error);
            }
            Self::Hex => hex::decode(value.to_string()).map_err(|_| ConversionError::new("is not hex"))?,
            Self::Base64 => decode_base64(&value.to_string()).ok_or(ConversionError::new("is not base64"))?,
        };
        match data_type {
            DataType::Text { .. } => {
                String::from_utf8(bytes).map(Value::text).map_err(|_| ConversionError::new("is not UTF-8"))
            }
            _ => Ok(Value::Binary(bytes.into())),
        }
    }

    /// Encodes the value of a field for JSON.
    pub fn encode_value<'a>(&self, value: Value<'a>) -> Result<Value<'a>, ConversionError> {
        let text = match self {
            _ if value.is_null() => return Ok(value),
            Self::Plain => return Ok(value),
            Self::Hex => hex::encode(convert_to_bytes(value)?),
            Self::Base64 => BASE64_STANDARD.encode(convert_to_bytes(value)?),
            Self::Strftime(pattern) => {
                format_time(value, pattern).ok_or(ConversionError::new("cannot be written in the mapping's format"))?
            }
        };
        Ok(Value::text(text))
    }
}

/// Accepts the standard and the URL-safe alphabet, with or without padding.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let unpadded = text.trim_end_matches('=');
    BASE64_STANDARD_NO_PAD.decode(unpadded).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(unpadded)).ok()
}

fn convert_to_bytes(value: Value<'_>) -> Result<Vec<u8>, ConversionError> {
    match value.convert(DataType::BINARY, Rounding::Never)? {
        Value::Binary(bytes) => Ok(bytes.into_owned()),
        _ => Err(ConversionError::new("cannot be converted to bytes")),
    }
}

/// Returns ISO 8601 text, which converts to the field's type like any other text.
fn parse_time(text: &str, pattern: &[Item<'_>], data_type: DataType) -> Option<String> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, pattern.iter()).ok()?;
    let has_time = parsed.hour_mod_12().is_some() || parsed.timestamp().is_some();
    if parsed.hour_mod_12().is_some() && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let instant = match data_type {
        DataType::Time(_) => return Some(parsed.to_naive_time().ok()?.to_string()),
        _ if !has_time => return Some(parsed.to_naive_date().ok()?.to_string()),
        _ if parsed.offset().is_some() => parsed.to_datetime().ok()?.to_utc(),
        _ => parsed.to_naive_datetime_with_offset(0).ok()?.and_utc(),
    };
    Some(instant.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

fn format_time(value: Value<'_>, pattern: &[Item<'_>]) -> Option<String> {
    let formatted = match value {
        Value::Time(micros) => temporal::instant_from_micros(micros)?.time().format_with_items(pattern.iter()),
        other => {
            let Ok(Value::Instant(micros)) = other.convert(DataType::INSTANT, Rounding::ToScale) else { return None };
            temporal::instant_from_micros(micros)?.format_with_items(pattern.iter())
        }
    };
    // `to_string` would panic on a pattern that needs a part which the value lacks.
    let mut text = String::new();
    write!(text, "{formatted}").ok()?;
    Some(text)
}
