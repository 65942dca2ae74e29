//! Options on writing, rows of nulls, and files without a header.

use std::assert_matches;

use ferryline::data::{Converter, DecimalSize};
use ferryline::error::Error;

use super::*;

/// Writes `rows`, and asserts that they come back in the same types. Returns the file.
async fn assert_round_trip(name: &str, options: &Json, columns: &[Column], rows: &Batch) -> Vec<u8> {
    let (directory, store) = create_file_store(options.clone());
    write_file(&store, name, columns, rows.clone()).await.unwrap();
    let bytes = std::fs::read(directory.path().join(name)).unwrap();
    let context = format!("{options} {:?}", String::from_utf8_lossy(&bytes));
    let table = store.describe_table(name).await.expect(&context).unwrap();
    let (select, mut reader) = (Select::new(&table, table.columns.clone()), store.begin_read().await.unwrap());
    let batches: Vec<_> = reader.select(&select).await.unwrap().try_collect().await.expect(&context);
    let mut converted = BatchBuilder::default();
    for row in batches.iter().flat_map(Batch::rows) {
        for ((cell, from), to) in row.cells().zip(&table.columns).zip(columns) {
            Converter::new(from, to, Rounding::Never).convert_into(cell, &mut converted).expect(&context);
        }
        converted.end_row();
    }
    let to_json = |rows: &Batch| rows.rows().map(|row| row.to_api_json(columns)).collect::<Json>();
    assert_eq!(to_json(&converted.finish()), to_json(rows), "{context}");
    bytes
}

fn build_sample() -> (Vec<Column>, Batch) {
    let decimal = DataType::Decimal(Some(DecimalSize { precision: 10, scale: 3 }));
    let types = [("name", DataType::TEXT), ("1", decimal), ("ratio", DataType::Float64), ("at", DataType::TIMESTAMP)];
    let columns: Vec<_> = types.iter().map(|(name, data_type)| Column::new(*name, *data_type)).collect();
    let rows = [
        [None; 4],
        [Some("Luís"), Some("1.250"), Some("-12.125"), Some("2026-04-03 10:00:00.5")],
        [None; 4],
        [Some("a;b,c-d: e"), Some("7"), Some("1.5e30"), None],
        [Some(""), None, Some("NaN"), None],
    ];
    let rows = build_batch(&columns, rows);
    (columns, rows)
}

#[tokio::test]
async fn a_table_round_trips_under_every_option() {
    let (columns, rows) = build_sample();
    for delimiter in [None, Some(";"), Some("tab"), Some("-"), Some(" ")] {
        for separator in [None, Some(",")] {
            let variants = [
                json!({}),
                json!({ "encoding": "windows-1252", "dateOrder": "MDY" }),
                json!({ "encoding": "utf-16be", "headerLine": 3 }),
                json!({ "header": false }),
            ];
            for mut options in variants {
                (options["delimiter"], options["decimalSeparator"]) = (json!(delimiter), json!(separator));
                assert_round_trip("t.csv", &options, &columns, &rows).await;
            }
        }
    }
    for encoding in ["windows-1252", "shift_jis", "utf-16le"] {
        assert_round_trip("t.jsonl", &json!({ "encoding": encoding }), &columns, &rows).await;
    }
}

#[tokio::test]
async fn a_file_is_written_in_the_dialect_of_its_store() {
    let columns = [Column::new("name", DataType::TEXT), Column::new("amount", DataType::DECIMAL)];
    let options = json!({ "delimiter": ";", "decimalSeparator": ",", "encoding": "windows-1252" });
    let rows = build_batch(&columns, [[Some("Luís"), Some("1.250")]]);
    assert_eq!(assert_round_trip("t.csv", &options, &columns, &rows).await, b"name;amount\r\nLu\xEDs;1,250\r\n");
    let rows = build_batch(&columns, [[None, None]]);
    assert_eq!(assert_round_trip("t.csv", &json!({}), &columns, &rows).await, b"\"name\",amount\r\n,\r\n");
}

#[tokio::test]
async fn a_character_that_the_encoding_lacks_is_a_bad_row() {
    // Shift_JIS encoders replace the yen sign by a backslash.
    for (encoding, text) in [("windows-1252", "東京"), ("shift_jis", "¥")] {
        let ((_directory, store), columns) =
            (create_file_store(json!({ "encoding": encoding })), build_text_columns(&["city"]));
        let result = write_file(&store, "t.csv", &columns, build_batch(&columns, [[Some(text)]])).await;
        assert_matches!(result, Err(Error::BadRows { message, .. }) if message.contains("\"city\""));
    }
}

#[tokio::test]
async fn a_first_row_of_values_is_not_taken_for_a_header() {
    let headerless = [
        "1,2024-01-02,9.5\n",
        "1,2024-01-02,9.5\n2,2024-01-03,7\n",
        "Ann;19,99\nBo;5\n",
        "\"Ann\",\"03/04/2026\"\n\"Bo\",\"04/04/2026\"\n",
        "Ann,1990\nBo,1985\n",
        "Ann,ann@example.com\nBo,bo@example.com\n",
        "17\n18\n",
        "2000,Alice\n3500,Bob\n4100,Eve\n",
        "A-1,x\nA-22,y\n",
        "x,true\ny,FALSE\n",
        "x,$5.00\ny,$16.00\n",
        "ORD001,x\nORD002,y\n",
    ];
    for text in headerless {
        assert_error_contains(read_from_bytes("t.csv", text).await, &["Line 1", "option header"]);
    }
    for text in [
        "country,2023,2024\nDE,1.5,2\n",
        "country,2024-01-01\nDE,5\n",
        "q1,x2\n1,2\n",
        "2023,2024\n1.5,2\n",
        "Q1-2024,v1\n5,v2\n",
        "id,\"1\"\n1,2\n",
    ] {
        assert_eq!(read_from_bytes("t.csv", text).await.unwrap().as_array().unwrap().len(), 1, "{text}");
    }
    let read_items = |header| read_records("1,a\n2,b\n", format::CSV, &[("header", header)]).unwrap();
    assert_eq!(read_items("false"), [r#"{"column1":"1","column2":"a"}"#, r#"{"column1":"2","column2":"b"}"#]);
    assert_eq!(read_items("true"), [r#"{"1":"2","a":"b"}"#]);
}
