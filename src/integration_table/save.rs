//! Writes the definition of a table together with its revision. Callers hold `lock_definitions`.

use super::definition::{IntegrationTableInput, TableDefinition};
use super::queries;
use crate::catalog::Tx;
use crate::data::{AppliedDefinition, DefinitionKind};
use crate::error::{Error, Result};
use crate::revision::{Change, DefinitionState, record_change};

const KIND: DefinitionKind = DefinitionKind::IntegrationTable;

/// Stores `new` in place of `old`, or as a new table. A definition that would not change keeps its version.
pub(super) async fn save_table(
    tx: &mut Tx,
    old: Option<&TableDefinition>,
    new: &TableDefinition,
    author: &str,
) -> Result<(TableDefinition, AppliedDefinition)> {
    if let Some(old) = old
        && old.settings == new.settings
        && old.corruption.is_none()
    {
        return Ok((old.clone(), AppliedDefinition::unchanged(KIND, &old.name)));
    }
    // The steps were validated before the transaction, and a package may have been deleted since.
    for step in &new.settings.transform_steps {
        if let Some(name) = &step.code_name
            && !queries::has_code_package(tx, name).await?
        {
            return Err(Error::not_found(DefinitionKind::CodePackage.get_name(), name));
        }
    }
    let saved = match old {
        Some(old) => queries::update_settings(tx, old.id, &new.settings).await?,
        None => queries::insert_table(tx, new).await?,
    };
    let change = Change::new(KIND, old.map(build_state), Some(build_state(&saved)));
    Ok((saved, record_change(tx, author, change).await?))
}

/// Also discards the table's records.
pub(super) async fn delete_table(tx: &mut Tx, table: &TableDefinition, author: &str) -> Result<()> {
    queries::delete_table(tx, table).await?;
    record_change(tx, author, Change::new(KIND, Some(build_state(table)), None)).await.map(drop)
}

fn build_state(table: &TableDefinition) -> DefinitionState {
    let input = IntegrationTableInput::from(table.clone());
    DefinitionState::new(&table.name, table.version, &input).retain_if_intact(table.corruption.is_none())
}
