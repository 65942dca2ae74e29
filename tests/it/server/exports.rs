use super::*;

const EXPORTS: [&str; 3] =
    ["{ exportTransfers }", "{ exportTransfers(flatten: true) }", "{ exportTransfers(format: CSV) }"];

#[tokio::test]
async fn an_export_omits_defaults_and_its_import_undoes_an_edit() {
    let server = Server::start(Catalog::Sqlite).await;
    let mappings = json!([{ "destination": "a", "source": "b" }]);
    create_transfer(&server, json!({ "code": "A", "description": "d", "fieldMappings": mappings })).await;
    let get_exported =
        async || serde_json::from_str::<Value>(server.execute(EXPORTS[0], json!({})).await.as_str().unwrap()).unwrap();
    let expected = json!([{ "id": 1, "code": "A", "description": "d", "type": 0, "reset_omitted": true, "field_mappings": mappings }]);
    assert_eq!(get_exported().await, expected);

    let edit =
        json!({ "code": "A", "input": { "delete": true, "enabled": false, "group": "g", "maxDeletePercent": 9 } });
    for export in EXPORTS {
        let document = server.execute(export, json!({})).await;
        server.execute(UPDATE_TRANSFER, edit.clone()).await;
        server.execute(IMPORT, json!({ "document": document })).await;
        assert_eq!(get_exported().await, expected, "{export}");
    }
    let definitions: Value = serde_json::from_slice(&server.run_cli(&["export"]).stdout).unwrap();
    assert_eq!(definitions["transfers"][0].as_object().unwrap().len(), 3, "{definitions}");
    server.execute(UPDATE_TRANSFER, edit).await;
    server.execute(APPLY, json!({ "definitions": definitions })).await;
    assert_eq!(get_exported().await, expected);
}

#[tokio::test]
async fn an_export_of_30000_transfers_imports() {
    let server = Server::start(Catalog::Sqlite).await;
    let rows: String = (0..30_000).map(|index| format!("T{index},d\n")).collect();
    server.execute(IMPORT, json!({ "document": format!("code,description\n{rows}") })).await;
    let document = server.execute(EXPORTS[0], json!({})).await;
    assert!(document.as_str().unwrap().len() < 4 << 20);

    let other = Server::start(Catalog::Sqlite).await;
    assert_eq!(other.execute(IMPORT, json!({ "document": document })).await.as_array().unwrap().len(), 30_000);
    assert_memory_is_bounded(&server);
    assert_memory_is_bounded(&other);
}

#[tokio::test]
async fn a_16_megabyte_import_succeeds_and_a_denser_one_is_rejected() {
    let server = Server::start(Catalog::Sqlite).await;
    let entry = |index| json!({ "code": format!("T{index}"), "description": "d".repeat(7_900) });
    let document = Value::from_iter((0..2_000).map(entry)).to_string();
    assert_eq!(server.execute(IMPORT, json!({ "document": document })).await.as_array().unwrap().len(), 2_000);
    for document in [format!("[{}{{}}]", "{},".repeat(200_000)), format!("[{{\"code\":[{}0]}}]", "0,".repeat(600_000))]
    {
        server.expect_error("LIMIT_EXCEEDED", IMPORT, json!({ "document": document })).await;
    }
    assert_memory_is_bounded(&server);
}

#[tokio::test]
async fn a_document_with_more_values_than_variables_may_hold_is_applied() {
    let server = Server::start(Catalog::Sqlite).await;
    // With explicit defaults, each mapping counts as six values.
    let mappings = vec![json!({ "destination": "a", "source": "b", "onInsertOnly": false, "comments": [] }); 100];
    let build_tree = |index| json!({ "code": format!("T{index}"), "description": "d", "fieldMappings": mappings });
    server.execute(APPLY, json!({ "definitions": { "transfers": Value::from_iter((0..900).map(build_tree)) } })).await;
    assert_memory_is_bounded(&server);
    let exported = server.execute("{ exportDefinitions }", json!({})).await;
    assert_eq!(exported["transfers"].as_array().unwrap().len(), 900);
    assert_eq!(exported["transfers"][0]["fieldMappings"][0], json!({ "destination": "a", "source": "b" }));
}

#[tokio::test]
async fn apply_rejects_unknown_and_invalid_fields_of_transfers() {
    let server = Server::start(Catalog::Sqlite).await;
    let transfers = json!([
        { "code": "A", "description": "d", "sourceFilter": [] },
        { "code": "B", "description": "d", "gathers": [{ "code": "C", "description": "d", "fieldMappings": { "destination": "a", "typo": 1 } }] },
        { "code": "D" },
        { "code": "E", "description": "d", "status": "NOPE" },
        { "code": "F", "description": "d", "group": null, "sourceFilters": [{ "field": "f", "operator": "EQ", "value": { "any": 1.50 } }] },
        null,
    ]);
    let error =
        server.expect_error("BAD_USER_INPUT", APPLY, json!({ "definitions": { "transfers": transfers } })).await;
    let expected = [
        "transfers[0].sourceFilter",
        "transfers[1].gathers[0].fieldMappings.typo",
        "transfers[2]",
        "transfers[3]",
        "transfers[5]",
    ];
    assert_eq!(pluck(&error["extensions"]["problems"], "/field"), json!(expected));
}
