//! `exportDefinitions` and `applyDefinitions`.

use async_graphql::registry::Registry;
use async_graphql::{Context, InputObject, InputType, Object};

use super::deferred_transfer::{DeferredTransfer, parse_transfers};
use super::transfer::reserve_export_memory;
use crate::auth::Scope;
use crate::data::{AppliedDefinition, Json};
use crate::data_store::DataStoreInput;
use crate::definitions::{self, ApplyOptions, Document};
use crate::error::Result;
use crate::extract::ExtractDocument;
use crate::graphql::context::ContextExt;
use crate::graphql::long_list::LongList;
use crate::graphql::memory::DOCUMENT_MEMORY_FACTOR;
use crate::integration_table::IntegrationTableInput;
use crate::transfer::groups::TransferGroupInput;
use crate::transform::CodePackageInput;
use crate::webhook::WebhookInput;

/// A document of definitions. Each has the same form as in the mutation that creates it.
#[derive(InputObject)]
struct DefinitionsInput {
    /// The data stores to create or replace. Omitted secrets are kept, as in `saveDataStore`.
    #[graphql(default)]
    data_stores: Vec<DataStoreInput>,
    /// The code packages to create or update.
    #[graphql(default)]
    code_packages: Vec<CodePackageInput>,
    /// The integration tables to create or update. Fields can be added, but not dropped or given another type.
    #[graphql(default)]
    integration_tables: Vec<IntegrationTableInput>,
    /// The main transfers to create or replace, each with its whole tree. Omitted children are deleted.
    #[graphql(default)]
    transfers: Vec<DeferredTransfer>,
    /// The transfer groups to create or replace.
    #[graphql(default)]
    transfer_groups: Vec<TransferGroupInput>,
    #[graphql(flatten)]
    extracts: ExtractDocument,
    /// The webhooks to create or replace. An omitted `url` or `secret` is kept, as in `saveWebhook`.
    #[graphql(default)]
    webhooks: Vec<WebhookInput>,
}

/// Returns the input types of a document, and the name of the document's own type.
pub(crate) fn describe_document_types() -> (Registry, String) {
    let mut registry = Registry::default();
    let type_name = DefinitionsInput::create_type_info(&mut registry);
    (registry, type_name)
}

#[derive(Default)]
pub struct DefinitionsQuery;

#[Object]
impl DefinitionsQuery {
    /// All definitions in the form of a `DefinitionsInput`, without secrets and drafts. Requires the scope `admin`.
    async fn export_definitions(
        &self,
        ctx: &Context<'_>,
        #[graphql(
            desc = "If true, writes `${NAME}` for URLs and secrets, which `ferryline apply` expands.",
            default = false
        )]
        placeholders: bool,
    ) -> Result<Json> {
        let services = ctx.require_scope(Scope::Admin)?;
        let snapshot = services.transfers.get_snapshot().await?;
        reserve_export_memory(ctx, snapshot.len()).await?;
        let export =
            definitions::export_document(services.as_registries(), ctx.caller(), &snapshot, placeholders).await?;
        ctx.add_warnings(export.warnings);
        Ok(export.json)
    }
}

#[derive(Default)]
pub struct DefinitionsMutation;

#[Object]
impl DefinitionsMutation {
    /// Creates or replaces each definition in the document, in one transaction, and returns the change to each. Fails
    /// if a `LIVE` transfer that it changes has `problems`. Requires the scope `admin`.
    async fn apply_definitions(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The document, such as the result of `exportDefinitions`.")] definitions: DefinitionsInput,
        #[graphql(
            desc = "If true, validates the document and returns the changes, but stores nothing.",
            default = false
        )]
        dry_run: bool,
        #[graphql(
            desc = "If true, deletes the definitions that the document lacks, except integration tables and drafts.",
            default = false
        )]
        prune: bool,
        #[graphql(
            desc = "Lets `prune` apply an empty document, or delete more than 2 and more than half of all definitions.",
            default = false
        )]
        allow_mass_delete: bool,
    ) -> Result<LongList<AppliedDefinition>> {
        let services = ctx.require_scope(Scope::Admin)?;
        let DefinitionsInput {
            data_stores,
            code_packages,
            integration_tables,
            transfers,
            transfer_groups,
            extracts,
            webhooks,
        } = definitions;
        let text_length: usize = transfers.iter().map(DeferredTransfer::get_text_length).sum();
        ctx.meter().reserve(text_length * DOCUMENT_MEMORY_FACTOR).await?;
        let transfers = tokio::task::block_in_place(|| parse_transfers(transfers))?;
        let document =
            Document { data_stores, code_packages, integration_tables, transfers, transfer_groups, extracts, webhooks };
        let options = ApplyOptions { dry_run, prune, allow_mass_delete };
        let result = definitions::apply_document(services.as_registries(), ctx.caller(), document, options).await?;
        ctx.add_warnings(result.warnings);
        Ok(LongList(result.applied))
    }
}
