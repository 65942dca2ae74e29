//! Bounds the connections to one data store, without deadlock.
//!
//! A transfer holds its source's connection while it waits for its destination's. So it first reserves both with
//! `reserve_connections`, and a store grants no more reservations than it has connections for transactions. Any other
//! caller holds one connection at a time, and so always returns it. Metadata queries have connections of their own, so
//! that they and long transactions do not starve each other.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{ConnectionLimits, WaitRegistry};
use crate::error::{Error, Result};

/// How often a wait is checked, and so the delay before `Run.waitingFor` reports it.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Purpose {
    /// A short query on the database's own catalog.
    Metadata,
    Transaction,
}

struct Permits {
    semaphore: Arc<Semaphore>,
    grant_count: AtomicU64,
}

impl Permits {
    fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { semaphore: Arc::new(Semaphore::new(count)), grant_count: AtomicU64::new(0) })
    }
}

pub struct ConnectionLimiter {
    pub(super) limits: ConnectionLimits,
    store_name: OnceLock<String>,
    metadata: Arc<Permits>,
    transactions: Arc<Permits>,
    reservations: Arc<Permits>,
}

impl ConnectionLimiter {
    pub(super) fn new(limits: ConnectionLimits) -> Arc<Self> {
        // With one or two connections, a run may need all of them.
        let metadata_count = if limits.max_connections > 2 { (limits.max_connections / 5).max(1) } else { 0 };
        let transaction_count = limits.max_connections - metadata_count;
        let transactions = Permits::new(transaction_count);
        Arc::new(Self {
            limits,
            store_name: OnceLock::new(),
            metadata: if metadata_count > 0 { Permits::new(metadata_count) } else { transactions.clone() },
            transactions,
            reservations: Permits::new(transaction_count),
        })
    }

    /// The name is used in error messages. Only the first call has an effect.
    pub fn set_store_name(&self, name: &str) {
        self.store_name.get_or_init(|| name.to_owned());
    }

    pub(super) fn describe_store(&self) -> String {
        self.store_name.get().map_or("the database".into(), |name| format!("the data store \"{name}\""))
    }

    pub(super) fn add_store_name(&self, error: Error) -> Error {
        match self.store_name.get() {
            Some(name) => error.with_store_name(name),
            None => error,
        }
    }

    pub(super) async fn acquire(&self, purpose: Purpose) -> Result<OwnedSemaphorePermit> {
        let permits = match purpose {
            Purpose::Metadata => &self.metadata,
            Purpose::Transaction => &self.transactions,
        };
        self.wait_for_permits(permits, 1).await
    }

    /// Returns a transaction permit only if one is available at once.
    pub(super) fn try_acquire(&self) -> Option<OwnedSemaphorePermit> {
        self.transactions.semaphore.clone().try_acquire_owned().ok()
    }

    /// Waits in first-in, first-out order, and fails only if the queue does not advance within the timeout.
    async fn wait_for_permits(&self, permits: &Permits, count: u32) -> Result<OwnedSemaphorePermit> {
        let waits = WaitRegistry::get_current();
        // A run may queue behind other runs, but a client is waiting for a request.
        let max_wait = if waits.is_some() { self.limits.read_timeout } else { self.limits.lock_timeout };
        let mut acquire = pin!(permits.semaphore.clone().acquire_many_owned(count));
        let mut grant_count = permits.grant_count.load(Relaxed);
        let mut advanced_at = Instant::now();
        let mut wait_guard = None;
        loop {
            if let Ok(permit) = timeout(CHECK_INTERVAL, &mut acquire).await {
                permits.grant_count.fetch_add(1, Relaxed);
                return permit.map_err(Error::internal);
            }
            if let Some(waits) = &waits {
                wait_guard
                    .get_or_insert_with(|| waits.register(format!("a free connection to {}", self.describe_store())));
            }
            if grant_count != permits.grant_count.load(Relaxed) {
                grant_count = permits.grant_count.load(Relaxed);
                advanced_at = Instant::now();
            } else if advanced_at.elapsed() >= max_wait {
                return Err(self.add_store_name(Error::unavailable(format!(
                    "No connection became free within {} s. Try again later, or raise maxConnections from {}.",
                    max_wait.as_secs_f64(),
                    self.limits.max_connections
                ))));
            }
        }
    }
}

/// Reserves one connection for each entry of `limiters`, in which a limiter may occur twice.
pub(super) async fn reserve_in_order(mut limiters: Vec<&ConnectionLimiter>) -> Result<Vec<OwnedSemaphorePermit>> {
    // One order for all callers, so that transfers in opposite directions cannot deadlock.
    limiters.sort_by_key(|limiter| std::ptr::from_ref(*limiter));
    let mut reservations = Vec::new();
    for group in limiters.chunk_by(|left, right| std::ptr::eq(*left, *right)) {
        let limiter = group[0];
        if group.len() > limiter.limits.max_connections {
            return Err(Error::failed(format!(
                "The run reads and writes {}, which takes two connections. Raise its maxConnections to 2 or more.",
                limiter.describe_store()
            )));
        }
        reservations.push(limiter.wait_for_permits(&limiter.reservations, group.len() as u32).await?);
    }
    Ok(reservations)
}
