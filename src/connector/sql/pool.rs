//! A pool of connections to a database server. A connection is opened only by a permit holder who finds no idle one, so
//! the `ConnectionLimiter` bounds idle and active connections together.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::monitor::{Monitor, RELEASE_TIMEOUT};
use crate::connector::{ConnectionLimiter, ConnectionLimits, Purpose};
use crate::error::{Error, Result};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE_CONNECTIONS: usize = 8;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an idle connection may take to begin a transaction before it is discarded.
const REUSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The operations that the pool needs from a database's client library.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    type Connection: Send + 'static;
    /// The database's name, for error messages.
    const NAME: &'static str;

    async fn connect(&self) -> Result<Self::Connection>;

    /// Executes `sql`, which begins a transaction, and applies the settings that last for one transaction.
    async fn begin(connection: &mut Self::Connection, sql: &str) -> Result<()> {
        Self::execute(connection, sql).await
    }

    async fn execute(connection: &mut Self::Connection, sql: &str) -> Result<()>;

    /// Cancels the running statement, and returns once the transaction has ended.
    async fn abort(&self, connection: Self::Connection);
}

pub struct Pool<D: Driver> {
    driver: D,
    pub limiter: Arc<ConnectionLimiter>,
    /// Each with the time at which it became idle.
    idle_connections: Mutex<Vec<(D::Connection, Instant)>>,
    /// The time and the error of the last connection attempt that found the server unavailable.
    last_outage: Mutex<Option<(Instant, Error)>>,
}

impl<D: Driver> Pool<D> {
    pub fn new(driver: D, limits: ConnectionLimits) -> Arc<Self> {
        let limiter = ConnectionLimiter::new(limits);
        Arc::new(Self { driver, limiter, idle_connections: Mutex::default(), last_outage: Mutex::default() })
    }

    /// Executes `begin_sql`, which also tests whether an idle connection is alive, and so must not wait for a lock.
    pub async fn begin(self: &Arc<Self>, purpose: Purpose, begin_sql: &str) -> Result<Lease<D>> {
        let queued_at = Instant::now();
        let permit = self.limiter.acquire(purpose).await?;
        // Without this, each queued caller would wait for a connection timeout of its own.
        let outage = self.last_outage.lock().clone().filter(|(failed_at, _)| *failed_at > queued_at);
        match outage {
            Some((_, error)) => Err(self.limiter.add_store_name(error)),
            None => self.begin_with_permit(permit, begin_sql).await,
        }
    }

    /// None unless a permit is available at once and the connection works.
    pub async fn try_begin(self: &Arc<Self>, begin_sql: &str) -> Option<Lease<D>> {
        self.begin_with_permit(self.limiter.try_acquire()?, begin_sql).await.ok()
    }

    async fn begin_with_permit(self: &Arc<Self>, permit: OwnedSemaphorePermit, begin_sql: &str) -> Result<Lease<D>> {
        let monitor = Monitor::new(self.limiter.clone());
        let connection = monitor.watch_as("a connection to", Box::pin(self.reuse_or_connect(begin_sql))).await?;
        Ok(Lease {
            pool: self.clone(),
            connection: Some((connection, permit)),
            monitor,
            is_busy: false,
            is_reusable: true,
            rollback_sql: "ROLLBACK".into(),
        })
    }

    async fn reuse_or_connect(&self, begin_sql: &str) -> Result<D::Connection> {
        let idle_connection = self.idle_connections.lock().pop();
        if let Some((mut connection, _)) = idle_connection {
            if let Ok(Ok(())) = timeout(REUSE_TIMEOUT, D::begin(&mut connection, begin_sql)).await {
                return Ok(connection);
            }
            self.idle_connections.lock().clear();
        }
        let connect = async {
            let mut connection = self.driver.connect().await?;
            D::begin(&mut connection, begin_sql).await.map(|()| connection)
        };
        let result = timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| {
            Err(Error::unavailable(format!(
                "{} did not answer within {} s. Check the host and the port.",
                D::NAME,
                CONNECT_TIMEOUT.as_secs()
            )))
        });
        if let Err(error @ Error::Unavailable(_)) = &result {
            *self.last_outage.lock() = Some((Instant::now(), error.clone()));
        }
        result
    }

    fn return_connection(self: &Arc<Self>, connection: D::Connection) {
        let mut idle_connections = self.idle_connections.lock();
        if idle_connections.len() >= MAX_IDLE_CONNECTIONS {
            return;
        }
        idle_connections.push((connection, Instant::now()));
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(IDLE_TIMEOUT).await;
            if let Some(pool) = pool.upgrade() {
                pool.idle_connections.lock().retain(|(_, idle_since)| idle_since.elapsed() < IDLE_TIMEOUT);
            }
        });
    }
}

