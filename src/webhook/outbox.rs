//! Queues events in the transaction that causes them.
//!
//! An *alert* is an event about a condition that lasts, such as a failure. The catalog keeps the last alert of each
//! type and subject for each webhook, by which repeats are suppressed and a recovery is detected.

use diesel::prelude::*;

use super::definition::{self, Webhook};
use super::event::{Event, EventType, Message};
use super::queue;
use crate::catalog::schema::webhook_alerts;
use crate::catalog::{Tx, query};
use crate::data::{DateTime, compute_sha256_hex};
use crate::error::Result;
use crate::limits::WEBHOOK_REPEAT_INTERVAL;

pub(super) struct Alert {
    /// Identifies the subject among those of all kinds.
    pub subject_key: String,
    /// Equal for two alerts that report the same condition. Only its hash is stored.
    pub condition: String,
    /// Whether the event is omitted if the same condition was reported within `WEBHOOK_REPEAT_INTERVAL`.
    pub suppresses_repeats: bool,
}

pub(super) struct Outbox<'a> {
    tx: &'a mut Tx,
    webhooks: Vec<Webhook>,
}

impl<'a> Outbox<'a> {
    /// Returns None if there is no webhook.
    pub async fn open(tx: &'a mut Tx) -> Result<Option<Self>> {
        let mut webhooks = definition::list_webhooks(tx).await?;
        webhooks.retain(|webhook| webhook.require_intact().is_ok());
        Ok(if webhooks.is_empty() { None } else { Some(Self { tx, webhooks }) })
    }

    pub fn get_transaction(&mut self) -> &mut Tx {
        self.tx
    }

    pub async fn add_event(&mut self, event: &Event) -> Result<()> {
        for webhook in &self.webhooks {
            if webhook.matches_subject(&event.subject_names) {
                queue_if_subscribed(self.tx, webhook, event).await?;
            }
        }
        Ok(())
    }

    /// Stores the alert also for webhooks that do not subscribe to `event`, since they may subscribe to the recovery.
    pub async fn raise_alert(&mut self, event: &Event, alert: &Alert) -> Result<()> {
        let type_name = event.event_type.get_name();
        let fingerprint = compute_sha256_hex(alert.condition.as_bytes());
        let mut informed_ids = Vec::new();
        if alert.suppresses_repeats {
            informed_ids = list_informed_webhook_ids(self.tx, &alert.subject_key, type_name, &fingerprint).await?;
        }
        for webhook in &self.webhooks {
            if webhook.matches_subject(&event.subject_names) && !informed_ids.contains(&webhook.id) {
                save_alert(self.tx, webhook.id, &alert.subject_key, type_name, &fingerprint).await?;
                queue_if_subscribed(self.tx, webhook, event).await?;
            }
        }
        Ok(())
    }

    /// Deletes the subject's alerts, and queues `recovery` for each webhook that had the alert of a failure.
    pub async fn clear_alerts(&mut self, subject_key: &str, recovery: &Event) -> Result<()> {
        let delete = diesel::delete(webhook_alerts::table.filter(webhook_alerts::subject_key.eq(subject_key)));
        let columns = (webhook_alerts::webhook_id, webhook_alerts::event_type);
        let cleared = query!(self.tx, delete.returning(columns) => load::<(i64, String)>)?;
        let failure_type = EventType::RunFailed.get_name();
        for webhook in &self.webhooks {
            if cleared.iter().any(|(id, type_name)| *id == webhook.id && type_name == failure_type) {
                queue_if_subscribed(self.tx, webhook, recovery).await?;
            }
        }
        Ok(())
    }
}

/// Each webhook gets a message id of its own, since a receiver behind two webhooks would discard the second message.
async fn queue_if_subscribed(tx: &mut Tx, webhook: &Webhook, event: &Event) -> Result<()> {
    if !webhook.is_subscribed_to(event.event_type) {
        return Ok(());
    }
    let message = Message::new(event.event_type.get_name(), &event.data, &event.slack_text);
    queue::insert_message(tx, webhook.id, &message).await
}

/// Returns the webhooks whose last alert of the subject and type has `fingerprint`, and is recent.
async fn list_informed_webhook_ids(
    tx: &mut Tx,
    subject_key: &str,
    type_name: &str,
    fingerprint: &str,
) -> Result<Vec<i64>> {
    let alerts = webhook_alerts::table
        .filter(webhook_alerts::subject_key.eq(subject_key))
        .filter(webhook_alerts::event_type.eq(type_name))
        .filter(webhook_alerts::fingerprint.eq(fingerprint))
        .filter(webhook_alerts::raised_at.gt(DateTime::now().to_naive() - WEBHOOK_REPEAT_INTERVAL));
    Ok(query!(tx, alerts.select(webhook_alerts::webhook_id) => load::<i64>)?)
}

async fn save_alert(tx: &mut Tx, webhook_id: i64, subject_key: &str, type_name: &str, fingerprint: &str) -> Result<()> {
    let key = (
        webhook_alerts::subject_key.eq(subject_key),
        webhook_alerts::event_type.eq(type_name),
        webhook_alerts::webhook_id.eq(webhook_id),
    );
    let key_columns = (webhook_alerts::subject_key, webhook_alerts::event_type, webhook_alerts::webhook_id);
    let state = (webhook_alerts::fingerprint.eq(fingerprint), webhook_alerts::raised_at.eq(DateTime::now().to_naive()));
    let insert = diesel::insert_into(webhook_alerts::table).values((key, state));
    query!(tx, insert.on_conflict(key_columns).do_update().set(state) => execute)?;
    Ok(())
}
