//! Every Parquet type is read and written exactly, or rejected. pyarrow writes and reads the other side.

use std::sync::Arc;

use ::parquet::data_type::{ByteArray, ByteArrayType};
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use ferryline::data::DecimalSize;

use super::parquet::run_python;
use super::*;

/// A pyarrow array of one value, options of `write_table`, and the expected text.
const READ_CASES: &[(&str, &str, &str)] = &[
    ("pa.array([True])", "", "true"),
    ("pa.array([-128], pa.int8())", "", "-128"),
    ("pa.array([-32768], pa.int16())", "", "-32768"),
    ("pa.array([-2**31], pa.int32())", "", "-2147483648"),
    ("pa.array([-2**63], pa.int64())", "", "-9223372036854775808"),
    ("pa.array([255], pa.uint8())", "", "255"),
    ("pa.array([65535], pa.uint16())", "", "65535"),
    ("pa.array([2**32 - 1], pa.uint32())", "", "4294967295"),
    ("pa.array([2**64 - 1], pa.uint64())", "", "18446744073709551615"),
    ("pa.array([0x3E00], pa.uint16()).view(pa.float16())", "", "1.5"),
    ("pa.array([0.1], pa.float32())", "", "0.1"),
    ("pa.array([0.1 + 0.2])", "", "0.30000000000000004"),
    ("pa.array([float('-inf')])", "", "-Infinity"),
    ("pa.array([D('-9999999.99')], pa.decimal128(9, 2))", "store_decimal_as_integer=True", "-9999999.99"),
    (
        "pa.array([D('-0.000000000000000001')], pa.decimal128(18, 18))",
        "store_decimal_as_integer=True",
        "-0.000000000000000001",
    ),
    ("pa.array([D('9' * 38)], pa.decimal128(38, 0))", "", "99999999999999999999999999999999999999"),
    (
        "pa.array([D('-1' + '0' * 40 + '.05')], pa.decimal256(76, 2))",
        "",
        "-10000000000000000000000000000000000000000.05",
    ),
    ("pa.array([D('1.50')], pa.decimal32(5, 2))", "", "1.50"),
    ("pa.array(['ä😀'], pa.string_view())", "", "ä😀"),
    ("pa.array(['a']).dictionary_encode()", "", "a"),
    ("pa.array([b'\\x00\\xff'])", "", "\\x00ff"),
    ("pa.array([b'abc'], pa.binary(3))", "", "\\x616263"),
    ("pa.array([bytes(range(16))], pa.uuid())", "", "00010203-0405-0607-0809-0a0b0c0d0e0f"),
    ("pa.array(['{\"a\":1.10}'], pa.json_())", "", "{\"a\":1.10}"),
    ("pa.array([dt.date(1, 1, 1)])", "", "0001-01-01"),
    ("pa.array([dt.date(9999, 12, 31)], pa.date64())", "", "9999-12-31"),
    ("pa.array([86399], pa.time32('s'))", "", "23:59:59"),
    ("pa.array([86399999], pa.time32('ms'))", "", "23:59:59.999"),
    ("pa.array([86399999999], pa.time64('us'))", "", "23:59:59.999999"),
    ("pa.array([86399999999000], pa.time64('ns'))", "", "23:59:59.999999"),
    ("pa.array([-1], pa.timestamp('s'))", "", "1969-12-31 23:59:59"),
    ("pa.array([-1], pa.timestamp('ms', 'Asia/Tokyo'))", "", "1969-12-31T23:59:59.999Z"),
    ("pa.array([-1], pa.timestamp('us'))", "", "1969-12-31 23:59:59.999999"),
    ("pa.array([-1000], pa.timestamp('ns', 'UTC'))", "", "1969-12-31T23:59:59.999999Z"),
    ("pa.array([dt.datetime(9999, 12, 31)])", INT96, "9999-12-31 00:00:00"),
    ("pa.array([dt.datetime(1, 1, 1)], pa.timestamp('us', 'UTC'))", INT96, "0001-01-01T00:00:00Z"),
    ("pa.array([90500], pa.duration('ms'))", "", "PT90.5S"),
    ("pa.array([-1], pa.duration('ns'))", "", "PT-0.000000001S"),
    ("pa.array([[1, 2]], pa.list_(pa.int8(), 2))", "", "[1,2]"),
    ("pa.array([[[1], None, []]])", "use_compliant_nested_type=False", "[[1],null,[]]"),
];
const INT96: &str = "use_deprecated_int96_timestamps=True";

