//! Lists, saves, deletes and tests webhooks.

use futures::future::BoxFuture;
use serde_json::json;
use url::Url;

use super::definition::{self, WEBHOOK_KIND, Webhook, WebhookFormat, WebhookInput, WebhookRow, WebhookSettings};
use super::event::{Message, format_slack_name};
use super::queue::{self, DeliveryState};
use super::sender::Sender;
use super::signature::SigningKey;
use crate::auth::{Caller, Scope, SecretKey};
use crate::catalog::{Catalog, Conn, JsonColumn, Tx, check_version, retain_intact};
use crate::data::{AppliedDefinition, DefinitionKind};
use crate::error::{Error, Problems, Result};
use crate::limits::{MAX_WEBHOOK_SUBJECTS, MAX_WEBHOOK_URL_BYTES, MAX_WEBHOOKS};
use crate::revision::{self, Change, DefinitionState};

const TEST_EVENT_TYPE: &str = "webhook.test";

/// The definitions of all webhooks. Names match ignoring case. Cloning is cheap.
#[derive(Clone)]
pub struct Webhooks {
    pub(super) catalog: Catalog,
    pub(super) sender: Sender,
    secret_key: SecretKey,
}

/// The decrypted fields of a webhook. A field that was encrypted with another key is None.
#[derive(Default, PartialEq)]
struct Secrets {
    url: Option<String>,
    secret: Option<String>,
}

impl Webhooks {
    pub fn new(catalog: Catalog, secret_key: SecretKey) -> Self {
        Self { catalog, sender: Sender::new(secret_key.clone()), secret_key }
    }

    /// Returns all webhooks in name order, damaged ones included.
    pub async fn list_webhooks(&self, conn: &mut Conn) -> Result<Vec<Webhook>> {
        definition::list_webhooks(conn).await
    }

    /// Returns the definitions without URLs and secrets. A damaged one is skipped and reported in `warnings`.
    pub async fn export_webhooks(&self, conn: &mut Conn, warnings: &mut Vec<String>) -> Result<Vec<WebhookInput>> {
        let mut webhooks = definition::list_webhooks(conn).await?;
        retain_intact(&mut webhooks, warnings, Webhook::require_intact);
        Ok(webhooks.iter().map(Webhook::to_input).collect())
    }

    pub async fn count_pending_events(&self, webhook: &Webhook) -> Result<i64> {
        queue::count_messages(&mut self.catalog.get_connection().await?, webhook.id).await
    }

    /// Creates or replaces a webhook, without contacting its receiver. Queued events go to the new URL.
    pub async fn save_webhook(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        input: WebhookInput,
        expected_version: Option<i64>,
    ) -> Result<(Webhook, AppliedDefinition)> {
        caller.require_scope(Scope::Admin)?;
        revision::lock_definitions(tx).await?;
        let old = definition::find_webhook(tx, &input.name).await?;
        let old_version = old.as_ref().map_or(0, |old| old.version);
        check_version(WEBHOOK_KIND, &input.name, expected_version, old_version)?;
        if old.is_none() && definition::list_webhooks(tx).await?.len() >= MAX_WEBHOOKS {
            return Err(Error::LimitExceeded(format!("A server may have at most {MAX_WEBHOOKS} webhooks.")));
        }

        let old_secrets = old.as_ref().map(|old| self.decrypt_secrets(old)).unwrap_or_default();
        let secrets = Secrets {
            url: input.url.as_deref().or(old_secrets.url.as_deref()).map(|url| url.trim().into()),
            secret: input.secret.as_deref().or(old_secrets.secret.as_deref()).map(|secret| secret.trim().into()),
        };
        let row = self.build_row(input, &secrets, old_version + 1)?;
        let old_state = old.as_ref().map(|old| self.build_revision_state(old));
        if let Some(old) = old
            && old.require_intact().is_ok()
            && (&old.name, &old.settings.0, &old_secrets) == (&row.name, &row.settings.0, &secrets)
        {
            return Ok((old, AppliedDefinition::unchanged(DefinitionKind::Webhook, &row.name)));
        }
        let saved = definition::save_webhook(tx, &row).await?;
        let change = Change::new(DefinitionKind::Webhook, old_state, Some(self.build_revision_state(&saved)));
        let applied = revision::record_change(tx, &caller.subject, change).await?;
        Ok((saved, applied))
    }

    /// Also discards the webhook's queued events.
    pub async fn delete_webhook(&self, tx: &mut Tx, caller: &Caller, name: &str) -> Result<AppliedDefinition> {
        caller.require_scope(Scope::Admin)?;
        revision::lock_definitions(tx).await?;
        let webhook = definition::get_webhook(tx, name).await?;
        definition::delete_webhook(tx, webhook.id).await?;
        let change = Change::new(DefinitionKind::Webhook, Some(self.build_revision_state(&webhook)), None);
        revision::record_change(tx, &caller.subject, change).await
    }

