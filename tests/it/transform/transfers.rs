//! Transfers into a table whose steps change the mapped fields.

use super::*;
use crate::support::{Catalog, Server};

on_both_catalogs!(a_transfer_compares_with_what_it_wrote, a_step_that_changes_the_key_makes_a_bad_row);

async fn define_transfer(catalog: Catalog, code: &str, source_rows: &str) -> (Server, rusqlite::Connection) {
    let server = Server::start(catalog).await;
    create_table(&server, "t", "code:TEXT n:INTEGER", json!([build_script_step(code)])).await;
    let source = rusqlite::Connection::open(server.files_dir().join("source.db")).unwrap();
    let setup_sql = format!("CREATE TABLE t (code TEXT PRIMARY KEY, n INTEGER); INSERT INTO t VALUES {source_rows}");
    source.execute_batch(&setup_sql).unwrap();
    server.save_data_store(json!({ "name": "source", "url": "sqlite:source.db" })).await;
    let create_transfer = r#"mutation { createTransfer(input: { code: "IN", description: "A test", source: "source", sourceTable: "t",
        destination: "tables", destinationTable: "t", tableLinks: [{ destination: "code", source: "code" }]
        allFields: true, continueOnError: true }) { id } }"#;
    server.execute(create_transfer, json!({})).await;
    (server, source)
}

/// Returns the numbers of inserted, updated and rejected rows.
async fn run_transfer(server: &Server, is_dry_run: bool) -> [i64; 3] {
    let start = r#"mutation($dry: Boolean!) { runTransfer(code: "IN", dryRun: $dry) { id } }"#;
    let run = server.wait_for_run(&server.execute(start, json!({ "dry": is_dry_run })).await["id"]).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run}");
    ["inserted", "updated", "rejected"].map(|name| run["counts"][name].as_i64().unwrap())
}

async fn a_transfer_compares_with_what_it_wrote(catalog: Catalog) {
    let (server, source) = define_transfer(catalog, "record.n *= 2", "('a', 1), ('b', NULL)").await;
    assert_eq!(run_transfer(&server, false).await, [2, 0, 0]);
    assert_eq!(run_transfer(&server, false).await, [0, 0, 0]);
    // The new source value equals the stored result of the old one.
    source.execute_batch("UPDATE t SET n = 2 WHERE code = 'a'").unwrap();
    for is_dry_run in [true, false] {
        assert_eq!(run_transfer(&server, is_dry_run).await, [0, 1, 0]);
    }
    assert_eq!(pluck(&list_record_fields(&server, "t").await, "/n"), json!([4, 0]));
}

async fn a_step_that_changes_the_key_makes_a_bad_row(catalog: Catalog) {
    let (server, _source) = define_transfer(catalog, "record.code = record.code.trim()", "('a', 1), ('b ', 2)").await;
    assert_eq!(run_transfer(&server, false).await, [1, 0, 1]);
    assert_eq!(run_transfer(&server, false).await, [0, 0, 1]);
    assert_eq!(list_record_fields(&server, "t").await, json!([{ "code": "a", "n": 1 }]));
}
