//! The timeout and the retries that a run's definition asks for.

use std::time::Duration;

use super::model::Run;
use crate::limits::MAX_RETRY_BACKOFF;

/// The default has no timeout and no retries.
#[derive(Clone, Debug, Default)]
pub struct RunPolicy {
    /// Counted from the start of the run's first attempt.
    pub timeout: Option<Duration>,
    /// None if the run must not be retried.
    pub backoff: Option<Backoff>,
    /// See `NewRun::selection_key`. A scheduled run does not know its key until it has loaded its definition.
    pub selection_key: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The number of runs, including the first.
    pub max_attempts: i32,
    pub first_delay: Duration,
}

impl RunPolicy {
    /// Returns the delay between the end of `run` and its retry, or None if it has no retry.
    pub(super) fn get_retry_delay(&self, run: &Run) -> Option<Duration> {
        self.backoff?.get_delay(run.retry_count)
    }
}

impl Backoff {
    /// `retry_count` is the number of retries so far.
    fn get_delay(self, retry_count: i32) -> Option<Duration> {
        let delay = self.first_delay.saturating_mul(2u32.saturating_pow(retry_count.unsigned_abs()));
        (retry_count + 1 < self.max_attempts).then(|| delay.min(MAX_RETRY_BACKOFF).max(self.first_delay))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_delay_seconds(max_attempts: i32, first_delay_seconds: u64) -> Vec<u64> {
        let backoff = Backoff { max_attempts, first_delay: Duration::from_secs(first_delay_seconds) };
        (0..).map_while(|retry_count| Some(backoff.get_delay(retry_count)?.as_secs())).collect()
    }

    #[test]
    fn the_delay_doubles_up_to_its_limit() {
        assert!(list_delay_seconds(1, 30).is_empty());
        assert_eq!(list_delay_seconds(3, 30), [30, 60]);
        assert_eq!(list_delay_seconds(5, 1_000), [1_000, 2_000, 3_600, 3_600]);
        assert_eq!(list_delay_seconds(3, 7_200), [7_200, 7_200]);
        assert_eq!(list_delay_seconds(100, 30).last(), Some(&3_600));
    }
}
