use rustix::process::Signal;

use super::*;

const ROWS: usize = 400;

on_both_catalogs!(a_crash_leaves_no_file_and_loses_no_row, failed_delivery_leaves_no_file_and_keeps_the_cursor);

/// Creates the incremental extract `new`, which writes one file for each row. Also returns its target directory.
async fn start_with_split_extract(catalog: Catalog) -> (Server, std::path::PathBuf) {
    let table = format!(
        "CREATE TABLE sales (id INTEGER PRIMARY KEY, n INTEGER);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS}) INSERT INTO sales SELECT i, i FROM n"
    );
    let server = start_with_shop(catalog, &table).await;
    let (directory, target_settings) = create_target_store(&server).await;
    let split = json!({ "incremental": true, "splitBy": { "attribute": "id" }, "query": { "cursorField": "id" } });
    create_extract(&server, "new", merge_json(target_settings, split)).await;
    (server, directory)
}

async fn start_writing(server: &Server, directory: &Path) -> Value {
    let id = server.execute(RUN, json!({ "name": "new" })).await["id"].take();
    wait_until("a file", async || list_file_names(directory).pop()).await;
    id
}

/// Runs once more. Then the manifests list each row once.
async fn assert_each_row_delivered_once(server: &Server, directory: &Path) {
    run_extract(server, "new").await;
    assert_eq!(read_delivered_lines(directory), (1..=ROWS).map(|id| format!("{id},{id}")).collect::<Vec<_>>());
}

async fn a_crash_leaves_no_file_and_loses_no_row(catalog: Catalog) {
    let (mut server, directory) = start_with_split_extract(catalog).await;
    let id = start_writing(&server, &directory).await;
    server.restart().await;
    server.wait_for_run(&id).await;
    assert_each_row_delivered_once(&server, &directory).await;
    assert_eq!(list_file_names(&directory).iter().filter(|name| !name.starts_with('.')).count(), ROWS + 1);
}

async fn failed_delivery_leaves_no_file_and_keeps_the_cursor(catalog: Catalog) {
    let (server, directory) = start_with_split_extract(catalog).await;
    execute_in_shop(&server, "UPDATE sales SET n = 'secret' WHERE id = 40");
    let failed = try_run_extract(&server, json!({ "name": "new" })).await;
    let error = failed["error"].as_str().unwrap();
    assert!(error.contains("\"n\"") && !error.contains("secret"), "{error}");
    assert_eq!((&failed["files"], get_cursor(&server, "new").await), (&json!([]), Value::Null));
    assert_eq!(list_file_names(&directory), [""; 0]);
    execute_in_shop(&server, "UPDATE sales SET n = id");
    assert_each_row_delivered_once(&server, &directory).await;
}

#[tokio::test]
async fn files_from_a_template_appear_only_after_the_commit_and_once() {
    let (mut server, directory) = start_with_split_extract(Catalog::Sqlite).await;
    update_extract(&server, "new", json!({ "output": { "fileNameTemplate": "rows/{split}" } })).await;
    execute_in_shop(&server, "UPDATE sales SET n = 'text' WHERE id = 40");
    assert_eq!(try_run_extract(&server, json!({ "name": "new" })).await["status"], "FAILED");
    assert!(!directory.join("rows").exists());

    execute_in_shop(&server, "UPDATE sales SET n = id");
    let id = server.execute(RUN, json!({ "name": "new" })).await["id"].take();
    wait_until("a published file", async || list_file_names(&directory.join("rows")).pop()).await;
    server.restart().await;
    assert_eq!(server.wait_for_run(&id).await["status"], "SUCCEEDED");
    assert_each_row_delivered_once(&server, &directory).await;
    assert_eq!(list_file_names(&directory.join("rows")).len(), ROWS);
}

#[tokio::test]
async fn a_stop_leaves_no_file() {
    let (server, directory) = start_with_split_extract(Catalog::Sqlite).await;
    let id = start_writing(&server, &directory).await;
    let stopped = server.execute_raw("mutation($id: ID!) { stopRun(id: $id) { status } }", json!({ "id": id })).await;
    if stopped["data"]["stopRun"]["status"] == "STOPPED" {
        assert_eq!(list_file_names(&directory), [""; 0]);
    }
    assert_each_row_delivered_once(&server, &directory).await;
}

#[tokio::test]
async fn run_does_not_delete_the_files_of_a_concurrent_draft_dry_run() {
    let (server, directory) = start_with_split_extract(Catalog::Sqlite).await;
    update_extract(&server, "new", json!({ "status": "DRAFT" })).await;
    let id = server.execute(RUN, json!({ "name": "new", "dryRun": true })).await["id"].take();
    wait_until("a file", async || list_file_names(&server.data_dir().join("downloads")).pop()).await;
    assert_each_row_delivered_once(&server, &directory).await;
    let dry = wait_for_extract_run(&server, &id).await;
    assert_eq!(dry["status"], "SUCCEEDED", "{dry:#}");
    assert_eq!(download_lines(&server, &dry).await.len(), ROWS);
}

#[tokio::test]
async fn next_run_writes_a_manifest_that_failed() {
    let (server, directory) = start_with_split_extract(Catalog::Sqlite).await;
    let id = start_writing(&server, &directory).await;
    server.send_signal(Signal::STOP);
    let first = list_file_names(&directory).into_iter().find(|name| name.starts_with("new_")).unwrap();
    let blocking_directory = directory.join(format!("new_{}_run1_manifest.json", first.split('_').nth(2).unwrap()));
    let is_blocked = std::fs::create_dir(&blocking_directory).is_ok();
    server.send_signal(Signal::CONT);
    let run = server.wait_for_run(&id).await;
    if is_blocked {
        assert_eq!((&run["status"], get_cursor(&server, "new").await), (&json!("FAILED"), Value::Null));
        std::fs::remove_dir(blocking_directory).unwrap();
    }
    assert_each_row_delivered_once(&server, &directory).await;
    assert_eq!(list_file_names(&directory).len(), ROWS + 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn paused_node_cannot_deliver_after_a_takeover() {
    let (mut paused, directory) = start_with_split_extract(Catalog::Postgres).await;
    let id = start_writing(&paused, &directory).await;
    paused.send_signal(Signal::STOP);
    let successor = paused.builder.clone().start().await;
    assert_eq!(successor.wait_for_run(&id).await["status"], "SUCCEEDED");
    paused.send_signal(Signal::CONT);
    paused.terminate().await;
    assert_each_row_delivered_once(&successor, &directory).await;
}
