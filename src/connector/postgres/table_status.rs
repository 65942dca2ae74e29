//! The version of a table, the server's clock, and the open transactions that keep a cursor from advancing.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::dialect::DIALECT;
use super::driver::READER_NAME;
use super::errors::map_driver_error;
use super::query::{WITH_RELATIONS, build_locking_query, format_relations_parameter, query_with};
use crate::connector::table_status::MAX_CLOCK_CHANGE_HOURS;
use crate::connector::{SourceStatus, Table, TableVersion, sql};
use crate::data::Column;
use crate::data::temporal::MICROS_PER_SECOND;
use crate::error::Result;

/// `TRUNCATE` gives a table a new file, and `RESTART` gives its sequence one. A view or a partitioned table has
/// no file of its own, so its version is not exact.
pub async fn get_version(client: &Client, table: &Table, column: Option<&Column>) -> Result<Option<TableVersion>> {
    let query = format!(
        "{WITH_RELATIONS}
        SELECT concat_ws(' ', c.oid, c.relfilenode, pg_relation_filenode(s.seqrelid)),
            c.relkind = 'r' AND NOT c.relhassubclass, s.seqcycle IS TRUE,
            CASE WHEN s.seqincrement > 0 AND has_sequence_privilege(s.seqrelid, 'SELECT, USAGE')
                AND NOT pg_is_in_recovery() THEN pg_sequence_last_value(s.seqrelid) END,
            s.seqcache > 1 IS TRUE,
            (SELECT md5(string_agg(part, ' ' ORDER BY part)) FROM relations JOIN pg_class r ON r.oid = relations.id,
                LATERAL (SELECT r.relfilenode::text WHERE r.oid <> c.oid AND (r.relispartition OR c.relhassubclass)
                    UNION ALL SELECT ev_action::text FROM pg_rewrite WHERE ev_class = r.oid AND ev_type = '1'
                    UNION ALL SELECT concat(polqual::text, polroles::text) FROM pg_policy
                        WHERE polrelid = r.oid AND r.relrowsecurity) AS parts(part))
        FROM pg_class c
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = $2
        LEFT JOIN pg_sequence s ON s.seqrelid = CASE
            WHEN a.attidentity <> '' THEN pg_get_serial_sequence($1, a.attname)::regclass::oid
            WHEN a.atthasdef THEN (
                SELECT min(refobjid) FROM pg_attrdef d JOIN pg_depend ON objid = d.oid
                WHERE (d.adrelid, d.adnum) = (c.oid, a.attnum) AND classid = 'pg_attrdef'::regclass
                    AND refclassid = 'pg_class'::regclass AND refobjsubid = 0) END
        WHERE c.oid = to_regclass($1)"
    );
    let table_name = sql::quote_table(DIALECT, &table.name);
    let column_name = column.map(|column| &column.name);
    let rows = client.query_typed(&query, &[(&table_name, Type::TEXT), (&column_name, Type::TEXT)]).await;
    Ok(rows.map_err(map_driver_error)?.first().map(|row| TableVersion {
        id: row.get(0),
        is_exact: row.get(1),
        reuses_keys: row.get(2),
        sequence_value: row.get(3),
        caches_sequence: row.get(4),
        definition: row.get(5),
    }))
}

pub async fn get_source_status(client: &Client, table: &Table) -> Result<SourceStatus> {
    // The session runs in UTC; `reset_val` is the zone that other sessions of this database get.
    let query = format!(
        "{WITH_RELATIONS}
        SELECT (extract(epoch FROM now() - '2000-01-01 00:00+00') * 1000000)::int8,
            (SELECT min(extract(epoch FROM (instant AT TIME ZONE reset_val) - (instant AT TIME ZONE 'UTC')))::int8
                FROM pg_settings, unnest(ARRAY[now(), now() + '{MAX_CLOCK_CHANGE_HOURS} hours']) AS instant
                WHERE name = 'TimeZone'),
            CASE WHEN pg_is_in_recovery() THEN 'is a standby server' ELSE (
                SELECT min(CASE relkind WHEN 'f' THEN 'reads the foreign table ' WHEN 'm'
                    THEN 'reads the materialized view ' ELSE 'reads the logically replicated table ' END || relname)
                FROM relations JOIN pg_class c ON c.oid = relations.id
                WHERE relkind IN ('f', 'm') OR EXISTS (SELECT FROM pg_subscription_rel
                    WHERE srrelid = c.oid OR srrelid IN (SELECT relid FROM pg_partition_ancestors(c.oid)))) END"
    );
    if table.query.is_some() {
        client.batch_execute(&build_locking_query(table)).await.map_err(map_driver_error)?;
    }
    let table_name = format_relations_parameter(table);
    let row = client.query_typed_one(&query, &[(&table_name, Type::TEXT)]).await.map_err(map_driver_error)?;
    let utc_offset = row.get::<_, i64>(1) * MICROS_PER_SECOND;
    Ok(SourceStatus { clock: row.get(0), utc_offset, hidden_writers: row.get(2) })
}

/// None on a standby server, which cannot list the transactions of its primary.
pub async fn list_open_transactions(client: &Client) -> Result<Option<Vec<String>>> {
    // A transaction has a virtual id from its start, and so before it has read the clock.
    let query = "SELECT ARRAY(
            SELECT l.virtualxid FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid
            WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND a.datname = current_database()
                AND a.usesysid IS NOT NULL AND a.application_name IS DISTINCT FROM $1 AND a.pid <> pg_backend_pid()
            UNION ALL SELECT 'prepared ' || transaction FROM pg_prepared_xacts WHERE database = current_database())
        WHERE NOT pg_is_in_recovery()";
    Ok(query_with(client, query, READER_NAME).await?.first().map(|row| row.get(0)))
}

/// `ids` are those of `list_open_transactions`.
pub async fn describe_transactions(client: &Client, ids: &[String]) -> Result<Vec<String>> {
    let query = "SELECT concat('process ', a.pid, ' (', concat_ws(', ', 'user ' || a.usename,
                'application ' || nullif(a.application_name, ''), a.state,
                'since ' || date_trunc('second', a.xact_start)), ')')
        FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid
        WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.virtualxid = ANY($1)
        UNION ALL SELECT format('prepared transaction %L', gid) FROM pg_prepared_xacts
        WHERE 'prepared ' || transaction = ANY($1)";
    let rows = client.query_typed(query, &[(&ids, Type::TEXT_ARRAY)]).await.map_err(map_driver_error)?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}