async fn read_first_value(store: &FileStore, name: &str, is_key: bool) -> Value<'static> {
    let table = store.describe_table(name).await.expect(name).unwrap();
    let exact_columns = if is_key { vec!["v".into()] } else { Vec::new() };
    let select = Select { exact_columns, ..Select::new(&table, table.columns.clone()) };
    let mut reader = store.begin_read().await.unwrap();
    let rows = reader.select(&select).await.unwrap().try_next().await.expect(name).unwrap();
    rows.rows().next().unwrap().cell(0).decode(table.columns[0].data_type).into_owned()
}

#[tokio::test]
#[ignore = "needs pyarrow"]
async fn every_type_is_read_exactly_at_the_top_level_and_nested() {
    let (directory, store) = create_file_store(json!({}));
    let mut script = String::from("D = decimal.Decimal\n");
    for (index, (array, options, _)) in READ_CASES.iter().enumerate() {
        script += &format!(
            "a = {array}
pq.write_table(pa.table({{'v': a}}), '{index}.parquet', {options})
s = pa.StructArray.from_arrays([pa.array([0]), pa.ListArray.from_arrays([0, 1], a)], ['n', 'l'])
pq.write_table(pa.table({{'v': pa.MapArray.from_arrays([0, 1], pa.array(['k']), s)}}), 'nested{index}.parquet', {options})\n"
        );
    }
    run_python(&directory, &script);
    for (index, (array, _, expected)) in READ_CASES.iter().enumerate() {
        let value = read_first_value(&store, &format!("{index}.parquet"), true).await;
        assert!(value.data_type().is_some() && value.to_string() == *expected, "{array}: {value:?}");
        let mut json = Vec::new();
        value.write_json(&mut json);
        let expected = format!(r#"{{"k":{{"n":0,"l":[{}]}}}}"#, String::from_utf8(json).unwrap());
        let nested = read_first_value(&store, &format!("nested{index}.parquet"), true).await;
        assert_eq!(nested, Value::Json(expected.into()), "{array}");
    }
}

#[tokio::test]
#[ignore = "needs pyarrow"]
async fn nanoseconds_are_truncated_in_values_kept_in_json_and_invalid_in_keys() {
    let (directory, store) = create_file_store(json!({}));
    let script = "a = pa.array([-1], pa.timestamp('ns'))
pq.write_table(pa.table({'v': a}), 'int64.parquet')
pq.write_table(pa.table({'v': a}), 'int96.parquet', use_deprecated_int96_timestamps=True)
pq.write_table(pa.table({'v': pa.ListArray.from_arrays([0, 1], a)}), 'list.parquet')";
    run_python(&directory, script);
    for name in ["int64.parquet", "int96.parquet"] {
        assert_eq!(read_first_value(&store, name, false).await.to_string(), "1969-12-31 23:59:59.999999");
        assert_eq!(read_first_value(&store, name, true).await, Value::Invalid("1969-12-31 23:59:59.999999999".into()));
    }
    assert_eq!(
        read_first_value(&store, "list.parquet", false).await.to_string(),
        r#"["1969-12-31 23:59:59.999999999"]"#
    );
}

#[tokio::test]
#[ignore = "needs pyarrow"]
async fn checksums_row_counts_and_repeated_names_are_checked() {
    let (directory, store) = create_file_store(json!({}));
    let script = r#"
t = pa.table({'v': [0x1122334455] + [1] * 5})
pq.write_table(t, 't.parquet', compression='none', use_dictionary=False, write_statistics=False, write_page_checksum=True)
data = open('t.parquet', 'rb').read()
open('checksum.parquet', 'wb').write(data.replace(b'\x55\x44\x33', b'\x56\x44\x33', 1))
footer = len(data) - 8 - int.from_bytes(data[-8:-4], 'little')
for total in [0, 9]:
  open(f'total{total}.parquet', 'wb').write(data[:footer] + data[footer:].replace(b'\x16\x0c\x19', bytes([0x16, 2 * total, 0x19]), 1))
  assert pq.read_metadata(f'total{total}.parquet').num_rows == total
pq.write_table(pa.table([[1], [2]], ['v', 'v']), 'names.parquet')
pq.write_table(pa.table({'v': pa.array([[('k', 1), ('k', 2)]], pa.map_(pa.string(), pa.int8()))}), 'keys.parquet')
"#;
    run_python(&directory, script);
    assert_eq!(read_file(&store, "total0.parquet").await.unwrap().1, read_file(&store, "t.parquet").await.unwrap().1);
    assert_error_contains(read_file(&store, "total9.parquet").await, &["total9.parquet", "row count"]);
    assert_error_contains(read_file(&store, "checksum.parquet").await, &["checksum.parquet", "CRC"]);
    assert_error_contains(read_file(&store, "names.parquet").await, &["Two columns"]);
    assert_eq!(read_first_value(&store, "keys.parquet", false).await.data_type(), None);
}

/// For the types that pyarrow cannot write. Without `value`, the file has no rows.
fn write_byte_arrays(directory: &TempDir, fields: &str, value: Option<&[u8]>) {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {fields} }}")).unwrap());
    let file = std::fs::File::create(directory.path().join("t.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, Default::default()).unwrap();
    if let Some(value) = value {
        let mut group = writer.next_row_group().unwrap();
        while let Some(mut column) = group.next_column().unwrap() {
            column.typed::<ByteArrayType>().write_batch(&[ByteArray::from(value)], None, None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.close().unwrap();
}

#[tokio::test]
async fn types_of_other_writers_are_read_or_rejected() {
    let (directory, store) = create_file_store(json!({}));
    let cases: [(&str, &[u8], &str); 4] = [
        ("required binary v (ENUM);", b"RED", "RED"),
        ("required group v { required binary e (ENUM); }", b"RED", r#"{"e":"RED"}"#),
        ("required binary v (BSON);", b"\x05\0\0\0\0", "\\x0500000000"),
        ("required binary v (DECIMAL(5, 2));", b"\xFF\x6A", "-1.50"),
    ];
    for (fields, value, expected) in cases {
        write_byte_arrays(&directory, fields, Some(value));
        assert_eq!(read_first_value(&store, "t.parquet", false).await.to_string(), expected);
    }
    for fields in ["required binary v (ENUM);", "required binary v (JSON);"] {
        write_byte_arrays(&directory, fields, Some(if fields.contains("ENUM") { b"\xFF" } else { b"{" }));
        assert_eq!(read_first_value(&store, "t.parquet", false).await.data_type(), None, "{fields}");
    }
    write_byte_arrays(&directory, "required fixed_len_byte_array(12) v (INTERVAL);", None);
    assert_error_contains(store.describe_table("t.parquet").await, &["\"v\"", "Interval", "cannot be read"]);
}

#[tokio::test]
#[ignore = "needs pyarrow"]
async fn the_extremes_of_every_type_are_written_exactly() {
    let decimal = |precision, scale| DataType::Decimal(Some(DecimalSize { precision, scale }));
    let (nines38, nines76) = (format!("-{}", "9".repeat(38)), format!("0.{}", "9".repeat(76)));
    let cases = [
        (DataType::Boolean, "false", "False"),
        (DataType::Int16, "32767", "32767"),
        (DataType::Int32, "-2147483648", "-2**31"),
        (DataType::Int64, "9223372036854775807", "2**63 - 1"),
        (DataType::Float32, "16777216", "2.0**24"),
        (DataType::Float64, "5e-324", "5e-324"),
        (DataType::Float64, "-Infinity", "float('-inf')"),
        (decimal(1, 0), "-9", "D(-9)"),
        (decimal(9, 9), "-0.999999999", "D('-0.999999999')"),
        (decimal(18, 0), "999999999999999999", "D('9' * 18)"),
        (decimal(38, 0), &nines38, "D('-' + '9' * 38)"),
        (decimal(76, 76), &nines76, "D('0.' + '9' * 76)"),
        (DataType::TEXT, "a\0😀", "'a\\0😀'"),
        (DataType::BINARY, "\\x", "b''"),
        (DataType::Date, "9999-12-31", "dt.date.max"),
        (DataType::Time(0), "00:00:00", "dt.time.min"),
        (DataType::TIMESTAMP, "0001-01-01 00:00:00", "dt.datetime.min"),
        (DataType::INSTANT, "9999-12-31T23:59:59.999999Z", "dt.datetime.max.replace(tzinfo=dt.timezone.utc)"),
    ];
    let (directory, store) = create_file_store(json!({}));
    let columns: Vec<_> = cases.iter().zip(0..).map(|(case, index)| Column::new(format!("c{index}"), case.0)).collect();
    write_file(&store, "t.parquet", &columns, build_batch(&columns, [cases.map(|case| Some(case.1))])).await.unwrap();
    let script = format!(
        "D = decimal.Decimal
for column, expected in zip(pq.read_table('t.parquet').columns, [{}], strict=True):
  assert column[0].as_py() == expected, (column, expected)",
        cases.map(|case| case.2).join(", ")
    );
    run_python(&directory, &script);
}
