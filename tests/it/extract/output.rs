//! `output`, XLSX and `splitBy.granularity`, as pyarrow, DuckDB and openpyxl read them.

use super::*;
use crate::support::run_python_in;

/// Prints what pyarrow and DuckDB read from the data set in the working directory, for the partition key `KEY`.
const READ_DATA_SET: &str = r#"
import duckdb, pyarrow.dataset
rows = pyarrow.dataset.dataset(".", partitioning="hive").to_table().sort_by("id").to_pylist()
print([row[KEY] for row in rows], sum(row["total"] for row in rows))
query = f"SELECT {KEY}::text, total FROM read_parquet('**/*.parquet', hive_partitioning = true) ORDER BY id"
rows = duckdb.sql(query).fetchall()
print([row[0] for row in rows], sum(row[1] for row in rows))
"#;

fn assert_data_set(directory: &Path, key: &str, expected: &str) {
    assert_eq!(run_python_in(directory, &format!("KEY = {key:?}{READ_DATA_SET}")), format!("{expected}\n{expected}"));
}

#[tokio::test]
#[ignore = "needs Python"]
async fn partitioned_parquet_of_several_runs_is_one_data_set() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    for (name, split_by) in [
        ("countries", json!({ "attribute": "country" })),
        ("months", json!({ "attribute": "sold_on", "granularity": "MONTHS" })),
    ] {
        server.save_data_store(json!({ "name": name, "url": format!("file:{name}") })).await;
        let settings = json!({
            "extractType": "PARQUET", "uploadSpace": "STORAGE", "targetName": name, "splitBy": split_by, "incremental": true,
            "query": { "cursorField": "id" }, "output": { "hivePartitioning": true, "compression": "ZSTD" },
        });
        create_extract(&server, name, settings).await;
        run_extract(&server, name).await;
    }
    execute_in_shop(
        &server,
        "INSERT INTO sales VALUES (6, 'USA', 1, NULL), (7, '../São Tomé=100%', 1, '2026-03-31'), (8, 'NULL', 1, '2027-01-01')",
    );
    run_extract(&server, "countries").await;
    run_extract(&server, "months").await;

    let countries = server.files_dir().join("countries");
    assert_data_set(
        &countries,
        "country",
        "['USA', 'Chile', 'USA', None, 'USA', 'USA', '../São Tomé=100%', 'NULL'] 25.80",
    );
    let months = server.files_dir().join("months");
    let expected = "['2026-01', '2026-02', '2026-02', '2026-03', '2026-03', None, '2026-03', '2027-01'] 25.80";
    assert_data_set(&months, "sold_on_month", expected);
    assert_eq!(list_file_names(&months.join("_manifests")).len(), 2);
    assert_eq!(list_file_names(&months).len(), 6);

    // Ferryline reads its own data set back.
    let query =
        json!({ "namespace": "files", "entity": "countries", "fields": ["id", "country"], "clustering": ["id"] });
    create_extract(&server, "back", json!({ "query": query })).await;
    assert_eq!(extract_lines(&server, "back").await[3..], ["4,", "5,USA", "6,USA", "7,../São Tomé=100%", "8,NULL"]);
}

#[tokio::test]
#[ignore = "needs Python"]
async fn monthly_workbooks_have_dates_and_numbers_and_are_never_overwritten() {
    let server = start_with_shop(Catalog::Sqlite, SALES).await;
    let (directory, target_settings) = create_target_store(&server).await;
    let settings = json!({
        "extractType": "XLSX", "splitBy": { "attribute": "sold_on", "granularity": "MONTHS" },
        "output": { "fileNameTemplate": "{asOf:%Y}/{name}_{split}" },
    });
    create_extract(&server, "sales", merge_json(target_settings, settings)).await;
    let variables = json!({ "name": "sales", "asOf": "2026-04-01T00:00:00Z" });
    let first = run_extract_with(&server, variables.clone()).await;
    let expected = json!(["2026/sales_2026-01.xlsx", "2026/sales_2026-02.xlsx", "2026/sales_2026-03.xlsx"]);
    assert_eq!(pluck(&first["files"], "/name"), expected);

    execute_in_shop(&server, "DELETE FROM sales WHERE id NOT IN (2, 3); UPDATE sales SET total = 0");
    update_extract(&server, "sales", json!({ "chunkSize": 1 })).await;
    let second = run_extract_with(&server, variables).await;
    assert_eq!(
        pluck(&second["files"], "/name"),
        json!(["2026/sales_2026-02_run2.xlsx", "2026/sales_2026-02_0002.xlsx"])
    );
    assert_eq!(list_file_names(&directory.join("2026")).len(), 5);
    let script = "import openpyxl\nfor row in openpyxl.load_workbook('2026/sales_2026-02.xlsx').active.values:\n \
        print(tuple(float(cell) if type(cell) is int else cell for cell in row))";
    assert_eq!(
        run_python_in(&directory, script),
        "('id', 'country', 'total', 'sold_on')\n\
         (2.0, 'Chile', 5.0, datetime.datetime(2026, 2, 1, 0, 0))\n\
         (3.0, 'USA', 0.2, datetime.datetime(2026, 2, 28, 0, 0))"
    );
}

