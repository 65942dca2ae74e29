//! Changes to transfers. They are applied and validated in memory, and then saved together.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_graphql::MaybeUndefined;

use super::attributes::Definition;
use super::comments::{self, Comment};
use super::input::{TransferInput, TransferPatch};
use super::model::{Transfer, TransferType, get_checkpoint_owner};
use super::queries::{self, TransferChanges};
use super::revisions::RecordedChanges;
use super::scopes;
use super::snapshot::TransferSnapshot;
use crate::auth::Caller;
use crate::catalog::{Tx, check_version};
use crate::checkpoint::delete_checkpoints;
use crate::data::DateTime;
use crate::error::{Error, Problems, Result};
use crate::limits::{MAX_TRANSFER_DEPTH, MAX_TRANSFERS_PER_REQUEST};
use crate::run::{RunKind, RunService};
use crate::schedule::set_schedule;

pub struct Editor<'a> {
    pub(super) before: &'a TransferSnapshot,
    /// `before` with the changes so far.
    pub(in crate::transfer) snapshot: TransferSnapshot,
    pub(in crate::transfer) caller: &'a Caller,
    /// Of the transfers that were added, updated or deleted.
    pub(super) changed_ids: BTreeSet<i64>,
    /// Of the transfers that `update` was called for. Even one that changes nothing repairs a damaged schedule.
    updated_ids: BTreeSet<i64>,
    /// Reported together by `save`.
    pub(in crate::transfer) problems: Problems,
    pub(in crate::transfer) imported_comments: Vec<Comment>,
}

/// A transfer's parent, and its role below that parent.
#[derive(Clone, Copy)]
pub struct ParentRelation {
    pub parent_id: Option<i64>,
    pub transfer_type: TransferType,
}

impl ParentRelation {
    pub(super) const ROOT: Self = Self { parent_id: None, transfer_type: TransferType::Transfer };
}

impl<'a> Editor<'a> {
    pub(super) fn new(before: &'a TransferSnapshot, cache_version: i64, caller: &'a Caller) -> Self {
        let mut snapshot = before.clone();
        snapshot.cache_version = cache_version;
        Self {
            before,
            snapshot,
            caller,
            changed_ids: BTreeSet::new(),
            updated_ids: BTreeSet::new(),
            problems: Problems::default(),
            imported_comments: Vec::new(),
        }
    }

    /// Creates a transfer and its descendants, and returns its id.
    pub fn create(
        &mut self,
        input: TransferInput,
        parent_code: Option<&str>,
        transfer_type: Option<TransferType>,
    ) -> Result<i64> {
        let relation = match (parent_code, transfer_type) {
            (None, None | Some(TransferType::Transfer)) => ParentRelation::ROOT,
            (None, Some(_)) => {
                return Err(Error::invalid_field(
                    "parentCode",
                    "parentCode is required unless transferType is TRANSFER.",
                ));
            }
            (Some(_), Some(TransferType::Transfer)) => {
                let message =
                    "With parentCode, transferType must be SUB_TRANSFER, SCATTER_TRANSFER or GATHER_TRANSFER.";
                return Err(Error::invalid_field("transferType", message));
            }
            (Some(code), transfer_type) => ParentRelation {
                parent_id: Some(self.snapshot.require(code)?.id),
                transfer_type: transfer_type.unwrap_or(TransferType::SubTransfer),
            },
        };
        self.create_tree(input, relation, "")
    }

    pub(super) fn create_tree(
        &mut self,
        mut input: TransferInput,
        relation: ParentRelation,
        path: &str,
    ) -> Result<i64> {
        let children = input.take_children();
        let mut transfer = self.build_transfer(input.code, relation);
        transfer.description = input.description;
        transfer.set_definition(input.definition.apply(Definition::default()));
        let id = self.upsert(transfer, path)?;
        for child in children {
            let relation = ParentRelation { parent_id: Some(id), transfer_type: child.transfer_type };
            self.create_tree(child.input, relation, &join_path(path, &child.path))?;
        }
        Ok(id)
    }

