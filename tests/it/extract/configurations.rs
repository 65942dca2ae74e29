use super::*;

const DELETE: &str = "mutation($name: String, $id: ID, $version: Long) {
    deleteExtractConfiguration(name: $name, id: $id, expectedVersion: $version) }";
const EDITOR: [&str; 2] = ["extracts_write", "data_structure_read"];

fn build_get_query() -> String {
    format!("query($name: String, $id: ID) {{ extractConfiguration(name: $name, id: $id) {{ {FIELDS} }} }}")
}

async fn list_names(client: &Client, arguments: &str) -> Value {
    let query = format!("{{ extractConfigurations({arguments}) {{ nodes {{ extractConfigurationName }} }} }}");
    pluck(&client.execute(&query, json!({})).await["nodes"], "/extractConfigurationName")
}

on_both_catalogs!(
    draft_is_private_and_replaces_its_origin,
    status_follows_the_dates_and_an_ended_name_is_reusable,
    exactly_one_of_fifty_concurrent_writes_succeeds,
    referenced_resource_cannot_be_deleted,
);

async fn draft_is_private_and_replaces_its_origin(catalog: Catalog) {
    let server = start_with_shop(catalog, SALES).await;
    let (ann, bob) = (server.create_client("ann", &EDITOR), server.create_client("bob", &EDITOR));
    let first = create_extract(&ann, "sales", json!({})).await;
    let draft = update_extract(&ann, "sales", json!({ "status": "DRAFT", "description": "by Ann" })).await;
    assert_ne!(draft["id"], first["id"]);
    assert_eq!((&draft["version"], &draft["basedOnVersion"]), (&json!(2), &json!(1)));
    assert_eq!(draft["submitted"]["id"], first["id"]);
    assert_eq!(ann.execute(&build_get_query(), json!({ "name": "SALES" })).await, draft);
    assert_eq!(bob.execute(&build_get_query(), json!({ "name": "sales" })).await, first);
    server.expect_error("NOT_FOUND", &build_get_query(), json!({ "id": draft["id"] })).await;
    bob.expect_error("NOT_FOUND", DELETE, json!({ "id": draft["id"] })).await;
    assert_eq!(list_names(&ann, "first: 9").await, json!(["sales", "sales"]));
    assert_eq!(list_names(&bob, "status: DRAFT").await, json!([]));
    ann.expect_error("ALREADY_EXISTS", UPDATE, json!({ "id": first["id"], "input": { "status": "DRAFT" } })).await;

    assert_eq!(
        update_extract(&bob, "sales", json!({ "status": "ACTIVE", "description": "by Bob" })).await["version"],
        3
    );
    let submit = json!({ "name": "sales", "input": { "status": "SUBMITTED" }, "version": 2 });
    assert_eq!(ann.expect_error("VERSION_CONFLICT", UPDATE, submit).await["extensions"]["currentVersion"], 3);
    let submitted = update_extract(&ann, "sales", json!({ "status": "SUBMITTED", "basedOnVersion": 3 })).await;
    assert_eq!((&submitted["id"], &submitted["version"]), (&first["id"], &json!(4)));
    assert_eq!(bob.execute(&build_get_query(), json!({ "name": "sales" })).await["description"], "by Ann");
    ann.expect_error("NOT_FOUND", &build_get_query(), json!({ "id": draft["id"] })).await;

    update_extract(&ann, "sales", json!({ "status": "DRAFT" })).await;
    ann.execute(DELETE, json!({ "name": "sales" })).await;
    ann.expect_error("VERSION_CONFLICT", DELETE, json!({ "name": "sales", "version": 5 })).await;
    ann.execute(DELETE, json!({ "name": "sales", "version": 4 })).await;
    assert_eq!(create_extract(&ann, "sales", json!({})).await["version"], 6);
}

