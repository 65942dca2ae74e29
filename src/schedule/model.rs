//! Computes ticks: the times at which a schedule starts a run.

use async_graphql::{InputObject, SimpleObject};
use chrono::{TimeDelta, Utc};
use croner::Cron;
use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use serde::{Deserialize, Serialize};

use super::period::Period;
use crate::data::{DateTime, Defaulted, TimeZone};
use crate::error::{Error, Problems, Result};
use crate::limits::MAX_NEXT_RUNS;

/// When runs start automatically. Requires either `frequency` or `cron`, unless it is disabled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "SchedulerInput")]
#[serde(default, deny_unknown_fields)]
pub struct Scheduler {
    /// The interval between runs, counted from an extract's `startDate` or from the creation of a transfer or group.
    pub frequency: Option<Period>,
    /// A cron expression of five fields, or of six with the seconds first.
    pub cron: Option<String>,
    /// An IANA time zone such as `Europe/Berlin`. Null means UTC.
    pub time_zone: Option<String>,
    /// If true, no runs are started. False by default.
    pub disabled: Defaulted<bool>,
}

impl Scheduler {
    pub fn validate(&self, path: &str, problems: &mut Problems) {
        match (&self.frequency, &self.cron) {
            (Some(_), Some(_)) => problems.add(path, "Set either frequency or cron, not both."),
            (None, None) if !*self.disabled => problems.add(path, "Set frequency or cron, or set disabled to true."),
            _ => {}
        }
        if let Some(frequency) = &self.frequency {
            frequency.validate(&format!("{path}.frequency"), problems);
        }
        if let Some(expression) = &self.cron
            && let Err(error) = validate_cron(expression)
        {
            let message =
                format!("cron is invalid or never fires ({error}). For example, \"30 2 * * *\" is daily at 02:30.");
            problems.add(format!("{path}.cron"), message);
        }
        if let Some(name) = &self.time_zone
            && TimeZone::find(name).is_none()
        {
            let message = format!("timeZone must be an IANA time zone such as \"Europe/Berlin\", not {name:?}.");
            problems.add(format!("{path}.timeZone"), message);
        }
    }

    pub fn get_time_zone(&self) -> TimeZone {
        self.time_zone.as_deref().and_then(TimeZone::find).unwrap_or(TimeZone::UTC)
    }
}

fn parse_cron(expression: &str) -> Result<Cron, CronError> {
    let builder = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
    builder.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression)
}

fn validate_cron(expression: &str) -> Result<(), CronError> {
    parse_cron(expression)?.find_next_occurrence(&TimeZone::UTC.to_zoned(Utc::now()), false)?;
    Ok(())
}

/// A scheduler, and the time range in which it is active.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub scheduler: Scheduler,
    /// The inclusive lower bound of the ticks, and the origin of a frequency.
    pub from: DateTime,
    /// The exclusive upper bound of the ticks.
    pub until: Option<DateTime>,
}

impl Schedule {
    pub fn is_enabled(&self) -> bool {
        !*self.scheduler.disabled
    }

    /// Returns the first tick that is later than `time`.
    pub fn find_next_tick(&self, time: DateTime) -> Option<DateTime> {
        if !self.is_enabled() {
            return None;
        }
        let zone = self.scheduler.get_time_zone();
        let tick = match (&self.scheduler.frequency, &self.scheduler.cron) {
            (Some(frequency), _) => frequency.add_to(self.from.0, self.count_ticks(frequency, time, &zone), &zone)?,
            (None, Some(expression)) => {
                // The search is exclusive, and `from` itself may be a tick.
                let after = time.0.max(self.from.0 - TimeDelta::microseconds(1));
                let next = parse_cron(expression).ok()?.find_next_occurrence(&zone.to_zoned(after), false).ok()?;
                chrono::DateTime::from_timestamp_secs(next.timestamp().as_second())?
            }
            (None, None) => return None,
        };
        Some(DateTime(tick)).filter(|tick| self.until.is_none_or(|until| *tick < until))
    }

    /// Returns the last tick up to and including `time`, by binary search from `earlier_tick`.
    pub(super) fn find_last_tick(&self, time: DateTime, earlier_tick: DateTime) -> DateTime {
        let mut last_tick = earlier_tick;
        let mut upper_bound = time.0;
        while upper_bound > last_tick.0 {
            let middle = last_tick.0 + (upper_bound - last_tick.0) / 2;
            match self.find_next_tick(DateTime(middle)).filter(|tick| *tick <= time) {
                Some(tick) => last_tick = tick,
                None => upper_bound = middle,
            }
        }
        last_tick
    }

    /// Returns up to `count` future ticks. Validates `count` even if there is no schedule.
    pub fn list_next_ticks(schedule: Option<&Self>, count: i32) -> Result<Vec<DateTime>> {
        let count = usize::try_from(count)
            .map_err(|_| Error::invalid_field("count", format!("count must not be negative, but is {count}.")))?;
        if count > MAX_NEXT_RUNS {
            return Err(Error::LimitExceeded(format!("count must be at most {MAX_NEXT_RUNS}, not {count}.")));
        }
        let Some(schedule) = schedule else { return Ok(Vec::new()) };
        let first_tick = schedule.find_next_tick(DateTime::now());
        Ok(std::iter::successors(first_tick, |tick| schedule.find_next_tick(*tick)).take(count).collect())
    }

    /// Counts the ticks up to and including `time`. Uses binary search, since days and months vary in length.
    fn count_ticks(&self, frequency: &Period, time: DateTime, zone: &TimeZone) -> i64 {
        let mut low = 0;
        let mut high = (time.0 - self.from.0).num_seconds().max(0) + 1;
        while low < high {
            let middle = (low + high) / 2;
            if frequency.add_to(self.from.0, middle, zone).is_some_and(|tick| tick <= time.0) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn last_tick_skips_missed_ticks() {
        let parse = |text: &str| DateTime(text.parse().unwrap());
        let from = parse("2027-01-01T06:00:00Z");
        let scheduler = Scheduler { cron: Some("0 6 * * *".into()), ..Scheduler::default() };
        let schedule = Schedule { scheduler, from, until: None };
        assert_eq!(schedule.find_last_tick(parse("2027-03-05T05:59:59Z"), from), parse("2027-03-04T06:00:00Z"));
        assert_eq!(schedule.find_last_tick(parse("2027-03-05T06:00:00Z"), from), parse("2027-03-05T06:00:00Z"));
        assert_eq!(schedule.find_last_tick(from, from), from);
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;
    use crate::schedule::TimeUnit;

    #[test]
    fn schedule() {
        assert_stored_json::<Schedule>(
            r#"{"scheduler":{"frequency":{"count":2,"unit":"DAYS"},"cron":"0 6 * * *","time_zone":"Europe/Berlin","disabled":true},"from":"2024-01-01T00:00:00Z","until":"2025-01-01T00:00:00Z"}"#,
        );
        assert_stored_json::<Vec<TimeUnit>>(r#"["SECONDS","MINUTES","HOURS","DAYS","WEEKS","MONTHS"]"#);
    }
}
