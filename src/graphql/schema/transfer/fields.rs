//! The fields of the type `Transfer`.

use async_graphql::parser::types::Field;
use async_graphql::{Context, ID, InputType, Object, Value};

use super::comment::CommentNode;
use super::node::TransferNode;
use crate::data::{DateTime, IdKind, Json, Long};
use crate::error::{Problem, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::loaders::{CommentsKey, LastRunKey};
use crate::graphql::long_list::LongList;
use crate::graphql::paging::{Page, PageArguments};
use crate::graphql::schema::next_runs::list_next_runs;
use crate::graphql::schema::run::{RunNode, list_subject_runs};
use crate::run::{RunKind, RunStatus};
use crate::transfer::{Definition, TransferType};

/// A leaf field whose value is in the snapshot, with the function that returns it without a future.
#[derive(Clone, Copy)]
pub(super) enum StoredField {
    Own(fn(&TransferFields<'_>, &Context<'_>) -> Value),
    Attribute(fn(&Definition) -> Value),
}

impl StoredField {
    /// Each function calls the field's resolver, to which `#[Object]` has added the parameter `ctx`.
    pub fn find(field: &Field) -> Option<Self> {
        if !field.selection_set.node.items.is_empty() {
            return None;
        }
        Some(match field.name.node.as_str() {
            "__typename" => Self::Own(|_, _| Value::from("Transfer")),
            "id" => Self::Own(|fields, ctx| Value::String(fields.id(ctx).0)),
            "code" => Self::Own(|fields, ctx| Value::from(fields.code(ctx))),
            "description" => Self::Own(|fields, ctx| Value::from(fields.description(ctx))),
            "version" => Self::Own(|fields, ctx| fields.version(ctx).to_value()),
            "updatedAt" => Self::Own(|fields, ctx| fields.updated_at(ctx).to_value()),
            "updatedBy" => Self::Own(|fields, ctx| fields.updated_by(ctx).map_or(Value::Null, Value::from)),
            "type" => Self::Own(|fields, ctx| fields.type_number(ctx).to_value()),
            "transferType" => Self::Own(|fields, ctx| fields.transfer_type(ctx).to_value()),
            "mainTransferCode" => {
                Self::Own(|fields, ctx| fields.main_transfer_code(ctx).map_or(Value::Null, Value::from))
            }
            name => Self::Attribute(Definition::find_graphql_getter(name)?),
        })
    }

    pub fn get_value(self, node: &TransferNode<'_>, ctx: &Context<'_>) -> Value {
        match self {
            Self::Own(get_value) => get_value(&TransferFields(node), ctx),
            Self::Attribute(get_value) => get_value(node.transfer.definition()),
        }
    }
}

/// If `field_name` is a list of children, returns their type, which is None for all types.
pub(super) fn get_child_type(field_name: &str) -> Option<Option<TransferType>> {
    if field_name == "children" {
        return Some(None);
    }
    let child_field = TransferType::CHILD_FIELDS.into_iter().find(|(_, name)| *name == field_name);
    child_field.map(|(child_type, _)| Some(child_type))
}

impl TransferNode<'_> {
    fn list_children(&self, ctx: &Context<'_>, child_type: Option<TransferType>) -> Result<Vec<Self>> {
        let nodes: Vec<_> = self.iterate_children(child_type).collect();
        ctx.count_response_objects(nodes.len())?;
        Ok(nodes)
    }

    async fn list_problems(&self, ctx: &Context<'_>) -> Result<Vec<Problem>> {
        let problems = ctx.services().engine.list_problems(self.snapshot, self.transfer).await?;
        ctx.count_response_objects(problems.len())?;
        Ok(problems)
    }

    async fn get_cursor(&self, ctx: &Context<'_>) -> Result<Option<Json>> {
        let services = ctx.services();
        if self.transfer.definition().is_incremental() {
            // The cursor is a row value.
            let access = services.transfers.load_table_access(self.snapshot, self.transfer).await?;
            ctx.caller().require_scopes(&access.get_row_scopes())?;
        }
        Ok(services.engine.get_cursor(self.snapshot, self.transfer).await?.map(Json))
    }
}

/// Each resolver boxes the future that it awaits, to keep the futures of all fields small.
pub(super) struct TransferFields<'a>(pub &'a TransferNode<'a>);

