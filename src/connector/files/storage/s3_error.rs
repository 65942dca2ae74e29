//! Classifies the errors of the S3 client.

use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};
use serde::Deserialize;

use super::contract::file_changed_error;
use super::s3_http::ResponseTooLarge;
use crate::connector::http_errors::{find_cause, is_certificate_error};
use crate::error::{Error, Result};

/// Of an error response only the code is used, since the rest may repeat a key or a token.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorResponse {
    code: String,
}

/// The result has no cause, since the client's error holds the whole response.
pub fn map_client_error(error: object_store::Error) -> Error {
    const HINT: &str = "Check the data store's URL, options and secrets.";
    let request_error = find_cause::<RetryError>(&error);
    let Some(status) = request_error.and_then(RetryError::status) else {
        return match is_transport_outage(&error) {
            true => Error::unavailable(format!("S3 is unavailable: {error}.")),
            false => Error::failed(format!("S3 failed: {error}. {HINT}")),
        };
    };
    let body = request_error.and_then(RetryError::body).unwrap_or_default();
    let code = quick_xml::de::from_str::<ErrorResponse>(body).ok().map(|response| response.code);
    let response = match &code {
        Some(code) => format!("the service answered {status} ({code})"),
        None => format!("the service answered {status}"),
    };
    match (status.as_u16(), code.as_deref()) {
        (408 | 429 | 500 | 502.., _) | (_, Some("RequestTimeout")) => {
            Error::unavailable(format!("S3 is unavailable: {response}."))
        }
        (401 | 403, _) => Error::denied(format!("S3 failed: {response}. {HINT}")),
        _ => Error::failed(format!("S3 failed: {response}. {HINT}")),
    }
}

/// For an error without an HTTP status.
fn is_transport_outage(error: &object_store::Error) -> bool {
    let is_malformed_response =
        find_cause::<quick_xml::DeError>(error).is_some() || find_cause::<ResponseTooLarge>(error).is_some();
    find_cause::<HttpError>(error).is_some_and(|http_error| http_error.kind() != HttpErrorKind::InvalidRequest)
        && !is_certificate_error(error)
        && !is_malformed_response
}

/// For a request that continues to read the object `name`, which existed before.
pub fn map_read_error(error: object_store::Error, name: &str) -> Error {
    match error {
        object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. } => file_changed_error(name),
        other => map_client_error(other),
    }
}

pub fn ignore_not_found<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some).map_err(map_client_error),
    }
}
