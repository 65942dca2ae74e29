//! Catalog transactions.

use std::ops::{Deref, DerefMut};

use diesel::sql_types::{BigInt, Text};
use diesel_async::RunQueryDsl;
use futures::future::BoxFuture;
use tokio::sync::OwnedMutexGuard;

use super::outage::report_outage;
use super::{Backend, Catalog, CatalogLocation, Conn, with_timeout};
use crate::error::Result;
use crate::limits::CATALOG_TIMEOUT;

// Diesel keeps a typed statement prepared, and prepares raw SQL anew each time.
#[diesel::declare_sql_function]
extern "SQL" {
    fn hashtextextended(text: Text, seed: BigInt) -> BigInt;
    fn pg_advisory_xact_lock(key: BigInt);
}

/// A write transaction, which rolls back unless it is committed. Keep it short, and do no other I/O
/// in it: on SQLite it is the only writer, and PostgreSQL ends one that is idle for ten seconds.
pub struct Tx {
    open: Option<(Conn, Option<OwnedMutexGuard<()>>)>,
    after_commit: Vec<Box<dyn FnOnce() + Send + Sync>>,
}

impl Catalog {
    pub fn begin(&self) -> BoxFuture<'_, Result<Tx>> {
        Box::pin(self.begin_write("FULL"))
    }

    /// For writes that may be lost on a power failure, though not on a crash of the process. SQLite then does not wait for
    /// the disk. PostgreSQL still does, since nodes that have seen the change would outlive its loss.
    pub fn begin_unsynced(&self) -> BoxFuture<'_, Result<Tx>> {
        Box::pin(self.begin_write("NORMAL"))
    }

    async fn begin_write(&self, synchronous: &str) -> Result<Tx> {
        if let CatalogLocation::Postgres(_) = self.location() {
            return self.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED", None).await;
        }
        let write_lock = tokio::time::timeout(CATALOG_TIMEOUT, self.0.sqlite_write_lock.clone().lock_owned()).await;
        let write_lock = write_lock.map_err(|_| report_outage("timed out waiting for SQLite's write lock"))?;
        // A deferred transaction that reads and then writes fails at once if another has written meanwhile.
        self.begin_with(&format!("PRAGMA synchronous = {synchronous}; BEGIN IMMEDIATE"), Some(write_lock)).await
    }

    /// A transaction for several reads that must agree with each other.
    pub fn begin_snapshot(&self) -> BoxFuture<'_, Result<Tx>> {
        let begin = match self.location() {
            CatalogLocation::Sqlite(_) => "BEGIN",
            CatalogLocation::Postgres(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        };
        Box::pin(self.begin_with(begin, None))
    }

    async fn begin_with(&self, begin: &str, write_lock: Option<OwnedMutexGuard<()>>) -> Result<Tx> {
        let mut conn = self.get_connection().await?;
        conn.pooled().in_transaction = true;
        conn.backend().execute(begin).await?;
        Ok(Tx { open: Some((conn, write_lock)), after_commit: Vec::new() })
    }
}

impl Tx {
    /// Waits until no other transaction, on any node, holds `name`, and holds it until this one ends.
    pub async fn lock(&mut self, name: &str) -> Result<()> {
        if let Backend::Postgres(conn) = self.backend() {
            let lock = diesel::select(pg_advisory_xact_lock(hashtextextended(name.replace('\0', ""), 0)));
            with_timeout(lock.execute(conn)).await?;
        }
        Ok(())
    }

    pub fn after_commit(&mut self, action: impl FnOnce() + Send + Sync + 'static) {
        self.after_commit.push(Box::new(action));
    }

    /// Finishes even if the returned future is dropped, so that the `after_commit` actions are never skipped.
    pub async fn commit(mut self) -> Result<()> {
        tokio::spawn(async move {
            self.backend().execute("COMMIT").await?;
            self.pooled().in_transaction = false;
            self.open = None;
            for action in self.after_commit.drain(..) {
                action();
            }
            Ok(())
        })
        .await?
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        let (Some((mut conn, write_lock)), Ok(runtime)) = (self.open.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        runtime.spawn(async move {
            conn.pooled().in_transaction = conn.backend().execute("ROLLBACK").await.is_err();
            drop((conn, write_lock));
        });
    }
}

impl Deref for Tx {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        &self.open.as_ref().expect("the connection is taken only when the transaction ends").0
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.open.as_mut().expect("the connection is taken only when the transaction ends").0
    }
}
