//! Converts values to integers, decimals and floats.

use super::error::{ConversionError, NOT_A_NUMBER, TOO_MANY_DECIMAL_PLACES};
use super::text::{MINUS_SIGN, TextParseOptions};
use crate::data::{DataType, Decimal, DecimalSize, Value};

/// Which values may lose digits. In every mode but `Never`, a time is truncated to its column's precision, and a
/// fraction becomes the nearest float in a floating-point column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// For keys and filters, where a rounded value would identify another row.
    Never,
    /// For copied values: a float is rounded to a decimal column's scale, but a decimal or its text is not.
    FloatsOnly,
    /// For the results of scripts: any number is rounded to a decimal column's scale.
    ToScale,
    /// For `allowRounding`: also rounds a fraction to an integer, and an integer to the nearest float.
    Always,
}

/// A float that needs at most this scale is an amount such as 12345678901234.56, whose 16th digit is not noise.
const MAX_CURRENCY_SCALE: i16 = 4;
/// A 64-bit float represents every integer up to this magnitude.
const MAX_SAFE_INTEGER: u64 = 1 << f64::MANTISSA_DIGITS;

const NEEDS_ROUNDING: ConversionError = ConversionError::new(
    "has more decimal places than its column keeps; set the transfer's allowRounding, or round it in a script",
);

impl<'a> Value<'a> {
    /// For the result of a script. From 2^53 on, arithmetic on Numbers loses digits, which an integer column would
    /// hide.
    pub fn require_safe_integer(&self, to: DataType) -> Result<(), ConversionError> {
        let is_unsafe =
            matches!(self, Self::Float(number) if number.is_finite() && number.abs() >= MAX_SAFE_INTEGER as f64);
        let is_integer_column = to == DataType::Int64 || matches!(to, DataType::Decimal(Some(size)) if size.scale == 0);
        if is_unsafe && is_integer_column {
            let reason = "is a Number of 2^53 or more, which may have lost digits; calculate with BigInt";
            return Err(ConversionError::new(reason));
        }
        Ok(())
    }

    /// For a two's complement type whose largest value is `max`.
    pub(super) fn into_integer(
        self,
        max: i64,
        rounding: Rounding,
        options: TextParseOptions,
    ) -> Result<i64, ConversionError> {
        let min = -max - 1;
        let number = match &self {
            Self::Int(number) => Some(*number),
            Self::Text(text) if let Ok(number) = text.parse() => Some(number),
            _ => self.into_whole_number(rounding, options)?.to_i128(0).and_then(|number| number.try_into().ok()),
        };
        number
            .filter(|number| (min..=max).contains(number))
            .ok_or_else(|| format!("is outside the range of its column, {min} to {max}").into())
    }

