//! Writes the data store `tables`. Inserts and updates run the table's steps.

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};

use super::reader::{TableResolver, is_internal_table};
use crate::connector::sql::quote_identifier;
use crate::connector::{Reader, Select, Table, TableName, WriteTarget, Writer};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Column, Condition, DataType, Row, Value};
use crate::error::{Error, Result};
use crate::integration_table::record::inserted_state::{RecordState, RecordUpdater};
use crate::integration_table::record::layout::{self, ID, PAYLOAD, UPDATE_TS, is_undeclared_column};
use crate::integration_table::record::validation::{check_storable, describe_oversized_record, require_same_payload};
use crate::integration_table::transaction::write::{self, InsertSummary, UpdateMode};
use crate::integration_table::transaction::{LockedTable, WriteTransaction};
use crate::limits::MAX_RECORD_BYTES;
use crate::operator::Spool;

pub(super) struct TablesWriter {
    pub resolver: TableResolver,
    pub transaction: WriteTransaction,
}

impl TablesWriter {
    async fn lock_table(&mut self, table: &Table) -> Result<LockedTable> {
        let definition = self.resolver.get_definition(table).await?;
        let mut locked = self.transaction.lock_table(&definition).await?;
        let columns = &locked.table.columns;
        locked.lookup_key_indices =
            (0..columns.len()).filter(|index| table.lookup_key.contains(&columns[*index].name)).collect();
        Ok(locked)
    }

    /// Locks the table of an update or a delete. Also returns `target` for the SQL table.
    async fn lock_target(&mut self, target: &WriteTarget) -> Result<(LockedTable, WriteTarget)> {
        require_declared_columns(target)?;
        let locked = self.lock_table(&target.table).await?;
        let sql_target = WriteTarget { table: locked.table.clone(), ..target.clone() };
        Ok((locked, sql_target))
    }

    async fn insert_records(&mut self, target: &WriteTarget, rows: BatchStream<'_>) -> Result<InsertSummary> {
        require_writable_columns(&target.columns)?;
        let mut locked = self.lock_table(&target.table).await?;
        let rows = validate_rows(&target.columns, rows);
        write::insert_records(&mut self.transaction, &mut locked, &target.columns, rows).await
    }

    /// The database finds the records by their key, and stores the new cells of each in its pending column. Those cells
    /// are then applied to the record's inserted state, from which its steps run.
    async fn update_records(&mut self, target: &WriteTarget, key_length: usize, rows: BatchStream<'_>) -> Result<u64> {
        let written_columns = &target.columns[key_length..];
        require_writable_columns(written_columns)?;
        let (mut locked, mut sql_target) = self.lock_target(target).await?;
        if written_columns.is_empty() {
            return self.transaction.session.update(&sql_target, key_length, rows).await;
        }
        let rows = validate_rows(&target.columns, rows);
        let mut written_indices = Vec::new();
        for column in written_columns {
            written_indices.push(Column::find_index(&locked.table.columns, &column.name)?);
        }
        let writes_payload = written_indices.contains(&PAYLOAD);
        let pipeline = self.transaction.compile_steps(&locked.definition, RecordState::Inserted).await?;
        let update_ts = locked.metadata.advance_timestamp();

        // With no steps, no payload to compare and no inserted state to maintain, a plain UPDATE is enough.
        if !pipeline.has_steps() && !writes_payload && !locked.metadata.has_inserted_states {
            sql_target.columns.push(locked.table.columns[UPDATE_TS].clone());
            let rows = rows.map_ok(move |batch| append_timestamp(&batch, &update_ts)).boxed();
            let row_count = self.transaction.session.update(&sql_target, key_length, rows).await?;
            self.transaction.save_metadata(&locked).await?;
            return Ok(row_count);
        }

        sql_target.columns.truncate(key_length);
        sql_target.columns.push(layout::get_pending_column());
        let rows = rows.map_ok(move |batch| nest_written_cells(&batch, key_length)).boxed();
        let row_count = self.transaction.session.update(&sql_target, key_length, rows).await?;
        let columns = locked.definition.get_columns();
        let updater = RecordUpdater { columns, is_by_step: false, has_steps: pipeline.has_steps(), update_ts };
        let mut records = self.take_pending_records(&locked, &written_indices, &updater).await?;
        locked.metadata.has_inserted_states = true;
        let mode = if writes_payload { UpdateMode::AllWithPayload } else { UpdateMode::All };
        write::update_records(&mut self.transaction, &mut locked, pipeline, records.stream()?, mode).await?;
        Ok(row_count)
    }

