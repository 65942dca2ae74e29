//! Outgoing webhooks.

use async_graphql::{Context, Object};

use super::arguments::to_version;
use crate::auth::Scope;
use crate::data::Long;
use crate::definitions;
use crate::error::Result;
use crate::graphql::context::{ContextExt, Services};
use crate::webhook::{EventType, Webhook, WebhookFormat, WebhookInput};

struct WebhookNode(Webhook);

/// A URL that the server posts events to.
#[Object(name = "Webhook")]
impl WebhookNode {
    /// The name of the webhook. Unique, ignoring case.
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The version of the definition, which each change increments. Pass it as `expectedVersion`.
    fn version(&self) -> Long {
        Long(self.0.version)
    }

    /// The scheme, host and port of the URL. The rest of it is secret.
    fn origin(&self) -> &str {
        &self.0.origin
    }

    /// Whether a secret is stored, with which the requests are signed.
    fn has_secret(&self) -> bool {
        self.0.has_secret
    }

    /// The types of event that are sent.
    fn events(&self) -> &[EventType] {
        &self.0.settings.events
    }

    /// The names of the main transfers, groups, extracts and integration tables whose events are sent. Null for all.
    fn subjects(&self) -> Option<Vec<String>> {
        Some(self.0.settings.subjects.clone()).filter(|subjects| !subjects.is_empty())
    }

    /// The body of the requests.
    fn format(&self) -> WebhookFormat {
        self.0.settings.format
    }

    /// Why the stored definition cannot be parsed, or null if it can. A damaged webhook receives no events, and the
    /// fields that this message names return placeholders.
    fn definition_error(&self) -> Option<String> {
        self.0.require_intact().err().map(|error| error.to_string())
    }

    /// Why the last request failed. Null if it succeeded, or if there was none since the definition last changed.
    fn last_error(&self) -> Option<&str> {
        self.0.last_error.as_deref()
    }

    /// The number of events that the receiver has not accepted yet.
    async fn pending_count(&self, ctx: &Context<'_>) -> Result<Long> {
        ctx.services().webhooks.count_pending_events(&self.0).await.map(Long)
    }
}

#[derive(Default)]
pub struct WebhookQuery;

#[Object]
impl WebhookQuery {
    /// All webhooks, ordered by name. Requires the scope `admin`.
    async fn webhooks(&self, ctx: &Context<'_>) -> Result<Vec<WebhookNode>> {
        let Services { webhooks, catalog, .. } = ctx.require_scope(Scope::Admin)?;
        let all_webhooks = webhooks.list_webhooks(&mut catalog.get_connection().await?).await?;
        ctx.count_response_objects(all_webhooks.len())?;
        Ok(all_webhooks.into_iter().map(WebhookNode).collect())
    }
}

#[derive(Default)]
pub struct WebhookMutation;

#[Object]
impl WebhookMutation {
    /// Creates or replaces a webhook, without contacting its receiver. Pending events go to the new URL. Requires the
    /// scope `admin`.
    async fn save_webhook(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The complete definition.")] input: WebhookInput,
        #[graphql(desc = "The version that the webhook must have, or 0 if it must not exist. Null skips the check.")]
        expected_version: Option<Long>,
    ) -> Result<WebhookNode> {
        let registries = ctx.require_scope(Scope::Admin)?.as_registries();
        definitions::save_webhook(registries, ctx.caller(), input, to_version(expected_version)).await.map(WebhookNode)
    }

    /// Deletes a webhook with its pending events, and returns true. Requires the scope `admin`.
    async fn delete_webhook(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the webhook.")] name: String,
    ) -> Result<bool> {
        definitions::delete_webhook(ctx.require_scope(Scope::Admin)?.as_registries(), ctx.caller(), &name).await?;
        Ok(true)
    }

    /// Sends one event of the type `webhook.test`, and waits for the response. `lastError` of the result is null if
    /// the receiver accepted it. Requires the scope `admin`.
    async fn test_webhook(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the webhook.")] name: String,
    ) -> Result<WebhookNode> {
        ctx.require_scope(Scope::Admin)?.webhooks.test_webhook(&name).await.map(WebhookNode)
    }
}
