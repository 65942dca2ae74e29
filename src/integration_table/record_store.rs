//! The entry point for reading and writing records.

use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::definition::{TableDefinition, TestTable};
use super::input::{RecordInput, encode_records};
use super::pipeline::StepCompiler;
use super::queries;
use super::record::layout::{self, ORIGIN, PAYLOAD};
use super::record_set::RecordSet;
use super::storage::{IdempotencyKey, Storage, TableMetadata, UploadReceipt, WriteLockGuard, with_lock_timeout};
use super::transaction::write::{self, InsertSummary};
use super::transaction::{LockedTable, WriteTransaction};
use crate::catalog::Catalog;
use crate::data::{BatchStream, DateTime, temporal};
use crate::error::Result;

pub enum UploadOutcome {
    Inserted(InsertSummary),
    /// Nothing was stored, since an earlier upload had the same key. The summary is that of the earlier upload.
    Repeated(InsertSummary),
    /// Nothing was stored, since an earlier upload had the same key but other records.
    KeyReused,
}

/// The records of all integration tables. Cloning is cheap.
#[derive(Clone)]
pub struct RecordStore {
    catalog: Catalog,
    storage: Arc<Storage>,
    compiler: Arc<dyn StepCompiler>,
}

impl RecordStore {
    pub(crate) async fn open(catalog: Catalog, compiler: Arc<dyn StepCompiler>, data_directory: &Path) -> Result<Self> {
        let storage = Arc::new(Storage::open(catalog.location(), data_directory).await?);
        Ok(Self { catalog, storage, compiler })
    }

    pub(super) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    pub(super) fn compiler(&self) -> &dyn StepCompiler {
        &*self.compiler
    }

    /// Every read of a table starts here, so it first completes a backfill whose commit is in progress or was lost.
    pub(crate) async fn get_metadata(&self, table: &TableDefinition) -> Result<TableMetadata> {
        let mut reader = self.storage.database().begin_read().await?;
        let metadata = self.storage.read_metadata(&mut *reader, &table.storage_name).await;
        reader.close().await;
        let metadata = metadata?;
        if metadata.backfilled_field_count >= table.settings.fields.len() {
            return Ok(metadata);
        }
        let (transaction, locked) = self.begin_table_write(table).await?;
        transaction.commit().await?;
        Ok(locked.metadata)
    }

    pub async fn get_records(&self, table: &TableDefinition) -> Result<RecordSet> {
        let metadata = self.get_metadata(table).await?;
        Ok(self.get_records_without_statistics(table).with_statistics(metadata.record_count, metadata.undeclared_names))
    }

    /// Saves the query for the table's metadata. The result supports neither `with_filters` nor `count_records`.
    pub(crate) fn get_records_without_statistics(&self, table: &TableDefinition) -> RecordSet {
        RecordSet::new(&self.storage, &table.storage_name, &table.settings.fields, table.has_update_ts_field)
    }

    pub(crate) fn get_test_records(&self, table: &TableDefinition, test_table: &TestTable) -> RecordSet {
        RecordSet::new(&self.storage, &test_table.storage_name, &test_table.fields, table.has_update_ts_field)
            .with_statistics(test_table.record_count, test_table.undeclared_names.clone())
    }

    /// Runs the table's steps on `records`, and stores all of them or none.
    pub async fn insert_records(&self, table_name: &str, records: Vec<RecordInput>) -> Result<InsertSummary> {
        let table = queries::get_table(&mut self.catalog.get_connection().await?, table_name).await?;
        let mut columns = table.get_columns();
        let mut rows = encode_records(&columns, &records)?;
        let (mut transaction, mut locked) = self.begin_table_write(&table).await?;
        // A field that was declared while this waited for the lock must get its value in its column.
        if locked.definition.settings.fields != table.settings.fields {
            columns = locked.definition.get_columns();
            rows = encode_records(&columns, &records)?;
        }
        drop(records);
        let summary = write::insert_records(&mut transaction, &mut locked, &columns, rows.stream()?).await?;
        transaction.commit().await?;
        Ok(summary)
    }

    /// As `insert_records`. Each of `rows` has two cells: the JSON text of a payload, and its origin. `key` commits with
    /// the records.
    pub async fn insert_payloads(
        &self,
        table: &TableDefinition,
        rows: BatchStream<'_>,
        key: Option<&IdempotencyKey>,
    ) -> Result<UploadOutcome> {
        let columns = [PAYLOAD, ORIGIN].map(layout::get_built_in_column);
        let (mut transaction, mut locked) = self.begin_table_write(table).await?;
        // No earlier upload is later than this, whatever the clock of its node said.
        let last_write_micros = locked.metadata.last_timestamp_micros.unwrap_or_default();
        let now_micros = temporal::micros_from_instant(DateTime::now().0).max(last_write_micros);
        let storage_name = &table.storage_name;
        let receipt = match key {
            Some(key) => self.storage.find_receipt(&mut *transaction.session, storage_name, key, now_micros).await?,
            None => None,
        };
        if let Some((key, receipt)) = key.zip(receipt) {
            transaction.roll_back().await;
            let UploadReceipt { first_id, record_count, error_count, records_hash, .. } = receipt;
            return Ok(match (&records_hash, &key.records_hash) {
                (Some(stored_hash), Some(new_hash)) if stored_hash != new_hash => UploadOutcome::KeyReused,
                _ => UploadOutcome::Repeated(InsertSummary { first_id, record_count, error_count }),
            });
        }
        let summary = write::insert_records(&mut transaction, &mut locked, &columns, rows).await?;
        if let Some(key) = key {
            let InsertSummary { first_id, record_count, error_count } = summary;
            let records_hash = key.records_hash.clone();
            let receipt =
                UploadReceipt { created_micros: now_micros, records_hash, first_id, record_count, error_count };
            self.storage.save_receipt(&mut *transaction.session, storage_name, key, &receipt).await?;
        }
        transaction.commit().await?;
        Ok(UploadOutcome::Inserted(summary))
    }

    /// Begins a transaction, for a caller that locks several tables or does not know yet which.
    pub(super) async fn begin_write(&self) -> Result<WriteTransaction> {
        let begin = async { self.begin_write_with_guard(self.storage.acquire_database_lock().await).await };
        with_lock_timeout(None, begin).await
    }

    /// Begins a transaction and locks `table`. It holds no connection while it queues behind writers of this process.
    pub(crate) fn begin_table_write<'a>(
        &'a self,
        table: &'a TableDefinition,
    ) -> BoxFuture<'a, Result<(WriteTransaction, LockedTable)>> {
        Box::pin(async move {
            let begin = async {
                let guard = self.storage.acquire_table_lock(&table.storage_name).await;
                let mut transaction = self.begin_write_with_guard(guard).await?;
                let locked = transaction.acquire_locks(table).await?;
                Ok((transaction, locked))
            };
            let (mut transaction, mut locked) = with_lock_timeout(Some(&table.name), begin).await?;
            transaction.complete_backfill(&mut locked).await?;
            Ok((transaction, locked))
        })
    }

    pub(super) async fn begin_write_with_guard(&self, guard: WriteLockGuard) -> Result<WriteTransaction> {
        WriteTransaction::begin(self.catalog.clone(), self.storage.clone(), self.compiler.clone(), guard).await
    }
}
