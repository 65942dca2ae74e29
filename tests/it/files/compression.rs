//! gzip and Zstandard around the text formats, and the codecs of Parquet.

use ferryline::format::Compression;

use super::*;
use crate::support::run_python_in;

#[tokio::test]
async fn every_text_format_round_trips_and_is_read_by_pyarrow() {
    let (directory, store) = create_file_store(json!({}));
    let columns = build_text_columns(&["a", "b"]);
    // The row of nulls changes a CSV header after it has been compressed.
    let rows = || build_batch(&columns, [[Some("x, y"), Some("ü")], [None, None]]);
    for extension in ["csv", "tsv", "txt", "ndjson", "json"] {
        for suffix in ["", ".gz", ".zst"] {
            let name = format!("t.{extension}{suffix}");
            write_file(&store, &name, &columns, rows()).await.unwrap();
            let expected = json!([{ "a": "x, y", "b": "ü" }, { "a": null, "b": null }]);
            assert_eq!(read_file(&store, &name).await.unwrap().1, expected, "{name}");
        }
    }
    let options = FormatOptions::from_pairs([("parquetCompression".into(), "brotli".into())]).unwrap();
    write_file(&store.clone().with_options(options), "t.parquet", &columns, rows()).await.unwrap();
    let script = r#"
import pyarrow as pa, pyarrow.parquet as pq
for name in ["t.tsv.gz", "t.json.zst"]:
    print(repr(pa.input_stream(name).read().decode()))
print(pq.read_metadata("t.parquet").row_group(0).column(0).compression, pq.read_table("t.parquet").to_pydict())
pq.write_table(pa.table({"n": [1, None], "list": [[1.5], []]}), "brotli.parquet", compression="brotli")
"#;
    insta::assert_snapshot!(run_python_in(directory.path(), script), @r#"
    '"a"\tb\r\nx, y\tü\r\n\t\r\n'
    '[\n{"a":"x, y","b":"ü"},\n{"a":null,"b":null}\n]\n'
    BROTLI {'a': ['x, y', None], 'b': ['ü', None]}
    "#);
    let bytes = std::fs::read(directory.path().join("brotli.parquet")).unwrap();
    let records = read_records(bytes, format::PARQUET, &[]).unwrap();
    assert_eq!(records, [r#"{"n":1,"list":[1.5]}"#, r#"{"n":null,"list":[]}"#]);
}

#[tokio::test]
async fn damaged_data_fails_with_its_cause() {
    let (directory, store) = create_file_store(json!({}));
    let script = r#"
import gzip, pyarrow as pa
text = b"id,name\n" + b"".join(b"%d,Ann\n" % number for number in range(40_000))
stored = gzip.compress(text, compresslevel=0)
for name, content in {
    "members.csv.gz": gzip.compress(b"id\n1\n") + gzip.compress(b"2\n"),
    "truncated.csv.gz": gzip.compress(text)[:-3],
    "changed.csv.gz": stored.replace(b"\n7,Ann", b'\n"7"nn', 1),
    "plain.csv.gz": text,
    "misnamed.csv": stored,
    "commas.tsv": text,
    "truncated.csv.zst": pa.compress(text, "zstd", asbytes=True)[:-3],
    "bomb.zst": pa.compress(bytes(1 << 20), "zstd", asbytes=True) * 300,
}.items():
    open(name, "wb").write(content)
"#;
    run_python_in(directory.path(), script);
    assert_eq!(read_file(&store, "members.csv.gz").await.unwrap().1, json!([{ "id": "1" }, { "id": "2" }]));
    for (name, expected_text) in [
        ("truncated.csv.gz", "gzip data is truncated"),
        ("changed.csv.gz", "damaged"),
        ("plain.csv.gz", "is not gzip"),
        ("misnamed.csv", "End its name in .gz"),
        ("commas.tsv", "no tab"),
        ("truncated.csv.zst", "Zstandard data is truncated"),
        ("bomb.zst", "unsupported"),
    ] {
        assert_error_contains(read_file(&store, name).await.map(drop), &[name, expected_text]);
    }
    let bomb = std::fs::File::open(directory.path().join("bomb.zst")).unwrap();
    let result = std::io::copy(&mut Compression::Zstd.decompress(bomb).unwrap(), &mut std::io::sink());
    assert_error_contains(result.map_err(Into::into), &["expands past the limit"]);
}
