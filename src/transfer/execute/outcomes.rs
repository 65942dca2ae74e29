//! What becomes of each row of a table, and what the rest of the run needs to know of it.
//!
//! A row is *synced* once the destination holds it: inserted, updated or found unchanged. It is *rejected* if it cannot
//! be mapped or written, and *skipped* if it is valid but the transfer does not write it.

use super::context::TableContext;
use super::layout::{DeleteRow, MappedRow, RowError, RowMetadata, Sentinel, UpdateRow};
use super::redaction::redact_stored_value;
use super::report::RowChangeKind;
use super::reporter::Rejection;
use super::row_change::describe_change;
use crate::checkpoint::DeduplicationSet;
use crate::checkpoint::links::Link;
use crate::data::{Batch, BatchBuilder, Cell, DataType, Row, Value};
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::commit;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{ParentRow, append_rows, for_each_row, get_cell, write_scratch_row};

/// Mapped rows that were rejected. Their destination rows must not be deleted, and their children are rejected too.
#[derive(Default)]
pub struct RejectedRows {
    /// Filled only if a later stage reads it.
    pub rows: Spool,
}

impl RejectedRows {
    /// Reports the mapped `row`, which fails the run unless the transfer has `continueOnError`.
    pub fn reject(&mut self, table: TableContext<'_>, row: Row<'_>, error: RowError) -> Result<()> {
        self.add_row(table, row)?;
        table.reporter().reject_row(table.node.transfer_index, build_rejection(table.node, row, error))
    }

    /// Reports the mapped `row`, whose parent was rejected. This never fails the run.
    pub fn reject_with_parent(&mut self, table: TableContext<'_>, row: Row<'_>) -> Result<()> {
        self.add_row(table, row)?;
        let rejection = build_rejection(table.node, row, RowError::new("The parent row was rejected."));
        table.reporter().reject_row(table.node.transfer_index, Rejection { is_parent_rejected: true, ..rejection })
    }

    /// Reports a row whose write has failed for good.
    pub fn reject_write(
        &mut self,
        table: TableContext<'_>,
        kind: RowChangeKind,
        row: Row<'_>,
        error: RowError,
    ) -> Result<()> {
        match kind {
            RowChangeKind::Insert | RowChangeKind::Update => self.reject(table, row, error),
            RowChangeKind::Delete => reject_delete(table, row, error),
        }
    }

    pub fn append(&mut self, mut other: Self) -> Result<()> {
        append_rows(&mut self.rows, &mut other.rows)
    }

    fn add_row(&mut self, table: TableContext<'_>, row: Row<'_>) -> Result<()> {
        let is_needed = table.node.deletes_missing_rows() || !table.node.children.is_empty();
        let may_be_in_cycle = !table.node.destination_foreign_keys.is_empty();
        if is_needed || may_be_in_cycle { self.rows.push_row(row) } else { Ok(()) }
    }
}

/// Describes the mapped `row` by its source values.
pub fn build_rejection<'r>(node: &PlanNode, row: Row<'r>, error: RowError) -> Rejection<'r> {
    let mapping = &node.mapping;
    let row = MappedRow::new(row, mapping);
    let columns = &mapping.select.columns[..mapping.table_column_count];
    let values = row.restore_source_row(mapping, &mut BatchBuilder::default()).to_api_json(columns);
    let RowMetadata { line, tag, .. } = row.metadata();
    Rejection { line, file_set: mapping.select.table.file_set.clone(), tag, ..Rejection::new(error, values) }
}

/// Reports a destination row that cannot be deleted.
pub fn reject_delete(table: TableContext<'_>, row: Row<'_>, error: RowError) -> Result<()> {
    if table.root().definition().actions {
        // Which action asked for the delete is no longer known, so the next run must read all of them again.
        table.reporter().freeze_cursor(table.node.transfer_index)?;
    }
    let error = RowError { message: format!("The row cannot be deleted. {}", error.message), ..error };
    let mut values = row.to_api_json(&table.node.destination_columns);
    for field in &table.node.mapping.fields {
        if let Some(value) = values.get_mut(&field.column.name) {
            redact_stored_value(field, value);
        }
    }
    table.reporter().reject_row(table.node.transfer_index, Rejection::new(error, values))
}

/// Records a valid mapped row that is not written, so that `move` leaves its root row in the source.
pub fn record_skipped_row(table: TableContext<'_>, row: Row<'_>) -> Result<()> {
    if !table.plan().has_move {
        return Ok(());
    }
    table
        .reporter()
        .exclude_from_move(table.node.transfer_index, MappedRow::new(row, &table.node.mapping).metadata().root_key())
}

