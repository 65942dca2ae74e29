//! The `Reader` and `Writer` implementations.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;

use super::connection_driver::poll_connections_inline;
use super::copy::{copy_in, copy_out, raise_backend_malloc_threshold};
use super::dialect::DIALECT;
use super::driver::Connection;
use super::errors::map_select_error;
use super::locks::LockedTables;
use super::parameters::{ParameterRows, collect_if_small};
use super::query::build_locking_query;
use super::relation::{self, Relation};
use super::settings::Settings;
use super::{
    bulk_load, catalog, constraints, ddl, inserts, isolation, normalize, parallel_scan, precheck, short_read,
    statements,
};
use crate::connector::sql::{self, Driver, Lease, Pool, Savepoint, Session, Staging};
use crate::connector::{
    Constraints, ForeignKey, PrecheckFailure, Reader, References, Select, Table, TableAlteration, TableName,
    WriteTarget, Writer,
};
use crate::data::{Batch, BatchStream, Column, ConversionError};
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool, stream_batches};

/// In a smaller batch, bisection finds the bad rows faster, and reports PostgreSQL's own messages.
const MIN_PRECHECK_ROWS: usize = 500;

pub struct Transaction {
    lease: Lease<Settings>,
    /// Supplies a reader's second connection for a parallel scan. None in a writer, whose changes that would not see.
    reader_pool: Option<Arc<Pool<Settings>>>,
    /// The second connection, during a parallel scan.
    second_lease: Option<Lease<Settings>>,
    /// What a reader locked before its snapshot.
    locked_tables: LockedTables,
    /// The tables that a writer has locked in order to select from them.
    selected_tables: HashSet<TableName>,
    /// See `PostgresConnector::new_internal`.
    is_internal: bool,
    relations: HashMap<TableName, Arc<Relation>>,
    /// Tables that the transaction is about to load. Their relations are read together, when the first is needed.
    announced_tables: Vec<TableName>,
    /// `setval` statements. Each may scan its table, so they are deferred while consecutive calls load that table.
    pending_sequence_updates: Vec<String>,
    savepoint: Savepoint,
}

/// The input rows of an update or a delete.
struct StagedInput<'a> {
    /// The staging table, or a query over `parameters`.
    sql: String,
    parameters: ParameterRows<'a>,
}

impl Transaction {
    pub fn new_reader(lease: Lease<Settings>, pool: Arc<Pool<Settings>>, locked_tables: LockedTables) -> Self {
        Self { reader_pool: Some(pool), locked_tables, ..Self::new_writer(lease, false) }
    }

    pub fn new_writer(lease: Lease<Settings>, is_internal: bool) -> Self {
        Self {
            lease,
            reader_pool: None,
            second_lease: None,
            locked_tables: LockedTables::default(),
            selected_tables: HashSet::new(),
            is_internal,
            relations: HashMap::new(),
            announced_tables: Vec::new(),
            pending_sequence_updates: Vec::new(),
            savepoint: Savepoint::default(),
        }
    }

    /// COPY takes its snapshot before its locks, even under READ COMMITTED. A COPY that has waited for a TRUNCATE would
    /// see the reloaded table as empty.
    async fn lock_for_select(&mut self, table: &Table) -> Result<()> {
        if self.reader_pool.is_some() || self.is_internal || !self.selected_tables.insert(table.name.clone()) {
            return Ok(());
        }
        let wait_description = format!("a lock on the table \"{}\" in", table.name);
        let query = build_locking_query(table);
        self.lease.run_as(&wait_description, async |connection| Settings::execute(connection, &query).await).await
    }

