//! The idempotency keys of uploads. They are in the records' database, so that a key commits with its records. Every
//! access holds the table's write lock, which serializes concurrent repeats on all nodes.
//!
//! The primary key includes the day of the upload, so that expired keys are deleted as a range of that index.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::Storage;
use crate::connector::sql::{Session, quote_text};
use crate::connector::{Select, Table};
use crate::data::{Batch, Column, Condition, DataType, FilterOperator, Value, compute_sha256_hex};
use crate::error::Result;

const KEYS_TABLE: &str = "idempotency_keys";
/// A key expires after one day.
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Identifies an upload among its repeats.
pub struct IdempotencyKey {
    key_hash: String,
    /// The hash of the records, if a repeat must have the same ones.
    pub(crate) records_hash: Option<String>,
}

impl IdempotencyKey {
    /// Keys are specific to `sender`, since two senders may number their messages alike.
    pub fn new(sender: &str, key: &[u8], records_hash: Option<String>) -> Self {
        Self { key_hash: compute_sha256_hex(&[sender.as_bytes(), b"\0", key].concat()), records_hash }
    }
}

/// The outcome of the upload that first used a key.
#[derive(Serialize, Deserialize)]
pub(crate) struct UploadReceipt {
    pub created_micros: i64,
    pub records_hash: Option<String>,
    pub first_id: i64,
    pub record_count: i64,
    pub error_count: i64,
}

impl Storage {
    pub(super) fn build_idempotency_table(&self) -> Table {
        let columns = [
            ("storage", DataType::TEXT),
            ("epoch_day", DataType::Int64),
            ("key_hash", DataType::TEXT),
            ("receipt", DataType::TEXT),
        ];
        let columns = columns.map(|(name, data_type)| Column { nullable: false, ..Column::new(name, data_type) });
        let primary_key = columns[..3].iter().map(|column| column.name.clone()).collect();
        Table::new(self.qualify_table_name(KEYS_TABLE), columns.into(), primary_key)
    }

    /// Returns the receipt of `key`, unless it has expired at `now_micros`.
    pub(crate) async fn find_receipt(
        &self,
        session: &mut dyn Session,
        storage_name: &str,
        key: &IdempotencyKey,
        now_micros: i64,
    ) -> Result<Option<UploadReceipt>> {
        let table = self.build_idempotency_table();
        let today = now_micros / MICROS_PER_DAY;
        let days = vec![Value::Int(today - 1), Value::Int(today)];
        let conditions = [
            Condition::compare(&table.columns[0], FilterOperator::Eq, Value::text(storage_name)),
            Condition::Compare { column: table.columns[1].clone(), operator: FilterOperator::In, values: days },
            Condition::compare(&table.columns[2], FilterOperator::Eq, Value::text(key.key_hash.as_str())),
        ];
        let select =
            Select { limit: Some(2), ..Select::new(&table, vec![table.columns[3].clone()]).filter(conditions) };
        let batches: Vec<Batch> = session.select(&select).await?.try_collect().await?;
        for row in batches.iter().flat_map(Batch::rows) {
            let receipt: UploadReceipt = serde_json::from_str(&row.cell(0).decode(DataType::TEXT).to_string())?;
            if now_micros - receipt.created_micros < MICROS_PER_DAY {
                return Ok(Some(receipt));
            }
        }
        Ok(None)
    }

    /// `key` must have no unexpired receipt. Also deletes the table's keys from before yesterday.
    pub(crate) async fn save_receipt(
        &self,
        session: &mut dyn Session,
        storage_name: &str,
        key: &IdempotencyKey,
        receipt: &UploadReceipt,
    ) -> Result<()> {
        let table = self.quote_table_name(KEYS_TABLE);
        let json = serde_json::to_string(receipt)?;
        let [storage, key_hash, json] =
            [storage_name, key.key_hash.as_str(), json.as_str()].map(|text| quote_text(self.dialect(), text));
        let today = receipt.created_micros / MICROS_PER_DAY;
        let purge = format!("{} AND epoch_day < {}", self.build_delete_receipts(storage_name), today - 1);
        session.execute(&format!("{purge}; INSERT INTO {table} VALUES ({storage}, {today}, {key_hash}, {json})")).await
    }

    /// Returns a statement that deletes all keys of a table. It ends in its WHERE clause.
    pub(super) fn build_delete_receipts(&self, storage_name: &str) -> String {
        let storage = quote_text(self.dialect(), storage_name);
        format!("DELETE FROM {} WHERE storage = {storage}", self.quote_table_name(KEYS_TABLE))
    }
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn upload_receipt() {
        crate::catalog::assert_stored_json::<super::UploadReceipt>(
            r#"{"created_micros":1,"records_hash":"a","first_id":2,"record_count":3,"error_count":4}"#,
        );
    }
}
