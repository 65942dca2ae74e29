//! An incremental extract cannot repeat a row, so it follows a moved source and fails on a replaced one.

use super::*;

pub const CREATE: &str =
    "mutation($input: ExtractConfigurationInput!) { createExtractConfiguration(input: $input) { id } }";

on_each_database!(an_extract_follows_a_moved_source_and_rejects_a_restarted_one);

/// Returns the variables of `CREATE` for an incremental extract of `events`. `query` overrides keys of its query.
pub fn build_input(query: Value) -> Value {
    json!({ "input": {
        "extractConfigurationName": "events", "startDate": "2020-01-01T00:00:00Z", "extractType": "CSV",
        "uploadSpace": "DOWNLOAD", "incremental": true,
        "query": merge_json(json!({ "namespace": "source", "entity": "events" }), query),
    } })
}

async fn run_extract(fixture: &TransferFixture) -> Value {
    let run = fixture.server.execute(r#"mutation { runExtract(name: "events") { id } }"#, json!({})).await;
    fixture.server.wait_for_run(&run["id"]).await
}

pub async fn count_extracted(fixture: &TransferFixture) -> i64 {
    let run = run_extract(fixture).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run:#}");
    run["counts"]["inserted"].as_i64().unwrap()
}

pub async fn get_cursor(fixture: &TransferFixture) -> Value {
    fixture.server.execute(r#"{ extractConfiguration(name: "events") { cursor } }"#, json!({})).await["cursor"].take()
}

pub async fn assert_extract_fails(fixture: &TransferFixture) {
    let run = run_extract(fixture).await;
    assert!(run["error"].as_str().is_some_and(|error| error.contains("setExtractCursor")), "{run:#}");
}

async fn an_extract_follows_a_moved_source_and_rejects_a_restarted_one(fixture: TransferFixture) {
    fixture.source.execute(CREATE_EVENTS).await;
    insert_events(&fixture.source, "old", 1..=100).await;
    fixture.server.execute(CREATE, build_input(json!({ "cursorField": "id" }))).await;
    assert_eq!(count_extracted(&fixture).await, 100);

    let moved = replace_database(&fixture, "source", fixture.source.kind).await;
    copy_database(&fixture.source, &moved, &["events"]).await;
    insert_events(&moved, "new", 101..=105).await;
    assert_eq!(count_extracted(&fixture).await, 5);

    truncate_table(&moved, "events").await;
    insert_events(&moved, "restarted", 1..=105).await;
    assert_extract_fails(&fixture).await;
    fixture.server.execute(r#"mutation { setExtractCursor(name: "events", value: null) { id } }"#, json!({})).await;
    assert_eq!(count_extracted(&fixture).await, 105);
}

#[tokio::test]
async fn a_new_column_repeats_no_row_of_a_table_without_a_key() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute("CREATE TABLE events (id int, name text)").await;
    insert_events(&fixture.source, "old", 1..=3).await;
    fixture.server.execute(CREATE, build_input(json!({ "cursorField": "id" }))).await;
    assert_eq!(count_extracted(&fixture).await, 3);
    fixture.source.execute("ALTER TABLE events ADD size int").await;
    insert_events(&fixture.source, "new", 3..=3).await;
    assert_eq!([count_extracted(&fixture).await, count_extracted(&fixture).await], [1, 0]);
}

#[tokio::test]
async fn update_ts_of_an_integration_table_is_a_cursor() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(CREATE_EVENTS).await;
    insert_events(&fixture.source, "old", 1..=3).await;
    let key = json!([{ "destination": "code", "source": "id" }]);
    let mappings = json!([{ "destination": "name", "source": "name" }]);
    let load = json!({ "code": "load", "destination": "tables", "allFields": false, "tableLinks": key, "fieldMappings": mappings });
    fixture.create_copy_transfer("events", load).await;
    assert_eq!(run_and_count(&fixture, "load").await, (3, 0));
    fixture.create_copy_transfer("events", json!({ "source": "tables", "cursorField": "update_ts" })).await;
    fixture.server.execute(CREATE, build_input(json!({ "namespace": "tables", "cursorField": "update_ts" }))).await;
    assert_eq!((run_and_count(&fixture, "events").await, count_extracted(&fixture).await), ((3, 0), 3));

    fixture.source.execute("UPDATE events SET name = 'corrected' WHERE id = 1").await;
    assert_eq!(run_and_count(&fixture, "load").await, (0, 1));
    assert_eq!((run_and_count(&fixture, "events").await, count_extracted(&fixture).await), ((0, 1), 1));
    assert_eq!(fixture.dry_run_then_run("events").await, "1 unchanged");
}
