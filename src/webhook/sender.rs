//! Sends one message to a receiver.

use std::time::Duration;

use serde_json::json;
use url::Url;

use super::definition::{Webhook, WebhookFormat};
use super::event::Message;
use super::signature::SigningKey;
use crate::auth::SecretKey;
use crate::connector::http_client::{ClientSettings, HttpClient, Request, StatusCode};
use crate::data::DateTime;
use crate::error::{Error, Result};
use crate::limits::WEBHOOK_TIMEOUT;

/// The statuses by which a receiver or its proxy says that it accepts no request now, whatever its content.
const OUTAGE_STATUSES: [StatusCode; 4] = [
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

/// An attempt that the receiver did not accept.
pub(super) struct SendFailure {
    /// Contains neither the URL's path nor any text of the response, which may repeat it.
    pub message: String,
    /// Whether the content of the message may be the cause.
    pub is_rejection: bool,
    pub retry_after: Option<Duration>,
}

impl From<Error> for SendFailure {
    fn from(error: Error) -> Self {
        Self { message: error.to_client_message(), is_rejection: false, retry_after: None }
    }
}

#[derive(Clone)]
pub(super) struct Sender {
    client: HttpClient,
    secret_key: SecretKey,
}

impl Sender {
    pub fn new(secret_key: SecretKey) -> Self {
        let settings = ClientSettings { max_response_bytes: 0, ..ClientSettings::new(WEBHOOK_TIMEOUT) };
        Self { client: HttpClient::new(settings), secret_key }
    }

    /// Makes one attempt, which takes at most `WEBHOOK_TIMEOUT`.
    pub async fn send_message(&self, webhook: &Webhook, message: &Message) -> Result<(), SendFailure> {
        let request = self.build_request(webhook, message)?;
        let response = self.client.send(&request).await.map_err(Error::from)?;
        let status = response.status;
        if status.is_success() {
            return Ok(());
        }
        let hint = if status.is_redirection() { " Redirects are not followed: save the final url." } else { "" };
        Err(SendFailure {
            message: format!("The receiver at {} responded with HTTP {}.{hint}", webhook.origin, status.as_u16()),
            is_rejection: !OUTAGE_STATUSES.contains(&status),
            retry_after: response.get_retry_after(),
        })
    }

    fn build_request(&self, webhook: &Webhook, message: &Message) -> Result<Request> {
        webhook.require_intact()?;
        let url = Url::parse(&self.decrypt(&webhook.encrypted_url)?).map_err(Error::internal)?;
        let body = match webhook.settings.format {
            WebhookFormat::Standard => message.body.clone(),
            WebhookFormat::Slack => json!({ "text": message.slack_text }).to_string(),
        };
        // Receivers reject old timestamps, so each attempt is signed anew.
        let timestamp_seconds = DateTime::now().0.timestamp();
        let request = Request::post(url, "application/json", body.clone())
            .with_header("webhook-id", &message.message_id)?
            .with_header("webhook-timestamp", &timestamp_seconds.to_string())?;
        let Some(encrypted_secret) = &webhook.encrypted_secret else { return Ok(request) };
        let key = SigningKey::parse(&self.decrypt(encrypted_secret)?)?;
        request.with_header("webhook-signature", &key.sign(&message.message_id, timestamp_seconds, &body))
    }

    fn decrypt(&self, encrypted: &str) -> Result<String> {
        self.secret_key.decrypt(encrypted).ok_or_else(|| {
            Error::failed(
                "The webhook's url and secret were encrypted with another key. Restore that key, or save both again.",
            )
        })
    }
}
