//! Whole-table tests and reruns.

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::support::{Catalog, Server, servers, wait_until};

on_both_catalogs!(
    a_whole_table_test_leaves_a_test_table,
    a_stopped_test_leaves_nothing,
    a_crashed_test_leaves_nothing,
    infinite_loops_fail_a_test_early,
    a_rerun_commits_in_chunks,
);

/// Takes 50 ms on each record after `last_fast_id`, so that a run lasts until the test ends it.
fn build_slow_step(last_fast_id: i64) -> Value {
    build_script_step(&format!(
        "record.n += 1; if (record.id > {last_fast_id}) for (const end = Date.now() + 50; Date.now() < end; );"
    ))
}

async fn start_with_records(catalog: Catalog, record_count: usize) -> Server {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "n:INTEGER", json!([])).await;
    let lines: String = (1..=record_count).map(|n| format!("{{\"n\":{n},\"pad\":\"{:200}\"}}\n", "")).collect();
    assert_eq!(server.upload_records("t", "application/x-ndjson", lines).await.1["inserted"], record_count);
    server
}

async fn wait_for_progress(server: &Server, run: &Value) {
    wait_until("progress", async || (server.get_run(run).await["percentComplete"].as_f64() > Some(0.0)).then_some(()))
        .await;
}

/// Queries the storage directly.
async fn count_test_tables(server: &Server) -> usize {
    let Some(url) = &server.builder.database_url else {
        let files = std::fs::read_dir(server.data_dir().join("tables")).unwrap().map(|file| file.unwrap().file_name());
        let names: Vec<_> =
            files.map(|name| name.into_string().unwrap()).filter(|name| name.starts_with("test_")).collect();
        return names.iter().map(|name| name.split('.').next()).collect::<std::collections::HashSet<_>>().len();
    };
    let query = "SELECT FROM pg_tables WHERE schemaname = 'ferryline_tables' AND tablename LIKE 'test%'";
    servers::connect_postgres(url).await.query(query, &[]).await.unwrap().len()
}

async fn assert_no_test_table(server: &Server, status: &str) {
    let table = describe_table(server, "t", "transformStatus testTable { name }").await;
    assert_eq!(table, json!({ "transformStatus": status, "testTable": null }));
    assert_eq!(count_test_tables(server).await, 0);
}

