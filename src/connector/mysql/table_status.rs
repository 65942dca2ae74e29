//! The version of a table, the server's clock, and the open transactions that keep a cursor from advancing.

use std::ops::Range;
use std::time::Duration;

use super::catalog::{format_schema, quote_text};
use super::driver::Connection;
use crate::connector::table_status::MAX_CLOCK_CHANGE_HOURS;
use crate::connector::{SourceStatus, Table, TableVersion, sql};
use crate::data::temporal::MICROS_PER_SECOND;
use crate::error::{Error, Result};

/// Storage engines whose rows are written on another server.
const REMOTE_ENGINES: &str = "('FEDERATED', 'CONNECT', 'SPIDER')";
/// InnoDB refreshes its list of transactions only after 100 ms without a query on it.
const LIST_RETRY_DELAY_MILLIS: Range<u64> = 110..250;
const MAX_LIST_ATTEMPTS: usize = 8;

/// The table's schema and name as SQL expressions.
fn quote_name_parts(table: &Table) -> (String, String) {
    (format_schema(&table.name), quote_text(&table.name.name))
}

/// None if the server rejects the statement, as it does without a privilege that is optional.
fn ignore_rejection<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Failed(_) | Error::Denied(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// InnoDB gives a table, or each of its partitions, a new id when it is truncated. Reading it needs `PROCESS`.
pub async fn get_version(connection: &mut Connection, table: &Table) -> Result<Option<TableVersion>> {
    let catalog = if connection.is_mariadb { "innodb_sys_tables" } else { "innodb_tables" };
    // InnoDB encodes each special character of a name as `@` and a code.
    let encode = |name: String| format!("replace(regexp_replace({name}, '[^A-Za-z0-9_]', '@%'), '_', '|_')");
    let (schema, name) = quote_name_parts(table);
    let pattern = format!("concat({}, '/', {})", encode(schema), encode(name));
    let query = format!(
        "SELECT table_id FROM information_schema.{catalog}
         WHERE concat(lower(name), '#') LIKE lower(concat({pattern}, '#%')) ESCAPE '|' ORDER BY table_id"
    );
    let ids = ignore_rejection(connection.query::<u64>(&query).await)?.filter(|ids| !ids.is_empty());
    if let Some(ids) = ids {
        return Ok(Some(TableVersion::exact(sql::join_list(ids.iter().map(u64::to_string)))));
    }
    let (schema, name) = quote_name_parts(table);
    let query = format!(
        "SELECT sha2(view_definition, 256) FROM information_schema.views
         WHERE table_schema = {schema} AND table_name = {name}"
    );
    let definition = connection.query::<Option<String>>(&query).await?.pop();
    Ok(definition.map(|definition| TableVersion { is_exact: false, definition, ..TableVersion::exact(String::new()) }))
}

pub async fn get_source_status(connection: &mut Connection, table: &Table) -> Result<SourceStatus> {
    let build_offset_expression = |hours: i64| {
        let instant = format!("utc_timestamp() + INTERVAL {hours} HOUR");
        format!("coalesce(timestampdiff(SECOND, {instant}, convert_tz({instant}, '+00:00', @@global.time_zone)), 0)")
    };
    let query = format!(
        "SELECT timestampdiff(MICROSECOND, '2000-01-01', utc_timestamp(6)), least({}, {}),
            EXISTS (SELECT 1 FROM information_schema.engines WHERE engine IN {REMOTE_ENGINES} AND support <> 'NO')",
        build_offset_expression(0),
        build_offset_expression(MAX_CLOCK_CHANGE_HOURS)
    );
    let row = connection.query::<(i64, i64, bool)>(&query).await?.pop();
    let (clock, offset_seconds, has_remote_engine) = row.ok_or_else(|| Error::internal("no row for the clock"))?;
    let hidden_writers = if is_replica(connection).await? {
        Some("is a replica".into())
    } else if has_remote_engine && reads_remote_table(connection, table).await? {
        Some("reads a table of another server".into())
    } else {
        None
    };
    Ok(SourceStatus { clock, utc_offset: offset_seconds * MICROS_PER_SECOND, hidden_writers })
}

/// A replica need not be read-only. Without the privilege for its status, its applier threads show it.
async fn is_replica(connection: &mut Connection) -> Result<bool> {
    let show_status = if connection.is_mariadb { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" };
    let channels = ignore_rejection(connection.query::<mysql_async::Row>(show_status).await)?;
    if channels.is_some_and(|channels| !channels.is_empty()) {
        return Ok(true);
    }
    let appliers =
        "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' AND command <> 'Daemon' LIMIT 1";
    Ok(!connection.query::<u8>(appliers).await?.is_empty())
}

/// The catalog does not list the tables behind a view or a query, so any remote table of the server counts for one.
async fn reads_remote_table(connection: &mut Connection, table: &Table) -> Result<bool> {
    if table.query.is_some() {
        let query = format!("SELECT 1 FROM information_schema.tables WHERE engine IN {REMOTE_ENGINES} LIMIT 1");
        return Ok(!connection.query::<u8>(&query).await?.is_empty());
    }
    let (schema, name) = quote_name_parts(table);
    let query = format!(
        "SELECT 1 FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}
            AND (engine IN {REMOTE_ENGINES} OR table_type = 'VIEW'
                AND EXISTS (SELECT 1 FROM information_schema.tables WHERE engine IN {REMOTE_ENGINES}))"
    );
    Ok(!connection.query::<u8>(&query).await?.is_empty())
}

/// Must run inside a transaction: the list is current if it shows that transaction executing this query.
pub async fn list_open_transactions(connection: &mut Connection) -> Result<Option<Vec<String>>> {
    for _ in 0..MAX_LIST_ATTEMPTS {
        let query = format!(
            "SELECT trx_mysql_thread_id = connection_id() AND coalesce(trx_query, '') LIKE '%{}%', trx_is_read_only,
                concat(trx_mysql_thread_id, ' ', trx_started) FROM information_schema.innodb_trx",
            uuid::Uuid::new_v4()
        );
        // The query fails without the privilege PROCESS.
        let Ok(transactions) = connection.query::<(bool, bool, String)>(&query).await else { return Ok(None) };
        if transactions.iter().any(|(is_this_query, ..)| *is_this_query) {
            // A replica cannot list the transactions of its primary.
            let is_writable = connection.query::<bool>("SELECT @@read_only IN ('0', 'OFF')").await? == [true];
            let writer_ids = transactions.into_iter().filter(|(_, is_read_only, _)| !is_read_only).map(|(.., id)| id);
            return Ok(is_writable.then(|| writer_ids.collect()));
        }
        tokio::time::sleep(Duration::from_millis(rand::random_range(LIST_RETRY_DELAY_MILLIS))).await;
    }
    Ok(None)
}

/// Each of `ids` is a connection id and a start time, as `list_open_transactions` returns them.
pub async fn describe_transactions(connection: &mut Connection, ids: &[String]) -> Result<Vec<String>> {
    let users = connection.query::<(u64, String)>("SELECT id, user FROM information_schema.processlist").await?;
    let mut descriptions = Vec::new();
    for (connection_id, started_at) in ids.iter().filter_map(|id| id.split_once(' ')) {
        let user = users.iter().find(|(id, _)| id.to_string() == connection_id);
        let user = user.map_or(String::new(), |(_, user)| format!("user {user}, "));
        descriptions.push(match connection_id {
            "0" => format!("a prepared transaction that XA RECOVER lists (since {started_at})"),
            _ => format!("connection {connection_id} ({user}since {started_at})"),
        });
    }
    Ok(descriptions)
}
