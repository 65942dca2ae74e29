//! Joins source rows with destination rows by key, and sorts them into inserts, updates and unchanged rows.

use std::cmp::Ordering;

use futures::TryStreamExt;

use super::changes::Changes;
use crate::data::{BatchBuilder, BatchStream, Cell, Row};
use crate::error::{Error, Result};
use crate::operator::{GroupRows, HashJoinBuilder, JoinPartition, RowMultimap, Spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::equality::{has_unwritten_value, is_row_changed};
use crate::transfer::execute::layout::{MappedRow, RowError, UpdateRow};
use crate::transfer::execute::outcomes::{RowOutcomes, record_skipped_row};
use crate::transfer::rows::get_cell;

/// What the destination has for the key of a source row.
#[derive(Clone, Copy, PartialEq)]
enum KeyMatch {
    NotFound,
    /// With the offset of the destination row among the saved unchanged rows.
    NotUpdated(usize),
    Updated,
}

pub struct KeyedDiff<'a> {
    table: TableContext<'a>,
    outcomes: &'a mut RowOutcomes,
    collects_retained_keys: bool,
    changes: Changes,
    /// How many rows `move` must leave in the source, because of an `onInsertOnly` field.
    unmovable_row_count: u64,
}

impl<'a> KeyedDiff<'a> {
    /// `collects_missing_rows` requires both sides to be complete, so that the source lacks each row without a match.
    pub fn new(table: TableContext<'a>, outcomes: &'a mut RowOutcomes, collects_missing_rows: bool) -> Self {
        // Under a cursor, the delete stage reads all source keys itself.
        let collects_retained_keys =
            table.node.deletes_missing_rows() && !collects_missing_rows && table.definition().cursor_field.is_none();
        let changes = Changes { missing_rows: collects_missing_rows.then(Spool::default), ..Changes::default() };
        Self { table, outcomes, collects_retained_keys, changes, unmovable_row_count: 0 }
    }

    /// Whether it must be given the unchanged rows too. Otherwise the caller may count and omit them.
    pub fn needs_unchanged_rows(&self) -> bool {
        self.collects_retained_keys
            || self.table.node.row_versioning.is_some()
            || RowOutcomes::records_each_row(self.table)
    }

    pub async fn compare(mut self, source_rows: HashJoinBuilder, destination_rows: BatchStream<'_>) -> Result<Changes> {
        let mut partitions =
            source_rows.partition_probe_rows(destination_rows, self.table.node.mapping.key.to_writer());
        while let Some(JoinPartition { build_rows, probe_rows }) = partitions.try_next().await? {
            self.compare_partition(&build_rows, probe_rows).await?;
        }
        if self.unmovable_row_count > 0 {
            self.table.reporter().add_warnings([format!(
                "{}: {} rows stay in the source, because the destination already has them with another value in an \
                 onInsertOnly field. Make the values equal, or delete the source rows.",
                self.table.describe(),
                self.unmovable_row_count
            )]);
        }
        Ok(self.changes)
    }

