//! Server-sent events, in the "distinct connections" mode of graphql-sse.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;

use super::Server;
use super::operation::stream_responses;
use crate::graphql::{JsonResponse, PreparedRequest};

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

pub(super) fn stream_events(
    server: Arc<Server>,
    prepared: Result<PreparedRequest, JsonResponse>,
    authorization: Option<String>,
) -> Response {
    let shutdown = server.shutdown.clone().cancelled_owned();
    let mut responses = stream_responses(server, prepared, authorization);
    let to_chunk = |text: &'static str| Ok(Bytes::from(text));
    // axum's `Event` holds its data in memory, whereas a large response is in a file.
    let chunks = async_stream::stream! {
        loop {
            match tokio::time::timeout(KEEP_ALIVE_INTERVAL, responses.next()).await {
                Ok(Some(response)) => {
                    yield to_chunk("event: next\ndata: ");
                    for await chunk in response.json.into_chunks() {
                        yield chunk;
                    }
                    yield to_chunk("\n\n");
                }
                Ok(None) => break,
                Err(_elapsed) => yield to_chunk(":\n\n"),
            }
        }
        // Browsers drop an event without data. A shutdown ends the stream before this event, so that clients retry.
        yield to_chunk("event: complete\ndata: null\n\n");
    };
    // `x-accel-buffering` turns off response buffering in a reverse proxy.
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks.take_until(shutdown))).into_response()
}
