//! When runs are retried or time out, and what they log.

use super::*;
use crate::support::Catalog;

on_both_catalogs!(an_outage_is_retried_until_the_attempts_end_or_the_retry_is_cancelled);

fn parse_time(value: &Value) -> chrono::DateTime<chrono::Utc> {
    value.as_str().unwrap().parse().unwrap()
}

async fn wait_for_cancellation(server: &Server, failed: &Value) {
    expire_retry_delays(server).await;
    let find_cancelled =
        async || Some(wait_for_details(server, &failed["id"]).await).filter(|run| run["retryAt"].is_null());
    assert_log_contains(&wait_until("the cancellation", find_cancelled).await, "The retry was cancelled");
}

async fn an_outage_is_retried_until_the_attempts_end_or_the_retry_is_cancelled(catalog: Catalog) {
    let mut fixture = start_fixture(catalog).await;
    fixture.create_copy_transfer("items", json!({ "status": "LIVE", "disableDestLookup": true })).await;
    let lock = lock_database(&fixture.server, "source");

    // Without `retry`, a manual run is not retried.
    let failed = run_transfer(&fixture, "items").await;
    let outcome = select_fields(&failed, &["status", "errorCode", "commitStatus", "retryAt"]);
    assert_eq!(outcome, json!(["FAILED", "UNAVAILABLE", "NOT_COMMITTED", null]));
    let expected = json!({ "level": "ERROR", "subject": "items", "cause": failed["error"], "will_retry": false });
    wait_for_server_log(&fixture.server, expected).await;

    let retry = json!({ "maxAttempts": 2, "delay": { "count": 1, "unit": "SECONDS" } });
    fixture.update_transfer("items", json!({ "retry": retry })).await;
    let failed = run_transfer(&fixture, "items").await;
    assert_log_contains(&failed, "A retry is due in 1s.");
    let last = wait_for_retry(&fixture.server, &failed["id"]).await;
    assert_eq!(select_fields(&last, &["status", "retryAt", "startedBy"]), json!(["FAILED", null, failed["startedBy"]]));

    // A dry run has no retry, and leaves a pending one. A real run replaces it, and stopRun cancels it.
    fixture.update_transfer("items", json!({ "retry": build_slow_retry(3) })).await;
    let replaced = run_transfer(&fixture, "items").await;
    let dry_run = wait_for_details(&fixture.server, &fixture.start_run("items", true).await).await;
    assert_eq!(select_fields(&dry_run, &["status", "retryAt"]), json!(["FAILED", null]));
    assert!(wait_for_details(&fixture.server, &replaced["id"]).await["retryAt"].is_string());
    let stopped = run_transfer(&fixture, "items").await;
    let replaced = wait_for_details(&fixture.server, &replaced["id"]).await;
    assert!(replaced["retryAt"].is_null() && stopped["retryAt"].is_string());
    assert_log_contains(&replaced, "replaced the retry");
    assert_eq!(fixture.server.execute(STOP, json!({ "id": stopped["id"] })).await["retryAt"], Value::Null);
    fixture.server.expect_error("NOT_RUNNING", STOP, json!({ "id": stopped["id"] })).await;

    let failed = run_transfer(&fixture, "items").await;
    fixture.update_transfer("items", json!({ "status": "READY" })).await;
    wait_for_cancellation(&fixture.server, &failed).await;

    // A pending retry survives a crash.
    let failed = run_transfer(&fixture, "items").await;
    fixture.server.restart().await;
    drop(lock);
    expire_retry_delays(&fixture.server).await;
    let retried = wait_for_retry(&fixture.server, &failed["id"]).await;
    assert_eq!(select_fields(&retried, &["status", "commitStatus"]), json!(["SUCCEEDED", "COMMITTED"]));
    assert_log_contains(&retried, "Committed the destination.");
    assert_eq!(fixture.destination.dump_table("items").await, "1|secret-value");

    // A failure that is not an outage is final.
    fixture.update_transfer("items", json!({ "sourceTable": "missing" })).await;
    assert_eq!(select_fields(&run_transfer(&fixture, "items").await, &["status", "retryAt"]), json!(["FAILED", null]));

    let _lock = lock_database(&fixture.server, "source");
    let failed = run_transfer(&fixture, "items").await;
    fixture.server.execute(r#"mutation { deleteTransfer(code: "items") }"#, json!({})).await;
    wait_for_cancellation(&fixture.server, &failed).await;
    assert_eq!(fixture.server.execute("{ runs { totalCount } }", json!({})).await["totalCount"], 11);
}

#[tokio::test]
async fn a_schedule_retries_by_default_and_its_ticks_do_not_pile_up() {
    let fixture = start_fixture(Catalog::Sqlite).await;
    let server = &fixture.server;
    let lock = lock_database(server, "source");
    let scheduler = json!({ "frequency": { "count": 1, "unit": "SECONDS" } });
    let transfer =
        json!({ "status": "LIVE", "scheduler": scheduler, "tableLinks": [{ "source": "id", "destination": "id" }] });
    fixture.create_copy_transfer("items", transfer).await;

    // Each tick replaces the pending retry, and counts as its attempt.
    let find_first_id =
        async || server.execute("{ runs(last: 1) { nodes { id } } }", json!({})).await.pointer("/nodes/0/id").cloned();
    let first = wait_for_details(server, &wait_until("the first tick", find_first_id).await).await;
    let second = wait_for_retry(server, &first["id"]).await;
    let third = wait_for_retry(server, &second["id"]).await;
    assert_log_contains(&first, "A retry is due in 30s.");
    assert_log_contains(&second, "A retry is due in 1m.");
    assert!(!third["log"].to_string().contains("A retry is due"), "{third:#}");

    // While a run waits, its ticks are skipped.
    set_lock_timeout(server, "source", 600.0).await;
    let is_waiting = async || {
        let running = server.execute("{ runs(status: RUNNING) { nodes { id } } }", json!({})).await;
        let number: i64 = running.pointer("/nodes/0/id")?.as_str()?.strip_prefix("run_")?.parse().ok()?;
        let is_skip = |entry: &&Value| {
            entry["level"] == "WARN" && entry["subject"] == "items" && entry["active_run_id"] == number
        };
        (server.read_log_entries().iter().filter(is_skip).count() >= 2).then_some(())
    };
    wait_until("two skipped ticks", is_waiting).await;
    assert_eq!(server.execute("{ runs(status: QUEUED) { totalCount } }", json!({})).await["totalCount"], 0);
    drop(lock);
    wait_until("the rows", async || fixture.destination.query_rows("SELECT * FROM items").await.pop()).await;
}

#[tokio::test]
async fn a_timeout_rolls_the_run_back_and_the_metrics_report_it() {
    let fixture = start_fixture(Catalog::Sqlite).await;
    let server = &fixture.server;
    let code = r#"it\"ems"#;
    fixture.create_copy_transfer("items", json!({ "code": code, "disableDestLookup": true })).await;
    let succeeded = run_transfer(&fixture, code).await;

    let update =
        "mutation($code: String!, $patch: TransferPatch!) { updateTransfer(code: $code, input: $patch) { id } }";
    let retry = json!({ "maxAttempts": 0, "delay": { "count": 2, "unit": "DAYS" } });
    let patch = json!({ "timeout": { "count": 0, "unit": "SECONDS" }, "retry": retry });
    let error = server.expect_error("BAD_USER_INPUT", update, json!({ "code": code, "patch": patch })).await;
    assert_eq!(
        pluck(&error["extensions"]["problems"], "/field"),
        json!(["timeout.count", "retry.maxAttempts", "retry.delay"])
    );

    let lock = lock_database(server, "destination");
    let waiting_id = fixture.start_run(code, false).await;
    let query = "query($id: ID!) { run(id: $id) { log { message } } }";
    let has_logged_wait = async || {
        server.execute(query, json!({ "id": waiting_id })).await.to_string().contains("Waiting for").then_some(())
    };
    wait_until("the wait in the log", has_logged_wait).await;
    server.execute(STOP, json!({ "id": waiting_id })).await;

    fixture
        .update_transfer(code, json!({ "timeout": { "count": 1, "unit": "SECONDS" }, "retry": build_slow_retry(3) }))
        .await;
    let failed = run_transfer(&fixture, code).await;
    let expected = json!(["FAILED", "The run exceeded its timeout of 1s.", "NOT_COMMITTED", null]);
    assert_eq!(select_fields(&failed, &["status", "error", "commitStatus", "retryAt"]), expected);
    drop(lock);
    assert_eq!(fixture.destination.dump_table("items").await, "1|secret-value");

    let scrape = async |client: &Client| client.build_request(reqwest::Method::GET, "/metrics").send().await.unwrap();
    let metrics = scrape(server).await.text().await.unwrap();
    let labels = r#"kind="TRANSFER",subject="it\\\"ems""#;
    let success_seconds = parse_time(&succeeded["finishedAt"]).timestamp();
    for line in [
        format!("ferryline_subject_last_success_timestamp_seconds{{{labels}}} {success_seconds}"),
        format!("ferryline_subject_last_run_status{{{labels},status=\"FAILED\"}} 1"),
    ] {
        assert!(metrics.lines().any(|actual| actual == line), "no {line} in\n{metrics}");
    }
    let metrics = scrape(&server.create_client("reader", &["transfers_read"])).await.text().await.unwrap();
    assert!(metrics.contains("ferryline_runs_total") && !metrics.contains("subject"), "{metrics}");
    assert_eq!(scrape(&Client::new(&server.url, "revoked")).await.status(), 401);
}
