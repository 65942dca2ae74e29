//! Executes operations for callers inside this process, with the same validation as requests from the network.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::{Value, json};

use super::executor::Api;
use super::request::RequestText;
use super::response::JsonResponse;
use crate::auth::{Authentication, Caller};
use crate::error::Result;

/// Executes `query` as `subject` with the scope `admin`. Returns its GraphQL responses: exactly one, unless it is a
/// subscription.
pub(crate) async fn execute_as_admin(
    api: &Api,
    subject: &str,
    query: &str,
    variables: Value,
) -> Result<BoxStream<'static, Result<Value>>> {
    let cache_versions = api.services().catalog.get_cache_versions(Duration::ZERO).await?;
    let authentication = Authentication { caller: Arc::new(Caller::with_admin_scope(subject)), cache_versions };
    let request = RequestText::from_json(&json!({ "query": query, "variables": variables }))?.parse_request()?;
    let responses = match api.prepare_request(request, authentication).await {
        Ok(prepared) => api.execute_stream(prepared),
        Err(rejection) => stream::iter([rejection]).boxed(),
    };
    Ok(responses.map(parse_response).boxed())
}

fn parse_response(response: JsonResponse) -> Result<Value> {
    Ok(serde_json::from_slice(&response.json.into_bytes()?)?)
}
