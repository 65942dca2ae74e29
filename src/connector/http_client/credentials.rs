//! The credentials of a client, and the OAuth 2.0 client credentials grant.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::time::Instant;
use url::{Origin, Url, form_urlencoded};

use super::message::{Request, Response};
use crate::error::{Error, Result};

const MAX_TOKEN_LIFETIME_SECONDS: u64 = 86_400;
/// A token is renewed this long before it expires, or after half of its lifetime if that is later.
const TOKEN_MARGIN_SECONDS: u64 = 300;
/// The codes of RFC 6749 and RFC 8707. Any other text might repeat a secret.
const OAUTH_ERROR_CODES: [&str; 8] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "invalid_target",
    "unauthorized_client",
    "unsupported_grant_type",
    "access_denied",
];

/// Credentials, and the only origin that receives them.
pub struct Credentials {
    pub(super) origin: Origin,
    pub(super) scheme: Scheme,
}

pub(super) enum Scheme {
    Header(HeaderName, HeaderValue),
    OAuth2(Box<OAuth2Settings>),
}

impl Credentials {
    /// Fails if `value` contains a control character.
    pub fn from_header(url: &Url, name: HeaderName, value: &str) -> Result<Self> {
        Ok(Self { origin: url.origin(), scheme: Scheme::Header(name, to_secret_header(value)?) })
    }

    pub fn from_password(url: &Url, username: &str, password: &str) -> Result<Self> {
        Self::from_header(url, AUTHORIZATION, &format_basic_authorization(username, password))
    }

    pub fn from_oauth2(url: &Url, settings: OAuth2Settings) -> Self {
        Self { origin: url.origin(), scheme: Scheme::OAuth2(Box::new(settings)) }
    }
}

fn to_secret_header(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text)
        .map_err(|_| Error::failed("The token contains a control character, such as a line break."))?;
    value.set_sensitive(true);
    Ok(value)
}

fn format_basic_authorization(username: &str, password: &str) -> String {
    format!("Basic {}", BASE64.encode(format!("{username}:{password}")))
}

/// Where a token request carries the client's id and secret.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClientAuthentication {
    #[default]
    Body,
    Basic,
}

pub struct OAuth2Settings {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub client_authentication: ClientAuthentication,
    /// Further form fields, such as `scope`.
    pub parameters: Vec<(&'static str, String)>,
    /// Ends the message of a failed sign-in.
    pub hint: &'static str,
}

pub(super) struct AccessToken {
    pub authorization: HeaderValue,
    pub renew_at: Instant,
}

impl OAuth2Settings {
    pub(super) fn build_token_request(&self) -> Result<Request> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        for (name, value) in &self.parameters {
            form.append_pair(name, value);
        }
        if matches!(self.client_authentication, ClientAuthentication::Body) {
            form.append_pair("client_id", &self.client_id).append_pair("client_secret", &self.client_secret);
        }
        let mut request = Request::post(self.token_url.clone(), "application/x-www-form-urlencoded", form.finish());
        if matches!(self.client_authentication, ClientAuthentication::Basic) {
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            let authorization = format_basic_authorization(&encode(&self.client_id), &encode(&self.client_secret));
            request.headers.insert(AUTHORIZATION, to_secret_header(&authorization)?);
        }
        request.with_header("accept", "application/json")
    }

    /// A token without a lifetime is used until a server rejects it.
    pub(super) fn parse_token_response(&self, response: &Response) -> Result<AccessToken> {
        // A gateway's error page is not JSON, and is reported by its status.
        let body = serde_json::from_slice(&response.body).unwrap_or(Json::Null);
        let Some(token) = body["access_token"].as_str() else {
            let code = body["error"].as_str().filter(|code| OAUTH_ERROR_CODES.contains(code)).unwrap_or("no token");
            let host = self.token_url.host_str().unwrap_or_default();
            let message = format!("Signing in at {host} failed with {} ({code}). {}", response.status, self.hint);
            return Err(response.to_error(message));
        };
        let expires_in = &body["expires_in"];
        let lifetime = expires_in.as_u64().or_else(|| expires_in.as_str()?.parse().ok());
        let lifetime_seconds = lifetime.unwrap_or(u64::MAX).min(MAX_TOKEN_LIFETIME_SECONDS);
        let usable_seconds = lifetime_seconds.saturating_sub(TOKEN_MARGIN_SECONDS).max(lifetime_seconds / 2);
        Ok(AccessToken {
            authorization: to_secret_header(&format!("Bearer {token}"))?,
            renew_at: Instant::now() + Duration::from_secs(usable_seconds),
        })
    }
}
