use super::*;

const SET_CURSOR: &str = "mutation($value: JSON) { setExtractCursor(name: \"new\", value: $value) { cursor } }";
const NO_LINES: [&str; 0] = [];

fn build_incremental_settings(cursor_field: &str, changes: Value) -> Value {
    merge_json(json!({ "incremental": true, "query": { "cursorField": cursor_field, "fields": ["id"] } }), changes)
}

on_both_catalogs!(
    each_row_is_delivered_once_across_edits,
    rows_with_equal_cursor_values_are_delivered_once,
    integration_table_cursor_uses_id_and_resets_when_the_table_is_recreated,
);

async fn each_row_is_delivered_once_across_edits(catalog: Catalog) {
    let server = start_with_shop(catalog, SALES).await;
    create_extract(&server, "new", build_incremental_settings("sold_on", json!({}))).await;
    let dry = run_extract_with(&server, json!({ "name": "new", "dryRun": true })).await;
    assert_eq!((download_lines(&server, &dry).await.len(), get_cursor(&server, "new").await), (5, Value::Null));
    assert_eq!(dry["files"][0]["deliveryStatus"], "NOT_SENT");
    assert_eq!(extract_lines(&server, "new").await.len(), 5);
    assert_eq!(run_extract(&server, "new").await["files"], json!([]));
    assert_eq!(get_cursor(&server, "new").await, "2026-03-02");

    execute_in_shop(&server, "INSERT INTO sales VALUES (6, 'Peru', 1, '2026-03-02'), (7, 'Peru', 2, NULL)");
    let query = json!({ "namespace": "shop", "entity": "sales", "cursorField": "sold_on", "fields": ["country", "id"],
        "clustering": ["id"], "filters": [{ "field": "id", "operator": "GT", "value": 0 }] });
    update_extract(&server, "new", json!({ "status": "DRAFT", "query": query })).await;
    let dry = run_extract_with(&server, json!({ "name": "new", "dryRun": true })).await;
    assert_eq!(download_lines(&server, &dry).await, ["Peru,6", "Peru,7"]);
    update_extract(&server, "new", json!({ "status": "SUBMITTED" })).await;
    assert_eq!(extract_lines(&server, "new").await, ["Peru,6", "Peru,7"]);
    assert_eq!(extract_lines(&server, "new").await, NO_LINES);

    assert_eq!(list_problem_fields(&server, SET_CURSOR, json!({ "value": "soon" })).await, ["value"]);
    assert_eq!(server.execute(SET_CURSOR, json!({ "value": "2026-03-02" })).await["cursor"], "2026-03-02");
    assert_eq!(extract_lines(&server, "new").await, ["USA,5", "Peru,6", "Peru,7"]);
    execute_in_shop(&server, "CREATE TABLE other AS SELECT * FROM sales");
    update_extract(&server, "new", json!({ "query": merge_json(query, json!({ "entity": "other" })) })).await;
    assert_eq!(extract_lines(&server, "new").await.len(), 7);
}

async fn rows_with_equal_cursor_values_are_delivered_once(catalog: Catalog) {
    let ties = "CREATE TABLE sales (id INT, at INT);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000) INSERT INTO sales SELECT i, 7 FROM n";
    let server = start_with_shop(catalog, ties).await;
    create_extract(&server, "new", build_incremental_settings("at", json!({}))).await;
    assert_eq!(extract_lines(&server, "new").await.len(), 10_000);
    // The table has no key, and this row equals one that was delivered.
    execute_in_shop(&server, "INSERT INTO sales VALUES (1, 7)");
    assert_eq!(extract_lines(&server, "new").await, ["1"]);
    assert_eq!(extract_lines(&server, "new").await, NO_LINES);
}

async fn integration_table_cursor_uses_id_and_resets_when_the_table_is_recreated(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let make = "mutation { createIntegrationTable(input: { name: \"sales\" }) { id } }";
    server.execute(make, json!({})).await;
    create_extract(&server, "new", json!({ "incremental": true, "query": { "namespace": null, "fields": ["id"] } }))
        .await;
    for expected in [["1", "2"], ["3", "4"]] {
        server.upload_records("sales", "application/json", "[1, 2]").await;
        assert_eq!(extract_lines(&server, "new").await, expected);
    }
    server.execute("mutation { deleteIntegrationTable(name: \"sales\") }", json!({})).await;
    server.execute(make, json!({})).await;
    server.upload_records("sales", "application/json", "[1, 2, 3, 4, 5]").await;
    assert_eq!(extract_lines(&server, "new").await.len(), 5);
}

