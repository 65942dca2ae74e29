//! Enforces the read timeout of one transaction. It also reports a run's waits, and names the data store in an outage.
//!
//! The client libraries do not expose their sockets. But incoming bytes wake the future that waits for them, so a
//! wake-up counts as activity.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::task::AtomicWaker;
use futures::{StreamExt, TryStreamExt};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::connector::limiter::CHECK_INTERVAL;
use crate::connector::{ConnectionLimiter, WaitRegistry};
use crate::data::BatchStream;
use crate::error::{Error, Result};

/// How long a database may take to cancel a statement and roll back, before its connection is dropped.
pub(super) const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// Clones share their state.
#[derive(Clone)]
pub struct Monitor(Arc<State>);

struct State {
    limiter: Arc<ConnectionLimiter>,
    waits: Option<WaitRegistry>,
    is_input_pending: AtomicBool,
    has_input_failed: AtomicBool,
    has_timed_out: AtomicBool,
}

/// Distinguishes the wake-ups of one future from those of others in the same task.
#[derive(Default)]
struct ActivityWaker {
    was_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for ActivityWaker {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Relaxed);
        self.task.wake();
    }
}

impl Monitor {
    pub fn new(limiter: Arc<ConnectionLimiter>) -> Self {
        Self(Arc::new(State {
            limiter,
            waits: WaitRegistry::get_current(),
            is_input_pending: AtomicBool::new(false),
            has_input_failed: AtomicBool::new(false),
            has_timed_out: AtomicBool::new(false),
        }))
    }

    /// Drops `operation` and fails once the database has sent nothing for the read timeout.
    pub fn watch<T>(&self, operation: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        self.watch_as("a response from", operation)
    }

    /// Like `watch`. The run reports `wait_description`, such as `a lock in`, followed by the data store.
    pub async fn watch_as<T>(&self, wait_description: &str, operation: impl Future<Output = Result<T>>) -> Result<T> {
        let State { limiter, waits, is_input_pending, has_input_failed, has_timed_out } = &*self.0;
        let activity = Arc::new(ActivityWaker::default());
        let waker = Waker::from(activity.clone());
        let mut operation = pin!(operation);
        let mut operation = poll_fn(|cx| {
            activity.task.register(cx.waker());
            operation.as_mut().poll(&mut Context::from_waker(&waker))
        });
        // Intervals are summed, so that time in which this process was blocked or suspended does not count.
        let mut idle_time = Duration::ZERO;
        let mut wait_guard = None;
        while !has_timed_out.load(Relaxed) {
            match timeout(CHECK_INTERVAL, &mut operation).await {
                Ok(Err(error)) if !has_input_failed.swap(false, Relaxed) => return Err(limiter.add_store_name(error)),
                Ok(result) => return result,
                Err(_) if activity.was_woken.swap(false, Relaxed) || is_input_pending.load(Relaxed) => {
                    idle_time = Duration::ZERO;
                    wait_guard = None;
                }
                Err(_) => {
                    idle_time += CHECK_INTERVAL;
                    has_timed_out.store(idle_time >= limiter.limits.read_timeout, Relaxed);
                    if let Some(waits) = waits {
                        wait_guard.get_or_insert_with(|| {
                            waits.register(format!("{wait_description} {}", limiter.describe_store()))
                        });
                    }
                }
            }
        }
        Err(limiter.add_store_name(Error::unavailable(format!(
            "The database sent nothing for {} s. If a statement needs longer, raise readTimeoutSeconds.",
            limiter.limits.read_timeout.as_secs_f64()
        ))))
    }

    /// Waits for the task that rolls the transaction back, unless the database is stalled or the run must stop.
    pub async fn wait_for_release(&self, release: JoinHandle<()>) {
        let release = timeout(RELEASE_TIMEOUT, release);
        match &self.0.waits {
            _ if self.0.has_timed_out.load(Relaxed) => {}
            Some(waits) => tokio::select! {
                _ = release => {}
                () = waits.wait_for_stop_deadline() => {}
            },
            None => drop(release.await),
        }
    }

    /// For rows that the database sends. Time in which the consumer does not ask for the next batch does not count.
    pub fn watch_output<'a>(&self, mut rows: BatchStream<'a>) -> BatchStream<'a> {
        let monitor = self.clone();
        Box::pin(async_stream::try_stream! {
            while let Some(batch) = monitor.watch(rows.try_next()).await? {
                yield batch;
            }
        })
    }

    /// For rows that are sent to the database. Waiting for them does not count toward the timeout, and their errors
    /// are not attributed to this data store.
    pub fn exempt_input<'a>(&self, mut rows: BatchStream<'a>) -> BatchStream<'a> {
        let input = InputGuard(self.0.clone());
        Box::pin(futures::stream::poll_fn(move |cx| {
            let next = rows.poll_next_unpin(cx);
            input.record_poll(next.is_pending(), matches!(next, Poll::Ready(Some(Err(_)))));
            next
        }))
    }
}

struct InputGuard(Arc<State>);

impl InputGuard {
    fn record_poll(&self, is_pending: bool, has_failed: bool) {
        self.0.is_input_pending.store(is_pending, Relaxed);
        self.0.has_input_failed.store(has_failed, Relaxed);
    }
}

impl Drop for InputGuard {
    fn drop(&mut self) {
        self.0.is_input_pending.store(false, Relaxed);
    }
}
