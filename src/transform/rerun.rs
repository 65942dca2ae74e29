//! Applies a table's steps to its stored records again, in chunks. Each chunk holds the write lock briefly, and commits
//! together with the run's progress, so no attempt repeats a record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::context::{TransformContext, require_existing_ids, split_batches};
use super::overrides::StepOverrides;
use super::steps::Workload;
use crate::catalog::check_version;
use crate::connector::{OrderBy, Select, Table};
use crate::data::FilterOperator;
use crate::error::{Error, Result};
use crate::integration_table::record::layout::{ID, build_id_condition, build_id_list_condition, get_record_id};
use crate::integration_table::storage::RerunProgress;
use crate::integration_table::transaction::WriteTransaction;
use crate::integration_table::transaction::write::{UpdateMode, update_records};
use crate::integration_table::{RecordState, TABLE_KIND, TableDefinition};
use crate::limits::MAX_CONSECUTIVE_TIMEOUTS;
use crate::run::{CommitStatus, Job, Recovery, Run, RunContext, RunKind, RunPhase};

/// The chunk size adapts so that a chunk takes about this long.
const TARGET_CHUNK_DURATION: Duration = Duration::from_millis(200);
/// Each chunk counts timeouts from zero, so a smaller one could never reach the limit.
const MIN_CHUNK_SIZE: usize = MAX_CONSECUTIVE_TIMEOUTS;
const MAX_CHUNK_SIZE: usize = 20_000;
/// The elapsed time is checked before each batch of a chunk.
const BATCHES_PER_CHUNK: usize = 16;
const IDS_PER_QUERY: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct RerunParameters {
    /// The steps as they were when the run was started.
    #[serde(rename = "trial")]
    overrides: StepOverrides,
    /// Sorted. None for all records up to `last_id`.
    ids: Option<Vec<i64>>,
    last_id: i64,
    #[serde(rename = "records")]
    record_count: i64,
}

impl RerunParameters {
    /// Returns the first `limit` of the requested ids above `after_id`. None if the run covers all records.
    fn get_next_ids(&self, after_id: i64, limit: usize) -> Option<&[i64]> {
        let ids = self.ids.as_ref()?;
        let remaining = &ids[ids.partition_point(|id| *id <= after_id)..];
        Some(&remaining[..limit.min(remaining.len())])
    }

    fn build_chunk_select(&self, table: &Table, after_id: i64, chunk_size: usize) -> Select {
        let mut select = Select::new(table, table.columns.clone());
        select.order = vec![OrderBy::ascending("id")];
        select.limit = Some(chunk_size as u64);
        select.conditions = vec![
            build_id_condition(FilterOperator::Gt, after_id),
            build_id_condition(FilterOperator::Lte, self.last_id),
        ];
        if let Some(ids) = self.get_next_ids(after_id, chunk_size) {
            select.conditions.push(build_id_list_condition(&table.columns[ID], ids));
        }
        select
    }
}

/// Starts reruns. Cloning is cheap.
#[derive(Clone)]
pub struct Reruns {
    context: Arc<TransformContext>,
}

impl Reruns {
    pub(super) fn new(context: Arc<TransformContext>) -> Self {
        Self { context }
    }

    /// Without `ids`, it covers all current records. `start_from` is the inserted state by default.
    pub async fn start_rerun(
        &self,
        table_name: &str,
        mut ids: Option<Vec<i64>>,
        start_from: Option<RecordState>,
        expected_version: Option<i64>,
        started_by: &str,
    ) -> Result<Arc<Run>> {
        let context = &self.context;
        let table = context.tables.get_table(table_name).await?;
        check_version(TABLE_KIND, &table.name, expected_version, table.version)?;
        if let Some(ids) = &mut ids {
            ids.sort_unstable();
            ids.dedup();
            for chunk in ids.chunks(IDS_PER_QUERY) {
                let records = context.records.get_records_without_statistics(&table).with_ids(chunk);
                require_existing_ids(&table, chunk, &records.list_ids(None).await?)?;
            }
        }
        let metadata = context.records.get_metadata(&table).await?;
        let record_count = ids.as_ref().map_or(metadata.record_count, |ids| ids.len() as i64);
        let overrides = context.snapshot_steps(&table, start_from.unwrap_or(RecordState::Inserted)).await?;
        let parameters = RerunParameters { overrides, ids, last_id: metadata.last_id, record_count };
        context.start_run(RunKind::TransformRerun, &table, serde_json::to_value(parameters)?, started_by).await
    }
}

pub(super) struct RerunJob {
    pub context: Arc<TransformContext>,
}

struct RerunAttempt<'a> {
    context: &'a TransformContext,
    run_id: i64,
    table: TableDefinition,
    parameters: RerunParameters,
    /// Owned outside the stoppable future, so that it is rolled back and awaited even if that is dropped.
    transaction: Option<WriteTransaction>,
}

