//! A destination that is dropped, truncated, restored, replaced or moved while a cursor exists.

use super::*;

on_each_database!(
    a_consumer_may_truncate_an_append_only_destination,
    a_keyed_transfer_refills_a_lost_destination,
    an_append_only_transfer_follows_a_moved_destination_and_rejects_another,
);

const TABLES: [&str; 2] = ["events", "_ferryline_commits"];

async fn a_keyed_transfer_refills_a_lost_destination(fixture: TransferFixture) {
    load_events(&fixture, json!({})).await;
    fixture.destination.execute("DROP TABLE events").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 inserted");

    truncate_table(&fixture.destination, "events").await;
    insert_events(&fixture.destination, "application", 200..=200).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 inserted");
    fixture.run_until_cursor("events", json!(100)).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");

    // Only the table is restored, so the commit marker is still the current one.
    insert_events(&fixture.source, "new", 101..=110).await;
    fixture.run_until_cursor("events", json!(110)).await;
    fixture.destination.execute("DELETE FROM events WHERE id > 100").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "10 inserted, 100 unchanged");

    let other = replace_database(&fixture, "destination", fixture.destination.kind).await;
    other.execute(CREATE_EVENTS).await;
    insert_events(&other, "new", 101..=110).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 inserted, 10 unchanged");
    assert_eq!(other.dump_table("events").await, fixture.source.dump_table("events").await);
}

async fn an_append_only_transfer_follows_a_moved_destination_and_rejects_another(fixture: TransferFixture) {
    load_events(&fixture, json!({ "disableDestLookup": true })).await;
    let moved = replace_database(&fixture, "destination", fixture.destination.kind).await;
    copy_database(&fixture.destination, &moved, &TABLES).await;
    insert_events(&fixture.source, "new", 101..=105).await;
    assert_eq!(run_and_count(&fixture, "events").await, (5, 0));

    // Deleting old rows does not invalidate the checkpoint.
    moved.execute("DELETE FROM events WHERE id <= 50").await;
    insert_events(&fixture.source, "new", 106..=106).await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));

    copy_database(&fixture.destination, &moved, &TABLES).await;
    assert_runs_fail(&fixture, "events", "setTransferCursor").await;
    assert_eq!(count_rows(&moved, "events").await, 100);
    fixture.set_cursor("events", json!(101)).await;
    assert_eq!(run_and_count(&fixture, "events").await, (6, 0));

    truncate_table(&moved, "events").await;
    insert_events(&moved, "application", 1..=3).await;
    assert_runs_fail(&fixture, "events", "setTransferCursor").await;
    moved.execute("DROP TABLE events").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "106 inserted");
}

#[tokio::test]
async fn actions_fall_back_to_one_full_comparison() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(CREATE_EVENTS).await;
    insert_events(&fixture.source, "old", 1..=3).await;
    let create_log = "CREATE TABLE log (counter int PRIMARY KEY, what text, id int);
        INSERT INTO log VALUES (1, 'add', 1), (2, 'add', 2), (3, 'add', 3)";
    fixture.source.execute(create_log).await;
    let log = json!({ "table": "log", "counterField": "counter", "actionField": "what" });
    fixture.create_copy_transfer("events", json!({ "actions": true, "actionTable": log, "delete": true })).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "3 inserted");
    fixture.source.execute("DELETE FROM log WHERE counter < 3").await;
    fixture.destination.execute("DELETE FROM events; INSERT INTO events VALUES (9, 'stale')").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "3 inserted, 1 deleted");
    fixture.destination.execute("DROP TABLE events").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "3 inserted");
    fixture.source.execute("UPDATE events SET name = 'changed'; INSERT INTO log VALUES (4, 'update', 1)").await;
    assert_eq!(run_and_count(&fixture, "events").await, (0, 2), "the action at the cursor is applied again");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_consumer_may_delete_all_appended_rows() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    load_events(&fixture, json!({ "disableDestLookup": true })).await;
    for id in [101, 102] {
        fixture.destination.execute("DELETE FROM events").await;
        insert_events(&fixture.source, "new", id..=id).await;
        assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
    }
}

async fn a_consumer_may_truncate_an_append_only_destination(fixture: TransferFixture) {
    load_events(&fixture, json!({ "disableDestLookup": true })).await;
    for id in [101, 102] {
        truncate_table(&fixture.destination, "events").await;
        let run = fixture.run_transfer("events").await;
        assert!(!run.expect_success().contains("inserted"));
        assert!(run.0["warnings"].to_string().contains("was emptied since the last run"), "{}", run.0);
        assert!(!fixture.run_transfer("events").await.0["warnings"].to_string().contains("was emptied"));
        insert_events(&fixture.source, "new", id..=id).await;
        assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
        assert_eq!(fixture.destination.dump_table("events").await, format!("{id}|new{id}"));
    }
}
