use async_graphql::{Context, Object, SimpleObject};

use super::code_package::CodePackageNode;
use super::step_test::{TestTransformScope, TransformTest, test_steps};
use super::table::IntegrationTableNode;
use crate::auth::Scope;
use crate::data::Long;
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::graphql::long_list::LongList;
use crate::graphql::schema::arguments::to_version;
use crate::graphql::schema::run::RunNode;
use crate::integration_table::{IntegrationTableInput, IntegrationTablePatch, RecordInput, RecordState, TransformStep};
use crate::transform::{CodePackageInput, StepOverrides, TransformServices};

/// The result of `insertRecords`.
#[derive(SimpleObject)]
struct InsertedRecords {
    /// The ids of the inserted records, in input order.
    ids: LongList<Long>,
    /// The number of inserted records for which a step failed.
    error_count: i32,
}

fn require_write_scope<'a>(ctx: &Context<'a>) -> Result<&'a TransformServices> {
    Ok(&ctx.require_scope(Scope::TablesWrite)?.transforms)
}

fn to_record_ids(ids: Option<Vec<Long>>) -> Option<Vec<i64>> {
    ids.map(|ids| ids.into_iter().map(|id| id.0).collect())
}

#[derive(Default)]
pub struct TransformMutation;

#[Object]
impl TransformMutation {
    /// Creates an empty integration table.
    async fn create_integration_table(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The definition of the table.")] input: IntegrationTableInput,
    ) -> Result<IntegrationTableNode> {
        let (name, settings) = input.into_parts();
        Ok(require_write_scope(ctx)?.tables.create_table(name, settings, &ctx.caller().subject).await?.into())
    }

    /// Updates the definition of an integration table.
    async fn alter_integration_table(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table.")] name: String,
        #[graphql(desc = "The settings to change. Omitted settings keep their values.")] input: IntegrationTablePatch,
        #[graphql(desc = "The version that the table must have. Null skips the check.")] expected_version: Option<Long>,
    ) -> Result<IntegrationTableNode> {
        let tables = &require_write_scope(ctx)?.tables;
        Ok(tables.alter_table(&name, input, to_version(expected_version), &ctx.caller().subject).await?.into())
    }

    /// Stops the table's test and rerun, deletes the table with its records, and returns true. Fails if a step of
    /// another table writes to it.
    async fn delete_integration_table(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table.")] name: String,
    ) -> Result<bool> {
        require_write_scope(ctx)?.tables.delete_table(&name, &ctx.caller().subject).await?;
        Ok(true)
    }

    /// Runs the table's steps on the records and inserts them, in one transaction. A record whose step fails is
    /// inserted with `error` set to true.
    async fn insert_records(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table.")] table_name: String,
        #[graphql(desc = "The records to insert. Upload large files to `POST /tables/{name}/records` instead.")]
        records: Vec<RecordInput>,
    ) -> Result<InsertedRecords> {
        let summary = require_write_scope(ctx)?.records.insert_records(&table_name, records).await?;
        let ids = (summary.first_id..summary.first_id + summary.record_count).map(Long).collect();
        Ok(InsertedRecords { ids: LongList(ids), error_count: summary.error_count as i32 })
    }

    /// Tests steps on stored records, without changing the table's steps or records.
    #[expect(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn test_integration_table_transform_steps(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table.")] table_name: String,
        #[graphql(desc = "The records to test, or `STOP`.")] test_transform_scope: TestTransformScope,
        #[graphql(desc = "The steps to test. By default the table's own.")] transform_steps: Option<Vec<TransformStep>>,
        #[graphql(desc = "The record ids for `SPECIFIC_RECORDS`, at most 1,000.")] ids: Option<Vec<Long>>,
        #[graphql(desc = "Overrides the table's `logTransformOverwrites`.")] log_transform_overwrites: Option<bool>,
        #[graphql(
            desc = "The initial state of each record. By default `STORED` with `transformSteps`, else `INSERTED`."
        )]
        start_from: Option<RecordState>,
    ) -> Result<TransformTest> {
        let tests = &require_write_scope(ctx)?.tests;
        let overrides = StepOverrides::new(transform_steps, log_transform_overwrites, start_from);
        test_steps(ctx, tests, &table_name, test_transform_scope, to_record_ids(ids), overrides).await
    }

    /// Queues a run that applies the table's steps again to stored records. The run commits in batches.
    async fn rerun_integration_table_transform_steps(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table.")] table_name: String,
        #[graphql(desc = "The ids of the records. By default all records that exist now.")] ids: Option<Vec<Long>>,
        #[graphql(desc = "The initial state of each record. By default `INSERTED`, for the result of a new insert.")]
        start_from: Option<RecordState>,
        #[graphql(desc = "The version that the table must have. Null skips the check.")] expected_version: Option<Long>,
    ) -> Result<RunNode> {
        let reruns = &require_write_scope(ctx)?.reruns;
        let ids = to_record_ids(ids);
        let started_by = &ctx.caller().subject;
        Ok(reruns.start_rerun(&table_name, ids, start_from, to_version(expected_version), started_by).await?.into())
    }

    /// Replaces the steps of the target table with those of another table, and returns the target table.
    async fn copy_integration_table_transform_steps(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table to copy the steps from.")] table_name: String,
        #[graphql(desc = "The name of the table to copy the steps to.")] target_table_name: String,
    ) -> Result<IntegrationTableNode> {
        let tables = &require_write_scope(ctx)?.tables;
        Ok(tables.copy_steps(&table_name, &target_table_name, &ctx.caller().subject).await?.into())
    }

    /// Creates a code package, or adds a version to it. Steps that refer to the package use the new version at once.
    async fn save_code_package(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the package. Unique, ignoring case.")] name: String,
        #[graphql(desc = "JavaScript that modifies the variable `record`.")] code: String,
        #[graphql(desc = "The purpose of the package. Null keeps the previous description.")] description: Option<
            String,
        >,
        #[graphql(desc = "The version that the package must have, or 0 if it must not exist. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<CodePackageNode> {
        let code_packages = &require_write_scope(ctx)?.code_packages;
        let input = CodePackageInput { name, code, description };
        let author = &ctx.caller().subject;
        code_packages.save_code_package(input, to_version(expected_version), author).await.map(CodePackageNode)
    }

    /// Deletes a code package with its `history`, and returns true. Its revisions stay. Fails if a step uses it.
    async fn delete_code_package(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the package, ignoring case.")] name: String,
    ) -> Result<bool> {
        require_write_scope(ctx)?.code_packages.delete_code_package(name, &ctx.caller().subject).await?;
        Ok(true)
    }
}
