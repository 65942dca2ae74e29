//! Hands queued runs to the worker: through Graphile Worker on PostgreSQL, and directly on SQLite.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::future::BoxFuture;
use graphile_worker::{IntoTaskHandlerResult, TaskHandler, WorkerContext, WorkerOptions};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::context::{Job, RunExecutor};
use super::maintenance::run_maintenance_loop;
use super::model::{Run, RunKind};
use super::node::Node;
use super::queries;
use super::queue::{self, QUEUE_SCHEMA};
use super::queue_database::{QueueDatabase, QueueHealth};
use super::retries::run_retry_loop;
use super::service::RunService;
use super::worker::Worker;
use crate::catalog::{Catalog, CatalogLocation};
use crate::connector::Endpoint;
use crate::error::{Error, Result};
use crate::limits::STOP_TIMEOUT;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Other nodes take over the runs of a node that has sent no heartbeat for this long.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(6);
const QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(500);
const REQUEUE_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long the server's start waits for the recovery of orphaned runs, which then continues in the background.
const STARTUP_RECOVERY_TIMEOUT: Duration = Duration::from_secs(3);

pub struct DispatcherOptions {
    /// The number of runs that this node executes at once. With 0 it only serves the API.
    pub concurrent_runs: usize,
    /// How long a finished run is kept.
    pub run_retention: Duration,
}

/// Owns the background tasks of this node.
#[derive(Clone)]
pub struct Dispatcher {
    worker: Worker,
    concurrent_runs: usize,
    shutdown: CancellationToken,
    tasks: TaskTracker,
    queue_health: Arc<QueueHealth>,
    /// The runs that this node is executing. A run that it takes over from itself is listed twice.
    active_run_ids: Arc<Mutex<Vec<i64>>>,
}

// Graphile Worker requires `Debug` of an extension.
impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Dispatcher")
    }
}

impl Dispatcher {
    pub async fn start(
        runs: &RunService,
        node: &Node,
        jobs: HashMap<RunKind, Arc<dyn Job>>,
        options: DispatcherOptions,
    ) -> Result<Self> {
        let dispatcher = Self {
            worker: Worker { runs: runs.clone(), jobs: Arc::new(jobs) },
            concurrent_runs: options.concurrent_runs,
            shutdown: CancellationToken::new(),
            tasks: TaskTracker::new(),
            queue_health: Arc::default(),
            active_run_ids: Arc::default(),
        };
        match runs.catalog().location() {
            CatalogLocation::Postgres(endpoint) => {
                // An API node needs this too, since it creates the schema of the queue.
                let queue_worker = dispatcher.create_queue_worker(endpoint).await?;
                if dispatcher.executes_runs() {
                    dispatcher.tasks.spawn(dispatcher.clone().supervise_queue_worker(queue_worker, endpoint.clone()));
                }
            }
            CatalogLocation::Sqlite(_) if dispatcher.executes_runs() => {
                dispatcher.tasks.spawn(dispatcher.clone().dispatch_locally());
            }
            CatalogLocation::Sqlite(_) => {
                return Err(Error::invalid_input(
                    "--role api requires --database-url: runs need a worker node, and a SQLite catalog cannot be shared.",
                ));
            }
        }
        if dispatcher.executes_runs() {
            dispatcher.recover_orphaned_runs(&node.orphaned_run_ids).await?;
        }
        dispatcher.spawn_worker_task(Box::pin(run_maintenance_loop(dispatcher.worker.clone(), options.run_retention)));
        dispatcher.spawn_worker_task(Box::pin(run_retry_loop(dispatcher.worker.clone())));
        Ok(dispatcher)
    }

    pub fn get_queue_health(&self) -> Arc<QueueHealth> {
        self.queue_health.clone()
    }

    /// Stops this node's runs, and waits until they have ended. A run that exceeds `STOP_TIMEOUT` is later recovered
    /// as after a crash.
    pub async fn shut_down(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        if tokio::time::timeout(STOP_TIMEOUT, self.tasks.wait()).await.is_err() {
            tracing::warn!("timed out waiting for the runs to stop");
        }
    }

    /// Runs `task` in the background until the shutdown. Drops it on a node that only serves the API.
    pub(crate) fn spawn_worker_task(&self, task: BoxFuture<'static, ()>) {
        if self.executes_runs() {
            self.tasks.spawn(self.shutdown.clone().run_until_cancelled_owned(task));
        }
    }

    fn executes_runs(&self) -> bool {
        self.concurrent_runs > 0
    }

    fn catalog(&self) -> &Catalog {
        self.worker.runs.catalog()
    }

    /// Waits only briefly, so that an unavailable destination cannot keep the server from starting.
    async fn recover_orphaned_runs(&self, run_ids: &[i64]) -> Result<()> {
        let mut recoveries = Vec::new();
        for &run_id in run_ids {
            queue::remove_run(&mut self.catalog().get_connection().await?, run_id).await?;
            let dispatcher = self.clone();
            recoveries.push(self.tasks.spawn(async move { dispatcher.execute_run(run_id, false).await }));
        }
        let _ = tokio::time::timeout(STARTUP_RECOVERY_TIMEOUT, futures::future::join_all(recoveries)).await;
        Ok(())
    }

