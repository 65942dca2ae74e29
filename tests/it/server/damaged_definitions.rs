use super::*;

on_both_catalogs!(a_damaged_transfer_does_not_affect_others, other_damaged_definitions_do_not_affect_intact_ones);

/// Runs `sql` on the catalog while the server is down.
async fn damage_catalog(server: &mut Server, sql: &str) {
    server.kill();
    match &server.builder.database_url {
        Some(url) => {
            let catalog = servers::connect_postgres(url).await;
            catalog.batch_execute(&format!("SET search_path = ferryline; {sql}")).await.unwrap();
        }
        None => rusqlite::Connection::open(server.data_dir().join("catalog.db")).unwrap().execute_batch(sql).unwrap(),
    }
    server.restart().await;
}

fn nest_value(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

fn nest_filter(filter_depth: usize, value_depth: usize) -> Value {
    let innermost = json!({ "field": "name", "operator": "EQ", "value": nest_value(value_depth) });
    json!([(0..filter_depth).fold(innermost, |inner, _| json!({ "anyOf": [inner] }))])
}

async fn assert_rejected_as_damaged(server: &Server, query: &str, variables: Value) {
    let error = server.expect_error("BAD_USER_INPUT", query, variables).await;
    assert!(error["message"].as_str().unwrap().contains("is damaged"), "{error}");
}

#[tokio::test]
async fn deep_filters_and_values_are_rejected_at_save() {
    let mut server = Server::start(Catalog::Sqlite).await;
    add_shop_store(&server).await;
    let extract = r#"mutation($filters: [FilterInput!]) { createExtractConfiguration(input: {status: DRAFT,
        extractConfigurationName: "e", extractType: CSV, startDate: "2020-01-01T00:00:00Z", uploadSpace: DOWNLOAD,
        query: {namespace: "shop", entity: "items", filters: $filters}}) { id } }"#;
    for filters in [nest_filter(15, 90), nest_filter(17, 0), nest_filter(0, 33)] {
        for (query, variables) in [
            (CREATE_TRANSFER, json!({ "input": build_transfer("A", json!({ "sourceFilters": filters })) })),
            (IMPORT, json!({ "document": build_transfer("A", json!({ "destinationFilters": filters })).to_string() })),
            (extract, json!({ "filters": filters })),
        ] {
            let error = server.expect_error("BAD_USER_INPUT", query, variables).await;
            assert!(error["message"].as_str().unwrap().contains("nested at most"), "{error}");
        }
    }
    let save_store =
        r#"mutation($options: JSON) { saveDataStore(input: {name: "f", url: "file:f", options: $options}) { id } }"#;
    let error = server.expect_error("BAD_USER_INPUT", save_store, json!({ "options": { "a": nest_value(100) } })).await;
    assert!(error["message"].as_str().unwrap().contains("nested at most"), "{error}");

    // The deepest filter in the deepest tree survives a restart and both kinds of export.
    let leaf = build_transfer("T15", json!({ "sourceFilters": nest_filter(16, 32) }));
    let tree = (0..15)
        .rev()
        .fold(leaf, |child, level| build_transfer(&format!("T{level}"), json!({ "subTransfers": [child] })));
    create_transfer(&server, tree).await;
    server.restart().await;
    server.execute(IMPORT, json!({ "document": server.execute("{ exportTransfers }", json!({})).await })).await;
    let applied =
        server.execute(APPLY, json!({ "definitions": server.execute("{ exportDefinitions }", json!({})).await })).await;
    assert_eq!(applied, json!(vec![json!({ "change": "UNCHANGED" }); 17]));
}

