//! Updates, deletes, savepoints and generated keys, which only databases have.

use ferryline::connector::{Select, WriteTarget};
use ferryline::data::{Condition, DataType, FilterOperator, Value};

use super::store::{
    TestStore, build_columns, build_decimal_type, build_full_select, build_full_target, expect_bad_rows, format_rows,
    parse_batch, select_rows,
};

super::on_databases!(
    every_key_type_matches_its_row,
    conditions_guard_updates_and_deletes,
    a_bad_row_is_rolled_back_and_the_others_commit,
    generated_keys_keep_the_row_order_and_never_collide,
    computed_columns_are_marked,
    an_update_can_change_its_key,
);
super::on_integration_tables!(every_key_type_matches_its_row, conditions_guard_updates_and_deletes);

async fn every_key_type_matches_its_row(store: TestStore) {
    let uuids = [1, 2, 3].map(|number| uuid::Uuid::from_u128(number).to_string());
    let kinds: &[(&[DataType], [&str; 3])] = &[
        (&[DataType::TEXT], ["A", "a ", "a"]),
        (&[DataType::Uuid], [&uuids[0], &uuids[1], &uuids[2]]),
        (&[DataType::BINARY], ["\\x00", "\\x01", "\\x02"]),
        (&[build_decimal_type(30, 2)], ["100000000000000000000.01", "100000000000000000000.02", "2.00"]),
        (&[DataType::Int32, DataType::TEXT, DataType::Date], ["1|a|2026-01-01", "1|a|2026-01-02", "2|a|2026-01-01"]),
    ];
    for (index, (key_types, [first, second, third])) in kinds.iter().enumerate() {
        let mut schema: Vec<_> = ["select", "Größe", "a\"b"].into_iter().zip(key_types.iter().copied()).collect();
        schema.push(("value", DataType::Json));
        let table =
            store.create_from_columns(&format!("Table {index}"), &build_columns(&schema), key_types.len()).await;
        store
            .insert_rows(&table, &[&format!("{first}|1"), &format!("{second}|2"), &format!("{third}|3")])
            .await
            .unwrap();

        let keys = WriteTarget::new(&table, table.get_key_columns().unwrap());
        let mut writer = store.begin_write().await.unwrap();
        // PostgreSQL stages a large update, and binds a small one as parameters.
        for value in ["4", &format!("\"{}\"", "x".repeat(20_000)), "~"] {
            let changed = format!("{first}|{value}");
            let rows = parse_batch(&table.columns, &[&changed]).into_stream();
            writer.update(&build_full_target(&table), key_types.len(), rows).await.unwrap();
            assert!(select_rows(&mut *writer, &build_full_select(&table)).await.contains(&changed));
        }
        assert_eq!(writer.delete(&keys, parse_batch(&keys.columns, &[third]).into_stream()).await.unwrap(), 1);
        assert_eq!(writer.delete(&keys, parse_batch(&keys.columns, &[]).into_stream()).await.unwrap(), 0);
        writer.commit().await.unwrap();
        assert_eq!(store.read_sorted_rows(&table).await, [format!("{first}|~"), format!("{second}|2")]);
    }
}

async fn conditions_guard_updates_and_deletes(store: TestStore) {
    let table = store.create_names_table(&["1|ours", "2|theirs", "3|ours", "4|ours"]).await;
    let conditions = vec![Condition::compare(&table.columns[1], FilterOperator::Eq, Value::text("ours"))];
    let target = WriteTarget { conditions, ..build_full_target(&table) };
    let keys = WriteTarget { columns: table.columns[..1].to_vec(), ..target.clone() };
    for commits in [false, true] {
        let mut writer = store.begin_write().await.unwrap();
        writer.update(&target, 1, parse_batch(&table.columns, &["1|new", "2|new"]).into_stream()).await.unwrap();
        assert_eq!(writer.delete(&keys, parse_batch(&keys.columns, &["2", "3"]).into_stream()).await.unwrap(), 1);
        assert_eq!(writer.delete_all(&target).await.unwrap(), 1);
        assert_eq!(select_rows(&mut *writer, &Select { locks_rows: true, ..build_full_select(&table) }).await.len(), 2);
        if commits { writer.commit().await.unwrap() } else { writer.close().await }
    }
    assert_eq!(store.read_sorted_rows(&table).await, ["1|new", "2|theirs"]);
}