    /// Returns the transfer's id.
    pub fn update(&mut self, code: &str, patch: TransferPatch, expected_version: Option<i64>) -> Result<i64> {
        let mut transfer = Transfer::clone(self.require_version(code, expected_version)?);
        let patch_text = |patch: MaybeUndefined<String>, current: &str| match patch {
            MaybeUndefined::Undefined => current.to_owned(),
            patch => patch.take().unwrap_or_default(),
        };
        let new_code = patch_text(patch.code, &transfer.code);
        transfer.description = patch_text(patch.description, &transfer.description);
        match transfer.apply_patch(patch.definition) {
            Some(definition) => transfer.set_definition(definition),
            None => transfer.require_intact()?,
        }
        // The default link storage is named after the code. Without its links, the next run would insert every row again.
        if new_code != transfer.code && transfer.definition().autogenerate_key {
            let link_storage = Some(transfer.get_link_storage().to_owned());
            transfer.set_definition(Definition { link_storage, ..transfer.definition().clone() });
        }
        transfer.code = new_code;
        match (patch.parent_code, transfer.parent_id) {
            (MaybeUndefined::Value(code), Some(_)) => transfer.parent_id = Some(self.snapshot.require(&code)?.id),
            (MaybeUndefined::Value(_), None) => {
                self.problems.add("parentCode", "A main transfer cannot become a child.")
            }
            (MaybeUndefined::Null, Some(_)) => {
                self.problems.add("parentCode", "A child cannot become a main transfer.")
            }
            _ => {}
        }
        self.updated_ids.insert(transfer.id);
        self.upsert_if_changed(transfer, "")
    }

    /// Deletes a transfer and its descendants, and returns them. A root's schedule and checkpoints are deleted too.
    pub fn delete(&mut self, code: &str, expected_version: Option<i64>) -> Result<Vec<Arc<Transfer>>> {
        let transfer = self.require_version(code, expected_version)?;
        let deleted: Vec<_> = self.snapshot.walk_subtrees([transfer]).cloned().collect();
        for transfer in deleted.iter().rev() {
            self.snapshot.remove(transfer.id);
            self.changed_ids.insert(transfer.id);
        }
        Ok(deleted)
    }

    fn require_version(&self, code: &str, expected_version: Option<i64>) -> Result<&Arc<Transfer>> {
        let transfer = self.snapshot.require(code)?;
        check_version("transfer", &transfer.code, expected_version, transfer.version)?;
        Ok(transfer)
    }

    /// A transfer with the next free id and default attributes.
    pub(in crate::transfer) fn build_transfer(&self, code: String, relation: ParentRelation) -> Transfer {
        let ParentRelation { parent_id, transfer_type } = relation;
        Transfer { parent_id, transfer_type, ..Transfer::new(self.snapshot.last_id + 1, code) }
    }

    /// The transfer `code` with a new relation and that spelling of its code, or a new one if there is none.
    pub(in crate::transfer) fn find_or_build_transfer(&self, code: String, relation: ParentRelation) -> Transfer {
        let ParentRelation { parent_id, transfer_type } = relation;
        match self.snapshot.find(&code) {
            Some(existing) => Transfer { code, parent_id, transfer_type, ..Transfer::clone(existing) },
            None => self.build_transfer(code, relation),
        }
    }

    /// Adds or replaces a transfer, and increments its version. `path` locates it in the input, for error messages.
    pub(super) fn upsert(&mut self, mut transfer: Transfer, path: &str) -> Result<i64> {
        let id = transfer.id;
        self.problems.add_nested(path, transfer.validate_syntax());
        if let Some(other) = self.snapshot.find(&transfer.code)
            && other.id != id
            && !other.code.trim().is_empty()
        {
            return Err(Error::AlreadyExists(format!(
                "There is already a transfer \"{}\". Codes are unique among all transfers and children, ignoring case.",
                other.code
            )));
        }
        if let Some(parent) = self.snapshot.get_parent(&transfer) {
            if self.snapshot.list_ancestors_and_self(parent).any(|ancestor| ancestor.id == id) {
                let message = format!("The transfer \"{}\" cannot be its own descendant.", transfer.code);
                return Err(Error::invalid_field(join_path(path, "parentCode"), message));
            }
            if self.snapshot.list_ancestors_and_self(parent).count() + self.get_height(&transfer) > MAX_TRANSFER_DEPTH {
                return Err(build_depth_error());
            }
        }
        transfer.version = self.before.get(id).map_or(0, |saved| saved.version) + 1;
        transfer.updated_at = Some(DateTime::now());
        transfer.updated_by = Some(self.caller.subject.clone());
        self.snapshot.insert(transfer);
        self.changed_ids.insert(id);
        if self.changed_ids.len() > MAX_TRANSFERS_PER_REQUEST {
            return Err(build_count_error());
        }
        Ok(id)
    }

