use std::sync::Arc;

use async_graphql::{Context, ID, Object};
use tokio::sync::OnceCell;

use super::record::{RecordNode, load_record_page};
use crate::data::{Filter, IdKind, Long};
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments};
use crate::graphql::schema::ingest_endpoint::{IngestEndpointNode, list_ingest_endpoints};
use crate::graphql::schema::run::RunNode;
use crate::integration_table::{Field, RecordSet, TableDefinition, TransformStep};
use crate::run::{Run, RunKind, RunStatus};
use crate::schedule::Period;

/// Caches the values that several fields use, so that those fields are consistent.
pub struct IntegrationTableNode {
    definition: TableDefinition,
    record_set: OnceCell<RecordSet>,
    latest_test: OnceCell<Option<Arc<Run>>>,
    latest_rerun: OnceCell<Option<Arc<Run>>>,
}

impl From<TableDefinition> for IntegrationTableNode {
    fn from(definition: TableDefinition) -> Self {
        Self { definition, record_set: OnceCell::new(), latest_test: OnceCell::new(), latest_rerun: OnceCell::new() }
    }
}

impl IntegrationTableNode {
    async fn get_record_set(&self, ctx: &Context<'_>) -> Result<&RecordSet> {
        self.record_set.get_or_try_init(|| ctx.services().transforms.records.get_records(&self.definition)).await
    }

    async fn find_latest_run(&self, ctx: &Context<'_>, kind: RunKind) -> Result<Option<Arc<Run>>> {
        let cache = if kind == RunKind::TransformTest { &self.latest_test } else { &self.latest_rerun };
        let subject_key = self.definition.get_subject_key();
        cache.get_or_try_init(|| ctx.services().runs.find_latest_run(kind, &subject_key)).await.cloned()
    }

    async fn find_latest_test_or_rerun(&self, ctx: &Context<'_>) -> Result<Option<Arc<Run>>> {
        let test = self.find_latest_run(ctx, RunKind::TransformTest).await?;
        let rerun = self.find_latest_run(ctx, RunKind::TransformRerun).await?;
        Ok(test.into_iter().chain(rerun).max_by_key(|run| run.id))
    }

    async fn find_test_table(&self, ctx: &Context<'_>) -> Result<Option<TestTableNode>> {
        let test = self.find_latest_run(ctx, RunKind::TransformTest).await?;
        let Some(run) = test.filter(|run| *run.status == RunStatus::Succeeded) else { return Ok(None) };
        Ok(ctx.services().transforms.tests.find_test_records(&run).await?.map(TestTableNode))
    }
}

/// A table in the server that receives JSON records, and transforms each with its steps.
#[Object(name = "IntegrationTable")]
impl IntegrationTableNode {
    /// The id of the table.
    fn id(&self) -> ID {
        IdKind::IntegrationTable.format_id(self.definition.id)
    }

    /// The name of the table. Unique, ignoring case.
    fn name(&self) -> &str {
        &self.definition.name
    }

    /// The version of the definition, which starts at 1 and is incremented by each change. Pass it as
    /// `expectedVersion`.
    fn version(&self) -> Long {
        Long(self.definition.version)
    }

    /// Why the stored definition cannot be parsed, or null if it can. A damaged table cannot be used, and the fields
    /// that this message names return placeholders.
    fn definition_error(&self) -> Option<String> {
        self.definition.require_intact().err().map(|error| error.to_string())
    }

    /// The declared fields, each of which is a typed column.
    fn fields(&self, ctx: &Context<'_>) -> Result<&[Field]> {
        let fields = &self.definition.settings.fields;
        ctx.count_response_objects(fields.len())?;
        Ok(fields)
    }

    /// The steps that run on each record before it is stored, in order.
    fn transform_steps(&self, ctx: &Context<'_>) -> Result<&[TransformStep]> {
        let steps = &self.definition.settings.transform_steps;
        ctx.count_response_objects(steps.len())?;
        Ok(steps)
    }

    /// Whether records are stored without running the steps.
    fn disable_transform_steps(&self) -> bool {
        self.definition.settings.disable_transform_steps
    }

    /// Whether a log entry is added each time that a JavaScript step assigns to a field that already has a value.
    fn log_transform_overwrites(&self) -> bool {
        self.definition.settings.log_transform_overwrites
    }

    /// How long records are kept after their `create_ts`. Null if they are kept indefinitely.
    fn retention(&self) -> Option<Period> {
        self.definition.settings.retention
    }

    /// The secret URLs that insert records into the table, oldest first. Requires the scope `tables_read`.
    async fn ingest_endpoints(&self, ctx: &Context<'_>) -> Result<Vec<IngestEndpointNode>> {
        Box::pin(list_ingest_endpoints(ctx, self.definition.id)).await
    }

    /// The number of records in the table.
    async fn record_count(&self, ctx: &Context<'_>) -> Result<Long> {
        self.get_record_set(ctx).await?.count_records().await.map(Long)
    }

    /// The records, ordered by id.
    async fn records(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Conditions on fields, or on built-in columns such as `id`, `create_ts` and `error`.")]
        filters: Option<Vec<Filter>>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<RecordNode>> {
        // Records stay readable if only the steps or other settings are damaged.
        if self.definition.has_damaged_fields() {
            self.definition.require_intact()?;
        }
        load_record_page(ctx, self.get_record_set(ctx).await?, filters, PageArguments { first, after, last, before })
            .await
    }

    /// The status of the latest whole-table test or rerun. Null if there is none.
    async fn transform_status(&self, ctx: &Context<'_>) -> Option<Result<RunStatus>> {
        let run = self.find_latest_test_or_rerun(ctx).await.transpose()?;
        Some(run.map(|run| *run.status))
    }

    /// The progress of the latest whole-table test or rerun, from 0 to 100. Null if there is none.
    async fn transform_percent_complete(&self, ctx: &Context<'_>) -> Option<Result<f64>> {
        let run = self.find_latest_test_or_rerun(ctx).await.transpose()?;
        Some(run.map(|run| run.progress.percent.unwrap_or(0.0)))
    }

    /// The run of the latest whole-table test. Null if there is none.
    async fn latest_test(&self, ctx: &Context<'_>) -> Option<Result<RunNode>> {
        let run = self.find_latest_run(ctx, RunKind::TransformTest).await.transpose()?;
        Some(run.map(RunNode::from))
    }

    /// The output of the latest whole-table test. Null unless that test succeeded.
    async fn test_table(&self, ctx: &Context<'_>) -> Option<Result<TestTableNode>> {
        self.find_test_table(ctx).await.transpose()
    }

    /// The latest rerun. Null if there is none.
    async fn latest_rerun(&self, ctx: &Context<'_>) -> Option<Result<RunNode>> {
        let run = self.find_latest_run(ctx, RunKind::TransformRerun).await.transpose()?;
        Some(run.map(RunNode::from))
    }
}

struct TestTableNode(RecordSet);

/// A copy of an integration table's records, as a whole-table test transformed them.
#[Object(name = "TestTable")]
impl TestTableNode {
    /// The name of the test table in the server's database. Each test creates a new table.
    fn name(&self) -> &str {
        self.0.get_storage_name()
    }

    /// The number of records in the test table.
    async fn record_count(&self) -> Result<Long> {
        self.0.count_records().await.map(Long)
    }

    /// The transformed records, ordered by id.
    async fn records(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Conditions on fields, or on built-in columns such as `id`, `create_ts` and `error`.")]
        filters: Option<Vec<Filter>>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<RecordNode>> {
        load_record_page(ctx, &self.0, filters, PageArguments { first, after, last, before }).await
    }
}
