//! Cursors and action tables.

use super::fixture::{DatabaseKind, TransferFixture, build_sub_transfer};
use crate::support::{Value, json, servers};

on_each_database!(a_cursor_reads_ties_nulls_and_rejected_rows_again, the_action_table_selects_the_rows_to_read);

const EVENTS: &str = "CREATE TABLE events (id int PRIMARY KEY, seen int, size varchar(9))";

async fn a_cursor_reads_ties_nulls_and_rejected_rows_again(fixture: TransferFixture) {
    fixture
        .source
        .execute(&format!(
            "{EVENTS}; INSERT INTO events VALUES (1, 10, '1'), (2, 20, 'bad'), (3, 30, '3'), (4, NULL, '4')"
        ))
        .await;
    fixture.destination.execute("CREATE TABLE events (id int PRIMARY KEY, seen int, size int)").await;
    fixture
        .create_copy_transfer("events", json!({ "cursorField": "seen", "continueOnError": true, "delete": true }))
        .await;
    assert_eq!(fixture.dry_run("events").await.expect_success(), "3 inserted, 1 rejected");
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, Value::Null);
    fixture.run_until_cursor("events", json!(20)).await;
    fixture.source.execute("UPDATE events SET size = '2' WHERE id = 2").await;
    fixture.run_until_cursor("events", json!(30)).await;

    let changes = "INSERT INTO events VALUES (5, 30, '5'), (6, NULL, '6'); UPDATE events SET size = '9' WHERE id = 1; DELETE FROM events WHERE id = 2";
    fixture.source.execute(changes).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "2 inserted, 2 unchanged, 1 deleted");
    assert_eq!(fixture.destination.query_text("SELECT id, size FROM events").await, "1|1 3|3 4|4 5|5 6|6");
    assert_eq!(fixture.set_cursor("events", Value::Null).await, Value::Null);
    assert_eq!(fixture.dry_run_then_run("events").await, "1 updated, 4 unchanged");
}

#[tokio::test]
async fn the_cursor_advances_only_with_a_successful_run() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(&format!("{EVENTS}; INSERT INTO events VALUES (1, 10, '1'), (2, 20, '2')")).await;
    fixture.destination.execute("CREATE TABLE events (id int PRIMARY KEY, seen int, size int)").await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "seen" })).await;
    assert_eq!(fixture.set_cursor("events", json!("15")).await, 15);
    fixture
        .server
        .expect_error(
            "BAD_USER_INPUT",
            r#"mutation { setTransferCursor(code: "events", value: "soon") { id } }"#,
            json!({}),
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted");

    fixture.source.execute("DELETE FROM events").await;
    assert_eq!(
        (fixture.dry_run_then_run("events").await, fixture.get_transfer_field("events", "cursor").await),
        (String::new(), json!(20))
    );
    fixture.source.execute("INSERT INTO events VALUES (3, 30, 'bad')").await;
    fixture.run_transfer("events").await.expect_failure("\"size\"");
    fixture.update_transfer("events", json!({ "description": "Another text" })).await;
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, 20);
    fixture
        .update_transfer("events", json!({ "sourceFilters": [{ "field": "id", "operator": "GT", "value": 0 }] }))
        .await;
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, Value::Null);
}

#[tokio::test]
async fn rows_with_equal_cursor_values_are_copied_once() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)";
    fixture.source.execute(&format!("{EVENTS}; {numbers} INSERT INTO events SELECT n, 5, '' FROM numbers")).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "seen", "disableDestLookup": true })).await;
    assert_eq!(fixture.run_transfer("events").await.expect_success(), "10000 inserted");
    fixture.source.execute("INSERT INTO events VALUES (0, 5, '')").await;
    assert_eq!(fixture.run_transfer("events").await.expect_success(), "1 inserted, 10000 unchanged");
    assert_eq!(fixture.destination.query_text("SELECT count(*), count(DISTINCT id) FROM events").await, "10001|10001");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_commits_late_is_copied_once() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture.source.execute("CREATE TABLE events (id serial PRIMARY KEY, name text)").await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "id", "disableDestLookup": true })).await;
    let late_session = servers::connect_postgres(&fixture.source.url).await;
    late_session.batch_execute("BEGIN; INSERT INTO events (name) VALUES ('late')").await.unwrap();
    fixture.source.execute("INSERT INTO events (name) VALUES ('early')").await;
    assert_eq!(fixture.run_transfer("events").await.expect_success(), "1 inserted");
    late_session.batch_execute("COMMIT").await.unwrap();
    assert_eq!(fixture.run_transfer("events").await.expect_success(), "1 inserted, 1 unchanged");
    fixture.run_until_cursor("events", json!(2)).await;
    assert_eq!(fixture.destination.dump_table("events").await, "1|late 2|early");
}

