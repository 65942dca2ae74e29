//! Serializes a response, and converts its errors to the form that clients see.

use std::io::Write;
use std::sync::Arc;

use async_graphql::{Response, ServerError, Value, value};
use serde::Serialize;
use serde_json::ser::Formatter;

use super::buffer::MessageBuffer;
use crate::data::IdKind;
use crate::error::{Error, Problem, Problems};
use crate::limits::{MAX_ERROR_MESSAGE_BYTES, MAX_LISTED_PROBLEMS};

const REQUEST_ERROR_PREFIX: &[u8] = b"{\"errors\":";

/// A GraphQL response as one line of JSON.
pub(crate) struct JsonResponse {
    pub json: MessageBuffer,
    /// Whether the request was rejected before execution: a "request error" in the GraphQL specification. The
    /// response then has no `data` entry.
    pub is_request_error: bool,
}

impl JsonResponse {
    pub fn from_error(error: Error) -> Self {
        Self::from_server_error(to_server_error(error))
    }

    pub(super) fn from_server_error(error: ServerError) -> Self {
        Self::new(Response::from_errors(vec![error]), MessageBuffer::for_request())
    }

    /// Apollo Client and urql recognize this message and code, and send the query's text.
    pub(super) fn for_unknown_persisted_query() -> Self {
        let mut error = ServerError::new("PersistedQueryNotFound", None);
        error.extensions.get_or_insert_default().set("code", "PERSISTED_QUERY_NOT_FOUND");
        let mut json = MessageBuffer::for_request();
        match write_response(&Response::from_errors(vec![error]), true, &mut json) {
            Ok(()) => Self { json, is_request_error: true },
            Err(error) => Self::from_error(error.into()),
        }
    }

    /// For a request error: returns the array of errors without the object around it.
    pub fn into_errors(self) -> std::io::Result<MessageBuffer> {
        let json = self.json.into_bytes()?;
        let array = json.strip_prefix(REQUEST_ERROR_PREFIX).and_then(|rest| rest.strip_suffix(b"}"));
        let mut errors = MessageBuffer::for_stream();
        errors.write_all(array.ok_or_else(|| Error::internal("the response is not a request error"))?)?;
        Ok(errors)
    }

    /// The mutation was executed, so this is not a request error.
    pub(super) fn from_oversized_mutation(cause: &Error) -> Self {
        let error = Error::LimitExceeded(format!(
            "The mutation was applied, up to and including the field whose result is too large to return. \
             Do not send it again; read the result with a query. {cause}"
        ));
        Self::serialize(Response::from_errors(vec![to_server_error(error)]), false, MessageBuffer::for_request())
    }

    pub(super) fn new(response: Response, buffer: MessageBuffer) -> Self {
        let is_request_error = response.data == Value::Null
            && !response.errors.is_empty()
            && response.errors.iter().all(|error| error.path.is_empty());
        Self::serialize(response, is_request_error, buffer)
    }

    fn serialize(mut response: Response, is_request_error: bool, mut json: MessageBuffer) -> Self {
        response.errors.truncate(MAX_LISTED_PROBLEMS);
        for error in &mut response.errors {
            format_for_client(error);
        }
        match write_response(&response, is_request_error, &mut json) {
            Ok(()) => Self { json, is_request_error },
            // Only a temporary file can fail, and this error is too small to need one.
            Err(error) => Self::from_error(error.into()),
        }
    }
}

/// Returns a value that is serialized as `json` itself, which must be valid. No type of the schema is binary.
/// async-graphql's own raw value would copy and parse the text again.
pub(super) fn to_raw_json_value(json: Vec<u8>) -> Value {
    Value::Binary(json.into())
}

struct RawJsonFormatter;

impl Formatter for RawJsonFormatter {
    fn write_byte_array<W: ?Sized + Write>(&mut self, writer: &mut W, json: &[u8]) -> std::io::Result<()> {
        writer.write_all(json)
    }
}

fn write_response(response: &Response, is_request_error: bool, json: &mut MessageBuffer) -> std::io::Result<()> {
    if !is_request_error {
        return Ok(response.serialize(&mut serde_json::Serializer::with_formatter(json, RawJsonFormatter))?);
    }
    json.write_all(REQUEST_ERROR_PREFIX)?;
    serde_json::to_writer(&mut *json, &response.errors)?;
    json.write_all(b"}")
}

/// The message stays empty until the response is serialized.
pub(super) fn to_server_error(error: Error) -> ServerError {
    ServerError { source: Some(Arc::new(error)), ..ServerError::new("", None) }
}

fn truncate_message(mut message: String) -> String {
    if message.len() > MAX_ERROR_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_ERROR_MESSAGE_BYTES));
        message.push('…');
    }
    message
}

/// Sets the message and the extensions of `error` from its source.
fn format_for_client(error: &mut ServerError) {
    let library_message = std::mem::take(&mut error.message);
    let source = match error.source::<Error>() {
        Some(Error::InvalidInput(Problems(problems))) => {
            Error::InvalidInput(Problems(problems.iter().take(MAX_LISTED_PROBLEMS).cloned().collect()))
        }
        Some(source) => source.clone(),
        // async-graphql raised it while parsing, validating or coercing the request.
        None => Error::invalid_input(truncate_message(library_message)),
    };
    error.message = truncate_message(source.to_client_message());
    let extensions = error.extensions.get_or_insert_default();
    extensions.set("code", source.get_api_code());
    match source {
        Error::InvalidInput(Problems(problems)) => extensions.set("problems", format_problems(problems)),
        Error::BadRows { .. } | Error::Denied(_) | Error::Failed(_) => {
            extensions.set("problems", format_problems(vec![Problem { field: None, message: source.to_string() }]));
        }
        Error::VersionConflict { current, .. } => extensions.set("currentVersion", current),
        Error::AlreadyRunning { run_id } => extensions.set("runId", IdKind::Run.format_id(run_id).0),
        Error::RateLimited { retry_after_seconds } => extensions.set("retryAfterSeconds", retry_after_seconds),
        _ => {}
    }
}

fn format_problems(problems: Vec<Problem>) -> Vec<Value> {
    let to_value = |Problem { field, message }| value!({ "field": field, "message": truncate_message(message) });
    problems.into_iter().map(to_value).collect()
}
