//! Saved groups: their definitions, schedules and retries.

use super::*;
use crate::support::Catalog;

const SAVE: &str = "mutation($input: TransferGroupInput!, $version: Long) {
    saveTransferGroup(input: $input, expectedVersion: $version) { name version transfers { code } } }";

on_both_catalogs!(a_retry_continues_at_the_failed_member_and_a_schedule_runs_the_live_ones);

async fn a_retry_continues_at_the_failed_member_and_a_schedule_runs_the_live_ones(catalog: Catalog) {
    let fixture = start_fixture(catalog).await;
    let server = &fixture.server;
    let other = Database::new(server, "other", DatabaseKind::Sqlite).await;
    other.execute("CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (2, 'b')").await;
    set_lock_timeout(server, "other", 0.1).await;
    for (code, source, status) in [("A", "source", "LIVE"), ("B", "other", "READY"), ("C", "source", "READY")] {
        let member =
            json!({ "code": code, "group": "nightly", "source": source, "status": status, "disableDestLookup": true });
        fixture.create_copy_transfer("items", member).await;
    }
    let input = json!({ "name": "Nightly", "retry": build_slow_retry(3) });
    let expected =
        json!({ "name": "Nightly", "version": 1, "transfers": [{ "code": "A" }, { "code": "B" }, { "code": "C" }] });
    assert_eq!(server.execute(SAVE, json!({ "input": input, "version": 0 })).await, expected);
    assert_eq!(server.execute(SAVE, json!({ "input": input })).await, expected);
    server.expect_error("VERSION_CONFLICT", SAVE, json!({ "input": input, "version": 0 })).await;
    server
        .expect_error("BAD_USER_INPUT", SAVE, json!({ "input": { "name": "x", "scheduler": { "cron": "daily" } } }))
        .await;

    let lock = lock_database(server, "other");
    let started = server.execute(r#"mutation { runTransferGroup(group: "NIGHTLY") { id } }"#, json!({})).await;
    let first = wait_for_details(server, &started["id"]).await;
    assert_eq!(select_fields(&first, &["errorCode", "commitStatus"]), json!(["UNAVAILABLE", "PARTLY_COMMITTED"]));
    assert_eq!(pluck(&first["children"], "/status"), json!(["SUCCEEDED", "FAILED"]));
    assert_eq!(pluck(&first["children"], "/parent/id"), json!([first["id"], first["id"]]));
    assert_eq!(pluck(&first["children"], "/retryAt"), json!([null, null]));
    expire_retry_delays(server).await;
    let second = wait_for_retry(server, &first["id"]).await;
    for failed in [&first, &second] {
        assert!(failed["error"].as_str().unwrap().ends_with("Committed members: A (run 2)."), "{failed:#}");
    }
    drop(lock);
    expire_retry_delays(server).await;
    let third = wait_for_retry(server, &second["id"]).await;
    assert_eq!((&third["status"], pluck(&third["children"], "/subject")), (&json!("SUCCEEDED"), json!(["B", "C"])));
    assert_eq!(third["children"][0]["retryOf"]["id"], second["children"][0]["id"]);
    assert_log_contains(&third, "Skipped A");
    assert_eq!(fixture.destination.query_text("SELECT id FROM items").await, "1 1 2");

    let scheduled = json!({ "name": "Nightly", "scheduler": { "frequency": { "count": 1, "unit": "SECONDS" } } });
    assert_eq!(server.execute(SAVE, json!({ "input": scheduled, "version": 1 })).await["version"], 2);
    let find_scheduled_id = async || {
        let groups = server.execute("{ transferGroups { lastRun { id startedBy } } }", json!({})).await;
        (groups[0]["lastRun"]["startedBy"] == "schedule").then(|| groups[0]["lastRun"]["id"].clone())
    };
    let run = wait_for_details(server, &wait_until("the tick", find_scheduled_id).await).await;
    assert_eq!((&run["status"], pluck(&run["children"], "/subject")), (&json!("SUCCEEDED"), json!(["A"])));
    let delete = r#"mutation { deleteTransferGroup(name: "nightly") }"#;
    server.execute(delete, json!({})).await;
    server.expect_error("NOT_FOUND", delete, json!({})).await;
    let revisions = server.execute(r#"{ revisions(kind: "transfer group") { nodes { change } } }"#, json!({})).await;
    assert_eq!(pluck(&revisions["nodes"], "/change"), json!(["DELETED", "UPDATED", "CREATED"]));

    // A schedule must not run what its author could not.
    fixture.update_transfer("C", json!({ "destination": "tables" })).await;
    let editor = server.create_client("editor", &["transfers_write"]);
    editor.expect_error("FORBIDDEN", SAVE, json!({ "input": scheduled })).await;
}
