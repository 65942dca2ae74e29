//! An outage starts at each commit of a run, so that the run cannot learn whether it has committed. Its retries alone
//! must then bring the destination to the result of exactly one run.

use super::fixture::{FaultFixture, Workload};
use crate::runs::{build_slow_retry, expire_retry_delays, wait_for_details, wait_for_retry};
use crate::support::*;

/// Runs `mutation` with an outage at its first commit, then at its second, and so on up to `commit_count`.
/// Calls `assert_result` after each success.
/// Returns how many runs ended without knowing the outcome of their commit.
async fn retry_outage_at_each_commit(
    fixture: &mut FaultFixture,
    server: &Server,
    proxy: &DatabaseProxy,
    mutation: &str,
    commit_count: u64,
    assert_result: impl AsyncFn(&FaultFixture),
) -> usize {
    let mut in_doubt_count = 0;
    for point in [DisconnectPoint::AfterResponse, DisconnectPoint::BeforeCommit] {
        for commits_to_skip in 0..get_env_u64("FAULT_COMMITS", commit_count) as usize {
            fixture.change_sources().await;
            proxy.schedule_outage(point, commits_to_skip);
            let started = server.execute(&format!("mutation {{ {mutation} {{ id }} }}"), json!({})).await;
            let mut run = wait_for_details(server, &started["id"]).await;
            let had_outage = proxy.end_outage();
            in_doubt_count += usize::from(run.to_string().contains(r#""commitStatus":"UNKNOWN""#));
            while run["status"] != "SUCCEEDED" {
                assert!(run["retryAt"].is_string(), "{point:?} after {commits_to_skip} commits: {run:#}");
                expire_retry_delays(server).await;
                run = wait_for_retry(server, &run["id"]).await;
            }
            fixture.assert_no_partial_runs().await;
            assert_result(fixture).await;
            if !had_outage {
                break;
            }
        }
    }
    in_doubt_count
}

async fn count_rows(database: &tokio_postgres::Client, table: &str) -> i64 {
    database.query_one(&format!("SELECT count(*) FROM {table}"), &[]).await.unwrap().get(0)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn retries_on_two_nodes_repeat_no_commit() {
    let mut fixture = FaultFixture::new().await;
    let source_proxy = DatabaseProxy::start(&fixture.source_url).await;
    let destination_proxy = DatabaseProxy::start(&fixture.destination_url).await;
    fixture.source_url = source_proxy.url.clone();
    fixture.destination_url = destination_proxy.url.clone();
    let server = fixture.create_server_builder(Catalog::Postgres).await.start().await;
    let _second_node = server.builder.clone().start().await;
    fixture.create_definitions(&server).await;
    // Without a cursor, only the commit marker keeps a retry from appending all rows again.
    fixture.destination.batch_execute("CREATE TABLE snapshots (id bigint, note text)").await.unwrap();
    let definitions = r#"mutation($retry: RetryPolicyInput) {
        createTransfer(input: {
            code: "SNAPSHOT", description: "d", group: "snapshots", source: "source", sourceTable: "events", retry: $retry
            destination: "destination", destinationTable: "snapshots", allFields: true, disableDestLookup: true
        }) { id }
        append: updateTransfer(code: "APPEND", input: { group: "snapshots" }) { id }
        move: updateTransfer(code: "MOVE", input: { retry: $retry }) { id }
        saveTransferGroup(input: { name: "snapshots", retry: $retry }) { name }
    }"#;
    server.execute(definitions, json!({ "retry": build_slow_retry(3) })).await;

    let assert_one_snapshot = async |fixture: &FaultFixture| {
        assert_eq!(count_rows(&fixture.destination, "snapshots").await, count_rows(&fixture.source, "events").await);
        fixture.destination.batch_execute("DELETE FROM snapshots").await.unwrap();
    };
    // Creates the table of the commit markers, so that each later commit is that of a run.
    fixture.run_successfully(&server, Workload::Append).await;
    for (mutation, commit_count) in
        [(r#"runTransfer(code: "SNAPSHOT")"#, 1), (r#"runTransferGroup(group: "snapshots")"#, 2)]
    {
        let in_doubt_count = retry_outage_at_each_commit(
            &mut fixture,
            &server,
            &destination_proxy,
            mutation,
            commit_count,
            assert_one_snapshot,
        )
        .await;
        assert!(in_doubt_count >= 2, "{mutation}");
    }
    let assert_all_moved = async |fixture: &FaultFixture| {
        assert_eq!(count_rows(&fixture.source, "queue").await, 0);
        assert_eq!(count_rows(&fixture.destination, "queue").await, count_rows(&fixture.source, "events").await);
    };
    for proxy in [&destination_proxy, &source_proxy] {
        retry_outage_at_each_commit(&mut fixture, &server, proxy, r#"runTransfer(code: "MOVE")"#, 1, assert_all_moved)
            .await;
    }
    let runs = server.execute("{ runs(first: 1000) { nodes { retryOf { id } } } }", json!({})).await;
    let retried_ids: Vec<_> =
        runs["nodes"].as_array().unwrap().iter().filter_map(|run| run["retryOf"]["id"].as_str()).collect();
    assert_eq!(retried_ids.iter().collect::<std::collections::BTreeSet<_>>().len(), retried_ids.len());
}
