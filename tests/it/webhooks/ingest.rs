//! Receiving webhooks: single objects, compressed bodies, idempotency keys and ingest endpoints.

use std::io::Write;

use flate2::write::GzEncoder;

use super::execute_sqlite;
use crate::support::*;

const UPLOAD_PATH: &str = "/tables/events/records";
const CREATE_TABLE: &str = r#"mutation { createIntegrationTable(input: {name: "events"}) { id } }"#;
const CREATE_ENDPOINT: &str = r#"mutation { createIngestEndpoint(tableName: "Events") { id path createdBy } }"#;

/// Posts JSON unless `headers` has another type. Only `UPLOAD_PATH` gets the token.
async fn post_body(
    client: &Client,
    path: &str,
    headers: &[(&str, &str)],
    body: impl Into<reqwest::Body>,
) -> (u16, Value) {
    let mut request = client.http.post(format!("{}{path}", client.url)).body(body);
    if path == UPLOAD_PATH {
        request = request.bearer_auth(&client.token);
    }
    if !headers.iter().any(|(name, _)| *name == "content-type") {
        request = request.header("content-type", "application/json");
    }
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

fn compress_with_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Returns the property `n` of each payload.
async fn list_numbers(client: &Client) -> Value {
    let query = r#"{ describeIntegrationTables(names: ["events"]) { records { nodes { sourcePayload } } } }"#;
    pluck(&client.execute(query, json!({})).await[0]["records"]["nodes"], "/sourcePayload/n")
}

async fn a_repeated_upload_is_stored_once(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    server.execute(CREATE_TABLE, json!({})).await;
    let second_node = if catalog == Catalog::Postgres { Some(server.builder.clone().start().await) } else { None };
    let clients = [Client::clone(&server), Client::clone(second_node.as_ref().unwrap_or(&server))];
    let stored = (200, json!({ "inserted": 1, "errorCount": 0 }));
    let repeated = (200, json!({ "inserted": 1, "errorCount": 0, "duplicate": true }));

    let key = [("idempotency-key", "it's \"one\"")];
    let uploads = (0..6).map(|index| post_body(&clients[index % 2], UPLOAD_PATH, &key, r#"{"n":1}"#));
    let responses = futures::future::join_all(uploads).await;
    let count_responses = |expected: &(u16, Value)| responses.iter().filter(|response| *response == expected).count();
    assert_eq!([count_responses(&stored), count_responses(&repeated)], [1, 5], "{responses:?}");
    drop(second_node);

    server.restart().await;
    let compressed_key = [key[0], ("content-encoding", "gzip")];
    assert_eq!(post_body(&server, UPLOAD_PATH, &compressed_key, compress_with_gzip(br#"{"n":1}"#)).await, repeated);
    assert_eq!(post_body(&server, UPLOAD_PATH, &key, r#"{"n":9}"#).await.0, 422);
    assert_eq!(post_body(&server, UPLOAD_PATH, &[("idempotency-key", "")], r#"{"n":9}"#).await.0, 400);

    // A failed upload does not use up its key, and each sender has keys of its own.
    let message_id = [("webhook-id", "msg_1")];
    assert_eq!(post_body(&server, UPLOAD_PATH, &message_id, r#"[{"n":9},"#).await.0, 400);
    assert_eq!(post_body(&server, UPLOAD_PATH, &message_id, r#"{"n":2}"#).await, stored);
    assert_eq!(post_body(&server, UPLOAD_PATH, &message_id, r#"{"n":2,"attempt":2}"#).await, repeated);
    let endpoint = server.execute(CREATE_ENDPOINT, json!({})).await;
    let path = endpoint["path"].as_str().unwrap();
    for expected in [&stored, &repeated, &repeated] {
        assert_eq!(&post_body(&server, path, &message_id, r#"{"n":3}"#).await, expected);
    }
    assert_eq!(list_numbers(&server).await, json!([1, 2, 3]));

    if catalog == Catalog::Sqlite {
        let age_by_a_day = "UPDATE idempotency_keys SET epoch_day = epoch_day - 1,
            receipt = json_set(receipt, '$.created_micros', receipt ->> 'created_micros' - 86400000000)";
        execute_sqlite(&server.data_dir().join("tables/records.sqlite"), age_by_a_day);
        assert_eq!(post_body(&server, UPLOAD_PATH, &key, r#"{"n":4}"#).await, stored);
    }

    // A new table of the same name inherits neither the keys nor the endpoints.
    server.execute(r#"mutation { deleteIntegrationTable(name: "events") }"#, json!({})).await;
    server.execute(CREATE_TABLE, json!({})).await;
    assert_eq!(post_body(&server, path, &[], r#"{"n":9}"#).await.0, 404);
    assert_eq!(post_body(&server, UPLOAD_PATH, &message_id, r#"{"n":2}"#).await, stored);
}

on_both_catalogs!(a_repeated_upload_is_stored_once);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_ingest_endpoint_has_limits_and_can_be_revoked() {
    let mut server = ServerBuilder::new(Catalog::Sqlite).await.args(["--log", "info,ferryline=debug"]).start().await;
    server.execute(CREATE_TABLE, json!({})).await;
    let endpoint = server.create_client("ann", &["tables_write"]).execute(CREATE_ENDPOINT, json!({})).await;
    let path = endpoint["path"].as_str().unwrap();
    let list = r#"{ describeIntegrationTables(names: ["events"]) { ingestEndpoints { id path createdBy } } }"#;
    let expected = json!([{ "id": endpoint["id"], "path": null, "createdBy": "ann" }]);
    assert_eq!(server.execute(list, json!({})).await[0]["ingestEndpoints"], expected);

    let compress_with_zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    let gzip = compress_with_gzip(br#"[{"n":2},{"n":3}]"#);
    let large_line = format!("\"{}\"\n", "x".repeat(1 << 20));
    for (content_type, coding, body, status) in [
        ("application/cloudevents+json", "identity", b"{\n \"n\": 1\n}\n".to_vec(), 200),
        ("application/json", "GZIP", gzip.clone(), 200),
        ("application/jsonl", "zstd", compress_with_zstd("{\"n\":4}\n"), 200),
        // Only the checksum is missing, so all records can be parsed.
        ("application/json", "gzip", gzip[..gzip.len() - 8].to_vec(), 400),
        ("application/json", "gzip", b"{}".to_vec(), 400),
        ("application/json", "br", b"{}".to_vec(), 415),
        ("application/xml", "identity", b"<a/>".to_vec(), 415),
        ("application/jsonl", "zstd", compress_with_zstd(&large_line.repeat(17)), 413),
        ("application/jsonl", "identity", large_line.repeat(17).into_bytes(), 413),
    ] {
        let headers = [("content-type", content_type), ("content-encoding", coding)];
        let (actual_status, response) = post_body(&server, path, &headers, body).await;
        assert_eq!(actual_status, status, "{content_type} in {coding}: {response}");
    }
    assert_eq!(list_numbers(&server).await, json!([1, 2, 3, 4]));

    let secret = path.strip_prefix("/ingest/").unwrap();
    Client::new(&server.url, secret).expect_error("UNAUTHENTICATED", list, json!({})).await;
    let metrics = server.build_request(reqwest::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(metrics.contains("/ingest/{secret}"), "{metrics}");
    let catalog_bytes = std::fs::read(server.data_dir().join("catalog.db-wal")).unwrap();
    for text in [metrics, server.read_log(), String::from_utf8_lossy(&catalog_bytes).into_owned()] {
        assert!(!text.contains(secret));
    }

    server.builder = server.builder.clone().args(["--rate-limit", "2"]);
    server.restart().await;
    let responses = futures::future::join_all((0..20).map(|_| post_body(&server, path, &[], "[]"))).await;
    assert!([200, 429].iter().all(|status| responses.iter().any(|response| response.0 == *status)), "{responses:?}");

    let delete = "mutation($id: ID!) { deleteIngestEndpoint(id: $id) }";
    server.execute(delete, json!({ "id": endpoint["id"] })).await;
    server.expect_error("NOT_FOUND", delete, json!({ "id": endpoint["id"] })).await;
    assert_eq!(post_body(&server, path, &[], "{}").await.0, 404);
}
