//! Filtered lists of transfers, as trees or flat, in their default order. A page can start at any position.

use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attributes::TransferStatus;
use super::model::{Transfer, TransferType};
use super::snapshot::TransferSnapshot;
use crate::data::{PageRange, fold_case};
use crate::run::{LastRuns, RunKind, RunStatus};

#[derive(Default)]
pub struct TransferFilter {
    folded_search: Option<String>,
    status: Option<TransferStatus>,
    folded_group: Option<String>,
    last_run_status: Option<(RunStatus, Arc<LastRuns>)>,
}

impl TransferFilter {
    pub fn new(search: Option<&str>, status: Option<TransferStatus>, group: Option<&str>) -> Self {
        Self { folded_search: search.map(fold_case), status, folded_group: group.map(fold_case), last_run_status: None }
    }

    /// Keeps only the trees whose entry in `last_runs` has `status`.
    pub fn with_last_run_status(self, status: RunStatus, last_runs: Arc<LastRuns>) -> Self {
        Self { last_run_status: Some((status, last_runs)), ..self }
    }

    fn is_empty(&self) -> bool {
        self.folded_search.is_none()
            && self.status.is_none()
            && self.folded_group.is_none()
            && self.last_run_status.is_none()
    }

    fn matches_search(&self, transfer: &Transfer) -> bool {
        self.folded_search.as_ref().is_none_or(|search| transfer.get_search_text().contains(search.as_str()))
    }

    /// Parses the definition only if the filter has a status or a group.
    fn matches_attributes(&self, transfer: &Transfer) -> bool {
        self.status.is_none_or(|status| status == transfer.definition().status)
            && (self.folded_group.is_none()
                || self.folded_group == transfer.definition().group.as_deref().map(fold_case))
    }

    fn matches_last_run(&self, root: &Transfer) -> bool {
        self.last_run_status.as_ref().is_none_or(|(status, last_runs)| {
            last_runs.get(RunKind::Transfer, root.id).is_some_and(|run| run.status == *status)
        })
    }
}

/// A position in the flat list that stays valid when transfers are added or deleted: the folded code of the root, and
/// the sibling sort key of each transfer on the path down from it. Its JSON is the paging cursor.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ListPosition(Arc<str>, Vec<(TransferType, i64)>);

/// A transfer with the root of its tree.
#[derive(Clone, Copy)]
pub struct TreeMember<'a> {
    pub root: &'a Arc<Transfer>,
    pub transfer: &'a Arc<Transfer>,
}

impl TransferSnapshot {
    pub fn get_list_position(&self, transfer: &Arc<Transfer>) -> ListPosition {
        let mut path: Vec<_> =
            self.list_ancestors_and_self(transfer).map(|member| member.get_sibling_sort_key()).collect();
        path.pop();
        path.reverse();
        ListPosition(self.get_root(transfer).folded_code.clone(), path)
    }

    /// The roots that match `filter`, in code order. Its search text may match any transfer of their tree.
    pub fn list_roots<'a>(&'a self, filter: &TransferFilter) -> impl Iterator<Item = &'a Arc<Transfer>> {
        self.roots().filter(move |root| self.matches_tree(filter, root))
    }

    /// The transfers that match `filter`, each after its parent. With `subtree`, only that one and its descendants.
    pub fn list_flat<'a>(
        &'a self,
        filter: &TransferFilter,
        subtree: Option<&'a Arc<Transfer>>,
    ) -> impl Iterator<Item = TreeMember<'a>> {
        let roots = subtree.is_none().then(|| self.roots()).into_iter().flatten();
        subtree.into_iter().chain(roots).flat_map(move |top| self.list_matches_in_subtree(filter, top))
    }

    /// Returns the part of `list_roots` that `range` selects.
    pub fn get_root_page(&self, filter: &TransferFilter, range: &PageRange<ListPosition>) -> Vec<&Arc<Transfer>> {
        let roots = self
            .list_roots_touching(range)
            .filter(|&root| self.is_in_range(TreeMember { root, transfer: root }, range))
            .filter(|root| self.matches_tree(filter, root));
        if range.is_backward { roots.rev().take(range.limit).collect() } else { roots.take(range.limit).collect() }
    }

    /// Returns the part of `list_flat` that `range` selects.
    pub fn get_flat_page<'a>(
        &'a self,
        filter: &TransferFilter,
        subtree: Option<&'a Arc<Transfer>>,
        range: &PageRange<ListPosition>,
    ) -> Vec<&'a Arc<Transfer>> {
        let roots = subtree.is_none().then(|| self.list_roots_touching(range)).into_iter().flatten();
        let tops = subtree.into_iter().chain(roots);
        let list_members = |top: &'a Arc<Transfer>| {
            let matches = self.list_matches_in_subtree(filter, top);
            matches.filter(move |member| self.is_in_range(*member, range)).map(|member| member.transfer)
        };
        if range.is_backward {
            let list_in_reverse = |top: &'a Arc<Transfer>| list_members(top).collect::<Vec<_>>().into_iter().rev();
            tops.rev().flat_map(list_in_reverse).take(range.limit).collect()
        } else {
            tops.flat_map(list_members).take(range.limit).collect()
        }
    }

    pub fn count_roots(&self, filter: &TransferFilter) -> usize {
        if filter.is_empty() { self.roots.len() } else { self.list_roots(filter).count() }
    }

    pub fn count_flat(&self, filter: &TransferFilter, subtree: Option<&Arc<Transfer>>) -> usize {
        if filter.is_empty() && subtree.is_none() { self.len() } else { self.list_flat(filter, subtree).count() }
    }

    fn matches_tree(&self, filter: &TransferFilter, root: &Arc<Transfer>) -> bool {
        filter.matches_last_run(root)
            && filter.matches_attributes(root)
            && (filter.matches_search(root) || self.walk_subtrees([root]).any(|member| filter.matches_search(member)))
    }

    fn list_matches_in_subtree<'a>(
        &'a self,
        filter: &TransferFilter,
        top: &'a Arc<Transfer>,
    ) -> impl Iterator<Item = TreeMember<'a>> {
        let root = self.get_root(top);
        self.walk_subtrees(filter.matches_last_run(root).then_some(top))
            .filter(move |transfer| filter.matches_attributes(transfer) && filter.matches_search(transfer))
            .map(move |transfer| TreeMember { root, transfer })
    }

    /// The roots whose trees may have a transfer in `range`, in code order.
    fn list_roots_touching<'a>(
        &'a self,
        range: &PageRange<ListPosition>,
    ) -> impl DoubleEndedIterator<Item = &'a Arc<Transfer>> {
        let start = range.after.as_ref().map(|after| after.0.clone());
        let end = range.before.as_ref().map(|before| before.0.clone());
        let is_ordered = end.is_none() || start <= end;
        let bounds = (start.map_or(Bound::Unbounded, Bound::Included), end.map_or(Bound::Unbounded, Bound::Included));
        let entries = is_ordered.then(|| self.roots.range::<_, Arc<str>>(bounds));
        entries.into_iter().flatten().map(|(_, root)| root)
    }

    fn is_in_range(&self, member: TreeMember<'_>, range: &PageRange<ListPosition>) -> bool {
        // The path is built only in the tree that a bound points into.
        let compare_with = |bound: &ListPosition| {
            let code_order = member.root.folded_code.cmp(&bound.0);
            code_order.then_with(|| self.get_list_position(member.transfer).cmp(bound))
        };
        range.after.as_ref().is_none_or(|after| compare_with(after).is_gt())
            && range.before.as_ref().is_none_or(|before| compare_with(before).is_lt())
    }
}
