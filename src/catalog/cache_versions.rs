//! Tokens and transfers are cached in memory. One small read of these counters shows whether a cache is stale.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use diesel::prelude::*;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, watch};

use super::outage::report_outage;
use super::schema::revisions;
use super::{Catalog, Conn, Tx, query};
use crate::error::Result;
use crate::limits::CATALOG_TIMEOUT;

#[derive(Clone, Copy, Debug, Default, Queryable)]
pub struct CacheVersions {
    pub tokens: i64,
    pub transfers: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CacheKind {
    Tokens,
    Transfers,
}

#[derive(Clone, Copy)]
struct CompletedRead {
    sequence: u64,
    started_at: Instant,
    versions: CacheVersions,
}

/// Lets concurrent callers share one read of the counters.
#[derive(Default)]
pub(super) struct SharedReader {
    started_count: AtomicU64,
    read_lock: Mutex<()>,
    /// Wakes all waiters at once. If the result passed with `read_lock`, each would wait for the previous one's request.
    last_read: watch::Sender<Option<CompletedRead>>,
}

impl Catalog {
    /// Returns the versions as they were at most `max_age` before this call. Concurrent callers share one read,
    /// which started after each of their calls.
    pub async fn get_cache_versions(&self, max_age: Duration) -> Result<CacheVersions> {
        let read: BoxFuture<'_, _> = Box::pin(self.share_version_read(max_age));
        // Callers retry a failed read one after another, so the timeouts of the reads alone would add up.
        let versions = tokio::time::timeout(CATALOG_TIMEOUT, read).await;
        versions.map_err(|_| report_outage("timed out reading the cache versions"))?
    }

    async fn share_version_read(&self, max_age: Duration) -> Result<CacheVersions> {
        let reader = &self.0.version_reader;
        let started_before_call = reader.started_count.load(Ordering::SeqCst);
        let mut last_read = reader.last_read.subscribe();
        let mut lock_request = std::pin::pin!(reader.read_lock.lock());
        let mut lock_guard = None;
        loop {
            if let Some(read) = *last_read.borrow_and_update()
                && (read.sequence > started_before_call || read.started_at.elapsed() < max_age)
            {
                return Ok(read.versions);
            }
            if lock_guard.is_some() {
                break;
            }
            tokio::select! {
                _ = last_read.changed() => {}
                guard = &mut lock_request => lock_guard = Some(guard),
            }
        }
        let mut conn = self.get_connection().await?;
        let sequence = reader.started_count.fetch_add(1, Ordering::SeqCst) + 1;
        let started_at = Instant::now();
        let versions = conn.read_cache_versions().await?;
        reader.last_read.send_replace(Some(CompletedRead { sequence, started_at, versions }));
        Ok(versions)
    }
}

impl Conn {
    pub async fn read_cache_versions(&mut self) -> Result<CacheVersions> {
        Ok(query!(self, revisions::table.select((revisions::tokens, revisions::transfers)) => get_result)?)
    }
}

impl Tx {
    /// Returns the new versions. Other writers wait from here until this transaction ends.
    pub async fn increment_cache_version(&mut self, kind: CacheKind) -> Result<CacheVersions> {
        let changes = (
            revisions::tokens.eq(revisions::tokens + i64::from(kind == CacheKind::Tokens)),
            revisions::transfers.eq(revisions::transfers + i64::from(kind == CacheKind::Transfers)),
        );
        let update = diesel::update(revisions::table).set(changes).returning((revisions::tokens, revisions::transfers));
        Ok(query!(self, update => get_result)?)
    }
}
