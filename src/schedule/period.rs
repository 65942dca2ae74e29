//! A length of time in calendar units.

use std::time::Duration;

use async_graphql::{Enum, InputObject, SimpleObject};
use chrono::{DateTime, Days, Months, NaiveDateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::data::TimeZone;
use crate::error::Problems;

/// A unit of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TimeUnit {
    /// Seconds.
    Seconds,
    /// Units of 60 seconds.
    Minutes,
    /// Units of 60 minutes.
    Hours,
    /// Calendar days. A daylight saving change makes a day longer or shorter than 24 hours.
    Days,
    /// Units of seven calendar days.
    Weeks,
    /// Calendar months.
    Months,
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "PeriodInput")]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// The number of units, at least 1.
    pub count: i32,
    /// The unit of `count`.
    pub unit: TimeUnit,
}

impl Period {
    pub fn validate(&self, path: &str, problems: &mut Problems) {
        if self.count < 1 {
            problems.add(format!("{path}.count"), format!("count must be at least 1, not {}.", self.count));
        }
    }

    /// Counts a day as 24 hours, and a month as 30 days.
    pub(super) fn to_duration(self) -> Duration {
        let unit_seconds = match self.unit {
            TimeUnit::Seconds => 1,
            TimeUnit::Minutes => 60,
            TimeUnit::Hours => 3_600,
            TimeUnit::Days => 86_400,
            TimeUnit::Weeks => 7 * 86_400,
            TimeUnit::Months => 30 * 86_400,
        };
        Duration::from_secs(u64::try_from(self.count).unwrap_or(0) * unit_seconds)
    }

    /// Adds `multiplier` periods to `start`; `multiplier` may be negative. Days and months follow the calendar of
    /// `zone`. Returns None on overflow.
    pub fn add_to(&self, start: DateTime<Utc>, multiplier: i64, zone: &TimeZone) -> Option<DateTime<Utc>> {
        let count = multiplier.checked_mul(self.count.into())?;
        match self.unit {
            TimeUnit::Seconds => start.checked_add_signed(TimeDelta::try_seconds(count)?),
            TimeUnit::Minutes => start.checked_add_signed(TimeDelta::try_minutes(count)?),
            TimeUnit::Hours => start.checked_add_signed(TimeDelta::try_hours(count)?),
            TimeUnit::Days => zone.resolve_local_time(add_days(zone.to_local(start), count)?),
            TimeUnit::Weeks => zone.resolve_local_time(add_days(zone.to_local(start), count.checked_mul(7)?)?),
            TimeUnit::Months => zone.resolve_local_time(add_months(zone.to_local(start), count)?),
        }
    }
}

fn add_days(time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
    let days = Days::new(count.unsigned_abs());
    if count < 0 { time.checked_sub_days(days) } else { time.checked_add_days(days) }
}

fn add_months(time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
    let months = Months::new(count.unsigned_abs().try_into().ok()?);
    if count < 0 { time.checked_sub_months(months) } else { time.checked_add_months(months) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calendar_units_follow_the_time_zone() {
        let berlin = TimeZone::find("Europe/Berlin").unwrap();
        let start = "2027-03-31T10:00:00Z".parse().unwrap();
        let add = |unit, multiplier| Some(Period { count: 1, unit }.add_to(start, multiplier, &berlin)?.to_string());
        assert_eq!(add(TimeUnit::Hours, -168).unwrap(), "2027-03-24 10:00:00 UTC");
        assert_eq!(add(TimeUnit::Weeks, -1).unwrap(), "2027-03-24 11:00:00 UTC");
        assert_eq!(add(TimeUnit::Months, 1).unwrap(), "2027-04-30 10:00:00 UTC");
        assert_eq!(add(TimeUnit::Months, i64::MAX), None);
    }
}
