//! `/graphql`, following the GraphQL over HTTP specification. async-graphql's axum extractor is not used: it ignores
//! `Accept` and the body limit, and executes mutations that are sent by GET or as plain text.

use std::io::Write;
use std::sync::Arc;

use async_graphql::parser::types::OperationType;
use axum::Router;
use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::TryStreamExt;
use mime::Mime;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::connection::{ReceiveDeadline, StreamFlag};
use super::response::{JSON_CONTENT_TYPE, build_json_response, reject_request};
use super::{Server, batch, get_header, sse, websocket};
use crate::auth::Authentication;
use crate::error::{Error, Result};
use crate::graphql::{JsonResponse, MessageBuffer, RawRequest, RequestText};
use crate::limits::{MAX_GRAPHQL_BODY_BYTES, RECEIVE_TIMEOUT, RECEIVE_WINDOW_BYTES};

const GRAPHQL_CONTENT_TYPE: &str = "application/graphql-response+json; charset=utf-8";

pub(super) fn build_routes() -> Router<Arc<Server>> {
    Router::new().route("/graphql", get(handle_get).post(handle_post))
}

/// The URL parameters of a GET request. `J` is a JSON object, as text or parsed.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct UrlParameters<J> {
    query: Option<String>,
    operation_name: Option<String>,
    variables: Option<J>,
    extensions: Option<J>,
}

async fn handle_get(State(server): State<Arc<Server>>, request: Request) -> Result<Response> {
    let (mut parts, _) = request.into_parts();
    if parts.headers.contains_key(header::UPGRADE) {
        return websocket::accept_upgrade(server, &mut parts);
    }
    let authentication = server.authenticate(&parts.headers).await?;
    let Query(parameters) = Query::<UrlParameters<String>>::try_from_uri(&parts.uri)
        .map_err(|rejection| Error::invalid_input(rejection.body_text()))?;
    let parse_json = |name: &str, text: Option<String>| {
        let json = text.map(RawValue::from_string).transpose();
        json.map_err(|error| Error::invalid_input(format!("The parameter \"{name}\" is not JSON: {error}.")))
    };
    let text = RequestText::from_json(&UrlParameters {
        query: parameters.query,
        operation_name: parameters.operation_name,
        variables: parse_json("variables", parameters.variables)?,
        extensions: parse_json("extensions", parameters.extensions)?,
    })?;
    Ok(execute_request(server, &parts, authentication, text.parse_request()?).await)
}

