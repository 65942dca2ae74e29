//! Lingering close. A client that is still sending when its request is rejected would get a broken pipe instead of the
//! error, so the unread part of a large body is read and discarded for a limited time.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use futures::StreamExt;

const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
/// A body up to this size fits in the socket's buffers.
const MAX_SMALL_BODY_BYTES: u64 = 64 << 10;

struct DrainOnDrop(Option<BodyDataStream>);

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        if let (Some(mut chunks), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            let drain = async move { while let Some(Ok(_)) = chunks.next().await {} };
            runtime.spawn(tokio::time::timeout(LINGER_TIMEOUT, drain));
        }
    }
}

pub(super) async fn drain_body_on_drop(request: Request) -> Request {
    if request.body().size_hint().upper().is_some_and(|bytes| bytes <= MAX_SMALL_BODY_BYTES) {
        return request;
    }
    request.map(|body| {
        let chunks = futures::stream::unfold(DrainOnDrop(Some(body.into_data_stream())), async |mut guard| {
            let chunk = guard.0.as_mut()?.next().await?;
            Some((chunk, guard))
        });
        Body::from_stream(chunks.fuse())
    })
}
