//! Sends a request once, and reads its response.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Client;
use reqwest::header::HeaderMap;
use url::{Host, Url};

use super::message::{Request, RequestError, Response};
use crate::connector::http_errors::{is_certificate_error, list_causes};
use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const USER_AGENT: &str = concat!("ferryline/", env!("CARGO_PKG_VERSION"));

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// See `ClientSettings` for the public fields.
pub(super) struct Transport {
    pub timeout: Duration,
    pub timeout_option: Option<&'static str>,
    pub max_response_bytes: usize,
    pub reuses_connections: bool,
    /// One that uses the environment's proxy, and one for loopback addresses. Each is built at its first use, since
    /// that loads the system's certificates.
    pub clients: [OnceLock<Client>; 2],
}

impl Transport {
    /// `extra_headers` replace those of `request`.
    pub async fn send(&self, request: &Request, extra_headers: HeaderMap) -> Result<Response, RequestError> {
        let url = &request.url;
        let client = self.get_client(is_loopback(url)).map_err(RequestError::NoEffect)?;
        let mut builder = client.request(request.method.clone(), url.clone());
        builder = builder.headers(request.headers.clone()).headers(extra_headers);
        if request.method != reqwest::Method::GET {
            builder = builder.body(request.body.clone());
        }
        let mut response = builder.send().await.map_err(|error| self.map_error(error, url))?;
        let status = response.status();
        let headers = std::mem::take(response.headers_mut());
        let body = match self.read_body(response, url).await {
            Ok(body) => body,
            Err(error) if status.is_success() => return Err(error),
            Err(_) => Bytes::new(),
        };
        Ok(Response { status, headers, body })
    }

    fn get_client(&self, bypasses_proxy: bool) -> Result<&Client> {
        let cell = &self.clients[usize::from(bypasses_proxy)];
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        let mut builder = Client::builder()
            .user_agent(USER_AGENT)
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(self.timeout);
        if !self.reuses_connections {
            builder = builder.pool_max_idle_per_host(0);
        }
        if bypasses_proxy {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(Error::internal)?;
        Ok(cell.get_or_init(|| client))
    }

    async fn read_body(&self, mut response: reqwest::Response, url: &Url) -> Result<Bytes, RequestError> {
        let mut body = Vec::new();
        if self.max_response_bytes == 0 {
            return Ok(body.into());
        }
        while let Some(chunk) = response.chunk().await.map_err(|error| self.map_error(error, url))? {
            if body.len() + chunk.len() > self.max_response_bytes {
                return Err(RequestError::UnknownEffect(Error::failed(format!(
                    "The response of {} is larger than the limit of {} MiB.",
                    url.host_str().unwrap_or_default(),
                    self.max_response_bytes >> 20
                ))));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    /// Only a request that never connected certainly had no effect.
    fn map_error(&self, error: reqwest::Error, url: &Url) -> RequestError {
        let error = error.without_url();
        let host = url.host_str().unwrap_or_default();
        let root_cause = list_causes(&error).last().map(ToString::to_string).unwrap_or_default();
        if error.is_builder() || error.is_connect() {
            let message = format!("Cannot connect to {host}: {root_cause}.");
            let is_permanent = error.is_builder() || is_certificate_error(&error);
            let mapped = if is_permanent { Error::failed(message) } else { Error::unavailable(message) };
            return RequestError::NoEffect(mapped.with_cause(error));
        }
        let message = match self.timeout_option {
            _ if !error.is_timeout() => format!("The response from {host} was lost: {root_cause}."),
            Some(option) => format!("{host} did not answer within {option}."),
            None => format!("{host} did not answer within {} s.", self.timeout.as_secs_f64()),
        };
        RequestError::UnknownEffect(Error::unavailable(message).with_cause(error))
    }
}
