//! An async handle on a SQLite connection, whose statements run on blocking threads and can be interrupted.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::{JoinHandle, spawn_blocking};

use super::errors::map_driver_error;
use super::functions;
use super::pool::ConnectionPool;
use crate::connector::sql::Monitor;
use crate::connector::{ConnectionLimiter, Purpose};
use crate::error::{Error, Result};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The number of virtual machine instructions between two checks of `ControlFlags::is_interrupted`.
const INTERRUPT_CHECK_INTERVAL: i32 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessMode {
    Read,
    Write,
}

/// Read by SQLite's busy handler and progress handler.
#[derive(Default)]
struct ControlFlags {
    is_interrupted: AtomicBool,
    /// Turns the busy handler off. Between BEGIN and COMMIT, SQLite requests a lock only to spill its page cache. That
    /// is optional, and the reader that blocks it may be the one that produces the rows to write.
    fails_on_busy: AtomicBool,
}

struct SharedConnection {
    connection: Mutex<Option<Connection>>,
    pool: Option<Arc<ConnectionPool>>,
    _permit: OwnedSemaphorePermit,
}

impl SharedConnection {
    /// Rolls back an open transaction. A second caller blocks until the first has finished.
    fn release(&self) {
        let mut slot = self.connection.lock();
        if let Some(connection) = slot.take()
            && let Some(pool) = &self.pool
        {
            pool.return_connection(connection);
        }
    }
}

/// A connection inside a transaction. Dropping it interrupts the running statement, and then rolls back.
pub struct AsyncConnection {
    shared: Arc<SharedConnection>,
    flags: Arc<ControlFlags>,
    pub monitor: Monitor,
}

impl AsyncConnection {
    /// Opens the file, or reuses a connection of `pool`, and begins a transaction.
    pub async fn open(
        path: PathBuf,
        mode: AccessMode,
        pool: Option<Arc<ConnectionPool>>,
        limiter: &Arc<ConnectionLimiter>,
        purpose: Purpose,
    ) -> Result<Self> {
        let permit = limiter.acquire(purpose).await?;
        let shared = Arc::new(SharedConnection { connection: Mutex::default(), pool, _permit: permit });
        let flags = Arc::<ControlFlags>::default();
        let handle = Self { shared: shared.clone(), flags: flags.clone(), monitor: Monitor::new(limiter.clone()) };
        let lock_timeout = limiter.limits.lock_timeout;
        let task = spawn_blocking(move || {
            if mode == AccessMode::Write
                && let Some(directory) = path.parent()
            {
                std::fs::create_dir_all(directory).map_err(|error| {
                    Error::failed(format!("Cannot create the directory of the SQLite file: {error}."))
                })?;
            }
            let connection = begin_transaction(&path, mode, shared.pool.as_deref(), flags, lock_timeout)
                .map_err(map_driver_error)?;
            *shared.connection.lock() = Some(connection);
            Ok::<_, Error>(())
        });
        handle.monitor.watch_as("a lock on the file of", async { task.await? }).await?;
        Ok(handle)
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> JoinHandle<Result<T>> {
        let shared = self.shared.clone();
        spawn_blocking(move || match shared.connection.lock().as_ref() {
            // Some errors roll the transaction back, after which each statement would commit on its own.
            Some(connection) if !connection.is_autocommit() => operation(connection),
            _ => Err(Error::failed("SQLite has rolled the transaction back after an error.")),
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.join(self.spawn(operation)).await
    }

    /// Waits for the result of `spawn`, under the read timeout.
    pub async fn join<T>(&self, task: JoinHandle<Result<T>>) -> Result<T> {
        self.monitor.watch(async { task.await? }).await
    }

    pub async fn execute(&self, sql: String) -> Result<()> {
        self.run(move |connection| connection.execute_batch(&sql).map_err(map_driver_error)).await
    }

    pub async fn commit(self) -> Result<()> {
        self.flags.fails_on_busy.store(false, Relaxed);
        let result = self.execute("COMMIT".into()).await;
        self.close().await;
        result
    }

    pub async fn close(self) {
        self.flags.is_interrupted.store(true, Relaxed);
        let shared = self.shared.clone();
        self.monitor.wait_for_release(spawn_blocking(move || shared.release())).await;
    }
}

impl Drop for AsyncConnection {
    fn drop(&mut self) {
        self.flags.is_interrupted.store(true, Relaxed);
        let is_released = self.shared.connection.try_lock().is_some_and(|connection| connection.is_none());
        // A rollback can be slow, so it must not block the runtime.
        if !is_released && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let shared = self.shared.clone();
            runtime.spawn_blocking(move || shared.release());
        }
    }
}

fn open_file(path: &Path, mode: AccessMode) -> rusqlite::Result<Connection> {
    let mut open_flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    open_flags.set(OpenFlags::SQLITE_OPEN_CREATE, mode == AccessMode::Write);
    let mut connection = Connection::open_with_flags(path, open_flags)?;
    functions::register_functions(&mut connection)?;
    Ok(connection)
}

fn begin_transaction(
    path: &Path,
    mode: AccessMode,
    pool: Option<&ConnectionPool>,
    flags: Arc<ControlFlags>,
    lock_timeout: Duration,
) -> rusqlite::Result<Connection> {
    let mut connection = match pool.and_then(ConnectionPool::take_connection) {
        Some(connection) => connection,
        None => open_file(path, mode)?,
    };
    let wait_for_lock = create_busy_handler(flags.clone(), lock_timeout);
    connection.busy_handler(Some(wait_for_lock.clone()))?;
    let handler_flags = flags.clone();
    connection.progress_handler(INTERRUPT_CHECK_INTERVAL, Some(move || handler_flags.is_interrupted.load(Relaxed)))?;
    if pool.is_some() && mode == AccessMode::Write {
        enable_write_ahead_log(&connection, wait_for_lock)?;
    }
    connection.execute_batch(match mode {
        // The first read takes the snapshot.
        AccessMode::Read => "PRAGMA query_only = ON; BEGIN; PRAGMA schema_version",
        AccessMode::Write => "PRAGMA foreign_keys = ON; PRAGMA cache_size = -16000; BEGIN IMMEDIATE",
    })?;
    flags.fails_on_busy.store(true, Relaxed);
    Ok(connection)
}

/// The handler takes the number of previous attempts to get a lock. It sleeps and returns true to request another.
fn create_busy_handler(
    flags: Arc<ControlFlags>,
    lock_timeout: Duration,
) -> impl Fn(i32) -> bool + Clone + Send + 'static {
    let waiting_since = Arc::new(Mutex::new(Instant::now()));
    move |attempt_count| {
        if attempt_count == 0 {
            *waiting_since.lock() = Instant::now();
        }
        let should_retry = waiting_since.lock().elapsed() < lock_timeout
            && !flags.is_interrupted.load(Relaxed)
            && !flags.fails_on_busy.load(Relaxed);
        if should_retry {
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
        should_retry
    }
}

/// SQLite does not call the busy handler for the lock that changes the journal mode, so this calls it.
fn enable_write_ahead_log(connection: &Connection, wait_for_lock: impl Fn(i32) -> bool) -> rusqlite::Result<()> {
    let mut attempt_count = 0;
    loop {
        match connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 67108864") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && wait_for_lock(attempt_count) =>
            {
                attempt_count += 1;
            }
            result => return result,
        }
    }
}
