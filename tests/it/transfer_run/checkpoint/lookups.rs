//! Entries of a look-up table that change while a cursor exists.

use super::*;
use crate::transfer_run::helpers::select_numbers;

on_each_database!(changed_entry_reaches_rows_below_the_cursor);

/// Loads the events 1 and 2, whose `name` is translated by the table `labels`.
async fn load_labelled_events(fixture: &TransferFixture, overrides: Value) {
    let create = "CREATE TABLE labels (name varchar(20), label varchar(20));
        INSERT INTO labels VALUES ('old1', 'one'), ('old2', 'two')";
    fixture.source.execute(&format!("{CREATE_EVENTS}; {create}")).await;
    insert_events(&fixture.source, "old", 1..=2).await;
    let lookup = json!({ "table": "labels", "keyField": "name", "resultField": "label" });
    let settings = json!({ "cursorField": "id", "fieldMappings": [{ "destination": "name", "lookup": lookup }] });
    fixture.create_copy_transfer("events", merge_json(settings, overrides)).await;
    fixture.run_until_cursor("events", json!(2)).await;
}

async fn changed_entry_reaches_rows_below_the_cursor(fixture: TransferFixture) {
    load_labelled_events(&fixture, json!({})).await;
    fixture.source.execute("INSERT INTO labels VALUES ('old3', 'three')").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged", "a new entry keeps the cursor");

    fixture.source.execute("UPDATE labels SET label = 'first' WHERE name = 'old1'").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 updated, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("events").await, "1|first 2|two");

    fixture.source.execute("DELETE FROM labels WHERE name = 'old1'").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");
    fixture.source.execute("INSERT INTO labels VALUES ('old1', 'returned')").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 updated, 1 unchanged");
}

#[tokio::test]
async fn changed_entry_repeats_no_appended_row() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_labelled_events(&fixture, json!({ "disableDestLookup": true })).await;
    fixture.source.execute("UPDATE labels SET label = 'changed'").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");
}

#[tokio::test]
async fn changed_entry_of_a_large_table_reaches_rows_below_the_cursor() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_labelled_events(&fixture, json!({})).await;
    fixture.source.execute(&format!("INSERT INTO labels SELECT 'unused', 'x' FROM {}", select_numbers(10_000))).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "2 unchanged");
    let reorder = "DELETE FROM labels WHERE name = 'old1'; INSERT INTO labels VALUES ('old1', 'one')";
    fixture.source.execute(reorder).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged", "the order of rows keeps the cursor");
    fixture.source.execute("UPDATE labels SET label = 'first' WHERE name = 'old1'").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 updated, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("events").await, "1|first 2|two");
}
