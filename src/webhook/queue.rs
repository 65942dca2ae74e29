//! Catalog queries for each webhook's queue of messages, and for its delivery state.

use chrono::NaiveDateTime;
use diesel::dsl::{exists, sql};
use diesel::prelude::*;
use diesel::sql_types::Bool;

use super::definition::Webhook;
use super::event::Message;
use crate::catalog::schema::{webhook_messages, webhooks};
use crate::catalog::{Conn, Tx, query};
use crate::data::DateTime;
use crate::error::Result;

/// A new message at the head of the queue does not wait for the backoff of the demoted messages behind it.
const HAS_NEW_FIRST_MESSAGE: &str = "(SELECT first_failed_at IS NULL FROM webhook_messages
    WHERE webhook_id = webhooks.id ORDER BY demotion_count, webhook_messages.id LIMIT 1)";

pub(super) async fn insert_message(tx: &mut Tx, webhook_id: i64, message: &Message) -> Result<()> {
    let row = (message, webhook_messages::webhook_id.eq(webhook_id), webhook_messages::demotion_count.eq(0));
    query!(tx, diesel::insert_into(webhook_messages::table).values(row) => execute)?;
    Ok(())
}

pub(super) async fn count_messages(conn: &mut Conn, webhook_id: i64) -> Result<i64> {
    Ok(query!(conn, webhook_messages::table.filter(webhook_messages::webhook_id.eq(webhook_id)) => count)?)
}

/// Returns the row id and the content of the first message in the queue.
pub(super) async fn find_next_message(conn: &mut Conn, webhook_id: i64) -> Result<Option<(i64, Message)>> {
    let queue = webhook_messages::table
        .filter(webhook_messages::webhook_id.eq(webhook_id))
        .order((webhook_messages::demotion_count, webhook_messages::id));
    Ok(query!(conn, queue.select((webhook_messages::id, Message::as_select())) => first::<(i64, Message)>)
        .optional()?)
}

/// Moves a message behind those that have been demoted less often.
pub(super) async fn demote_message(tx: &mut Tx, row_id: i64) -> Result<()> {
    let increment = webhook_messages::demotion_count.eq(webhook_messages::demotion_count + 1);
    query!(tx, diesel::update(webhook_messages::table.find(row_id)).set(increment) => execute)?;
    Ok(())
}

pub(super) async fn delete_message(tx: &mut Tx, row_id: i64) -> Result<()> {
    query!(tx, diesel::delete(webhook_messages::table.find(row_id)) => execute)?;
    Ok(())
}

/// Starts the retry period of the webhook's messages that have not met a failure yet.
pub(super) async fn record_first_failure(tx: &mut Tx, webhook_id: i64, now: NaiveDateTime) -> Result<()> {
    let new_messages = webhook_messages::table
        .filter(webhook_messages::webhook_id.eq(webhook_id))
        .filter(webhook_messages::first_failed_at.is_null());
    query!(tx, diesel::update(new_messages).set(webhook_messages::first_failed_at.eq(now)) => execute)?;
    Ok(())
}

/// Deletes the messages whose first failure was before `cutoff`, and returns their number.
pub(super) async fn delete_messages_before(tx: &mut Tx, webhook_id: i64, cutoff: NaiveDateTime) -> Result<usize> {
    let expired = webhook_messages::table
        .filter(webhook_messages::webhook_id.eq(webhook_id))
        .filter(webhook_messages::first_failed_at.lt(cutoff));
    Ok(query!(tx, diesel::delete(expired) => execute)?)
}

/// Returns the ids of the webhooks that have a message, and neither a lease nor a backoff.
pub(super) async fn list_due_webhook_ids(conn: &mut Conn) -> Result<Vec<i64>> {
    let now = DateTime::now().to_naive();
    let due = webhooks::table
        .filter(webhooks::next_attempt_at.le(now).or(sql::<Bool>(HAS_NEW_FIRST_MESSAGE)))
        .filter(webhooks::leased_until.le(now))
        .filter(exists(webhook_messages::table.filter(webhook_messages::webhook_id.eq(webhooks::id))));
    Ok(query!(conn, due.select(webhooks::id) => load::<i64>)?)
}

/// Returns None if the webhook has been deleted, is leased, or is in its backoff.
pub(super) async fn acquire_lease(tx: &mut Tx, webhook_id: i64, until: NaiveDateTime) -> Result<Option<Webhook>> {
    let now = DateTime::now().to_naive();
    let due = webhooks::table
        .filter(webhooks::id.eq(webhook_id))
        .filter(webhooks::next_attempt_at.le(now).or(sql::<Bool>(HAS_NEW_FIRST_MESSAGE)))
        .filter(webhooks::leased_until.le(now));
    if query!(tx, diesel::update(due).set(webhooks::leased_until.eq(until)) => execute)? == 0 {
        return Ok(None);
    }
    Ok(Some(query!(tx, webhooks::table.find(webhook_id).select(Webhook::as_select()) => get_result::<Webhook>)?))
}

/// Does nothing if the lease that was acquired with `until` has expired and another node holds a new one.
pub(super) async fn release_lease(tx: &mut Tx, webhook_id: i64, until: NaiveDateTime) -> Result<()> {
    let leased = webhooks::table.filter(webhooks::id.eq(webhook_id)).filter(webhooks::leased_until.eq(until));
    query!(tx, diesel::update(leased).set(webhooks::leased_until.eq(DateTime::now().to_naive())) => execute)?;
    Ok(())
}

/// Ends all leases and backoffs.
pub(super) async fn make_all_webhooks_due(tx: &mut Tx) -> Result<()> {
    let now = DateTime::now().to_naive();
    let changes = (webhooks::leased_until.eq(now), webhooks::next_attempt_at.eq(now));
    query!(tx, diesel::update(webhooks::table).set(changes) => execute)?;
    Ok(())
}

/// The state of a webhook after an attempt.
#[derive(AsChangeset)]
#[diesel(table_name = webhooks, treat_none_as_null = true)]
pub(super) struct DeliveryState {
    pub last_error: Option<String>,
    pub failure_count: i32,
    pub next_attempt_at: NaiveDateTime,
}

impl DeliveryState {
    pub fn after_success() -> Self {
        Self { last_error: None, failure_count: 0, next_attempt_at: DateTime::now().to_naive() }
    }
}

/// Does nothing if the definition has changed since `webhook` was read, since the attempt then says nothing about it.
pub(super) async fn save_state(tx: &mut Tx, webhook: &Webhook, state: &DeliveryState) -> Result<()> {
    let unchanged = webhooks::table.filter(webhooks::id.eq(webhook.id)).filter(webhooks::version.eq(webhook.version));
    query!(tx, diesel::update(unchanged).set(state) => execute)?;
    Ok(())
}
