use std::sync::Arc;

use async_graphql::{Context, ID, Object};

use super::list::{ListShape, TransferList};
use super::node::TransferNode;
use crate::auth::Scope;
use crate::data::IdKind;
use crate::error::{Error, Problem, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments};
use crate::run::RunStatus;
use crate::transfer::document::{self, ExportFormat};
use crate::transfer::{
    PendingEdit, Transfer, TransferFilter, TransferOrder, TransferPatch, TransferSnapshot, TransferStatus, TransferType,
};

/// The estimated memory of one transfer in an export.
const EXPORTED_TRANSFER_BYTES: usize = 1 << 10;

/// Waits for the memory to export `transfer_count` transfers. They also count as response objects, which bounds
/// repeated exports under aliases.
pub async fn reserve_export_memory(ctx: &Context<'_>, transfer_count: usize) -> Result<()> {
    ctx.count_response_objects(transfer_count)?;
    ctx.meter().reserve(transfer_count * EXPORTED_TRANSFER_BYTES).await
}

pub async fn load_readable_snapshot(ctx: &Context<'_>) -> Result<Arc<TransferSnapshot>> {
    let transfers = &ctx.require_scope(Scope::TransfersRead)?.transfers;
    match ctx.state().transfers_version {
        Some(version) => transfers.get_snapshot_since(version).await,
        None => transfers.get_snapshot().await,
    }
}

/// Keeps the snapshot until the request ends, so a field that a subscription can select must not call it.
pub async fn get_readable_snapshot<'a>(ctx: &Context<'a>) -> Result<&'a TransferSnapshot> {
    Ok(ctx.retain_snapshot(load_readable_snapshot(ctx).await?))
}

fn get_by_id<'a>(snapshot: &'a TransferSnapshot, id: &ID) -> Result<&'a Arc<Transfer>> {
    snapshot.get(IdKind::Transfer.parse_id(id)?).ok_or_else(|| Error::not_found("transfer", id.as_str()))
}

async fn get_transfer<'a>(ctx: &Context<'a>, id: Option<ID>, code: Option<String>) -> Result<TransferNode<'a>> {
    let snapshot = get_readable_snapshot(ctx).await?;
    let transfer = match (id, code) {
        (Some(id), None) => get_by_id(snapshot, &id)?,
        (None, Some(code)) => snapshot.require(&code)?,
        _ => return Err(Error::invalid_input("Pass exactly one of the arguments id and code.")),
    };
    Ok(TransferNode { snapshot, transfer })
}

async fn list_pending_problems(ctx: &Context<'_>, edit: PendingEdit) -> Result<Vec<Problem>> {
    let services = ctx.require_scope(Scope::TransfersWrite)?;
    let saved = services.transfers.get_snapshot().await?;
    let preview = saved.preview_edit(&mut services.catalog.get_connection().await?, ctx.caller(), edit).await;
    let problems = match preview {
        Ok((snapshot, id)) => {
            let transfer = snapshot.get(id).ok_or_else(|| Error::internal("an edited transfer is missing"))?;
            services.engine.list_problems(&snapshot, transfer).await?
        }
        Err(Error::InvalidInput(problems)) => problems.0,
        Err(Error::AlreadyExists(message)) => vec![Problem { field: Some("code".into()), message }],
        Err(error) => return Err(error),
    };
    ctx.count_response_objects(problems.len())?;
    Ok(problems)
}

#[derive(Default)]
pub struct TransferQuery;

