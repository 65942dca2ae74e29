//! A fast path for dates and timestamps in the format that databases print.

use crate::data::temporal::{self, MICROS_PER_SECOND};
use crate::data::{DataType, Value};

/// Parses `2021-01-01`, or `2021-01-01 00:00:00` with up to six fractional digits and an optional `+00:00`. Returns
/// None for any other format, which the caller passes to `Value::convert`.
pub fn parse_canonical_temporal(text: &str, data_type: DataType) -> Option<Value<'static>> {
    match data_type {
        DataType::Date => parse_days(text.as_bytes()).map(Value::Date),
        DataType::Timestamp(_) => parse_micros(text).map(Value::Timestamp),
        DataType::Instant(_) => parse_micros(text).map(Value::Instant),
        _ => None,
    }
}

fn parse_digits(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, digit| Some(number * 10 + char::from(*digit).to_digit(10)?))
}

fn parse_days(date: &[u8]) -> Option<i32> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = <&[u8; 10]>::try_from(date).ok()? else { return None };
    temporal::days_from_civil(parse_digits(year)? as i32, parse_digits(&[*m1, *m2])?, parse_digits(&[*d1, *d2])?)
}

fn parse_micros(text: &str) -> Option<i64> {
    let (date, time) = text.strip_suffix("+00:00").unwrap_or(text).as_bytes().split_at_checked(10)?;
    let [b' ', h1, h2, b':', m1 @ ..b'6', m2, b':', s1 @ ..b'6', s2, rest @ ..] = time else { return None };
    let hour = parse_digits(&[*h1, *h2]).filter(|hour| *hour < 24)?;
    let seconds = hour * 3600 + parse_digits(&[*m1, *m2])? * 60 + parse_digits(&[*s1, *s2])?;
    let fraction = match rest {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => parse_digits(digits)? * 10u32.pow(6 - digits.len() as u32),
        _ => return None,
    };
    Some(temporal::micros_from_days(parse_days(date)?)? + i64::from(seconds) * MICROS_PER_SECOND + i64::from(fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_canonical_format_is_parsed() {
        assert_eq!(parse_micros("2000-01-01 00:00:01.25+00:00"), Some(1_250_000));
        for text in ["2000-01-01T00:00:00", "2000-02-30 00:00:00", "2000-01-01 24:00:00", "2000-01-01 00:00:00+01:00"] {
            assert_eq!(parse_micros(text), None, "{text}");
        }
    }
}
