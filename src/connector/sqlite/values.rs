//! Converts values to and from SQLite's five storage classes, in the representations that other programs use.

use rusqlite::types::ValueRef;

use super::types::Affinity;
use crate::connector::sql::parse_canonical_temporal;
use crate::data::{ConversionError, DataType, Decimal, DecimalSize, Rounding, Value, temporal};

/// Nothing is rounded or truncated to the declared size. A value that is not of `data_type` is `Value::Invalid`.
pub fn decode_value(stored: ValueRef<'_>, data_type: DataType) -> Value<'_> {
    let raw = match stored {
        ValueRef::Null => return Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Real(number) => Value::Float(number),
        ValueRef::Blob(bytes) => Value::Binary(bytes.into()),
        ValueRef::Text(bytes) => match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => Value::text(text),
            Err(_) => return Value::Invalid(String::from_utf8_lossy(bytes)),
        },
    };
    let decoded = match (&raw, data_type) {
        (_, DataType::Any)
        | (Value::Int(_), DataType::Int64)
        | (Value::Float(_), DataType::Float64)
        | (Value::Text(_), DataType::Text { .. })
        | (Value::Binary(_), DataType::Binary { .. }) => return raw,
        (Value::Text(text), DataType::Binary { .. }) => Some(Value::Binary(text.as_bytes().to_vec().into())),
        (Value::Binary(_), DataType::Text { .. } | DataType::Json) => None,
        (Value::Text(text), DataType::Float64) => text.parse().ok().map(Value::Float),
        (_, DataType::Decimal(size)) => decode_decimal(&raw, size).map(Value::Decimal),
        (Value::Text(text), _) if let Some(temporal_value) = parse_canonical_temporal(text, data_type) => {
            Some(temporal_value)
        }
        (Value::Text(text), DataType::Time(_)) if let Some(duration) = Value::parse_duration(text) => Some(duration),
        (Value::Text(_), DataType::Int16 | DataType::Int32 | DataType::Int64) => None,
        (_, DataType::Int16 | DataType::Int32) => raw.clone().convert(data_type, Rounding::Never).ok(),
        _ => raw.clone().convert(data_type.to_unbounded(), Rounding::Never).ok(),
    };
    decoded.unwrap_or_else(|| Value::Invalid(raw.to_string().into()))
}

/// Pads the value to the declared scale, as other databases do: 1.5 becomes 1.50.
fn decode_decimal<'a>(value: &Value<'a>, size: Option<DecimalSize>) -> Option<Decimal<'a>> {
    if let (Value::Float(float), Some(DecimalSize { scale: scale @ ..=15, .. })) = (value, size) {
        // No two numbers of up to 15 digits are the same float, so there is no need to print it.
        let unit = 10u64.pow(scale.into()) as f64;
        let unscaled = (float * unit).round();
        if unscaled.abs() < 1e15 && unscaled / unit == *float {
            return Decimal::from_i128(unscaled as i128, scale as i16);
        }
    }
    let decimal = if let Value::Text(text) = value { Decimal::parse(text) } else { value.to_decimal() }?;
    match size.filter(|size| decimal.is_finite() && decimal.get_min_scale() <= size.scale) {
        Some(size) => Some(decimal.clone().fit_to_size(size).unwrap_or(decimal)),
        None => Some(decimal),
    }
}

/// Returns the parameter to bind so that `decode_value` returns `value`. `text` is a reusable buffer.
pub fn encode_value<'a>(
    value: &'a Value<'_>,
    affinity: Affinity,
    text: &'a mut Vec<u8>,
) -> Result<ValueRef<'a>, ConversionError> {
    const TOO_MANY_DIGITS: ConversionError = ConversionError::new(
        "has more digits than SQLite keeps in a number; declare the column as DECIMAL_TEXT or TEXT to keep them",
    );
    let has_numeric_affinity = !matches!(affinity, Affinity::Text | Affinity::None);
    text.clear();
    match value {
        Value::Null => return Ok(ValueRef::Null),
        Value::Absent | Value::Invalid(_) => {
            return Err(ConversionError::new("is not valid for the type of its column"));
        }
        Value::Bool(flag) => return Ok(ValueRef::Integer((*flag).into())),
        Value::Int(number) => return Ok(ValueRef::Integer(*number)),
        // SQLite would store NaN as null, so it is bound as text.
        Value::Float(number) if !number.is_nan() => return Ok(ValueRef::Real(*number)),
        Value::Real(number) if !number.is_nan() => {
            return Ok(ValueRef::Real(zmij::Buffer::new().format(*number).parse().unwrap_or((*number).into())));
        }
        Value::Binary(bytes) => return Ok(ValueRef::Blob(bytes)),
        Value::Text(input) if has_numeric_affinity && parse_finite_number(input).is_some() => {
            return Err(ConversionError::new(
                "is text that SQLite would convert to a number; declare the column as TEXT",
            ));
        }
        Value::Json(input) if has_numeric_affinity && let Some(number) = parse_finite_number(input) => {
            return encode_exact_number(&number).ok_or(TOO_MANY_DIGITS);
        }
        Value::Text(input) | Value::Json(input) => return Ok(ValueRef::Text(input.as_bytes())),
        Value::Decimal(decimal) if affinity != Affinity::Text && decimal.is_finite() => {
            match encode_exact_number(decimal) {
                Some(number) => return Ok(number),
                None if has_numeric_affinity => return Err(TOO_MANY_DIGITS),
                None => decimal.write(text),
            }
        }
        other => write_text(other, text),
    }
    Ok(ValueRef::Text(text))
}

fn parse_finite_number(text: &str) -> Option<Decimal<'static>> {
    Decimal::parse(text.trim()).filter(Decimal::is_finite)
}

/// An integer, or a float that prints as `decimal`. None if neither is exact.
fn encode_exact_number(decimal: &Decimal<'_>) -> Option<ValueRef<'static>> {
    if let Some(integer) = decimal.to_i128(0).and_then(|integer| integer.try_into().ok()) {
        return Some(ValueRef::Integer(integer));
    }
    // Up to 15 digits, a quotient of two exact floats is the nearest float, and prints back the same.
    if let (scale @ ..=15, Some(digits)) = (decimal.get_min_scale(), decimal.to_i128(decimal.get_min_scale()))
        && digits.unsigned_abs() < 10u128.pow(15)
    {
        return Some(ValueRef::Real(digits as f64 / 10u64.pow(scale.into()) as f64));
    }
    let float: f64 = decimal.to_string().parse().ok()?;
    (Value::Float(float).to_decimal()?.normalized() == decimal.clone().normalized()).then_some(ValueRef::Real(float))
}

/// Writes `value` in the format of SQLite's date functions, in which times sort by their bytes.
pub fn write_text(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Instant(micros) if ![i64::MIN, i64::MAX].contains(micros) => {
            temporal::write_timestamp(*micros, false, out);
            out.extend_from_slice(b"+00:00");
        }
        other => other.write_text(out),
    }
}
