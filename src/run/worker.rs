//! Executes one run, from its claim to its final state.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::context::{AttemptState, Job, Recovery, RunContext, RunExecutor};
use super::events::Event;
use super::finish::{Outcome, save_outcome};
use super::log::{self, RunLog, format_duration};
use super::model::{CommitStatus, Progress, Run, RunKind, RunStatus};
use super::policy::RunPolicy;
use super::queries;
use super::service::RunService;
use super::watchers::Watchers;
use crate::connector::WaitRegistry;
use crate::error::{Error, Result};
use crate::limits::MAX_RUN_ATTEMPTS;

const MAX_REPLANS: usize = 5;
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Worker {
    pub runs: RunService,
    pub jobs: Arc<HashMap<RunKind, Arc<dyn Job>>>,
}

impl RunExecutor for Worker {
    fn execute_run<'a>(&'a self, id: i64, stop: &'a CancellationToken, may_retry: bool) -> BoxFuture<'a, Result<()>> {
        let execution = async move {
            let Some((run, run_log)) = self.claim_run(id).await? else { return Ok(()) };
            tracing::info!(kind = ?*run.kind, subject = run.subject, attempt = run.attempt, "run began");
            let cx = self.create_context(run, run_log, stop.child_token());
            cx.log(describe_start(&cx.run));
            let watchers = Watchers::spawn(self, &cx);
            let result = cx.waits.collect_from(self.run_attempt(&cx, may_retry)).await;
            let result = result.map_err(|error| watchers.attribute_to_timeout(error));
            drop(watchers);
            self.finish_run(&cx, result, stop.is_cancelled()).await;
            Ok(())
        };
        execution.instrument(tracing::info_span!("run", run_id = id)).boxed()
    }
}

impl Worker {
    /// Returns None if the run has already ended.
    async fn claim_run(&self, id: i64) -> Result<Option<(Arc<Run>, RunLog)>> {
        let mut tx = self.runs.catalog().begin().await?;
        let Some(run) = queries::claim_run(&mut tx, id).await? else { return Ok(None) };
        let run_log = if run.attempt > 1 { log::load_log(&mut tx, id).await? } else { RunLog::default() };
        let run = self.runs.events.publish_state(&mut tx, run).await?;
        tx.commit().await?;
        Ok(Some((run, run_log)))
    }

    fn create_context(&self, run: Arc<Run>, run_log: RunLog, stop: CancellationToken) -> RunContext {
        let progress = Mutex::new(run.progress.0.clone());
        RunContext {
            shared: Arc::new(AttemptState { progress, log: Mutex::new(run_log), ..AttemptState::default() }),
            run,
            is_replanned: false,
            runs: self.runs.clone(),
            executor: Arc::new(self.clone()),
            waits: WaitRegistry::new(stop.clone()),
            stop,
        }
    }

    /// Recovers from an interrupted attempt, runs the job, and recovers again if the job fails.
    async fn run_attempt(&self, cx: &RunContext, may_retry: bool) -> Result<()> {
        let job = self.jobs.get(&cx.run.kind).ok_or_else(|| Error::internal("no job for this kind of run"))?;
        if cx.run.attempt > 1 {
            self.finish_child_runs(cx).await?;
            if catch_panic(job.recover(cx)).await? == Recovery::Committed {
                return Ok(());
            }
            record_rollback(cx);
            if cx.run.stop_requested {
                return Err(Error::Stopped);
            }
            if !may_retry || cx.run.attempt > MAX_RUN_ATTEMPTS {
                return Err(build_interruption_error(cx.run.attempt - 1));
            }
            *cx.shared.progress.lock() = Progress::default();
        }
        let Err(error) = catch_panic(run_with_replanning(&**job, cx)).await else { return Ok(()) };
        // Fencing: after a takeover, the new attempt does the recovery.
        retry_catalog_write(|| cx.save_progress()).await?;
        retry_catalog_write(|| self.finish_child_runs(cx)).await?;
        match catch_panic(job.recover(cx)).await {
            Ok(Recovery::Committed) => Ok(()),
            Ok(Recovery::CleanedUp) => {
                record_rollback(cx);
                Err(error)
            }
            Err(recovery_error) => {
                tracing::warn!(error = %recovery_error, "cannot recover the run yet");
                Err(error)
            }
        }
    }

