//! The entry point for testing steps. A test changes neither the table's steps nor its records.

use std::sync::Arc;

use super::context::TransformContext;
use super::overrides::StepOverrides;
use super::record_test::{self, RecordSelection, RecordTestResult};
use super::steps::{Pipeline, Workload};
use super::table_test::TableTestParameters;
use crate::error::{Error, Result};
use crate::integration_table::{PendingDefinitions, RecordSet, StepPipeline, TableDefinition, validate_table_chains};
use crate::run::{Run, RunKind};

/// Cloning is cheap.
#[derive(Clone)]
pub struct StepTests {
    context: Arc<TransformContext>,
}

impl StepTests {
    pub(super) fn new(context: Arc<TransformContext>) -> Self {
        Self { context }
    }

    /// Returns each selected record before and after the steps.
    pub async fn test_selected_records(
        &self,
        table_name: &str,
        selection: RecordSelection,
        overrides: StepOverrides,
    ) -> Result<Vec<RecordTestResult>> {
        let (table, pipeline) = self.compile_overrides(table_name, &overrides).await?;
        record_test::test_records(&self.context.records, &table, selection, Arc::new(pipeline)).await
    }

    /// Starts a run that transforms a copy of the current records into a test table.
    pub async fn start_table_test(
        &self,
        table_name: &str,
        overrides: StepOverrides,
        started_by: &str,
    ) -> Result<Arc<Run>> {
        let (table, _) = self.compile_overrides(table_name, &overrides).await?;
        let metadata = self.context.records.get_metadata(&table).await?;
        let parameters = TableTestParameters {
            overrides: self.context.snapshot_steps(&table, overrides.start_from).await?,
            last_id: metadata.last_id,
            record_count: metadata.record_count,
        };
        self.context.start_run(RunKind::TransformTest, &table, serde_json::to_value(parameters)?, started_by).await
    }

    /// Returns the run when it has stopped.
    pub async fn stop_table_test(&self, table_name: &str) -> Result<Arc<Run>> {
        let table = self.context.tables.get_table(table_name).await?;
        let run = self.context.tables.stop_active_run(RunKind::TransformTest, &table).await?;
        run.ok_or_else(|| Error::NotRunning(format!("No whole-table test of \"{}\" is running.", table.name)))
    }

    /// Returns the records of the test table that `run` created, or None if that table is gone.
    pub async fn find_test_records(&self, run: &Run) -> Result<Option<RecordSet>> {
        let Some(table) = self.context.find_run_table(run).await? else { return Ok(None) };
        let Some(test_table) = table.test_table.as_ref().filter(|test_table| test_table.run_id == run.id) else {
            return Ok(None);
        };
        let records = self.context.records.get_test_records(&table, test_table);
        // A crash of PostgreSQL empties a test table.
        let is_lost = test_table.record_count > 0 && records.list_ids(Some(1)).await?.is_empty();
        Ok((!is_lost).then_some(records))
    }

    /// Returns the table with `overrides` applied, and its pipeline. Rejects steps that could not be saved in the table.
    async fn compile_overrides(
        &self,
        table_name: &str,
        overrides: &StepOverrides,
    ) -> Result<(TableDefinition, Pipeline)> {
        let context = &self.context;
        let table = overrides.apply_to(context.tables.get_table(table_name).await?);
        let pipeline = context.compiler.validate_and_compile(&table, PendingDefinitions::default()).await?;
        if !pipeline.targets().is_empty() {
            validate_table_chains(&context.tables.list_tables().await?, &table)?;
        }
        Ok((table, pipeline.configure(overrides.start_from, Workload::Interactive)))
    }
}
