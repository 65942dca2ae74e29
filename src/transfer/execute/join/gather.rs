//! The step that appends, as one cell, the rows of a gather that belong to each work row.

use std::cmp::Ordering;

use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use super::write_with_result;
use crate::connector::Reader;
use crate::data::{BatchBuilder, BatchStream, Cell, Row, Value};
use crate::error::Result;
use crate::limits::MAX_GATHERED_BYTES;
use crate::operator::{HashJoinBuilder, Spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::RowError;
use crate::transfer::execute::read::{ChildSource, reject_inexact_matches};
use crate::transfer::plan::Gather;
use crate::transfer::rows::{Key, get_bytes, get_cell, get_last_cell, write_row};

/// A source row of a gather, followed by the encoded key of the work rows that it belongs to.
#[derive(Clone, Copy)]
struct GatheredRow<'a>(Row<'a>);

impl<'a> GatheredRow<'a> {
    fn write<'b>(source_row: Row<'_>, work_row_key: &[u8], out: &'b mut BatchBuilder) -> Row<'b> {
        write_row(source_row.cells().chain([Cell::Bytes(work_row_key)]), out)
    }

    fn work_row_key(self) -> &'a [u8] {
        get_bytes(get_last_cell(self.0))
    }
}

pub async fn append_gathered_rows<'a>(
    table: TableContext<'a>,
    gather_index: usize,
    work_rows: &mut Spool,
    source: &mut dyn Reader,
) -> Result<BatchStream<'a>> {
    let gather = &table.node.gathers[gather_index];
    let (work_row_key, mut gathered_rows) = read_gathered_rows(table, gather_index, work_rows, source).await?;
    let write_key = |row: Row<'_>, out: &mut Vec<u8>| out.extend_from_slice(GatheredRow(row).work_row_key());
    let index = HashJoinBuilder::from_stream(gathered_rows.stream()?, write_key).await?;
    let mut group = BatchBuilder::default();
    Ok(index.join(work_rows.stream()?, work_row_key.to_writer(), move |work_row, matches, out| {
        let mut matches: Vec<_> = matches.collect();
        table.reporter().count_read(gather.transfer_index, matches.len());
        if matches.iter().map(|row| row.bytes().len()).sum::<usize>() > MAX_GATHERED_BYTES {
            let error = RowError::new(format!("The rows to gather take more than {} MiB.", MAX_GATHERED_BYTES >> 20));
            write_with_result(work_row, Err(error), out);
            return Ok(());
        }
        matches.sort_by(|left, right| compare_rows(gather, *left, *right));
        for row in matches {
            write_row(row.cells().take(gather.table_column_count), &mut group);
        }
        write_with_result(work_row, Ok(Cell::Bytes(group.finish().bytes())), out);
        Ok(())
    }))
}

/// Returns the key of the work rows, and the `GatheredRow`s. A nested gather reaches them through its parent gathers.
fn read_gathered_rows<'a>(
    table: TableContext<'a>,
    gather_index: usize,
    work_rows: &'a mut Spool,
    source: &'a mut dyn Reader,
) -> BoxFuture<'a, Result<(Key, Spool)>> {
    async move {
        let Gather { transfer_index, select, join, parent_gather_index, .. } = &table.node.gathers[gather_index];
        if let Some(parent_gather_index) = *parent_gather_index {
            let (work_row_key, mut parents) = read_gathered_rows(table, parent_gather_index, work_rows, source).await?;
            reject_inexact_matches(
                table.attempt,
                *transfer_index,
                source,
                select,
                join,
                &mut parents,
                &join.parent_key,
            )
            .await?;
            let rows = join.read_children(source, select, &mut parents, &join.parent_key, |row, parent, out| {
                GatheredRow::write(row, GatheredRow(parent).work_row_key(), out);
            });
            return Ok((work_row_key, rows.await?));
        }
        let child = ChildSource { attempt: table.attempt, transfer_index: *transfer_index, select, join };
        let (mut batches, _) = child.read_rows(source, work_rows, &join.parent_key).await?;
        let mut gathered_rows = Spool::default();
        let mut key_buffer = Vec::new();
        let mut scratch = BatchBuilder::default();
        while let Some(batch) = batches.try_next().await? {
            for row in batch.rows().filter(|row| !join.child_key.has_null(*row)) {
                scratch.clear();
                gathered_rows.push_row(GatheredRow::write(
                    row,
                    join.child_key.encode(row, &mut key_buffer),
                    &mut scratch,
                ))?;
            }
        }
        Ok((join.parent_key.clone(), gathered_rows))
    }
    .boxed()
}

/// Orders numbers and times by value, also where a file holds them as text. A value that has no order counts as null.
fn compare_rows(gather: &Gather, left: Row<'_>, right: Row<'_>) -> Ordering {
    for &index in &gather.sort_indices {
        let column = &gather.select.columns[index];
        let left = column.to_comparable(get_cell(left, index).decode(column.data_type)).unwrap_or(Value::Null);
        let right = column.to_comparable(get_cell(right, index).decode(column.data_type)).unwrap_or(Value::Null);
        let ordering = left.total_cmp(&right);
        if ordering.is_ne() {
            return ordering;
        }
    }
    Ordering::Equal
}
