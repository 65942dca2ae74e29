//! The type `Run`, and the fields that every kind of run has.

use std::sync::Arc;

use async_graphql::{ID, MergedObject, Object};

use super::extract_fields::ExtractRunFields;
use super::link_fields::LinkRunFields;
use super::transfer_fields::TransferRunFields;
use crate::data::{DateTime, IdKind};
use crate::run::{CommitStatus, Run, RunCounts, RunKind, RunPhase, RunStatus};

/// One execution of a transfer, a transfer group, an extract, a table test or a rerun. Reading it requires the read
/// scope of its kind.
#[derive(MergedObject)]
#[graphql(name = "Run")]
pub struct RunNode(CommonRunFields, LinkRunFields, TransferRunFields, ExtractRunFields);

impl RunNode {
    pub(super) fn get_run(&self) -> &Run {
        let CommonRunFields(run) = &self.0;
        run
    }

    pub(super) fn get_run_id(&self) -> i64 {
        self.get_run().id
    }
}

impl From<Arc<Run>> for RunNode {
    fn from(run: Arc<Run>) -> Self {
        Self(
            CommonRunFields(run.clone()),
            LinkRunFields(run.clone()),
            TransferRunFields(run.clone()),
            ExtractRunFields(run),
        )
    }
}

struct CommonRunFields(Arc<Run>);

#[Object]
impl CommonRunFields {
    /// The id of the run.
    fn id(&self) -> ID {
        IdKind::Run.format_id(self.0.id)
    }

    /// The kind of work that the run does.
    fn kind(&self) -> RunKind {
        *self.0.kind
    }

    /// The code of the transfer, or the name of the group, extract configuration or integration table, when the run
    /// was created.
    fn subject(&self) -> &str {
        &self.0.subject
    }

    /// Whether the run is queued, is running, or how it ended.
    fn status(&self) -> RunStatus {
        *self.0.status
    }

    /// Whether the run only reports what a real run would do.
    fn dry_run(&self) -> bool {
        self.0.dry_run
    }

    /// The latest phase that has started. Null before the first phase.
    fn phase(&self) -> Option<RunPhase> {
        self.0.progress.phase
    }

    /// The progress from 0 to 100, which never decreases within an attempt. Null while the total is unknown.
    fn percent_complete(&self) -> Option<f64> {
        self.0.progress.percent
    }

    /// The row counts, summed over a transfer's tree. If the run did not succeed, the counts when it ended.
    fn counts(&self) -> RunCounts {
        self.0.progress.counts
    }

    /// Why the run failed, without any row value. Null unless it failed.
    fn error(&self) -> Option<&str> {
        self.0.error.as_deref()
    }

    /// The kind of `error`, as a value of `extensions.code`. Only `UNAVAILABLE` is retried. Null unless the run failed,
    /// and for a run of a version that stored no code.
    fn error_code(&self) -> Option<&str> {
        self.0.error_code.as_deref()
    }

    /// How much of its work the run has committed, together with the runs that it resumes. Null until it has ended.
    fn commit_status(&self) -> Option<CommitStatus> {
        self.0.get_commit_status()
    }

    /// When the retry of this run is due. Null if none is pending.
    fn retry_at(&self) -> Option<DateTime> {
        self.0.retry_at.map(Into::into)
    }

    /// Conditions that did not fail the run, but may need attention.
    fn warnings(&self) -> &[String] {
        &self.0.progress.warnings
    }

    /// What the run is waiting for in a data store, such as a lock or a free connection. Null if it is not waiting.
    fn waiting_for(&self) -> Option<&str> {
        self.0.progress.waiting_for.as_deref().filter(|_| !self.0.is_finished())
    }

    /// The attempt number: 0 while the run is queued, then 1. Incremented each time that another node takes the run
    /// over after its node failed.
    fn attempt(&self) -> i32 {
        self.0.attempt
    }

    /// The subject of the token that started the run, or `schedule`.
    fn started_by(&self) -> &str {
        &self.0.started_by
    }

    /// When the run was queued.
    fn created_at(&self) -> DateTime {
        self.0.created_at.into()
    }

    /// When execution started. Null while the run is queued.
    fn started_at(&self) -> Option<DateTime> {
        self.0.started_at.map(Into::into)
    }

    /// When the run ended. Null until then.
    fn finished_at(&self) -> Option<DateTime> {
        self.0.finished_at.map(Into::into)
    }
}
