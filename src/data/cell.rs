//! An encoded value: a 32-bit length, then the value in PostgreSQL's binary form for its type.
//! JSON is its text, and an `Any` cell starts with a byte that names its type. Lengths below -1
//! are internal, and never reach a database.

use simdutf8::basic::from_utf8;

use super::{DataType, Decimal, Value};

const NULL_LENGTH: i32 = -1;
const ABSENT_LENGTH: i32 = -2;
/// An invalid cell of `n` bytes has the length `INVALID_LENGTH_BASE - n`.
const INVALID_LENGTH_BASE: i32 = -3;

/// The types of an `Any` cell, indexed by its first byte. Checkpoints store such cells, so the order must not change.
const TYPES_BY_TAG: [DataType; 13] = [
    DataType::Boolean,
    DataType::Int64,
    DataType::Float32,
    DataType::Float64,
    DataType::DECIMAL,
    DataType::TEXT,
    DataType::BINARY,
    DataType::Date,
    DataType::TIME,
    DataType::TIMESTAMP,
    DataType::INSTANT,
    DataType::Uuid,
    DataType::Json,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// No value was given, so the destination's field is not written.
    Absent,
    /// The source's text for something that its own column type cannot hold, such as a zero date.
    Invalid(&'a [u8]),
    Bytes(&'a [u8]),
}

impl<'a> Cell<'a> {
    #[inline]
    pub(super) fn parse_next(bytes: &mut &'a [u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        Some(match i32::from_be_bytes(*length) {
            length @ 0.. => Self::Bytes(bytes.split_off(..length as usize)?),
            NULL_LENGTH => Self::Null,
            ABSENT_LENGTH => Self::Absent,
            length => Self::Invalid(bytes.split_off(..(INVALID_LENGTH_BASE - length) as usize)?),
        })
    }

    /// Appends the cell with its length, so that a sequence of cells is unambiguous.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let (length, bytes) = match self {
            Self::Null => (NULL_LENGTH, &[][..]),
            Self::Absent => (ABSENT_LENGTH, &[][..]),
            Self::Invalid(bytes) => (INVALID_LENGTH_BASE - bytes.len() as i32, bytes),
            Self::Bytes(bytes) => (bytes.len() as i32, bytes),
        };
        out.extend_from_slice(&length.to_be_bytes());
        out.extend_from_slice(bytes);
    }

    #[inline]
    pub fn decode(self, data_type: DataType) -> Value<'a> {
        self.decode_inlined(data_type)
    }

    /// For per-cell loops. If the caller matches on the result at once, the optimizer never builds the `Value`.
    #[inline(always)]
    pub fn decode_inlined(self, data_type: DataType) -> Value<'a> {
        match self {
            Self::Null => Value::Null,
            Self::Absent => Value::Absent,
            Self::Invalid(bytes) => decode_invalid(bytes),
            Self::Bytes(bytes) => decode_bytes(bytes, data_type),
        }
    }
}

#[cold]
fn decode_invalid(bytes: &[u8]) -> Value<'_> {
    Value::Invalid(String::from_utf8_lossy(bytes))
}

/// Each arm builds its value in the return slot, since moving a value that was just built stalls the processor.
#[inline(always)]
fn decode_bytes(cell: &[u8], data_type: DataType) -> Value<'_> {
    let (bytes, data_type) = match cell {
        [tag, rest @ ..]
            if data_type == DataType::Any
                && let Some(tagged_type) = TYPES_BY_TAG.get(usize::from(*tag)) =>
        {
            (rest, *tagged_type)
        }
        _ => (cell, data_type),
    };
    match data_type {
        DataType::Boolean if let [flag, ..] = bytes => Value::Bool(*flag != 0),
        DataType::Int16 if let Ok(bytes) = bytes.try_into() => Value::Int(i16::from_be_bytes(bytes).into()),
        DataType::Int32 if let Ok(bytes) = bytes.try_into() => Value::Int(i32::from_be_bytes(bytes).into()),
        DataType::Int64 if let Ok(bytes) = bytes.try_into() => Value::Int(i64::from_be_bytes(bytes)),
        DataType::Float32 if let Ok(bytes) = bytes.try_into() => Value::Real(f32::from_be_bytes(bytes)),
        DataType::Float64 if let Ok(bytes) = bytes.try_into() => Value::Float(f64::from_be_bytes(bytes)),
        DataType::Decimal(_) if let Some(decimal) = Decimal::from_bytes(bytes) => Value::Decimal(decimal),
        DataType::Text { .. } if let Ok(text) = from_utf8(bytes) => Value::Text(text.into()),
        DataType::Binary { .. } => Value::Binary(bytes.into()),
        DataType::Date if let Ok(bytes) = bytes.try_into() => Value::Date(i32::from_be_bytes(bytes)),
        DataType::Time(_) if let Ok(bytes) = bytes.try_into() => Value::Time(i64::from_be_bytes(bytes)),
        DataType::Timestamp(_) if let Ok(bytes) = bytes.try_into() => Value::Timestamp(i64::from_be_bytes(bytes)),
        DataType::Instant(_) if let Ok(bytes) = bytes.try_into() => Value::Instant(i64::from_be_bytes(bytes)),
        DataType::Uuid if let Ok(bytes) = bytes.try_into() => Value::Uuid(bytes),
        DataType::Json if let Ok(text) = from_utf8(bytes) => Value::Json(text.into()),
        _ => decode_invalid(cell),
    }
}

#[inline]
pub(super) fn write_value(value: &Value<'_>, data_type: DataType, out: &mut Vec<u8>) {
    let mut write_bytes = |bytes: &[u8]| {
        if data_type != DataType::Any {
            return Cell::Bytes(bytes).write(out);
        }
        let value_type = value.data_type();
        let tag = TYPES_BY_TAG
            .iter()
            .position(|tagged_type| Some(*tagged_type) == value_type)
            .expect("every type of value has a tag");
        out.extend_from_slice(&(bytes.len() as i32 + 1).to_be_bytes());
        out.push(tag as u8);
        out.extend_from_slice(bytes);
    };
    match value {
        Value::Null => Cell::Null.write(out),
        Value::Absent => Cell::Absent.write(out),
        Value::Invalid(text) => Cell::Invalid(text.as_bytes()).write(out),
        Value::Bool(flag) => write_bytes(&[u8::from(*flag)]),
        Value::Int(number) => match data_type {
            DataType::Int16 => write_bytes(&(*number as i16).to_be_bytes()),
            DataType::Int32 => write_bytes(&(*number as i32).to_be_bytes()),
            _ => write_bytes(&number.to_be_bytes()),
        },
        Value::Real(number) => write_bytes(&number.to_be_bytes()),
        Value::Float(number) => write_bytes(&number.to_be_bytes()),
        Value::Decimal(decimal) => write_bytes(decimal.bytes()),
        Value::Text(text) | Value::Json(text) => write_bytes(text.as_bytes()),
        Value::Binary(bytes) => write_bytes(bytes),
        Value::Date(days) => write_bytes(&days.to_be_bytes()),
        Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros) => write_bytes(&micros.to_be_bytes()),
        Value::Uuid(bytes) => write_bytes(bytes),
    }
}
