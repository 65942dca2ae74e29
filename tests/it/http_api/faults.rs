//! Failures of an API, and what happens to credentials.

use axum::response::{IntoResponse, Response};

use super::mock::*;
use super::{build_records, create_fixture, save_api};
use crate::support::*;
use crate::transfer_run::fixture::merge_json;

const SECRET: &str = "very-secret";

fn build_options(overrides: Value) -> Value {
    let pagination = json!({ "type": "nextUrl", "path": "next" });
    let items = json!({ "path": "items", "records": "data", "primaryKey": ["id"], "pagination": pagination });
    merge_json(json!({ "tables": { "items": items } }), overrides)
}

fn build_page(ids: impl IntoIterator<Item = usize>, next_url: Option<&str>) -> Response {
    respond_with_json(json!({ "data": build_records(ids), "next": next_url }))
}

#[tokio::test]
async fn a_fault_on_the_last_page_is_retried_or_fails_the_run_without_a_write() {
    let (fixture, api) = (create_fixture().await, ApiMock::start().await);
    save_api(&fixture, &api.url, build_options(json!({ "auth": { "type": "bearer" } })), json!({ "token": SECRET }))
        .await;
    fixture.destination.execute("CREATE TABLE items (id INTEGER PRIMARY KEY); INSERT INTO items VALUES (9)").await;
    fixture.create_copy_transfer("items", json!({ "delete": true })).await;

    type BuildResponse = fn() -> Response;
    let faults: [(BuildResponse, &str); 13] = [
        (|| respond_with_status(503), "Page 2 of the table \"items\" cannot be read. 127.0.0.1 answered 503"),
        (drop_response, "was lost"),
        (|| respond_with_header(429, "retry-after", "86400"), "lower requestsPerSecond"),
        (|| (axum::http::StatusCode::UNAUTHORIZED, SECRET).into_response(), "Check the data store's auth"),
        (|| "<html>Please sign in</html>".into_response(), "is not a JSON object or array"),
        (|| r#"{"data": [{"id": 3}"#.into_response(), "is not a JSON object or array"),
        (|| respond_with_json(json!({ "data": null, "error": "busy" })), "has no array at \"data\""),
        (|| respond_with_json(json!({ "data": [], "error": "quota" })), "reports an error in \"error\""),
        (|| respond_with_json(json!({ "data": [1] })), "not a JSON object"),
        (|| build_page([1, 2], Some("?page=3")), "repeats an earlier page"),
        (|| build_page([], Some("?page=2&key=very-secret")), "leads to a page that was already read"),
        (|| respond_with_header(302, "location", "?page=2"), "redirected more than 10 times"),
        (|| respond_with_json(json!({ "data": [{ "id": 3, "a": 1 }, { "id": 3, "a": 2 }] })), "is not unique"),
    ];
    for (build_fault, expected) in faults {
        api.set_handler(move |request| match request.get_number("page") {
            0 => build_page([1, 2], Some("?page=2&key=very-secret")),
            _ => build_fault(),
        });
        let run = fixture.run_transfer("items").await;
        assert!(!run.expect_failure(expected).0.to_string().contains(SECRET), "{}", run.0);
        assert_eq!(fixture.destination.dump_table("items").await, "9", "{expected}");
    }
    assert!(!fixture.server.read_log().contains(SECRET));

    let mut faults = vec![respond_with_status(500), drop_response(), respond_with_header(429, "retry-after", "1")];
    api.set_handler(move |request| match request.get_number("page") {
        0 => build_page([1, 2], Some("?page=2")),
        _ => faults.pop().unwrap_or_else(|| build_page([3], None)),
    });
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "3 inserted, 1 deleted");
    let requests = api.take_requests();
    assert!((requests[2].received_at - requests[1].received_at).as_secs() >= 1, "Retry-After was not obeyed");
    assert!(requests.iter().all(|request| request.get_header("authorization") == format!("Bearer {SECRET}")));

    // Without pagination, all pages but the first would be lost.
    let unpaged =
        json!({ "tables": { "items": { "path": "items", "records": "data" } }, "auth": { "type": "bearer" } });
    save_api(&fixture, &api.url, unpaged, json!({})).await;
    fixture.run_transfer("items").await.expect_failure("announces a next page in \"next\"");
    let table = json!({ "path": "items", "records": "data", "pagination": { "type": "nextUrl", "path": "nxt" } });
    let misspelled = json!({ "tables": { "items": table }, "auth": { "type": "bearer" } });
    save_api(&fixture, &api.url, misspelled, json!({})).await;
    fixture.run_transfer("items").await.expect_failure("not where the table's pagination expects it");
    api.set_handler(|_| respond_with_json(json!({ "data": build_records([1, 2]), "total": 3 })));
    fixture.run_transfer("items").await.expect_failure("announces a next page in \"total\"");
}

