//! Deletes and cursors, on a source whose paging can skip rows.

use std::sync::Arc;

use chrono::{SecondsFormat, TimeDelta, Utc};
use parking_lot::Mutex;

use super::mock::*;
use super::{build_records, create_fixture, save_api};
use crate::support::*;

#[tokio::test]
async fn a_row_is_deleted_only_if_a_second_pass_misses_it_too() {
    let (fixture, api) = (create_fixture().await, ApiMock::start().await);
    let tables = json!({ "items": { "path": "items", "primaryKey": ["id"] }, "keyless": { "path": "items" } });
    save_api(&fixture, &api.url, json!({ "tables": tables }), json!({})).await;
    let serve_passes = |first: &'static [usize], second: &'static [usize]| {
        let mut passes = [first, second].into_iter().cycle();
        api.set_handler(move |_| respond_with_json(build_records(passes.next().unwrap().iter().copied())));
    };
    for table in ["items", "keyless"] {
        fixture.create_copy_transfer(table, json!({ "delete": true, "tableLinks": [{ "destination": "id" }] })).await;
        serve_passes(&[1, 2, 3, 4], &[]);
        assert_eq!(fixture.run_transfer(table).await.expect_success(), "4 inserted");
        assert_eq!(api.take_requests().len(), 1);
    }

    serve_passes(&[1, 2], &[1, 3]);
    assert_eq!(fixture.dry_run_then_run("items").await, "3 unchanged, 1 deleted");
    assert_eq!(fixture.destination.dump_table("items").await, "1 2 3");
    fixture.run_transfer("keyless").await.expect_failure("Give the table a primaryKey");
    serve_passes(&[1, 2], &[2, 1]);
    assert_eq!(fixture.run_transfer("keyless").await.expect_success(), "2 unchanged, 2 deleted");

    serve_passes(&[], &[]);
    fixture.run_transfer("items").await.expect_failure("The source is empty");
}

#[tokio::test]
async fn a_cursor_requests_only_changes_and_stays_behind_the_clock() {
    let (fixture, api) = (create_fixture().await, ApiMock::start().await);
    let recent = (Utc::now() - TimeDelta::seconds(1)).to_rfc3339_opts(SecondsFormat::Secs, true);
    let rows = Arc::new(Mutex::new(vec![
        json!({ "id": 1, "updated": "2020-01-01T00:00:00Z" }),
        json!({ "id": 2, "updated": "2020-01-02T00:00:00Z" }),
        json!({ "id": 3, "updated": recent }),
    ]));
    let served_rows = rows.clone();
    api.set_handler(move |request| {
        let since = request.get_parameter("since").unwrap_or_default();
        let mut rows = served_rows.lock();
        let page = rows.iter().filter(|row| row["updated"].as_str().unwrap() > since.as_str() && row["id"] != 0);
        let response = respond_with_json(page.cloned().collect());
        // Paging skips a row with the id 0 once.
        for row in rows.iter_mut().filter(|row| row["id"] == 0) {
            row["id"] = json!(5);
        }
        response
    });
    let items = json!({ "path": "items", "primaryKey": ["id"], "cursorParameter": "since" });
    save_api(&fixture, &api.url, json!({ "tables": { "items": items } }), json!({})).await;
    fixture.create_copy_transfer("items", json!({ "cursorField": "updated" })).await;
    let take_parameters = || {
        let requests = api.take_requests();
        requests.iter().map(|request| request.get_parameter("since").unwrap_or("-".into())).collect::<Vec<_>>()
    };

    assert_eq!(fixture.run_transfer("items").await.expect_success(), "3 inserted");
    assert_eq!(take_parameters(), ["-", "-"]);
    rows.lock().push(json!({ "id": 0, "updated": "2020-01-03T00:00:00Z" }));
    rows.lock().push(json!({ "id": 4, "updated": "2020-01-04T00:00:00Z" }));
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted, 2 unchanged");
    assert_eq!(take_parameters(), ["2020-01-01T23:59:59Z"; 2]);

    // A property that only a changed row has is found, and so is one that an old row has gained.
    rows.lock()[0]["note"] = json!("old");
    rows.lock().push(json!({ "id": 6, "updated": "2020-01-05T00:00:00Z", "note": "new" }));
    fixture.run_transfer("items").await.expect_success();
    assert_eq!(fixture.destination.query_text("SELECT id, note FROM items").await, "1|old 2|~ 3|~ 4|~ 5|~ 6|new");

    api.take_requests();
    assert_eq!(fixture.dry_run_then_run("items").await, "2 unchanged");
    assert_eq!(take_parameters(), ["2020-01-04T23:59:59Z"; 4]);
}
