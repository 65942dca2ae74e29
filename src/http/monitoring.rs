//! Health checks, metrics and request ids.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tracing::Instrument;

use super::subject_metrics::render_subject_metrics;
use super::{Server, get_header};
use crate::auth::Scope;
use crate::error::Result;

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// A longer id from a client is replaced by a generated one.
const MAX_REQUEST_ID_BYTES: usize = 64;
const READINESS_TIMEOUT: Duration = Duration::from_secs(2);

/// None of these routes needs a token.
pub(super) fn build_routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(check_readiness))
        .route("/metrics", get(render_metrics))
}

async fn check_readiness(State(server): State<Arc<Server>>) -> (StatusCode, &'static str) {
    let probe = server.services().catalog.get_cache_versions(Duration::ZERO);
    match tokio::time::timeout(READINESS_TIMEOUT, probe).await {
        Ok(Ok(_)) if server.queue_health.is_ready() => (StatusCode::OK, "ok\n"),
        Ok(Ok(_)) => (StatusCode::SERVICE_UNAVAILABLE, "the run queue is unavailable\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the catalog database is unavailable\n"),
    }
}

/// The process's own metrics are public, so they must not contain the names of definitions.
async fn render_metrics(State(server): State<Arc<Server>>, headers: HeaderMap) -> Response {
    let mut text = server.metrics.render();
    match render_admin_metrics(&server, &headers).await {
        Ok(admin_text) => text.push_str(&admin_text),
        // The public metrics are needed most during an outage of the catalog.
        Err(error) if error.is_retryable() => tracing::warn!(%error, "cannot load the metrics of subjects"),
        Err(error) => return error.into_response(),
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

/// Empty without an `admin` token. A bearer token that is invalid is an error, so that a scraper reports it.
async fn render_admin_metrics(server: &Server, headers: &HeaderMap) -> Result<String> {
    let scheme = get_header(headers, header::AUTHORIZATION).and_then(|value| value.split_whitespace().next());
    if scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("bearer"))
        && server.authenticate(headers).await?.caller.has_scope(Scope::Admin)
    {
        return render_subject_metrics(server.services()).await;
    }
    Ok(String::new())
}

/// Assigns the request an id for its log entries and its response, and records its duration.
pub(super) async fn trace_request(request: Request, next: Next) -> Response {
    let started_at = Instant::now();
    let request_id = match get_header(request.headers(), REQUEST_ID) {
        Some(id) if id.len() <= MAX_REQUEST_ID_BYTES => id.to_owned(),
        _ => format!("{:016x}", rand::random::<u64>()),
    };
    // The route's pattern, since the actual URL may contain a download signature.
    let route: Arc<str> = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).into();
    let span = tracing::info_span!("request", request_id);
    let mut response = next.run(request).instrument(span.clone()).await;

    let status = response.status().as_u16();
    let seconds = started_at.elapsed().as_secs_f64();
    if status >= 400 {
        tracing::info!(parent: &span, route = &*route, status, seconds, "request refused");
    } else {
        tracing::debug!(parent: &span, route = &*route, status, seconds, "request answered");
    }
    metrics::histogram!("ferryline_http_request_seconds", "route" => route, "status" => status.to_string())
        .record(seconds);
    if let Ok(value) = HeaderValue::try_from(request_id) {
        response.headers_mut().insert(REQUEST_ID, value);
    }
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
