//! Edits of a definition, or of a table's columns, while a cursor exists.

use super::*;

#[tokio::test]
async fn a_new_mapping_applies_to_all_rows_of_a_keyed_transfer() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_events(&fixture, json!({})).await;
    fixture.update_transfer("events", json!({ "description": "Another text", "sourceTable": "EVENTS" })).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");
    fixture
        .update_transfer("events", json!({ "fieldMappings": [{ "destination": "name", "expression": "'***'" }] }))
        .await;
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, Value::Null);
    assert_eq!(fixture.dry_run_then_run("events").await, "100 updated");
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");

    fixture.source.execute("ALTER TABLE events ADD size int DEFAULT 7").await;
    fixture.destination.execute("ALTER TABLE events ADD size int").await;
    assert_eq!(fixture.dry_run_then_run("events").await, "100 updated");
}

#[tokio::test]
async fn no_edit_makes_an_append_only_transfer_repeat_a_row() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_events(&fixture, json!({ "disableDestLookup": true })).await;
    let filter = |operator: &str| json!({ "sourceFilters": [{ "field": "id", "operator": operator, "value": 50 }] });
    let edits = [
        json!({ "sourceTable": "EVENTS" }),
        json!({ "sourceTable": "main.events", "destinationTable": "Events" }),
        filter("GT"),
        // The row at the cursor leaves the filter for two runs, and returns.
        filter("LT"),
        json!({ "fieldMappings": [{ "destination": "name", "expression": "'***'" }] }),
        json!({ "sourceFilters": [] }),
    ];
    for edit in edits {
        fixture.update_transfer("events", edit.clone()).await;
        assert_eq!(run_and_count(&fixture, "events").await, (0, 0), "{edit}");
    }
    fixture.source.execute("ALTER TABLE events ADD size int").await;
    insert_events(&fixture.source, "new", 101..=101).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted, 1 unchanged");

    fixture.source.execute("CREATE TABLE copies AS SELECT * FROM events").await;
    for edit in [json!({ "cursorField": "name" }), json!({ "cursorField": "id", "sourceTable": "copies" })] {
        fixture.update_transfer("events", edit).await;
        assert_runs_fail(&fixture, "events", "setTransferCursor").await;
    }
    assert_eq!(count_rows(&fixture.destination, "events").await, 101);
}

#[tokio::test]
async fn an_append_only_transfer_that_is_deleted_and_created_again_repeats_no_row() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let settings = json!({ "cursorField": "id", "disableDestLookup": true });
    load_events(&fixture, settings.clone()).await;
    fixture.server.execute("mutation { deleteTransfer(code: \"events\") }", json!({})).await;
    fixture.create_copy_transfer("events", settings).await;
    insert_events(&fixture.source, "new", 101..=101).await;
    assert_runs_fail(&fixture, "events", "was deleted with its cursor").await;
    fixture.set_cursor("events", json!(101)).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "1 inserted");
    assert_eq!(count_rows(&fixture.destination, "events").await, 101);
}

#[tokio::test]
async fn non_monotonic_cursor_types_are_rejected_by_transfers_and_extracts() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute("CREATE TABLE events (id int PRIMARY KEY, a UUID, b BLOB, c TIME, d BOOLEAN, what text)")
        .await;
    fixture.create_copy_transfer("events", json!({})).await;
    for field in ["a", "b", "c", "d"] {
        let log = json!({ "table": "events", "counterField": field, "actionField": "what" });
        for edit in [
            json!({ "cursorField": field, "actions": false }),
            json!({ "cursorField": null, "actions": true, "actionTable": log }),
        ] {
            fixture.update_transfer("events", edit).await;
            fixture.run_transfer("events").await.expect_failure("cannot be a cursor");
        }
        let input = extracts::build_input(json!({ "cursorField": field }));
        let error = fixture.server.expect_error("BAD_USER_INPUT", extracts::CREATE, input).await;
        assert!(error["message"].as_str().unwrap().contains("cannot be a cursor"), "{error}");
    }
}