    /// Sends one test event now, without retries. Returns the webhook with the outcome in `last_error`.
    pub fn test_webhook<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Webhook>> {
        Box::pin(async move {
            let webhook = definition::get_webhook(&mut self.catalog.get_connection().await?, name).await?;
            let slack_text = format!("Ferryline is testing the webhook {}.", format_slack_name(&webhook.name));
            let message = Message::new(TEST_EVENT_TYPE, &json!({ "webhook": webhook.name }), &slack_text);
            let last_error = self.sender.send_message(&webhook, &message).await.err().map(|failure| failure.message);
            // A test also ends the backoff, so that queued events follow a successful one at once.
            let state = DeliveryState { last_error, ..DeliveryState::after_success() };
            let mut tx = self.catalog.begin().await?;
            queue::save_state(&mut tx, &webhook, &state).await?;
            tx.commit().await?;
            Ok(Webhook { last_error: state.last_error, ..webhook })
        })
    }

    /// Fails with all problems of the definition. `secrets` replace those of `input`.
    fn build_row(&self, input: WebhookInput, secrets: &Secrets, version: i64) -> Result<WebhookRow> {
        let settings = WebhookSettings {
            events: input.events,
            subjects: input.subjects.unwrap_or_default(),
            format: input.format.unwrap_or_default(),
        };
        let mut problems = Problems::default();
        problems.validate_name("name", &input.name);
        validate_settings(&settings, &mut problems);
        match &secrets.secret {
            Some(secret) => {
                problems.collect_errors("secret", SigningKey::parse(secret))?;
            }
            None if settings.format == WebhookFormat::Standard => {
                problems.add("secret", "secret is required for the format STANDARD, and none is stored.");
            }
            None => {}
        }
        let url = problems.collect_errors("url", parse_url(secrets.url.as_deref()))?;
        problems.into_result()?;
        let (url, url_text) = url.zip(secrets.url.as_deref()).ok_or_else(|| Error::internal("a webhook has no URL"))?;
        Ok(WebhookRow {
            name: input.name,
            version,
            origin: url.origin().ascii_serialization(),
            settings: JsonColumn(settings),
            encrypted_url: self.secret_key.encrypt(url_text)?,
            encrypted_secret: secrets.secret.as_deref().map(|secret| self.secret_key.encrypt(secret)).transpose()?,
        })
    }

    fn decrypt_secrets(&self, webhook: &Webhook) -> Secrets {
        Secrets {
            url: self.secret_key.decrypt(&webhook.encrypted_url),
            secret: webhook.encrypted_secret.as_deref().and_then(|secret| self.secret_key.decrypt(secret)),
        }
    }

    fn build_revision_state(&self, webhook: &Webhook) -> DefinitionState {
        let Secrets { url, secret } = self.decrypt_secrets(webhook);
        let mut state = DefinitionState::new(&webhook.name, webhook.version, &webhook.to_input());
        for (field, value) in [("url", url), ("secret", secret)] {
            if let Some(value) = value {
                state = state.with_secret(field, &value);
            }
        }
        state.retain_if_intact(webhook.require_intact().is_ok())
    }
}

fn validate_settings(settings: &WebhookSettings, problems: &mut Problems) {
    let WebhookSettings { events, subjects, .. } = settings;
    if events.is_empty() {
        problems.add("events", "events must list at least one event type.");
    }
    if let Some(index) = (0..events.len()).find(|index| events[..*index].contains(&events[*index])) {
        problems.add(format!("events[{index}]"), format!("events lists {} twice.", events[index].get_name()));
    }
    if subjects.len() > MAX_WEBHOOK_SUBJECTS {
        let message = format!("subjects may list at most {MAX_WEBHOOK_SUBJECTS} names, not {}.", subjects.len());
        return problems.add("subjects", message);
    }
    for (index, subject) in subjects.iter().enumerate() {
        problems.validate_name(format!("subjects[{index}]"), subject);
    }
}

/// No error quotes `text`.
fn parse_url(text: Option<&str>) -> Result<Url> {
    let text = text.ok_or_else(|| Error::invalid_input("url is required, since none is stored for this webhook."))?;
    if text.len() > MAX_WEBHOOK_URL_BYTES {
        let message = format!("url may have at most {MAX_WEBHOOK_URL_BYTES} bytes, not {}.", text.len());
        return Err(Error::invalid_input(message));
    }
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(Error::invalid_input("url must start with https:// or http://.")),
        Err(error) => Err(Error::invalid_input(format!("url is not a valid URL: {error}."))),
    }
}
