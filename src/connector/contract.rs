//! The traits that every data store implements. `tests/it/connectors` tests each connector against them.
//!
//! Errors: `BadRows` only if values or constraints are the cause, so that other rows may still succeed; `Unavailable`
//! for an outage or a timeout; `Denied` for credentials and privileges; `Failed` for any other error of the store. No
//! message quotes a row's value or a secret.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Capabilities, ColumnChange, ConnectionLimiter, Constraints, ForeignKey, NewTable, ParentKeys, References, Select,
    SourceStatus, Table, TableAlteration, TableKind, TableListing, TableName, TableVersion, limiter,
};
use crate::data::{Batch, BatchStream, Column, Condition, ConversionError};
use crate::error::{Error, Result};
use crate::operator::Spool;

/// A data store that has tables. Constructing a connector does not connect.
#[async_trait]
pub trait Connector: Send + Sync {
    fn capabilities(&self) -> &'static Capabilities;

    /// Returns the sorted names of the tables and views, in the form that `describe_table` accepts.
    async fn list_table_names(&self) -> Result<Vec<String>>;

    /// Returns the name that the table `name` has in other stores. That of a file has no extension.
    fn to_logical_name(&self, name: &TableName) -> TableName {
        name.clone()
    }

    /// Adds what the store needs to a template of table names, such as a file extension. Call it before substituting.
    fn complete_table_template(&self, template: &str) -> String {
        template.to_owned()
    }

    /// Makes the name of another store's table or schema safe to substitute into a template.
    fn escape_name_part(&self, part: &str) -> String {
        part.to_owned()
    }

    /// `name` is `table` or `schema.table`. It matches exactly or, if that is unambiguous, case-insensitively.
    async fn describe_table(&self, name: &str) -> Result<Option<Table>>;

    /// Like `describe_table`, for the source of a child transfer. A table with `Table::path_fields` has only the rows
    /// of its parents. `parent` is None unless all linked fields are in the parent's table.
    async fn describe_child_table(&self, name: &str, _parent: Option<ParentKeys<'_>>) -> Result<Option<Table>> {
        self.describe_table(name).await
    }

    /// For a store that must read all rows of a table in order to describe it: returns a connector that sees only about
    /// the first `row_count` rows of each table. A run must not use it.
    fn to_sampler(&self, _row_count: u64) -> Option<Arc<dyn Connector>> {
        None
    }

    /// With `Capabilities::is_paged`: from now on, a select reads its pages twice, and returns the rows of both passes.
    fn require_second_pass(&self) {}

    /// Like `list_table_names`, with the schema and the kind of each table.
    async fn list_tables(&self) -> Result<Vec<TableListing>> {
        let names = self.list_table_names().await?.into_iter().map(TableName::unqualified);
        Ok(names.map(|name| TableListing { name, schema: None, kind: TableKind::Table }).collect())
    }

    /// `describe_table` for each of `names`. A database uses a fixed number of queries for all ordinary tables.
    async fn describe_tables(&self, names: &[String]) -> Result<Vec<Option<Table>>> {
        let mut tables = Vec::new();
        for name in names {
            tables.push(self.describe_table(name).await?);
        }
        Ok(tables)
    }

    /// Describes the result of `query`, which must be one `SELECT`, as a table with the label `name`. The label cannot
    /// be passed to a method that takes a `TableName`, and only a reader may select from the table.
    async fn describe_query(&self, _name: &str, _query: &str) -> Result<Table> {
        Err(Error::invalid_input("Only a SQL database can run a query."))
    }

    /// Describes the files that the directory, pattern or file `name` matches as one table. None if there is no such file.
    async fn describe_file_set(&self, _name: &str) -> Result<Option<Table>> {
        Ok(None)
    }

    /// Returns the foreign keys that `tables` declare. Their names are those of `Table::name`.
    async fn list_foreign_keys(&self, _tables: &[TableName]) -> Result<Vec<ForeignKey>> {
        Ok(Vec::new())
    }

