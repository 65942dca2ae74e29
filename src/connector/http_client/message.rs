//! Requests, responses, and whether a request that has failed may have had an effect.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Method, StatusCode};
use url::Url;

use crate::error::{Error, Result};

/// Does not implement `Debug`, so that its URL and headers cannot reach a log.
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: HeaderMap::new(), body: Bytes::new() }
    }

    pub fn post(url: Url, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        Self { method: Method::POST, url, headers, body: body.into() }
    }

    /// `name` must be in lower case.
    pub fn with_header(mut self, name: &'static str, value: &str) -> Result<Self> {
        let value = HeaderValue::from_str(value)
            .map_err(|_| Error::failed(format!("The value of the header {name} contains a control character.")))?;
        self.headers.insert(name, value);
        Ok(self)
    }
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Empty if the status is not a success and the body could not be read.
    pub body: Bytes,
}

impl Response {
    /// The header `Retry-After` is a number of seconds, or a date.
    pub fn get_retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        if let Ok(seconds) = text.parse::<f64>() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        Some((DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().unwrap_or_default())
    }

    /// Whether the status says that the same request may succeed later.
    pub fn is_transient_failure(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500..)
    }

    /// Returns an error of the kind that the status implies.
    pub fn to_error(&self, message: String) -> Error {
        match self.status {
            _ if self.is_transient_failure() => Error::unavailable(message),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Error::denied(message),
            _ => Error::failed(message),
        }
    }
}

#[derive(Debug)]
pub enum RequestError {
    /// The server has certainly not processed the request.
    NoEffect(Error),
    UnknownEffect(Error),
}

impl RequestError {
    pub(super) fn is_retryable(&self) -> bool {
        let (Self::NoEffect(error) | Self::UnknownEffect(error)) = self;
        error.is_retryable()
    }
}

impl From<RequestError> for Error {
    fn from(request_error: RequestError) -> Self {
        let (RequestError::NoEffect(error) | RequestError::UnknownEffect(error)) = request_error;
        error
    }
}