async fn handle_post(State(server): State<Arc<Server>>, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let authentication = server.authenticate(&parts.headers).await?;
    if !has_utf8_json_body(&parts.headers) {
        let message = "Content-Type must be application/json, in UTF-8.";
        return Ok(reject_request(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let Some(message) = read_body(&parts.headers, body).await? else {
        let message = format!(
            "The request's body timed out: less than {} KiB arrived in {} s.",
            RECEIVE_WINDOW_BYTES >> 10,
            RECEIVE_TIMEOUT.as_secs()
        );
        let rejection = reject_request(StatusCode::REQUEST_TIMEOUT, &message);
        return Ok(([(header::CONNECTION, "close")], rejection).into_response());
    };
    let text = RequestText::load(message).await?;
    if !text.is_batch() {
        return Ok(execute_request(server, &parts, authentication, text.parse_request()?).await);
    }
    let content_type = match negotiate_response_type(get_header(&parts.headers, header::ACCEPT), false) {
        Some(ResponseType::Json) => JSON_CONTENT_TYPE,
        Some(ResponseType::GraphQlResponse) => GRAPHQL_CONTENT_TYPE,
        _ => {
            let message = "For a batch, Accept must include application/graphql-response+json or application/json.";
            return Ok(reject_request(StatusCode::NOT_ACCEPTABLE, message));
        }
    };
    let operations = text.split_batch()?;
    // Boxed, so that other requests do not hold this future's memory.
    let responses = Box::pin(batch::execute_batch(&server, &parts.headers, authentication, operations)).await?;
    Ok(build_json_response(StatusCode::OK, content_type, responses))
}

fn has_utf8_json_body(headers: &HeaderMap) -> bool {
    let Some(Ok(media_type)) = get_header(headers, header::CONTENT_TYPE).map(str::parse::<Mime>) else { return false };
    media_type.essence_str() == "application/json"
        && media_type.get_param(mime::CHARSET).is_none_or(|charset| charset == mime::UTF_8)
}

/// Returns None if the body arrives too slowly.
async fn read_body(headers: &HeaderMap, body: Body) -> Result<Option<MessageBuffer>> {
    if let Some(Ok(declared_length)) = get_header(headers, header::CONTENT_LENGTH).map(str::parse) {
        check_body_length(declared_length)?;
    }
    let mut chunks = body.into_data_stream();
    let mut message = MessageBuffer::for_request();
    let mut timer = ReceiveDeadline::start();
    while let Ok(chunk) = tokio::time::timeout_at(timer.deadline, chunks.try_next()).await {
        let chunk = chunk.map_err(|_| Error::invalid_input("The connection closed before the end of the body."))?;
        let Some(chunk) = chunk else { return Ok(Some(message)) };
        check_body_length(message.get_length() + chunk.len())?;
        message.write_all(&chunk)?;
        timer.add_bytes(chunk.len());
    }
    Ok(None)
}

fn check_body_length(length: usize) -> Result<()> {
    if length > MAX_GRAPHQL_BODY_BYTES {
        return Err(Error::LimitExceeded(format!(
            "A GraphQL request may have at most {} MiB. Send many records to POST /tables/NAME/records.",
            MAX_GRAPHQL_BODY_BYTES >> 20
        )));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ResponseType {
    Json,
    GraphQlResponse,
    EventStream,
}

/// Chooses among the types in `accept`: first those that suit the operation (an event stream for a subscription, JSON
/// otherwise), then by quality, then the first listed. Returns None if the client accepts no supported type.
fn negotiate_response_type(accept: Option<&str>, is_subscription: bool) -> Option<ResponseType> {
    let accept = accept.filter(|text| !text.trim().is_empty()).unwrap_or("*/*");
    let mut best = None;
    for (response_type, quality) in accept.split(',').filter_map(parse_media_range) {
        let suits_operation = (response_type == ResponseType::EventStream) == is_subscription;
        let rank = (suits_operation, quality);
        if quality > 0.0 && best.is_none_or(|(_, best_rank)| rank > best_rank) {
            best = Some((response_type, rank));
        }
    }
    best.map(|(response_type, _)| response_type)
}

/// Returns the type and the quality of one item of `Accept`, or None if it is malformed or unsupported.
fn parse_media_range(text: &str) -> Option<(ResponseType, f32)> {
    let range: Mime = text.trim().parse().ok()?;
    let quality = range.get_param("q").map_or(Some(1.0), |quality| quality.as_str().parse().ok())?;
    let response_type = match range.essence_str() {
        "application/graphql-response+json" => ResponseType::GraphQlResponse,
        "application/json" | "application/*" | "*/*" => ResponseType::Json,
        "text/event-stream" => ResponseType::EventStream,
        _ => return None,
    };
    Some((response_type, quality))
}

async fn execute_request(
    server: Arc<Server>,
    parts: &Parts,
    authentication: Authentication,
    request: RawRequest,
) -> Response {
    let prepared = server.api.prepare_request(request, authentication).await;
    let operation_type = prepared.as_ref().ok().and_then(|prepared| prepared.operation_type);
    if operation_type == Some(OperationType::Mutation) && parts.method != Method::POST {
        let rejection = reject_request(StatusCode::METHOD_NOT_ALLOWED, "Send mutations by POST.");
        return ([(header::ALLOW, "POST")], rejection).into_response();
    }
    let is_subscription = operation_type == Some(OperationType::Subscription);
    let Some(response_type) = negotiate_response_type(get_header(&parts.headers, header::ACCEPT), is_subscription)
    else {
        let message = "Accept must include application/graphql-response+json, application/json or text/event-stream.";
        return reject_request(StatusCode::NOT_ACCEPTABLE, message);
    };
    if response_type == ResponseType::EventStream {
        if let Some(stream_flag) = parts.extensions.get::<StreamFlag>() {
            stream_flag.set();
        }
        return sse::stream_events(server, prepared, get_header(&parts.headers, header::AUTHORIZATION).map(Into::into));
    }
    let response = match prepared {
        Ok(_) if is_subscription => JsonResponse::from_error(Error::invalid_input(
            "A subscription needs a WebSocket, or \"Accept: text/event-stream\".",
        )),
        Ok(prepared) => server.api.execute(prepared, MessageBuffer::for_request()).await,
        Err(rejection) => rejection,
    };
    if response_type == ResponseType::Json {
        // With this content type, the specification requires status 200 for request errors too.
        return build_json_response(StatusCode::OK, JSON_CONTENT_TYPE, response);
    }
    let status = if response.is_request_error { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    build_json_response(status, GRAPHQL_CONTENT_TYPE, response)
}

#[cfg(test)]
mod tests {
    use super::ResponseType::{EventStream, GraphQlResponse, Json};
    use super::negotiate_response_type;

    #[test]
    fn the_response_type_is_chosen_by_operation_then_quality_then_order() {
        for (accept, is_subscription, expected) in [
            ("", false, Some(Json)),
            ("application/graphql-response+json, application/json", false, Some(GraphQlResponse)),
            ("application/graphql-response+json;q=0.5, */*", false, Some(Json)),
            ("text/event-stream, application/json;q=0.1", false, Some(Json)),
            ("application/json, text/event-stream;q=0.1", true, Some(EventStream)),
            ("application/json;q=0, text/html", false, None),
        ] {
            assert_eq!(negotiate_response_type(Some(accept), is_subscription), expected, "{accept}");
        }
    }
}
