//! Persisted queries, batches, and the errors of a WebSocket.

use reqwest::Method;
use sha2::{Digest, Sha256};

use crate::support::*;

const CREATE: &str = r#"mutation { createTransfer(input: {code: "A", description: "a"}) { code } }"#;
const COUNT: &str = "{ transfers { totalCount } }";

async fn post_json(client: &Client, body: Value) -> (u16, Value) {
    let response = client.build_request(Method::POST, "/graphql").json(&body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

fn build_extensions(query: &str) -> Value {
    json!({ "persistedQuery": { "version": 1, "sha256Hash": hex::encode(Sha256::digest(query)) } })
}

fn build_subscribe(id: &str, query: &str) -> Value {
    json!({ "type": "subscribe", "id": id, "payload": { "query": query } })
}

#[tokio::test]
async fn persisted_queries_and_batches_pass_the_same_checks() {
    let server = Server::start(Catalog::Sqlite).await;
    let by_hash = |query: &str| json!({ "extensions": build_extensions(query) });
    let with_hash = |query: &str| json!({ "query": query, "extensions": build_extensions(query) });
    let unknown =
        json!([{ "message": "PersistedQueryNotFound", "extensions": { "code": "PERSISTED_QUERY_NOT_FOUND" } }]);
    assert_eq!(post_json(&server, by_hash(COUNT)).await, (200, json!({ "errors": unknown })));
    assert_eq!(post_json(&server, json!({ "query": CREATE, "extensions": build_extensions(COUNT) })).await.0, 400);

    let too_deep = format!("{{ transfer(code: \"A\") {}{{ code }}{} }}", "{ parent ".repeat(50), "}".repeat(50));
    let batch = json!([
        with_hash(COUNT), with_hash(CREATE), by_hash(COUNT), by_hash(CREATE), with_hash(&too_deep), by_hash(&too_deep),
        { "query": "subscription { runUpdates { id } }" }, [], 1,
    ]);
    let (status, responses) = post_json(&server, batch).await;
    assert_eq!(status, 200);
    assert_eq!(
        pluck(&responses, "/data/transfers/totalCount").as_array().unwrap()[..3],
        [json!(0), json!(null), json!(1)]
    );
    assert_eq!(
        pluck(&responses, "/errors/0/extensions/code"),
        json!([
            null,
            null,
            null,
            "ALREADY_EXISTS",
            "LIMIT_EXCEEDED",
            "PERSISTED_QUERY_NOT_FOUND",
            "BAD_USER_INPUT",
            "BAD_USER_INPUT",
            "BAD_USER_INPUT",
        ])
    );

    for (query, expected_status) in [(COUNT, 200), (CREATE, 405)] {
        let parameters = [("extensions", build_extensions(query).to_string())];
        let response = server.build_request(Method::GET, "/graphql").query(&parameters).send().await.unwrap();
        assert_eq!(response.status(), expected_status, "{query}");
    }
    let reader = server.create_client("reader", &["extracts_read"]);
    let (_, responses) = post_json(&reader, json!([by_hash(COUNT), by_hash(CREATE)])).await;
    assert_eq!(pluck(&responses, "/errors/0/extensions/code"), json!(["FORBIDDEN", "FORBIDDEN"]));
    assert_eq!(post_json(&Client::new(&server.url, ""), json!([by_hash(COUNT)])).await.0, 401);
    assert_eq!(post_json(&server, json!(vec![by_hash(COUNT); 51])).await.0, 413);
    assert_eq!(post_json(&server, json!([{ "query": " ".repeat(1 << 20) }])).await.0, 413);
    assert_eq!(post_json(&server, json!([])).await.0, 400);

    // An invalid operation ends with `error`, and its id can be used again at once.
    let mut socket = server.open_socket().await;
    for query in ["{ missing }", "subscription { missing }", "{"] {
        socket.send(build_subscribe("1", query)).await;
        let message = socket.receive().await.unwrap();
        assert_eq!(message["type"], "error", "{message}");
        assert_eq!(message["payload"][0]["extensions"]["code"], "BAD_USER_INPUT");
    }
    for _ in 0..2 {
        socket.send(build_subscribe("1", "subscription { runUpdates { id } }")).await;
    }
    assert_eq!(socket.receive().await, Err(4409));
    let mut socket = server.open_socket().await;
    socket.send(json!({ "type": "subscribe", "id": "1", "payload": {} })).await;
    assert_eq!(socket.receive().await, Err(4400));
}

#[tokio::test]
async fn each_operation_of_a_batch_or_a_socket_counts_against_the_rate_limit() {
    let server = ServerBuilder::new(Catalog::Sqlite).await.args(["--rate-limit", "2"]).start().await;
    let client = server.create_client("batch", &["transfers_read"]);
    let (_, responses) = post_json(&client, json!(vec![json!({ "query": COUNT }); 50])).await;
    let codes = pluck(&responses, "/errors/0/extensions/code");
    let codes = codes.as_array().unwrap();
    assert!(codes[1].is_null() && codes.contains(&json!("RATE_LIMITED")), "{responses}");

    let mut socket = server.open_socket().await;
    socket.send(build_subscribe("create", CREATE)).await;
    for id in 0..50 {
        socket.send(build_subscribe(&id.to_string(), "subscription { runUpdates { id } }")).await;
    }
    // The mutation is answered first, since a client that reconnects would send it again.
    assert_eq!(socket.receive().await.unwrap()["payload"]["data"]["createTransfer"]["code"], "A");
    assert_eq!(socket.receive().await.unwrap()["type"], "complete");
    assert_eq!(socket.receive().await, Err(1013));
}
