//! Checks the snapshots that foreign tables have on their own servers.
//!
//! A remote transaction takes its snapshot before it waits for a lock, and the local server cannot report whether that
//! snapshot is stale. In a stale snapshot, a table that was truncated and reloaded is empty. So each foreign table is
//! probed, which also takes its remote lock, and counts as empty only after several transactions have found it empty
//! without waiting.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value as Json;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::query::{WITH_RELATIONS, format_relations_parameter, query_rows, query_with};
use crate::connector::{Table, sql};
use crate::error::{Error, Result};

const REQUIRED_CONFIRMATIONS: usize = 3;
/// The first query of a remote transaction also begins it.
const WAIT_TOLERANCE: Duration = Duration::from_millis(5);

/// Keeps its state across the transactions that one reader attempts.
#[derive(Default)]
pub struct ForeignTableCheck {
    /// The number of transactions in which each probe has found an empty table without waiting.
    confirmation_counts: HashMap<Probe, usize>,
}

impl ForeignTableCheck {
    /// `tables` are locked, and are those that are foreign or may have foreign tables under them.
    pub async fn may_be_stale(&mut self, client: &Client, tables: &[&Table]) -> Result<bool> {
        let foreign_locks_query = "SELECT FROM pg_locks JOIN pg_foreign_table ON ftrelid = relation
            WHERE pid = pg_backend_pid() LIMIT 1";
        if tables.is_empty() || query_rows(client, foreign_locks_query).await?.is_empty() {
            return Ok(false);
        }
        let mut has_unconfirmed_table = false;
        for probe in list_probes(client, tables).await? {
            let Some(first_duration) = probe.time_empty_scans(client).await? else { continue };
            let confirmation_count = self.confirmation_counts.entry(probe.clone()).or_default();
            if *confirmation_count >= REQUIRED_CONFIRMATIONS {
                continue;
            }
            // The second execution already holds the remote lock, and so shows the duration without a wait.
            let second_duration = probe.time_empty_scans(client).await?.unwrap_or_default();
            if first_duration <= 2 * second_duration + WAIT_TOLERANCE {
                *confirmation_count += 1;
            }
            has_unconfirmed_table |= *confirmation_count < REQUIRED_CONFIRMATIONS;
        }
        Ok(has_unconfirmed_table)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Probe {
    /// Reads one row of the quoted table or the subquery.
    FirstRow(String),
    /// Runs the query with `EXPLAIN ANALYZE`, for foreign tables that the user can read only through a view.
    FullScan(String),
}

/// One probe for each of `tables`, and one for each foreign table that is among several tables under it.
async fn list_probes(client: &Client, tables: &[&Table]) -> Result<Vec<Probe>> {
    // A view uses its owner's user mapping, and each mapping has its own remote transaction.
    let foreign_tables_query = format!(
        "{WITH_RELATIONS}, locked AS (
            SELECT c.* FROM relations JOIN pg_class c ON c.oid = relations.id
            WHERE c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()))
        SELECT f.oid::regclass::text,
            has_any_column_privilege(f.oid, 'SELECT') AND has_schema_privilege(f.relnamespace, 'USAGE') AND NOT EXISTS (
                SELECT FROM locked v, pg_user_mappings m
                WHERE v.relkind = 'v' AND pg_get_userbyid(v.relowner) <> current_user AND m.srvid = ftserver
                    AND m.usename IN (pg_get_userbyid(v.relowner), current_user))
        FROM locked f JOIN pg_foreign_table ON ftrelid = f.oid
        WHERE (SELECT count(*) FROM locked WHERE relkind IN ('r', 'm', 'f')) > 1 ORDER BY f.oid"
    );
    let mut probes = Vec::new();
    for table in tables {
        let foreign_tables = query_with(client, &foreign_tables_query, &format_relations_parameter(table)).await?;
        let can_read_directly = foreign_tables.iter().all(|row| row.get(1));
        let mut table_probes: Vec<_> = if can_read_directly {
            foreign_tables.iter().map(|row| Probe::FirstRow(row.get(0))).collect()
        } else {
            vec![Probe::FullScan(build_full_scan(client, table).await?)]
        };
        table_probes.push(Probe::FirstRow(sql::format_table_source(DIALECT, table)));
        for probe in table_probes {
            if !probes.contains(&probe) {
                probes.push(probe);
            }
        }
    }
    Ok(probes)
}

/// Selects every readable column of `table`, so that the planner removes no join.
async fn build_full_scan(client: &Client, table: &Table) -> Result<String> {
    if let Some(query) = &table.query {
        return Ok(sql::build_wrapped_query(query));
    }
    let table = sql::quote_table(DIALECT, &table.name);
    let columns_query = "SELECT quote_ident(attname) FROM pg_attribute
        WHERE attrelid = $1::regclass AND attnum > 0 AND has_column_privilege(attrelid, attnum, 'SELECT')";
    let columns = query_with(client, columns_query, &table).await?;
    Ok(format!("SELECT {} FROM {table}", sql::join_list(columns.iter().map(|row| row.get(0)))))
}

impl Probe {
    /// Returns how long the scans without rows took. None if there were none.
    async fn time_empty_scans(&self, client: &Client) -> Result<Option<Duration>> {
        match self {
            Self::FirstRow(table) => {
                let started_at = Instant::now();
                let rows = query_rows(client, &format!("SELECT FROM {table} AS t LIMIT 1")).await;
                Ok(rows.map_err(sql::map_read_error)?.is_empty().then(|| started_at.elapsed()))
            }
            Self::FullScan(query) => {
                let messages = client.simple_query(&format!("EXPLAIN (ANALYZE, FORMAT JSON) {query}")).await;
                let messages = messages.map_err(|error| sql::map_read_error(map_driver_error(error)))?;
                let explanation = messages.iter().find_map(|message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0),
                    _ => None,
                });
                let explanation = explanation.ok_or_else(|| Error::internal("EXPLAIN returned no row"))?;
                Ok(sum_empty_foreign_scans(&serde_json::from_str::<Json>(explanation)?[0]["Plan"]))
            }
        }
    }
}

/// The total time of the foreign scans in the plan `node` that ran and returned no row. None if there are none.
fn sum_empty_foreign_scans(node: &Json) -> Option<Duration> {
    let children = node["Plans"].as_array().into_iter().flatten();
    let mut durations: Vec<_> = children.filter_map(sum_empty_foreign_scans).collect();
    if node["Node Type"] == "Foreign Scan"
        && node["Actual Rows"].as_f64() == Some(0.0)
        && let Some(loop_count @ 1.0..) = node["Actual Loops"].as_f64()
        && let Some(millis_per_loop) = node["Actual Total Time"].as_f64()
    {
        durations.push(Duration::from_secs_f64(millis_per_loop * loop_count / 1000.0));
    }
    (!durations.is_empty()).then(|| durations.iter().sum())
}
