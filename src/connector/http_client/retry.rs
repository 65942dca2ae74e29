//! When a request is repeated, and when it may be sent.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::StatusCode;
use tokio::time::{Instant, sleep_until};

use super::message::{RequestError, Response};
use crate::limits::{HTTP_RETRY_TIMEOUT, MAX_THROTTLED_ATTEMPTS};

/// For a response with status 429 and without `Retry-After`.
const DEFAULT_THROTTLE_DELAY: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub enum RetryPolicy {
    Never,
    /// For a request that must not take effect twice: it is repeated only after status 429.
    WhenThrottled,
    /// For an idempotent request: it is also repeated up to `max_retries` times after status 408 or 5xx, a timeout or a
    /// lost connection. The delay doubles each time, unless the response has `Retry-After`.
    WhenUnavailable {
        max_retries: u32,
        first_delay: Duration,
    },
}

/// The attempts at one request.
pub(super) struct Attempts {
    policy: RetryPolicy,
    started_at: Instant,
    throttled_count: u32,
    failed_count: u32,
}

impl Attempts {
    pub fn new(policy: RetryPolicy) -> Self {
        Self { policy, started_at: Instant::now(), throttled_count: 0, failed_count: 0 }
    }

    /// Counts `outcome`, and returns the delay before the next attempt. None if `outcome` is final.
    pub fn get_next_delay(&mut self, outcome: &Result<Response, RequestError>) -> Option<Duration> {
        let response = outcome.as_ref().ok();
        let is_throttled = response.is_some_and(|response| response.status == StatusCode::TOO_MANY_REQUESTS);
        let is_transient = outcome.as_ref().map_or_else(RequestError::is_retryable, Response::is_transient_failure);
        let retry_count = self.throttled_count + self.failed_count;
        self.throttled_count += u32::from(is_throttled);
        self.failed_count += u32::from(!is_throttled);
        let default_delay = match self.policy {
            _ if !is_transient || self.throttled_count >= MAX_THROTTLED_ATTEMPTS => return None,
            RetryPolicy::WhenThrottled if is_throttled => DEFAULT_THROTTLE_DELAY,
            RetryPolicy::WhenUnavailable { max_retries, first_delay } if self.failed_count <= max_retries => {
                first_delay.saturating_mul(2_u32.saturating_pow(retry_count)).min(MAX_BACKOFF.max(first_delay))
            }
            _ => return None,
        };
        let delay = response.and_then(Response::get_retry_after).unwrap_or(default_delay);
        (self.started_at.elapsed().saturating_add(delay) <= HTTP_RETRY_TIMEOUT).then_some(delay)
    }
}

/// Spaces the requests of one client, across all its users.
pub(super) struct Pacer {
    interval: Duration,
    next_request_at: Mutex<Instant>,
}

impl Pacer {
    pub fn new(interval: Duration) -> Self {
        Self { interval, next_request_at: Mutex::new(Instant::now()) }
    }

    pub async fn wait_for_turn(&self) {
        loop {
            let next_request_at = {
                let mut next_request_at = self.next_request_at.lock();
                let now = Instant::now();
                if *next_request_at <= now {
                    *next_request_at = now + self.interval;
                    return;
                }
                *next_request_at
            };
            sleep_until(next_request_at).await;
        }
    }

    /// A server that throttles one request would throttle the concurrent ones too.
    pub fn pause_for(&self, delay: Duration) {
        let mut next_request_at = self.next_request_at.lock();
        *next_request_at = (*next_request_at).max(Instant::now() + delay);
    }
}

#[cfg(test)]
mod tests {
    use reqwest::header::{HeaderMap, HeaderValue, RETRY_AFTER};

    use super::*;

    fn list_delays(policy: RetryPolicy, status: u16, retry_after: Option<&'static str>) -> Vec<u64> {
        let headers = HeaderMap::from_iter(retry_after.map(|text| (RETRY_AFTER, HeaderValue::from_static(text))));
        let outcome = Ok(Response { status: StatusCode::from_u16(status).unwrap(), headers, body: Default::default() });
        let mut attempts = Attempts::new(policy);
        std::iter::from_fn(|| attempts.get_next_delay(&outcome)).map(|delay| delay.as_secs()).collect()
    }

    #[test]
    fn delays_follow_the_policy_and_retry_after() {
        let idempotent = RetryPolicy::WhenUnavailable { max_retries: 3, first_delay: Duration::from_secs(1) };
        assert_eq!(list_delays(idempotent, 503, None), [1, 2, 4]);
        assert_eq!(list_delays(idempotent, 503, Some("7")), [7, 7, 7]);
        assert_eq!(list_delays(idempotent, 429, Some("Sun, 06 Nov 1994 08:49:37 GMT")), [0; 19]);
        assert_eq!(list_delays(RetryPolicy::WhenThrottled, 429, None), [5; 19]);
        assert!(list_delays(idempotent, 429, Some("86400")).is_empty());
        assert!(list_delays(idempotent, 404, None).is_empty());
        assert!(list_delays(RetryPolicy::WhenThrottled, 503, None).is_empty());
        assert!(list_delays(RetryPolicy::Never, 429, None).is_empty());
    }
}
