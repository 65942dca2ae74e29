//! Queries on the database's own catalog, in one round trip.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::dialect::DIALECT;
use super::errors::map_driver_error;
use crate::connector::{Table, TableName, sql};
use crate::error::Result;

/// Defines `relations`: the table `$1`, its partitions, and all that its view definitions read. An empty `$1` stands for
/// all user relations that the transaction has locked.
pub const WITH_RELATIONS: &str = "WITH RECURSIVE relations(id) AS (
    (SELECT to_regclass(nullif($1, ''))::oid
        UNION SELECT relation FROM pg_locks WHERE $1 = '' AND pid = pg_backend_pid() AND relation >= 16384)
    UNION SELECT input.id FROM relations, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = relations.id
        UNION ALL SELECT d.refobjid FROM pg_rewrite r
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        WHERE r.ev_class = relations.id AND r.ev_type = '1' AND d.refclassid = 'pg_class'::regclass
    ) AS input(id))";

pub async fn query_rows(client: &Client, sql: &str) -> Result<Vec<Row>> {
    client.query_typed(sql, &[]).await.map_err(map_driver_error)
}

/// Binds `parameter` to `$1` as text.
pub async fn query_with(client: &Client, sql: &str, parameter: &str) -> Result<Vec<Row>> {
    client.query_typed(sql, &[(&parameter, Type::TEXT)]).await.map_err(map_driver_error)
}

/// Binds `items` to `$1` as an array of text.
pub async fn query_with_list(client: &Client, sql: &str, items: &[String]) -> Result<Vec<Row>> {
    client.query_typed(sql, &[(&items, Type::TEXT_ARRAY)]).await.map_err(map_driver_error)
}

pub fn quote_tables(tables: &[TableName]) -> Vec<String> {
    tables.iter().map(|table| sql::quote_table(DIALECT, table)).collect()
}

/// The parameter of `WITH_RELATIONS` for `table`. For a query, its relations must have been locked.
pub fn format_relations_parameter(table: &Table) -> String {
    if table.query.is_some() { String::new() } else { sql::quote_table(DIALECT, &table.name) }
}

/// Locks `table` with any SELECT privilege on it. A constant condition would prune partitions before they are locked,
/// and `LIMIT 0` would be sent to a foreign table's server.
pub fn build_locking_query(table: &Table) -> String {
    format!("SELECT FROM {} AS t WHERE (SELECT false)", sql::format_table_source(DIALECT, table))
}
