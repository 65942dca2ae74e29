//! Batches the catalog look-ups of many objects into one statement. A loader belongs to one request, and has no cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_graphql::dataloader::{DataLoader, Loader};
use async_graphql::runtime::{Timer, TokioSpawner};
use futures::future::BoxFuture;

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::run::{Run, RunKind, RunService};
use crate::transfer::comments::{self, Comment};

const MAX_BATCH_KEYS: usize = 20_000;

pub(super) struct CatalogLoader {
    pub catalog: Catalog,
    pub runs: RunService,
}

impl CatalogLoader {
    pub fn new(catalog: Catalog, runs: RunService) -> Self {
        Self { catalog, runs }
    }

    /// `is_resolving` must be true while a thread is polling the request.
    pub fn into_data_loader(self, is_resolving: Arc<AtomicBool>) -> DataLoader<Self> {
        DataLoader::new(self, TokioSpawner::current(), IdleTimer { is_resolving }).max_batch_size(MAX_BATCH_KEYS)
    }
}

/// Delays a batch while the request is still adding keys on another thread. A fixed delay would either slow every
/// level of a small query, or split the batches of a large one.
struct IdleTimer {
    is_resolving: Arc<AtomicBool>,
}

impl Timer for IdleTimer {
    fn delay(&self, poll_interval: Duration) -> BoxFuture<'static, ()> {
        let is_resolving = self.is_resolving.clone();
        Box::pin(async move {
            tokio::task::yield_now().await;
            while is_resolving.load(Ordering::Relaxed) {
                tokio::time::sleep(poll_interval).await;
            }
        })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CommentsKey {
    pub transfer_id: i64,
}

impl Loader<CommentsKey> for CatalogLoader {
    /// Reference-counted, since each alias of the field gets a clone.
    type Value = Arc<[Arc<Comment>]>;
    type Error = Error;

    async fn load(&self, keys: &[CommentsKey]) -> Result<HashMap<CommentsKey, Self::Value>> {
        let transfer_ids: Vec<_> = keys.iter().map(|key| key.transfer_id).collect();
        let mut conn = self.catalog.get_connection().await?;
        let mut values = HashMap::new();
        for (transfer_id, comments) in comments::load_by_transfer(&mut conn, &transfer_ids).await? {
            values.insert(CommentsKey { transfer_id }, comments.into_iter().map(Arc::new).collect());
        }
        Ok(values)
    }
}

/// Loads the latest run of a root transfer that was not a dry run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LastRunKey {
    pub subject_key: String,
}

impl Loader<LastRunKey> for CatalogLoader {
    type Value = Arc<Run>;
    type Error = Error;

    async fn load(&self, keys: &[LastRunKey]) -> Result<HashMap<LastRunKey, Arc<Run>>> {
        let subject_keys: Vec<_> = keys.iter().map(|key| key.subject_key.clone()).collect();
        let runs = self.runs.list_latest_real_runs(RunKind::Transfer, &subject_keys).await?;
        Ok(runs.into_iter().map(|run| (LastRunKey { subject_key: run.subject_key.clone() }, run)).collect())
    }
}
