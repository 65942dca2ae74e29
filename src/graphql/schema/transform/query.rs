use async_graphql::{Context, Object};

use super::code_package::CodePackageNode;
use super::table::IntegrationTableNode;
use crate::auth::Scope;
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;

async fn get_code_package(ctx: &Context<'_>, name: &str) -> Result<CodePackageNode> {
    let code_packages = &ctx.require_scope(Scope::TablesRead)?.transforms.code_packages;
    code_packages.get_code_package(name).await.map(CodePackageNode)
}

pub async fn get_integration_table_by_id(ctx: &Context<'_>, id: i64) -> Result<IntegrationTableNode> {
    let definitions = ctx.require_scope(Scope::TablesRead)?.transforms.tables.list_tables().await?;
    let definition = definitions.into_iter().find(|definition| definition.id == id);
    definition.map(IntegrationTableNode::from).ok_or_else(|| Error::not_found("integration table", id))
}

#[derive(Default)]
pub struct TransformQuery;

#[Object]
impl TransformQuery {
    /// The integration tables in `names`, in that order, or all integration tables, ordered by name.
    async fn describe_integration_tables(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Table names, ignoring case. An unknown name is an error. Null returns all tables.")]
        names: Option<Vec<String>>,
    ) -> Result<Vec<IntegrationTableNode>> {
        let tables = &ctx.require_scope(Scope::TablesRead)?.transforms.tables;
        let definitions = match names {
            None => tables.list_tables().await?,
            Some(names) => {
                ctx.count_response_objects(names.len())?;
                tables.get_tables(&names).await?
            }
        };
        ctx.count_response_objects(definitions.len())?;
        Ok(definitions.into_iter().map(IntegrationTableNode::from).collect())
    }

    /// The latest version of each code package, ordered by name.
    async fn code_packages(&self, ctx: &Context<'_>) -> Result<Vec<CodePackageNode>> {
        let packages = ctx.require_scope(Scope::TablesRead)?.transforms.code_packages.list_code_packages().await?;
        ctx.count_response_objects(packages.len())?;
        Ok(packages.into_iter().map(CodePackageNode).collect())
    }

    /// The latest version of a code package. Null, with the error `NOT_FOUND`, if it does not exist.
    async fn code_package(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the code package, ignoring case.")] name: String,
    ) -> Option<Result<CodePackageNode>> {
        Some(get_code_package(ctx, &name).await)
    }
}