    /// The caller applies the read timeout.
    fn stream_rows(&mut self, select: &Select, checks_isolation: bool) -> Result<BatchStream<'_>> {
        let query = sql::build_select(DIALECT, select)?;
        let select = select.clone();
        let map_error = if self.reader_pool.is_some() { map_select_error } else { sql::map_read_error };
        Ok(Box::pin(async_stream::try_stream! {
            let Connection { client, driver, .. } = &*self.lease.begin_operation()?;
            let parallel_plan = match &self.reader_pool {
                Some(pool) => parallel_scan::plan_scan(pool, client, &select).await.map_err(sql::map_read_error)?,
                None => None,
            };
            let column_count = select.columns.len();
            raise_backend_malloc_threshold(client, column_count).await?;
            let rows = match parallel_plan {
                Some((second_lease, ranges)) => {
                    let second = &*self.second_lease.insert(second_lease).begin_operation()?;
                    raise_backend_malloc_threshold(&second.client, column_count).await?;
                    let rows = ranges.stream_rows([client, &second.client], query);
                    poll_connections_inline(vec![driver, &second.driver], rows.boxed())
                }
                None if select.limit.is_some_and(|limit| limit <= short_read::MAX_ROWS) => {
                    poll_connections_inline(vec![driver], short_read::stream_rows(client, query).boxed())
                }
                None => poll_connections_inline(vec![driver], copy_out(client, query).boxed()),
            };
            for await batch in rows {
                yield batch.map_err(map_error)?;
            }
            self.locked_tables.verify_read(client, &select.table).await?;
            if checks_isolation {
                isolation::check_transaction(client).await?;
            }
            if let Some(second_lease) = self.second_lease.take() {
                second_lease.close_with(Ok(())).await?;
            }
            self.lease.end_operation(Ok(()))?;
        }))
    }

    /// Fails if user-defined code has used the catalog in this transaction.
    async fn check_isolation(&mut self) -> Result<()> {
        if self.is_internal || !self.lease.begin_operation()?.has_catalog {
            return Ok(());
        }
        // Deferred triggers would otherwise run after the check.
        self.lease.execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        self.lease.run(async |connection| isolation::check_transaction(&connection.client).await).await
    }

    async fn get_relation(&mut self, target: &WriteTarget) -> Result<Arc<Relation>> {
        let name = &target.table.name;
        if self.is_internal {
            return Ok(Arc::new(Relation::from_columns(&target.columns)));
        }
        if let Some(cached) = self.relations.get(name) {
            return Ok(cached.clone());
        }
        let mut names = std::mem::take(&mut self.announced_tables);
        names.push(name.clone());
        let relations =
            self.lease.run(async |connection| relation::read_relations(&connection.client, &names).await).await?;
        self.relations.extend(names.into_iter().zip(relations.into_iter().map(Arc::new)));
        self.relations.get(name).cloned().ok_or_else(|| Error::internal("read_relations omitted a table"))
    }

    /// Executes the pending `setval` statements that are not in `deferred`, then makes `deferred` the pending list.
    async fn flush_sequence_updates(&mut self, deferred: Vec<String>) -> Result<()> {
        for statement in self.pending_sequence_updates.iter().filter(|statement| !deferred.contains(statement)) {
            self.lease.execute(statement).await?;
        }
        self.pending_sequence_updates = deferred;
        Ok(())
    }

    async fn prepare_insert(&mut self, target: &WriteTarget) -> Result<Arc<Relation>> {
        let relation = self.get_relation(target).await?;
        let sequence_updates = inserts::build_sequence_updates(&relation, &target.table.name, &target.columns)?;
        self.flush_sequence_updates(sequence_updates).await?;
        Ok(relation)
    }

    /// Binds few `rows` as parameters, and copies many into the staging table.
    async fn stage_rows<'a>(&mut self, staging: &Staging<'a>, mut rows: BatchStream<'_>) -> Result<StagedInput<'a>> {
        let target = staging.target;
        if let Some(parameters) = ParameterRows::try_collect(&target.columns, &mut rows).await? {
            return Ok(StagedInput { sql: parameters.build_values_query(&staging.columns), parameters });
        }
        let relation = self.get_relation(target).await?;
        self.lease.execute(&statements::build_create_staging(staging)).await?;
        let insert_target = staging.format_staging_target();
        let rows = self.lease.monitor.exempt_input(rows);
        self.lease
            .run(async |connection| copy_in(&connection.client, &insert_target, &relation, &target.columns, rows).await)
            .await?;
        self.lease.execute(&statements::build_analyze(staging)).await?;
        Ok(StagedInput { sql: staging.name.to_string(), parameters: ParameterRows::default() })
    }

    /// Returns the number of rows that `statement` changed or returned.
    async fn execute_counted(&mut self, statement: &str, parameters: &ParameterRows<'_>) -> Result<u64> {
        self.lease.run(async |connection| parameters.execute(&connection.client, statement).await).await
    }
}

