//! Deletes the definitions that an applied document lacks.
//!
//! Only what an export would list is deleted, so drafts, ended extracts and damaged definitions stay. Integration
//! tables stay too: deleting one deletes its records, and records can arrive at any time.

use foldhash::HashSet;
use futures::future::BoxFuture;

use super::Registries;
use super::apply::ApplyResult;
use super::usage::DataStoreUsages;
use crate::auth::Caller;
use crate::catalog::Tx;
use crate::data::{AppliedDefinition, DefinitionChange, DefinitionKind, fold_case};
use crate::error::{Error, Result};
use crate::extract::{self, BalanceQuery, D365Config, DimensionSet};
use crate::limits::MAX_UNGUARDED_PRUNES;
use crate::transfer::{TransferSnapshot, groups};
use crate::transform::delete_packages;

/// The definitions of the document, by kind and folded name.
struct ListedNames(HashSet<(&'static str, String)>);

impl ListedNames {
    /// Returns the names of those of `stored` that the document lacks.
    fn list_missing<T>(&self, kind: DefinitionKind, stored: Vec<T>, into_name: fn(T) -> String) -> Vec<String> {
        let mut names: Vec<_> = stored.into_iter().map(into_name).collect();
        names.retain(|name| !self.0.contains(&(kind.get_name(), fold_case(name))));
        names
    }
}

/// Call it once all definitions of the document are in `result`. Transfers are pruned when they are applied, and
/// `transfers` are those that remain. Fails if a remaining definition uses one that would be deleted.
pub(super) fn prune_definitions<'a>(
    registries: Registries<'a>,
    tx: &'a mut Tx,
    caller: &'a Caller,
    transfers: &'a TransferSnapshot,
    result: &'a mut ApplyResult,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let ApplyResult { applied, warnings } = result;
        let listed = ListedNames(applied.iter().map(|entry| (entry.kind, fold_case(&entry.name))).collect());
        // The exports report damaged definitions here.
        let mut ignored_warnings = Vec::new();

        // A definition is deleted before those that it refers to.
        applied.extend(prune_extracts(tx, caller, &listed).await.map_err(explain_usage)?);

        let stored = groups::export_groups(tx, &mut ignored_warnings).await?;
        for name in listed.list_missing(DefinitionKind::TransferGroup, stored, |group| group.name) {
            applied.push(groups::delete_group(tx, caller, &name, None).await?);
        }

        let stored = registries.webhooks.export_webhooks(tx, &mut ignored_warnings).await?;
        for name in listed.list_missing(DefinitionKind::Webhook, stored, |webhook| webhook.name) {
            applied.push(registries.webhooks.delete_webhook(tx, caller, &name).await?);
        }

        let (tables, packages) = registries.transforms.export_definitions(tx, &mut ignored_warnings).await?;
        for name in listed.list_missing(DefinitionKind::IntegrationTable, tables, |table| table.name) {
            warnings.push(format!(
                "The document lacks the integration table \"{name}\". It stays, since prune never deletes records. \
                 Delete it with deleteIntegrationTable."
            ));
        }
        let names = listed.list_missing(DefinitionKind::CodePackage, packages, |package| package.name);
        applied.extend(delete_packages(tx, &names, &caller.subject).await.map_err(explain_usage)?);

        let stored = registries.stores.export_stores(tx, false, &mut ignored_warnings).await?;
        let usages = DataStoreUsages::load(tx, registries.extracts, transfers, None).await?;
        for name in listed.list_missing(DefinitionKind::DataStore, stored, |store| store.name) {
            usages.require_unused(&name).map_err(explain_usage)?;
            applied.push(registries.stores.delete_store(tx, &name, &caller.subject).await?);
        }
        Ok(())
    })
}

async fn prune_extracts(tx: &mut Tx, caller: &Caller, listed: &ListedNames) -> Result<Vec<AppliedDefinition>> {
    let stored = extract::export_document(tx, caller, &mut Vec::new()).await?;
    let names = listed.list_missing(DefinitionKind::ExtractConfiguration, stored.extract_configurations, |input| {
        input.extract_configuration_name
    });
    let mut applied = extract::delete_configurations(tx, caller, &names).await?;
    let names = listed.list_missing(DefinitionKind::BalanceQuery, stored.balance_queries, |query| query.name);
    applied.extend(extract::delete_resources::<BalanceQuery>(tx, caller, &names, None).await?);
    let names = listed.list_missing(DefinitionKind::DimensionSet, stored.dimension_sets, |set| set.name);
    applied.extend(extract::delete_resources::<DimensionSet>(tx, caller, &names, None).await?);
    let names = listed.list_missing(DefinitionKind::D365Config, stored.d365_configs, |config| config.name);
    applied.extend(extract::delete_resources::<D365Config>(tx, caller, &names, None).await?);
    Ok(applied)
}

/// Rewrites the error of a delete mutation, whose argument `name` is no field of a document.
fn explain_usage(error: Error) -> Error {
    let Error::InvalidInput(problems) = &error else { return error };
    let causes: Vec<_> = problems.0.iter().map(|problem| problem.message.as_str()).collect();
    Error::invalid_input(format!(
        "prune would delete a definition that is in use, so add it to the document. {}",
        causes.join(" ")
    ))
}

/// An empty or a wrong directory would delete most definitions, and with them cursors and secrets, which no revision
/// restores. Fails for such a result.
pub(super) fn reject_mass_delete(applied: &[AppliedDefinition]) -> Result<()> {
    let count = |change| applied.iter().filter(|entry| entry.change == change).count();
    let deleted_count = count(DefinitionChange::Deleted);
    let kept_count = count(DefinitionChange::Updated) + count(DefinitionChange::Unchanged);
    let is_document_empty = deleted_count == applied.len();
    if deleted_count > kept_count && (is_document_empty || deleted_count > MAX_UNGUARDED_PRUNES) {
        return Err(Error::invalid_input(format!(
            "prune would delete {deleted_count} of {} definitions. Check that the document is complete. To delete \
             them, pass allowMassDelete (--allow-mass-delete).",
            deleted_count + kept_count
        )));
    }
    Ok(())
}
