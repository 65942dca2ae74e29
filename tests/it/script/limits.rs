//! Time and memory limits, and the worker pool.

use std::os::unix::fs::PermissionsExt;

use ferryline::data::{DataType, Value};
use ferryline::script::{ScriptInput, WorkerPool};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use super::{assert_fails, build_batch, create_worker_pool, evaluate, evaluate_one, get_first_values};
use crate::support::{get_binary_path, wait_until};

const INFINITE_LOOP: &str = "(() => {\n for (;;) try { for (;;); } catch {} })()";

/// Runs `failing_code` on the middle one of three rows, and expects the others to get their results.
async fn assert_only_its_row_fails(failing_code: &str, message: &str) {
    let results =
        evaluate(&create_worker_pool(), &format!("x === 2 ? {failing_code} : x"), [1, 2, 3].map(Value::Int)).await;
    assert_fails(&results[1], message);
    assert_eq!([&results[0], &results[2]], [&Ok(Value::Int(1)), &Ok(Value::Int(3))]);
}

#[tokio::test]
async fn an_infinite_loop_is_interrupted() {
    assert_only_its_row_fails(INFINITE_LOOP, "time limit of 1 s (line ").await;
}

#[tokio::test]
async fn a_long_built_in_call_is_killed() {
    assert_only_its_row_fails("Array.prototype.reverse.call({ length: 2 ** 50 })", "time limit of 1 s").await;
}

#[tokio::test]
async fn memory_is_limited() {
    assert_only_its_row_fails("new Uint8Array(100 << 20)", "memory limit of 64 MiB").await;
    // Filling it all in small pieces would race the time limit in a debug build.
    let many_allocations = "(() => { for (const all = [new Uint8Array(56 << 20)]; ; ) all.push({ text: 'x'.repeat(400) + all.length }) })()";
    assert_only_its_row_fails(many_allocations, "memory limit of 64 MiB").await;
}

#[tokio::test]
async fn the_stack_is_limited() {
    assert_only_its_row_fails("(function dive() { dive() })()", "call stack").await;
    assert_only_its_row_fails("JSON.parse('['.repeat(1e6))", "call stack").await;
    assert_only_its_row_fails("Array(1e5).fill().reduce((inner) => [inner], [])", "call stack").await;
}

#[tokio::test]
async fn consecutive_timeouts_fail_the_call() {
    let script = create_worker_pool()
        .create_expression_script(vec![], vec![INFINITE_LOOP.into()])
        .with_max_consecutive_timeouts(2);
    let error = script.run(build_batch(vec![Value::Null; 1000])).await.unwrap_err();
    assert_eq!(error.get_api_code(), "LIMIT_EXCEEDED");
}

/// A pool whose workers record their process ids as they start.
struct MonitoredPool {
    workers: WorkerPool,
    directory: tempfile::TempDir,
}

impl MonitoredPool {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let launcher = directory.path().join("launch");
        let binary = get_binary_path();
        let binary = binary.display();
        std::fs::write(&launcher, format!("#!/bin/sh\necho $$ >> \"$0.pids\"\nexec '{binary}' \"$@\"\n")).unwrap();
        std::fs::set_permissions(&launcher, std::fs::Permissions::from_mode(0o700)).unwrap();
        Self { workers: WorkerPool::new(launcher), directory }
    }

    fn list_pids(&self) -> Vec<Pid> {
        let lines = std::fs::read_to_string(self.directory.path().join("launch.pids")).unwrap_or_default();
        lines.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
    }
}

#[tokio::test]
async fn a_killed_worker_loses_no_row() {
    let pool = MonitoredPool::new();
    evaluate_one(&pool.workers, "x", Value::Null).await.unwrap();
    let slow = "(() => { for (const end = Date.now() + 5; Date.now() < end; ); return x })()";
    let script = pool.workers.create_expression_script(vec![ScriptInput::value("x", DataType::Any)], vec![slow.into()]);
    let (outcomes, ()) = tokio::join!(biased; script.run(build_batch((0..60).map(Value::Int))), async {
        kill_process(pool.list_pids()[0], Signal::KILL).unwrap();
    });
    assert_eq!(get_first_values(&outcomes.unwrap()), (0..60).map(|number| Ok(Value::Int(number))).collect::<Vec<_>>());
    assert_eq!(pool.list_pids().len(), 2);
}

#[tokio::test]
async fn bulk_work_does_not_starve_other_scripts_and_stops_when_dropped() {
    let pool = MonitoredPool::new();
    let infinite_loop = pool
        .workers
        .create_expression_script(vec![], vec![INFINITE_LOOP.into()])
        .with_max_consecutive_timeouts(usize::MAX);
    let calls = (0..100).map(|_| infinite_loop.run(build_batch(vec![Value::Null; 100])));
    let high_priority_call = async {
        let is_saturated = async || (pool.list_pids().len() >= pool.workers.parallelism()).then_some(());
        wait_until("all bulk workers to start", is_saturated).await;
        let busy = pool.list_pids();
        let fast_script = pool.workers.create_expression_script(vec![], vec!["1".into()]).with_high_priority();
        assert_eq!(get_first_values(&fast_script.run(build_batch([Value::Null])).await.unwrap()), [Ok(Value::Int(1))]);
        busy
    };
    let busy = tokio::select! {
        _ = futures::future::join_all(calls) => panic!("the loops ended"),
        busy = high_priority_call => busy,
    };
    // Behind the queue, it would have seen a hundred workers time out.
    assert!(pool.list_pids().len() < 50);
    let count_alive = || busy.iter().filter(|pid| test_kill_process(**pid).is_ok()).count();
    wait_until("the bulk workers to exit", async || (count_alive() <= 1).then_some(())).await;
}
