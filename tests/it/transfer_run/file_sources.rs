//! Transfers from files with malformed lines, no header or inexact keys.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, RecordBatch, TimestampNanosecondArray};
use parquet::arrow::ArrowWriter;

use super::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link, merge_json};
use crate::support::{Value, json};

on_each_database!(a_malformed_line_is_rejected_and_deletes_nothing);

fn build_file_transfer(table: &str, file_name: &str, overrides: Value) -> Value {
    build_copy_transfer(table, merge_json(json!({ "source": "files", "sourceTable": file_name }), overrides))
}

async fn a_malformed_line_is_rejected_and_deletes_nothing(fixture: TransferFixture) {
    let csv = "id,name\n2,b,extra\n1,new\n3\n4,d\n";
    let jsonl = "{\"id\":1,\"name\":\"new\"}\n{\"id\":2,\"other\":1,\"name\":\"b\n{\"id\":4,\"name\":\"d\"}\n[3]\n";
    let variants = [
        json!({}),
        json!({ "sourceFilters": [{ "field": "name", "operator": "IN", "value": ["new", "b", "c", "d"] }],
            "destinationFilters": [{ "field": "id", "operator": "GT", "value": 0 }] }),
        json!({ "cursorField": "id" }),
        json!({ "allFields": false, "tableLinks": [{ "destination": "id", "expression": "Number(row.id)" }],
            "fieldMappings": [{ "destination": "name", "expression": "String(row.name)" }] }),
    ];
    for (extension, content) in [("csv", csv), ("jsonl", jsonl)] {
        fixture.write_file(&format!("in.{extension}"), content);
        for (index, variant) in variants.iter().enumerate() {
            let table = format!("{extension}{index}");
            let setup = format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, name text); INSERT INTO {table} VALUES (1, 'a'), (2, 'b'), (3, 'c')"
            );
            fixture.destination.execute(&setup).await;
            let overrides = merge_json(json!({ "delete": true }), variant.clone());
            fixture.create_transfer(build_file_transfer(&table, &format!("in.{extension}"), overrides)).await;
            fixture.run_transfer(&table).await.expect_failure("Line 2 ").find_rejected_row("Line 2 ");
            fixture.update_transfer(&table, json!({ "continueOnError": true })).await;
            let run = fixture.run_transfer(&table).await;
            assert_eq!(run.expect_success(), "1 inserted, 1 updated, 2 rejected", "{table}");
            run.find_rejected_row("Line 4 ");
            assert_eq!(fixture.destination.dump_table(&table).await, "1|new 2|b 3|c 4|d", "{table}");
        }
    }
}

#[tokio::test]
async fn a_csv_without_a_header_needs_the_option() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.write_file("in.csv", "1,2024-01-02,9.5\n2,2024-01-03,7\n");
    let overrides = json!({ "disableDestLookup": true });
    fixture.create_transfer(build_file_transfer("sales", "in.csv", overrides)).await;
    assert!(fixture.get_transfer_field("sales", "problems { message }").await.to_string().contains("option header"));
    fixture.server.save_data_store(json!({ "name": "bare", "url": "file:.", "options": { "header": false } })).await;
    fixture.update_transfer("sales", json!({ "source": "bare" })).await;
    assert_eq!(fixture.run_transfer("sales").await.expect_success(), "2 inserted");
    assert_eq!(fixture.destination.query_text("SELECT column1, column3 FROM sales").await, "1|9.5 2|7");
}

#[tokio::test]
async fn parquet_keys_that_differ_in_nanoseconds_are_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(vec![1_001, 1_002, 1_003, 2_000]));
    let rows =
        RecordBatch::try_from_iter([("at", times), ("n", Arc::new(Int32Array::from(vec![1, 2, 3, 4])))]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    fixture.write_file("in.parquet", writer.into_inner().unwrap());
    for (key, expected) in [("at", "1 inserted, 3 rejected"), ("n", "4 inserted")] {
        let table = format!("by_{key}");
        fixture.destination.execute(&format!("CREATE TABLE {table} (at timestamp, n int, PRIMARY KEY ({key}))")).await;
        fixture
            .create_transfer(build_file_transfer(
                &table,
                "in.parquet",
                json!({ "cursorField": "n", "continueOnError": true }),
            ))
            .await;
        assert_eq!(fixture.run_transfer(&table).await.expect_success(), expected);
    }
}

#[tokio::test]
async fn a_row_that_the_file_encoding_cannot_represent_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let options = json!({ "encoding": "windows-1252", "delimiter": ";" });
    fixture.server.save_data_store(json!({ "name": "legacy", "url": "file:.", "options": options })).await;
    fixture
        .source
        .execute("CREATE TABLE t (a text, b text); INSERT INTO t VALUES ('Luís', 'x'), ('東京', 'y'), (NULL, NULL)")
        .await;
    fixture
        .create_copy_transfer(
            "t",
            json!({ "destination": "legacy", "destinationTable": "t.csv", "continueOnError": true }),
        )
        .await;
    assert_eq!(fixture.run_transfer("t").await.expect_success(), "2 inserted, 1 rejected");
    assert_eq!(std::fs::read(fixture.server.files_dir().join("t.csv")).unwrap(), b"\"a\";b\r\nLu\xEDs;x\r\n;\r\n");
}

