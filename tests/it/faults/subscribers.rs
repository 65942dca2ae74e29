use std::assert_matches;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use crate::support::*;

/// A long alias in place of `FILLER` makes each event large, so that the buffer of an unread socket fills quickly.
const PROGRESS: &str =
    "subscription($id: ID!) { runProgress(id: $id) { status percentComplete counts { read } FILLER: subject } }";

/// Many clients subscribe to one slow run, concurrently with queries and uploads. One in ten does not read its events.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn all_of_many_subscribers_receive_the_final_state() {
    let subscriber_count = get_env_u64("FAULT_SUBSCRIBERS", 100) as usize;
    let duration = Duration::from_secs(get_env_u64("FAULT_SECONDS", 3));
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit, maximum: limit },
    )
    .unwrap();
    let server = Server::start(Catalog::Sqlite).await;
    server.execute(r#"mutation { a: createIntegrationTable(input: {name: "slow"}) { id } b: createIntegrationTable(input: {name: "busy"}) { id } }"#, json!({})).await;
    let record = format!("{}\n", json!({ "text": "x".repeat(2000) }));
    for _ in 0..duration.as_secs() + 30 {
        assert_eq!(server.upload_records("slow", "application/x-ndjson", record.repeat(500)).await.0, 200);
    }
    let test = r#"mutation { testIntegrationTableTransformSteps(tableName: "slow", testTransformScope: ALL_RECORDS, transformSteps: [
        {transformStepMethod: JAVASCRIPT, code: "for (const end = Date.now() + 4; Date.now() < end; );"}
    ]) { run { id } } }"#;
    let id = json!({ "id": server.execute(test, json!({})).await["run"]["id"] });

    let (query, heavy_query) = (PROGRESS.replace("FILLER", "s"), PROGRESS.replace("FILLER", &"s".repeat(7000)));
    let subscribe = async |index: usize| {
        let query = if index.is_multiple_of(10) { &heavy_query } else { &query };
        if index % 4 < 2 {
            server.subscribe(query, id.clone()).await
        } else {
            server.subscribe_over_sse(query, id.clone()).await
        }
    };
    let mut reader_tasks = Vec::new();
    let mut stalled_subscriptions = Vec::new();
    for (index, mut subscription) in
        stream::iter(0..subscriber_count).map(subscribe).buffered(20).collect::<Vec<_>>().await.into_iter().enumerate()
    {
        if index.is_multiple_of(10) {
            stalled_subscriptions.push(subscription);
            continue;
        }
        reader_tasks.push(tokio::spawn(async move {
            let mut last = json!({ "percentComplete": 0 });
            while let Some(state) = subscription.next().await {
                assert!(
                    state["percentComplete"].as_f64().unwrap_or(0.0) >= last["percentComplete"].as_f64().unwrap_or(0.0)
                );
                last = state;
            }
            last["status"].clone()
        }));
    }

    let started_at = Instant::now();
    let mut memory_samples = Vec::new();
    while started_at.elapsed() < duration {
        assert_matches!(server.get_run(&id["id"]).await["status"].as_str(), Some("RUNNING"));
        assert_eq!(server.upload_records("busy", "application/x-ndjson", record.repeat(10)).await.0, 200);
        memory_samples.push(server.get_peak_memory_megabytes());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    server.execute("mutation($id: ID!) { stopRun(id: $id) { id } }", id).await;
    for subscriber in reader_tasks {
        assert_eq!(subscriber.await.unwrap(), "STOPPED");
    }
    assert_eq!(stalled_subscriptions.pop().unwrap().collect().await.last().unwrap()["status"], "STOPPED");

    let peaks: Vec<_> =
        memory_samples.chunks(memory_samples.len().div_ceil(4)).map(|quarter| *quarter.iter().max().unwrap()).collect();
    println!(
        "{subscriber_count} subscribers for {duration:?}, {} rounds of a query and an upload; peak MB by quarter: {peaks:?}",
        memory_samples.len()
    );
    assert!(peaks[peaks.len() - 1] <= peaks[0] + 30, "{peaks:?}");
    assert!(server.read_log_entries().iter().all(|line| line["level"] == "INFO"), "{}", server.read_log());
}
