//! Sending and receiving webhooks. `faults::webhooks` tests them across outages and crashes.

mod definitions;
mod events;
mod ingest;
mod receiver;

pub use receiver::{Receiver, SECRET};

use crate::support::*;

const SAVE_WEBHOOK: &str = "mutation($input: WebhookInput!, $version: Long) {
    saveWebhook(input: $input, expectedVersion: $version) { name version origin hasSecret events subjects format } }";

/// Saves a webhook with `SECRET`. `fields` are added to its input.
pub async fn save_webhook(client: &Client, name: &str, url: &str, fields: Value) -> Value {
    let mut input = fields;
    for (field, value) in [("name", name), ("url", url), ("secret", SECRET)] {
        input[field] = value.into();
    }
    client.execute(SAVE_WEBHOOK, json!({ "input": input })).await
}

/// Returns `lastError` and `pendingCount` of a webhook, once `predicate` accepts them.
pub async fn wait_for_state(client: &Client, name: &str, predicate: impl Fn(&Value) -> bool) -> Value {
    wait_until(&format!("the state of the webhook {name}"), async || {
        let webhooks = client.execute("{ webhooks { name lastError pendingCount } }", json!({})).await;
        webhooks.as_array().unwrap().iter().find(|webhook| webhook["name"] == name && predicate(webhook)).cloned()
    })
    .await
}

pub async fn wait_until_delivered(client: &Client, name: &str) {
    wait_for_state(client, name, |state| state["pendingCount"] == 0).await;
}

fn execute_sqlite(path: &std::path::Path, sql: &str) {
    let connection = rusqlite::Connection::open(path).unwrap();
    connection.busy_timeout(TEST_TIMEOUT).unwrap();
    connection.execute_batch(sql).unwrap();
}
