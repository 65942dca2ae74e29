//! Authenticated requests, and whether one that fails may have had an effect.

use bytes::Bytes;
use url::Url;

use super::settings::Settings;
use crate::connector::http_client::{
    ClientAuthentication, ClientSettings, Credentials, HttpClient, OAuth2Settings, Request, RequestError, RetryPolicy,
};
use crate::error::{Error, Result};

pub struct Session {
    base_url: Url,
    client: HttpClient,
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        let Settings { base_url, token_url, client_id, client_secret, read_timeout } = settings;
        let oauth2 = OAuth2Settings {
            token_url,
            client_id,
            client_secret,
            client_authentication: ClientAuthentication::Body,
            parameters: vec![("scope", format!("{}/.default", base_url.origin().ascii_serialization()))],
            hint: "Check tenantId, clientId and clientSecret.",
        };
        let client = HttpClient::new(ClientSettings {
            timeout_option: Some("readTimeoutSeconds"),
            credentials: Some(Credentials::from_oauth2(&base_url, oauth2)),
            retry: RetryPolicy::WhenThrottled,
            ..ClientSettings::new(read_timeout)
        });
        Self { base_url, client }
    }

    pub async fn sign_in(&self) -> Result<()> {
        self.client.sign_in().await
    }

    pub fn build_request(&self, path: &str, content_type: &'static str, body: Bytes) -> Result<Request> {
        Ok(Request::post(self.base_url.join(path).map_err(Error::internal)?, content_type, body))
    }

    /// Returns the body of a successful response. A request is repeated only after a 429, and once after a 401.
    pub async fn send(&self, request: &Request) -> Result<Bytes, RequestError> {
        let response = self.client.send(request).await?;
        let build_error = |hint: &str| response.to_error(format!("D365 answered {}.{hint}", response.status));
        let hint = match response.status.as_u16() {
            200..300 => return Ok(response.body.clone()),
            ..=399 | 408 | 500.. => return Err(RequestError::UnknownEffect(build_error(""))),
            401 | 403 => " Check that the client id is registered there, and on the job.",
            429 => " The request was throttled for too long. Try again later.",
            _ => " Check the recurring job's id, its entity and the company.",
        };
        Err(RequestError::NoEffect(build_error(hint)))
    }
}
