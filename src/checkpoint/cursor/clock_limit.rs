//! The highest value that a time watermark may take: the source's clock minus the lookback.
//!
//! A watermark is always the value of a row at or below the limit, so a row with a future date never moves it.

use crate::connector::SourceStatus;
use crate::data::temporal::{self, MICROS_PER_SECOND};
use crate::data::{Column, DataType, Rounding, TimeZone, Value};
use crate::schedule::Period;

/// No time zone is further ahead of UTC.
const MAX_UTC_OFFSET_MICROS: i64 = 14 * 3600 * MICROS_PER_SECOND;
/// Writers' clocks may be this far ahead of the source's.
const MAX_CLOCK_SKEW_MICROS: i64 = 300 * MICROS_PER_SECOND;
/// A number this close below the clock, counted from 1970, is treated as a time.
const MAX_EPOCH_AGE_MICROS: i64 = 10 * 365 * temporal::MICROS_PER_DAY;
const DATE_TEXT_LENGTH: usize = "2000-01-01".len();
const TIMESTAMP_TEXT_LENGTH: usize = "2000-01-01 00:00:00".len();

#[derive(Clone, Copy)]
pub(super) struct ClockLimit {
    instant: i64,
    /// A time without a zone may be in UTC or in the source's zone, so the earlier of the two counts.
    zoneless: i64,
}

/// The microseconds of a date, a timestamp or text that starts with an ISO date, and whether it has a zone.
fn parse_time(value: &Value<'_>) -> Option<(i64, bool)> {
    match value {
        Value::Date(days) => Some((temporal::micros_from_days(*days)?, false)),
        Value::Timestamp(micros) => Some((*micros, false)),
        Value::Instant(micros) => Some((*micros, true)),
        Value::Text(text) if matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..]) => {
            let data_type = if value.has_time_zone() { DataType::INSTANT } else { DataType::TIMESTAMP };
            let parsed = value.clone().convert(data_type, Rounding::ToScale);
            let parse_date =
                || Value::text(text.get(..DATE_TEXT_LENGTH)?).convert(DataType::Date, Rounding::Never).ok();
            parse_time(&parsed.ok().or_else(parse_date)?)
        }
        _ => None,
    }
}

pub(super) fn is_time(value: &Value<'_>) -> bool {
    parse_time(value).is_some()
}

pub(super) fn subtract_period(micros: i64, period: Option<Period>) -> i64 {
    let Some(period) = period else { return micros };
    let shifted = temporal::instant_from_micros(micros).and_then(|time| period.add_to(time, -1, &TimeZone::UTC));
    shifted.map_or(i64::MIN, temporal::micros_from_instant)
}

