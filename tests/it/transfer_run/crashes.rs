//! Runs that are interrupted before, during or between their commits.

use tokio_postgres::Client;

use super::fixture::{DatabaseKind, TransferFixture};
use crate::support::{Value, json, servers, wait_until};

/// Starts a run whose inserts wait for a lock, in a trigger with the `timing` IMMEDIATE or DEFERRED.
/// Returns the fixture, the session that holds the lock, and the run id.
async fn start_blocked_run(timing: &str, overrides: Value) -> (TransferFixture, Client, Value) {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    fixture
        .source
        .execute("CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (10, 'a'), (20, 'b')")
        .await;
    fixture.source.execute("CREATE TABLE tags (id int PRIMARY KEY); INSERT INTO tags VALUES (1), (2), (3)").await;
    fixture.drop_file("inbox/items.csv", "id,name\n10,a\n20,b\n");
    let create_trigger = format!(
        "CREATE TABLE items (id serial PRIMARY KEY, name text);
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON items INITIALLY {timing} FOR EACH ROW EXECUTE FUNCTION wait()"
    );
    fixture.destination.execute(&create_trigger).await;
    fixture.create_copy_transfer("items", overrides).await;
    let lock_holder = servers::connect_postgres(&fixture.destination.url).await;
    lock_holder.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let run_id = fixture.start_run("items", false).await;
    wait_until("the run to wait", async || find_blocked_pid(&fixture).await).await;
    (fixture, lock_holder, run_id)
}

/// Returns the id of the PostgreSQL backend that waits for the lock.
async fn find_blocked_pid(fixture: &TransferFixture) -> Option<String> {
    let waiting = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    fixture.destination.query_rows(waiting).await.pop()
}

async fn terminate_blocked_connection(fixture: &TransferFixture) {
    if let Some(pid) = find_blocked_pid(fixture).await {
        fixture.destination.execute(&format!("SELECT pg_terminate_backend({pid}, 60000)")).await;
    }
}

