//! `sourceTables`: patterns, overrides, destination names, and a cursor for each table.

use crate::support::{Value, json};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, merge_json};

async fn create_fixture(source_sql: &str) -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(source_sql).await;
    fixture
}

/// Creates the transfer `all`.
async fn create_transfer(fixture: &TransferFixture, selection: Value, attributes: Value) {
    let transfer = json!({ "code": "all", "description": "A test", "sourceTables": selection });
    fixture.create_transfer(merge_json(transfer, attributes)).await;
}

async fn list_destination_tables(fixture: &TransferFixture) -> String {
    let query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE '%ferryline%'";
    fixture.destination.query_text(query).await
}

#[tokio::test]
async fn patterns_and_overrides_are_matched_again_in_each_run() {
    let fixture = create_fixture(
        "CREATE TABLE Orders (id INTEGER PRIMARY KEY, total INTEGER, note TEXT); INSERT INTO Orders VALUES (1, 5, 'a'), (2, 50, 'b');
         CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, password TEXT, note TEXT); INSERT INTO users VALUES (1, 'Ann', 'x', 'c');
         CREATE TABLE tmp_import (id INTEGER PRIMARY KEY);
         CREATE VIEW names AS SELECT id, name FROM users",
    )
    .await;
    let overrides = json!([
        { "table": "orders", "sourceFilters": [{ "field": "total", "operator": "GT", "value": 10 }] },
        { "table": "users", "destinationTable": "people", "excludeFields": ["password"] },
    ]);
    let selection = json!({ "include": ["*"], "exclude": ["TMP_*"], "overrides": overrides });
    create_transfer(&fixture, selection, json!({ "destinationTable": "raw_{table}", "excludeFields": ["note"] })).await;
    assert_eq!(fixture.dry_run_then_run("all").await, "2 inserted");
    assert_eq!(list_destination_tables(&fixture).await, "people raw_Orders");
    assert_eq!(fixture.destination.dump_table("raw_Orders").await, "2|50");
    assert_eq!(fixture.destination.dump_table("people").await, "1|Ann");

    fixture.source.execute("CREATE TABLE items (id INTEGER PRIMARY KEY); INSERT INTO items VALUES (7)").await;
    assert_eq!(fixture.dry_run_then_run("all").await, "1 inserted, 2 unchanged");
    fixture.source.execute("DROP TABLE items").await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "2 unchanged");
    assert_eq!(fixture.destination.dump_table("raw_items").await, "7");

    // Under its new name, the table would be copied with its passwords.
    fixture.source.execute("DROP VIEW names; ALTER TABLE users RENAME TO accounts").await;
    fixture.run_transfer("all").await.expect_failure("\"users\" is not among the source tables");
    assert_eq!(list_destination_tables(&fixture).await, "people raw_Orders raw_items");
}

#[tokio::test]
async fn problems_name_their_attribute() {
    let fixture = create_fixture(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, version INTEGER); CREATE TABLE b (id INTEGER PRIMARY KEY);
         CREATE TABLE keyless (version INTEGER)",
    )
    .await;
    create_transfer(&fixture, json!({ "include": ["*"] }), json!({})).await;
    assert_eq!(fixture.get_transfer_field("all", "problems { field message }").await, json!([]));
    let with_override = |table: Value| json!({ "sourceTables": { "include": ["*"], "overrides": [table] } });
    for (patch, expected_field, expected_text) in [
        (json!({ "sourceTables": { "include": ["a", "x*"] } }), "sourceTables.include[1]", "matches no table"),
        (
            json!({ "sourceTables": { "include": ["*"], "exclude": ["x"] } }),
            "sourceTables.exclude[0]",
            "no table \"x\"",
        ),
        (json!({ "destinationTable": "one" }), "destinationTable", "would both be written"),
        (json!({ "destinationTable": "{name}" }), "destinationTable", "placeholder"),
        (json!({ "excludeFields": ["x"] }), "excludeFields[0]", "No selected table"),
        (json!({ "move": true }), "move", "cannot have move"),
        (
            with_override(json!({ "table": "b", "cursorField": "version" })),
            "sourceTables.overrides[0].cursorField",
            "Table \"b\"",
        ),
        (with_override(json!({ "table": "keyless", "cursorField": "version" })), "tableLinks", "Table \"keyless\""),
    ] {
        let defaults = json!({ "sourceTables": { "include": ["*"] }, "destinationTable": null, "excludeFields": [], "move": false });
        fixture.update_transfer("all", merge_json(defaults, patch)).await;
        let problems = fixture.get_transfer_field("all", "problems { field message }").await;
        let is_expected = |problem: &Value| {
            problem["field"] == expected_field && problem["message"].as_str().unwrap().contains(expected_text)
        };
        assert!(
            problems.as_array().unwrap().iter().any(is_expected),
            "{problems:#} lacks {expected_text:?} at {expected_field}"
        );
    }
}

