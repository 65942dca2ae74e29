use std::collections::BTreeSet;

use super::*;
use crate::delivery::KafkaMock;

pub(super) fn build_kafka_settings(topic: &str, changes: Value) -> Value {
    let config = json!({ "topic": topic, "entityName": "Sale" });
    merge_json(
        json!({ "uploadSpace": "KAFKA", "extractType": "JSON", "targetName": "bus", "kafkaTargetConfig": config }),
        changes,
    )
}

fn count_messages_and_ids(kafka: &KafkaMock, topic: &str) -> (usize, usize) {
    let messages = kafka.consume_messages(topic);
    (messages.len(), messages.iter().map(|message| &message.headers["recordId"]).collect::<BTreeSet<_>>().len())
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn each_record_is_a_message_with_a_stable_id() {
    let (server, kafka) =
        (start_with_shop(Catalog::Sqlite, SALES).await, KafkaMock::start(&["sales", "twins", "sums"]));
    server.save_data_store(json!({ "name": "bus", "url": kafka.url() })).await;
    execute_in_shop(
        &server,
        "UPDATE sales SET id = 9007199254740993 WHERE id = 2; CREATE TABLE twins AS SELECT country FROM sales",
    );
    let keyed = json!({ "kafkaTargetConfig": { "keyFields": ["country"] }, "query": { "fields": ["id", "total"] } });
    create_extract(&server, "sales", build_kafka_settings("sales", keyed)).await;
    let dry = run_extract_with(&server, json!({ "name": "sales", "dryRun": true })).await;
    assert_eq!((&dry["files"][0]["recordCount"], kafka.consume_messages("sales").len()), (&json!(5), 0));
    assert_eq!(run_extract(&server, "sales").await["counts"]["inserted"], 5);
    let chile =
        kafka.consume_messages("sales").into_iter().find(|message| message.key.as_deref() == Some("Chile")).unwrap();
    assert_eq!(
        (&chile.value[..], &chile.headers["entityName"][..]),
        (r#"{"id":9007199254740993,"total":5.00}"#, "Sale")
    );
    run_extract(&server, "sales").await;
    assert_eq!(count_messages_and_ids(&kafka, "sales"), (10, 5));

    create_extract(&server, "twins", build_kafka_settings("twins", json!({ "query": { "entity": "twins" } }))).await;
    run_extract(&server, "twins").await;
    assert_eq!(count_messages_and_ids(&kafka, "twins"), (5, 5));

    // A failure leaves the cursor, and two increments with the same total are two records.
    let count = json!({ "cursorField": "id", "aggregations": [{ "function": "COUNT", "name": "n" }] });
    create_extract(&server, "sums", build_kafka_settings("missing", json!({ "incremental": true, "query": count })))
        .await;
    assert_eq!(try_run_extract(&server, json!({ "name": "sums" })).await["status"], "FAILED");
    update_extract(&server, "sums", json!({ "kafkaTargetConfig": { "topic": "sums", "entityName": "Sum" } })).await;
    run_extract(&server, "sums").await;
    execute_in_shop(&server, "INSERT INTO sales (country) SELECT country FROM twins");
    run_extract(&server, "sums").await;
    assert!(kafka.consume_messages("sums").iter().all(|message| message.value == r#"{"n":5}"#));
    assert_eq!(count_messages_and_ids(&kafka, "sums"), (2, 2));
}