#[tokio::test]
async fn under_a_cursor_the_latest_duplicate_wins_and_text_is_compared_as_numbers() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.destination.execute(EVENTS).await;
    fixture.write_file("in.csv", "id,seen,size\n1,9,newer\n1,8,older\n");
    fixture
        .create_copy_transfer("events", json!({ "source": "files", "sourceTable": "in.csv", "cursorField": "seen" }))
        .await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("events").await, "1|9|newer");
    fixture.write_file("in.csv", "id,seen,size\n1,8,older\n2,10,next\n");
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted");
}

#[tokio::test]
async fn a_rejected_child_caps_the_cursor_at_its_root_row() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let parts = "CREATE TABLE parts (id int PRIMARY KEY, event int, size text); INSERT INTO parts VALUES (1, 1, '1'), (2, 1, 'bad'), (3, 2, '3')";
    fixture.source.execute(&format!("{EVENTS}; INSERT INTO events VALUES (1, 10, ''), (2, 20, ''); {parts}")).await;
    fixture.destination.execute("CREATE TABLE parts (id int, event int, size int)").await;
    let parts = build_sub_transfer("parts", "event", json!({ "continueOnError": true, "disableDestLookup": true }));
    fixture
        .create_copy_transfer(
            "events",
            json!({ "cursorField": "seen", "cursorCoversChildren": true, "subTransfers": [parts] }),
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("events").await, "4 inserted, 1 rejected");
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, 10);
    fixture.source.execute("UPDATE parts SET size = '2' WHERE id = 2").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted, 4 unchanged");
    assert_eq!(
        (fixture.destination.dump_table("parts").await, fixture.get_transfer_field("events", "cursor").await),
        ("1|1|1 2|1|2 3|2|3".into(), json!(20))
    );
}

async fn the_action_table_selects_the_rows_to_read(fixture: TransferFixture) {
    fixture.execute_on_both("CREATE TABLE items (id int PRIMARY KEY, name varchar(9))").await;
    fixture.destination.execute("INSERT INTO items VALUES (2, 'old'), (3, 'old'), (4, 'old'), (5, 'old')").await;
    let source = "INSERT INTO items VALUES (1, 'new'), (2, 'new'), (4, 'unlisted'), (6, 'unlisted');
        CREATE TABLE log (counter int PRIMARY KEY, what varchar(9), id int);
        INSERT INTO log VALUES (1, 'add', 1), (2, 'UPDATE', 1), (3, 'delete', 2), (4, 'updateadd', 2), (5, 'delete', 3)";
    fixture.source.execute(source).await;
    let log = json!({ "table": "log", "counterField": "counter", "actionField": "what" });
    fixture.create_copy_transfer("items", json!({ "actions": true, "actionTable": log, "delete": true })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 updated, 1 deleted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|new 2|new 4|old 5|old");
    assert_eq!(fixture.dry_run_then_run("items").await, "");

    fixture.source.execute("INSERT INTO log VALUES (6, 'rename', 6), (7, 'update', 4)").await;
    assert_eq!(
        fixture.run_transfer("items").await.expect_failure("The action is not").find_rejected_row("")["counter"],
        6
    );
    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 updated, 1 rejected");
    fixture.source.execute("UPDATE log SET what = 'add' WHERE counter = 6").await;
    fixture.run_until_cursor("items", json!(7)).await;
    assert_eq!(fixture.destination.dump_table("items").await, "1|new 2|new 4|unlisted 5|old 6|unlisted");
}
