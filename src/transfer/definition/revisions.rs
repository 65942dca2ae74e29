//! Records the revisions of transfers, and restores one.
//!
//! Each transfer of a tree has its own history. The revision of a deletion also holds the descendants that were
//! deleted with it, since a tree without them would still run, and write other data.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::attributes::Definition;
use super::editor::{Editor, ParentRelation};
use super::input::TransferInput;
use super::model::Transfer;
use super::snapshot::TransferSnapshot;
use super::tree::Tree;
use crate::catalog::{MAX_ROWS_PER_STATEMENT, Tx, check_version};
use crate::data::{AppliedDefinition, DefinitionKind, parse_definition_json, to_definition_json};
use crate::error::{Error, Result};
use crate::revision::{Change, DefinitionState, Revision, build_reused_name_error, record_changes};

/// The fields that the revision of a child adds to its `TransferInput`.
const PARENT_CODE: &str = "parentCode";
const TRANSFER_TYPE: &str = "transferType";

/// The change to each transfer that an edit has changed, by id.
pub(super) type RecordedChanges = HashMap<i64, AppliedDefinition>;

impl Editor<'_> {
    pub(super) async fn record_revisions(&self, tx: &mut Tx) -> Result<RecordedChanges> {
        let mut ids: Vec<i64> = self.changed_ids.iter().copied().collect();
        ids.retain(|id| self.before.get(*id).is_some() || self.snapshot.get(*id).is_some());
        let mut recorded = RecordedChanges::default();
        // In chunks, since JSON values take ten times the memory of their text.
        for chunk in ids.chunks(MAX_ROWS_PER_STATEMENT) {
            let changes: Vec<_> =
                tokio::task::block_in_place(|| chunk.iter().map(|id| self.build_change(*id)).collect());
            let applied = record_changes(tx, &self.caller.subject, changes).await?;
            recorded.extend(chunk.iter().copied().zip(applied));
        }
        Ok(recorded)
    }

    fn build_change(&self, id: i64) -> Change {
        let without_children = |transfer: &Arc<Transfer>| Tree { transfer: transfer.clone(), children: Vec::new() };
        let after = self.snapshot.get(id).map(|transfer| build_state(&self.snapshot, &without_children(transfer)));
        let before = self.before.get(id).map(|transfer| {
            let tree = if after.is_some() { without_children(transfer) } else { self.build_deleted_tree(transfer) };
            build_state(self.before, &tree)
        });
        Change::new(DefinitionKind::Transfer, before, after).with_definition_id(id)
    }

    /// Omits the descendants that this edit has moved to another parent.
    fn build_deleted_tree(&self, transfer: &Arc<Transfer>) -> Tree {
        let deleted = self.before.get_children(transfer).iter().filter(|child| self.snapshot.get(child.id).is_none());
        Tree { transfer: transfer.clone(), children: deleted.map(|child| self.build_deleted_tree(child)).collect() }
    }

    /// Saves `definition`, the content of `revision`, as a new version, and returns the transfer's id. A transfer that
    /// no longer exists is created with the children in `latest_definition`, the content of its last revision.
    pub(crate) fn restore(
        &mut self,
        revision: &Revision,
        definition: Value,
        latest_definition: Value,
        expected_version: Option<i64>,
    ) -> Result<i64> {
        let by_id = revision.definition_id.and_then(|id| self.snapshot.get(id));
        let existing = by_id.or_else(|| self.snapshot.find(&revision.name)).cloned();
        let current_version = existing.as_ref().map_or(0, |existing| existing.version);
        check_version("transfer", &revision.name, expected_version, current_version)?;
        let relation = self.resolve_relation(revision, &definition)?;
        let input: TransferInput = parse_definition_json(definition)?;

        let Some(existing) = existing else {
            if latest_definition.is_null() {
                return Err(Error::invalid_input(format!(
                    "The tree of \"{}\" was damaged when it was deleted, so it cannot be restored.",
                    revision.name
                )));
            }
            let TransferInput { sub_transfers, scatters, gathers, .. } = parse_definition_json(latest_definition)?;
            return self.create_tree(TransferInput { sub_transfers, scatters, gathers, ..input }, relation, "");
        };
        if existing.parent_id.is_some() != relation.parent_id.is_some() {
            return Err(Error::invalid_input(format!(
                "The transfer \"{}\" has changed between main transfer and child since revision {}. Delete it first.",
                existing.code, revision.id
            )));
        }
        let mut transfer = Transfer::clone(&existing);
        transfer.code = input.code;
        transfer.description = input.description;
        transfer.parent_id = relation.parent_id;
        transfer.transfer_type = relation.transfer_type;
        transfer.set_definition(input.definition.apply(Definition::default()));
        let is_other_transfer = Some(existing.id) != revision.definition_id;
        if is_other_transfer && expected_version.is_none() && !existing.has_same_content(&transfer) {
            return Err(build_reused_name_error(DefinitionKind::Transfer, &existing.code, existing.version));
        }
        self.upsert_if_changed(transfer, "")
    }

    /// The parent may have been renamed, or deleted and created again.
    fn resolve_relation(&self, revision: &Revision, definition: &Value) -> Result<ParentRelation> {
        let Some(parent_id) = revision.parent_id else { return Ok(ParentRelation::ROOT) };
        let parent_code = definition[PARENT_CODE].as_str().unwrap_or_default();
        let Some(parent) = self.snapshot.get(parent_id).or_else(|| self.snapshot.find(parent_code)) else {
            return Err(Error::invalid_input(format!(
                "The parent \"{parent_code}\" of the transfer \"{}\" no longer exists. Restore the parent first.",
                revision.name
            )));
        };
        let transfer_type = parse_definition_json(definition[TRANSFER_TYPE].clone())?;
        Ok(ParentRelation { parent_id: Some(parent.id), transfer_type })
    }
}

fn build_state(snapshot: &TransferSnapshot, tree: &Tree) -> DefinitionState {
    let transfer = &tree.transfer;
    let mut json = to_definition_json(&TransferInput::from(tree));
    if let Some(parent) = snapshot.get_parent(transfer) {
        json[PARENT_CODE] = parent.code.as_str().into();
        json[TRANSFER_TYPE] = to_definition_json(&transfer.transfer_type);
    }
    DefinitionState::from_json(&transfer.code, transfer.version, json)
        .with_parent_id(transfer.parent_id)
        .retain_if_intact(tree.is_intact())
}
