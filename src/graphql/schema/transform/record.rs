use std::sync::Arc;

use async_graphql::{Context, Object};

use crate::data::{DateTime, Filter, Json, Long};
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::integration_table::{Record, RecordSet};
use crate::limits::MAX_PAGE_BYTES;
use crate::script::LogEntry;

pub struct RecordNode(pub Arc<Record>);

/// A row of an integration table.
#[Object(name = "Record")]
impl RecordNode {
    /// The `id` column. The field is not named `id`, so that client caches do not merge the states of a record before
    /// and after a test.
    fn record_id(&self) -> Long {
        Long(self.0.id)
    }

    /// When the record was inserted.
    fn create_ts(&self) -> DateTime {
        self.0.create_ts
    }

    /// When the record was last updated or inserted. Increases in commit order, so the column `update_ts` can be a
    /// `cursorField`.
    fn update_ts(&self) -> DateTime {
        self.0.update_ts
    }

    /// The JSON that the record was inserted with. Null if it had no payload.
    fn source_payload(&self) -> Option<Json> {
        self.0.payload.as_deref().map(Json::from_raw_text)
    }

    /// `sourcePayload` as JSON text, for clients whose parser would round its numbers. Null if there is no payload.
    fn source_payload_text(&self) -> Option<&str> {
        self.0.payload.as_deref()
    }

    /// An object of the record's other fields, by name. Decimals, and integers above 2^53, are strings.
    fn fields(&self) -> Result<Json> {
        Ok(Json::from_raw_text(&serde_json::to_string(&self.0.fields)?))
    }

    /// Whether a step failed for this record.
    fn error(&self) -> bool {
        self.0.error
    }

    /// The log entries from the last time that the steps ran on this record.
    fn log(&self, ctx: &Context<'_>) -> Result<&[LogEntry]> {
        ctx.count_response_objects(self.0.log.len())?;
        Ok(&self.0.log)
    }
}

pub async fn load_record_page(
    ctx: &Context<'_>,
    record_set: &RecordSet,
    filters: Option<Vec<Filter>>,
    arguments: PageArguments,
) -> Result<Page<RecordNode>> {
    let request = PageRequest::new(ctx, arguments)?;
    let record_set = record_set.clone().with_filters(&filters.unwrap_or_default())?;
    let records = read_within_reserved_memory(ctx, &record_set, &request).await?;
    let nodes = records.into_iter().map(|record| RecordNode(record.into())).collect();
    request.build_page(nodes, |node| node.0.id, record_set.count_records()).await
}

/// The size of a page is unknown until it is read. Each time that it exceeds the reserved memory, this reserves at
/// least twice as much and reads it again.
async fn read_within_reserved_memory(
    ctx: &Context<'_>,
    record_set: &RecordSet,
    request: &PageRequest<i64>,
) -> Result<Vec<Record>> {
    let meter = ctx.meter();
    let mut byte_limit = 0;
    while byte_limit < MAX_PAGE_BYTES {
        meter.reserve(2 * byte_limit).await?;
        let available_bytes = meter.get_capacity().saturating_sub(meter.get_used_bytes());
        byte_limit = available_bytes.max(2 * byte_limit).clamp(1, MAX_PAGE_BYTES);
        if let Some(records) = record_set.read_page(&request.range, byte_limit).await? {
            return Ok(records);
        }
    }
    let message = format!("A page may hold at most {} MiB of records. Lower `first`.", MAX_PAGE_BYTES >> 20);
    Err(Error::LimitExceeded(message))
}