#[tokio::test]
async fn credentials_reach_only_the_origin_of_the_data_store() {
    let (fixture, api, other_origin) = (create_fixture().await, ApiMock::start().await, ApiMock::start().await);
    let other_url = other_origin.url.clone();
    let own_url = api.url.clone();
    let mut token_count = 0;
    api.set_handler(move |request| match request.uri.path() {
        "/token" => {
            token_count += 1;
            respond_with_json(json!({ "access_token": format!("token-{token_count}"), "expires_in": "3600" }))
        }
        "/items" => build_page([1], Some(&format!("{other_url}/linked"))),
        // The first token expires before its time.
        _ if request.get_header("authorization") == "Bearer token-1" => respond_with_status(401),
        _ => respond_with_header(307, "location", &format!("{other_url}/redirected")),
    });
    other_origin.set_handler(move |request| match request.uri.path() {
        "/linked" => build_page([2], Some(&format!("{own_url}/moved"))),
        _ => build_page([3], None),
    });
    let token_url = format!("{}/token", api.url);
    let oauth2 = json!({ "type": "oauth2", "tokenUrl": token_url, "clientId": "app", "scope": "read" });
    let cases = [
        (json!({ "type": "bearer" }), "token", "authorization", "Bearer very-secret"),
        (json!({ "type": "header", "name": "X-Api-Key" }), "token", "x-api-key", SECRET),
        (json!({ "type": "basic", "username": "me" }), "password", "authorization", "Basic bWU6dmVyeS1zZWNyZXQ="),
        (oauth2.clone(), "clientSecret", "authorization", "Bearer token-2"),
    ];
    fixture.create_copy_transfer("items", json!({})).await;
    let mut last_requests = Vec::new();
    for (auth, secret_name, header, expected) in cases {
        let options = build_options(json!({ "auth": auth, "headers": { "X-Version": "2" } }));
        save_api(&fixture, &api.url, options, json!({ secret_name: SECRET })).await;
        fixture.run_transfer("items").await.expect_success();
        assert_eq!(fixture.destination.dump_table("items").await, "1 2 3");
        last_requests = api.take_requests();
        let last_request = last_requests.last().unwrap();
        assert_eq!((last_request.get_header(header), last_request.get_header("x-version")), (expected, "2"));
        let foreign_requests = other_origin.take_requests();
        assert_eq!(foreign_requests.len(), 2);
        for request in foreign_requests {
            assert_eq!([header, "x-version", "referer"].map(|name| request.get_header(name)), [""; 3]);
        }
    }
    let paths: Vec<_> = last_requests.iter().map(|request| request.uri.path()).collect();
    assert_eq!(paths, ["/token", "/items", "/moved", "/token", "/moved"]);
    assert_eq!(
        last_requests[0].body,
        "grant_type=client_credentials&scope=read&client_id=app&client_secret=very-secret"
    );

    // An edit cannot send the stored secret elsewhere, and invalid options are named.
    let moved_auth = merge_json(oauth2, json!({ "tokenUrl": format!("{}/token", other_origin.url) }));
    for (options, expected) in [
        (json!({ "allowHttp": true, "auth": moved_auth }), "needs the secret clientSecret"),
        (json!({}), "allowHttp"),
        (json!({ "allowHttp": true, "headers": { "Authorization": "a" } }), "not encrypted"),
        (json!({ "allowHttp": true, "requestsPerSecond": 0 }), "requestsPerSecond must be"),
        (json!({ "allowHttp": true, "tables": { "a": { "path": "https://other.test/a" } } }), "must be relative"),
        (json!({ "allowHttp": true, "tables": { "a": { "path": "a", "columns": { "b": "int4" } } } }), "INTEGER"),
        (json!({ "tables": { "a": { "path": "a", "pagination": { "type": "none", "size": 1 } } } }), "size"),
    ] {
        let input = json!({ "input": { "name": "source", "url": api.url, "options": options } });
        let mutation = "mutation($input: DataStoreInput!) { saveDataStore(input: $input) { id } }";
        let error = fixture.server.expect_error("BAD_USER_INPUT", mutation, input).await;
        assert!(error.to_string().contains(expected), "{expected}: {error}");
    }

    fixture.write_file("a.csv", "id\n1\n");
    let into_api = json!({ "source": "files", "sourceTable": "a.csv", "destination": "source" });
    fixture.create_copy_transfer("into_api", into_api).await;
    let problems = fixture.get_transfer_field("into_api", "problems { message }").await;
    assert!(problems.to_string().contains("read-only"), "{problems}");
}
