//! Every connection pages in both directions.

use std::collections::BTreeSet;

use crate::support::*;

on_both_catalogs!(every_connection_pages_both_ways);

const TABLE: &str = "describeIntegrationTables { PAGE }";

/// The type that has the connection, and then `parent`, `field`, `arguments` and `node_fields` of `Connection`. A new
/// connection fails the test until it is listed here.
const CONNECTIONS: [[&str; 5]; 14] = [
    ["Query", "PAGE", "transfers", "", "code"],
    ["Query", "PAGE", "flattenedTransfers", "", "code"],
    ["Query", "PAGE", "flattenedTransfers", r#"id: "transfer_1""#, "code"],
    ["Query", "PAGE", "runs", "", "id"],
    ["Query", "PAGE", "revisions", "", "id"],
    ["Query", "PAGE", "extractConfigurations", "", "id"],
    ["Transfer", r#"transfer(code: "ITEMS") { PAGE }"#, "runs", "", "id"],
    ["TransferGroup", "transferGroups { PAGE }", "runs", "", "id"],
    ["ExtractConfiguration", r#"extractConfiguration(name: "a") { PAGE }"#, "runs", "", "id"],
    ["Run", r#"transfer(code: "ITEMS") { lastRun { PAGE } }"#, "dataErrors", "", "row"],
    ["LinkStorage", r#"linkStorage(code: "ITEMS") { PAGE }"#, "links", "", "sourceKey"],
    ["IntegrationTable", TABLE, "records", "", "recordId"],
    // The database cannot filter by a field that is not declared.
    ["IntegrationTable", TABLE, "records", r#"filters: [{ field: "n", operator: GT, value: 2 }]"#, "recordId"],
    ["TestTable", "describeIntegrationTables { testTable { PAGE } }", "records", "", "recordId"],
];

async fn execute_run(server: &Client, field: &str) {
    let run = server.execute(&format!("mutation {{ {field} }}"), json!({})).await;
    let run = server.wait_for_run(run.pointer("/run/id").unwrap_or(&run["id"])).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run}");
}

async fn fill_transfer_lists(server: &Server) {
    let tables = "CREATE TABLE items (id INTEGER PRIMARY KEY, price DECIMAL(10,2));
        INSERT INTO items VALUES (1, 1), (2, 'a'), (3, 3), (4, 'b'), (5, 5), (6, 'c'), (7, 7), (8, 'd'), (9, 9);
        CREATE TABLE copies (key INTEGER PRIMARY KEY, price DECIMAL(10,2))";
    rusqlite::Connection::open(server.files_dir().join("shop.db")).unwrap().execute_batch(tables).unwrap();
    server.save_data_store(json!({ "name": "shop", "url": "sqlite:shop.db" })).await;
    let build_transfer = |code: &str| json!({ "code": code, "description": "d" });
    let tree = json!({
        "code": "tree", "description": "d", "scatters": [build_transfer("s")],
        "subTransfers": [{ "code": "z", "description": "d", "gathers": [build_transfer("g")] }, build_transfer("y")],
    });
    let items = json!({
        "code": "ITEMS", "description": "d", "source": "shop", "sourceTable": "items", "destination": "shop",
        "destinationTable": "copies", "group": "g", "autogenerateKey": true, "continueOnError": true,
        "fieldMappings": [{ "destination": "price", "source": "price" }],
    });
    for input in [tree, items, build_transfer("a"), build_transfer("U"), build_transfer("B")] {
        let create = "mutation($input: TransferInput!) { createTransfer(input: $input) { id } }";
        server.execute(create, json!({ "input": input })).await;
    }
    server.execute(r#"mutation { saveTransferGroup(input: { name: "g" }) { name } }"#, json!({})).await;
    for _ in 0..4 {
        execute_run(server, r#"runTransferGroup(group: "g") { id }"#).await;
    }
}

async fn fill_record_and_extract_lists(server: &Server) {
    let create_table = r#"mutation { createIntegrationTable(input: { name: "t", transformSteps: [
        { transformStepMethod: JSON_TO_TABLE_FIELDS, mapOfPropertiesToFields: [{ recordPath: "source_payload.n", fieldName: "n" }] }
    ] }) { id } }"#;
    server.execute(create_table, json!({})).await;
    let records = json!([3, 1, 4, 1, 5, 9, 2, 6].map(|n| json!({ "n": n })));
    assert_eq!(server.upload_records("t", "application/json", records.to_string()).await.0, 200);
    let test = r#"testIntegrationTableTransformSteps(tableName: "t", testTransformScope: ALL_RECORDS) { run { id } }"#;
    execute_run(server, test).await;

    for name in ["C", "a", "B", "d"] {
        let create = r#"mutation($name: String!) { createExtractConfiguration(input: {
            extractConfigurationName: $name, startDate: "2026-01-01T00:00:00Z", extractType: CSV, uploadSpace: DOWNLOAD
            query: { entity: "t", fields: ["id"] }
        }) { id } }"#;
        server.execute(create, json!({ "name": name })).await;
    }
    // A draft has the same name as its submitted configuration, so only the id orders the two.
    let save_draft =
        r#"mutation { updateExtractConfiguration(name: "B", input: { status: DRAFT, description: "d" }) { id } }"#;
    server.execute(save_draft, json!({})).await;
    for _ in 0..4 {
        execute_run(server, r#"runExtract(name: "a") { id }"#).await;
    }
}

/// Returns `Type.field` for each field whose type is a connection.
async fn list_connection_fields(server: &Client) -> BTreeSet<String> {
    let query = "{ __schema { types { name fields { name type { name ofType { name } } } } } }";
    let schema = server.execute(query, json!({})).await;
    let mut names = BTreeSet::new();
    for parent in schema["types"].as_array().unwrap() {
        for field in parent["fields"].as_array().into_iter().flatten() {
            let type_name = field["type"]["name"].as_str().or(field["type"]["ofType"]["name"].as_str());
            if type_name.is_some_and(|name| name.ends_with("Connection")) {
                names.insert(format!("{}.{}", parent["name"].as_str().unwrap(), field["name"].as_str().unwrap()));
            }
        }
    }
    names
}

async fn every_connection_pages_both_ways(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let listed_fields = CONNECTIONS.map(|[type_name, _, field, ..]| format!("{type_name}.{field}"));
    assert_eq!(list_connection_fields(&server).await, BTreeSet::from(listed_fields));
    fill_transfer_lists(&server).await;
    fill_record_and_extract_lists(&server).await;

    for [_, parent, field, arguments, node_fields] in CONNECTIONS {
        let connection = Connection { parent, field, arguments, node_fields };
        connection.assert_pages_both_ways(&server).await;
        for (variables, expected_field, expected_text) in [
            (json!({ "first": 1, "last": 1 }), "last", "`first` and `last` cannot be combined"),
            (json!({ "last": -1 }), "last", "not -1"),
            (json!({ "before": "page 2" }), "before", "not a cursor of this list"),
        ] {
            let error = server.expect_error("BAD_USER_INPUT", &connection.build_query(), variables).await;
            assert_eq!(error["extensions"]["problems"][0]["field"], expected_field, "{connection:?}");
            assert!(error["message"].as_str().unwrap().contains(expected_text), "{connection:?}: {error}");
        }
    }
}
