//! Converts a value to a `DataType`.

use std::borrow::Cow;

use super::error::{ConversionError, INVALID_IN_SOURCE, NOT_A_BOOLEAN, TOO_MANY_DECIMAL_PLACES};
use super::number::Rounding;
use super::text::{ParsedTime, TextParseOptions, parse_boolean, parse_time};
use crate::data::{Column, DataType, Value, is_valid_json, temporal};

impl<'a> Value<'a> {
    pub fn convert(self, to: DataType, rounding: Rounding) -> Result<Self, ConversionError> {
        self.convert_with_options(to, rounding, TextParseOptions::default())
    }

    /// For a value from JSON or a script, where a string stays a string even if it contains JSON.
    pub fn convert_dynamic(self, to: DataType, rounding: Rounding) -> Result<Self, ConversionError> {
        match (&self, to) {
            (Self::Text(_), DataType::Json) => Ok(self.into_json()),
            _ => self.convert(to, rounding),
        }
    }

    /// `options` apply if the value is text.
    pub fn convert_with_options(
        self,
        to: DataType,
        rounding: Rounding,
        options: TextParseOptions,
    ) -> Result<Self, ConversionError> {
        match (&self, to) {
            (Self::Invalid(_), _) => return Err(INVALID_IN_SOURCE),
            (Self::Null | Self::Absent, _) => return Ok(self),
            (Self::Json(_), DataType::Json | DataType::Text { .. } | DataType::Binary { .. } | DataType::Any) => {}
            (Self::Json(_), _) => {
                return match self.unwrap_json_scalar() {
                    Self::Json(_) => {
                        Err(ConversionError::new("is an object or an array, where a single value is needed"))
                    }
                    scalar => scalar.convert(to, rounding),
                };
            }
            _ => {}
        }
        match to {
            DataType::Boolean => self.into_boolean().map(Self::Bool),
            DataType::Int16 => self.into_integer(i16::MAX.into(), rounding, options).map(Self::Int),
            DataType::Int32 => self.into_integer(i32::MAX.into(), rounding, options).map(Self::Int),
            DataType::Int64 => self.into_integer(i64::MAX, rounding, options).map(Self::Int),
            DataType::Float32 | DataType::Float64 => self.into_float(to, rounding, options),
            DataType::Decimal(None) => self.into_decimal(options).map(Self::Decimal),
            DataType::Decimal(Some(size)) => self.into_sized_decimal(size, rounding, options).map(Self::Decimal),
            DataType::Text { max_chars, padded } => self.into_text(max_chars, padded).map(Self::Text),
            DataType::Binary { max_bytes } => self.into_binary(max_bytes).map(Self::Binary),
            DataType::Date => self.into_date(options).map(Self::Date),
            DataType::Time(precision) => {
                // A negative duration is truncated towards zero.
                let time = self.into_time()?;
                let magnitude = truncate_time(ParsedTime { micros: time.micros.abs(), ..time }, precision, rounding)?;
                Ok(Self::Time(magnitude * time.micros.signum()))
            }
            DataType::Timestamp(precision) => {
                truncate_time(self.into_timestamp(options)?, precision, rounding).map(Self::Timestamp)
            }
            DataType::Instant(precision) => {
                truncate_time(self.into_timestamp(options)?, precision, rounding).map(Self::Instant)
            }
            DataType::Uuid => self.into_uuid().map(Self::Uuid),
            DataType::Json => match self {
                Self::Text(text) if is_valid_json(&text) => Ok(Self::Json(text)),
                Self::Text(_) => Err(ConversionError::new("is not valid JSON")),
                other => Ok(other.into_json()),
            },
            DataType::Any => Ok(self),
        }
    }

    /// Returns the scalar that a JSON value holds. Objects, arrays and values of other types are unchanged.
    pub(super) fn unwrap_json_scalar(self) -> Self {
        if let Self::Json(text) = &self
            && !text.starts_with(['{', '['])
            && let Ok(json) = serde_json::from_str::<serde_json::Value>(text)
        {
            return Value::from_json(&json).into_owned();
        }
        self
    }

    fn into_boolean(self) -> Result<bool, ConversionError> {
        match self {
            Self::Bool(flag) => Ok(flag),
            Self::Text(text) => parse_boolean(&text),
            other => match other.into_integer(1, Rounding::Never, TextParseOptions::default()) {
                Ok(number @ (0 | 1)) => Ok(number == 1),
                _ => Err(NOT_A_BOOLEAN),
            },
        }
    }

