//! A source whose values restart, or that is recreated, replaced or moved.

use super::*;

on_each_database!(
    a_redefined_view_is_compared,
    edits_in_place_neither_fail_a_run_nor_reset_its_cursor,
    a_keyed_transfer_compares_a_restarted_source,
    an_append_only_transfer_follows_a_moved_source_and_rejects_a_restarted_one,
);

async fn a_keyed_transfer_compares_a_restarted_source(fixture: TransferFixture) {
    load_events(&fixture, json!({})).await;
    truncate_table(&fixture.source, "events").await;
    insert_events(&fixture.source, "second", 1..=50).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "50 updated");
    fixture.run_until_cursor("events", json!(50)).await;

    // The new table has passed the cursor before a run sees it.
    fixture.source.execute(&format!("DROP TABLE events; {CREATE_EVENTS}")).await;
    insert_events(&fixture.source, "third", 1..=120).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "20 inserted, 100 updated");
    fixture.run_until_cursor("events", json!(120)).await;

    // A run sees it while it is empty.
    fixture.source.execute("DELETE FROM events").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "");
    insert_events(&fixture.source, "fourth", 1..=10).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "10 updated");
}

async fn an_append_only_transfer_follows_a_moved_source_and_rejects_a_restarted_one(fixture: TransferFixture) {
    load_events(&fixture, json!({ "disableDestLookup": true })).await;
    let moved = replace_database(&fixture, "source", fixture.source.kind).await;
    copy_database(&fixture.source, &moved, &["events"]).await;
    insert_events(&moved, "new", 101..=105).await;
    assert_eq!(run_and_count(&fixture, "events").await, (5, 0));
    fixture.run_until_cursor("events", json!(105)).await;

    // Neither deleting the newest row, nor emptying a table whose values keep increasing, is a restart.
    moved.execute("DELETE FROM events WHERE id = 105").await;
    assert_eq!(run_and_count(&fixture, "events").await, (0, 0));
    truncate_table(&moved, "events").await;
    insert_events(&moved, "new", 106..=110).await;
    assert_eq!(run_and_count(&fixture, "events").await, (5, 0));
    fixture.run_until_cursor("events", json!(110)).await;

    truncate_table(&moved, "events").await;
    insert_events(&moved, "restarted", 1..=150).await;
    assert_runs_fail(&fixture, "events", "setTransferCursor").await;
    assert_eq!(count_rows(&fixture.destination, "events").await, 110);
    fixture.set_cursor("events", Value::Null).await;
    assert_eq!(run_and_count(&fixture, "events").await, (150, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sequence_that_restarts_under_existing_rows_is_detected() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE events (name text PRIMARY KEY, counter serial);
        INSERT INTO events SELECT 'old' || generate_series(1, 100)";
    fixture.source.execute(create).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "counter" })).await;
    fixture.run_until_cursor("events", json!(100)).await;
    fixture.source.execute("ALTER SEQUENCE events_counter_seq RESTART").await;
    assert_eq!(run_and_count(&fixture, "events").await, (0, 0));
    fixture.source.execute("INSERT INTO events SELECT 'new' || generate_series(1, 50)").await;
    assert_eq!(run_and_count(&fixture, "events").await, (50, 0));
    fixture.source.execute("INSERT INTO events VALUES ('one more')").await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
}

#[tokio::test]
async fn updates_of_the_newest_rows_keep_the_cursor() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute("CREATE TABLE events (id int PRIMARY KEY, name text, version int)").await;
    insert_events(&fixture.source, "old", 1..=100).await;
    fixture.source.execute("UPDATE events SET version = id").await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "version" })).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 inserted");
    fixture.source.execute("UPDATE events SET version = version + 100, name = 'new' WHERE id > 80").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "20 updated");
}

#[tokio::test]
async fn a_file_whose_values_restart_is_read_again() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.destination.execute(CREATE_EVENTS).await;
    fixture.write_file("in.csv", "id,name\n8,a\n9,b\n");
    fixture
        .create_copy_transfer("events", json!({ "source": "files", "sourceTable": "in.csv", "cursorField": "id" }))
        .await;
    assert_eq!(fixture.dry_run_then_run("events").await, "2 inserted");
    fixture.write_file("in.csv", "id,name\n1,c\n2,d\n");
    assert_eq!(fixture.dry_run_then_run("events").await, "2 inserted");
}

#[tokio::test]
async fn malformed_lines_of_a_file_repeat_no_appended_row() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let rows = "id,name\n1,a\n2,b\n3,c\n";
    fixture.write_file("in.csv", rows);
    let settings = json!({
        "source": "files", "sourceTable": "in.csv", "cursorField": "id", "disableDestLookup": true, "continueOnError": true,
    });
    fixture.create_copy_transfer("events", settings).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "3 inserted");
    fixture.write_file("in.csv", format!("{rows}4,d\n5,too,many\n"));
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted, 1 unchanged, 1 rejected");
    fixture.write_file("in.csv", format!("{rows}4,d\nfive,e\n"));
    assert_runs_fail(&fixture, "events", "cannot be compared").await;
    fixture.write_file("in.csv", format!("{rows}4,d\n5,e\n"));
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
}

