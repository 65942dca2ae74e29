//! No lock, stalled server or server setting blocks a run for longer than its data store's options allow.

use std::time::{Duration, Instant};

use super::{ITEMS, Session, set_options, wait_until_waiting};
use crate::support::{DatabaseProxy, Value, json};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

/// The alias that every query for rows has.
const SELECT_ROWS: &str = " AS t";

async fn assert_stops_promptly(fixture: &TransferFixture, run_id: &Value) {
    let started_at = Instant::now();
    let run = fixture
        .server
        .execute("mutation($id: ID!) { stopRun(id: $id) { status waitingFor } }", json!({ "id": run_id }))
        .await;
    assert!(started_at.elapsed() < Duration::from_secs(2), "{:?}", started_at.elapsed());
    assert_eq!(run, json!({ "status": "STOPPED", "waitingFor": null }));
}

on_each_database!(a_lock_wait_is_shown_and_ends_at_a_stop_or_its_timeout);

async fn a_lock_wait_is_shown_and_ends_at_a_stop_or_its_timeout(fixture: TransferFixture) {
    fixture.execute_on_both(ITEMS).await;
    fixture.create_copy_transfer("items", json!({})).await;
    for (name, database) in [("source", &fixture.source), ("destination", &fixture.destination)] {
        let _blocker = Session::lock_table(database, "items").await;
        let run_id = fixture.start_run("items", false).await;
        wait_until_waiting(&fixture, &run_id, &format!("the data store \"{name}\"")).await;
        assert_stops_promptly(&fixture, &run_id).await;

        set_options(&fixture, name, json!({ "lockTimeoutSeconds": 1 })).await;
        fixture
            .run_transfer("items")
            .await
            .expect_failure(&format!("\"{name}\" is unavailable"))
            .expect_failure("lockTimeoutSeconds");
        set_options(&fixture, name, json!({})).await;
    }
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 unchanged");
}

on_each_database!(a_row_lock_timeout_does_not_reject_the_row);

async fn a_row_lock_timeout_does_not_reject_the_row(fixture: TransferFixture) {
    fixture.execute_on_both(ITEMS).await;
    fixture.source.execute("UPDATE items SET name = 'new'").await;
    set_options(&fixture, "destination", json!({ "lockTimeoutSeconds": 1 })).await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    let mut blocker = Session::open(&fixture.destination).await;
    blocker.execute("BEGIN; UPDATE items SET name = 'locked' WHERE id = 2").await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_failure("\"destination\" is unavailable").0["dataErrors"]["totalCount"], 0);
}

async fn run_against_stalled_source(kind: DatabaseKind) {
    let fixture = TransferFixture::new(kind, kind).await;
    fixture.source.execute(ITEMS).await;
    fixture.create_copy_transfer("items", json!({})).await;
    for options in [json!({}), json!({ "readTimeoutSeconds": 3 })] {
        let proxy = DatabaseProxy::start(&fixture.source.url).await;
        proxy.stall_at(SELECT_ROWS);
        fixture.server.save_data_store(json!({ "name": "source", "url": proxy.url, "options": options })).await;
        let run_id = fixture.start_run("items", false).await;
        proxy.wait_until_stalled().await;
        if options == json!({}) {
            wait_until_waiting(&fixture, &run_id, "a response from the data store \"source\"").await;
            assert_stops_promptly(&fixture, &run_id).await;
        } else {
            fixture
                .wait_for_run(&run_id)
                .await
                .expect_failure("\"source\" is unavailable")
                .expect_failure("readTimeoutSeconds");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stalled_postgres_ends_at_a_stop_or_the_read_timeout() {
    run_against_stalled_source(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_stalled_mariadb_ends_at_a_stop_or_the_read_timeout() {
    run_against_stalled_source(DatabaseKind::MySql).await;
}

#[tokio::test]
async fn an_endless_sqlite_query_ends_at_the_read_timeout() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let endless = "CREATE VIEW items AS WITH RECURSIVE up(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM up)
        SELECT id FROM up WHERE id < 0";
    fixture.source.execute(endless).await;
    set_options(&fixture, "source", json!({ "readTimeoutSeconds": 2 })).await;
    fixture.create_copy_transfer("items", json!({ "disableDestLookup": true })).await;
    fixture
        .run_transfer("items")
        .await
        .expect_failure("\"source\" is unavailable")
        .expect_failure("readTimeoutSeconds");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_server_timeouts_do_not_end_a_run() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    fixture.source.execute("CREATE VIEW items AS SELECT 1 AS id FROM pg_sleep(3)").await;
    for database in [&fixture.source, &fixture.destination] {
        let settings = "DO $$ DECLARE setting text; BEGIN
            FOR setting IN SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'transaction_timeout',
                'idle_in_transaction_session_timeout', 'idle_session_timeout')
            LOOP EXECUTE format('ALTER DATABASE %I SET %s = 1000', current_database(), setting); END LOOP;
            EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database());
        END $$";
        database.execute(settings).await;
    }
    // The destination's own read timeout does not count the wait for the source either.
    set_options(&fixture, "destination", json!({ "readTimeoutSeconds": 2 })).await;
    fixture.create_copy_transfer("items", json!({ "disableDestLookup": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted");
}

#[tokio::test]
async fn invalid_limits_are_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    for url in ["sqlite:a.db", "postgres://127.0.0.1/a", "mysql://127.0.0.1/a"] {
        for (name, value) in
            [("lockTimeoutSeconds", json!(0)), ("readTimeoutSeconds", json!("5")), ("maxConnections", json!(0))]
        {
            let input = json!({ "input": { "name": "store", "url": url, "options": { name: value } } });
            let query = "mutation($input: DataStoreInput!) { saveDataStore(input: $input) { id } }";
            let error = fixture.server.expect_error("BAD_USER_INPUT", query, input).await;
            assert!(error["message"].as_str().unwrap().contains(&format!("{name} must be")), "{error}");
        }
    }
}