/// The side output of the diff, write and delete stages of one table, which borrow it one after another.
/// Each buffer is filled only if the plan has a use for it.
#[derive(Default)]
pub struct RowOutcomes {
    pub rejected_rows: RejectedRows,
    /// For the children: a `ParentRow` for each synced row.
    parent_rows: Spool,
    /// For the link storage: rows of `Link` that add or remove a link.
    pub link_changes: Spool,
    /// For `disableDestLookup` in a run that may read rows again: the rows that have been delivered.
    pub deduplication_set: Option<DeduplicationSet>,
    /// For `move`: the synced source rows of the root table, each followed by its root key.
    pub synced_root_rows: Spool,
    /// For `TableContext::has_self_update_action`: the mapped fields of each synced row as they should be stored.
    pub expected_rows: Spool,
    /// For the checkpoint's sample of the table: the bytes of a mapped row.
    pub last_inserted_row: Option<Vec<u8>>,
    pub last_updated_row: Option<Vec<u8>>,
    /// How many failed writes were traced to a single row by bisection.
    pub isolated_failure_count: usize,
    /// Numbers the keys that a dry run would have generated.
    pending_key_count: u64,
    row_scratch: BatchBuilder,
    key_scratch: BatchBuilder,
}

impl RowOutcomes {
    /// Starts with the table's saved deduplication set, if it needs one.
    pub async fn load(table: TableContext<'_>) -> Result<Self> {
        let mut outcomes = Self::default();
        if table.node.needs_deduplication {
            let set = commit::load_deduplication_set(table.attempt.checkpoint_store, table.plan(), table.node).await?;
            outcomes.deduplication_set = Some(set);
        }
        Ok(outcomes)
    }

    /// Whether each synced row of `table` must be recorded. Otherwise counting them is enough.
    pub fn records_each_row(table: TableContext<'_>) -> bool {
        let node = table.node;
        !node.children.is_empty()
            || node.link_storage.is_some()
            || node.needs_deduplication
            || is_root_with_move(table)
            || table.has_self_update_action()
    }

