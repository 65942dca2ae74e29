//! The `Reader` and `Writer` implementations.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;

use super::dialect::DIALECT;
use super::driver::{Connection, Settings};
use super::errors::{ROW_TOO_LARGE, has_code, map_driver_error, map_select_error};
use super::{catalog, constraints, inserts, locks, normalize, statements, values};
use crate::connector::sql::{self, Lease, Staging};
use crate::connector::{Constraints, Reader, References, Select, TableName, WriteTarget, Writer};
use crate::data::{Batch, BatchBuilder, BatchStream, Column, ConversionError};
use crate::error::{Error, Result};

/// Each lower epoch is a separate named lock to query.
const MAX_FENCED_EPOCHS: usize = 100;

pub struct Transaction {
    lease: Lease<Settings>,
    commit_sql: String,
}

impl Transaction {
    pub fn new_reader(lease: Lease<Settings>) -> Self {
        Self { lease, commit_sql: "COMMIT".into() }
    }

    /// Uses an XA transaction, in which a procedure cannot commit. MySQL writes XA events to its binary log, which not
    /// all consumers can read, so there XA is used only with `calls_procedures`.
    pub async fn begin_writer(mut lease: Lease<Settings>, calls_procedures: bool) -> Result<Self> {
        let is_xa_enabled = calls_procedures && lease.run(async |connection| enable_mysql_xa(connection).await).await?;
        let Connection { supports_xa, name, .. } = lease.begin_operation()?;
        if !(*supports_xa || is_xa_enabled) {
            lease.execute("START TRANSACTION").await?;
            return Ok(Self { lease, commit_sql: "COMMIT".into() });
        }
        let xid = format!("'{name}'");
        lease.rollback_sql = format!("XA END {xid}; XA ROLLBACK {xid}");
        lease.execute(&format!("XA START {xid}")).await?;
        Ok(Self { lease, commit_sql: format!("XA END {xid}; XA COMMIT {xid} ONE PHASE") })
    }

    /// Loads `rows` into the staging table, executes `statement`, and returns the number of affected rows.
    async fn execute_staged(&mut self, staging: Staging<'_>, rows: BatchStream<'_>, statement: &str) -> Result<u64> {
        // A temporary table outlasts the transaction, so the connection is not reusable until it is dropped.
        let was_reusable = std::mem::replace(&mut self.lease.is_reusable, false);
        self.lease.run(async |connection| create_staging_table(connection, &staging).await).await?;
        let rows = self.lease.monitor.exempt_input(rows);
        let columns = &staging.columns;
        self.lease.run(async |connection| inserts::insert(connection, &staging.name, columns, rows).await).await?;
        let row_count = self.execute_counted(statement).await?;
        self.lease.execute(&format!("DROP TEMPORARY TABLE {}", staging.name)).await?;
        self.lease.is_reusable = was_reusable;
        Ok(row_count)
    }

    /// Returns the number of affected rows.
    async fn execute_counted(&mut self, statement: &str) -> Result<u64> {
        self.lease.execute(statement).await?;
        let row_count = self.lease.begin_operation()?.conn.affected_rows();
        self.lease.end_operation(Ok(row_count))
    }

    /// A named lock belongs to the connection, so it must be released explicitly. `lock_name` is a SQL expression.
    fn release_lock_at_end(&mut self, lock_name: &str) {
        let release = format!("; DO release_lock({lock_name})");
        self.commit_sql += &release;
        self.lease.rollback_sql += &release;
    }
}

