//! Values are stored exactly, or are rejected.

use ferryline::data::{Column, DataType};

use super::store::{
    StoreKind, TestStore, build_columns, build_decimal_type, build_full_target, expect_bad_rows, parse_batch,
};

super::on_all_stores!(
    boundary_values_round_trip,
    an_unsupported_value_is_a_bad_row,
    wide_rows_and_large_values_round_trip
);

async fn boundary_values_round_trip(store: TestStore) {
    // Every timestamp of an integration table has a zone.
    let timestamps = match store.kind {
        StoreKind::Tables => ["2026-03-29T02:30:00Z", "2026-03-08T02:30:00.000001Z"],
        _ => ["2026-03-29 02:30:00", "2026-03-08 02:30:00.000001"],
    };
    let cases: &[(DataType, &[&str])] = &[
        (DataType::Int16, &["-32768", "32767"]),
        (DataType::Int32, &["-2147483648", "2147483647"]),
        (DataType::Int64, &["9007199254740993", "-9223372036854775808"]),
        (DataType::Float32, &["0.1", "16777216", "1.2345678"]),
        (DataType::Float64, &["0.30000000000000004", "5e-324", "1.7976931348623157e308"]),
        (build_decimal_type(10, 2), &["0.99", "-1.50", "99999999.99"]),
        (build_decimal_type(38, 18), &["0.000000000000000001", "12345678901234567890.123456789012345678"]),
        (build_decimal_type(20, 0), &["18446744073709551615"]),
        (DataType::DECIMAL, &["12345678901234567890123.000000000000000000001", "7"]),
        (DataType::TEXT, &["", "NULL", "\\N", "007", "it's \\ \"so\"\t\r\n", "ß😀 "]),
        (DataType::BINARY, &["\\x", "\\x00ff275c"]),
        (DataType::Date, &["0001-01-01", "9999-12-31"]),
        (DataType::TIME, &["00:00:00", "23:59:59.999999"]),
        (DataType::TIMESTAMP, &timestamps),
        (DataType::INSTANT, &["1900-01-01T00:00:00Z", "2100-11-01T05:30:00.5Z"]),
        (DataType::Uuid, &["00000000-0000-0000-0000-0000000000e1"]),
        (DataType::Json, &["{\"a\": [9007199254740993, 1.10]}", "1.10", "null"]),
    ];
    let mut schema = build_columns(&[("id", DataType::Int64)]);
    schema.extend(cases.iter().enumerate().map(|(index, (data_type, _))| Column::new(format!("c{index}"), *data_type)));
    let row = |id: usize| cases.iter().fold(id.to_string(), |row, (_, all)| row + "|" + all.get(id).unwrap_or(&"~"));
    let rows: Vec<_> = (0..7).map(row).collect();
    let planned = store.create_from_columns("awkward", &schema, 1).await;
    store.insert_rows(&planned, &rows.iter().map(String::as_str).collect::<Vec<_>>()).await.unwrap();

    let described = store.get_table("awkward").await;
    assert_eq!(store.read_sorted_rows(&described).await, rows);
    if store.capabilities().supports_row_writes {
        let types = |columns: &[Column]| columns.iter().map(|column| column.data_type).collect::<Vec<_>>();
        assert_eq!(types(&described.columns), types(&planned.columns));
        assert_eq!(described.primary_key, ["id"]);
        assert!(
            matches!(store.kind, StoreKind::MySql | StoreKind::Tables) || types(&described.columns) == types(&schema)
        );

        let shifted: Vec<_> = (0..7).map(|id| format!("{id}{}", &row((id + 1) % 7)[1..])).collect();
        let changes = parse_batch(&described.columns, &shifted.iter().map(String::as_str).collect::<Vec<_>>());
        let mut writer = store.begin_write().await.unwrap();
        writer.update(&build_full_target(&described), 1, changes.into_stream()).await.unwrap();
        writer.commit().await.unwrap();
        assert_eq!(store.read_sorted_rows(&described).await, shifted);
    }
}

async fn an_unsupported_value_is_a_bad_row(store: TestStore) {
    use StoreKind::*;
    let (fine, long) = (format!("0.{}1", "0".repeat(40)), "9".repeat(70));
    let cases: &[(DataType, &str, &[StoreKind])] = &[
        (DataType::Float64, "NaN", &[Postgres, Sqlite, Tables, Files]),
        (DataType::Float32, "-Infinity", &[Postgres, Sqlite, Tables, Files]),
        (DataType::TEXT, "a\0b", &[MySql, Sqlite, Files]),
        (DataType::DECIMAL, &fine, &[Postgres, Sqlite, Tables]),
        (DataType::DECIMAL, &long, &[Postgres, Sqlite, Tables]),
        (build_decimal_type(10, 2), "NaN", &[Postgres, Sqlite, Tables]),
        (DataType::Date, "infinity", &[Postgres, Sqlite, Tables]),
        (DataType::Date, "-0043-03-15", &[Postgres, Sqlite, Tables]),
        (DataType::INSTANT, "-infinity", &[Postgres, Sqlite, Tables]),
    ];
    for (index, (data_type, value, supporting_stores)) in cases.iter().enumerate() {
        let name = format!("t{index}");
        let table = store.create_from_columns(&name, &build_columns(&[("odd", *data_type)]), 0).await;
        match store.insert_rows(&table, &[value]).await {
            Ok(()) => assert_eq!(store.read_sorted_rows(&store.get_table(&name).await).await, [*value]),
            result => {
                assert!(!supporting_stores.contains(&store.kind), "{value}: {result:?}");
                assert!(expect_bad_rows(result).contains("odd"), "{value}");
            }
        }
    }
}

async fn wide_rows_and_large_values_round_trip(store: TestStore) {
    let short = DataType::Text { max_chars: Some(50), padded: false };
    let mut schema = build_columns(&[("large", DataType::TEXT)]);
    schema.extend((1..200).map(|index| Column::new(format!("c{index}"), short)));
    let table = store.create_from_columns("wide", &schema, 0).await;
    let row = "é".repeat(1 << 19) + &"|some text".repeat(199);
    store.insert_rows(&table, &[&row, &row]).await.unwrap();
    assert!(store.read_sorted_rows(&table).await == [row.clone(), row]);
}
