//! An immutable in-memory index of all transfers.

use std::sync::{Arc, OnceLock};

use imbl::OrdMap;

use super::model::Transfer;
use super::scopes::TableAccess;
use super::tree::Tree;
use crate::data::fold_case;
use crate::error::{Error, Result};

type HashMap<K, V> = imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

/// Every transfer, as of one cache version of the catalog. A clone shares what it does not change.
#[derive(Clone, Default)]
pub struct TransferSnapshot {
    pub(super) cache_version: i64,
    /// The highest id ever used, by deleted transfers too.
    pub(super) last_id: i64,
    /// Ordered, since ids arrive in order: a hash map takes several times the memory, and the time to fill.
    by_id: OrdMap<i64, Arc<Transfer>>,
    ids_by_folded_code: HashMap<Arc<str>, i64>,
    /// By folded code.
    pub(super) roots: OrdMap<Arc<str>, Arc<Transfer>>,
    /// By parent id, in the order of `Transfer::get_sibling_sort_key`.
    children: OrdMap<i64, Arc<Vec<Arc<Transfer>>>>,
    /// A cache of `scopes::LinkAccess`, which each change clears.
    pub(super) link_access: OnceLock<Arc<foldhash::HashMap<String, TableAccess>>>,
}

impl TransferSnapshot {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: i64) -> Option<&Arc<Transfer>> {
        self.by_id.get(&id)
    }

    /// Ignores the case of `code`.
    pub fn find(&self, code: &str) -> Option<&Arc<Transfer>> {
        self.get(*self.ids_by_folded_code.get(fold_case(code).as_str())?)
    }

    pub fn require(&self, code: &str) -> Result<&Arc<Transfer>> {
        self.find(code).ok_or_else(|| Error::not_found("transfer", code))
    }

    /// In code order.
    pub fn roots(&self) -> impl Iterator<Item = &Arc<Transfer>> {
        self.roots.values()
    }

    pub fn get_children(&self, transfer: &Transfer) -> &[Arc<Transfer>] {
        self.children.get(&transfer.id).map_or(&[], |children| &children[..])
    }

    pub fn get_parent(&self, transfer: &Transfer) -> Option<&Arc<Transfer>> {
        self.get(transfer.parent_id?)
    }

    /// `transfer`, its parent, and so on up to its root.
    pub fn list_ancestors_and_self<'a>(
        &'a self,
        transfer: &'a Arc<Transfer>,
    ) -> impl Iterator<Item = &'a Arc<Transfer>> {
        std::iter::successors(Some(transfer), |transfer| self.get_parent(transfer))
    }

    /// Returns `transfer` itself if it has no parent.
    pub fn get_root<'a>(&'a self, transfer: &'a Arc<Transfer>) -> &'a Arc<Transfer> {
        self.list_ancestors_and_self(transfer).last().unwrap_or(transfer)
    }

    /// Each of `transfers` and its descendants, in pre-order.
    pub fn walk_subtrees<'a>(
        &'a self,
        transfers: impl IntoIterator<Item = &'a Arc<Transfer>>,
    ) -> impl Iterator<Item = &'a Arc<Transfer>> {
        let mut transfers = transfers.into_iter();
        let mut stack = Vec::new();
        std::iter::from_fn(move || {
            let next = stack.pop().or_else(|| transfers.next())?;
            stack.extend(self.get_children(next).iter().rev());
            Some(next)
        })
    }

    pub fn build_tree(&self, transfer: &Arc<Transfer>) -> Tree {
        let children = self.get_children(transfer).iter().map(|child| self.build_tree(child)).collect();
        Tree { transfer: transfer.clone(), children }
    }

    /// The tree of `transfer` as the planner takes it, with null for blank attributes. Fails for a child.
    pub fn build_runnable_tree(&self, transfer: &Arc<Transfer>) -> Result<Tree> {
        let root = self.get_root(transfer);
        if root.id != transfer.id {
            let message = format!(
                "The transfer \"{}\" is a child, and runs as part of \"{}\". Name that transfer.",
                transfer.code, root.code
            );
            return Err(Error::invalid_field("code", message));
        }
        Ok(self.build_tree(root).without_blanks())
    }

    /// Replaces the transfer with the same id, if there is one.
    pub(super) fn insert(&mut self, transfer: Transfer) {
        let transfer = Arc::new(transfer.with_search_keys());
        self.link_access.take();
        self.last_id = self.last_id.max(transfer.id);
        if let Some(replaced) = self.by_id.insert(transfer.id, transfer.clone()) {
            self.remove_from_indexes(&replaced);
        }
        self.ids_by_folded_code.insert(transfer.folded_code.clone(), transfer.id);
        match transfer.parent_id {
            None => drop(self.roots.insert(transfer.folded_code.clone(), transfer)),
            Some(parent_id) => {
                let siblings = Arc::make_mut(self.children.entry(parent_id).or_default());
                let index = siblings
                    .partition_point(|sibling| sibling.get_sibling_sort_key() < transfer.get_sibling_sort_key());
                siblings.insert(index, transfer);
            }
        }
    }

    /// Does not remove the transfer's children.
    pub(super) fn remove(&mut self, id: i64) {
        self.link_access.take();
        self.last_id = self.last_id.max(id);
        if let Some(removed) = self.by_id.remove(&id) {
            self.remove_from_indexes(&removed);
        }
    }

    fn remove_from_indexes(&mut self, transfer: &Transfer) {
        let Transfer { id, folded_code, .. } = transfer;
        // While changes are being loaded, another transfer may already have taken the code.
        if self.ids_by_folded_code.get(folded_code) == Some(id) {
            self.ids_by_folded_code.remove(folded_code);
        }
        if self.roots.get(folded_code).is_some_and(|root| root.id == *id) {
            self.roots.remove(folded_code);
        }
        if let Some(parent_id) = transfer.parent_id
            && let Some(siblings) = self.children.get_mut(&parent_id)
        {
            Arc::make_mut(siblings).retain(|sibling| sibling.id != *id);
            if siblings.is_empty() {
                self.children.remove(&parent_id);
            }
        }
    }
}
