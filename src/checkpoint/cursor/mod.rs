//! A cursor that skips no row, provided that its values come from a clock or a sequence that never decreases.
//!
//! A transaction that is open now may later commit a value below the highest visible one. So the watermark rises to
//! a value only after all transactions that were open when that value was read have ended.

mod clock_limit;
mod scan;
mod source_binding;

use std::cmp::Ordering;
use std::fmt::Display;
use std::time::{Duration, Instant};

use self::clock_limit::ClockLimit;
use self::scan::{ScanResult, Scanner};
pub(super) use self::source_binding::SourceBinding;
use super::data::CheckpointData;
use super::encoded_value::EncodedValue;
use super::pending::PendingCheckpoint;
use super::reset::{MismatchPolicy, ResetCause};
use super::sample::is_uuid;
use super::store::CheckpointStore;
use crate::connector::{Connector, Select, SourceStatus, Table};
use crate::data::{Cell, Column, Condition, DataType, FilterOperator, Value};
use crate::error::{Error, Result};
use crate::schedule::{Period, TimeUnit};

const TRANSACTION_WAIT_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// For a store that lists a transaction only from its first access to a table, which may follow its read of the clock.
const DEFAULT_LOOKBACK: Period = Period { count: 5, unit: TimeUnit::Minutes };
const MIN_FIXED_WIDTH_DIGITS: usize = 8;
const MAX_NAMED_SESSIONS: usize = 5;

/// The column that a cursor follows.
pub struct CursorSource<'a> {
    pub store: &'a dyn Connector,
    /// See `DataStore::get_location`.
    pub location: &'a str,
    /// The table, its filters and the columns that the run reads.
    pub select: &'a Select,
    pub column: &'a Column,
    /// A digest of the filters that `select` was built from.
    pub filter_digest: &'a str,
    /// The definition's `cursorLookback`.
    pub lookback: Option<Period>,
    pub policy: MismatchPolicy,
}

pub struct Cursor {
    column: Column,
    /// The inclusive lower bound of this run's read. None if it reads all rows.
    watermark: Option<Value<'static>>,
    next_watermark: Option<Value<'static>>,
    /// A watermark of format 1 that was ahead of the clock, and that this run replaces: see `has_passed`.
    replaced_watermark: Option<Value<'static>>,
    /// The next run's pending watermark and source binding.
    next_data: CheckpointData,
    /// Whether a saved cursor was found not to apply.
    is_reset: bool,
    warnings: Vec<String>,
}

impl Cursor {
    /// Returns the column `name` if its type is valid for the cursor of a transfer, an action table or an extract.
    pub fn find_column(table: &Table, name: &str) -> Result<Column> {
        let column = table.get_column(name)?;
        // Enums, intervals, arrays and the like are read as text, but are not ordered by it.
        let is_unordered_text = match &column.subtype {
            Some(subtype) => subtype.get_parsed_type_name().is_none_or(|name| !name.ends_with("citext")),
            None => column.native_type.starts_with("enum("),
        };
        let is_valid = match column.data_type {
            DataType::Text { .. } => !is_unordered_text,
            DataType::Date | DataType::Timestamp(_) | DataType::Instant(_) | DataType::Any => true,
            other => other.is_numeric(),
        };
        if !is_valid {
            return Err(Error::invalid_input(format!(
                "The field \"{}\" cannot be a cursor, because values of its type do not increase monotonically. \
                 Use a number, a date, a timestamp or text.",
                column.name
            )));
        }
        Ok(column.clone())
    }