async fn crash_after_the_commit(overrides: Value, expected_counts: &str) -> TransferFixture {
    let (mut fixture, lock_holder, run_id) = start_blocked_run("DEFERRED", overrides).await;
    let catalog = rusqlite::Connection::open(fixture.server.data_dir().join("catalog.db")).unwrap();
    catalog.busy_timeout(crate::support::TEST_TIMEOUT).unwrap();
    catalog.execute_batch("BEGIN IMMEDIATE").unwrap();
    drop(lock_holder);
    wait_until("the commit", async || fixture.destination.query_rows("TABLE items").await.pop()).await;
    fixture.server.kill();
    drop(catalog);
    fixture.server.restart().await;
    assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), expected_counts);
    fixture
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_between_the_two_commits_loses_no_link_or_cursor() {
    let fixture = crash_after_the_commit(json!({ "autogenerateKey": true, "cursorField": "id" }), "2 inserted").await;
    assert_eq!(fixture.list_links("items").await, ["[10][1]", "[20][2]"]);
    assert_eq!(fixture.get_transfer_field("items", "cursor").await, 20);
    assert_eq!(fixture.dry_run_then_run("items").await, "1 unchanged");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_between_the_two_commits_still_completes_the_move() {
    let fixture = crash_after_the_commit(json!({ "move": true, "disableDestLookup": true }), "2 inserted").await;
    assert_eq!(fixture.source.dump_table("items").await, "");
    assert_eq!(fixture.dry_run_then_run("items").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_saves_the_cursors_of_all_selected_tables_or_of_none() {
    let attributes = json!({
        "sourceTable": null, "destinationTable": null, "sourceTables": { "include": ["*"] }, "cursorField": "id",
    });
    let fixture = crash_after_the_commit(attributes.clone(), "5 inserted").await;
    assert_eq!(fixture.get_transfer_field("items", "cursor").await, json!({ "items": 20, "tags": 3 }));
    assert_eq!(fixture.dry_run_then_run("items").await, "2 unchanged");

    let (mut fixture, lock_holder, run_id) = start_blocked_run("DEFERRED", attributes).await;
    fixture.server.kill();
    terminate_blocked_connection(&fixture).await;
    drop(lock_holder);
    fixture.server.restart().await;
    fixture.wait_for_run(&run_id).await.expect_failure("interrupted");
    assert_eq!(fixture.dry_run_then_run("items").await, "5 inserted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_neither_repeats_nor_skips_a_file_and_recovery_archives_it() {
    let attributes = json!({
        "source": "files", "sourceTable": "inbox", "newFilesOnly": true, "archiveDirectory": "archive", "disableDestLookup": true,
    });
    let locate_file = |fixture: &TransferFixture| {
        ["inbox", "archive"].map(|directory| fixture.server.files_dir().join(directory).join("items.csv").exists())
    };
    let fixture = crash_after_the_commit(attributes.clone(), "2 inserted").await;
    assert_eq!(locate_file(&fixture), [false, true]);
    fixture.drop_file("inbox/items.csv", fixture.read_file("archive/items.csv"));
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "");

    let (mut fixture, lock_holder, run_id) = start_blocked_run("DEFERRED", attributes).await;
    fixture.server.kill();
    terminate_blocked_connection(&fixture).await;
    drop(lock_holder);
    fixture.server.restart().await;
    fixture.wait_for_run(&run_id).await.expect_failure("interrupted");
    assert_eq!(locate_file(&fixture), [true, false]);
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_file_that_is_replaced_during_the_commit_is_not_archived() {
    let attributes =
        json!({ "source": "files", "sourceTable": "inbox", "newFilesOnly": true, "archiveDirectory": "archive" });
    let (fixture, lock_holder, run_id) = start_blocked_run("DEFERRED", attributes).await;
    fixture.drop_file("inbox/items.csv", "id,name\n10,a\n30,c\n");
    drop(lock_holder);
    assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), "2 inserted");
    assert!(!fixture.server.files_dir().join("archive").exists());
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 1 unchanged");
    assert_eq!(fixture.read_file("archive/items.csv"), "id,name\n10,a\n30,c\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_before_the_commit_leaves_nothing() {
    let (mut fixture, lock_holder, run_id) =
        start_blocked_run("DEFERRED", json!({ "autogenerateKey": true, "cursorField": "id" })).await;
    fixture.server.kill();
    terminate_blocked_connection(&fixture).await;
    drop(lock_holder);
    fixture.server.restart().await;
    fixture.wait_for_run(&run_id).await.expect_failure("interrupted");
    assert_eq!(
        (fixture.list_links("items").await, fixture.get_transfer_field("items", "cursor").await),
        (vec![], Value::Null)
    );
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_outage_never_rejects_a_row() {
    let (fixture, _lock_holder, run_id) = start_blocked_run("IMMEDIATE", json!({ "continueOnError": true })).await;
    terminate_blocked_connection(&fixture).await;
    let run = fixture.wait_for_run(&run_id).await;
    run.expect_failure("terminating connection due to administrator command");
    assert_eq!((&run.0["counts"]["rejected"], &run.0["dataErrors"]["totalCount"]), (&json!(0), &json!(0)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stop_cancels_the_statement_and_a_second_start_is_rejected() {
    let (fixture, _lock_holder, run_id) = start_blocked_run("IMMEDIATE", json!({ "cursorField": "id" })).await;
    for mutation in [r#"runTransfer(code: "items")"#, r#"setTransferCursor(code: "items", value: 1)"#] {
        let error = fixture
            .server
            .expect_error("ALREADY_RUNNING", &format!("mutation {{ {mutation} {{ id }} }}"), json!({}))
            .await;
        assert_eq!(error["extensions"]["runId"], run_id);
    }
    let stopped =
        fixture.server.execute("mutation($id: ID!) { stopRun(id: $id) { status } }", json!({ "id": run_id })).await;
    assert_eq!((&stopped["status"], find_blocked_pid(&fixture).await), (&json!("STOPPED"), None));
    assert_eq!(fixture.destination.dump_table("items").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_changes_during_the_run_is_not_moved() {
    let (fixture, lock_holder, run_id) = start_blocked_run("IMMEDIATE", json!({ "move": true })).await;
    fixture
        .source
        .execute("UPDATE items SET name = 'changed' WHERE id = 20; INSERT INTO items VALUES (30, 'new')")
        .await;
    drop(lock_holder);
    assert_eq!(fixture.wait_for_run(&run_id).await.expect_success(), "2 inserted");
    assert_eq!(fixture.source.dump_table("items").await, "20|changed 30|new");
    assert_eq!(fixture.destination.dump_table("items").await, "10|a 20|b");
}
