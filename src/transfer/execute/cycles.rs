//! Foreign keys that form a cycle between the tables of `sourceTables`.
//!
//! In a cycle, some table has a *forward reference*: a foreign key to a table that is written later. Unless the key can
//! be deferred, its nullable field is withheld from the table's writes, and set once all tables are written.

use futures::{StreamExt, TryStreamExt};

use super::context::TableContext;
use super::destination::Destination;
use super::diff::Writes;
use super::equality::changes_any_field;
use super::layout::UpdateRow;
use super::outcomes::{RejectedRows, RowOutcomes};
use super::report::RowChangeKind::{self, Insert, Update};
use super::retry::{FailedReferences, hash_key};
use super::write::{TableWriter, is_filter_column, try_update_columns};
use crate::connector::ForeignKey;
use crate::data::{Batch, BatchBuilder, BatchStream, Cell};
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{for_each_row, get_cell, index_keys, write_row, write_scratch_row};

/// Returns the index of a field that can be null for a while, so that a row does not need `foreign_key` to hold.
pub fn find_nullable_field(node: &PlanNode, foreign_key: &ForeignKey) -> Option<usize> {
    if node.mapping.key.is_empty() || node.keeps_history() {
        return None;
    }
    node.mapping.fields.iter().position(|field| {
        let column = &field.column;
        foreign_key.columns.contains(&column.name)
            && column.nullable
            && !field.is_key
            && !is_filter_column(node, &column.name)
    })
}

/// Returns the nullable fields of the forward references, with or without those that the run defers.
fn list_forward_fields(table: TableContext<'_>, includes_deferred: bool) -> Vec<usize> {
    let node = table.node;
    let mut indices = Vec::new();
    for foreign_key in &node.destination_foreign_keys {
        let later_roots = &table.plan().roots[node.transfer_index + 1..];
        if (includes_deferred || !foreign_key.is_deferrable)
            && later_roots.iter().any(|root| root.destination_table.name == foreign_key.referenced_table)
        {
            indices.extend(find_nullable_field(node, foreign_key));
        }
    }
    indices.sort_unstable();
    indices.dedup();
    indices
}

/// The forward references of one table that are still to be set.
pub struct WithheldReferences {
    field_indices: Vec<usize>,
    /// `UpdateRow`s, from the row as it was written to the row as it should be.
    pub updates: Spool,
    /// The rows whose references failed in an earlier transaction of the run.
    rejected_rows: RejectedRows,
}

impl WithheldReferences {
    pub fn new(table: TableContext<'_>) -> Self {
        let field_indices = if table.reporter().is_dry_run() { Vec::new() } else { list_forward_fields(table, false) };
        Self { field_indices, updates: Spool::default(), rejected_rows: RejectedRows::default() }
    }

