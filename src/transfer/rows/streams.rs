//! Operations on streams and spools of rows.

use futures::{StreamExt, TryStreamExt};

use crate::data::{Batch, BatchBuilder, BatchStream, Row};
use crate::error::Result;
use crate::operator::{GroupRows, HashJoinBuilder, Spool, collect_into_spool};

pub fn empty_stream<'a>() -> BatchStream<'a> {
    futures::stream::empty().boxed()
}

/// Streams the rows for which `predicate` returns true. A batch whose rows all pass is not copied.
pub fn filter_rows<'a>(
    rows: BatchStream<'a>,
    mut predicate: impl FnMut(Row<'_>) -> Result<bool> + Send + 'a,
) -> BatchStream<'a> {
    let filter_batch = move |batch: Result<Batch>| {
        let batch = batch?;
        let mut filtered: Option<BatchBuilder> = None;
        for (index, row) in batch.rows().enumerate() {
            match (predicate(row)?, &mut filtered) {
                (true, Some(filtered)) => filtered.push_row(row),
                (false, None) => {
                    let filtered = filtered.insert(BatchBuilder::default());
                    for earlier_row in batch.rows().take(index) {
                        filtered.push_row(earlier_row);
                    }
                }
                (true, None) | (false, Some(_)) => {}
            }
        }
        Ok(filtered.map_or(batch, |mut filtered| filtered.finish()))
    };
    rows.map(filter_batch).try_filter(|batch| std::future::ready(!batch.is_empty())).boxed()
}

/// Consumes `rows`, and returns how many there were.
pub async fn count_batch_rows(mut rows: BatchStream<'_>) -> Result<u64> {
    let mut row_count = 0;
    while let Some(batch) = rows.try_next().await? {
        row_count += batch.len() as u64;
    }
    Ok(row_count)
}

pub fn for_each_row(rows: &mut Spool, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
    for batch in rows.read()? {
        for row in batch?.rows() {
            visit(row)?;
        }
    }
    Ok(())
}

pub fn append_rows(target: &mut Spool, rows: &mut Spool) -> Result<()> {
    for batch in rows.read()? {
        target.push(batch?)?;
    }
    Ok(())
}

pub fn copy_rows(rows: &mut Spool) -> Result<Spool> {
    let mut copy = Spool::default();
    append_rows(&mut copy, rows)?;
    Ok(copy)
}

/// Returns the build side of a join that has the keys of `rows`, but not their content.
pub fn index_keys(rows: &mut Spool, write_key: impl Fn(Row<'_>, &mut Vec<u8>)) -> Result<HashJoinBuilder> {
    let mut index = HashJoinBuilder::default();
    let mut key = Vec::new();
    for_each_row(rows, |row| {
        key.clear();
        write_key(row, &mut key);
        index.push(&key, Row::new(&[]))
    })?;
    Ok(index)
}

/// Joins `rows` with `index`. Returns the rows for which `predicate` returns true given their matches, and the others.
pub async fn partition_by_match(
    rows: &mut Spool,
    write_key: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync,
    index: HashJoinBuilder,
    predicate: impl Fn(Row<'_>, GroupRows<'_>) -> bool + Send + Sync,
) -> Result<(Spool, Spool)> {
    let mut selected = Spool::default();
    let others = index.join(rows.stream()?, write_key, |row, matches, out| {
        if predicate(row, matches) {
            return selected.push_row(row);
        }
        out.push_row(row);
        Ok(())
    });
    let others = collect_into_spool(others).await?;
    Ok((selected, others))
}