    /// Verifies the saved cursor against the source, and chooses the next watermark. Call it before the run takes its
    /// snapshot, and while the run has no transaction open in the source.
    pub async fn open(checkpoint_store: &CheckpointStore, source: &CursorSource<'_>) -> Result<Self> {
        let CursorSource { store, select, column, .. } = *source;
        let mut saved = checkpoint_store.get_applicable_data()?;
        let mut cursor = Self {
            column: column.clone(),
            watermark: None,
            next_watermark: None,
            replaced_watermark: None,
            next_data: CheckpointData { table_identity: select.table.identity.clone(), ..CheckpointData::default() },
            is_reset: checkpoint_store.has_ignored_cursor(),
            warnings: Vec::new(),
        };
        if saved.table_identity.is_some() && saved.table_identity != select.table.identity {
            saved = CheckpointData::default();
            cursor.is_reset = true;
        }
        let mut status = store.get_source_status(&select.table).await?;
        if let Some(cause) = find_reset_cause(checkpoint_store, source, &saved, &status) {
            match (cause, &source.policy) {
                (ResetCause::AheadOfClock, MismatchPolicy::Fail(mutation)) => {
                    cursor.replaced_watermark = convert_watermark(&saved, column)?;
                    cursor.warnings.push(format!(
                        "The saved cursor was ahead of the source's clock, so earlier runs may have skipped rows. It now \
                         continues from the present. To deliver those rows, call {mutation} with the first skipped value. \
                         That also repeats every delivered row at or above that value."
                    ));
                }
                (cause, policy) => cursor.reset(policy, cause)?,
            }
            saved = CheckpointData::default();
        }

        let default_lookback = store.capabilities().requires_cursor_lookback.then_some(DEFAULT_LOOKBACK);
        let limit = ClockLimit::new(&status, source.lookback.or(default_lookback));
        let ScanResult { watermark, highest_value, binding, reset_cause } =
            Scanner { source, limit }.scan(saved.source.as_ref(), convert_watermark(&saved, column)?).await?;
        if highest_value.as_ref().is_some_and(is_uuid) {
            return Err(Error::failed(format!(
                "The field \"{}\" cannot be a cursor, because it holds UUIDs, which do not increase monotonically.",
                column.name
            )));
        }
        if let Some(cause) = reset_cause {
            cursor.reset(&source.policy, cause)?;
            saved = CheckpointData::default();
        }
        let watermark = if cursor.has_passed_rows() { highest_value.clone() } else { watermark };
        cursor.next_watermark = watermark.clone();
        cursor.watermark = watermark;
        if binding.identity.version.as_ref().is_some_and(|version| version.caches_sequence) {
            status.hidden_writers.get_or_insert("takes the cursor's values from a sequence with CACHE above 1".into());
        }
        cursor.next_data.source = Some(binding);

        if highest_value.as_ref().is_some_and(ends_in_unpadded_number) {
            cursor.warnings.push(format!(
                "The cursor stays, and each run reads more rows, because \"{}\" holds text that ends in a number \
                 without leading zeros, and such text sorts 10 before 9. Use a numeric field.",
                column.name
            ));
            return Ok(cursor);
        }
        saved.pending_watermark.take_if(|(value, _)| limit.is_exceeded_by(&value.0));
        cursor.advance(source, &status, saved, highest_value).await?;
        Ok(cursor)
    }

    /// Raises the next watermark to the saved pending value or to `highest_value`, as far as that is safe.
    async fn advance(
        &mut self,
        source: &CursorSource<'_>,
        status: &SourceStatus,
        saved: CheckpointData,
        highest_value: Option<Value<'static>>,
    ) -> Result<()> {
        let store = source.store;
        let highest_value = highest_value.filter(|value| !self.is_at_or_below_watermark(value));
        let (mut candidate, transaction_ids, first_seen_at) = match (saved.pending_watermark, highest_value) {
            (Some((value, ids)), _) => (value.0, Some(ids), saved.pending_since.unwrap_or(status.clock)),
            (None, Some(value)) if status.hidden_writers.is_some() => (value, None, status.clock),
            (None, Some(value)) => (value, store.list_open_transactions().await?, status.clock),
            (None, None) => return Ok(()),
        };
        if transaction_ids.is_none() || status.hidden_writers.is_some() {
            let Some(lookback) = source.lookback else {
                let cause = status.hidden_writers.as_deref().unwrap_or("is read-only, or its user lacks PROCESS");
                self.warnings.push(format!(
                    "The source {cause}, so rows may still arrive below its highest value. The cursor stays, and each run \
                     reads more rows. Set cursorLookback to more than the longest transaction to let it advance."
                ));
                return Ok(());
            };
            // Such a source lags by an unknown time, so the lookback counts from its newest row and not from its clock.
            candidate = clock_limit::subtract_from_value(&candidate, lookback).unwrap_or(candidate);
        }
        let open_ids = wait_for_transactions(store, transaction_ids.unwrap_or_default()).await?;
        if !open_ids.is_empty() {
            self.warn_of_open_transactions(store, &open_ids).await?;
        }
        // A counter has no time, so the lookback counts from when its value was first seen.
        let lookback = source.lookback.or(store.capabilities().is_paged.then_some(DEFAULT_LOOKBACK));
        let is_within_lookback = lookback.is_some()
            && !clock_limit::is_time(&candidate)
            && clock_limit::subtract_period(status.clock, lookback) < first_seen_at;
        if !open_ids.is_empty() || is_within_lookback {
            self.next_data.pending_watermark = Some((EncodedValue(candidate), open_ids));
            self.next_data.pending_since = Some(first_seen_at);
        } else if !self.is_at_or_below_watermark(&candidate) {
            self.next_watermark = Some(candidate);
        }
        Ok(())
    }

