//! The `Reader` and `Writer` implementations.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use rusqlite::types::ToSqlOutput;
use rusqlite::{Connection, Statement};
use tokio::sync::mpsc;

use super::connection::AsyncConnection;
use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::types::Affinity;
use super::{catalog, constraints, ddl, statements, values};
use crate::connector::sql::{self, Savepoint, Session, Staging};
use crate::connector::{
    Constraints, ForeignKey, Reader, References, Select, TableAlteration, TableName, WriteTarget, Writer,
};
use crate::data::{Batch, BatchBuilder, BatchStream, Column, ConversionError, DatabaseKind, Row};
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};

/// A single-row `INSERT`. Repeating it is the fastest way to load many rows into SQLite.
struct PreparedInsert {
    sql: String,
    columns: Vec<(Column, Affinity)>,
    returned_columns: Vec<Column>,
}

impl PreparedInsert {
    /// Returns the number of inserted rows, and the returned columns of each.
    fn execute(&self, connection: &Connection, batch: &Batch) -> Result<(u64, Batch)> {
        let mut statement = connection.prepare_cached(&self.sql).map_err(map_driver_error)?;
        let mut returned_rows = BatchBuilder::default();
        let mut buffer = Vec::new();
        let mut row_count = 0;
        for row in batch.rows() {
            self.bind_row(&mut statement, row, &mut buffer)?;
            let mut result_rows = statement.raw_query();
            match result_rows.next().map_err(map_driver_error)? {
                Some(key) => decode_row(key, &self.returned_columns, &mut returned_rows)?,
                None if self.returned_columns.is_empty() => {}
                None => return Err(sql::describe_skipped_insert()),
            }
            // Foreign keys are checked when the statement ends.
            result_rows.next().map_err(map_driver_error)?;
            row_count += connection.changes();
        }
        Ok((row_count, returned_rows.finish()))
    }

    fn bind_row(&self, statement: &mut Statement<'_>, row: Row<'_>, buffer: &mut Vec<u8>) -> Result<()> {
        for (index, (cell, (column, affinity))) in row.cells().zip(&self.columns).enumerate() {
            let value = cell.decode(column.data_type);
            let encoded = if value.is_null() && !column.nullable {
                // A rowid column would generate a new key for a null.
                Err(ConversionError::new("is null, which its column does not allow"))
            } else {
                values::encode_value(&value, *affinity, buffer)
            };
            let encoded = encoded.map_err(|error| sql::describe_bad_value(column, &value, &error))?;
            statement.raw_bind_parameter(index + 1, ToSqlOutput::Borrowed(encoded)).map_err(map_driver_error)?;
        }
        Ok(())
    }
}

fn get_affinity(column: &Column) -> Affinity {
    if column.dialect == Some(DatabaseKind::Sqlite) {
        Affinity::from_type_name(&column.native_type)
    } else {
        Affinity::from_type_name(&sql::format_column_type(DIALECT, column))
    }
}

fn decode_row(row: &rusqlite::Row<'_>, columns: &[Column], out: &mut BatchBuilder) -> Result<()> {
    for (index, column) in columns.iter().enumerate() {
        let stored = row.get_ref(index).map_err(map_driver_error)?;
        out.push_value(&values::decode_value(stored, column.data_type), column.data_type);
    }
    out.end_row();
    Ok(())
}

fn send_rows(connection: &Connection, query: &str, columns: &[Column], sender: &mpsc::Sender<Batch>) -> Result<()> {
    let mut statement = connection.prepare(query).map_err(map_driver_error)?;
    let mut rows = statement.raw_query();
    let mut builder = BatchBuilder::default();
    let send_batch =
        |batch: Option<Batch>| batch.map_or(Ok(()), |batch| sender.blocking_send(batch).map_err(|_| Error::Stopped));
    while let Some(row) = rows.next().map_err(map_driver_error)? {
        decode_row(row, columns, &mut builder)?;
        send_batch(builder.finish_if_full())?;
    }
    send_batch(builder.finish_if_not_empty())
}

pub struct Transaction {
    connection: AsyncConnection,
    savepoint: Savepoint,
}

impl Transaction {
    pub fn new(connection: AsyncConnection) -> Self {
        Self { connection, savepoint: Savepoint::default() }
    }