async fn a_whole_table_test_leaves_a_test_table(catalog: Catalog) {
    let server = start_with_records(catalog, 3000).await;
    server.wait_for_run(&start_table_test(&server, "t", json!([])).await).await;
    let subscription = r#"subscription { transformTestProgress(tableName: "t") { transformStatus transformPercentComplete run { id } } }"#;
    let mut progress = server.subscribe(subscription, json!({})).await;
    assert_eq!(progress.next().await.unwrap()["transformStatus"], "SUCCEEDED");

    let code = "record.n = record.source_payload.n; record.long = record.n > 2900; if (record.n % 1000 === 0) throw 1";
    let (run, mut percent) = (start_table_test(&server, "t", json!([build_script_step(code)])).await, 0.0);
    while percent < 100.0 {
        let state = progress.next().await.unwrap();
        assert_eq!(state["run"]["id"], run);
        assert!(state["transformPercentComplete"].as_f64() >= Some(percent) && state["transformStatus"] != "FAILED");
        percent = state["transformPercentComplete"].as_f64().unwrap();
    }
    let counts = &server.get_run(&run).await["counts"];
    assert_eq!([&counts["read"], &counts["inserted"], &counts["rejected"]], [3000, 3000, 3]);
    assert_eq!(count_records(&server, "t", true, r#"{ field: "error", operator: EQ, value: true }"#).await, 3);
    assert_eq!(count_records(&server, "t", true, r#"{ field: "long", operator: EQ, value: true }"#).await, 99);
    assert_eq!(count_records(&server, "t", false, r#"{ field: "n", operator: IS_NULL }"#).await, 3000);

    server.expect_error("NOT_RUNNING", &build_test_query(), json!({ "table": "t", "scope": "STOP" })).await;
    assert_eq!(describe_table(&server, "t", "testTable { recordCount }").await["testTable"]["recordCount"], 3000);
    assert_eq!(count_test_tables(&server).await, 1);
    server.execute(DELETE_TABLE, json!({ "table": "t" })).await;
    wait_until("the test table to be dropped", async || (count_test_tables(&server).await == 0).then_some(())).await;
}

async fn a_stopped_test_leaves_nothing(catalog: Catalog) {
    let server = start_with_records(catalog, 6000).await;
    let query = build_test_query();
    server.wait_for_run(&start_table_test(&server, "t", json!([])).await).await;
    let run = start_table_test(&server, "t", json!([build_slow_step(1500)])).await;
    wait_for_progress(&server, &run).await;
    let second = server.expect_error("ALREADY_RUNNING", &query, json!({ "table": "t", "scope": "ALL_RECORDS" })).await;
    assert_eq!(second["extensions"]["runId"], run);
    assert_eq!(insert_payloads(&server, "t", json!([{}])).await["ids"], json!([6001]));
    let record_test = server
        .execute(&query, json!({ "table": "t", "scope": "LAST_RECORD", "steps": [build_script_step("record.n = 1")] }))
        .await;
    assert_eq!(record_test["records"][0]["after"]["fields"]["n"], 1);

    let stopped = server.execute(&query, json!({ "table": "t", "scope": "STOP" })).await;
    assert_eq!(stopped["run"], json!({ "id": run, "status": "STOPPED" }));
    assert_no_test_table(&server, "STOPPED").await;

    let run = start_table_test(&server, "t", json!([build_slow_step(0)])).await;
    server.execute(DELETE_TABLE, json!({ "table": "t" })).await;
    assert_eq!(server.get_run(&run).await["status"], "STOPPED");
}

async fn a_crashed_test_leaves_nothing(catalog: Catalog) {
    let mut server = start_with_records(catalog, 6000).await;
    let run = start_table_test(&server, "t", json!([build_slow_step(1500)])).await;
    wait_for_progress(&server, &run).await;
    let workers = server.list_worker_pids();
    assert!(!workers.is_empty());
    server.restart().await;
    assert_eq!(server.wait_for_run(&run).await["status"], "FAILED");
    assert_no_test_table(&server, "FAILED").await;
    // A process that has ended has no command line, even before it is reaped.
    let has_ended = |pid: &i32| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
    wait_until("the workers to end", async || workers.iter().all(has_ended).then_some(())).await;

    let run = start_table_test(&server, "t", json!([build_slow_step(5980)])).await;
    wait_for_progress(&server, &run).await;
    for worker in server.list_worker_pids() {
        let _ = kill_process(Pid::from_raw(worker).unwrap(), Signal::KILL);
    }
    assert_eq!(server.wait_for_run(&run).await["status"], "SUCCEEDED");
    assert_eq!(count_records(&server, "t", true, r#"{ field: "n", operator: EQ, value: 1 }"#).await, 6000);
}

async fn infinite_loops_fail_a_test_early(catalog: Catalog) {
    let server = start_with_records(catalog, 500).await;
    let run = server.wait_for_run(&start_table_test(&server, "t", json!([build_script_step("for (;;);")])).await).await;
    assert_contains(&run["error"], "time limit");
    assert_no_test_table(&server, "FAILED").await;
}

async fn a_rerun_commits_in_chunks(catalog: Catalog) {
    let server = start_with_records(catalog, 3000).await;
    alter_table(&server, "t", json!({ "transformSteps": [build_slow_step(100)], "disableTransformSteps": true })).await;
    let run = server.execute(RERUN_STEPS, json!({ "table": "t" })).await["id"].take();
    wait_for_progress(&server, &run).await;
    server.expect_error("ALREADY_RUNNING", RERUN_STEPS, json!({ "table": "t" })).await;
    insert_payloads(&server, "t", json!([{}])).await;
    let stopped = server
        .execute("mutation($id: ID!) { stopRun(id: $id) { status counts { updated } } }", json!({ "id": run }))
        .await;
    assert_eq!(stopped["status"], "STOPPED");
    assert_eq!(
        count_records(&server, "t", false, r#"{ field: "n", operator: EQ, value: 1 }"#).await,
        stopped["counts"]["updated"]
    );

    alter_table(&server, "t", json!({ "transformSteps": [build_script_step("record.n = record.id % 2 ? 5 : null")] }))
        .await;
    server.expect_error("NOT_FOUND", RERUN_STEPS, json!({ "table": "t", "ids": [1, 9999] })).await;
    assert_eq!(rerun_steps(&server, "t", json!([2999, 11, 9, 7, 5, 3, 1, 1])).await["counts"]["updated"], 7);
    assert_eq!(rerun_steps(&server, "t", json!(null)).await["counts"]["read"], 3001);
    assert_eq!(count_records(&server, "t", false, r#"{ field: "n", operator: EQ, value: 5 }"#).await, 1501);
    assert_eq!(rerun_steps(&server, "t", json!(null)).await["counts"]["unchanged"], 3001);
    let table =
        describe_table(&server, "t", "transformStatus transformPercentComplete latestRerun { kind } latestTest { id }")
            .await;
    assert_eq!((&table["transformStatus"], &table["latestTest"]), (&json!("SUCCEEDED"), &json!(null)));
    assert_eq!(
        (table["transformPercentComplete"].as_f64(), &table["latestRerun"]["kind"]),
        (Some(100.0), &json!("TRANSFORM_RERUN"))
    );
}