async fn status_follows_the_dates_and_an_ended_name_is_reusable(catalog: Catalog) {
    let server = start_with_shop(catalog, SALES).await;
    let future = json!({ "startDate": "2999-01-01T00:00:00Z", "description": "100% GRÖSSE" });
    assert_eq!(create_extract(&server, "later", future).await["status"], "INACTIVE");
    let old = create_extract(&server, "now", json!({})).await;
    assert_eq!(old["status"], "ACTIVE");
    server.expect_error("ALREADY_EXISTS", CREATE, build_input("NOW", json!({}))).await;
    // It can be ended although its table is gone.
    execute_in_shop(&server, "ALTER TABLE sales RENAME TO gone");
    assert_eq!(
        update_extract(&server, "now", json!({ "endDate": "2021-01-01T00:00:00Z" })).await["status"],
        "INACTIVE"
    );
    execute_in_shop(&server, "ALTER TABLE gone RENAME TO sales");
    server.expect_error("NOT_FOUND", &build_get_query(), json!({ "name": "now" })).await;
    server.expect_error("NOT_FOUND", RUN, json!({ "name": "now" })).await;
    create_extract(&server, "now", json!({})).await;
    server.expect_error("ALREADY_EXISTS", UPDATE, json!({ "id": old["id"], "input": { "endDate": null } })).await;
    assert_eq!(extract_lines(&server, "later").await.len(), 5);

    assert_eq!(list_names(&server, "status: INACTIVE").await, json!(["later", "now"]));
    assert_eq!(list_names(&server, "status: ACTIVE").await, json!(["now"]));
    assert_eq!(list_names(&server, "search: \"% größe\"").await, json!(["later"]));
    assert_eq!(list_names(&server, "search: \"_\"").await, json!([]));
    let page = "{ extractConfigurations(first: 2) { totalCount pageInfo { endCursor } } }";
    let page = server.execute(page, json!({})).await;
    assert_eq!(page["totalCount"], 3);
    assert_eq!(list_names(&server, &format!("after: {}", page["pageInfo"]["endCursor"])).await, json!(["now"]));
}

async fn exactly_one_of_fifty_concurrent_writes_succeeds(catalog: Catalog) {
    let server = start_with_shop(catalog, SALES).await;
    let race = async |query: &str, variables: &dyn Fn(i32) -> Value, code: &str| {
        let responses =
            futures::future::join_all((0..50).map(|writer| server.execute_raw(query, variables(writer)))).await;
        let (won, lost): (Vec<_>, Vec<_>) =
            responses.into_iter().partition(|response| response.get("errors").is_none());
        assert!(lost.iter().all(|response| response["errors"][0]["extensions"]["code"] == code), "{lost:?}");
        assert_eq!(won.len(), 1);
        won[0]["data"].as_object().unwrap().values().next().unwrap().clone()
    };
    race(CREATE, &|_| build_input("sales", json!({})), "ALREADY_EXISTS").await;
    let patch = |writer| json!({ "description": format!("by {writer}"), "chunkSize": writer + 1 });
    let write = |writer| json!({ "name": "sales", "input": patch(writer), "version": 1 });
    let winner = race(UPDATE, &write, "VERSION_CONFLICT").await;
    assert_eq!(winner["version"], 2);
    assert_eq!(server.execute(&build_get_query(), json!({ "name": "sales" })).await, winner);
}

