//! Rows in the destination's types: a mapped row, and the forms of an update and a delete.

use crate::data::{BatchBuilder, Cell, Row};
use crate::transfer::plan::{MappingPlan, PlanNode};
use crate::transfer::rows::{
    RootTag, encode_flag, get_cell, get_last_cell, get_nested_row, nest_optional_row, nest_row, require_nested_row,
    write_row, write_scratch_row,
};

/// A value for each of `MappingPlan::fields`, and then `RowMetadata`. Under an identity mapping, a source row is a
/// mapped row as it is, and has no metadata cells.
#[derive(Clone, Copy)]
pub struct MappedRow<'a> {
    row: Row<'a>,
    field_count: usize,
    has_metadata: bool,
}

impl<'a> MappedRow<'a> {
    #[inline]
    pub fn new(row: Row<'a>, mapping: &MappingPlan) -> Self {
        Self { row, field_count: mapping.fields.len(), has_metadata: !mapping.is_identity_mapping }
    }

    /// Returns the value for the destination column at `index`, or None if no field maps that column.
    #[inline]
    pub fn get_field(self, index: usize) -> Option<Cell<'a>> {
        (index < self.field_count).then(|| get_cell(self.row, index))
    }

    #[inline]
    pub fn fields(self) -> impl Iterator<Item = Cell<'a>> {
        self.row.cells().take(self.field_count)
    }

    #[inline]
    pub fn metadata(self) -> RowMetadata<'a> {
        if !self.has_metadata {
            return RowMetadata {
                source_row: self.row,
                tag: None,
                line: Cell::Null,
                link_source_key: None,
                is_linked: false,
            };
        }
        let mut cells = self.row.cells().skip(self.field_count);
        let [source_row, tag, line, link_source_key, is_linked] =
            std::array::from_fn(|_| cells.next().expect("a mapped row ends in its metadata"));
        RowMetadata {
            source_row: require_nested_row(source_row),
            tag: RootTag::from_cell(tag),
            line,
            link_source_key: get_nested_row(link_source_key),
            is_linked: is_linked != Cell::Null,
        }
    }

    /// Returns the source row with the cells that `RowMetadata::source_row` omits.
    pub fn restore_source_row<'b>(self, mapping: &MappingPlan, scratch: &'b mut BatchBuilder) -> Row<'b> {
        let restore_cell = |(index, cell): (usize, Cell<'a>)| match mapping.passthrough_field_indices.get(index) {
            Some(Some(field_index)) if cell == Cell::Absent => get_cell(self.row, *field_index),
            _ => cell,
        };
        write_scratch_row(self.metadata().source_row.cells().enumerate().map(restore_cell), scratch)
    }
}

/// Where a mapped row comes from.
#[derive(Clone, Copy)]
pub struct RowMetadata<'a> {
    /// The cells that `MappingPlan::passthrough_field_indices` lists are absent, or the row would be twice as large.
    pub source_row: Row<'a>,
    /// None if the run has neither a cursor nor `move`.
    pub tag: Option<RootTag<'a>>,
    /// In a file, the line number, or an invalid cell with the error message if the line is malformed. Otherwise null.
    pub line: Cell<'a>,
    /// With `autogenerateKey`, the key under which the link storage knows the row.
    pub link_source_key: Option<Row<'a>>,
    /// Whether the link storage already has a link for `link_source_key`.
    pub is_linked: bool,
}

impl<'a> RowMetadata<'a> {
    /// Appends the metadata cells to the row that `out` is building.
    #[inline]
    pub fn write(&self, out: &mut BatchBuilder) {
        out.push_cell(nest_row(self.source_row));
        out.push_cell(RootTag::to_cell(self.tag));
        out.push_cell(self.line);
        out.push_cell(nest_optional_row(self.link_source_key));
        out.push_cell(encode_flag(self.is_linked));
    }

    pub fn cursor_cell(&self) -> Cell<'a> {
        self.tag.map_or(Cell::Null, RootTag::cursor_cell)
    }

    pub fn root_key(&self) -> &'a [u8] {
        self.tag.map_or(&[], RootTag::root_key)
    }
}

/// A row with new values, and then one cell with the destination row that they replace. It is still a `MappedRow`.
#[derive(Clone, Copy)]
pub struct UpdateRow<'a>(Row<'a>);

impl<'a> UpdateRow<'a> {
    #[inline]
    pub fn new(row: Row<'a>) -> Self {
        Self(row)
    }

    #[inline]
    pub fn write<'b>(new_row: Row<'_>, old_row: Row<'_>, out: &'b mut BatchBuilder) -> Row<'b> {
        write_row(new_row.cells().chain([nest_row(old_row)]), out)
    }

    /// The destination row before the update.
    pub fn old_row(self) -> Row<'a> {
        require_nested_row(get_last_cell(self.0))
    }
}

/// A destination row to delete. If it was found through a link storage, one more cell holds its link's source key.
#[derive(Clone, Copy)]
pub struct DeleteRow<'a> {
    row: Row<'a>,
    column_count: usize,
}

impl<'a> DeleteRow<'a> {
    pub fn new(row: Row<'a>, node: &PlanNode) -> Self {
        Self { row, column_count: node.destination_columns.len() }
    }

    pub fn write(destination_row: Row<'_>, link_source_key: Option<Row<'_>>, out: &mut BatchBuilder) {
        write_row(destination_row.cells().chain(link_source_key.map(nest_row)), out);
    }

    pub fn link_source_key(self) -> Option<Row<'a>> {
        self.row.cells().nth(self.column_count).map(require_nested_row)
    }
}
