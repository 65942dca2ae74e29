//! The tasks that accompany an attempt. They are separate from the job's, so that a job that blocks its thread delays
//! none of them.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio_util::task::AbortOnDropHandle;

use super::context::RunContext;
use super::log::format_duration;
use super::worker::Worker;
use crate::data::DateTime;
use crate::error::Error;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// The shortest timeout that a definition can have.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const RESUBSCRIBE_DELAY: Duration = Duration::from_millis(500);

/// Dropping it aborts the tasks.
pub(super) struct Watchers {
    /// Set once the run has exceeded this timeout.
    exceeded_timeout: Arc<OnceLock<Duration>>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl Watchers {
    pub fn spawn(worker: &Worker, cx: &RunContext) -> Self {
        let exceeded_timeout = Arc::new(OnceLock::new());
        let tasks = [
            tokio::spawn(save_progress_periodically(cx.clone())),
            tokio::spawn(watch_for_stop(cx.clone())),
            tokio::spawn(watch_for_timeout(worker.clone(), cx.clone(), exceeded_timeout.clone())),
        ];
        Self { exceeded_timeout, _tasks: tasks.map(AbortOnDropHandle::new) }
    }

    /// Returns the error that the run reports if its job has returned `error`.
    pub fn attribute_to_timeout(&self, error: Error) -> Error {
        let Some(timeout) = self.exceeded_timeout.get() else { return error };
        let message = format!("The run exceeded its timeout of {}.", format_duration(*timeout));
        match error {
            Error::Stopped => Error::failed(message),
            other => other.with_context(message),
        }
    }
}

/// A wait in a data store, from the time that it was first sampled.
struct Wait {
    description: String,
    started_at: Instant,
}

/// Also logs the waits that last long enough to be sampled.
async fn save_progress_periodically(cx: RunContext) {
    let mut saved = cx.get_progress();
    let mut current_wait: Option<Wait> = None;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let progress = cx.get_progress();
        if let Some(wait) = current_wait.take_if(|wait| progress.waiting_for.as_ref() != Some(&wait.description)) {
            cx.log(format!("Waited {} for {}.", format_duration(wait.started_at.elapsed()), wait.description));
        }
        if let (None, Some(description)) = (&current_wait, &progress.waiting_for) {
            cx.log(format!("Waiting for {description}."));
            current_wait = Some(Wait { description: description.clone(), started_at: Instant::now() });
        }
        if (progress != saved || cx.has_unsaved_log()) && cx.save_progress().await.is_ok() {
            saved = progress;
        }
    }
}

/// Cancels the attempt when a stop is requested or another attempt claims the run.
async fn watch_for_stop(cx: RunContext) {
    loop {
        let mut states = cx.runs.follow_run(cx.run.id);
        while let Some(Ok(run)) = states.next().await {
            if run.stop_requested || run.attempt != cx.run.attempt {
                cx.stop.cancel();
                return;
            }
        }
        tokio::time::sleep(RESUBSCRIBE_DELAY).await;
    }
}

async fn watch_for_timeout(worker: Worker, cx: RunContext, exceeded_timeout: Arc<OnceLock<Duration>>) {
    // A run that ends sooner needs no policy, which saves catalog statements.
    tokio::time::sleep(MIN_TIMEOUT).await;
    let Some(timeout) = worker.load_policy(&cx.run).await.timeout else { return };
    let elapsed = (DateTime::now().0 - cx.run.get_start_time().0).to_std().unwrap_or_default();
    tokio::time::sleep(timeout.saturating_sub(elapsed)).await;
    if !cx.stop.is_cancelled() {
        exceeded_timeout.get_or_init(|| timeout);
        cx.stop.cancel();
    }
}
