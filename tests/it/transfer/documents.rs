use super::*;

const IMPORT: &str = "mutation($document: String!) { importTransfers(document: $document) { code version } }";

on_both_catalogs!(a_round_trip_loses_nothing, an_import_keeps_what_it_leaves_out);

async fn export_transfers(server: &Client, arguments: &str) -> String {
    server.execute(&format!("{{ exportTransfers({arguments}) }}"), json!({})).await.as_str().unwrap().into()
}

async fn import_transfers(server: &Client, document: impl ToString) -> Value {
    server.execute(IMPORT, json!({ "document": document.to_string() })).await
}

async fn export_without_ids(server: &Client) -> Value {
    let mut rows: Value = serde_json::from_str(&export_transfers(server, "flatten: true").await).unwrap();
    rows.as_array_mut().unwrap().iter_mut().for_each(|row| row["id"] = Value::Null);
    rows
}

async fn a_round_trip_loses_nothing(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let fields = json!({
        "description": "=SUM(A1), \"quoted\";\nsecond line", "status": "LIVE", "group": "'=x", "source": "", "sourceTable": "007",
        "move": true, "enabled": false, "scatterExpression": "-row.a",
        "fieldMappings": [{ "destination": "a", "lookup": { "table": "t", "keyField": "k", "resultField": "r" }, "comments": ["c"] }],
        "sourceFilters": [{ "anyOf": [{ "field": "f", "operator": "EQ", "value": { "KeepCase": 1 } }] }],
        "actionTable": { "table": "log", "counterField": "n", "actionField": "what" },
        "triggers": [{ "at": "SOURCE_BEFORE", "procedure": "p" }],
        "scheduler": { "frequency": { "count": 2, "unit": "DAYS" }, "timeZone": "Europe/Berlin" },
    });
    create_transfer(&server, merge_fields(build_tree("A"), fields)).await;
    server.execute(r#"mutation { commentOnTransfer(code: "A_NOTES", comment: "why") { id } }"#, json!({})).await;
    let original = export_without_ids(&server).await;
    assert_eq!((&original[0]["status"], original[0].get("maintransfercode")), (&json!("Live"), None));
    let notes = ["type", "transfer_type", "maintransfercode", "parent_code"].map(|key| original[2][key].clone());
    assert_eq!(json!(notes), json!([3, "Gather-transfer", "A", "A_LINES"]));
    assert!(export_transfers(&server, "format: CSV").await.contains("\"'=SUM(A1)"));

    for form in ["flatten: false", "flatten: true", "format: CSV"] {
        let document = export_transfers(&server, form).await;
        assert_eq!(import_transfers(&server, &document).await[0]["version"], 1, "{form}");
        assert_eq!(export_without_ids(&server).await, original, "{form}");
        server.execute(r#"mutation { deleteTransfer(code: "A") }"#, json!({})).await;
        import_transfers(&server, &document).await;
        assert_eq!(export_without_ids(&server).await, original, "{form}");
    }
}

async fn an_import_keeps_what_it_leaves_out(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_transfer(&server, merge_fields(build_tree("A"), json!({ "group": "kept", "source": "cleared" }))).await;
    let document = json!([
        { "Code": "NEW", "DESCRIPTION": "n", "Transfer_Type": "Scatter-transfer", "MainTransferCode": "MAIN", "delete_all": null },
        { "id": 99, "code": "MAIN", "description": "m", "status": "testing", "type": 0, "subtransfers": null },
        { "code": "A", "source": null, "sourceTable": "t" },
        { "code": "A_NOTES", "maintransfercode": "A", "all_fields": true },
    ]);
    assert_eq!(pluck(&import_transfers(&server, document).await, "/version"), json!([1, 1, 2, 2]));
    let a = read_transfer(&server, "A", "description group source sourceTable subTransfers { gathers { allFields } }")
        .await;
    let expected = json!({
        "description": "About A", "group": "kept", "source": null, "sourceTable": "t", "subTransfers": [{ "gathers": [{ "allFields": true }] }],
    });
    assert_eq!(a, expected);
    assert_eq!(
        read_transfer(&server, "MAIN", "status scatters { code }").await,
        json!({ "status": "TESTING", "scatters": [{ "code": "NEW" }] })
    );
}

#[tokio::test]
async fn an_invalid_document_stores_nothing() {
    let server = Server::start(Catalog::Sqlite).await;
    for (document, fields) in [
        (
            json!([build_transfer("OK"), { "code": "B", "description": "b", "status": "Nope" }, { "code": "C", "colour": 1 }]),
            json!(["[1].status", "[2].colour"]),
        ),
        (json!([build_transfer("OK"), { "code": "B" }, build_transfer("ok")]), json!(["[2].code", "[1].description"])),
        (json!([build_transfer("OK"), merge_fields(build_transfer("B"), json!({ "type": 1 }))]), json!(["[1]"])),
        (
            json!([
                merge_fields(build_transfer("A"), json!({ "parent_code": "B" })),
                merge_fields(build_transfer("B"), json!({ "parent_code": "A" }))
            ]),
            json!(["[1]", "[0]"]),
        ),
    ] {
        let error = server.expect_error("BAD_USER_INPUT", IMPORT, json!({ "document": document.to_string() })).await;
        assert_eq!(pluck(&error["extensions"]["problems"], "/field"), fields);
    }
    for document in ["[{", "", "not a document"] {
        server.expect_error("BAD_USER_INPUT", IMPORT, json!({ "document": document })).await;
    }
    assert_eq!(list_flattened(&server, "code").await, json!([]));
}
