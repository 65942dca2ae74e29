//! The row sets in a transfer's checkpoint. Their names are stored, and must not change.

use super::fingerprint::compute_filter_digest;
use crate::checkpoint::{CheckpointStore, DeduplicationSet, DigestLayout, compute_digest};
use crate::connector::Select;
use crate::error::Result;
use crate::transfer::Transfer;
use crate::transfer::plan::{IncrementalSource, Origin, Plan, PlanNode};

/// The root rows that `move` has yet to delete: see `source_deletes`.
pub(super) const PENDING_SOURCE_DELETES: &str = "receipts";
/// See `lookups`.
pub(super) const LOOKUP_ENTRIES: &str = "lookups";
const SEEN_ACTIONS: &str = "actions";

pub(super) fn get_deduplication_set_name(transfer: &Transfer) -> String {
    format!("delivered {}", transfer.id)
}

/// The source rows that the append-only `node` has delivered, and may read again.
pub async fn load_deduplication_set(
    checkpoint_store: &CheckpointStore,
    plan: &Plan,
    node: &PlanNode,
) -> Result<DeduplicationSet> {
    // A plan with several roots has no deduplication set.
    let root = &plan.roots[0];
    let select = &node.mapping.select;
    // A scatter's columns are those of an ancestor's table.
    let table = if node.is_scatter() { &root.mapping.select.table } else { &select.table };
    let columns = &select.columns[..node.mapping.table_column_count];
    let mut layout = DigestLayout::new(table, columns, compute_filter_digest(plan, root)?).with_encodings();
    // `move` deletes a row that counts as delivered, so with it an edited row must count as new.
    if let (Some(IncrementalSource::CursorField(column)), Origin::Root) = (&root.incremental_source, &node.origin)
        && !plan.has_move
    {
        layout = layout.with_version_key(table, column);
    }
    DeduplicationSet::load(checkpoint_store, &get_deduplication_set_name(&node.transfer), layout).await
}

/// The rows of the action table that have been applied, and may be read again.
pub async fn load_seen_actions(checkpoint_store: &CheckpointStore, action_select: &Select) -> Result<DeduplicationSet> {
    let layout = DigestLayout::new(&action_select.table, &action_select.columns, compute_digest(&())?);
    DeduplicationSet::load(checkpoint_store, SEEN_ACTIONS, layout).await
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::transfer::definition::get_checkpoint_owner;

    #[test]
    fn names() {
        assert_eq!(get_checkpoint_owner(7), "transfer:7");
        assert_eq!(get_deduplication_set_name(&Transfer::new(7, "A".into())), "delivered 7");
        assert_eq!([PENDING_SOURCE_DELETES, LOOKUP_ENTRIES, SEEN_ACTIONS], ["receipts", "lookups", "actions"]);
    }
}
