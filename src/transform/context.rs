//! The dependencies and operations that tests and reruns share.

use std::sync::Arc;

use super::overrides::StepOverrides;
use super::steps::PipelineCompiler;
use crate::catalog::Catalog;
use crate::data::BatchStream;
use crate::error::{Error, Result};
use crate::integration_table::{
    IntegrationTables, RecordState, RecordStore, StepCompiler, TABLE_KIND, TableDefinition, queries,
};
use crate::run::{NewRun, Run, RunKind, RunService};

pub(super) struct TransformContext {
    pub catalog: Catalog,
    pub runs: RunService,
    pub tables: IntegrationTables,
    pub records: RecordStore,
    pub compiler: Arc<PipelineCompiler>,
}

impl TransformContext {
    /// Returns the steps of `table` with the current code of their packages, so that later edits do not affect a run.
    pub async fn snapshot_steps(&self, table: &TableDefinition, start_from: RecordState) -> Result<StepOverrides> {
        let steps = self.compiler.inline_code_packages(&table.settings.transform_steps).await?;
        Ok(StepOverrides::new(Some(steps), Some(table.settings.log_transform_overwrites), Some(start_from)))
    }

    /// Queues a run on `table`. A new test discards the previous test table.
    pub async fn start_run(
        &self,
        kind: RunKind,
        table: &TableDefinition,
        parameters: serde_json::Value,
        started_by: &str,
    ) -> Result<Arc<Run>> {
        let mut tx = self.catalog.begin().await?;
        queries::lock_definitions(&mut tx).await?;
        let table = queries::reload_table(&mut tx, table).await?;
        let new_run = NewRun { parameters, ..NewRun::new(kind, &table.name, table.get_subject_key(), started_by) };
        let run = self.runs.start_run_in_transaction(&mut tx, new_run).await?;
        if kind == RunKind::TransformTest {
            queries::set_test_table(&mut tx, &table, None).await?;
        }
        tx.commit().await?;
        Ok(run)
    }

    /// Returns the table that `run` works on, or None if it has been deleted.
    pub async fn find_run_table(&self, run: &Run) -> Result<Option<TableDefinition>> {
        Ok(self.tables.find_table(&run.subject).await?.filter(|table| table.get_subject_key() == run.subject_key))
    }

    pub async fn get_run_table(&self, run: &Run) -> Result<TableDefinition> {
        self.find_run_table(run).await?.ok_or_else(|| Error::not_found(TABLE_KIND, &run.subject))
    }
}

/// Splits batches into ones of at most `max_rows`, so that progress shows even on a small table with a slow script.
pub(super) fn split_batches(batches: BatchStream<'_>, max_rows: usize) -> BatchStream<'_> {
    Box::pin(async_stream::try_stream! {
        for await batch in batches {
            let mut rest = batch?;
            while rest.len() > max_rows {
                let (first, remainder) = rest.split_at(max_rows);
                rest = remainder;
                yield first;
            }
            yield rest;
        }
    })
}

/// Fails with the first of `ids` that is not in `sorted_existing_ids`.
pub(super) fn require_existing_ids(table: &TableDefinition, ids: &[i64], sorted_existing_ids: &[i64]) -> Result<()> {
    match ids.iter().find(|id| sorted_existing_ids.binary_search(id).is_err()) {
        Some(id) => Err(Error::NotFound(format!("The table \"{}\" has no record with the id {id}.", table.name))),
        None => Ok(()),
    }
}
