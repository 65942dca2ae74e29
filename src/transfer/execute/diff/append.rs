//! The diff of a table whose rows are not looked up. Every row is an insert, unless an earlier run has delivered it.

use futures::TryStreamExt;

use super::changes::{Changes, Diff, InsertStream};
use crate::checkpoint::Cursor;
use crate::data::BatchStream;
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::{MappedRow, Sentinel};
use crate::transfer::execute::outcomes::RowOutcomes;
use crate::transfer::rows::filter_rows;

pub async fn diff_without_lookup<'a>(
    table: TableContext<'a>,
    rows: BatchStream<'a>,
    outcomes: &mut RowOutcomes,
) -> Result<Diff<'a>> {
    if !table.node.deletes_missing_rows() {
        let rows = remove_already_synced_rows(table, rows, outcomes).await?;
        return Ok(Diff::InsertsOnly(InsertStream { rows, needs_duplicate_check: false }));
    }
    let mut changes = Changes::default();
    let rows = filter_rows(rows, |row| changes.retained_keys.add(row, &table.node.mapping.key).map(|()| true));
    let inserts = collect_into_spool(remove_already_synced_rows(table, rows, outcomes).await?).await?;
    changes.writes.inserts = inserts;
    Ok(Diff::Changes(Box::new(changes)))
}

/// Records the rows that an earlier run has delivered as unchanged, and streams the others.
async fn remove_already_synced_rows<'a>(
    table: TableContext<'a>,
    rows: BatchStream<'a>,
    outcomes: &mut RowOutcomes,
) -> Result<BatchStream<'a>> {
    let mapping = &table.node.mapping;
    let cursor = table.cursor();
    let Some(set) = &mut outcomes.deduplication_set else { return Ok(rows) };
    if !set.has_saved_rows() && !cursor.is_some_and(Cursor::has_passed_rows) {
        return Ok(rows);
    }
    let mut batches = set.mark_duplicates(rows, move |row| MappedRow::new(row, mapping).metadata().source_row.bytes());
    let mut new_rows = Spool::default();
    while let Some((batch, duplicate_flags)) = batches.try_next().await? {
        let mut synced_count = 0;
        for (row, is_duplicate) in batch.rows().zip(duplicate_flags) {
            let mapped_row = MappedRow::new(row, mapping);
            if is_duplicate || cursor.is_some_and(|cursor| cursor.has_passed(mapped_row.metadata().cursor_cell())) {
                synced_count += 1;
                outcomes.record_existing_row(table, row, |index| {
                    mapped_row.get_field(index).unwrap_or(Sentinel::UNKNOWN)
                })?;
            } else {
                new_rows.push_row(row)?;
            }
        }
        table.count_unchanged(synced_count);
    }
    new_rows.stream()
}
