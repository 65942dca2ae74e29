//! `POST /tables/{name}/records`, and `POST /ingest/{secret}` for senders without a token. The whole body is parsed and
//! spooled before the table is locked, so that a slow client blocks no other writer, and an invalid file stores nothing.

mod body;
mod headers;

use std::io::Read;
use std::sync::Arc;

use aws_lc_rs::digest;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures::future::BoxFuture;
use serde_json::json;

use self::body::SizeLimit;
pub(super) use self::headers::IDEMPOTENCY_KEY;
use self::headers::{Encoding, find_key_header};
use super::Server;
use super::response::reject_request;
use crate::auth::Scope;
use crate::data::{BatchBuilder, Cell};
use crate::error::Result;
use crate::format::FormatOptions;
use crate::integration_table::{IdempotencyKey, IngestEndpoints, TableDefinition, UploadOutcome, encode_csv_origin};
use crate::limits::MAX_INGEST_BODY_BYTES;
use crate::operator::Spool;

pub(super) fn build_routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/tables/{name}/records", post(upload_with_token))
        .route("/ingest/{secret}", post(upload_with_secret))
}

/// An authorized request.
struct Upload {
    table: TableDefinition,
    /// The token's subject, or a name for the ingest endpoint that no subject can have.
    sender: String,
    size_limit: SizeLimit,
    query: Option<String>,
    headers: HeaderMap,
}

async fn upload_with_token(
    State(server): State<Arc<Server>>,
    Path(table_name): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let caller = server.authenticate(&headers).await?.caller;
    caller.require_scope(Scope::TablesWrite)?;
    let table = server.services().transforms.tables.get_table(&table_name).await?;
    let upload = Upload { table, sender: caller.subject.clone(), size_limit: SizeLimit::new(u64::MAX), query, headers };
    store_upload(&server, upload, body).await
}

async fn upload_with_secret(
    State(server): State<Arc<Server>>,
    Path(secret): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let (endpoint_id, table) = IngestEndpoints(&server.services().catalog).resolve_secret(&secret).await?;
    let sender = format!("\0ingest endpoint {endpoint_id}");
    server.authenticator.check_rate_limit(&sender)?;
    let upload = Upload { table, sender, size_limit: SizeLimit::new(MAX_INGEST_BODY_BYTES), query, headers };
    store_upload(&server, upload, body).await
}

fn store_upload(server: &Server, upload: Upload, body: Body) -> BoxFuture<'_, Result<Response>> {
    Box::pin(async move {
        let Upload { table, sender, size_limit, query, headers } = upload;
        let encoding = match Encoding::from_headers(&headers) {
            Ok(encoding) => encoding,
            Err(message) => return Ok(reject_request(StatusCode::UNSUPPORTED_MEDIA_TYPE, &message)),
        };
        let options = encoding.parse_format_options(&query.unwrap_or_default())?;
        let key_header = find_key_header(&headers)?;
        let hashes_records = key_header.as_ref().is_some_and(|header| header.requires_same_records);

        let parser = PayloadParser { encoding, options, size_limit, hashes_records };
        let (mut payloads, records_hash) =
            body::parse_body(body, size_limit, move |input| parser.spool_payloads(input)).await?;
        let key = key_header.map(|header| IdempotencyKey::new(&sender, header.value, records_hash));
        let records = &server.services().transforms.records;
        let response = match records.insert_payloads(&table, payloads.stream()?, key.as_ref()).await? {
            UploadOutcome::Inserted(summary) => {
                json!({ "inserted": summary.record_count, "errorCount": summary.error_count })
            }
            UploadOutcome::Repeated(summary) => {
                json!({ "inserted": summary.record_count, "errorCount": summary.error_count, "duplicate": true })
            }
            UploadOutcome::KeyReused => {
                let message = "The Idempotency-Key was used for other records within the last day. Nothing was stored. \
                               Send new records with a new key.";
                return Ok(reject_request(StatusCode::UNPROCESSABLE_ENTITY, message));
            }
        };
        Ok(Json(response).into_response())
    })
}

struct PayloadParser {
    encoding: Encoding,
    options: FormatOptions,
    /// For the JSON text of all records, which may be far larger than a compressed body or a workbook.
    size_limit: SizeLimit,
    hashes_records: bool,
}

impl PayloadParser {
    /// Returns a row for each record of `body`, with two cells: its JSON text, and for CSV the encoded text options.
    /// With `hashes_records`, also returns the hash of the records.
    fn spool_payloads(mut self, body: Box<dyn Read + Send>) -> Result<(Spool, Option<String>)> {
        let mut input: Box<dyn Read> = match self.encoding.compression {
            Some(compression) => compression.decompress(body)?,
            None => body,
        };
        let mut records = self.encoding.format.read_records(&mut *input, &self.options)?;
        let origin = records.get_text_options().map(encode_csv_origin);
        let mut hasher = self.hashes_records.then(|| digest::Context::new(&digest::SHA256));
        let mut payloads = Spool::default();
        let mut row = BatchBuilder::default();
        while let Some(json) = records.next_record()? {
            self.size_limit.add_bytes(json.len())?;
            if let Some(hasher) = &mut hasher {
                hasher.update(json.as_bytes());
                hasher.update(b"\n");
            }
            row.clear();
            row.push_cell(if json == "null" { Cell::Null } else { Cell::Bytes(json.as_bytes()) });
            row.push_cell(origin.as_ref().map_or(Cell::Null, |origin| Cell::Bytes(origin.as_bytes())));
            payloads.push_row(row.end_row())?;
        }
        Ok((payloads, hasher.map(|hasher| hex::encode(hasher.finish()))))
    }
}
