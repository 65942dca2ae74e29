//! The events that runs cause, and their delivery to receivers that misbehave.

use super::{Receiver, execute_sqlite, save_webhook, wait_for_state, wait_until_delivered};
use crate::support::*;

/// Has the syntax of a Slack mention.
const CODE: &str = "<!here> & co";
const ALL_EVENTS: [&str; 6] =
    ["RUN_SUCCEEDED", "RUN_FAILED", "RUN_RECOVERED", "ROWS_REJECTED", "SCHEMA_CHANGED", "TICK_SKIPPED"];

/// Creates the transfer `CODE`, from `items.csv` to a SQLite table with an integer column.
async fn create_transfer(server: &Server) {
    execute_sqlite(&server.files_dir().join("out.db"), "CREATE TABLE items (id INTEGER PRIMARY KEY, amount INTEGER)");
    server.save_data_store(json!({ "name": "out", "url": "sqlite:out.db" })).await;
    let input = json!({
        "code": CODE, "description": "d", "group": "nightly", "source": "files", "sourceTable": "items.csv",
        "destination": "out", "destinationTable": "items", "allFields": true,
    });
    server
        .execute("mutation($input: TransferInput!) { createTransfer(input: $input) { id } }", json!({ "input": input }))
        .await;
}

async fn update_transfer(server: &Client, patch: Value) {
    let mutation =
        "mutation($code: String!, $patch: TransferPatch!) { updateTransfer(code: $code, input: $patch) { id } }";
    server.execute(mutation, json!({ "code": CODE, "patch": patch })).await;
}

fn write_source(server: &Server, csv: &str) {
    std::fs::write(server.files_dir().join("items.csv"), csv).unwrap();
}

async fn run_transfer(server: &Client, dry_run: bool) -> Value {
    let mutation = "mutation($code: String!, $dryRun: Boolean!) { runTransfer(code: $code, dryRun: $dryRun) { id } }";
    server.wait_for_run(&server.execute(mutation, json!({ "code": CODE, "dryRun": dry_run })).await["id"]).await
}

async fn run_group(server: &Client) -> Value {
    let mutation = r#"mutation { runTransferGroup(group: "nightly") { id } }"#;
    server.wait_for_run(&server.execute(mutation, json!({})).await["id"]).await
}