#[tokio::test]
async fn downloads_follow_the_dialect_the_compression_and_the_template() {
    let server = start_with_shop(Catalog::Sqlite, &format!("{SALES} DELETE FROM sales WHERE id <> 1")).await;
    let output = json!({ "delimiter": ";", "decimalSeparator": ",", "fileNameTemplate": "de/Umsätze" });
    create_extract(&server, "sales", json!({ "output": output })).await;
    let first = run_extract(&server, "sales").await["files"][0].take();
    update_extract(&server, "sales", json!({ "output": { "byteOrderMark": false, "fileNameTemplate": "de/Umsätze" } }))
        .await;
    let second = run_extract(&server, "sales").await["files"][0].take();
    for (file, expected) in [
        (first, "\u{FEFF}id;country;total;sold_on\r\n1;USA;0,10;2026-01-31\r\n"),
        (second, "id,country,total,sold_on\r\n1,USA,0.10,2026-01-31\r\n"),
    ] {
        assert_eq!(file["name"], "de/Umsätze.csv");
        let response = download_file(&server, &file["url"]).await;
        assert_eq!(response.headers()["content-disposition"], "attachment; filename*=UTF-8''Ums%C3%A4tze.csv");
        assert_eq!(response.bytes().await.unwrap(), expected.as_bytes());
    }

    let (_, target_settings) = create_target_store(&server).await;
    update_extract(&server, "sales", merge_json(target_settings, json!({ "output": { "compression": "GZIP" } }))).await;
    let name = run_extract(&server, "sales").await["files"][0]["name"].take();
    assert!(name.as_str().unwrap().ends_with("_run3_0001.csv.gz"), "{name}");
    create_extract(&server, "back", json!({ "query": { "namespace": "files", "entity": "out" } })).await;
    assert_eq!(extract_lines(&server, "back").await, ["1,USA,0.10,2026-01-31"]);

    let by_country = json!({ "attribute": "country" });
    for (settings, expected_field) in [
        (json!({ "output": { "fileNameTemplate": "../{name}" } }), "output.fileNameTemplate"),
        (json!({ "output": { "fileNameTemplate": "{name}" }, "splitBy": by_country }), "output.fileNameTemplate"),
        (json!({ "output": { "delimiter": "ab" } }), "output.delimiter"),
        (json!({ "output": { "decimalSeparator": "," }, "extractType": "JSONL" }), "output.decimalSeparator"),
        (json!({ "output": { "compression": "GZIP" }, "extractType": "XLSX" }), "output.compression"),
        (json!({ "output": { "hivePartitioning": true } }), "output.hivePartitioning"),
        (
            json!({ "output": { "hivePartitioning": true }, "splitBy": by_country, "query": { "fields": ["country"] } }),
            "output.hivePartitioning",
        ),
        (json!({ "splitBy": { "attribute": "total", "granularity": "DAYS" } }), "splitBy.granularity"),
        (json!({ "splitBy": { "attribute": "sold_on", "granularity": "HOURS" } }), "splitBy.granularity"),
    ] {
        assert_eq!(list_problem_fields(&server, CREATE, build_input("invalid", settings)).await, [expected_field]);
    }
}
