//! `kill -9` at random times.

use std::time::{Duration, Instant};

use rand::RngExt;
use rustix::process::{Pid, Signal, kill_process};

use super::create_seeded_rng;
use super::fixture::{ALL_WORKLOADS, FaultFixture, Workload, wait_until_idle};
use crate::support::*;

/// Measures each workload without faults, so that kill times can be spread over its whole duration.
async fn measure_durations(fixture: &mut FaultFixture, server: &Client) -> Vec<Duration> {
    let mut durations = Vec::new();
    for workload in ALL_WORKLOADS {
        fixture.change_sources().await;
        let started_at = Instant::now();
        fixture.run_successfully(server, workload).await;
        durations.push(started_at.elapsed());
    }
    durations
}

/// Returns the id of a run that has written its headers and waits for a lock on its lines, until
/// `fixture.destination` commits.
async fn start_blocked_run(fixture: &mut FaultFixture, server: &Client) -> Value {
    wait_until_idle(server).await;
    fixture.change_sources().await;
    fixture.destination.batch_execute("BEGIN; LOCK lines IN SHARE MODE").await.unwrap();
    let id = fixture.start_workload(server, Workload::Tree).await.unwrap();
    let waiting = "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    wait_until("the run to wait", async || fixture.destination.query(waiting, &[]).await.unwrap().pop()).await;
    id
}

async fn assert_interrupted(server: &Client, run_id: &Value) {
    let run = server.wait_for_run(run_id).await;
    assert!(run["error"].as_str().is_some_and(|error| error.contains("interrupted")), "{run:#}");
}

async fn check_single_node_kills(catalog: Catalog) {
    let mut fixture = FaultFixture::new().await;
    let mut rng = create_seeded_rng();
    let mut server = fixture.create_server_builder(catalog).await.start().await;
    fixture.create_definitions(&server).await;
    let durations = measure_durations(&mut fixture, &server).await;
    for (workload, duration) in
        ALL_WORKLOADS.into_iter().zip(durations).cycle().take(get_env_u64("FAULT_KILLS", 8) as usize)
    {
        fixture.change_sources().await;
        let client = Client::clone(&server);
        tokio::join!(fixture.start_workload(&client, workload), async {
            tokio::time::sleep(duration.mul_f64(rng.random())).await;
            server.kill();
        });
        fixture.assert_no_partial_runs().await;
        server.restart().await;
        wait_until_idle(&server).await;
        fixture.assert_no_partial_runs().await;
    }
    let failed = server.execute("{ runs(status: FAILED) { totalCount } }", json!({})).await;
    println!("{} runs interrupted", failed["totalCount"]);
    // The random kills may all miss the runs, so one more kill targets a blocked run.
    let id = start_blocked_run(&mut fixture, &server).await;
    server.kill();
    fixture.destination.batch_execute("COMMIT").await.unwrap();
    server.restart().await;
    assert_interrupted(&server, &id).await;
    fixture.assert_no_partial_runs().await;
    fixture.assert_converges(&server).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn killing_a_single_node_loses_no_data_on_sqlite() {
    check_single_node_kills(Catalog::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn killing_a_single_node_loses_no_data_on_postgres() {
    check_single_node_kills(Catalog::Postgres).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn killing_cluster_nodes_loses_no_data() {
    let mut fixture = FaultFixture::new().await;
    let mut rng = create_seeded_rng();
    let builder = fixture.create_server_builder(Catalog::Postgres).await;
    let mut nodes = [builder.clone().start().await, builder.clone().start().await, builder.start().await];
    fixture.create_definitions(&nodes[0]).await;
    let max_duration = measure_durations(&mut fixture, &nodes[0]).await.into_iter().max().unwrap();
    let mut run_count = 0;
    let mut kill_count = 0;
    while run_count < get_env_u64("FAULT_CLUSTER_RUNS", 10) as usize {
        fixture.change_sources().await;
        let clients = ALL_WORKLOADS.map(|_| Client::clone(&nodes[rng.random_range(0..3)]));
        let starts = futures::future::join_all(
            clients.iter().zip(ALL_WORKLOADS).map(|(client, workload)| fixture.start_workload(client, workload)),
        );
        let (ids, ()) = tokio::join!(starts, async {
            tokio::time::sleep(max_duration.mul_f64(rng.random())).await;
            nodes[rng.random_range(0..3)].restart().await;
        });
        run_count += ids.into_iter().flatten().count();
        kill_count += 1;
        fixture.assert_no_partial_runs().await;
        tokio::time::sleep(max_duration).await;
    }
    let id = start_blocked_run(&mut fixture, &nodes[0]).await;
    for node in &mut nodes {
        node.kill();
    }
    fixture.destination.batch_execute("COMMIT").await.unwrap();
    for node in &mut nodes {
        node.restart().await;
    }
    assert_interrupted(&nodes[0], &id).await;
    fixture.assert_converges(&nodes[0]).await;
    let runs = nodes[1].execute("{ runs(first: 1000) { nodes { attempt } } }", json!({})).await;
    let takeover_count =
        runs["nodes"].as_array().unwrap().iter().filter(|run| run["attempt"].as_i64() > Some(1)).count();
    println!("{run_count} runs, {kill_count} kills, {takeover_count} runs taken over");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn killing_script_workers_loses_no_data() {
    let mut fixture = FaultFixture::new().await;
    let mut rng = create_seeded_rng();
    let server = fixture.create_server_builder(Catalog::Sqlite).await.start().await;
    fixture.create_definitions(&server).await;
    let max_duration = measure_durations(&mut fixture, &server).await.into_iter().max().unwrap();
    let mut killed_count = 0;
    for workload in [Workload::Upload, Workload::Tree, Workload::Test, Workload::Rerun]
        .into_iter()
        .cycle()
        .take(get_env_u64("FAULT_KILLS", 8) as usize)
    {
        fixture.change_sources().await;
        tokio::join!(fixture.start_workload(&server, workload), async {
            tokio::time::sleep(max_duration.mul_f64(rng.random::<f64>() / 2.0)).await;
            for pid in server.list_worker_pids() {
                killed_count += usize::from(kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).is_ok());
            }
        });
        wait_until_idle(&server).await;
        fixture.assert_no_partial_runs().await;
    }
    assert!(killed_count > 0, "no script worker was running");
    fixture.assert_converges(&server).await;
}
