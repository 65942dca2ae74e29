//! The console and the explorer, as `build.rs` bundled them. They contain no data, so they need no token.

use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};

use super::Server;

static SITE: Dir = include_dir!("$OUT_DIR/site");

const CONSOLE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// GraphiQL's editor injects styles and inlines its fonts. The CDN is empty unless the build had no Node.
const EXPLORER_POLICY: &str = concat!(
    "default-src 'none'; script-src 'self' ",
    env!("FERRYLINE_EXPLORER_CDN"),
    "; style-src 'self' 'unsafe-inline' ",
    env!("FERRYLINE_EXPLORER_CDN"),
    "; img-src 'self' data:; font-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'"
);

pub(super) fn build_routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/", get(async || serve_page("index.html", CONSOLE_POLICY)))
        .route("/graphiql", get(async || serve_page("graphiql.html", EXPLORER_POLICY)))
        .route("/assets/{name}", get(serve_asset))
}

fn serve_page(name: &str, policy: &'static str) -> Response {
    let headers = [(header::CONTENT_SECURITY_POLICY, policy), (header::REFERRER_POLICY, "no-referrer")];
    (headers, serve_file(name, "text/html; charset=utf-8")).into_response()
}

async fn serve_asset(Path(name): Path<String>) -> Response {
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    // Bundled assets are compressed, and their names contain a content hash, so they can be cached indefinitely.
    let compressed_path = format!("assets/{name}.gz");
    if !SITE.contains(&compressed_path) {
        return serve_file(&format!("assets/{name}"), content_type);
    }
    let headers = [(header::CONTENT_ENCODING, "gzip"), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
    (headers, serve_file(&compressed_path, content_type)).into_response()
}

fn serve_file(path: &str, content_type: &'static str) -> Response {
    let Some(file) = SITE.get_file(path) else { return StatusCode::NOT_FOUND.into_response() };
    let headers = [(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-cache")];
    (headers, file.contents()).into_response()
}
