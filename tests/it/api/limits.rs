//! Tests each limit just below and far above its value. The client's timeout bounds the time, and `assert_healthy`
//! the memory. The limits of scripts are tested in `script::limits`.

use reqwest::Method;

use crate::support::*;

const CREATE: &str = "mutation($input: TransferInput!) { createTransfer(input: $input) { id } }";
const MAX_MEMORY_MEGABYTES: u64 = 300;

async fn assert_exceeds_limit(server: &Server, query: &str, variables: Value, limit: &str) {
    let error = server.expect_error("LIMIT_EXCEEDED", query, variables).await;
    assert!(error["message"].as_str().unwrap().contains(limit), "{error}");
    assert_healthy(server).await;
}

async fn assert_healthy(server: &Server) {
    server.execute("{ __typename }", json!({})).await;
    assert!(server.get_peak_memory_megabytes() < MAX_MEMORY_MEGABYTES, "{} MB", server.get_peak_memory_megabytes());
}

#[tokio::test]
async fn record_size_and_depth_are_limited() {
    let server = Server::start(Catalog::Sqlite).await;
    let create = r#"mutation { createIntegrationTable(input: {name: "t", transformSteps: [
        {transformStepMethod: JAVASCRIPT, code: "record.length = JSON.stringify(record.source_payload).length"}
    ]}) { id } }"#;
    server.execute(create, json!({})).await;
    let (text, nest) = (|bytes| format!("\"{}\"", "x".repeat(bytes)), |depth| "[".repeat(depth) + &"]".repeat(depth));
    for below in [text((4 << 20) - 100), nest(100)] {
        assert_eq!(
            server.upload_records("t", "application/x-ndjson", below).await,
            (200, json!({ "inserted": 1, "errorCount": 0 }))
        );
    }
    for above in [text(24 << 20), nest(101), nest(1_000_000)] {
        assert_eq!(server.upload_records("t", "application/x-ndjson", above).await.0, 413);
    }
    assert_healthy(&server).await;
}