    /// As `upsert`, but a transfer that would not change keeps its version.
    pub(in crate::transfer) fn upsert_if_changed(&mut self, transfer: Transfer, path: &str) -> Result<i64> {
        match self.snapshot.get(transfer.id) {
            Some(existing) if existing.has_same_content(&transfer) => Ok(existing.id),
            _ => self.upsert(transfer, path),
        }
    }

    fn get_height(&self, transfer: &Transfer) -> usize {
        1 + self.snapshot.get_children(transfer).iter().map(|child| self.get_height(child)).max().unwrap_or(0)
    }

    fn list_changes(&self) -> TransferChanges<'_> {
        let mut changes = TransferChanges::default();
        for id in &self.changed_ids {
            match (self.before.get(*id), self.snapshot.get(*id)) {
                (None, Some(added)) => changes.added.push(added),
                (Some(_), Some(updated)) => changes.updated.push(updated),
                (Some(deleted), None) => changes.deleted.push(deleted),
                (None, None) => {}
            }
        }
        changes
    }

    /// Writes all changes in `tx`, and returns the snapshot that is current once `tx` commits.
    pub(super) async fn save(mut self, tx: &mut Tx) -> Result<(TransferSnapshot, RecordedChanges)> {
        std::mem::take(&mut self.problems).into_result()?;
        scopes::authorize_changes(tx, self.caller, self.before, &self.snapshot, &self.changed_ids).await?;
        let comments = std::mem::take(&mut self.imported_comments);
        let changes = self.list_changes();
        let deleted_root_ids: Vec<_> =
            changes.deleted.iter().filter(|deleted| deleted.parent_id.is_none()).map(|root| root.id).collect();
        for root_id in &deleted_root_ids {
            RunService::require_no_active_run(tx, RunKind::Transfer, &root_id.to_string()).await?;
        }
        self.save_schedules(tx).await?;
        queries::save_changes(tx, self.snapshot.cache_version, &changes).await?;
        comments::insert_missing(tx, comments).await?;
        for root_id in deleted_root_ids {
            delete_checkpoints(tx, &get_checkpoint_owner(root_id)).await?;
        }
        let recorded = self.record_revisions(tx).await?;
        Ok((self.snapshot, recorded))
    }

    async fn save_schedules(&self, tx: &mut Tx) -> Result<()> {
        let ids: Vec<i64> = self.changed_ids.union(&self.updated_ids).copied().collect();
        for id in &ids {
            let before = self.before.get(*id);
            let after = self.snapshot.get(*id);
            let schedule = after.and_then(|transfer| transfer.get_schedule());
            let may_have_had_schedule =
                before.is_some_and(|transfer| transfer.get_schedule().is_some() || transfer.get_corruption().is_some());
            if let Some(transfer) = after.or(before)
                && (schedule.is_some() || may_have_had_schedule)
            {
                set_schedule(tx, RunKind::Transfer, &id.to_string(), &transfer.code, schedule).await?;
            }
        }
        Ok(())
    }
}

pub fn build_depth_error() -> Error {
    Error::LimitExceeded(format!("A transfer tree may be at most {MAX_TRANSFER_DEPTH} deep."))
}

pub fn build_count_error() -> Error {
    Error::LimitExceeded(format!("One request may save at most {MAX_TRANSFERS_PER_REQUEST} transfers."))
}

pub(super) fn join_path(path: &str, field: &str) -> String {
    if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") }
}
