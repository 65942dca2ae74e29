//! The map stage: converts each work row to a mapped row, and rejects the rows that cannot be converted.

use futures::{StreamExt, TryStreamExt};

use super::context::TableContext;
use super::layout::{MappedRow, RowError, RowMetadata, Sentinel, WorkRow};
use super::outcomes::{RejectedRows, build_rejection};
use crate::connector::get_column_capabilities;
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Row};
use crate::error::Result;
use crate::transfer::plan::{MappedField, MappingPlan};
use crate::transfer::rows::{RootTag, filter_rows, write_scratch_row};

pub enum MappingError {
    InvalidRow(RowError),
    ParentRejected,
    /// Only the fields of one gather have failed. The row is written without them.
    GatherFailed {
        gather_index: usize,
        error: RowError,
    },
}

/// Streams the valid mapped rows of `table`, and adds the others to `rejected_rows`.
pub fn map_rows<'a>(
    table: TableContext<'a>,
    work_rows: BatchStream<'a>,
    rejected_rows: &'a mut RejectedRows,
) -> BatchStream<'a> {
    let node = table.node;
    let work_rows = work_rows.inspect_ok(move |batch| table.reporter().count_read(node.transfer_index, batch.len()));
    let requires_key = !table.definition().disable_dest_lookup || node.link_storage.is_some();
    convert_rows(&node.mapping, work_rows.boxed(), requires_key, move |row, error| {
        let is_malformed_line = matches!(MappedRow::new(row, &node.mapping).metadata().line, Cell::Invalid(_));
        if is_malformed_line && node.deletes_missing_rows() {
            let code = table.describe();
            table
                .attempt
                .suppress_deletes(format!("{code}: A line of the file is malformed, and may be that of any row."));
        }
        match error {
            MappingError::InvalidRow(error) => rejected_rows.reject(table, row, error),
            MappingError::ParentRejected => rejected_rows.reject_with_parent(table, row),
            MappingError::GatherFailed { gather_index, error } => table
                .reporter()
                .reject_row(node.gathers[gather_index].transfer_index, build_rejection(node, row, error)),
        }
    })
}

/// Streams the valid mapped rows. Calls `on_error` with each other one, in which the failed fields are invalid cells.
pub fn convert_rows<'a>(
    mapping: &'a MappingPlan,
    work_rows: BatchStream<'a>,
    requires_key: bool,
    mut on_error: impl FnMut(Row<'_>, MappingError) -> Result<()> + Send + 'a,
) -> BatchStream<'a> {
    if !mapping.is_identity_mapping {
        let mut mapper = RowMapper::new(mapping, requires_key);
        let batches = work_rows.map(move |batch| mapper.convert_batch(&batch?, &mut on_error));
        return batches.try_filter(|batch| std::future::ready(!batch.is_empty())).boxed();
    }
    if is_always_valid(mapping) {
        return work_rows;
    }
    filter_rows(work_rows, move |row| {
        match find_invalid_field(mapping, row).or_else(|| find_null_key(mapping, row, requires_key)) {
            Some(error) => on_error(row, MappingError::InvalidRow(error)).map(|()| false),
            None => Ok(true),
        }
    })
}

/// Whether the source of an identity mapping can hold no invalid value and no null key, so that rows need no check.
fn is_always_valid(mapping: &MappingPlan) -> bool {
    let columns = &mapping.select.columns;
    columns.len() == mapping.fields.len()
        && columns.iter().all(|column| get_column_capabilities(column).is_strictly_typed)
        && mapping.key.indices().all(|index| mapping.select.table.primary_key.contains(&columns[index].name))
}

fn find_invalid_field(mapping: &MappingPlan, row: Row<'_>) -> Option<RowError> {
    let (cell, field) = row.cells().zip(&mapping.fields).find(|(cell, _)| matches!(cell, Cell::Invalid(_)))?;
    convert_field(field, cell, &mut BatchBuilder::default()).err()
}

#[inline]
fn find_null_key(mapping: &MappingPlan, mapped_row: Row<'_>, requires_key: bool) -> Option<RowError> {
    if !requires_key {
        return None;
    }
    let mut key_cells = mapping.key.cells(mapped_row).zip(mapping.key.indices());
    let (_, index) = key_cells.find(|(cell, _)| matches!(cell, Cell::Null | Cell::Absent))?;
    Some(RowError::new(format!("The key field \"{}\" is null.", mapping.fields[index].column.name)))
}

