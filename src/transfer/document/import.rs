//! Applies a parsed document to the transfers.

use foldhash::HashMap;

use super::parse::{Entry, ImportDocument};
use crate::data::{DateTime, fold_case, is_same_name};
use crate::error::Result;
use crate::limits::MAX_TRANSFER_DEPTH;
use crate::transfer::comments::Comment;
use crate::transfer::definition::{ParentRelation, build_depth_error};
use crate::transfer::{Definition, Editor, TransferType};

/// The entries that have not been imported yet, by folded code.
type PendingEntries = HashMap<String, Box<Entry>>;

impl Editor<'_> {
    /// Adds the transfers of `document`, and updates those whose code exists. An attribute that an entry omits is kept,
    /// unless the entry has `reset_omitted`. Returns the ids of the top-level entries.
    pub fn import(&mut self, document: ImportDocument) -> Result<Vec<i64>> {
        let mut top_level_codes = Vec::new();
        let mut folded_codes = Vec::new();
        let mut pending = PendingEntries::default();
        for entry in document.entries {
            if entry.is_top_level {
                top_level_codes.push(entry.code.clone());
            }
            let folded_code = fold_case(&entry.code);
            if pending.contains_key(&folded_code) {
                let message = format!("The code \"{}\" is in the document twice.", entry.code);
                self.problems.add(format!("{}.code", entry.path), message);
            }
            folded_codes.push(folded_code.clone());
            pending.insert(folded_code, entry);
        }
        for folded_code in folded_codes {
            self.import_entry(&folded_code, &mut pending, 1)?;
        }
        Ok(top_level_codes.iter().filter_map(|code| Some(self.snapshot.find(code)?.id)).collect())
    }

    fn import_entry(&mut self, folded_code: &str, pending: &mut PendingEntries, depth: usize) -> Result<()> {
        let Some(entry) = pending.remove(folded_code).map(|entry| *entry) else { return Ok(()) };
        if depth > MAX_TRANSFER_DEPTH {
            return Err(build_depth_error());
        }
        let Some(relation) = self.resolve_parent(&entry, pending, depth)? else { return Ok(()) };
        let mut transfer = self.find_or_build_transfer(entry.code, relation);
        if let Some(description) = entry.description {
            transfer.description = description;
        }
        // An entry that does not repair a corrupt definition replaces it.
        let patched = if entry.reset_omitted { None } else { transfer.apply_patch(entry.definition.clone()) };
        transfer.set_definition(patched.unwrap_or_else(|| entry.definition.apply(Definition::default())));
        let transfer_id = self.upsert_if_changed(transfer, &entry.path)?;
        for comment in entry.comments {
            let created_by = comment.created_by.unwrap_or_else(|| self.caller.subject.clone());
            let created_at = comment.created_at.unwrap_or_else(DateTime::now);
            self.imported_comments.push(Comment::new(transfer_id, comment.comment, created_by, created_at));
        }
        Ok(())
    }

    /// Imports the parent of `entry` first, wherever it is in the document. Returns None after adding a problem.
    fn resolve_parent(
        &mut self,
        entry: &Entry,
        pending: &mut PendingEntries,
        depth: usize,
    ) -> Result<Option<ParentRelation>> {
        let existing_child = self.snapshot.find(&entry.code).filter(|existing| existing.parent_id.is_some()).cloned();
        // Naming only its root does not move a child that is already in that tree.
        let is_new_root = |root_code: &&String| {
            let current_root = existing_child.as_ref().map(|child| self.snapshot.get_root(child));
            !is_same_name(root_code, &entry.code)
                && !current_root.is_some_and(|root| is_same_name(&root.code, root_code))
        };
        let parent_code = entry.parent_code.as_ref().or(entry.root_code.as_ref().filter(is_new_root));
        let parent_id = match parent_code {
            Some(parent_code) => {
                self.import_entry(&fold_case(parent_code), pending, depth + 1)?;
                let Some(parent) = self.snapshot.find(parent_code) else {
                    self.problems.add(&entry.path, format!("The parent transfer \"{parent_code}\" does not exist."));
                    return Ok(None);
                };
                Some(parent.id)
            }
            None if entry.transfer_type == Some(TransferType::Transfer) => None,
            None => existing_child.as_ref().and_then(|child| child.parent_id),
        };
        let default_type = if parent_id.is_some() { TransferType::SubTransfer } else { TransferType::Transfer };
        let transfer_type =
            entry.transfer_type.or(existing_child.map(|child| child.transfer_type)).unwrap_or(default_type);
        if (transfer_type == TransferType::Transfer) != parent_id.is_none() {
            self.problems
                .add(&entry.path, "A child needs maintransfercode or parent_code, and a main transfer has neither.");
            return Ok(None);
        }
        Ok(Some(ParentRelation { parent_id, transfer_type }))
    }
}
