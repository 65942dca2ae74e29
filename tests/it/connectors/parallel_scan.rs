//! A PostgreSQL table that is large enough to be read on two connections.

use std::time::Duration;

use ferryline::connector::postgres::PostgresConnector;
use ferryline::connector::{Connector, Endpoint};
use futures::TryStreamExt;
use tokio::task::coop;

use super::store::{TestStore, build_full_select, format_rows, select_rows};
use crate::support::servers::connect_postgres;

const ROWS: usize = 3000;

/// One row to a page.
async fn create_large_table() -> TestStore {
    let store = TestStore::postgres().await;
    let fill = format!(
        "CREATE TABLE t (id int, filler text) WITH (fillfactor = 10);
         INSERT INTO t SELECT n, repeat('x', 900) FROM generate_series(1, {ROWS}) AS n"
    );
    store.execute(&fill).await;
    store
}

fn build_initial_rows() -> Vec<String> {
    (1..=ROWS).map(|id| format!("{id}|{}", "x".repeat(900))).collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_connections_share_a_snapshot_and_keep_the_row_order() {
    let store = create_large_table().await;
    let (table, other) = (store.get_table("t").await, connect_postgres(&store.url).await);
    let readers = async || -> i64 {
        let count = "SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND application_name = 'ferryline reader'";
        other.query_one(count, &[]).await.unwrap().get(0)
    };
    let mut reader = store.begin_read().await.unwrap();
    store.execute("DELETE FROM t WHERE id % 2 = 0; INSERT INTO t VALUES (0, 'late')").await;
    let mut batches = reader.select(&build_full_select(&table).with_parallel_scan()).await.unwrap();
    let mut rows = format_rows(&batches.try_next().await.unwrap().unwrap(), &table.columns);
    assert_eq!(readers().await, 2);
    while let Some(batch) = batches.try_next().await.unwrap() {
        rows.extend(format_rows(&batch, &table.columns));
    }
    drop(batches);
    assert!(rows == build_initial_rows());

    reader.select(&build_full_select(&table).with_parallel_scan()).await.unwrap().try_next().await.unwrap();
    reader.close().await;
    store.execute("SET lock_timeout = '1s'; DROP TABLE t").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_reader_continues_after_its_task_blocks_and_exhausts_its_budget() {
    let store = create_large_table().await;
    let read = tokio::spawn(async move {
        let (table, mut reader) = (store.get_table("t").await, store.begin_read().await.unwrap());
        let (mut batches, mut rows) =
            (reader.select(&build_full_select(&table).with_parallel_scan()).await.unwrap(), 0);
        while let Some(batch) = batches.try_next().await.unwrap() {
            rows += batch.len();
            tokio::task::block_in_place(|| std::thread::sleep(Duration::from_millis(2)));
            while coop::has_budget_remaining() {
                coop::consume_budget().await;
            }
        }
        rows
    });
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), read).await.unwrap().unwrap(), ROWS);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_limited_to_one_connection_reads_all_rows() {
    let store = create_large_table().await;
    let (server, database) = store.url.split_once('@').unwrap().1.split_once('/').unwrap();
    let login = format!("one_{}", database.split('?').next().unwrap());
    store
        .execute(&format!("CREATE ROLE {login} LOGIN PASSWORD 'x' CONNECTION LIMIT 1; GRANT SELECT ON t TO {login}"))
        .await;
    let limited =
        PostgresConnector::new(&Endpoint::from_url(format!("postgres://{login}:x@{server}/{database}"))).unwrap();
    let mut reader = limited.begin_read().await.unwrap();
    let mut rows =
        select_rows(&mut *reader, &build_full_select(&store.get_table("t").await).with_parallel_scan()).await;
    rows.sort_by_key(|row| row.split('|').next().unwrap().parse::<usize>().unwrap());
    assert!(rows == build_initial_rows());
}
