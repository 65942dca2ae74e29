//! A transfer compares its rows with the values that it wrote, not with the steps' results. Otherwise it would update
//! such records in every run, and would miss a source value that changes to the steps' result.

use futures::{StreamExt, TryStreamExt};

use crate::connector::{Reader, Select};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Column};
use crate::error::Result;
use crate::integration_table::record::inserted_state::read_inserted_fields;
use crate::integration_table::record::layout::{self, INSERTED, UPDATE_TS, is_undeclared_column};
use crate::integration_table::select::select_records;

/// As `select_records`, but the declared fields among `Table::mapped_columns` have their inserted values.
pub(super) async fn select_inserted_values<'a>(
    reader: &'a mut dyn Reader,
    mut select: Select,
) -> Result<BatchStream<'a>> {
    // In the columns that users see, the declared fields follow `update_ts`.
    let fields = select.table.columns.get(UPDATE_TS + 1..).unwrap_or_default();
    let find_mapped_field = |column: &Column| {
        let is_mapped = !is_undeclared_column(column) && select.table.mapped_columns.contains(&column.name);
        fields.iter().position(|field| is_mapped && field.name == column.name)
    };
    let field_indices: Vec<_> = select.columns.iter().map(find_mapped_field).collect();
    if !select.aggregates.is_empty() || field_indices.iter().all(Option::is_none) {
        return select_records(reader, select).await;
    }
    let fields = fields.to_vec();
    select.columns.push(layout::get_built_in_column(INSERTED));
    let batches = select_records(reader, select).await?;
    Ok(batches.map_ok(move |batch| substitute_inserted_values(&batch, &fields, &field_indices)).boxed())
}

/// Each row has a cell for each of `field_indices`, followed by the `INSERTED` cell, which the result omits.
fn substitute_inserted_values(batch: &Batch, fields: &[Column], field_indices: &[Option<usize>]) -> Batch {
    let mut output = BatchBuilder::default();
    for row in batch.rows() {
        let inserted_fields = read_inserted_fields(row.cell(field_indices.len()), fields);
        for (stored, field_index) in row.cells().zip(field_indices) {
            let inserted = inserted_fields.as_ref().zip(*field_index).map(|(cells, index)| cells[index]);
            output.push_cell(inserted.filter(|cell| *cell != Cell::Absent).unwrap_or(stored));
        }
        output.end_row();
    }
    output.finish()
}
