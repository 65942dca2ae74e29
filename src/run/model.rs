//! A run, its kind, its status and its progress.

use async_graphql::{Enum, SimpleObject};
use chrono::NaiveDateTime;
use diesel::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::SchemaChange;
use crate::auth::{Caller, Scope, Scopes};
use crate::catalog::schema::runs;
use crate::catalog::{Catalog, JsonColumn, query};
use crate::data::{DateTime, Long};
use crate::error::{Error, Result};

/// The kind of job that a run executes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RunKind {
    /// A main transfer and all its descendants.
    Transfer,
    /// The transfers of a group, in sequence.
    TransferGroup,
    /// An extract.
    Extract,
    /// A test of transform steps on all records of an integration table.
    TransformTest,
    /// A rerun of an integration table's transform steps on its records.
    TransformRerun,
}

impl RunKind {
    pub const ALL: [Self; 5] =
        [Self::Transfer, Self::TransferGroup, Self::Extract, Self::TransformTest, Self::TransformRerun];

    /// Returns the name in the API, such as `TRANSFER_GROUP`.
    pub fn get_api_name(self) -> String {
        async_graphql::InputType::to_value(&self).to_string()
    }

    pub fn get_read_scope(self) -> Scope {
        match self {
            Self::Transfer | Self::TransferGroup => Scope::TransfersRead,
            Self::Extract => Scope::ExtractsRead,
            Self::TransformTest | Self::TransformRerun => Scope::TablesRead,
        }
    }

    pub fn get_write_scope(self) -> Scope {
        match self {
            Self::Transfer | Self::TransferGroup => Scope::TransfersWrite,
            Self::Extract => Scope::ExtractsWrite,
            Self::TransformTest | Self::TransformRerun => Scope::TablesWrite,
        }
    }
}

/// The status of a run. `SUCCEEDED`, `FAILED` and `STOPPED` are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RunStatus {
    /// The run is waiting for a free worker.
    Queued,
    /// A worker is executing the run.
    Running,
    /// The run has committed its work.
    Succeeded,
    /// The run has ended with an `error`.
    Failed,
    /// The run was stopped by a caller or by a shutdown of the server.
    Stopped,
}

impl RunStatus {
    /// Returns the name in the API, such as `FAILED`.
    pub fn get_api_name(self) -> String {
        async_graphql::InputType::to_value(&self).to_string()
    }
}

/// How much of a finished run's work has been committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum CommitStatus {
    /// The destination has all rows. If the run failed, a later step did, such as the source deletes of `move`.
    Committed,
    /// Some members of a group, messages, D365 files or chunks of a rerun have been committed.
    PartlyCommitted,
    /// The run has rolled back, or was a dry run.
    NotCommitted,
    /// The run could not find out, such as after a lost connection during the commit.
    Unknown,
}

/// The latest phase that a run has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RunPhase {
    /// A transform test is creating its test table.
    CreatingTestTable,
    /// A transform test is copying the table's records.
    CopyingRecords,
    /// A transform test or a rerun is applying the steps.
    TransformingRecords,
    /// A transfer or an extract is reading its source.
    Reading,
    /// A transfer is writing its destination, or an extract its files.
    Writing,
    /// An extract is sending records or files to its target, or writing its manifest.
    Delivering,
}

impl RunPhase {
    pub(super) fn get_log_message(self) -> &'static str {
        match self {
            Self::CreatingTestTable => "Creating the test table.",
            Self::CopyingRecords => "Copying the records.",
            Self::TransformingRecords => "Transforming the records.",
            Self::Reading => "Reading the source.",
            Self::Writing => "Writing the rows.",
            Self::Delivering => "Delivering to the target.",
        }
    }
}

/// The numbers of rows or records that a run has processed so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, SimpleObject)]
pub struct RunCounts {
    /// Rows read from the source.
    pub read: Long,
    /// Rows inserted into a table, or records delivered by an extract.
    pub inserted: Long,
    /// Existing rows that were updated.
    pub updated: Long,
    /// Rows that needed no write, or whose write was skipped.
    pub unchanged: Long,
    /// Rows deleted from the destination.
    pub deleted: Long,
    /// Rows rejected because of a data error, or records whose transform steps failed.
    pub rejected: Long,
}

