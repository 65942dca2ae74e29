//! The second phase of a checkpoint's commit.

use std::collections::BTreeMap;

use super::links::{self, LinkBinding, LinkStorage};
use super::queries::{self, CheckpointRow, CheckpointState};
use crate::catalog::{Catalog, MAX_ROWS_PER_STATEMENT};
use crate::data::Batch;
use crate::error::Result;

/// A checkpoint whose destination may have committed. Its owner must commit or abort it before it runs again.
pub struct PreparedCheckpoint {
    pub run_id: i64,
    /// What the owner passed to `CheckpointStore::prepare_checkpoint`.
    pub metadata: String,
    catalog: Catalog,
    id: i64,
    owner: String,
    link_bindings: BTreeMap<String, LinkBinding>,
}

/// Returns the checkpoint of `owner` that is in doubt.
pub async fn find_prepared_checkpoint(catalog: &Catalog, owner: &str) -> Result<Option<PreparedCheckpoint>> {
    let row = queries::find_latest(&mut catalog.get_connection().await?, owner, CheckpointState::Prepared).await?;
    Ok(row.map(|row| PreparedCheckpoint::new(catalog, row)))
}

/// Returns the run id and the metadata of the committed checkpoint of `owner`.
pub async fn find_last_commit(catalog: &Catalog, owner: &str) -> Result<Option<(i64, String)>> {
    let row = queries::find_latest(&mut catalog.get_connection().await?, owner, CheckpointState::Committed).await?;
    Ok(row.map(|row| (row.run_id, row.metadata)))
}

impl PreparedCheckpoint {
    pub(super) fn new(catalog: &Catalog, row: CheckpointRow) -> Self {
        // Corrupt data must not block recovery. It fails the next run, once it is committed.
        let link_bindings = row.parse_data().map(|data| data.link_bindings).unwrap_or_default();
        let CheckpointRow { id, owner, run_id, metadata, .. } = row;
        Self { run_id, metadata, catalog: catalog.clone(), id, owner, link_bindings }
    }

    /// Makes it the owner's checkpoint. Link changes are applied a page at a time, to keep catalog transactions short.
    /// It stays prepared until the last page is applied, so the call can be repeated after a crash.
    pub async fn commit(self) -> Result<()> {
        let mut tx = queries::begin_locked(&self.catalog, &self.owner).await?;
        while let Some(page) = queries::find_first_link_page(&mut tx, self.id).await? {
            let changes = Batch::from_bytes(page.content.into())?;
            links::apply_changes(&mut tx, &page.name, &changes).await?;
            queries::delete_page(&mut tx, self.id, page.number).await?;
            if changes.len() >= MAX_ROWS_PER_STATEMENT {
                tx.commit().await?;
                tx = queries::begin_locked(&self.catalog, &self.owner).await?;
            }
        }
        // A node that commits the same checkpoint late must not undo a `resetLinks` that came in between.
        let prepared = queries::find_latest(&mut tx, &self.owner, CheckpointState::Prepared).await?;
        if prepared.is_some_and(|row| row.id == self.id) {
            for (storage_name, binding) in self.link_bindings {
                LinkStorage::save_binding(&mut tx, &storage_name, binding).await?;
            }
        }
        queries::set_state(&mut tx, self.id, CheckpointState::Committed).await?;
        queries::delete_before(&mut tx, &self.owner, self.id).await?;
        tx.commit().await
    }

    pub async fn abort(self) -> Result<()> {
        let mut tx = queries::begin_locked(&self.catalog, &self.owner).await?;
        queries::delete_if_prepared(&mut tx, self.id).await?;
        tx.commit().await
    }
}