    async fn compare_partition(&mut self, source: &RowMultimap, mut destination_rows: BatchStream<'_>) -> Result<()> {
        let table = self.table;
        let mapping = &table.node.mapping;
        let updates_rows = table.definition().update;
        let saves_unchanged_rows = RowOutcomes::records_each_row(table);
        let checks_unwritten_values = table.plan().has_move && mapping.fields.iter().any(|field| field.insert_only);
        let node = table.node;
        let end_index = node.row_versioning.as_ref().and_then(|versioning| {
            node.destination_columns.iter().position(|column| column.name == versioning.end_column.name)
        });
        let is_soft_deleted = |row: Row<'_>| end_index.is_some_and(|index| get_cell(row, index) != Cell::Null);
        // Both are indexed by the group of a key in `source`.
        let mut source_rows = Vec::with_capacity(source.group_count());
        for group in 0..source.group_count() {
            source_rows.push(self.resolve_duplicates(source.get_group_rows(group))?);
        }
        let mut matches = vec![KeyMatch::NotFound; source_rows.len()];

        let mut unchanged_bytes = Vec::new();
        let mut key_buffer = Vec::new();
        let mut scratch = BatchBuilder::default();
        while let Some(batch) = destination_rows.try_next().await? {
            for destination_row in batch.rows() {
                let Some(group) = source.find_group(mapping.key.encode(destination_row, &mut key_buffer)) else {
                    if let Some(missing_rows) = &mut self.changes.missing_rows {
                        missing_rows.push_row(destination_row)?;
                    }
                    continue;
                };
                let source_row = source_rows[group];
                self.changes.writes.has_duplicate_destination_keys |= matches[group] != KeyMatch::NotFound;
                if checks_unwritten_values && has_unwritten_value(&mapping.fields, source_row, destination_row) {
                    record_skipped_row(table, source_row)?;
                    self.unmovable_row_count += 1;
                }
                if matches[group] != KeyMatch::Updated
                    && (is_row_changed(&mapping.fields, source_row, destination_row)
                        || is_soft_deleted(destination_row))
                {
                    if updates_rows {
                        matches[group] = KeyMatch::Updated;
                        scratch.clear();
                        self.changes.writes.updates.push_row(UpdateRow::write(
                            source_row,
                            destination_row,
                            &mut scratch,
                        ))?;
                    } else {
                        record_skipped_row(table, source_row)?;
                    }
                }
                if matches[group] == KeyMatch::NotFound {
                    matches[group] = KeyMatch::NotUpdated(unchanged_bytes.len());
                    if saves_unchanged_rows {
                        unchanged_bytes.extend_from_slice(destination_row.bytes());
                    }
                }
            }
        }
        self.finish_partition(&source_rows, &matches, &unchanged_bytes)
    }

    /// Collects the inserts and records the unchanged rows, which are known only once all destination rows are seen.
    fn finish_partition(
        &mut self,
        source_rows: &[Row<'_>],
        matches: &[KeyMatch],
        unchanged_bytes: &[u8],
    ) -> Result<()> {
        let table = self.table;
        let mut unchanged_count = 0;
        for (&source_row, &key_match) in source_rows.iter().zip(matches) {
            if self.collects_retained_keys {
                self.changes.retained_keys.add(source_row, &table.node.mapping.key)?;
            }
            match key_match {
                KeyMatch::NotFound => self.changes.writes.inserts.push_row(source_row)?,
                KeyMatch::NotUpdated(offset) => {
                    unchanged_count += 1;
                    if let Some(destination_row) = Row::parse_next(&mut &unchanged_bytes[offset..]) {
                        self.outcomes
                            .record_existing_row(table, source_row, |index| get_cell(destination_row, index))?;
                    }
                }
                KeyMatch::Updated => {}
            }
        }
        table.count_unchanged(unchanged_count);
        Ok(())
    }

    /// Returns the one to write of the source `rows` with one key. In the root table of an incremental run, that is
    /// the latest version. Of two files it is the later one. Elsewhere it is the first, and the others are rejected.
    fn resolve_duplicates<'r>(&mut self, mut rows: GroupRows<'r>) -> Result<Row<'r>> {
        let table = self.table;
        let mut chosen_row = rows.next().ok_or_else(|| Error::internal("a key has no row"))?;
        for row in rows {
            let Some(is_older) = is_older_version(table, row, chosen_row) else {
                self.outcomes.rejected_rows.reject(table, row, build_duplicate_key_error())?;
                continue;
            };
            let superseded_row = if is_older { row } else { std::mem::replace(&mut chosen_row, row) };
            self.outcomes.record_superseded_row(table, superseded_row)?;
            table.count_unchanged(1);
        }
        Ok(chosen_row)
    }
}

/// Whether `row` precedes `other`, which has the same key. None if they are not versions of one row.
fn is_older_version(table: TableContext<'_>, row: Row<'_>, other: Row<'_>) -> Option<bool> {
    let mapping = &table.node.mapping;
    let row = MappedRow::new(row, mapping).metadata();
    let other = MappedRow::new(other, mapping).metadata();
    if let Some(cursor) = table.cursor().filter(|_| table.is_root()) {
        let other_version = cursor.decode_value(other.cursor_cell());
        let order = cursor.decode_value(row.cursor_cell()).compare(&other_version);
        return Some(order.map_or(!other_version.is_null(), Ordering::is_lt));
    }
    let file_set = mapping.select.table.file_set.as_ref()?;
    let order = file_set.find_file_index(row.line)?.cmp(&file_set.find_file_index(other.line)?);
    order.is_ne().then_some(order.is_lt())
}

pub fn build_duplicate_key_error() -> RowError {
    RowError::new("An earlier row of the source has the same key.")
}
