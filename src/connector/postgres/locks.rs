//! Locks the tables of a read before its snapshot is taken.
//!
//! TRUNCATE, a rewriting ALTER TABLE and a swap of names do not respect snapshots: to an older one, the table is empty.
//! LOCK TABLE takes no snapshot, but it needs a privilege on the whole table, and rejects materialized views and
//! foreign tables. Those are locked by a query, which does take the snapshot; it is then checked, and taken again if
//! stale.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::catalog;
use super::dialect::DIALECT;
use super::driver::{Connection, build_begin_read};
use super::errors::map_driver_error;
use super::foreign_tables::ForeignTableCheck;
use super::query::{build_locking_query, query_rows, query_with_list, quote_tables};
use super::settings::Settings;
use crate::connector::sql::{self, Lease};
use crate::connector::{Table, TableName};
use crate::error::{Error, Result};

/// How long to wait for one table while holding others. It is below the default `deadlock_timeout`, so that a
/// transaction that locks the tables in another order is not chosen as the victim of a deadlock.
const HOLD_AND_WAIT_TIMEOUT: Duration = Duration::from_millis(400);
/// With fewer tables, a failed attempt would cost more round trips than a successful one saves.
const MIN_TABLES_TO_LOCK_AT_ONCE: usize = 8;

/// The relations that this transaction has locked, and that were created, rewritten or renamed after its snapshot.
/// The functions read the current catalog, and `pg_class` is read in the snapshot.
const STALE_RELATIONS: &str = "SELECT FROM pg_locks l
    CROSS JOIN LATERAL pg_identify_object('pg_class'::regclass, l.relation, 0) AS live
    LEFT JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND l.relation >= 16384
        AND live.type IN ('table', 'materialized view')
        AND (c.oid IS NULL OR c.relfilenode <> pg_relation_filenode(c.oid) OR live.name <> quote_ident(c.relname)
            OR live.schema <> c.relnamespace::regnamespace::text)";

/// What a reader has locked.
#[derive(Default)]
pub struct LockedTables {
    oids: HashMap<TableName, u32>,
    /// A view or a policy may call a function, and the tables that it reads are locked only when it runs.
    pub may_call_functions: bool,
}

fn build_set_lock_timeout(timeout: Duration) -> String {
    // Zero would mean no timeout.
    format!("SET LOCAL lock_timeout = {}", timeout.as_millis().max(1))
}

struct LockRequest<'a> {
    table: &'a Table,
    needs_query: bool,
}

impl LockRequest<'_> {
    fn build_statement(&self, connection: &Connection, is_first: bool, timeout: Duration) -> String {
        let set_timeout = build_set_lock_timeout(timeout);
        if !self.needs_query {
            return format!(
                "{set_timeout}; LOCK TABLE {} IN ACCESS SHARE MODE",
                sql::format_table_source(DIALECT, self.table)
            );
        }
        let lock = format!("{set_timeout}; {}", build_locking_query(self.table));
        // A query that has waited has a stale snapshot. Restarting in the same message leaves other sessions
        // almost no time to take the lock in between.
        if is_first { format!("{lock}; {}; {lock}", build_restart(connection)) } else { lock }
    }
}

fn build_restart(connection: &Connection) -> String {
    format!("ROLLBACK; {}; {}", build_begin_read(), connection.local_settings)
}