/// Appends `cell` to `out` in the type of `field`. A pending key passes unchanged.
#[inline]
fn convert_field(field: &MappedField, cell: Cell<'_>, out: &mut BatchBuilder) -> Result<(), RowError> {
    if let Cell::Invalid(_) = cell {
        if Sentinel::is_pending(cell) {
            out.push_cell(cell);
            return Ok(());
        }
        if let Some(error) = Sentinel::get_error(cell) {
            return Err(error);
        }
    }
    field.converter.convert_into(cell, out).map_err(|error| RowError::new(error.format_for_field(&field.column.name)))
}

/// The first error in the fields of the row itself, and the first in those of each gather.
#[derive(Default)]
struct FieldErrors {
    row_error: Option<RowError>,
    /// With the gather's index.
    gather_errors: Vec<(usize, RowError)>,
}

struct RowMapper<'a> {
    mapping: &'a MappingPlan,
    requires_key: bool,
    source_scratch: BatchBuilder,
    tag_scratch: BatchBuilder,
    key_buffer: Vec<u8>,
}

impl<'a> RowMapper<'a> {
    fn new(mapping: &'a MappingPlan, requires_key: bool) -> Self {
        Self {
            mapping,
            requires_key,
            source_scratch: BatchBuilder::default(),
            tag_scratch: BatchBuilder::default(),
            key_buffer: Vec::new(),
        }
    }

    fn convert_batch(
        &mut self,
        batch: &Batch,
        on_error: &mut dyn FnMut(Row<'_>, MappingError) -> Result<()>,
    ) -> Result<Batch> {
        let mut cells = Vec::new();
        let mut scratch = BatchBuilder::default();
        let mut out = BatchBuilder::default();
        for row in batch.rows() {
            cells.clear();
            cells.extend(row.cells());
            let work_row = WorkRow::new(&cells, self.mapping);
            scratch.clear();
            let errors = self.write_fields(work_row, &mut scratch);
            self.write_metadata(row, work_row, &mut scratch);
            let mapped_row = scratch.end_row();
            if work_row.is_parent_rejected() {
                on_error(mapped_row, MappingError::ParentRejected)?;
            } else if let Some(error) =
                errors.row_error.or_else(|| find_null_key(self.mapping, mapped_row, self.requires_key))
            {
                on_error(mapped_row, MappingError::InvalidRow(error))?;
            } else {
                for (gather_index, error) in errors.gather_errors {
                    on_error(mapped_row, MappingError::GatherFailed { gather_index, error })?;
                }
                out.push_row(mapped_row);
            }
        }
        Ok(out.finish())
    }

    #[inline]
    fn write_fields(&self, work_row: WorkRow<'_>, out: &mut BatchBuilder) -> FieldErrors {
        let mut errors = FieldErrors::default();
        if let Cell::Invalid(message) = work_row.line() {
            // No field of a malformed line can be trusted, not even its key.
            for _ in &self.mapping.fields {
                out.push_cell(Sentinel::UNKNOWN);
            }
            errors.row_error = Some(RowError::new(String::from_utf8_lossy(message)));
            return errors;
        }
        for field in &self.mapping.fields {
            let Err(error) = convert_field(field, work_row.get_field_input(field), out) else { continue };
            match field.gather_index {
                Some(gather_index) if !field.is_key => {
                    out.push_cell(Cell::Absent);
                    if errors.gather_errors.iter().all(|(index, _)| *index != gather_index) {
                        errors.gather_errors.push((gather_index, error));
                    }
                }
                _ => {
                    out.push_cell(Sentinel::UNKNOWN);
                    errors.row_error.get_or_insert(error);
                }
            }
        }
        errors
    }

    /// `work_row` is a view of `row`.
    #[inline]
    fn write_metadata(&mut self, row: Row<'_>, work_row: WorkRow<'_>, out: &mut BatchBuilder) {
        let mapping = self.mapping;
        let tag = if mapping.parent_row_index.is_some() {
            work_row.parent_tag()
        } else if mapping.root_key.is_some() || mapping.cursor_index.is_some() {
            let root_key = mapping.root_key.as_ref().map(|key| key.encode(row, &mut self.key_buffer));
            Some(RootTag::build(work_row.cursor_cell(), root_key, &mut self.tag_scratch))
        } else {
            None
        };
        let source_row = if work_row.has_only_source_cells() && mapping.passthrough_field_indices.is_empty() {
            row
        } else {
            let cells = work_row.source_cells().iter().enumerate().map(|(index, cell)| {
                match (mapping.passthrough_field_indices.get(index), cell) {
                    (Some(Some(_)), Cell::Bytes(_)) => Cell::Absent,
                    _ => *cell,
                }
            });
            write_scratch_row(cells, &mut self.source_scratch)
        };
        let metadata = RowMetadata {
            source_row,
            tag,
            line: work_row.line(),
            link_source_key: work_row.link_source_key(),
            is_linked: work_row.is_linked(),
        };
        metadata.write(out);
    }
}