    async fn warn_of_open_transactions(&mut self, store: &dyn Connector, transaction_ids: &[String]) -> Result<()> {
        let mut sessions = store.describe_transactions(transaction_ids).await?;
        sessions.truncate(MAX_NAMED_SESSIONS);
        if !sessions.is_empty() {
            self.warnings.push(format!(
                "The cursor cannot advance, and each run reads more rows, until these transactions in the source \
                 end: {}.",
                sessions.join("; ")
            ));
        }
        Ok(())
    }

    /// Makes this run read all rows, or fails, according to `policy`. `cause` is a clause that follows "because".
    pub fn reset(&mut self, policy: &MismatchPolicy, cause: impl Display) -> Result<()> {
        let warning = policy.apply(cause)?;
        if !self.is_reset {
            self.warnings.push(warning);
        }
        self.watermark = None;
        self.is_reset = true;
        Ok(())
    }

    pub fn is_reset(&self) -> bool {
        self.is_reset
    }

    /// Whether `has_passed` can be true in this run.
    pub fn has_passed_rows(&self) -> bool {
        self.replaced_watermark.is_some()
    }

    /// Whether the row with the cursor cell `cell` is below a watermark that this run lowers. An earlier run may have
    /// delivered it, so it counts as a duplicate, and enters the deduplication set as one.
    pub fn has_passed(&self, cell: Cell<'_>) -> bool {
        self.replaced_watermark
            .as_ref()
            .is_some_and(|watermark| self.decode_value(cell).compare(watermark) == Some(Ordering::Less))
    }

    pub fn add_warning(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    fn is_at_or_below_watermark(&self, value: &Value<'_>) -> bool {
        self.watermark.as_ref().is_some_and(|watermark| value.compare(watermark).is_some_and(Ordering::is_le))
    }

    /// Selects the rows that this run reads. None if it reads all rows.
    pub fn build_condition(&self) -> Option<Condition> {
        let lower_bound = Condition::compare(&self.column, FilterOperator::Gte, self.watermark.clone()?);
        if self.column.nullable {
            return Some(Condition::AnyOf(vec![lower_bound, Condition::is_null(&self.column)]));
        }
        Some(lower_bound)
    }

    /// Decodes a cell of the cursor's column into a value that compares with the watermark.
    pub fn decode_value<'a>(&self, cell: Cell<'a>) -> Value<'a> {
        let value = cell.decode(self.column.data_type);
        self.column.to_comparable(value.clone()).unwrap_or(value)
    }

    /// Whether the next run reads a row that has the cursor value `value`.
    pub(super) fn will_read_again(&self, value: &Value<'_>) -> bool {
        self.next_watermark.as_ref().is_none_or(|watermark| value.compare(watermark) != Some(Ordering::Less))
    }

    /// Lowers the next watermark, so that the next run reads the row with the cursor cell `cell` again.
    pub fn cap_next_watermark(&mut self, cell: Cell<'_>) {
        let value = self.decode_value(cell);
        let Some(next_watermark) = self.next_watermark.as_ref().filter(|_| !value.is_null()) else { return };
        match value.compare(next_watermark) {
            Some(Ordering::Less) => self.next_watermark = Some(value.into_owned()),
            Some(_) => {}
            None => self.next_watermark = self.watermark.clone(),
        }
    }

    pub fn save_to(&self, checkpoint: &mut PendingCheckpoint) {
        let data = &mut checkpoint.data;
        data.watermark =
            self.next_watermark.clone().filter(|value| !matches!(value, Value::Invalid(_))).map(EncodedValue);
        data.pending_watermark = self.next_data.pending_watermark.clone();
        data.pending_since = self.next_data.pending_since;
        data.table_identity = self.next_data.table_identity.clone();
        data.source = self.next_data.source.clone();
    }
}

