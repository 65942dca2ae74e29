//! Converts GraphQL responses and errors to HTTP responses.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::error::Error;
use crate::graphql::JsonResponse;

pub(super) const JSON_CONTENT_TYPE: &str = "application/json; charset=utf-8";

pub(super) fn build_json_response(status: StatusCode, content_type: &'static str, response: JsonResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::CONTENT_LENGTH, response.json.get_length().into()),
    ];
    let body = match response.json.try_into_vec() {
        Ok(bytes) => Body::from(bytes),
        Err(spilled) => Body::from_stream(spilled.into_chunks()),
    };
    (status, headers, body).into_response()
}

/// Returns a `BAD_USER_INPUT` error with a more specific `status` than 400.
pub(super) fn reject_request(status: StatusCode, message: &str) -> Response {
    (status, Error::invalid_input(message)).into_response()
}

/// Every route reports errors in the form of a GraphQL response.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let extra_header = match &self {
            Error::Unauthenticated(_) => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Error::RateLimited { retry_after_seconds } => Some((header::RETRY_AFTER, (*retry_after_seconds).into())),
            _ => None,
        };
        let status = get_status_code(&self);
        let mut response = build_json_response(status, JSON_CONTENT_TYPE, JsonResponse::from_error(self));
        response.headers_mut().extend(extra_header);
        response
    }
}

fn get_status_code(error: &Error) -> StatusCode {
    match error {
        Error::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
        Error::Forbidden(_) => StatusCode::FORBIDDEN,
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::InvalidInput(_) | Error::BadRows { .. } => StatusCode::BAD_REQUEST,
        Error::RateLimited { .. } => StatusCode::TOO_MANY_REQUESTS,
        Error::LimitExceeded(_) => StatusCode::PAYLOAD_TOO_LARGE,
        Error::AlreadyExists(_)
        | Error::VersionConflict { .. }
        | Error::AlreadyRunning { .. }
        | Error::NotRunning(_)
        | Error::Stopped => StatusCode::CONFLICT,
        Error::Denied(_) | Error::Failed(_) | Error::Unavailable(_) | Error::TableChanged(_) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Error::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
