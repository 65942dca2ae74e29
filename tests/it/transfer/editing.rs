use super::*;

const UPDATE: &str = "mutation($code: String!, $input: TransferPatch!, $version: Long) {
    updateTransfer(code: $code, input: $input, expectedVersion: $version) { code version group enabled linkStorage }
}";

on_both_catalogs!(
    a_tree_is_stored_atomically,
    a_patch_keeps_what_it_omits,
    one_of_many_racing_writers_wins,
    concurrent_writers_all_succeed,
    children_are_reparented_and_deleted_with_their_parent,
    a_copy_has_its_own_codes_and_link_storages,
);

async fn a_tree_is_stored_atomically(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    let value: Value = serde_json::from_str(r#"[0.1234567890123456789012, 9007199254740993, "x\u0000"]"#).unwrap();
    let filters = json!([{ "field": "a", "operator": "IN", "value": value }]);
    create_transfer(
        &server,
        merge_fields(
            build_tree("Größe"),
            json!({ "sourceFilters": filters, "fieldMappings": [{ "destination": "d", "comments": null }] }),
        ),
    )
    .await;
    server.restart().await;
    let fields = "status enabled add update delete move sourceFilters { field operator value } fieldMappings { onInsertOnly comments }";
    let expected = json!({
        "status": "IMPLEMENTING", "enabled": true, "add": true, "update": true, "delete": false, "move": false,
        "sourceFilters": filters, "fieldMappings": [{ "onInsertOnly": false, "comments": [] }],
    });
    assert_eq!(read_transfer(&server, "GRÖSSE", fields).await, expected);

    let duplicate = merge_fields(build_transfer("B"), json!({ "gathers": [build_transfer("größe_notes")] }));
    server.expect_error("ALREADY_EXISTS", CREATE, json!({ "input": duplicate })).await;
    let blank = json!({ "code": " ", "description": "", "scatters": [{ "code": "C", "description": "\n", "sourceFilters": [{}] }] });
    let error = server.expect_error("BAD_USER_INPUT", CREATE, json!({ "input": blank })).await;
    let fields = json!(["code", "description", "scatters[0].description", "scatters[0].sourceFilters[0]"]);
    assert_eq!(pluck(&error["extensions"]["problems"], "/field"), fields);
    assert_eq!(list_flattened(&server, "code").await.as_array().unwrap().len(), 4);
}

async fn a_patch_keeps_what_it_omits(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_transfer(
        &server,
        merge_fields(build_transfer("A"), json!({ "group": "g", "enabled": false, "autogenerateKey": true })),
    )
    .await;
    let renamed = server.execute(UPDATE, json!({ "code": "a", "input": { "code": "B" }, "version": 1 })).await;
    assert_eq!(renamed, json!({ "code": "B", "version": 2, "group": "g", "enabled": false, "linkStorage": "A" }));
    let cleared = server.execute(UPDATE, json!({ "code": "B", "input": { "group": null, "enabled": null } })).await;
    assert_eq!((&cleared["group"], &cleared["enabled"]), (&Value::Null, &json!(true)));
    server.expect_error("BAD_USER_INPUT", UPDATE, json!({ "code": "B", "input": { "description": null } })).await;
    server.expect_error("NOT_FOUND", UPDATE, json!({ "code": "A", "input": {} })).await;

    let comment = "mutation($text: String!) { commentOnTransfer(code: \"B\", comment: $text) { comment createdBy } }";
    let first = server.execute(comment, json!({ "text": "<b>one</b>" })).await;
    server.expect_error("BAD_USER_INPUT", comment, json!({ "text": " " })).await;
    assert_eq!(
        read_transfer(&server, "B", "version comments { comment createdBy }").await,
        json!({ "version": 3, "comments": [first] })
    );
}

async fn one_of_many_racing_writers_wins(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_transfer(&server, build_transfer("A")).await;
    let writes = (0..50).map(|n| {
        server.execute_raw(UPDATE, json!({ "code": "A", "input": { "group": format!("g{n}") }, "version": 1 }))
    });
    let (succeeded, failed): (Vec<_>, Vec<_>) =
        futures::future::join_all(writes).await.into_iter().partition(|reply| reply["errors"].is_null());
    assert_eq!(succeeded.len(), 1);
    assert!(failed.iter().all(|reply| reply["errors"][0]["extensions"] == json!({ "code": "VERSION_CONFLICT", "currentVersion": 2 })));
    assert_eq!(read_transfer(&server, "A", "group").await["group"], succeeded[0]["data"]["updateTransfer"]["group"]);
}

/// Some requests are cancelled, which must leave no lock behind.
async fn concurrent_writers_all_succeed(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_transfer(&server, build_transfer("A")).await;
    create_transfer(&server, build_transfer("B")).await;
    let completed_writes =
        (0..200).map(|n| server.execute(UPDATE, json!({ "code": "A", "input": { "group": format!("g{n}") } })));
    let cancelled_writes = (0..50).map(|n| {
        tokio::time::timeout(
            std::time::Duration::from_millis(n),
            server.execute_raw(UPDATE, json!({ "code": "B", "input": { "group": format!("g{n}") } })),
        )
    });
    tokio::join!(futures::future::join_all(completed_writes), futures::future::join_all(cancelled_writes));
    assert_eq!(server.execute(UPDATE, json!({ "code": "A", "input": {} })).await["version"], 201);
}

async fn children_are_reparented_and_deleted_with_their_parent(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    create_transfer(&server, build_tree("A")).await;
    create_transfer(&server, build_transfer("B")).await;
    server
        .expect_error("BAD_USER_INPUT", UPDATE, json!({ "code": "A_LINES", "input": { "parentCode": "A_NOTES" } }))
        .await;
    server.execute(UPDATE, json!({ "code": "A_LINES", "input": { "parentCode": "B" } })).await;
    let added = r#"mutation { createTransfer(input: {code: "X", description: "x"}, parentCode: "B", transferType: GATHER_TRANSFER) { type } }"#;
    assert_eq!(server.execute(added, json!({})).await["type"], 3);
    assert_eq!(read_transfer(&server, "A_NOTES", "mainTransferCode").await["mainTransferCode"], "B");

    server
        .expect_error("VERSION_CONFLICT", r#"mutation { deleteTransfer(code: "B", expectedVersion: 9) }"#, json!({}))
        .await;
    let last_id = read_transfer(&server, "X", "id").await["id"].clone();
    assert_eq!(
        server.execute(r#"mutation { deleteTransfer(code: "B") }"#, json!({})).await,
        json!(["B", "A_LINES", "A_NOTES", "X"])
    );
    server.restart().await;
    assert_eq!(pluck(&list_flattened(&server, "code").await, "/code"), json!(["A", "A_TAGS"]));
    let number = |id: &Value| id.as_str().unwrap().trim_start_matches("transfer_").parse::<i64>().unwrap();
    assert!(number(&create_transfer(&server, build_transfer("X")).await["id"]) > number(&last_id));
}

async fn a_copy_has_its_own_codes_and_link_storages(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let mappings =
        json!([{ "destination": "a", "linkStorage": "keys" }, { "destination": "b", "linkStorage": "foreign" }]);
    let children =
        json!([merge_fields(build_transfer("A_LINES"), json!({ "fieldMappings": mappings })), build_transfer("OTHER")]);
    let fields = json!({ "status": "LIVE", "autogenerateKey": true, "linkStorage": "keys", "subTransfers": children });
    create_transfer(&server, merge_fields(build_transfer("A"), fields)).await;
    let copy = r#"mutation { copyTransfer(code: "A", newCode: "B") { status linkStorage cursor subTransfers { code fieldMappings { linkStorage } } } }"#;
    let expected = json!({ "status": "IMPLEMENTING", "linkStorage": "B", "cursor": null, "subTransfers": [
        { "code": "B_LINES", "fieldMappings": [{ "linkStorage": "B" }, { "linkStorage": "foreign" }] },
        { "code": "B_OTHER", "fieldMappings": [] },
    ] });
    assert_eq!(server.execute(copy, json!({})).await, expected);
    server.expect_error("ALREADY_EXISTS", copy, json!({})).await;
}

#[tokio::test]
async fn the_problems_of_an_edit_are_listed_without_saving_it() {
    let server = Server::start(Catalog::Sqlite).await;
    std::fs::write(server.files_dir().join("a.csv"), "id\n1\n").unwrap();
    let tables = json!({ "source": "files", "sourceTable": "a.csv", "destination": "files", "destinationTable": "b.csv", "allFields": true });
    let input = merge_fields(build_transfer("A"), tables);
    let query =
        "query($code: String, $input: TransferPatch!) { transferProblems(code: $code, input: $input) { field } }";
    let list_fields = async |code: Value, input: Value| {
        pluck(&server.execute(query, json!({ "code": code, "input": input })).await, "/field")
    };
    assert_eq!(list_fields(Value::Null, input.clone()).await, json!([]));
    create_transfer(&server, input.clone()).await;
    assert_eq!(list_fields(Value::Null, input).await, json!(["code"]));
    assert_eq!(list_fields(json!("A"), json!({ "sourceTable": "missing.csv" })).await, json!(["sourceTable"]));
    assert_eq!(list_fields(json!("A"), json!({ "maxDeletePercent": 101 })).await, json!(["maxDeletePercent"]));
    assert_eq!(
        read_transfer(&server, "A", "version problems { field }").await,
        json!({ "version": 1, "problems": [] })
    );
    let editor = server.create_client("editor", &["transfers_write"]);
    for input in [json!({ "sourceQuery": "SELECT 1" }), json!({ "source": "tables" })] {
        editor.expect_error("FORBIDDEN", query, json!({ "code": "A", "input": input })).await;
    }
    let store = server.execute(r#"{ dataStore(name: "files") { tableNames secretNames } }"#, json!({})).await;
    assert_eq!(store, json!({ "tableNames": ["a.csv"], "secretNames": [] }));
}
