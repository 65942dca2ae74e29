//! Signed durations, as MySQL's `time` and PostgreSQL's `interval` print them.

use super::text::parse_time;
use crate::data::Value;
use crate::data::temporal::{MICROS_PER_DAY, MICROS_PER_SECOND};

const MICROS_PER_HOUR: i64 = 3600 * MICROS_PER_SECOND;

impl Value<'_> {
    /// Parses `25:30:00`, `-00:00:01.5` or `1 day 01:30:00` as a `Time`. None if it has digits past the microsecond.
    pub fn parse_duration(text: &str) -> Option<Value<'static>> {
        let (day_count, clock) = match text.trim().split_once(" day") {
            Some((days, rest)) => (days.parse::<i16>().ok()?, rest.strip_prefix('s').unwrap_or(rest).trim()),
            None => (0, text.trim()),
        };
        let clock_micros = if clock.is_empty() && day_count != 0 { 0 } else { parse_clock(clock)? };
        Some(Value::Time(i64::from(day_count) * MICROS_PER_DAY + clock_micros))
    }
}

fn parse_clock(clock: &str) -> Option<i64> {
    let (hours, rest) = clock.strip_prefix(['-', '+']).unwrap_or(clock).split_once(':')?;
    let within_hour = parse_time(&format!("00:{rest}")).ok().filter(|time| !time.is_truncated)?;
    let micros = i64::from(hours.parse::<u16>().ok()?) * MICROS_PER_HOUR + within_hour.micros;
    Some(if clock.starts_with('-') { -micros } else { micros })
}