    /// Returns the records that have pending cells, with those cells applied, and clears the pending column.
    /// `written_indices` has the column index of each pending cell.
    async fn take_pending_records(
        &mut self,
        locked: &LockedTable,
        written_indices: &[usize],
        updater: &RecordUpdater,
    ) -> Result<Spool> {
        let pending_column = layout::get_pending_column();
        let mut columns = locked.table.columns.clone();
        columns.push(pending_column.clone());
        let select = Select::new(&locked.table, columns).filter([layout::build_not_null_condition(&pending_column)]);
        let mut records = Spool::default();
        let mut batches = self.transaction.session.select(&select).await?;
        while let Some(batch) = batches.try_next().await? {
            apply_pending_cells(&batch, written_indices, updater, &mut records)?;
        }
        drop(batches);
        let storage = self.resolver.records.storage();
        let table = storage.quote_table_name(&locked.definition.storage_name);
        let column = quote_identifier(storage.dialect(), &pending_column.name);
        let clear_pending = format!("UPDATE {table} SET {column} = NULL WHERE {column} IS NOT NULL");
        self.transaction.session.execute(&clear_pending).await?;
        Ok(records)
    }

    /// Deletes the records that have one of `keys`, or without keys all records within the target's conditions.
    async fn delete_records(&mut self, target: &WriteTarget, keys: Option<BatchStream<'_>>) -> Result<u64> {
        let (mut locked, sql_target) = self.lock_target(target).await?;
        let deleted_count = match keys {
            Some(keys) => self.transaction.session.delete(&sql_target, keys).await?,
            None => self.transaction.session.delete_all(&sql_target).await?,
        };
        self.transaction.subtract_deleted_records(&mut locked, deleted_count).await?;
        Ok(deleted_count)
    }
}

#[async_trait]
impl Reader for TablesWriter {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        if select.locks_rows && !is_internal_table(&select.table.name.name) {
            // Taking row locks before the table's lock would deadlock with a writer that holds the table's lock.
            self.lock_table(&select.table).await?;
        }
        self.resolver.select_rows(&mut *self.transaction.session, select).await
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        self.resolver.estimate_row_count(&mut *self.transaction.session, select).await
    }

    async fn close(self: Box<Self>) {
        self.transaction.roll_back().await;
    }
}

#[async_trait]
impl Writer for TablesWriter {
    async fn insert(&mut self, target: &WriteTarget, rows: BatchStream<'_>) -> Result<u64> {
        if is_internal_table(&target.table.name.name) {
            return self.transaction.session.insert(target, rows).await;
        }
        Ok(self.insert_records(target, rows).await?.record_count as u64)
    }

    async fn insert_returning(&mut self, target: &WriteTarget, rows: Batch, generated: &[Column]) -> Result<Batch> {
        let id_name = layout::get_built_in_column(ID).name;
        if let Some(column) = generated.iter().find(|column| column.name != id_name) {
            let message =
                format!("An integration table generates only the key \"{id_name}\", not \"{}\".", column.name);
            return Err(Error::failed(message));
        }
        let summary = self.insert_records(target, rows.into_stream()).await?;
        let mut keys = BatchBuilder::default();
        for id in summary.first_id..summary.first_id + summary.record_count {
            for _ in generated {
                keys.push_value(&Value::Int(id), DataType::Int64);
            }
            keys.end_row();
        }
        Ok(keys.finish())
    }

    async fn update(&mut self, target: &WriteTarget, key_length: usize, rows: BatchStream<'_>) -> Result<u64> {
        if is_internal_table(&target.table.name.name) {
            return self.transaction.session.update(target, key_length, rows).await;
        }
        self.update_records(target, key_length, rows).await
    }

    async fn delete(&mut self, target: &WriteTarget, keys: BatchStream<'_>) -> Result<u64> {
        if is_internal_table(&target.table.name.name) {
            return self.transaction.session.delete(target, keys).await;
        }
        self.delete_records(target, Some(keys)).await
    }

    async fn delete_all(&mut self, target: &WriteTarget) -> Result<u64> {
        if is_internal_table(&target.table.name.name) {
            return self.transaction.session.delete_all(target).await;
        }
        self.delete_records(&WriteTarget { columns: Vec::new(), ..target.clone() }, None).await
    }