#[async_trait]
impl Reader for Transaction {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        self.lock_for_select(&select.table).await?;
        let is_query = select.table.query.is_some();
        // A query may take session-level locks, which a rollback does not release.
        self.lease.is_reusable &= !is_query;
        // Whether a function has read the catalog is known only after the last row, and no row may be used before.
        let buffers_rows =
            (is_query || self.locked_tables.may_call_functions) && self.lease.begin_operation()?.has_catalog;
        let monitor = self.lease.monitor.clone();
        let rows = monitor.watch_output(self.stream_rows(select, buffers_rows)?);
        Ok(if buffers_rows { collect_into_spool(rows).await?.stream()? } else { rows })
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        let select = Select { locks_rows: false, order: Vec::new(), ..select.clone() };
        let estimate =
            self.lease.run(async |connection| catalog::estimate_row_count(&connection.client, &select).await);
        estimate.await.map_err(sql::map_read_error)
    }

    async fn normalize_texts(
        &mut self,
        column: &Column,
        texts: &[&str],
    ) -> Result<Vec<Result<String, ConversionError>>> {
        self.lease.run(async |connection| normalize::normalize_texts(&connection.client, column, texts).await).await
    }

    async fn read_collation(&mut self, table: &TableName, column: &Column) -> Result<Option<String>> {
        self.lease.run(async |connection| catalog::read_collation(&connection.client, table, column).await).await
    }

    async fn is_case_insensitive(&mut self, table: &TableName, column: &Column) -> Result<bool> {
        self.lease.run(async |connection| catalog::is_case_insensitive(&connection.client, table, column).await).await
    }

    async fn read_constraints(&mut self, table: &TableName) -> Result<Constraints> {
        self.lease.run(async |connection| constraints::read_constraints(&connection.client, table).await).await
    }

    async fn list_base_tables(&mut self, table: &TableName) -> Result<Vec<String>> {
        self.lease.run(async |connection| constraints::list_base_tables(&connection.client, table).await).await
    }

    async fn list_references(&mut self, table: &TableName) -> Result<References> {
        self.lease.run(async |connection| constraints::list_references(&connection.client, table).await).await
    }

    async fn close(self: Box<Self>) {
        let leases = self.second_lease.into_iter().chain([self.lease]);
        futures::future::join_all(leases.map(Lease::close)).await;
    }
}

#[async_trait]
impl Writer for Transaction {
    async fn insert(&mut self, target: &WriteTarget, mut rows: BatchStream<'_>) -> Result<u64> {
        // On a user's table, rules and identity columns make INSERT differ from COPY.
        if self.is_internal
            && let Some(parameters) = ParameterRows::try_collect(&target.columns, &mut rows).await?
        {
            let Some(insert) = parameters.build_insert(&target.table.name) else { return Ok(0) };
            return self.execute_counted(&insert, &parameters).await;
        }
        let relation = self.prepare_insert(target).await?;
        let rows = self.lease.monitor.exempt_input(rows);
        self.lease.run(async |connection| inserts::insert(&connection.client, &relation, target, rows).await).await
    }

    fn announce_new_tables(&mut self, tables: Vec<TableName>) {
        self.announced_tables = tables;
    }

