//! Deletes rows ahead of the inserts and updates, to release their unique values.

use crate::connector::ReferentialAction;
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::execute::foreign_keys::{ReferencingRows, list_tree_references};
use crate::transfer::execute::report::RowChangeKind::Delete;
use crate::transfer::execute::write::sink::OnFailure;
use crate::transfer::execute::write::writer::TableWriter;
use crate::transfer::rows::append_rows;

/// Deletes those of `deletes` that no row of the tree refers to, and removes them from `deletes`. A referencing row may
/// yet move to another parent, and a cascade would lose it. Returns the referenced rows, which stay in `deletes`.
pub async fn delete_unreferenced_rows(writer: &mut TableWriter<'_>, deletes: &mut Spool) -> Result<Spool> {
    let table = writer.table;
    if deletes.is_empty() || table.attempt.get_delete_suppression_cause().is_some() {
        return Ok(Spool::default());
    }
    let mut unreferenced_rows = std::mem::take(deletes);
    let mut referenced_rows = Spool::default();
    let destination = writer.destination.as_reader();
    for reference in list_tree_references(table, destination).await? {
        let partitions = reference
            .partition_referenced(destination, table.node, &mut unreferenced_rows, ReferencingRows::All)
            .await?;
        let (mut referenced, unreferenced) = match partitions {
            Some(partitions) => partitions,
            // It is not known which rows are referenced. Without a referential action, trying the delete is harmless.
            None if reference.foreign_key.on_delete == ReferentialAction::Reject => continue,
            None => (unreferenced_rows, Spool::default()),
        };
        append_rows(&mut referenced_rows, &mut referenced)?;
        unreferenced_rows = unreferenced;
    }
    let mut log = writer.try_write_rows(Delete, &mut unreferenced_rows, OnFailure::IsolateRows).await?;
    *deletes = log.take_failed_rows()?;
    append_rows(deletes, &mut referenced_rows)?;
    writer.record_log(Delete, log)?;
    Ok(referenced_rows)
}