#[Object]
impl TransferQuery {
    /// One main or child transfer. Null, with the error `NOT_FOUND`, if it does not exist.
    async fn transfer<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "The id of the transfer. Pass either `id` or `code`.")] id: Option<ID>,
        #[graphql(desc = "The code of the transfer, ignoring case.")] code: Option<String>,
    ) -> Option<Result<TransferNode<'a>>> {
        Some(get_transfer(ctx, id, code).await)
    }

    /// The main transfers. With `search`, those with a match anywhere in their tree.
    #[allow(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn transfers<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "Text to find in the code, description, group, data stores or tables, ignoring case.")]
        search: Option<String>,
        #[graphql(desc = "Only main transfers with this status.")] status: Option<TransferStatus>,
        #[graphql(desc = "Only main transfers in this group.")] group: Option<String>,
        #[graphql(desc = "Only main transfers whose `lastRun` has this status.")] last_run_status: Option<RunStatus>,
        #[graphql(desc = "The sort order. By default ascending by code.")] order_by: Option<TransferOrder>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<TransferNode<'a>>> {
        let snapshot = get_readable_snapshot(ctx).await?;
        let filter = TransferFilter::new(search.as_deref(), status, group.as_deref());
        let list = TransferList { snapshot, shape: ListShape::Roots, filter, last_run_status, order: order_by };
        list.load_page(ctx, PageArguments { first, after, last, before }).await
    }

    /// Main and child transfers in one list. With `search`, only the matching transfers.
    #[allow(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn flattened_transfers<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "Only the transfer with this id and its descendants.")] id: Option<ID>,
        #[graphql(desc = "Text to find in the code, description, group, data stores or tables, ignoring case.")]
        search: Option<String>,
        #[graphql(desc = "Only transfers with this status.")] status: Option<TransferStatus>,
        #[graphql(desc = "Only transfers in this group.")] group: Option<String>,
        #[graphql(desc = "Only transfers whose `lastRun` has this status.")] last_run_status: Option<RunStatus>,
        #[graphql(desc = "Sorts each transfer by its own value. By default each transfer follows its parent.")]
        order_by: Option<TransferOrder>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<TransferNode<'a>>> {
        let snapshot = get_readable_snapshot(ctx).await?;
        let filter = TransferFilter::new(search.as_deref(), status, group.as_deref());
        let shape = ListShape::Flat(id.map(|id| get_by_id(snapshot, &id)).transpose()?);
        let list = TransferList { snapshot, shape, filter, last_run_status, order: order_by };
        list.load_page(ctx, PageArguments { first, after, last, before }).await
    }

    /// The `problems` that a transfer would have after an edit, or the errors of saving that edit. Saves nothing, but
    /// requires the same scopes as saving.
    async fn transfer_problems(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The code of the transfer to edit. Null for a new transfer.")] code: Option<String>,
        #[graphql(desc = "The fields to change, or those of the new transfer.")] input: TransferPatch,
        #[graphql(desc = "The role of a new transfer below `input.parentCode`.")] transfer_type: Option<TransferType>,
    ) -> Result<Vec<Problem>> {
        Box::pin(list_pending_problems(ctx, PendingEdit { code, patch: input, transfer_type })).await
    }

    /// Transfers as a document for `importTransfers`: nested JSON, flat JSON or flat CSV. Default values are omitted.
    async fn export_transfers(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "If true, lists children after their parents instead of inside them.", default = false)]
        flatten: bool,
        #[graphql(desc = "The format of the document.", default_with = "ExportFormat::Json")] format: ExportFormat,
        #[graphql(desc = "Only the transfer with this id and its descendants.")] id: Option<ID>,
        #[graphql(desc = "As in `transfers`, or for a flat document, as in `flattenedTransfers`.")] search: Option<
            String,
        >,
    ) -> Result<String> {
        let snapshot = get_readable_snapshot(ctx).await?;
        let subtree = id.map(|id| get_by_id(snapshot, &id)).transpose()?;
        reserve_export_memory(ctx, snapshot.count_flat(&TransferFilter::default(), subtree)).await?;
        let filter = TransferFilter::new(search.as_deref(), None, None);
        let catalog = &ctx.services().catalog;
        let export = document::export_transfers(catalog, snapshot, &filter, subtree, flatten, format).await?;
        ctx.add_warnings(export.warnings);
        Ok(export.text)
    }
}
