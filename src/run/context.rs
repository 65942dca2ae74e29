//! The interface between the worker and the jobs: the `Job` trait, and the `RunContext` that a job receives.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::log::{self, RunLog};
use super::model::{CommitStatus, NewRun, Progress, Run};
use super::policy::RunPolicy;
use super::queries;
use super::service::RunService;
use crate::auth::Scopes;
use crate::catalog::Tx;
use crate::connector::WaitRegistry;
use crate::error::{Error, Result};

/// The highest percentage that a run shows before it has succeeded.
const MAX_UNFINISHED_PERCENT: f64 = 99.9;

/// The implementation of one `RunKind`.
#[async_trait]
pub trait Job: Send + Sync {
    /// Executes one attempt. The worker never cancels this future: wrap everything except the commit in
    /// `RunContext::run_until_stopped`, and return only after the data stores have released their locks.
    async fn run(&self, cx: &RunContext) -> Result<()>;

    /// Resolves the state that earlier attempts left, after `run` failed or was stopped, and after a crash. If their
    /// commit succeeded, it completes the remaining steps. Otherwise it cleans up, and ensures that they can no longer
    /// commit. It must be idempotent. If it fails, the run fails, and the subject's next run must recover first.
    async fn recover(&self, cx: &RunContext) -> Result<Recovery>;

    /// Returns the timeout and the retries of `run` under the current definition of its subject. A job that allows
    /// retries must not repeat, in `run`, what `RunContext::list_resumed_runs` have committed.
    async fn load_policy(&self, _run: &Run) -> Result<RunPolicy> {
        Ok(RunPolicy::default())
    }

    /// Deletes the run's data outside the catalog. Called before the run is purged; an error postpones the purge.
    async fn purge_run_data(&self, _run: &Run) -> Result<()> {
        Ok(())
    }

