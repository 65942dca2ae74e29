use std::assert_matches;

use ferryline::data::{Converter, Filter};
use ferryline::error::Error;
use ferryline::format::{escape_formula, unescape_formula};
use ferryline::limits::MAX_RECORD_BYTES;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const PLAIN_CSV: &str = "id,name,note\n007,Größe,\"a, b\"\n2,Bo,\n";

fn parse_rows(bytes: impl AsRef<[u8]>, options: &[(&str, &str)]) -> Result<Json> {
    Ok(read_records(bytes, format::CSV, options)?
        .iter()
        .map(|item| serde_json::from_str::<Json>(item).unwrap())
        .collect())
}

fn encode_csv(layout: &FileLayout, rows: &Batch) -> String {
    let mut bytes = Vec::new();
    let mut encoder = layout.create_encoder(&mut bytes).unwrap();
    encoder.push(rows).unwrap();
    let replacement = encoder.get_header_replacement().unwrap().unwrap_or_default();
    encoder.finish().unwrap();
    String::from_utf8([&replacement.header, &bytes[replacement.replaced_length as usize..]].concat()).unwrap()
}

fn encode_utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn common_dialects_parse_like_the_plain_file() {
    let expected = json!([{"id": "007", "name": "Größe", "note": "a, b"}, {"id": "2", "name": "Bo", "note": null}]);
    let semicolons = "id;name;note\n007;Größe;a, b\n2;Bo;\n";
    let texts = [
        PLAIN_CSV.to_owned(),
        format!("\u{feff}{PLAIN_CSV}"),
        PLAIN_CSV.replace('\n', "\r\n"),
        PLAIN_CSV.replace('\n', "\r"),
        PLAIN_CSV.trim_end().into(),
        semicolons.into(),
        semicolons.replace(';', "\t"),
        semicolons.replace(';', "|"),
        format!("sep=;\n{semicolons}"),
        format!("\n{}  \n,,\n", PLAIN_CSV.replace('\n', "\n\n")),
        PLAIN_CSV.replace("id,name,note", " id , name ,note "),
        PLAIN_CSV.replace('\n', ",\n"),
        "id,name,note\n007,Größe,\"a, b\",\n2,Bo,,\n".into(),
        "id, name, note\n007, Größe, \"a, b\"\n2, Bo, \n".into(),
        "id, name, note\n007, Größe,\"a, b\"\n2, Bo,\n".into(),
        format!("Customers\n{PLAIN_CSV}"),
        format!("Customers\nExported today\n\n{PLAIN_CSV}"),
        format!("Customers,,\n,,\n{PLAIN_CSV}"),
        format!("Customers, March\n\n{PLAIN_CSV}"),
        format!("Customers, March\n{semicolons}"),
    ];
    let from_spreadsheet = encode_utf16le(&format!("\u{feff}{}", semicolons.replace(';', "\t").replace('\n', "\r\n")));
    for bytes in texts.map(String::into_bytes).into_iter().chain([from_spreadsheet]) {
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!(parse_rows(&bytes, &[]).unwrap_or_else(|error| panic!("{text:?}: {error}")), expected, "{text:?}");
        assert_eq!(read_from_bytes("t.CSV", &bytes).await.unwrap(), expected, "{text:?}");
    }
}

#[test]
fn ambiguity_errors_name_the_line_and_the_option() {
    let assert_resolved = |bytes: &[u8], line: &str, option: (&str, &str), expected: Json| {
        assert_error_contains(parse_rows(bytes, &[]), &[line, option.0]);
        assert_eq!(parse_rows(bytes, &[option]).unwrap(), expected);
    };
    assert_resolved(b"a,b\n1,Gr\xF6\xDFe\n", "Line 2", ("encoding", "windows-1252"), json!([{"a": "1", "b": "Größe"}]));
    assert_resolved(&encode_utf16le("a,b\n1,2\n"), "Line 1", ("encoding", "utf-16le"), json!([{"a": "1", "b": "2"}]));
    assert_resolved(b"a,b;c\n1,2;3\n", "Line 1", ("delimiter", ";"), json!([{"a,b": "1,2", "c": "3"}]));
    assert_resolved(b"a,b\n1\n", "Line 2", ("shortRows", "pad"), json!([{"a": "1", "b": null}]));
    assert_resolved(
        b"By,me\nOn,Monday\na,b,c\n1,2,3\n",
        "Line 3",
        ("headerLine", "3"),
        json!([{"a": "1", "b": "2", "c": "3"}]),
    );
    assert_resolved(
        b"name\nLee, Al\nWu, Bo\n",
        "Line 2",
        ("delimiter", ";"),
        json!([{"name": "Lee, Al"}, {"name": "Wu, Bo"}]),
    );
}

