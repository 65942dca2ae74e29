//! Workbooks, JSON and the notations of ERP systems, through transfers.

use super::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, merge_json};
use crate::support::{Value, json, run_python_in};

async fn create_file_transfer(fixture: &TransferFixture, table: &str, file_name: &str, overrides: Value) {
    let overrides = merge_json(json!({ "source": "files", "sourceTable": file_name }), overrides);
    fixture.create_transfer(build_copy_transfer(table, overrides)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn created_tables_get_the_types_of_json_values_and_of_cells() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let by_id = json!({ "tableLinks": [{ "destination": "id" }] });
    let list_types = async |table: &str| {
        let query = format!(
            "SELECT string_agg(data_type, ',' ORDER BY ordinal_position) FROM information_schema.columns WHERE table_name = '{table}'"
        );
        fixture.destination.query_text(&query).await
    };
    fixture.write_file(
        "in.json",
        r#"[{"id": 9007199254740993, "n": 1, "paid": true, "tags": ["a"], "zip": "007", "mixed": 1},
            {"id": 2, "n": 0.10000000000000000001, "paid": null, "zip": "8", "mixed": "x"}]"#,
    );
    create_file_transfer(&fixture, "from_json", "in.json", by_id.clone()).await;
    assert_eq!(fixture.dry_run_then_run("from_json").await, "2 inserted");
    assert_eq!(list_types("from_json").await, "bigint,numeric,boolean,json,text,text");
    let query = "SELECT concat_ws('|', id, n, tags, zip, mixed) FROM from_json ORDER BY id";
    assert_eq!(
        fixture.destination.query_rows(query).await,
        ["2|0.10000000000000000001|8|x", "9007199254740993|1|[\"a\"]|007|1"]
    );
    assert_eq!(fixture.run_transfer("from_json").await.expect_success(), "2 unchanged");

    let script = "
import datetime as dt, openpyxl
book = openpyxl.Workbook()
for row in [['Report'], ['id', 'total', 'day'], [1, 1.98, dt.date(2026, 3, 29)], [2, 'N/A', None], [3, '#DIV/0!', None]]:
    book.active.append(row)
book.create_sheet('Notes')
book.save('in.xlsx')";
    run_python_in(&fixture.server.files_dir(), script);
    create_file_transfer(&fixture, "from_xlsx", "in.xlsx", merge_json(by_id, json!({ "continueOnError": true }))).await;
    let run = fixture.run_transfer("from_xlsx").await;
    assert_eq!(run.expect_success(), "2 inserted, 1 rejected");
    assert_eq!(run.find_rejected_row("\"total\"")["total"], "#DIV/0!");
    assert_eq!(list_types("from_xlsx").await, "bigint,numeric,date");
    let query = "SELECT concat_ws('|', id, total, day) FROM from_xlsx ORDER BY id";
    assert_eq!(fixture.destination.query_rows(query).await, ["1|1.98|2026-03-29", "2"]);

    // Workbooks and CSV files take turns, which is no change of type.
    let inbox = fixture.server.files_dir().join("inbox");
    std::fs::create_dir(&inbox).unwrap();
    fixture.update_transfer("from_xlsx", json!({ "sourceTable": "inbox/*" })).await;
    for _ in 0..2 {
        std::fs::copy(fixture.server.files_dir().join("in.xlsx"), inbox.join("a.xlsx")).unwrap();
        let counts = fixture.run_transfer("from_xlsx").await.expect_success();
        assert!(counts.contains("2 unchanged"), "{counts}");
        std::fs::remove_file(inbox.join("a.xlsx")).unwrap();
        fixture.write_file("inbox/b.csv", "id,total,day\n1,1.98,2026-03-29\n");
        assert_eq!(fixture.run_transfer("from_xlsx").await.expect_success(), "1 unchanged");
        std::fs::remove_file(inbox.join("b.csv")).unwrap();
    }
    assert_eq!(list_types("from_xlsx").await, "bigint,numeric,date");

    let workbook = std::fs::read(fixture.server.files_dir().join("in.xlsx")).unwrap();
    create_file_transfer(
        &fixture,
        "export",
        "in.json",
        json!({ "destination": "files", "destinationTable": "in.xlsx#Sheet" }),
    )
    .await;
    fixture.run_transfer("export").await.expect_failure("has the sheet \"Notes\"");
    assert_eq!(std::fs::read(fixture.server.files_dir().join("in.xlsx")).unwrap(), workbook);
}

#[tokio::test]
async fn amounts_and_nulls_are_read_as_erp_systems_write_them() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .destination
        .execute("CREATE TABLE t (id int PRIMARY KEY, amount decimal_text, country text, note text)")
        .await;
    let dump_rows = async || {
        let query = "SELECT id || '|' || coalesce(amount, 'null') || '|' || country FROM t ORDER BY id";
        fixture.destination.query_rows(query).await.join(" ")
    };
    fixture.write_file(
        "in.tsv",
        "id\tamount\tcountry\tx\tx\n1\t$12.50-\tNA\t1\t2\n2\t($1,23,456.70)\tIN\t\t\n3\tNA\t-\t\t\n",
    );
    create_file_transfer(&fixture, "t", "in.tsv", json!({})).await;
    assert_eq!(fixture.run_transfer("t").await.expect_success(), "3 inserted");
    assert_eq!(dump_rows().await, "1|-12.50|NA 2|-123456.70|IN 3|null|-");

    fixture.server.save_data_store(json!({ "name": "erp", "url": "file:.", "options": { "nullValues": ["-"] } })).await;
    fixture.update_transfer("t", json!({ "source": "erp" })).await;
    fixture.run_transfer("t").await.expect_failure("\"amount\" is not a number");
    fixture.write_file("in.tsv", "id\tamount\tcountry\tx\tx\n1\t$1\tUS\t\t\n2\t€2\tDE\t\t\n");
    fixture.run_transfer("t").await.expect_failure("currency sign");
    fixture.write_file("in.tsv", "id\tamount\tcountry\tx\tx\n1\t-\t-\t\t\n");
    assert_eq!(fixture.run_transfer("t").await.expect_success(), "1 updated");
    assert_eq!(dump_rows().await, "1|null|- 2|-123456.70|IN 3|null|-");

    fixture.write_file("in.tsv", "id\tnote\tnote\n1\ta\tb\n");
    let problems = fixture.get_transfer_field("t", "problems { message }").await.to_string();
    assert!(problems.contains("repeats the name") && problems.contains("note (column 3)"), "{problems}");
}