    /// Runs a catalog `query` about `table` on a blocking thread.
    async fn query_table<T: Send + 'static>(
        &self,
        table: &TableName,
        query: fn(&Connection, &TableName) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let table = table.clone();
        self.connection.run(move |connection| query(connection, &table).map_err(map_driver_error)).await
    }

    async fn prepare_insert(
        &self,
        table: &TableName,
        columns: &[Column],
        returned_columns: &[Column],
    ) -> Result<PreparedInsert> {
        let values = match columns.len() {
            0 => "DEFAULT VALUES".into(),
            count => format!("VALUES ({})", vec!["?"; count].join(", ")),
        };
        let conflict_clause = self.query_table(table, catalog::get_conflict_clause).await?;
        let target = sql::format_insert_target(DIALECT, table, columns);
        let mut sql = format!("INSERT{conflict_clause} INTO {target} {values}");
        if !returned_columns.is_empty() {
            sql += &format!(" RETURNING {}", sql::quote_column_list(DIALECT, returned_columns));
        }
        let columns = columns.iter().map(|column| (column.clone(), get_affinity(column))).collect();
        Ok(PreparedInsert { sql, columns, returned_columns: returned_columns.to_vec() })
    }

    /// Returns the number of inserted rows. The next batch is produced while the previous one is written.
    async fn insert_rows(&self, table: &TableName, columns: &[Column], mut rows: BatchStream<'_>) -> Result<u64> {
        let insert = Arc::new(self.prepare_insert(table, columns, &[]).await?);
        let mut row_count = 0;
        let mut next_batch = rows.try_next().await;
        while let Some(batch) = next_batch? {
            let insert = insert.clone();
            let task = self.connection.spawn(move |connection| insert.execute(connection, &batch));
            next_batch = rows.try_next().await;
            let (inserted_count, _) = self.connection.join(task).await?;
            row_count += inserted_count;
        }
        Ok(row_count)
    }

    /// Fills the staging table, and returns its row count.
    async fn stage_rows(&self, staging: &Staging<'_>, rows: BatchStream<'_>) -> Result<u64> {
        self.connection.execute(statements::build_create_staging(staging)).await?;
        self.insert_rows(&staging.name, &staging.columns, rows).await
    }

    fn stream_rows(&self, query: String, columns: Vec<Column>) -> BatchStream<'static> {
        let (sender, mut receiver) = mpsc::channel(2);
        let task = self.connection.spawn(move |connection| send_rows(connection, &query, &columns, &sender));
        self.connection.monitor.watch_output(Box::pin(async_stream::try_stream! {
            while let Some(batch) = receiver.recv().await {
                yield batch;
            }
            task.await?.map_err(sql::map_read_error)?;
        }))
    }

    /// Returns the number of changed rows.
    async fn execute_counted(&self, statement: String) -> Result<u64> {
        let row_count =
            self.connection.run(move |connection| connection.execute(&statement, []).map_err(map_driver_error));
        Ok(row_count.await? as u64)
    }
}

#[async_trait]
impl Reader for Transaction {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        Ok(self.stream_rows(sql::build_select(DIALECT, select)?, select.get_output_columns()))
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        // Counting is fast only for a whole table. A primary key proves that it is not a view.
        if !select.reads_whole_table() || select.table.primary_key.is_empty() {
            return Ok(None);
        }
        let row_count = self.query_table(&select.table.name, catalog::count_rows).await?;
        Ok(Some(select.apply_limit(row_count as u64)))
    }

    async fn read_collation(&mut self, table: &TableName, column: &Column) -> Result<Option<String>> {
        let table = table.clone();
        let column_name = column.name.clone();
        self.connection.run(move |connection| catalog::read_collation(connection, &table, &column_name)).await
    }

    async fn is_case_insensitive(&mut self, table: &TableName, column: &Column) -> Result<bool> {
        Ok(self.read_collation(table, column).await?.as_deref() == Some("NOCASE"))
    }

    async fn read_constraints(&mut self, table: &TableName) -> Result<Constraints> {
        self.query_table(table, constraints::read_constraints).await
    }

    async fn list_base_tables(&mut self, table: &TableName) -> Result<Vec<String>> {
        self.query_table(table, constraints::list_base_tables).await
    }

    async fn list_references(&mut self, table: &TableName) -> Result<References> {
        self.query_table(table, constraints::list_references).await
    }

    async fn close(self: Box<Self>) {
        self.connection.close().await;
    }
}

