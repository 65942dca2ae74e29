//! Bit strings (text of binary digits) to and from numbers and bytes.

use super::error::ConversionError;
use crate::data::{Decimal, Value};

pub fn is_bit_string(text: &str) -> bool {
    text.bytes().all(|digit| matches!(digit, b'0' | b'1'))
}

/// The unsigned number that `bits` represent.
pub fn parse_number(bits: &str) -> Result<Value<'static>, ConversionError> {
    let number = u64::from_str_radix(bits, 2).ok().and_then(|number| Decimal::from_i128(number.into(), 0));
    number.map(Value::Decimal).ok_or(ConversionError::new("is a bit string that is empty or too long for a number"))
}

pub fn pack_bytes(bits: &str) -> Result<Value<'static>, ConversionError> {
    let (octets, []) = bits.as_bytes().as_chunks::<8>() else {
        return Err(ConversionError::new("is a bit string whose length is not a multiple of 8"));
    };
    let pack_octet = |octet: &[u8; 8]| octet.iter().fold(0, |byte: u8, digit| (byte << 1) | (digit & 1));
    Ok(Value::Binary(octets.iter().map(pack_octet).collect::<Vec<_>>().into()))
}

/// The bits of a boolean, of bytes, or of an unsigned integer, which is padded with zeros to `min_width`.
pub fn format_bits(value: &Value<'_>, min_width: u32) -> Result<String, ConversionError> {
    let number = match value {
        Value::Binary(bytes) => return Ok(bytes.iter().map(|byte| format!("{byte:08b}")).collect()),
        Value::Bool(flag) => Some(i128::from(*flag)),
        other => other.to_decimal().and_then(|decimal| decimal.to_i128(0)),
    };
    match number {
        Some(number @ 0..) => {
            let digits = format!("{number:b}");
            Ok("0".repeat((min_width as usize).saturating_sub(digits.len())) + &digits)
        }
        _ => Err(ConversionError::new("is not a bit string or an unsigned integer")),
    }
}
