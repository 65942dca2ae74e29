//! Starts, finds, stops and watches runs.

use std::sync::Arc;

use chrono::NaiveDateTime;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::Notify;

use super::events::EventBus;
use super::finish::{Outcome, report_outcome};
use super::last_runs::{LastRunIndex, LastRuns};
use super::listing::{self, RunFilter, SubjectRunFilter, check_nested_run_count};
use super::log::{self, RunLogEntry};
use super::model::{NewRun, Progress, Run, RunKind};
use super::observer::{RunEvent, RunObserver};
use super::{queries, queue, retries, subscription};
use crate::catalog::{Catalog, Conn, Tx};
use crate::data::PageRange;
use crate::error::{Error, Result};
use crate::limits::STOP_TIMEOUT;

#[derive(Clone)]
pub struct RunService {
    catalog: Catalog,
    pub(super) events: EventBus,
    /// Wakes the dispatcher of this process when a run is queued.
    pub(super) run_queued: Arc<Notify>,
    last_run_index: Arc<tokio::sync::Mutex<LastRunIndex>>,
    observer: Option<Arc<dyn RunObserver>>,
}

impl RunService {
    pub fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            events: EventBus::default(),
            run_queued: Arc::default(),
            last_run_index: Arc::default(),
            observer: None,
        }
    }

    /// Call it before the service is cloned.
    pub fn with_observer(self, observer: Arc<dyn RunObserver>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub(crate) async fn record_event(&self, tx: &mut Tx, event: RunEvent<'_>) -> Result<()> {
        match &self.observer {
            Some(observer) => observer.record_event(tx, event).await,
            None => Ok(()),
        }
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Queues a run. Fails with `AlreadyRunning` if its subject has an active run of the same kind.
    pub async fn start_run(&self, new_run: NewRun) -> Result<Arc<Run>> {
        let mut tx = self.catalog.begin().await?;
        let run = self.start_run_in_transaction(&mut tx, new_run).await?;
        tx.commit().await?;
        Ok(run)
    }

    /// Like `start_run`, but the run is queued only when `tx` commits.
    pub async fn start_run_in_transaction(&self, tx: &mut Tx, new_run: NewRun) -> Result<Arc<Run>> {
        let run = self.insert_run(tx, new_run, None).await?;
        queue::enqueue_run(tx, run.id).await?;
        let run_queued = self.run_queued.clone();
        tx.after_commit(move || run_queued.notify_one());
        Ok(run)
    }

    /// Inserts a run without queueing it.
    pub(super) async fn insert_run(&self, tx: &mut Tx, new_run: NewRun, parent_id: Option<i64>) -> Result<Arc<Run>> {
        Self::require_no_active_run(tx, new_run.kind, &new_run.subject_key).await?;
        let run = queries::insert_run(tx, new_run, parent_id).await?;
        retries::replace_pending_retries(tx, &run).await?;
        self.events.publish_state(tx, run).await
    }

    /// Records a run that failed with `message` before it could be queued.
    pub(crate) async fn insert_failed_run(&self, tx: &mut Tx, new_run: NewRun, message: &str) -> Result<Arc<Run>> {
        let run = self.insert_run(tx, new_run, None).await?;
        let outcome = Outcome::new(Err(Error::failed(message)), Progress::default());
        let failed = queries::finish_run(tx, &run, &outcome).await?;
        let failed = failed.ok_or_else(|| Error::internal("the new run has already ended"))?;
        self.record_event(tx, RunEvent::Finished(&failed)).await?;
        let failed = self.events.publish_state(tx, failed).await?;
        let reported = failed.clone();
        tx.after_commit(move || report_outcome(&reported));
        Ok(failed)
    }

    /// Keeps other transactions from starting a run of the subject or changing its schedule, until `tx` ends.
    pub(crate) async fn lock_subject(tx: &mut Tx, kind: RunKind, subject_key: &str) -> Result<()> {
        tx.lock(&format!("run {kind:?} {subject_key}")).await
    }

    /// Fails if the subject has a queued or running run of `kind`. Otherwise none can start until `tx` ends.
    pub async fn require_no_active_run(tx: &mut Tx, kind: RunKind, subject_key: &str) -> Result<()> {
        Self::lock_subject(tx, kind, subject_key).await?;
        match queries::find_active_run(tx, kind, subject_key).await? {
            Some(run) => Err(Error::AlreadyRunning { run_id: run.id }),
            None => Ok(()),
        }
    }

    pub(crate) async fn find_active_run(conn: &mut Conn, kind: RunKind, subject_key: &str) -> Result<Option<Run>> {
        queries::find_active_run(conn, kind, subject_key).await
    }

    pub async fn find_run(&self, id: i64) -> Result<Option<Arc<Run>>> {
        Ok(queries::find_run(&mut self.catalog.get_connection().await?, id).await?.map(Arc::new))
    }

    pub async fn get_run(&self, id: i64) -> Result<Arc<Run>> {
        self.find_run(id).await?.ok_or_else(|| Error::not_found("run", id))
    }

    /// Returns the subject's newest run, which may be a dry run.
    pub async fn find_latest_run(&self, kind: RunKind, subject_key: &str) -> Result<Option<Arc<Run>>> {
        Ok(self.list_runs(&RunFilter::for_subject(kind, subject_key), &PageRange::forward(None, 1)).await?.pop())
    }

    /// Returns the runs in `range`, whose keys are ids. The list is newest first.
    pub async fn list_runs(&self, filter: &RunFilter, range: &PageRange<i64>) -> Result<Vec<Arc<Run>>> {
        let runs = listing::list_runs(&mut self.catalog.get_connection().await?, filter, range).await?;
        Ok(runs.into_iter().map(Arc::new).collect())
    }

    /// As `list_runs`, but ordered by the creation time and then the id.
    pub async fn list_runs_by_creation(
        &self,
        filter: &RunFilter,
        range: &PageRange<(NaiveDateTime, i64)>,
    ) -> Result<Vec<Arc<Run>>> {
        let runs = listing::list_runs_by_creation(&mut self.catalog.get_connection().await?, filter, range).await?;
        Ok(runs.into_iter().map(Arc::new).collect())
    }

    pub async fn count_runs(&self, filter: &RunFilter) -> Result<i64> {
        listing::count_runs(&mut self.catalog.get_connection().await?, filter).await
    }

    /// As `list_runs`, with `range` applied to the runs of each of `subject_keys`.
    pub async fn list_subject_runs(
        &self,
        filter: &SubjectRunFilter,
        subject_keys: &[String],
        range: &PageRange<i64>,
    ) -> Result<Vec<Arc<Run>>> {
        let mut conn = self.catalog.get_connection().await?;
        Ok(listing::list_subject_runs(&mut conn, filter, subject_keys, range)
            .await?
            .into_iter()
            .map(Arc::new)
            .collect())
    }

    /// Returns the number of runs by subject key. Omits the subjects that have none.
    pub async fn count_subject_runs(
        &self,
        filter: &SubjectRunFilter,
        subject_keys: &[String],
    ) -> Result<Vec<(String, i64)>> {
        listing::count_subject_runs(&mut self.catalog.get_connection().await?, filter, subject_keys).await
    }

    /// Returns, for each of `subject_keys`, the newest run that is not a dry run.
    pub async fn list_latest_real_runs(&self, kind: RunKind, subject_keys: &[String]) -> Result<Vec<Arc<Run>>> {
        // Only dry runs have an owner, so the viewer is irrelevant.
        let filter = SubjectRunFilter { kind, status: None, dry_run: Some(false), viewer: String::new() };
        self.list_subject_runs(&filter, subject_keys, &PageRange::forward(None, 1)).await
    }

    /// Returns a summary of the same run for all subjects, as of this call.
    pub async fn get_last_runs(&self) -> Result<Arc<LastRuns>> {
        self.last_run_index.lock().await.refresh(&self.catalog).await
    }

    /// Omits the runs that do not exist.
    pub async fn list_runs_by_id(&self, ids: &[i64]) -> Result<Vec<Arc<Run>>> {
        let runs = queries::list_runs_by_id(&mut self.catalog.get_connection().await?, ids).await?;
        Ok(runs.into_iter().map(Arc::new).collect())
    }

    /// Returns the runs of the members of the group runs `parent_ids`, oldest first.
    pub async fn list_child_runs(&self, parent_ids: &[i64]) -> Result<Vec<Arc<Run>>> {
        let runs = queries::list_child_runs(&mut self.catalog.get_connection().await?, parent_ids).await?;
        check_nested_run_count(runs.len())?;
        Ok(runs.into_iter().map(Arc::new).collect())
    }

    /// Returns the log entries by run id. Omits the runs that have none.
    pub async fn load_logs(&self, ids: &[i64]) -> Result<Vec<(i64, Vec<RunLogEntry>)>> {
        let logs = log::load_logs(&mut self.catalog.get_connection().await?, ids).await?;
        Ok(logs.into_iter().map(|(id, log)| (id, log.into_entries())).collect())
    }

    /// Returns the JSON of `NewRun::parameters` by run id.
    pub async fn list_parameters(&self, ids: &[i64]) -> Result<Vec<(i64, String)>> {
        queries::list_parameters(&mut self.catalog.get_connection().await?, ids).await
    }

    /// Requests a stop, and waits until the run has ended on whichever node executes it. A run that has already sent
    /// its commit still succeeds. For a run that has ended, cancels its pending retry.
    pub async fn stop_run(&self, id: i64) -> Result<Arc<Run>> {
        let mut tx = self.catalog.begin().await?;
        let Some(run) = queries::request_stop(&mut tx, id).await? else {
            let run = retries::cancel_retry(self, &mut tx, id, "stopRun was called").await?;
            let run = run.ok_or_else(|| Error::NotRunning(format!("Run {id} has already ended.")))?;
            tx.commit().await?;
            return Ok(Arc::new(run));
        };
        if run.is_finished() {
            self.record_event(&mut tx, RunEvent::Finished(&run)).await?;
        }
        self.events.publish_state(&mut tx, run).await?;
        tx.commit().await?;
        tokio::time::timeout(STOP_TIMEOUT, self.wait_for_run(id)).await.map_err(|_| {
            Error::unavailable(format!(
                "Run {id} has not ended within {} s. The stop request is stored, and takes effect when a worker node \
                 responds.",
                STOP_TIMEOUT.as_secs()
            ))
        })?
    }

    /// Returns the run's final state.
    pub async fn wait_for_run(&self, id: i64) -> Result<Arc<Run>> {
        let last_state = self.follow_run(id).fold(None, async |_, state| Some(state)).await;
        last_state.unwrap_or_else(|| Err(Error::not_found("run", id)))
    }

    /// Streams the run's current state and then its changes. The stream ends after the final state.
    pub fn follow_run(&self, id: i64) -> BoxStream<'static, Result<Arc<Run>>> {
        let mut states = self.watch_runs(RunFilter { id: Some(id), ..RunFilter::default() }, true);
        Box::pin(async_stream::try_stream! {
            while let Some(run) = states.next().await {
                let run = run?;
                let is_finished = run.is_finished();
                yield run;
                if is_finished {
                    break;
                }
            }
        })
    }

    /// Streams the changes of the runs that match `filter`, from this call on. With `starts_with_latest`, the current
    /// state of the newest such run comes first. The states of one run arrive in order. A slow consumer skips
    /// intermediate states, but receives each final state exactly once.
    pub fn watch_runs(&self, filter: RunFilter, starts_with_latest: bool) -> BoxStream<'static, Result<Arc<Run>>> {
        subscription::subscribe(self.catalog.clone(), self.events.clone(), filter, starts_with_latest)
    }
}
