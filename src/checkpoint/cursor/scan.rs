//! Reads a cursor's table before a run, in one snapshot: whether the saved cursor still applies, the highest value
//! that the watermark may rise to, and the binding for the next run.

use std::cmp::Ordering;

use futures::TryStreamExt;

use super::CursorSource;
use super::clock_limit::ClockLimit;
use super::source_binding::{SourceBinding, SourceState, SourceTable};
use crate::checkpoint::binding::TableIdentity;
use crate::checkpoint::reset::{MismatchPolicy, ResetCause};
use crate::checkpoint::sample::{RowSample, SampledRow};
use crate::connector::{Reader, Select};
use crate::data::{Cell, Condition, DataType, FilterOperator, Value};
use crate::error::Result;

pub(super) struct Scanner<'a> {
    pub source: &'a CursorSource<'a>,
    pub limit: ClockLimit,
}

pub(super) struct ScanResult {
    /// None if the run must read all rows.
    pub watermark: Option<Value<'static>>,
    /// Of the values within the clock limit.
    pub highest_value: Option<Value<'static>>,
    pub binding: SourceBinding,
    pub reset_cause: Option<ResetCause>,
}

impl ScanResult {
    fn reset_watermark(&mut self, cause: ResetCause) {
        self.watermark = None;
        self.reset_cause = Some(cause);
    }

    fn reset_for_source(&mut self, state: SourceState) {
        let table = self.binding.identity.name.clone();
        self.reset_watermark(match state {
            SourceState::Replaced => ResetCause::SourceReplaced { table, field: self.binding.cursor_field.clone() },
            _ => ResetCause::SourceChanged { table },
        });
    }
}

fn get_first_cursor_value(rows: &[SampledRow]) -> Option<Value<'static>> {
    rows.iter().find_map(|row| row.cursor.clone()).map(|value| value.0)
}