/// A pooled connection inside a transaction. Dropping it cancels and rolls back in the background.
pub struct Lease<D: Driver> {
    pool: Arc<Pool<D>>,
    connection: Option<(D::Connection, OwnedSemaphorePermit)>,
    pub monitor: Monitor,
    /// A statement may be running, so the connection must be aborted instead of rolled back.
    is_busy: bool,
    /// False if the session may have state that outlasts the transaction, as after a user's procedure.
    pub is_reusable: bool,
    pub rollback_sql: String,
}

impl<D: Driver> Lease<D> {
    pub fn get_limits(&self) -> ConnectionLimits {
        self.pool.limiter.limits
    }

    /// Returns the connection, and marks it as busy until `end_operation`. Every wait on it must go through `monitor`,
    /// so use `run` for anything but a stream.
    pub fn begin_operation(&mut self) -> Result<&mut D::Connection> {
        self.is_busy = true;
        let connection = self.connection.as_mut().map(|(connection, _)| connection);
        connection.ok_or_else(|| Error::internal("a connection was used after its transaction had ended"))
    }

    /// Returns `result` unchanged. After an error, the connection stays marked as busy.
    pub fn end_operation<T>(&mut self, result: Result<T>) -> Result<T> {
        self.is_busy = result.is_err();
        result
    }

    /// Runs `operation` under the read timeout.
    pub async fn run<T>(&mut self, operation: impl AsyncFnOnce(&mut D::Connection) -> Result<T>) -> Result<T> {
        let monitor = self.monitor.clone();
        let result = monitor.watch(operation(self.begin_operation()?)).await;
        self.end_operation(result)
    }

    /// Like `run`. `wait_description` is that of `Monitor::watch_as`.
    pub async fn run_as<T>(
        &mut self,
        wait_description: &str,
        operation: impl AsyncFnOnce(&mut D::Connection) -> Result<T>,
    ) -> Result<T> {
        let monitor = self.monitor.clone();
        let result = monitor.watch_as(wait_description, operation(self.begin_operation()?)).await;
        self.end_operation(result)
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        let monitor = self.monitor.clone();
        let result = monitor.watch(D::execute(self.begin_operation()?, sql)).await;
        self.end_operation(result)
    }

    pub async fn commit(mut self, commit_sql: &str) -> Result<()> {
        if let Err(error) = self.execute(commit_sql).await {
            self.close().await;
            return Err(error);
        }
        if let Some((connection, _permit)) = self.connection.take().filter(|_| self.is_reusable) {
            self.pool.return_connection(connection);
        }
        Ok(())
    }

    /// `end_operation`, then `close`.
    pub async fn close_with<T>(mut self, result: Result<T>) -> Result<T> {
        let result = self.end_operation(result);
        self.close().await;
        result
    }

    pub async fn close(mut self) {
        // A task finishes the release even if the caller stops waiting.
        let release = tokio::spawn(self.release());
        self.monitor.wait_for_release(release).await;
    }

    fn release(&mut self) -> impl Future<Output = ()> + use<D> {
        let pool = self.pool.clone();
        let connection = self.connection.take();
        let rollback_sql = std::mem::take(&mut self.rollback_sql);
        let Self { is_busy, is_reusable, .. } = *self;
        let release = async move {
            let Some((mut connection, _permit)) = connection else { return };
            if is_busy || D::execute(&mut connection, &rollback_sql).await.is_err() {
                pool.driver.abort(connection).await;
            } else if is_reusable {
                pool.return_connection(connection);
            }
        };
        async move { _ = timeout(RELEASE_TIMEOUT, release).await }
    }
}

impl<D: Driver> Drop for Lease<D> {
    fn drop(&mut self) {
        if self.connection.is_some()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(self.release());
        }
    }
}
