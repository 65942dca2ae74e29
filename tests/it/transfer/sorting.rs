//! Sorting and filtering transfers, and the links between transfers and runs.

use super::*;

on_both_catalogs!(transfers_are_sorted_and_linked_to_their_runs);

const STATUSES: [&str; 5] = ["IMPLEMENTING", "TESTING", "READY", "LIVE", "ARCHIVED"];
const FIELDS: &str = "code status updatedAt lastRun { status createdAt }";
const RUNNABLE_COUNT: usize = 12;
const MAX_STATEMENT_COUNT: f64 = 15.0;

async fn run_transfer(server: &Client, code: &str, is_dry_run: bool) {
    let start = "mutation($code: String!, $dry: Boolean!) { runTransfer(code: $code, dryRun: $dry) { id } }";
    server.wait_for_run(&server.execute(start, json!({ "code": code, "dry": is_dry_run })).await["id"]).await;
}

/// Every third runnable transfer fails, since the only row of its source has no valid key.
async fn create_transfers_and_runs(server: &Server) {
    let tables = "CREATE TABLE good (id INTEGER); CREATE TABLE bad (id INTEGER); INSERT INTO bad VALUES ('x');
        CREATE TABLE copies (id INTEGER PRIMARY KEY)";
    rusqlite::Connection::open(server.files_dir().join("shop.db")).unwrap().execute_batch(tables).unwrap();
    server.save_data_store(json!({ "name": "shop", "url": "sqlite:shop.db" })).await;
    // The order of creation and of the runs differs from that of the codes.
    let codes: Vec<_> =
        (0..RUNNABLE_COUNT).map(|index| format!("{}{}", ["r", "R"][index % 2], index * 5 % 12)).collect();
    for (index, code) in codes.iter().enumerate() {
        let fields = json!({
            "status": STATUSES[index % 4], "source": "shop", "sourceTable": if index % 3 == 0 { "bad" } else { "good" },
            "destination": "shop", "destinationTable": "copies", "allFields": true,
            "scatters": [merge_fields(build_transfer(&format!("child{index}")), json!({ "enabled": false }))],
        });
        create_transfer(server, merge_fields(build_transfer(code), fields)).await;
    }
    create_transfer(server, merge_fields(build_tree("NEVER_RUN"), json!({ "status": "ARCHIVED" }))).await;
    for code in codes.iter().rev().chain(&codes[3..5]) {
        run_transfer(server, code, false).await;
    }
    run_transfer(server, &codes[7], true).await;
    server.execute(r#"mutation { updateTransfer(code: "R5", input: { description: "new" }) { id } }"#, json!({})).await;
}

fn get_sort_key(transfer: &Value, order_field: &str) -> (Option<i64>, String) {
    let parse_time =
        |time: &Value| Some(chrono::DateTime::parse_from_rfc3339(time.as_str()?).unwrap().timestamp_micros());
    let value = match order_field {
        "STATUS" => STATUSES.iter().position(|status| transfer["status"] == *status).map(|index| index as i64),
        "UPDATED_AT" => parse_time(&transfer["updatedAt"]),
        "LAST_RUN_AT" => parse_time(&transfer["lastRun"]["createdAt"]),
        _ => None,
    };
    (value, transfer["code"].as_str().unwrap().to_lowercase())
}

async fn assert_sorts_and_filters(server: &Client, field: &str) {
    let unsorted = Connection { parent: "PAGE", field, arguments: "", node_fields: FIELDS };
    let default_page = unsorted.load_page(server, json!({ "first": 1000 })).await;
    let mut expected = default_page["nodes"].as_array().unwrap().clone();
    for order_field in ["CODE", "STATUS", "UPDATED_AT", "LAST_RUN_AT"] {
        expected.sort_by_key(|transfer| get_sort_key(transfer, order_field));
        for direction in ["", "direction: DESC"] {
            let arguments = format!("orderBy: {{ field: {order_field} {direction} }}");
            let sorted = Connection { arguments: &arguments, ..unsorted };
            assert_eq!(sorted.assert_pages_both_ways(server).await, json!(expected), "{sorted:?}");
            expected.reverse();
        }
    }

    let failed = Connection { arguments: "lastRunStatus: FAILED", ..unsorted };
    let is_failed = |transfer: &&Value| transfer["lastRun"]["status"] == "FAILED";
    let failed_in_default_order: Vec<_> = default_page["nodes"].as_array().unwrap().iter().filter(is_failed).collect();
    assert_eq!(failed.assert_pages_both_ways(server).await, json!(failed_in_default_order));
    let sorted = Connection { arguments: "lastRunStatus: FAILED, orderBy: { field: LAST_RUN_AT }", ..unsorted };
    let sorted_page = sorted.load_page(server, json!({})).await;
    assert_eq!(sorted_page["nodes"], json!(expected.iter().filter(is_failed).collect::<Vec<_>>()));

    let descending = Connection { arguments: "orderBy: { field: LAST_RUN_AT, direction: DESC }", ..unsorted };
    for (connection, page) in [(unsorted, &sorted_page), (descending, &sorted_page), (sorted, &default_page)] {
        let variables = json!({ "after": page["pageInfo"]["endCursor"] });
        let error = server.expect_error("BAD_USER_INPUT", &connection.build_query(), variables).await;
        assert!(error["message"].as_str().unwrap().contains("another sort order"), "{error}");
    }
}

/// Background loops send statements too, so the result can be too high, but never too low.
async fn count_statements(server: &Client, query: &str, page_size: usize) -> f64 {
    let before = server.get_metric("ferryline_catalog_statements_total").await;
    let page = server.execute(query, json!({ "first": page_size })).await;
    assert_eq!(page["nodes"].as_array().unwrap().len(), page_size);
    server.get_metric("ferryline_catalog_statements_total").await - before
}

/// One statement for each item would exceed the bound in every attempt, whereas background statements only cause
/// another attempt.
async fn assert_statement_count_is_constant(server: &Client, query: &str) {
    let mut bound = MAX_STATEMENT_COUNT;
    for _ in 0..5 {
        bound = bound.min(count_statements(server, query, 2).await);
    }
    let description = format!("a page of {RUNNABLE_COUNT} with 1 to {bound} statements, as for a page of 2: {query}");
    let is_within_bound = |count: &f64| (1.0..=bound).contains(count);
    wait_until(&description, async || {
        Some(count_statements(server, query, RUNNABLE_COUNT).await).filter(is_within_bound)
    })
    .await;
}

async fn transfers_are_sorted_and_linked_to_their_runs(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_transfers_and_runs(&server).await;
    assert_sorts_and_filters(&server, "transfers").await;
    assert_sorts_and_filters(&server, "flattenedTransfers").await;

    for query in [
        "query($first: Int) { transfers(first: $first, orderBy: { field: LAST_RUN_AT, direction: DESC }) {
            nodes { code lastRun { id } runs(first: 2) { totalCount nodes { id transfer { code } } } } } }",
        "query($first: Int) { runs(first: $first) {
            nodes { id transfer { code lastRun { id } children { code } runs(last: 1) { nodes { id } } } } } }",
    ] {
        assert_statement_count_is_constant(&server, query).await;
    }

    // A cursor outlives its transfer, and the order follows a new run at once.
    let arguments = "orderBy: { field: LAST_RUN_AT, direction: DESC }";
    let newest_first = Connection { parent: "PAGE", field: "transfers", arguments, node_fields: "code" };
    let page = newest_first.load_page(&server, json!({ "first": 4 })).await;
    server.execute("mutation($code: String!) { deleteTransfer(code: $code) }", page["nodes"][1].clone()).await;
    run_transfer(&server, page["nodes"][2]["code"].as_str().unwrap(), false).await;
    let cursor = &page["edges"][1]["cursor"];
    let preceding = newest_first.load_page(&server, json!({ "before": cursor })).await;
    assert_eq!(preceding["nodes"], json!([page["nodes"][2], page["nodes"][0]]));
    let following = newest_first.load_page(&server, json!({ "first": 1, "after": cursor })).await;
    assert_eq!(following["nodes"], json!([page["nodes"][3]]));
}
