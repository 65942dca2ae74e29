//! Writes the rows that unique and foreign keys do not admit in the usual order: inserts, updates, deletes.
//!
//! The usual order is always tried first, and only the rows of a statement that failed are postponed to here. The
//! database judges every step, so collations, partial indexes and expressions need no model in the engine.
//!
//! Some rows take two writes, the first with a temporary value. So each pass runs in a subtransaction. If the second
//! write of a row fails, the pass is rolled back and repeated without that row, and no temporary value is committed.

mod early_deletes;
mod pass;
mod placeholders;
mod row_sets;
mod self_references;
mod temporary_values;
mod unique_values;
mod update_actions;
mod update_order;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
pub use row_sets::reverse_rows;
pub use temporary_values::{PlaceholderRows, restore_undeleted_rows};
pub use update_actions::require_full_compare_for_actions;

use self::pass::ReorderPass;
use self::row_sets::remove_rows;
use super::constraints::can_conflict;
use super::writer::TableWriter;
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::transfer::execute::report::RowChangeKind::{Insert, Update};

/// After this many rollbacks, one more pass is made without temporary values, which cannot need another.
pub const MAX_ROLLBACKS: usize = 10;

pub struct PostponedRows {
    /// `MappedRow`s.
    pub inserts: Spool,
    /// `UpdateRow`s.
    pub updates: Spool,
}

/// Completes the table's inserts and updates. See `write_changes` for `deletes` and the result.
/// Boxed, since this future is large and rarely has anything to do.
pub fn write_postponed_rows<'a>(
    writer: &'a mut TableWriter<'_>,
    rows: PostponedRows,
    deletes: &'a mut Spool,
) -> BoxFuture<'a, Result<PlaceholderRows>> {
    async move {
        let mut placeholder_rows = PlaceholderRows::default();
        if !rows.inserts.is_empty() || !rows.updates.is_empty() {
            placeholder_rows = run_passes(writer, rows, deletes).await?;
        }
        let mut expected_rows = std::mem::take(&mut writer.outcomes.expected_rows);
        let has_updated_rows = writer.summary.has_updates || placeholder_rows.has_placeholders();
        if has_updated_rows
            && !expected_rows.is_empty()
            && let Some(destination) = writer.destination.as_writer()
        {
            update_actions::restore_references(writer.table, destination, &mut expected_rows).await?;
        }
        Ok(placeholder_rows)
    }
    .boxed()
}

async fn run_passes(
    writer: &mut TableWriter<'_>,
    mut rows: PostponedRows,
    deletes: &mut Spool,
) -> Result<PlaceholderRows> {
    let table = writer.table;
    // A dry run gets here only with unresolved self links.
    let constraints = match writer.destination.as_writer() {
        Some(destination) => table.get_constraints(destination).await?,
        None => Arc::default(),
    };
    let mut referenced_deletes = Spool::default();
    if constraints.unique_keys.iter().any(|unique_key| can_conflict(table.node, unique_key)) {
        referenced_deletes = early_deletes::delete_unreferenced_rows(writer, deletes).await?;
    }
    for rollback_count in 0..=MAX_ROLLBACKS {
        writer.destination.begin_subtransaction().await?;
        let allows_temporary_values = rollback_count < MAX_ROLLBACKS;
        let pass = ReorderPass::new(writer, &constraints, allows_temporary_values);
        let mut result = pass.run(&mut rows.inserts, &mut rows.updates, &mut referenced_deletes).await?;
        let is_complete = result.incomplete_inserts.count_failed() + result.incomplete_updates.count_failed() == 0;
        writer.destination.end_subtransaction(is_complete).await?;
        if is_complete {
            writer.record_log(Insert, result.inserts)?;
            writer.record_log(Update, result.updates)?;
            return Ok(PlaceholderRows { rows: referenced_deletes, field_indices: result.released_indices });
        }
        rows.inserts =
            remove_rows(table.node, &mut rows.inserts, &mut result.incomplete_inserts.list_failed_rows()?).await?;
        rows.updates =
            remove_rows(table.node, &mut rows.updates, &mut result.incomplete_updates.list_failed_rows()?).await?;
        writer.record_log(Insert, result.incomplete_inserts)?;
        writer.record_log(Update, result.incomplete_updates)?;
    }
    Err(Error::internal("a pass without temporary values was incomplete"))
}
