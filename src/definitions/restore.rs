//! Saves the definition in a revision as a new version. Each kind is saved by its own editor, so a restore passes the
//! same validation and needs the same scopes as any other write.

use futures::future::BoxFuture;
use serde_json::Value;

use super::Registries;
use super::data_store::save_data_store;
use crate::auth::{Caller, Scope};
use crate::catalog::Catalog;
use crate::data::{DefinitionKind, IdKind, parse_definition_json};
use crate::error::{Error, Result};
use crate::extract::{BalanceQuery, D365Config, DimensionSet, NamedResource};
use crate::revision::{Revision, RevisionAccess, queries};
use crate::transfer::{Editor, groups};

/// Reports the revision of another caller's draft as not found.
pub(crate) async fn get_readable_revision(catalog: &Catalog, caller: &Caller, id: i64) -> Result<Revision> {
    let revision = queries::find_revision(&mut catalog.get_connection().await?, id).await?;
    let revision = revision
        .filter(|revision| revision.draft_owner.as_ref().is_none_or(|owner| *owner == caller.subject))
        .ok_or_else(|| Error::not_found("revision", IdKind::Revision.format_id(id).0))?;
    if !RevisionAccess::new(caller, Some(revision.kind.0))?.allows(&revision) {
        caller.require_scope(Scope::DataStructureRead)?;
    }
    Ok(revision)
}

/// Returns the revision of the version that is current afterwards. `expected_version` is 0 for a deleted definition.
pub(crate) fn restore_revision<'a>(
    registries: Registries<'a>,
    caller: &'a Caller,
    id: i64,
    expected_version: Option<i64>,
) -> BoxFuture<'a, Result<Revision>> {
    Box::pin(async move {
        // Checked first, so that a caller who can write nothing is told so whatever the id.
        if ![Scope::ExtractsWrite, Scope::TablesWrite].into_iter().any(|scope| caller.has_scope(scope)) {
            caller.require_scope(Scope::TransfersWrite)?;
        }
        let catalog = registries.catalog;
        let revision = get_readable_revision(catalog, caller, id).await?;
        caller.require_scope(get_write_scope(revision.kind.0))?;
        let definition = queries::get_content(&mut catalog.get_connection().await?, id).await?.definition;
        if definition.is_null() {
            let message = format!("Revision {id} is of a damaged definition, so it has nothing to restore.");
            return Err(Error::invalid_field("id", message));
        }
        let restore = Restore { registries, caller, revision: &revision, expected_version };
        let version = restore.save_definition(definition).await?;
        let current =
            queries::find_revision_at_version(&mut catalog.get_connection().await?, &revision, version).await?;
        // There is none if the restore has changed nothing in a definition from before revisions were recorded.
        Ok(current.unwrap_or(revision))
    })
}

fn get_write_scope(kind: DefinitionKind) -> Scope {
    match kind {
        DefinitionKind::DataStore | DefinitionKind::Webhook => Scope::Admin,
        DefinitionKind::CodePackage | DefinitionKind::IntegrationTable => Scope::TablesWrite,
        DefinitionKind::Transfer | DefinitionKind::TransferGroup => Scope::TransfersWrite,
        DefinitionKind::BalanceQuery
        | DefinitionKind::DimensionSet
        | DefinitionKind::D365Config
        | DefinitionKind::ExtractConfiguration => Scope::ExtractsWrite,
    }
}

/// Its methods take the content of `revision`, and return the version that it is saved as.
struct Restore<'a> {
    registries: Registries<'a>,
    caller: &'a Caller,
    revision: &'a Revision,
    expected_version: Option<i64>,
}

impl Restore<'_> {
    async fn save_definition(&self, definition: Value) -> Result<i64> {
        let Self { registries, caller, revision, expected_version } = *self;
        let author = &caller.subject;
        match revision.kind.0 {
            DefinitionKind::DataStore => {
                let input = parse_definition_json(definition)?;
                Ok(save_data_store(registries, caller, input, expected_version).await?.version)
            }
            DefinitionKind::CodePackage => {
                let input = parse_definition_json(definition)?;
                let packages = &registries.transforms.code_packages;
                Ok(packages.restore_code_package(input, expected_version, author).await?.version)
            }
            DefinitionKind::IntegrationTable => {
                let input = parse_definition_json(definition)?;
                Ok(registries.transforms.tables.restore_table(input, expected_version, author).await?.version)
            }
            DefinitionKind::Transfer => self.save_transfer(definition).await,
            DefinitionKind::TransferGroup => {
                let input = parse_definition_json(definition)?;
                let snapshot = registries.transfers.get_snapshot().await?;
                let mut tx = registries.catalog.begin().await?;
                let (group, _) = groups::save_group(&mut tx, caller, &snapshot, input, expected_version).await?;
                tx.commit().await?;
                Ok(group.version)
            }
            DefinitionKind::BalanceQuery => self.save_resource::<BalanceQuery>(definition).await,
            DefinitionKind::DimensionSet => self.save_resource::<DimensionSet>(definition).await,
            DefinitionKind::D365Config => self.save_resource::<D365Config>(definition).await,
            DefinitionKind::ExtractConfiguration => {
                let id = revision.definition_id.ok_or_else(|| Error::internal("an extract's revision lacks its id"))?;
                let input = parse_definition_json(definition)?;
                let configurations = &registries.extracts.configurations;
                Ok(configurations.restore_configuration(caller, id, input, expected_version).await?.version)
            }
            DefinitionKind::Webhook => {
                let input = parse_definition_json(definition)?;
                let mut tx = registries.catalog.begin().await?;
                let (webhook, _) = registries.webhooks.save_webhook(&mut tx, caller, input, expected_version).await?;
                tx.commit().await?;
                Ok(webhook.version)
            }
        }
    }

    async fn save_transfer(&self, definition: Value) -> Result<i64> {
        let Self { registries, caller, revision, expected_version } = *self;
        let mut conn = registries.catalog.get_connection().await?;
        let latest_id = queries::get_latest_revision(&mut conn, revision).await?.id;
        let latest_definition = queries::get_content(&mut conn, latest_id).await?.definition;
        drop(conn);
        let restore = |editor: &mut Editor| editor.restore(revision, definition, latest_definition, expected_version);
        let (snapshot, id) = registries.transfers.edit(caller, restore).await?;
        snapshot
            .get(id)
            .map(|transfer| transfer.version)
            .ok_or_else(|| Error::internal("a restored transfer is missing"))
    }

    async fn save_resource<T: NamedResource>(&self, definition: Value) -> Result<i64> {
        let resource: T = parse_definition_json(definition)?;
        Ok(self
            .registries
            .extracts
            .resources
            .save_resource(self.caller, resource, self.expected_version)
            .await?
            .version)
    }
}
