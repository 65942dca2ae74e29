//! Publishes the changes of runs: within this process through a broadcast channel, and to other nodes through
//! PostgreSQL's `NOTIFY`.

use std::sync::Arc;

use chrono::{NaiveDateTime, TimeDelta};
use diesel::sql_types::Text;
use diesel_async::RunQueryDsl;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::model::Run;
use crate::catalog::{Backend, Tx, with_timeout};
use crate::data::DateTime;
use crate::error::Result;

/// The payload of a notification is `NODE_ID RUN_ID`.
pub(super) const NOTIFY_CHANNEL: &str = "ferryline_runs";
const EVENT_BUFFER_SIZE: usize = 1024;
/// Covers the time between reading the clock and committing, and the clock skew between nodes.
pub(super) const CLOCK_TOLERANCE: TimeDelta = TimeDelta::seconds(15);

#[diesel::declare_sql_function]
extern "SQL" {
    fn pg_notify(channel: Text, payload: Text);
}

#[derive(Clone)]
pub(super) enum Event {
    Changed(Arc<Run>),
    /// Notifications from other nodes since `EventBus::relayed_until` may have been lost.
    Missed,
}

#[derive(Clone)]
pub(super) struct EventBus {
    sender: broadcast::Sender<Event>,
    /// A random id by which this process recognizes its own notifications.
    node_id: Arc<str>,
    /// Each change on another node before this time has been sent, or is covered by an `Event::Missed`.
    /// None on SQLite.
    relayed_until: Arc<Mutex<Option<NaiveDateTime>>>,
}

impl Default for EventBus {
    fn default() -> Self {
        Self {
            sender: broadcast::Sender::new(EVENT_BUFFER_SIZE),
            node_id: uuid::Uuid::new_v4().simple().to_string().into(),
            relayed_until: Arc::default(),
        }
    }
}

impl EventBus {
    /// Publishes the state `run` to all nodes when `tx` commits.
    pub async fn publish_state(&self, tx: &mut Tx, run: Run) -> Result<Arc<Run>> {
        if let Backend::Postgres(conn) = tx.backend() {
            let notify = diesel::select(pg_notify(NOTIFY_CHANNEL, format!("{} {}", self.node_id, run.id)));
            with_timeout(notify.execute(conn)).await?;
        }
        let run = Arc::new(run);
        let bus = self.clone();
        let event = Event::Changed(run.clone());
        tx.after_commit(move || bus.send(event));
        Ok(run)
    }

    /// Returns the run id in the payload of a notification, unless this process sent it.
    pub fn parse_remote_notification(&self, payload: &str) -> Option<i64> {
        let (node_id, run_id) = payload.split_once(' ')?;
        run_id.parse().ok().filter(|_| node_id != &*self.node_id)
    }

    /// Sends `event` to the subscribers in this process.
    pub fn send(&self, event: Event) {
        // The send fails only if there are no subscribers.
        let _ = self.sender.send(event);
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.sender.subscribe()
    }

    pub fn set_relayed_until(&self, time: NaiveDateTime) {
        *self.relayed_until.lock() = Some(time);
    }

    /// Returns a time such that the event of every run that finished earlier has been sent.
    pub fn get_watermark(&self) -> NaiveDateTime {
        self.relayed_until.lock().unwrap_or_else(|| DateTime::now().to_naive()) - CLOCK_TOLERANCE
    }
}
