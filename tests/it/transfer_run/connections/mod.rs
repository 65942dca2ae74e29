//! Sessions in data stores: locks, timeouts, outages, pools, passwords and the isolation of the catalog.

mod catalog_isolation;
mod mysql_settings;
mod outages;
mod passwords;
mod pools;
mod source_locks;
mod timeouts;

use mysql_async::prelude::Queryable;

use super::fixture::{Database, DatabaseKind, TransferFixture};
use crate::support::{Value, json, servers, wait_until};

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'a'), (2, 'b')";

/// A connection of another application, which can keep a transaction open.
enum Session {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

impl Session {
    async fn open(database: &Database) -> Self {
        match database.kind {
            DatabaseKind::Sqlite => Self::Sqlite(rusqlite::Connection::open(&database.url).unwrap()),
            DatabaseKind::Postgres => Self::Postgres(servers::connect_postgres(&database.url).await),
            DatabaseKind::MySql => Self::MySql(servers::connect_mysql(&database.url).await),
        }
    }

    /// Opens a session that blocks all other reads of `table` until it is dropped.
    async fn lock_table(database: &Database, table: &str) -> Self {
        let mut session = Self::open(database).await;
        let lock = match database.kind {
            DatabaseKind::Sqlite => "BEGIN EXCLUSIVE".into(),
            DatabaseKind::Postgres => format!("BEGIN; LOCK {table}"),
            DatabaseKind::MySql => format!("LOCK TABLES {table} WRITE"),
        };
        session.execute(&lock).await;
        session
    }

    async fn execute(&mut self, sql: &str) {
        match self {
            Self::Sqlite(connection) => connection.execute_batch(sql).unwrap(),
            Self::Postgres(client) => client.batch_execute(sql).await.unwrap(),
            Self::MySql(connection) => {
                for statement in sql.split(';') {
                    connection.query_drop(statement).await.unwrap();
                }
            }
        }
    }
}

/// Saves the data store `name` again, with `options`.
async fn set_options(fixture: &TransferFixture, name: &str, options: Value) {
    let url = fixture
        .server
        .execute("query($name: String!) { dataStore(name: $name) { url } }", json!({ "name": name }))
        .await;
    fixture.server.save_data_store(json!({ "name": name, "url": url["url"], "options": options })).await;
}

/// Returns once the run's `waitingFor` contains `part`.
async fn wait_until_waiting(fixture: &TransferFixture, run_id: &Value, expected_text: &str) {
    wait_until(&format!("the run to wait for {expected_text}"), async || {
        let query = "query($id: ID!) { run(id: $id) { waitingFor finishedAt status error } }";
        let run = fixture.server.execute(query, json!({ "id": run_id })).await;
        assert!(run["finishedAt"].is_null(), "the run did not wait for {expected_text}: {run}");
        run["waitingFor"].as_str().is_some_and(|wait| wait.contains(expected_text)).then_some(())
    })
    .await;
}

const CREATE_EXTRACT: &str =
    "mutation($input: ExtractConfigurationInput!) { createExtractConfiguration(input: $input) { id } }";

/// The variables of `CREATE_EXTRACT` for a download of a table of `source`, named after that table.
fn build_extract_input(table: &str) -> Value {
    json!({ "input": {
        "extractConfigurationName": table,
        "startDate": "2020-01-01T00:00:00Z",
        "extractType": "CSV",
        "uploadSpace": "DOWNLOAD",
        "query": { "namespace": "source", "entity": table },
    } })
}

async fn start_extract(fixture: &TransferFixture, name: &str) -> Value {
    let query = "mutation($name: String!) { runExtract(name: $name) { id } }";
    fixture.server.execute(query, json!({ "name": name })).await["id"].clone()
}