#[test]
fn a_malformed_row_is_rejected_and_never_dropped_or_shifted() {
    assert_error_contains(parse_rows("a,b\n\"x\r\ny\",2\n1,2,3\n", &[]), &["Line 4", "3 cells", "delimiter"]);
    assert_error_contains(parse_rows("a,b\n1,2,3\n4,5,6\n", &[]), &["Line 2", "3 cells"]);
    assert_error_contains(parse_rows("amount\n1,234\n2,345\n", &[]), &["Line 2"]);
    assert_error_contains(parse_rows("a,b,c\n1,2,3\n1,Lee, Al,\n", &[]), &["Line 3", "4 cells"]);
    assert_error_contains(parse_rows("a,b\n1,\"open\n2,x\n", &[]), &["Line 2", "never closed"]);
    assert_error_contains(parse_rows("a,b\n1,\"x\"y\n", &[]), &["Line 2", "closing quote"]);
    assert_error_contains(parse_rows("a,a,a (column 1)\n1,2,3\n", &[]), &["Line 1", "repeats a name"]);
    assert_error_contains(parse_rows("a,,b\n1,2,3\n", &[]), &["Line 2", "column 2"]);
    assert_error_contains(parse_rows(b"PK\x03\x04", &[]), &["workbook"]);
    assert_error_contains(parse_rows(PLAIN_CSV, &[("headerLine", "9")]), &["past the end"]);
    assert_error_contains(parse_rows(PLAIN_CSV, &[("separator", ";")]), &["separator"]);
    let mut endless = std::io::Read::chain(&b"a,b\n1,\""[..], std::io::repeat(b'x'));
    let mut reader = format::CSV.read_records(&mut endless, &FormatOptions::default()).unwrap();
    assert_matches!(reader.next_record(), Err(Error::LimitExceeded(message)) if message.contains("line 2"));
    assert_eq!(read_records(format!("a\n{}\n", "x".repeat(MAX_RECORD_BYTES - 10)), format::CSV, &[]).unwrap().len(), 1);
}

#[tokio::test]
async fn a_two_row_header_and_a_footer_are_reported() {
    let (directory, store) = create_file_store(json!({}));
    std::fs::write(directory.path().join("t.csv"), format!("Who,,What\n{PLAIN_CSV}")).unwrap();
    assert_error_contains(store.describe_table("t.csv").await, &["t.csv: Line 2", "headerLine"]);
    assert_error_contains(parse_rows(format!("Title\n{PLAIN_CSV}End\n"), &[]), &["Line 5", "header on line 2"]);
}

#[test]
fn a_repeated_header_is_rejected_skipped_or_kept() {
    for header in ["id,name", "\u{feff}id,name", "\u{feff}\"id\",\"name\"", "\"ID\", Name "] {
        let text = format!("id,name\n1,a\n{header}\n2,id\n");
        assert_error_contains(parse_rows(&text, &[]), &["Line 3", "repeatedHeaders"]);
        let expected = json!([{"id": "1", "name": "a"}, {"id": "2", "name": "id"}]);
        assert_eq!(parse_rows(&text, &[("repeatedHeaders", "skip")]).unwrap(), expected, "{header}");
        assert_eq!(parse_rows(&text, &[("repeatedHeaders", "keep")]).unwrap().as_array().unwrap().len(), 3);
    }
    let reordered = parse_rows("id,name\n1,a\nname,id\nb,2\n", &[("repeatedHeaders", "skip")]);
    assert_error_contains(reordered, &["Line 3", "another order"]);
    assert_error_contains(parse_rows("word\nWord\nword\n", &[]), &["Line 3", "repeatedHeaders"]);
    assert_eq!(parse_rows("id,name\nid,id\n", &[]).unwrap(), json!([{"id": "id", "name": "id"}]));
}

