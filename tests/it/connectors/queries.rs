//! Sorting, grouping, snapshots and stopping, which only databases have.

use std::time::Duration;

use ferryline::connector::{OrderBy, Select};
use ferryline::data::DataType;
use ferryline::operator::{Aggregate, AggregateFunction};
use futures::StreamExt;
use tokio::time::timeout;

use super::store::{
    StoreKind, TestStore, build_columns, build_decimal_type, build_full_select, build_full_target, parse_batch,
    select_rows,
};
use crate::support::{TEST_TIMEOUT, wait_until};

super::on_databases!(
    order_is_by_bytes_and_value,
    aggregates_are_exact,
    a_reader_keeps_its_snapshot,
    closing_cancels_the_statement_and_releases_its_locks,
);
super::on_integration_tables!(order_is_by_bytes_and_value, aggregates_are_exact, a_reader_keeps_its_snapshot);

async fn order_is_by_bytes_and_value(store: TestStore) {
    let table = store
        .create_from_columns("t", &build_columns(&[("name", DataType::TEXT), ("sum", DataType::DECIMAL)]), 0)
        .await;
    store.insert_rows(&table, &["a|10", "~|9.5", "B|~", "é|-1"]).await.unwrap();
    let build_sorted_select = |name: &str, descending| Select {
        order: vec![OrderBy { name: name.into(), descending }],
        ..build_full_select(&table)
    };
    assert_eq!(store.select(&build_sorted_select("name", false)).await, ["B|~", "a|10", "é|-1", "~|9.5"]);
    assert_eq!(store.select(&build_sorted_select("sum", true)).await, ["a|10", "~|9.5", "é|-1", "B|~"]);
}

async fn aggregates_are_exact(store: TestStore) {
    use AggregateFunction::*;
    let schema = [
        ("name", DataType::TEXT),
        ("price", build_decimal_type(10, 2)),
        ("large", DataType::Int64),
        ("ratio", DataType::Float32),
        ("token", DataType::Uuid),
        ("at", DataType::TIMESTAMP),
    ];
    let table = store.create_from_columns("t", &build_columns(&schema), 0).await;
    let token = "00000000-0000-0000-0000-000000000001";
    let first = format!("a|0.10|9223372036854775807|0.5|{token}|2026-01-01 00:00:00.5");
    let rows = [&first, "a|0.20|9223372036854775807|0.25|~|2026-01-01", "a|10.00|~|~|~|~", "A|9.00|~|~|~|~"];
    store.insert_rows(&table, &rows).await.unwrap();
    let build_aggregate = |function, column: Option<usize>| Aggregate {
        function,
        column: column.map(|index| table.columns[index].clone()),
        name: format!("{function:?}{}", column.unwrap_or(9)),
    };
    let mut select = Select::new(&table, table.columns[..1].to_vec());
    select.aggregates = vec![
        build_aggregate(Count, None),
        build_aggregate(Count, Some(2)),
        build_aggregate(Sum, Some(1)),
        build_aggregate(Avg, Some(1)),
        build_aggregate(Max, Some(1)),
    ];
    select.aggregates.extend([
        build_aggregate(Sum, Some(2)),
        build_aggregate(Avg, Some(3)),
        build_aggregate(Min, Some(3)),
        build_aggregate(Min, Some(4)),
        build_aggregate(Max, Some(5)),
    ]);
    select.order = vec![OrderBy::ascending("Sum1")];
    // Every timestamp of an integration table has a zone.
    let latest = if store.kind == StoreKind::Tables { "2026-01-01T00:00:00.5Z" } else { "2026-01-01 00:00:00.5" };
    assert_eq!(
        store.select(&select).await,
        [
            "A|1|0|9.00|9.000000000000|9.00|~|~|~|~|~",
            &format!("a|3|2|10.30|3.433333333333|10.00|18446744073709551614|0.375|0.25|{token}|{latest}"),
        ]
    );
}

async fn a_reader_keeps_its_snapshot(store: TestStore) {
    if store.kind == StoreKind::Sqlite {
        store.execute("PRAGMA journal_mode = WAL").await;
    }
    let table = store.create_names_table(&["1|old"]).await;
    let mut reader = store.begin_read().await.unwrap();
    store.insert_rows(&table, &["2|new"]).await.unwrap();
    assert_eq!(select_rows(&mut *reader, &build_full_select(&table)).await, ["1|old"]);
    assert_eq!(store.read_sorted_rows(&table).await, ["1|old", "2|new"]);
}

async fn closing_cancels_the_statement_and_releases_its_locks(store: TestStore) {
    let table = store.create_names_table(&[]).await;
    let endless = match store.kind {
        StoreKind::Postgres => "SELECT 1 AS n FROM pg_sleep(600)",
        // MySQL evaluates a view without FROM as soon as a statement names it, which `describe` does.
        StoreKind::MySql => &format!("SELECT sleep(600) AS n FROM {}", table.name.name),
        _ => "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT n FROM up WHERE n < 0",
    };
    store.execute(&format!("CREATE VIEW endless AS {endless}")).await;
    let endless = build_full_select(&store.get_table("endless").await);
    for (row, closes) in [("1|closed", true), ("2|dropped", false)] {
        let mut writer = store.begin_write().await.unwrap();
        writer.insert(&build_full_target(&table), parse_batch(&table.columns, &[row]).into_stream()).await.unwrap();
        let mut rows = writer.select(&endless).await.unwrap();
        assert!(timeout(Duration::from_millis(100), rows.next()).await.is_err());
        drop(rows);
        if closes {
            timeout(TEST_TIMEOUT, writer.close()).await.unwrap()
        } else {
            drop(writer)
        }
        // The same key can be written only once the first transaction has been rolled back.
        wait_until("the lock", async || timeout(TEST_TIMEOUT, store.insert_rows(&table, &[row])).await.unwrap().ok())
            .await;
    }
}
