//! Each type of pagination, the values of records, and paths with placeholders.

use axum::response::{IntoResponse, Response};

use super::mock::*;
use super::{build_records, create_fixture, save_api};
use crate::support::*;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, build_sub_transfer, merge_json};

/// Serves the ids 1 to 5, two on each page.
fn serve_page(request: &ReceivedRequest) -> Response {
    let list_ids = |offset: usize| build_records((offset + 1..=5).take(2));
    let offset = request.get_number("offset");
    let next_offset = (offset + 2 < 5).then_some(offset + 2);
    match request.uri.path().trim_start_matches("/v1/") {
        "none" => respond_with_json(build_records(1..=5)),
        "offset" => respond_with_json(list_ids(offset)),
        "page" => respond_with_json(json!({ "data": list_ids(request.get_number("p") * 2), "total": 5 })),
        "last_id" => respond_with_json(list_ids(request.get_number("after"))),
        "link" => {
            let link = next_offset.map(|offset| format!("<link>; rel=\"first\", <link?offset={offset}>; rel=\"next\""));
            ([("link", link.unwrap_or_default())], list_ids(offset).to_string()).into_response()
        }
        // The first page is empty, which does not end the table.
        "next_url" if request.uri.query().is_none() => respond_with_json(json!({ "data": [], "next": "?offset=0" })),
        "next_url" => {
            let next_url = next_offset.map(|offset| format!("/v1/next_url?offset={offset}"));
            respond_with_json(json!({ "data": list_ids(offset), "next": next_url }))
        }
        "cursor" => respond_with_json(json!({ "data": list_ids(offset), "meta": { "next": next_offset } })),
        "same_cursor" => respond_with_json(json!({ "data": list_ids(offset), "mark": 5.min(offset + 2) })),
        // A row was inserted at the front meanwhile, so each page starts with the last row of the page before.
        "shifted" => respond_with_json(list_ids(offset.div_ceil(2))),
        _ => respond_with_status(404),
    }
}

#[tokio::test]
async fn every_type_of_pagination_reads_all_rows_once() {
    let (fixture, api) = (create_fixture().await, ApiMock::start().await);
    api.set_handler(serve_page);
    let cases = [
        ("none", json!({}), 1),
        ("offset", json!({ "pagination": { "type": "offset" } }), 4),
        ("shifted", json!({ "pagination": { "type": "offset" } }), 6),
        ("link", json!({ "pagination": { "type": "linkHeader" } }), 3),
        ("last_id", json!({ "pagination": { "type": "cursor", "field": "id", "parameter": "after" } }), 4),
        ("next_url", json!({ "records": "data", "pagination": { "type": "nextUrl", "path": "next" } }), 4),
        (
            "cursor",
            json!({ "records": "data", "pagination": { "type": "cursor", "path": "meta.next", "parameter": "offset" } }),
            3,
        ),
        (
            "same_cursor",
            json!({ "records": "data", "pagination": { "type": "cursor", "path": "mark", "parameter": "offset" } }),
            4,
        ),
        (
            "page",
            json!({ "records": "data", "pagination": { "type": "page", "parameter": "p", "start": 0, "totalPath": "total" } }),
            3,
        ),
    ];
    let mut tables = json!({ "by_parent": { "path": "none/{id}" } });
    for (name, options, _) in &cases {
        tables[name] = merge_json(json!({ "path": name, "primaryKey": ["id"] }), options.clone());
    }
    save_api(&fixture, &format!("{}/v1", api.url), json!({ "tables": tables }), json!({})).await;
    let transfer = json!({ "code": "ALL", "description": "A test", "sourceTables": { "include": ["*"] } });
    fixture.create_transfer(transfer).await;

    assert_eq!(fixture.run_transfer("ALL").await.expect_success(), "45 inserted");
    let requests = api.take_requests();
    for (name, _, expected_count) in cases {
        assert_eq!(fixture.destination.dump_table(&format!("\"{name}\"")).await, "1 2 3 4 5", "{name}");
        let request_count = requests.iter().filter(|request| request.uri.path() == format!("/v1/{name}")).count();
        assert_eq!(request_count, expected_count, "{name}");
    }
    assert_eq!(fixture.dry_run_then_run("ALL").await, "45 unchanged");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_arrive_exactly_with_inferred_or_declared_types() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let api = ApiMock::start().await;
    api.set_handler(|request| {
        let page = match request.get_number("page") {
            1 => {
                "[\n {\n \"id\": 9007199254740993,\n \"amount\": 0.1000000000000000000001, \"day\": \"2026-01-31\" } ]"
            }
            2 => r#"[{"id": 2, "amount": 3, "day": "never", "tags": {"a": [1.50]}, "paid": true}]"#,
            _ => "[]",
        };
        page.into_response()
    });
    let inferred = json!({ "path": "items", "primaryKey": ["id"], "pagination": { "type": "page" } });
    let declared = merge_json(inferred.clone(), json!({ "columns": { "id": "INTEGER", "day": "DATE" } }));
    save_api(&fixture, &api.url, json!({ "tables": { "inferred": inferred, "declared": declared } }), json!({})).await;
    let destination = &fixture.destination;
    let list_types = async |table: &str| {
        let columns = format!("information_schema.columns WHERE table_name = '{table}'");
        destination.query_text(&format!("SELECT column_name, data_type FROM {columns}")).await
    };

    fixture.create_copy_transfer("inferred", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("inferred").await, "2 inserted");
    assert_eq!(
        destination.query_text("SELECT id, amount, day, tags -> 'a' ->> 0, paid FROM inferred").await,
        "2|3|never|1.50|t 9007199254740993|0.1000000000000000000001|2026-01-31|~|~"
    );
    let types = list_types("inferred").await;
    assert!(["amount|numeric", "id|bigint", "paid|boolean", "tags|json"].iter().all(|t| types.contains(t)), "{types}");

    fixture.create_copy_transfer("declared", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("declared").await.expect_success(), "1 inserted, 1 rejected");
    assert_eq!(list_types("declared").await, "day|date id|bigint");
}

