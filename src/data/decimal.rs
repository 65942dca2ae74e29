//! Exact decimals of any length, in PostgreSQL's binary form: four 16-bit header fields (count,
//! weight, sign, scale), then digits in base 10,000 without leading or trailing zeros.

use std::borrow::Cow;
use std::fmt;

use bigdecimal::{BigDecimal, RoundingMode};

use super::DecimalSize;
use super::temporal::format_two_digits;

/// Indices of the 16-bit words.
const GROUP_COUNT: usize = 0;
const WEIGHT: usize = 1;
const SIGN: usize = 2;
const SCALE: usize = 3;
const FIRST_GROUP: usize = 4;

/// Values of the sign word, which is 0 for a positive number.
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;

/// PostgreSQL's limits.
const MAX_SCALE: i64 = 16_383;
const MAX_INTEGER_DIGITS: i64 = 131_068;
const POWERS_OF_TEN: [u16; 4] = [1, 10, 100, 1000];

/// Equality compares the representation: `1.0` differs from `1.00` until both are `normalized`.
#[derive(Clone, PartialEq, Eq)]
pub struct Decimal<'a>(Cow<'a, [u8]>);

impl<'a> Decimal<'a> {
    pub(super) fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let decimal = Self(bytes.into());
        (bytes.len() >= 8 && bytes.len() == 8 + 2 * usize::from(decimal.get_word(GROUP_COUNT))).then_some(decimal)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Parses text such as `-12.50`, `1e-7`, `NaN` and `Infinity`.
    pub fn parse(text: &str) -> Option<Decimal<'static>> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let is_negative = text.starts_with('-');
        if unsigned.starts_with(['n', 'N', 'i', 'I']) {
            let sign = match text.parse::<f64>().ok()? {
                f64::INFINITY => INFINITY,
                f64::NEG_INFINITY => NEGATIVE_INFINITY,
                _ => NAN,
            };
            return Some(Decimal([0, 0, sign, 0].map(u16::to_be_bytes).concat().into()));
        }
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, i64::from(exponent.parse::<i32>().ok()?)),
            None => (unsigned, 0),
        };
        let (integer_part, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = integer_part.bytes().chain(fraction.bytes());
        if integer_part.len() + fraction.len() == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        Self::from_digits(is_negative, digits, integer_part.len() as i64 + exponent, fraction.len() as i64 - exponent)
    }

    /// `unscaled` divided by ten to the power of `scale`.
    pub fn from_i128(unscaled: i128, scale: i16) -> Option<Decimal<'static>> {
        let mut buffer = fmt::NumBuffer::new();
        let digits = unscaled.unsigned_abs().format_into(&mut buffer);
        Self::from_digits(unscaled < 0, digits.bytes(), digits.len() as i64 - i64::from(scale), scale.into())
    }

    /// The decimal point follows the first `point_index` of the ASCII `digits`.
    fn from_digits(
        is_negative: bool,
        digits: impl Iterator<Item = u8>,
        point_index: i64,
        scale: i64,
    ) -> Option<Decimal<'static>> {
        if scale > MAX_SCALE || point_index > MAX_INTEGER_DIGITS {
            return None;
        }
        let mut bytes = Vec::with_capacity(24);
        bytes.resize(8, 0);
        let mut weight = None;
        let mut group = 0;
        for (digit, power) in digits.zip((i64::MIN..point_index).rev()) {
            if digit != b'0' && weight.is_none() {
                weight = Some(power.div_euclid(4));
            }
            group += u16::from(digit - b'0') * POWERS_OF_TEN[power.rem_euclid(4) as usize];
            if power.rem_euclid(4) == 0 && weight.is_some() {
                bytes.extend(std::mem::take(&mut group).to_be_bytes());
            }
        }
        bytes.extend(group.to_be_bytes());
        while bytes.len() > 8 && bytes.ends_with(&[0, 0]) {
            bytes.truncate(bytes.len() - 2);
        }
        let sign = if is_negative && weight.is_some() { NEGATIVE } else { 0 };
        let header = [(bytes.len() / 2 - 4) as u16, weight.unwrap_or(0) as u16, sign, scale.max(0) as u16];
        bytes[..8].copy_from_slice(header.map(u16::to_be_bytes).as_flattened());
        Some(Decimal(bytes.into()))
    }

    #[inline]
    fn get_word(&self, index: usize) -> u16 {
        self.0.get(2 * index..2 * index + 2).map_or(0, |pair| u16::from_be_bytes([pair[0], pair[1]]))
    }

    fn weight(&self) -> i32 {
        (self.get_word(WEIGHT) as i16).into()
    }

    /// The base-10,000 digit that is multiplied by 10,000 to the power of `weight`.
    #[inline]
    fn get_group(&self, weight: i32) -> u16 {
        usize::try_from(self.weight() - weight).map_or(0, |index| self.get_word(FIRST_GROUP + index))
    }

    /// Returns the four decimal digits of a group in ASCII, the first in the highest byte.
    #[inline]
    fn format_group(&self, weight: i32) -> u32 {
        let group = u32::from(self.get_group(weight));
        let [thousands, hundreds] = format_two_digits(group / 100);
        let [tens, ones] = format_two_digits(group);
        u32::from_be_bytes([thousands, hundreds, tens, ones])
    }

    pub fn is_nan(&self) -> bool {
        self.get_word(SIGN) == NAN
    }

    pub fn is_finite(&self) -> bool {
        self.get_word(SIGN) <= NEGATIVE
    }

    /// The number of digits that it prints after the point.
    pub fn scale(&self) -> u16 {
        self.get_word(SCALE)
    }

    /// Returns 0 for a number whose magnitude is below 1.
    pub fn count_integer_digits(&self) -> u32 {
        u32::try_from(self.weight())
            .ok()
            .zip(self.get_word(FIRST_GROUP).checked_ilog10())
            .map_or(0, |(weight, log)| 4 * weight + log + 1)
    }

    /// Returns the smallest scale that preserves its value.
    pub fn get_min_scale(&self) -> u16 {
        let count = self.get_word(GROUP_COUNT);
        if count == 0 {
            return 0;
        }
        let last = self.get_word(FIRST_GROUP + usize::from(count) - 1);
        let trailing_zeros = POWERS_OF_TEN[1..].iter().filter(|power| last.is_multiple_of(**power)).count() as i32;
        (4 * (i32::from(count) - 1 - self.weight()) - trailing_zeros).max(0) as u16
    }

    /// Whether `scale` digits after the point preserve its value.
    #[inline]
    pub fn fits_scale(&self, scale: u16) -> bool {
        self.scale() <= scale || self.get_min_scale() <= scale
    }

    /// Without trailing zeros, so that equal values have the same representation.
    pub fn normalized(self) -> Self {
        let scale = self.get_min_scale();
        self.with_scale(scale)
    }

    fn with_scale(mut self, scale: u16) -> Self {
        if self.scale() != scale && self.is_finite() {
            self.0.to_mut()[6..8].copy_from_slice(&scale.to_be_bytes());
        }
        self
    }

    /// Rounds half away from zero to the scale of `size`. None if the result exceeds its precision.
    #[inline(always)]
    pub fn fit_to_size(self, size: DecimalSize) -> Option<Self> {
        let fits_precision =
            |decimal: &Self| decimal.count_integer_digits() <= size.precision.saturating_sub(size.scale).into();
        if self.scale() == size.scale && self.is_finite() {
            return fits_precision(&self).then_some(self);
        }
        self.rescale(size.scale)
            .filter(|fitted| !matches!(fitted.get_word(SIGN), INFINITY | NEGATIVE_INFINITY) && fits_precision(fitted))
    }

    fn rescale(self, scale: u16) -> Option<Self> {
        if self.fits_scale(scale) {
            return Some(self.with_scale(scale));
        }
        self.round_to_scale(scale as i16)
    }

    /// Rounds half away from zero. `scale` may be negative. None unless it is finite.
    pub fn round_to_scale(&self, scale: i16) -> Option<Decimal<'static>> {
        Self::from_big_decimal(&self.to_big_decimal()?.with_scale_round(scale.into(), RoundingMode::HalfUp))
    }

    /// Rounds the shortest digits of a 64-bit float to 15 significant digits, as PostgreSQL's cast to `numeric` does.
    /// Any other decimal is returned unchanged.
    pub fn remove_float_noise(self) -> Self {
        if self.count_integer_digits() + u32::from(self.get_min_scale()) <= f64::DIGITS {
            return self;
        }
        let text = self.clone().normalized().to_string();
        match text.parse::<f64>() {
            Ok(float) if float.to_string() == text => {
                Self::parse(&format!("{float:.14e}")).map_or(self, Decimal::normalized)
            }
            _ => self,
        }
    }

    /// Returns its value times ten to the power of `scale`, if that is an integer and fits.
    #[inline]
    pub fn to_i128(&self, scale: u16) -> Option<i128> {
        if !self.is_finite() || !self.fits_scale(scale) {
            return None;
        }
        let fraction_group_count = i32::from(scale / 4);
        let extra_digit_count = usize::from(scale % 4);
        // Unsigned, since a checked signed 128-bit product compiles to a function call.
        let append_digits =
            |sum: u128, factor: u16, digits: u16| sum.checked_mul(factor.into())?.checked_add(digits.into());
        let mut sum = 0;
        for weight in (-fraction_group_count..self.weight() + 1).rev() {
            sum = append_digits(sum, 10_000, self.get_group(weight))?;
        }
        if extra_digit_count > 0 {
            let last = self.get_group(-fraction_group_count - 1) / POWERS_OF_TEN[4 - extra_digit_count];
            sum = append_digits(sum, POWERS_OF_TEN[extra_digit_count], last)?;
        }
        i128::try_from(sum).ok().map(|sum| if self.get_word(SIGN) == NEGATIVE { -sum } else { sum })
    }

    /// For arithmetic. None unless it is finite.
    pub fn to_big_decimal(&self) -> Option<BigDecimal> {
        match self.to_i128(self.scale()) {
            Some(unscaled) => Some(BigDecimal::new(unscaled.into(), self.scale().into())),
            None => self.to_string().parse().ok(),
        }
    }

    /// Returns NaN or an infinity, or 0 if it is finite.
    pub(super) fn to_non_finite_float(&self) -> f64 {
        match self.get_word(SIGN) {
            NAN => f64::NAN,
            INFINITY => f64::INFINITY,
            NEGATIVE_INFINITY => f64::NEG_INFINITY,
            _ => 0.0,
        }
    }

    pub fn from_big_decimal(number: &BigDecimal) -> Option<Decimal<'static>> {
        Self::parse(&number.to_plain_string())
    }

    pub fn into_owned(self) -> Decimal<'static> {
        Decimal(self.0.into_owned().into())
    }

    /// Appends all its digits, without an exponent.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self.get_word(SIGN) {
            NAN => return out.extend_from_slice(b"NaN"),
            INFINITY => return out.extend_from_slice(b"Infinity"),
            NEGATIVE_INFINITY => return out.extend_from_slice(b"-Infinity"),
            NEGATIVE => out.push(b'-'),
            _ => {}
        }
        let top_weight = self.weight().max(0);
        let scale = usize::from(self.scale());
        let leading_zeros = 3 - self.get_group(top_weight).checked_ilog10().unwrap_or(0).min(3);
        out.extend_from_slice(&(self.format_group(top_weight) << (8 * leading_zeros)).to_be_bytes());
        out.truncate(out.len() - leading_zeros as usize);
        for weight in (0..top_weight).rev() {
            out.extend_from_slice(&self.format_group(weight).to_be_bytes());
        }
        if scale > 0 {
            out.push(b'.');
            let end = out.len() + scale;
            for index in 0..scale.div_ceil(4) as i32 {
                out.extend_from_slice(&self.format_group(-1 - index).to_be_bytes());
            }
            out.truncate(end);
        }
    }
}

impl fmt::Display for Decimal<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        formatter.write_str(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Decimal<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
