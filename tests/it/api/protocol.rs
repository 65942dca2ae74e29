use reqwest::Method;

use crate::support::*;

const CREATE: &str = r#"mutation { createTransfer(input: {code: "A", description: "a"}) { code } }"#;
const GRAPHQL_RESPONSE: &str = "application/graphql-response+json";

async fn post_query(server: &Server, accept: &str, query: &str, variables: Value) -> (u16, Value) {
    let request = server.build_request(Method::POST, "/graphql").header("accept", accept);
    let response = request.json(&json!({ "query": query, "variables": variables })).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn mutations_do_not_run_by_get_or_as_plain_text() {
    let server = Server::start(Catalog::Sqlite).await;
    let by_get = server.build_request(Method::GET, "/graphql").query(&[("query", CREATE)]).send().await.unwrap();
    assert_eq!((by_get.status().as_u16(), by_get.headers()["allow"].to_str().unwrap()), (405, "POST"));
    let as_text = server.build_request(Method::POST, "/graphql").header("content-type", "text/plain");
    assert_eq!(as_text.body(json!({ "query": CREATE }).to_string()).send().await.unwrap().status(), 415);

    let count = server.build_request(Method::GET, "/graphql").query(&[("query", "{ transfers { totalCount } }")]);
    assert_eq!(
        count.send().await.unwrap().json::<Value>().await.unwrap(),
        json!({"data": {"transfers": {"totalCount": 0}}})
    );
}

#[tokio::test]
async fn an_invalid_request_is_rejected_without_data() {
    let server = Server::start(Catalog::Sqlite).await;
    let by_variable = "query($status: TransferStatus) { transfers(status: $status) { totalCount } }";
    let mutation = "mutation($input: TransferInput!) { createTransfer(input: $input) { id } }";
    for (query, variables) in [
        ("{ transfers(status: NOPE) { totalCount } }", json!({})),
        (by_variable, json!({ "status": "NOPE" })),
        (mutation, json!({ "input": { "code": "A", "description": "a", "status": "NOPE" } })),
        (mutation, json!({ "input": { "code": "A" } })),
        (mutation, json!({})),
        ("{ viewer {", json!({})),
        ("{ ...a } fragment a on Query { ...a }", json!({})),
    ] {
        let (status, body) = post_query(&server, GRAPHQL_RESPONSE, query, variables.clone()).await;
        assert_eq!((status, body.get("data")), (400, None), "{query} {variables}: {body}");
        assert_eq!(body["errors"][0]["extensions"]["code"], "BAD_USER_INPUT");
        assert_eq!(post_query(&server, "application/json", query, variables).await.0, 200);
    }
    assert_eq!(post_query(&server, "text/html", "{ __typename }", json!({})).await.0, 406);
}

#[tokio::test]
async fn a_field_error_nulls_the_nearest_nullable_field() {
    let server = Server::start(Catalog::Sqlite).await;
    let (status, body) =
        post_query(&server, GRAPHQL_RESPONSE, r#"{ viewer { subject } transfer(code: "x") { id } }"#, json!({})).await;
    assert_eq!((status, &body["data"]), (200, &json!({ "viewer": { "subject": "admin" }, "transfer": null })));
    assert_eq!(
        (&body["errors"][0]["path"], &body["errors"][0]["extensions"]["code"]),
        (&json!(["transfer"]), &json!("NOT_FOUND"))
    );

    server.execute(CREATE, json!({})).await;
    let body = server
        .execute_raw(r#"{ viewer { subject } transfer(code: "A") { code nextRuns(count: -1) } }"#, json!({}))
        .await;
    assert_eq!(body["data"], json!({ "viewer": { "subject": "admin" }, "transfer": null }));

    let (status, body) = post_query(&server, GRAPHQL_RESPONSE, CREATE, json!({})).await;
    assert_eq!((status, body.get("data")), (200, Some(&Value::Null)));
    assert_eq!(body["errors"][0]["extensions"]["code"], "ALREADY_EXISTS");
}

#[tokio::test]
async fn queries_work_over_both_streaming_transports() {
    let server = Server::start(Catalog::Sqlite).await;
    let expected = vec![json!({ "subject": "admin" })];
    assert_eq!(server.subscribe("{ viewer { subject } }", json!({})).await.collect().await, expected);
    assert_eq!(server.subscribe_over_sse("{ viewer { subject } }", json!({})).await.collect().await, expected);

    let missing = r#"subscription { runProgress(id: "7") { id } }"#;
    for mut events in [server.subscribe(missing, json!({})).await, server.subscribe_over_sse(missing, json!({})).await]
    {
        assert_eq!(events.next_response().await.unwrap()["errors"][0]["extensions"]["code"], "NOT_FOUND");
        assert_eq!(events.next_response().await, None);
    }
    server.expect_error("BAD_USER_INPUT", missing, json!({})).await;
}

#[tokio::test]
async fn only_named_origins_are_allowed() {
    let server =
        ServerBuilder::new(Catalog::Sqlite).await.args(["--allow-origin", "http://app.test:5173/"]).start().await;
    for (origin, allowed) in [("http://app.test:5173", true), ("http://other.test", false)] {
        let preflight = server.build_request(Method::OPTIONS, "/graphql").header("origin", origin);
        let response = preflight.header("access-control-request-method", "POST").send().await.unwrap();
        assert_eq!(response.headers().contains_key("access-control-allow-origin"), allowed);

        let handshake = [
            ("origin", origin),
            ("connection", "upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
            ("sec-websocket-protocol", "graphql-transport-ws"),
        ];
        let upgrade = handshake.iter().fold(server.build_request(Method::GET, "/graphql"), |request, (name, value)| {
            request.header(*name, *value)
        });
        assert_eq!(upgrade.send().await.unwrap().status(), if allowed { 101 } else { 403 });
    }
}

#[tokio::test]
async fn requests_are_counted_and_logged_under_their_id() {
    let server = ServerBuilder::new(Catalog::Sqlite).await.args(["--log", "ferryline=debug"]).start().await;
    let request = server.build_request(Method::GET, "/readyz").header("x-request-id", "from-the-proxy");
    let response = request.send().await.unwrap();
    assert_eq!(
        (response.status().as_u16(), response.headers()["x-request-id"].to_str().unwrap()),
        (200, "from-the-proxy")
    );
    assert!(
        server
            .read_log_entries()
            .iter()
            .any(|line| line["span"]["request_id"] == "from-the-proxy" && line["route"] == "/readyz")
    );
    assert_eq!(server.get_metric("ferryline_http_request_seconds_count").await, 1.0);
}
