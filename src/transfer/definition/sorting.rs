//! Pages of transfers in an order that the snapshot has no index for. One pass over the list selects a page, so no
//! edit or run has to maintain an index.

use std::cmp::Ordering;
use std::sync::Arc;

use async_graphql::{Enum, InputObject};
use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

use super::listing::TreeMember;
use super::model::Transfer;
use crate::data::PageRange;
use crate::run::{LastRuns, RunKind};

/// The direction of a sort order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum SortDirection {
    /// The lowest value first. Null is lower than every value.
    Asc,
    /// The exact reverse of `ASC`.
    Desc,
}

/// A value that transfers can be sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum TransferOrderField {
    /// `code`, ignoring case.
    Code,
    /// `status`, in the order `IMPLEMENTING`, `TESTING`, `READY`, `LIVE`, `ARCHIVED`.
    Status,
    /// `updatedAt`.
    UpdatedAt,
    /// `createdAt` of `lastRun`.
    LastRunAt,
}

/// A sort order of transfers. Transfers with equal values are sorted by code.
#[derive(Clone, Copy, Debug, PartialEq, InputObject)]
pub struct TransferOrder {
    /// The value to sort by.
    pub field: TransferOrderField,
    /// The direction, which applies to the code too.
    #[graphql(default_with = "SortDirection::Asc")]
    pub direction: SortDirection,
}

/// The sort value and the folded code of a transfer. Its JSON is the paging cursor.
#[derive(Serialize, Deserialize)]
pub struct SortPosition(Option<i64>, Arc<str>);

/// A borrowed `SortPosition`.
type SortKey<'a> = (Option<i64>, &'a str);

impl SortPosition {
    fn as_key(&self) -> SortKey<'_> {
        (self.0, &*self.1)
    }
}

pub struct TransferSorter {
    pub order: TransferOrder,
    /// Required for `LastRunAt`.
    pub last_runs: Option<Arc<LastRuns>>,
}

impl TransferSorter {
    pub fn get_position(&self, member: TreeMember<'_>) -> SortPosition {
        SortPosition(self.get_sort_value(member), member.transfer.folded_code.clone())
    }

    /// Returns the part of the sorted `members` that `range` selects, and the number of all `members`. Takes linear
    /// time, and memory for two pages.
    pub fn select_page<'a>(
        &self,
        members: &mut dyn Iterator<Item = TreeMember<'a>>,
        range: &PageRange<SortPosition>,
    ) -> (Vec<&'a Arc<Transfer>>, usize) {
        let is_descending = self.order.direction == SortDirection::Desc;
        let compare_in_list = |left: &SortKey<'_>, right: &SortKey<'_>| reverse_if(is_descending, left.cmp(right));
        let compare_in_page =
            |left: &SortKey<'_>, right: &SortKey<'_>| reverse_if(range.is_backward, compare_in_list(left, right));
        let after = range.after.as_ref().map(SortPosition::as_key);
        let before = range.before.as_ref().map(SortPosition::as_key);

        let mut page: Vec<(SortKey<'a>, &'a Arc<Transfer>)> = Vec::new();
        // The lowest key that is known to be beyond the page.
        let mut cutoff: Option<SortKey<'a>> = None;
        let mut member_count = 0;
        for member in members {
            member_count += 1;
            let key: SortKey<'a> = (self.get_sort_value(member), &*member.transfer.folded_code);
            if cutoff.is_some_and(|cutoff| compare_in_page(&key, &cutoff).is_gt())
                || after.is_some_and(|after| compare_in_list(&key, &after).is_le())
                || before.is_some_and(|before| compare_in_list(&key, &before).is_ge())
            {
                continue;
            }
            page.push((key, member.transfer));
            if page.len() > 2 * range.limit {
                page.select_nth_unstable_by(range.limit, |left, right| compare_in_page(&left.0, &right.0));
                cutoff = Some(page[range.limit].0);
                page.truncate(range.limit);
            }
        }
        page.sort_unstable_by(|left, right| compare_in_page(&left.0, &right.0));
        (page.into_iter().take(range.limit).map(|(_, transfer)| transfer).collect(), member_count)
    }

    fn get_sort_value(&self, member: TreeMember<'_>) -> Option<i64> {
        let to_microseconds = |time: NaiveDateTime| time.and_utc().timestamp_micros();
        match self.order.field {
            TransferOrderField::Code => None,
            TransferOrderField::Status => Some(member.transfer.definition().status as i64),
            TransferOrderField::UpdatedAt => member.transfer.updated_at.map(|time| to_microseconds(time.to_naive())),
            TransferOrderField::LastRunAt => {
                let last_run = self.last_runs.as_ref()?.get(RunKind::Transfer, member.root.id)?;
                Some(to_microseconds(last_run.created_at))
            }
        }
    }
}

fn reverse_if(condition: bool, ordering: Ordering) -> Ordering {
    if condition { ordering.reverse() } else { ordering }
}
