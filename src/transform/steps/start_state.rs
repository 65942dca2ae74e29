//! Puts records into the state that their first step receives.

use super::output::encode_error_log;
use crate::data::{Batch, BatchBuilder, Cell, Column};
use crate::integration_table::RecordState;
use crate::integration_table::record::inserted_state::{encode_inserted_state, push_restored_record};
use crate::integration_table::record::layout::{ERROR, FALSE_CELL, INSERTED, LOG, TRUE_CELL};

/// Clears `error` and `log`. Saves the inserted state of a record on which steps run for the first time, or else
/// restores it if `start_from` asks for that.
pub(super) fn build_start_state(
    records: &Batch,
    columns: &[Column],
    start_from: RecordState,
    has_steps: bool,
) -> Batch {
    let starts_from_stored = start_from == RecordState::Stored;
    if !has_steps && starts_from_stored && records.rows().all(|row| row.cell(LOG) == Cell::Null) {
        return records.clone();
    }
    let mut output = BatchBuilder::default();
    let mut buffer = BatchBuilder::default();
    let mut cells = Vec::new();
    for row in records.rows() {
        cells.clear();
        cells.extend(row.cells());
        cells[ERROR] = FALSE_CELL;
        cells[LOG] = Cell::Null;
        if cells[INSERTED] == Cell::Null && has_steps {
            push_with_replacements(&cells, &[(INSERTED, encode_inserted_state(&cells, &mut buffer))], &mut output);
        } else if cells[INSERTED] == Cell::Null || starts_from_stored {
            push_with_replacements(&cells, &[], &mut output);
        } else if let Err(message) = push_restored_record(&cells, columns, &mut output) {
            let log = encode_error_log(1, message);
            push_with_replacements(&cells, &[(ERROR, TRUE_CELL), (LOG, Cell::Bytes(&log))], &mut output);
        }
    }
    output.finish()
}

/// Appends a row of `cells`, in which each of `replacements` replaces the cell at its index.
#[inline]
fn push_with_replacements(cells: &[Cell<'_>], replacements: &[(usize, Cell<'_>)], output: &mut BatchBuilder) {
    for (index, cell) in cells.iter().enumerate() {
        let replacement = replacements.iter().find(|(replaced_index, _)| *replaced_index == index);
        output.push_cell(replacement.map_or(*cell, |(_, cell)| *cell));
    }
    output.end_row();
}
