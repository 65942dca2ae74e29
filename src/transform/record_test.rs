//! Tests steps on a few records, within one request.

use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashMap;
use futures::TryStreamExt;

use super::context::require_existing_ids;
use crate::connector::{OrderBy, Select};
use crate::error::{Error, Result};
use crate::integration_table::record::layout::get_record_id;
use crate::integration_table::{Record, RecordSet, RecordStore, StepPipeline, TableDefinition};
use crate::limits::{MAX_PAGE_SIZE, MAX_TEST_RESULT_BYTES};
use crate::operator::Spool;

/// The records to test.
pub enum RecordSelection {
    /// The record with the lowest id.
    First,
    /// The record with the highest id.
    Last,
    /// Results are in this order.
    Ids(Vec<i64>),
}

#[derive(Clone)]
pub struct RecordTestResult {
    pub before: Arc<Record>,
    pub after: Arc<Record>,
}

pub(super) async fn test_records(
    store: &RecordStore,
    table: &TableDefinition,
    selection: RecordSelection,
    pipeline: Arc<dyn StepPipeline>,
) -> Result<Vec<RecordTestResult>> {
    let mut selected = read_selection(store.get_records_without_statistics(table), &selection).await?;
    let result_ids = match selection {
        RecordSelection::Ids(ids) => {
            require_existing_ids(table, &ids, &selected.ids)?;
            ids
        }
        _ if selected.ids.is_empty() => {
            return Err(Error::NotFound(format!("The table \"{}\" has no records to test.", table.name)));
        }
        _ => selected.ids,
    };

    let mut results_by_id = HashMap::default();
    let mut byte_count = selected.byte_count;
    let mut transformed = pipeline.transform_records(selected.rows.stream()?);
    while let Some(batch) = transformed.try_next().await? {
        byte_count += batch.after.bytes().len();
        if byte_count > MAX_TEST_RESULT_BYTES {
            return Err(build_size_error());
        }
        for (before, after) in batch.before.rows().zip(batch.after.rows()) {
            let before = Arc::new(Record::from_row(before, &table.settings.fields)?);
            let after = Arc::new(Record::from_row(after, &table.settings.fields)?);
            results_by_id.insert(before.id, RecordTestResult { before, after });
        }
    }
    Ok(result_ids.iter().filter_map(|id| results_by_id.get(id).cloned()).collect())
}

#[derive(Default)]
struct SelectedRecords {
    rows: Spool,
    /// In ascending order.
    ids: Vec<i64>,
    byte_count: usize,
}

async fn read_selection(mut records: RecordSet, selection: &RecordSelection) -> Result<SelectedRecords> {
    let select = match selection {
        RecordSelection::First => Select { limit: Some(1), ..records.build_select() },
        RecordSelection::Last => {
            let order = vec![OrderBy { name: "id".into(), descending: true }];
            Select { order, limit: Some(1), ..records.build_select() }
        }
        RecordSelection::Ids(ids) if ids.len() > MAX_PAGE_SIZE => {
            return Err(Error::LimitExceeded(format!(
                "A test takes at most {MAX_PAGE_SIZE} ids, not {}. Use ALL_RECORDS for more.",
                ids.len()
            )));
        }
        RecordSelection::Ids(ids) => {
            records = records.with_ids(ids);
            // With a limit, PostgreSQL is read without the extra round trip of a COPY.
            Select { limit: Some(ids.len() as u64), ..records.build_select() }
        }
    };
    let mut selected = SelectedRecords::default();
    records
        .visit_rows(select, &mut |row| {
            selected.byte_count += row.bytes().len();
            // The transformed records take the other half.
            if selected.byte_count > MAX_TEST_RESULT_BYTES / 2 {
                return Err(build_size_error());
            }
            selected.ids.push(get_record_id(row)?);
            selected.rows.push_row(row)?;
            Ok(ControlFlow::Continue(()))
        })
        .await?;
    Ok(selected)
}

fn build_size_error() -> Error {
    Error::LimitExceeded(format!("The records take more than {} MiB. Test fewer.", MAX_TEST_RESULT_BYTES >> 20))
}
