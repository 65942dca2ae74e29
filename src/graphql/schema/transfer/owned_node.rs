//! The type `Transfer` as a value that owns its snapshot. A subscription resolves any number of events, so a field
//! that it can select must not use `retain_snapshot`.

use std::borrow::Cow;
use std::sync::Arc;

use async_graphql::parser::types::Field;
use async_graphql::registry::Registry;
use async_graphql::{
    ContainerType, Context, ContextSelectionSet, ObjectType, OutputType, Positioned, ServerResult, Value,
};
use futures::future::BoxFuture;

use super::node::TransferNode;
use super::query::load_readable_snapshot;
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::transfer::{Transfer, TransferSnapshot};

pub struct OwnedTransferNode {
    snapshot: Arc<TransferSnapshot>,
    transfer: Arc<Transfer>,
}

impl OwnedTransferNode {
    pub fn new(snapshot: Arc<TransferSnapshot>, transfer: Arc<Transfer>) -> Self {
        Self { snapshot, transfer }
    }

    fn as_node(&self) -> TransferNode<'_> {
        TransferNode { snapshot: &self.snapshot, transfer: &self.transfer }
    }
}

/// Checks the caller's scope, and counts the transfer as an object of the response.
pub async fn find_readable_transfer(ctx: &Context<'_>, id: i64) -> Result<Option<OwnedTransferNode>> {
    let snapshot = load_readable_snapshot(ctx).await?;
    let Some(transfer) = snapshot.get(id).cloned() else { return Ok(None) };
    ctx.count_response_objects(1)?;
    Ok(Some(OwnedTransferNode::new(snapshot, transfer)))
}

impl ObjectType for OwnedTransferNode {}

impl ContainerType for OwnedTransferNode {
    async fn resolve_field(&self, ctx: &Context<'_>) -> ServerResult<Option<Value>> {
        self.as_node().resolve_field(ctx).await
    }
}

impl OutputType for OwnedTransferNode {
    fn type_name() -> Cow<'static, str> {
        TransferNode::type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        TransferNode::create_type_info(registry)
    }

    async fn resolve(&self, ctx: &ContextSelectionSet<'_>, field: &Positioned<Field>) -> ServerResult<Value> {
        // Boxed, since this future is part of every field's of the type that links to the transfer.
        let value: BoxFuture<'_, _> = Box::pin(async move { self.as_node().resolve(ctx, field).await });
        value.await
    }
}
