//! Finds the fields whose written value the destination replaces, so that every run updates their rows again.

use std::collections::BTreeSet;

use super::verify::index_destination_rows;
use crate::connector::Reader;
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::equality::is_field_changed;
use crate::transfer::rows::count_batch_rows;

/// When the source has not changed, every updated row is an affected one, so a few suffice.
const SAMPLE_ROW_COUNT: usize = 100;

/// Reads some of the written `updates` back, and warns of each field that differs from what was written.
pub async fn warn_of_overridden_fields(
    table: TableContext<'_>,
    destination: &mut dyn Reader,
    updates: &mut Spool,
) -> Result<()> {
    let node = table.node;
    let Some(first_batch) = updates.read()?.next() else { return Ok(()) };
    let mut sample = Spool::default();
    sample.push(first_batch?.split_at(SAMPLE_ROW_COUNT).0)?;
    let index = index_destination_rows(destination, node, &table.select_destination_rows(), &mut sample).await?;
    let mut field_names = BTreeSet::new();
    let joined = index.join(sample.stream()?, node.mapping.key.to_writer(), |written_row, current_rows, _| {
        for current_row in current_rows {
            let cell_pairs = written_row.cells().zip(current_row.cells());
            for (field, (written_cell, current_cell)) in node.mapping.fields.iter().zip(cell_pairs) {
                if is_field_changed(field, written_cell, current_cell) {
                    field_names.insert(format!("\"{}\"", field.column.name));
                }
            }
        }
        Ok(())
    });
    count_batch_rows(joined).await?;
    if !field_names.is_empty() {
        table.reporter().add_warnings([format!(
            "{}: After an update, the table \"{}\" holds other values than were written in {}, so every run updates \
             these rows again. A trigger or a transform step may change them: map the values that it stores, or set \
             onInsertOnly.",
            node.transfer.code,
            node.destination_table.name,
            Vec::from_iter(field_names).join(", ")
        )]);
    }
    Ok(())
}