#[tokio::test]
async fn a_path_is_requested_once_for_each_parent_with_its_value_as_text() {
    let (fixture, api) = (create_fixture().await, ApiMock::start().await);
    api.set_handler(|request| {
        respond_with_json(match request.uri.path() {
            "/shops" => json!([{ "id": "a/b?c=1" }, { "id": "empty" }, { "id": "é" }, { "id": "hidden" }]),
            "/shops/a%2Fb%3Fc%3D1/orders" => json!([{ "id": 1 }, { "id": 2 }]),
            "/shops/%C3%A9/orders" => json!([{ "id": 3, "note": "late column" }]),
            "/shops/empty/orders" => json!([]),
            "/lines" => json!([{ "order_id": request.get_number("order"), "line": 1 }]),
            _ => return respond_with_status(404),
        })
    });
    let tables = json!({
        "shops": { "path": "shops", "primaryKey": ["id"] },
        "orders": { "path": "shops/{shop_id}/orders", "primaryKey": ["id"] },
        "lines": { "path": "lines?order={order_id}", "primaryKey": ["order_id", "line"] },
    });
    save_api(&fixture, &api.url, json!({ "tables": tables, "requestsPerSecond": 20 }), json!({})).await;
    let lines = build_sub_transfer("lines", "order_id", json!({}));
    let orders = build_sub_transfer("orders", "shop_id", json!({ "subTransfers": [lines] }));
    let filters = json!([{ "field": "id", "operator": "NE", "value": "hidden" }]);
    fixture.create_copy_transfer("shops", json!({ "subTransfers": [orders], "sourceFilters": filters })).await;

    let started_at = std::time::Instant::now();
    assert_eq!(fixture.run_transfer("shops").await.expect_success(), "9 inserted");
    let requests = api.take_requests();
    assert_eq!(requests.len(), 7);
    // A lower bound, which no load on the machine can break.
    assert!((requests[6].received_at - started_at).as_millis() >= 6 * 50);
    assert_eq!(
        fixture.destination.query_text("SELECT id, shop_id, note FROM orders").await,
        "1|a/b?c=1|~ 2|a/b?c=1|~ 3|é|late column"
    );
    assert_eq!(fixture.dry_run_then_run("shops").await, "9 unchanged");

    let alone = json!({ "code": "ALONE", "destinationTable": "other" });
    fixture.create_copy_transfer("orders", alone).await;
    let problems = fixture.get_transfer_field("ALONE", "problems { message }").await;
    assert!(problems.to_string().contains("only a child transfer can read it"), "{problems}");

    // The API ignores the parameter, so its records belong to another parent.
    api.set_handler(|request| match request.uri.path() {
        "/shops" => respond_with_json(json!([{ "id": "a" }])),
        "/lines" => respond_with_json(json!([{ "order_id": 7, "line": 1 }])),
        _ => respond_with_json(json!([{ "id": 1 }])),
    });
    fixture.run_transfer("shops").await.expect_failure("has another value in \"order_id\"");
}
