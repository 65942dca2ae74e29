//! Generated keys: a link never resolves to a row other than the one that it was saved for.

use super::*;

on_each_database!(
    links_never_overwrite_the_rows_of_another_table,
    rows_with_reused_keys_are_never_modified,
    edits_are_repaired_and_a_reset_key_generator_is_detected
);

const CREATE_LINKED: &str = "CREATE TABLE events (id GENERATED_KEY, name varchar(20))";

async fn insert_application_rows(database: &Database, table: &str, row_count: usize) {
    database
        .execute(&format!("INSERT INTO {table} (name) VALUES {}", vec!["('application')"; row_count].join(", ")))
        .await;
}

async fn count_application_rows(database: &Database, table: &str) -> usize {
    count_rows(database, &format!("{table} WHERE name = 'application'")).await
}

async fn load_linked_events(fixture: &TransferFixture) {
    fixture.source.execute(CREATE_EVENTS).await;
    insert_events(&fixture.source, "old", 1..=100).await;
    fixture.destination.execute(CREATE_LINKED).await;
    fixture.create_copy_transfer("events", json!({ "autogenerateKey": true, "delete": true })).await;
    assert_eq!(run_and_count(fixture, "events").await, (100, 0));
}

async fn links_never_overwrite_the_rows_of_another_table(fixture: TransferFixture) {
    load_linked_events(&fixture).await;
    fixture.destination.execute(&CREATE_LINKED.replace("events", "others")).await;
    insert_application_rows(&fixture.destination, "others", 100).await;
    fixture.update_transfer("events", json!({ "destinationTable": "others" })).await;
    assert_runs_fail(&fixture, "events", "resetLinks").await;

    fixture.server.execute(r#"mutation { deleteTransfer(code: "events") }"#, json!({})).await;
    fixture.create_copy_transfer("events", json!({ "autogenerateKey": true, "destinationTable": "others" })).await;
    assert_runs_fail(&fixture, "events", "resetLinks").await;
    assert_eq!(count_application_rows(&fixture.destination, "others").await, 100);
    fixture.update_transfer("events", json!({ "destinationTable": "events" })).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 unchanged");

    let moved = replace_database(&fixture, "destination", fixture.destination.kind).await;
    copy_database(&fixture.destination, &moved, &["events", "_ferryline_commits"]).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 unchanged");

    let other = replace_database(&fixture, "destination", fixture.destination.kind).await;
    other.execute(CREATE_LINKED).await;
    insert_application_rows(&other, "events", 100).await;
    assert_runs_fail(&fixture, "events", "resetLinks").await;
    reset_links(&fixture, "events", false).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 inserted");
    assert_eq!(count_application_rows(&other, "events").await, 100);
}

async fn rows_with_reused_keys_are_never_modified(fixture: TransferFixture) {
    load_linked_events(&fixture).await;
    fixture.destination.execute("UPDATE events SET name = 'edited' WHERE id = 50").await;
    assert_eq!(run_and_count(&fixture, "events").await, (0, 1));

    fixture.destination.execute("DELETE FROM events WHERE id = 100").await;
    insert_application_rows(&fixture.destination, "events", 1).await;
    if fixture.destination.kind == DatabaseKind::Sqlite {
        assert_runs_fail(&fixture, "events", "resetLinks").await;
    } else {
        assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
        fixture.destination.execute("UPDATE events SET name = 'edited' WHERE name <> 'application'").await;
        // No unchanged row is left to distinguish edits from a reset key generator.
        assert_runs_fail(&fixture, "events", "resetLinks").await;
        reset_links(&fixture, "events", true).await;
        assert_eq!(run_and_count(&fixture, "events").await, (0, 100));
    }
    assert_eq!(count_application_rows(&fixture.destination, "events").await, 1);

    for row_count in [3, 150] {
        truncate_table(&fixture.destination, "events").await;
        insert_application_rows(&fixture.destination, "events", row_count).await;
        assert_runs_fail(&fixture, "events", "resetLinks").await;
        reset_links(&fixture, "events", false).await;
        assert_eq!(fixture.dry_run_then_run("events").await, "100 inserted");
        assert_eq!(count_application_rows(&fixture.destination, "events").await, row_count);
    }
    truncate_table(&fixture.destination, "events").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 inserted");
    assert_eq!(fixture.dry_run_then_run("events").await, "100 unchanged");
}

#[tokio::test]
async fn links_are_bound_to_their_source_until_they_are_reset() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_linked_events(&fixture).await;
    fixture.update_transfer("events", json!({ "linkStorage": "other" })).await;
    assert_runs_fail(&fixture, "events", "linked in another storage").await;
    fixture.update_transfer("events", json!({ "linkStorage": null })).await;

    let other = replace_database(&fixture, "source", DatabaseKind::Sqlite).await;
    other.execute(CREATE_EVENTS).await;
    insert_events(&other, "other", 1..=100).await;
    assert_runs_fail(&fixture, "events", "resetLinks").await;
    reset_links(&fixture, "EVENTS", true).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 updated");

    other.execute("ALTER TABLE events RENAME TO renamed").await;
    fixture.update_transfer("events", json!({ "sourceTable": "renamed" })).await;
    assert_runs_fail(&fixture, "events", "resetLinks").await;
    let mutation = r#"mutation { resetLinks(linkStorage: "unknown") { code } }"#;
    fixture.server.expect_error("NOT_FOUND", mutation, json!({})).await;
    fixture.server.create_client("reader", &["transfers_read"]).expect_error("FORBIDDEN", mutation, json!({})).await;
}

