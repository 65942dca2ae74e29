//! Verifies that the rows below a cursor are still the ones that it has passed.
//!
//! Values only increase, so a table that still has the newest row of the last run, unchanged, is the same table or a copy
//! of it. Only when that row has changed does the check need more than one lookup.

use serde::{Deserialize, Serialize};

use crate::checkpoint::binding::TableIdentity;
use crate::checkpoint::sample::{RowSample, RowState, SampledRow, Sampler};
use crate::connector::{OrderBy, Reader, Select};
use crate::data::{Column, Condition, DataType, FilterOperator, Value};
use crate::error::Result;

const NEWEST_ROW_COUNT: usize = 8;
const OLDER_ROW_COUNT: u64 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::checkpoint) struct SourceBinding {
    pub identity: TableIdentity,
    pub cursor_field: String,
    /// Other filters may admit rows below the cursor that no run has seen.
    pub filter_digest: String,
    /// The rows with the highest cursor values, in descending order.
    pub newest: RowSample,
    /// Any rows below those.
    pub older: RowSample,
    /// For sources without samples: whether a row had reached the cursor.
    pub has_reached_cursor: bool,
}

/// How the rows below the watermark compare with those that the last run saw.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SourceState {
    Same,
    /// No row below the cursor is new, as far as the samples show, but one may have changed.
    Changed,
    Replaced,
}

/// The table that a cursor follows, in one snapshot.
pub(super) struct SourceTable<'a> {
    pub select: &'a Select,
    pub column: &'a Column,
    pub identity: &'a TableIdentity,
    pub filter_digest: &'a str,
    sampler: Sampler<'a>,
}

impl<'a> SourceTable<'a> {
    /// Samples only the columns that the run reads, since a role may lack the privilege for others.
    pub fn new(
        select: &'a Select,
        column: &'a Column,
        identity: &'a TableIdentity,
        filter_digest: &'a str,
    ) -> Result<Self> {
        let mut key = select.table.get_key_columns()?;
        if key.is_empty() || key.iter().any(|part| select.columns.iter().all(|column| column.name != part.name)) {
            key = vec![column.clone()];
        }
        let sampler = Sampler::new(&select.table, key, &select.columns).with_cursor(column);
        Ok(Self { select, column, identity, filter_digest, sampler })
    }

    /// The keys and cursor values of the highest rows within the filters and `bounds`, in descending order.
    pub async fn read_highest(&self, reader: &mut dyn Reader, bounds: Vec<Condition>) -> Result<Vec<SampledRow>> {
        let keys = Sampler::new(&self.select.table, self.sampler.key.clone(), &[]).with_cursor(self.column);
        let not_null =
            Condition::Compare { column: self.column.clone(), operator: FilterOperator::IsNotNull, values: Vec::new() };
        let mut select = keys.build_select().filter(self.select.conditions.clone()).filter(bounds).filter([not_null]);
        // `NULLS LAST` would keep the sort from using an index.
        for column in select.table.columns.iter_mut().filter(|column| column.name == self.column.name) {
            column.nullable = false;
        }
        select.order.push(OrderBy { name: self.column.name.clone(), descending: true });
        select.limit = Some(NEWEST_ROW_COUNT as u64);
        keys.read_rows(reader, &select).await
    }

    /// Also returns the states of the rows of `saved.newest`.
    pub async fn verify(
        &self,
        reader: &mut dyn Reader,
        saved: &SourceBinding,
        watermark: Option<&Value<'static>>,
    ) -> Result<(SourceState, Vec<RowState>)> {
        let states = self.sampler.compare(reader, &saved.newest).await?;
        // Equal counters alone do not show that another database is a copy.
        let has_no_evidence = self.sampler.fields.is_empty() && !self.has_separate_key() && !states.is_empty();
        let is_unverifiable = has_no_evidence && !self.identity.has_same_address(&saved.identity);
        let state = if is_unverifiable || self.has_sequence_below(saved, watermark) {
            SourceState::Replaced
        } else if states.first() != Some(&RowState::Intact) {
            self.verify_changed(reader, saved, &states, watermark).await?
        } else if self.identity.has_new_storage(&saved.identity) {
            SourceState::Changed
        } else {
            SourceState::Same
        };
        // A new view definition, policy or partition may show rows below the cursor, as a wider filter does.
        let is_redefined = state == SourceState::Same && !self.identity.has_same_definition(&saved.identity);
        Ok((if is_redefined { SourceState::Changed } else { state }, states))
    }

    /// Whether the column's sequence has been used since the last run, for values that the cursor has passed.
    fn has_sequence_below(&self, saved: &SourceBinding, watermark: Option<&Value<'static>>) -> bool {
        let get_value = |identity: &TableIdentity| identity.version.as_ref()?.sequence_value;
        let Some(current) = get_value(self.identity).filter(|value| Some(*value) != get_value(&saved.identity)) else {
            return false;
        };
        let newest_value = saved.newest.rows.first().and_then(|row| row.cursor.as_ref()).map(|value| &value.0);
        let is_above = |value: &Value<'_>| value.compare(&Value::Int(current)).is_some_and(|order| order.is_gt());
        watermark.is_some_and(is_above) && newest_value.is_some_and(is_above)
    }

    /// Whether the sample's key has a column other than the cursor's.
    fn has_separate_key(&self) -> bool {
        self.sampler.key.iter().any(|part| part.name != self.column.name)
    }

