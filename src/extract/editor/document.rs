//! The extracts' part of the document that `ferryline export` writes and `ferryline apply` reads.

use async_graphql::InputObject;
use futures::future::BoxFuture;

use super::edit::{Edit, Validation};
use super::resources::{is_unchanged, require_save_scopes, validate_and_save};
use crate::auth::{Caller, Scope};
use crate::catalog::{Conn, Tx, retain_intact};
use crate::connector::{Capabilities, Table};
use crate::data::{AppliedDefinition, DefinitionKind, find_by_name};
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Problems, Result};
use crate::extract::configuration::{
    BalanceQuery, Configuration, D365Config, DimensionSet, ExtractConfigurationInput, ExtractStatus, NamedResource,
    Source, SourceSchema, queries, resource_queries,
};
use crate::revision::lock_definitions;

/// The definitions of extracts.
#[derive(Clone, Default, InputObject)]
pub struct ExtractDocument {
    /// The balance queries to create or replace.
    #[graphql(default)]
    pub balance_queries: Vec<BalanceQuery>,
    /// The dimension sets to create or replace.
    #[graphql(default)]
    pub dimension_sets: Vec<DimensionSet>,
    /// The D365 configurations to create or replace.
    #[graphql(default)]
    pub d365_configs: Vec<D365Config>,
    /// The extract configurations to submit. Drafts are not allowed.
    #[graphql(default)]
    pub extract_configurations: Vec<ExtractConfigurationInput>,
}

/// Omits drafts and ended configurations. A corrupt definition is skipped and reported in `warnings`.
pub async fn export_document(conn: &mut Conn, caller: &Caller, warnings: &mut Vec<String>) -> Result<ExtractDocument> {
    caller.require_scope(Scope::ExtractsRead)?;
    let mut configurations = queries::list_live(conn).await?;
    retain_intact(&mut configurations, warnings, Configuration::require_intact);
    for configuration in &configurations {
        configuration.definition.require_structure_scope(caller)?;
    }
    Ok(ExtractDocument {
        balance_queries: export_resources(conn, caller, warnings).await?,
        dimension_sets: export_resources(conn, caller, warnings).await?,
        d365_configs: export_resources(conn, caller, warnings).await?,
        extract_configurations: configurations.into_iter().map(Into::into).collect(),
    })
}

async fn export_resources<T: NamedResource>(
    conn: &mut Conn,
    caller: &Caller,
    warnings: &mut Vec<String>,
) -> Result<Vec<T>> {
    let resources = resource_queries::list_resources(conn, caller, warnings).await?;
    Ok(resources.into_iter().map(|versioned| versioned.resource).collect())
}

/// Creates or replaces each definition by name, and fails with the problems of all. `pending_tables` are the
/// integration tables that `tx` has saved, which their connector cannot see yet.
pub fn apply_document<'a>(
    tx: &'a mut Tx,
    stores: &'a DataStoreRegistry,
    caller: &'a Caller,
    document: ExtractDocument,
    pending_tables: &'a [Table],
) -> BoxFuture<'a, Result<Vec<AppliedDefinition>>> {
    Box::pin(async move {
        lock_definitions(tx).await?;
        let mut applier =
            DocumentApplier { tx, stores, caller, pending_tables, applied: Vec::new(), problems: Problems::default() };
        applier.apply_resources("balanceQueries", document.balance_queries).await?;
        applier.apply_resources("dimensionSets", document.dimension_sets).await?;
        applier.apply_resources("d365Configs", document.d365_configs).await?;
        for (index, input) in document.extract_configurations.iter().enumerate() {
            let result = applier.apply_configuration(input).await;
            let path = format!("extractConfigurations[{index}]");
            applier.record_result(&path, result)?;
        }
        applier.problems.into_result()?;
        Ok(applier.applied)
    })
}

struct DocumentApplier<'a> {
    tx: &'a mut Tx,
    stores: &'a DataStoreRegistry,
    caller: &'a Caller,
    pending_tables: &'a [Table],
    applied: Vec<AppliedDefinition>,
    problems: Problems,
}

impl DocumentApplier<'_> {
    fn record_result(&mut self, path: &str, result: Result<AppliedDefinition>) -> Result<()> {
        self.applied.extend(self.problems.collect_errors(path, result)?);
        Ok(())
    }

    async fn apply_resources<T: NamedResource>(&mut self, path: &str, resources: Vec<T>) -> Result<()> {
        for (index, resource) in resources.into_iter().enumerate() {
            let result = self.apply_resource(resource).await;
            self.record_result(&format!("{path}[{index}]"), result)?;
        }
        Ok(())
    }

    async fn apply_resource<T: NamedResource>(&mut self, resource: T) -> Result<AppliedDefinition> {
        self.caller.require_scope(Scope::ExtractsWrite)?;
        require_save_scopes(&resource, self.caller)?;
        let old = resource_queries::find_resource::<T>(self.tx, resource.name()).await?;
        if is_unchanged(old.as_ref(), &resource) {
            return Ok(AppliedDefinition::unchanged(T::DEFINITION_KIND, resource.name()));
        }
        let mut schema = None;
        if let Some(balance_query) = resource.as_balance_query() {
            schema = Some(self.load_schema(balance_query.get_source()).await?);
        }
        Ok(validate_and_save(self.tx, resource, schema, old, &self.caller.subject).await?.1)
    }

    async fn apply_configuration(&mut self, input: &ExtractConfigurationInput) -> Result<AppliedDefinition> {
        self.caller.require_scope(Scope::ExtractsWrite)?;
        if input.status == Some(ExtractStatus::Draft) {
            return Err(Error::invalid_field("status", "status cannot be DRAFT in a document. Omit it."));
        }
        let name = &input.extract_configuration_name;
        let definition = input.to_definition();
        definition.require_structure_scope(self.caller)?;
        let equals_input =
            |old: &Configuration| old.name == *name && *old.definition == definition && old.require_intact().is_ok();
        let live = queries::find_live(self.tx, name).await?;
        let is_stored = match &live {
            Some(live) => {
                live.definition.require_structure_scope(self.caller)?;
                equals_input(live)
            }
            // Otherwise each apply of a configuration that has ended would create another copy.
            None => queries::list_submitted(self.tx, name).await?.iter().any(equals_input),
        };
        if is_stored {
            return Ok(AppliedDefinition::unchanged(DefinitionKind::ExtractConfiguration, name));
        }

        let edit = Edit::for_submit(input, live);
        let mut schema = None;
        while let Validation::NeedsSchema(source) =
            edit.validate(self.tx, self.stores, self.caller, schema.as_ref()).await?
        {
            schema = Some(self.load_schema(source).await?);
        }
        Ok(edit.save(self.tx, &self.caller.subject).await?.1)
    }

    /// Uses the transaction, since the same document may have saved the source's table or data store.
    async fn load_schema(&mut self, source: Source) -> Result<SourceSchema> {
        if source.is_integration_table()
            && let Some(table) = find_by_name(self.pending_tables.iter(), &source.table_name, |table| &table.name.name)?
        {
            return Ok(SourceSchema { description: Ok((&Capabilities::INTEGRATION_TABLES, table.clone())), source });
        }
        let client = self.stores.open_store_with_connection(self.tx, &source.store_name).await;
        Ok(source.load_schema(client).await)
    }
}
