//! The layout in which the join and the sort spill a row: two cells, its key and the row itself.

use crate::data::{BatchBuilder, Cell, Row};

#[derive(Clone, Copy)]
pub(super) struct KeyedRow<'a>(pub Row<'a>);

impl<'a> KeyedRow<'a> {
    /// Overwrites `scratch`, which holds the result.
    #[inline]
    pub fn encode(key: &[u8], row: Row<'_>, scratch: &'a mut BatchBuilder) -> Row<'a> {
        scratch.clear();
        scratch.push_cell(Cell::Bytes(key));
        scratch.push_cell(Cell::Bytes(row.bytes()));
        scratch.end_row()
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        self.0.bytes_at(0)
    }

    #[inline]
    pub fn row(self) -> Row<'a> {
        Row::new(self.0.bytes_at(1))
    }
}
