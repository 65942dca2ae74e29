//! The types in which MySQL and MariaDB differ from PostgreSQL.

use mysql_async::prelude::Queryable;

use super::set_up_items;
use crate::support::private_mysql::PrivateMySql;
use crate::support::{Value, json, servers};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture};

on_each_database!(json_filters_compare_by_value);

async fn is_mariadb(database: &Database) -> bool {
    database.query_text("SELECT version()").await.contains("MariaDB")
}

/// Copies `items` from the destination to the source's table `name`.
async fn copy_back(fixture: &TransferFixture, name: &str) -> String {
    let stores = json!({ "source": "destination", "sourceTable": "items", "destination": "source" });
    fixture.create_copy_transfer(name, stores).await;
    fixture.run_transfer(name).await.expect_success()
}

/// The ids of the rows of `items` that pass one filter.
async fn find_ids(fixture: &TransferFixture, field: &str, operator: &str, value: Value) -> String {
    let filters = json!([{ "field": field, "operator": operator, "value": value }]);
    fixture
        .update_transfer("items", json!({ "sourceFilters": filters, "deleteAll": true, "continueOnError": false }))
        .await;
    fixture.run_transfer("items").await.expect_success();
    fixture.destination.query_text("SELECT id FROM items").await
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn bits_are_the_same_both_ways() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::MySql).await;
    let rows = "(1, B'00000010', repeat('1', 64)::bit(64), B'1')";
    let columns = "a bit(8), b bit(64), c bit(1)";
    set_up_items(&fixture, columns, rows, columns, json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    let numbers = "SELECT a + 0, b + 0, c + 0 FROM items";
    assert_eq!(fixture.destination.query_text(numbers).await, "2|18446744073709551615|1");
    fixture.source.execute("CREATE TABLE existing (LIKE items)").await;
    assert_eq!([copy_back(&fixture, "existing").await, copy_back(&fixture, "created").await], ["1 inserted"; 2]);
    assert_eq!(fixture.source.dump_table("existing").await, fixture.source.dump_table("items").await);
    assert_eq!(fixture.source.query_text("SELECT a, c FROM created").await, "00000010|t");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn json_numbers_are_exact_or_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::MySql).await;
    let rows = r#"(1, '{"a": 12345678901234567.89}'), (2, '[18446744073709551616123]'), (3, '{"b": 1.5, "a": [1]}');
        INSERT INTO items SELECT n, to_json(sin(n) * 10 ^ (n % 40 - 20)) FROM generate_series(4, 300) AS n"#;
    set_up_items(&fixture, "document json", rows, "", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "300 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, fixture.source.dump_table("items").await);
    assert_eq!(fixture.dry_run_then_run("items").await, "300 unchanged");

    fixture.destination.execute("DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, document json)").await;
    let run = fixture.run_transfer("items").await;
    let rejected_count = run.0["counts"]["rejected"].as_u64().unwrap();
    if is_mariadb(&fixture.destination).await {
        assert_eq!(rejected_count, 0);
    } else {
        assert_eq!(run.find_rejected_row("json type would change")["id"], 1);
        assert!(rejected_count < 100, "{rejected_count}");
    }
    assert_eq!(copy_back(&fixture, "returned").await, format!("{} inserted", 300 - rejected_count));
    let changed = "SELECT id FROM items a JOIN returned b USING (id) WHERE a.document::jsonb <> b.document::jsonb";
    assert_eq!(fixture.source.query_text(changed).await, "");
    assert_eq!(fixture.run_transfer("items").await.0["counts"]["updated"], 0);
}

async fn json_filters_compare_by_value(fixture: TransferFixture) {
    let rows = r#"(1, '{"a": 1, "b": [1, 2]}'), (2, '{"a": 1, "b": [2, 1]}'), (3, '"é"'), (4, '"É"'), (5, '1.0'),
        (6, '[1]'), (7, NULL), (8, '9007199254740993')"#;
    set_up_items(&fixture, "document json", rows, "", json!({})).await;
    assert_eq!(find_ids(&fixture, "document", "EQ", json!({ "b": [1, 2], "a": 1 })).await, "1");
    assert_eq!(find_ids(&fixture, "document", "IN", json!(["é", 1, 9007199254740992u64])).await, "3 5");
    assert_eq!(find_ids(&fixture, "document", "NE", json!([1])).await, "1 2 3 4 5 8");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn year_and_time_filters_compare_by_value() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Sqlite).await;
    set_up_items(&fixture, "built year, span time", "(1, 2005, '25:30:00'), (2, 1999, '-01:00:00')", "", json!({}))
        .await;
    assert_eq!(find_ids(&fixture, "built", "EQ", json!(5)).await, "");
    assert_eq!(find_ids(&fixture, "built", "IN", json!([5, 1999])).await, "2");
    assert_eq!(find_ids(&fixture, "built", "GT", json!(50)).await, "1 2");
    assert_eq!(find_ids(&fixture, "span", "EQ", json!("25:30:00")).await, "1");
    assert_eq!(find_ids(&fixture, "span", "LT", json!("00:00:00")).await, "2");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn times_outside_a_day_are_kept_as_intervals() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Postgres).await;
    set_up_items(&fixture, "span time(1)", "(1, '25:30:00'), (2, '-838:59:58.5'), (3, '09:00:00')", "", json!({}))
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "3 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|25:30:00 2|-838:59:58.5 3|09:00:00");
    fixture.source.execute("CREATE TABLE returned LIKE items").await;
    assert_eq!(copy_back(&fixture, "returned").await, "3 inserted");
    assert_eq!(fixture.source.dump_table("returned").await, fixture.source.dump_table("items").await);

    fixture.destination.execute("DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, span time)").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 2 rejected");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn an_expression_repairs_a_zero_date() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Sqlite).await;
    let repair = json!([{ "destination": "day", "expression": "row.day === '0000-00-00' ? null : row.day" }]);
    set_up_items(&fixture, "day date", "(1, '0000-00-00'), (2, '2026-01-02')", "", json!({ "fieldMappings": repair }))
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|~ 2|2026-01-02");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn null_timestamps_stay_null_without_explicit_defaults() {
    let server = PrivateMySql::start(&["--explicit-defaults-for-timestamp=OFF"]).await;
    servers::connect_mysql(&server.url).await.query_drop("CREATE DATABASE legacy").await.unwrap();
    let mut fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Sqlite).await;
    fixture.destination = Database { kind: DatabaseKind::MySql, url: format!("{}/legacy", server.url) };
    fixture.server.save_data_store(json!({ "name": "destination", "url": fixture.destination.url })).await;
    let rows = "(1, NULL, 1), (2, '2026-01-01 00:00:00', 1)";
    set_up_items(&fixture, "moment timestamp NULL, size int", rows, "", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    fixture.source.execute("UPDATE items SET moment = NULL, size = 2").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 updated");
    assert_eq!(fixture.destination.dump_table("items").await, "1|~|2 2|~|2");

    fixture
        .destination
        .execute("DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, moment timestamp, size int)")
        .await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 rejected");
}
