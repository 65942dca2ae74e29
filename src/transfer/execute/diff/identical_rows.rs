//! The fast path of a full scan. Both sides are read at once, and a source row and a destination row with the same
//! bytes are dropped as a pair, before their key is even encoded. Only the other rows are compared by key.

use std::hash::BuildHasher;

use bytes::{Buf, Bytes};
use foldhash::fast::RandomState;
use futures::TryStreamExt;
use hashbrown::HashTable;

use crate::data::{BatchStream, Row};
use crate::error::Result;
use crate::transfer::execute::equality::{get_leading_cell_bytes, starts_with_cells};

/// How many bytes of unpaired rows each side keeps before it passes the oldest on.
pub const WINDOW_BYTES: usize = 4 << 20;

type RowCallback<'a> = dyn FnMut(Row<'_>) -> Result<()> + Send + 'a;

pub struct Side<'a> {
    pub rows: BatchStream<'a>,
    /// Gets each row for which the other side had no identical row within the window.
    pub on_unpaired: &'a mut RowCallback<'a>,
}

/// Two rows are identical if their first `cell_count` cells are. A row is in at most one pair.
/// Calls `on_pairs` with the number of pairs that it has dropped since the last call.
pub async fn skip_identical_rows(
    mut sides: [Side<'_>; 2],
    cell_count: usize,
    window_bytes: usize,
    mut on_pairs: impl FnMut(usize),
) -> Result<()> {
    let hasher = RandomState::default();
    let mut windows = <[Window; 2]>::default();
    // The unread part of each side's current batch.
    let mut batches = <[Bytes; 2]>::default();
    let mut is_open = [true; 2];
    while is_open.contains(&true) {
        if let Some(side) = (0..2).find(|side| is_open[*side] && batches[*side].is_empty()) {
            let batch = sides[side].rows.try_next().await?;
            is_open[side] = batch.is_some();
            batches[side] = batch.map(|batch| batch.bytes().clone()).unwrap_or_default();
            continue;
        }
        let mut unread = batches.each_ref().map(|bytes| &bytes[..]);
        let mut pair_count = 0;
        while (0..2).all(|side| !is_open[side] || !unread[side].is_empty()) {
            pair_count += usize::from(pair_next_rows(&mut unread, &mut windows, cell_count, &hasher));
        }
        let unread_lengths = unread.map(<[u8]>::len);
        on_pairs(pair_count);
        for side in 0..2 {
            let read_length = batches[side].len() - unread_lengths[side];
            batches[side].advance(read_length);
            if windows[side].bytes.len() > window_bytes {
                windows[side].shrink_to(window_bytes / 2, sides[side].on_unpaired)?;
            }
        }
    }
    for (window, side) in windows.iter_mut().zip(sides) {
        window.shrink_to(0, side.on_unpaired)?;
    }
    Ok(())
}

/// Consumes a row from one side or both, and returns whether that completed a pair. Tables in the same order advance
/// together, so that only the rows around a difference are hashed.
#[inline]
fn pair_next_rows(unread: &mut [&[u8]; 2], windows: &mut [Window; 2], cell_count: usize, hasher: &RandomState) -> bool {
    let mut remainders = *unread;
    let first_row = Row::parse_next(&mut remainders[0]);
    // Finding where a row ends costs more than comparing it.
    if let Some(remainder) = first_row.and_then(|row| unread[1].strip_prefix(row.bytes())) {
        *unread = [remainders[0], remainder];
        return true;
    }
    let rows = [first_row, Row::parse_next(&mut remainders[1])];
    if let [Some(left), Some(right)] = rows
        && get_leading_cell_bytes(left, cell_count) == get_leading_cell_bytes(right, cell_count)
    {
        *unread = remainders;
        return true;
    }
    let mut hashes = [0; 2];
    for side in 0..2 {
        let Some(row) = rows[side] else { continue };
        let cell_bytes = get_leading_cell_bytes(row, cell_count);
        hashes[side] = hasher.hash_one(cell_bytes);
        if windows[1 - side].remove(hashes[side], cell_bytes) {
            unread[side] = remainders[side];
            return true;
        }
    }
    for side in 0..2 {
        if let Some(row) = rows[side] {
            windows[side].insert(hashes[side], row);
        }
    }
    *unread = remainders;
    false
}

/// The recent rows of one side that have no pair yet.
#[derive(Default)]
struct Window {
    bytes: Vec<u8>,
    entries: HashTable<Entry>,
}

/// A row in `Window::bytes`.
#[derive(Clone, Copy)]
struct Entry {
    hash: u64,
    start: usize,
    end: usize,
}

impl Window {
    /// Removes a row that starts with `cell_bytes`, and returns whether there was one.
    #[inline]
    fn remove(&mut self, hash: u64, cell_bytes: &[u8]) -> bool {
        let is_match = |entry: &Entry| {
            entry.hash == hash && starts_with_cells(Row::new(&self.bytes[entry.start..entry.end]), cell_bytes)
        };
        self.entries.find_entry(hash, is_match).map(|entry| entry.remove()).is_ok()
    }

    #[inline]
    fn insert(&mut self, hash: u64, row: Row<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(row.bytes());
        self.entries.insert_unique(hash, Entry { hash, start, end: self.bytes.len() }, |entry| entry.hash);
    }

    /// Frees the space of removed rows, and evicts the oldest rows until at most `max_bytes` are left.
    fn shrink_to(&mut self, max_bytes: usize, on_evicted: &mut RowCallback<'_>) -> Result<()> {
        let mut entries: Vec<_> = self.entries.drain().collect();
        entries.sort_unstable_by_key(|entry| entry.start);
        let mut remaining_bytes: usize = entries.iter().map(|entry| entry.end - entry.start).sum();
        let mut end = 0;
        for entry in entries {
            let length = entry.end - entry.start;
            if remaining_bytes > max_bytes {
                remaining_bytes -= length;
                on_evicted(Row::new(&self.bytes[entry.start..entry.end]))?;
            } else {
                self.bytes.copy_within(entry.start..entry.end, end);
                self.entries
                    .insert_unique(entry.hash, Entry { start: end, end: end + length, ..entry }, |entry| entry.hash);
                end += length;
            }
        }
        self.bytes.truncate(end);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{BatchBuilder, Cell};
    use crate::operator::stream_batches;
    use crate::transfer::rows::{get_bytes, get_cell, write_row};

    /// Each row has its id, and then `suffix`, which is not compared.
    fn build_rows(ids: &[u8], suffix: &[Cell<'_>]) -> BatchStream<'static> {
        let mut batches = Vec::new();
        for ids in ids.chunks(7) {
            let mut builder = BatchBuilder::default();
            for id in ids {
                write_row([Cell::Bytes(&[*id])].into_iter().chain(suffix.iter().copied()), &mut builder);
            }
            batches.push(Ok(builder.finish()));
        }
        stream_batches(batches.into_iter())
    }

    /// Returns the number of pairs, and the sorted ids of each side's unpaired rows.
    async fn run_pairing(left: &[u8], right: &[u8], window_bytes: usize) -> (usize, Vec<u8>, Vec<u8>) {
        fn push_id(ids: &mut Vec<u8>, row: Row<'_>) -> Result<()> {
            ids.extend_from_slice(get_bytes(get_cell(row, 0)));
            Ok(())
        }
        let mut left_ids = Vec::new();
        let mut right_ids = Vec::new();
        let mut pair_count = 0;
        let sides = [
            Side { rows: build_rows(left, &[Cell::Null]), on_unpaired: &mut |row| push_id(&mut left_ids, row) },
            Side { rows: build_rows(right, &[]), on_unpaired: &mut |row| push_id(&mut right_ids, row) },
        ];
        skip_identical_rows(sides, 1, window_bytes, |count| pair_count += count).await.unwrap();
        left_ids.sort_unstable();
        right_ids.sort_unstable();
        (pair_count, left_ids, right_ids)
    }

    #[tokio::test]
    async fn only_differing_rows_remain() {
        let result = run_pairing(&[1, 2, 3, 5, 6, 9], &[6, 2, 3, 4, 5], WINDOW_BYTES).await;
        assert_eq!(result, (4, vec![1, 9], vec![4]));
    }

    #[tokio::test]
    async fn rows_evicted_from_a_small_window_are_passed_on_from_both_sides() {
        let ascending: Vec<u8> = (0..200).collect();
        let descending: Vec<u8> = (0..200).rev().collect();
        let (pair_count, left_ids, right_ids) = run_pairing(&ascending, &descending, 256).await;
        assert!((1..200).contains(&pair_count), "{pair_count} pairs");
        assert_eq!(left_ids, right_ids);
        assert_eq!(pair_count + left_ids.len(), 200);
    }
}