#[tokio::test]
async fn a_transfer_that_reads_links_follows_their_changes() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_linked_events(&fixture).await;
    fixture.execute_on_both("CREATE TABLE notes (id int PRIMARY KEY, event int)").await;
    fixture.source.execute("INSERT INTO notes VALUES (1, 7), (2, 8)").await;
    let mapping = json!({ "destination": "event", "source": "event", "linkStorage": "events" });
    fixture.create_copy_transfer("notes", json!({ "cursorField": "id", "fieldMappings": [mapping] })).await;
    assert_eq!(fixture.dry_run_then_run("notes").await, "2 inserted");

    truncate_table(&fixture.destination, "events").await;
    assert_runs_fail(&fixture, "notes", "the transfer that writes the links").await;
    insert_application_rows(&fixture.destination, "events", 10).await;
    assert_runs_fail(&fixture, "notes", "resetLinks").await;
    reset_links(&fixture, "events", false).await;
    assert_eq!(run_and_count(&fixture, "events").await, (100, 0));
    assert_eq!(fixture.dry_run_then_run("notes").await, "2 updated");
    assert_eq!(
        fixture.destination.query_text("SELECT name FROM notes JOIN events ON events.id = event").await,
        "old7 old8"
    );

    // The row is inserted again under a new key, which a note behind the cursor must get.
    fixture.destination.execute("DELETE FROM events WHERE name = 'old7'").await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
    assert_eq!(fixture.dry_run_then_run("notes").await, "1 updated, 1 unchanged");
    assert_eq!(fixture.dry_run_then_run("notes").await, "1 unchanged");
}

async fn edits_are_repaired_and_a_reset_key_generator_is_detected(fixture: TransferFixture) {
    let (destination, columns) = (&fixture.destination, "name varchar(20), size int DEFAULT 1");
    fixture.source.execute(&format!("CREATE TABLE events (id int PRIMARY KEY, {columns})")).await;
    insert_events(&fixture.source, "old", 1..=20).await;
    destination.execute(&format!("CREATE TABLE events (id GENERATED_KEY, {columns})")).await;
    fixture.create_copy_transfer("events", json!({ "autogenerateKey": true })).await;
    assert_eq!(run_and_count(&fixture, "events").await, (20, 0));
    rewrite_table(destination, "events").await;
    destination.execute("UPDATE events SET size = 2 WHERE id = 20").await;
    assert_eq!(run_and_count(&fixture, "events").await, (0, 1));

    destination.execute("DELETE FROM events").await;
    match destination.kind {
        DatabaseKind::Postgres => destination.execute("SELECT setval('events_id_seq', 1, false)").await,
        DatabaseKind::MySql => destination.execute("ALTER TABLE events AUTO_INCREMENT = 1").await,
        DatabaseKind::Sqlite => {}
    }
    insert_application_rows(destination, "events", 30).await;
    assert_runs_fail(&fixture, "events", "resetLinks").await;
    assert_eq!(count_application_rows(destination, "events").await, 30);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn text_keys_from_a_sequence_can_be_reused_too() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    fixture.source.execute(CREATE_EVENTS).await;
    insert_events(&fixture.source, "old", 1..=20).await;
    let create =
        "CREATE SEQUENCE keys; CREATE TABLE events (code text PRIMARY KEY DEFAULT 'C' || nextval('keys'), name text)";
    fixture.destination.execute(create).await;
    fixture.create_copy_transfer("events", json!({ "autogenerateKey": true })).await;
    assert_eq!(run_and_count(&fixture, "events").await, (20, 0));
    fixture.destination.execute("TRUNCATE events; ALTER SEQUENCE keys RESTART").await;
    insert_application_rows(&fixture.destination, "events", 30).await;
    assert_runs_fail(&fixture, "events", "resetLinks").await;
}
