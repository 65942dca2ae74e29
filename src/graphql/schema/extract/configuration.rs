//! The root fields that read and edit extract configurations.

use async_graphql::{Context, ID, Object};

use super::node::ConfigurationNode;
use crate::auth::Scope;
use crate::data::{IdKind, Long};
use crate::error::{Error, Result};
use crate::extract::{
    ConfigurationFilter, ConfigurationKey, ExtractConfigurationInput, ExtractConfigurationPatch, ExtractStatus,
};
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::graphql::schema::arguments::to_version;

pub(super) fn parse_key(name: Option<String>, id: Option<ID>) -> Result<ConfigurationKey> {
    match (name, id) {
        (Some(name), None) => Ok(ConfigurationKey::Name(name)),
        (None, Some(id)) => IdKind::ExtractConfiguration.parse_id(&id).map(ConfigurationKey::Id),
        _ => Err(Error::invalid_input("Pass exactly one of the arguments name and id.")),
    }
}

pub async fn get_configuration(ctx: &Context<'_>, name: Option<String>, id: Option<ID>) -> Result<ConfigurationNode> {
    let configurations = &ctx.require_scope(Scope::ExtractsRead)?.extracts.configurations;
    configurations.get_configuration(ctx.caller(), &parse_key(name, id)?).await.map(ConfigurationNode)
}

#[derive(Default)]
pub struct ConfigurationQuery;

#[Object]
impl ConfigurationQuery {
    /// One extract configuration. `name` selects the caller's draft, or else the submitted configuration that has not
    /// ended. Null, with the error `NOT_FOUND`, if there is none.
    async fn extract_configuration(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the configuration, ignoring case.")] name: Option<String>,
        #[graphql(desc = "The id of the configuration. Pass either `name` or `id`.")] id: Option<ID>,
    ) -> Option<Result<ConfigurationNode>> {
        Some(get_configuration(ctx, name, id).await)
    }

    /// The submitted configurations and the caller's drafts, ordered by name.
    #[allow(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn extract_configurations(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Text to find in the name or description, ignoring case.")] search: Option<String>,
        #[graphql(desc = "Only configurations with this status.")] status: Option<ExtractStatus>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<ConfigurationNode>> {
        let catalog = &ctx.require_scope(Scope::ExtractsRead)?.catalog;
        let request = PageRequest::new(ctx, PageArguments { first, after, last, before })?;
        let filter = ConfigurationFilter { subject: ctx.caller().subject.clone(), search, status };
        let mut conn = catalog.get_connection().await?;
        let configurations = filter.load_page(&mut conn, &request.range).await?;
        let nodes = configurations.into_iter().map(ConfigurationNode).collect();
        request.build_page(nodes, |node| (node.0.name.clone(), node.0.id), filter.count_matches(&mut conn)).await
    }
}

#[derive(Default)]
pub struct ConfigurationMutation;

#[Object]
impl ConfigurationMutation {
    /// Saves a draft, or submits a new configuration. An invalid submission fails with all its problems.
    async fn create_extract_configuration(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The complete configuration.")] input: ExtractConfigurationInput,
    ) -> Result<ConfigurationNode> {
        let configurations = &ctx.require_scope(Scope::ExtractsWrite)?.extracts.configurations;
        configurations.create_configuration(ctx.caller(), input).await.map(ConfigurationNode)
    }

    /// Updates the configuration that `extractConfiguration` returns to this caller. Setting the status `DRAFT` on a
    /// submitted configuration creates a separate draft. Submitting that draft replaces the configuration, and keeps
    /// its id and cursor.
    async fn update_extract_configuration(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the configuration, ignoring case.")] name: Option<String>,
        #[graphql(desc = "The id of the configuration. Pass either `name` or `id`.")] id: Option<ID>,
        #[graphql(desc = "The fields to change. Omitted fields keep their values.")] input: ExtractConfigurationPatch,
        #[graphql(desc = "The version that the configuration must have. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<ConfigurationNode> {
        let configurations = &ctx.require_scope(Scope::ExtractsWrite)?.extracts.configurations;
        let key = parse_key(name, id)?;
        let updated =
            configurations.update_configuration(ctx.caller(), key, input, to_version(expected_version)).await?;
        Ok(ConfigurationNode(updated))
    }

    /// Deletes the configuration that `extractConfiguration` returns to this caller, and returns true. Its runs are
    /// kept. Fails while it is running.
    async fn delete_extract_configuration(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the configuration, ignoring case.")] name: Option<String>,
        #[graphql(desc = "The id of the configuration. Pass either `name` or `id`.")] id: Option<ID>,
        #[graphql(desc = "The version that the configuration must have. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<bool> {
        let configurations = &ctx.require_scope(Scope::ExtractsWrite)?.extracts.configurations;
        configurations.delete_configuration(ctx.caller(), &parse_key(name, id)?, to_version(expected_version)).await?;
        Ok(true)
    }
}
