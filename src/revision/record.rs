//! Records changes to definitions, in the transaction that makes them.

use std::collections::BTreeMap;

use async_graphql::InputType;
use futures::future::BoxFuture;
use serde_json::Value;

use super::queries::{self, NewRevision};
use crate::catalog::{JsonColumn, MAX_ROWS_PER_STATEMENT, Tx};
use crate::data::{
    AppliedDefinition, DateTime, DefinitionChange, DefinitionKind, FieldChange, fold_case, to_definition_json,
};
use crate::error::{Error, Result};

/// The author of a state from before revisions were recorded.
const UNKNOWN_AUTHOR: &str = "unknown";
const REDACTED_SECRET: &str = "***";

/// Serializes all writes of definitions until `tx` ends, so that references between them stay valid and revision ids
/// rise in commit order. Call it before `tx` takes any other lock. It may be called again.
pub(crate) async fn lock_definitions(tx: &mut Tx) -> Result<()> {
    tx.lock("definitions").await
}

/// A definition at one version.
pub(crate) struct DefinitionState {
    name: String,
    version: i64,
    /// Null if the stored definition is damaged.
    json: Value,
    /// Clear values by field. They are only compared.
    secrets: BTreeMap<String, String>,
    parent_id: Option<i64>,
    reveals_structure: bool,
}

impl DefinitionState {
    /// `input` must hold no secret.
    pub fn new(name: &str, version: i64, input: &impl InputType) -> Self {
        Self::from_json(name, version, to_definition_json(input))
    }

    pub fn from_json(name: &str, version: i64, json: Value) -> Self {
        Self { name: name.into(), version, json, secrets: BTreeMap::new(), parent_id: None, reveals_structure: false }
    }

    /// Drops the content unless `is_intact`, since the placeholders in a damaged definition must never be restored.
    pub fn retain_if_intact(self, is_intact: bool) -> Self {
        if is_intact { self } else { Self { json: Value::Null, ..self } }
    }

    /// A change of the secret is listed under `field`, without its value.
    pub fn with_secret(mut self, field: &str, clear_value: &str) -> Self {
        self.secrets.insert(field.into(), clear_value.into());
        self
    }

    pub fn with_parent_id(self, parent_id: Option<i64>) -> Self {
        Self { parent_id, ..self }
    }

    /// If true, readers need the scope `data_structure_read`.
    pub fn with_structure_scope(self, reveals_structure: bool) -> Self {
        Self { reveals_structure, ..self }
    }

    fn list_field_changes(&self, after: &Self) -> Vec<FieldChange> {
        let no_fields = Value::Object(Default::default());
        let before_json = if self.json.is_null() { &no_fields } else { &self.json };
        let mut changes = FieldChange::list_differences(before_json, &after.json);
        let removed_fields = self.secrets.keys().filter(|field| !after.secrets.contains_key(*field));
        for field in after.secrets.keys().chain(removed_fields) {
            let secrets = [self.secrets.get(field), after.secrets.get(field)];
            if secrets[0] != secrets[1] {
                let [before, after] = secrets.map(|secret| Value::from(secret.map(|_| REDACTED_SECRET)));
                changes.push(FieldChange::new(field.clone(), before, after));
            }
        }
        changes
    }
}

/// One write of a definition.
pub(crate) struct Change {
    kind: DefinitionKind,
    before: Option<DefinitionState>,
    after: Option<DefinitionState>,
    definition_id: Option<i64>,
    draft_owner: Option<String>,
}

impl Change {
    /// `before` is None for a creation, and `after` for a deletion.
    pub fn new(kind: DefinitionKind, before: Option<DefinitionState>, after: Option<DefinitionState>) -> Self {
        Self { kind, before, after, definition_id: None, draft_owner: None }
    }

    /// For the kinds that can be renamed. Their history follows the id, and not the name.
    pub fn with_definition_id(self, id: i64) -> Self {
        Self { definition_id: Some(id), ..self }
    }

    /// Only `draft_owner` can read the revision.
    pub fn with_draft_owner(self, draft_owner: Option<String>) -> Self {
        Self { draft_owner, ..self }
    }

