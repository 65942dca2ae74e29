//! Adds fields to a table that is in use. The storage and the catalog commit separately, so it takes these stages:
//!
//! 1. `claim_columns` adds empty columns, which nothing reads until the catalog declares them. It stores a random
//!    claim in the catalog, because a concurrent request may replace an undeclared column of the same name.
//! 2. `backfill_columns` locks the table and moves undeclared values into the columns, without committing.
//! 3. The catalog transaction checks the claim with `require_claim`, and declares the fields.
//! 4. `commit_backfill` commits the storage. If that fails, the next use of the table repeats the backfill.

use std::time::{Duration, Instant};

use super::definition::TableDefinition;
use super::field::Field;
use super::patch::IntegrationTablePatch;
use super::queries;
use super::record_store::RecordStore;
use super::transaction::WriteTransaction;
use super::transaction::backfill::OnConversionError;
use crate::catalog::Conn;
use crate::connector::sql::{format_column_type, quote_identifier};
use crate::data::is_same_name;
use crate::error::{Error, Result};

/// How long to retry `ALTER TABLE`, which on PostgreSQL succeeds only while nobody reads the table.
const ALTER_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(300);

/// Runs all four stages for a patch that adds fields.
pub(super) async fn save_patch_with_fields(
    records: RecordStore,
    table: TableDefinition,
    patch: IntegrationTablePatch,
    expected_version: Option<i64>,
    author: String,
) -> Result<TableDefinition> {
    let claim = claim_columns(&records, &table, patch.get_added_fields()).await?;
    let (mut transaction, _) = records.begin_table_write(&table).await?;
    backfill_columns(&mut transaction, &table, patch.get_added_fields()).await?;
    let mut tx = records.catalog().begin().await?;
    let altered = patch.save_to_catalog(&mut tx, &table, expected_version, &author).await?;
    require_claim(&mut tx, &table, &claim).await?;
    tx.commit().await?;
    commit_backfill(transaction).await;
    Ok(altered)
}

/// Adds a column for each of `added`. The caller may declare them as long as the returned claim is the stored one.
pub(super) async fn claim_columns(records: &RecordStore, table: &TableDefinition, added: &[Field]) -> Result<String> {
    let claim = uuid::Uuid::new_v4().to_string();
    let started_at = Instant::now();
    loop {
        match try_claim_columns(records, table, added, &claim).await {
            Ok(()) => return Ok(claim),
            Err(Error::Failed(cause) | Error::Denied(cause) | Error::Unavailable(cause)) => {
                if started_at.elapsed() >= ALTER_TIMEOUT {
                    return Err(Error::unavailable(format!(
                        "{cause} A run may be reading the table \"{}\". Try again when it has ended.",
                        table.name
                    )));
                }
            }
            Err(error) => return Err(error),
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

async fn try_claim_columns(records: &RecordStore, table: &TableDefinition, added: &[Field], claim: &str) -> Result<()> {
    let (mut transaction, locked) = records.begin_table_write(table).await?;
    if locked.definition.settings.fields != table.settings.fields {
        return Err(table.build_conflict_error(&locked.definition));
    }
    let storage = records.storage();
    let stored_table = storage.describe_table(&table.storage_name).await?;
    let stored_columns = stored_table.map(|table| table.columns).unwrap_or_default();
    let dialect = storage.dialect();
    let table_name = storage.quote_table_name(&table.storage_name);
    let mut statements = Vec::new();
    for field in added {
        // A failed attempt may have left an empty column, of any type.
        for column in stored_columns.iter().filter(|column| is_same_name(&column.name, &field.name)) {
            statements
                .push(format!("ALTER TABLE {table_name} DROP COLUMN {}", quote_identifier(dialect, &column.name)));
        }
        let column_name = quote_identifier(dialect, &field.name);
        let column_type = format_column_type(dialect, &field.to_column());
        statements.push(format!("ALTER TABLE {table_name} ADD COLUMN {column_name} {column_type}"));
    }
    storage.set_short_lock_timeout(&mut *transaction.session).await?;
    transaction.session.execute(&statements.join("; ")).await?;
    let mut tx = records.catalog().begin().await?;
    queries::set_column_claim(&mut tx, table.id, claim).await?;
    tx.commit().await?;
    transaction.commit().await
}

/// Moves the values that records hold under the names of `added` into their columns. The table stays locked.
pub(super) async fn backfill_columns(
    transaction: &mut WriteTransaction,
    table: &TableDefinition,
    added: &[Field],
) -> Result<()> {
    let mut locked = transaction.lock_table(table).await?;
    let columns: Vec<_> = added.iter().map(Field::to_column).collect();
    let field_count = table.settings.fields.len() + added.len();
    transaction.backfill_fields(&mut locked, &columns, field_count, OnConversionError::Fail).await
}

/// Fails with a version conflict if another request has claimed columns of `table` since.
pub(super) async fn require_claim(conn: &mut Conn, table: &TableDefinition, claim: &str) -> Result<()> {
    if queries::get_column_claim(conn, table.id).await?.as_deref() != Some(claim) {
        let message =
            format!("Another request is adding fields to the table \"{}\". Read it again, then retry.", table.name);
        return Err(Error::VersionConflict { message, current: table.version });
    }
    Ok(())
}

/// Call it after the catalog has declared the fields. That commit made the change, so a failure here is only logged.
pub(super) async fn commit_backfill(transaction: WriteTransaction) {
    if let Err(error) = transaction.commit().await {
        tracing::warn!(%error, "moving values into added fields failed; the next use of the table repeats it");
    }
}