    /// Streams `rows` with their previous references: null in an insert, and the old value in an update.
    pub fn withhold_from_stream<'a>(
        &'a mut self,
        table: TableContext<'a>,
        kind: RowChangeKind,
        rows: BatchStream<'a>,
    ) -> BatchStream<'a> {
        if self.field_indices.is_empty() || (kind == Insert && !table.definition().add) {
            return rows;
        }
        rows.and_then(move |batch| std::future::ready(self.withhold_from_batch(table, kind, &batch))).boxed()
    }

    pub async fn withhold_from_writes(&mut self, table: TableContext<'_>, writes: &mut Writes) -> Result<()> {
        if !self.field_indices.is_empty() {
            writes.inserts =
                collect_into_spool(self.withhold_from_stream(table, Insert, writes.inserts.stream()?)).await?;
            writes.updates =
                collect_into_spool(self.withhold_from_stream(table, Update, writes.updates.stream()?)).await?;
        }
        Ok(())
    }

    fn withhold_from_batch(&mut self, table: TableContext<'_>, kind: RowChangeKind, batch: &Batch) -> Result<Batch> {
        let node = table.node;
        let failed_references = table.attempt.retry.get_failed_references(&node.destination_table.name);
        let mut out = BatchBuilder::default();
        let mut scratch = BatchBuilder::default();
        for row in batch.rows() {
            let needs_update = match kind {
                Update => changes_any_field(&node.mapping.fields, row, &self.field_indices),
                _ => self.field_indices.iter().any(|&index| matches!(get_cell(row, index), Cell::Bytes(_))),
            };
            if !needs_update {
                out.push_row(row);
                continue;
            }
            if let Some(error) = failed_references.and_then(|rows| rows.get(&hash_key(&node.mapping.key, row))) {
                self.rejected_rows.reject(table, row, error.clone())?;
                continue;
            }
            let mut final_cells: Vec<_> = row.cells().collect();
            let mut written_cells = final_cells.clone();
            for &index in &self.field_indices {
                let previous_cell =
                    if kind == Update { get_cell(UpdateRow::new(row).old_row(), index) } else { Cell::Null };
                let is_kept =
                    final_cells[index] == Cell::Absent || (kind == Update && node.mapping.fields[index].insert_only);
                if is_kept {
                    final_cells[index] = previous_cell;
                }
                written_cells[index] = previous_cell;
            }
            let written_row = write_row(written_cells, &mut out);
            let final_row = write_scratch_row(final_cells, &mut scratch);
            self.updates.push_row(UpdateRow::write(final_row, written_row, &mut BatchBuilder::default()))?;
        }
        Ok(out.finish())
    }

    /// Call it after the table's writes.
    pub async fn remove_rejected(&mut self, node: &PlanNode, rejected_rows: &mut RejectedRows) -> Result<()> {
        rejected_rows.append(std::mem::take(&mut self.rejected_rows))?;
        if !self.updates.is_empty() && !rejected_rows.rows.is_empty() {
            let key = &node.mapping.key;
            let rejected_keys = index_keys(&mut rejected_rows.rows, key.to_writer())?;
            self.updates = collect_into_spool(rejected_keys.anti_join(self.updates.stream()?, key.to_writer())).await?;
        }
        Ok(())
    }

    /// Call it once all tables are written. If a reference fails, the transaction is repeated without its row.
    pub async fn set_references(
        &mut self,
        table: TableContext<'_>,
        destination: &mut Destination,
        outcomes: &mut RowOutcomes,
    ) -> Result<()> {
        if self.updates.is_empty() {
            return Ok(());
        }
        let mut writer = TableWriter::new(table, destination, outcomes);
        let mut failures =
            writer.try_update_fields(&mut std::mem::take(&mut self.updates), &self.field_indices).await?;
        if failures.count_failed() == 0 || !table.definition().continue_on_error {
            return writer.record_log(Update, failures);
        }
        let mut rows = FailedReferences::default();
        failures.for_each_failed(|row, error| {
            rows.insert(hash_key(&table.node.mapping.key, row), error);
            Ok(())
        })?;
        Err(table.attempt.retry.request_rejection(&table.node.destination_table.name, rows))
    }
}

pub fn has_forward_references(table: TableContext<'_>) -> bool {
    !list_forward_fields(table, true).is_empty()
}

/// Sets the forward references of the destination `rows` to null, so that the rows which they refer to can be deleted
/// first. If that fails, the deletes name the cause.
pub async fn clear_forward_references(
    table: TableContext<'_>,
    rows: &mut Spool,
    destination: &mut Destination,
) -> Result<()> {
    let node = table.node;
    let Some(writer) = destination.as_writer().filter(|_| !rows.is_empty() && node.row_versioning.is_none()) else {
        return Ok(());
    };
    let columns: Vec<_> =
        list_forward_fields(table, true).into_iter().map(|index| node.destination_columns[index].clone()).collect();
    if columns.is_empty() {
        return Ok(());
    }
    let mut updates = Spool::default();
    let mut scratch = BatchBuilder::default();
    for_each_row(rows, |row| {
        let cells = node.mapping.key.cells(row).chain(std::iter::repeat_n(Cell::Null, columns.len()));
        updates.push_row(write_scratch_row(cells, &mut scratch))
    })?;
    try_update_columns(writer, node, &columns, &mut updates).await.map(drop)
}
