//! Saving, testing and deleting webhooks, and the secrecy of their URLs and secrets.

use super::{Receiver, SAVE_WEBHOOK, SECRET, save_webhook};
use crate::support::*;

const SECRET_PATH: &str = "/services/hidden-path";

async fn test_webhook(client: &Client, name: &str) -> Value {
    let mutation = "mutation($name: String!) { testWebhook(name: $name) { lastError pendingCount } }";
    client.execute(mutation, json!({ "name": name })).await
}

fn assert_has_no_secret(text: &str) {
    assert!(!text.contains("hidden-path") && !text.contains(&SECRET[6..30]), "{text}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the Python package standardwebhooks"]
async fn a_webhook_is_validated_and_tested_without_revealing_its_secrets() {
    let server = ServerBuilder::new(Catalog::Sqlite).await.args(["--log", "info,ferryline=debug"]).start().await;
    let receiver = Receiver::start().await;
    let url = receiver.get_url(SECRET_PATH);

    for (input, fields) in [
        (json!({ "name": " ", "events": [] }), json!(["name", "events", "secret", "url"])),
        (
            json!({ "name": "a", "events": ["RUN_FAILED"], "url": "ftp://host/hidden-path", "secret": &SECRET[6..] }),
            json!(["secret", "url"]),
        ),
        (
            json!({ "name": "a", "events": ["RUN_FAILED"], "url": SECRET_PATH, "secret": "whsec_YWJj", "subjects": [""] }),
            json!(["subjects[0]", "secret", "url"]),
        ),
    ] {
        let error = server.expect_error("BAD_USER_INPUT", SAVE_WEBHOOK, json!({ "input": input })).await;
        assert_eq!(pluck(&error["extensions"]["problems"], "/field"), fields);
        assert_has_no_secret(&error.to_string());
    }

    let saved = save_webhook(&server, "Ops", &url, json!({ "events": ["RUN_FAILED"] })).await;
    let expected = json!({
        "name": "Ops", "version": 1, "origin": receiver.origin, "hasSecret": true, "events": ["RUN_FAILED"],
        "subjects": null, "format": "STANDARD",
    });
    assert_eq!(saved, expected);
    assert_eq!(save_webhook(&server, "Ops", &url, json!({ "events": ["RUN_FAILED"] })).await, expected);

    // An omitted URL and secret keep their values.
    let input = json!({ "name": "Ops", "events": ["RUN_RECOVERED"], "subjects": ["A"] });
    server.expect_error("VERSION_CONFLICT", SAVE_WEBHOOK, json!({ "input": input, "version": 0 })).await;
    assert_eq!(server.execute(SAVE_WEBHOOK, json!({ "input": input, "version": 1 })).await["version"], 2);
    receiver.set_status(404);
    let mut results = vec![test_webhook(&server, "ops").await];
    assert!(results[0]["lastError"].as_str().unwrap().contains("HTTP 404"), "{}", results[0]);
    receiver.set_status(204);
    assert_eq!(test_webhook(&server, "ops").await, json!({ "lastError": null, "pendingCount": 0 }));
    let event = &receiver.list_events(SECRET_PATH)[0];
    assert_eq!((&event["type"], &event["data"]), (&json!("webhook.test"), &json!({ "webhook": "Ops" })));
    receiver.assert_signatures_are_valid();

    // Slack needs no secret. The socket does not listen, so it refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed_url = format!("http://{}{SECRET_PATH}", socket.local_addr().unwrap());
    let input = json!({ "name": "chat", "url": closed_url, "events": ["RUN_FAILED"], "format": "SLACK" });
    assert_eq!(server.execute(SAVE_WEBHOOK, json!({ "input": input })).await["hasSecret"], false);
    results.push(test_webhook(&server, "chat").await);
    assert!(results[1]["lastError"].as_str().unwrap().contains("127.0.0.1"), "{}", results[1]);

    results.push(server.execute("{ exportDefinitions }", json!({})).await);
    assert_eq!(pluck(&results[2]["webhooks"], "/name"), json!(["chat", "Ops"]));
    let delete = r#"mutation { deleteWebhook(name: "OPS") }"#;
    server.execute(delete, json!({})).await;
    server.expect_error("NOT_FOUND", delete, json!({})).await;
    let revisions = r#"{ revisions(kind: "webhook", name: "Ops") { nodes { change definition } } }"#;
    results.push(server.execute(revisions, json!({})).await);
    assert_eq!(pluck(&results[3]["nodes"], "/change"), json!(["DELETED", "UPDATED", "CREATED"]));

    assert_has_no_secret(&Value::from(results).to_string());
    assert_has_no_secret(&server.read_log());
    for file_name in ["catalog.db", "catalog.db-wal"] {
        assert_has_no_secret(&String::from_utf8_lossy(&std::fs::read(server.data_dir().join(file_name)).unwrap()));
    }
}
