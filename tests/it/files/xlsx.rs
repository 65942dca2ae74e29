//! Workbooks, written and read by openpyxl.

use ferryline::data::DecimalSize;

use super::*;
use crate::support::run_python_in;

/// `edit(name, part, old, new)` changes the XML of a saved workbook, for what only other programs write.
const PRELUDE: &str = r#"
import datetime as dt, openpyxl, zipfile
def save(name, rows, edit_book=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit_book(book)
    book.save(name)
def edit(name, part, old, new):
    with zipfile.ZipFile(name) as archive:
        parts = {entry: archive.read(entry) for entry in archive.namelist()}
    assert old.encode() in parts[part], parts[part]
    parts[part] = parts[part].replace(old.encode(), new.encode())
    with zipfile.ZipFile(name, "w") as archive:
        for entry, content in parts.items():
            archive.writestr(entry, content)
SHEET = "xl/worksheets/sheet1.xml"
"#;

fn create_workbooks(script: &str) -> (TempDir, FileStore) {
    let (directory, store) = create_file_store(json!({}));
    run_python_in(directory.path(), &[PRELUDE, script].concat());
    (directory, store)
}

async fn read_rows(store: &FileStore, name: &str) -> Result<Json> {
    Ok(read_file(store, name).await?.1)
}

#[tokio::test]
async fn cells_keep_their_types_below_titles_and_between_empty_rows() {
    let (directory, store) = create_workbooks(
        r#"
rows = [
    ["Invoices, March"], [],
    [None, "id", "total", "day", "at", "time", "paid", " note "],
    [None, 1, 1.1, dt.date(2026, 3, 29), dt.datetime(2026, 3, 29, 2, 30, 1, 250000), dt.time(9, 5), True, "007"],
    [],
    [None, 2, "N/A", dt.date(1999, 12, 31), None, dt.timedelta(hours=30), False, " <a> & _x000D_ü"],
]
def add_sheets(book):
    book.create_sheet("Q1 #2").append(["only"])
    book["Q1 #2"].append([5])
    book.create_sheet("Codes").append(["zip"])
    book["Codes"].cell(2, 1, 501).number_format = "00000"
    book.create_sheet("Hidden", 0).sheet_state = "hidden"
    book.active = 1
save("1900.xlsx", rows, add_sheets)
save("1904.xlsx", rows, lambda book: setattr(book, "epoch", openpyxl.utils.datetime.CALENDAR_MAC_1904))
edit("1904.xlsx", SHEET, "<v>1.1</v>", "<v>1.1000000000000001</v>")
save("iso.xlsx", [["day", "at"], [dt.date(2026, 3, 29), dt.datetime(2026, 3, 29, 2, 30)]], lambda book: setattr(book, "iso_dates", True))
"#,
    );
    let expected = json!([
        { "id": 1, "total": "1.1", "day": "2026-03-29", "at": "2026-03-29 02:30:01.25", "time": "09:05:00", "paid": true, "note": "007" },
        { "id": 2, "total": "N/A", "day": "1999-12-31", "at": null, "time": "30:00:00", "paid": false, "note": " <a> & \rü" },
    ]);
    for name in ["1900.xlsx", "1904.xlsx", "1900.xlsx#sheet"] {
        let (table, rows) = read_file(&store, name).await.unwrap();
        assert_eq!(rows, expected, "{name}");
        let types: Vec<_> = table.columns.iter().map(Column::get_created_type).collect();
        use DataType::{Boolean, Date, Int64};
        assert_eq!(
            types,
            [Int64, DataType::DECIMAL, Date, DataType::TIMESTAMP, DataType::TIME, Boolean, DataType::TEXT]
        );
    }
    assert_eq!(
        read_rows(&store, "iso.xlsx").await.unwrap(),
        json!([{ "day": "2026-03-29", "at": "2026-03-29 02:30:00" }])
    );
    assert_eq!(read_rows(&store, "1900.xlsx#Q1 #2").await.unwrap(), json!([{ "only": 5 }]));
    assert_eq!(read_rows(&store, "1900.xlsx#Codes").await.unwrap(), json!([{ "zip": "00501" }]));
    assert_error_contains(read_rows(&store, "1900.xlsx#Q2").await, &["no sheet \"Q2\"", "Q1 #2"]);

    let bytes = std::fs::read(directory.path().join("1900.xlsx")).unwrap();
    assert_eq!(read_records(&bytes, format::XLSX, &[("sheet", "Q1 #2")]).unwrap(), [r#"{"only":5}"#]);
    let records = read_records(&bytes, format::XLSX, &[("sheet", "Q1 #2"), ("header", "false")]).unwrap();
    assert_eq!(records, [r#"{"column1":"only"}"#, r#"{"column1":5}"#]);
    assert_eq!(read_records(&bytes, format::XLSX, &[("headerLine", "3"), ("emptyRows", "keep")]).unwrap().len(), 3);
}

#[tokio::test]
async fn a_formula_is_its_cached_result_and_is_invalid_without_one() {
    let (directory, store) = create_workbooks(
        r##"
save("t.xlsx", [["id", "v"], [1, "=1+1"], [2, "=2+2"], [3, "#N/A"], [4, "=3+3"]])
edit("t.xlsx", SHEET, "<f>1+1</f>", "<f>1+1</f><v>2</v>")
edit("t.xlsx", SHEET, '<c r="B3"><f>2+2</f>', '<c r="B3" t="str"><f>2+2</f><v>four</v>')
save("errors.xlsx", [["id", "v"], [1, "#N/A"]])
"##,
    );
    let table = store.describe_table("t.xlsx").await.unwrap().unwrap();
    let select = Select::new(&table, vec![table.columns[1].clone()]);
    let batches: Vec<_> = store.begin_read().await.unwrap().select(&select).await.unwrap().try_collect().await.unwrap();
    let values: Vec<_> = batches[0].rows().map(|row| row.cell(0).decode(DataType::Any)).collect();
    assert_eq!(values[..3], [Value::Int(2), Value::text("four"), Value::Invalid("#N/A".into())]);
    assert!(matches!(&values[3], Value::Invalid(text) if text.contains("never calculated")));

    let bytes = std::fs::read(directory.path().join("errors.xlsx")).unwrap();
    assert_error_contains(read_records(&bytes, format::XLSX, &[]), &["Record 1", "\"v\"", "nullValues"]);
    assert_eq!(read_records(&bytes, format::XLSX, &[("nullValues", "#N/A")]).unwrap(), [r#"{"id":1,"v":null}"#]);
}

#[tokio::test]
async fn a_file_that_cannot_be_read_completely_fails_with_its_cause() {
    let (_directory, store) = create_workbooks(
        r#"
import struct
save("changed.xlsx", [["id", "v"], [1, 12345]])
edit("changed.xlsx", SHEET, "12345", "12345")
content = open("changed.xlsx", "rb").read()
open("changed.xlsx", "wb").write(content.replace(b"12345", b"12346"))
open("truncated.xlsx", "wb").write(content[:-40])
# The central directory declares the sheet's size 22 bytes before its name.
size_offset = content.rindex(SHEET.encode()) - 22
open("bomb.xlsx", "wb").write(content[:size_offset] + struct.pack("<I", 1 << 31) + content[size_offset + 4:])
for name, stream in [("old.xlsx", "Workbook"), ("encrypted.xlsx", "EncryptedPackage")]:
    header = bytes.fromhex("d0cf11e0a1b11ae1").ljust(30, b"\0") + b"\x09"
    open(name, "wb").write(header.ljust(512, b"\0") + stream.encode("utf-16le").ljust(512, b"\0"))
open("old.xls", "w").close()
open("text.xlsx", "w").write("id,v\n1,2\n")
zipfile.ZipFile("other.xlsx", "w").close()
save("headerless.xlsx", [[1, dt.date(2026, 1, 1)], [2, dt.date(2026, 1, 2)]])
save("wide.xlsx", [["id", "v"]] + [[1, 2]] * 60 + [[1, 2, 3]])
"#,
    );
    for (name, expected_text) in [
        ("changed.xlsx", "damaged"),
        ("truncated.xlsx", "truncated"),
        ("bomb.xlsx", "expands past the limit"),
        ("old.xlsx", "old format .xls"),
        ("encrypted.xlsx", "is encrypted"),
        ("text.xlsx", "not an .xlsx workbook"),
        ("other.xlsx", "not an .xlsx workbook"),
        ("headerless.xlsx", "option header"),
        ("wide.xlsx", "Line 62 has 3 cells"),
        ("old.xls", "unsupported"),
    ] {
        assert_error_contains(read_rows(&store, name).await, &[name, expected_text]);
    }
}

#[tokio::test]
async fn written_values_are_numbers_and_dates_unless_a_spreadsheet_would_change_them() {
    let (directory, store) = create_file_store(json!({}));
    let columns = [
        ("text", DataType::TEXT),
        ("integer", DataType::Int64),
        ("amount", DataType::Decimal(Some(DecimalSize { precision: 30, scale: 2 }))),
        ("float", DataType::Float64),
        ("day", DataType::Date),
        ("at", DataType::TIMESTAMP),
        ("flag", DataType::Boolean),
    ];
    let columns = columns.map(|(name, data_type)| Column::new(name, data_type));
    let rows = [
        [
            "=1+1",
            "999999999999999",
            "2328.60",
            "0.30000000000000004",
            "2026-03-29",
            "2026-03-29 02:30:00.123456",
            "true",
        ]
        .map(Some),
        [None; 7],
        [" 007 <&>", "9007199254740993", "12345678901234567.89", "NaN", "1899-12-31", "infinity", "false"].map(Some),
    ];
    let layout = format::FileType::require("t.xlsx#März").unwrap().create_layout(columns.to_vec(), &Default::default());
    write_file_with_layout(&store, "t.xlsx", layout, build_batch(&columns, rows)).await.unwrap();
    let script = "
import openpyxl
for row in openpyxl.load_workbook('t.xlsx')['März'].iter_rows(min_row=2):
    print(*(f'{cell.data_type}:{cell.value}' for cell in row), sep='|')";
    insta::assert_snapshot!(run_python_in(directory.path(), script), @r"
    s:=1+1|n:999999999999999|n:2328.6|n:0.30000000000000004|d:2026-03-29 00:00:00|d:2026-03-29 02:30:00.123000|b:True
    n:None|n:None|n:None|n:None|n:None|n:None|n:None
    s: 007 <&>|s:9007199254740993|s:12345678901234567.89|s:NaN|s:1899-12-31|s:infinity|b:False
    ");

    let table = store.describe_table("t.xlsx").await.unwrap().unwrap();
    let select = Select::new(&table, table.columns.clone());
    let batches: Vec<_> = store.begin_read().await.unwrap().select(&select).await.unwrap().try_collect().await.unwrap();
    assert_eq!(batches[0].len(), rows.len());
    for (row, expected) in batches[0].rows().zip(rows) {
        for ((cell, column), text) in row.cells().zip(&columns).zip(expected) {
            let value = cell.decode(DataType::Any).convert(column.data_type, Rounding::Never).unwrap();
            assert_eq!(value.to_string(), text.unwrap_or_default());
        }
    }

    let long_text = "x".repeat(32_768);
    let result = write_file(&store, "t.xlsx", &columns[..1], build_batch(&columns[..1], [[Some(&*long_text)]])).await;
    assert_error_contains(result, &["\"text\"", "32767"]);
}
