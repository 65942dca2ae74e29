//! The row that a transfer passes to its children, and the tag that ties each row to its root row.

use super::cells::{encode_flag, get_bytes, get_cell, get_nested_row, nest_row, require_nested_row, write_scratch_row};
use crate::data::{BatchBuilder, Cell, Row};

/// Identifies the root source row that a row descends from: `[cursor value, root key]`. When a row is rejected, its tag
/// tells which root row the next run must read again, and which one `move` must not delete.
#[derive(Clone, Copy)]
pub struct RootTag<'a>(Row<'a>);

impl<'a> RootTag<'a> {
    /// `cursor_cell` is null without a cursor, and `root_key` is None without `move`.
    pub fn build(cursor_cell: Cell<'_>, root_key: Option<&[u8]>, scratch: &'a mut BatchBuilder) -> Self {
        Self(write_scratch_row([cursor_cell, root_key.map_or(Cell::Null, Cell::Bytes)], scratch))
    }

    #[inline]
    pub fn from_cell(cell: Cell<'a>) -> Option<Self> {
        get_nested_row(cell).map(Self)
    }

    /// The inverse of `from_cell`.
    #[inline]
    pub fn to_cell(tag: Option<Self>) -> Cell<'a> {
        tag.map_or(Cell::Null, |tag| nest_row(tag.0))
    }

    pub fn as_row(self) -> Row<'a> {
        self.0
    }

    /// The value of the cursor field, or the counter of an action.
    pub fn cursor_cell(self) -> Cell<'a> {
        get_cell(self.0, 0)
    }

    /// The encoded primary key of the root source row. Empty without `move`.
    pub fn root_key(self) -> &'a [u8] {
        get_bytes(get_cell(self.0, 1))
    }
}

/// A row as its child transfers see it: `[root tag, source row, is rejected, fields...]`. The fields are the
/// destination values that the children's `destinationLinks` name.
#[derive(Clone, Copy)]
pub struct ParentRow<'a>(Row<'a>);

impl<'a> ParentRow<'a> {
    pub const TAG_INDEX: usize = 0;
    pub const SOURCE_ROW_INDEX: usize = 1;
    pub const IS_REJECTED_INDEX: usize = 2;
    pub const FIRST_FIELD_INDEX: usize = 3;

    #[inline]
    pub fn new(row: Row<'a>) -> Self {
        Self(row)
    }

    /// Returns the cells that precede the fields.
    #[inline]
    pub fn build_header(tag: Option<RootTag<'a>>, source_row: Row<'a>, is_rejected: bool) -> [Cell<'a>; 3] {
        [RootTag::to_cell(tag), nest_row(source_row), encode_flag(is_rejected)]
    }

    /// Returns the header of a parent that the run deletes, which has no source row.
    pub fn build_deleted_header() -> [Cell<'a>; 3] {
        [Cell::Null; 3]
    }

    pub fn tag(self) -> Option<RootTag<'a>> {
        RootTag::from_cell(get_cell(self.0, Self::TAG_INDEX))
    }

    pub fn source_row(self) -> Row<'a> {
        require_nested_row(get_cell(self.0, Self::SOURCE_ROW_INDEX))
    }

    #[inline]
    pub fn is_rejected(self) -> bool {
        get_cell(self.0, Self::IS_REJECTED_INDEX) != Cell::Null
    }

    /// Returns its cells, with `source_row` in place of its source row.
    #[inline]
    pub fn replace_source_row(self, source_row: Cell<'a>) -> impl Iterator<Item = Cell<'a>> {
        self.0
            .cells()
            .enumerate()
            .map(move |(index, cell)| if index == Self::SOURCE_ROW_INDEX { source_row } else { cell })
    }
}
