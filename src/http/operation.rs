//! Executes an operation as a stream of responses, for WebSockets and server-sent events.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio_util::task::AbortOnDropHandle;

use super::Server;
use crate::graphql::{JsonResponse, PreparedRequest};

/// If the token in `authorization` expires or is revoked, the stream ends with an `UNAUTHENTICATED` response.
pub(super) fn stream_responses(
    server: Arc<Server>,
    prepared: Result<PreparedRequest, JsonResponse>,
    authorization: Option<String>,
) -> BoxStream<'static, JsonResponse> {
    let mut responses = match prepared {
        Ok(prepared) => server.api.execute_stream(prepared),
        Err(rejection) => return stream::iter([rejection]).boxed(),
    };
    Box::pin(async_stream::stream! {
        // A separate task, since this stream is not polled while its client does not read.
        let mut invalidation = AbortOnDropHandle::new(tokio::spawn(async move {
            server.authenticator.wait_for_token_invalidation(authorization.as_deref()).await
        }));
        loop {
            tokio::select! {
                biased;
                error = &mut invalidation => {
                    yield JsonResponse::from_error(error.unwrap_or_else(Into::into));
                    break;
                }
                response = responses.next() => match response {
                    Some(response) => yield response,
                    None => break,
                },
            }
        }
    })
}