    /// These are not the locks of `lock_table`, so API clients can insert while a run compares.
    async fn acquire_write_locks(&mut self, tables: &[TableName]) -> Result<()> {
        let mut sql_tables = Vec::new();
        for table in tables {
            if let Some(definition) = self.resolver.tables.find_table(&table.name).await? {
                sql_tables.push(self.resolver.records.storage().qualify_table_name(&definition.storage_name));
            }
        }
        self.transaction.session.acquire_write_locks(&sql_tables).await
    }

    async fn set_savepoint(&mut self) -> Result<()> {
        self.transaction.session.set_savepoint().await
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        self.transaction.session.roll_back_to_savepoint().await
    }

    async fn call_procedure(&mut self, procedure: &TableName) -> Result<()> {
        Err(Error::failed(format!(
            "Integration tables have no stored procedures, so \"{procedure}\" cannot be called."
        )))
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.transaction.commit().await
    }
}

fn build_row_error(message: String) -> Error {
    Error::BadRows { message, detail: None, violation: None }
}

fn require_writable_columns(columns: &[Column]) -> Result<()> {
    match columns.iter().find(|column| column.computed) {
        Some(column) => Err(Error::failed(format!(
            "\"{}\" of an integration table cannot be written. Map to a declared field, and use one as the key.",
            column.name
        ))),
        None => Ok(()),
    }
}

fn require_declared_columns(target: &WriteTarget) -> Result<()> {
    let mut columns = target.columns.iter().chain(target.conditions.iter().flat_map(Condition::list_columns));
    match columns.find(|column| is_undeclared_column(column)) {
        Some(column) => Err(Error::failed(format!(
            "Updates and deletes need declared fields. Declare \"{}\" with addFields first.",
            column.name
        ))),
        None => Ok(()),
    }
}

/// Fails with `Error::BadRows` at a row that cannot be stored.
fn validate_rows<'a>(columns: &'a [Column], rows: BatchStream<'a>) -> BatchStream<'a> {
    // A row has a 2-byte header, and each cell a 4-byte length.
    let max_row_bytes = MAX_RECORD_BYTES + 2 + 4 * columns.len();
    let validate_batch = move |batch: Batch| {
        for row in batch.rows() {
            if row.bytes().len() > max_row_bytes {
                return Err(build_row_error(describe_oversized_record()));
            }
            for (cell, column) in row.cells().zip(columns) {
                check_storable(cell, column.data_type)
                    .map_err(|error| build_row_error(error.format_for_field(&column.name)))?;
            }
        }
        Ok(batch)
    };
    rows.map(move |batch| batch.and_then(validate_batch)).boxed()
}

fn append_timestamp(batch: &Batch, timestamp: &Value<'_>) -> Batch {
    let mut output = BatchBuilder::default();
    for row in batch.rows() {
        for cell in row.cells() {
            output.push_cell(cell);
        }
        output.push_value(timestamp, DataType::INSTANT);
        output.end_row();
    }
    output.finish()
}

/// Keeps the key of each row, and replaces the other cells with one cell that holds them as a nested row.
fn nest_written_cells(batch: &Batch, key_length: usize) -> Batch {
    let mut output = BatchBuilder::default();
    let mut nested = BatchBuilder::default();
    for row in batch.rows() {
        nested.clear();
        for (index, cell) in row.cells().enumerate() {
            let builder = if index < key_length { &mut output } else { &mut nested };
            builder.push_cell(cell);
        }
        output.push_cell(Cell::Bytes(nested.end_row().bytes()));
        output.end_row();
    }
    output.finish()
}

/// Each row of `batch` is a stored record, followed by its pending cell.
fn apply_pending_cells(
    batch: &Batch,
    written_indices: &[usize],
    updater: &RecordUpdater,
    records: &mut Spool,
) -> Result<()> {
    let column_count = updater.columns.len();
    let mut stored = BatchBuilder::default();
    let mut buffer = BatchBuilder::default();
    for row in batch.rows() {
        let mut changes = vec![Cell::Absent; column_count];
        for (index, cell) in written_indices.iter().zip(Row::new(row.bytes_at(column_count)).cells()) {
            changes[*index] = cell;
        }
        if let (stored_payload @ Cell::Bytes(_), payload @ Cell::Bytes(_)) = (row.cell(PAYLOAD), changes[PAYLOAD]) {
            require_same_payload(stored_payload, &payload.decode(DataType::Json)).map_err(build_row_error)?;
        }
        stored.clear();
        for cell in row.cells().take(column_count) {
            stored.push_cell(cell);
        }
        records.push_row(updater.apply_changes(stored.end_row(), &changes, &mut buffer))?;
    }
    Ok(())
}
