//! Listing, describing, creating and altering tables in bulk, and queries in place of tables.

use std::assert_matches;

use ferryline::connector::{ColumnChange, NewTable, Select, Table, TableKind, TableName};
use ferryline::data::{Column, Condition, DataType, FilterOperator, Value};
use ferryline::error::Error;

use super::store::{
    TestStore, build_columns, build_decimal_type, build_full_select, build_full_target, expect_bad_rows, parse_batch,
    select_rows,
};
use crate::support::servers::connect_postgres;

super::on_databases!(
    bulk_descriptions_equal_single_ones,
    columns_are_added_and_widened_but_never_narrowed,
    a_query_is_read_like_a_table,
);

async fn bulk_descriptions_equal_single_ones(store: TestStore) {
    let mut columns = build_columns(&[("id", DataType::Int64), ("name", DataType::TEXT), ("doc", DataType::Json)]);
    columns[1].nullable = false;
    let mut names: Vec<_> = (0..9).map(|index| format!("t{index}")).collect();
    let new_tables: Vec<_> = names
        .iter()
        .map(|name| NewTable { name: name.clone(), columns: columns.clone(), key: vec!["id".into()] })
        .collect();
    let planned =
        futures::future::try_join_all(new_tables.iter().map(|table| store.plan_selected_table(table))).await.unwrap();
    store.create_tables(&planned.iter().collect::<Vec<_>>()).await.unwrap();
    store
        .execute("CREATE TABLE child (a bigint, b bigint, PRIMARY KEY (b, a), FOREIGN KEY (a) REFERENCES t3 (id))")
        .await;
    store.execute("CREATE VIEW v AS SELECT id FROM t0").await;

    let listings = store.list_tables().await.unwrap();
    let kinds: Vec<_> = listings.iter().map(|listing| listing.kind).collect();
    assert_eq!(kinds, [&[TableKind::Table; 10][..], &[TableKind::View]].concat());
    names.extend(["CHILD", "missing", "v"].map(String::from));
    let tables = store.describe_tables(&names).await.unwrap();
    for (name, table) in names.iter().zip(&tables) {
        assert_eq!(*table, store.describe_table(name).await.unwrap(), "{name}");
    }
    let tables: Vec<&Table> = tables.iter().flatten().collect();
    assert_eq!(tables.len(), 11);
    assert!(tables[0].is_managed && !tables[9].is_managed);
    assert_eq!(tables[0].columns.iter().map(|column| column.nullable).collect::<Vec<_>>(), [false, false, true]);
    assert_eq!(tables[0].columns[2].data_type, DataType::Json);
    assert_eq!(tables[9].primary_key, ["b", "a"]);

    let table_names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
    let foreign_keys = store.list_foreign_keys(&table_names).await.unwrap();
    let edges: Vec<_> = foreign_keys.iter().map(|key| format!("{} {}", key.table, key.referenced_table)).collect();
    assert_eq!(edges, ["child t3"]);

    store.begin_locked_read(&tables).await.unwrap().close().await;
    store.execute("ALTER TABLE t7 ADD COLUMN extra int").await;
    assert_matches!(store.begin_locked_read(&tables).await.err(), Some(Error::TableChanged(name)) if name == "t7");
}

async fn columns_are_added_and_widened_but_never_narrowed(store: TestStore) {
    let build_text_type = |length| DataType::Text { max_chars: Some(length), padded: false };
    let mut columns =
        build_columns(&[("id", DataType::Int32), ("price", build_decimal_type(8, 2)), ("name", build_text_type(9))]);
    columns[2].nullable = false;
    let new_table = NewTable { name: "t".into(), columns, key: vec!["id".into()] };
    let planned = store.plan_selected_table(&new_table).await.unwrap();
    store.create_tables(&[&planned]).await.unwrap();
    store.execute("CREATE INDEX by_price ON t (price)").await;
    let table = store.get_table("t").await;
    store.insert_rows(&table, &["7|1.25|old"]).await.unwrap();

    let changes = [
        ColumnChange::Widen(Column::new("id", DataType::Int64)),
        ColumnChange::Widen(Column::new("price", build_decimal_type(24, 4))),
        ColumnChange::Widen(Column::new("name", build_text_type(3))),
        ColumnChange::AllowNulls("name".into()),
        ColumnChange::Add(Column::new("added", DataType::INSTANT)),
    ];
    let alteration = store.plan_alteration(&table, &changes).await.unwrap();
    assert_eq!(alteration.changes.len(), 4);
    if store.capabilities().has_transactional_ddl {
        let mut writer = store.begin_write().await.unwrap();
        writer.alter_table(&alteration).await.unwrap();
        writer.close().await;
    }
    assert_eq!(store.get_table("t").await, table);

    store.alter_table(&alteration).await.unwrap();
    let altered = store.get_table("t").await;
    let list_types =
        |table: &Table| -> Vec<_> { table.columns.iter().map(|column| (column.data_type, column.nullable)).collect() };
    assert_eq!(list_types(&altered), list_types(&alteration.after));
    assert!(altered.is_managed);
    let row = "5000000000|12345678901234567890.1234|~|2026-01-01T00:00:00Z";
    store.insert_rows(&alteration.after, &[row]).await.unwrap();
    assert_eq!(store.read_sorted_rows(&altered).await, [row, "7|1.2500|old|~"]);
}

