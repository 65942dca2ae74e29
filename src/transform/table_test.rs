//! The job that tests steps on all records of a table, and writes the results to a test table.
//!
//! Each attempt creates and fills a SQL table of its own in one transaction. That becomes the test table when the
//! catalog refers to it, which is the commit point of the run.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::context::{TransformContext, split_batches};
use super::overrides::StepOverrides;
use super::steps::Workload;
use crate::connector::sql::Session;
use crate::connector::{Reader, Select, WriteTarget};
use crate::data::FilterOperator;
use crate::error::Result;
use crate::integration_table::record::layout::build_id_condition;
use crate::integration_table::record::undeclared::track_undeclared_names;
use crate::integration_table::storage::format_test_storage_name;
use crate::integration_table::{TableDefinition, TestTable, maintenance, queries};
use crate::run::{Job, Recovery, Run, RunContext, RunPhase};

/// A batch has 1% of the records, but at least this many.
const MIN_BATCH_ROWS: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct TableTestParameters {
    #[serde(rename = "trial")]
    pub overrides: StepOverrides,
    /// The highest id when the run was started. Later records are not tested.
    pub last_id: i64,
    #[serde(rename = "records")]
    pub record_count: i64,
}

pub(super) struct TableTestJob {
    pub context: Arc<TransformContext>,
}

/// Owned outside the stoppable future, so that they are closed and awaited even if that is dropped.
#[derive(Default)]
struct OpenSessions {
    reader: Option<Box<dyn Reader>>,
    writer: Option<Box<dyn Session>>,
}

impl TableTestJob {
    async fn run_attempt(&self, run_context: &RunContext, storage_name: &str) -> Result<()> {
        let mut sessions = OpenSessions::default();
        let result =
            run_context.run_until_stopped(self.fill_test_table(run_context, storage_name, &mut sessions)).await;
        if let Some(reader) = sessions.reader {
            reader.close().await;
        }
        match sessions.writer {
            Some(writer) if result.is_ok() => writer.commit().await?,
            Some(writer) => writer.close().await,
            None => {}
        }
        let (table, test_table) = result?;
        self.publish_test_table(run_context, &table, &test_table).await
    }

    /// Leaves the transaction in `sessions`, for the caller to commit.
    async fn fill_test_table(
        &self,
        run_context: &RunContext,
        storage_name: &str,
        sessions: &mut OpenSessions,
    ) -> Result<(TableDefinition, TestTable)> {
        let context = &self.context;
        let storage = context.records.storage();
        run_context.update_progress(|progress| {
            progress.phase = Some(RunPhase::CreatingTestTable);
            progress.percent = Some(0.0);
        });
        let TableTestParameters { overrides, last_id, record_count } =
            run_context.run.load_parameters(&context.catalog).await?;
        let table = overrides.apply_to(context.get_run_table(&run_context.run).await?);
        let pipeline = context.compiler.compile_pipeline(&table, overrides.start_from, Workload::Background).await?;
        maintenance::drop_discarded_test_tables(&context.records).await;
        let destination = storage.build_table(storage_name, table.get_columns());
        let sql = storage.build_test_table_sql(&destination)?;
        let writer = sessions.writer.insert(storage.get_database_for(storage_name).begin_session().await?);
        writer.execute(&sql.before_insert).await?;

        run_context.update_progress(|progress| progress.phase = Some(RunPhase::CopyingRecords));
        let reader = sessions.reader.insert(storage.database().begin_read().await?);
        let source = storage.build_table(&table.storage_name, table.get_columns());
        let select =
            Select::new(&source, source.columns.clone()).filter([build_id_condition(FilterOperator::Lte, last_id)]);
        let batch_rows = MIN_BATCH_ROWS.max(record_count as usize / 100);
        let records = split_batches(reader.select(&select).await?, batch_rows).inspect_ok(|batch| {
            run_context.update_progress(|progress| {
                progress.phase = Some(RunPhase::TransformingRecords);
                progress.counts.read.0 += batch.len() as i64;
            });
        });
        let mut test_table = TestTable {
            run_id: run_context.run.id,
            storage_name: storage_name.into(),
            fields: table.settings.fields.clone(),
            undeclared_names: Vec::new(),
            record_count: 0,
        };
        let transformed = pipeline.transform_records(records.boxed()).map_ok(|batch| {
            test_table.record_count += batch.after.len() as i64;
            track_undeclared_names(&mut test_table.undeclared_names, batch.undeclared_names);
            run_context.update_progress(|progress| {
                progress.counts.inserted.0 = test_table.record_count;
                progress.counts.rejected.0 += batch.error_count;
                progress.percent = Some(100.0 * test_table.record_count as f64 / record_count as f64);
            });
            batch.after
        });
        writer.insert(&WriteTarget::new(&destination, destination.columns.clone()), transformed.boxed()).await?;
        writer.execute(&sql.after_insert).await?;

        // A filter that is valid for the table then matches nothing in the test table, where it would be rejected.
        let metadata = context.records.get_metadata(&table).await?;
        track_undeclared_names(&mut test_table.undeclared_names, metadata.undeclared_names);
        Ok((table, test_table))
    }

