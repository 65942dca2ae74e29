//! A retry delivers the rows of its failed run, and none that were delivered.

use super::d365::{list_imported_vouchers, start_with_journal_extract};
use super::kafka::build_kafka_settings;
use super::*;
use crate::delivery::{BrokerState, FakeBroker, Reply};
use crate::runs::{
    build_slow_retry, expire_retry_delays, lock_database, set_lock_timeout, wait_for_details, wait_for_retry,
};

const NOT_ENOUGH_REPLICAS: i16 = 19;

async fn run_into_outage(server: &Server, variables: Value) -> Value {
    let run = wait_for_details(server, &server.execute(RUN, variables).await["id"]).await;
    assert!(run["errorCode"] == "UNAVAILABLE" && run["retryAt"].is_string(), "{run:#}");
    run
}

async fn retry_successfully(server: &Server, failed: &Value) -> Value {
    expire_retry_delays(server).await;
    let run = wait_for_extract_run(server, &wait_for_retry(server, &failed["id"]).await["id"]).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run:#}");
    run
}

#[tokio::test]
async fn a_retry_imports_only_the_remaining_d365_files() {
    let (server, d365) = start_with_journal_extract(Catalog::Sqlite, json!({ "retry": build_slow_retry(2) })).await;
    let incremental =
        json!({ "incremental": true, "query": { "namespace": "shop", "entity": "sales", "cursorField": "id" } });
    for (changes, expected_vouchers) in [(json!({}), "ABC"), (incremental, "ABCABC")] {
        update_extract(&server, "gl", changes).await;
        d365.set_replies([Reply::Import, Reply::Throttle(3600)]);
        let failed = run_into_outage(&server, json!({ "name": "gl" })).await;
        assert_eq!(failed["commitStatus"], "PARTLY_COMMITTED");
        retry_successfully(&server, &failed).await;
        assert_eq!(list_imported_vouchers(&d365), expected_vouchers);
    }
}

#[tokio::test]
async fn a_retry_skips_acknowledged_messages_unless_the_rows_have_changed() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let broker = FakeBroker::start(BrokerState::default()).await;
    server.save_data_store(json!({ "name": "bus", "url": broker.url, "options": { "timeoutSeconds": 1 } })).await;
    let settings = json!({ "chunkSize": 2, "retry": build_slow_retry(2), "query": { "fields": ["id"] } });
    create_extract(&server, "sales", build_kafka_settings("t", settings)).await;
    for (source_change, expected_ids) in
        [("", vec![1, 2, 3, 4, 5]), ("DELETE FROM sales WHERE id = 1", vec![1, 2, 2, 3, 4, 5])]
    {
        *broker.state.lock() = BrokerState { outage_after: Some((2, NOT_ENOUGH_REPLICAS)), ..BrokerState::default() };
        let failed = run_into_outage(&server, json!({ "name": "sales" })).await;
        assert_eq!(failed["commitStatus"], "PARTLY_COMMITTED");
        broker.state.lock().outage_after = None;
        execute_in_shop(&server, source_change);
        retry_successfully(&server, &failed).await;
        let expected: Vec<_> = expected_ids.iter().map(|id| json!({ "id": id }).to_string().into_bytes()).collect();
        assert_eq!(broker.state.lock().values, expected);
    }
}

#[tokio::test]
async fn only_a_run_of_the_same_rows_replaces_a_retry() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let filtering = json!({ "filters": [{ "field": "sold_on", "operator": "EQ", "relativeDate": "TODAY" }] });
    let settings =
        json!({ "retry": build_slow_retry(2), "dynamicFiltering": filtering, "query": { "fields": ["id"] } });
    create_extract(&server, "daily", settings).await;
    set_lock_timeout(&server, "shop", 0.1).await;
    let lock = lock_database(&server, "shop");
    let january = run_into_outage(&server, json!({ "name": "daily", "asOf": "2026-01-31T06:00:00Z" })).await;
    let february = run_into_outage(&server, json!({ "name": "daily", "asOf": "2026-02-01T06:00:00Z" })).await;
    drop(lock);
    run_extract_with(&server, json!({ "name": "daily", "asOf": "2026-02-01T09:00:00Z" })).await;
    assert_eq!(wait_for_details(&server, &february["id"]).await["retryAt"], Value::Null);

    // The retry keeps its date, and a tick waits for it.
    update_extract(&server, "daily", json!({ "scheduler": { "frequency": { "count": 1, "unit": "SECONDS" } } })).await;
    let next_runs =
        server.execute(r#"{ extractConfiguration(name: "daily") { nextRuns(count: 2) } }"#, json!({})).await;
    let second_tick: chrono::DateTime<chrono::Utc> = next_runs["nextRuns"][1].as_str().unwrap().parse().unwrap();
    wait_until("a tick to be due", async || (chrono::Utc::now() > second_tick).then_some(())).await;
    let count_runs =
        async || server.execute("{ runs { totalCount } }", json!({})).await["totalCount"].as_i64().unwrap();
    assert_eq!(count_runs().await, 3);
    let retry = retry_successfully(&server, &january).await;
    assert_eq!(download_lines(&server, &retry).await, ["1"]);
    wait_until("the tick", async || (count_runs().await > 4).then_some(())).await;
}
