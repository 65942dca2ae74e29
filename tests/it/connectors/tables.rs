//! Names, filters and atomic writes, which every store has.

use std::assert_matches;
use std::sync::Arc;

use ferryline::connector::Select;
use ferryline::data::{Condition, DataType, Filter, KeySet, Value};
use ferryline::error::Error;
use futures::StreamExt;
use serde_json::json;

use super::store::{TestStore, build_columns, build_decimal_type, build_full_select, build_full_target, parse_batch};

super::on_all_stores!(
    special_characters_in_names_are_quoted,
    long_names_never_collide,
    filters_are_exact,
    uncommitted_writes_are_invisible
);

async fn special_characters_in_names_are_quoted(store: TestStore) {
    let schema = build_columns(&[("select", DataType::Int64), ("Größe", DataType::TEXT), ("a\"b`c'?", DataType::TEXT)]);
    let created = store.create_from_columns("Order Lines", &schema, 1).await;
    store.insert_rows(&created, &["1|a|b"]).await.unwrap();
    store.create_table(&created).await.unwrap();

    assert_eq!(store.list_table_names().await.unwrap(), [store.format_table_name("Order Lines")]);
    let found = store.get_table("order lines").await;
    assert_eq!(found.name, created.name);
    assert_eq!(found.columns[2].name, schema[2].name);
    assert_eq!(store.read_sorted_rows(&found).await, ["1|a|b"]);
    assert_eq!(store.describe_table(&store.format_table_name("Order_Lines")).await.unwrap(), None);
}

async fn long_names_never_collide(store: TestStore) {
    let (stem, schema) = ("n".repeat(63), build_columns(&[("id", DataType::Int64)]));
    let first = store.create_from_columns(&stem, &schema, 1).await;
    store.insert_rows(&first, &["1"]).await.unwrap();
    let longer = store.format_table_name(&format!("{stem}b"));
    assert_eq!(store.describe_table(&longer).await.unwrap(), None);
    match store.try_create_from_columns(&format!("{stem}b"), &schema, 0).await {
        Ok(second) => store.insert_rows(&second, &["2"]).await.unwrap(),
        Err(error) => assert!(error.to_string().contains("63 bytes"), "{error}"),
    }
    assert_eq!(store.read_sorted_rows(&first).await, ["1"]);
}

async fn filters_are_exact(store: TestStore) {
    let schema = [
        ("id", DataType::Int64),
        ("name", DataType::TEXT),
        ("sum", build_decimal_type(30, 2)),
        ("at", DataType::INSTANT),
    ];
    let table = store.create_from_columns("t", &build_columns(&schema), 1).await;
    let rows = [
        "1|a|9.00|2026-01-01T00:00:00Z",
        "2|A|10.00|2026-01-01T00:00:00.5Z",
        "3|a |100000000000000000000.01|2025-12-31T23:59:59Z",
        "4|5%_'\\|100000000000000000000.02|~",
        "5|~|~|~",
    ];
    store.insert_rows(&table, &rows).await.unwrap();
    let ids = async |conditions: Vec<Condition>| {
        let mut ids = store.select(&Select::new(&table, table.columns[..1].to_vec()).filter(conditions)).await;
        ids.sort();
        ids.concat()
    };
    for (field, operator, value, expected) in [
        ("name", "EQ", json!("a"), "1"),
        ("name", "NE", json!("a"), "234"),
        ("name", "EQ", json!("a\0"), ""),
        ("name", "IN", json!(["A", "a "]), "23"),
        ("name", "IN", json!([]), ""),
        ("name", "NOT_IN", json!([]), "1234"),
        ("name", "LT", json!("a"), "24"),
        ("name", "CONTAINS", json!("%_'\\"), "4"),
        ("name", "STARTS_WITH", json!("a"), "13"),
        ("name", "IS_NULL", json!(null), "5"),
        ("sum", "EQ", json!(9), "1"),
        ("sum", "LTE", json!("10"), "12"),
        ("sum", "GT", json!("100000000000000000000.01"), "4"),
        ("at", "GT", json!("2026-01-01T01:00:00+01:00"), "2"),
        ("at", "IS_NOT_NULL", json!(null), "123"),
    ] {
        let filter = json!([{"field": field, "operator": operator, "value": value}]);
        let filters: Vec<Filter> = serde_json::from_value(filter.clone()).unwrap();
        assert_eq!(ids(Filter::bind_to_columns(&filters, &table.columns).unwrap()).await, expected, "{filter}");
    }
    let keys = (1..5000).map(|id| vec![Value::Int(id), Value::text("a")]).collect();
    let listed = Condition::KeyIn(Arc::new(KeySet { columns: table.columns[..2].to_vec(), keys }));
    assert_eq!(ids(vec![Condition::AnyOf(vec![listed, Condition::is_null(&table.columns[1])])]).await, "15");
    assert_eq!(ids(vec![Condition::AnyOf(Vec::new())]).await, "");
    assert_eq!(store.select(&Select { limit: Some(2), ..build_full_select(&table) }).await.len(), 2);
    let mut reader = store.begin_read().await.unwrap();
    assert!(reader.estimate_row_count(&build_full_select(&table)).await.unwrap().is_none_or(|rows| rows <= 5));
}

async fn uncommitted_writes_are_invisible(store: TestStore) {
    let table = store.create_names_table(&["1|old"]).await;
    let rows = || parse_batch(&table.columns, &["2|new"]).into_stream();

    let mut writer = store.begin_write().await.unwrap();
    writer.insert(&build_full_target(&table), rows()).await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, ["1|old"]);
    drop(writer);

    let mut writer = store.begin_write().await.unwrap();
    let failing = rows().chain(futures::stream::iter([Err(Error::Stopped)])).boxed();
    assert_matches!(writer.insert(&build_full_target(&table), failing).await, Err(Error::Stopped));
    writer.close().await;
    assert_eq!(store.read_sorted_rows(&table).await, ["1|old"]);
}
