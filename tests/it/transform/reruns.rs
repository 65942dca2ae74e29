//! Reruns and updates start from the inserted state of a record, and advance its `update_ts`.

use ferryline::connector::WriteTarget;

use super::connector::{build_batch, get_columns, open_connector};
use super::*;
use crate::support::{Catalog, Server};

on_both_catalogs!(
    a_rerun_stores_what_an_insert_would,
    a_test_starts_as_a_rerun_does_unless_it_is_given_steps,
    inserted_values_follow_a_later_declaration,
    a_rerun_replaces_what_a_step_wrote_to_another_table,
    a_rerun_deletes_the_derived_records_of_a_failed_record,
    an_update_by_a_transfer_starts_from_the_inserted_state,
    a_cursor_on_update_ts_delivers_every_change,
    update_ts_is_read_only_unless_a_new_table_declares_it,
);

const RERUN_FROM: &str = r#"mutation($from: RecordState, $version: Long) {
    rerunIntegrationTableTransformSteps(tableName: "t", startFrom: $from, expectedVersion: $version) { id } }"#;

async fn insert_fields(server: &Server, table: &str, fields: Value) -> Value {
    server.execute(INSERT_RECORDS, json!({ "table": table, "records": [{ "fields": fields }] })).await
}

async fn set_script(server: &Server, code: &str) {
    alter_table(server, "t", json!({ "transformSteps": [build_script_step(code)] })).await;
}

async fn rerun_from_stored(server: &Server) {
    let run = server.execute(RERUN_FROM, json!({ "from": "STORED" })).await;
    assert_eq!(server.wait_for_run(&run["id"]).await["status"], "SUCCEEDED");
}

/// Returns `createTs` and `updateTs` of the first record.
async fn read_timestamps(server: &Server, table: &str) -> [chrono::DateTime<chrono::Utc>; 2] {
    let table = describe_table(server, table, "records { nodes { createTs updateTs } }").await;
    ["createTs", "updateTs"].map(|name| table["records"]["nodes"][0][name].as_str().unwrap().parse().unwrap())
}

/// Updates records as a transfer does. The first of `column_names` is the key.
async fn update_records(server: &Server, table_name: &str, column_names: &str, values: Value) {
    let store = open_connector(server).await;
    let table = store.describe_table(table_name).await.unwrap().unwrap();
    let target = WriteTarget::new(&table, get_columns(&table, column_names));
    let mut writer = store.begin_write().await.unwrap();
    writer.update(&target, 1, build_batch(&target, values).into_stream()).await.unwrap();
    writer.commit().await.unwrap();
}

async fn a_rerun_stores_what_an_insert_would(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let faulty_code =
        "record.amount /= 100; record.flag = record.loose = true; delete record.note; record.source_payload = 1";
    create_table(&server, "t", "amount:DECIMAL flag:BOOLEAN", json!([build_script_step(faulty_code)])).await;
    let inserted = json!({ "amount": 1999, "note": "kept" });
    insert_fields(&server, "t", inserted.clone()).await;
    let [created, updated] = read_timestamps(&server, "t").await;
    assert_eq!(created, updated);
    assert_eq!(rerun_steps(&server, "t", json!(null)).await["counts"]["unchanged"], 1);
    assert_eq!(read_timestamps(&server, "t").await, [created, created]);

    set_script(&server, "record.amount /= 100; record.source_payload = 2").await;
    server.expect_error("VERSION_CONFLICT", RERUN_FROM, json!({ "version": 1 })).await;
    let run = server.execute(RERUN_FROM, json!({ "version": 2 })).await;
    assert_eq!(server.wait_for_run(&run["id"]).await["counts"]["updated"], 1);
    insert_fields(&server, "t", inserted).await;
    let expected = json!({ "amount": "19.99", "flag": null, "note": "kept" });
    assert_eq!(list_record_fields(&server, "t").await, json!([expected, expected]));
    assert_eq!(pluck(&list_records(&server, "t").await, "/sourcePayloadText"), json!(["2", "2"]));
    let [created_after, updated_after] = read_timestamps(&server, "t").await;
    assert!(created_after == created && updated_after > created);

    set_script(&server, "record.amount *= 2").await;
    rerun_from_stored(&server).await;
    assert_eq!(list_record_fields(&server, "t").await[0]["amount"], "39.98");
    alter_table(&server, "t", json!({ "transformSteps": [] })).await;
    rerun_steps(&server, "t", json!(null)).await;
    assert_eq!(list_record_fields(&server, "t").await[0], json!({ "amount": "1999", "flag": null, "note": "kept" }));
}