impl Scanner<'_> {
    pub async fn scan(&self, saved: Option<&SourceBinding>, watermark: Option<Value<'static>>) -> Result<ScanResult> {
        let CursorSource { store, location, select, column, .. } = *self.source;
        let binding = SourceBinding {
            identity: TableIdentity::read(store, location, &select.table, Some(column)).await?,
            cursor_field: column.name.clone(),
            filter_digest: self.source.filter_digest.into(),
            newest: RowSample::default(),
            older: RowSample::default(),
            has_reached_cursor: false,
        };
        let mut result = ScanResult { watermark, highest_value: None, binding, reset_cause: None };
        let mut reader = store.begin_locked_read(&[&select.table]).await?;
        let outcome = if store.capabilities().supports_queries && column.data_type != DataType::Any {
            self.scan_ordered(&mut *reader, saved, &mut result).await
        } else {
            self.scan_all_values(&mut *reader, saved, &mut result).await
        };
        reader.close().await;
        outcome.map(|()| result)
    }

    /// For a typed column, which the database sorts.
    async fn scan_ordered(
        &self,
        reader: &mut dyn Reader,
        saved: Option<&SourceBinding>,
        result: &mut ScanResult,
    ) -> Result<()> {
        let CursorSource { select, column, filter_digest, .. } = *self.source;
        let identity = result.binding.identity.clone();
        let table = SourceTable::new(select, column, &identity, filter_digest)?;
        let mut previous = None;
        if let Some(saved) = saved {
            let (state, row_states) = table.verify(reader, saved, result.watermark.as_ref()).await?;
            match (state, &self.source.policy) {
                (SourceState::Same, _) | (SourceState::Changed, MismatchPolicy::Fail(_)) => {
                    previous = Some((saved, row_states));
                }
                _ => result.reset_for_source(state),
            }
        }
        // Without a previous sample, rows below the watermark are sampled too.
        let lower_bound = result.watermark.clone().filter(|_| previous.is_some());
        let highest_rows = self.read_highest_within_limit(reader, &table, lower_bound).await?;
        result.highest_value = get_first_cursor_value(&highest_rows);
        let previous = previous.as_ref().map(|(saved, row_states)| (*saved, &row_states[..]));
        (result.binding.newest, result.binding.older) = table.read_samples(reader, &highest_rows, previous).await?;
        Ok(())
    }

    /// The rows with the highest cursor values that the clock limit allows, in descending order.
    async fn read_highest_within_limit(
        &self,
        reader: &mut dyn Reader,
        table: &SourceTable<'_>,
        lower_bound: Option<Value<'static>>,
    ) -> Result<Vec<SampledRow>> {
        let column = self.source.column;
        let build_bounds = |upper_bound: Option<Value<'static>>| {
            let lower = lower_bound.clone().map(|value| Condition::compare(column, FilterOperator::Gte, value));
            let upper = upper_bound.map(|value| Condition::compare(column, FilterOperator::Lte, value));
            lower.into_iter().chain(upper).collect()
        };
        let mut rows = table.read_highest(reader, build_bounds(self.limit.get_bound(column))).await?;
        // Only its values show that a text column holds times.
        if let Some(value @ Value::Text(_)) = get_first_cursor_value(&rows)
            && self.limit.is_exceeded_by(&value)
        {
            rows = table.read_highest(reader, build_bounds(Some(self.limit.get_text_bound(&value)))).await?;
        }
        rows.retain(|row| row.cursor.as_ref().is_some_and(|value| !self.limit.is_exceeded_by(&value.0)));
        let values: Vec<_> = rows.iter().filter_map(|row| row.cursor.as_ref()).map(|value| &value.0).collect();
        let future_count = self.limit.count_future_epoch_values(&values);
        rows.drain(..future_count);
        Ok(rows)
    }

    /// For files and untyped columns. Files are routinely replaced, so only their values are checked.
    async fn scan_all_values(
        &self,
        reader: &mut dyn Reader,
        saved: Option<&SourceBinding>,
        result: &mut ScanResult,
    ) -> Result<()> {
        let CursorSource { store, select, column, .. } = *self.source;
        let columns = [column.clone()].into_iter().chain(select.table.line_column.clone()).collect();
        let select = Select { includes_malformed_rows: true, ..Select::new(&select.table, columns) }
            .filter(select.conditions.clone())
            .with_watermark(column, result.watermark.clone());
        let mut has_values = false;
        let mut has_reached_watermark = false;
        let mut is_ordered = true;
        // The watermark or, without one, the first value.
        let mut reference_value = result.watermark.clone();
        let mut batches = reader.select(&select).await?;
        while let Some(batch) = batches.try_next().await? {
            for row in batch.rows() {
                let value = row.cell(0).decode(column.data_type);
                // Every run reads a malformed line, so it does not affect the cursor.
                let is_malformed = matches!(row.cells().nth(1), Some(Cell::Invalid(_)));
                if value.is_null() || is_malformed {
                    continue;
                }
                let value = column.to_comparable(value.clone()).unwrap_or(value);
                let order = value.compare(reference_value.get_or_insert_with(|| value.clone().into_owned()));
                has_values = true;
                is_ordered &= order.is_some();
                has_reached_watermark |= order != Some(Ordering::Less);
                let is_highest = result
                    .highest_value
                    .as_ref()
                    .is_none_or(|highest| value.compare(highest) == Some(Ordering::Greater));
                if is_highest && !self.limit.is_exceeded_by(&value) {
                    result.highest_value = Some(value.into_owned());
                }
            }
        }
        result.binding.has_reached_cursor =
            has_reached_watermark || saved.is_some_and(|saved| saved.has_reached_cursor);
        if let Some(saved) = saved.filter(|_| result.watermark.is_some()) {
            let has_same_filters = saved.filter_digest == result.binding.filter_digest;
            let has_restarted = saved.has_reached_cursor && has_same_filters && has_values && !has_reached_watermark;
            if has_restarted || result.binding.identity.has_new_storage(&saved.identity) {
                result.reset_for_source(SourceState::Replaced);
            }
        }
        // Values of different types have no order, so a watermark would exclude some of them permanently.
        if !is_ordered {
            result.highest_value = None;
            if result.watermark.is_some() && !store.capabilities().supports_queries {
                result.reset_watermark(ResetCause::UnorderedValues { field: column.name.clone() });
            }
        }
        Ok(())
    }
}
