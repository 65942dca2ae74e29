use std::time::{Duration, Instant};

use futures::future::join_all;
use reqwest::Method;

use super::*;

const INSERT: &str =
    r#"mutation($records: [RecordInput!]!) { insertRecords(tableName: "t", records: $records) { ids } }"#;

fn repeat_with_aliases(field: &str, count: usize) -> String {
    (0..count).map(|index| format!("a{index}: {field} ")).collect()
}

/// `variables` is JSON text, so that the test need not build a large value.
async fn post_text(server: &Server, query: &str, variables: &str) -> Value {
    let body = format!(r#"{{"query": {}, "variables": {variables}}}"#, json!(query));
    let request = server.build_request(Method::POST, "/graphql").header("content-type", "application/json").body(body);
    request.send().await.unwrap().json().await.unwrap()
}

async fn assert_exceeds_limit(server: &Server, query: &str, variables: &str, limit: &str) {
    let error = post_text(server, query, variables).await["errors"][0].take();
    assert_eq!(error["extensions"]["code"], "LIMIT_EXCEEDED", "{}: {error}", &query[..query.len().min(80)]);
    assert!(error["message"].as_str().unwrap().contains(limit), "{error}");
}

#[tokio::test]
async fn aliases_of_large_values_are_rejected_in_concurrent_requests() {
    let (server, megabyte) = (Server::start(Catalog::Sqlite).await, "x".repeat(1 << 20));
    create_table(&server, json!({ "name": "t" })).await;
    server.execute(INSERT, json!({ "records": [{ "sourcePayload": megabyte }] })).await;
    let mappings = json!([{ "destination": "a", "expression": megabyte }]);
    create_transfer(&server, json!({ "code": "A", "description": megabyte, "fieldMappings": mappings })).await;
    let save_package = r#"mutation($code: String!) { saveCodePackage(name: "p", code: $code) { name } }"#;
    server.execute(save_package, json!({ "code": format!("//{megabyte}") })).await;

    let in_table = |selection: String| format!("{{ describeIntegrationTables {{ {selection} }} }}");
    let in_transfer = |selection: String| format!(r#"{{ transfer(code: "A") {{ {selection} }} }}"#);
    let queries = [
        in_table(format!("records {{ nodes {{ {} }} }}", repeat_with_aliases("sourcePayload", 3000))),
        in_table(format!("records {{ nodes {{ {} }} }}", "sourcePayloadText ".repeat(3000))),
        in_table(repeat_with_aliases("records { nodes { sourcePayload } }", 3000)),
        in_transfer(repeat_with_aliases("description", 3000)),
        in_transfer(format!("fieldMappings {{ {} }}", repeat_with_aliases("expression", 3000))),
        format!("{{ {} }}", repeat_with_aliases(r#"codePackage(name: "p") { code }"#, 3000)),
    ];
    join_all(queries.iter().map(|query| assert_exceeds_limit(&server, query, "null", "96 MiB"))).await;

    assert_exceeds_limit(&server, &in_table(repeat_with_aliases("recordCount", 4001)), "null", "4000 fields").await;

    // A cycle repeats a value without any alias.
    let children: Vec<_> =
        (0..300).map(|index| json!({ "code": format!("C{index}"), "description": "d", "parent_code": "A" })).collect();
    server.execute(IMPORT, json!({ "document": json!(children).to_string() })).await;
    let cycle = in_transfer("subTransfers { parent { description } }".into());
    join_all((0..3).map(|_| assert_exceeds_limit(&server, &cycle, "null", "96 MiB"))).await;
    assert_memory_is_bounded(&server);
}

#[tokio::test]
async fn pending_field_futures_count_against_the_memory_limit() {
    let server = Server::start(Catalog::Sqlite).await;
    create_table(&server, json!({ "name": "t" })).await;
    let query = format!(
        "query($names: [String!]) {{ describeIntegrationTables(names: $names) {{ {} }} }}",
        repeat_with_aliases("records { totalCount }", 500)
    );
    assert_exceeds_limit(&server, &query, &json!({ "names": vec!["t"; 100] }).to_string(), "96 MiB").await;
    assert_memory_is_bounded(&server);
}

#[tokio::test]
async fn large_queries_and_variables_are_rejected_in_concurrent_requests() {
    let server = Server::start(Catalog::Sqlite).await;
    let search = r#"transfers(search: $text) { totalCount }"#;
    let requests = [
        (format!("{{ {} }}", "a ".repeat(2 << 20)), "null".into(), "100000 tokens"),
        (
            format!("{{ transfers(search: [{}]) {{ totalCount }} }}", "1,".repeat(2 << 20)),
            "null".into(),
            "100000 tokens",
        ),
        ("{ __typename }".into(), format!(r#"{{"unused": [{}0]}}"#, "0,".repeat(8_000_000)), "500000 JSON values"),
        (INSERT.into(), format!(r#"{{"records": [{}{{}}]}}"#, "{},".repeat(1_000_000)), "500000 JSON values"),
        (
            format!("query($text: String) {{ {} }}", repeat_with_aliases(search, 1000)),
            json!({ "text": "x".repeat(1 << 20) }).to_string(),
            "32 MiB",
        ),
    ];
    join_all(requests.iter().map(|(query, variables, limit)| assert_exceeds_limit(&server, query, variables, limit)))
        .await;

    // These are just below the limit, so they are processed one after another.
    let filter = "mutation($value: JSON) { setTransferCursor(code: \"missing\", value: $value) { id } }";
    let variables = format!(r#"{{"value": [{}0]}}"#, r#"{"a":{"b":0}},"#.repeat(99_000));
    for response in join_all((0..3).map(|_| post_text(&server, filter, &variables))).await {
        assert_eq!(response["errors"][0]["extensions"]["code"], "NOT_FOUND");
    }
    assert_memory_is_bounded(&server);
}

#[tokio::test]
async fn records_of_four_mebibytes_are_inserted_and_read() {
    let server = Server::start(Catalog::Sqlite).await;
    create_table(&server, json!({ "name": "t" })).await;
    let dense = format!("[{}0]", "0,".repeat((2 << 20) - 100));
    let insert_one =
        r#"mutation($payload: JSON) { insertRecords(tableName: "t", records: [{sourcePayload: $payload}]) { ids } }"#;
    let response = post_text(&server, insert_one, &format!(r#"{{"payload": {dense}}}"#)).await;
    assert_eq!(response["data"]["insertRecords"]["ids"], json!([1]), "{response}");
    let text = json!("x".repeat((4 << 20) - 100));
    let over_websocket = server.subscribe(INSERT, json!({ "records": [{ "sourcePayload": text }] })).await;
    assert_eq!(over_websocket.collect().await, [json!({ "ids": [2] })]);
    let spaced = r#"{"records": {"sourcePayload": { "a b" : [ 1.50, "\u00e9\n" ] }}}"#;
    assert_eq!(post_text(&server, INSERT, spaced).await.get("errors"), None);

    let read = "{ describeIntegrationTables { records { nodes { sourcePayloadText } } } }";
    let expected = json!([dense, text.to_string(), r#"{"a b":[1.50,"é\n"]}"#]);
    for tables in [server.execute(read, json!({})).await, server.subscribe(read, json!({})).await.next().await.unwrap()]
    {
        assert!(pluck(&tables[0]["records"]["nodes"], "/sourcePayloadText") == expected);
    }
    assert_memory_is_bounded(&server);
}

#[tokio::test]
async fn a_large_json_field_is_read_as_text() {
    let server = Server::start(Catalog::Sqlite).await;
    let step = json!({
        "transformStepMethod": "JSON_TO_TABLE_FIELDS",
        "mapOfPropertiesToFields": [{ "recordPath": "source_payload.items", "fieldName": "items" }],
    });
    create_table(
        &server,
        json!({ "name": "t", "fields": [{ "name": "items", "type": "JSON" }], "transformSteps": [step] }),
    )
    .await;
    let line = format!("{{\"items\":[{}0]}}\n", "0,".repeat(250_000));
    let uploaded = server.upload_records("t", "application/x-ndjson", line.repeat(16)).await;
    assert_eq!(uploaded, (200, json!({ "inserted": 16, "errorCount": 0 })));
    let read = json!({ "query": "{ describeIntegrationTables { records { nodes { fields } } } }" });
    let text = server.build_request(Method::POST, "/graphql").json(&read).send().await.unwrap().text().await.unwrap();
    assert_eq!(text.matches(line.trim_end()).count(), 16);
    assert_memory_is_bounded(&server);
}

#[tokio::test]
async fn others_are_served_while_next_runs_are_computed() {
    let server = ServerBuilder::new(Catalog::Sqlite).await.env("TOKIO_WORKER_THREADS", "1").start().await;
    create_transfer(&server, build_transfer("A", json!({ "status": "LIVE", "scheduler": { "cron": "0 0 1 1 *" } })))
        .await;
    let heavy = format!(r#"{{ transfer(code: "A") {{ {} }} }}"#, repeat_with_aliases("nextRuns(count: 1000)", 300));
    let serve_others = async {
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let started_at = Instant::now();
            assert_eq!(server.build_request(Method::GET, "/healthz").send().await.unwrap().status(), 200);
            let light = server.execute(r#"{ transfer(code: "A") { nextRuns(count: 2) } }"#, json!({})).await;
            assert_eq!(light["nextRuns"].as_array().unwrap().len(), 2);
            assert!(started_at.elapsed() < Duration::from_secs(5), "{:?}", started_at.elapsed());
        }
    };
    tokio::select! {
        response = server.execute_raw(&heavy, json!({})) => panic!("the heavy query ended first: {:?}", response.get("errors")),
        () = serve_others => {}
    }
}

#[tokio::test]
async fn a_mutation_whose_result_is_too_large_says_that_it_was_applied() {
    let server = Server::start(Catalog::Sqlite).await;
    let selection = repeat_with_aliases("description", 200);
    let create = format!("mutation($input: TransferInput!) {{ createTransfer(input: $input) {{ {selection} }} }}");
    let response =
        server.execute_raw(&create, json!({ "input": { "code": "A", "description": "x".repeat(1 << 20) } })).await;
    let error = &response["errors"][0];
    assert_eq!((response.get("data"), &error["extensions"]["code"]), (Some(&Value::Null), &json!("LIMIT_EXCEEDED")));
    assert!(error["message"].as_str().unwrap().contains("was applied"), "{error}");
    server.execute(r#"{ transfer(code: "A") { id } }"#, json!({})).await;
}
