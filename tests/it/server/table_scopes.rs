use super::*;

async fn start_with_records() -> Server {
    let server = Server::start(Catalog::Sqlite).await;
    add_shop_store(&server).await;
    create_table(&server, json!({ "name": "t", "fields": [{ "name": "secret", "type": "TEXT" }] })).await;
    let insert = r#"mutation { insertRecords(tableName: "t", records: [{fields: {secret: "s"}}]) { ids } }"#;
    server.execute(insert, json!({})).await;
    server
}

#[tokio::test]
async fn every_way_to_save_or_run_a_tree_needs_its_scopes() {
    let server = start_with_records().await;
    let reader = server.create_client("reader", &["transfers_write", "tables_read"]);
    let child = |code: &str, overrides: bool| json!({ "code": code, "description": "d", "move": overrides });
    let tree = |code: &str, children: Value| {
        build_transfer(code, json!({ "source": "Tables", "sourceTable": "t", "group": code, "subTransfers": children }))
    };
    create_transfer(&reader, tree("READS", json!([child("READS_1", false)]))).await;
    create_transfer(&reader, build_transfer("OTHER", json!({ "subTransfers": [child("OTHER_1", true)] }))).await;
    let disabled = json!({ "code": "MOVES_1", "description": "d", "move": true, "enabled": false });
    create_transfer(&server, tree("MOVES", json!([disabled, child("MOVES_2", false)]))).await;

    let update = |code: &str, input: Value| (UPDATE_TRANSFER, json!({ "code": code, "input": input }));
    let import = |entry: Value| (IMPORT, json!({ "document": json!([entry]).to_string() }));
    for (query, variables) in [
        (CREATE_TRANSFER, json!({ "input": tree("NEW", json!([child("NEW_1", true)])) })),
        (CREATE_TRANSFER, json!({ "input": child("READS_2", true), "parent": "READS_1" })),
        update("READS_1", json!({ "move": true })),
        update("OTHER_1", json!({ "parentCode": "READS" })),
        update("OTHER", json!({ "source": "tables" })),
        update("MOVES_1", json!({ "enabled": true })),
        update("MOVES", json!({ "status": "LIVE", "scheduler": { "cron": "* * * * *" } })),
        update("MOVES", json!({ "source": "shop" })),
        update("MOVES_2", json!({ "parentCode": "OTHER" })),
        import(json!({ "code": "READS_1", "move": true })),
        import(json!({ "code": "OTHER_1", "parent_code": "READS" })),
        (r#"mutation { copyTransfer(code: "MOVES", newCode: "COPY") { id } }"#, json!({})),
        (r#"mutation { deleteTransfer(code: "MOVES_2") }"#, json!({})),
        (RUN_TRANSFER, json!({ "code": "MOVES" })),
        (r#"mutation { runTransferGroup(group: "MOVES") { id } }"#, json!({})),
        (r#"mutation { setTransferCursor(code: "MOVES") { id } }"#, json!({})),
    ] {
        let error = reader.expect_error("FORBIDDEN", query, variables).await;
        assert!(error["message"].as_str().unwrap().contains("tables_write"), "{error}");
    }
}

#[tokio::test]
async fn cursors_links_and_changes_of_integration_tables_need_tables_read() {
    let server = start_with_records().await;
    let outsider = server.create_client("outsider", &["transfers_write"]);
    let overrides = json!({
        "source": "tables", "sourceTable": "t", "cursorField": "id", "autogenerateKey": true, "allFields": false,
        "destinationTable": "items", "fieldMappings": [{ "destination": "name", "source": "secret" }],
    });
    create_transfer(&server, build_transfer("A", overrides)).await;
    let dry_run = server.execute(r#"mutation { runTransfer(code: "A", dryRun: true) { id } }"#, json!({})).await;
    server.wait_for_run(&dry_run["id"]).await;
    assert_run_succeeds(&server, "A").await;

    let links = r#"{ linkStorage(code: "a") { links { nodes { sourceKey } } } }"#;
    let reader = server.create_client("reader", &["transfers_read", "tables_read"]);
    for query in [
        r#"{ transfer(code: "A") { cursor } }"#,
        links,
        "query($id: ID!) { run(id: $id) { changes { key } } }",
        "query($id: ID!) { run(id: $id) { dataErrors { totalCount } } }",
    ] {
        outsider.expect_error("FORBIDDEN", query, dry_run.clone()).await;
        reader.execute(query, dry_run.clone()).await;
    }
    let save = r#"mutation { saveLinks(linkStorage: "A", links: [{sourceKey: [1], destinationKey: [1]}]) { code } }"#;
    outsider.expect_error("FORBIDDEN", save, json!({})).await;
    outsider.expect_error("FORBIDDEN", UPDATE_TRANSFER, json!({ "code": "A", "input": { "source": "shop" } })).await;

    outsider.execute(r#"mutation { deleteTransfer(code: "A") }"#, json!({})).await;
    outsider.expect_error("FORBIDDEN", links, json!({})).await;
    assert_eq!(reader.execute(links, json!({})).await["links"]["nodes"], json!([{ "sourceKey": [1] }]));
}

#[tokio::test]
async fn an_extracts_cursor_cannot_be_reached_through_a_draft_or_an_edit() {
    let server = start_with_records().await;
    let outsider = server.create_client("outsider", &["extracts_write", "data_structure_read"]);
    let create = r#"mutation { createExtractConfiguration(input: {extractConfigurationName: "e", extractType: CSV,
        startDate: "2020-01-01T00:00:00Z", uploadSpace: DOWNLOAD, incremental: true, query: {entity: "t"}}) { id } }"#;
    server.execute(create, json!({})).await;
    server.wait_for_run(&server.execute(r#"mutation { runExtract(name: "e") { id } }"#, json!({})).await["id"]).await;

    let cursor = r#"{ extractConfiguration(name: "e") { cursor } }"#;
    outsider.expect_error("FORBIDDEN", cursor, json!({})).await;
    let update = r#"mutation($status: ExtractStatus) { updateExtractConfiguration(name: "e",
        input: {status: $status, query: {namespace: "shop", entity: "items", cursorField: "id"}}) { id } }"#;
    outsider.expect_error("FORBIDDEN", update, json!({ "status": "SUBMITTED" })).await;
    outsider.execute(update, json!({ "status": "DRAFT" })).await;
    outsider.expect_error("FORBIDDEN", cursor, json!({})).await;
}

#[tokio::test]
async fn a_tree_that_uses_a_protected_link_storage_needs_its_scope() {
    let server = start_with_records().await;
    let outsider = server.create_client("outsider", &["transfers_write"]);
    let reader = server.create_client("reader", &["transfers_write", "tables_read"]);
    let translating = json!({ "fieldMappings": [{ "destination": "name", "source": "id", "linkStorage": "records" }] });
    create_transfer(&outsider, build_transfer("EARLY", translating.clone())).await;
    let overrides = json!({
        "source": "tables", "sourceTable": "t", "autogenerateKey": true, "allFields": false,
        "destinationTable": "items", "fieldMappings": [{ "destination": "name", "source": "secret" }],
    });
    create_transfer(&server, build_transfer("RECORDS", overrides)).await;
    assert_run_succeeds(&server, "RECORDS").await;

    let dry_run = reader.execute(r#"mutation { runTransfer(code: "EARLY", dryRun: true) { id } }"#, json!({})).await;
    server.wait_for_run(&dry_run["id"]).await;
    let writing = json!({ "autogenerateKey": true, "linkStorage": "records" });
    let requests = [
        (RUN_TRANSFER, json!({ "code": "EARLY" })),
        ("query($id: ID!) { run(id: $id) { changes { key } } }", dry_run),
        (CREATE_TRANSFER, json!({ "input": build_transfer("LATE", translating) })),
        (CREATE_TRANSFER, json!({ "input": build_transfer("LATE", writing) })),
    ];
    for (query, variables) in &requests {
        outsider.expect_error("FORBIDDEN", query, variables.clone()).await;
    }
    // The links outlive the transfer that wrote them.
    outsider.execute(r#"mutation { deleteTransfer(code: "RECORDS") }"#, json!({})).await;
    for (query, variables) in requests {
        outsider.expect_error("FORBIDDEN", query, variables).await;
    }
}