async fn edits_in_place_neither_fail_a_run_nor_reset_its_cursor(fixture: TransferFixture) {
    fixture.source.execute("CREATE TABLE events (id GENERATED_KEY, name varchar(20), status int DEFAULT 0)").await;
    let rows: Vec<_> = (1..=30).map(|id| format!("('old{id}')")).collect();
    fixture.source.execute(&format!("INSERT INTO events (name) VALUES {}", rows.join(", "))).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "id" })).await;
    fixture.run_until_cursor("events", json!(30)).await;
    fixture.server.execute(extracts::CREATE, extracts::build_input(json!({ "cursorField": "id" }))).await;
    assert_eq!(extracts::count_extracted(&fixture).await, 30);

    fixture.source.execute("UPDATE events SET status = 1 WHERE id = 30").await;
    assert_eq!(
        (fixture.dry_run_then_run("events").await, extracts::count_extracted(&fixture).await),
        ("1 updated".into(), 0)
    );
    let edits = [
        "UPDATE events SET status = 2",
        "UPDATE events SET status = 3 WHERE id > 19; DELETE FROM events WHERE id < 10",
    ];
    for edit in edits {
        fixture.source.execute(&format!("{edit}; INSERT INTO events (name) VALUES ('new')")).await;
        assert_eq!(extracts::count_extracted(&fixture).await, 1, "{edit}");
    }
    fixture.source.execute("INSERT INTO events (name) VALUES ('newest')").await;
    assert_eq!(extracts::count_extracted(&fixture).await, 1);
    rewrite_table(&fixture.source, "events").await;
    fixture.source.execute("UPDATE events SET status = 4 WHERE name = 'newest'").await;
    assert_eq!(extracts::count_extracted(&fixture).await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_contain_only_a_status_may_all_change() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let insert = "INSERT INTO events (status) SELECT 'new' FROM generate_series(1, 20)";
    fixture.source.execute(&format!("CREATE TABLE events (id serial PRIMARY KEY, status text); {insert}")).await;
    fixture.server.execute(extracts::CREATE, extracts::build_input(json!({ "cursorField": "id" }))).await;
    assert_eq!(extracts::count_extracted(&fixture).await, 20);
    fixture.source.execute(&format!("UPDATE events SET status = 'sent'; {insert}")).await;
    assert_eq!(extracts::count_extracted(&fixture).await, 20);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn new_partitions_and_view_definitions_make_a_run_compare_all_rows() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let create = "CREATE TABLE events (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE middle PARTITION OF events FOR VALUES FROM (11) TO (21);
        CREATE TABLE high PARTITION OF events FOR VALUES FROM (21) TO (99)";
    fixture.execute_on_both(create).await;
    fixture.destination.execute("CREATE TABLE low PARTITION OF events FOR VALUES FROM (1) TO (11)").await;
    insert_events(&fixture.source, "old", 11..=40).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "id" })).await;
    fixture.run_until_cursor("events", json!(40)).await;
    fixture.destination.execute("TRUNCATE middle").await;
    assert_eq!(run_and_count(&fixture, "events").await, (10, 0));
    let attach = "CREATE TABLE low (id int PRIMARY KEY, name text); INSERT INTO low VALUES (1, 'attached');
        ALTER TABLE events ATTACH PARTITION low FOR VALUES FROM (1) TO (11)";
    fixture.source.execute(attach).await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");
}

async fn a_redefined_view_is_compared(fixture: TransferFixture) {
    fixture.source.execute(&format!("{CREATE_EVENTS}; CREATE VIEW shown AS SELECT * FROM events WHERE id > 10")).await;
    insert_events(&fixture.source, "old", 1..=30).await;
    let key = json!([{ "destination": "id", "source": "id" }]);
    fixture.create_copy_transfer("shown", json!({ "cursorField": "id", "tableLinks": key })).await;
    fixture.run_until_cursor("shown", json!(30)).await;
    fixture.source.execute("DROP VIEW shown; CREATE VIEW shown AS SELECT * FROM events").await;
    assert_eq!(run_and_count(&fixture, "shown").await, (10, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cached_sequences_and_unpadded_numbers_delay_the_cursor() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE events (id int GENERATED BY DEFAULT AS IDENTITY (CACHE 20) PRIMARY KEY, name text);
        INSERT INTO events VALUES (1, 'INV-8'), (21, 'INV-9')";
    fixture.source.execute(create).await;
    for field in ["id", "name"] {
        fixture
            .create_copy_transfer("events", json!({ "code": field, "destinationTable": field, "cursorField": field }))
            .await;
        assert_eq!(run_and_count(&fixture, field).await, (2, 0));
    }
    fixture.source.execute("INSERT INTO events VALUES (2, 'INV-10')").await;
    assert_eq!([run_and_count(&fixture, "id").await, run_and_count(&fixture, "name").await], [(1, 0); 2]);
}
