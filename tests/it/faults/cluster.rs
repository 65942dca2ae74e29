//! Several nodes on one PostgreSQL.

use rustix::process::Signal;

use super::fixture::{FaultFixture, Workload, wait_until_idle};
use crate::support::*;

const PROGRESS: &str = "subscription($id: ID!) { runProgress(id: $id) { status attempt } }";

/// One node with `--role api` and one with `--role worker`, so that tests know which node executes a run.
struct Cluster {
    fixture: FaultFixture,
    api: Server,
    worker: Server,
    /// Its lock keeps `Workload::Append` from writing.
    blocker: tokio_postgres::Client,
}

impl Cluster {
    async fn new() -> Self {
        let mut fixture = FaultFixture::new().await;
        let builder = fixture.create_server_builder(Catalog::Postgres).await.args(["--download-store", "outbox"]);
        let api = builder.clone().args(["--role", "api"]).start().await;
        let worker = builder.args(["--role", "worker"]).start().await;
        fixture.create_definitions(&api).await;
        fixture.change_sources().await;
        let blocker = servers::connect_postgres(&fixture.destination_url).await;
        Self { fixture, api, worker, blocker }
    }

    async fn start_blocked_run(&self) -> Value {
        self.blocker.batch_execute("BEGIN; LOCK TABLE events IN SHARE MODE").await.unwrap();
        let id = self.fixture.start_workload(&self.api, Workload::Append).await.unwrap();
        self.wait_for_lock_wait(true).await;
        id
    }

    async fn wait_for_lock_wait(&self, expects_waiting: bool) {
        let waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        let matches_expectation = async || {
            (self.fixture.destination.query(waiting, &[]).await.unwrap().is_empty() != expects_waiting).then_some(())
        };
        wait_until("the run's statement", matches_expectation).await;
    }

    async fn wait_for_attempt(&self, id: &Value, attempt: i32) {
        wait_until("a takeover", async || (self.api.get_run(id).await["attempt"] == attempt).then_some(())).await;
    }

    async fn unblock(&self) {
        self.blocker.batch_execute("ROLLBACK").await.unwrap();
    }

