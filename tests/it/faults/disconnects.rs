//! Closes the connection to the source, the destination or the catalog at each commit of a run.

use super::fixture::{ALL_WORKLOADS, FaultFixture, Workload, wait_until_idle};
use crate::support::*;

const DISCONNECT_POINTS: [DisconnectPoint; 3] =
    [DisconnectPoint::BeforeCommit, DisconnectPoint::DuringCommit, DisconnectPoint::AfterResponse];

/// Disconnects at the first commit of a run, then at the second commit of the next run, and so on, until a run has no
/// more commits or `max_commits` is reached.
async fn disconnect_at_each_commit(
    fixture: &mut FaultFixture,
    server: &Server,
    proxy: &DatabaseProxy,
    workloads: &[Workload],
    max_commits: usize,
) {
    let mut disconnect_count = 0;
    for &workload in workloads {
        for point in DISCONNECT_POINTS {
            for commits_to_skip in 0..max_commits {
                fixture.change_sources().await;
                proxy.schedule_disconnect(point, commits_to_skip);
                fixture.start_workload(server, workload).await;
                wait_until_idle(server).await;
                fixture.assert_no_partial_runs().await;
                if proxy.cancel_disconnect() {
                    break;
                }
                disconnect_count += 1;
            }
        }
    }
    println!("{disconnect_count} disconnects");
    assert!(disconnect_count >= DISCONNECT_POINTS.len());
    fixture.assert_converges(server).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn destination_disconnects_lose_no_data() {
    let mut fixture = FaultFixture::new().await;
    let proxy = DatabaseProxy::start(&fixture.destination_url).await;
    fixture.destination_url = proxy.url.clone();
    let server = fixture.create_server_builder(Catalog::Sqlite).await.start().await;
    fixture.create_definitions(&server).await;
    let workloads = [Workload::Tree, Workload::Append, Workload::Move];
    let max_commits = get_env_u64("FAULT_COMMITS", 2) as usize;
    disconnect_at_each_commit(&mut fixture, &server, &proxy, &workloads, max_commits).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn source_disconnects_lose_no_data() {
    let mut fixture = FaultFixture::new().await;
    let proxy = DatabaseProxy::start(&fixture.source_url).await;
    fixture.source_url = proxy.url.clone();
    let server = fixture.create_server_builder(Catalog::Sqlite).await.start().await;
    fixture.create_definitions(&server).await;
    let max_commits = get_env_u64("FAULT_COMMITS", 2) as usize;
    disconnect_at_each_commit(&mut fixture, &server, &proxy, &[Workload::Move], max_commits).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn catalog_disconnects_lose_no_data() {
    let mut fixture = FaultFixture::new().await;
    let mut builder = fixture.create_server_builder(Catalog::Postgres).await;
    let proxy = DatabaseProxy::start(builder.database_url.as_ref().unwrap()).await;
    builder.database_url = Some(proxy.url.clone());
    let server = builder.start().await;
    fixture.create_definitions(&server).await;
    let (workloads, max_commits) = match get_env_u64("FAULT_COMMITS", 0) {
        0 => (&[Workload::Append, Workload::Group, Workload::Upload][..], 5),
        max_commits => (&ALL_WORKLOADS[..], max_commits as usize),
    };
    disconnect_at_each_commit(&mut fixture, &server, &proxy, workloads, max_commits).await;
}
