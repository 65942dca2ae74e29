//! A crash after `move` has marked its links, while the source commits its deletes.

use super::fixture::{DatabaseKind, TransferFixture};
use crate::support::{json, servers, wait_until};

/// Moves `rows`, kills the server during the source's commit, and executes `edit` in the source before the restart.
async fn crash_in_source_commit(rows: &str, does_source_commit: bool, edit: &str) -> TransferFixture {
    let mut fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let source = format!(
        "CREATE TABLE inbox (id int PRIMARY KEY, name text); INSERT INTO inbox VALUES {rows};
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER wait AFTER DELETE ON inbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()"
    );
    fixture.source.execute(&source).await;
    fixture.destination.execute("CREATE TABLE inbox (id GENERATED_KEY, name text)").await;
    fixture.create_copy_transfer("inbox", json!({ "move": true, "autogenerateKey": true })).await;
    let lock_holder = servers::connect_postgres(&fixture.source.url).await;
    lock_holder.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let run_id = fixture.start_run("inbox", false).await;
    let waiting = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    let pid = wait_until("the commit to wait", async || fixture.source.query_rows(waiting).await.pop()).await;

    // The catalog's write lock keeps the run from recording the outcome of the commit.
    let catalog = rusqlite::Connection::open(fixture.server.data_dir().join("catalog.db")).unwrap();
    catalog.busy_timeout(crate::support::TEST_TIMEOUT).unwrap();
    catalog.execute_batch("BEGIN IMMEDIATE").unwrap();
    if does_source_commit {
        lock_holder.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
        wait_until("the commit", async || fixture.source.dump_table("inbox").await.is_empty().then_some(())).await;
    }
    fixture.server.kill();
    fixture.source.execute(&format!("SELECT pg_terminate_backend({pid}, 60000)")).await;
    drop((catalog, lock_holder));
    fixture.source.execute(edit).await;
    fixture.server.restart().await;
    fixture.wait_for_run(&run_id).await;
    fixture
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn edited_row_updates_its_copy_if_the_source_rolled_back() {
    let fixture =
        crash_in_source_commit("(1, 'a'), (2, 'b')", false, "UPDATE inbox SET name = 'edited' WHERE id = 1").await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "1 updated");
    assert_eq!(fixture.destination.query_text("SELECT name FROM inbox").await, "b edited");
    assert_eq!(fixture.source.dump_table("inbox").await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn reused_key_is_inserted_if_the_source_committed() {
    let fixture = crash_in_source_commit("(1, 'a'), (2, 'b')", true, "INSERT INTO inbox VALUES (1, 'new')").await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "1 inserted");
    assert_eq!(fixture.destination.query_text("SELECT name FROM inbox").await, "a b new");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn unknown_outcome_fails_until_the_row_is_declared_edited() {
    let fixture = crash_in_source_commit("(1, 'a')", false, "UPDATE inbox SET name = 'edited'").await;
    fixture.run_transfer("inbox").await.expect_failure("resetLinks");
    fixture.server.execute(r#"mutation { resetLinks(linkStorage: "inbox", keep: true) { code } }"#, json!({})).await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "1 updated");
    assert_eq!(fixture.destination.dump_table("inbox").await, "1|edited");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn unknown_outcome_fails_until_the_row_is_declared_new() {
    let fixture = crash_in_source_commit("(1, 'a')", true, "INSERT INTO inbox VALUES (1, 'new')").await;
    fixture.run_transfer("inbox").await.expect_failure("setTransferCursor");
    fixture.set_cursor("inbox", json!(null)).await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "1 inserted");
    assert_eq!(fixture.destination.dump_table("inbox").await, "1|a 2|new");
}
