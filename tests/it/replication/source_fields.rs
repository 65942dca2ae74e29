//! `sourceQuery` and `excludeFields` in a transfer of one table.

use crate::support::{Value, json, pluck};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

async fn create_fixture() -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute(
            "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, secret TEXT, version INTEGER);
             INSERT INTO users VALUES (1, 'Ann', 'x', 1), (2, 'Bob', 'y', 2), (3, 'Cy', 'y', 3)",
        )
        .await;
    fixture
}

async fn assert_problem(fixture: &TransferFixture, patch: Value, expected_text: &str) {
    fixture.update_transfer("users", patch).await;
    let messages = pluck(&fixture.get_transfer_field("users", "problems { message }").await, "/message").to_string();
    assert!(messages.contains(expected_text), "{messages} lacks {expected_text:?}");
}

#[tokio::test]
async fn an_excluded_field_can_only_be_filtered_by() {
    let fixture = create_fixture().await;
    let filters = json!([{ "field": "secret", "operator": "EQ", "value": "x" }]);
    let mappings = json!([{ "destination": "name", "expression": "Object.keys(row).sort().join()" }]);
    let attributes = json!({ "excludeFields": ["SECRET"], "sourceFilters": filters, "fieldMappings": mappings });
    fixture.create_copy_transfer("users", attributes).await;
    assert_eq!(fixture.dry_run_then_run("users").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("users").await, "1|id,name,version|1");

    assert_problem(&fixture, json!({ "excludeFields": ["secrets"] }), "secrets").await;
    assert_problem(&fixture, json!({ "excludeFields": ["id"] }), "primary key").await;
    assert_problem(
        &fixture,
        json!({ "excludeFields": ["version"], "cursorField": "version" }),
        "the field is the cursorField",
    )
    .await;
}

#[tokio::test]
async fn a_query_has_a_key_and_a_cursor_like_a_table() {
    let fixture = create_fixture().await;
    let attributes = json!({
        "sourceTable": null, "sourceQuery": "SELECT id, upper(name) AS name, version FROM users WHERE secret = 'y'",
        "tableLinks": [{ "destination": "id" }], "cursorField": "version",
    });
    fixture.create_copy_transfer("users", attributes).await;
    assert_eq!(fixture.dry_run_then_run("users").await, "2 inserted");
    assert_eq!(fixture.destination.dump_table("users").await, "2|BOB|2 3|CY|3");
    assert_eq!(fixture.run_transfer("users").await.expect_success(), "1 unchanged");
    assert_eq!(fixture.set_cursor("users", json!(2)).await, 2);
    assert_eq!(fixture.run_transfer("users").await.expect_success(), "2 unchanged");

    // Another query resets the cursor.
    fixture
        .update_transfer("users", json!({ "sourceQuery": "SELECT id, upper(name) AS name, version FROM users" }))
        .await;
    assert_eq!(fixture.run_transfer("users").await.expect_success(), "1 inserted, 2 unchanged");

    assert_problem(&fixture, json!({ "move": true }), "can have a sourceQuery").await;
    assert_problem(&fixture, json!({ "move": false, "sourceTable": "users" }), "not both").await;
}