    /// Retries the claim until it succeeds or the node shuts down.
    async fn execute_run(&self, run_id: i64, may_retry: bool) {
        self.active_run_ids.lock().push(run_id);
        while let Err(error) = self.worker.execute_run(run_id, &self.shutdown, may_retry).await {
            tracing::warn!(%error, run_id, "cannot claim the run; retrying");
            if !self.wait_for_retry().await {
                break;
            }
        }
        let mut active_run_ids = self.active_run_ids.lock();
        if let Some(index) = active_run_ids.iter().position(|active_id| *active_id == run_id) {
            active_run_ids.swap_remove(index);
        }
    }

    /// Returns false if the node is shutting down.
    async fn wait_for_retry(&self) -> bool {
        self.shutdown.run_until_cancelled(tokio::time::sleep(RETRY_DELAY)).await.is_some()
    }

    /// The dispatch loop for SQLite, where the unclaimed runs in the catalog are the queue.
    async fn dispatch_locally(self) {
        let mut executions = JoinSet::new();
        let mut dispatched_ids = HashSet::default();
        while !self.shutdown.is_cancelled() {
            let queued_runs = self.list_queued_runs().await;
            for run_id in queued_runs.iter().flatten().map(|run| run.id) {
                if executions.len() < self.concurrent_runs && dispatched_ids.insert(run_id) {
                    let dispatcher = self.clone();
                    executions.spawn(async move {
                        dispatcher.execute_run(run_id, false).await;
                        run_id
                    });
                }
            }
            tokio::select! {
                Some(Ok(run_id)) = executions.join_next() => {
                    dispatched_ids.remove(&run_id);
                }
                () = self.worker.runs.run_queued.notified() => {}
                () = tokio::time::sleep(RETRY_DELAY), if queued_runs.is_err() => {}
                () = self.shutdown.cancelled() => {}
            }
        }
        executions.join_all().await;
    }

    async fn list_queued_runs(&self) -> Result<Vec<Run>> {
        let mut runs = queries::list_active_runs(&mut self.catalog().get_connection().await?).await?;
        runs.retain(|run| !run.is_claimed() && run.parent_id.is_none());
        Ok(runs)
    }

    /// A Graphile worker that has stopped cannot be restarted, so this replaces it.
    async fn supervise_queue_worker(self, mut queue_worker: graphile_worker::Worker, endpoint: Endpoint) {
        loop {
            let error = tokio::select! {
                result = queue_worker.run() => result.err().map(|error| error.to_string()),
                () = self.requeue_lost_runs_periodically(queue_worker.worker_id()) => None,
            };
            if self.shutdown.is_cancelled() {
                return;
            }
            tracing::warn!(error, "the run queue stopped; restarting it");
            queue_worker = loop {
                if !self.wait_for_retry().await {
                    return;
                }
                match self.create_queue_worker(&endpoint).await {
                    Ok(queue_worker) => break queue_worker,
                    Err(error) => tracing::warn!(%error, "cannot restart the run queue; retrying"),
                }
            };
        }
    }

    /// Never returns.
    async fn requeue_lost_runs_periodically(&self, worker_id: &str) {
        loop {
            tokio::time::sleep(REQUEUE_INTERVAL).await;
            let requeue = async {
                let mut conn = self.catalog().get_connection().await?;
                let active_run_ids = self.active_run_ids.lock().clone();
                queue::requeue_lost_runs(&mut conn, worker_id, active_run_ids).await
            };
            if let Err(error) = requeue.await {
                tracing::warn!(%error, "cannot requeue lost runs");
            }
        }
    }

    async fn create_queue_worker(&self, endpoint: &Endpoint) -> Result<graphile_worker::Worker> {
        self.queue_health.is_starting.store(true, Ordering::Relaxed);
        let run_queued = self.worker.runs.run_queued.clone();
        let shutdown = self.shutdown.clone();
        let options = WorkerOptions::default()
            .database(QueueDatabase::open(endpoint, run_queued, self.queue_health.clone(), shutdown.clone())?)
            .schema(QUEUE_SCHEMA)
            .define_job::<RunTask>()
            .add_extension(self.clone())
            .concurrency(self.concurrent_runs.max(1))
            .poll_interval(QUEUE_POLL_INTERVAL)
            .heartbeat_interval(HEARTBEAT_INTERVAL)
            .sweep_interval(HEARTBEAT_INTERVAL)
            .sweep_threshold(HEARTBEAT_TIMEOUT)
            .recovery_delay(Duration::ZERO)
            .listen_os_shutdown_signals(false)
            .shutdown_signal(async move { shutdown.cancelled().await });
        // `init` runs Graphile's migrations, which take no lock against other nodes.
        let mut migration_lock = self.catalog().begin().await?;
        migration_lock.lock(QUEUE_SCHEMA).await?;
        let queue_worker = options.init().await.map_err(Error::internal)?;
        migration_lock.commit().await?;
        self.queue_health.is_starting.store(false, Ordering::Relaxed);
        Ok(queue_worker)
    }
}

/// The payload of a queue job. `queue::build_add_job_call` builds the same JSON in SQL.
#[derive(Serialize, Deserialize)]
struct RunTask {
    run_id: i64,
}

impl TaskHandler for RunTask {
    const IDENTIFIER: &'static str = "run";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let dispatcher = context.get_ext::<Dispatcher>().ok_or("the dispatcher extension is missing")?.clone();
        // A separate task, so that the run cannot block the queue's thread, and the queue cannot cancel the run.
        let execution = dispatcher.tasks.clone().spawn(async move { dispatcher.execute_run(self.run_id, true).await });
        execution.await.map_err(|_| "the run's task ended early")
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn queue_payload() {
        assert_stored_json::<RunTask>(r#"{"run_id":7}"#);
    }
}
