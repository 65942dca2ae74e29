//! Applies a document of definitions in one catalog transaction.

use futures::future::BoxFuture;

use super::live_transfers::validate_live_transfers;
use super::prune::{prune_definitions, reject_mass_delete};
use super::{Document, Registries};
use crate::auth::Caller;
use crate::data::AppliedDefinition;
use crate::error::{Problems, Result};
use crate::extract;
use crate::revision::lock_definitions;
use crate::transfer::groups;
use crate::transform::PreparedApply;

#[derive(Clone, Copy)]
pub(crate) struct ApplyOptions {
    /// Rolls the transaction back.
    pub dry_run: bool,
    /// Deletes the definitions that the document lacks.
    pub prune: bool,
    /// Lifts the check of `reject_mass_delete`.
    pub allow_mass_delete: bool,
}

pub(crate) struct ApplyResult {
    /// The change to each definition that the document lists or deletes.
    pub applied: Vec<AppliedDefinition>,
    pub warnings: Vec<String>,
}

/// Creates or replaces each definition in `document`, atomically.
pub(crate) fn apply_document<'a>(
    registries: Registries<'a>,
    caller: &'a Caller,
    mut document: Document,
    options: ApplyOptions,
) -> BoxFuture<'a, Result<ApplyResult>> {
    Box::pin(async move {
        document.require_unique_names()?;
        // This waits for data stores, which a catalog transaction must not do.
        validate_live_transfers(registries, caller, &document).await?;
        // The storage of integration tables is created before the transaction, and kept or discarded after it.
        let tables = std::mem::take(&mut document.integration_tables);
        let packages = std::mem::take(&mut document.code_packages);
        let mut prepared = registries.transforms.prepare_apply(tables, packages).await?;
        let result = write_document(registries, caller, document, &mut prepared, options).await;
        prepared.finish().await.and(result)
    })
}

/// `prepared` holds the document's integration tables and code packages.
async fn write_document(
    registries: Registries<'_>,
    caller: &Caller,
    document: Document,
    prepared: &mut PreparedApply,
    options: ApplyOptions,
) -> Result<ApplyResult> {
    let Registries { catalog, stores, transfers, webhooks, .. } = registries;
    let mut tx = catalog.begin().await?;
    lock_definitions(&mut tx).await?;
    let mut applied = Vec::new();
    let mut problems = Problems::default();

    for (index, input) in document.data_stores.into_iter().enumerate() {
        let result = stores.save_store(&mut tx, input, None, &caller.subject).await;
        applied.extend(problems.collect_errors(&format!("dataStores[{index}]"), result)?.map(|(_, change)| change));
    }
    for (index, input) in document.webhooks.into_iter().enumerate() {
        let result = webhooks.save_webhook(&mut tx, caller, input, None).await;
        applied.extend(problems.collect_errors(&format!("webhooks[{index}]"), result)?.map(|(_, change)| change));
    }
    std::mem::take(&mut problems).into_result()?;

    let (applied_tables, table_schemas) = prepared.write(&mut tx, &caller.subject).await?;
    applied.extend(applied_tables);

    let (snapshot, applied_transfers) =
        transfers.apply_trees(&mut tx, caller, document.transfers, options.prune).await?;
    applied.extend(applied_transfers);
    for (index, input) in document.transfer_groups.into_iter().enumerate() {
        let result = groups::save_group(&mut tx, caller, &snapshot, input, None).await;
        applied.extend(problems.collect_errors(&format!("transferGroups[{index}]"), result)?.map(|(_, change)| change));
    }
    problems.into_result()?;

    applied.extend(extract::apply_document(&mut tx, stores, caller, document.extracts, &table_schemas).await?);

    let mut result = ApplyResult { applied, warnings: Vec::new() };
    if options.prune {
        prune_definitions(registries, &mut tx, caller, &snapshot, &mut result).await?;
        if !options.allow_mass_delete {
            reject_mass_delete(&result.applied)?;
        }
    }
    if !options.dry_run {
        tx.commit().await?;
    }
    Ok(result)
}
