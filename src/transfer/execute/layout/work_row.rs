//! A source row on its way through the mapping steps.

use super::sentinel::Sentinel;
use crate::data::{Cell, Row};
use crate::transfer::plan::{MappedField, MappingPlan};
use crate::transfer::rows::{ParentRow, RootTag, get_nested_row};

/// The cells of a work row, at the indices that `MappingPlan` gives: the selected source columns, a file's line, an
/// action's counter, the cells of the `ParentRow`, and then what each mapping step has appended.
#[derive(Clone, Copy)]
pub struct WorkRow<'a> {
    cells: &'a [Cell<'a>],
    mapping: &'a MappingPlan,
}

impl<'a> WorkRow<'a> {
    #[inline]
    pub fn new(cells: &'a [Cell<'a>], mapping: &'a MappingPlan) -> Self {
        Self { cells, mapping }
    }

    /// The cells of the source table's own columns.
    #[inline]
    pub fn source_cells(self) -> &'a [Cell<'a>] {
        &self.cells[..self.mapping.table_column_count]
    }

    #[inline]
    pub fn has_only_source_cells(self) -> bool {
        self.cells.len() == self.mapping.table_column_count
    }

    /// Returns the unconverted value of `field`.
    #[inline]
    pub fn get_field_input(self, field: &MappedField) -> Cell<'a> {
        self.cells[field.work_row_index]
    }

    /// See `RowMetadata::line`.
    #[inline]
    pub fn line(self) -> Cell<'a> {
        self.get_optional_cell(self.mapping.line_index)
    }

    /// The value of the cursor field, or the counter of an action. Null if the mapping has neither.
    #[inline]
    pub fn cursor_cell(self) -> Cell<'a> {
        self.get_optional_cell(self.mapping.cursor_index)
    }

    #[inline]
    pub fn parent_tag(self) -> Option<RootTag<'a>> {
        RootTag::from_cell(self.get_parent_cell(ParentRow::TAG_INDEX))
    }

    #[inline]
    pub fn is_parent_rejected(self) -> bool {
        self.get_parent_cell(ParentRow::IS_REJECTED_INDEX) != Cell::Null
    }

    /// See `RowMetadata::link_source_key`.
    #[inline]
    pub fn link_source_key(self) -> Option<Row<'a>> {
        get_nested_row(self.get_optional_cell(self.mapping.link_source_key_index))
    }

    /// Whether the link storage has a destination key for the row. That key follows the source key.
    #[inline]
    pub fn is_linked(self) -> bool {
        self.mapping.link_source_key_index.is_some_and(|index| !Sentinel::is_pending(self.cells[index + 1]))
    }

    #[inline]
    fn get_parent_cell(self, offset: usize) -> Cell<'a> {
        self.get_optional_cell(self.mapping.parent_row_index.map(|start| start + offset))
    }

    #[inline]
    fn get_optional_cell(self, index: Option<usize>) -> Cell<'a> {
        index.map_or(Cell::Null, |index| self.cells[index])
    }
}
