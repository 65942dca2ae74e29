//! Writes a configuration together with its schedule and its revision. Callers hold `lock_definitions`.

use crate::catalog::Tx;
use crate::data::{AppliedDefinition, DefinitionKind};
use crate::error::Result;
use crate::extract::configuration::{Configuration, ExtractConfigurationInput, ExtractStatus, queries};
use crate::revision::{Change, DefinitionState, record_change};
use crate::run::{RunKind, RunService};
use crate::schedule::set_schedule;

const KIND: DefinitionKind = DefinitionKind::ExtractConfiguration;

/// Stores `new` under its id. A configuration that would not change keeps its version.
pub(super) async fn save_configuration(
    tx: &mut Tx,
    new: Configuration,
    author: &str,
) -> Result<(Configuration, AppliedDefinition)> {
    let mut old = queries::find_by_id(tx, new.id).await?;
    // A draft that replaces nothing keeps its id when it is submitted. Its history ends here, and stays private.
    if let Some(draft) = old.take_if(|old| old.draft_owner != new.draft_owner) {
        record_change(tx, author, build_change(&draft, Some(&draft), None)).await?;
    }
    let (saved, applied) = match old {
        Some(old) if has_same_content(&old, &new) => (old, AppliedDefinition::unchanged(KIND, &new.name)),
        old => {
            let saved = queries::save_configuration(tx, new).await?;
            let applied = record_change(tx, author, build_change(&saved, old.as_ref(), Some(&saved))).await?;
            (saved, applied)
        }
    };
    // Even a write that changes nothing repairs a damaged schedule.
    if !saved.is_draft() {
        set_schedule(tx, RunKind::Extract, &saved.get_subject_key(), &saved.name, saved.get_schedule()).await?;
    }
    Ok((saved, applied))
}

/// Also deletes the schedule, but not the checkpoints. Fails while the configuration has an active run.
pub(super) async fn delete_configuration(
    tx: &mut Tx,
    configuration: &Configuration,
    author: &str,
) -> Result<AppliedDefinition> {
    let subject_key = configuration.get_subject_key();
    RunService::require_no_active_run(tx, RunKind::Extract, &subject_key).await?;
    set_schedule(tx, RunKind::Extract, &subject_key, &configuration.name, None).await?;
    delete_row(tx, configuration, author).await
}

/// For a draft that has been submitted. Its dry run may continue.
pub(super) async fn delete_row(tx: &mut Tx, configuration: &Configuration, author: &str) -> Result<AppliedDefinition> {
    queries::delete_configuration(tx, configuration.id).await?;
    record_change(tx, author, build_change(configuration, Some(configuration), None)).await
}

fn has_same_content(old: &Configuration, new: &Configuration) -> bool {
    (&old.name, &old.definition, old.based_on_version) == (&new.name, &new.definition, new.based_on_version)
}

/// `subject` is `after`, or `before` for a deletion.
fn build_change(subject: &Configuration, before: Option<&Configuration>, after: Option<&Configuration>) -> Change {
    Change::new(KIND, before.map(build_state), after.map(build_state))
        .with_definition_id(subject.id)
        .with_draft_owner(subject.draft_owner.clone())
}

fn build_state(configuration: &Configuration) -> DefinitionState {
    let mut input = ExtractConfigurationInput::from(configuration.clone());
    input.status = configuration.is_draft().then_some(ExtractStatus::Draft);
    let names_entity = input.query.as_ref().is_some_and(|query| query.entity.is_some());
    DefinitionState::new(&configuration.name, configuration.version, &input)
        .with_structure_scope(names_entity)
        .retain_if_intact(configuration.require_intact().is_ok())
}
