//! Shares a few worker processes among all scripts, and retries the rows of a worker that crashes.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::outcome::{Outcome, Outcomes, ScriptFailure};
use super::process::WorkerProcess;
use super::program::{Program, ScriptInput, StepProgram};
use crate::data::{Batch, BatchBuilder};
use crate::error::{Error, Result};
use crate::limits::{MAX_CONSECUTIVE_TIMEOUTS, SCRIPT_TIMEOUT};

/// More workers gain nothing, since a single connection stores their results.
const MAX_BULK_WORKERS: usize = 8;
/// A worker enforces `SCRIPT_TIMEOUT` itself, so one that does not reply within this time is hung.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// A worker may be killed from outside at any time, so a row fails only after it has crashed this many.
const MAX_CRASHES_PER_ROW: usize = 5;
const MAX_SPAWN_ATTEMPTS: usize = 5;
/// `Script::run_partial` returns when its outcomes reach this size.
const PARTIAL_OUTCOME_BYTES: usize = 4 << 20;

/// The pool of worker processes, which start on demand. Cloning is cheap.
#[derive(Clone)]
pub struct WorkerPool {
    state: Arc<PoolState>,
}

struct PoolState {
    executable: PathBuf,
    idle_workers: Mutex<Vec<WorkerProcess>>,
    parallelism: usize,
    /// Has one permit more than `bulk_permits`, which reserves a worker for high-priority scripts.
    worker_permits: Semaphore,
    bulk_permits: Semaphore,
}

impl WorkerPool {
    /// `executable` is a Ferryline binary.
    pub fn new(executable: PathBuf) -> Self {
        let parallelism = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_BULK_WORKERS);
        let state = PoolState {
            executable,
            idle_workers: Mutex::default(),
            parallelism,
            worker_permits: Semaphore::new(parallelism + 1),
            bulk_permits: Semaphore::new(parallelism),
        };
        Self { state: Arc::new(state) }
    }

    /// The number of batches that can run at the same time.
    pub fn parallelism(&self) -> usize {
        self.state.parallelism
    }

    pub(crate) fn create_step_script(&self, step: StepProgram) -> Script {
        self.create_script(&Program::Step(step))
    }

    /// The result row has a cell of `DataType::Any` for each expression. `undefined` is `Cell::Absent`.
    pub fn create_expression_script(&self, inputs: Vec<ScriptInput>, expressions: Vec<String>) -> Script {
        self.create_script(&Program::Expressions { inputs, expressions })
    }

    /// `expression` must return an array. Read the result row with `get_scatter_items`.
    pub fn create_scatter_script(&self, inputs: Vec<ScriptInput>, expression: String) -> Script {
        self.create_script(&Program::Scatter { inputs, expression })
    }

    /// Returns a syntax error in the code of a step as invalid input, with its line and column.
    pub async fn check_step(&self, code: &str) -> Result<()> {
        self.check_syntax(Program::CheckStep(code.into())).await
    }

    /// Returns a syntax error in `expression` as invalid input, with its line and column.
    pub async fn check_expression(&self, expression: &str) -> Result<()> {
        self.check_syntax(Program::CheckExpression(expression.into())).await
    }

    async fn check_syntax(&self, program: Program) -> Result<()> {
        // A worker reports a compile error as the outcome of each row.
        let mut empty_row = BatchBuilder::default();
        empty_row.end_row();
        let outcomes = self.create_script(&program).with_high_priority().run(empty_row.finish()).await?;
        let failure = outcomes.iter().find_map(|outcome| outcome.result.err());
        failure.map_or(Ok(()), |failure| Err(Error::invalid_input(failure.message)))
    }

    fn create_script(&self, program: &Program) -> Script {
        Script {
            pool: self.state.clone(),
            program: serde_json::to_vec(program).expect("a program has no map and no custom serializer").into(),
            is_high_priority: false,
            max_consecutive_timeouts: MAX_CONSECUTIVE_TIMEOUTS,
            consecutive_timeouts: Arc::default(),
        }
    }
}

impl PoolState {
    /// The caller must hold one of `worker_permits`.
    async fn acquire_worker(&self) -> Result<WorkerProcess> {
        let idle_worker = self.idle_workers.lock().pop();
        if let Some(worker) = idle_worker {
            return Ok(worker);
        }
        let mut attempt = 1;
        loop {
            match WorkerProcess::spawn(&self.executable).await {
                Ok(worker) => return Ok(worker),
                Err(_) if attempt < MAX_SPAWN_ATTEMPTS => attempt += 1,
                Err(error) => return Err(Error::internal(format!("cannot start a script worker: {error}"))),
            }
        }
    }
}

