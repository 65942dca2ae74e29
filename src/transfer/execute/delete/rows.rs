//! Deletes rows, in an order that the table's foreign keys to itself allow.

use super::cascades::reject_deletes_cascading_to_retained_rows;
use super::find::PendingDeletes;
use super::keyless::delete_keyless_rows;
use crate::connector::{ForeignKey, ReferentialAction};
use crate::data::{BatchBuilder, Cell, Column};
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::destination::Destination;
use crate::transfer::execute::outcomes::RowOutcomes;
use crate::transfer::execute::report::RowChangeKind::Delete;
use crate::transfer::execute::write::{
    MAX_ROLLBACKS, OnFailure, TableWriter, is_filter_column, restore_undeleted_rows, reverse_rows, try_update_columns,
};
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{for_each_row, index_keys, write_scratch_row};

/// Call it after the deletes of all later tables of the plan.
pub async fn delete_rows(
    table: TableContext<'_>,
    deletes: PendingDeletes,
    destination: &mut Destination,
    outcomes: &mut RowOutcomes,
) -> Result<()> {
    let PendingDeletes { mut rows, placeholder_rows, .. } = deletes;
    if !rows.is_empty() && table.node.mapping.key.is_empty() {
        return delete_keyless_rows(table, &mut rows, destination, outcomes).await;
    }
    if !rows.is_empty() {
        let mut writer = TableWriter::new(table, destination, outcomes);
        send_deletes(&mut writer, rows, placeholder_rows.has_placeholders()).await?;
    }
    match destination.as_writer() {
        Some(writer) => restore_undeleted_rows(table, writer, placeholder_rows).await,
        None => Ok(()),
    }
}

async fn send_deletes(writer: &mut TableWriter<'_>, mut rows: Spool, has_placeholders: bool) -> Result<()> {
    let table = writer.table;
    let mut self_references = Vec::new();
    // A row that only gets a timestamp stays, so no foreign key is concerned.
    if table.node.row_versioning.is_none()
        && let Some(destination) = writer.destination.as_writer()
    {
        self_references = table.get_constraints(destination).await?.foreign_keys.clone();
        self_references.retain(ForeignKey::is_self_reference);
        rows = reject_deletes_cascading_to_retained_rows(table, destination, rows, has_placeholders).await?;
    }
    if self_references.is_empty() {
        // A delete is never postponed.
        return writer.write_rows(Delete, rows.stream()?).await.map(drop);
    }
    let cascades = self_references.iter().any(|foreign_key| foreign_key.on_delete == ReferentialAction::Cascade);
    let may_cascade_too_deep =
        cascades && table.destination_capabilities().max_cascade_depth.is_some_and(|depth| rows.len() >= depth);
    if !may_cascade_too_deep {
        let mut log = writer.try_write_rows(Delete, &mut rows, OnFailure::FailAllRows).await?;
        rows = log.take_failed_rows()?;
        writer.record_log(Delete, log)?;
    }
    delete_hierarchy(writer, rows, &list_nullable_references(table.node, &self_references)).await
}

/// Returns the columns of `foreign_keys` that can be set to null without hiding a row from its delete.
fn list_nullable_references(node: &PlanNode, foreign_keys: &[ForeignKey]) -> Vec<Column> {
    let key_columns = node.get_key_columns();
    let mut columns = Vec::new();
    for column in &node.destination_table.columns {
        let name = &column.name;
        let is_referencing =
            foreign_keys.iter().any(|key| key.columns.contains(name) && !key.referenced_columns.contains(name));
        if is_referencing && column.nullable && !key_columns.contains(column) && !is_filter_column(node, name) {
            columns.push(column.clone());
        }
    }
    columns
}

/// Deletes rows that refer to each other. Their `reference_columns` are set to null first. If a row then cannot be
/// deleted, all is rolled back and repeated without it, so that it keeps its references.
async fn delete_hierarchy(writer: &mut TableWriter<'_>, mut rows: Spool, reference_columns: &[Column]) -> Result<()> {
    let key = &writer.table.node.mapping.key;
    for rollback_count in 0..=MAX_ROLLBACKS {
        if rows.is_empty() {
            break;
        }
        writer.destination.begin_subtransaction().await?;
        let has_null_references =
            rollback_count < MAX_ROLLBACKS && clear_references(writer, &mut rows, reference_columns).await?;

        // Rows are stored, and read, mostly parents first. What fails is retried until a round deletes nothing.
        let mut log =
            writer.try_write_rows(Delete, &mut reverse_rows(&mut rows).await?, OnFailure::IsolateRows).await?;
        let mut previous_count = rows.len();
        while (1..previous_count).contains(&log.count_failed()) {
            previous_count = log.count_failed();
            let mut failed_rows = reverse_rows(&mut log.take_failed_rows()?).await?;
            log.append(writer.try_write_rows(Delete, &mut failed_rows, OnFailure::IsolateRows).await?)?;
        }

        let is_complete = !has_null_references || log.count_failed() == 0;
        writer.destination.end_subtransaction(is_complete).await?;
        if is_complete {
            return writer.record_log(Delete, log);
        }
        log.discard_written();
        let failed_keys = index_keys(&mut log.list_failed_rows()?, key.to_writer())?;
        rows = collect_into_spool(failed_keys.anti_join(rows.stream()?, key.to_writer())).await?;
        writer.record_log(Delete, log)?;
    }
    Ok(())
}

/// Sets `columns` to null in `rows`, and returns whether it did.
async fn clear_references(writer: &mut TableWriter<'_>, rows: &mut Spool, columns: &[Column]) -> Result<bool> {
    let node = writer.table.node;
    let Some(destination) = writer.destination.as_writer().filter(|_| !columns.is_empty()) else { return Ok(false) };
    let mut updates = Spool::default();
    let mut scratch = BatchBuilder::default();
    for_each_row(rows, |row| {
        let cells = node.mapping.key.cells(row).chain(std::iter::repeat_n(Cell::Null, columns.len()));
        updates.push_row(write_scratch_row(cells, &mut scratch))
    })?;
    try_update_columns(destination, node, columns, &mut updates).await
}