    fn into_text(self, max_chars: Option<u32>, is_padded: bool) -> Result<Cow<'a, str>, ConversionError> {
        let mut text = match self {
            Self::Text(text) | Self::Json(text) => text,
            other => other.to_string().into(),
        };
        if is_padded && text.ends_with(' ') {
            text = text.trim_end_matches(' ').to_owned().into();
        }
        match max_chars {
            Some(max) if text.len() > max as usize && text.chars().count() > max as usize => {
                Err(format!("is longer than the {max} characters that its column holds").into())
            }
            _ => Ok(text),
        }
    }

    fn into_binary(self, max_bytes: Option<u32>) -> Result<Cow<'a, [u8]>, ConversionError> {
        let bytes: Cow<[u8]> = match self {
            Self::Binary(bytes) => bytes,
            Self::Uuid(bytes) => bytes.to_vec().into(),
            Self::Text(text) if let Some(Ok(bytes)) = text.strip_prefix("\\x").map(hex::decode) => bytes.into(),
            Self::Text(text) | Self::Json(text) => text.into_owned().into_bytes().into(),
            _ => return Err(ConversionError::new("is not binary data")),
        };
        match max_bytes {
            Some(max) if bytes.len() > max as usize => {
                Err(format!("is longer than the {max} bytes that its column holds").into())
            }
            _ => Ok(bytes),
        }
    }

    fn into_date(self, options: TextParseOptions) -> Result<i32, ConversionError> {
        match &self {
            Self::Date(days) => return Ok(*days),
            Self::Text(text) if let Ok(days) = options.parse_date(text) => return Ok(days),
            _ => {}
        }
        let timestamp = self.into_timestamp(options)?;
        match temporal::split_micros(timestamp.micros) {
            (days, 0) if !timestamp.is_truncated => Ok(days),
            _ => Err(ConversionError::new("has a time of day, which a date would lose")),
        }
    }

    fn into_time(self) -> Result<ParsedTime, ConversionError> {
        match self {
            Self::Time(micros) => Ok(ParsedTime::exact(micros)),
            Self::Text(text) => parse_time(&text),
            _ => Err(ConversionError::new("is not a time of day")),
        }
    }

    /// A timestamp without a time zone counts as UTC.
    fn into_timestamp(self, options: TextParseOptions) -> Result<ParsedTime, ConversionError> {
        let micros = match self {
            Self::Timestamp(micros) | Self::Instant(micros) => Some(micros),
            Self::Date(days) => temporal::micros_from_days(days),
            Self::Text(text) => return options.parse_timestamp(&text),
            _ => None,
        };
        micros.map(ParsedTime::exact).ok_or(ConversionError::new("is not a date or a timestamp"))
    }

    fn into_uuid(self) -> Result<[u8; 16], ConversionError> {
        let bytes = match self {
            Self::Uuid(bytes) => Some(bytes),
            Self::Text(text) => uuid::Uuid::try_parse(text.trim()).ok().map(uuid::Uuid::into_bytes),
            Self::Binary(bytes) => bytes.as_ref().try_into().ok(),
            _ => None,
        };
        bytes.ok_or(ConversionError::new("is not a UUID"))
    }

    fn into_json(self) -> Self {
        if let Self::Json(_) = self {
            return self;
        }
        let mut json = Vec::new();
        self.write_json(&mut json);
        Self::Json(String::from_utf8_lossy(&json).into_owned().into())
    }
}

/// Keeps `precision` digits after the second, and returns microseconds.
fn truncate_time(time: ParsedTime, precision: u8, rounding: Rounding) -> Result<i64, ConversionError> {
    let ParsedTime { micros, is_truncated } = time;
    let unit = 10i64.pow(6u32.saturating_sub(precision.into()));
    let is_infinite = micros == i64::MAX || micros == i64::MIN;
    let truncated = if is_infinite { micros } else { micros.saturating_sub(micros.rem_euclid(unit)) };
    if rounding == Rounding::Never && (is_truncated || truncated != micros) {
        return Err(TOO_MANY_DECIMAL_PLACES);
    }
    Ok(truncated)
}

impl Column {
    /// Converts `value` to the form in which the values of this column are ordered. In an untyped column, text that
    /// represents a number or a timestamp becomes one.
    pub fn to_comparable<'a>(&self, value: Value<'a>) -> Result<Value<'a>, ConversionError> {
        match &value {
            Value::Text(_) if self.is_untyped() => {
                let options = self.text_options.unwrap_or_default();
                let parse = |data_type| value.clone().convert_with_options(data_type, Rounding::ToScale, options);
                Ok(parse(DataType::DECIMAL).or_else(|_| parse(DataType::TIMESTAMP)).unwrap_or(value))
            }
            // A column of a sheet may mix dates with timestamps, and with their text.
            Value::Date(_) if self.text_options.is_some() => value.convert(DataType::TIMESTAMP, Rounding::Never),
            _ if self.is_untyped() => value.convert(DataType::Any, Rounding::Never),
            _ => value.convert(self.data_type.to_unbounded(), Rounding::Never),
        }
    }
}