    async fn publish_test_table(
        &self,
        run_context: &RunContext,
        table: &TableDefinition,
        test_table: &TestTable,
    ) -> Result<()> {
        run_context.check_stop()?;
        let mut tx = self.context.catalog.begin().await?;
        queries::lock_definitions(&mut tx).await?;
        run_context.fence_and_save_progress(&mut tx).await?;
        let table = queries::reload_table(&mut tx, table).await?;
        queries::set_test_table(&mut tx, &table, Some(test_table)).await?;
        tx.commit().await
    }

    async fn find_published_table(&self, run: &Run) -> Result<Option<TestTable>> {
        let test_table = self.context.find_run_table(run).await?.and_then(|table| table.test_table);
        Ok(test_table.filter(|test_table| test_table.run_id == run.id))
    }

    async fn discard_attempts(&self, run: &Run, attempts: RangeInclusive<i32>) -> Result<()> {
        let mut tx = self.context.catalog.begin().await?;
        for attempt in attempts {
            queries::discard_storage(&mut tx, &format_test_storage_name(run.id, attempt)).await?;
        }
        tx.commit().await?;
        maintenance::drop_discarded_test_tables(&self.context.records).await;
        Ok(())
    }
}

#[async_trait]
impl Job for TableTestJob {
    async fn run(&self, run_context: &RunContext) -> Result<()> {
        let run = &run_context.run;
        let storage_name = format_test_storage_name(run.id, run.attempt);
        let result = self.run_attempt(run_context, &storage_name).await;
        // Each attempt cleans up its own table, since one that was taken over may still run after the recovery.
        if result.is_err()
            && self.find_published_table(run).await?.is_none_or(|published| published.storage_name != storage_name)
        {
            self.discard_attempts(run, run.attempt..=run.attempt).await?;
        }
        result
    }

    async fn recover(&self, run_context: &RunContext) -> Result<Recovery> {
        let run = &run_context.run;
        if self.find_published_table(run).await?.is_some() {
            return Ok(Recovery::Committed);
        }
        self.discard_attempts(run, 1..=run.attempt - 1).await?;
        Ok(Recovery::CleanedUp)
    }

    /// Does the maintenance of all integration tables, not only of test tables.
    async fn run_maintenance(&self) -> Result<()> {
        maintenance::drop_discarded_tables(&self.context.records).await;
        maintenance::purge_expired_records(&self.context.records).await
    }
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn table_test_parameters_keep_their_json() {
        crate::catalog::assert_stored_json::<super::TableTestParameters>(
            r#"{"trial":{"steps":[],"log_overwrites":false,"start_from":"STORED"},"last_id":2,"records":1}"#,
        );
    }
}