/// `lease` is in a transaction that has no snapshot yet. Afterwards it has one, in which `tables` are as described.
pub async fn lock_tables(lease: &mut Lease<Settings>, tables: &[&Table]) -> Result<LockedTables> {
    let lock_timeout = lease.get_limits().lock_timeout;
    let deadline = Instant::now() + lock_timeout;
    let mut requests: Vec<_> =
        tables.iter().map(|table| LockRequest { table, needs_query: table.query.is_some() }).collect();
    // A query takes the snapshot, so those requests come last.
    requests.sort_by_key(|request| request.needs_query);
    let mut has_all_locks = try_lock_all(lease, &requests).await?;
    let mut foreign_check = ForeignTableCheck::default();
    loop {
        let mut is_contended = true;
        let failure = if std::mem::take(&mut has_all_locks) {
            None
        } else {
            find_failing_request(lease, &requests, deadline).await?
        };
        match failure {
            None => {
                let needs_check = requests.iter().any(|request| request.needs_query);
                lease.execute(&build_set_lock_timeout(lock_timeout)).await?;
                let locked = lease.run(async |connection| {
                    take_snapshot(&connection.client, tables, needs_check, &mut foreign_check).await
                });
                if let Some(locked) = locked.await? {
                    return Ok(locked);
                }
            }
            Some((index, LockFailure::NeedsQuery)) => {
                let request = requests.remove(index);
                requests.push(LockRequest { needs_query: true, ..request });
                is_contended = false;
            }
            Some((index, LockFailure::Contended)) => requests[..=index].rotate_right(1),
        }
        if is_contended && Instant::now() >= deadline {
            return lease.run(async |_| Err(sql::describe_lock_timeout(&requests[0].table.name, lock_timeout))).await;
        }
        let restart = build_restart(lease.begin_operation()?);
        lease.execute(&restart).await?;
    }
}

/// Locks many tables in one round trip, if no lock needs a wait or a query. Otherwise restarts the transaction.
async fn try_lock_all(lease: &mut Lease<Settings>, requests: &[LockRequest<'_>]) -> Result<bool> {
    if requests.len() < MIN_TABLES_TO_LOCK_AT_ONCE || requests.iter().any(|request| request.needs_query) {
        return Ok(false);
    }
    let tables = sql::join_list(requests.iter().map(|request| sql::format_table_source(DIALECT, request.table)));
    if lease.execute(&format!("LOCK TABLE {tables} IN ACCESS SHARE MODE NOWAIT")).await.is_ok() {
        return Ok(true);
    }
    let restart = build_restart(lease.begin_operation()?);
    lease.execute(&restart).await?;
    Ok(false)
}

enum LockFailure {
    NeedsQuery,
    Contended,
}

/// Takes the locks in order. Only the first is waited for until `deadline`.
async fn find_failing_request(
    lease: &mut Lease<Settings>,
    requests: &[LockRequest<'_>],
    deadline: Instant,
) -> Result<Option<(usize, LockFailure)>> {
    for (index, request) in requests.iter().enumerate() {
        let timeout =
            if index == 0 { deadline.saturating_duration_since(Instant::now()) } else { HOLD_AND_WAIT_TIMEOUT };
        let statement = request.build_statement(lease.begin_operation()?, index == 0, timeout);
        let wait_description = format!("a lock on the table \"{}\" in", request.table.name);
        let result =
            lease.run_as(&wait_description, async |connection| try_lock(&connection.client, &statement, request).await);
        if let Some(failure) = result.await? {
            return Ok(Some((index, failure)));
        }
    }
    Ok(None)
}

async fn try_lock(client: &Client, statement: &str, request: &LockRequest<'_>) -> Result<Option<LockFailure>> {
    let Err(error) = client.batch_execute(statement).await else { return Ok(None) };
    let is_one_of = |states: [SqlState; 2]| error.code().is_some_and(|state| states.contains(state));
    if is_one_of([SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED]) {
        Ok(Some(LockFailure::Contended))
    } else if !request.needs_query && is_one_of([SqlState::INSUFFICIENT_PRIVILEGE, SqlState::WRONG_OBJECT_TYPE]) {
        Ok(Some(LockFailure::NeedsQuery))
    } else if is_one_of([SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME]) {
        Err(Error::TableChanged(request.table.name.to_string()))
    } else {
        Err(sql::map_read_error(map_driver_error(error)))
    }
}

/// None if the snapshot is stale. `needs_check` is true if it may be older than a lock.
async fn take_snapshot(
    client: &Client,
    tables: &[&Table],
    needs_check: bool,
    foreign_check: &mut ForeignTableCheck,
) -> Result<Option<LockedTables>> {
    let (queries, named_tables) = split_queries(tables);
    let names: Vec<_> = named_tables.iter().map(|table| table.name.clone()).collect();
    let query = "SELECT oid, relkind = 'v' OR relrowsecurity AS may_call_functions,
            relkind IN ('v', 'f') OR relhassubclass AS may_be_foreign
        FROM unnest($1) WITH ORDINALITY AS requested (name, n) JOIN pg_class ON oid = to_regclass(name) ORDER BY n";
    let rows = query_with_list(client, query, &quote_tables(&names)).await?;
    if rows.len() < names.len() {
        return Ok(None);
    }
    let mut locked = LockedTables { may_call_functions: !queries.is_empty(), ..LockedTables::default() };
    let mut maybe_foreign = queries.clone();
    for (index, row) in rows.iter().enumerate() {
        let table = named_tables[index];
        locked.oids.insert(table.name.clone(), row.get("oid"));
        if row.get("may_be_foreign") {
            maybe_foreign.push(table);
        }
        if row.get("may_call_functions") {
            locked.may_call_functions = true;
            // LOCK TABLE skips materialized views, and the tables of policies and of inlined functions.
            client.batch_execute(&build_locking_query(table)).await.map_err(map_driver_error)?;
        }
    }
    if (needs_check || locked.may_call_functions) && is_snapshot_stale(client).await? {
        return Ok(None);
    }
    if foreign_check.may_be_stale(client, &maybe_foreign).await? {
        return Ok(None);
    }
    let current_tables = catalog::read_tables(client, &names).await?;
    for (table, current) in named_tables.iter().zip(&current_tables) {
        table.require_unchanged(current.as_ref())?;
    }
    for table in queries {
        let Some(query) = &table.query else { continue };
        let current = catalog::describe_query(client, &table.name.name, query).await?;
        table.require_unchanged(Some(&Table { has_row_security: table.has_row_security, ..current }))?;
    }
    Ok(Some(locked))
}

/// Returns the tables that are queries, and the others.
fn split_queries<'a>(tables: &[&'a Table]) -> (Vec<&'a Table>, Vec<&'a Table>) {
    tables.iter().copied().partition(|table| table.query.is_some())
}