fn convert_watermark(saved: &CheckpointData, column: &Column) -> Result<Option<Value<'static>>> {
    saved.get_watermark().map(|watermark| column.to_comparable(watermark)).transpose().map_err(|error| {
        Error::failed(format!(
            "The saved cursor {error}, so it is not valid for the field \"{}\". Set it again with setTransferCursor or \
             setExtractCursor.",
            column.name
        ))
    })
}

/// Whether the next value may have more digits, and so be lower as text. Long numbers, such as times, keep their width.
fn ends_in_unpadded_number(value: &Value<'_>) -> bool {
    let Value::Text(text) = value else { return false };
    let digits = &text[text.trim_end_matches(|character: char| character.is_ascii_digit()).len()..];
    (1..MIN_FIXED_WIDTH_DIGITS).contains(&digits.len()) && !digits.starts_with('0') && !clock_limit::is_time(value)
}

/// The causes that do not depend on the source's rows.
fn find_reset_cause(
    checkpoint_store: &CheckpointStore,
    source: &CursorSource<'_>,
    saved: &CheckpointData,
    status: &SourceStatus,
) -> Option<ResetCause> {
    if checkpoint_store.has_outdated_cursor() {
        return Some(ResetCause::DefinitionChanged);
    }
    if let Some(binding) = &saved.source {
        let table = source.select.table.name.to_string();
        let field = source.column.name.clone();
        return (binding.identity.name != table || binding.cursor_field != field).then(|| {
            ResetCause::OtherCursorField {
                saved_field: binding.cursor_field.clone(),
                saved_table: binding.identity.name.clone(),
                field,
                table,
            }
        });
    }
    if checkpoint_store.is_set_by_user() {
        return None;
    }
    // A watermark of format 1 was not limited by the clock. One that is only ahead by a UTC offset has skipped no row,
    // and a run that cannot compare rows must keep it.
    let limit = match source.policy {
        MismatchPolicy::CompareAll => ClockLimit::new(status, None),
        MismatchPolicy::Fail(_) => ClockLimit::for_any_zone(status),
    };
    saved.get_watermark().is_some_and(|watermark| limit.is_exceeded_by(&watermark)).then_some(ResetCause::AheadOfClock)
}

/// Returns those of `transaction_ids` that are still open after `TRANSACTION_WAIT_TIMEOUT`.
async fn wait_for_transactions(store: &dyn Connector, mut transaction_ids: Vec<String>) -> Result<Vec<String>> {
    let deadline = Instant::now() + TRANSACTION_WAIT_TIMEOUT;
    while !transaction_ids.is_empty() && Instant::now() < deadline {
        let Some(open_ids) = store.list_open_transactions().await? else { break };
        transaction_ids.retain(|id| open_ids.contains(id));
        if !transaction_ids.is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    Ok(transaction_ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_text_whose_order_differs_from_its_number() {
        for (text, expected) in [("INV-9", true), ("INV-009", false), ("2020-01-10", false), ("20200110", false)] {
            assert_eq!(ends_in_unpadded_number(&Value::text(text)), expected, "{text}");
        }
    }
}