    /// Returns the state that the revision holds, and how the write changed the definition.
    fn get_outcome(&self) -> Result<(&DefinitionState, DefinitionChange)> {
        match (&self.before, &self.after) {
            (None, Some(after)) => Ok((after, DefinitionChange::Created)),
            (Some(_), Some(after)) => Ok((after, DefinitionChange::Updated)),
            (Some(before), None) => Ok((before, DefinitionChange::Deleted)),
            (None, None) => Err(Error::internal("a change has neither a state before nor after it")),
        }
    }

    fn build_history_key(&self, state: &DefinitionState) -> String {
        let key = self.definition_id.map_or_else(|| fold_case(&state.name), |id| id.to_string());
        format!("{}:{key}", self.kind.get_name())
    }

    fn build_row(
        &self,
        state: &DefinitionState,
        change: DefinitionChange,
        field_changes: &[FieldChange],
        author: &str,
    ) -> Result<NewRevision> {
        let definition = state.json.to_string();
        let field_changes = serde_json::to_string(field_changes)?;
        Ok(NewRevision {
            kind: JsonColumn(self.kind),
            history_key: self.build_history_key(state),
            definition_id: self.definition_id,
            parent_id: state.parent_id,
            name: state.name.clone(),
            folded_name: fold_case(&state.name),
            version: state.version,
            change: JsonColumn(change),
            draft_owner: self.draft_owner.clone(),
            // The field changes show the earlier state too.
            reveals_structure: self.before.iter().chain([state]).any(|state| state.reveals_structure),
            created_by: author.into(),
            created_at: DateTime::now().to_naive(),
            byte_count: (definition.len() + field_changes.len()) as i64,
            definition,
            field_changes,
        })
    }
}

/// Stores the revision of `change`. Do not call it for a write that changes nothing.
pub(crate) async fn record_change(tx: &mut Tx, author: &str, change: Change) -> Result<AppliedDefinition> {
    let mut applied = record_changes(tx, author, vec![change]).await?;
    applied.pop().ok_or_else(|| Error::internal("a change was not recorded"))
}

/// As `record_change`, for changes to different definitions. Returns an entry for each, in the same order.
pub(crate) fn record_changes<'a>(
    tx: &'a mut Tx,
    author: &'a str,
    changes: Vec<Change>,
) -> BoxFuture<'a, Result<Vec<AppliedDefinition>>> {
    Box::pin(async move {
        lock_definitions(tx).await?;
        let mut applied = Vec::new();
        // A change has up to two rows.
        for chunk in changes.chunks(MAX_ROWS_PER_STATEMENT / 2) {
            applied.extend(record_chunk(tx, author, chunk).await?);
        }
        Ok(applied)
    })
}

async fn record_chunk(tx: &mut Tx, author: &str, changes: &[Change]) -> Result<Vec<AppliedDefinition>> {
    let mut existing_keys = Vec::new();
    for change in changes {
        existing_keys.extend(change.before.as_ref().map(|before| change.build_history_key(before)));
    }
    let recorded_keys = queries::find_recorded_keys(tx, &existing_keys).await?;

    let mut rows = Vec::new();
    let mut applied = Vec::new();
    for change in changes {
        // The definition was saved before revisions were recorded, so its earlier state would be lost.
        if let Some(before) = &change.before
            && !recorded_keys.contains(&change.build_history_key(before))
        {
            rows.push(change.build_row(before, DefinitionChange::Unchanged, &[], UNKNOWN_AUTHOR)?);
        }
        let (state, outcome) = change.get_outcome()?;
        let field_changes = match (&change.before, &change.after) {
            (Some(before), Some(after)) => before.list_field_changes(after),
            _ => Vec::new(),
        };
        rows.push(change.build_row(state, outcome, &field_changes, author)?);
        applied.push(AppliedDefinition {
            kind: change.kind.get_name(),
            name: state.name.clone(),
            change: outcome,
            changes: field_changes,
        });
    }
    queries::insert_revisions(tx, rows).await?;
    Ok(applied)
}