/// `micros` in the type of `example`; for text, with its separator between date and time.
fn format_like(micros: i64, example: &Value<'_>) -> Value<'static> {
    match example {
        Value::Date(_) => Value::Date(temporal::split_micros(micros).0),
        Value::Instant(_) => Value::Instant(micros),
        Value::Text(text) if text.len() == DATE_TEXT_LENGTH => {
            Value::text(Value::Date(temporal::split_micros(micros).0).to_string())
        }
        Value::Text(text) => {
            let separator = if text.as_bytes().get(DATE_TEXT_LENGTH) == Some(&b'T') { "T" } else { " " };
            Value::text(Value::Timestamp(micros).to_string().replace(' ', separator))
        }
        _ => Value::Timestamp(micros),
    }
}

/// The time `period` before `value`. None if `value` is not a time.
pub(super) fn subtract_from_value(value: &Value<'_>, period: Period) -> Option<Value<'static>> {
    // Text is compared as it is written, so its UTC offset is left out of the subtraction.
    let wall_clock = match value {
        Value::Text(text) => Value::text(text.get(..TIMESTAMP_TEXT_LENGTH).unwrap_or(text)),
        other => other.clone(),
    };
    Some(format_like(subtract_period(parse_time(&wall_clock)?.0, Some(period)), value))
}

impl ClockLimit {
    pub fn new(status: &SourceStatus, lookback: Option<Period>) -> Self {
        let instant = subtract_period(status.clock, lookback);
        Self { instant, zoneless: instant.saturating_add(status.utc_offset.min(0)) }
    }

    /// The limit that no current time exceeds, in whatever zone it is written.
    pub fn for_any_zone(status: &SourceStatus) -> Self {
        let instant = status.clock + MAX_CLOCK_SKEW_MICROS;
        Self { instant, zoneless: instant + MAX_UTC_OFFSET_MICROS }
    }

    /// Of the values that are not times, only NaN and infinity exceed it, since no later row could pass them.
    pub fn is_exceeded_by(&self, value: &Value<'_>) -> bool {
        if value.to_decimal().is_some_and(|number| !number.is_finite()) {
            return true;
        }
        parse_time(value).is_some_and(|(micros, has_zone)| micros > if has_zone { self.instant } else { self.zoneless })
    }

    /// For numbers in descending order that count seconds, milliseconds or microseconds from 1970: how many of them are
    /// after the limit. They count as such if the next one is a recent time. A counter that merely looks so is only
    /// read again, until enough rows have passed the clock.
    pub fn count_future_epoch_values(&self, values: &[&Value<'_>]) -> usize {
        for unit in [MICROS_PER_SECOND, 1_000, 1] {
            let limit = self.instant.saturating_add(temporal::UNIX_OFFSET_MICROS) / unit;
            let is_above =
                |value: &Value<'_>, bound: i64| value.compare(&Value::Int(bound)).is_some_and(|order| order.is_gt());
            let future_count = values.iter().take_while(|value| is_above(value, limit)).count();
            if values
                .get(future_count)
                .is_some_and(|value| is_above(value, limit.saturating_sub(MAX_EPOCH_AGE_MICROS / unit)))
            {
                return future_count;
            }
        }
        0
    }

    /// The limit as a value of `column`, if its type is a date or a timestamp.
    pub fn get_bound(&self, column: &Column) -> Option<Value<'static>> {
        match column.data_type {
            DataType::Date => Some(format_like(self.zoneless, &Value::Date(0))),
            DataType::Timestamp(_) => Some(Value::Timestamp(self.zoneless)),
            DataType::Instant(_) => Some(Value::Instant(self.instant)),
            _ => None,
        }
    }

    /// The limit as text that compares with `example`, in the UTC offset that `example` is written in.
    pub fn get_text_bound(&self, example: &Value<'_>) -> Value<'static> {
        let text = example.to_string();
        let wall_clock = text.get(..TIMESTAMP_TEXT_LENGTH).and_then(|text| parse_time(&Value::text(text)));
        match parse_time(example).zip(wall_clock) {
            Some(((instant, true), (wall_clock, _))) => {
                format_like(self.instant.saturating_add(wall_clock - instant), example)
            }
            _ => format_like(self.zoneless, example),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::TimeUnit;

    const HOUR_MICROS: i64 = 3600 * MICROS_PER_SECOND;

    #[test]
    fn timestamp_without_zone_is_limited_by_the_earlier_of_utc_and_local_time() {
        let status = SourceStatus { clock: 100 * HOUR_MICROS, utc_offset: -8 * HOUR_MICROS, hidden_writers: None };
        let limit = ClockLimit::new(&status, Some(Period { count: 1, unit: TimeUnit::Hours }));
        assert!(!limit.is_exceeded_by(&Value::Instant(99 * HOUR_MICROS)));
        assert!(limit.is_exceeded_by(&Value::Instant(99 * HOUR_MICROS + 1)));
        assert!(!limit.is_exceeded_by(&Value::Timestamp(91 * HOUR_MICROS)));
        assert!(limit.is_exceeded_by(&Value::Timestamp(91 * HOUR_MICROS + 1)));
    }

    #[test]
    fn subtraction_keeps_the_format_of_text() {
        let subtract_day = |text| subtract_from_value(&Value::text(text), Period { count: 1, unit: TimeUnit::Days });
        assert_eq!(subtract_day("2020-03-01"), Some(Value::text("2020-02-29")));
        assert_eq!(subtract_day("2020-03-01T10:00:00+02:00"), Some(Value::text("2020-02-29T10:00:00")));
        assert_eq!(subtract_day("INV-1"), None);
    }
}
