//! Builds the records that result from one step.
//!
//! A step returns the cells that it would change. They are applied only if all are valid, so a step that fails leaves
//! none of its writes.

use crate::data::{Batch, BatchBuilder, Cell, Column, Row};
use crate::integration_table::record::layout::{self, ERROR, LOG, TRUE_CELL};
use crate::integration_table::record::validation::{overlay_changes, validate_changes};
use crate::script::{LogEntry, LogEntryKind};

pub(super) struct StepOutput<'a> {
    columns: &'a [Column],
    step_number: i32,
    records: BatchBuilder,
    /// The log of the current record, as a JSON array. Reused to avoid allocations.
    log: Vec<u8>,
}

impl<'a> StepOutput<'a> {
    pub fn new(columns: &'a [Column], step_number: i32) -> Self {
        Self { columns, step_number, records: BatchBuilder::default(), log: Vec::new() }
    }

    /// Appends `record` with `changes` applied, or with their error logged. A record that failed in an earlier step is
    /// appended unchanged. `new_log` is a non-empty JSON array of the step's log entries.
    pub fn push_record(&mut self, record: Row<'_>, changes: Result<Row<'_>, String>, new_log: Option<&[u8]>) {
        if layout::has_error(record) {
            self.records.push_row(record);
            return;
        }
        let result =
            changes.and_then(|changes| validate_changes(self.columns, Some(record), changes).map(|()| changes));
        let (changes, error_log) = match result {
            Ok(changes) => (changes, None),
            Err(message) => (Row::new(&[]), Some(encode_error_log(self.step_number, message))),
        };
        let earlier_log = if let Cell::Bytes(log) = record.cell(LOG) { Some(log) } else { None };
        self.log.clear();
        for entries in [earlier_log, new_log, error_log.as_deref()].into_iter().flatten() {
            append_json_array(&mut self.log, entries);
        }
        for (index, cell) in overlay_changes(record, changes).enumerate() {
            self.records.push_cell(match index {
                ERROR if error_log.is_some() => TRUE_CELL,
                LOG if !self.log.is_empty() => Cell::Bytes(&self.log),
                _ => cell,
            });
        }
        self.records.end_row();
    }

    pub fn finish(mut self) -> Batch {
        self.records.finish()
    }
}

/// Returns a JSON array with one `LogEntry`.
pub(super) fn encode_error_log(step_number: i32, message: String) -> Vec<u8> {
    let entry = LogEntry { kind: LogEntryKind::Error, step: step_number, message, field: None };
    serde_json::to_vec(&[entry]).expect("a log entry can be serialized")
}

/// Concatenates non-empty JSON arrays without parsing them. `output` is such an array, or has no bytes.
fn append_json_array(output: &mut Vec<u8>, array: &[u8]) {
    let has_items = output.pop().is_some();
    output.push(if has_items { b',' } else { b'[' });
    output.extend_from_slice(&array[1..]);
}
