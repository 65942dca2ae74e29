//! Batched GraphQL requests: a JSON array of requests, answered by an array of responses.
//!
//! The operations run one after another, and each is authenticated, rate-limited and measured as a request of its own.

use std::io::Write;

use async_graphql::parser::types::OperationType;
use axum::http::HeaderMap;
use futures::TryStreamExt;

use super::Server;
use crate::auth::Authentication;
use crate::error::{Error, Result};
use crate::graphql::{JsonResponse, MessageBuffer, RequestText};
use crate::limits::MAX_BATCH_RESPONSE_BYTES;

/// `authentication` is that of the HTTP request, and counts for the first operation.
pub(super) async fn execute_batch(
    server: &Server,
    headers: &HeaderMap,
    authentication: Authentication,
    operations: Vec<MessageBuffer>,
) -> Result<JsonResponse> {
    let mut first_authentication = Some(authentication);
    let mut json = MessageBuffer::for_request();
    for (index, operation) in operations.into_iter().enumerate() {
        let response = if json.get_length() > MAX_BATCH_RESPONSE_BYTES {
            Err(Error::LimitExceeded(format!(
                "The responses to this batch exceed {} MiB, so this operation was not executed. Send it again.",
                MAX_BATCH_RESPONSE_BYTES >> 20
            )))
        } else {
            execute_operation(server, headers, first_authentication.take(), operation).await
        };
        json.write_all(if index == 0 { b"[" } else { b"," })?;
        let mut chunks = Box::pin(response.unwrap_or_else(JsonResponse::from_error).json.into_chunks());
        while let Some(chunk) = chunks.try_next().await? {
            json.write_all(&chunk)?;
        }
    }
    json.write_all(b"]")?;
    Ok(JsonResponse { json, is_request_error: false })
}

async fn execute_operation(
    server: &Server,
    headers: &HeaderMap,
    authentication: Option<Authentication>,
    operation: MessageBuffer,
) -> Result<JsonResponse> {
    // Authenticating again also lets a query see the mutations before it.
    let authentication = match authentication {
        Some(authentication) => authentication,
        None => server.authenticate(headers).await?,
    };
    let request = RequestText::load(operation).await?.parse_request()?;
    match server.api.prepare_request(request, authentication).await {
        Ok(prepared) if prepared.operation_type == Some(OperationType::Subscription) => {
            Err(Error::invalid_input("A batch cannot contain a subscription."))
        }
        Ok(prepared) => Ok(server.api.execute(prepared, MessageBuffer::for_request()).await),
        Err(rejection) => Ok(rejection),
    }
}
