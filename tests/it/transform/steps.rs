//! The behaviour of each step method, and tests of selected records.

use super::*;
use crate::support::{Catalog, Server};

on_both_catalogs!(
    a_failed_step_leaves_none_of_its_writes,
    overwrites_and_messages_are_logged,
    json_is_copied_to_fields_and_back,
    a_step_writes_another_table,
    record_scopes_store_nothing,
);

async fn test_first_record(server: &Server, steps: Value, log: bool) -> Value {
    let variables = json!({ "table": "t", "scope": "FIRST_RECORD", "steps": steps, "log": log });
    server.execute(&build_test_query(), variables).await["records"][0]["after"].take()
}

async fn a_failed_step_leaves_none_of_its_writes(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "n:INTEGER s:TEXT j:JSON ts:TIMESTAMP", json!([])).await;
    insert_payloads(&server, "t", json!([{ "list": [2, 1], "inner": {} }])).await;
    for (failing_code, expected_text) in [
        ("throw new Error('no')", "Error: no (line 2)"),
        ("missing.name", "(line 2)"),
        ("leak = 1", "leak is not defined"),
        ("record.id = 5", "'id' is read-only"),
        ("record.create_ts = null", "read-only"),
        ("record.source_payload = {}", "read-only"),
        ("record.source_payload.inner.added = 1", "not extensible"),
        ("record.source_payload.list.sort()", "read-only"),
        ("delete record.source_payload", "delete"),
        ("record.error = false", "read-only"),
        ("record.n = 1.5", "\"n\" is not a whole number"),
        ("record.n = 2n ** 63n", "\"n\" is outside the range"),
        ("record.s = '\\0'", "NUL"),
        ("record.ts = new Date(-8e15)", "outside the years"),
        ("record.s = record.celcius * 1.8", "\"s\" is NaN"),
        ("record.n = Number.MAX_SAFE_INTEGER + 2", "calculate with BigInt"),
        ("throw null", "The script threw null"),
        ("record.loose = NaN", "\"loose\""),
        ("record.j = Array(101).fill().reduce((inner) => [inner], 1)", "nested deeper"),
        ("record.s = record.t = 'x'.repeat(3 << 20)", "4 MiB"),
        ("(async () => {})()", "synchronous"),
        ("(function dive() { dive() })()", "call stack"),
        ("new Uint8Array(1e8)", "memory limit of 64 MiB (line 2)"),
        ("Array.prototype.reverse.call({ length: 2 ** 50 })", "time limit of 1 s"),
    ] {
        let second = build_script_step(&format!("record.n = 2; record.j.a = 2; record.loose = 2;\n{failing_code}"));
        let after = test_first_record(
            &server,
            json!([build_script_step("record.n = 1; record.j = { a: 1 }"), second, build_script_step("record.n = 3")]),
            false,
        )
        .await;
        assert_eq!(after["fields"], json!({ "n": 1, "s": null, "j": { "a": 1 }, "ts": null }), "{failing_code}");
        assert_eq!((&after["error"], pluck(&after["log"], "/step")), (&json!(true), json!([2])), "{failing_code}");
        assert_eq!(after["log"][0]["kind"], "ERROR");
        assert_contains(&after["log"][0]["message"], expected_text);
    }
}

