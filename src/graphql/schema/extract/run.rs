//! The mutations that run an extract, or change the state that its runs leave.

use async_graphql::{Context, ID, Object};

use super::configuration::parse_key;
use super::node::ConfigurationNode;
use crate::auth::Scope;
use crate::data::{DateTime, Json};
use crate::error::Result;
use crate::extract::ExtractRunRequest;
use crate::graphql::context::ContextExt;
use crate::graphql::schema::run::{RunNode, get_readable_run};

#[derive(Default)]
pub struct ExtractRunMutation;

#[Object]
impl ExtractRunMutation {
    /// Queues a run of the submitted configuration that has not ended, and returns the run without waiting for it.
    async fn run_extract(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the configuration. Pass either `name` or `id`.")] name: Option<String>,
        #[graphql(desc = "The id of a submitted configuration, or for a dry run also of the caller's draft.")]
        id: Option<ID>,
        #[graphql(desc = "An object with a value for each parameter of the dynamic filters.")] parameters: Option<Json>,
        #[graphql(desc = "The reference time for relative dates. By default the current time.")] as_of: Option<
            DateTime,
        >,
        #[graphql(
            desc = "If true, writes the files for download, delivers nothing and keeps the cursor. \
                    With `name`, a dry run uses the caller's draft, if there is one.",
            default = false
        )]
        dry_run: bool,
    ) -> Result<RunNode> {
        let extracts = &ctx.require_scope(Scope::ExtractsWrite)?.extracts;
        let request = ExtractRunRequest { key: parse_key(name, id)?, parameters, as_of, dry_run };
        extracts.runs.start_run(ctx.caller(), request).await.map(RunNode::from)
    }

    /// Sets the watermark of an incremental extract, and clears its record of delivered rows and groups.
    async fn set_extract_cursor(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the submitted configuration.")] name: String,
        #[graphql(desc = "The lowest cursor value that the next run delivers. Null delivers all rows again.")]
        value: Option<Json>,
    ) -> Result<ConfigurationNode> {
        let extracts = &ctx.require_scope(Scope::ExtractsWrite)?.extracts;
        let value = value.map(|json| json.0).filter(|json| !json.is_null());
        extracts.runs.set_cursor(ctx.caller(), &name, value).await.map(ConfigurationNode)
    }

    /// Records the outcome of a D365 file whose delivery status is unknown, or that was imported manually.
    async fn resolve_delivery(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The id of a run that lists the file.")] run_id: ID,
        #[graphql(desc = "The name of the file.")] file_name: String,
        #[graphql(desc = "Whether D365 has imported the file. If false, the next run sends it again.")] delivered: bool,
    ) -> Result<RunNode> {
        let services = ctx.require_scope(Scope::ExtractsWrite)?;
        let run = get_readable_run(ctx, &run_id).await?;
        services.extracts.deliveries.resolve_delivery(ctx.caller(), &run, &file_name, delivered).await?;
        Ok(run.into())
    }
}
