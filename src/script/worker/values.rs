//! Converts values to and from JavaScript without losing digits.

use rquickjs::{Coerced, Type, TypedArray, Value as JsValue};

use super::json::parse_json;
use super::numbers::{
    COPIED_NAN_BITS, MAX_SAFE_INTEGER, create_decimal, create_float, create_integer, parse_json_number,
};
use super::sandbox::{Sandbox, ScriptError};
use crate::data::{ConversionError, Value, temporal};
use crate::limits::MAX_RECORD_BYTES;

const COMPUTED_NAN: ConversionError = ConversionError::new(
    "is NaN. Check the calculation for a misspelled field name, a missing value or text that is not a number",
);

/// Dates and times become ISO 8601 text, because a Date has neither microseconds nor a time without a zone.
pub(super) fn convert_to_js<'js>(sandbox: &Sandbox<'js>, value: &Value<'_>) -> Result<JsValue<'js>, ScriptError> {
    let context = sandbox.context.clone();
    Ok(match value {
        Value::Null => JsValue::new_null(context),
        Value::Absent => JsValue::new_undefined(context),
        Value::Invalid(text) if is_raw_text(text) => {
            let number = text.parse::<serde_json::Number>().ok().and_then(|_| parse_json_number(sandbox, text));
            number.unwrap_or_else(|| rquickjs::String::from_str(context, text).map(rquickjs::String::into_value))?
        }
        Value::Invalid(_) => {
            return Err(ScriptError::Rejected("An input value is not valid for the type of its column.".into()));
        }
        Value::Bool(flag) => JsValue::new_bool(context, *flag),
        Value::Int(number) => create_integer(sandbox, *number)?,
        Value::Float(number) => create_float(sandbox, *number),
        // The shortest text keeps 0.1 as 0.1, where widening would give 0.10000000149.
        Value::Real(_) => create_float(sandbox, value.to_string().parse().unwrap_or(f64::NAN)),
        Value::Decimal(decimal) => create_decimal(sandbox, decimal)?,
        Value::Text(text) => rquickjs::String::from_str(context, text)?.into_value(),
        Value::Json(text) => parse_json(sandbox, text)?,
        Value::Binary(bytes) => TypedArray::<u8>::new_copy(context, bytes)?.into_value(),
        Value::Date(_) | Value::Time(_) | Value::Timestamp(_) | Value::Instant(_) | Value::Uuid(_) => {
            let mut text = Vec::with_capacity(36);
            value.write_text(&mut text);
            rquickjs::String::from_str(context, &String::from_utf8_lossy(&text))?.into_value()
        }
    })
}

/// Whether the text of an invalid cell is what the source holds, so that a script can repair it. It is not if
/// decoding has replaced bytes, or if it is an internal marker.
pub(super) fn is_raw_text(text: &str) -> bool {
    !text.starts_with('\0') && !text.contains(char::REPLACEMENT_CHARACTER)
}

/// The inner error is for a value that no column can hold.
pub(super) fn convert_from_js<'js>(
    sandbox: &Sandbox<'js>,
    value: &JsValue<'js>,
) -> Result<Result<Value<'static>, ConversionError>, ScriptError> {
    let converted = match value.type_of() {
        Type::Uninitialized | Type::Undefined => Value::Absent,
        Type::Null => Value::Null,
        Type::Bool => Value::Bool(value.as_bool() == Some(true)),
        Type::Int | Type::Float => match value.as_number().unwrap_or(f64::NAN) {
            number if number.fract() == 0.0 && number.abs() <= MAX_SAFE_INTEGER as f64 => Value::Int(number as i64),
            number if number.to_bits() == COPIED_NAN_BITS => Value::Float(f64::NAN),
            number if number.is_nan() => return Ok(Err(COMPUTED_NAN)),
            number => Value::Float(number),
        },
        Type::BigInt => return Ok(parse_exact_number(&value.get::<Coerced<String>>()?.0)),
        Type::String => match value.get::<String>() {
            Ok(text) => Value::Text(text.into()),
            Err(rquickjs::Error::Utf8(_)) => return Ok(Err(ConversionError::new("contains an unpaired surrogate"))),
            Err(error) => return Err(error.into()),
        },
        _ => return Ok(decode_object(&encode_object(sandbox, value)?).and_then(check_size)),
    };
    Ok(check_size(converted))
}

/// Returns a type tag and the content of `object`. Objects with the same content have the same text.
pub(super) fn encode_object<'js>(sandbox: &Sandbox<'js>, object: &JsValue<'js>) -> rquickjs::Result<String> {
    sandbox.helpers.encode_object.call((object.clone(),))
}

/// Parses the result of `encodeObject` in `prelude.js`.
fn decode_object(encoded: &str) -> Result<Value<'static>, ConversionError> {
    match encoded.split_at_checked(1).unwrap_or_default() {
        ("J", json) => Ok(Value::Json(json.to_owned().into())),
        ("D", digits) => parse_exact_number(digits),
        ("B", digits) if let Ok(bytes) = hex::decode(digits) => Ok(Value::Binary(bytes.into())),
        ("T", millis) if let Some(instant) = millis.parse().ok().and_then(chrono::DateTime::from_timestamp_millis) => {
            Ok(Value::Instant(temporal::micros_from_instant(instant)))
        }
        ("!", reason) => Err(reason.to_owned().into()),
        _ => Err(ConversionError::new("is outside the range of its type")),
    }
}

fn parse_exact_number(digits: &str) -> Result<Value<'static>, ConversionError> {
    match Value::from_json_number(digits) {
        Value::Invalid(_) => Err(ConversionError::new("has more digits than a decimal can hold")),
        number => Ok(number.into_owned()),
    }
}

fn check_size(value: Value<'static>) -> Result<Value<'static>, ConversionError> {
    let byte_count = match &value {
        Value::Text(text) | Value::Json(text) => text.len(),
        Value::Binary(bytes) => bytes.len(),
        _ => 0,
    };
    if byte_count > MAX_RECORD_BYTES {
        return Err(format!("is larger than the limit of {} MiB", MAX_RECORD_BYTES >> 20).into());
    }
    Ok(value)
}
