//! `GET /downloads/{*path}`: the files of extracts. The URL's signature authorizes the request, in place of a token.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::Server;
use crate::error::Result;
use crate::extract::{DownloadSignature, encode_file_name};
use crate::format::FileType;

const UNKNOWN_CONTENT_TYPE: &str = "application/octet-stream";

pub(super) fn build_routes() -> Router<Arc<Server>> {
    Router::new().route("/downloads/{*path}", get(download_file))
}

async fn download_file(
    State(server): State<Arc<Server>>,
    Path(path): Path<String>,
    signature: Result<Query<DownloadSignature>, QueryRejection>,
) -> Result<Response> {
    let services = server.services();
    // A malformed signature gets the same error as a wrong one.
    signature.map(|query| query.0).unwrap_or_default().verify(&path, &services.secret_key)?;
    let file = services.extracts.deliveries.open_download(&path).await?;
    let name = path.rsplit('/').next().unwrap_or_default().to_owned();
    let content_type = FileType::find(&name).map_or(UNKNOWN_CONTENT_TYPE, |file_type| file_type.get_content_type());
    let headers = [
        (header::CONTENT_TYPE, content_type.to_owned()),
        (header::CONTENT_LENGTH, file.byte_count.to_string()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{}", encode_file_name(&name))),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    Ok((headers, Body::from_stream(file.stream)).into_response())
}
