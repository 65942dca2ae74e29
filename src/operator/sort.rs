//! A stable external merge sort by keys that are compared as bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::DEFAULT_BUDGET_BYTES;
use super::keyed_row::KeyedRow;
use super::spool::{Spool, SpoolReader, stream_batches};
use crate::data::{Batch, BatchBuilder, BatchStream, Row};
use crate::error::Result;

/// This many runs of one level are merged into one of the next, which bounds the number of open files.
const MERGE_FAN_IN: usize = 32;

/// Sorts `rows` by the key that `write_key` appends for each.
pub async fn sort_rows(
    mut rows: BatchStream<'_>,
    mut write_key: impl FnMut(Row<'_>, &mut Vec<u8>) + Send,
) -> Result<BatchStream<'static>> {
    let mut sorter = ExternalSorter::default();
    let mut key = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        for row in batch.rows() {
            key.clear();
            write_key(row, &mut key);
            sorter.push(&key, row);
        }
        sorter.spill_if_over_budget().await?;
    }
    sorter.finish()
}

/// Rows with equal keys keep their order.
pub struct ExternalSorter {
    budget_bytes: usize,
    /// The rows that are in no run yet, each preceded by its key.
    arena: Vec<u8>,
    entries: Vec<Entry>,
    /// Oldest first, so their levels never rise.
    runs: Vec<SortedRun>,
}

/// Offsets into the arena. The row starts where its key ends.
struct Entry {
    key: Range<usize>,
    row_end: usize,
}

struct SortedRun {
    /// How many merges its rows have been through.
    level: u32,
    keyed_rows: Spool,
}

impl Default for ExternalSorter {
    fn default() -> Self {
        Self::with_budget(DEFAULT_BUDGET_BYTES)
    }
}

impl ExternalSorter {
    pub fn with_budget(budget_bytes: usize) -> Self {
        Self { budget_bytes, arena: Vec::new(), entries: Vec::new(), runs: Vec::new() }
    }

    pub fn push(&mut self, key: &[u8], row: Row<'_>) {
        let start = self.arena.len();
        self.arena.extend_from_slice(key);
        self.arena.extend_from_slice(row.bytes());
        self.entries.push(Entry { key: start..start + key.len(), row_end: self.arena.len() });
    }

    /// Call this after each batch of rows, since `push` does not check the budget.
    pub async fn spill_if_over_budget(&mut self) -> Result<()> {
        if self.arena.len() + size_of_val(&self.entries[..]) <= self.budget_bytes {
            return Ok(());
        }
        self.append_run(Spool::with_budget(0))?;
        while let Some(first) = self.runs.len().checked_sub(MERGE_FAN_IN)
            && let level = self.runs[first].level
            && self.runs[first..].iter().all(|run| run.level == level)
        {
            let mut merged_rows = merge_runs(self.runs.split_off(first))?;
            let mut keyed_rows = Spool::with_budget(0);
            keyed_rows.fill_from(&mut merged_rows, usize::MAX).await?;
            self.runs.push(SortedRun { level: level + 1, keyed_rows });
        }
        Ok(())
    }

    /// Sorts the rows of the arena and moves them to the empty spool `keyed_rows`, which becomes the newest run.
    fn append_run(&mut self, mut keyed_rows: Spool) -> Result<()> {
        let arena = &self.arena;
        self.entries.sort_by_key(|entry| &arena[entry.key.clone()]);
        let mut scratch = BatchBuilder::default();
        for Entry { key, row_end } in self.entries.drain(..) {
            let row = Row::new(&arena[key.end..row_end]);
            keyed_rows.push_row(KeyedRow::encode(&arena[key], row, &mut scratch))?;
        }
        self.arena.clear();
        self.runs.push(SortedRun { level: 0, keyed_rows });
        Ok(())
    }

    pub fn finish(mut self) -> Result<BatchStream<'static>> {
        self.append_run(Spool::default())?;
        Ok(merge_runs(self.runs)?.map_ok(remove_keys).boxed())
    }
}

