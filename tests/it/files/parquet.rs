use std::assert_matches;

use ferryline::connector::WriteTarget;
use ferryline::data::DecimalSize;
use ferryline::error::Error;

use super::*;
use crate::support::servers::get_required_env;

fn build_decimal_type(precision: u16, scale: u16) -> DataType {
    DataType::Decimal(Some(DecimalSize { precision, scale }))
}

/// A column of each type, with one row of values and one of nulls.
fn build_samples() -> (Vec<Column>, Batch) {
    let samples = [
        ("flag", DataType::Boolean, "true"),
        ("small", DataType::Int16, "-32768"),
        ("int", DataType::Int32, "7"),
        ("big", DataType::Int64, "9007199254740993"),
        ("real", DataType::Float32, "0.5"),
        ("float", DataType::Float64, "NaN"),
        ("money", build_decimal_type(10, 2), "-12.50"),
        ("fine", build_decimal_type(38, 18), "0.000000000000000001"),
        ("wide", build_decimal_type(65, 30), "-12345678901234567890123456789012345.000000000000000000000000000001"),
        ("free", DataType::DECIMAL, "1.500"),
        ("Größe \"a.b\"", DataType::TEXT, ""),
        ("bytes", DataType::BINARY, "\\x00ff"),
        ("day", DataType::Date, "0001-01-01"),
        ("time", DataType::TIME, "23:59:59.999999"),
        ("wall", DataType::TIMESTAMP, "2026-03-29 02:30:00"),
        ("instant", DataType::INSTANT, "2026-03-29T02:30:00+02:00"),
        ("uuid", DataType::Uuid, "6d31e09f-0249-459f-94f0-aad9c2c47b64"),
        ("json", DataType::Json, "{\"a\":1.10}"),
        ("any", DataType::Any, "12"),
    ];
    let columns: Vec<_> = samples.iter().map(|(name, data_type, _)| Column::new(*name, *data_type)).collect();
    let rows = build_batch(&columns, [samples.map(|(.., text)| Some(text)), samples.map(|_| None)]);
    (columns, rows)
}