impl std::ops::AddAssign for RunCounts {
    fn add_assign(&mut self, other: Self) {
        self.read.0 += other.read.0;
        self.inserted.0 += other.inserted.0;
        self.updated.0 += other.updated.0;
        self.unchanged.0 += other.unchanged.0;
        self.deleted.0 += other.deleted.0;
        self.rejected.0 += other.rejected.0;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Option<RunPhase>,
    /// 0 to 100. None while the total is unknown.
    pub percent: Option<f64>,
    pub counts: RunCounts,
    /// The code and the counts of each transfer of a tree or group.
    #[serde(rename = "parts")]
    pub counts_by_transfer: Vec<(String, RunCounts)>,
    /// With `sourceTables`, the source table of the entry of `counts_by_transfer` at the same index. It may be shorter.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub table_names: Vec<Option<String>>,
    /// Conditions that users should know about, but that do not fail the run.
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schema_changes: Vec<SchemaChange>,
    /// Describes the run's longest current wait in a data store, such as for a lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// See `Run::get_commit_status`. A job sets it where its recovery cannot tell, and the worker otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_status: Option<CommitStatus>,
    /// Whether this run, or one that it resumes, has committed the `SOURCE_BEFORE` procedures of a transfer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_source_prepared: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_rows: Option<SentRows>,
}

/// The first rows of an extract's result, which Kafka has acknowledged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentRows {
    pub count: u64,
    pub digest: String,
}

/// Links a run to the failed run that it follows. The default is no link.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetryLink {
    pub(super) retry_of_id: Option<i64>,
    pub(super) retry_count: i32,
    pub(super) original_run_id: Option<i64>,
}

impl RetryLink {
    /// For a run that completes the work of `failed`, without repeating what that has committed.
    pub fn resume(failed: &Run) -> Self {
        Self { original_run_id: failed.original_run_id.or(Some(failed.id)), ..Self::restart(failed) }
    }

    /// For the run of a new tick, which does all its work, but counts as the next attempt after `failed`.
    pub fn restart(failed: &Run) -> Self {
        Self { retry_of_id: Some(failed.id), retry_count: failed.retry_count + 1, original_run_id: None }
    }
}

pub struct NewRun {
    pub kind: RunKind,
    /// The name of the transfer, group, extract or table, for display.
    pub subject: String,
    /// Identifies the subject to the job, usually by an id that survives a rename. A subject has at most one active
    /// run of each kind.
    pub subject_key: String,
    pub dry_run: bool,
    /// The job's other inputs. See `Run::load_parameters`.
    pub parameters: serde_json::Value,
    /// The scopes that a caller needs to see row values of this run, in addition to the read scope of `kind`.
    pub row_scopes: Scopes,
    pub started_by: String,
    /// The scheduled time, if a schedule starts the run.
    pub tick: Option<DateTime>,
    /// Differs between runs of one subject that select different rows, such as by parameters or relative dates. Empty
    /// if all runs of the subject select the same. A run replaces the pending retries that have its key.
    pub selection_key: String,
    /// For the dry run of a draft, the subject of the only caller who can see the run.
    pub owner: Option<String>,
    pub retry_link: RetryLink,
}

impl NewRun {
    pub fn new(kind: RunKind, subject: &str, subject_key: impl ToString, started_by: &str) -> Self {
        Self {
            kind,
            subject: subject.into(),
            subject_key: subject_key.to_string(),
            dry_run: false,
            parameters: serde_json::Value::Null,
            row_scopes: Scopes::default(),
            started_by: started_by.into(),
            tick: None,
            selection_key: String::new(),
            owner: None,
            retry_link: RetryLink::default(),
        }
    }
}

/// A snapshot of a run's row in the catalog. `NewRun` documents the fields that they share.
#[derive(Clone, Debug, Queryable, Selectable)]
pub struct Run {
    pub id: i64,
    pub kind: JsonColumn<RunKind>,
    pub subject: String,
    pub subject_key: String,
    pub dry_run: bool,
    pub row_scopes: JsonColumn<Scopes>,
    pub started_by: String,
    pub tick: Option<NaiveDateTime>,
    /// The group run that this run is a member of.
    pub parent_id: Option<i64>,
    pub status: JsonColumn<RunStatus>,
    /// The number of claims: 0 while the run is queued, and above 1 after a takeover. Serves as the fencing token.
    pub attempt: i32,
    pub stop_requested: bool,
    pub progress: JsonColumn<Progress>,
    pub error: Option<String>,
    /// Incremented by every update, so that subscribers can discard states that arrive out of order.
    pub sequence: i64,
    pub created_at: NaiveDateTime,
    pub started_at: Option<NaiveDateTime>,
    pub finished_at: Option<NaiveDateTime>,
    /// The API code of `error`. None for a run that failed before codes were stored.
    pub error_code: Option<String>,
    /// The failed run that this run follows.
    pub retry_of_id: Option<i64>,
    /// The number of runs that precede this one by `retry_of_id`.
    pub retry_count: i32,
    /// The first of the runs whose work this run completes. None unless it resumes a run.
    pub original_run_id: Option<i64>,
    /// When the retry of this finished run is due. None if it has started, or there is none.
    pub retry_at: Option<NaiveDateTime>,
    pub selection_key: String,
    pub owner: Option<String>,
}

