//! The HTTP routes, and the three transports of GraphQL: HTTP, server-sent events and WebSocket.

mod batch;
mod connection;
mod download;
mod graphql;
mod linger;
mod monitoring;
mod operation;
mod pages;
mod response;
mod sse;
mod subject_metrics;
mod upload;
mod websocket;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::response::IntoResponse;
pub(crate) use connection::serve_connections;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::cors::CorsLayer;

use crate::auth::{Authentication, Authenticator};
use crate::error::{Error, Result};
use crate::graphql::{Api, Services};
use crate::run::QueueHealth;

/// The state that all handlers share.
pub(crate) struct Server {
    pub api: Api,
    pub authenticator: Authenticator,
    pub metrics: PrometheusHandle,
    pub queue_health: Arc<QueueHealth>,
    /// The origins that may call the API from a browser, besides the server's own.
    pub allowed_origins: Vec<HeaderValue>,
    /// Cancelled at shutdown, to end the streams that would otherwise keep their connections open.
    pub shutdown: CancellationToken,
}

impl Server {
    fn services(&self) -> &Services {
        self.api.services()
    }

    /// Checks the request's token and the rate limit.
    async fn authenticate(&self, headers: &HeaderMap) -> Result<Authentication> {
        self.authenticator.authenticate(get_header(headers, header::AUTHORIZATION)).await
    }
}

/// Returns None if the header is absent or is not ASCII.
fn get_header(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Unless `serves_api`, the router has only the health and metrics routes.
pub(crate) fn build_router(server: Arc<Server>, serves_api: bool) -> Router {
    let mut router = monitoring::build_routes();
    if serves_api {
        router = router
            .merge(graphql::build_routes())
            .merge(upload::build_routes())
            .merge(download::build_routes())
            .merge(pages::build_routes());
    }
    router = router
        .layer(CatchPanicLayer::custom(|_| Error::internal("a request panicked").into_response()))
        .layer(axum::middleware::map_request(linger::drain_body_on_drop))
        .layer(axum::middleware::from_fn(monitoring::trace_request));
    if !server.allowed_origins.is_empty() {
        let cors = CorsLayer::new()
            .allow_origin(server.allowed_origins.clone())
            .allow_methods([Method::GET, Method::POST])
            .allow_headers([
                header::AUTHORIZATION,
                header::CONTENT_TYPE,
                header::CONTENT_ENCODING,
                header::ACCEPT,
                upload::IDEMPOTENCY_KEY,
                monitoring::REQUEST_ID,
            ])
            .expose_headers([header::RETRY_AFTER, monitoring::REQUEST_ID]);
        router = router.layer(cors);
    }
    router.with_state(server)
}