pub fn run_python(directory: &TempDir, script: &str) -> String {
    let script = format!("import pyarrow as pa, pyarrow.parquet as pq, datetime as dt, decimal\n{script}");
    let mut command = std::process::Command::new(get_required_env("TEST_PYTHON"));
    let output = command.args(["-X", "utf8", "-c", &script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn types_values_and_the_key_round_trip() {
    let (_directory, store) = create_file_store(json!({}));
    let (columns, rows) = build_samples();
    let layout = FileLayout { primary_key: vec!["big".into()], ..FileLayout::new(format::PARQUET, columns.clone()) };
    write_file_with_layout(&store, "t.parquet", layout, rows.clone()).await.unwrap();
    let (table, found) = read_file(&store, "t.parquet").await.unwrap();
    assert_eq!(table.primary_key, ["big"]);
    assert!(table.columns.iter().map(|column| column.data_type).eq(columns.iter().map(|column| column.data_type)));
    assert_eq!(found, rows.rows().map(|row| row.to_api_json(&columns)).collect::<Json>());

    let projection = Select::new(&table, ["free", "int"].map(|name| table.get_column(name).unwrap().clone()).into());
    assert_eq!(select_rows(&store, &projection).await.unwrap()[0], json!({"free": "1.500", "int": 7}));
    assert_eq!(select_rows(&store, &Select::new(&table, Vec::new())).await.unwrap(), json!([{}, {}]));
    assert_eq!(store.begin_read().await.unwrap().estimate_row_count(&projection).await.unwrap(), Some(2));
}

#[tokio::test]
async fn a_decimal_past_the_maximum_precision_keeps_its_digits() {
    let (_directory, store) = create_file_store(json!({}));
    let (columns, digits) = ([Column::new("n", build_decimal_type(100, 1))], format!("{}.5", "9".repeat(99)));
    write_file(&store, "t.parquet", &columns, build_batch(&columns, [[Some(&*digits)]])).await.unwrap();
    let (table, rows) = read_file(&store, "t.parquet").await.unwrap();
    assert_eq!((table.columns[0].data_type, rows), (DataType::DECIMAL, json!([{ "n": digits }])));
}

#[tokio::test]
async fn an_unrepresentable_value_is_a_bad_row_that_can_be_rolled_back() {
    let cases = [
        (build_decimal_type(5, 0), "NaN", "1"),
        (DataType::Date, "infinity", "2026-01-01"),
        (DataType::TIME, "24:00", "01:00:00"),
    ];
    for (data_type, bad, good) in cases {
        let (_directory, store) = create_file_store(json!({}));
        let table = store.plan_table_schema("t.parquet", &[Column::new("v", data_type)], &[], false).await.unwrap();
        let (target, mut writer) =
            (WriteTarget::new(&table, table.columns.clone()), store.begin_write().await.unwrap());
        writer.set_savepoint().await.unwrap();
        let result =
            writer.insert(&target, build_batch(&table.columns, [[Some(good)], [Some(bad)]]).into_stream()).await;
        assert_matches!(result, Err(Error::BadRows { message, .. }) if message.contains("\"v\""));
        writer.roll_back_to_savepoint().await.unwrap();
        writer.insert(&target, build_batch(&table.columns, [[Some(good)]]).into_stream()).await.unwrap();
        writer.commit().await.unwrap();
        assert_eq!(read_file(&store, "t.parquet").await.unwrap().1, json!([{ "v": good }]));
    }
}

#[tokio::test]
async fn a_corrupt_file_is_named_in_the_error() {
    let (directory, store) = create_file_store(json!({}));
    let (columns, rows) = build_samples();
    write_file(&store, "t.parquet", &columns, rows).await.unwrap();
    let mut bytes = std::fs::read(directory.path().join("t.parquet")).unwrap();
    assert_error_contains(read_from_bytes("cut.parquet", &bytes[..bytes.len() / 2]).await, &["cut.parquet", "Parquet"]);
    assert_error_contains(read_from_bytes("empty.parquet", "").await, &["empty.parquet", "Parquet"]);
    bytes[4..100].fill(0xFF);
    assert_error_contains(read_from_bytes("torn.parquet", bytes).await, &["torn.parquet"]);
}

#[tokio::test]
#[ignore = "needs pyarrow"]
async fn pyarrow_reads_written_files() {
    let (directory, store) = create_file_store(json!({}));
    let (columns, rows) = build_samples();
    write_file(&store, "t.parquet", &columns, rows).await.unwrap();
    let script = "t = pq.read_table('t.parquet')\nfor c in t.columns:\n  assert not c[1].is_valid\n  print(c.type, '=', c[0].as_py())";
    insta::assert_snapshot!(run_python(&directory, script), @r#"
    bool = True
    int16 = -32768
    int32 = 7
    int64 = 9007199254740993
    float = 0.5
    double = nan
    decimal128(10, 2) = -12.50
    decimal128(38, 18) = 1E-18
    decimal256(65, 30) = -12345678901234567890123456789012345.000000000000000000000000000001
    string = 1.500
    string = 
    binary = b'\x00\xff'
    date32[day] = 0001-01-01
    time64[us] = 23:59:59.999999
    timestamp[us] = 2026-03-29 02:30:00
    timestamp[us, tz=UTC] = 2026-03-29 00:30:00+00:00
    extension<arrow.uuid> = 6d31e09f-0249-459f-94f0-aad9c2c47b64
    extension<arrow.json> = {"a":1.10}
    extension<arrow.json> = "12"
    "#);
}

#[tokio::test]
#[ignore = "needs pyarrow"]
async fn files_from_pyarrow_are_read() {
    let (directory, store) = create_file_store(json!({}));
    let script = r#"
t = pa.table({
  'u64': pa.array([2**64 - 1], pa.uint64()), 'i8': pa.array([-7], pa.int8()), 'nothing': pa.nulls(1),
  'label': pa.array(['a']).dictionary_encode(), 'large': pa.array(['ä'], pa.large_string()),
  'money': pa.array([decimal.Decimal('-0.05')], pa.decimal128(5, 2)), 'day': pa.array([dt.date(1969, 12, 31)], pa.date64()),
  'time': pa.array([1500], pa.time32('ms')), 'nanos': pa.array([1_000_001_600], pa.timestamp('ns')),
  'zoned': pa.array([0], pa.timestamp('s', 'Europe/Berlin')), 'list': [[1, None]],
  'struct': [{'on': dt.date(2026, 1, 2), 'tags': [{'k': 'x'}]}],
  'map': pa.array([[(1, 'one')]], pa.map_(pa.int32(), pa.string())),
})
for codec in ['none', 'snappy', 'gzip', 'zstd', 'lz4']:
  pq.write_table(pa.concat_tables([t] * 3), f'{codec}.parquet', compression=codec, row_group_size=2)
pq.write_table(pa.table({'end': [dt.datetime(9999, 12, 31)], 'l': [[1]]}), 'spark.parquet', use_deprecated_int96_timestamps=True)
"#;
    run_python(&directory, script);
    let row = json!({
        "u64": "18446744073709551615", "i8": -7, "nothing": null, "label": "a", "large": "ä", "money": "-0.05",
        "day": "1969-12-31", "time": "00:00:01.5", "nanos": "1970-01-01 00:00:01.000001", "zoned": "1970-01-01T00:00:00Z",
        "list": [1, null], "struct": {"on": "2026-01-02", "tags": [{"k": "x"}]}, "map": {"1": "one"},
    });
    for codec in ["none", "snappy", "gzip", "zstd", "lz4"] {
        assert_eq!(read_file(&store, &format!("{codec}.parquet")).await.unwrap().1, json!([row, row, row]), "{codec}");
    }
    assert_eq!(read_file(&store, "spark.parquet").await.unwrap().1, json!([{"end": "9999-12-31 00:00:00", "l": [1]}]));
}