async fn overwrites_and_messages_are_logged(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "n:INTEGER", json!([])).await;
    insert_payloads(&server, "t", json!([{}])).await;
    let steps = json!([
        build_script_step("record.n = 1; console.log('n is', record.n, { a: 1n }); record.n = 2"),
        build_script_step("record.id = 7")
    ]);
    let after = test_first_record(&server, steps.clone(), true).await;
    assert_eq!(after["fields"]["n"], 2);
    insta::allow_duplicates! {
        let entries: Vec<_> = after["log"].as_array().unwrap().iter().map(Value::to_string).collect();
        insta::assert_snapshot!(entries[..3].join("\n"), @r#"
        {"kind":"MESSAGE","step":1,"message":"n is 1 {\"a\":1}","field":null}
        {"kind":"OVERWRITE","step":1,"message":"Overwrite of \"n\": old value 1, new value 2.","field":"n"}
        {"kind":"OVERWRITE","step":2,"message":"Overwrite of \"id\": old value 1, new value 7.","field":"id"}
        "#);
    }
    assert_eq!(after["log"][3]["kind"], "ERROR");
    assert_eq!(pluck(&test_first_record(&server, steps, false).await["log"], "/kind"), json!(["MESSAGE", "ERROR"]));

    let verbose_record = test_first_record(
        &server,
        json!([build_script_step("for (let i = 0; i < 500; i++) console.log('x'.repeat(5000))")]),
        false,
    )
    .await;
    assert_eq!((verbose_record["log"].as_array().unwrap().len(), &verbose_record["error"]), (101, &json!(false)));
    assert!(verbose_record.to_string().len() < 250_000);
}