#[tokio::test]
async fn referenced_tables_are_written_first() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .execute_on_both(
            "CREATE TABLE c (id INTEGER PRIMARY KEY);
             CREATE TABLE b (id INTEGER PRIMARY KEY, c_id INTEGER NOT NULL REFERENCES c (id));
             CREATE TABLE a (id INTEGER PRIMARY KEY, b_id INTEGER NOT NULL REFERENCES b (id))",
        )
        .await;
    fixture.source.execute("INSERT INTO c VALUES (1); INSERT INTO b VALUES (2, 1); INSERT INTO a VALUES (3, 2)").await;
    create_transfer(&fixture, json!({ "include": ["*"] }), json!({})).await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "3 inserted");
}

#[tokio::test]
async fn each_table_keeps_its_own_cursor() {
    let fixture = create_fixture(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, version INTEGER, name TEXT); INSERT INTO a VALUES (1, 1, 'x'), (2, 2, 'y');
         CREATE TABLE b (id INTEGER PRIMARY KEY, version INTEGER, name TEXT); INSERT INTO b VALUES (1, 10, 'x'), (2, 20, 'y');
         CREATE TABLE c (id INTEGER PRIMARY KEY); INSERT INTO c VALUES (1)",
    )
    .await;
    let build_selection = |b_mappings: Value| {
        let overrides = json!([
            { "table": "a", "cursorField": "version" },
            { "table": "b", "cursorField": "version", "fieldMappings": b_mappings },
        ]);
        json!({ "include": ["*"], "overrides": overrides })
    };
    create_transfer(&fixture, build_selection(json!([])), json!({})).await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "5 inserted");
    assert_eq!(fixture.get_transfer_field("all", "cursor").await, json!({ "a": 2, "b": 20 }));

    // A run reads the row at each cursor again, and all of `c`.
    fixture.source.execute("INSERT INTO a VALUES (3, 3, 'z')").await;
    assert_eq!(fixture.dry_run_then_run("all").await, "1 inserted, 3 unchanged");

    let mappings = json!([{ "destination": "name", "expression": "row.name.toUpperCase()" }]);
    fixture.update_transfer("all", json!({ "sourceTables": build_selection(mappings) })).await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "2 updated, 2 unchanged");

    fixture.destination.execute("DROP TABLE a").await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "3 inserted, 2 unchanged");

    assert_eq!(fixture.set_cursor("all", Value::Null).await, Value::Null);
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "6 unchanged");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tables_of_several_schemas_need_distinct_destinations() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    fixture
        .source
        .execute(
            "CREATE SCHEMA sales; CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE sales.t (id int PRIMARY KEY);
             CREATE TABLE sales.secret_keys (id int PRIMARY KEY); INSERT INTO sales.secret_keys VALUES (3);
             INSERT INTO t VALUES (1); INSERT INTO sales.t VALUES (2)",
        )
        .await;
    create_transfer(&fixture, json!({ "include": ["*"], "exclude": ["secret_*"] }), json!({})).await;
    fixture.run_transfer("all").await.expect_failure("would both be written");
    fixture.update_transfer("all", json!({ "destinationTable": "raw_{schema}.{table}" })).await;
    assert_eq!(fixture.dry_run_then_run("all").await, "2 inserted");
    assert_eq!(fixture.destination.dump_table("raw_public.t").await, "1");
    assert_eq!(fixture.destination.dump_table("raw_sales.t").await, "2");
}