    /// For a table whose newest row was updated, deleted or replaced.
    async fn verify_changed(
        &self,
        reader: &mut dyn Reader,
        saved: &SourceBinding,
        states: &[RowState],
        watermark: Option<&Value<'static>>,
    ) -> Result<SourceState> {
        let is_clock = matches!(self.column.data_type, DataType::Date | DataType::Timestamp(_) | DataType::Instant(_));
        let has_new_storage = self.identity.has_new_storage(&saved.identity);
        let has_same_version = !has_new_storage && self.identity.has_same_version(&saved.identity);
        let is_same_storage = has_same_version && self.identity.has_exact_version();
        let is_row_id = self.identity.reuses_keys() && self.column.has_default && !self.has_separate_key();
        let may_reuse_values = has_new_storage || (is_row_id && !is_clock);
        // The less exact the table's version, the more of a row must be equal.
        let verified_index = states.iter().position(|state| match state {
            RowState::Intact => true,
            RowState::Recognized => has_same_version,
            RowState::Edited => is_same_storage,
            _ => false,
        });
        let changed = &states[..verified_index.unwrap_or(states.len())];
        let has_updates = states.contains(&RowState::Advanced);
        // Rows such as (id, status) cannot be recognized, so the only evidence is that the store generates the values.
        let is_generated = is_clock || self.column.has_default;
        let is_bulk_update = is_same_storage && is_generated && !saved.newest.has_distinctive_fields();
        let has_other_rows = changed.iter().any(|state| state.may_be_other_row());
        let has_edits = changed.iter().any(|state| state.is_edit());
        let is_replaced = match verified_index {
            Some(_) => has_other_rows && may_reuse_values,
            None => (has_other_rows || has_edits) && (may_reuse_values || !(has_updates || is_bulk_update)),
        };
        if is_replaced {
            return Ok(SourceState::Replaced);
        }
        // A missing row is a delete, unless the table may have been restored without a change of its version.
        let has_plain_changes = states.iter().all(|state| *state == RowState::Advanced)
            || (states.contains(&RowState::Intact) && (is_same_storage || !changed.contains(&RowState::Missing)));
        let state_if_same_table =
            if has_plain_changes && !has_new_storage { SourceState::Same } else { SourceState::Changed };
        let is_continued = verified_index.is_some() || (is_same_storage && (has_updates || has_other_rows));
        let Some(watermark) = watermark.filter(|_| may_reuse_values || !is_continued) else {
            return Ok(state_if_same_table);
        };

        let mut bounds = vec![Condition::compare(self.column, FilterOperator::Lt, watermark.clone())];
        let verified_value = verified_index.and_then(|index| saved.newest.rows[index].cursor.clone());
        bounds.extend(verified_value.map(|value| Condition::compare(self.column, FilterOperator::Gt, value.0)));
        let is_known = |row: &SampledRow| {
            saved.newest.rows.iter().any(|known| known.cursor == row.cursor && known.get_key() == row.get_key())
        };
        let rows_below = self.read_highest(reader, bounds).await?;
        // A table that is emptied after each run, as a log or a queue is, has nothing to compare.
        if rows_below.is_empty() && verified_index.is_none() && self.identity.has_same_address(&saved.identity) {
            return Ok(SourceState::Same);
        }
        if rows_below.iter().all(is_known) {
            return Ok(state_if_same_table);
        }
        let has_same_filters = saved.filter_digest == self.filter_digest;
        if verified_index.is_some() || states.is_empty() {
            return Ok(if has_same_filters || has_new_storage { SourceState::Replaced } else { SourceState::Changed });
        }
        // All sampled rows are gone or updated, so only older rows can show that this is the same table.
        let older_states = self.sampler.compare(reader, &saved.older).await?;
        let is_same_table = match (has_updates, may_reuse_values) {
            (true, false) => older_states.iter().any(|state| *state <= RowState::Recognized),
            (true, true) => older_states.contains(&RowState::Intact),
            (false, false) => older_states.iter().any(|state| matches!(state, RowState::Intact | RowState::Recognized)),
            (false, true) => false,
        };
        Ok(if is_same_table { state_if_same_table } else { SourceState::Replaced })
    }

    /// Samples the rows of `highest`, then the rows of the last sample that are intact.
    pub async fn read_samples(
        &self,
        reader: &mut dyn Reader,
        highest: &[SampledRow],
        previous: Option<(&SourceBinding, &[RowState])>,
    ) -> Result<(RowSample, RowSample)> {
        let mut keys: Vec<_> = highest.iter().map(SampledRow::get_key).collect();
        if let Some((saved, states)) = previous {
            let get_highest_value = |rows: &[SampledRow]| rows.first().map(|row| row.cursor.clone());
            let is_idle = states.iter().all(|state| *state == RowState::Intact)
                && get_highest_value(highest) == get_highest_value(&saved.newest.rows);
            if is_idle && self.sampler.has_same_fields(&saved.newest) {
                return Ok((saved.newest.clone(), saved.older.clone()));
            }
            let kept = saved
                .newest
                .rows
                .iter()
                .zip(states)
                .filter(|(_, state)| !matches!(state, RowState::Advanced | RowState::Missing));
            keys.extend(kept.map(|(row, _)| row.get_key()));
        }
        let mut newest = self.sampler.read_keys(reader, &keys).await?;
        newest.truncate(NEWEST_ROW_COUNT);
        let older = self.sampler.read_first(reader, OLDER_ROW_COUNT).await?;
        Ok((self.sampler.build_sample(newest), self.sampler.build_sample(older)))
    }
}