#[tokio::test]
async fn aggregations_cover_the_new_rows() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let sum = json!({ "fields": [], "aggregations": [{ "function": "SUM", "field": "total", "name": "total" }] });
    create_extract(&server, "new", build_incremental_settings("id", json!({ "query": sum }))).await;
    assert_eq!(extract_lines(&server, "new").await, ["22.80"]);
    assert_eq!(extract_lines(&server, "new").await, NO_LINES);
    execute_in_shop(&server, "INSERT INTO sales (total) VALUES (0.1), (0.2)");
    assert_eq!(extract_lines(&server, "new").await, ["0.30"]);
}

#[tokio::test]
async fn late_rows_wait_for_a_new_group() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let held = json!({ "splitBy": { "attribute": "sold_on" }, "holdLateDataUntilNewGroupIsFound": true });
    create_extract(&server, "new", build_incremental_settings("id", held)).await;
    assert_eq!(extract_lines(&server, "new").await.len(), 5);
    for (day, expected) in [("01-31", ""), ("02-01", ""), ("04-01", "6 7 8"), ("04-01", ""), ("04-02", "9 10")] {
        execute_in_shop(&server, &format!("INSERT INTO sales (sold_on) VALUES ('2026-{day}')"));
        assert_eq!(extract_lines(&server, "new").await.join(" "), expected);
    }
}

#[tokio::test]
async fn an_upper_bound_on_the_cursor_field_loses_nothing() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let closed_months =
        json!({ "filters": [{ "field": "sold_on", "operator": "LT", "relativeDate": "START_OF_MONTH" }] });
    create_extract(&server, "new", build_incremental_settings("sold_on", json!({ "dynamicFiltering": closed_months })))
        .await;
    for (month, expected) in [("02", "1"), ("03", "2 3"), ("02", ""), ("04", "4 5")] {
        let run =
            run_extract_with(&server, json!({ "name": "new", "asOf": format!("2026-{month}-10T00:00:00Z") })).await;
        assert_eq!(download_lines(&server, &run).await.join(" "), expected);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_commits_after_a_run_is_in_the_next() {
    let server = Server::start(Catalog::Sqlite).await;
    let (url, quick) = create_postgres_shop(&server, "CREATE TABLE sales (id serial PRIMARY KEY)").await;
    let slow = servers::connect_postgres(&url).await;
    create_extract(&server, "new", build_incremental_settings("id", json!({}))).await;
    slow.batch_execute("BEGIN; INSERT INTO sales DEFAULT VALUES").await.unwrap();
    quick.batch_execute("INSERT INTO sales DEFAULT VALUES").await.unwrap();
    assert_eq!(extract_lines(&server, "new").await, ["2"]);
    slow.batch_execute("COMMIT").await.unwrap();
    assert_eq!(extract_lines(&server, "new").await, ["1"]);
    assert_eq!(extract_lines(&server, "new").await, NO_LINES);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_named_by_a_parameter_is_another_source() {
    let server = Server::start(Catalog::Sqlite).await;
    let sales = "CREATE TABLE sales (id int PRIMARY KEY); INSERT INTO sales VALUES (1)";
    let (other, _) = create_postgres_shop(&server, sales).await;
    let (url, _) = create_postgres_shop(&server, sales).await;
    create_extract(&server, "new", build_incremental_settings("id", json!({}))).await;
    assert_eq!(extract_lines(&server, "new").await, ["1"]);
    server.save_data_store(json!({ "name": "shop", "url": format!("{url}?connect_timeout=9") })).await;
    assert_eq!(extract_lines(&server, "new").await, NO_LINES);
    let name = other.rsplit('/').next().unwrap();
    server.save_data_store(json!({ "name": "shop", "url": format!("{url}?dbname={name}") })).await;
    let error = try_run_extract(&server, json!({ "name": "new" })).await["error"].take();
    assert!(error.as_str().unwrap().contains("setExtractCursor"), "{error}");
    server.execute(SET_CURSOR, json!({ "value": null })).await;
    assert_eq!(extract_lines(&server, "new").await, ["1"]);
}