    /// Computes the schema of a new table for `columns` of another store: the closest lossless types, and a primary
    /// key on `key` that compares exactly. With `generates_key`, the store fills that key. Nothing is created.
    async fn plan_table_schema(
        &self,
        name: &str,
        columns: &[Column],
        key: &[String],
        generates_key: bool,
    ) -> Result<Table>;

    /// Creates a table from the result of `plan_table_schema`, unless it exists. No later rollback drops it.
    async fn create_table(&self, table: &Table) -> Result<()>;

    /// `plan_table_schema` for a table of `sourceTables`. A database keeps `NOT NULL` and accepts a missing schema, and
    /// leaves its privileges to `check_can_create_tables`.
    async fn plan_selected_table(&self, table: &NewTable) -> Result<Table> {
        self.plan_table_schema(&table.name, &table.columns, &table.key, false).await
    }

    /// Fails if `create_tables` is known to fail for `tables`.
    async fn check_can_create_tables(&self, _tables: &[TableName]) -> Result<()> {
        Ok(())
    }

    /// `create_table` for each of `tables`, after creating their missing schemas. A failure may leave some created.
    async fn create_tables(&self, tables: &[&Table]) -> Result<()> {
        for table in tables {
            self.create_table(table).await?;
        }
        Ok(())
    }

    /// Converts the columns of `changes`, which are of another store, to this store's types, and omits the changes that
    /// would have no effect or narrow a column. Nothing is altered.
    async fn plan_alteration(&self, _table: &Table, _changes: &[ColumnChange]) -> Result<TableAlteration> {
        Err(Error::internal("this store cannot alter tables"))
    }

    /// Applies `alteration` in a transaction of its own. The caller must have no writer open.
    async fn alter_table(&self, alteration: &TableAlteration) -> Result<()> {
        let mut writer = self.begin_write().await?;
        writer.alter_table(alteration).await?;
        writer.commit().await
    }

    /// Every select of the reader sees one snapshot, which is taken before this call returns.
    async fn begin_read(&self) -> Result<Box<dyn Reader>>;

    /// Like `begin_read`, but first locks `tables` against truncation, alteration and replacement until the reader
    /// closes. The snapshot is taken no later than the first select. Fails with `Error::TableChanged` if a table no
    /// longer matches its description.
    async fn begin_locked_read(&self, _tables: &[&Table]) -> Result<Box<dyn Reader>> {
        self.begin_read().await
    }

    /// None if the store has no connections.
    fn get_limiter(&self) -> Option<&ConnectionLimiter> {
        None
    }

    async fn begin_write(&self) -> Result<Box<dyn Writer>>;

    /// Like `begin_write`. If the store can enforce it, a procedure that tries to end the transaction fails and commits
    /// nothing.
    async fn begin_write_with_procedures(&self) -> Result<Box<dyn Writer>> {
        self.begin_write().await
    }

    /// Returns the ids of the other open transactions that may still write. None if the store cannot list them.
    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>>;

    /// Describes the sessions of those `ids` that are still open, for a warning.
    async fn describe_transactions(&self, _ids: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// None if the store cannot report it. The version includes the sequence of `column`.
    async fn get_table_version(&self, table: &Table, _column: Option<&Column>) -> Result<Option<TableVersion>> {
        Ok(table.identity.clone().map(TableVersion::exact))
    }

    async fn get_source_status(&self, _table: &Table) -> Result<SourceStatus> {
        Ok(SourceStatus::from_local_clock())
    }
}

/// Reserves one connection to each of `stores` until the permits are dropped. The caller must hold no connection.
pub async fn reserve_connections(stores: [&dyn Connector; 2]) -> Result<Vec<OwnedSemaphorePermit>> {
    let limiters = stores.into_iter().filter_map(Connector::get_limiter).collect();
    limiter::reserve_in_order(limiters).await
}

/// A read transaction. Dropping a reader or a writer cancels its statement and rolls back in the background.
#[async_trait]
pub trait Reader: Send {
    /// Streams rows in bounded memory. A value outside its column's type is `Cell::Invalid`.
    /// If the stream is dropped before its end, the next call must be `close`.
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>>;