#[tokio::test]
async fn a_checkpoint_of_format_1_is_adopted_unless_a_mapping_was_edited_since_the_upgrade() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_events(&fixture, json!({})).await;
    remove_bindings(&fixture);
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");

    // Format 1 has a configuration fingerprint that does not include the mappings.
    remove_bindings(&fixture);
    let fingerprint = br#"[["source","destination"],[["events","events",[],[],"id",null]]]"#;
    let fingerprint = xxhash_rust::xxh3::xxh3_128(fingerprint);
    execute_in_catalog(&fixture, &format!("UPDATE ledger_stages SET basis = '{fingerprint:032x}'"));
    fixture
        .update_transfer("events", json!({ "fieldMappings": [{ "destination": "name", "expression": "'***'" }] }))
        .await;
    assert_eq!(fixture.get_transfer_field("events", "cursor").await, 100);
    assert_eq!(fixture.dry_run_then_run("events").await, "100 updated");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn enums_intervals_and_text_uuids_are_rejected_as_cursors() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let create = "CREATE TYPE mood AS ENUM ('z', 'a');
        CREATE TABLE events (id int PRIMARY KEY, a mood, b interval, c timetz, d char(36));
        INSERT INTO events VALUES (1, 'z', '1 day', '10:00Z', gen_random_uuid())";
    fixture.source.execute(create).await;
    fixture.create_copy_transfer("events", json!({})).await;
    for field in ["a", "b", "c", "d"] {
        fixture.update_transfer("events", json!({ "cursorField": field })).await;
        fixture.run_transfer("events").await.expect_failure("cannot be a cursor");
    }
}

#[tokio::test]
async fn new_parse_options_of_a_file_apply_to_all_rows() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.write_file("in.csv", "id,day\n1,01/02/2020\n2,03/04/2020\n3,05/06/2020\n");
    fixture.destination.execute("CREATE TABLE events (id int PRIMARY KEY, day DATE)").await;
    let build_store = |order: &str| json!({ "name": "inbox", "url": "file:.", "options": { "dateOrder": order } });
    fixture.server.save_data_store(build_store("MDY")).await;
    fixture
        .create_copy_transfer("events", json!({ "source": "inbox", "sourceTable": "in.csv", "cursorField": "id" }))
        .await;
    assert_eq!(fixture.dry_run_then_run("events").await, "3 inserted");
    fixture.server.save_data_store(build_store("DMY")).await;
    assert_eq!(fixture.dry_run_then_run("events").await, "3 updated");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_column_type_repeats_no_appended_row() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    load_events(&fixture, json!({ "disableDestLookup": true })).await;
    fixture.source.execute("ALTER TABLE events ALTER name TYPE text").await;
    assert_eq!(run_and_count(&fixture, "events").await, (0, 0));
    fixture.source.execute("ALTER TABLE events ALTER id TYPE bigint").await;
    assert_runs_fail(&fixture, "events", "has a new type").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn format_1_digests_of_money_repeat_no_row() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    // Format 1 read `money` as text, so runs over text columns save the same digests.
    let create = "CREATE TABLE events (id int, amount text, amounts text); SET lc_monetary = 'C';
        INSERT INTO events VALUES (1, (-1234.5)::money, '{1000,NULL,0.05}'::money[]), (1, NULL, NULL)";
    fixture.source.execute(create).await;
    fixture.create_copy_transfer("events", json!({ "cursorField": "id", "disableDestLookup": true })).await;
    fixture.server.execute(extracts::CREATE, extracts::build_input(json!({ "cursorField": "id" }))).await;
    fixture.run_until_cursor("events", json!(1)).await;
    assert_eq!(extracts::count_extracted(&fixture).await, 2);
    remove_bindings(&fixture);

    let alter = "SET lc_monetary = 'C';
        ALTER TABLE events ALTER amount TYPE money USING amount::money, ALTER amounts TYPE money[] USING amounts::money[];
        INSERT INTO events VALUES (1, 7, NULL)";
    fixture.source.execute(alter).await;
    for new_row_count in [1, 0] {
        assert_eq!(run_and_count(&fixture, "events").await, (new_row_count, 0));
        assert_eq!(extracts::count_extracted(&fixture).await, new_row_count);
    }
}
