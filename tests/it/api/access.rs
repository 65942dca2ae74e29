use std::os::unix::fs::PermissionsExt;

use reqwest::Method;

use crate::support::*;

const VIEWER: &str = "{ viewer { subject scopes } }";
const UPDATES: &str = "subscription { runUpdates { id } }";

on_both_catalogs!(tokens_are_created_listed_and_revoked_while_the_server_runs);

async fn tokens_are_created_listed_and_revoked_while_the_server_runs(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let reader = server.create_client("reader", &["transfers_read", "tables_write"]);
    assert_eq!(
        reader.execute(VIEWER, json!({})).await,
        json!({ "subject": "reader", "scopes": ["transfers_read", "tables_write"] })
    );
    let streams = [reader.subscribe(UPDATES, json!({})).await, reader.subscribe_over_sse(UPDATES, json!({})).await];

    assert!(server.run_cli(&["token", "revoke", "2"]).status.success());
    reader.expect_error("UNAUTHENTICATED", VIEWER, json!({})).await;
    for mut stream in streams {
        assert_eq!(stream.next_response().await.unwrap()["errors"][0]["extensions"]["code"], "UNAUTHENTICATED");
        assert_eq!(stream.next_response().await, None);
    }
    let list = String::from_utf8(server.run_cli(&["token", "list"]).stdout).unwrap();
    let states: Vec<_> =
        list.lines().map(|line| line.split('\t').collect::<Vec<_>>()).map(|cells| (cells[1], cells[5])).collect();
    assert_eq!(states, [("SUBJECT", "STATE"), ("admin", "active"), ("reader", "revoked")]);
    assert!(!server.run_cli(&["token", "revoke", "2"]).status.success());
}

#[tokio::test]
async fn a_stream_ends_when_its_token_expires() {
    let server = Server::start(Catalog::Sqlite).await;
    let output =
        server.run_cli(&["token", "create", "--subject", "temporary", "--scope", "admin", "--expires-in", "3s"]);
    let client = Client::new(&server.url, String::from_utf8(output.stdout).unwrap().trim());
    let last = client.subscribe_over_sse(UPDATES, json!({})).await.next_response().await.unwrap();
    assert_eq!(last["errors"][0]["message"], "The token has expired.");
    client.expect_error("UNAUTHENTICATED", VIEWER, json!({})).await;
}

#[tokio::test]
async fn every_transport_requires_a_valid_token() {
    let server = Server::start(Catalog::Sqlite).await;
    for token in ["", "fl_unknown"] {
        let unauthenticated = Client::new(&server.url, token);
        let response = unauthenticated
            .build_request(Method::POST, "/graphql")
            .json(&json!({ "query": "{ __typename }" }))
            .send()
            .await
            .unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["www-authenticate"].to_str().unwrap()),
            (401, "Bearer")
        );

        let mut socket = Socket::connect(&server.url).await;
        socket
            .send(json!({ "type": "connection_init", "payload": { "Authorization": format!("Bearer {token}") } }))
            .await;
        assert_eq!(socket.receive().await, Err(4403));
    }
    let mut socket = Socket::connect(&server.url).await;
    socket.send(json!({ "type": "subscribe", "id": "1", "payload": { "query": VIEWER } })).await;
    assert!(socket.receive().await.is_err());
}

#[tokio::test]
async fn the_admin_token_is_in_a_private_file_and_nowhere_else() {
    let server = Server::start(Catalog::Sqlite).await;
    for name in ["admin.token", "secret.key"] {
        assert_eq!(server.builder.data_dir().join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(server.read_log().contains("admin.token") && !server.read_log().contains(&server.token));
    assert!(!super::stores::catalog_contains(&server, &server.token));
}

#[tokio::test]
async fn each_subject_has_its_own_rate_limit() {
    let server = ServerBuilder::new(Catalog::Sqlite).await.args(["--rate-limit", "2"]).start().await;
    let other_client = server.create_client("other_client", &["admin"]);
    let rejection = wait_until("HTTP 429", async || {
        let response =
            server.build_request(Method::POST, "/graphql").json(&json!({ "query": VIEWER })).send().await.unwrap();
        (response.status() == 429).then_some(response)
    });
    let rejection = rejection.await;
    assert_eq!(rejection.headers()["retry-after"], "1");
    assert_eq!(rejection.json::<Value>().await.unwrap()["errors"][0]["extensions"]["code"], "RATE_LIMITED");
    other_client.execute(VIEWER, json!({})).await;
}