#[test]
fn a_concatenated_file_with_other_columns_fails_the_read() {
    let options = [("repeatedHeaders", "skip")];
    assert_error_contains(parse_rows("id,a,b\n1,x,y\nid,b,c\n2,y,z\n", &options), &["Line 3", "other columns"]);
    for line in ["\u{feff}2,x", "\u{feff}key,b"] {
        assert_error_contains(parse_rows(format!("id,a\n1,x\n{line}\n"), &options), &["Line 3", "byte-order mark"]);
    }
    assert_eq!(parse_rows("id,a\n\"\u{feff}2\",x\n", &[]).unwrap(), json!([{"id": "\u{feff}2", "a": "x"}]));
}

#[test]
fn a_single_value_that_equals_its_column_name_round_trips() {
    let layout = FileLayout::new(format::CSV, build_text_columns(&["word"]));
    let text = encode_csv(&layout, &build_batch(&layout.columns, [[Some("word")], [Some("word ")]]));
    assert_eq!(parse_rows(text, &[]).unwrap(), json!([{"word": "word"}, {"word": "word "}]));

    let layout = FileLayout::new(format::CSV, build_text_columns(&["1"]));
    for value in ["1", "1\t", " 1"] {
        let text = encode_csv(&layout, &build_batch(&layout.columns, [[Some(value)]]));
        assert_eq!(parse_rows(text, &[]).unwrap(), json!([{ "1": value }]));
    }
}

#[test]
fn unusual_tables_are_read() {
    assert_eq!(parse_rows("", &[]).unwrap(), json!([]));
    assert_eq!(parse_rows("a,b\n", &[]).unwrap(), json!([]));
    assert_eq!(parse_rows(",a\n0,x\n", &[]).unwrap(), json!([{"column1": "0", "a": "x"}]));
    assert_eq!(parse_rows(",a\n\nk,x\nl,y\n", &[]).unwrap()[0], json!({"column1": "k", "a": "x"}));
    assert_eq!(parse_rows("a,b\n5\" disk, x \n,\n", &[]).unwrap(), json!([{"a": "5\" disk", "b": " x "}]));
    assert_eq!(parse_rows("a,b\n,\n", &[("emptyRows", "keep")]).unwrap(), json!([{"a": null, "b": null}]));
    assert_eq!(parse_rows("a\n1\n\n", &[("emptyRows", "skip")]).unwrap(), json!([{"a": "1"}]));
}

#[tokio::test]
async fn null_empty_text_and_null_markers_stay_distinct() {
    let (directory, store) = create_file_store(json!({}));
    let columns = build_text_columns(&["v"]);
    let values = build_batch(&columns, [[None], [Some("")], [Some("NULL")], [Some("\\N")], [None]]);
    write_file(&store, "t.csv", &columns, values).await.unwrap();
    assert_eq!(std::fs::read(directory.path().join("t.csv")).unwrap(), b"v\r\n\r\n\"\"\r\nNULL\r\n\\N\r\n\r\n");
    let expected = json!([{"v": null}, {"v": ""}, {"v": "NULL"}, {"v": "\\N"}, {"v": null}]);
    assert_eq!(read_file(&store, "t.csv").await.unwrap().1, expected);
}

/// The first row's value in the column `name` as a `to`, or why it is none.
async fn convert_first_value(text: &str, options: Json, name: &str, to: DataType) -> String {
    let (directory, store) = create_file_store(options);
    std::fs::write(directory.path().join("t.csv"), text).unwrap();
    let (table, rows) = read_file(&store, "t.csv").await.unwrap();
    let from = table.get_column(name).unwrap();
    let cell = ferryline::data::Cell::Bytes(rows[0][&from.name].as_str().unwrap().as_bytes());
    let converted = Converter::new(from, &Column::new(name, to), Rounding::Never).convert(cell);
    converted.map_or_else(|error| error.to_string(), |value| value.to_string())
}