#[tokio::test]
async fn deep_brackets_do_not_reach_the_parser() {
    let server = Server::start(Catalog::Sqlite).await;
    for (open, close) in [("[", "]"), ("{a:", "}")] {
        let query = format!("{{ transfers(search: {}1{}) {{ totalCount }} }}", open.repeat(3000), close.repeat(3000));
        assert_exceeds_limit(&server, &query, json!({}), "128").await;
        let mut socket = server.subscribe(&query, json!({})).await;
        assert_eq!(socket.next_response().await.unwrap()["errors"][0]["extensions"]["code"], "LIMIT_EXCEEDED");
    }
    let brackets = "[".repeat(500);
    let as_text = format!(
        "{{ a: transfers(search: \"\\\"{brackets}\") {{ totalCount }} # {brackets}\n b: transfers(search: \"\"\"\\\"\"\"{brackets}\"\"\") {{ totalCount }} }}"
    );
    server.execute(&as_text, json!({})).await;

    // The parser takes these quotes for an empty string and "a".
    let unclosed = format!("{{ transfers(search: [\"\"\"a\" {brackets}) {{ totalCount }} }}");
    let error = server.expect_error("BAD_USER_INPUT", &unclosed, json!({})).await;
    assert!(error["message"].as_str().unwrap().contains("never closed"), "{error}");

    let deep_variable =
        format!(r#"{{"query": "{{ __typename }}", "variables": {{"a": {}{}}}}}"#, "[".repeat(3000), "]".repeat(3000));
    let response =
        server.build_request(Method::POST, "/graphql").header("content-type", "application/json").body(deep_variable);
    assert_eq!(
        response.send().await.unwrap().json::<Value>().await.unwrap()["errors"][0]["extensions"]["code"],
        "LIMIT_EXCEEDED"
    );
}

#[tokio::test]
async fn fragments_are_measured_as_they_would_expand() {
    let server = Server::start(Catalog::Sqlite).await;
    let build_chain = |fragment_count: usize, spread_count: usize, start: &str| {
        let build_fragment =
            |index| format!("fragment f{index} on Query {{ {} }}", format!("...f{} ", index + 1).repeat(spread_count));
        format!(
            "{{ {start} }} {} fragment f{fragment_count} on Query {{ __typename }}",
            (0..fragment_count).map(build_fragment).collect::<String>()
        )
    };
    server.execute(&build_chain(8, 2, "...f0"), json!({})).await;
    assert_exceeds_limit(&server, &build_chain(60, 2, "...f0"), json!({}), "10000 fields").await;
    assert_exceeds_limit(&server, &build_chain(60, 2, "__typename"), json!({}), "10000 fields").await;
    assert_exceeds_limit(&server, &build_chain(5000, 1, "...f0"), json!({}), "128").await;
}

#[tokio::test]
async fn query_depth_and_tree_depth_are_limited() {
    let server = Server::start(Catalog::Sqlite).await;
    let tree = |prefix: &str, depth: usize| {
        (0..depth).rev().fold(Value::Null, |child, level| {
            json!({ "code": format!("{prefix}{level}"), "description": "d", "subTransfers": child.is_object().then_some([child.clone()]) })
        })
    };
    server.execute(CREATE, json!({ "input": tree("A", 16) })).await;
    assert_exceeds_limit(&server, CREATE, json!({ "input": tree("B", 17) }), "16").await;
    let create_below_leaf =
        r#"mutation { createTransfer(input: {code: "C", description: "c"}, parentCode: "A15") { id } }"#;
    assert_exceeds_limit(&server, create_below_leaf, json!({}), "16").await;

    let query = |depth: usize| {
        let levels = (2..depth).map(|level| if level % 2 == 0 { "subTransfers { " } else { "parent { " });
        format!(r#"{{ transfer(code: "A0") {{ {} code {} }}"#, levels.collect::<String>(), "} ".repeat(depth - 1))
    };
    server.execute(&query(40), json!({})).await;
    assert_exceeds_limit(&server, &query(41), json!({}), "40").await;
    assert_exceeds_limit(&server, &query(100), json!({}), "40").await;
}

#[tokio::test]
async fn a_cycle_through_parent_hits_the_response_limit() {
    let server = Server::start(Catalog::Sqlite).await;
    let children: Vec<_> = (0..700).map(|n| json!({ "code": format!("C{n}"), "description": "c" })).collect();
    server.execute(CREATE, json!({ "input": { "code": "A", "description": "a", "subTransfers": children } })).await;
    let build_cycle = |n: usize| {
        format!(r#"{{ transfer(code: "A") {{ {} id {} }} }}"#, "subTransfers { parent { ".repeat(n), "} } ".repeat(n))
    };
    server.execute(&build_cycle(1), json!({})).await;
    assert_exceeds_limit(&server, &build_cycle(15), json!({}), "500000 objects").await;
}

#[tokio::test]
async fn page_size_and_body_size_are_limited() {
    let server = Server::start(Catalog::Sqlite).await;
    server.execute("{ transfers(first: 1000) { totalCount } }", json!({})).await;
    assert_exceeds_limit(&server, "{ transfers(first: 1001) { totalCount } }", json!({}), "1000").await;
    server.expect_error("BAD_USER_INPUT", "{ transfers(first: -1) { totalCount } }", json!({})).await;
    server.expect_error("BAD_USER_INPUT", r#"{ transfers(after: "nonsense") { totalCount } }"#, json!({})).await;

    let body = |bytes: usize| {
        let request = r#"{"query": "{ __typename }"}"#;
        request.to_owned() + &" ".repeat(bytes - request.len())
    };
    let post = || server.build_request(Method::POST, "/graphql").header("content-type", "application/json");
    assert_eq!(post().body(body(16 << 20)).send().await.unwrap().status(), 200);
    let chunked = reqwest::Body::wrap_stream(futures::stream::iter([std::io::Result::Ok(body((16 << 20) + 1))]));
    for too_large in [body(24 << 20).into(), chunked] {
        let response = post().body(too_large).send().await.unwrap();
        assert_eq!(response.status(), 413);
        assert!(response.text().await.unwrap().contains("16 MiB"));
    }
    assert_healthy(&server).await;
}

#[tokio::test]
async fn standard_introspection_passes_and_circular_introspection_does_not() {
    let server = Server::start(Catalog::Sqlite).await;
    let schema = server.execute(&super::schema::build_introspection_query(), json!({})).await;
    assert!(schema["types"].as_array().unwrap().len() > 50);
    let circular_query = format!(
        "{{ __schema {{ types {{ {} name {} }} }} }}",
        "fields { type { ofType { ".repeat(10),
        "} } } ".repeat(10)
    );
    assert_exceeds_limit(&server, &circular_query, json!({}), "Introspection").await;
}