impl Run {
    pub fn is_finished(&self) -> bool {
        self.finished_at.is_some()
    }

    /// Returns the time of the first claim, or the creation time of a run that is still queued.
    pub fn get_start_time(&self) -> DateTime {
        self.started_at.unwrap_or(self.created_at).into()
    }

    /// `viewer` is the subject of a caller.
    pub fn is_visible_to(&self, viewer: &str) -> bool {
        self.owner.as_deref().is_none_or(|owner| owner == viewer)
    }

    /// Whether a schedule started this run, or the run that it resumes.
    pub fn is_scheduled(&self) -> bool {
        self.tick.is_some()
    }

    /// Whether `error` is an outage.
    pub fn has_retryable_error(&self) -> bool {
        self.error_code.as_deref() == Some(Error::catalog_unavailable().get_api_code())
    }

    /// None until the run has ended.
    pub fn get_commit_status(&self) -> Option<CommitStatus> {
        match *self.status {
            RunStatus::Queued | RunStatus::Running => None,
            _ if self.dry_run || !self.is_claimed() => Some(CommitStatus::NotCommitted),
            RunStatus::Succeeded => Some(CommitStatus::Committed),
            _ => self.progress.commit_status.or(Some(CommitStatus::Unknown)),
        }
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.attempt > 0
    }

    /// Fails unless `caller` may see the row values of this run.
    pub fn require_row_access(&self, caller: &Caller) -> Result<()> {
        caller.require_scope(self.kind.get_read_scope())?;
        caller.require_scopes(&self.row_scopes)
    }

    /// Loads `NewRun::parameters`. They are not a field of `Run`, because they may be large.
    pub async fn load_parameters<T: DeserializeOwned>(&self, catalog: &Catalog) -> Result<T> {
        Ok(serde_json::from_str(&self.load_parameters_json(catalog).await?)?)
    }

    async fn load_parameters_json(&self, catalog: &Catalog) -> Result<String> {
        let mut conn = catalog.get_connection().await?;
        Ok(query!(conn, runs::table.find(self.id).select(runs::parameters) => get_result)?)
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn enums() {
        assert_stored_json::<Vec<RunKind>>(
            r#"["TRANSFER","TRANSFER_GROUP","EXTRACT","TRANSFORM_TEST","TRANSFORM_RERUN"]"#,
        );
        assert_stored_json::<Vec<RunStatus>>(r#"["QUEUED","RUNNING","SUCCEEDED","FAILED","STOPPED"]"#);
        assert_stored_json::<Vec<CommitStatus>>(r#"["COMMITTED","PARTLY_COMMITTED","NOT_COMMITTED","UNKNOWN"]"#);
        assert_stored_json::<Vec<RunPhase>>(
            r#"["CREATING_TEST_TABLE","COPYING_RECORDS","TRANSFORMING_RECORDS","READING","WRITING","DELIVERING"]"#,
        );
    }

    #[test]
    fn progress() {
        assert_stored_json::<Progress>(
            r#"{"phase":"READING","percent":12.5,"counts":{"read":1,"inserted":2,"updated":3,"unchanged":4,"deleted":5,"rejected":6},"parts":[["A",{"read":1,"inserted":2,"updated":3,"unchanged":4,"deleted":5,"rejected":6}]],"warnings":["w"],"waiting_for":"a lock","commit_status":"UNKNOWN","is_source_prepared":true,"sent_rows":{"count":1,"digest":"d"}}"#,
        );
        assert_stored_json::<Progress>(
            r#"{"phase":null,"percent":null,"counts":{"read":1,"inserted":2,"updated":3,"unchanged":4,"deleted":5,"rejected":6},"parts":[],"warnings":[]}"#,
        );
    }
}