async fn a_bad_row_is_rolled_back_and_the_others_commit(store: TestStore) {
    store.create_names_table(&["1|parent"]).await;
    let lines =
        "id bigint PRIMARY KEY, parent bigint NOT NULL CHECK (parent > 0), FOREIGN KEY (parent) REFERENCES names (id)";
    store.execute(&format!("CREATE TABLE line ({lines})")).await;
    let table = store.get_table("line").await;
    let (target, rows) = (build_full_target(&table), |rows: &[&str]| parse_batch(&table.columns, rows).into_stream());

    let mut writer = store.begin_write().await.unwrap();
    writer.set_savepoint().await.unwrap();
    writer.insert(&target, rows(&["4711|1"])).await.unwrap();
    writer.set_savepoint().await.unwrap();
    for bad in ["4711|1", "2|1", "3|4711", "3|~", "3|-4711"] {
        let message = expect_bad_rows(writer.insert(&target, rows(&["2|1", bad])).await);
        assert!(!message.contains("4711"), "{message}");
        writer.roll_back_to_savepoint().await.unwrap();
    }
    expect_bad_rows(writer.update(&target, 1, rows(&["4711|9"])).await);
    writer.roll_back_to_savepoint().await.unwrap();
    writer.update(&target, 1, rows(&["4711|1"])).await.unwrap();
    writer.insert(&target, rows(&["5|1"])).await.unwrap();
    writer.commit().await.unwrap();
    assert_eq!(store.read_sorted_rows(&table).await, ["4711|1", "5|1"]);
}

async fn generated_keys_keep_the_row_order_and_never_collide(store: TestStore) {
    let planned = store
        .plan_table_schema("created", &build_columns(&[("name", DataType::TEXT)]), &["id".into()], true)
        .await
        .unwrap();
    store.create_table(&planned).await.unwrap();
    let table = store.get_table("created").await;
    assert!(table.columns[0].has_default);
    let (key, names) = (&table.columns[..1], WriteTarget::new(&table, table.columns[1..].to_vec()));

    let mut writer = store.begin_write().await.unwrap();
    writer
        .insert(&build_full_target(&table), parse_batch(&table.columns, &["0|zero", "1|one"]).into_stream())
        .await
        .unwrap();
    let keys = writer.insert_returning(&names, parse_batch(&names.columns, &["z", "y"]), key).await.unwrap();
    let bare =
        writer.insert_returning(&WriteTarget::new(&table, Vec::new()), parse_batch(&[], &[""]), key).await.unwrap();
    writer.insert(&build_full_target(&table), parse_batch(&table.columns, &["70|given"]).into_stream()).await.unwrap();
    writer.commit().await.unwrap();
    store.execute("INSERT INTO created (name) VALUES ('own')").await;

    assert_eq!([format_rows(&keys, key), format_rows(&bare, key)].concat(), ["2", "3", "4"]);
    assert_eq!(store.read_sorted_rows(&table).await, ["0|zero", "1|one", "2|z", "3|y", "4|~", "70|given", "71|own"]);
}

async fn computed_columns_are_marked(store: TestStore) {
    store.execute("CREATE TABLE t (a int, b int DEFAULT 1, c int GENERATED ALWAYS AS (a + 1) STORED)").await;
    let flags: Vec<_> = store.get_table("t").await.columns.iter().map(|it| (it.has_default, it.computed)).collect();
    assert_eq!(flags, [(false, false), (true, false), (false, true)]);
}

async fn an_update_can_change_its_key(store: TestStore) {
    let schema = build_columns(&[("code", DataType::TEXT), ("note", DataType::TEXT)]);
    let table = store.create_from_columns("t", &schema, 1).await;
    store.insert_rows(&table, &["a|old", "b|old"]).await.unwrap();
    let target = WriteTarget::new(&table, [&table.columns[..1], &table.columns[..]].concat());
    let large_note = "x".repeat(20_000);
    let mut writer = store.begin_write().await.unwrap();
    for row in ["a|A|new".to_owned(), format!("b|B|{large_note}")] {
        let rows = parse_batch(&target.columns, &[&row]).into_stream();
        assert_eq!(writer.update(&target, 1, rows).await.unwrap(), 1);
    }
    writer.commit().await.unwrap();
    assert!(store.read_sorted_rows(&table).await == ["A|new".to_owned(), format!("B|{large_note}")]);
}