    pub(super) fn into_whole_number(
        self,
        rounding: Rounding,
        options: TextParseOptions,
    ) -> Result<Decimal<'a>, ConversionError> {
        // The shortest representation of a large float ends in zeros that its value does not have.
        let to_exact_decimal = |float: f64| Decimal::parse(&format!("{float:.0}")).ok_or(NOT_A_NUMBER);
        let decimal = match (self, rounding) {
            (Self::Float(float), _) if float.fract() == 0.0 => to_exact_decimal(float)?,
            (Self::Real(float), _) if float.fract() == 0.0 => to_exact_decimal(float.into())?,
            (value, Rounding::Always) => value.into_scaled_decimal(0, rounding, options)?,
            (value, _) => value.into_significant_digits(0, rounding, options)?,
        };
        if decimal.get_min_scale() > 0 || !decimal.is_finite() {
            return Err(ConversionError::new("is not a whole number"));
        }
        Ok(decimal)
    }

    pub(super) fn into_decimal(self, options: TextParseOptions) -> Result<Decimal<'a>, ConversionError> {
        match self {
            Self::Decimal(decimal) => Ok(decimal),
            Self::Text(text) => options.parse_number(&text),
            Self::Bool(flag) => Self::Int(flag.into()).into_decimal(options),
            other => other.to_decimal().ok_or(NOT_A_NUMBER),
        }
    }

    #[inline]
    pub(super) fn into_sized_decimal(
        self,
        size: DecimalSize,
        rounding: Rounding,
        options: TextParseOptions,
    ) -> Result<Decimal<'a>, ConversionError> {
        let DecimalSize { precision, scale } = size;
        self.into_scaled_decimal(scale as i16, rounding, options)?
            .fit_to_size(size)
            .ok_or_else(|| format!("is too large for its column of decimal({precision},{scale})").into())
    }

    /// Returns a decimal that needs no more than `scale`, which may be negative.
    pub(super) fn into_scaled_decimal(
        self,
        scale: i16,
        rounding: Rounding,
        options: TextParseOptions,
    ) -> Result<Decimal<'a>, ConversionError> {
        let is_float = matches!(self, Self::Real(_) | Self::Float(_));
        let decimal = self.into_significant_digits(scale, rounding, options)?;
        if !decimal.is_finite() || u16::try_from(scale).is_ok_and(|scale| decimal.fits_scale(scale)) {
            return Ok(decimal);
        }
        let rounded = decimal.round_to_scale(scale).ok_or(NOT_A_NUMBER)?;
        match rounding {
            _ if scale < 0 && rounded == decimal.normalized() => Ok(rounded),
            Rounding::Never => Err(TOO_MANY_DECIMAL_PLACES),
            Rounding::FloatsOnly if !is_float => Err(NEEDS_ROUNDING),
            _ => Ok(rounded),
        }
    }

    /// A float is first rounded to 15 significant digits, so that `1.005 * 3` is 3.015 and not 3.0149999999999997.
    fn into_significant_digits(
        self,
        scale: i16,
        rounding: Rounding,
        options: TextParseOptions,
    ) -> Result<Decimal<'a>, ConversionError> {
        let is_approximate = matches!(self, Self::Float(_)) && rounding != Rounding::Never;
        let decimal = self.into_decimal(options)?;
        let has_exact_integer_part = decimal.count_integer_digits() < f64::DIGITS;
        if is_approximate && has_exact_integer_part && !decimal.fits_scale(scale.clamp(0, MAX_CURRENCY_SCALE) as u16) {
            return Ok(decimal.remove_float_noise());
        }
        Ok(decimal)
    }

    /// `to` is `Float32` or `Float64`.
    pub(super) fn into_float(
        self,
        to: DataType,
        rounding: Rounding,
        options: TextParseOptions,
    ) -> Result<Self, ConversionError> {
        match (&self, to) {
            (Self::Float(_), DataType::Float64) | (Self::Real(_), DataType::Float32) => return Ok(self),
            (Self::Float(number), _) if f64::from(*number as f32) == *number => return Ok(Self::Real(*number as f32)),
            (Self::Int(number), DataType::Float64) if number.unsigned_abs() <= MAX_SAFE_INTEGER => {
                return Ok(Self::Float(*number as f64));
            }
            _ => {}
        }
        let is_approximate = matches!(self, Self::Real(_) | Self::Float(_))
            || matches!(&self, Self::Text(text) if text.contains(['e', 'E']));
        let has_minus_sign = match &self {
            Self::Real(number) => number.is_sign_negative(),
            Self::Text(text) => text.trim_start().starts_with(['-', MINUS_SIGN]),
            _ => false,
        };
        let decimal = self.into_decimal(options)?.normalized();
        let text = decimal.to_string();
        // A decimal has no negative zero.
        if has_minus_sign && text == "0" {
            return Ok(if to == DataType::Float32 { Self::Real(-0.0) } else { Self::Float(-0.0) });
        }
        // Past 2^MANTISSA_DIGITS the nearest float may have other integer digits, as in an id or a large amount.
        let (float, is_normal, keeps_integer_digits) = if to == DataType::Float32 {
            let number: f32 = text.parse().map_err(|_| NOT_A_NUMBER)?;
            (Self::Real(number), number.is_normal(), number.abs() < (1u32 << f32::MANTISSA_DIGITS) as f32)
        } else {
            let number: f64 = text.parse().map_err(|_| NOT_A_NUMBER)?;
            (Self::Float(number), number.is_normal(), number.abs() < MAX_SAFE_INTEGER as f64)
        };
        let may_round = match rounding {
            Rounding::Never => false,
            Rounding::FloatsOnly | Rounding::ToScale => is_approximate || keeps_integer_digits,
            Rounding::Always => true,
        };
        if may_round && is_normal || represents_exactly(&float, &decimal, &text) {
            Ok(float)
        } else if may_round {
            Err(ConversionError::new("is outside the range of its floating-point column"))
        } else {
            Err(ConversionError::new("has more digits than a floating-point column keeps"))
        }
    }
}

/// Whether `float` prints as the normalized `decimal`, whose text is `text`.
fn represents_exactly(float: &Value<'_>, decimal: &Decimal<'_>, text: &str) -> bool {
    if !decimal.is_finite() || float.to_decimal().is_some_and(|printed| printed.normalized() == *decimal) {
        return true;
    }
    // Other programs print a float with more digits than it needs, rounded or truncated: 0.10000000000000001.
    let Value::Float(number) = float else { return false };
    let scale = usize::from(decimal.scale());
    format!("{number:.scale$}") == text || scale > 15 && format!("{number:.*}", scale + 40).starts_with(text)
}