#[tokio::test]
async fn a_malformed_line_of_a_child_is_rejected_and_deletes_nothing() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let setup = "CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1);
        CREATE TABLE lines (id int PRIMARY KEY, order_id int); INSERT INTO lines VALUES (10, 1), (11, 1)";
    fixture.destination.execute(setup).await;
    fixture.write_file("orders.csv", "id\n1\n");
    fixture.write_file("lines.csv", "id,order_id\n10,1\n11\n12,1\n");
    let child = json!({ "sourceTable": "lines.csv", "delete": true, "continueOnError": true,
        "sourceLinks": build_parent_link("order_id", "id"), "destinationLinks": build_parent_link("order_id", "id") });
    fixture
        .create_transfer(build_file_transfer(
            "orders",
            "orders.csv",
            json!({ "subTransfers": [build_copy_transfer("lines", child)] }),
        ))
        .await;
    let run = fixture.run_transfer("orders").await;
    assert_eq!(run.get_transfer_counts("lines"), "1 inserted, 1 unchanged, 1 rejected");
    run.find_rejected_row("Line 3 has 1 cell");
    assert!(run.0["warnings"].to_string().contains("no row was deleted"), "{:#}", run.0);
    assert_eq!(fixture.destination.dump_table("lines").await, "10|1 11|1 12|1");
}

#[tokio::test]
async fn copied_text_that_the_destination_would_parse_differently_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let options = json!({ "delimiter": ";", "decimalSeparator": ",", "dateOrder": "DMY" });
    fixture.server.save_data_store(json!({ "name": "german", "url": "file:.", "options": options })).await;
    fixture.server.save_data_store(json!({ "name": "us", "url": "file:.", "options": { "dateOrder": "MDY" } })).await;
    fixture.write_file("in.csv", "id,value\n1,1.250\n2,03/04/2026\n3,2026-03-04\n4,text\n");
    let overrides = json!({ "source": "us", "destination": "german", "destinationTable": "out.csv" });
    fixture.create_transfer(build_file_transfer("copy", "in.csv", overrides)).await;
    fixture.run_transfer("copy").await.expect_failure("would be another");
    fixture.update_transfer("copy", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("copy").await;
    assert_eq!(run.expect_success(), "2 inserted, 2 rejected");
    run.find_rejected_row("option decimalSeparator");
    run.find_rejected_row("option dateOrder");
    assert_eq!(fixture.read_file("out.csv"), "id;value\n3;2026-03-04\n4;text\n");
    fixture.update_transfer("copy", json!({ "destination": "us" })).await;
    assert_eq!(fixture.run_transfer("copy").await.expect_success(), "4 inserted");
}

#[tokio::test]
async fn a_range_filter_on_a_csv_compares_numbers_and_dates_given_as_strings() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.write_file("in.csv", "amount,day\n9,31.01.2026\n10,01.03.2026\n100.5,02.02.2027\n");
    for (field, bound) in [("amount", "9.5"), ("day", "2026-02-01")] {
        let overrides = json!({ "code": field, "destination": "files", "destinationTable": "out.csv",
            "sourceFilters": [{ "field": field, "operator": "GT", "value": bound }] });
        fixture.create_transfer(build_file_transfer(field, "in.csv", overrides)).await;
        assert_eq!(fixture.run_transfer(field).await.expect_success(), "2 inserted");
        assert_eq!(fixture.read_file("out.csv"), "amount,day\n10,01.03.2026\n100.5,02.02.2027\n");
    }
}

/// Writes a Parquet file with the columns `id`, which counts from 1, and `at`.
fn write_nanosecond_file(fixture: &TransferFixture, name: &str, nanoseconds: &[i64]) {
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(1..=nanoseconds.len() as i32));
    let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(nanoseconds.to_vec()));
    let rows = RecordBatch::try_from_iter([("id", ids), ("at", times)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    fixture.write_file(name, writer.into_inner().unwrap());
}

#[tokio::test]
async fn parent_link_is_not_truncated_to_microseconds() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    write_nanosecond_file(&fixture, "parents.parquet", &[1_001, 2_000]);
    write_nanosecond_file(&fixture, "children.parquet", &[1_000, 2_000]);
    let tables = "CREATE TABLE parents (id int PRIMARY KEY); CREATE TABLE children (id int PRIMARY KEY, parent int)";
    fixture.destination.execute(tables).await;
    let children = json!({
        "sourceTable": "children.parquet",
        "sourceLinks": build_parent_link("at", "at"),
        "destinationLinks": build_parent_link("parent", "id"),
    });
    let settings = json!({ "subTransfers": [build_copy_transfer("children", children)] });
    fixture.create_transfer(build_file_transfer("parents", "parents.parquet", settings)).await;
    assert_eq!(fixture.run_transfer("parents").await.expect_success(), "3 inserted");
    assert_eq!(fixture.destination.dump_table("children").await, "2|2");
}

#[tokio::test]
async fn lookup_key_is_not_truncated_to_microseconds() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    write_nanosecond_file(&fixture, "events.parquet", &[1_000, 2_000]);
    write_nanosecond_file(&fixture, "times.parquet", &[1_001, 2_000]);
    fixture.destination.execute("CREATE TABLE events (id int PRIMARY KEY, time_id int)").await;
    let lookup = json!({ "table": "times.parquet", "keyField": "at", "resultField": "id" });
    let mappings = json!([{ "destination": "time_id", "source": "at", "lookup": lookup }]);
    let settings = json!({ "fieldMappings": mappings, "continueOnError": true });
    fixture.create_transfer(build_file_transfer("events", "events.parquet", settings)).await;
    let run = fixture.run_transfer("events").await;
    assert_eq!(run.find_rejected_row("is not in the look-up table")["id"], 1);
    assert_eq!(fixture.destination.dump_table("events").await, "2|2");
}
