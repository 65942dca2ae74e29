//! The server under outages, damaged state, oversized requests and callers with few scopes.

mod catalog_outages;
mod damaged_definitions;
mod exports;
mod request_limits;
mod sockets;
mod table_scopes;

use crate::support::*;

const CREATE_TRANSFER: &str = "mutation($input: TransferInput!, $parent: String) {
    createTransfer(input: $input, parentCode: $parent) { id } }";
const UPDATE_TRANSFER: &str =
    "mutation($code: String!, $input: TransferPatch!) { updateTransfer(code: $code, input: $input) { id } }";
const RUN_TRANSFER: &str = "mutation($code: String!) { runTransfer(code: $code) { id } }";
const IMPORT: &str = "mutation($document: String!) { importTransfers(document: $document) { code } }";
const APPLY: &str =
    "mutation($definitions: DefinitionsInput!) { applyDefinitions(definitions: $definitions) { change } }";
const MAX_MEMORY_MEGABYTES: u64 = 300;

/// Adds the SQLite data store `shop`, whose table `items` has two rows.
async fn add_shop_store(server: &Server) {
    let database = rusqlite::Connection::open(server.files_dir().join("shop.db")).unwrap();
    let setup = "CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO items VALUES (1, 'a'), (2, 'b')";
    database.execute_batch(setup).unwrap();
    server.save_data_store(json!({ "name": "shop", "url": "sqlite:shop.db" })).await;
}

/// Returns a transfer that copies `items` inside `shop`, with `overrides` on top.
fn build_transfer(code: &str, overrides: Value) -> Value {
    let mut input = json!({
        "code": code, "description": "d", "source": "shop", "sourceTable": "items", "destination": "shop",
        "destinationTable": format!("copy_{code}"), "allFields": true,
    });
    input.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    input
}

async fn create_transfer(client: &Client, input: Value) {
    client.execute(CREATE_TRANSFER, json!({ "input": input })).await;
}

async fn assert_run_succeeds(client: &Client, code: &str) -> Value {
    let run = client.wait_for_run(&client.execute(RUN_TRANSFER, json!({ "code": code })).await["id"]).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run}");
    run
}

async fn create_table(client: &Client, input: Value) {
    let create = "mutation($input: IntegrationTableInput!) { createIntegrationTable(input: $input) { id } }";
    client.execute(create, json!({ "input": input })).await;
}

fn assert_memory_is_bounded(server: &Server) {
    println!("peak memory: {} MB", server.get_peak_memory_megabytes());
    assert!(server.get_peak_memory_megabytes() < MAX_MEMORY_MEGABYTES, "{} MB", server.get_peak_memory_megabytes());
}