    /// Child runs are not queued, so only their parent can end them. A child may exist even though its insert
    /// returned an error, if the reply to the commit was lost.
    async fn finish_child_runs(&self, cx: &RunContext) -> Result<()> {
        let active_runs = queries::list_active_runs(&mut self.runs.catalog().get_connection().await?).await?;
        for child in active_runs.iter().filter(|run| run.parent_id == Some(cx.run.id)) {
            if child.is_claimed() {
                self.execute_run(child.id, &cx.stop, false).await?;
            } else {
                self.runs.stop_run(child.id).await?;
            }
        }
        Ok(())
    }

    /// `is_shutting_down` applies only to a run that is not a member of a group.
    async fn finish_run(&self, cx: &RunContext, result: Result<()>, is_shutting_down: bool) {
        let mut outcome = Outcome::new(result, cx.get_progress());
        let failure_note = cx.shared.failure_note.lock().take();
        match (&mut outcome.error_message, failure_note) {
            (Some(message), Some(note)) => *message = format!("{message} {note}"),
            (None, Some(note)) if outcome.status == RunStatus::Stopped => cx.log(note),
            _ => {}
        }
        let is_transient = match &outcome.error {
            Some(error) => error.is_retryable(),
            None => outcome.status == RunStatus::Stopped && is_shutting_down,
        };
        // A member is retried with its group.
        let is_retryable = is_transient && !cx.run.dry_run && cx.run.parent_id.is_none();
        let policy = if is_retryable { self.load_policy(&cx.run).await } else { RunPolicy::default() };
        if retry_catalog_write(|| save_outcome(cx, &outcome, &policy)).await.is_err() {
            let _ = retry_catalog_write(|| self.republish_state(&cx.run)).await;
            tracing::info!("run was taken over, or has already ended");
        }
    }

    /// Waits through an outage of the catalog. A definition that cannot be loaded has the default policy.
    pub(super) async fn load_policy(&self, run: &Run) -> RunPolicy {
        let Some(job) = self.jobs.get(&run.kind) else { return RunPolicy::default() };
        loop {
            match job.load_policy(run).await {
                Ok(policy) => return policy,
                Err(error) if error.is_retryable() => tokio::time::sleep(RETRY_DELAY).await,
                Err(error) => {
                    tracing::warn!(%error, run_id = run.id, "cannot load the run's timeout and retry policy");
                    return RunPolicy::default();
                }
            }
        }
    }

    /// If the reply to a successful commit of the final state was lost, this node's subscribers got no event for it.
    async fn republish_state(&self, run: &Run) -> Result<()> {
        if let Some(current) = self.runs.find_run(run.id).await?
            && current.attempt == run.attempt
        {
            self.runs.events.send(Event::Changed(current));
        }
        Ok(())
    }
}

fn describe_start(run: &Run) -> String {
    if run.attempt > 1 {
        return format!("Attempt {} took the run over, because its server went down.", run.attempt);
    }
    let queue_time = format_duration((run.get_start_time().to_naive() - run.created_at).to_std().unwrap_or_default());
    match run.retry_of_id {
        Some(failed_id) => format!("Started as a retry of run {failed_id}, after {queue_time} in the queue."),
        None => format!("Started after {queue_time} in the queue."),
    }
}

/// A run that is interrupted repeatedly may itself be the cause, so only a single interruption is an outage.
fn build_interruption_error(interruption_count: i32) -> Error {
    match interruption_count {
        1 => Error::unavailable("The run was interrupted: its server went down."),
        _ => Error::failed(format!("The run was interrupted {interruption_count} times: its server went down.")),
    }
}

/// Records that no attempt has committed, unless the job knows more.
fn record_rollback(cx: &RunContext) {
    cx.shared.progress.lock().commit_status.get_or_insert(CommitStatus::NotCommitted);
}

/// A job returns `TableChanged` if the lock that it waited for was held by a change of that table's schema. It has
/// read no rows at that point, so it can start again.
async fn run_with_replanning(job: &dyn Job, cx: &RunContext) -> Result<()> {
    let mut outcome = job.run(cx).await;
    for _ in 0..MAX_REPLANS {
        let Err(Error::TableChanged(_)) = outcome else { break };
        cx.log("Planning again, because a table has changed.");
        cx.update_progress(|progress| progress.warnings.clear());
        outcome = job.run(&RunContext { is_replanned: true, ..cx.clone() }).await;
    }
    outcome
}

async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(Error::internal("a job panicked")))
}

/// Retries `write` through an outage of the catalog or a full disk. The only error is `Error::Stopped`.
async fn retry_catalog_write<F: Future<Output = Result<()>>>(write: impl Fn() -> F) -> Result<()> {
    loop {
        match write().await {
            result @ (Ok(()) | Err(Error::Stopped)) => return result,
            Err(error) => tracing::warn!(%error, "cannot store the run's state; retrying"),
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