async fn a_test_starts_as_a_rerun_does_unless_it_is_given_steps(catalog: Catalog) {
    let (server, steps) = (Server::start(catalog).await, json!([build_script_step("record.n += 1")]));
    create_table(&server, "t", "n:INTEGER", steps.clone()).await;
    insert_fields(&server, "t", json!({ "n": 0 })).await;
    let query = r#"mutation($scope: TestTransformScope!, $steps: [TransformStepInput!], $from: RecordState) {
        testIntegrationTableTransformSteps(tableName: "t", testTransformScope: $scope, transformSteps: $steps, startFrom: $from) {
            run { id } records { after: recordAfterBeingTransformed { fields } } } }"#;
    for (mut variables, expected) in [
        (json!({}), 1),
        (json!({ "from": "STORED" }), 2),
        (json!({ "steps": steps }), 2),
        (json!({ "steps": steps, "from": "INSERTED" }), 1),
    ] {
        variables["scope"] = "FIRST_RECORD".into();
        assert_eq!(server.execute(query, variables.clone()).await["records"][0]["after"]["fields"]["n"], expected);
        variables["scope"] = "ALL_RECORDS".into();
        server.wait_for_run(&server.execute(query, variables).await["run"]["id"]).await;
        assert_eq!(
            count_records(&server, "t", true, &format!(r#"{{ field: "n", operator: EQ, value: {expected} }}"#)).await,
            1
        );
    }
}

async fn inserted_values_follow_a_later_declaration(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "", json!([build_script_step("record.n = parseInt(record.n) + 1")])).await;
    insert_fields(&server, "t", json!({ "n": 1 })).await;
    insert_fields(&server, "t", json!({ "n": "5 pieces" })).await;
    alter_table(&server, "t", json!({ "addFields": build_fields("n:INTEGER") })).await;
    set_script(&server, "record.n += 10").await;
    assert_eq!(rerun_steps(&server, "t", json!(null)).await["counts"]["rejected"], 1);
    assert_eq!(list_record_fields(&server, "t").await, json!([{ "n": 11 }, { "n": 6 }]));
    assert_eq!(count_records(&server, "t", false, r#"{ field: "n", operator: EQ, value: 11 }"#).await, 1);
    assert_contains(
        &list_records(&server, "t").await[1]["log"][0]["message"],
        "The inserted value of \"n\" is not a number",
    );
}

async fn a_rerun_replaces_what_a_step_wrote_to_another_table(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let write_both = |lines: &[&str]| json!([build_derive_step("plain", lines), build_derive_step("scripted", lines)]);
    create_table(&server, "plain", "n:INTEGER wrong:INTEGER note:TEXT", json!([])).await;
    create_table(
        &server,
        "scripted",
        "n:INTEGER wrong:INTEGER note:TEXT",
        json!([build_script_step("record.n *= 10")]),
    )
    .await;
    create_table(&server, "t", "", write_both(&["source_payload n", "source_payload wrong", "source_payload loose"]))
        .await;
    insert_payloads(&server, "t", json!([1])).await;
    for table in ["plain", "scripted"] {
        update_records(&server, table, "id note", json!([[1, "from a transfer"]])).await;
    }
    alter_table(&server, "t", json!({ "transformSteps": write_both(&["source_payload n"]) })).await;
    for (table, n) in [("plain", 1), ("scripted", 10)] {
        rerun_steps(&server, "t", json!(null)).await;
        let timestamps = read_timestamps(&server, table).await;
        let expected = json!({ "n": n, "wrong": null, "note": "from a transfer", "source_table": "t", "source_id": 1 });
        assert_eq!(list_record_fields(&server, table).await, json!([expected]));
        rerun_steps(&server, "t", json!(null)).await;
        assert_eq!(read_timestamps(&server, table).await, timestamps);
    }
}

async fn a_rerun_deletes_the_derived_records_of_a_failed_record(catalog: Catalog) {
    let (server, write_child) = (Server::start(catalog).await, build_derive_step("child", &["source_payload n"]));
    create_table(&server, "grandchild", "n:INTEGER", json!([])).await;
    create_table(&server, "child", "n:INTEGER", json!([build_derive_step("grandchild", &["n n"])])).await;
    create_table(&server, "t", "", json!([write_child])).await;
    insert_payloads(&server, "t", json!([1, -5, 2])).await;
    let validation = build_script_step("if (record.source_payload < 0) throw new Error('negative')");
    alter_table(&server, "t", json!({ "transformSteps": [validation, write_child] })).await;
    rerun_from_stored(&server).await;
    assert_eq!(pluck(&list_record_fields(&server, "child").await, "/n"), json!([1, -5, 2]));
    for _ in 0..2 {
        rerun_steps(&server, "t", json!(null)).await;
        for table in ["child", "grandchild"] {
            assert_eq!(pluck(&list_record_fields(&server, table).await, "/n"), json!([1, 2]));
            assert_eq!(describe_table(&server, table, "recordCount").await["recordCount"], 2);
        }
    }
}

async fn an_update_by_a_transfer_starts_from_the_inserted_state(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(
        &server,
        "t",
        "amount:DECIMAL name:TEXT",
        json!([build_script_step("record.amount /= 100; record.seen = true")]),
    )
    .await;
    insert_fields(&server, "t", json!({ "amount": 1999, "name": "a" })).await;
    update_records(&server, "t", "id name", json!([[1, "b"]])).await;
    assert_eq!(list_record_fields(&server, "t").await, json!([{ "amount": "19.99", "name": "b", "seen": true }]));
    let timestamps @ [created, updated] = read_timestamps(&server, "t").await;
    assert!(updated > created);
    update_records(&server, "t", "id amount", json!([[1, "1999"]])).await;
    assert_eq!(read_timestamps(&server, "t").await, timestamps);

    alter_table(&server, "t", json!({ "disableTransformSteps": true })).await;
    update_records(&server, "t", "id amount name", json!([[1, "500", null]])).await;
    assert_eq!(list_record_fields(&server, "t").await, json!([{ "amount": "500", "name": null, "seen": true }]));
    assert!(read_timestamps(&server, "t").await[1] > updated);
    rerun_steps(&server, "t", json!(null)).await;
    assert_eq!(list_record_fields(&server, "t").await, json!([{ "amount": "5", "name": null, "seen": true }]));
}

async fn a_cursor_on_update_ts_delivers_every_change(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "n:INTEGER", json!([])).await;
    server.save_data_store(json!({ "name": "copy", "url": "sqlite:copy.db" })).await;
    let create_transfer = r#"mutation { createTransfer(input: { code: "COPY", description: "A test", source: "tables", sourceTable: "t",
        destination: "copy", destinationTable: "t", cursorField: "update_ts", tableLinks: [{ destination: "id", source: "id" }]
        fieldMappings: [{ destination: "n", source: "n" }] }) { id } }"#;
    server.execute(create_transfer, json!({})).await;
    let run_transfer = async || {
        let run = server.execute(r#"mutation { runTransfer(code: "COPY") { id } }"#, json!({})).await;
        let run = server.wait_for_run(&run["id"]).await;
        assert_eq!(run["status"], "SUCCEEDED", "{run}");
        let copy = rusqlite::Connection::open(server.files_dir().join("copy.db")).unwrap();
        let values = copy.query_row("SELECT group_concat(n, ' ' ORDER BY id) FROM t", [], |row| row.get(0));
        (run["counts"]["read"].as_i64().unwrap(), values.unwrap())
    };
    for n in 1..=4 {
        insert_fields(&server, "t", json!({ "n": n })).await;
    }
    assert_eq!(run_transfer().await, (4, String::from("1 2 3 4")));

    // An update that is uncommitted during one run arrives with the next. Each run also rereads the cursor's own row.
    let store = open_connector(&server).await;
    let table = store.describe_table("t").await.unwrap().unwrap();
    let target = WriteTarget::new(&table, get_columns(&table, "id n"));
    let mut writer = store.begin_write().await.unwrap();
    writer.update(&target, 1, build_batch(&target, json!([[1, 10]])).into_stream()).await.unwrap();
    assert_eq!(run_transfer().await, (1, "1 2 3 4".into()));
    writer.commit().await.unwrap();
    assert_eq!(run_transfer().await, (2, "10 2 3 4".into()));

    set_script(&server, "if (record.id === 2) record.n = 20").await;
    rerun_steps(&server, "t", json!(null)).await;
    assert_eq!(run_transfer().await, (2, "10 20 3 4".into()));
}

