//! Writers of one table queue here before they take a connection, so that only the first of them holds one while it
//! waits for the table's lock. The queue is fair, unlike SQLite's busy handler.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout;

use crate::connector::WaitRegistry;
use crate::error::{Error, Result};
use crate::limits::{RUN_LOCK_TIMEOUT, TABLE_LOCK_TIMEOUT};

/// The progress of a run reports a wait that takes longer than this.
const WAIT_REPORT_DELAY: Duration = Duration::from_millis(250);

/// A mutex for each key that is in use.
#[derive(Default)]
pub(super) struct WriteQueues(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl WriteQueues {
    /// Waits until all earlier callers with this `key` have dropped their guards.
    pub async fn acquire(&self, key: &str) -> OwnedMutexGuard<()> {
        self.get_queue(key).lock_owned().await
    }

    fn get_queue(&self, key: &str) -> Arc<Mutex<()>> {
        let mut queues = self.0.lock();
        if let Some(queue) = queues.get(key).and_then(Weak::upgrade) {
            return queue;
        }
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::default();
        queues.insert(key.into(), Arc::downgrade(&queue));
        queue
    }
}

/// Fails with `Error::Unavailable` if `acquire` takes longer than `TABLE_LOCK_TIMEOUT`, or in a run `RUN_LOCK_TIMEOUT`.
/// `table_name` is for messages, and None for the lock of the whole database.
pub async fn with_lock_timeout<T>(table_name: Option<&str>, acquire: impl Future<Output = Result<T>>) -> Result<T> {
    let mut acquire = pin!(acquire);
    if let Ok(result) = timeout(WAIT_REPORT_DELAY, &mut acquire).await {
        return result;
    }
    let subject = table_name.map_or("the integration tables".into(), |name| format!("the table \"{name}\""));
    let wait_guard = WaitRegistry::get_current().map(|waits| waits.register(format!("the write lock of {subject}")));
    let lock_timeout = if wait_guard.is_some() { RUN_LOCK_TIMEOUT } else { TABLE_LOCK_TIMEOUT };
    timeout(lock_timeout - WAIT_REPORT_DELAY, acquire).await.map_err(|_| {
        Error::unavailable(format!(
            "Timed out after {} s waiting for the write lock of {subject}. A transfer, an upload or another node \
             holds it. Try again later.",
            lock_timeout.as_secs()
        ))
    })?
}