/// JavaScript that is ready to run on batches. Dropping the future of a call kills the worker that it uses.
#[derive(Clone)]
pub struct Script {
    pool: Arc<PoolState>,
    /// A `Program` as JSON.
    program: Arc<[u8]>,
    is_high_priority: bool,
    max_consecutive_timeouts: usize,
    consecutive_timeouts: Arc<AtomicUsize>,
}

impl Script {
    /// For a few rows that a client is waiting for. They do not queue behind bulk work.
    pub fn with_high_priority(self) -> Self {
        Self { is_high_priority: true, ..self }
    }

    /// A call fails with `Error::LimitExceeded` when this many consecutive rows have timed out.
    pub fn with_max_consecutive_timeouts(self, max_consecutive_timeouts: usize) -> Self {
        Self { max_consecutive_timeouts, ..self }
    }

    /// Returns an outcome for each of `rows`.
    pub async fn run(&self, rows: Batch) -> Result<Outcomes> {
        self.run_with_budget(rows, usize::MAX).await
    }

    /// Returns the outcomes of a non-empty prefix of `rows`. It stops early when they take much memory.
    pub async fn run_partial(&self, rows: Batch) -> Result<Outcomes> {
        self.run_with_budget(rows, PARTIAL_OUTCOME_BYTES).await
    }

    async fn run_with_budget(&self, mut rows: Batch, budget_bytes: usize) -> Result<Outcomes> {
        let mut outcomes = Outcomes::default();
        let mut outcome_bytes = 0;
        let mut max_request_rows = usize::MAX;
        let mut crash_count = 0;
        while !rows.is_empty() && outcome_bytes < budget_bytes {
            let request = if max_request_rows < rows.len() { rows.split_at(max_request_rows).0 } else { rows.clone() };
            let reply = match self.send_request(&request).await? {
                Some(reply) => reply,
                // Bisection isolates the row that crashes workers, if there is one.
                None if request.len() > 1 => {
                    max_request_rows = request.len() / 2;
                    continue;
                }
                None if crash_count + 1 < MAX_CRASHES_PER_ROW => {
                    crash_count += 1;
                    continue;
                }
                None => build_crash_outcome(),
            };
            self.track_timeouts(&reply)?;
            max_request_rows = max_request_rows.saturating_mul(2);
            crash_count = 0;
            rows = if reply.len() < rows.len() { rows.split_at(reply.len()).1 } else { Batch::default() };
            outcome_bytes += reply.bytes().len();
            outcomes.batches.push(reply);
        }
        Ok(outcomes)
    }

    /// Returns the outcomes of a prefix of `rows`, or None if the worker crashed. A worker replies after a short time
    /// slice even if rows remain, so that concurrent scripts share the pool fairly.
    async fn send_request(&self, rows: &Batch) -> Result<Option<Batch>> {
        let pool = &self.pool;
        let _bulk_permit = if self.is_high_priority { None } else { pool.bulk_permits.acquire().await.ok() };
        let _worker_permit = pool.worker_permits.acquire().await;
        let mut worker = pool.acquire_worker().await?;
        let Ok(Ok(reply)) = tokio::time::timeout(REPLY_TIMEOUT, worker.send_request(&self.program, rows)).await else {
            tracing::warn!("a script worker crashed; retrying its rows on another worker");
            // Whatever killed it may have killed the idle workers too.
            pool.idle_workers.lock().clear();
            return Ok(None);
        };
        if reply.is_worker_reusable {
            pool.idle_workers.lock().push(worker);
        }
        Ok(Some(reply.outcomes))
    }

    /// Fails after `max_consecutive_timeouts`. A worker exits after a timeout, so only the last outcome can be one.
    fn track_timeouts(&self, reply: &Batch) -> Result<()> {
        let last_outcome = reply.rows().last().map(Outcome::decode);
        let timed_out = last_outcome.is_some_and(|outcome| outcome.result.is_err_and(|failure| failure.timed_out));
        if reply.len() > 1 || !timed_out {
            self.consecutive_timeouts.store(0, Ordering::Relaxed);
        }
        if timed_out && self.consecutive_timeouts.fetch_add(1, Ordering::Relaxed) + 1 >= self.max_consecutive_timeouts {
            return Err(Error::LimitExceeded(format!(
                "A script exceeded the time limit of {} s on {} consecutive records. Check it for an infinite loop.",
                SCRIPT_TIMEOUT.as_secs(),
                self.max_consecutive_timeouts
            )));
        }
        Ok(())
    }
}

fn build_crash_outcome() -> Batch {
    let mut output = BatchBuilder::default();
    Outcome::from_failure(ScriptFailure::new("The script crashed its worker process.")).encode(&mut output);
    output.finish()
}
