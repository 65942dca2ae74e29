//! Retries, timeouts, groups and the history of runs.

mod groups;
mod history;
mod retries;

use crate::support::{Client, Server, TEST_TIMEOUT, Value, json, pluck, servers, wait_until};
use crate::transfer_run::fixture::{Database, DatabaseKind, TransferFixture};

const FIELDS: &str = "id subject status error errorCode commitStatus retryAt finishedAt startedBy warnings \
    retryOf { id } parent { id } log { at message }";
const STOP: &str = "mutation($id: ID!) { stopRun(id: $id) { retryAt } }";

/// A value for `retry` whose retries start only with `expire_retry_delays`.
pub fn build_slow_retry(max_attempts: i32) -> Value {
    json!({ "maxAttempts": max_attempts, "delay": { "count": 1, "unit": "HOURS" } })
}

/// Makes all pending retries due, in place of waiting for them.
pub async fn expire_retry_delays(server: &Server) {
    let update = "runs SET retry_at = created_at WHERE retry_at IS NOT NULL";
    match &server.builder.database_url {
        Some(url) => {
            servers::connect_postgres(url).await.batch_execute(&format!("UPDATE ferryline.{update}")).await.unwrap()
        }
        None => {
            let catalog = rusqlite::Connection::open(server.data_dir().join("catalog.db")).unwrap();
            catalog.busy_timeout(TEST_TIMEOUT).unwrap();
            catalog.execute_batch(&format!("UPDATE {update}")).unwrap();
        }
    }
}

/// Returns `FIELDS` of the run `id` and of its children, once it has ended.
pub async fn wait_for_details(client: &Client, id: &Value) -> Value {
    client.wait_for_run(id).await;
    let query = format!("query($id: ID!) {{ run(id: $id) {{ {FIELDS} children {{ {FIELDS} }} }} }}");
    client.execute(&query, json!({ "id": id })).await
}

/// Returns the details of the run that follows the run `failed_id`, once it has ended.
pub async fn wait_for_retry(client: &Client, failed_id: &Value) -> Value {
    let find_retry_id = async || {
        let runs = client.execute("{ runs { nodes { id retryOf { id } } } }", json!({})).await;
        let retry = runs["nodes"].as_array().unwrap().iter().find(|run| run["retryOf"]["id"] == *failed_id);
        retry.map(|run| run["id"].clone())
    };
    wait_for_details(client, &wait_until("the retry", find_retry_id).await).await
}

/// Makes the SQLite file `name` of the server unavailable, until the connection is dropped.
pub fn lock_database(server: &Server, name: &str) -> rusqlite::Connection {
    let connection = rusqlite::Connection::open(server.files_dir().join(format!("{name}.db"))).unwrap();
    connection.busy_timeout(TEST_TIMEOUT).unwrap();
    connection.execute_batch("BEGIN EXCLUSIVE").unwrap();
    connection
}

pub async fn set_lock_timeout(client: &Client, name: &str, seconds: f64) {
    let options = json!({ "lockTimeoutSeconds": seconds });
    client.save_data_store(json!({ "name": name, "url": format!("sqlite:{name}.db"), "options": options })).await;
}

/// Both stores have the table `items`. A lock on the source fails a run at once.
async fn start_fixture(catalog: crate::support::Catalog) -> TransferFixture {
    let fixture = TransferFixture::with_catalog(catalog, DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute("CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'secret-value')")
        .await;
    fixture.destination.execute("CREATE TABLE items (id int, name text)").await;
    set_lock_timeout(&fixture.server, "source", 0.1).await;
    fixture
}

async fn run_transfer(fixture: &TransferFixture, code: &str) -> Value {
    wait_for_details(&fixture.server, &fixture.start_run(code, false).await).await
}

/// Returns the values of the top-level `fields` of `run`.
fn select_fields(run: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| run[field].clone()).collect()
}

#[track_caller]
fn assert_log_contains(run: &Value, expected_text: &str) {
    let messages = pluck(&run["log"], "/message").to_string();
    assert!(messages.contains(expected_text), "no {expected_text:?} in {messages}");
    assert!(!messages.contains("secret-value"), "{messages}");
}

/// Waits for an entry of the server's log that has all fields of `expected`, and returns it.
async fn wait_for_server_log(server: &Server, expected: Value) -> Value {
    let is_match = |entry: &Value| expected.as_object().unwrap().iter().all(|(field, value)| entry[field] == *value);
    wait_until("the log entry", async || server.read_log_entries().into_iter().find(is_match)).await
}
