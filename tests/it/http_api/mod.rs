//! HTTP APIs as sources: against servers that others wrote, and against a mock for the faults that those do not have.

mod faults;
mod incremental;
mod mock;
mod paging;
mod real_servers;

use crate::support::*;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, merge_json};

/// Returns a server whose data store `destination` is a SQLite file.
async fn create_fixture() -> TransferFixture {
    TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await
}

/// Replaces the data store `source` with the API at `url`.
async fn save_api(fixture: &TransferFixture, url: &str, options: Value, secrets: Value) {
    let options = merge_json(json!({ "allowHttp": true, "retryDelaySeconds": 0, "maxRetries": 2 }), options);
    fixture
        .server
        .save_data_store(json!({ "name": "source", "url": url, "options": options, "secrets": secrets }))
        .await;
}

/// Returns a record with only an `id` for each of `ids`.
fn build_records(ids: impl IntoIterator<Item = usize>) -> Value {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}
