//! Sums and means of decimals, without rounding errors.

use bigdecimal::{BigDecimal, RoundingMode};

use super::Decimal;

/// How many fractional digits a mean has.
#[derive(Clone, Copy, Debug)]
pub enum MeanScale {
    /// As many as the division yields.
    Unrounded,
    /// `EXTRA_DIGITS` more than the sum has.
    Extended,
    Fixed(u16),
}

impl MeanScale {
    pub const EXTRA_DIGITS: u16 = 10;
}

#[derive(Clone, Debug, Default)]
pub struct ExactSum {
    finite_sum: BigDecimal,
    /// The sum of the NaNs and infinities, or 0 if there are none.
    non_finite_sum: f64,
    count: u64,
}

impl ExactSum {
    pub fn add_integer(&mut self, number: i64) {
        self.finite_sum += BigDecimal::from(number);
        self.count += 1;
    }

    pub fn add(&mut self, number: &Decimal<'_>) {
        match number.to_big_decimal() {
            Some(finite) => self.finite_sum += finite,
            None => self.non_finite_sum += number.to_non_finite_float(),
        }
        self.count += 1;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// None if the sum is too large for a decimal.
    pub fn get_sum(&self) -> Option<Decimal<'static>> {
        self.to_result(&self.finite_sum)
    }

    /// Rounds half away from zero. None if there are no values, or the mean is too large for a decimal.
    pub fn get_mean(&self, scale: MeanScale) -> Option<Decimal<'static>> {
        if self.count == 0 {
            return None;
        }
        let mean = &self.finite_sum / BigDecimal::from(self.count);
        let digit_count = match scale {
            MeanScale::Unrounded => return self.to_result(&mean),
            MeanScale::Extended => self.finite_sum.fractional_digit_count().max(0) + i64::from(MeanScale::EXTRA_DIGITS),
            MeanScale::Fixed(digit_count) => digit_count.into(),
        };
        self.to_result(&mean.with_scale_round(digit_count, RoundingMode::HalfUp))
    }

    /// A NaN or an infinity among the values takes precedence over `finite_result`.
    fn to_result(&self, finite_result: &BigDecimal) -> Option<Decimal<'static>> {
        if self.non_finite_sum.is_finite() {
            Decimal::from_big_decimal(finite_result)
        } else {
            Decimal::parse(&self.non_finite_sum.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_all(numbers: &[&str]) -> ExactSum {
        let mut sum = ExactSum::default();
        for number in numbers {
            sum.add(&Decimal::parse(number).unwrap());
        }
        sum
    }

    #[test]
    fn sums_keep_every_digit() {
        let format_sum = |numbers: &[&str]| add_all(numbers).get_sum().unwrap().to_string();
        assert_eq!(format_sum(&["0.1", "0.20"]), "0.30");
        assert_eq!(format_sum(&["1e50", "0.5", "-1e50"]), "0.5");
        assert_eq!(format_sum(&["1", "-Infinity"]), "-Infinity");
        assert_eq!(format_sum(&["Infinity", "-Infinity"]), "NaN");
    }

    #[test]
    fn means_are_rounded_half_away_from_zero() {
        let format_mean = |scale| add_all(&["-0.1", "-0.4"]).get_mean(scale).unwrap().to_string();
        assert_eq!(format_mean(MeanScale::Unrounded), "-0.25");
        assert_eq!(format_mean(MeanScale::Fixed(1)), "-0.3");
        assert_eq!(format_mean(MeanScale::Extended), "-0.25000000000");
        assert!(add_all(&[]).get_mean(MeanScale::Extended).is_none());
    }
}
