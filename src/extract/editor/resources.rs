//! Finds, saves and deletes named resources.

use foldhash::HashMap;

use super::lock::begin_locked_transaction;
use crate::auth::Caller;
use crate::catalog::{Catalog, Tx, check_version};
use crate::data::{AppliedDefinition, DefinitionKind, fold_case, to_definition_json};
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Problems, Result};
use crate::extract::configuration::{NamedResource, SourceSchema, Versioned, queries, resource_queries};
use crate::extract::plan::validate_balance_query;
use crate::revision::{Change, DefinitionState, lock_definitions, record_change};

#[derive(Clone)]
pub struct ResourceService {
    catalog: Catalog,
    stores: DataStoreRegistry,
}

impl ResourceService {
    pub(in crate::extract) fn new(catalog: Catalog, stores: DataStoreRegistry) -> Self {
        Self { catalog, stores }
    }

    pub async fn get_resource<T: NamedResource>(&self, caller: &Caller, name: &str) -> Result<Versioned<T>> {
        let versioned = resource_queries::get_resource::<T>(&mut self.catalog.get_connection().await?, name).await?;
        versioned.resource.require_structure_scope(caller)?;
        Ok(versioned)
    }

    /// Returns the resources in name order. A corrupt one is skipped and reported in `warnings`.
    pub async fn list_resources<T: NamedResource>(
        &self,
        caller: &Caller,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Versioned<T>>> {
        resource_queries::list_resources(&mut self.catalog.get_connection().await?, caller, warnings).await
    }

    /// Creates or replaces `resource`.
    pub async fn save_resource<T: NamedResource>(
        &self,
        caller: &Caller,
        resource: T,
        expected_version: Option<i64>,
    ) -> Result<Versioned<T>> {
        require_save_scopes(&resource, caller)?;
        let mut schema = None;
        if let Some(balance_query) = resource.as_balance_query() {
            let source = balance_query.get_source();
            let client = self.stores.open_store(&source.store_name).await;
            schema = Some(source.load_schema(client).await);
        }
        let mut tx = begin_locked_transaction(&self.catalog).await?;
        let old = resource_queries::find_resource::<T>(&mut tx, resource.name()).await?;
        // The extracts that use it keep their cursors, which may be values from the old resource's table.
        if let Some(Versioned { resource: Ok(old_resource), .. }) = &old {
            require_save_scopes(old_resource, caller)?;
        }
        let old_version = old.as_ref().map_or(0, |old| old.version);
        check_version(T::KIND, resource.name(), expected_version, old_version)?;
        if is_unchanged(old.as_ref(), &resource) {
            return Ok(Versioned { resource, version: old_version });
        }
        let (saved, _) = validate_and_save(&mut tx, resource, schema, old, &caller.subject).await?;
        tx.commit().await?;
        Ok(saved)
    }

    /// Fails if a live configuration refers to the resource.
    pub async fn delete_resource<T: NamedResource>(
        &self,
        caller: &Caller,
        name: &str,
        expected_version: Option<i64>,
    ) -> Result<()> {
        let mut tx = begin_locked_transaction(&self.catalog).await?;
        delete_resources::<T>(&mut tx, caller, &[name.to_owned()], expected_version).await?;
        tx.commit().await
    }
}

/// Fails if a live configuration refers to one of the resources. `expected_version` applies to each.
pub(crate) async fn delete_resources<T: NamedResource>(
    tx: &mut Tx,
    caller: &Caller,
    names: &[String],
    expected_version: Option<i64>,
) -> Result<Vec<AppliedDefinition>> {
    lock_definitions(tx).await?;
    let mut extract_names_by_resource = HashMap::default();
    for configuration in queries::list_live(tx).await? {
        if let Some(reference) = T::get_reference(&configuration.definition.settings) {
            extract_names_by_resource.insert(fold_case(reference), configuration.name.clone());
        }
    }
    let mut applied = Vec::new();
    for name in names {
        let stored = resource_queries::find_resource::<T>(tx, name).await?;
        let stored = stored.ok_or_else(|| Error::not_found(T::KIND, name))?;
        if let Ok(resource) = &stored.resource {
            resource.require_structure_scope(caller)?;
        }
        check_version(T::KIND, name, expected_version, stored.version)?;
        if let Some(extract_name) = extract_names_by_resource.get(&fold_case(name)) {
            let message = format!(
                "The extract \"{extract_name}\" uses the {} \"{name}\". Change its {} first.",
                T::KIND,
                T::REFERENCE_FIELD
            );
            return Err(Error::invalid_field("name", message));
        }
        resource_queries::delete_resource(tx, T::KIND, name).await?;
        let before = build_state(name, stored.version, stored.resource.as_ref().ok());
        applied.push(record_change(tx, &caller.subject, Change::new(T::DEFINITION_KIND, Some(before), None)).await?);
    }
    Ok(applied)
}

/// `resource` is None if it is damaged.
fn build_state<T: NamedResource>(name: &str, version: i64, resource: Option<&T>) -> DefinitionState {
    let json = resource.map(to_definition_json).unwrap_or_default();
    DefinitionState::from_json(resource.map_or(name, T::name), version, json)
        .with_structure_scope(T::DEFINITION_KIND == DefinitionKind::BalanceQuery)
}

/// Whether saving `resource` in place of `old` would change nothing.
pub(super) fn is_unchanged<T: NamedResource>(old: Option<&Versioned<Result<T>>>, resource: &T) -> bool {
    old.is_some_and(|old| old.resource.as_ref().is_ok_and(|old| old == resource))
}

pub(super) fn require_save_scopes(resource: &impl NamedResource, caller: &Caller) -> Result<()> {
    resource.require_structure_scope(caller)?;
    if let Some(balance_query) = resource.as_balance_query() {
        caller.require_scopes(&balance_query.get_source().get_row_scopes())?;
    }
    Ok(())
}

/// `schema` is that of a balance query's source. `old` is the stored resource of the same name.
pub(super) async fn validate_and_save<T: NamedResource>(
    tx: &mut Tx,
    resource: T,
    schema: Option<SourceSchema>,
    old: Option<Versioned<Result<T>>>,
    author: &str,
) -> Result<(Versioned<T>, AppliedDefinition)> {
    let mut problems = Problems::default();
    problems.validate_name("name", resource.name());
    resource.validate(&mut problems);
    if let (Some(balance_query), Some(schema)) = (resource.as_balance_query(), schema) {
        validate_balance_query(balance_query, schema, &mut problems)?;
    }
    // Both steps report a malformed filter.
    problems.0.dedup();
    problems.into_result()?;
    let version = old.as_ref().map_or(0, |old| old.version) + 1;
    let before = old.map(|old| build_state(resource.name(), old.version, old.resource.as_ref().ok()));
    let after = build_state(resource.name(), version, Some(&resource));
    let versioned = Versioned { resource, version };
    resource_queries::save_resource(tx, &versioned).await?;
    Ok((versioned, record_change(tx, author, Change::new(T::DEFINITION_KIND, before, Some(after))).await?))
}
