use std::assert_matches;

use ferryline::error::Error;
use ferryline::limits::{MAX_RECORD_BYTES, MAX_RECORD_DEPTH};

use super::*;

#[test]
fn records_keep_every_digit() {
    let expected = [r#"{"n":9007199254740993,"d":1.10}"#, r#""],\"\\""#, "1e400", "[1,[2]]"];
    let lines = format!("\u{feff}{}\r\n\r\n  \n", expected.join("\r\n"));
    assert_eq!(read_records(lines, format::JSON_LINES, &[]).unwrap(), expected);
    let array = format!(" [\n{}\n]\n", expected.join(" ,\n").replace("[1,", "[1,\r\n   "));
    assert_eq!(read_records(array, format::JSON_ARRAY, &[]).unwrap(), expected);
    assert!(read_records("[ ]", format::JSON_ARRAY, &[]).unwrap().is_empty());
    let objects = read_records("{\"a\": [1, \"}\"],\n \"b\": {}}\n{}\n", format::JSON_ARRAY, &[]).unwrap();
    assert_eq!(objects, [r#"{"a": [1, "}"],"b": {}}"#, "{}"]);
}

#[test]
fn an_array_on_one_line_may_be_larger_than_a_record() {
    let item = format!(r#"{{"text":"{}"}}"#, "ä".repeat(5_003));
    let all = vec![item; MAX_RECORD_BYTES / 10_000 + 10];
    assert!(read_records(format!("[{}]", all.join(",")), format::JSON_ARRAY, &[]).unwrap() == all);
}

#[test]
fn bad_input_names_its_line() {
    assert_error_contains(read_records("{}\n\n{\"a\":NaN}\n", format::JSON_LINES, &[]), &["Line 3", "not valid JSON"]);
    assert_error_contains(read_records("{} {}\n", format::JSON_LINES, &[]), &["Line 1", "trailing"]);
    assert_error_contains(read_records(b"1\n\"\xF6\"\n", format::JSON_LINES, &[]), &["Line 2", "encoding"]);
    for (text, line) in [
        ("{} 1", 1),
        ("1", 1),
        ("{\"a\":1", 1),
        ("", 1),
        ("[1,\n2", 2),
        ("[1,\n]", 2),
        ("[1]\n[2]", 2),
        ("[{},\n{\n\"a\" 1}]", 3),
    ] {
        assert_error_contains(read_records(text, format::JSON_ARRAY, &[]), &[&format!("Line {line} ")]);
    }
}

#[test]
fn records_past_the_limits_are_rejected() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let string = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    for (at_limit, past_limit) in [
        (nested(MAX_RECORD_DEPTH), nested(MAX_RECORD_DEPTH + 1)),
        (string(MAX_RECORD_BYTES), string(MAX_RECORD_BYTES + 1)),
    ] {
        for (kind, open, close) in [(format::JSON_LINES, "", "\r\n"), (format::JSON_ARRAY, "[", "]")] {
            assert_eq!(read_records(format!("{open}{at_limit}{close}"), kind, &[]).unwrap().len(), 1);
            assert_matches!(
                read_records(format!("{open}{past_limit}{close}"), kind, &[]),
                Err(Error::LimitExceeded(_))
            );
        }
    }
    assert_eq!(read_records(format!("\"{}\"", "[".repeat(500)), format::JSON_LINES, &[]).unwrap().len(), 1);
}

#[tokio::test]
async fn a_property_that_appears_late_is_a_column() {
    let text = format!("{}{{\"late\": {{\"a\": [1]}}, \"\\u0069d\": \"\\u00e4\"}}\n", "{\"id\":1}\n".repeat(40_000));
    let rows = read_from_bytes("t.jsonl", text).await.unwrap();
    assert_eq!((&rows[0], &rows[40_000]), (&json!({"id": 1, "late": null}), &json!({"id": "ä", "late": {"a": [1]}})));
}

#[tokio::test]
async fn a_table_needs_objects_with_distinct_names() {
    assert_error_contains(read_from_bytes("t.jsonl", "{\"a\":1}\n[1]\n").await, &["t.jsonl: Line 2", "object"]);
    assert_error_contains(read_from_bytes("t.jsonl", "{\"a\":1,\"a\":2}\n").await, &["Line 1", "same name"]);
}

#[tokio::test]
async fn numbers_are_written_and_read_with_every_digit() {
    let (directory, store) = create_file_store(json!({}));
    let columns =
        [("i", DataType::Int64), ("d", DataType::DECIMAL), ("f", DataType::Float64), ("a\"b", DataType::TEXT)];
    let columns = columns.map(|(name, data_type)| Column::new(name, data_type));
    let row = ["9007199254740993", "0.000000000000000001", "NaN", "x\ny"];
    write_file(&store, "t.jsonl", &columns, build_batch(&columns, [row.map(Some)])).await.unwrap();
    assert_eq!(
        std::fs::read_to_string(directory.path().join("t.jsonl")).unwrap(),
        "{\"i\":9007199254740993,\"d\":0.000000000000000001,\"f\":\"NaN\",\"a\\\"b\":\"x\\ny\"}\n"
    );
    assert_eq!(
        read_file(&store, "t.jsonl").await.unwrap().1,
        json!([{"i": row[0], "d": row[1], "f": row[2], "a\"b": row[3]}])
    );
}
