use async_graphql::{Context, Object};

use super::comment::CommentNode;
use super::node::TransferNode;
use crate::auth::Scope;
use crate::data::{Json, Long};
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::graphql::long_list::LongList;
use crate::graphql::memory::DOCUMENT_MEMORY_FACTOR;
use crate::graphql::schema::arguments::to_version;
use crate::graphql::schema::run::RunNode;
use crate::transfer::document::ImportDocument;
use crate::transfer::{Editor, TransferInput, TransferPatch, TransferType};

/// An edit that returns the id of a transfer. Boxed, so that the transaction around it is compiled once.
type Edit = Box<dyn FnOnce(&mut Editor) -> Result<i64> + Send>;

async fn edit_transfer<'a>(ctx: &Context<'a>, edit: Edit) -> Result<TransferNode<'a>> {
    let (snapshot, id) = ctx.require_scope(Scope::TransfersWrite)?.transfers.edit(ctx.caller(), edit).await?;
    TransferNode::from_id(ctx.retain_snapshot(snapshot), id)
}

#[derive(Default)]
pub struct TransferMutation;

#[Object]
impl TransferMutation {
    /// Creates a transfer and its descendants, in one transaction.
    async fn create_transfer<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "The transfer and its children.")] input: TransferInput,
        #[graphql(desc = "The code of the parent. Null creates a main transfer.")] parent_code: Option<String>,
        #[graphql(desc = "The role below the parent. By default a sub-transfer.")] transfer_type: Option<TransferType>,
    ) -> Result<TransferNode<'a>> {
        edit_transfer(ctx, Box::new(move |editor| editor.create(input, parent_code.as_deref(), transfer_type))).await
    }

    /// Updates one transfer.
    async fn update_transfer<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "The code of the transfer.")] code: String,
        #[graphql(desc = "The fields to change. Omitted fields keep their values.")] input: TransferPatch,
        #[graphql(desc = "The version that the transfer must have. Null skips the check.")] expected_version: Option<
            Long,
        >,
    ) -> Result<TransferNode<'a>> {
        edit_transfer(ctx, Box::new(move |editor| editor.update(&code, input, to_version(expected_version)))).await
    }

    /// Deletes a transfer and its descendants, and returns their codes. Fails while the tree is running.
    async fn delete_transfer(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The code of the transfer.")] code: String,
        #[graphql(desc = "The version that the transfer must have. Null skips the check.")] expected_version: Option<
            Long,
        >,
    ) -> Result<Vec<String>> {
        let transfers = &ctx.require_scope(Scope::TransfersWrite)?.transfers;
        let delete = |editor: &mut Editor| editor.delete(&code, to_version(expected_version));
        let (_, deleted) = transfers.edit(ctx.caller(), delete).await?;
        Ok(deleted.iter().map(|transfer| transfer.code.clone()).collect())
    }

    /// Copies a transfer and its descendants. The copy has the status `IMPLEMENTING`, no cursor, and its own link
    /// storages.
    async fn copy_transfer<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "The code of the transfer to copy.")] code: String,
        #[graphql(desc = "The code of the copy, and the prefix of its descendants' codes.")] new_code: String,
    ) -> Result<TransferNode<'a>> {
        edit_transfer(ctx, Box::new(move |editor| editor.copy(&code, &new_code))).await
    }

    /// Creates or updates transfers by code, in one transaction, and returns those of the top-level entries. Omitted
    /// children are kept. Omitted attributes are kept too, unless the entry has `reset_omitted`, as in an export.
    async fn import_transfers<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "A document in any format of `exportTransfers`: nested JSON, flat JSON or CSV.")]
        document: String,
    ) -> Result<LongList<TransferNode<'a>>> {
        let transfers = &ctx.require_scope(Scope::TransfersWrite)?.transfers;
        ctx.meter().reserve(document.len() * DOCUMENT_MEMORY_FACTOR).await?;
        let document = tokio::task::spawn_blocking(move || ImportDocument::parse(&document)).await??;
        let (snapshot, ids) = transfers.edit(ctx.caller(), |editor| editor.import(document)).await?;
        ctx.count_response_objects(ids.len())?;
        let snapshot = ctx.retain_snapshot(snapshot);
        ids.into_iter().map(|id| TransferNode::from_id(snapshot, id)).collect::<Result<_>>().map(LongList)
    }

    /// Adds a comment to a transfer, without changing the transfer's version.
    async fn comment_on_transfer(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The code of the transfer.")] code: String,
        #[graphql(desc = "The text of the comment.")] comment: String,
    ) -> Result<CommentNode> {
        let transfers = &ctx.require_scope(Scope::TransfersWrite)?.transfers;
        let comment = transfers.add_comment(ctx.caller(), &code, comment).await?;
        Ok(CommentNode(comment.into()))
    }

    /// Queues a run of a main transfer and its descendants, and returns the run without waiting for it.
    async fn run_transfer(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The code of the main transfer.")] code: String,
        #[graphql(desc = "If true, writes nothing, and lists the changes in `Run.changes`.", default = false)]
        dry_run: bool,
    ) -> Result<RunNode> {
        let engine = &ctx.require_scope(Scope::TransfersWrite)?.engine;
        engine.start_run(ctx.caller(), &code, dry_run).await.map(RunNode::from)
    }

    /// Queues a run of a group's transfers in code order, which ends at the first failure. Disabled and archived
    /// transfers are skipped.
    async fn run_transfer_group(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the group.")] group: String,
    ) -> Result<RunNode> {
        let engine = &ctx.require_scope(Scope::TransfersWrite)?.engine;
        engine.start_group_run(ctx.caller(), &group).await.map(RunNode::from)
    }

    /// Lets the next run proceed with the source's current schema, after a schema change has failed a run.
    async fn accept_schema_changes<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "The code of the main transfer.")] code: String,
    ) -> Result<TransferNode<'a>> {
        let services = ctx.require_scope(Scope::TransfersWrite)?;
        let snapshot = ctx.retain_snapshot(services.transfers.get_snapshot().await?);
        let transfer = snapshot.require(&code)?;
        let access = services.transfers.load_table_access(snapshot, transfer).await?;
        ctx.caller().require_scopes(&access.get_write_scopes())?;
        services.engine.accept_schema_changes(snapshot, transfer).await?;
        Ok(TransferNode { snapshot, transfer })
    }

    /// Sets the watermark of an incremental transfer.
    async fn set_transfer_cursor<'a>(
        &self,
        ctx: &Context<'a>,
        #[graphql(desc = "The code of the main transfer.")] code: String,
        #[graphql(desc = "The lowest cursor value that the next run reads. Null reads all rows.")] value: Option<Json>,
    ) -> Result<TransferNode<'a>> {
        let services = ctx.require_scope(Scope::TransfersWrite)?;
        let snapshot = ctx.retain_snapshot(services.transfers.get_snapshot().await?);
        let transfer = snapshot.require(&code)?;
        let access = services.transfers.load_table_access(snapshot, transfer).await?;
        ctx.caller().require_scopes(&access.get_write_scopes())?;
        services.engine.set_cursor(snapshot, transfer, value.map(|value| value.0)).await?;
        Ok(TransferNode { snapshot, transfer })
    }
}