/// Synchronizes a destination table with a source table. A main transfer and its descendants run in one transaction.
#[Object(name = "Transfer")]
impl TransferFields<'_> {
    /// The id of the transfer, which stays the same when the code changes.
    fn id(&self) -> ID {
        IdKind::Transfer.format_id(self.0.transfer.id)
    }

    /// The name of the transfer. Unique among all transfers, including children, ignoring case.
    fn code(&self) -> &str {
        &self.0.transfer.code
    }

    /// The purpose of the transfer, as free text.
    fn description(&self) -> &str {
        &self.0.transfer.description
    }

    /// The version of this transfer, which each change to it increments. Changes to its children do not. Pass it as
    /// `expectedVersion`.
    fn version(&self) -> Long {
        Long(self.0.transfer.version)
    }

    /// When this transfer was created or last changed. Null if that was before the server recorded it.
    fn updated_at(&self) -> Option<DateTime> {
        self.0.transfer.updated_at
    }

    /// The subject of the token that created or last changed this transfer. Null if `updatedAt` is null.
    fn updated_by(&self) -> Option<&str> {
        self.0.transfer.updated_by.as_deref()
    }

    /// `transferType` as a number: 0 for a main transfer, 1 for a sub-transfer, 2 for a scatter and 3 for a gather.
    #[graphql(name = "type")]
    fn type_number(&self) -> i32 {
        self.0.transfer.transfer_type as i32
    }

    /// The role of the transfer in its tree.
    fn transfer_type(&self) -> TransferType {
        self.0.transfer.transfer_type
    }

    /// The code of the main transfer at the root of the tree. Null for a main transfer.
    fn main_transfer_code(&self) -> Option<&str> {
        self.0.transfer.parent_id.map(|_| self.0.snapshot.get_root(self.0.transfer).code.as_str())
    }

    #[graphql(flatten)]
    fn definition(&self) -> &Definition {
        self.0.transfer.definition()
    }

    /// The parent transfer. Null for a main transfer.
    fn parent(&self, ctx: &Context<'_>) -> Result<Option<TransferNode<'_>>> {
        let Some(parent) = self.0.get_parent() else { return Ok(None) };
        ctx.count_response_objects(1)?;
        Ok(Some(parent))
    }

    /// The children of all types: `subTransfers`, then `scatters`, then `gathers`. `transferType` tells them apart.
    fn children(&self, ctx: &Context<'_>) -> Result<Vec<TransferNode<'_>>> {
        self.0.list_children(ctx, None)
    }

    /// The children that transfer the detail rows of each row, such as an order's lines. They are listed, and run, in
    /// order of creation.
    fn sub_transfers(&self, ctx: &Context<'_>) -> Result<Vec<TransferNode<'_>>> {
        self.0.list_children(ctx, Some(TransferType::SubTransfer))
    }

    /// The children that expand each row into several destination rows.
    fn scatters(&self, ctx: &Context<'_>) -> Result<Vec<TransferNode<'_>>> {
        self.0.list_children(ctx, Some(TransferType::ScatterTransfer))
    }

    /// The children that aggregate several source rows into fields of each row.
    fn gathers(&self, ctx: &Context<'_>) -> Result<Vec<TransferNode<'_>>> {
        self.0.list_children(ctx, Some(TransferType::GatherTransfer))
    }

    /// The comments on the transfer, oldest first.
    async fn comments(&self, ctx: &Context<'_>) -> Result<Vec<CommentNode>> {
        let key = CommentsKey { transfer_id: self.0.transfer.id };
        let comments = Box::pin(ctx.loader().load_one(key)).await?.unwrap_or_default();
        ctx.count_response_objects(comments.len())?;
        Ok(comments.iter().cloned().map(CommentNode).collect())
    }

    /// The validation errors that prevent the transfer from running. Empty if it can run. Validation reads the table
    /// schemas, so this is null, with the error `UNAVAILABLE`, while one of the data stores is down.
    async fn problems(&self, ctx: &Context<'_>) -> Option<Result<Vec<Problem>>> {
        Some(Box::pin(self.0.list_problems(ctx)).await)
    }

    /// The latest run of the transfer's tree, not counting dry runs. Null if there is none.
    async fn last_run(&self, ctx: &Context<'_>) -> Option<Result<RunNode>> {
        let key = LastRunKey { subject_key: self.0.snapshot.get_root(self.0.transfer).id.to_string() };
        Box::pin(ctx.loader().load_one(key)).await.map(|run| run.map(RunNode::from)).transpose()
    }

    /// The runs of the transfer's tree, newest first. They stay with the transfer when its code changes.
    #[allow(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn runs(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Only runs with this status.")] status: Option<RunStatus>,
        #[graphql(desc = "Only dry runs if true, and only real runs if false.")] dry_run: Option<bool>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<RunNode>> {
        let root_id = self.0.snapshot.get_root(self.0.transfer).id;
        let arguments = PageArguments { first, after, last, before };
        Box::pin(list_subject_runs(ctx, RunKind::Transfer, root_id, status, dry_run, arguments)).await
    }

    /// The watermark: the lowest cursor value that the next incremental run reads. Null if it reads all rows.
    async fn cursor(&self, ctx: &Context<'_>) -> Option<Result<Json>> {
        Box::pin(self.0.get_cursor(ctx)).await.transpose()
    }

    /// The next scheduled start times. Empty unless the transfer is `LIVE` and has a scheduler.
    async fn next_runs(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The number of times to return, at most 1,000.", default = 5)] count: i32,
    ) -> Result<LongList<DateTime>> {
        Box::pin(list_next_runs(ctx, self.0.transfer.get_schedule(), count)).await
    }
}