async fn referenced_resource_cannot_be_deleted(catalog: Catalog) {
    let server = start_with_shop(catalog, SALES).await;
    let save = "mutation($version: Long) {
        saveDimensionSet(name: \"Geo\", dimensions: [\"country\"], expectedVersion: $version) { version } }";
    assert_eq!(server.execute(save, json!({ "version": 0 })).await["version"], 1);
    server.expect_error("VERSION_CONFLICT", save, json!({ "version": 0 })).await;
    let all = server.execute("{ dimensionSets { name version dimensions } }", json!({})).await;
    assert_eq!(all, json!([{ "name": "Geo", "version": 1, "dimensions": ["country"] }]));
    create_extract(&server, "sales", json!({ "dimensionSetName": "geo" })).await;
    let delete = "mutation { deleteDimensionSet(name: \"geo\") }";
    assert_eq!(list_problem_fields(&server, delete, json!({})).await, ["name"]);
    update_extract(&server, "sales", json!({ "dimensionSetName": null })).await;
    server.execute(delete, json!({})).await;
    server.expect_error("NOT_FOUND", "{ dimensionSet(name: \"geo\") { name } }", json!({})).await;
}

#[tokio::test]
async fn a_submit_lists_every_problem_and_a_draft_has_none() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let invalid = json!({
        "endDate": "2019-01-01T00:00:00Z",
        "uploadSpace": "KAFKA",
        "targetName": "shop",
        "dimensionSetName": "none",
        "incremental": true,
        "chunkSize": 0,
        "scheduler": { "cron": "61 * * * *", "timeZone": "Mars" },
        "splitBy": { "attribute": "sold_on" },
        "query": {
            "fields": ["country", "nope"],
            "filters": [{ "field": "id", "operator": "EQ", "value": "x" }],
            "aggregations": [{ "function": "SUM", "field": "country", "name": "sum" }],
        },
        "dynamicFiltering": { "filters": [{ "field": "sold_on", "operator": "LT", "relativeDate": "TODAY" }] },
    });
    let expected = "chunkSize dimensionSetName dynamicFiltering.filters[0] endDate extractType kafkaTargetConfig \
        query.aggregations[0].field query.cursorField query.fields[1] query.filters[0].value scheduler.cron \
        scheduler.timeZone splitBy.attribute targetName";
    assert_eq!(list_problem_fields(&server, CREATE, build_input("bad", invalid.clone())).await.join(" "), expected);
    assert_eq!(
        create_extract(&server, "bad", merge_json(invalid, json!({ "status": "DRAFT" }))).await["status"],
        "DRAFT"
    );
    let submit = json!({ "name": "bad", "input": { "status": "SUBMITTED" } });
    assert_eq!(list_problem_fields(&server, UPDATE, submit).await.join(" "), expected);
    assert_eq!(list_problem_fields(&server, RUN, json!({ "name": "bad" })).await, ["name"]);

    let long = build_input(&"x".repeat(201), json!({ "query": { "entity": "nothing" } }));
    assert_eq!(list_problem_fields(&server, CREATE, long).await, ["extractConfigurationName", "query.entity"]);
    let cleared = json!({ "name": "bad", "input": { "startDate": null } });
    assert_eq!(list_problem_fields(&server, UPDATE, cleared).await, ["startDate"]);
}

#[tokio::test]
async fn entities_and_integration_tables_need_their_scopes() {
    let server = Server::start(Catalog::Sqlite).await;
    server.execute("mutation { createIntegrationTable(input: { name: \"sales\" }) { id } }", json!({})).await;
    let of_table = json!({ "query": { "namespace": null } });
    let (plain, editor) = (server.create_client("plain", &["extracts_write"]), server.create_client("editor", &EDITOR));
    for (client, scope) in [(&plain, "data_structure_read"), (&editor, "tables_read")] {
        let error = client.expect_error("FORBIDDEN", CREATE, build_input("sales", of_table.clone())).await;
        assert!(error["message"].as_str().unwrap().contains(scope), "{error}");
    }
    create_extract(&server, "sales", of_table).await;
    plain.expect_error("FORBIDDEN", &build_get_query(), json!({ "name": "sales" })).await;
    plain.expect_error("FORBIDDEN", DELETE, json!({ "name": "sales" })).await;
    let page = plain.execute_raw("{ extractConfigurations { nodes { version query { entity } } } }", json!({})).await;
    assert_eq!(page["data"]["extractConfigurations"]["nodes"], json!([{ "version": 1, "query": null }]));
    assert_eq!(page["errors"][0]["extensions"]["code"], "FORBIDDEN");

    editor.expect_error("FORBIDDEN", RUN, json!({ "name": "sales" })).await;
    let id = json!({ "id": run_extract(&server, "sales").await["id"] });
    editor.execute("query($id: ID!) { run(id: $id) { files { recordCount } } }", id.clone()).await;
    editor.expect_error("FORBIDDEN", "query($id: ID!) { run(id: $id) { files { url } } }", id.clone()).await;
    editor.expect_error("FORBIDDEN", "query($id: ID!) { run(id: $id) { manifestUrl } }", id).await;
}