async fn a_damaged_transfer_does_not_affect_others(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    add_shop_store(&server).await;
    for code in ["DEEP", "GARBAGE", "ARRAY", "INTACT"] {
        create_transfer(&server, build_transfer(code, json!({}))).await;
    }
    create_transfer(
        &server,
        build_transfer("PARENT", json!({ "subTransfers": [{ "code": "CHILD", "description": "d" }] })),
    )
    .await;
    let deep = format!(
        r#"{{"source":"shop","source_table":"items","destination":"shop","destination_table":"deep","all_fields":true,
            "source_filters":[{{"field":"id","operator":"EQ","value":{}}}]}}"#,
        nest_value(130)
    );
    let damage = format!(
        "UPDATE transfers SET definition = '{deep}' WHERE code = 'DEEP';
         UPDATE transfers SET definition = 'x', description = 'x', transfer_type = 'x' WHERE code IN ('GARBAGE', 'CHILD');
         UPDATE transfers SET definition = '[]' WHERE code = 'ARRAY'"
    );
    damage_catalog(&mut server, &damage).await;

    let listed = server.execute("{ transfers { nodes { code status problems { message } } } }", json!({})).await;
    assert_eq!(pluck(&listed["nodes"], "/code"), json!(["ARRAY", "DEEP", "GARBAGE", "INTACT", "PARENT"]));
    assert!(listed["nodes"][1]["problems"][0]["message"].as_str().unwrap().contains("sourceFilters cannot be parsed"));
    assert_eq!(server.execute(r#"{ transfers(search: "intact") { totalCount } }"#, json!({})).await["totalCount"], 1);
    let export = server.execute_raw("{ exportTransfers }", json!({})).await;
    let exported: Value = serde_json::from_str(export["data"]["exportTransfers"].as_str().unwrap()).unwrap();
    assert_eq!(pluck(&exported, "/code"), json!(["INTACT"]));
    assert_eq!(export["extensions"]["warnings"].as_array().unwrap().len(), 4);
    let output = server.run_cli(&["export"]);
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("\"DEEP\" is damaged"),
        "{output:?}"
    );
    assert_run_succeeds(&server, "INTACT").await;
    for code in ["DEEP", "GARBAGE", "ARRAY", "PARENT"] {
        assert_rejected_as_damaged(&server, RUN_TRANSFER, json!({ "code": code })).await;
    }
    assert_rejected_as_damaged(&server, r#"mutation { copyTransfer(code: "DEEP", newCode: "C") { id } }"#, json!({}))
        .await;
    assert_rejected_as_damaged(&server, UPDATE_TRANSFER, json!({ "code": "DEEP", "input": { "delete": true } })).await;

    server.execute(UPDATE_TRANSFER, json!({ "code": "DEEP", "input": { "sourceFilters": [] } })).await;
    server.execute(APPLY, json!({ "definitions": { "transfers": [build_transfer("GARBAGE", json!({}))] } })).await;
    server.execute(IMPORT, json!({ "document": build_transfer("ARRAY", json!({})).to_string() })).await;
    server.execute(r#"mutation { deleteTransfer(code: "CHILD") }"#, json!({})).await;
    for code in ["DEEP", "GARBAGE", "ARRAY", "PARENT"] {
        assert_eq!(assert_run_succeeds(&server, code).await["counts"]["inserted"], 2);
    }
}

async fn other_damaged_definitions_do_not_affect_intact_ones(catalog: Catalog) {
    let mut server = Server::start(catalog).await;
    add_shop_store(&server).await;
    let names = ["deleted", "intact", "replaced"];
    let fields =
        json!([{ "name": "n", "type": "DECIMAL", "precision": 5, "scale": 2 }, { "name": "t", "type": "TIMESTAMP" }]);
    let definitions = json!({ "definitions": {
        "dataStores": names.map(|name| json!({ "name": name, "url": "sqlite:shop.db" })),
        "integrationTables": names.map(|name| json!({ "name": name, "fields": fields })),
        "dimensionSets": names.map(|name| json!({ "name": name, "dimensions": ["name"] })),
        "extractConfigurations": names.map(|name| json!({
            "extractConfigurationName": name, "extractType": "CSV", "startDate": "2020-01-01T00:00:00Z",
            "uploadSpace": "DOWNLOAD", "query": { "namespace": "shop", "entity": "items" },
        })),
    } });
    server.execute(APPLY, definitions.clone()).await;
    let damage = "UPDATE data_stores SET options = 'x' WHERE name IN ('deleted', 'replaced');
        UPDATE integration_tables SET settings = 'x' WHERE name <> 'intact';
        UPDATE extract_objects SET content = 'x' WHERE folded_name <> 'intact';
        UPDATE extract_configurations SET definition = '{}' WHERE name <> 'intact'";
    damage_catalog(&mut server, damage).await;

    let lists = "{ dataStores { name definitionError } describeIntegrationTables { name definitionError recordCount }
        extractConfigurations { nodes { definitionError } } dimensionSets { name } }";
    let response = server.execute_raw(lists, json!({})).await;
    assert_eq!(response.get("errors"), None);
    assert_eq!(response["data"].to_string().matches("is damaged").count(), 6, "{response}");
    assert_eq!(response["data"]["dimensionSets"], json!([{ "name": "intact" }]));
    let export = server.execute_raw("{ exportDefinitions }", json!({})).await;
    assert!(
        !export["data"].to_string().contains("replaced") && export["data"].to_string().contains("intact"),
        "{export}"
    );
    assert_eq!(export["extensions"]["warnings"].as_array().unwrap().len(), 8);

    let uses = [
        "query($name: String!) { dataStore(name: $name) { tables { name } } }",
        "mutation($name: String!) { insertRecords(tableName: $name, records: [{fields: {n: 1.5}}]) { ids } }",
        "mutation($name: String!) { runExtract(name: $name) { id } }",
        "query($name: String!) { dimensionSet(name: $name) { name } }",
    ];
    for query in uses {
        server.execute(query, json!({ "name": "intact" })).await;
        assert_rejected_as_damaged(&server, query, json!({ "name": "replaced" })).await;
    }
    for kind in ["DataStore", "IntegrationTable", "DimensionSet", "ExtractConfiguration"] {
        server.execute(&format!(r#"mutation {{ delete{kind}(name: "deleted") }}"#), json!({})).await;
    }
    let changes = pluck(&server.execute(APPLY, definitions).await, "/change");
    assert_eq!(changes, json!(["CREATED", "UNCHANGED", "UPDATED"].repeat(4)));
    for query in uses {
        server.execute(query, json!({ "name": "replaced" })).await;
    }
}

#[tokio::test]
async fn a_damaged_schedule_fails_once_and_others_fire() {
    let mut server = Server::start(Catalog::Sqlite).await;
    add_shop_store(&server).await;
    for code in ["DAMAGED", "INTACT"] {
        create_transfer(
            &server,
            build_transfer(code, json!({ "status": "LIVE", "scheduler": { "cron": "0 0 1 1 *" } })),
        )
        .await;
    }
    let damage = "UPDATE schedules SET next_at = '2020-01-02 00:00:00';
        UPDATE schedules SET timetable = 'x', next_at = '2020-01-01 00:00:00' WHERE subject = 'DAMAGED'";
    damage_catalog(&mut server, damage).await;

    let wait_for_last_run = async |code: &str, status: &str| {
        let query = "query($code: String) { transfer(code: $code) { lastRun { status error } } }";
        let get_last_run = async || server.execute(query, json!({ "code": code })).await["lastRun"].clone();
        wait_until("a scheduled run", async || Some(get_last_run().await).filter(|run| run["status"] == status)).await
    };
    wait_for_last_run("INTACT", "SUCCEEDED").await;
    assert!(wait_for_last_run("DAMAGED", "FAILED").await["error"].as_str().unwrap().contains("is damaged"));
    server
        .execute(UPDATE_TRANSFER, json!({ "code": "DAMAGED", "input": { "scheduler": { "cron": "* * * * * *" } } }))
        .await;
    wait_for_last_run("DAMAGED", "SUCCEEDED").await;
}
