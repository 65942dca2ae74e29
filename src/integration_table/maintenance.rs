//! Periodic maintenance: purges records past their retention, and drops discarded SQL tables. A table that is locked
//! is skipped until the next call.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::definition::TableDefinition;
use super::queries;
use super::record::layout::{self, CREATE_TS};
use super::record_store::RecordStore;
use super::storage::is_test_storage;
use crate::connector::{Select, WriteTarget};
use crate::data::{Condition, DataType, DateTime, FilterOperator, TimeZone, Value, temporal};
use crate::error::Result;

const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
/// The range of ids that one transaction purges.
const PURGE_BATCH_SIZE: i64 = 10_000;
/// For each table in one call.
const PURGE_TIME_BUDGET: Duration = Duration::from_secs(3);

pub(crate) async fn drop_discarded_tables(records: &RecordStore) {
    drop_discarded_matching(records, |_| true).await;
}

/// Unlike `drop_discarded_tables`, it never waits for SQLite's write lock.
pub(crate) async fn drop_discarded_test_tables(records: &RecordStore) {
    drop_discarded_matching(records, is_test_storage).await;
}

/// Failures are only logged, since the tables stay queued.
async fn drop_discarded_matching(records: &RecordStore, predicate: fn(&str) -> bool) {
    let storage_names = async { queries::list_discarded_storage(&mut records.catalog().get_connection().await?).await };
    let storage_names = match storage_names.await {
        Ok(names) => names,
        Err(error) => return tracing::debug!(%error, "cannot list the discarded tables"),
    };
    for storage_name in storage_names {
        if predicate(&storage_name)
            && let Err(error) = drop_discarded_table(records, &storage_name).await
        {
            tracing::debug!(%error, storage_name, "cannot drop the discarded table yet");
        }
    }
}

async fn drop_discarded_table(records: &RecordStore, storage_name: &str) -> Result<()> {
    if !records.storage().try_drop_table(storage_name, LOCK_TIMEOUT).await? {
        return Ok(());
    }
    let mut tx = records.catalog().begin().await?;
    queries::dequeue_discarded_storage(&mut tx, storage_name).await?;
    tx.commit().await
}

/// Continues after a table fails, and returns the first error.
pub(crate) async fn purge_expired_records(records: &RecordStore) -> Result<()> {
    let tables = queries::list_tables(&mut records.catalog().get_connection().await?).await?;
    let mut result = Ok(());
    for table in &tables {
        if table.settings.retention.is_some() && table.corruption.is_none() {
            result = result.and(purge_table(records, table).await);
        }
    }
    result
}

async fn purge_table(records: &RecordStore, table: &TableDefinition) -> Result<()> {
    let started_at = Instant::now();
    while started_at.elapsed() < PURGE_TIME_BUDGET {
        let Some(first_id) = find_first_expired_id(records, table).await? else { break };
        if purge_batch(records, table, first_id).await? == 0 {
            break;
        }
    }
    Ok(())
}

/// `create_ts` rises with the id, so only the first record needs to be read. It takes no lock.
async fn find_first_expired_id(records: &RecordStore, table: &TableDefinition) -> Result<Option<i64>> {
    let record_set = records.get_records(table).await?;
    let mut select = Select { limit: Some(1), ..record_set.build_select() };
    select.columns.truncate(CREATE_TS + 1);
    let mut expired_id = None;
    record_set
        .visit_rows(select, &mut |row| {
            if let Value::Instant(created_at) = row.cell(CREATE_TS).decode(DataType::INSTANT)
                && compute_cutoff_micros(table).is_some_and(|cutoff| created_at < cutoff)
            {
                expired_id = Some(layout::get_record_id(row)?);
            }
            Ok(ControlFlow::Continue(()))
        })
        .await?;
    Ok(expired_id)
}

/// Returns the number of deleted records, which is 0 if the table is locked.
async fn purge_batch(records: &RecordStore, table: &TableDefinition, first_id: i64) -> Result<u64> {
    let Ok(guard) = timeout(LOCK_TIMEOUT, records.storage().acquire_database_lock()).await else { return Ok(0) };
    let mut transaction = records.begin_write_with_guard(guard).await?;
    let Ok(locked) = timeout(LOCK_TIMEOUT, transaction.lock_table(table)).await else { return Ok(0) };
    let mut locked = locked?;
    // The retention may have changed while this waited.
    let Some(cutoff) = compute_cutoff_micros(&locked.definition) else { return Ok(0) };
    let mut target = WriteTarget::new(&locked.table, Vec::new());
    target.conditions = vec![
        layout::build_id_condition(FilterOperator::Lt, first_id + PURGE_BATCH_SIZE),
        Condition::compare(&locked.table.columns[CREATE_TS], FilterOperator::Lt, Value::Instant(cutoff)),
    ];
    let deleted_count = transaction.session.delete_all(&target).await?;
    transaction.subtract_deleted_records(&mut locked, deleted_count).await?;
    transaction.commit().await?;
    Ok(deleted_count)
}

/// Records that were created before the result have expired.
fn compute_cutoff_micros(table: &TableDefinition) -> Option<i64> {
    table.settings.retention?.add_to(DateTime::now().0, -1, &TimeZone::UTC).map(temporal::micros_from_instant)
}