fn remove_keys(keyed_rows: Batch) -> Batch {
    let mut rows = BatchBuilder::default();
    for keyed_row in keyed_rows.rows() {
        rows.push_row(KeyedRow(keyed_row).row());
    }
    rows.finish()
}

/// The next row of a run. The order of the fields is the merge order: of equal keys, the older run's comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RunHead {
    key: Bytes,
    run_index: usize,
    keyed_row: Bytes,
}

struct SortedRunReader {
    run_index: usize,
    batches: SpoolReader,
    unread_rows: Bytes,
}

impl SortedRunReader {
    fn read_head(&mut self) -> Result<Option<RunHead>> {
        loop {
            if let Some(row) = Row::parse_next(&mut &self.unread_rows[..]) {
                let key = self.unread_rows.slice_ref(KeyedRow(row).key());
                let row_length = row.bytes().len();
                let keyed_row = self.unread_rows.split_to(row_length);
                return Ok(Some(RunHead { key, run_index: self.run_index, keyed_row }));
            }
            let Some(batch) = self.batches.next() else { return Ok(None) };
            self.unread_rows = batch?.bytes().clone();
        }
    }
}

/// Returns the keyed rows of all `runs` in order.
fn merge_runs(runs: Vec<SortedRun>) -> Result<BatchStream<'static>> {
    let mut readers = Vec::new();
    let mut heads = BinaryHeap::new();
    for (run_index, mut run) in runs.into_iter().enumerate() {
        let mut reader = SortedRunReader { run_index, batches: run.keyed_rows.read()?, unread_rows: Bytes::new() };
        heads.extend(reader.read_head()?.map(Reverse));
        readers.push(reader);
    }
    let mut merged_rows = BatchBuilder::default();
    let mut merge_next_batch = move || -> Result<Option<Batch>> {
        while let Some(Reverse(head)) = heads.pop() {
            merged_rows.push_row(Row::new(&head.keyed_row));
            heads.extend(readers[head.run_index].read_head()?.map(Reverse));
            if let Some(batch) = merged_rows.finish_if_full() {
                return Ok(Some(batch));
            }
        }
        Ok(merged_rows.finish_if_not_empty())
    };
    Ok(stream_batches(std::iter::from_fn(move || merge_next_batch().transpose())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::test_rows::{build_batch, collect_pairs, stream_pairs, write_key};

    #[tokio::test]
    async fn sort_is_stable_through_every_merge_level() {
        let row_count = (MERGE_FAN_IN * MERGE_FAN_IN + MERGE_FAN_IN + 1) as i64;
        let pairs: Vec<_> = (0..row_count).map(|index| (index * 7919 % 101, index)).collect();
        let mut expected = pairs.clone();
        expected.sort_by_key(|(key, _)| *key);
        // A row takes 58 bytes of the budget.
        let cases: [(usize, &[u32]); 3] = [(0, &[2, 1, 0]), (20_000, &[0, 0, 0]), (DEFAULT_BUDGET_BYTES, &[])];
        for (budget_bytes, expected_levels) in cases {
            let mut sorter = ExternalSorter::with_budget(budget_bytes);
            for row in build_batch(&pairs).rows() {
                sorter.push(row.bytes_at(0), row);
                sorter.spill_if_over_budget().await.unwrap();
            }
            assert_eq!(sorter.runs.iter().map(|run| run.level).collect::<Vec<_>>(), expected_levels);
            assert_eq!(collect_pairs(sorter.finish().unwrap()).await, expected, "budget {budget_bytes}");
        }
    }

    #[tokio::test]
    async fn sort_rows_accepts_any_number_of_rows() {
        let sort = async |pairs: &[(i64, i64)]| {
            collect_pairs(sort_rows(stream_pairs(pairs, 2), write_key).await.unwrap()).await
        };
        assert!(sort(&[]).await.is_empty());
        assert_eq!(sort(&[(2, 0), (1, 1), (2, 2)]).await, [(1, 1), (2, 0), (2, 2)]);
    }
}
