//! The root fields that read, stop and follow runs.

use std::sync::Arc;

use async_graphql::{Context, ID, Object, Subscription};
use futures::{Stream, TryStreamExt};

use super::node::RunNode;
use crate::auth::Caller;
use crate::data::{DateTime, IdKind};
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::run::{Run, RunFilter, RunKind, RunStatus};

/// Returns `kind`, or if it is None, all kinds that `caller` may read. Fails if the caller may read none of them.
fn list_readable_kinds(caller: &Caller, kind: Option<RunKind>) -> Result<Vec<RunKind>> {
    if let Some(kind) = kind {
        caller.require_scope(kind.get_read_scope())?;
        return Ok(vec![kind]);
    }
    let kinds: Vec<_> = RunKind::ALL.into_iter().filter(|kind| caller.has_scope(kind.get_read_scope())).collect();
    if kinds.is_empty() {
        let message = "Reading runs requires the scope transfers_read, extracts_read or tables_read.";
        return Err(Error::Forbidden(message.into()));
    }
    Ok(kinds)
}

pub async fn get_readable_run(ctx: &Context<'_>, id: &ID) -> Result<Arc<Run>> {
    // Checked first, so that a caller without any read scope cannot learn which ids exist.
    list_readable_kinds(ctx.caller(), None)?;
    let run = ctx.services().runs.get_run(IdKind::Run.parse_id(id)?).await?;
    if !run.is_visible_to(&ctx.caller().subject) {
        return Err(Error::not_found("run", run.id));
    }
    ctx.require_scope(run.kind.get_read_scope())?;
    Ok(run)
}

#[derive(Default)]
pub struct RunQuery;

#[Object]
impl RunQuery {
    /// One run. Null, with the error `NOT_FOUND`, if it does not exist.
    async fn run(&self, ctx: &Context<'_>, #[graphql(desc = "The id of the run.")] id: ID) -> Option<Result<RunNode>> {
        Some(get_readable_run(ctx, &id).await.map(RunNode::from))
    }

    /// The runs that the caller may read, newest first. The dry run of a draft is visible only to the draft's owner.
    #[allow(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn runs(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Only runs of this kind.")] kind: Option<RunKind>,
        #[graphql(desc = "Only runs with this status.")] status: Option<RunStatus>,
        #[graphql(desc = "True lists only dry runs, and false only other runs.")] dry_run: Option<bool>,
        #[graphql(
            desc = "Only runs whose `subject` is exactly this text. The field `runs` of a transfer or an extract \
                          configuration also follows a rename."
        )]
        subject: Option<String>,
        #[graphql(desc = "Only runs whose `createdAt` is later than this time.")] created_after: Option<DateTime>,
        #[graphql(desc = "Only runs whose `createdAt` is earlier than this time.")] created_before: Option<DateTime>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<RunNode>> {
        let kinds = Some(list_readable_kinds(ctx.caller(), kind)?);
        let viewer = Some(ctx.caller().subject.clone());
        let filter = RunFilter {
            kinds,
            status,
            dry_run,
            subject,
            created_after,
            created_before,
            viewer,
            ..RunFilter::default()
        };
        Box::pin(list_runs(ctx, &filter, PageArguments { first, after, last, before })).await
    }
}

/// With a time range, the list is ordered by the creation time, which differs from the order of ids only among
/// concurrent runs.
async fn list_runs(ctx: &Context<'_>, filter: &RunFilter, arguments: PageArguments) -> Result<Page<RunNode>> {
    let service = &ctx.services().runs;
    if !filter.has_time_range() {
        let request = PageRequest::<i64>::new(ctx, arguments)?;
        let nodes = service.list_runs(filter, &request.range).await?.into_iter().map(RunNode::from).collect();
        return request.build_page(nodes, RunNode::get_run_id, service.count_runs(filter)).await;
    }
    let request = PageRequest::<(DateTime, i64)>::new(ctx, arguments)?;
    let range = request.range.clone().map_keys(|(created_at, id)| (created_at.to_naive(), id));
    let nodes = service.list_runs_by_creation(filter, &range).await?.into_iter().map(RunNode::from).collect();
    let get_key = |node: &RunNode| (DateTime::from(node.get_run().created_at), node.get_run_id());
    request.build_page(nodes, get_key, service.count_runs(filter)).await
}

#[derive(Default)]
pub struct RunMutation;

#[Object]
impl RunMutation {
    /// Stops a run, and returns it once it has ended. If its commit was already sent, the run can still succeed. For
    /// a run that has `retryAt`, cancels the retry.
    async fn stop_run(&self, ctx: &Context<'_>, #[graphql(desc = "The id of the run.")] id: ID) -> Result<RunNode> {
        let run = get_readable_run(ctx, &id).await?;
        ctx.require_scope(run.kind.get_write_scope())?.runs.stop_run(run.id).await.map(RunNode::from)
    }
}

#[derive(Default)]
pub struct RunSubscription;

#[Subscription]
impl RunSubscription {
    /// Sends the current state of a run, and then each change. Completes after the final state.
    async fn run_progress(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The id of the run.")] id: ID,
    ) -> Result<impl Stream<Item = Result<RunNode>> + use<>> {
        let run = get_readable_run(ctx, &id).await?;
        Ok(ctx.services().runs.follow_run(run.id).map_ok(RunNode::from))
    }

    /// Sends each change of the runs that the caller may read. A slow client may miss intermediate states, but never
    /// a final state.
    async fn run_updates(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Only runs of this kind.")] kind: Option<RunKind>,
    ) -> Result<impl Stream<Item = Result<RunNode>> + use<>> {
        let filter = RunFilter {
            kinds: Some(list_readable_kinds(ctx.caller(), kind)?),
            viewer: Some(ctx.caller().subject.clone()),
            ..RunFilter::default()
        };
        Ok(ctx.services().runs.watch_runs(filter, false).map_ok(RunNode::from))
    }
}
