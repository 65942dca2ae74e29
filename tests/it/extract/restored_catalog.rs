//! An incremental extract fails if its target has a delivery that a restored catalog has no record of.

use std::path::PathBuf;
use std::time::Duration;

use super::kafka::build_kafka_settings;
use super::*;
use crate::delivery::KafkaMock;

const SET_CURSOR: &str = "mutation($value: JSON) { setExtractCursor(name: \"new\", value: $value) { cursor } }";

async fn create_incremental_extract(server: &Server, target_settings: Value) {
    let incremental = json!({ "incremental": true, "query": { "cursorField": "id" } });
    create_extract(server, "new", merge_json(target_settings, incremental)).await;
}

async fn start_with_kafka_extract() -> (Server, KafkaMock) {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let kafka = KafkaMock::start(&["sales"]);
    server.save_data_store(json!({ "name": "bus", "url": kafka.url() })).await;
    create_incremental_extract(&server, build_kafka_settings("sales", json!({}))).await;
    (server, kafka)
}

fn back_up_catalog(server: &Server, name: &str) -> PathBuf {
    let backup = server.data_dir().join(name);
    let catalog = rusqlite::Connection::open(server.data_dir().join("catalog.db")).unwrap();
    catalog.execute("VACUUM INTO ?1", [backup.to_str().unwrap()]).unwrap();
    backup
}

async fn restore_catalog(server: &mut Server, backup: &Path) {
    let catalog = server.data_dir().join("catalog.db");
    server.kill();
    for extension in ["db-wal", "db-shm"] {
        _ = std::fs::remove_file(catalog.with_extension(extension));
    }
    std::fs::copy(backup, catalog).unwrap();
    // Runs with the same id are distinguished by their start times, which have a resolution of one second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    server.restart().await;
}

/// The second run has another id than the first, which may have reused the id of the lost run.
async fn assert_restore_is_detected(server: &Server) {
    for _ in 0..2 {
        let run = try_run_extract(server, json!({ "name": "new" })).await;
        let error = run["error"].as_str().unwrap_or_default();
        assert!(error.contains("the catalog was restored") && error.contains("setExtractCursor"), "{run:#}");
    }
}

async fn assert_delivers(server: &Server, expected_count: i64) {
    let run = run_extract(server, "new").await;
    assert_eq!((&run["counts"]["inserted"], &run["warnings"]), (&json!(expected_count), &json!([])));
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn restore_is_detected_by_the_messages_in_the_topic() {
    let (mut server, kafka) = start_with_kafka_extract().await;
    let before_first_run = back_up_catalog(&server, "first backup");
    assert_delivers(&server, 5).await;
    let after_first_run = back_up_catalog(&server, "second backup");
    execute_in_shop(&server, "INSERT INTO sales (id) VALUES (6), (7)");
    assert_delivers(&server, 2).await;
    for partition in ["0", "1", "2", "3"] {
        kafka.run_kcat(&["-P", "-t", "sales", "-p", partition], "from another producer\n");
    }

    for backup in [before_first_run, after_first_run] {
        restore_catalog(&mut server, &backup).await;
        assert_restore_is_detected(&server).await;
    }
    assert_eq!(kafka.consume_messages("sales").len(), 7 + 4);

    execute_in_shop(&server, "INSERT INTO sales (id) VALUES (8)");
    server.execute(SET_CURSOR, json!({ "value": 8 })).await;
    assert_delivers(&server, 1).await;
    server.restart().await;
    assert_delivers(&server, 0).await;
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn messages_of_a_failed_run_are_not_mistaken_for_a_restore() {
    let (mut server, kafka) = start_with_kafka_extract().await;
    update_extract(&server, "new", json!({ "chunkSize": 1 })).await;
    // The first iteration has no checkpoint, and the second has one.
    for (id, expected_count) in [(6, 7), (8, 2)] {
        let message_count = kafka.consume_messages("sales").len();
        execute_in_shop(&server, &format!("INSERT INTO sales (id, total) VALUES ({id}, 1), ({id} + 1, 'invalid')"));
        assert_eq!(try_run_extract(&server, json!({ "name": "new" })).await["status"], "FAILED");
        assert!(kafka.consume_messages("sales").len() > message_count);
        execute_in_shop(&server, "UPDATE sales SET total = 1");
        server.restart().await;
        assert_delivers(&server, expected_count).await;
    }
}

#[tokio::test]
async fn restore_to_before_the_first_run_is_detected_by_the_manifest() {
    let mut server = start_with_shop(Catalog::Sqlite, SALES).await;
    let (directory, target_settings) = create_target_store(&server).await;
    create_incremental_extract(&server, target_settings).await;
    let backup = back_up_catalog(&server, "backup");
    assert_delivers(&server, 5).await;
    restore_catalog(&mut server, &backup).await;
    assert_restore_is_detected(&server).await;
    assert_eq!(read_delivered_lines(&directory).len(), 5);
}

#[tokio::test]
async fn manifests_of_a_deleted_extract_are_not_mistaken_for_a_restore() {
    let mut server = start_with_shop(Catalog::Sqlite, SALES).await;
    let (_, target_settings) = create_target_store(&server).await;
    let recreate_and_run = async |server: &Server| {
        create_incremental_extract(server, target_settings.clone()).await;
        assert_delivers(server, 5).await;
        server.execute("mutation { deleteExtractConfiguration(name: \"new\") }", json!({})).await;
    };
    recreate_and_run(&server).await;
    recreate_and_run(&server).await;

    let original_builder = server.builder.clone();
    server.builder = original_builder.clone().args(["--keep-runs-for", "1s"]);
    server.restart().await;
    let is_purged = async || server.execute("{ runs { totalCount } }", json!({})).await["totalCount"] == 0;
    wait_until("the purge", async || is_purged().await.then_some(())).await;
    server.builder = original_builder;
    server.restart().await;
    recreate_and_run(&server).await;
}
