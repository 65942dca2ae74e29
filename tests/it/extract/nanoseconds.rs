//! Parquet timestamps that differ only past the microsecond.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, RecordBatch, TimestampNanosecondArray};
use parquet::arrow::ArrowWriter;

use super::*;

#[tokio::test]
async fn groups_that_differ_in_nanoseconds_are_never_merged() {
    let server = Server::start(Catalog::Sqlite).await;
    let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(vec![1_001, 1_002]));
    let rows = RecordBatch::try_from_iter([("at", times), ("n", Arc::new(Int32Array::from(vec![7, 7])))]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    std::fs::write(server.files_dir().join("in.parquet"), writer.into_inner().unwrap()).unwrap();

    let query = json!({ "query": { "namespace": "files", "entity": "in.parquet" } });
    let count_by = |field: &str| {
        let aggregations = json!([{ "function": "COUNT", "name": "rows" }]);
        merge_json(query.clone(), json!({ "query": { "fields": [field], "aggregations": aggregations } }))
    };
    let split_by_time = merge_json(query.clone(), json!({ "splitBy": { "attribute": "at" } }));
    for (name, settings) in [("grouped", count_by("at")), ("split", split_by_time)] {
        create_extract(&server, name, settings).await;
        let run = try_run_extract(&server, json!({ "name": name })).await;
        assert!(run["status"] == "FAILED" && run["error"].as_str().unwrap().contains("\"at\""), "{run:#}");
    }
    create_extract(&server, "other", count_by("n")).await;
    assert_eq!(extract_lines(&server, "other").await, ["7,2"]);
}
