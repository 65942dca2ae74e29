//! The interface `Node`, and the look-up of any object by its id. Each type is loaded by the same function, with the
//! same checks, as in its own look-up field.

use async_graphql::{ContainerType, Context, ID, Interface, Object, Value};
use futures::future::BoxFuture;

use super::data_store::{DataStoreNode, get_data_store_by_id};
use super::extract::{ConfigurationNode, get_configuration};
use super::ingest_endpoint::{IngestEndpointNode, get_readable_ingest_endpoint};
use super::revision::{RevisionNode, get_revision};
use super::run::{RunNode, get_readable_run};
use super::transfer::{CommentNode, OwnedTransferNode, find_readable_transfer, get_readable_comment};
use super::transform::{IntegrationTableNode, get_integration_table_by_id};
use crate::data::IdKind;
use crate::error::{Error, Result};

/// An object whose id is unique among all types. `node` finds it by that id.
#[derive(Interface)]
#[graphql(
    name = "Node",
    field(name = "id", method = "resolve_id", ty = "ID", desc = "The type and a number, such as `transfer_38`.")
)]
#[allow(clippy::large_enum_variant, reason = "a value exists only while one field is resolved")]
enum AnyNode {
    Comment(CommentNode),
    DataStore(DataStoreNode),
    ExtractConfiguration(ConfigurationNode),
    IngestEndpoint(IngestEndpointNode),
    IntegrationTable(IntegrationTableNode),
    Revision(RevisionNode),
    Run(RunNode),
    Transfer(OwnedTransferNode),
}

/// The derived interface calls an async method of each type, but their `id` resolvers are private and synchronous.
trait ResolveId: ContainerType {
    /// `ctx` is that of the field `id`.
    fn resolve_id<'a>(&'a self, ctx: &'a Context<'a>) -> BoxFuture<'a, Result<ID>> {
        Box::pin(async move {
            match self.resolve_field(ctx).await {
                Ok(Some(Value::String(id))) => Ok(ID(id)),
                result => Err(Error::internal(format!("the field id resolved to {result:?}"))),
            }
        })
    }
}

impl<T: ContainerType> ResolveId for T {}

fn get_node<'a>(ctx: &'a Context<'a>, id: ID) -> BoxFuture<'a, Result<AnyNode>> {
    Box::pin(async move {
        let Some((kind, number)) = IdKind::split_id(&id) else {
            let message = format!(
                "The id \"{}\" is not a type followed by a number. Pass the `id` of an object, such as \"transfer_38\".",
                id.as_str()
            );
            return Err(Error::invalid_field("id", message));
        };
        Ok(match kind {
            IdKind::Comment => AnyNode::Comment(get_readable_comment(ctx, number).await?),
            IdKind::DataStore => AnyNode::DataStore(get_data_store_by_id(ctx, number).await?),
            IdKind::ExtractConfiguration => {
                AnyNode::ExtractConfiguration(get_configuration(ctx, None, Some(id)).await?)
            }
            IdKind::IngestEndpoint => AnyNode::IngestEndpoint(get_readable_ingest_endpoint(ctx, number).await?),
            IdKind::IntegrationTable => AnyNode::IntegrationTable(get_integration_table_by_id(ctx, number).await?),
            IdKind::Revision => AnyNode::Revision(get_revision(ctx, number).await?),
            IdKind::Run => AnyNode::Run(get_readable_run(ctx, &id).await?.into()),
            IdKind::Transfer => {
                let transfer = find_readable_transfer(ctx, number).await?;
                AnyNode::Transfer(transfer.ok_or_else(|| Error::not_found("transfer", number))?)
            }
        })
    })
}

#[derive(Default)]
pub struct NodeQuery;

#[Object]
impl NodeQuery {
    /// Any object that has an id. Requires the same scope as the other fields that return its type. Null, with the error
    /// `NOT_FOUND`, if it does not exist.
    async fn node(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The `id` of the object, with its type: `transfer_38`, not `38`.")] id: ID,
    ) -> Option<Result<AnyNode>> {
        Some(get_node(ctx, id).await)
    }
}
