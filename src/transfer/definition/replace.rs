//! The transfers of `applyDefinitions`.

use std::sync::Arc;

use foldhash::HashSet;

use super::attributes::Definition;
use super::editor::{Editor, ParentRelation, join_path};
use super::input::TransferInput;
use super::model::Transfer;
use super::snapshot::TransferSnapshot;
use crate::auth::Caller;
use crate::data::fold_case;
use crate::error::{Error, Result};

impl TransferSnapshot {
    /// Returns a snapshot that holds only the tree of `input`. None if saving the tree would fail.
    pub fn from_input(caller: &Caller, input: TransferInput) -> Option<Self> {
        let empty = Self::default();
        let mut editor = Editor::new(&empty, 0, caller);
        editor.create(input, None, None).ok()?;
        editor.problems.is_empty().then_some(editor.snapshot)
    }
}

impl Editor<'_> {
    /// Replaces the trees that have the codes of `trees`: an omitted attribute returns to its default, and an omitted
    /// child is deleted. With `prune`, all other trees are deleted, except damaged ones, which an export omits.
    /// Returns the listed and the deleted transfers.
    pub(super) fn replace(&mut self, trees: Vec<TransferInput>, prune: bool) -> Result<Vec<Arc<Transfer>>> {
        let mut listed_codes = HashSet::default();
        let mut root_ids = Vec::new();
        for (index, tree) in trees.into_iter().enumerate() {
            let path = format!("transfers[{index}]");
            root_ids.push(self.replace_tree(tree, ParentRelation::ROOT, &path, &mut listed_codes)?);
        }
        if prune {
            for root in self.snapshot.roots() {
                if !listed_codes.contains(&*root.folded_code) && self.snapshot.build_tree(root).is_intact() {
                    root_ids.push(root.id);
                }
            }
        }
        let roots = root_ids.iter().filter_map(|id| self.snapshot.get(*id));
        let members: Vec<Arc<Transfer>> = self.snapshot.walk_subtrees(roots).cloned().collect();
        for member in members.iter().rev() {
            if !listed_codes.contains(&*member.folded_code) {
                self.delete(&member.code, None)?;
            }
        }
        Ok(members)
    }

    /// `listed_codes` are the folded codes that the document has named so far.
    fn replace_tree(
        &mut self,
        mut input: TransferInput,
        relation: ParentRelation,
        path: &str,
        listed_codes: &mut HashSet<String>,
    ) -> Result<i64> {
        if !listed_codes.insert(fold_case(&input.code)) {
            let message = format!("The code \"{}\" is in the document twice.", input.code);
            return Err(Error::invalid_field(join_path(path, "code"), message));
        }
        let children = input.take_children();
        let mut transfer = self.find_or_build_transfer(input.code, relation);
        transfer.description = input.description;
        transfer.set_definition(input.definition.apply(Definition::default()));
        let id = self.upsert_if_changed(transfer, path)?;
        for child in children {
            let relation = ParentRelation { parent_id: Some(id), transfer_type: child.transfer_type };
            self.replace_tree(child.input, relation, &join_path(path, &child.path), listed_codes)?;
        }
        Ok(id)
    }
}
