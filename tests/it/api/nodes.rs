//! Ids are unique across types, and `node` finds every object under the rules of its own look-up.

use std::collections::BTreeSet;

use crate::support::*;

const NODE: &str = "query($id: ID!) { node(id: $id) { __typename id ... on Node { again: id } } }";
const CREATE_OBJECTS: &str = r#"mutation {
    DataStore: saveDataStore(input: { name: "shop", url: "sqlite:shop.db" }) { id }
    Transfer: createTransfer(input: { code: "A", description: "d" }) { id }
    Comment: commentOnTransfer(code: "A", comment: "c") { id }
    IntegrationTable: createIntegrationTable(input: { name: "t" }) { id }
    IngestEndpoint: createIngestEndpoint(tableName: "t") { id }
    ExtractConfiguration: createExtractConfiguration(input: {
        extractConfigurationName: "e", startDate: "2026-01-01T00:00:00Z", extractType: CSV, uploadSpace: DOWNLOAD
        query: { entity: "t", fields: ["id"] }
    }) { id }
    Run: runExtract(name: "e") { id }
}"#;

/// Each type, the id of the object that `CREATE_OBJECTS` creates, and a scope that can read it.
const NODES: [(&str, &str, &str); 8] = [
    ("Comment", "comment_1", "transfers_read"),
    ("DataStore", "data_store_1", "transfers_read"),
    ("ExtractConfiguration", "extract_configuration_1", "extracts_read"),
    ("IngestEndpoint", "ingest_endpoint_1", "tables_read"),
    ("IntegrationTable", "integration_table_1", "tables_read"),
    // The creation of the transfer.
    ("Revision", "revision_2", "transfers_read"),
    ("Run", "run_1", "extracts_read"),
    ("Transfer", "transfer_1", "transfers_read"),
];

async fn assert_types_with_ids_are_nodes(server: &Client) {
    let schema =
        server.execute("{ __schema { types { kind name fields { name } interfaces { name } } } }", json!({})).await;
    let mut type_names = BTreeSet::new();
    for item in schema["types"].as_array().unwrap().iter().filter(|item| item["kind"] == "OBJECT") {
        if item["fields"].as_array().unwrap().contains(&json!({ "name": "id" })) {
            assert_eq!(item["interfaces"], json!([{ "name": "Node" }]), "{}", item["name"]);
            type_names.insert(item["name"].as_str().unwrap());
        }
    }
    assert_eq!(type_names, BTreeSet::from(NODES.map(|(type_name, ..)| type_name)));
}

async fn assert_drafts_are_private(server: &Server) {
    let owner = server.create_client("owner", &["extracts_write", "tables_read", "data_structure_read"]);
    let save =
        r#"mutation { updateExtractConfiguration(name: "e", input: { status: DRAFT, description: "d" }) { id } }"#;
    let draft = owner.execute(save, json!({})).await;
    let dry_run = owner.execute("mutation($id: ID) { runExtract(id: $id, dryRun: true) { id } }", draft.clone()).await;
    for id in [draft, dry_run] {
        assert_eq!(owner.execute(NODE, id.clone()).await["id"], id["id"]);
        server.expect_error("NOT_FOUND", NODE, id).await;
    }
}

async fn assert_wrong_ids_are_explained(server: &Client) {
    let transfer = "query($id: ID) { transfer(id: $id) { id } }";
    for id in [json!("transfer_1"), json!("1"), json!(1)] {
        assert_eq!(server.execute(transfer, json!({ "id": id })).await["id"], "transfer_1");
    }
    for (query, id, code, expected_text) in [
        (
            transfer,
            "run_1",
            "BAD_USER_INPUT",
            "\"run_1\" has the type run, but the argument requires the type transfer",
        ),
        (transfer, "A", "NOT_FOUND", "An id has the form \"transfer_38\""),
        (NODE, "1", "BAD_USER_INPUT", "\"1\" is not a type followed by a number"),
        (NODE, "table_1", "BAD_USER_INPUT", "\"table_1\" is not a type followed by a number"),
    ] {
        let error = server.expect_error(code, query, json!({ "id": id })).await;
        assert!(error["message"].as_str().unwrap().contains(expected_text), "{error}");
    }
}

#[tokio::test]
async fn node_finds_every_object_under_its_own_scope() {
    let server = Server::start(Catalog::Sqlite).await;
    assert_types_with_ids_are_nodes(&server).await;
    let created = server.execute_raw(CREATE_OBJECTS, json!({})).await;
    assert!(created["errors"].is_null(), "{created:#}");
    server.wait_for_run(&created["data"]["Run"]["id"]).await;

    // An extract whose query names an entity also requires `data_structure_read`.
    let scope_sets: [&[&str]; 3] = [&["transfers_read"], &["extracts_read", "data_structure_read"], &["tables_read"]];
    let readers = scope_sets.map(|scopes| (scopes[0], server.create_client(scopes[0], scopes)));
    for (type_name, id, read_scope) in NODES {
        for (scope, reader) in &readers {
            // Extracts refer to data stores too.
            if *scope == read_scope || (type_name, *scope) == ("DataStore", "extracts_read") {
                let node = reader.execute(NODE, json!({ "id": id })).await;
                assert_eq!(node, json!({ "__typename": type_name, "id": id, "again": id }));
            } else {
                let response = reader.execute_raw(NODE, json!({ "id": id })).await;
                assert_eq!(response["data"], json!({ "node": null }), "{id} with {scope}");
                assert_eq!(response["errors"][0]["extensions"]["code"], "FORBIDDEN", "{id} with {scope}");
            }
        }
        server.expect_error("NOT_FOUND", NODE, json!({ "id": format!("{id}000") })).await;
    }
    // The built-in data stores have negative numbers.
    for store in server.execute("{ dataStores { id name } }", json!({})).await.as_array().unwrap() {
        let query = "query($id: ID!) { node(id: $id) { ... on DataStore { id name } ... on Transfer { code } } }";
        assert_eq!(server.execute(query, json!({ "id": store["id"] })).await, *store);
    }
    assert_drafts_are_private(&server).await;
    assert_wrong_ids_are_explained(&server).await;
}