    /// For progress reports only. None if no estimate is cheap.
    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>>;

    /// Returns, for each of `texts`, the text that the store would print after storing it in `column`, or why it cannot
    /// store it exactly. Writes nothing.
    async fn normalize_texts(
        &mut self,
        _column: &Column,
        texts: &[&str],
    ) -> Result<Vec<Result<String, ConversionError>>> {
        Ok(texts.iter().map(|text| Ok((*text).to_owned())).collect())
    }

    /// Returns the collation of `column` as SQL. None if texts are equal under it only when their bytes are.
    async fn read_collation(&mut self, _table: &TableName, _column: &Column) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether the store finds texts in `column` equal if they differ only in case.
    async fn is_case_insensitive(&mut self, _table: &TableName, _column: &Column) -> Result<bool> {
        Ok(false)
    }

    /// Empty for a store without user-defined constraints.
    async fn read_constraints(&mut self, _table: &TableName) -> Result<Constraints> {
        Ok(Constraints::default())
    }

    /// Identifies the tables that store the rows of `table`, which may be a view or have partitions. A table has the
    /// same identifier through every data store, and tables of different databases have different ones.
    async fn list_base_tables(&mut self, _table: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Returns the foreign keys that reference `table`. This may scan the database's whole catalog.
    async fn list_references(&mut self, _table: &TableName) -> Result<References> {
        Ok(References::default())
    }

    /// False if the database may hide the foreign keys of other tables from this user. Cheaper than `list_references`.
    async fn can_list_all_foreign_keys(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Cancels any statement whose future was dropped, rolls back, and waits until the store has released its locks.
    /// If the store is stalled or delays a stop, the release continues in the background.
    async fn close(self: Box<Self>);
}

/// A write transaction. Its selects see its own writes, and other sessions see none of them before `commit`.
///
/// Each input row has one cell for each column of the target, of that column's type, and no cell is absent or invalid.
/// An error in an input stream ends the write with that error. After any error, only `roll_back_to_savepoint` and
/// `close` may be called.
#[async_trait]
pub trait Writer: Reader {
    /// Identity columns accept the given values, and their sequences are advanced past them. With
    /// `Capabilities::replaces_tables`, the commit replaces the table with all inserted rows, even if there are none.
    /// Returns the row count that the store reports, which omits rows that a trigger skipped or stored elsewhere.
    async fn insert(&mut self, target: &WriteTarget, rows: BatchStream<'_>) -> Result<u64>;

    /// Names the tables that this run has created and will load, so that the store can describe them all at once.
    fn announce_new_tables(&mut self, _tables: Vec<TableName>) {}

    /// Like `insert`, for the first rows of a table that this run has created. The store may build the primary key's
    /// index after the load, so a duplicate key may be reported only at the end.
    async fn insert_into_new_table(&mut self, target: &WriteTarget, rows: BatchStream<'_>) -> Result<u64> {
        self.insert(target, rows).await
    }

    /// Applies the result of `Connector::plan_alteration`. Needs `Capabilities::has_transactional_ddl`.
    async fn alter_table(&mut self, _alteration: &TableAlteration) -> Result<()> {
        Err(Error::internal("this store cannot alter tables inside a transaction"))
    }

    /// Inserts `rows`, and returns the `generated` columns of each, in the same order.
    async fn insert_returning(&mut self, target: &WriteTarget, rows: Batch, generated: &[Column]) -> Result<Batch>;

    /// Returns some of the `rows` that an insert is certain to reject, in order, without trying each one.
    /// Nothing may have been written since the savepoint.
    async fn precheck_constraints(&mut self, _target: &WriteTarget, _rows: Batch) -> Result<Vec<PrecheckFailure>> {
        Ok(Vec::new())
    }

    /// Finds rows by the first `key_len` columns of `target`, and sets the other columns. Keys must be distinct.
    /// A key column may occur again among the other columns, to assign it a new value.
    /// Returns the number of matched rows, whether or not their values changed.
    async fn update(&mut self, target: &WriteTarget, key_len: usize, rows: BatchStream<'_>) -> Result<u64>;

    /// Deletes the rows that match one of `keys` in all columns of `target`, and returns their number.
    async fn delete(&mut self, target: &WriteTarget, keys: BatchStream<'_>) -> Result<u64>;

    /// Deletes all rows that satisfy `target.conditions`, and returns their number.
    async fn delete_all(&mut self, target: &WriteTarget) -> Result<u64>;

    /// Fencing: takes the lock `lock_name` with `epoch` until this transaction ends, and terminates the sessions that
    /// hold it with a lower epoch, so that a paused node cannot block its successor. A store that nodes do not share
    /// needs no implementation.
    async fn fence_older_sessions(&mut self, _lock_name: &str, _epoch: i32) -> Result<()> {
        Ok(())
    }

    /// Takes an exclusive advisory lock on each of `tables` until this transaction ends. It blocks other runs, but not
    /// other programs. Call it once, before any write: it locks in a global order. A store that has one writer at a
    /// time, or replaces tables atomically, needs no implementation.
    async fn acquire_write_locks(&mut self, _tables: &[TableName]) -> Result<()> {
        Ok(())
    }

    /// Returns a counter that rises by one for each row that this transaction inserts into `table`, and falls by one
    /// for each that it deletes. It ignores other sessions and rollbacks. None if the store has no such counter.
    async fn count_own_inserts(&mut self, _table: &TableName) -> Result<Option<i64>> {
        Ok(None)
    }

    /// Postpones the checks of all deferrable constraints to the commit.
    async fn defer_constraints(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes each statement check deferrable constraints, as far as the store can. Those that may hold only after all
    /// of `tables` are written stay deferred: the foreign keys between two of them, and their constraint triggers.
    async fn undefer_constraints(&mut self, _tables: &[TableName]) -> Result<()> {
        Ok(())
    }

    /// Returns the values of a deferred foreign key that have no referenced row, as the types of `columns`.
    async fn find_dangling_references(&mut self, _foreign_key: &ForeignKey, _columns: &[Column]) -> Result<Spool> {
        Ok(Spool::default())
    }

    /// Begins a subtransaction, which can be rolled back as a whole, and unsets the savepoint. `set_savepoint` works
    /// inside it. Subtransactions do not nest. Only a store that reports constraints needs an implementation.
    async fn begin_subtransaction(&mut self) -> Result<()> {
        Err(Error::internal("this store has no subtransactions"))
    }

    /// Rolls the subtransaction back unless `keeps_changes` is true, and unsets the savepoint.
    async fn end_subtransaction(&mut self, _keeps_changes: bool) -> Result<()> {
        Err(Error::internal("this store has no subtransactions"))
    }

    /// Sets the savepoint, replacing the previous one.
    async fn set_savepoint(&mut self) -> Result<()>;

    /// Undoes all writes since `set_savepoint`. The savepoint stays set.
    async fn roll_back_to_savepoint(&mut self) -> Result<()>;

    /// Calls a stored procedure without arguments.
    async fn call_procedure(&mut self, procedure: &TableName) -> Result<()>;

    /// The writes are durable when it returns. After an error other than `BadRows`, the outcome is unknown.
    async fn commit(self: Box<Self>) -> Result<()>;
}

/// A row that violates a constraint. `message` and `detail` are those of `Error::BadRows`.
pub struct PrecheckFailure {
    /// The row's index in the checked batch.
    pub row_index: usize,
    pub message: String,
    pub detail: String,
}

/// The table and the columns that a statement writes.
#[derive(Clone, Debug)]
pub struct WriteTarget {
    pub table: Table,
    pub columns: Vec<Column>,
    /// Updates and deletes affect only the rows that satisfy all of these.
    pub conditions: Vec<Condition>,
}

impl WriteTarget {
    pub fn new(table: &Table, columns: Vec<Column>) -> Self {
        Self { table: table.clone(), columns, conditions: Vec::new() }
    }
}