async fn json_is_copied_to_fields_and_back(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let to_fields = [
        "source_payload.a.b[0] first",
        "source_payload.a.b[last] last",
        "source_payload.a.gone[3].x absent",
        "source_payload[\"x.y\"] exact",
        "source_payload.when ts %d.%m.%Y %H:%M %z",
        "source_payload.hex bytes hex",
        "source_payload.b64 text base64",
    ];
    let to_json = ["doc.items[1].n first", "doc.items[last].at ts %H:%M", "doc.bytes bytes base64", "doc.exact exact"];
    let steps = json!([
        build_mapping_step("JSON_TO_TABLE_FIELDS", &to_fields),
        build_mapping_step("TABLE_FIELDS_TO_JSON", &to_json)
    ]);
    create_table(
        &server,
        "t",
        "first:INTEGER absent:TEXT exact:DECIMAL ts:TIMESTAMP bytes:BINARY text:TEXT doc:JSON",
        steps,
    )
    .await;
    let valid_payload = r#"{"a":{"b":[1,2,3]},"x.y":0.12345678901234567890123,"when":"29.03.2026 02:30 +0200","hex":"00ff","b64":"aMOp"}"#;
    server
        .upload_records(
            "t",
            "application/jsonl",
            format!("{valid_payload}\n{{\"a\":{{\"b\":[1]}},\"when\":\"31.02.2026 00:00 +0000\"}}"),
        )
        .await;
    let records = list_records(&server, "t").await;
    let expected = r#"{"first":1,"absent":null,"exact":"0.12345678901234567890123","ts":"2026-03-29T00:30:00Z","bytes":"\\x00ff",
        "text":"hé","doc":{"items":[null,{"n":1,"at":"00:30"}],"bytes":"AP8=","exact":0.12345678901234567890123},"last":3}"#;
    assert_eq!(records[0]["fields"], serde_json::from_str::<Value>(expected).unwrap());
    assert_eq!(records[1]["fields"]["first"], json!(null));
    assert_contains(&records[1]["log"][0]["message"], "\"ts\" is not a date or time");

    create_table(
        &server,
        "made",
        "n:INTEGER",
        json!([build_mapping_step("TABLE_FIELDS_TO_JSON", &["source_payload.n n"])]),
    )
    .await;
    let records = json!([{ "fields": { "n": 1 } }, { "sourcePayload": {}, "fields": { "n": 1 } }]);
    server.execute(INSERT_RECORDS, json!({ "table": "made", "records": records })).await;
    rerun_steps(&server, "made", json!(null)).await;
    let records = list_records(&server, "made").await;
    assert_eq!(pluck(&records, "/sourcePayloadText"), json!([r#"{"n":1}"#, "{}"]));
    assert_eq!(pluck(&records, "/error"), json!([false, true]));
}

async fn a_step_writes_another_table(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(
        &server,
        "lines",
        "n:INTEGER source_id:INTEGER",
        json!([build_script_step("record.twice = 2 * record.n")]),
    )
    .await;
    create_table(&server, "orders", "", json!([build_derive_step("lines", &["source_payload.a n"])])).await;
    assert_eq!(
        insert_payloads(&server, "orders", json!([{ "a": "x", "b": 5 }, { "a": 1, "b": 6 }])).await["errorCount"],
        1
    );
    let build_line = |n: i64, id: i64| json!({ "n": n, "source_id": id, "source_table": "orders", "twice": 2 * n });
    assert_eq!(list_record_fields(&server, "lines").await, json!([build_line(1, 2)]));

    let steps = json!([build_derive_step("lines", &["source_payload.b n"])]);
    assert_eq!(
        server.wait_for_run(&start_table_test(&server, "orders", steps.clone()).await).await["status"],
        "SUCCEEDED"
    );
    server.execute(&build_test_query(), json!({ "table": "orders", "scope": "LAST_RECORD", "steps": steps })).await;
    assert_eq!(list_record_fields(&server, "lines").await, json!([build_line(1, 2)]));

    alter_table(&server, "orders", json!({ "transformSteps": steps })).await;
    for _ in 0..2 {
        rerun_steps(&server, "orders", json!(null)).await;
        assert_eq!(list_record_fields(&server, "lines").await, json!([build_line(6, 2), build_line(5, 1)]));
    }
    let cyclic_patch =
        json!({ "table": "lines", "input": { "transformSteps": [build_derive_step("orders", &["n n"])] } });
    assert_contains(
        &server.expect_error("BAD_USER_INPUT", ALTER_TABLE, cyclic_patch).await["message"],
        "lines → orders → lines",
    );
    assert_contains(
        &server.expect_error("BAD_USER_INPUT", DELETE_TABLE, json!({ "table": "lines" })).await["message"],
        "\"orders\"",
    );
}

async fn record_scopes_store_nothing(catalog: Catalog) {
    let (server, query) = (Server::start(catalog).await, build_test_query());
    create_table(&server, "t", "n:INTEGER", json!([build_script_step("record.n = record.source_payload")])).await;
    server.expect_error("NOT_FOUND", &query, json!({ "table": "t", "scope": "FIRST_RECORD" })).await;
    insert_payloads(&server, "t", json!([10, "bad", 30])).await;
    let before = list_records(&server, "t").await;
    let steps = json!([build_script_step("record.n += 1")]);
    for (scope, ids, tested) in [
        ("FIRST_RECORD", json!(null), json!([1])),
        ("LAST_RECORD", json!(null), json!([3])),
        ("SPECIFIC_RECORDS", json!([3, 1, 3]), json!([3, 1, 3])),
    ] {
        let test = server.execute(&query, json!({ "table": "t", "scope": scope, "ids": ids, "steps": steps })).await;
        assert_eq!(pluck(&test["records"], "/after/recordId"), tested);
    }
    let test =
        server.execute(&query, json!({ "table": "t", "scope": "SPECIFIC_RECORDS", "ids": [2], "steps": steps })).await;
    let record = &test["records"][0];
    assert_eq!(
        (&record["before"], &record["after"]["error"], &record["after"]["log"]),
        (&before[1], &json!(false), &json!([]))
    );
    assert_eq!(record["changes"], json!([{ "field": "n", "before": null, "after": 1 }]));

    server.expect_error("NOT_FOUND", &query, json!({ "table": "t", "scope": "SPECIFIC_RECORDS", "ids": [1, 4] })).await;
    server.expect_error("BAD_USER_INPUT", &query, json!({ "table": "t", "scope": "SPECIFIC_RECORDS" })).await;
    let broken = json!({ "table": "t", "scope": "ALL_RECORDS", "steps": [build_script_step("\nlet = =")] });
    assert_contains(&server.expect_error("BAD_USER_INPUT", &query, broken).await["message"], "line 2, column");
    assert_eq!(list_records(&server, "t").await, before);
}