#[tokio::test]
async fn cells_are_text_until_a_type_is_asked_for() {
    let text = "AMOUNT,Day\n\"1,234\",03/04/2026\n";
    let amount = async |options| convert_first_value(text, options, "amount", DataType::DECIMAL).await;
    assert!(amount(json!({})).await.contains("decimalSeparator"));
    assert_eq!(amount(json!({"decimalSeparator": ","})).await, "1.234");
    assert_eq!(amount(json!({"decimalSeparator": "."})).await, "1234");
    assert!(convert_first_value(text, json!({}), "day", DataType::Date).await.contains("dateOrder"));
    assert_eq!(convert_first_value(text, json!({"dateOrder": "DMY"}), "day", DataType::Date).await, "2026-04-03");
}

#[tokio::test]
async fn between_semicolons_a_point_may_mark_thousands() {
    let number = async |text, options| convert_first_value(text, options, "n", DataType::DECIMAL).await;
    assert!(number("n;x\n1.234;a\n", json!({})).await.contains("decimalSeparator"));
    assert_eq!(number("n;x\n1.234;a\n", json!({"decimalSeparator": ","})).await, "1234");
    assert_eq!(number("n;x\n1.25;a\n", json!({})).await, "1.25");
    assert_eq!(number("n,x\n1.234,a\n", json!({})).await, "1.234");
}

#[tokio::test]
async fn lines_filters_and_limits_hold_across_many_batches() {
    let (directory, store) = create_file_store(json!({}));
    let body: String = (0..30_000).map(|n| format!("{n},\"two\r\nlines\"\r\n")).collect();
    std::fs::write(directory.path().join("t.csv"), format!("Title\r\n\r\nn,text\r\n{body}")).unwrap();
    let table = store.describe_table("t.csv").await.unwrap().unwrap();
    let filters: Vec<Filter> =
        serde_json::from_value(json!([{"field": "n", "operator": "GT", "value": 29_996}])).unwrap();
    let lines = Select { limit: Some(2), ..Select::new(&table, vec![table.line_column.clone().unwrap()]) };
    assert_eq!(select_rows(&store, &lines).await.unwrap(), json!([{"#line": 4}, {"#line": 6}]));
    let late = lines.filter(Filter::bind_to_columns(&filters, &table.columns).unwrap());
    assert_eq!(select_rows(&store, &late).await.unwrap(), json!([{"#line": 59_998}, {"#line": 60_000}]));
}

#[tokio::test]
async fn a_cell_that_a_range_filter_cannot_parse_fails_the_read() {
    let (directory, store) = create_file_store(json!({}));
    std::fs::write(directory.path().join("t.csv"), "name,day\na,2026-05-01\nb,03/04/2026\n").unwrap();
    let table = store.describe_table("t.csv").await.unwrap().unwrap();
    let filters: Vec<Filter> =
        serde_json::from_value(json!([{"field": "day", "operator": "GTE", "value": "2026-04-01"}])).unwrap();
    let conditions = Filter::bind_to_columns(&filters, &table.columns).unwrap();
    let select = Select::new(&table, table.columns[..1].to_vec()).filter(conditions);
    assert_error_contains(select_rows(&store, &select).await, &["t.csv: Line 3", "\"day\"", "dateOrder"]);
}

/// Returns the ids of the rows whose field `a` is greater than `bound`.
async fn select_ids_above(name: &str, text: &str, options: Json, bound: &str) -> Result<String> {
    let (directory, store) = create_file_store(options);
    std::fs::write(directory.path().join(name), text).unwrap();
    let table = store.describe_table(name).await?.unwrap();
    let filters: Vec<Filter> = serde_json::from_value(json!([{"field": "a", "operator": "GT", "value": bound}]))?;
    let conditions = Filter::bind_to_columns(&filters, &table.columns)?;
    let rows = select_rows(&store, &Select::new(&table, table.columns[..1].to_vec()).filter(conditions)).await?;
    Ok(rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap()).collect())
}

