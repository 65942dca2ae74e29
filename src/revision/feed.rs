//! Streams new revisions to subscribers. A node polls the catalog once for all of its subscribers, which works alike on
//! both catalogs and loses nothing in an outage.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use tokio::sync::watch;

use super::model::{Revision, RevisionAccess};
use super::queries;
use crate::catalog::Catalog;
use crate::data::DefinitionChange;
use crate::error::Result;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Between the reads of a subscriber that has fallen behind, while the catalog is unavailable.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Bounds the revisions that one subscriber holds in memory.
const BATCH_SIZE: i64 = 100;

/// The newest revisions. A subscriber that has not reached `after_id` reads the catalog itself.
#[derive(Default)]
struct RecentRevisions {
    after_id: i64,
    /// All revisions that follow `after_id`, oldest first.
    revisions: Vec<Revision>,
}

impl RecentRevisions {
    fn get_last_id(&self) -> i64 {
        self.revisions.last().map_or(self.after_id, |revision| revision.id)
    }
}

/// Cloning is cheap.
#[derive(Clone)]
pub(crate) struct ChangeFeed {
    catalog: Catalog,
    recent: watch::Sender<Arc<RecentRevisions>>,
}

impl ChangeFeed {
    pub fn start(catalog: Catalog) -> Self {
        let feed = Self { catalog, recent: watch::Sender::default() };
        tokio::spawn(feed.clone().run_poll_loop());
        feed
    }

    async fn run_poll_loop(self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.recent.receiver_count() > 0
                && let Err(error) = self.poll_catalog().await
            {
                tracing::warn!(%error, "cannot read the changes to definitions");
            }
        }
    }

    async fn poll_catalog(&self) -> Result<()> {
        let published_id = self.recent.borrow().get_last_id();
        let mut conn = self.catalog.get_connection().await?;
        let last_id = queries::get_last_id(&mut conn).await?;
        if last_id != published_id {
            let after_id = published_id.clamp(last_id - BATCH_SIZE, last_id);
            let revisions = queries::list_revisions_after(&mut conn, after_id, BATCH_SIZE).await?;
            self.recent.send_replace(Arc::new(RecentRevisions { after_id, revisions }));
        }
        Ok(())
    }

    /// Streams each change that commits after this call and that `access` allows, once and in commit order.
    pub async fn subscribe(&self, access: RevisionAccess) -> Result<BoxStream<'static, Result<Revision>>> {
        let mut receiver = self.recent.subscribe();
        let catalog = self.catalog.clone();
        let mut last_id = queries::get_last_id(&mut catalog.get_connection().await?).await?;
        Ok(Box::pin(async_stream::try_stream! {
            loop {
                let recent = Arc::clone(&receiver.borrow_and_update());
                let revisions = list_next_revisions(&catalog, &recent, last_id).await?;
                if revisions.is_empty() && receiver.changed().await.is_err() {
                    break;
                }
                for revision in revisions {
                    last_id = revision.id;
                    if revision.change.0 != DefinitionChange::Unchanged && access.allows(&revision) {
                        yield revision;
                    }
                }
            }
        }))
    }
}

async fn list_next_revisions(catalog: &Catalog, recent: &RecentRevisions, last_id: i64) -> Result<Vec<Revision>> {
    if last_id < recent.after_id {
        loop {
            let read = async {
                queries::list_revisions_after(&mut catalog.get_connection().await?, last_id, BATCH_SIZE).await
            };
            match read.await {
                Err(error) if error.is_retryable() => tokio::time::sleep(RETRY_DELAY).await,
                result => return result,
            }
        }
    }
    Ok(recent.revisions.iter().filter(|revision| revision.id > last_id).cloned().collect())
}
