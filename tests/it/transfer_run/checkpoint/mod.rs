//! Cursors, links and deduplication sets are bound to the tables that they describe, and a cursor never skips a row.

mod clock;
mod definitions;
mod destinations;
mod extracts;
mod links;
mod lookups;
mod recovery;
mod sources;
mod writers;

use crate::support::{Value, json};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture, merge_json};

const CREATE_EVENTS: &str = "CREATE TABLE events (id int PRIMARY KEY, name varchar(20))";

/// Inserts the rows `(id, '<prefix><id>')`.
async fn insert_events(database: &Database, prefix: &str, ids: std::ops::RangeInclusive<i32>) {
    let rows: Vec<_> = ids.map(|id| format!("({id}, '{prefix}{id}')")).collect();
    database.execute(&format!("INSERT INTO events (id, name) VALUES {}", rows.join(", "))).await;
}

/// Also restarts the table's key generator.
async fn truncate_table(database: &Database, table: &str) {
    let sql = match database.kind {
        DatabaseKind::Sqlite => format!("DELETE FROM {table}"),
        DatabaseKind::Postgres => format!("TRUNCATE {table} RESTART IDENTITY"),
        DatabaseKind::MySql => format!("TRUNCATE {table}"),
    };
    database.execute(&sql).await;
}

/// Rewrites the table's storage without changing its rows.
async fn rewrite_table(database: &Database, table: &str) {
    let sql = match database.kind {
        DatabaseKind::Sqlite => "VACUUM".into(),
        DatabaseKind::Postgres => format!("VACUUM FULL {table}"),
        DatabaseKind::MySql => format!("ALTER TABLE {table} FORCE"),
    };
    database.execute(&sql).await;
}

async fn count_rows(database: &Database, table: &str) -> usize {
    database.query_text(&format!("SELECT count(*) FROM {table}")).await.parse().unwrap()
}

/// Returns how many rows a successful run inserted and updated.
async fn run_and_count(fixture: &TransferFixture, code: &str) -> (i64, i64) {
    let run = fixture.run_transfer(code).await;
    run.expect_success();
    (run.0["counts"]["inserted"].as_i64().unwrap(), run.0["counts"]["updated"].as_i64().unwrap())
}

/// Defines the transfer `events` with a cursor on `id`, and loads 100 rows with it.
async fn load_events(fixture: &TransferFixture, settings: Value) {
    fixture.source.execute(CREATE_EVENTS).await;
    insert_events(&fixture.source, "old", 1..=100).await;
    fixture.create_copy_transfer("events", merge_json(json!({ "cursorField": "id" }), settings)).await;
    fixture.run_until_cursor("events", json!(100)).await;
}

async fn reset_links(fixture: &TransferFixture, storage: &str, keep: bool) {
    let mutation = "mutation($name: String!, $keep: Boolean!) { resetLinks(linkStorage: $name, keep: $keep) { code } }";
    fixture.server.execute(mutation, json!({ "name": storage, "keep": keep })).await;
}

/// The dry run and the real run must both fail with an error that contains `expected_text`.
async fn assert_runs_fail(fixture: &TransferFixture, code: &str, expected_text: &str) {
    fixture.dry_run(code).await.expect_failure(expected_text);
    fixture.run_transfer(code).await.expect_failure(expected_text);
}

/// Points the data store `name` at a new, empty database.
async fn replace_database(fixture: &TransferFixture, name: &str, kind: DatabaseKind) -> Database {
    let file_name = crate::support::servers::generate_unique_name();
    let database = Database::new(&fixture.server, &file_name, kind).await;
    let url = if kind == DatabaseKind::Sqlite { format!("sqlite:{file_name}.db") } else { database.url.clone() };
    fixture.server.save_data_store(json!({ "name": name, "url": url })).await;
    database
}

/// Copies `tables` and their rows to `to`, as a dump and restore does.
async fn copy_database(from: &Database, to: &Database, tables: &[&str]) {
    match from.kind {
        DatabaseKind::Sqlite => _ = std::fs::copy(&from.url, &to.url).unwrap(),
        DatabaseKind::Postgres => {
            let script = r#"set -o pipefail; pg_dump --clean --if-exists "$0" | psql -qX -v ON_ERROR_STOP=1 "$1""#;
            let output = std::process::Command::new("bash").args(["-c", script, &from.url, &to.url]).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        DatabaseKind::MySql => {
            let schema = from.url.rsplit('/').next().unwrap();
            for table in tables {
                let copy = format!(
                    "CREATE TABLE {table} LIKE {schema}.{table}; INSERT INTO {table} SELECT * FROM {schema}.{table}"
                );
                to.execute(&format!("DROP TABLE IF EXISTS {table}; {copy}")).await;
            }
        }
    }
}

fn execute_in_catalog(fixture: &TransferFixture, sql: &str) {
    let catalog = rusqlite::Connection::open(fixture.server.data_dir().join("catalog.db")).unwrap();
    catalog.busy_timeout(crate::support::TEST_TIMEOUT).unwrap();
    catalog.execute_batch(sql).unwrap();
}

/// Rewrites all checkpoints to format 1, which has no bindings.
fn remove_bindings(fixture: &TransferFixture) {
    let position = "json_object('floor', position ->> 'floor', 'pending', NULL, 'table', NULL)";
    execute_in_catalog(fixture, &format!("UPDATE ledger_stages SET position = {position}; DELETE FROM link_storages"));
    execute_in_catalog(fixture, "INSERT OR REPLACE INTO format_1_transfers SELECT id, version FROM transfers");
}
