//! Encoded rows. A row is a tuple of PostgreSQL's binary COPY format: a 16-bit count of cells,
//! then the cells. So rows pass between PostgreSQL, spools and script workers without being
//! decoded, and rows of the same types compare and hash as bytes.

use bytes::Bytes;
use futures::stream::BoxStream;

use super::{Cell, DataType, Value};
use crate::error::{Error, Result};

/// A builder emits a batch once it has this many bytes.
const FULL_BATCH_BYTES: usize = 128 << 10;

pub type BatchStream<'a> = BoxStream<'a, Result<Batch>>;

/// Consecutive rows of the same columns, which the batch itself does not know. Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Bytes,
    row_count: usize,
}

impl Batch {
    /// The inverse of `bytes`. Fails unless `bytes` consists of complete rows.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let mut rest = &bytes[..];
        let mut row_count = 0;
        while !rest.is_empty() {
            Row::parse_next(&mut rest).ok_or_else(|| Error::internal("a batch ends in the middle of a row"))?;
            row_count += 1;
        }
        Ok(Self { bytes, row_count })
    }

    /// `bytes` must consist of exactly `row_count` rows.
    pub(crate) fn from_bytes_unchecked(bytes: Bytes, row_count: usize) -> Self {
        Self { bytes, row_count }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.row_count
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || Row::parse_next(&mut rest))
    }

    /// Returns the first `row_count` rows, and the others.
    pub fn split_at(&self, row_count: usize) -> (Self, Self) {
        let row_count = row_count.min(self.row_count);
        let offset: usize = self.rows().take(row_count).map(|row| row.bytes().len()).sum();
        (
            Self { bytes: self.bytes.slice(..offset), row_count },
            Self { bytes: self.bytes.slice(offset..), row_count: self.row_count - row_count },
        )
    }

    pub fn into_stream(self) -> BatchStream<'static> {
        Box::pin(futures::stream::iter([Ok(self)]))
    }
}

/// A view of one encoded row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    /// `bytes` must be exactly one row, such as `Row::bytes` returns.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Removes one row from the front of `bytes`. None if `bytes` has no complete row.
    #[inline]
    pub fn parse_next(bytes: &mut &'a [u8]) -> Option<Self> {
        let (count, mut rest) = bytes.split_first_chunk()?;
        for _ in 0..u16::from_be_bytes(*count) {
            Cell::parse_next(&mut rest)?;
        }
        let row = &bytes[..bytes.len() - rest.len()];
        *bytes = rest;
        Some(Self(row))
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> + Clone {
        let mut rest = self.0.get(2..).unwrap_or_default();
        std::iter::from_fn(move || Cell::parse_next(&mut rest))
    }

    /// Takes linear time: for many cells of one row, iterate `cells` once.
    ///
    /// # Panics
    /// Past the last cell, as slice indexing does. A row's layout is fixed, and null would be written as a wrong value.
    #[inline]
    #[track_caller]
    pub fn cell(self, index: usize) -> Cell<'a> {
        match self.cells().nth(index) {
            Some(cell) => cell,
            None => self.panic_past_end(index),
        }
    }

    #[cold]
    #[track_caller]
    fn panic_past_end(self, index: usize) -> ! {
        panic!("cell index {index} is past the end of a row of {} cells", self.cells().count())
    }

    /// For internal rows, whose cells are opaque bytes. A cell without a value yields an empty slice.
    #[inline]
    pub fn bytes_at(self, index: usize) -> &'a [u8] {
        if let Cell::Bytes(bytes) = self.cell(index) { bytes } else { &[] }
    }

    pub fn decode_values(self, types: impl IntoIterator<Item = DataType>) -> impl Iterator<Item = Value<'a>> {
        self.cells().zip(types).map(|(cell, data_type)| cell.decode(data_type))
    }
}

/// Builds batches, by whole rows or by pushing cells and then calling `end_row`.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    row_count: usize,
    /// The offset of the unfinished row, which is also where the finished rows end.
    row_start: usize,
    /// Of the unfinished row.
    cell_count: u16,
}

impl BatchBuilder {
    /// There must be no unfinished row.
    #[inline]
    pub fn push_row(&mut self, row: Row<'_>) {
        self.bytes.extend_from_slice(row.bytes());
        self.row_start = self.bytes.len();
        self.row_count += 1;
    }

    #[inline]
    pub fn push_cell(&mut self, cell: Cell<'_>) {
        cell.write(self.begin_cell());
    }

    /// `value` must already fit `data_type`: see `Value::convert`.
    #[inline]
    pub fn push_value(&mut self, value: &Value<'_>, data_type: DataType) {
        super::cell::write_value(value, data_type, self.begin_cell());
    }

    /// Counts a cell, and returns the buffer to append it to.
    #[inline]
    fn begin_cell(&mut self) -> &mut Vec<u8> {
        if self.cell_count == 0 {
            self.bytes.extend_from_slice(&[0, 0]);
        }
        self.cell_count += 1;
        &mut self.bytes
    }

    /// Finishes the current row, and returns it.
    #[inline]
    pub fn end_row(&mut self) -> Row<'_> {
        let start = self.row_start;
        match self.cell_count {
            0 => self.bytes.extend_from_slice(&[0, 0]),
            cell_count => self.bytes[start..start + 2].copy_from_slice(&cell_count.to_be_bytes()),
        }
        self.row_start = self.bytes.len();
        self.cell_count = 0;
        self.row_count += 1;
        Row(&self.bytes[start..])
    }

    /// Drops the cells pushed since the last finished row.
    pub fn discard_row(&mut self) {
        self.bytes.truncate(self.row_start);
        self.cell_count = 0;
    }

    /// Drops all rows and keeps the memory, for use as a scratch row.
    pub fn clear(&mut self) {
        self.row_count = 0;
        self.row_start = 0;
        self.discard_row();
    }

    pub fn len(&self) -> usize {
        self.row_count
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the finished rows, and leaves the builder empty.
    pub fn finish(&mut self) -> Batch {
        self.discard_row();
        let Self { bytes, row_count, .. } = std::mem::take(self);
        Batch { bytes: bytes.into(), row_count }
    }

    /// Like `finish`, if the finished rows fill a batch.
    #[inline]
    pub fn finish_if_full(&mut self) -> Option<Batch> {
        (self.row_start >= FULL_BATCH_BYTES).then(|| {
            if self.row_start > 2 * FULL_BATCH_BYTES {
                return self.finish();
            }
            // Copying lets the builder keep its buffer in this core's cache. Appending small rows to memory that
            // another core has last read is slow.
            let batch =
                Batch { bytes: Bytes::copy_from_slice(&self.bytes[..self.row_start]), row_count: self.row_count };
            self.clear();
            batch
        })
    }

    /// Like `finish`, if there are finished rows.
    pub fn finish_if_not_empty(&mut self) -> Option<Batch> {
        (!self.is_empty()).then(|| self.finish())
    }
}
