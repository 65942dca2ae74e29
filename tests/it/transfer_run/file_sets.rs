//! A directory or a pattern as the source table.

use std::process::Command;

use super::fixture::{Database, DatabaseKind, TransferFixture, build_copy_transfer, build_sub_transfer};
use crate::support::{get_binary_path, json, run_python_in};

const WRITE_OTHER_FORMATS: &str = r#"
import gzip, openpyxl, pyarrow, pyarrow.parquet
gzip.open("sales/year=2026/b.csv.gz", "wt").write("Amount;ID\n2,5;2\n3;3\n")
pyarrow.parquet.write_table(pyarrow.table({"id": [4, 3], "amount": [4.25, 3.5]}), "sales/year=2026/c.parquet")
book = openpyxl.Workbook()
for row in [["Sales"], [], ["id", "amount"], [5, 5.75]]:
    book.active.append(row)
book.save("sales/year=2026/d.xlsx")
"#;

#[tokio::test]
#[ignore = "needs Python"]
async fn files_of_mixed_formats_are_one_table_in_which_the_later_name_wins() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.drop_file("sales/year=2025/a.csv", "id,amount,note\n1,1,first\n2,2,replaced\n");
    fixture.drop_file("sales/year=2026/empty.csv", "");
    fixture.drop_file("sales/year=__HIVE_DEFAULT_PARTITION__/e.jsonl", r#"{"amount":6,"id":6,"note":"json"}"#);
    for skipped_name in ["sales/_tmp/x.csv", "sales/.x.csv", "sales/_SUCCESS", "sales/old.xls"] {
        fixture.drop_file(skipped_name, "id\n99\n");
    }
    run_python_in(&fixture.server.files_dir(), WRITE_OTHER_FORMATS);
    let table = "CREATE TABLE sales (id INTEGER PRIMARY KEY, amount REAL, note TEXT, year INTEGER, origin TEXT)";
    fixture.destination.execute(table).await;
    let mappings = json!([{ "destination": "origin", "source": "_file" }]);
    fixture.create_copy_transfer("sales", json!({ "source": "files", "fieldMappings": mappings })).await;
    assert_eq!(fixture.dry_run_then_run("sales").await, "6 inserted, 2 unchanged");
    assert_eq!(
        fixture.destination.query_rows("SELECT * FROM sales").await,
        [
            "1|1|first|2025|sales/year=2025/a.csv",
            "2|2.5|~|2026|sales/year=2026/b.csv.gz",
            "3|3.5|~|2026|sales/year=2026/c.parquet",
            "4|4.25|~|2026|sales/year=2026/c.parquet",
            "5|5.75|~|2026|sales/year=2026/d.xlsx",
            "6|6|json|~|sales/year=__HIVE_DEFAULT_PARTITION__/e.jsonl",
        ]
    );
    let second_run = fixture.run_transfer("sales").await;
    assert_eq!(second_run.expect_success(), "8 unchanged");
    second_run.expect_warning("\"sales/old.xls\", whose format is unsupported");
    second_run.expect_warning("The column \"note\" is null in the rows of the files that lack it");

    // A created table gets the partition key, but not `_file`, in later runs either.
    let filters = json!([{ "field": "year", "operator": "LT", "value": 2026 }]);
    let overrides = json!({
        "source": "files", "sourceTable": "sales/**/*.csv*", "sourceFilters": filters, "tableLinks": [{ "destination": "id" }],
    });
    fixture.create_copy_transfer("early", overrides).await;
    assert_eq!(fixture.dry_run_then_run("early").await, "2 inserted");
    assert_eq!(fixture.dry_run_then_run("early").await, "2 unchanged");
    assert_eq!(fixture.destination.dump_table("early").await, "1|1|first|2025 2|2|replaced|2025");
}

