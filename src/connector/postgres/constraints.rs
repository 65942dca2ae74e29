//! Constraints from PostgreSQL's catalog, and the statements that change when they are checked.

use tokio_postgres::Client;

use super::dialect::DIALECT;
use super::query::{WITH_RELATIONS, query_with, query_with_list, quote_tables};
use crate::connector::constraints::{ColumnDefinition, find_input_columns};
use crate::connector::{Constraints, ForeignKey, References, ReferentialAction, TableName, UniqueKey, sql};
use crate::error::Result;

/// The high half of the advisory lock keys of tables. The low half is the table's OID.
const TABLE_LOCK_CLASS: i64 = 0x4665_7272 << 32;

/// The table `$1` with its partitions, which may have indexes and triggers of their own.
const WITH_PARTITIONS: &str = "(SELECT $1::regclass UNION SELECT relid FROM pg_partition_tree($1::regclass))";

pub async fn read_constraints(client: &Client, table: &TableName) -> Result<Constraints> {
    let indexes = format!(
        "SELECT indexrelid::regclass::text, pg_get_expr(indpred, indrelid),
            (SELECT string_agg(pg_get_indexdef(indexrelid, n, true), ', ') FROM generate_series(1, indnkeyatts) n)
        FROM pg_index WHERE indrelid IN {WITH_PARTITIONS} AND (indisunique OR indisexclusion)
            AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid AND indrelid <> $1::regclass)
        ORDER BY indexrelid"
    );
    let columns = "SELECT attname::text, CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    let triggers = format!(
        "SELECT FROM pg_class c WHERE oid IN {WITH_PARTITIONS} AND (relhasrules OR row_security_active(oid)
            OR relkind = 'f' OR relkind = 'r' AND relhassubclass
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'D'))
        LIMIT 1"
    );
    let name = sql::quote_table(DIALECT, table);
    let (indexes, columns, triggers, foreign_keys) = tokio::try_join!(
        query_with(client, &indexes, &name),
        query_with(client, columns, &name),
        query_with(client, &triggers, &name),
        list_declared_foreign_keys(client, std::slice::from_ref(table))
    )?;
    let columns: Vec<ColumnDefinition> = columns.iter().map(|row| (row.get(0), row.get(1))).collect();
    let unique_keys = indexes.iter().map(|row| UniqueKey {
        name: row.get(0),
        predicate_columns: find_input_columns(row.get::<_, Option<&str>>(1).unwrap_or(""), &columns),
        columns: find_input_columns(row.get(2), &columns),
    });
    Ok(Constraints { unique_keys: unique_keys.collect(), foreign_keys, has_triggers: !triggers.is_empty() })
}

pub async fn list_references(client: &Client, table: &TableName) -> Result<References> {
    let foreign_keys = list_foreign_keys(client, "confrelid", std::slice::from_ref(table)).await?;
    Ok(References { foreign_keys, is_complete: true })
}

pub async fn list_declared_foreign_keys(client: &Client, tables: &[TableName]) -> Result<Vec<ForeignKey>> {
    list_foreign_keys(client, "conrelid", tables).await
}

