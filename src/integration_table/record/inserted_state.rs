//! The inserted state of a record: its payload and the fields that callers, transfers or another table's step wrote,
//! before its own steps ran. Reruns and updates start from it, so that they store what an insert would.
//!
//! The `INSERTED` cell holds that state as a nested row. Null means that the stored fields are the inserted ones.

use async_graphql::Enum;
use serde::{Deserialize, Serialize};

use super::declared_values::{DeclaredValues, FieldConversionError};
use super::layout::{Cells, FALSE_CELL, FIRST_FIELD, INSERTED, PAYLOAD, TRUE_CELL, UNDECLARED, UPDATE_TS};
use super::undeclared::{encode_undeclared_fields, list_undeclared_names, parse_undeclared_fields};
use crate::data::{BatchBuilder, Cell, Column, DataType, Row, Value};

/// The state of a record that steps start from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RecordState {
    /// The payload and the fields that callers or transfers wrote, without anything that the table's steps wrote.
    Inserted,
    /// The stored record, with `error` and `log` cleared.
    #[default]
    Stored,
}

/// The nested row is a stored format. It has these cells in this order, without trailing nulls.
struct InsertedState<'a> {
    /// The payload is not copied, since it never changes. False if there was none, or a step created it.
    has_payload: bool,
    /// For a derived record: a byte for each declared field, which is 1 if the deriving step wrote that field last.
    step_mask: Cell<'a>,
    undeclared: Cell<'a>,
    fields: Cells<'a>,
}

impl<'a> InsertedState<'a> {
    fn from_record(record: &[Cell<'a>]) -> Self {
        match record[INSERTED] {
            Cell::Bytes(encoded) => Self::decode(encoded, record.len() - FIRST_FIELD),
            _ => Self {
                has_payload: matches!(record[PAYLOAD], Cell::Bytes(_)),
                step_mask: Cell::Null,
                undeclared: record[UNDECLARED],
                fields: record[FIRST_FIELD..].iter().copied().collect(),
            },
        }
    }

    fn decode(encoded: &'a [u8], field_count: usize) -> Self {
        let mut cells = Row::new(encoded).cells();
        let mut next_cell = || cells.next().unwrap_or(Cell::Null);
        Self {
            has_payload: next_cell() == TRUE_CELL,
            step_mask: next_cell(),
            undeclared: next_cell(),
            fields: (0..field_count).map(|_| next_cell()).collect(),
        }
    }

    fn encode<'b>(&self, buffer: &'b mut BatchBuilder) -> Cell<'b> {
        buffer.clear();
        buffer.push_cell(if self.has_payload { TRUE_CELL } else { FALSE_CELL });
        let mut pending_null_count = 0;
        for cell in [&self.step_mask, &self.undeclared].into_iter().chain(&self.fields) {
            if matches!(cell, Cell::Null | Cell::Absent) {
                pending_null_count += 1;
                continue;
            }
            for _ in 0..std::mem::take(&mut pending_null_count) {
                buffer.push_cell(Cell::Null);
            }
            buffer.push_cell(*cell);
        }
        Cell::Bytes(buffer.end_row().bytes())
    }
}

/// Returns the `INSERTED` cell of a record whose stored fields are the inserted ones.
pub fn encode_inserted_state<'b>(record: &[Cell<'_>], buffer: &'b mut BatchBuilder) -> Cell<'b> {
    InsertedState::from_record(record).encode(buffer)
}

/// Returns the `INSERTED` cell of a derived record, in which the fields that the step does not write are absent.
pub fn encode_derived_state<'b>(record: &[Cell<'_>], buffer: &'b mut BatchBuilder) -> Cell<'b> {
    let step_mask: Vec<_> = record[FIRST_FIELD..].iter().map(|cell| u8::from(*cell != Cell::Absent)).collect();
    let mut state = InsertedState::from_record(record);
    state.step_mask = Cell::Bytes(&step_mask);
    state.encode(buffer)
}

/// Returns the inserted value of each of `fields`, or None if those are the stored values. A value that was inserted
/// before its field was declared is absent.
pub fn read_inserted_fields<'a>(inserted: Cell<'a>, fields: &[Column]) -> Option<Cells<'a>> {
    let Cell::Bytes(encoded) = inserted else { return None };
    let mut state = InsertedState::decode(encoded, fields.len());
    for name in list_undeclared_names(state.undeclared) {
        if let Some(index) = fields.iter().position(|field| field.name == name) {
            state.fields[index] = Cell::Absent;
        }
    }
    Some(state.fields)
}

