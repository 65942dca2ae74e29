//! The sample data and definitions of `--demo`, which the manual's examples use. They are created through the GraphQL
//! API, so they pass the same validation as a user's.

use std::path::Path;

use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::graphql::{Api, execute_as_admin};

const READING_COUNT: i64 = 50_000;
const READINGS_PER_INSERT: i64 = 5_000;
const SENSOR_COUNT: i64 = 20;
/// 2026-03-01, in Unix seconds.
const FIRST_READING_AT: i64 = 1_772_323_200;
const INSERT_READINGS: &str =
    r#"mutation($records: [RecordInput!]!) { insertRecords(tableName: "readings", records: $records) { errorCount } }"#;

/// Does nothing if the server has any definition, or if `files_directory` already has one of the demo's databases.
pub(crate) async fn install_demo(api: &Api, files_directory: &Path) -> Result<()> {
    let shop_path = files_directory.join("shop.db");
    let warehouse_path = files_directory.join("warehouse.db");
    if has_definitions(api).await? || shop_path.exists() || warehouse_path.exists() {
        tracing::info!("the server is not empty, so the demo adds nothing");
        return Ok(());
    }
    create_database(&shop_path, concat!("BEGIN;", include_str!("shop.sql"), "COMMIT"))?;
    create_database(&warehouse_path, "")?;
    execute_operation(api, include_str!("definitions.graphql"), json!({})).await?;
    for start in (0..READING_COUNT).step_by(READINGS_PER_INSERT as usize) {
        let readings = (start..start + READINGS_PER_INSERT).map(generate_reading);
        let records: Vec<_> = readings.map(|reading| json!({ "sourcePayload": reading })).collect();
        execute_operation(api, INSERT_READINGS, json!({ "records": records })).await?;
    }
    Ok(())
}

async fn has_definitions(api: &Api) -> Result<bool> {
    let data = execute_operation(api, "{ exportDefinitions }", json!({})).await?;
    let mut lists = data["exportDefinitions"].as_object().into_iter().flat_map(|document| document.values());
    Ok(lists.any(|list| list.as_array().is_some_and(|list| !list.is_empty())))
}

fn create_database(path: &Path, sql: &str) -> Result<()> {
    rusqlite::Connection::open(path).and_then(|database| database.execute_batch(sql)).map_err(Error::internal)
}

/// Each sensor reports once a minute: a daily sine wave, plus an offset and deterministic noise.
fn generate_reading(index: i64) -> Value {
    let minute = index / SENSOR_COUNT;
    let sensor = index % SENSOR_COUNT + 1;
    let daily_wave = (minute as f64 / 1440.0 * std::f64::consts::TAU).sin();
    let decidegrees = 150 + sensor * 5 + (daily_wave * 60.0) as i64 + index * 7 % 13;
    json!({
        "sensor": format!("s-{sensor:02}"),
        "celsius": decidegrees as f64 / 10.0,
        "takenAt": chrono::DateTime::from_timestamp(FIRST_READING_AT + minute * 60, 0),
    })
}

/// Executes `query` with the scope `admin`, and returns the response's `data`.
async fn execute_operation(api: &Api, query: &str, variables: Value) -> Result<Value> {
    let response = execute_as_admin(api, "demo", query, variables).await?.try_next().await?;
    let mut response = response.ok_or_else(|| Error::internal("the operation has no response"))?;
    match response["errors"][0]["message"].as_str() {
        Some(message) => Err(Error::failed(format!("Cannot install the demo: {message}"))),
        None => Ok(response["data"].take()),
    }
}