    async fn count_events(&self) -> i64 {
        self.fixture.destination.query_one("SELECT count(*) FROM events", &[]).await.unwrap().get(0)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_run_is_observed_and_stopped_from_another_node() {
    let cluster = Cluster::new().await;
    assert_eq!(cluster.worker.build_request(reqwest::Method::POST, "/graphql").send().await.unwrap().status(), 404);
    let id = cluster.start_blocked_run().await;
    let mut states = cluster.api.subscribe(PROGRESS, json!({ "id": id })).await;
    assert_eq!(states.next().await.unwrap()["status"], "RUNNING");

    // Both nodes lose the connections that they listen on, and must still be notified of the stop and the final state.
    let catalog = servers::connect_postgres(cluster.api.builder.database_url.as_ref().unwrap()).await;
    let listeners = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    assert_eq!(catalog.query(listeners, &[]).await.unwrap().len(), 2);

    let stopped = cluster.api.execute("mutation($id: ID!) { stopRun(id: $id) { status } }", json!({ "id": id })).await;
    assert_eq!(stopped["status"], "STOPPED");
    assert_eq!(states.collect().await.last().unwrap()["status"], "STOPPED");
    cluster.wait_for_lock_wait(false).await;
    cluster.unblock().await;
    assert_eq!(cluster.count_events().await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_dead_nodes_run_is_taken_over() {
    let mut cluster = Cluster::new().await;
    let id = cluster.start_blocked_run().await;
    let states = cluster.api.subscribe_over_sse(PROGRESS, json!({ "id": id })).await;
    let killed_at = std::time::Instant::now();
    cluster.worker.restart().await;
    cluster.wait_for_attempt(&id, 2).await;
    println!("taken over after {:.1?}", killed_at.elapsed());
    cluster.unblock().await;
    assert_eq!(states.collect().await.last(), Some(&json!({ "status": "SUCCEEDED", "attempt": 2 })));
    assert_eq!(cluster.count_events().await, 300);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_run_fails_after_three_attempts() {
    let mut cluster = Cluster::new().await;
    let id = cluster.start_blocked_run().await;
    for attempt in 1..=3 {
        cluster.wait_for_attempt(&id, attempt).await;
        cluster.worker.restart().await;
    }
    cluster.unblock().await;
    let run = cluster.api.wait_for_run(&id).await;
    assert!(run["status"] == "FAILED" && run["error"].as_str().unwrap().contains("interrupted 3 times"), "{run}");
    assert_eq!(cluster.count_events().await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_paused_node_cannot_commit_over_its_successor() {
    let cluster = Cluster::new().await;
    let id = cluster.start_blocked_run().await;
    cluster.worker.send_signal(Signal::STOP);
    cluster.unblock().await;
    let _successor = cluster.worker.builder.clone().start().await;
    let run = cluster.api.wait_for_run(&id).await;
    assert_eq!((&run["status"], &run["attempt"]), (&json!("SUCCEEDED"), &json!(2)));

    cluster.worker.send_signal(Signal::CONT);
    wait_until("the paused node to abandon the run", async || {
        cluster.worker.read_log().contains("run was taken over").then_some(())
    })
    .await;
    assert_eq!((cluster.count_events().await, cluster.api.get_run(&id).await), (300, run));
    cluster.fixture.assert_converges(&cluster.api).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn sigterm_stops_runs_cleanly() {
    let mut cluster = Cluster::new().await;
    let id = cluster.start_blocked_run().await;
    assert!(cluster.worker.terminate().await.success());
    assert_eq!(cluster.api.get_run(&id).await["status"], "STOPPED");
    cluster.wait_for_lock_wait(false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn changes_on_one_node_are_visible_on_all() {
    let fixture = FaultFixture::new().await;
    let builder = fixture.create_server_builder(Catalog::Postgres).await.args(["--download-store", "outbox"]);
    let nodes = [builder.clone().start().await, builder.clone().start().await, builder.start().await];
    fixture.create_definitions(&nodes[0]).await;
    for (round, node) in nodes.iter().enumerate() {
        let update =
            r#"mutation($text: String) { updateTransfer(code: "MOVE", input: {description: $text}) { description } }"#;
        let written = node.execute(update, json!({ "text": format!("round {round}") })).await;
        for other in &nodes {
            assert_eq!(other.execute(r#"{ transfer(code: "MOVE") { description } }"#, json!({})).await, written);
        }
    }

    let guest = Client::new(&nodes[1].url, &nodes[0].create_client("guest", &["transfers_read"]).token);
    guest.execute("{ __typename }", json!({})).await;
    nodes[2].run_cli(&["token", "revoke", "2"]);
    guest.expect_error("UNAUTHENTICATED", "{ __typename }", json!({})).await;

    fixture.source.batch_execute("INSERT INTO events VALUES (1, 'one')").await.unwrap();
    let id = nodes[0].execute(r#"mutation { runExtract(name: "events", dryRun: true) { id } }"#, json!({})).await["id"]
        .clone();
    nodes[0].wait_for_run(&id).await;
    let files = nodes[1].execute("query($id: ID!) { run(id: $id) { files { url } } }", json!({ "id": id })).await;
    let download = nodes[2].http.get(format!("{}{}", nodes[2].url, files["files"][0]["url"].as_str().unwrap()));
    assert_eq!(download.send().await.unwrap().text().await.unwrap(), "{\"id\":1,\"note\":\"one\"}\n");
    assert!(std::fs::read_dir(fixture.output_directory.path()).unwrap().next().is_some());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn a_schedule_fires_once_however_many_nodes_there_are() {
    let fixture = FaultFixture::new().await;
    let builder = fixture.create_server_builder(Catalog::Postgres).await;
    let nodes = [builder.clone().start().await, builder.clone().start().await, builder.start().await];
    fixture.create_definitions(&nodes[0]).await;
    let update_status = r#"mutation($status: TransferStatus) { updateTransfer(code: "MOVE", input: {status: $status, scheduler: {cron: "* * * * * *"}}) { id } }"#;
    nodes[0].execute(update_status, json!({ "status": "LIVE" })).await;
    let count = async || nodes[1].execute("{ runs { totalCount } }", json!({})).await["totalCount"].as_i64();
    wait_until("four ticks", async || count().await.filter(|count| *count >= 4)).await;
    nodes[0].execute(update_status, json!({ "status": "READY" })).await;
    wait_until_idle(&nodes[0]).await;

    let runs = nodes[2].execute("{ runs { nodes { createdAt startedBy } } }", json!({})).await["nodes"].clone();
    assert!(runs.as_array().unwrap().iter().all(|run| run["startedBy"] == "schedule"));
    let catalog = servers::connect_postgres(nodes[0].builder.database_url.as_ref().unwrap()).await;
    let duplicate_ticks =
        catalog.query_one("SELECT count(*) - count(DISTINCT tick) FROM ferryline.runs", &[]).await.unwrap();
    assert_eq!(duplicate_ticks.get::<_, i64>(0), 0);
}
