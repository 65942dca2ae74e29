//! Inserting, reading and purging records.

use futures::SinkExt;

use super::*;
use crate::support::{Catalog, Server, wait_until};

on_both_catalogs!(
    steps_run_on_each_insert,
    values_round_trip_exactly,
    invalid_records_store_nothing,
    records_are_paged_and_filtered,
    a_slow_upload_does_not_block_inserts,
    concurrent_inserts_get_distinct_ids,
    retention_purges_records_and_ids_are_not_reused,
);

async fn steps_run_on_each_insert(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "f:FLOAT", json!([build_script_step("record.f = record.source_payload.c * 1.8 + 32")]))
        .await;
    assert_eq!(
        insert_payloads(&server, "T", json!([{ "c": 100 }, null])).await,
        json!({ "ids": [1, 2], "errorCount": 1 })
    );
    assert_eq!(
        server.upload_records("t", "text/csv", "c\n0\n").await,
        (200, json!({ "inserted": 1, "errorCount": 0 }))
    );
    assert_eq!(list_record_fields(&server, "t").await, json!([{ "f": 212 }, { "f": null }, { "f": 32 }]));
}

async fn values_round_trip_exactly(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let mut declared = build_fields(
        "b:BOOLEAN i:INTEGER f:FLOAT d:DECIMAL a\"b:TEXT Größe:BINARY day:DATE at:TIME ts:TIMESTAMP select:JSON",
    );
    declared.as_array_mut().unwrap().push(json!({ "name": "money", "type": "DECIMAL", "precision": 10, "scale": 2 }));
    let copy_all =
        build_script_step("for (const name of Object.keys(record).slice(3)) record[name] = [record[name]][0]");
    server
        .execute(
            CREATE_TABLE,
            json!({ "input": { "name": "Order Lines", "fields": declared, "transformSteps": [copy_all] } }),
        )
        .await;
    let mut values = json!({
        "b": true, "i": "9007199254740993", "f": 0.1, "d": "12345678901234567890.000000000000000001", "a\"b": "007",
        "Größe": "\\x00ff", "day": "2026-03-29", "at": "02:30:00.000001", "ts": "2026-03-29T02:30:00.000001Z",
        "select": { "a": [1.5, "x"] }, "money": "1.100", "loose": 2.5,
    });
    server.execute(INSERT_RECORDS, json!({ "table": "Order Lines", "records": [{ "fields": values }] })).await;
    values["money"] = "1.10".into();
    let payload = r#"{"big":9007199254740993,"long":0.12345678901234567890123,"nul":"\u0000","e":1.50}"#;
    assert_eq!(server.upload_records("Order%20Lines", "application/json", format!("[{payload}]")).await.0, 200);
    let records = list_records(&server, "order lines").await;
    assert_eq!(records[0]["fields"], values);
    assert_eq!(records[1]["sourcePayloadText"], payload);
    assert_eq!(pluck(&records, "/error"), json!([false, false]));
}

async fn invalid_records_store_nothing(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "n:INTEGER s:TEXT", json!([])).await;
    let records = json!([{}, { "fields": { "n": "x", "id": 1 } }, { "fields": { "s": "\0" } }, { "fields": 1 }]);
    let error =
        server.expect_error("BAD_USER_INPUT", INSERT_RECORDS, json!({ "table": "t", "records": records })).await;
    let problem_fields = pluck(&error["extensions"]["problems"], "/field");
    assert_eq!(
        problem_fields,
        json!(["records[1].fields.n", "records[1].fields.id", "records[2]", "records[3].fields"])
    );
    let large = "x".repeat(4 << 20);
    server
        .expect_error(
            "LIMIT_EXCEEDED",
            INSERT_RECORDS,
            json!({ "table": "t", "records": [{ "sourcePayload": large }] }),
        )
        .await;

    for (table, content_type, body, status, expected_text) in [
        ("t", "application/x-ndjson", "{}\n{broken\n".to_owned(), 400, "Line 2"),
        ("t", "application/json", format!("[1, \"{large}\"]"), 413, "4 MiB"),
        ("t", "application/jsonl", "[".repeat(101) + &"]".repeat(101), 413, "100"),
        ("t", "application/json", r#"["\ud83d\ude00", "\ud800"]"#.into(), 400, "not valid JSON"),
        ("t", "application/xml", "{}".into(), 415, "Content-Type"),
        ("other", "application/json", "[]".into(), 404, "other"),
    ] {
        let response = server.upload_records(table, content_type, body).await;
        assert_eq!(response.0, status, "{}", response.1);
        assert_contains(&response.1["errors"][0]["message"], expected_text);
    }
    assert_eq!(
        server.create_client("reader", &["tables_read"]).upload_records("t", "application/json", "[1]").await.0,
        403
    );
    assert_eq!(describe_table(&server, "t", "recordCount").await["recordCount"], 0);
}