    async fn insert_into_new_table(&mut self, target: &WriteTarget, mut rows: BatchStream<'_>) -> Result<u64> {
        if let Some(batches) = collect_if_small(&mut rows, bulk_load::MIN_BULK_LOAD_BYTES).await? {
            return self.insert(target, stream_batches(batches.into_iter().map(Ok))).await;
        }
        let table = &target.table.name;
        let rebuild = self.lease.run(async |connection| bulk_load::plan_key_rebuild(&connection.client, table).await);
        let Some(rebuild) = rebuild.await? else { return self.insert(target, rows).await };
        self.lease.execute(&rebuild.drop_key).await?;
        let relation = self.prepare_insert(target).await?;
        let rows = self.lease.monitor.exempt_input(rows);
        let row_count = self
            .lease
            .run(async |connection| bulk_load::load_rows(&connection.client, &relation, target, rows).await)
            .await?;
        self.lease.execute(&rebuild.add_key).await?;
        Ok(row_count)
    }

    async fn alter_table(&mut self, alteration: &TableAlteration) -> Result<()> {
        let statement = ddl::build_alter_table(alteration)?;
        self.execute(&statement).await.map_err(|error| sql::add_alteration_context(error, alteration))
    }

    async fn insert_returning(&mut self, target: &WriteTarget, rows: Batch, generated: &[Column]) -> Result<Batch> {
        let relation = self.prepare_insert(target).await?;
        self.lease
            .run(async |connection| {
                inserts::insert_returning(&connection.client, &relation, target, rows, generated).await
            })
            .await
    }

    async fn precheck_constraints(&mut self, target: &WriteTarget, rows: Batch) -> Result<Vec<PrecheckFailure>> {
        if rows.len() < MIN_PRECHECK_ROWS {
            return Ok(Vec::new());
        }
        let relation = self.get_relation(target).await?;
        let failures = self
            .lease
            .run(async |connection| precheck::find_failures(&connection.client, &relation, target, rows).await)
            .await;
        if let Err(Error::Unavailable(_)) = failures {
            return failures;
        }
        self.roll_back_to_savepoint().await?;
        // A row can fail the check query itself, as by a division by zero. The insert then finds the bad rows.
        Ok(failures.unwrap_or_default())
    }

    async fn update(&mut self, target: &WriteTarget, key_len: usize, rows: BatchStream<'_>) -> Result<u64> {
        if target.columns.len() <= key_len {
            return Ok(0);
        }
        let staging = Staging::new(DIALECT, target, key_len);
        let value_columns = staging.value_columns();
        // Only a column with a default can be an identity column or have a sequence.
        let relation = if value_columns.iter().any(|column| column.has_default) {
            self.get_relation(target).await?
        } else {
            Arc::new(Relation::from_columns(value_columns))
        };
        let input = self.stage_rows(&staging, rows).await?;
        let mut assigned_columns = Vec::new();
        for column in value_columns {
            if !relation.get_attribute(column)?.is_generated_always {
                assigned_columns.push(column.clone());
                continue;
            }
            let probe = statements::build_change_probe(&staging, &input.sql, column)?;
            if self.execute_counted(&probe, &input.parameters).await? > 0 {
                let error = ConversionError::new(
                    "differs from the stored value, and PostgreSQL cannot update a GENERATED ALWAYS AS IDENTITY column",
                );
                return Err(error.to_row_error(&column.name));
            }
        }
        let mut row_count = 0;
        if !assigned_columns.is_empty() {
            let update = statements::build_update(&staging, &input.sql, &assigned_columns)?;
            row_count = self.execute_counted(&update, &input.parameters).await?;
        }
        for statement in inserts::build_sequence_updates(&relation, &target.table.name, value_columns)? {
            if !self.pending_sequence_updates.contains(&statement) {
                self.pending_sequence_updates.push(statement);
            }
        }
        Ok(row_count)
    }

