//! Transfers from files whose lines or cells could be misread silently.

use super::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, merge_json};
use crate::support::{Value, json};

/// Runs `sql` in the destination.
async fn create_fixture(sql: &str) -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.destination.execute(sql).await;
    fixture
}

async fn create_file_transfer(fixture: &TransferFixture, table: &str, file_name: &str, overrides: Value) {
    let overrides = merge_json(json!({ "source": "files", "sourceTable": file_name }), overrides);
    fixture.create_transfer(build_copy_transfer(table, overrides)).await;
}

#[tokio::test]
async fn the_second_header_of_concatenated_files_is_not_loaded() {
    let fixture = create_fixture("CREATE TABLE t (code text PRIMARY KEY, name text)").await;
    fixture.write_file("in.csv", "code,name\na,Ann\ncode,name\nb,Bo\n");
    create_file_transfer(&fixture, "t", "in.csv", json!({})).await;
    fixture.run_transfer("t").await.expect_failure("Line 3 repeats the header");
    let store = json!({ "name": "concatenated", "url": "file:.", "options": { "repeatedHeaders": "skip" } });
    fixture.server.save_data_store(store).await;
    fixture.update_transfer("t", json!({ "source": "concatenated" })).await;
    assert_eq!(fixture.run_transfer("t").await.expect_success(), "2 inserted");
    assert_eq!(fixture.destination.dump_table("t").await, "a|Ann b|Bo");
}

#[tokio::test]
async fn a_cell_that_a_range_filter_cannot_parse_is_rejected_and_deletes_nothing() {
    let fixture = create_fixture(
        "CREATE TABLE csv (id int PRIMARY KEY, amount text); INSERT INTO csv VALUES (2, 'old');
        CREATE TABLE jsonl (id int PRIMARY KEY, amount text); INSERT INTO jsonl VALUES (2, 'old')",
    )
    .await;
    fixture.write_file("in.csv", "id,amount\n2,12 USD\n1,10\n3,5\n4,\"\"\n");
    let lines = [r#"{"id":1,"amount":10}"#, r#"{"id":2,"amount":"12 USD"}"#, r#"{"id":3,"amount":5}"#, r#"{"id":4}"#];
    fixture.write_file("in.jsonl", lines.join("\n"));
    for table in ["csv", "jsonl"] {
        let overrides = json!({ "delete": true, "sourceFilters": [{ "field": "amount", "operator": "GT", "value": 9 }],
            "destinationFilters": [{ "field": "id", "operator": "GT", "value": 0 }] });
        create_file_transfer(&fixture, table, &format!("in.{table}"), overrides).await;
        fixture.run_transfer(table).await.expect_failure("Line 2 cannot be filtered");
        fixture.update_transfer(table, json!({ "continueOnError": true })).await;
        let run = fixture.run_transfer(table).await;
        assert_eq!(run.expect_success(), "1 inserted, 1 rejected", "{table}");
        assert_eq!(run.find_rejected_row("\"amount\" is not a number")["amount"], "12 USD");
        assert_eq!(fixture.destination.dump_table(table).await, "1|10 2|old");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn negative_zero_keeps_its_sign_in_a_float_column() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    fixture.write_file("in.csv", "id,wide,narrow,whole,exact\n1,-0,-0.0,-0,-0.0\n2,0,0.0,0,-0.5\n");
    let lines = [
        r#"{"id":1,"wide":-0,"narrow":-0.0,"whole":-0,"exact":-0.0}"#,
        r#"{"id":2,"wide":0,"narrow":0.0,"whole":0,"exact":-0.5}"#,
    ];
    fixture.write_file("in.jsonl", lines.join("\n"));
    for table in ["csv", "jsonl"] {
        let columns = "id int PRIMARY KEY, wide float8, narrow float4, whole int, exact numeric(3,1)";
        fixture.destination.execute(&format!("CREATE TABLE {table} ({columns})")).await;
        create_file_transfer(&fixture, table, &format!("in.{table}"), json!({})).await;
        assert_eq!(fixture.run_transfer(table).await.expect_success(), "2 inserted");
        assert_eq!(fixture.destination.dump_table(table).await, "1|-0|-0|0|0.0 2|0|0|0|-0.5", "{table}");
        assert_eq!(fixture.run_transfer(table).await.expect_success(), "2 unchanged");
    }
}

#[tokio::test]
async fn a_first_row_of_plain_text_is_reported_if_it_names_no_mapped_field() {
    let fixture = create_fixture("CREATE TABLE t (name text, city text, origin text)").await;
    fixture.write_file("in.csv", "Ann,Berlin\nBo,Oslo\n");
    create_file_transfer(&fixture, "t", "in.csv", json!({ "disableDestLookup": true })).await;
    let field_mappings = [
        json!([]),
        json!([{ "destination": "origin", "expression": "'import'" }]),
        json!([{ "destination": "name", "source": "column1" }]),
    ];
    for mappings in field_mappings {
        fixture.update_transfer("t", json!({ "fieldMappings": mappings })).await;
        let problems = fixture.get_transfer_field("t", "problems { message }").await;
        assert!(problems.to_string().contains("option header"), "{mappings}: {problems}");
    }
}