async fn records_are_paged_and_filtered(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let code =
        "record.n = record.source_payload; if (record.n % 2) record.half = record.n / 2; if (record.n > 8) throw 1";
    create_table(&server, "t", "n:INTEGER", json!([build_script_step(code)])).await;
    insert_payloads(&server, "t", (1..=10).collect()).await;
    let read_page = async |arguments: String| {
        let selection =
            format!("records({arguments}) {{ totalCount nodes {{ recordId }} pageInfo {{ hasNextPage endCursor }} }}");
        describe_table(&server, "t", &selection).await["records"].take()
    };
    for (filter, ids) in [
        (r#"{ field: "n", operator: GT, value: "5" }"#, [6, 7, 8]),
        (r#"{ field: "half", operator: GTE, value: 1.5 }"#, [3, 5, 7]),
        (
            r#"{ anyOf: [{ field: "error", operator: EQ, value: true }, { field: "half", operator: EQ, value: 0.5 }] }"#,
            [1, 9, 10],
        ),
    ] {
        let first = read_page(format!("filters: [{filter}], first: 2")).await;
        let second =
            read_page(format!("filters: [{filter}], first: 2, after: {}", first["pageInfo"]["endCursor"])).await;
        assert_eq!(
            json!([pluck(&first["nodes"], "/recordId"), pluck(&second["nodes"], "/recordId")]),
            json!([ids[..2], ids[2..]])
        );
        assert_eq!(pluck(&json!([first, second]), "/pageInfo/hasNextPage"), json!([true, false]));
        assert_eq!(second["totalCount"], 3);
    }
    let typo =
        r#"{ describeIntegrationTables { records(filters: [{ field: "m", operator: IS_NULL }]) { totalCount } } }"#;
    assert_contains(&server.expect_error("BAD_USER_INPUT", typo, json!({})).await["message"], "no field \"m\"");
}

async fn a_slow_upload_does_not_block_inserts(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "", json!([])).await;
    let (mut lines, body) = futures::channel::mpsc::channel::<std::io::Result<String>>(0);
    let (uploaded, inserted) =
        tokio::join!(server.upload_records("t", "application/jsonl", reqwest::Body::wrap_stream(body)), async {
            for _ in 0..3 {
                lines.send(Ok("{}\n".into())).await.unwrap();
            }
            let inserted = insert_payloads(&server, "t", json!(["quick"])).await;
            drop(lines);
            inserted
        });
    assert_eq!((&inserted["ids"], &uploaded.1["inserted"]), (&json!([1]), &json!(3)));
}

async fn concurrent_inserts_get_distinct_ids(catalog: Catalog) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "seen:INTEGER", json!([build_script_step("record.seen = record.id")])).await;
    futures::future::join_all((0..20).map(|_| insert_payloads(&server, "t", json!([1, 2])))).await;
    assert_eq!(pluck(&list_record_fields(&server, "t").await, "/seen"), (1..=40).collect::<Value>());
    assert_eq!(describe_table(&server, "t", "recordCount").await["recordCount"], 40);
}

async fn retention_purges_records_and_ids_are_not_reused(catalog: Catalog) {
    let server = Server::start(catalog).await;
    for (table, unit) in [("a", "DAYS"), ("b", "SECONDS")] {
        server
            .execute(CREATE_TABLE, json!({ "input": { "name": table, "retention": { "count": 1, "unit": unit } } }))
            .await;
        insert_payloads(&server, table, json!([1, 2])).await;
    }
    wait_until("the purge", async || {
        (describe_table(&server, "b", "recordCount").await["recordCount"] == 0).then_some(())
    })
    .await;
    assert_eq!(list_records(&server, "b").await, json!([]));
    assert_eq!(insert_payloads(&server, "b", json!([3])).await["ids"], json!([3]));
    assert_eq!(pluck(&list_records(&server, "a").await, "/recordId"), json!([1, 2]));
}
