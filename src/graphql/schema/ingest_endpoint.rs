//! The secret URLs that insert records into an integration table.

use async_graphql::{Context, ID, Object, SimpleObject};

use crate::auth::Scope;
use crate::data::{DateTime, IdKind};
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::integration_table::{IngestEndpoint, IngestEndpoints};

/// A secret URL that can only insert records into one integration table, for senders that cannot set a header.
#[derive(SimpleObject)]
#[graphql(name = "IngestEndpoint")]
pub struct IngestEndpointNode {
    /// The id of the endpoint.
    id: ID,
    /// The path to post records to, such as `/ingest/SECRET`. Null except in the result of `createIngestEndpoint`.
    path: Option<String>,
    /// The subject of the token that created the endpoint.
    created_by: String,
    /// When the endpoint was created.
    created_at: DateTime,
}

impl From<IngestEndpoint> for IngestEndpointNode {
    fn from(endpoint: IngestEndpoint) -> Self {
        Self {
            id: IdKind::IngestEndpoint.format_id(endpoint.id),
            path: None,
            created_by: endpoint.created_by,
            created_at: endpoint.created_at.into(),
        }
    }
}

fn require_endpoints<'a>(ctx: &Context<'a>, scope: Scope) -> Result<IngestEndpoints<'a>> {
    Ok(IngestEndpoints(&ctx.require_scope(scope)?.catalog))
}

pub async fn get_readable_ingest_endpoint(ctx: &Context<'_>, id: i64) -> Result<IngestEndpointNode> {
    require_endpoints(ctx, Scope::TablesRead)?.get_endpoint(id).await.map(IngestEndpointNode::from)
}

pub async fn list_ingest_endpoints(ctx: &Context<'_>, table_id: i64) -> Result<Vec<IngestEndpointNode>> {
    let endpoints = require_endpoints(ctx, Scope::TablesRead)?.list_endpoints(table_id).await?;
    ctx.count_response_objects(endpoints.len())?;
    Ok(endpoints.into_iter().map(IngestEndpointNode::from).collect())
}

#[derive(Default)]
pub struct IngestEndpointMutation;

#[Object]
impl IngestEndpointMutation {
    /// Creates a secret URL that accepts what the table's upload route does, without a token. It stays valid until
    /// it or its table is deleted. Only this result has its `path`.
    async fn create_ingest_endpoint(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the integration table.")] table_name: String,
    ) -> Result<IngestEndpointNode> {
        let endpoints = require_endpoints(ctx, Scope::TablesWrite)?;
        let (endpoint, path) = endpoints.create_endpoint(&table_name, &ctx.caller().subject).await?;
        Ok(IngestEndpointNode { path: Some(path), ..IngestEndpointNode::from(endpoint) })
    }

    /// Revokes an ingest endpoint, and returns true. The records that it has received stay.
    async fn delete_ingest_endpoint(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The id of the endpoint.")] id: ID,
    ) -> Result<bool> {
        let endpoints = require_endpoints(ctx, Scope::TablesWrite)?;
        endpoints.delete_endpoint(IdKind::IngestEndpoint.parse_id(&id)?).await?;
        Ok(true)
    }
}
