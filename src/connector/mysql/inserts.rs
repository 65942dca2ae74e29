//! Multi-row `INSERT` statements, and generated keys.

use futures::TryStreamExt;
use mysql_async::prelude::Queryable;

use super::dialect::DIALECT;
use super::driver::Connection;
use super::errors::map_driver_error;
use super::{catalog, values};
use crate::connector::{TableName, WriteTarget, sql};
use crate::data::{Batch, BatchBuilder, BatchStream, Column, Rounding, Row, Value};
use crate::error::{Error, Result};

/// Accumulates rows in an `INSERT` statement.
struct InsertBuffer<'a> {
    /// The prefix, then a tuple and a comma for each row.
    sql: Vec<u8>,
    /// The length of `INSERT INTO ... VALUES `.
    prefix_len: usize,
    columns: &'a [Column],
}

impl<'a> InsertBuffer<'a> {
    fn new(table: &TableName, columns: &'a [Column]) -> Self {
        let sql = format!("INSERT INTO {} VALUES ", sql::format_insert_target(DIALECT, table, columns)).into_bytes();
        Self { prefix_len: sql.len(), sql, columns }
    }

    /// Appends `row`. If the statement would become too long, first inserts the buffered rows and returns their count.
    async fn push_row(&mut self, connection: &mut Connection, row: Row<'_>) -> Result<u64> {
        let row_start = self.sql.len();
        values::write_tuple(row, self.columns, &mut self.sql)?;
        self.sql.push(b',');
        if self.prefix_len + self.sql.len() - row_start > connection.max_statement_bytes {
            let message = "A row is larger than MySQL's max_allowed_packet. Raise that setting.".into();
            return Err(Error::BadRows { message, detail: None, violation: None });
        }
        if self.sql.len() <= connection.max_statement_bytes {
            return Ok(0);
        }
        let tuple = self.sql.split_off(row_start);
        let row_count = self.flush(connection).await?;
        self.sql.extend(tuple);
        Ok(row_count)
    }

    /// Inserts the buffered rows, and returns the row count that the server reports.
    async fn flush(&mut self, connection: &mut Connection) -> Result<u64> {
        if self.sql.len() == self.prefix_len {
            return Ok(0);
        }
        connection.conn.query_drop(self.get_statement()).await.map_err(map_driver_error)?;
        self.clear();
        Ok(connection.conn.affected_rows())
    }

    fn get_statement(&self) -> &[u8] {
        &self.sql[..self.sql.len() - 1]
    }

    fn clear(&mut self) {
        self.sql.truncate(self.prefix_len);
    }
}

/// Returns the number of inserted rows.
pub async fn insert(
    connection: &mut Connection,
    table: &TableName,
    columns: &[Column],
    mut rows: BatchStream<'_>,
) -> Result<u64> {
    let mut buffer = InsertBuffer::new(table, columns);
    let mut row_count = 0;
    let mut next_batch = rows.try_next().await;
    while let Some(batch) = next_batch? {
        for row in batch.rows() {
            row_count += buffer.push_row(connection, row).await?;
        }
        // The next batch is produced while the server writes this one.
        let flushed;
        (flushed, next_batch) = tokio::join!(buffer.flush(connection), rows.try_next());
        row_count += flushed?;
    }
    Ok(row_count)
}

/// Inserts one row at a time, because only then can a generated key be associated with its row.
pub async fn insert_returning(
    connection: &mut Connection,
    target: &WriteTarget,
    rows: Batch,
    generated: &[Column],
) -> Result<Batch> {
    let auto_increment_name = catalog::find_auto_increment_column(connection, &target.table.name).await?;
    let auto_increment_column = match generated {
        [column] if auto_increment_name.as_ref() == Some(&column.name) => Some(column),
        _ if connection.is_mariadb => None,
        _ => {
            return Err(Error::failed(format!(
                "MySQL returns a generated key only if it is one AUTO_INCREMENT column, and the key of \"{}\" is not.",
                target.table.name
            )));
        }
    };
    let returning_clause = format!(" RETURNING {}", sql::quote_column_list(DIALECT, generated));
    let mut buffer = InsertBuffer::new(&target.table.name, &target.columns);
    let mut keys = BatchBuilder::default();
    for row in rows.rows() {
        buffer.push_row(connection, row).await?;
        if let Some(column) = auto_increment_column {
            if buffer.flush(connection).await? == 0 {
                return Err(sql::describe_skipped_insert());
            }
            let key = Value::text(connection.conn.last_insert_id().unwrap_or_default().to_string())
                .convert(column.data_type, Rounding::Never)
                .map_err(|error| Error::failed(error.format_for_field(&column.name)))?;
            keys.push_value(&key, column.data_type);
            keys.end_row();
        } else {
            let statement = [buffer.get_statement(), returning_clause.as_bytes()].concat();
            buffer.clear();
            let key = connection.conn.query_first(statement).await.map_err(map_driver_error)?;
            let key = key.ok_or_else(|| Error::internal("INSERT ... RETURNING returned no row"))?;
            values::decode_row(&key, generated, &mut keys);
        }
    }
    Ok(keys.finish())
}
