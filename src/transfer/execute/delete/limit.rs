//! `maxDeletePercent`: an incomplete source, such as a file that is still being written, must not empty its copy.

use crate::error::{Error, Result};
use crate::limits::MAX_UNGUARDED_DELETES;
use crate::transfer::plan::{Plan, PlanNode};

/// Whether `node` would exceed its limit by losing `lost_count` of the `deletable_row_count` rows that it may delete.
pub fn exceeds_limit(plan: &Plan, node: &PlanNode, lost_count: u64, deletable_row_count: u64) -> bool {
    let is_disabled = node.definition().allow_empty_source || plan.main.definition().allow_empty_source;
    let max_percent = u64::from(node.definition().max_delete_percent.unsigned_abs());
    !is_disabled && lost_count > MAX_UNGUARDED_DELETES && lost_count * 100 > max_percent * deletable_row_count
}

/// Whether any number of deletes could exceed the limit of `node`.
pub fn has_limit(plan: &Plan, node: &PlanNode) -> bool {
    exceeds_limit(plan, node, MAX_UNGUARDED_DELETES + 1, MAX_UNGUARDED_DELETES + 1)
}

/// `lost_count` is the deleted rows less the inserted ones.
pub fn check_limit(plan: &Plan, node: &PlanNode, lost_count: u64, deletable_row_count: u64) -> Result<()> {
    if !exceeds_limit(plan, node, lost_count, deletable_row_count) {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{}: \"{}\" would lose {lost_count} of the {deletable_row_count} rows in this transfer's scope, which is more than \
         maxDeletePercent ({}). Nothing was changed. If the source is complete, raise maxDeletePercent or set allowEmptySource.",
        node.transfer.code,
        node.destination_table.name,
        node.definition().max_delete_percent
    )))
}