/// Whether this is MySQL, and an XA transaction can now use temporary tables. That needs SESSION_VARIABLES_ADMIN.
async fn enable_mysql_xa(connection: &mut Connection) -> Result<bool> {
    if connection.is_mariadb {
        return Ok(false);
    }
    // Older versions have neither the variable nor the restriction.
    match connection.conn.query_drop("/*!80029 SET xa_detach_on_prepare = OFF */").await.map_err(map_driver_error) {
        Ok(()) => Ok(true),
        Err(Error::Failed(_) | Error::Denied(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

async fn create_staging_table(connection: &mut Connection, staging: &Staging<'_>) -> Result<()> {
    let result = match connection.conn.query_drop(statements::build_create_staging(staging, "")).await {
        // InnoDB's strict mode rejects the copy of a table that was created without it.
        Err(error) if has_code(&error, ROW_TOO_LARGE) => {
            connection.conn.query_drop(statements::build_create_staging(staging, "ENGINE = MyISAM")).await
        }
        other => other,
    };
    result.map_err(map_driver_error)
}

/// Terminates the other connections whose ids `query` returns, if the user has the privilege.
async fn kill_connections(connection: &mut Connection, query: &str) -> Result<()> {
    for id in connection.query::<Option<u32>>(query).await?.into_iter().flatten() {
        if id != connection.conn.id() {
            let _ = connection.conn.query_drop(format!("KILL CONNECTION {id}")).await;
        }
    }
    Ok(())
}

#[async_trait]
impl Reader for Transaction {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        let query = sql::build_select(DIALECT, select)?;
        let columns = select.get_output_columns();
        // A query may set variables or take named locks, which outlast the transaction.
        self.lease.is_reusable &= select.table.query.is_none();

        let monitor = self.lease.monitor.clone();
        Ok(monitor.watch_output(Box::pin(async_stream::try_stream! {
            let mut rows = self.lease.begin_operation()?.conn.query_iter(query).await.map_err(map_select_error)?;
            let mut builder = BatchBuilder::default();
            while let Some(row) = rows.next().await.map_err(map_select_error)? {
                values::decode_row(&row, &columns, &mut builder);
                if let Some(batch) = builder.finish_if_full() {
                    yield batch;
                }
            }
            self.lease.end_operation(Ok(()))?;
            if let Some(batch) = builder.finish_if_not_empty() {
                yield batch;
            }
        })))
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        if !select.reads_whole_table() || select.table.query.is_some() {
            return Ok(None);
        }
        let table = &select.table.name;
        let estimate = self.lease.run(async |connection| catalog::estimate_row_count(connection, table).await).await?;
        Ok(estimate.map(|row_count| select.apply_limit(row_count)))
    }

    async fn normalize_texts(
        &mut self,
        column: &Column,
        texts: &[&str],
    ) -> Result<Vec<Result<String, ConversionError>>> {
        self.lease.run(async |connection| normalize::normalize_texts(connection, column, texts).await).await
    }

    async fn read_collation(&mut self, table: &TableName, column: &Column) -> Result<Option<String>> {
        self.lease.run(async |connection| catalog::read_collation(connection, table, column).await).await
    }

    async fn is_case_insensitive(&mut self, table: &TableName, column: &Column) -> Result<bool> {
        Ok(self.read_collation(table, column).await?.is_some_and(|name| name.ends_with("_ci")))
    }

    async fn read_constraints(&mut self, table: &TableName) -> Result<Constraints> {
        self.lease.run(async |connection| constraints::read_constraints(connection, table).await).await
    }

    async fn list_base_tables(&mut self, table: &TableName) -> Result<Vec<String>> {
        self.lease.run(async |connection| constraints::list_base_tables(connection, table).await).await
    }

    async fn list_references(&mut self, table: &TableName) -> Result<References> {
        self.lease.run(async |connection| constraints::list_references(connection, table).await).await
    }

    async fn can_list_all_foreign_keys(&mut self) -> Result<bool> {
        self.lease.run(async |connection| constraints::can_list_all_foreign_keys(connection).await).await
    }

    async fn close(self: Box<Self>) {
        self.lease.close().await;
    }
}

#[async_trait]
impl Writer for Transaction {
    async fn insert(&mut self, target: &WriteTarget, rows: BatchStream<'_>) -> Result<u64> {
        let rows = self.lease.monitor.exempt_input(rows);
        let table = &target.table.name;
        self.lease.run(async |connection| inserts::insert(connection, table, &target.columns, rows).await).await
    }

    async fn insert_returning(&mut self, target: &WriteTarget, rows: Batch, generated: &[Column]) -> Result<Batch> {
        self.lease.run(async |connection| inserts::insert_returning(connection, target, rows, generated).await).await
    }

    async fn update(&mut self, target: &WriteTarget, key_len: usize, rows: BatchStream<'_>) -> Result<u64> {
        if target.columns.len() <= key_len {
            return Ok(0);
        }
        let staging = Staging::new(DIALECT, target, key_len);
        let update = statements::build_update(&staging)?;
        self.execute_staged(staging, rows, &update).await
    }

    async fn delete(&mut self, target: &WriteTarget, keys: BatchStream<'_>) -> Result<u64> {
        let staging = Staging::new(DIALECT, target, target.columns.len());
        let delete = statements::build_delete(&staging)?;
        self.execute_staged(staging, keys, &delete).await
    }

    async fn delete_all(&mut self, target: &WriteTarget) -> Result<u64> {
        self.execute_counted(&statements::build_delete_all(target)?).await
    }

    /// Best effort: Galera has no named locks, and terminating another user's connection needs a privilege.
    async fn fence_older_sessions(&mut self, lock_name: &str, epoch: i32) -> Result<()> {
        // Named locks are global to the server, so the name includes the database.
        let key = xxhash_rust::xxh3::xxh3_64(lock_name.as_bytes());
        let format_lock_name = |epoch: i32| format!("concat('ferryline {key:x} ', crc32(database()), ' {epoch}')");
        if self.lease.execute(&format!("DO get_lock({}, 0)", format_lock_name(epoch))).await.is_err() {
            return Ok(());
        }
        self.release_lock_at_end(&format_lock_name(epoch));
        let mut holders_query = String::from("SELECT NULL");
        for lower_epoch in (0..epoch).rev().take(MAX_FENCED_EPOCHS) {
            holders_query += &format!(" UNION ALL SELECT is_used_lock({})", format_lock_name(lower_epoch));
        }
        self.lease.run(async |connection| kill_connections(connection, &holders_query).await).await
    }

    async fn acquire_write_locks(&mut self, tables: &[TableName]) -> Result<()> {
        for (lock_name, table) in locks::list_write_locks(self.lease.begin_operation()?, tables) {
            let wait_description = format!("another run that writes the table \"{table}\" in");
            let acquire =
                async |connection: &mut Connection| locks::acquire_write_lock(connection, &lock_name, table).await;
            if self.lease.run_as(&wait_description, acquire).await? {
                self.release_lock_at_end(&lock_name);
            }
        }
        self.lease.end_operation(Ok(()))
    }

    async fn begin_subtransaction(&mut self) -> Result<()> {
        self.lease.execute(sql::BEGIN_SUBTRANSACTION).await
    }

    async fn end_subtransaction(&mut self, keeps_changes: bool) -> Result<()> {
        self.lease.execute(sql::build_end_subtransaction(keeps_changes)).await
    }

    async fn set_savepoint(&mut self) -> Result<()> {
        self.lease.execute(sql::SET_SAVEPOINT).await
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        self.lease.execute(sql::ROLL_BACK_TO_SAVEPOINT).await
    }

    async fn call_procedure(&mut self, procedure: &TableName) -> Result<()> {
        self.lease.is_reusable = false;
        self.lease.execute("SAVEPOINT ferryline_call").await?;
        self.lease.execute(&format!("CALL {}()", sql::quote_table(DIALECT, procedure))).await?;
        // Without XA, only a lost savepoint shows that the procedure has ended the transaction.
        self.lease.execute("RELEASE SAVEPOINT ferryline_call").await.map_err(|error| match error {
            Error::Unavailable(_) => error,
            _ => error
                .with_context(format!("The procedure \"{procedure}\" must not commit, roll back or change tables.")),
        })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.lease.commit(&self.commit_sql).await
    }
}
