//! The type `TransferGroup`, and the root fields that read and edit saved groups.

use std::sync::Arc;

use async_graphql::{Context, Object};
use foldhash::HashMap;
use tokio::sync::OnceCell;

use super::owned_node::OwnedTransferNode;
use super::query::load_readable_snapshot;
use crate::auth::Scope;
use crate::data::{DateTime, Long};
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::long_list::LongList;
use crate::graphql::paging::{Page, PageArguments};
use crate::graphql::schema::arguments::to_version;
use crate::graphql::schema::next_runs::list_next_runs;
use crate::graphql::schema::run::{RunNode, find_last_run, list_subject_runs};
use crate::run::{RunKind, RunStatus};
use crate::schedule::{Period, RetryPolicy, Scheduler};
use crate::transfer::groups::{self, TransferGroup, TransferGroupInput};
use crate::transfer::{Transfer, TransferSnapshot};

struct MemberIndex {
    snapshot: Arc<TransferSnapshot>,
    by_folded_name: HashMap<String, Vec<Arc<Transfer>>>,
}

struct TransferGroupNode {
    group: TransferGroup,
    /// Shared by the groups of one list, so that it reads the transfers once.
    members: Arc<OnceCell<MemberIndex>>,
}

/// A saved group: main transfers that run one after another, each with its own commit.
#[Object(name = "TransferGroup")]
impl TransferGroupNode {
    /// The name of the group. Unique, ignoring case.
    fn name(&self) -> &str {
        &self.group.name
    }

    /// The version, which each change increments. Pass it as `expectedVersion`.
    fn version(&self) -> Long {
        Long(self.group.version)
    }

    /// The purpose of the group, as free text. Null if none is set.
    fn description(&self) -> Option<&str> {
        self.group.definition.description.as_deref()
    }

    /// When the `LIVE` members run automatically. Null if the group only runs on request.
    fn scheduler(&self) -> Option<&Scheduler> {
        self.group.definition.scheduler.as_ref()
    }

    /// A run of the group fails if all its members together take longer. Null means no limit.
    fn timeout(&self) -> Option<Period> {
        self.group.definition.timeout
    }

    /// How a run of the group is retried after an outage. Null means 3 attempts for a scheduled run, and no retry for a
    /// manual one.
    fn retry(&self) -> Option<RetryPolicy> {
        self.group.definition.retry
    }

    /// Why the stored definition cannot be parsed, or null if it can.
    fn definition_error(&self) -> Option<String> {
        self.group.require_intact().err().map(|error| error.to_string())
    }

    /// The main transfers whose `group` is this name, in code order, which is the order in which they run.
    async fn transfers(&self, ctx: &Context<'_>) -> Result<Vec<OwnedTransferNode>> {
        let load_index = || async {
            let snapshot = load_readable_snapshot(ctx).await?;
            Ok::<_, Error>(MemberIndex { by_folded_name: groups::index_members(&snapshot), snapshot })
        };
        let index = self.members.get_or_try_init(load_index).await?;
        let members = index.by_folded_name.get(&self.group.folded_name).map(Vec::as_slice).unwrap_or_default();
        ctx.count_response_objects(members.len())?;
        Ok(members.iter().map(|member| OwnedTransferNode::new(index.snapshot.clone(), member.clone())).collect())
    }

    /// The next scheduled start times. Empty without a scheduler.
    async fn next_runs(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The number of times to return, at most 1,000.", default = 5)] count: i32,
    ) -> Result<LongList<DateTime>> {
        Box::pin(list_next_runs(ctx, self.group.get_schedule(), count)).await
    }

    /// The latest run of the group. Null if there is none.
    async fn last_run(&self, ctx: &Context<'_>) -> Option<Result<RunNode>> {
        Box::pin(find_last_run(ctx, RunKind::TransferGroup, self.group.folded_name.clone())).await.transpose()
    }

    /// The runs of the group, newest first.
    async fn runs(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Only runs with this status.")] status: Option<RunStatus>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<RunNode>> {
        let arguments = PageArguments { first, after, last, before };
        let subject_key = self.group.folded_name.clone();
        Box::pin(list_subject_runs(ctx, RunKind::TransferGroup, subject_key, status, None, arguments)).await
    }
}

#[derive(Default)]
pub struct TransferGroupQuery;

#[Object]
impl TransferGroupQuery {
    /// The saved groups, ordered by name. A group that transfers name can also run without being saved.
    async fn transfer_groups(&self, ctx: &Context<'_>) -> Result<Vec<TransferGroupNode>> {
        let catalog = &ctx.require_scope(Scope::TransfersRead)?.catalog;
        let saved_groups = groups::list_groups(&mut catalog.get_connection().await?).await?;
        ctx.count_response_objects(saved_groups.len())?;
        let members = Arc::new(OnceCell::new());
        Ok(saved_groups.into_iter().map(|group| TransferGroupNode { group, members: members.clone() }).collect())
    }
}

#[derive(Default)]
pub struct TransferGroupMutation;

#[Object]
impl TransferGroupMutation {
    /// Creates a group, or replaces its whole definition.
    async fn save_transfer_group(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The definition of the group.")] input: TransferGroupInput,
        #[graphql(desc = "The version that the group must have, or 0 if it must not exist. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<TransferGroupNode> {
        let transfers = &ctx.require_scope(Scope::TransfersWrite)?.transfers;
        let group = Box::pin(transfers.save_group(ctx.caller(), input, to_version(expected_version))).await?;
        Ok(TransferGroupNode { group, members: Arc::default() })
    }

    /// Deletes a saved group with its schedule, and returns true. Its transfers and its runs are kept.
    async fn delete_transfer_group(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the group.")] name: String,
        #[graphql(desc = "The version that the group must have. Null skips the check.")] expected_version: Option<Long>,
    ) -> Result<bool> {
        let transfers = &ctx.require_scope(Scope::TransfersWrite)?.transfers;
        Box::pin(transfers.delete_group(ctx.caller(), &name, to_version(expected_version))).await?;
        Ok(true)
    }
}
