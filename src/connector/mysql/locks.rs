//! Locks on the tables that a run reads or writes.
//!
//! A reader locks its tables before its snapshot is taken, because a table that RENAME TABLE has swapped in is empty
//! in an older snapshot. A statement holds a metadata lock on each of its tables, and on those under its views, until
//! the transaction ends; InnoDB takes the snapshot at the first row. Writers exclude each other with named locks.

use mysql_async::prelude::Queryable;

use super::dialect::DIALECT;
use super::driver::{Connection, Settings};
use super::errors::{LOCK_WAIT_TIMEOUT, NO_SUCH_TABLE, has_code, map_driver_error};
use super::{catalog, source_query};
use crate::connector::sql::{self, Lease};
use crate::connector::{Table, TableName};
use crate::error::{Error, Result};

/// The number of tables that a message names.
const MAX_NAMED_TABLES: usize = 10;
/// A longer UNION may overflow the stack of the server's thread.
const MAX_TABLES_PER_STATEMENT: usize = 250;

/// `lease` is in a transaction that has no snapshot yet. `tables` is not empty.
pub async fn lock_source_tables(lease: &mut Lease<Settings>, tables: &[&Table]) -> Result<()> {
    let mut names = sql::join_list(tables.iter().take(MAX_NAMED_TABLES).map(|table| table.name.to_string()));
    if tables.len() > MAX_NAMED_TABLES {
        names += ", ...";
    }
    let timeout_error = sql::describe_lock_timeout(&names, lease.get_limits().lock_timeout);
    let wait_description = format!("a lock on the table \"{names}\" in");
    lease
        .run_as(&wait_description, async |connection| lock_and_compare(connection, tables, names, timeout_error).await)
        .await
}

async fn lock_and_compare(
    connection: &mut Connection,
    tables: &[&Table],
    names: String,
    timeout_error: Error,
) -> Result<()> {
    // Optimizing a view or a query can read a row, which takes the snapshot, so the tables are locked by one statement.
    // If there are too many, those with a primary key, which cannot be views, come first. The server retries a statement
    // after a deadlock.
    let mut ordered_tables = tables.to_vec();
    if tables.len() > MAX_TABLES_PER_STATEMENT {
        ordered_tables.sort_by_key(|table| table.primary_key.is_empty());
    }
    let mut statements = Vec::new();
    for chunk in ordered_tables.rchunks(MAX_TABLES_PER_STATEMENT).rev() {
        let sources = chunk.iter().map(|table| sql::format_table_source(DIALECT, table));
        let selects: Vec<_> = sources.map(|source| format!("(SELECT 1 FROM {source} AS t LIMIT 0)")).collect();
        statements.push(selects.join(" UNION ALL "));
    }
    for statement in statements {
        match connection.conn.query_drop(statement).await {
            Ok(()) => {}
            Err(error) if has_code(&error, NO_SUCH_TABLE) => return Err(Error::TableChanged(names)),
            Err(error) if has_code(&error, LOCK_WAIT_TIMEOUT) => return Err(timeout_error),
            Err(error) => return Err(sql::map_read_error(map_driver_error(error))),
        }
    }
    let table_names: Vec<_> =
        tables.iter().filter(|table| table.query.is_none()).map(|table| table.name.clone()).collect();
    let current_tables = catalog::read_tables(connection, &table_names).await?;
    for table in tables {
        match &table.query {
            Some(query) => {
                let current = source_query::describe_query(connection, &table.name.name, query).await?;
                table.require_unchanged(Some(&current))?;
            }
            None => table.require_unchanged(current_tables.get(&table.name))?,
        }
    }
    Ok(())
}

/// SQL expressions for the names of the tables' locks, each with its table, in an order that all data stores share.
pub fn list_write_locks<'a>(connection: &Connection, tables: &'a [TableName]) -> Vec<(String, &'a TableName)> {
    let database = connection.conn.opts().db_name();
    let mut locks = Vec::new();
    for table in tables {
        // Folded, because a server may ignore the case of names.
        let name = format!("{}.{}", table.schema.as_deref().or(database).unwrap_or(""), table.name).to_lowercase();
        locks.push((format!("'ferryline table {:x}'", xxhash_rust::xxh3::xxh3_128(name.as_bytes())), table));
    }
    locks.sort_by(|left, right| left.0.cmp(&right.0));
    locks.dedup_by(|left, right| left.0 == right.0);
    locks
}

/// Returns false if the server has no named locks.
pub async fn acquire_write_lock(connection: &mut Connection, lock_name: &str, table: &TableName) -> Result<bool> {
    match connection.query::<Option<bool>>(&format!("SELECT get_lock({lock_name}, @@innodb_lock_wait_timeout)")).await {
        Ok(acquired) if acquired == [Some(true)] => Ok(true),
        Ok(_) => Err(Error::unavailable(format!(
            "Another run is writing the table \"{table}\", and did not finish within lockTimeoutSeconds."
        ))),
        // Some versions of Galera have no named locks.
        Err(Error::Failed(_) | Error::Denied(_)) if connection.is_mariadb && !connection.supports_xa => Ok(false),
        Err(error) => Err(error),
    }
}
