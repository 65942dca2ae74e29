//! `softDeleteField` and `history`.

use crate::support::{Value, json, pluck};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, merge_json};

const SOURCE: &str = "CREATE TABLE items (id int PRIMARY KEY, name varchar(9), version int);
    INSERT INTO items VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3)";

fn build_history() -> Value {
    json!({ "history": { "validFromField": "valid_from", "validToField": "valid_to" } })
}

async fn check_soft_delete_and_history(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    fixture.source.execute(SOURCE).await;
    fixture.create_copy_transfer("items", json!({ "delete": true, "softDeleteField": "deleted_at" })).await;
    let history =
        json!({ "code": "history", "destinationTable": "versions", "delete": true, "cursorField": "version" });
    fixture.create_copy_transfer("items", merge_json(history, build_history())).await;
    let sync_both = async |expected_counts: &str| {
        for code in ["items", "history"] {
            let counts = fixture.dry_run_then_run(code).await;
            let writes: Vec<_> = counts.split(", ").filter(|count| !count.ends_with("unchanged")).collect();
            assert_eq!(writes.join(", "), expected_counts, "{code}");
        }
    };
    let items = "SELECT id, name, CASE WHEN deleted_at IS NULL THEN 'live' ELSE 'deleted' END FROM items";
    let versions = "SELECT id, name, CASE WHEN valid_to IS NULL THEN 'current' ELSE 'ended' END FROM versions";
    sync_both("3 inserted").await;

    fixture
        .source
        .execute("UPDATE items SET name = 'z', version = 4 WHERE id = 1; DELETE FROM items WHERE id = 2")
        .await;
    sync_both("1 updated, 1 deleted").await;
    assert_eq!(fixture.destination.query_text(items).await, "1|z|live 2|b|deleted 3|c|live");
    assert_eq!(fixture.destination.query_text(versions).await, "1|a|ended 1|z|current 2|b|ended 3|c|current");
    let successors =
        "SELECT a.name, b.name FROM versions a JOIN versions b ON b.id = a.id AND b.valid_from = a.valid_to";
    assert_eq!(fixture.destination.query_text(successors).await, "a|z");
    let timestamps = fixture.destination.dump_table("items").await;
    sync_both("").await;
    assert_eq!(fixture.destination.dump_table("items").await, timestamps);

    // The row returns exactly as it was.
    fixture.source.execute("INSERT INTO items VALUES (2, 'b', 2)").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 updated, 2 unchanged");
    assert_eq!(fixture.destination.query_text(items).await, "1|z|live 2|b|live 3|c|live");
    fixture.source.execute("UPDATE items SET version = 5 WHERE id = 2").await;
    fixture.run_transfer("history").await.expect_success();
    let expected_versions = "1|a|ended 1|z|current 2|b|current 2|b|ended 3|c|current";
    assert_eq!(fixture.destination.query_text(versions).await, expected_versions);
}

#[tokio::test]
async fn deleted_and_changed_rows_are_kept_on_sqlite() {
    check_soft_delete_and_history(DatabaseKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deleted_and_changed_rows_are_kept_on_postgres() {
    check_soft_delete_and_history(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn deleted_and_changed_rows_are_kept_on_mariadb() {
    check_soft_delete_and_history(DatabaseKind::MySql).await;
}

#[tokio::test]
async fn unusable_timestamp_fields_are_problems() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(SOURCE).await;
    let destination =
        "CREATE TABLE items (id int PRIMARY KEY, name text, flag int, valid_from timestamp, valid_to timestamp)";
    fixture.destination.execute(destination).await;
    let cases = [
        (json!({ "softDeleteField": "valid_to", "delete": false }), "cannot be used with delete: false"),
        (json!({ "softDeleteField": "name" }), "is also mapped"),
        (json!({ "softDeleteField": "flag" }), "must be a timestamp"),
        (json!({ "softDeleteField": "missing" }), "missing"),
        (build_history(), "admits only one version"),
    ];
    for (index, (attributes, expected_text)) in cases.into_iter().enumerate() {
        let code = format!("case{index}");
        fixture.create_copy_transfer("items", merge_json(json!({ "code": code, "delete": true }), attributes)).await;
        let problems = fixture.get_transfer_field(&code, "problems { message }").await;
        let messages = pluck(&problems, "/message").to_string();
        assert!(messages.contains(expected_text), "{messages} lacks {expected_text:?}");
    }
}