async fn update_ts_is_read_only_unless_a_new_table_declares_it(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "", json!([build_script_step("record.update_ts = 'mine'")])).await;
    assert_eq!(insert_payloads(&server, "t", json!([1])).await["errorCount"], 1);
    assert_contains(&list_records(&server, "t").await[0]["log"][0]["message"], "read-only");
    set_script(&server, "record.copy = String(record.update_ts)").await;
    insert_payloads(&server, "t", json!([2])).await;
    assert_contains(&list_records(&server, "t").await[1]["log"][0]["message"], "cannot read 'update_ts'");
    server
        .expect_error(
            "BAD_USER_INPUT",
            INSERT_RECORDS,
            json!({ "table": "t", "records": [{ "fields": { "update_ts": 1 } }] }),
        )
        .await;
    for input in [
        json!({ "addFields": build_fields("Update_TS:TEXT") }),
        json!({ "transformSteps": [build_mapping_step("JSON_TO_TABLE_FIELDS", &["source_payload update_ts"])] }),
    ] {
        server.expect_error("BAD_USER_INPUT", ALTER_TABLE, json!({ "table": "t", "input": input })).await;
    }

    create_table(&server, "own", "update_ts:TEXT", json!([build_script_step("record.update_ts += '!'")])).await;
    insert_fields(&server, "own", json!({ "update_ts": "mine" })).await;
    assert_eq!(
        count_records(&server, "own", false, r#"{ field: "update_ts", operator: EQ, value: "mine!" }"#).await,
        1
    );
    let server_column = r#"{ field: "_ferryline_update_ts", operator: GT, value: "2026-01-01T00:00:00Z" }"#;
    assert_eq!(count_records(&server, "own", false, server_column).await, 1);
}
