//! A data store opens at most `maxConnections`, and runs do not deadlock on them.

use futures::future::join_all;

use super::{ITEMS, Session, set_options, wait_until_waiting};
use crate::support::{DatabaseProxy, json};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn problems_of_many_transfers_share_a_few_connections() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture.source.execute(ITEMS).await;
    fixture.create_copy_transfer("items", json!({})).await;
    let fields: Vec<_> = (0..100).map(|index| format!("alias{index}: problems {{ field }}")).collect();
    let query = format!("{{ transfer(code: \"items\") {{ {} }} }}", fields.join(" "));
    for (options, expected_peak) in [(json!({}), 4), (json!({ "maxConnections": 1 }), 1)] {
        let proxy = DatabaseProxy::start(&fixture.source.url).await;
        fixture.server.save_data_store(json!({ "name": "source", "url": proxy.url, "options": options })).await;
        let transfer = fixture.server.execute(&query, json!({})).await;
        assert!(transfer.as_object().unwrap().values().all(|problems| *problems == json!([])));
        assert!(proxy.get_peak_connection_count() <= expected_peak, "{}", proxy.get_peak_connection_count());
    }
}

on_each_database!(concurrent_runs_do_not_deadlock_on_small_pools);

async fn concurrent_runs_do_not_deadlock_on_small_pools(fixture: TransferFixture) {
    fixture.execute_on_both(ITEMS).await;
    set_options(&fixture, "source", json!({ "maxConnections": 2 })).await;
    set_options(&fixture, "destination", json!({ "maxConnections": 1 })).await;
    let routes = [("source", "destination"), ("destination", "source"), ("source", "source")];
    let mut codes = Vec::new();
    for (index, (source, destination)) in routes.into_iter().cycle().take(6).enumerate() {
        let code = format!("copy{index}");
        let mut options =
            json!({ "code": code, "source": source, "destination": destination, "destinationTable": code });
        if index % 2 == 0 {
            options["cursorField"] = json!("id");
        }
        fixture.create_copy_transfer("items", options).await;
        codes.push(code);
    }
    for run in join_all(codes.iter().map(|code| fixture.run_transfer(code))).await {
        assert_eq!(run.expect_success(), "2 inserted");
    }
    fixture.execute_on_both("INSERT INTO items VALUES (3, 'c')").await;
    for run in join_all(codes.iter().map(|code| fixture.run_transfer(code))).await {
        assert!(run.expect_success().starts_with("1 inserted"));
    }
    fixture.update_transfer("copy1", json!({ "destination": "destination" })).await;
    fixture.run_transfer("copy1").await.expect_failure("Raise its maxConnections");
}

#[tokio::test]
async fn concurrent_runs_within_one_sqlite_file_do_not_deadlock() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute(&format!("{ITEMS}; CREATE TABLE first (id int PRIMARY KEY); CREATE TABLE second (id int PRIMARY KEY)"))
        .await;
    let mut writer = Session::open(&fixture.source).await;
    writer.execute("BEGIN IMMEDIATE").await;
    let mut run_ids = Vec::new();
    for code in ["first", "second"] {
        fixture
            .create_copy_transfer("items", json!({ "code": code, "destination": "source", "destinationTable": code }))
            .await;
        run_ids.push(fixture.start_run(code, false).await);
        wait_until_waiting(&fixture, run_ids.last().unwrap(), "a lock").await;
    }
    drop(writer);
    for run_id in &run_ids {
        assert_eq!(fixture.wait_for_run(run_id).await.expect_success(), "2 inserted");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_run_waits_for_a_connection_while_metadata_is_served() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    fixture.source.execute(ITEMS).await;
    set_options(&fixture, "source", json!({ "maxConnections": 3 })).await;
    let blocker = Session::lock_table(&fixture.source, "items").await;
    let mut run_ids = Vec::new();
    for (code, expected_wait) in [("first", "a lock"), ("second", "a lock"), ("third", "a free connection")] {
        fixture.create_copy_transfer("items", json!({ "code": code, "destinationTable": code })).await;
        run_ids.push(fixture.start_run(code, false).await);
        wait_until_waiting(&fixture, run_ids.last().unwrap(), expected_wait).await;
    }
    assert_eq!(fixture.get_transfer_field("third", "problems { field }").await, json!([]));
    drop(blocker);
    for run_id in &run_ids {
        assert_eq!(fixture.wait_for_run(run_id).await.expect_success(), "2 inserted");
    }
}
