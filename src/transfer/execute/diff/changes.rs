//! What the diff stage returns.

use crate::data::{BatchStream, Cell, Row};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, Spool};
use crate::transfer::execute::layout::Sentinel;
use crate::transfer::rows::Key;

pub enum Diff<'a> {
    /// There is nothing to compare with and nothing to delete, so the rows stream on to the destination.
    InsertsOnly(InsertStream<'a>),
    Changes(Box<Changes>),
}

pub struct InsertStream<'a> {
    pub rows: BatchStream<'a>,
    /// Whether two of `rows` may have the same key, which must fail the run.
    pub needs_duplicate_check: bool,
}

#[derive(Default)]
pub struct Changes {
    pub writes: Writes,
    /// If they are needed and both sides were read whole: the destination rows that no valid source row matched.
    pub missing_rows: Option<Spool>,
    /// With `delete`, if `missing_rows` is None: the keys that were read from the source.
    pub retained_keys: RetainedKeys,
}

impl Changes {
    /// Nothing to write, and nothing to delete.
    pub fn none() -> Self {
        Self { missing_rows: Some(Spool::default()), ..Self::default() }
    }
}

#[derive(Default)]
pub struct Writes {
    /// `MappedRow`s.
    pub inserts: Spool,
    /// `UpdateRow`s.
    pub updates: Spool,
    /// Whether the key of a source row matched several destination rows. One update then changes them all.
    pub has_duplicate_destination_keys: bool,
}

/// Destination keys for which the source has a row, so that `delete` must keep them.
#[derive(Default)]
pub struct RetainedKeys {
    pub index: HashJoinBuilder,
    /// Whether a source row has a key that cannot be read, and so may be the source of any destination row.
    pub has_invalid_key: bool,
    key_buffer: Vec<u8>,
}

impl RetainedKeys {
    pub fn add(&mut self, mapped_row: Row<'_>, key: &Key) -> Result<()> {
        let is_invalid = |cell: Cell<'_>| matches!(cell, Cell::Invalid(_)) && !Sentinel::is_pending(cell);
        self.has_invalid_key |= key.cells(mapped_row).any(is_invalid);
        self.index.push(key.encode(mapped_row, &mut self.key_buffer), Row::new(&[]))
    }
}
