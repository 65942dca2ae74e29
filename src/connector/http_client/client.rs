//! Adds credentials to a request, and repeats it according to a policy.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::credentials::{AccessToken, Credentials, OAuth2Settings, Scheme};
use super::message::{Request, RequestError, Response};
use super::retry::{Attempts, Pacer, RetryPolicy};
use super::transport::Transport;
use crate::connector::WaitRegistry;
use crate::error::Result;
use crate::limits::MAX_HTTP_RESPONSE_BYTES;

pub struct ClientSettings {
    /// For one attempt, from connecting to the end of the body.
    pub timeout: Duration,
    /// The name of the option that sets `timeout`, for the error message.
    pub timeout_option: Option<&'static str>,
    /// A larger body is an error. With 0, bodies are not read.
    pub max_response_bytes: usize,
    pub credentials: Option<Credentials>,
    pub retry: RetryPolicy,
    /// Must be positive.
    pub requests_per_second: Option<f64>,
    /// Only for idempotent requests: a pooled connection that the server has closed fails like a lost response.
    pub reuses_connections: bool,
}

impl ClientSettings {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            timeout_option: None,
            max_response_bytes: MAX_HTTP_RESPONSE_BYTES,
            credentials: None,
            retry: RetryPolicy::Never,
            requests_per_second: None,
            reuses_connections: false,
        }
    }
}

/// Clones share their connections, their access token and their rate limit.
#[derive(Clone)]
pub struct HttpClient {
    shared: Arc<SharedState>,
    retry: RetryPolicy,
}

struct SharedState {
    transport: Transport,
    credentials: Option<Credentials>,
    token: Mutex<Option<AccessToken>>,
    pacer: Pacer,
}

impl HttpClient {
    pub fn new(settings: ClientSettings) -> Self {
        let ClientSettings { timeout, timeout_option, max_response_bytes, reuses_connections, .. } = settings;
        let transport =
            Transport { timeout, timeout_option, max_response_bytes, reuses_connections, clients: Default::default() };
        let interval = settings.requests_per_second.and_then(|rate| Duration::try_from_secs_f64(rate.recip()).ok());
        let pacer = Pacer::new(interval.unwrap_or_default());
        let shared = SharedState { transport, credentials: settings.credentials, token: Mutex::default(), pacer };
        Self { shared: Arc::new(shared), retry: settings.retry }
    }

    pub fn with_retry(&self, retry: RetryPolicy) -> Self {
        Self { shared: self.shared.clone(), retry }
    }

    /// Returns the last response, whatever its status. After status 401, an access token is renewed once.
    pub fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response, RequestError>> {
        Box::pin(async move {
            let SharedState { transport, credentials, pacer, .. } = &*self.shared;
            let own_credentials = credentials.as_ref().filter(|credentials| credentials.origin == request.url.origin());
            let scheme = own_credentials.map(|credentials| &credentials.scheme);
            let mut attempts = Attempts::new(self.retry);
            let mut rejected_token = None;
            loop {
                pacer.wait_for_turn().await;
                let headers = self.build_headers(scheme, rejected_token.as_ref()).await;
                let headers = headers.map_err(RequestError::NoEffect)?;
                let token = headers.get(AUTHORIZATION).filter(|_| matches!(scheme, Some(Scheme::OAuth2(_)))).cloned();
                let outcome = transport.send(request, headers).await;
                let status = outcome.as_ref().ok().map(|response| response.status);
                if status == Some(StatusCode::UNAUTHORIZED) && token.is_some() && rejected_token.is_none() {
                    rejected_token = token;
                    continue;
                }
                let Some(delay) = attempts.get_next_delay(&outcome) else { return outcome };
                drop(outcome);
                // The new token may expire during the delay.
                rejected_token = None;
                if status == Some(StatusCode::TOO_MANY_REQUESTS) {
                    pacer.pause_for(delay);
                }
                wait_before_retry(request, status, delay).await;
            }
        })
    }

    /// Requests an access token, if the credentials need one and none is cached.
    pub async fn sign_in(&self) -> Result<()> {
        let scheme = self.shared.credentials.as_ref().map(|credentials| &credentials.scheme);
        self.build_headers(scheme, None).await.map(drop)
    }

    async fn build_headers(&self, scheme: Option<&Scheme>, rejected_token: Option<&HeaderValue>) -> Result<HeaderMap> {
        Ok(HeaderMap::from_iter(match scheme {
            None => None,
            Some(Scheme::Header(name, value)) => Some((name.clone(), value.clone())),
            Some(Scheme::OAuth2(settings)) => Some((AUTHORIZATION, self.get_token(settings, rejected_token).await?)),
        }))
    }

    /// Concurrent requests whose token was rejected share one renewal.
    async fn get_token(&self, settings: &OAuth2Settings, rejected_token: Option<&HeaderValue>) -> Result<HeaderValue> {
        let mut cached_token = self.shared.token.lock().await;
        if let Some(token) = &*cached_token
            && Instant::now() < token.renew_at
            && rejected_token != Some(&token.authorization)
        {
            return Ok(token.authorization.clone());
        }
        let request = settings.build_token_request()?;
        let mut attempts = Attempts::new(self.retry);
        loop {
            let outcome = self.shared.transport.send(&request, HeaderMap::new()).await;
            let Some(delay) = attempts.get_next_delay(&outcome) else {
                let token = settings.parse_token_response(&outcome?)?;
                return Ok(cached_token.insert(token).authorization.clone());
            };
            wait_before_retry(&request, outcome.ok().map(|response| response.status), delay).await;
        }
    }
}

/// Shows the wait in `Run.waitingFor`.
async fn wait_before_retry(request: &Request, status: Option<StatusCode>, delay: Duration) {
    let host = request.url.host_str().unwrap_or_default();
    let outcome = status.map_or("did not answer".to_owned(), |status| format!("answered {status}"));
    let description = format!("the retry of a request to {host}, which {outcome}");
    let _wait = WaitRegistry::get_current().map(|registry| registry.register(description));
    sleep(delay).await;
}