/// `side` is the column of `pg_constraint` that must be one of `tables`.
async fn list_foreign_keys(client: &Client, side: &str, tables: &[TableName]) -> Result<Vec<ForeignKey>> {
    let build_side_columns = |relation: &str, numbers: &str| {
        format!(
            "(SELECT nspname::text FROM pg_class t JOIN pg_namespace n ON n.oid = relnamespace
                WHERE t.oid = {relation} AND NOT pg_table_is_visible(t.oid)),
            (SELECT relname::text FROM pg_class t WHERE t.oid = {relation}),
            ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = {relation} AND attnum = ANY({numbers})
                ORDER BY array_position({numbers}, attnum))"
        )
    };
    // A foreign key is repeated for each partition on either side. Only those of `tables` themselves are inherited ones.
    let sql = format!(
        "SELECT conname::text, {}, {}, confupdtype::text, confdeltype::text, condeferrable FROM pg_constraint c
        WHERE contype = 'f' AND {side} IN (SELECT name::regclass::oid FROM unnest($1) AS name)
            AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.{side} = c.{side})
        ORDER BY oid",
        build_side_columns("conrelid", "conkey"),
        build_side_columns("confrelid", "confkey")
    );
    let parse_action = |code: &str| match code {
        "c" => ReferentialAction::Cascade,
        "n" | "d" => ReferentialAction::Reset,
        _ => ReferentialAction::Reject,
    };
    let rows = query_with_list(client, &sql, &quote_tables(tables)).await?;
    let foreign_keys = rows.iter().map(|row| ForeignKey {
        name: row.get(0),
        table: TableName { schema: row.get(1), name: row.get(2) },
        columns: row.get(3),
        referenced_table: TableName { schema: row.get(4), name: row.get(5) },
        referenced_columns: row.get(6),
        on_update: parse_action(row.get(7)),
        on_delete: parse_action(row.get(8)),
        is_deferrable: row.get(9),
    });
    Ok(foreign_keys.collect())
}

/// See `Writer::count_own_inserts`. Partitions and child tables count; views and foreign tables have no statistics.
pub async fn count_own_inserts(client: &Client, table: &TableName) -> Result<Option<i64>> {
    let sql = "WITH RECURSIVE tables (id) AS (
            SELECT $1::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN tables ON inhparent = id)
        SELECT sum(pg_stat_get_xact_tuples_inserted(id) - pg_stat_get_xact_tuples_deleted(id))::int8
        FROM tables JOIN pg_class ON oid = id
        HAVING bool_and(relkind IN ('r', 'p')) AND current_setting('track_counts')::bool";
    Ok(query_with(client, sql, &sql::quote_table(DIALECT, table)).await?.first().map(|row| row.get(0)))
}

/// See `Reader::list_base_tables`. The server's start time distinguishes it from other servers.
pub async fn list_base_tables(client: &Client, table: &TableName) -> Result<Vec<String>> {
    let query = format!(
        "{WITH_RELATIONS}
        SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(), id) FROM relations"
    );
    Ok(query_with(client, &query, &sql::quote_table(DIALECT, table)).await?.iter().map(|row| row.get(0)).collect())
}

/// An SQL expression of type `regclass[]`.
fn format_table_array(tables: &[TableName]) -> String {
    let names = tables.iter().map(|table| sql::quote_text(DIALECT, &sql::quote_table(DIALECT, table)));
    format!("ARRAY[{}]::regclass[]", sql::join_list(names))
}

/// Locks in the order of OIDs, which is the same for every data store. A partition shares the lock of its root.
pub fn build_lock_statement(tables: &[TableName]) -> String {
    format!(
        "SELECT pg_advisory_xact_lock({TABLE_LOCK_CLASS} + id) FROM (
            SELECT DISTINCT coalesce(pg_partition_root(t), t)::oid::int8 AS id FROM unnest({}) AS t ORDER BY 1
        ) AS sorted",
        format_table_array(tables)
    )
}

/// See `Writer::undefer_constraints`.
pub fn build_undefer_statement(tables: &[TableName]) -> String {
    let body = format!(
        "DECLARE name text; tables regclass[] := {};
        BEGIN
            SET CONSTRAINTS ALL IMMEDIATE;
            FOR name IN SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
                WHERE condeferrable AND conrelid = ANY(tables) AND (contype = 't' AND cardinality(tables) > 1
                    OR contype = 'f' AND confrelid <> conrelid AND confrelid = ANY(tables))
            LOOP EXECUTE 'SET CONSTRAINTS ' || name || ' DEFERRED'; END LOOP;
        END",
        format_table_array(tables)
    );
    format!("DO {}", sql::quote_text(DIALECT, &body))
}
