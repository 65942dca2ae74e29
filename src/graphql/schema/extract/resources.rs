//! The named resources that extract configurations refer to: balance queries, dimension sets and D365 configurations.

use async_graphql::{Context, Object, SimpleObject};

use crate::auth::Scope;
use crate::data::Long;
use crate::error::Result;
use crate::extract::{BalanceQuery, D365Config, DimensionSet, NamedResource, Versioned};
use crate::graphql::context::ContextExt;
use crate::graphql::schema::arguments::to_version;

/// Sums `amountFields` by `groupBy` up to `asOf`. With `since`, sums only the rows between the two dates.
#[derive(SimpleObject)]
#[graphql(name = "BalanceQuery")]
struct BalanceQueryNode {
    #[graphql(flatten)]
    resource: BalanceQuery,
    /// The version, which each change increments. Pass it as `expectedVersion`.
    version: Long,
}

impl From<Versioned<BalanceQuery>> for BalanceQueryNode {
    fn from(Versioned { resource, version }: Versioned<BalanceQuery>) -> Self {
        Self { resource, version: Long(version) }
    }
}

/// A named list of fields that extracts group by.
#[derive(SimpleObject)]
#[graphql(name = "DimensionSet")]
struct DimensionSetNode {
    #[graphql(flatten)]
    resource: DimensionSet,
    /// The version, which each change increments. Pass it as `expectedVersion`.
    version: Long,
}

impl From<Versioned<DimensionSet>> for DimensionSetNode {
    fn from(Versioned { resource, version }: Versioned<DimensionSet>) -> Self {
        Self { resource, version: Long(version) }
    }
}

/// Maps the records of an extract to the lines of a general journal in Dynamics 365 Finance.
#[derive(SimpleObject)]
#[graphql(name = "D365Config")]
struct D365ConfigNode {
    #[graphql(flatten)]
    resource: D365Config,
    /// The version, which each change increments. Pass it as `expectedVersion`.
    version: Long,
}

impl From<Versioned<D365Config>> for D365ConfigNode {
    fn from(Versioned { resource, version }: Versioned<D365Config>) -> Self {
        Self { resource, version: Long(version) }
    }
}

async fn get_resource<T: NamedResource>(ctx: &Context<'_>, name: &str) -> Result<Versioned<T>> {
    ctx.require_scope(Scope::ExtractsRead)?.extracts.resources.get_resource(ctx.caller(), name).await
}

async fn list_resources<T: NamedResource, N: From<Versioned<T>>>(ctx: &Context<'_>) -> Result<Vec<N>> {
    let service = &ctx.require_scope(Scope::ExtractsRead)?.extracts.resources;
    let mut warnings = Vec::new();
    let resources = service.list_resources::<T>(ctx.caller(), &mut warnings).await?;
    ctx.add_warnings(warnings);
    ctx.count_response_objects(resources.len())?;
    Ok(resources.into_iter().map(N::from).collect())
}

async fn save_resource<T: NamedResource>(
    ctx: &Context<'_>,
    resource: T,
    expected_version: Option<Long>,
) -> Result<Versioned<T>> {
    let service = &ctx.require_scope(Scope::ExtractsWrite)?.extracts.resources;
    service.save_resource(ctx.caller(), resource, to_version(expected_version)).await
}

async fn delete_resource<T: NamedResource>(
    ctx: &Context<'_>,
    name: &str,
    expected_version: Option<Long>,
) -> Result<bool> {
    let service = &ctx.require_scope(Scope::ExtractsWrite)?.extracts.resources;
    service.delete_resource::<T>(ctx.caller(), name, to_version(expected_version)).await?;
    Ok(true)
}

#[derive(Default)]
pub struct ResourceQuery;