async fn runs_cause_events_without_row_values(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let receiver = Receiver::start().await;
    create_transfer(&server).await;
    for (name, fields) in [
        ("hang", json!({ "events": ALL_EVENTS })),
        ("endless", json!({ "events": ALL_EVENTS })),
        ("redirect", json!({ "events": ALL_EVENTS })),
        ("all", json!({ "events": ALL_EVENTS })),
        ("other", json!({ "events": ALL_EVENTS, "subjects": ["other"] })),
        ("recoveries", json!({ "events": ["RUN_RECOVERED"], "subjects": [CODE.to_uppercase()] })),
        ("slack", json!({ "events": ["RUN_FAILED"], "subjects": [CODE], "format": "SLACK" })),
    ] {
        save_webhook(&server, name, &receiver.get_url(&format!("/{name}")), fields).await;
    }

    write_source(&server, "id,amount\n1,5\n2,confidential\n");
    run_transfer(&server, true).await;
    let failed_run = run_transfer(&server, false).await;
    // Only scheduled failures are suppressed.
    run_transfer(&server, false).await;
    update_transfer(&server, json!({ "continueOnError": true })).await;
    run_transfer(&server, false).await;
    write_source(&server, "id,amount,note\n1,5,confidential\n");
    run_transfer(&server, false).await;
    std::fs::remove_file(server.files_dir().join("items.csv")).unwrap();
    assert_eq!(run_group(&server).await["status"], "FAILED");
    write_source(&server, "id,amount,note\n1,5,confidential\n");
    assert_eq!(run_group(&server).await["status"], "SUCCEEDED");

    for name in ["all", "endless", "other", "recoveries", "slack"] {
        wait_until_delivered(&server, name).await;
    }
    let events = receiver.list_events("/all");
    let expected = [
        ("run.failed", CODE),
        ("run.failed", CODE),
        ("run.succeeded", CODE),
        ("run.recovered", CODE),
        ("rows.rejected", CODE),
        ("run.succeeded", CODE),
        ("schema.changed", CODE),
        ("run.failed", "nightly"),
        ("run.succeeded", CODE),
        ("run.succeeded", "nightly"),
        ("run.recovered", "nightly"),
    ];
    let summarize = |event: &Value| json!([event["type"], event["data"]["subject"]]);
    assert_eq!(events.as_array().unwrap().iter().map(summarize).collect::<Value>(), json!(expected), "{events:#}");
    assert!(!events.to_string().contains("confidential"), "{events:#}");
    assert_eq!(events[0]["data"]["runId"], failed_run["id"]);
    assert_eq!(events[0]["data"]["error"]["code"], "BAD_USER_INPUT");
    assert_eq!([&events[4]["data"]["counts"]["inserted"], &events[4]["data"]["counts"]["rejected"]], [1, 1]);
    assert_eq!(pluck(&events[6]["data"]["schemaChanges"], "/column"), json!(["note"]));
    assert_eq!(events[7]["data"]["failedTransfer"], CODE);

    assert_eq!(receiver.list_events("/other"), json!([]));
    assert_eq!(pluck(&receiver.list_events("/recoveries"), "/data/subject"), json!([CODE, "nightly"]));
    let slack_messages = receiver.list_events("/slack");
    assert_eq!(slack_messages.as_array().unwrap().len(), 3);
    for message in slack_messages.as_array().unwrap() {
        let text = message["text"].as_str().unwrap();
        assert!(text.contains("`&lt;!here&gt; &amp; co`") && !text.contains('<'), "{text}");
        assert_eq!(message, &json!({ "text": text }));
    }

    let redirected = wait_for_state(&server, "redirect", |state| state["lastError"].is_string()).await;
    assert!(redirected["lastError"].as_str().unwrap().contains("HTTP 307"), "{redirected}");
    assert!(receiver.list_requests("/target").is_empty());
    assert_eq!(wait_for_state(&server, "hang", |_| true).await["pendingCount"], expected.len());
    server.execute(r#"mutation { deleteWebhook(name: "hang") }"#, json!({})).await;
}

on_both_catalogs!(runs_cause_events_without_row_values);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rejected_event_blocks_no_other_and_expires_after_a_day() {
    let server = Server::start(Catalog::Sqlite).await;
    let receiver = Receiver::start().await;
    let catalog_path = server.data_dir().join("catalog.db");
    create_transfer(&server).await;
    save_webhook(&server, "w", &receiver.get_url("/no-failures"), json!({ "events": ["RUN_FAILED", "RUN_RECOVERED"] }))
        .await;
    write_source(&server, "id,amount\n1,invalid\n");
    run_transfer(&server, false).await;
    write_source(&server, "id,amount\n1,5\n");
    run_transfer(&server, false).await;

    let skip_backoff_until = |pending_count: i64| {
        let catalog_path = &catalog_path;
        move |state: &Value| {
            execute_sqlite(catalog_path, "UPDATE webhooks SET next_attempt_at = '2020-01-01 00:00:00'");
            state["pendingCount"] == pending_count
        }
    };
    wait_for_state(&server, "w", skip_backoff_until(1)).await;
    assert_eq!(pluck(&receiver.list_events("/no-failures"), "/type"), json!(["run.recovered"]));
    let attempts = receiver.list_requests("/no-failures");
    assert_eq!(
        (&attempts[0].headers["webhook-id"], &attempts[0].body),
        (&attempts[1].headers["webhook-id"], &attempts[1].body)
    );

    execute_sqlite(&catalog_path, "UPDATE webhook_messages SET first_failed_at = datetime('now', '-25 hours')");
    let state = wait_for_state(&server, "w", skip_backoff_until(0)).await;
    assert_eq!(state["pendingCount"], 0);
    assert_eq!(server.get_metric("ferryline_webhook_events_dropped_total").await, 1.0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_schedule_reports_a_slow_run_once_and_a_lasting_failure_once_a_day() {
    let server = Server::start(Catalog::Sqlite).await;
    let receiver = Receiver::start().await;
    create_transfer(&server).await;
    save_webhook(&server, "ticks", &receiver.get_url("/ticks"), json!({ "events": ["TICK_SKIPPED"] })).await;
    save_webhook(&server, "failures", &receiver.get_url("/failures"), json!({ "events": ["RUN_FAILED"] })).await;
    write_source(&server, "id,amount\n1,5\n");

    let lock_holder = rusqlite::Connection::open(server.files_dir().join("out.db")).unwrap();
    lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    update_transfer(&server, json!({ "status": "LIVE", "scheduler": { "cron": "* * * * * *" } })).await;
    wait_until("two skipped ticks", async || {
        let entries = server.read_log_entries();
        let is_skip = |entry: &&Value| entry["message"].as_str().is_some_and(|message| message.contains("skip"));
        (entries.iter().filter(is_skip).count() >= 2).then_some(())
    })
    .await;
    wait_until_delivered(&server, "ticks").await;
    let events = receiver.list_events("/ticks");
    assert_eq!(pluck(&events, "/type"), json!(["tick.skipped"]));
    assert_eq!(server.get_run(&events[0]["data"]["activeRunId"]).await["subject"], CODE);

    std::fs::remove_file(server.files_dir().join("items.csv")).unwrap();
    drop(lock_holder);
    // Returns the number of events after `run_count` more runs have failed.
    let count_events_after = async |run_count: i64| {
        let query = "{ runs(status: FAILED) { totalCount } }";
        let count_failures = async || server.execute(query, json!({})).await["totalCount"].as_i64().unwrap();
        let expected_count = count_failures().await + run_count;
        wait_until("failed runs", async || (count_failures().await >= expected_count).then_some(())).await;
        wait_until_delivered(&server, "failures").await;
        receiver.list_events("/failures").as_array().unwrap().len()
    };
    // The run that was waiting may fail in another way than those after it.
    let event_count = count_events_after(2).await;
    assert!(matches!(event_count, 1 | 2), "{event_count}");
    assert_eq!(count_events_after(1).await, event_count);
    execute_sqlite(
        &server.data_dir().join("catalog.db"),
        "UPDATE webhook_alerts SET raised_at = datetime('now', '-25 hours')",
    );
    assert_eq!(count_events_after(2).await, event_count + 1);
}
