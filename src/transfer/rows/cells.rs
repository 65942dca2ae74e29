//! Reads and writes the cells of a row.
//!
//! The plan fixes the layout of every row, so a missing cell is a bug. The accessors here panic on one, as slice
//! indexing does, and the run fails with an internal error. Returning null would write a wrong value.

use crate::data::{BatchBuilder, Cell, Row};

#[inline]
#[track_caller]
pub fn get_cell(row: Row<'_>, index: usize) -> Cell<'_> {
    row.cell(index)
}

#[track_caller]
pub fn get_last_cell(row: Row<'_>) -> Cell<'_> {
    row.cells().last().expect("the row has at least one cell")
}

/// Returns the content of a cell that has a valid value, and no bytes for any other.
pub fn get_bytes(cell: Cell<'_>) -> &[u8] {
    if let Cell::Bytes(bytes) = cell { bytes } else { &[] }
}

/// Returns a cell that holds the whole `row`.
#[inline]
pub fn nest_row(row: Row<'_>) -> Cell<'_> {
    Cell::Bytes(row.bytes())
}

#[inline]
pub fn nest_optional_row(row: Option<Row<'_>>) -> Cell<'_> {
    row.map_or(Cell::Null, nest_row)
}

/// The inverse of `nest_optional_row`.
#[inline]
pub fn get_nested_row(cell: Cell<'_>) -> Option<Row<'_>> {
    if let Cell::Bytes(bytes) = cell { Some(Row::new(bytes)) } else { None }
}

/// The inverse of `nest_row`.
#[inline]
#[track_caller]
pub fn require_nested_row(cell: Cell<'_>) -> Row<'_> {
    get_nested_row(cell).expect("the cell holds a nested row")
}

/// Encodes false as null, and true as an empty value.
#[inline]
pub fn encode_flag(is_set: bool) -> Cell<'static> {
    if is_set { Cell::Bytes(&[]) } else { Cell::Null }
}

/// Appends a row of `cells` to `out`, and returns it.
#[inline]
pub fn write_row<'a, 'c>(cells: impl IntoIterator<Item = Cell<'c>>, out: &'a mut BatchBuilder) -> Row<'a> {
    // Internal iteration compiles a chain of iterators to one loop for each.
    cells.into_iter().for_each(|cell| out.push_cell(cell));
    out.end_row()
}

/// As `write_row`, but replaces the content of `scratch`.
#[inline]
pub fn write_scratch_row<'a, 'c>(cells: impl IntoIterator<Item = Cell<'c>>, scratch: &'a mut BatchBuilder) -> Row<'a> {
    scratch.clear();
    write_row(cells, scratch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "cell index 2 is past the end of a row of 2 cells")]
    fn cell_past_the_end_is_not_null() {
        get_cell(write_row([Cell::Null, Cell::Null], &mut BatchBuilder::default()), 2);
    }
}
