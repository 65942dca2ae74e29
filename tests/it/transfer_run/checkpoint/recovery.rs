//! A restored or damaged catalog, and a source that fails after the destination's commit.

use super::*;
use crate::support::{servers, wait_until};

async fn restore_catalog(fixture: &mut TransferFixture, backup: &std::path::Path) {
    let catalog = fixture.server.data_dir().join("catalog.db");
    fixture.server.kill();
    for extension in ["db-wal", "db-shm"] {
        _ = std::fs::remove_file(catalog.with_extension(extension));
    }
    std::fs::copy(backup, catalog).unwrap();
    fixture.server.restart().await;
}

#[tokio::test]
async fn a_restored_catalog_fails_an_extract_whose_directory_has_a_newer_manifest() {
    check_restored_extract(json!({ "uploadSpace": "STORAGE", "targetName": "out" })).await;
    check_restored_extract(json!({ "uploadSpace": "DOWNLOAD" })).await;
}

async fn check_restored_extract(delivery: Value) {
    let mut fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(CREATE_EVENTS).await;
    insert_events(&fixture.source, "old", 1..=3).await;
    fixture.server.save_data_store(json!({ "name": "out", "url": "file:out" })).await;
    let mut input = extracts::build_input(json!({ "cursorField": "id" }));
    input["input"] = merge_json(input["input"].take(), delivery);
    fixture.server.execute(extracts::CREATE, input).await;
    assert_eq!(extracts::count_extracted(&fixture).await, 3);

    let backup = fixture.server.data_dir().join("backup");
    execute_in_catalog(&fixture, &format!("VACUUM INTO '{}'", backup.display()));
    fixture.server.restart().await;
    insert_events(&fixture.source, "new", 4..=5).await;
    assert_eq!(extracts::count_extracted(&fixture).await, 2);
    restore_catalog(&mut fixture, &backup).await;
    extracts::assert_extract_fails(&fixture).await;
}

#[tokio::test]
async fn a_restored_catalog_duplicates_no_row() {
    let mut fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_events(&fixture, json!({})).await;
    let appended =
        json!({ "code": "appended", "destinationTable": "appended", "disableDestLookup": true, "cursorField": "id" });
    let generated = json!({ "code": "generated", "destinationTable": "generated", "autogenerateKey": true });
    fixture.create_copy_transfer("events", appended).await;
    fixture.create_copy_transfer("events", generated).await;
    let codes = ["events", "appended", "generated"];
    let backups = ["before the first run", "after it"].map(|name| fixture.server.data_dir().join(name));
    for (backup, ids) in backups.iter().zip([101..=105, 106..=110]) {
        execute_in_catalog(&fixture, &format!("VACUUM INTO '{}'", backup.display()));
        insert_events(&fixture.source, "new", ids).await;
        for code in codes {
            fixture.run_transfer(code).await.expect_success();
        }
    }
    for backup in backups {
        restore_catalog(&mut fixture, &backup).await;
        assert_eq!(fixture.dry_run_then_run("events").await, "110 unchanged");
        assert_runs_fail(&fixture, "appended", "setTransferCursor").await;
        assert_runs_fail(&fixture, "generated", "resetLinks").await;
    }
    fixture.set_cursor("appended", json!(111)).await;
    assert_eq!(run_and_count(&fixture, "appended").await, (0, 0));
    for table in codes {
        assert_eq!(count_rows(&fixture.destination, table).await, 110);
    }
}

#[tokio::test]
async fn a_damaged_cursor_fails_the_run_until_it_is_set() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    load_events(&fixture, json!({ "disableDestLookup": true })).await;
    for position in [r#"{"floor":"zz"}"#, r#"{"floor":"0001"}"#, r#"{"floor":"0001ffffffff"}"#, "{}", "{"] {
        execute_in_catalog(&fixture, &format!("UPDATE ledger_stages SET position = '{position}'"));
        fixture.run_transfer("events").await.expect_failure("damaged");
        let response = fixture.server.execute_raw(r#"{ transfer(code: "events") { cursor } }"#, json!({})).await;
        assert!(response["errors"][0]["message"].as_str().unwrap().contains("damaged"), "{response}");
    }
    fixture.set_cursor("events", json!(101)).await;
    insert_events(&fixture.source, "new", 101..=101).await;
    assert_eq!(run_and_count(&fixture, "events").await, (1, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_source_outage_after_the_commit_fails_the_run_and_the_next_one_finishes() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let source_tables = "CREATE TABLE calls (id serial);
        CREATE PROCEDURE record_call() LANGUAGE sql AS 'INSERT INTO calls DEFAULT VALUES'";
    fixture.source.execute(&format!("{CREATE_EVENTS}; {source_tables}")).await;
    let blocking_trigger = "CREATE TABLE events (id int, name text);
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()";
    fixture.destination.execute(blocking_trigger).await;
    let triggers = json!([{ "at": "SOURCE_AFTER", "procedure": "record_call" }]);
    fixture
        .create_copy_transfer("events", json!({ "move": true, "disableDestLookup": true, "triggers": triggers }))
        .await;
    insert_events(&fixture.source, "old", 1..=3).await;

    let admin = servers::connect_postgres(&fixture.destination.url).await;
    admin.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let run_id = fixture.start_run("events", false).await;
    let source_name = fixture.source.url.rsplit('/').next().unwrap();
    // The run has closed its snapshot, and waits in the destination's commit.
    let waiting = "SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'advisory' AND query ILIKE '%COMMIT%'";
    wait_until("the commit to wait", async || fixture.destination.query_rows(waiting).await.pop()).await;
    admin.batch_execute(&format!("ALTER DATABASE {source_name} ALLOW_CONNECTIONS false")).await.unwrap();
    let disconnect =
        format!("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{source_name}'");
    admin.batch_execute(&format!("{disconnect}; SELECT pg_advisory_unlock(1)")).await.unwrap();
    fixture.wait_for_run(&run_id).await.expect_failure("The destination has committed");
    assert_eq!(count_rows(&fixture.destination, "events").await, 3);

    admin.batch_execute(&format!("ALTER DATABASE {source_name} ALLOW_CONNECTIONS true")).await.unwrap();
    // An edit in between must not lose the rows that are still to be deleted.
    fixture
        .update_transfer("events", json!({ "sourceFilters": [{ "field": "id", "operator": "GT", "value": 0 }] }))
        .await;
    assert_eq!(run_and_count(&fixture, "events").await, (0, 0));
    assert_eq!([count_rows(&fixture.source, "events").await, count_rows(&fixture.source, "calls").await], [0, 1]);
}
