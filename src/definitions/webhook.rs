//! Saves and deletes a single webhook.

use futures::future::BoxFuture;

use super::Registries;
use crate::auth::Caller;
use crate::error::Result;
use crate::webhook::{Webhook, WebhookInput};

pub(crate) fn save_webhook<'a>(
    registries: Registries<'a>,
    caller: &'a Caller,
    input: WebhookInput,
    expected_version: Option<i64>,
) -> BoxFuture<'a, Result<Webhook>> {
    Box::pin(async move {
        let mut tx = registries.catalog.begin().await?;
        let (webhook, _) = registries.webhooks.save_webhook(&mut tx, caller, input, expected_version).await?;
        tx.commit().await?;
        Ok(webhook)
    })
}

pub(crate) fn delete_webhook<'a>(
    registries: Registries<'a>,
    caller: &'a Caller,
    name: &'a str,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let mut tx = registries.catalog.begin().await?;
        registries.webhooks.delete_webhook(&mut tx, caller, name).await?;
        tx.commit().await
    })
}
