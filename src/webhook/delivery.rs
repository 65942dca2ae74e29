//! Sends the queued messages. Every worker node polls the catalog, and has a task for each webhook that is due, so a
//! slow receiver delays no other. A lease keeps a webhook to one request at a time across nodes, and one message for
//! each webhook is all that is in memory.

use std::time::Duration;

use foldhash::HashMap;
use tokio_util::task::AbortOnDropHandle;

use super::definition::Webhook;
use super::queue::{self, DeliveryState};
use super::registry::Webhooks;
use super::sender::SendFailure;
use crate::catalog::Tx;
use crate::data::DateTime;
use crate::error::Result;
use crate::limits::{WEBHOOK_RETRY_PERIOD, WEBHOOK_TIMEOUT};
use crate::run::{Dispatcher, Node};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// If a node dies during an attempt, another repeats the attempt after this time.
const LEASE_DURATION: Duration = WEBHOOK_TIMEOUT.saturating_add(Duration::from_secs(5));
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10 * 60);
/// A rejected message is demoted after this many attempts, so that it cannot block the queue until it expires.
const ATTEMPTS_PER_DEMOTION: i32 = 5;

/// Sends messages until `dispatcher` shuts down. Sends none on a node that executes no runs.
pub(crate) async fn start_delivery(webhooks: &Webhooks, dispatcher: &Dispatcher, node: &Node) -> Result<()> {
    if node.is_only_node {
        // Any lease belongs to a process that no longer exists.
        let mut tx = webhooks.catalog.begin_unsynced().await?;
        queue::make_all_webhooks_due(&mut tx).await?;
        tx.commit().await?;
    }
    dispatcher.spawn_worker_task(Box::pin(run_delivery_loop(webhooks.clone())));
    Ok(())
}

async fn run_delivery_loop(webhooks: Webhooks) {
    let mut tasks: HashMap<i64, AbortOnDropHandle<()>> = HashMap::default();
    loop {
        tasks.retain(|_, task| !task.is_finished());
        match list_due_webhook_ids(&webhooks).await {
            Ok(ids) => {
                for id in ids {
                    let spawn_task = || AbortOnDropHandle::new(tokio::spawn(drain_queue(webhooks.clone(), id)));
                    tasks.entry(id).or_insert_with(spawn_task);
                }
            }
            Err(error) => tracing::warn!(%error, "cannot list the webhooks that are due"),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn list_due_webhook_ids(webhooks: &Webhooks) -> Result<Vec<i64>> {
    queue::list_due_webhook_ids(&mut webhooks.catalog.get_connection().await?).await
}

async fn drain_queue(webhooks: Webhooks, webhook_id: i64) {
    loop {
        match deliver_next_message(&webhooks, webhook_id).await {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return tracing::warn!(%error, "cannot update the queue of a webhook"),
        }
    }
}

/// Returns whether a message was delivered. If one of its commits is lost, the message is only sent again.
async fn deliver_next_message(webhooks: &Webhooks, webhook_id: i64) -> Result<bool> {
    let mut tx = webhooks.catalog.begin_unsynced().await?;
    let leased_until = DateTime::now().to_naive() + LEASE_DURATION;
    let Some(webhook) = queue::acquire_lease(&mut tx, webhook_id, leased_until).await? else { return Ok(false) };
    let Some((row_id, message)) = queue::find_next_message(&mut tx, webhook_id).await? else { return Ok(false) };
    tx.commit().await?;

    let outcome = webhooks.sender.send_message(&webhook, &message).await;
    let is_delivered = outcome.is_ok();
    let outcome_label = if is_delivered { "delivered" } else { "failed" };
    metrics::counter!("ferryline_webhook_attempts_total", "outcome" => outcome_label).increment(1);

    let mut tx = webhooks.catalog.begin_unsynced().await?;
    // This locks the webhook's row before those of its messages, as deleting the webhook does.
    queue::release_lease(&mut tx, webhook_id, leased_until).await?;
    match outcome {
        Ok(()) => {
            queue::save_state(&mut tx, &webhook, &DeliveryState::after_success()).await?;
            queue::delete_message(&mut tx, row_id).await?;
        }
        Err(failure) => record_failure(&mut tx, &webhook, row_id, failure).await?,
    }
    tx.commit().await?;
    Ok(is_delivered)
}

/// A message's retry period starts at a failure, so one that has outlasted a long downtime of the server gets all of it.
async fn record_failure(tx: &mut Tx, webhook: &Webhook, row_id: i64, failure: SendFailure) -> Result<()> {
    tracing::warn!(webhook = webhook.name, error = failure.message, "cannot deliver an event");
    let now = DateTime::now().to_naive();
    let failure_count = webhook.failure_count.saturating_add(1);
    let next_attempt_at = now + compute_backoff(failure_count, failure.retry_after);
    let state = DeliveryState { last_error: Some(failure.message), failure_count, next_attempt_at };
    queue::save_state(tx, webhook, &state).await?;
    if failure.is_rejection && failure_count % ATTEMPTS_PER_DEMOTION == 0 {
        queue::demote_message(tx, row_id).await?;
    }
    queue::record_first_failure(tx, webhook.id, now).await?;
    let expired_count = queue::delete_messages_before(tx, webhook.id, now - WEBHOOK_RETRY_PERIOD).await?;
    if expired_count > 0 {
        tracing::error!(webhook = webhook.name, expired_count, "dropped events that could not be delivered for a day");
        metrics::counter!("ferryline_webhook_events_dropped_total").increment(expired_count as u64);
    }
    Ok(())
}

fn compute_backoff(failure_count: i32, retry_after: Option<Duration>) -> Duration {
    let factor = 2_u32.saturating_pow(failure_count.unsigned_abs().saturating_sub(1));
    let backoff = FIRST_BACKOFF.saturating_mul(factor).min(MAX_BACKOFF);
    backoff.max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_and_obeys_retry_after_up_to_their_limits() {
        assert_eq!([1, 2, 6, 7, i32::MAX].map(|count| compute_backoff(count, None).as_secs()), [1, 2, 32, 60, 60]);
        let retry_afters = [0, 90, u64::MAX].map(Duration::from_secs);
        assert_eq!(retry_afters.map(|delay| compute_backoff(2, Some(delay)).as_secs()), [2, 90, 600]);
    }
}