/// Appends `record` in its inserted state. Appends nothing and returns a message if an inserted value does not fit a
/// field that has been declared since.
pub fn push_restored_record(record: &[Cell<'_>], columns: &[Column], output: &mut BatchBuilder) -> Result<(), String> {
    let state = InsertedState::from_record(record);
    let field_columns = &columns[FIRST_FIELD..];
    let describe_error = |FieldConversionError { field_index, cause }| {
        let name = &field_columns[field_index].name;
        format!("The inserted value of \"{name}\" {cause}, so the steps did not run. Rerun with startFrom: STORED.")
    };
    let declared_values = DeclaredValues::extract(state.undeclared, field_columns).map_err(describe_error)?;
    let mut fields: Cells = state.fields.iter().copied().collect();
    let undeclared = declared_values.as_ref().map_or(state.undeclared, |values| values.move_into(&mut fields));
    for (index, cell) in record[..FIRST_FIELD].iter().chain(&fields).enumerate() {
        output.push_cell(match index {
            PAYLOAD if !state.has_payload => Cell::Null,
            UNDECLARED => undeclared,
            _ => *cell,
        });
    }
    output.end_row();
    Ok(())
}

/// Applies the writes of a transfer, or of a step that derives records, to stored records.
pub struct RecordUpdater {
    pub columns: Vec<Column>,
    /// A step replaces everything that it wrote before. A transfer sets only the fields that it provides.
    pub is_by_step: bool,
    /// If steps run next, they compute the stored fields from the inserted state, so only that state changes here.
    pub has_steps: bool,
    pub update_ts: Value<'static>,
}

impl RecordUpdater {
    /// `changes` has the layout of a record, and is absent where nothing is written. A stored payload is kept.
    pub fn apply_changes<'b>(&self, stored: Row<'_>, changes: &[Cell<'_>], buffer: &'b mut BatchBuilder) -> Row<'b> {
        let mut record: Cells = stored.cells().collect();
        let mut state = InsertedState::from_record(&record);
        let mut step_mask = if let Cell::Bytes(mask) = state.step_mask { Some(mask.to_vec()) } else { None };
        let mut inserted_undeclared = parse_undeclared_fields(state.undeclared);
        let mut stored_undeclared = parse_undeclared_fields(record[UNDECLARED]);
        let previous_undeclared = stored_undeclared.clone();

        if let Some(mask) = &mut step_mask {
            mask.resize(state.fields.len(), 0);
            // Transfers write only declared fields, so the step wrote all undeclared ones.
            if self.is_by_step {
                stored_undeclared.retain(|name, _| !inserted_undeclared.contains_key(name));
                inserted_undeclared.clear();
            }
        }
        for (name, value) in parse_undeclared_fields(changes[UNDECLARED]) {
            stored_undeclared.insert(name.clone(), value.clone());
            inserted_undeclared.insert(name, value);
        }
        for (index, change) in changes[FIRST_FIELD..].iter().enumerate() {
            let is_written = *change != Cell::Absent;
            let is_stale = self.is_by_step && step_mask.as_ref().is_some_and(|mask| mask[index] == 1);
            if !is_written && !is_stale {
                continue;
            }
            state.fields[index] = if is_written { *change } else { Cell::Null };
            inserted_undeclared.shift_remove(&self.columns[FIRST_FIELD + index].name);
            if let Some(mask) = &mut step_mask {
                mask[index] = u8::from(is_written && self.is_by_step);
            }
            if !self.has_steps {
                record[FIRST_FIELD + index] = state.fields[index];
            }
        }
        if let Cell::Bytes(_) = changes[PAYLOAD] {
            state.has_payload = true;
            if record[PAYLOAD] == Cell::Null {
                record[PAYLOAD] = changes[PAYLOAD];
            }
        }

        let has_new_undeclared = !self.has_steps && stored_undeclared != previous_undeclared;
        let is_changed = has_new_undeclared || !stored.cells().eq(record.iter().copied());
        let inserted_json = encode_undeclared_fields(&inserted_undeclared);
        let stored_json = encode_undeclared_fields(&stored_undeclared);
        let state = InsertedState {
            has_payload: state.has_payload,
            step_mask: step_mask.as_deref().map_or(Cell::Null, Cell::Bytes),
            undeclared: inserted_json.as_deref().map_or(Cell::Null, Cell::Bytes),
            fields: state.fields.iter().copied().collect(),
        };
        let mut state_buffer = BatchBuilder::default();
        buffer.clear();
        for (index, cell) in record.iter().enumerate() {
            match index {
                UPDATE_TS if is_changed => buffer.push_value(&self.update_ts, DataType::INSTANT),
                UNDECLARED if has_new_undeclared => {
                    buffer.push_cell(stored_json.as_deref().map_or(Cell::Null, Cell::Bytes));
                }
                INSERTED => buffer.push_cell(state.encode(&mut state_buffer)),
                _ => buffer.push_cell(*cell),
            }
        }
        buffer.end_row()
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;

    #[test]
    fn the_inserted_state_keeps_its_bytes() {
        let mut record = [Cell::Null; FIRST_FIELD + 2];
        record[PAYLOAD] = Cell::Bytes(b"{}");
        record[FIRST_FIELD] = Cell::Bytes(b"a");
        record[FIRST_FIELD + 1] = Cell::Absent;
        let expected = b"\0\x04\0\0\0\x01\x01\0\0\0\x02\x01\0\xff\xff\xff\xff\0\0\0\x01a";
        assert_eq!(encode_derived_state(&record, &mut BatchBuilder::default()), Cell::Bytes(expected));
    }
}