    /// Records a mapped `row` that the destination already held. `get_stored_cell` returns its value in each of
    /// `PlanNode::destination_columns`.
    pub fn record_existing_row<'r>(
        &mut self,
        table: TableContext<'_>,
        row: Row<'r>,
        get_stored_cell: impl Fn(usize) -> Cell<'r>,
    ) -> Result<()> {
        self.record_synced_row(table, MappedRow::new(row, &table.node.mapping).metadata(), get_stored_cell)
    }

    /// Records a mapped `row` that a later version with the same key replaces. `move` may delete it, unless it has
    /// children, which were never written.
    pub fn record_superseded_row(&mut self, table: TableContext<'_>, row: Row<'_>) -> Result<()> {
        if !table.node.children.is_empty() {
            return record_skipped_row(table, row);
        }
        self.record_movable_row(table, &MappedRow::new(row, &table.node.mapping).metadata())
    }

    /// Counts and records written `rows`. For inserts of a real run, `returned_rows` has the values of
    /// `PlanNode::returned_indices` for each.
    pub fn record_written_rows(
        &mut self,
        table: TableContext<'_>,
        kind: RowChangeKind,
        rows: &Batch,
        returned_rows: Option<&Batch>,
    ) -> Result<()> {
        self.record_written_count(table, kind, rows.len(), rows);
        if table.reporter().is_dry_run() {
            table.reporter().add_changes(kind, rows.rows().map(|row| describe_change(table.node, kind, row)));
            table.attempt.dry_run_writes.add_rows(table.node, kind, rows)?;
        }
        if !Self::records_each_row(table) {
            return Ok(());
        }
        let mut returned_rows = returned_rows.into_iter().flat_map(Batch::rows);
        for row in rows.rows() {
            match kind {
                RowChangeKind::Insert => self.record_insert(table, row, returned_rows.next())?,
                RowChangeKind::Update => self.record_update(table, row)?,
                RowChangeKind::Delete => self.record_delete(table.node, row)?,
            }
        }
        Ok(())
    }

    /// Counts `row_count` written rows that end with `last_batch`. This is enough unless `records_each_row`.
    pub fn record_written_count(
        &mut self,
        table: TableContext<'_>,
        kind: RowChangeKind,
        row_count: usize,
        last_batch: &Batch,
    ) {
        table.count_written(kind, row_count);
        let last_written_row = match kind {
            RowChangeKind::Insert => &mut self.last_inserted_row,
            RowChangeKind::Update => &mut self.last_updated_row,
            RowChangeKind::Delete => return,
        };
        if table.cursor().is_some()
            && let Some(row) = last_batch.rows().last()
        {
            *last_written_row = Some(row.bytes().to_vec());
        }
    }

    /// Returns a `ParentRow` for each synced and each rejected row.
    pub fn take_parent_rows(&mut self, node: &PlanNode) -> Result<Spool> {
        let mut parent_rows = std::mem::take(&mut self.parent_rows);
        let mut rejected = std::mem::take(&mut self.rejected_rows);
        if !node.children.is_empty() {
            for_each_row(&mut rejected.rows, |row| {
                let metadata = MappedRow::new(row, &node.mapping).metadata();
                let header = ParentRow::build_header(metadata.tag, metadata.source_row, true);
                let fields = node.child_input_indices.iter().map(|_| Cell::Null);
                parent_rows.push_row(write_scratch_row(header.into_iter().chain(fields), &mut self.row_scratch))
            })?;
        }
        Ok(parent_rows)
    }

    fn record_insert(&mut self, table: TableContext<'_>, row: Row<'_>, returned_row: Option<Row<'_>>) -> Result<()> {
        let node = table.node;
        let mapped_row = MappedRow::new(row, &node.mapping);
        // A dry run gets no values back, so each of its rows has a distinct stand-in for them.
        let mut pending_key = None;
        if returned_row.is_none() && !node.returned_indices.is_empty() {
            self.pending_key_count += 1;
            let row_id = format!("{}.{}", node.transfer_index, self.pending_key_count);
            pending_key = Some(Sentinel::from_pending_key(row_id.as_bytes()));
        }
        let get_stored_cell = |index: usize| {
            let returned_index = node.returned_indices.iter().position(|returned| *returned == index);
            match (returned_index, returned_row, &pending_key) {
                (Some(returned_index), Some(returned_row), _) => get_cell(returned_row, returned_index),
                (Some(_), None, Some(key)) => get_assigned_cell(node, mapped_row, index).unwrap_or(key.as_cell()),
                _ => get_cell(row, index),
            }
        };
        // A link that the row had is stale, since the insert has generated a new key.
        self.record_synced_row(table, RowMetadata { is_linked: false, ..mapped_row.metadata() }, get_stored_cell)
    }

    fn record_update(&mut self, table: TableContext<'_>, row: Row<'_>) -> Result<()> {
        let node = table.node;
        let mapped_row = MappedRow::new(row, &node.mapping);
        let old_row = UpdateRow::new(row).old_row();
        self.record_synced_row(table, mapped_row.metadata(), |index| match get_assigned_cell(node, mapped_row, index) {
            Some(cell) if !node.mapping.fields[index].insert_only => cell,
            _ => get_cell(old_row, index),
        })
    }

    fn record_delete(&mut self, node: &PlanNode, row: Row<'_>) -> Result<()> {
        let Some(source) = DeleteRow::new(row, node).link_source_key() else { return Ok(()) };
        self.row_scratch.clear();
        self.link_changes.push_row(Link { source, destination: None }.write_row(&mut self.row_scratch))
    }

    fn record_synced_row<'r>(
        &mut self,
        table: TableContext<'_>,
        metadata: RowMetadata<'r>,
        get_stored_cell: impl Fn(usize) -> Cell<'r>,
    ) -> Result<()> {
        let node = table.node;
        if !node.children.is_empty() {
            let header = ParentRow::build_header(metadata.tag, metadata.source_row, false);
            let fields = node.child_input_indices.iter().map(|index| get_stored_cell(*index));
            self.parent_rows.push_row(write_scratch_row(header.into_iter().chain(fields), &mut self.row_scratch))?;
        }
        self.record_movable_row(table, &metadata)?;
        if table.has_self_update_action() {
            let fields = (0..node.mapping.fields.len()).map(&get_stored_cell);
            self.expected_rows.push_row(write_scratch_row(fields, &mut self.row_scratch))?;
        }
        if let Some(source) = metadata.link_source_key
            && !metadata.is_linked
        {
            self.key_scratch.clear();
            for index in node.mapping.key.indices() {
                let value = get_stored_cell(index).decode(node.destination_columns[index].data_type);
                self.key_scratch.push_value(&value, DataType::Any);
            }
            let link = Link { source, destination: Some(self.key_scratch.end_row()) };
            self.row_scratch.clear();
            self.link_changes.push_row(link.write_row(&mut self.row_scratch))?;
        }
        if let Some(set) = &mut self.deduplication_set {
            let cursor_value = table.cursor().map_or(Value::Null, |cursor| cursor.decode_value(metadata.cursor_cell()));
            set.add_row(metadata.source_row.bytes(), &cursor_value, metadata.root_key())?;
        }
        Ok(())
    }

    fn record_movable_row(&mut self, table: TableContext<'_>, metadata: &RowMetadata<'_>) -> Result<()> {
        if !is_root_with_move(table) {
            return Ok(());
        }
        let cells = metadata.source_row.cells().chain([Cell::Bytes(metadata.root_key())]);
        self.synced_root_rows.push_row(write_scratch_row(cells, &mut self.row_scratch))
    }
}

fn is_root_with_move(table: TableContext<'_>) -> bool {
    table.plan().has_move && table.is_root()
}

/// Returns the value that `row` assigns to the destination column at `index`, or None if the destination decides it.
fn get_assigned_cell<'r>(node: &PlanNode, row: MappedRow<'r>, index: usize) -> Option<Cell<'r>> {
    row.get_field(index).filter(|cell| *cell != Cell::Absent && !node.mapping.fields[index].is_generated)
}
