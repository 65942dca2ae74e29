//! Converts between times and serial numbers: days since an epoch, with the time of day as their fraction.

use super::styles::{Style, TemporalKind};
use crate::data::Value;
use crate::data::temporal::{self, MICROS_PER_DAY};

/// The serial number of 2000-01-01, from which `temporal` counts, in each date system.
const OFFSET_DAYS_1900: i64 = 36_526;
const OFFSET_DAYS_1904: i64 = 35_064;
/// 1900-03-01. Excel takes 1900 for a leap year, so programs disagree about the days before it.
const FIRST_RELIABLE_SERIAL: i64 = 61;
/// The day after 9999-12-31.
const END_SERIAL: i64 = 2_958_466;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum DateSystem {
    #[default]
    From1900,
    From1904,
}

/// Rounds to milliseconds, as spreadsheets do: the digits past them are the noise of floating-point arithmetic.
fn to_micros(serial: f64, has_microseconds: bool) -> i64 {
    let unit = if has_microseconds { 1 } else { 1_000 };
    let units_of_day = (serial - serial.floor()) * (MICROS_PER_DAY / unit) as f64;
    serial.floor() as i64 * MICROS_PER_DAY + units_of_day.round() as i64 * unit
}

/// None if `style` is that of a number, or `serial` is no date.
pub fn decode_serial(serial: f64, style: Style, system: DateSystem) -> Option<Value<'static>> {
    let kind = style.temporal_kind.filter(|_| serial.abs() < END_SERIAL as f64)?;
    let micros = to_micros(serial, style.has_microseconds);
    let day = micros.div_euclid(MICROS_PER_DAY);
    let offset_days = match (kind, system, day) {
        // A time format may hide a date.
        (TemporalKind::Duration, ..) | (TemporalKind::TimeOfDay, _, ..FIRST_RELIABLE_SERIAL) => {
            return Some(Value::Time(micros));
        }
        (_, DateSystem::From1904, _) => OFFSET_DAYS_1904,
        // Excel shows these as 1900-01-00 and 1900-02-29.
        (_, _, 0 | 60) => return None,
        (_, _, 1..60) => OFFSET_DAYS_1900 - 1,
        _ => OFFSET_DAYS_1900,
    };
    let timestamp = micros - offset_days * MICROS_PER_DAY;
    Some(match temporal::split_micros(timestamp) {
        (days, 0) if kind == TemporalKind::Date => Value::Date(days),
        _ => Value::Timestamp(timestamp),
    })
}

/// None if Excel has no such date, or a double cannot hold its microseconds.
pub fn encode_timestamp(micros: i64) -> Option<f64> {
    let micros = micros.checked_add(OFFSET_DAYS_1900 * MICROS_PER_DAY)?;
    encode_duration(micros).filter(|_| micros >= FIRST_RELIABLE_SERIAL * MICROS_PER_DAY)
}

/// None for a negative duration, which Excel cannot display.
pub fn encode_duration(micros: i64) -> Option<f64> {
    let serial = (micros / MICROS_PER_DAY) as f64 + (micros % MICROS_PER_DAY) as f64 / MICROS_PER_DAY as f64;
    let is_in_range = (0..END_SERIAL * MICROS_PER_DAY).contains(&micros);
    (is_in_range && to_micros(serial, micros % 1_000 != 0) == micros).then_some(serial)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serial_numbers_follow_the_date_system() {
        let style = Style { temporal_kind: Some(TemporalKind::Date), ..Style::default() };
        for (serial, system, expected) in [
            (1.0, DateSystem::From1900, Some("1900-01-01")),
            (60.0, DateSystem::From1900, None),
            (61.0, DateSystem::From1900, Some("1900-03-01")),
            (46_109.999_999_999_9, DateSystem::From1900, Some("2026-03-29")),
            (46_110.5, DateSystem::From1900, Some("2026-03-29 12:00:00")),
            (0.0, DateSystem::From1904, Some("1904-01-01")),
            (1e300, DateSystem::From1900, None),
        ] {
            assert_eq!(decode_serial(serial, style, system).map(|value| value.to_string()).as_deref(), expected);
        }
    }
}