impl RerunAttempt<'_> {
    /// Leaves the chunk in `self.transaction`, for the caller to commit.
    async fn write_chunk(&mut self, chunk_size: usize) -> Result<RerunProgress> {
        let (transaction, mut locked) = self.context.records.begin_table_write(&self.table).await?;
        let transaction = self.transaction.insert(transaction);
        let mut progress = match locked.metadata.rerun_progress.clone() {
            Some(progress) if progress.run_id > self.run_id => return Err(Error::Stopped),
            Some(progress) if progress.run_id == self.run_id => progress,
            _ => RerunProgress { run_id: self.run_id, ..RerunProgress::default() },
        };
        let parameters = &self.parameters;
        let table = parameters.overrides.apply_to(locked.definition.clone());
        let start_from = parameters.overrides.start_from;
        let pipeline = self.context.compiler.compile_pipeline(&table, start_from, Workload::Background).await?;
        let after_id = progress.last_processed_id;
        let select = parameters.build_chunk_select(&locked.table, after_id, chunk_size);
        let mut chunk = transaction.read_into_spool(&select).await?;

        let started_at = Instant::now();
        let mut processed_count = 0;
        let mut last_processed_id = Ok(after_id);
        let batch_rows = MIN_CHUNK_SIZE.max(chunk_size / BATCHES_PER_CHUNK);
        let records = split_batches(chunk.stream()?, batch_rows).try_take_while(|batch| {
            // Records may become slow after the chunks have grown, so a chunk can end early.
            let is_accepted = processed_count == 0 || started_at.elapsed() < 2 * TARGET_CHUNK_DURATION;
            if is_accepted && let Some(last_row) = batch.rows().last() {
                last_processed_id = get_record_id(last_row);
                processed_count += batch.len();
            }
            std::future::ready(Ok(is_accepted))
        });
        progress.counts +=
            update_records(transaction, &mut locked, pipeline, records.boxed(), UpdateMode::ChangedOnly).await?;

        let is_chunk_complete = processed_count as u64 == chunk.len();
        // Requested records may have been purged since the start, so the requested ids decide, not the rows found.
        let requested_ids = parameters.get_next_ids(after_id, chunk_size);
        progress.last_processed_id = match requested_ids {
            Some([.., last_id]) if is_chunk_complete => *last_id,
            _ => last_processed_id?,
        };
        let is_last_chunk = is_chunk_complete && requested_ids.map_or(processed_count, <[i64]>::len) < chunk_size;
        progress.is_done = is_last_chunk || progress.counts.read.0 >= parameters.record_count;
        locked.metadata.rerun_progress = Some(progress.clone());
        transaction.save_metadata(&locked).await?;
        Ok(progress)
    }
}

#[async_trait]
impl Job for RerunJob {
    async fn run(&self, run_context: &RunContext) -> Result<()> {
        let context = &*self.context;
        let run = &run_context.run;
        run_context.update_progress(|progress| {
            progress.phase = Some(RunPhase::TransformingRecords);
            progress.percent = Some(0.0);
        });
        let table = context.get_run_table(run).await?;
        let parameters = run.load_parameters(&context.catalog).await?;
        let mut attempt = RerunAttempt { context, run_id: run.id, table, parameters, transaction: None };
        let mut chunk_size = MIN_CHUNK_SIZE;
        loop {
            let started_at = Instant::now();
            let result = run_context.run_until_stopped(attempt.write_chunk(chunk_size)).await;
            match attempt.transaction.take() {
                Some(transaction) if result.is_ok() => transaction.commit().await?,
                Some(transaction) => transaction.roll_back().await,
                None => {}
            }
            let committed = result?;
            let percent = 100.0 * committed.counts.read.0 as f64 / attempt.parameters.record_count as f64;
            run_context.update_progress(|progress| {
                progress.counts = committed.counts;
                progress.percent = Some(percent);
            });
            if committed.is_done {
                return Ok(());
            }
            chunk_size = adapt_chunk_size(chunk_size, started_at.elapsed());
        }
    }

    async fn recover(&self, run_context: &RunContext) -> Result<Recovery> {
        let run = &run_context.run;
        let Some(table) = self.context.find_run_table(run).await? else { return Ok(Recovery::CleanedUp) };
        let metadata = self.context.records.get_metadata(&table).await?;
        let Some(committed) = metadata.rerun_progress.filter(|progress| progress.run_id == run.id) else {
            return Ok(Recovery::CleanedUp);
        };
        run_context.update_progress(|progress| progress.counts = committed.counts);
        run_context.set_commit_status(CommitStatus::PartlyCommitted);
        Ok(if committed.is_done { Recovery::Committed } else { Recovery::CleanedUp })
    }
}

/// Returns the size of the next chunk, after one of `chunk_size` took `elapsed`.
fn adapt_chunk_size(chunk_size: usize, elapsed: Duration) -> usize {
    let factor = TARGET_CHUNK_DURATION.div_duration_f64(elapsed).clamp(0.5, 4.0);
    ((chunk_size as f64 * factor) as usize).clamp(MIN_CHUNK_SIZE, MAX_CHUNK_SIZE)
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn rerun_parameters_keep_their_json() {
        crate::catalog::assert_stored_json::<super::RerunParameters>(
            r#"{"trial":{"steps":[],"log_overwrites":true,"start_from":"INSERTED"},"ids":[1],"last_id":2,"records":1}"#,
        );
    }
}