async fn a_query_is_read_like_a_table(store: TestStore) {
    let schema = [("id", DataType::Int64), ("price", build_decimal_type(8, 2)), ("sold_at", DataType::INSTANT)];
    let table = store.create_from_columns("t", &build_columns(&schema), 1).await;
    let rows = ["1|1.50|2026-01-01T00:00:00Z", "2|2.25|2026-01-02T00:00:00Z"];
    store.insert_rows(&table, &rows).await.unwrap();

    let query = "SELECT id, price, sold_at, id + 1 AS next_id FROM t -- a comment";
    let result = store.describe_query("report", query).await.unwrap();
    let data_types: Vec<_> = result.columns.iter().map(|column| column.data_type).collect();
    assert_eq!(data_types[..3], schema.map(|(_, data_type)| data_type));
    let select =
        build_full_select(&result).filter([Condition::compare(&result.columns[3], FilterOperator::Gt, Value::Int(2))]);
    let mut reader = store.begin_locked_read(&[&result]).await.unwrap();
    assert_eq!(select_rows(&mut *reader, &select).await, ["2|2.25|2026-01-02T00:00:00Z|3"]);
    reader.close().await;
    assert_eq!(store.get_source_status(&result).await.unwrap().hidden_writers, None);
    assert!(store.get_table_version(&result, None).await.unwrap().unwrap().definition.is_some());
    store.describe_query("report", "SELECT id FROM t;\n").await.unwrap();

    for invalid_query in [
        "DELETE FROM t",
        "SELECT 1 AS a; DELETE FROM t",
        "SELECT 1 AS a) AS x, (SELECT 2 AS b",
        "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone",
        "SELECT id, id FROM t",
        "SELECT missing FROM t",
        "",
    ] {
        let result = store.describe_query("report", invalid_query).await;
        assert_matches!(result, Err(Error::InvalidInput(_)), "{invalid_query}");
    }
    assert_eq!(store.read_sorted_rows(&table).await, rows);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_reads_each_row_of_partitions_and_child_tables_once() {
    let store = TestStore::postgres().await;
    store
        .execute(
            "CREATE TABLE parent (id int); CREATE TABLE child () INHERITS (parent);
             INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2);
             CREATE TABLE events (id int) PARTITION BY RANGE (id); CREATE TABLE events_1 PARTITION OF events DEFAULT;
             INSERT INTO events VALUES (3)",
        )
        .await;
    let listings = store.list_tables().await.unwrap();
    let partitions = listings.iter().filter(|listing| listing.kind == TableKind::Partition);
    assert_eq!(
        partitions.map(|listing| listing.name.clone()).collect::<Vec<_>>(),
        [TableName::unqualified("events_1")]
    );
    let parent = store.get_table("parent").await.without_inherited_rows();
    let events = store.get_table("events").await.without_inherited_rows();
    let mut reader = store.begin_locked_read(&[&parent, &events]).await.unwrap();
    assert_eq!(select_rows(&mut *reader, &build_full_select(&parent)).await, ["1"]);
    assert_eq!(select_rows(&mut *reader, &build_full_select(&events)).await, ["3"]);
    reader.close().await;
    let mut writer = store.begin_write().await.unwrap();
    assert_eq!(writer.delete_all(&build_full_target(&parent)).await.unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_postgres_query_cannot_write_through_a_function() {
    let store = TestStore::postgres().await;
    let table = store.create_names_table(&["1|kept"]).await;
    store.execute("CREATE FUNCTION purge() RETURNS bigint LANGUAGE sql AS 'DELETE FROM names RETURNING id'").await;
    let result = store.describe_query("report", "SELECT purge()").await.unwrap();
    let mut reader = store.begin_locked_read(&[&result]).await.unwrap();
    let rows = reader.select(&Select::new(&result, result.columns.clone())).await.unwrap();
    let error = futures::TryStreamExt::try_collect::<Vec<_>>(rows).await.err().unwrap();
    assert_matches!(error, Error::Failed(message) if message.contains("read-only"));
    reader.close().await;
    assert_eq!(store.read_sorted_rows(&table).await, ["1|kept"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_builds_the_key_of_a_new_table_after_the_load() {
    let store = TestStore::postgres().await;
    let columns = build_columns(&[("id", DataType::Int64), ("text", DataType::TEXT)]);
    let new_table = NewTable { name: "raw.t".into(), columns, key: vec!["id".into()] };
    let table = store.plan_selected_table(&new_table).await.unwrap();
    store.create_tables(&[&table]).await.unwrap();
    let client = connect_postgres(&store.url).await;
    let get_index_oid =
        async || -> u32 { client.query_one("SELECT 'raw.t_pkey'::regclass::oid", &[]).await.unwrap().get(0) };
    let initial_oid = get_index_oid().await;

    let large_row = format!("1|{}", "x".repeat(2 << 20));
    let build_rows = |second_row: &str| parse_batch(&table.columns, &[large_row.as_str(), second_row]).into_stream();
    let target = build_full_target(&table);
    let mut writer = store.begin_write().await.unwrap();
    writer.set_savepoint().await.unwrap();
    expect_bad_rows(writer.insert_into_new_table(&target, build_rows("1|duplicate")).await);
    writer.roll_back_to_savepoint().await.unwrap();
    assert_eq!(writer.insert_into_new_table(&target, build_rows("2|distinct")).await.unwrap(), 2);
    writer.commit().await.unwrap();
    assert_ne!(get_index_oid().await, initial_oid);
    assert_eq!(store.get_table("raw.t").await.primary_key, ["id"]);
}
