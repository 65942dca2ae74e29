//! The database driver for Graphile Worker. Its own listener cannot use the catalog's TLS settings, so this driver
//! supplies a connection pool, and wakes the worker with the notifications that the node already receives.
//!
//! One failed statement stops a Graphile worker permanently, so statements are retried here until they succeed.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Pool, Runtime};
use futures::future::BoxFuture;
use graphile_worker::{
    Database, DatabaseDriver, DbError, DbExecutor, DbParams, DbRow, DbTransaction, Notification, NotificationStream,
};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::catalog::build_session_setup;
use crate::connector::{Endpoint, postgres};
use crate::error::{Error, Result};
use crate::limits::CATALOG_TIMEOUT;

const POOL_SIZE: usize = 4;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A statement that has not succeeded after this long counts as stalled.
const STALL_THRESHOLD: Duration = Duration::from_secs(2);

/// Whether this node can take runs from the queue.
#[derive(Debug, Default)]
pub struct QueueHealth {
    /// Set while a Graphile worker is being created or replaced.
    pub(super) is_starting: AtomicBool,
    stalled_count: AtomicUsize,
}

impl QueueHealth {
    pub fn is_ready(&self) -> bool {
        !self.is_starting.load(Ordering::Relaxed) && self.stalled_count.load(Ordering::Relaxed) == 0
    }
}

/// Counts one statement as stalled until it is dropped.
struct StallGuard<'a>(&'a QueueHealth);

impl<'a> StallGuard<'a> {
    fn new(health: &'a QueueHealth) -> Self {
        health.stalled_count.fetch_add(1, Ordering::Relaxed);
        Self(health)
    }
}

impl Drop for StallGuard<'_> {
    fn drop(&mut self) {
        self.0.stalled_count.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Debug)]
pub(super) struct QueueDatabase {
    pool: Pool,
    inner: Database,
    run_queued: Arc<Notify>,
    health: Arc<QueueHealth>,
    shutdown: CancellationToken,
}

impl QueueDatabase {
    pub fn open(
        endpoint: &Endpoint,
        run_queued: Arc<Notify>,
        health: Arc<QueueHealth>,
        shutdown: CancellationToken,
    ) -> Result<Database> {
        let settings = postgres::Settings::new(endpoint)?;
        let set_up_session = Hook::async_fn(|client, _| {
            Box::pin(async move { client.batch_execute(&build_session_setup()).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(deadpool_postgres::Manager::new(settings.config, settings.tls))
            .max_size(POOL_SIZE)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(CATALOG_TIMEOUT))
            .post_create(set_up_session)
            .build()
            .map_err(Error::internal)?;
        Ok(Database::new(Self { inner: pool.clone().into(), pool, run_queued, health, shutdown }))
    }

    async fn with_timeout<T>(&self, statement: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
        let result = timeout(CATALOG_TIMEOUT, statement).await;
        result.unwrap_or_else(|_| {
            // The unresponsive connection is back in the pool by now, so all idle connections are dropped.
            self.pool.retain(|_, _| false);
            Err(DbError::new("the statement timed out"))
        })
    }

    async fn execute_with_retry<'a, T>(
        &self,
        statement: impl Fn() -> BoxFuture<'a, Result<T, DbError>>,
    ) -> Result<T, DbError> {
        // Graphile's migrations rely on errors to find out what exists.
        if self.health.is_starting.load(Ordering::Relaxed) {
            return self.with_timeout(statement()).await;
        }
        let mut attempts = std::pin::pin!(async {
            loop {
                match self.with_timeout(statement()).await {
                    Err(error) if !self.shutdown.is_cancelled() => {
                        tracing::warn!(%error, "a statement of the run queue failed; retrying");
                    }
                    result => return result,
                }
                sleep(RETRY_DELAY).await;
            }
        });
        if let Ok(result) = timeout(STALL_THRESHOLD, &mut attempts).await {
            return result;
        }
        let _stalled = StallGuard::new(&self.health);
        attempts.await
    }
}

impl DbExecutor for QueueDatabase {
    fn execute<'a>(&'a self, sql: &'a str, params: DbParams) -> BoxFuture<'a, Result<u64, DbError>> {
        Box::pin(self.execute_with_retry(move || self.inner.execute(sql, params.clone())))
    }

    fn fetch_all<'a>(&'a self, sql: &'a str, params: DbParams) -> BoxFuture<'a, Result<Vec<DbRow>, DbError>> {
        Box::pin(self.execute_with_retry(move || self.inner.fetch_all(sql, params.clone())))
    }
}

impl DatabaseDriver for QueueDatabase {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn begin(&self) -> BoxFuture<'_, Result<DbTransaction, DbError>> {
        // The sweep for dead nodes uses a transaction. After an outage it must wait until this node's heartbeat has
        // been written, or it would consider this node dead.
        if self.health.stalled_count.load(Ordering::Relaxed) > 0 {
            return Box::pin(async { Err(DbError::new("the run queue is stalled")) });
        }
        Box::pin(self.with_timeout(self.inner.begin()))
    }

    fn listen<'a>(&'a self, channel: &'a str) -> BoxFuture<'a, Result<Option<NotificationStream>, DbError>> {
        let notification = Notification { channel: channel.into(), payload: String::new() };
        let wakeups = futures::stream::unfold((self.run_queued.clone(), notification), async |state| {
            state.0.notified().await;
            Some((Ok(state.1.clone()), state))
        });
        Box::pin(async { Ok(Some(Box::pin(wakeups) as NotificationStream)) })
    }
}
