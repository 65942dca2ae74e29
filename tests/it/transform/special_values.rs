//! Steps and transfers store no computed infinity, and no NaN or undefined that was joined into text.

use super::*;
use crate::support::{Catalog, Server};

#[tokio::test]
async fn a_step_fails_on_a_computed_special_value() {
    let server = Server::start(Catalog::Sqlite).await;
    let code = "const { total, count, name, weight } = record.source_payload;
        record.mean = total / count; record.greeting = `Dear ${name}`; record.undeclared = weight * 2 + ' kg'";
    create_table(&server, "t", "mean:FLOAT greeting:TEXT", json!([build_script_step(code)])).await;
    let payloads = json!([
        { "total": 1, "count": 0, "name": "Ann", "weight": 1 },
        { "total": 1, "count": 2, "weight": 1 },
        { "total": 1, "count": 2, "name": "Ann" },
        { "total": "Infinity", "count": 2, "name": "undefined NaN", "weight": 1 },
    ]);
    assert_eq!(insert_payloads(&server, "t", payloads).await["errorCount"], 3);
    let records = list_records(&server, "t").await;
    assert_contains(&records[0]["log"][0]["message"], "\"mean\" is infinite");
    assert_contains(&records[1]["log"][0]["message"], "\"greeting\" contains \"undefined\"");
    assert_contains(&records[2]["log"][0]["message"], "\"undeclared\" contains \"NaN\"");
    let expected = json!({ "mean": "Infinity", "greeting": "Dear undefined NaN", "undeclared": "2 kg" });
    assert_eq!(records[3]["fields"], expected);
}

#[tokio::test]
async fn a_transfer_rejects_a_row_with_a_computed_special_value() {
    let server = Server::start(Catalog::Sqlite).await;
    create_table(&server, "t", "code:INTEGER ratio:FLOAT label:TEXT", json!([])).await;
    let source = rusqlite::Connection::open(server.files_dir().join("source.db")).unwrap();
    let setup_sql = "CREATE TABLE t (code INTEGER PRIMARY KEY, divisor REAL, weight TEXT);
        INSERT INTO t VALUES (1, 2, '1'), (2, 0, '1'), (3, 2, 'heavy'), (4, 2, 'NaN')";
    source.execute_batch(setup_sql).unwrap();
    server.save_data_store(json!({ "name": "source", "url": "sqlite:source.db" })).await;
    let create_transfer = r#"mutation { createTransfer(input: { code: "IN", description: "A test", source: "source",
        sourceTable: "t", destination: "tables", destinationTable: "t", continueOnError: true
        tableLinks: [{ destination: "code", source: "code" }]
        fieldMappings: [
            { destination: "ratio", expression: "1 / row.divisor" }
            { destination: "label", expression: "row.weight * 2 + ' kg'" }
        ] }) { id } }"#;
    server.execute(create_transfer, json!({})).await;
    let run = server.execute(r#"mutation { runTransfer(code: "IN") { id } }"#, json!({})).await;
    let run = server.wait_for_run(&run["id"]).await;
    assert_eq!(run["counts"]["rejected"], 2, "{run}");
    let expected =
        json!([{ "code": 1, "ratio": 0.5, "label": "2 kg" }, { "code": 4, "ratio": 0.5, "label": "NaN kg" }]);
    assert_eq!(list_record_fields(&server, "t").await, expected);
}