async fn is_snapshot_stale(client: &Client) -> Result<bool> {
    Ok(!query_rows(client, STALE_RELATIONS).await?.is_empty())
}

/// Whether a table with one of `names`, in any case, was dropped or renamed after the snapshot. A name may have a schema.
pub async fn was_replaced_since_snapshot(client: &Client, names: &[String]) -> Result<bool> {
    let mut names: Vec<_> = names.iter().map(|name| TableName::parse(name).name).collect();
    names.retain(|name| sql::check_identifier(DIALECT, name).is_ok());
    if names.is_empty() {
        return Ok(false);
    }
    // OFFSET 0 keeps the function from being called for every relation.
    let query = "SELECT FROM (
            SELECT oid, relname, relnamespace FROM pg_class
            WHERE lower(relname) IN (SELECT lower(name) COLLATE \"C\" FROM unnest($1) AS name)
                AND relkind IN ('r', 'p', 'v', 'm', 'f') OFFSET 0) AS c
        WHERE (pg_identify_object('pg_class'::regclass, c.oid, 0)).identity
            IS DISTINCT FROM c.relnamespace::regnamespace::text || '.' || quote_ident(relname)";
    Ok(!query_with_list(client, query, &names).await?.is_empty())
}

impl LockedTables {
    /// Call it after `table` has been read. No table lock prevents a swap of schemas, which rebinds the table's name.
    pub async fn verify_read(&self, client: &Client, table: &Table) -> Result<()> {
        let mut is_rebound = false;
        if table.query.is_none() {
            let Some(oid) = self.oids.get(&table.name) else { return Ok(()) };
            let name = sql::quote_table(DIALECT, &table.name);
            let row = client.query_typed_one("SELECT to_regclass($1)::oid", &[(&name, Type::TEXT)]).await;
            is_rebound = row.map_err(map_driver_error)?.get::<_, Option<u32>>(0) != Some(*oid);
        }
        if is_rebound || (self.may_call_functions && is_snapshot_stale(client).await?) {
            return Err(Error::unavailable(format!(
                "The table \"{}\", or one that it reads, was replaced or truncated during the run. Run it again.",
                table.name
            )));
        }
        Ok(())
    }
}