    async fn delete(&mut self, target: &WriteTarget, keys: BatchStream<'_>) -> Result<u64> {
        let staging = Staging::new(DIALECT, target, target.columns.len());
        let input = self.stage_rows(&staging, keys).await?;
        self.execute_counted(&statements::build_delete(&staging, &input.sql)?, &input.parameters).await
    }

    async fn delete_all(&mut self, target: &WriteTarget) -> Result<u64> {
        self.execute_counted(&statements::build_delete_all(target)?, &ParameterRows::default()).await
    }

    async fn fence_older_sessions(&mut self, lock_name: &str, epoch: i32) -> Result<()> {
        let key = xxhash_rust::xxh3::xxh3_64(lock_name.as_bytes()) >> 33;
        let statements = format!(
            "SELECT pg_advisory_xact_lock_shared({key}, {epoch});
             DO $$ BEGIN
                PERFORM pg_terminate_backend(pid) FROM pg_locks
                WHERE locktype = 'advisory' AND objsubid = 2 AND classid = {key} AND objid::int8 < {epoch}
                    AND pid <> pg_backend_pid()
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
             EXCEPTION WHEN insufficient_privilege THEN NULL;
             END $$"
        );
        self.lease.execute(&statements).await
    }

    async fn acquire_write_locks(&mut self, tables: &[TableName]) -> Result<()> {
        let wait_description = "another run that writes the same table in";
        let statement = constraints::build_lock_statement(tables);
        self.lease.run_as(wait_description, async |connection| Settings::execute(connection, &statement).await).await
    }

    async fn count_own_inserts(&mut self, table: &TableName) -> Result<Option<i64>> {
        self.lease.run(async |connection| constraints::count_own_inserts(&connection.client, table).await).await
    }

    async fn defer_constraints(&mut self) -> Result<()> {
        self.lease.execute("SET CONSTRAINTS ALL DEFERRED").await
    }

    async fn undefer_constraints(&mut self, tables: &[TableName]) -> Result<()> {
        self.lease.execute(&constraints::build_undefer_statement(tables)).await
    }

    async fn find_dangling_references(&mut self, foreign_key: &ForeignKey, columns: &[Column]) -> Result<Spool> {
        let query = sql::build_dangling_references_query(DIALECT, foreign_key, columns)?;
        self.lease.run(async |connection| collect_into_spool(copy_out(&connection.client, query).boxed()).await).await
    }

    async fn begin_subtransaction(&mut self) -> Result<()> {
        self.lease.execute(&self.savepoint.begin_subtransaction()).await
    }

    async fn end_subtransaction(&mut self, keeps_changes: bool) -> Result<()> {
        self.selected_tables.clear();
        self.lease.execute(self.savepoint.end_subtransaction(keeps_changes)).await
    }

    async fn set_savepoint(&mut self) -> Result<()> {
        self.lease.execute(&self.savepoint.set()).await
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        // The rollback releases the locks that were taken after the savepoint.
        self.selected_tables.clear();
        self.lease.execute(sql::ROLL_BACK_TO_SAVEPOINT).await
    }

    async fn call_procedure(&mut self, procedure: &TableName) -> Result<()> {
        sql::check_table_name(DIALECT, procedure)?;
        self.lease.is_reusable = false;
        self.execute(&format!("CALL {}()", sql::quote_table(DIALECT, procedure))).await
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        if let Err(error) = self.check_isolation().await {
            self.lease.close().await;
            return Err(error);
        }
        let mut statements = std::mem::take(&mut self.pending_sequence_updates);
        // In a failed transaction, COMMIT alone would roll back and report success. The SELECT fails instead.
        statements.push("SELECT; COMMIT".into());
        self.lease.commit(&statements.join("; ")).await
    }
}

#[async_trait]
impl Session for Transaction {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.flush_sequence_updates(Vec::new()).await?;
        self.relations.clear();
        self.lease.execute(sql).await
    }
}
