//! The fields `runs` and `lastRun` of transfers, groups and extract configurations.

use async_graphql::Context;

use super::loaders::{SubjectRunCountKey, SubjectRunsKey};
use super::node::RunNode;
use crate::data::PageRange;
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::run::{RunKind, RunStatus, SubjectRunFilter};

fn build_filter(
    ctx: &Context<'_>,
    kind: RunKind,
    status: Option<RunStatus>,
    dry_run: Option<bool>,
) -> Result<SubjectRunFilter> {
    ctx.require_scope(kind.get_read_scope())?;
    Ok(SubjectRunFilter { kind, status, dry_run, viewer: ctx.caller().subject.clone() })
}

/// `subject_key` is the id of a root transfer or of an extract configuration, or the folded name of a group.
pub(in crate::graphql::schema) async fn list_subject_runs(
    ctx: &Context<'_>,
    kind: RunKind,
    subject_key: impl ToString,
    status: Option<RunStatus>,
    dry_run: Option<bool>,
    arguments: PageArguments,
) -> Result<Page<RunNode>> {
    let filter = build_filter(ctx, kind, status, dry_run)?;
    let subject_key = subject_key.to_string();
    let request = PageRequest::<i64>::new(ctx, arguments)?;
    let page_key =
        SubjectRunsKey { subject_key: subject_key.clone(), filter: filter.clone(), range: request.range.clone() };
    let load_total_count = async {
        if !request.needs_total_count {
            return Ok::<_, Error>(None);
        }
        ctx.loader().load_one(SubjectRunCountKey { subject_key, filter }).await
    };
    // Concurrently, so that the counts of all subjects join one batch, as their pages do.
    let (runs, total_count) = futures::try_join!(ctx.loader().load_one(page_key), load_total_count)?;
    let nodes = runs.unwrap_or_default().into_iter().map(RunNode::from).collect();
    request.build_page(nodes, RunNode::get_run_id, std::future::ready(Ok(total_count.unwrap_or(0)))).await
}

/// Returns the subject's newest run that is not a dry run.
pub(in crate::graphql::schema) async fn find_last_run(
    ctx: &Context<'_>,
    kind: RunKind,
    subject_key: String,
) -> Result<Option<RunNode>> {
    let filter = build_filter(ctx, kind, None, Some(false))?;
    let key = SubjectRunsKey { subject_key, filter, range: PageRange::forward(None, 1) };
    let run = ctx.loader().load_one(key).await?.unwrap_or_default().pop();
    ctx.count_response_objects(run.iter().count())?;
    Ok(run.map(RunNode::from))
}