#[tokio::test]
async fn a_file_that_loses_a_column_writes_no_null_until_that_is_accepted() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.destination.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, note TEXT)").await;
    fixture.drop_file("items/1.csv", "id,note\n1,a\n");
    fixture.create_copy_transfer("items", json!({ "source": "files", "newFilesOnly": true })).await;
    fixture.run_transfer("items").await.expect_success();
    fixture.drop_file("items/2.csv", "id,note\n2,b\n");
    fixture.drop_file("items/3.csv", "id,remark\n1,c\n");
    fixture.run_transfer("items").await.expect_failure("\"items/3.csv\" lacks the copied column \"note\"");
    assert_eq!(fixture.destination.dump_table("items").await, "1|a");
    fixture.server.execute(r#"mutation { acceptSchemaChanges(code: "items") { code } }"#, json!({})).await;
    fixture.run_transfer("items").await.expect_warning("null in the rows of the files that lack it");
    assert_eq!(fixture.destination.dump_table("items").await, "1|~ 2|b");
}

#[tokio::test]
async fn errors_and_rejected_rows_name_their_file() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .destination
        .execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, n INTEGER); CREATE TABLE lines (id INTEGER PRIMARY KEY, order_id INTEGER)")
        .await;
    let lines =
        build_sub_transfer("lines", "order_id", json!({ "sourceTable": "in/lines_*.csv", "continueOnError": true }));
    let overrides = json!({ "source": "files", "sourceTable": "in/orders_*.csv", "subTransfers": [lines] });
    fixture.create_transfer(build_copy_transfer("orders", overrides)).await;
    fixture.run_transfer("orders").await.expect_failure("No file of a supported format matches \"in/orders_*.csv\"");

    fixture.drop_file("in/orders_1.csv", "id,n\n1,1\n2,2\n");
    fixture.drop_file("in/orders_2.csv", "id,n\n3,3\n4,x\n3,33\n5\n6,6\n");
    fixture.drop_file("in/lines_1.csv", "id,order_id\n10,1\n");
    fixture.drop_file("in/lines_2.csv", "id,order_id\n10,2\nx,3\n");
    fixture.run_transfer("orders").await.expect_failure("in/orders_2.csv: Line 3: ");
    fixture.update_transfer("orders", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("orders").await;
    assert_eq!(run.get_transfer_counts("orders"), "4 inserted, 3 rejected");
    assert_eq!(run.find_rejected_row("in/orders_2.csv: Line 4: An earlier row")["n"], "33");
    run.find_rejected_row("in/orders_2.csv: Line 5");
    run.find_rejected_row("in/lines_2.csv: Line 3");
    assert_eq!(fixture.destination.dump_table("lines").await, "10|2");

    fixture.drop_file("in/orders_3.csv", "name,city\nAnn,Oslo\n");
    fixture.run_transfer("orders").await.expect_failure("in/orders_3.csv: The file has none of the columns");
    let overrides = json!({ "source": "files", "sourceTable": "in/lines_*", "destination": "files", "destinationTable": "in/lines_all.csv" });
    fixture.create_copy_transfer("merge", overrides).await;
    fixture.run_transfer("merge").await.expect_failure("The source includes \"in/lines_all.csv\"");
}

/// The rows are too many to be looked up by key, and each key is in two files.
#[tokio::test]
async fn copy_reads_more_files_than_it_may_open() {
    const FILE_COUNT: usize = 300;
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("orders")).unwrap();
    for index in 0..FILE_COUNT {
        let rows: String = (index * 5..index * 5 + 10).map(|id| format!("{id},{index}\n")).collect();
        std::fs::write(directory.path().join(format!("orders/{index:03}.csv")), format!("id,part\n{rows}")).unwrap();
    }
    let script = r#"ulimit -n 100 && exec "$0" copy 'orders/*.csv' shop.db --key id"#;
    let mut command = Command::new("bash");
    let output = command.args(["-c", script]).arg(get_binary_path()).current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let shop = Database { kind: DatabaseKind::Sqlite, url: directory.path().join("shop.db").display().to_string() };
    let query = "SELECT count(*), sum(part + 0 = min(id / 5, 299)) FROM orders";
    assert_eq!(shop.query_text(query).await, "1505|1505");
}
