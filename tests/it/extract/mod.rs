//! Extracts, through the real server.

mod configurations;
mod d365;
mod file_options;
mod files;
mod incremental;
mod kafka;
mod nanoseconds;
mod output;
mod queries;
mod recovery;
mod restored_catalog;
mod retries;
mod schedules;

use std::path::Path;

use crate::support::{Catalog, Client, RUN_FIELDS, Server, Value, json, pluck, servers, wait_until};

const FIELDS: &str = "id extractConfigurationName status version basedOnVersion description submitted { id version }";
const CREATE: &str = "mutation($input: ExtractConfigurationInput!) { createExtractConfiguration(input: $input) {
    id extractConfigurationName status version basedOnVersion description submitted { id version } } }";
const UPDATE: &str = "mutation($name: String, $id: ID, $input: ExtractConfigurationPatch!, $version: Long) {
    updateExtractConfiguration(name: $name, id: $id, input: $input, expectedVersion: $version) {
    id extractConfigurationName status version basedOnVersion description submitted { id version } } }";
const RUN: &str = "mutation($name: String!, $parameters: JSON, $asOf: DateTime, $dryRun: Boolean! = false) {
    runExtract(name: $name, parameters: $parameters, asOf: $asOf, dryRun: $dryRun) { id } }";

const SALES: &str = "CREATE TABLE sales (id INTEGER PRIMARY KEY, country TEXT, total DECIMAL(10,2), sold_on DATE);
    INSERT INTO sales VALUES (1, 'USA', 0.10, '2026-01-31'), (2, 'Chile', 5.00, '2026-02-01'),
        (3, 'USA', 0.20, '2026-02-28'), (4, NULL, 7.50, '2026-03-01'), (5, 'USA', 10.00, '2026-03-02');";

/// Starts a server with the SQLite data store `shop`, which `sql` fills.
async fn start_with_shop(catalog: Catalog, sql: &str) -> Server {
    let server = Server::start(catalog).await;
    execute_in_shop(&server, sql);
    server.save_data_store(json!({ "name": "shop", "url": "sqlite:shop.db" })).await;
    server
}

fn execute_in_shop(server: &Server, sql: &str) {
    rusqlite::Connection::open(server.files_dir().join("shop.db")).unwrap().execute_batch(sql).unwrap();
}

/// Creates the PostgreSQL data store `shop`. Returns its URL and a connection.
async fn create_postgres_shop(server: &Server, sql: &str) -> (String, tokio_postgres::Client) {
    let url = servers::create_postgres_database().await;
    let database = servers::connect_postgres(&url).await;
    database.batch_execute(sql).await.unwrap();
    server.save_data_store(json!({ "name": "shop", "url": url })).await;
    (url, database)
}

fn merge_json(mut base: Value, changes: Value) -> Value {
    for (name, value) in changes.as_object().unwrap() {
        let is_nested = base[name].is_object() && value.is_object();
        base[name] = if is_nested { merge_json(base[name].take(), value.clone()) } else { value.clone() };
    }
    base
}

/// Returns the input of a CSV download of `shop`'s table `sales`, with `changes`.
fn build_input(name: &str, changes: Value) -> Value {
    let plain = json!({
        "extractConfigurationName": name,
        "startDate": "2020-01-01T00:00:00Z",
        "extractType": "CSV",
        "uploadSpace": "DOWNLOAD",
        "query": { "namespace": "shop", "entity": "sales" },
    });
    json!({ "input": merge_json(plain, changes) })
}

async fn create_extract(client: &Client, name: &str, changes: Value) -> Value {
    client.execute(CREATE, build_input(name, changes)).await
}

async fn update_extract(client: &Client, name: &str, patch: Value) -> Value {
    client.execute(UPDATE, json!({ "name": name, "input": patch })).await
}

/// Expects `query` to fail, and returns the sorted fields of its problems.
async fn list_problem_fields(client: &Client, query: &str, variables: Value) -> Vec<String> {
    let error = client.expect_error("BAD_USER_INPUT", query, variables).await;
    let mut fields: Vec<String> = serde_json::from_value(pluck(&error["extensions"]["problems"], "/field")).unwrap();
    fields.sort();
    fields
}

async fn get_cursor(client: &Client, name: &str) -> Value {
    let query = "query($name: String!) { extractConfiguration(name: $name) { cursor } }";
    client.execute(query, json!({ "name": name })).await["cursor"].take()
}

/// Returns the finished run with its files.
async fn wait_for_extract_run(client: &Client, id: &Value) -> Value {
    client.wait_for_run(id).await;
    let files = "manifestUrl files { name url recordCount byteCount sha256 deliveryStatus deliveryError }";
    client.execute(&format!("query($id: ID!) {{ run(id: $id) {{ {RUN_FIELDS} {files} }} }}"), json!({ "id": id })).await
}

async fn try_run_extract(client: &Client, variables: Value) -> Value {
    wait_for_extract_run(client, &client.execute(RUN, variables).await["id"]).await
}

async fn run_extract_with(client: &Client, variables: Value) -> Value {
    let run = try_run_extract(client, variables).await;
    assert_eq!(run["status"], "SUCCEEDED", "{run:#}");
    run
}

async fn run_extract(client: &Client, name: &str) -> Value {
    run_extract_with(client, json!({ "name": name })).await
}

/// Requests a download URL without a token.
async fn download_file(client: &Client, url: &Value) -> reqwest::Response {
    client.http.get(format!("{}{}", client.url, url.as_str().unwrap())).send().await.unwrap()
}

/// Returns the lines of all the run's CSV files, without their headers.
async fn download_lines(client: &Client, run: &Value) -> Vec<String> {
    let mut all = Vec::new();
    for file in run["files"].as_array().unwrap() {
        let text = download_file(client, &file["url"]).await.error_for_status().unwrap().text().await.unwrap();
        all.extend(text.lines().skip(1).map(str::to_owned));
    }
    all
}

async fn extract_lines(client: &Client, name: &str) -> Vec<String> {
    download_lines(client, &run_extract(client, name).await).await
}

fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Returns the lines of the CSV files that a manifest in the directory lists, without their headers.
fn read_delivered_lines(directory: &Path) -> Vec<String> {
    let mut all = Vec::new();
    for name in list_file_names(directory).iter().filter(|name| name.ends_with("_manifest.json")) {
        let manifest: Value = serde_json::from_slice(&std::fs::read(directory.join(name)).unwrap()).unwrap();
        for file in manifest["files"].as_array().unwrap() {
            let text = std::fs::read_to_string(directory.join(file["name"].as_str().unwrap())).unwrap();
            all.extend(text.lines().skip(1).map(str::to_owned));
        }
    }
    all
}

/// Creates the data store `out`. Returns its directory, and the settings that make it the target of an extract.
async fn create_target_store(server: &Server) -> (std::path::PathBuf, Value) {
    server.save_data_store(json!({ "name": "out", "url": "file:out" })).await;
    (server.files_dir().join("out"), json!({ "uploadSpace": "STORAGE", "targetName": "out" }))
}
