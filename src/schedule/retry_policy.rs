//! The attributes `timeout` and `retry`, which transfers, groups and extracts share.

use std::time::Duration;

use async_graphql::{InputObject, SimpleObject};
use serde::{Deserialize, Serialize};

use super::period::Period;
use crate::error::Problems;
use crate::limits::{MAX_RETRY_ATTEMPTS, MAX_RETRY_DELAY};
use crate::run::{Backoff, Run, RunPolicy};

/// The last attempt starts 90 seconds after the first, so it outlasts an outage of one minute.
const DEFAULT_BACKOFF: Backoff = Backoff { max_attempts: 3, first_delay: Duration::from_secs(30) };

/// How a run that fails with `UNAVAILABLE` is tried again, each time as a new run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "RetryPolicyInput")]
#[serde(deny_unknown_fields)]
pub struct RetryPolicy {
    /// The number of runs, including the first, from 1 to 100. With 1 there are no retries.
    pub max_attempts: i32,
    /// The delay before the first retry, at most a day. Each further delay is twice as long, up to an hour. Null means
    /// 30 seconds.
    pub delay: Option<Period>,
}

impl RetryPolicy {
    fn to_backoff(self) -> Backoff {
        let first_delay = self.delay.map_or(DEFAULT_BACKOFF.first_delay, Period::to_duration);
        Backoff { max_attempts: self.max_attempts, first_delay }
    }
}

/// The attributes `timeout` and `retry` of one definition.
#[derive(Clone, Copy)]
pub struct RunSettings {
    pub timeout: Option<Period>,
    pub retry: Option<RetryPolicy>,
}

impl RunSettings {
    pub fn validate(self, problems: &mut Problems) {
        if let Some(timeout) = self.timeout {
            timeout.validate("timeout", problems);
        }
        let Some(RetryPolicy { max_attempts, delay }) = self.retry else { return };
        if !(1..=MAX_RETRY_ATTEMPTS).contains(&max_attempts) {
            let message = format!("maxAttempts must be from 1 to {MAX_RETRY_ATTEMPTS}, not {max_attempts}.");
            problems.add("retry.maxAttempts", message);
        }
        let Some(delay) = delay else { return };
        delay.validate("retry.delay", problems);
        if delay.to_duration() > MAX_RETRY_DELAY {
            let message = format!(
                "delay must be at most {} seconds, not {}.",
                MAX_RETRY_DELAY.as_secs(),
                delay.to_duration().as_secs()
            );
            problems.add("retry.delay", message);
        }
    }

    /// `is_active` is whether the definition's state still allows a run like `run` to start.
    pub fn build_policy(self, run: &Run, is_active: bool) -> RunPolicy {
        let backoff = match self.retry {
            _ if !is_active => None,
            Some(retry) => Some(retry.to_backoff()),
            None => run.is_scheduled().then_some(DEFAULT_BACKOFF),
        };
        RunPolicy { timeout: self.timeout.map(Period::to_duration), backoff, selection_key: String::new() }
    }
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn retry_policy() {
        crate::catalog::assert_stored_json::<super::RetryPolicy>(
            r#"{"max_attempts":5,"delay":{"count":2,"unit":"MINUTES"}}"#,
        );
    }
}