    /// Called every few seconds on every worker node.
    async fn run_maintenance(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recovery {
    /// An earlier attempt committed, so the run has succeeded.
    Committed,
    /// No attempt committed, and none can any more.
    CleanedUp,
}

/// The part of the worker that a context needs to execute child runs.
pub(super) trait RunExecutor: Send + Sync {
    /// Claims the run and takes it to its final state. A run that a crash interrupted is recovered, and is executed
    /// again only if `may_retry`. Returns an error only if the run could not be claimed.
    fn execute_run<'a>(&'a self, id: i64, stop: &'a CancellationToken, may_retry: bool) -> BoxFuture<'a, Result<()>>;
}

/// One attempt at a run. Cloning is cheap.
#[derive(Clone)]
pub struct RunContext {
    /// The run's state when this attempt claimed it.
    pub run: Arc<Run>,
    /// Whether `Job::run` is being called again, because a table changed after this attempt had planned its work.
    pub is_replanned: bool,
    pub(super) runs: RunService,
    pub(super) executor: Arc<dyn RunExecutor>,
    pub(super) waits: WaitRegistry,
    pub(super) stop: CancellationToken,
    pub(super) shared: Arc<AttemptState>,
}

/// The mutable state of an attempt.
#[derive(Default)]
pub(super) struct AttemptState {
    pub progress: Mutex<Progress>,
    pub log: Mutex<RunLog>,
    /// `RunLog::get_total_count` of the stored log.
    pub saved_log_count: AtomicU64,
    /// Follows the run's error message, if it fails.
    pub failure_note: Mutex<Option<String>>,
}

impl RunContext {
    /// Adds an entry to the run's log, which is saved with the progress. `message` must contain no row value and no
    /// secret.
    pub fn log(&self, message: impl Into<String>) {
        self.shared.log.lock().push(message.into());
    }

    pub(super) fn has_unsaved_log(&self) -> bool {
        self.shared.log.lock().get_total_count() > self.shared.saved_log_count.load(Ordering::Relaxed)
    }

    pub fn set_commit_status(&self, status: CommitStatus) {
        self.shared.progress.lock().commit_status = Some(status);
    }

    /// Sets sentences that follow the error message if the run fails, whatever the cause.
    pub fn set_failure_note(&self, note: String) {
        *self.shared.failure_note.lock() = Some(note);
    }

    /// Returns the failed runs whose work this retry completes, oldest first. Empty for any other run.
    pub async fn list_resumed_runs(&self) -> Result<Vec<Run>> {
        if self.run.original_run_id.is_none() {
            return Ok(Vec::new());
        }
        queries::list_resumed_runs(&mut self.runs.catalog().get_connection().await?, &self.run).await
    }

    /// Changes the progress in memory; the worker saves and publishes it several times a second. The phase and the
    /// percentage never decrease, and the percentage stays below 100 until the run has succeeded.
    pub fn update_progress(&self, update: impl FnOnce(&mut Progress)) {
        let mut progress = self.shared.progress.lock();
        let old_phase = progress.phase;
        let old_percent = progress.percent;
        update(&mut progress);
        progress.phase = progress.phase.max(old_phase);
        if let Some(phase) = progress.phase.filter(|phase| Some(*phase) != old_phase) {
            self.log(phase.get_log_message());
        }
        progress.percent = match progress.percent {
            Some(percent) if percent.is_finite() => {
                Some(percent.clamp(0.0, MAX_UNFINISHED_PERCENT).max(old_percent.unwrap_or(0.0)))
            }
            _ => old_percent,
        };
    }

    pub fn get_progress(&self) -> Progress {
        Progress { waiting_for: self.waits.get_oldest(), ..self.shared.progress.lock().clone() }
    }

    /// Cancels `work` and returns `Error::Stopped` as soon as the run is stopped or taken over.
    pub async fn run_until_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or(Err(Error::Stopped))
    }

    /// Returns `Error::Stopped` if the run was stopped or taken over. For long loops without an await point.
    pub fn check_stop(&self) -> Result<()> {
        if self.stop.is_cancelled() { Err(Error::Stopped) } else { Ok(()) }
    }

    /// Fencing: returns `Error::Stopped` if another attempt has taken the run over, and otherwise blocks takeovers
    /// until `tx` ends. Also saves the progress, so that the counts survive a crash right after `tx` commits.
    pub async fn fence_and_save_progress(&self, tx: &mut Tx) -> Result<()> {
        let run = queries::save_progress(tx, &self.run, &self.get_progress()).await?;
        self.runs.events.publish_state(tx, run.ok_or(Error::Stopped)?).await?;
        if self.has_unsaved_log() {
            let run_log = self.shared.log.lock().clone();
            log::save_log(tx, self.run.id, &run_log).await?;
            let shared = self.shared.clone();
            tx.after_commit(move || _ = shared.saved_log_count.fetch_max(run_log.get_total_count(), Ordering::Relaxed));
        }
        Ok(())
    }

    /// Calls `fence_and_save_progress` in a transaction of its own.
    pub async fn save_progress(&self) -> Result<()> {
        let mut tx = self.runs.catalog().begin_unsynced().await?;
        self.fence_and_save_progress(&mut tx).await?;
        tx.commit().await
    }

    /// Adds the scopes of the definition that this attempt uses to `Run::row_scopes`. Call it before any row value is
    /// stored. No scope is removed, since an earlier attempt may have stored values.
    pub async fn add_row_scopes(&self, scopes: Scopes) -> Result<()> {
        let scopes: Scopes = scopes.iter().chain(self.run.row_scopes.iter()).collect();
        if scopes == *self.run.row_scopes {
            return Ok(());
        }
        let mut tx = self.runs.catalog().begin().await?;
        let run = queries::save_row_scopes(&mut tx, &self.run, &scopes).await?;
        self.runs.events.publish_state(&mut tx, run.ok_or(Error::Stopped)?).await?;
        tx.commit().await
    }

    /// Executes `new_run` as a child of this run, and returns its final state. Stopping this run stops the child.
    pub async fn run_child(&self, new_run: NewRun) -> Result<Arc<Run>> {
        let mut tx = self.runs.catalog().begin().await?;
        self.fence_and_save_progress(&mut tx).await?;
        let child = self.runs.insert_run(&mut tx, new_run, Some(self.run.id)).await?;
        tx.commit().await?;
        self.log(format!("Started run {} of {}.", child.id, child.subject));
        self.executor.execute_run(child.id, &self.stop, false).await?;
        self.runs.get_run(child.id).await
    }
}
