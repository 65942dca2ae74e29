//! Looks into a data store for a user who waits: whether it can be reached, and what a table holds.

use futures::TryStreamExt;

use super::StoreClient;
use crate::connector::{Connector, Reader, Select};
use crate::data::Json;
use crate::error::{Error, Result};
use crate::limits::{MAX_PREVIEW_BYTES, STORE_PROBE_TIMEOUT};

async fn with_probe_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(STORE_PROBE_TIMEOUT, work).await.unwrap_or_else(|_| {
        Err(Error::unavailable(format!("The data store did not answer within {} s.", STORE_PROBE_TIMEOUT.as_secs())))
    })
}

impl StoreClient {
    /// Connects and signs in, and changes nothing. Returns a message that says what has succeeded.
    pub async fn test_connection(&self) -> Result<String> {
        with_probe_timeout(async {
            let table_count = match self {
                Self::Database(connector) => connector.list_table_names().await?.len(),
                Self::Files(file_store) => file_store.list_table_names().await?.len(),
                Self::HttpApi(api) => match api.test_tables().await? {
                    0 => return Ok("The options are valid, but no table can be requested without a parent.".to_owned()),
                    table_count => table_count,
                },
                Self::Kafka(kafka) => {
                    return kafka.test_connection().await.map(|()| "Connected to a broker.".to_owned());
                }
                Self::D365(d365) => return d365.sign_in().await.map(|()| "Received an access token.".to_owned()),
            };
            Ok(format!("Connected, and found {table_count} {}.", if table_count == 1 { "table" } else { "tables" }))
        })
        .await
    }
}

/// Returns up to `row_count` rows of the table `name` as JSON objects, and fewer if they exceed `MAX_PREVIEW_BYTES`.
pub async fn preview_rows(connector: &dyn Connector, name: &str, row_count: u64) -> Result<Vec<Json>> {
    let sampler = connector.to_sampler(row_count);
    let connector = sampler.as_deref().unwrap_or(connector);
    with_probe_timeout(async {
        let table = connector.describe_table(name).await?.ok_or_else(|| Error::not_found("table", name))?;
        if row_count == 0 || table.columns.is_empty() {
            return Ok(Vec::new());
        }
        let select = Select { limit: Some(row_count), ..Select::new(&table, table.columns.clone()) };
        let mut reader = connector.begin_read().await?;
        let rows = read_json_rows(&mut *reader, &select).await;
        reader.close().await;
        rows
    })
    .await
}

async fn read_json_rows(reader: &mut dyn Reader, select: &Select) -> Result<Vec<Json>> {
    let name_bytes: usize = select.columns.iter().map(|column| column.name.len()).sum();
    let mut batches = reader.select(select).await?;
    let mut rows = Vec::new();
    let mut byte_count = 0;
    while let Some(batch) = batches.try_next().await? {
        for row in batch.rows() {
            if byte_count > MAX_PREVIEW_BYTES {
                return Ok(rows);
            }
            byte_count += name_bytes + row.bytes().len();
            rows.push(Json(row.to_api_json(&select.columns).into()));
        }
    }
    Ok(rows)
}
