//! Decoded values: their text form, their equality and their order.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use super::{DataType, Decimal, TextParseOptions, temporal};

/// Ends each part of a canonical key. UTF-8 contains neither this byte nor `NULL_KEY_PART`.
pub const KEY_PART_TERMINATOR: u8 = 0xFF;
const NULL_KEY_PART: u8 = 0xFE;

/// One decoded value. It borrows from its batch where it can. See `temporal` for the units of time.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// No value was given, so the destination's field is not written.
    Absent,
    /// The source's text for something that its own column type cannot hold. It converts to nothing.
    Invalid(Cow<'a, str>),
    Bool(bool),
    Int(i64),
    Real(f32),
    Float(f64),
    Decimal(Decimal<'a>),
    Text(Cow<'a, str>),
    Binary(Cow<'a, [u8]>),
    Date(i32),
    Time(i64),
    Timestamp(i64),
    Instant(i64),
    Uuid([u8; 16]),
    /// Valid JSON text.
    Json(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::Absent)
    }

    /// Whether it is an instant, or the text of a timestamp with a time zone.
    pub fn has_time_zone(&self) -> bool {
        matches!(self, Self::Instant(_)) || matches!(self, Self::Text(text) if TextParseOptions::has_time_zone(text))
    }

    /// The widest type of its kind. None if it is null, absent or invalid.
    pub fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Null | Self::Absent | Self::Invalid(_) => return None,
            Self::Bool(_) => DataType::Boolean,
            Self::Int(_) => DataType::Int64,
            Self::Real(_) => DataType::Float32,
            Self::Float(_) => DataType::Float64,
            Self::Decimal(_) => DataType::DECIMAL,
            Self::Text(_) => DataType::TEXT,
            Self::Binary(_) => DataType::BINARY,
            Self::Date(_) => DataType::Date,
            Self::Time(_) => DataType::TIME,
            Self::Timestamp(_) => DataType::TIMESTAMP,
            Self::Instant(_) => DataType::INSTANT,
            Self::Uuid(_) => DataType::Uuid,
            Self::Json(_) => DataType::Json,
        })
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Absent => Value::Absent,
            Self::Invalid(text) => Value::Invalid(text.into_owned().into()),
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(number) => Value::Int(number),
            Self::Real(number) => Value::Real(number),
            Self::Float(number) => Value::Float(number),
            Self::Decimal(decimal) => Value::Decimal(decimal.into_owned()),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Binary(bytes) => Value::Binary(bytes.into_owned().into()),
            Self::Date(days) => Value::Date(days),
            Self::Time(micros) => Value::Time(micros),
            Self::Timestamp(micros) => Value::Timestamp(micros),
            Self::Instant(micros) => Value::Instant(micros),
            Self::Uuid(bytes) => Value::Uuid(bytes),
            Self::Json(text) => Value::Json(text.into_owned().into()),
        }
    }

    /// Appends the text that converts back to the same value. Bytes are `\x` and hex; null is nothing.
    #[inline(always)]
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null | Self::Absent => {}
            Self::Text(text) | Self::Json(text) | Self::Invalid(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bool(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
            Self::Int(number) => out.extend_from_slice(number.format_into(&mut fmt::NumBuffer::new()).as_bytes()),
            Self::Real(number) => write_float(*number, out),
            Self::Float(number) => write_float(*number, out),
            Self::Decimal(decimal) => decimal.write(out),
            Self::Binary(bytes) => {
                out.extend_from_slice(b"\\x");
                out.extend_from_slice(hex::encode(bytes).as_bytes());
            }
            Self::Date(days) => temporal::write_date(*days, out),
            Self::Time(micros) => temporal::write_time(*micros, out),
            Self::Timestamp(micros) => temporal::write_timestamp(*micros, false, out),
            Self::Instant(micros) => temporal::write_timestamp(*micros, true, out),
            Self::Uuid(bytes) => {
                out.extend_from_slice(
                    uuid::Uuid::from_bytes(*bytes).hyphenated().encode_lower(&mut [0; 36]).as_bytes(),
                );
            }
        }
    }

    /// Appends one part of a join key that does not depend on the column's type: `5`, `5.00` and `"5"` are equal.
    /// Checkpoints store such keys, so the encoding must not change.
    pub fn write_canonical_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null | Self::Absent => out.push(NULL_KEY_PART),
            Self::Real(_) | Self::Float(_) | Self::Decimal(_) => {
                if let Some(decimal) = self.to_decimal() {
                    decimal.normalized().write(out);
                }
            }
            Self::Timestamp(micros) | Self::Instant(micros) => match temporal::split_micros(*micros) {
                (days, 0) => temporal::write_date(days, out),
                _ => temporal::write_timestamp(*micros, false, out),
            },
            other => other.write_text(out),
        }
        out.push(KEY_PART_TERMINATOR);
    }

    /// None unless it is a number. A float yields the shortest digits that parse back to it.
    pub fn to_decimal(&self) -> Option<Decimal<'a>> {
        match self {
            Self::Int(number) => Decimal::from_i128((*number).into(), 0),
            Self::Real(_) | Self::Float(_) => Decimal::parse(&self.to_string()),
            Self::Decimal(decimal) => Some(decimal.clone()),
            _ => None,
        }
    }

    /// Whether storing `self` over `other`, in a column of `data_type`, would change nothing.
    pub fn is_equivalent(&self, other: &Value<'_>, data_type: DataType) -> bool {
        match (self, other) {
            (Self::Text(left), Value::Text(right)) if matches!(data_type, DataType::Text { padded: true, .. }) => {
                left.trim_end_matches(' ') == right.trim_end_matches(' ')
            }
            (Self::Json(left), Value::Json(right)) => left == right || super::json::is_equivalent_json(left, right),
            _ => self == other || self.compare(other) == Some(Ordering::Equal),
        }
    }

    /// Orders numbers by value, with NaN last, and text by its bytes. None for null, and for incomparable types.
    pub fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Bool(left), Value::Bool(right)) => left.cmp(right),
            (Self::Int(left), Value::Int(right)) | (Self::Time(left), Value::Time(right)) => left.cmp(right),
            (Self::Float(left), Value::Float(right)) => compare_floats(*left, *right),
            (Self::Text(left) | Self::Json(left), Value::Text(right) | Value::Json(right)) => left.cmp(right),
            (Self::Binary(left), Value::Binary(right)) => left.cmp(right),
            (Self::Uuid(left), Value::Uuid(right)) => left.cmp(right),
            (Self::Date(left), Value::Date(right)) => left.cmp(right),
            (Self::Timestamp(left) | Self::Instant(left), Value::Timestamp(right) | Value::Instant(right)) => {
                left.cmp(right)
            }
            _ => compare_decimals(&self.to_decimal()?, &other.to_decimal()?),
        })
    }

    /// Like `compare`, and orders incomparable values by their `ValueRank`, so that nulls come last.
    pub fn total_cmp(&self, other: &Value<'_>) -> Ordering {
        self.compare(other).unwrap_or_else(|| self.rank().cmp(&other.rank()))
    }

    pub(crate) fn rank(&self) -> ValueRank {
        match self {
            Self::Bool(_) => ValueRank::Bool,
            Self::Int(_) | Self::Real(_) | Self::Float(_) | Self::Decimal(_) => ValueRank::Number,
            Self::Date(_) => ValueRank::Date,
            Self::Time(_) => ValueRank::Time,
            Self::Timestamp(_) | Self::Instant(_) => ValueRank::Timestamp,
            Self::Text(_) => ValueRank::Text,
            Self::Json(_) => ValueRank::Json,
            Self::Binary(_) => ValueRank::Binary,
            Self::Uuid(_) => ValueRank::Uuid,
            Self::Invalid(_) => ValueRank::Invalid,
            Self::Null | Self::Absent => ValueRank::Null,
        }
    }
}

