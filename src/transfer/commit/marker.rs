//! The commit marker: a row for each transfer in the destination, written in the run's own transaction.
//!
//! A run writes the row, then prepares its checkpoint, which fails once the run has been taken over, and then commits.
//! Recovery waits for the lock on the same row. So either it sees the outcome of the commit, or the run has not yet
//! prepared its checkpoint, and never will.

use serde::{Deserialize, Serialize};

use crate::connector::{Connector, Reader, Select, Table, WriteTarget, Writer};
use crate::data::{BatchBuilder, Column, Condition, DataType, FilterOperator, Rounding, Value};
use crate::error::{Error, Result};
use crate::operator::collect_into_spool;
use crate::run::Run;
use crate::transfer::Transfer;
use crate::transfer::rows::read_rows;

pub(super) const TABLE_NAME: &str = "_ferryline_commits";
/// An upper bound, by which a run id and an attempt number combine into one fencing epoch.
const MAX_ATTEMPTS_PER_RUN: i64 = 8;
const KEY_COLUMN: &str = "transfer";
const RUN_COLUMN: &str = "run";
const TOKEN_COLUMN: &str = "token";
const SHORT_TEXT: DataType = DataType::Text { max_chars: Some(64), padded: false };
const COLUMNS: [(&str, DataType); 4] =
    [(KEY_COLUMN, SHORT_TEXT), (RUN_COLUMN, DataType::Int64), ("attempt", DataType::Int64), (TOKEN_COLUMN, SHORT_TEXT)];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Marker {
    /// The data store that holds the marker.
    #[serde(rename = "store")]
    pub store_name: String,
    /// Includes the transfer's creation time, so that it differs between two servers that write to one destination.
    #[serde(rename = "transfer")]
    transfer_key: String,
    #[serde(rename = "run")]
    run_id: i64,
    attempt: i64,
    /// Never repeats, even if the catalog is restored from a backup.
    pub token: String,
}

/// The row that the destination holds for a transfer.
pub(super) struct StoredMarker {
    pub run_id: i64,
    pub token: String,
}

pub(super) async fn find_table(store: &dyn Connector) -> Result<Option<Table>> {
    store.describe_table(TABLE_NAME).await
}

pub(super) async fn find_or_create_table(store: &dyn Connector) -> Result<Table> {
    if let Some(table) = find_table(store).await? {
        return Ok(table);
    }
    let columns = COLUMNS.map(|(name, data_type)| Column { nullable: false, ..Column::new(name, data_type) });
    let table = store.plan_table_schema(TABLE_NAME, &columns, &[KEY_COLUMN.into()], false).await?;
    store.create_table(&table).await.map_err(|error| {
        error
            .with_context(format!("This transfer needs the table {TABLE_NAME} in its destination, to survive a crash."))
    })?;
    Ok(table)
}

impl Marker {
    pub fn new(root: &Transfer, run: &Run) -> Self {
        Self {
            store_name: root.definition().destination.clone().unwrap_or_default(),
            transfer_key: format!("{}-{}", root.id, root.created_at.0.timestamp_micros()),
            run_id: run.id,
            attempt: run.attempt.into(),
            token: uuid::Uuid::new_v4().to_string(),
        }
    }

    /// Terminates the transactions of earlier attempts and runs, which a paused node would keep open indefinitely.
    pub async fn fence_earlier_attempts(&self, writer: &mut dyn Writer) -> Result<()> {
        self.fence_attempts_before(writer, self.attempt).await
    }

    async fn fence_attempts_before(&self, writer: &mut dyn Writer, attempt: i64) -> Result<()> {
        let epoch = (self.run_id * MAX_ATTEMPTS_PER_RUN + attempt) % i64::from(i32::MAX);
        writer.fence_older_sessions(&self.transfer_key, epoch as i32).await
    }

    /// Reads the row of this marker's transfer, whichever run wrote it.
    pub async fn read_stored(&self, reader: &mut dyn Reader, table: &Table) -> Result<Option<StoredMarker>> {
        let run_column = table.get_column(RUN_COLUMN)?;
        let token_column = table.get_column(TOKEN_COLUMN)?;
        let condition =
            Condition::compare(table.get_column(KEY_COLUMN)?, FilterOperator::Eq, Value::text(&self.transfer_key));
        let select = Select::new(table, vec![run_column.clone(), token_column.clone()]).filter([condition]);
        let batch = collect_into_spool(read_rows(reader, &select)).await?.read()?.next().transpose()?;
        let Some(row) = batch.as_ref().and_then(|batch| batch.rows().next()) else { return Ok(None) };
        let Value::Int(run_id) = row.cell(0).decode(run_column.data_type) else {
            return Err(Error::failed(format!(
                "The field \"run\" of {TABLE_NAME} in the destination must hold an integer."
            )));
        };
        Ok(Some(StoredMarker { run_id, token: row.cell(1).decode(token_column.data_type).to_string() }))
    }

    /// Upserts the marker's row.
    pub async fn write_marker(&self, writer: &mut dyn Writer, table: &Table) -> Result<()> {
        let columns = COLUMNS.iter().map(|(name, _)| table.get_column(name).cloned()).collect::<Result<Vec<_>>>()?;
        let values = [
            Value::text(&self.transfer_key),
            Value::Int(self.run_id),
            Value::Int(self.attempt),
            Value::text(&self.token),
        ];
        let mut row = BatchBuilder::default();
        for (value, column) in values.into_iter().zip(&columns) {
            let value = value.convert(column.data_type, Rounding::Never).map_err(Error::internal)?;
            row.push_value(&value, column.data_type);
        }
        row.end_row();
        let target = WriteTarget::new(table, columns);
        let rows = row.finish().into_stream();
        match self.read_stored(writer, table).await? {
            Some(_) => writer.update(&target, 1, rows).await.map(drop),
            None => writer.insert(&target, rows).await.map(drop),
        }
    }

    pub async fn was_committed(&self, store: &dyn Connector) -> Result<bool> {
        let Some(table) = find_table(store).await? else { return Ok(false) };
        let mut writer = store.begin_write().await?;
        let result = self.wait_for_transaction(&mut *writer, &table).await;
        writer.close().await;
        match result {
            // A duplicate key means that the awaited transaction has inserted the row.
            Ok(()) | Err(Error::BadRows { .. }) => {}
            Err(error) => return Err(error),
        }
        let mut reader = store.begin_read().await?;
        let stored = self.read_stored(&mut *reader, &table).await;
        reader.close().await;
        Ok(stored?.is_some_and(|stored| stored.token == self.token))
    }

    /// Waits for the transaction that wrote this marker to end, by writing the same row. Roll `writer` back afterwards.
    async fn wait_for_transaction(&self, writer: &mut dyn Writer, table: &Table) -> Result<()> {
        self.fence_attempts_before(writer, self.attempt + 1).await?;
        self.write_marker(writer, table).await
    }
}
