//! The lifecycle of runs, for every kind of job.
//!
//! `RunService` inserts a run into the catalog. The `Dispatcher` of a worker node hands it to the `Worker`, which
//! claims it, calls the `Job` of its kind with a `RunContext`, and stores the final status. Every change is published
//! to subscribers on all nodes. Each claim increments `Run::attempt`, and every write of a worker is conditional on
//! that number, which fences off a node that was presumed dead.
//!
//! A run that an outage ends may be followed by a retry, which is a new run: see `retries`.

mod context;
mod dispatcher;
mod events;
mod finish;
mod last_runs;
mod listing;
mod log;
mod maintenance;
mod model;
mod node;
mod observer;
mod policy;
mod queries;
mod queue;
mod queue_database;
mod retries;
mod schema_change;
mod service;
mod subscription;
mod watchers;
mod worker;

pub use context::{Job, Recovery, RunContext};
pub use dispatcher::{Dispatcher, DispatcherOptions};
pub use last_runs::{LastRun, LastRuns};
pub use listing::{RunFilter, SubjectRunFilter, check_nested_run_count};
pub use log::RunLogEntry;
pub use model::{CommitStatus, NewRun, Progress, RetryLink, Run, RunCounts, RunKind, RunPhase, RunStatus, SentRows};
pub use node::Node;
pub use observer::{RunEvent, RunObserver};
pub use policy::{Backoff, RunPolicy};
pub use queue_database::QueueHealth;
pub(crate) use retries::list_pending_retries;
pub use schema_change::{SchemaChange, SchemaChangeKind};
pub use service::RunService;
