//! Decodes the text that a sheet stores for a cell.

use super::dates::{DateSystem, decode_serial};
use super::styles::Style;
use crate::data::{DataType, Decimal, Rounding, Value};

/// The significant digits that a spreadsheet displays, and accepts from the keyboard.
const EXACT_DIGITS: usize = f64::DIGITS as usize;

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Number(Style),
    Text,
    Boolean,
    IsoDate,
    /// An error such as `#DIV/0!`, or a formula without a result.
    Error,
}

pub fn decode_cell(text: &str, kind: CellKind, date_system: DateSystem) -> Value<'_> {
    let value = match kind {
        CellKind::Text => Some(Value::text(text)),
        CellKind::Number(style) if style.temporal_kind.is_some() => {
            text.trim().parse().ok().and_then(|serial| decode_serial(serial, style, date_system))
        }
        CellKind::Number(style) => match (decode_number(text.trim()), style.padded_width.map(usize::from)) {
            // As text, a code keeps its zeros in a text column, and still converts to a number.
            (Some(Value::Int(code @ 0..)), Some(width)) => Some(Value::text(format!("{code:0width$}"))),
            (number, _) => number,
        },
        CellKind::Boolean => Value::text(text).convert(DataType::Boolean, Rounding::Never).ok(),
        CellKind::IsoDate => {
            let data_type = match (text.contains('-'), text.contains(':')) {
                (true, true) => DataType::TIMESTAMP,
                (true, false) => DataType::Date,
                (false, _) => DataType::TIME,
            };
            Value::text(text).convert(data_type, Rounding::ToScale).ok()
        }
        CellKind::Error => None,
    };
    value.unwrap_or(Value::Invalid(text.into()))
}

/// A cell holds a double, which Excel prints with 17 digits: `1.1000000000000001`. If 15 digits identify it, it is the
/// decimal that was typed. Otherwise it is the result of a calculation, and stays a float.
fn decode_number(text: &str) -> Option<Value<'static>> {
    if let Ok(integer) = text.parse() {
        return Some(Value::Int(integer));
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    if float.fract() == 0.0 && float.abs() < 1e15 {
        return Some(Value::Int(float as i64));
    }
    let mut buffer = zmij::Buffer::new();
    let shortest_text = buffer.format(float);
    if !has_exact_digits(shortest_text) {
        return Some(Value::Float(float));
    }
    Decimal::parse(shortest_text).map(|decimal| Value::Decimal(decimal.normalized()))
}

/// Whether a spreadsheet keeps all significant digits of the text `number`.
pub fn has_exact_digits(number: &str) -> bool {
    let mantissa = number.split_once('e').map_or(number, |(mantissa, _)| mantissa);
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count() <= EXACT_DIGITS
}