#[async_trait]
impl Writer for Transaction {
    async fn insert(&mut self, target: &WriteTarget, rows: BatchStream<'_>) -> Result<u64> {
        let table = &target.table.name;
        if !self.query_table(table, catalog::has_self_reference).await? {
            return self.insert_rows(table, &target.columns, rows).await;
        }
        // Within one statement, a row may precede the row that it references.
        let staging = Staging::new(DIALECT, target, 0);
        self.stage_rows(&staging, rows).await?;
        let conflict_clause = self.query_table(table, catalog::get_conflict_clause).await?;
        self.execute_counted(statements::build_insert(&staging, conflict_clause)).await
    }

    async fn alter_table(&mut self, alteration: &TableAlteration) -> Result<()> {
        let owned_alteration = alteration.clone();
        let result = self.connection.run(move |connection| ddl::alter_table(connection, &owned_alteration)).await;
        result.map_err(|error| sql::add_alteration_context(error, alteration))
    }

    async fn insert_returning(&mut self, target: &WriteTarget, rows: Batch, generated: &[Column]) -> Result<Batch> {
        let insert = self.prepare_insert(&target.table.name, &target.columns, generated).await?;
        let (_, keys) = self.connection.run(move |connection| insert.execute(connection, &rows)).await?;
        Ok(keys)
    }

    async fn update(&mut self, target: &WriteTarget, key_len: usize, rows: BatchStream<'_>) -> Result<u64> {
        if target.columns.len() <= key_len {
            return Ok(0);
        }
        let staging = Staging::new(DIALECT, target, key_len);
        let conflict_clause = self.query_table(&target.table.name, catalog::get_conflict_clause).await?;
        let staged_count = self.stage_rows(&staging, rows).await?;
        let mut row_count = self.execute_counted(statements::build_update(&staging, conflict_clause)?).await?;
        if row_count < staged_count && statements::may_have_noncanonical_keys(&staging) {
            self.connection.execute(statements::build_canonical_key_index(&staging)).await?;
            let update = statements::build_noncanonical_update(&staging, conflict_clause)?;
            row_count += self.execute_counted(update).await?;
        }
        Ok(row_count)
    }

    async fn delete(&mut self, target: &WriteTarget, keys: BatchStream<'_>) -> Result<u64> {
        let staging = Staging::new(DIALECT, target, target.columns.len());
        let staged_count = self.stage_rows(&staging, keys).await?;
        let mut row_count = self.execute_counted(statements::build_delete(&staging)?).await?;
        if row_count < staged_count && statements::may_have_noncanonical_keys(&staging) {
            row_count += self.execute_counted(statements::build_noncanonical_delete(&staging)?).await?;
        }
        Ok(row_count)
    }

    async fn delete_all(&mut self, target: &WriteTarget) -> Result<u64> {
        self.execute_counted(statements::build_delete_all(target)?).await
    }

    async fn defer_constraints(&mut self) -> Result<()> {
        self.execute("PRAGMA defer_foreign_keys = ON").await
    }

    async fn find_dangling_references(&mut self, foreign_key: &ForeignKey, columns: &[Column]) -> Result<Spool> {
        let query = sql::build_dangling_references_query(DIALECT, foreign_key, columns)?;
        collect_into_spool(self.stream_rows(query, columns.to_vec())).await
    }

    async fn begin_subtransaction(&mut self) -> Result<()> {
        self.connection.execute(self.savepoint.begin_subtransaction()).await
    }

    async fn end_subtransaction(&mut self, keeps_changes: bool) -> Result<()> {
        self.connection.execute(self.savepoint.end_subtransaction(keeps_changes).into()).await
    }

    async fn set_savepoint(&mut self) -> Result<()> {
        self.connection.execute(self.savepoint.set()).await
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        self.execute(sql::ROLL_BACK_TO_SAVEPOINT).await
    }

    async fn call_procedure(&mut self, procedure: &TableName) -> Result<()> {
        Err(Error::failed(format!("SQLite has no stored procedures, so \"{procedure}\" cannot be called.")))
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.connection.commit().await
    }
}

#[async_trait]
impl Session for Transaction {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.connection.execute(sql.to_owned()).await
    }
}
