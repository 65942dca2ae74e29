//! Creates JavaScript numbers without losing digits: a Number where that is exact, else a BigInt or a Number object.

use rquickjs::Value as JsValue;

use super::sandbox::Sandbox;
use crate::data::{Decimal, Value};

/// 2^53 itself is not safe, since 2^53 + 1 rounds to it.
pub(super) const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;
/// Any number of at most this many digits round-trips through a float.
const MAX_SAFE_DIGITS: usize = 15;
/// A NaN from the data enters a script as this signaling NaN. Copying keeps its bits and arithmetic changes them, so a
/// NaN result with other bits was computed.
pub(super) const COPIED_NAN_BITS: u64 = 0x7ff4_0000_0000_0001;

pub(super) fn create_float<'js>(sandbox: &Sandbox<'js>, number: f64) -> JsValue<'js> {
    JsValue::new_float(sandbox.context.clone(), if number.is_nan() { f64::from_bits(COPIED_NAN_BITS) } else { number })
}

pub(super) fn create_integer<'js>(sandbox: &Sandbox<'js>, number: i64) -> rquickjs::Result<JsValue<'js>> {
    if number.unsigned_abs() > MAX_SAFE_INTEGER {
        return JsValue::new_big_int(sandbox.context.clone(), number);
    }
    Ok(JsValue::new_number(sandbox.context.clone(), number as f64))
}

pub(super) fn create_decimal<'js>(sandbox: &Sandbox<'js>, decimal: &Decimal<'_>) -> rquickjs::Result<JsValue<'js>> {
    let digits = decimal.to_string();
    if decimal.is_finite() && decimal.scale() == 0 {
        return parse_integer(sandbox, &digits);
    }
    match digits.parse() {
        Ok(float) if digits.len() <= MAX_SAFE_DIGITS || is_lossless(float, decimal) => Ok(create_float(sandbox, float)),
        _ => sandbox.helpers.create_exact_decimal.call((digits,)),
    }
}

fn parse_integer<'js>(sandbox: &Sandbox<'js>, digits: &str) -> rquickjs::Result<JsValue<'js>> {
    match digits.parse() {
        Ok(number) => create_integer(sandbox, number),
        Err(_) => sandbox.helpers.create_big_int.call((digits,)),
    }
}

/// Returns None if `digits` is not a number.
pub(super) fn parse_json_number<'js>(sandbox: &Sandbox<'js>, digits: &str) -> Option<rquickjs::Result<JsValue<'js>>> {
    if !digits.is_empty() && digits.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) {
        return Some(parse_integer(sandbox, digits));
    }
    let float: f64 = digits.parse().ok()?;
    let is_float = (digits.len() <= MAX_SAFE_DIGITS + 1 && !digits.contains(['e', 'E']))
        || zmij::Buffer::new().format(float) == digits
        || Decimal::parse(digits).is_some_and(|exact| is_lossless(float, &exact) || is_padded_float(float, &exact));
    Some(if is_float {
        Ok(JsValue::new_number(sandbox.context.clone(), float))
    } else {
        sandbox.helpers.create_long_number.call((digits,))
    })
}

/// Whether the shortest text of `float` has the value `exact`.
fn is_lossless(float: f64, exact: &Decimal<'_>) -> bool {
    !exact.is_finite() || Value::Float(float).to_decimal().map(Decimal::normalized) == Some(exact.clone().normalized())
}

/// Whether `exact` is a short float that another program printed with more digits than it needs, as SQLite prints 0.99
/// as 0.98999999999999999111. Amounts of money have too small a scale to be mistaken for one.
fn is_padded_float(float: f64, exact: &Decimal<'_>) -> bool {
    const MIN_PADDED_SCALE: usize = 9;
    const MAX_SHORT_DIGITS: usize = 12;
    let scale = usize::from(exact.scale());
    let digits = exact.to_string();
    let is_short = zmij::Buffer::new().format(float).trim_start_matches(['-', '0', '.']).len() <= MAX_SHORT_DIGITS;
    scale >= MIN_PADDED_SCALE
        && is_short
        && (format!("{float:.scale$}") == digits || format!("{float:.60}").starts_with(&digits))
}
