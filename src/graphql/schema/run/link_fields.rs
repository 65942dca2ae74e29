//! The fields of `Run` that lead to other runs, to definitions and to the log. Each is loaded in batches.

use std::sync::Arc;

use async_graphql::{Context, Object};

use super::loaders::{ChildRunsKey, ExtractConfigurationKey, RunKey, RunLogKey, RunStepsKey};
use super::node::RunNode;
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::graphql::schema::extract::ConfigurationNode;
use crate::graphql::schema::transfer::{OwnedTransferNode, find_readable_transfer};
use crate::integration_table::TransformStep;
use crate::run::{Run, RunKind, RunLogEntry};

pub struct LinkRunFields(pub Arc<Run>);

#[Object]
impl LinkRunFields {
    /// The failed run that this run follows as its next attempt. Null for a first attempt, or if that run has been
    /// purged.
    async fn retry_of(&self, ctx: &Context<'_>) -> Option<Result<RunNode>> {
        Box::pin(find_linked_run(ctx, self.0.retry_of_id?)).await.transpose()
    }

    /// The run of the group that this run is a member of. Null for any other run.
    async fn parent(&self, ctx: &Context<'_>) -> Option<Result<RunNode>> {
        Box::pin(find_linked_run(ctx, self.0.parent_id?)).await.transpose()
    }

    /// The runs of a group's members so far, in order. A retry omits the members that were already committed. Empty for
    /// other kinds of run.
    async fn children(&self, ctx: &Context<'_>) -> Result<Vec<RunNode>> {
        if *self.0.kind != RunKind::TransferGroup {
            return Ok(Vec::new());
        }
        let children = Box::pin(ctx.loader().load_one(ChildRunsKey(self.0.id))).await?.unwrap_or_default();
        ctx.count_response_objects(children.len())?;
        Ok(children.into_iter().map(RunNode::from).collect())
    }

    /// What the run did and waited for, oldest first. At most 200 entries: the first ones, and the latest.
    async fn log(&self, ctx: &Context<'_>) -> Result<Vec<RunLogEntry>> {
        let entries = Box::pin(ctx.loader().load_one(RunLogKey(self.0.id))).await?.unwrap_or_default();
        ctx.count_response_objects(entries.len())?;
        Ok(entries.to_vec())
    }

    /// The main transfer as it is now, even if its code has changed. Null if it has been deleted, and for other kinds
    /// of run.
    async fn transfer(&self, ctx: &Context<'_>) -> Option<Result<OwnedTransferNode>> {
        Box::pin(find_readable_transfer(ctx, find_subject_id(&self.0, RunKind::Transfer)?)).await.transpose()
    }

    /// The extract configuration or draft as it is now, even if its name has changed. Null if it has been deleted, and
    /// for other kinds of run.
    async fn extract_configuration(&self, ctx: &Context<'_>) -> Option<Result<ConfigurationNode>> {
        Box::pin(find_configuration(ctx, find_subject_id(&self.0, RunKind::Extract)?)).await.transpose()
    }

    /// The steps that a table test or a rerun applies, with the code of each code package in `code`. Null for other
    /// kinds of run.
    async fn transform_steps(&self, ctx: &Context<'_>) -> Option<Result<Vec<Arc<TransformStep>>>> {
        Box::pin(find_transform_steps(ctx, &self.0)).await.transpose()
    }
}

fn find_subject_id(run: &Run, kind: RunKind) -> Option<i64> {
    run.subject_key.parse().ok().filter(|_| *run.kind == kind)
}

/// A linked run needs no scope of its own: it has the same read scope, and is never a dry run.
async fn find_linked_run(ctx: &Context<'_>, id: i64) -> Result<Option<RunNode>> {
    ctx.count_response_objects(1)?;
    Ok(ctx.loader().load_one(RunKey(id)).await?.map(RunNode::from))
}

async fn find_configuration(ctx: &Context<'_>, id: i64) -> Result<Option<ConfigurationNode>> {
    ctx.count_response_objects(1)?;
    let configuration = ctx.loader().load_one(ExtractConfigurationKey(id)).await?;
    Ok(configuration.filter(|found| found.is_visible_to(ctx.caller())).map(ConfigurationNode))
}

async fn find_transform_steps(ctx: &Context<'_>, run: &Run) -> Result<Option<Vec<Arc<TransformStep>>>> {
    if !matches!(*run.kind, RunKind::TransformTest | RunKind::TransformRerun) {
        return Ok(None);
    }
    let steps = ctx.loader().load_one(RunStepsKey(run.id)).await?;
    ctx.count_response_objects(steps.as_ref().map_or(0, Vec::len))?;
    Ok(steps)
}