#[tokio::test]
async fn a_range_bound_that_is_a_number_or_a_date_is_never_compared_as_text() {
    let numbers = "id;a\np;9,4\nq;10,5\nr;9,6\n";
    for options in [json!({}), json!({"decimalSeparator": ","})] {
        assert_eq!(select_ids_above("t.csv", numbers, options, "9,5").await.unwrap(), "qr");
    }
    assert_error_contains(select_ids_above("t.csv", numbers, json!({}), "1,234").await, &["decimalSeparator"]);

    let dates = "id,a\np,20/03/2026\nq,01/05/2026\n";
    assert_eq!(select_ids_above("t.csv", dates, json!({"dateOrder": "DMY"}), "03/04/2026").await.unwrap(), "q");
    assert_error_contains(select_ids_above("t.csv", dates, json!({}), "03/04/2026").await, &["dateOrder"]);

    let rows = [("p", json!(10)), ("q", json!("10")), ("r", json!(9)), ("s", json!("9.4"))];
    let lines = rows.map(|(id, value)| json!({"id": id, "a": value}).to_string()).join("\n");
    assert_eq!(select_ids_above("t.jsonl", &lines, json!({}), "9.5").await.unwrap(), "pq");
}

#[test]
fn formulas_are_escaped_only_on_request() {
    let columns = vec![Column::new("=name", DataType::TEXT), Column::new("n", DataType::Int32)];
    let values =
        build_batch(&columns, ["=1+1", "@x", "-2+3", "-7.25", "'=x", "it's"].map(|text| [Some(text), Some("-5")]));
    let exact = FileLayout::new(format::CSV, columns);
    assert_eq!(
        encode_csv(&exact, &values),
        "=name,n\r\n=1+1,-5\r\n@x,-5\r\n-2+3,-5\r\n-7.25,-5\r\n'=x,-5\r\nit's,-5\r\n"
    );
    assert_eq!(
        encode_csv(&FileLayout { escape_formulas: true, ..exact }, &values),
        "'=name,n\r\n'=1+1,-5\r\n'@x,-5\r\n'-2+3,-5\r\n-7.25,-5\r\n''=x,-5\r\nit's,-5\r\n"
    );
}

const SPECIAL_CHARACTERS: &str = "[a1ä ,;|\t\r\n\"'=\\\\\0\u{feff}-]{0,5}";

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Config::default() })]

    #[test]
    fn written_rows_round_trip(
        names in prop::sample::subsequence(vec!["id", "a;b", "a\"b", "x,y", "Größe", "1", "p|q"], 1..4),
        cells in prop::collection::vec(prop::option::weighted(0.8, SPECIAL_CHARACTERS), 0..18),
    ) {
        let cells: Vec<_> = cells.iter().map(Option::as_deref).collect();
        let values = cells.chunks_exact(names.len());
        let layout = FileLayout::new(format::CSV, build_text_columns(&names));
        let values = build_batch(&layout.columns, values);
        let expected: Json = values.rows().map(|row| row.to_api_json(&layout.columns)).collect();
        let text = encode_csv(&layout, &values);
        prop_assert_eq!(parse_rows(&text, &[]).map_err(|error| error.to_string()), Ok(expected), "{:?}", text);
    }

    #[test]
    fn unescaping_a_formula_is_exact(text in SPECIAL_CHARACTERS) {
        let escaped = escape_formula(&text);
        prop_assert_eq!(unescape_formula(&escaped), &text);
    }

    #[test]
    fn any_text_yields_valid_json_or_an_error(text in "[a1 ,;\r\n\"\\\\{}\\[\\]:]{0,24}") {
        for kind in [format::CSV, format::JSON_LINES, format::JSON_ARRAY] {
            match read_records(&text, kind, &[]) {
                Ok(items) => prop_assert!(items.iter().all(|item| serde_json::from_str::<Json>(item).is_ok())),
                Err(error) => prop_assert!(error.to_string().starts_with("Line "), "{}", error),
            }
        }
    }
}