/// The order of values of different types. The numbers are the first bytes of stored sort keys, so they must not
/// change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum ValueRank {
    Bool = 0,
    Number = 3,
    Date = 6,
    Time = 7,
    Timestamp = 8,
    Text = 9,
    Json = 10,
    Binary = 11,
    Uuid = 12,
    Invalid = 13,
    Null = 255,
}

fn compare_decimals(left: &Decimal<'_>, right: &Decimal<'_>) -> Ordering {
    let scale = left.scale().max(right.scale());
    if let (Some(left), Some(right)) = (left.to_i128(scale), right.to_i128(scale)) {
        return left.cmp(&right);
    }
    compare_floats(left.to_non_finite_float(), right.to_non_finite_float())
        .then_with(|| left.to_big_decimal().cmp(&right.to_big_decimal()))
}

fn compare_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

fn write_float(number: impl zmij::Float, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    let text = match buffer.format(number) {
        "inf" => "Infinity",
        "-inf" => "-Infinity",
        text => text.strip_suffix(".0").unwrap_or(text),
    };
    out.extend_from_slice(text.as_bytes());
    // An exponent has two or three digits, and no plus.
    if let [.., b'+', _, _] | [.., b'+', _, _, _] = text.as_bytes() {
        out.remove(out.iter().rposition(|byte| *byte == b'+').unwrap_or_default());
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        formatter.write_str(&String::from_utf8_lossy(&text))
    }
}
