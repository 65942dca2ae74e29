//! Reads a large table on two connections, because one backend produces rows more slowly than a file consumes them.
//! The connections share a snapshot and read alternating ranges of pages: while one range is consumed, the next fills
//! its socket's buffer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, TryStreamExt};
use tokio_postgres::Client;

use super::copy::start_copy_out;
use super::dialect::DIALECT;
use super::driver::build_begin_read;
use super::errors::map_driver_error;
use super::query::query_with;
use super::settings::Settings;
use crate::connector::Select;
use crate::connector::sql::{self, Lease, Pool};
use crate::data::Batch;
use crate::error::Result;

/// Below 16 MB, a second connection costs more time than it saves.
const MIN_TABLE_PAGES: i64 = 2_048;
/// About the size of a socket's buffers.
const MIN_RANGE_PAGES: i64 = 512;
/// Each range starts with two round trips, so ranges grow with the latency.
const RANGE_PAGES_PER_MILLISECOND: i64 = 512;
/// A connection pooler may have no second connection available.
const SECOND_CONNECTION_TIMEOUT: Duration = Duration::from_secs(1);

pub struct PageRanges {
    table_pages: i64,
    pages_per_range: i64,
}

/// Returns the second connection and the ranges, if `select` reads all of a large table and the snapshot can be shared.
pub async fn plan_scan(
    pool: &Arc<Pool<Settings>>,
    client: &Client,
    select: &Select,
) -> Result<Option<(Lease<Settings>, PageRanges)>> {
    let is_full_scan = select.reads_whole_table() && select.order.is_empty() && select.limit.is_none();
    if !(select.allow_parallel_scan && is_full_scan && select.table.query.is_none()) {
        return Ok(None);
    }
    let table = sql::quote_table(DIALECT, &select.table.name);
    // Before version 14, each range would scan the whole table.
    let size_query = "SELECT pg_relation_size(c.oid) / current_setting('block_size')::int8
        FROM pg_class c JOIN pg_am ON pg_am.oid = relam
        WHERE c.oid = $1::regclass AND relkind = 'r' AND NOT relhassubclass AND amname = 'heap'
            AND current_setting('server_version_num')::int >= 140000 AND current_setting('enable_tidscan')::bool
            AND has_function_privilege('pg_export_snapshot()', 'EXECUTE')";
    let sizes = query_with(client, size_query, &table).await?;
    let Some(table_pages @ MIN_TABLE_PAGES..) = sizes.first().map(|row| row.get(0)) else { return Ok(None) };

    // This connection locks the table first, and the second uses NOWAIT: it could queue behind an ALTER TABLE that
    // waits for this one, which is a deadlock that the server cannot detect.
    client.batch_execute(&format!("SELECT FROM {table} LIMIT 0")).await.map_err(map_driver_error)?;
    let started_at = Instant::now();
    let snapshot = client.query_typed_one("SELECT pg_export_snapshot()", &[]).await.map_err(map_driver_error)?;
    let pages_per_range = MIN_RANGE_PAGES.max(started_at.elapsed().as_millis() as i64 * RANGE_PAGES_PER_MILLISECOND);
    let snapshot_id = sql::quote_text(DIALECT, snapshot.get(0));
    let import_snapshot = async {
        let mut lease = pool.try_begin(&build_begin_read()).await?;
        let statements = format!("SET TRANSACTION SNAPSHOT {snapshot_id}; LOCK {table} IN ACCESS SHARE MODE NOWAIT");
        lease.execute(&statements).await.ok().map(|()| lease)
    };
    let second_lease = tokio::time::timeout(SECOND_CONNECTION_TIMEOUT, import_snapshot).await.ok().flatten();
    Ok(second_lease.map(|lease| (lease, PageRanges { table_pages, pages_per_range })))
}

impl PageRanges {
    /// Streams the rows of `query`, which has no `WHERE` clause, in physical order.
    pub fn stream_rows<'a>(
        self,
        clients: [&'a Client; 2],
        query: String,
    ) -> impl Stream<Item = Result<Batch>> + Send + 'a {
        let range_count = (self.table_pages + self.pages_per_range - 1) / self.pages_per_range;
        let start_range = move |index: i64| {
            let mut query = format!("{query} WHERE t.ctid >= '({},0)'", index * self.pages_per_range);
            if index + 1 < range_count {
                query += &format!(" AND t.ctid < '({},0)'", (index + 1) * self.pages_per_range);
            }
            start_copy_out(clients[index as usize % 2], query)
        };
        async_stream::try_stream! {
            let mut next_range = Some(start_range(0).await?);
            for next_index in 1.. {
                let Some(mut rows) = next_range.take() else { break };
                if next_index < range_count {
                    next_range = Some(start_range(next_index).await?);
                }
                while let Some(batch) = rows.try_next().await? {
                    yield batch;
                }
            }
        }
    }
}