#[Object]
impl ResourceQuery {
    /// One balance query. Null, with the error `NOT_FOUND`, if it does not exist. Requires the scope
    /// `data_structure_read`.
    async fn balance_query(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the balance query, ignoring case.")] name: String,
    ) -> Option<Result<BalanceQueryNode>> {
        Some(get_resource::<BalanceQuery>(ctx, &name).await.map(Into::into))
    }

    /// All balance queries, ordered by name. Requires the scope `data_structure_read`.
    async fn balance_queries(&self, ctx: &Context<'_>) -> Result<Vec<BalanceQueryNode>> {
        list_resources::<BalanceQuery, _>(ctx).await
    }

    /// One dimension set. Null, with the error `NOT_FOUND`, if it does not exist.
    async fn dimension_set(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the dimension set, ignoring case.")] name: String,
    ) -> Option<Result<DimensionSetNode>> {
        Some(get_resource::<DimensionSet>(ctx, &name).await.map(Into::into))
    }

    /// All dimension sets, ordered by name.
    async fn dimension_sets(&self, ctx: &Context<'_>) -> Result<Vec<DimensionSetNode>> {
        list_resources::<DimensionSet, _>(ctx).await
    }

    /// One D365 configuration. Null, with the error `NOT_FOUND`, if it does not exist.
    async fn d365_config(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the D365 configuration, ignoring case.")] name: String,
    ) -> Option<Result<D365ConfigNode>> {
        Some(get_resource::<D365Config>(ctx, &name).await.map(Into::into))
    }

    /// All D365 configurations, ordered by name.
    async fn d365_configs(&self, ctx: &Context<'_>) -> Result<Vec<D365ConfigNode>> {
        list_resources::<D365Config, _>(ctx).await
    }
}

#[derive(Default)]
pub struct ResourceMutation;

#[Object]
impl ResourceMutation {
    /// Creates or replaces a balance query, after validating it against its table.
    async fn save_balance_query(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The complete balance query.")] input: BalanceQuery,
        #[graphql(desc = "The version that the query must have, or 0 if it must not exist. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<BalanceQueryNode> {
        save_resource(ctx, input, expected_version).await.map(Into::into)
    }

    /// Deletes a balance query, and returns true. Fails if a submitted configuration that has not ended uses it.
    async fn delete_balance_query(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the balance query.")] name: String,
        #[graphql(desc = "The version that the query must have. Null skips the check.")] expected_version: Option<Long>,
    ) -> Result<bool> {
        delete_resource::<BalanceQuery>(ctx, &name, expected_version).await
    }

    /// Creates or replaces a dimension set.
    async fn save_dimension_set(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the dimension set.")] name: String,
        #[graphql(desc = "The names of the fields to group by, in order.")] dimensions: Vec<String>,
        #[graphql(desc = "The version that the set must have, or 0 if it must not exist. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<DimensionSetNode> {
        save_resource(ctx, DimensionSet { name, dimensions }, expected_version).await.map(Into::into)
    }

    /// Deletes a dimension set, and returns true. Fails if a submitted configuration that has not ended uses it.
    async fn delete_dimension_set(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the dimension set.")] name: String,
        #[graphql(desc = "The version that the set must have. Null skips the check.")] expected_version: Option<Long>,
    ) -> Result<bool> {
        delete_resource::<DimensionSet>(ctx, &name, expected_version).await
    }

    /// Creates or replaces a D365 configuration.
    async fn save_d365_config(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The complete D365 configuration.")] input: D365Config,
        #[graphql(desc = "The version that `input` replaces, or 0 if none must exist. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<D365ConfigNode> {
        save_resource(ctx, input, expected_version).await.map(Into::into)
    }

    /// Deletes a D365 configuration, and returns true. Fails if a submitted extract configuration that has not ended
    /// uses it.
    async fn delete_d365_config(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the D365 configuration.")] name: String,
        #[graphql(desc = "The version that the D365 configuration must have. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<bool> {
        delete_resource::<D365Config>(ctx, &name, expected_version).await
    }
}
