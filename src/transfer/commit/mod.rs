//! Makes a run atomic, although the destination, the catalog and the source commit separately.
//!
//! 1. Before the run writes, `RunState` verifies the saved checkpoint against the tables.
//! 2. The run writes a commit `marker` in the destination's transaction.
//! 3. It prepares the next checkpoint in the catalog, commits the destination, and then commits the checkpoint.
//! 4. It deletes the source rows of `move`, which the checkpoint lists, and calls the `SOURCE_AFTER` procedures.
//!    With `archiveDirectory`, it moves the files that the checkpoint lists.
//!
//! After a crash in step 3, the marker shows whether the destination committed. Step 4 can be repeated.

mod archive;
mod destination_table;
mod fingerprint;
mod format_1;
mod links;
mod loaded_files;
mod lookups;
mod marker;
mod mutations;
mod new_files;
mod procedures;
mod root_state;
mod row_sets;
mod run_state;
mod source_deletes;

use futures::future::BoxFuture;
pub use new_files::NewFiles;
pub use procedures::{call_procedures, has_procedures};
pub use row_sets::{load_deduplication_set, load_seen_actions};
pub use run_state::{LinkChanges, RunState, RunWrites, TransferWrites};
use serde::{Deserialize, Serialize};
pub use source_deletes::add_pending_source_deletes;

use self::marker::Marker;
use super::definition::get_checkpoint_owner;
use super::plan::{Plan, PlanNode};
use super::{Transfer, Tree};
use crate::catalog::{Catalog, CatalogLocation};
use crate::checkpoint::{self, CheckpointStore, PendingCheckpoint, PreparedCheckpoint};
use crate::connector::{Table, Writer};
use crate::data_store::{DataStore, DataStoreRegistry};
use crate::error::{Error, Result};
use crate::run::{CommitStatus, RunContext};

#[derive(Clone)]
pub struct CommitCoordinator {
    catalog: Catalog,
    stores: DataStoreRegistry,
}

/// The result of `RunState::finish`: all writes are done.
pub struct ReadyToCommit {
    checkpoint: PendingCheckpoint,
    /// Set if the transaction has written it.
    marker: Option<Marker>,
    has_written: bool,
}

/// Stored with a checkpoint, for recovery.
#[derive(Serialize, Deserialize)]
struct CheckpointMetadata {
    /// None if no destination transaction depends on the checkpoint, so that it can simply be aborted.
    marker: Option<Marker>,
    /// False if the run only finished the source deletes of an earlier run, and has not committed its own rows.
    #[serde(rename = "is_outcome")]
    is_run_outcome: bool,
}

impl CommitCoordinator {
    pub fn new(catalog: Catalog, stores: DataStoreRegistry) -> Self {
        Self { catalog, stores }
    }

    /// Whether other nodes may use the same catalog.
    fn has_shared_catalog(&self) -> bool {
        matches!(self.catalog.location(), CatalogLocation::Postgres(_))
    }

    async fn load_data_store(&self, name: &str) -> Result<DataStore> {
        self.stores.get_definition(&mut self.catalog.get_connection().await?, name).await
    }

    async fn open_saved_checkpoint(&self, tree: &Tree) -> Result<CheckpointStore> {
        let owner = get_checkpoint_owner(tree.transfer.id);
        let config = fingerprint::describe_config(tree);
        CheckpointStore::open(&self.catalog, &owner, &config, &format_1::describe_config(tree)).await
    }

    /// Opens the checkpoint for a run of `plan`.
    pub async fn open_checkpoint_store(&self, tree: &Tree, plan: &Plan) -> Result<CheckpointStore> {
        let mut checkpoint_store = self.open_saved_checkpoint(tree).await?;
        if !plan.selects_tables() {
            ignore_cursor_of_new_tables(&mut checkpoint_store, &plan.roots[0]);
        }
        Ok(checkpoint_store)
    }

    /// Returns the table of the commit markers, which it creates if it is missing. None if the run writes no marker.
    pub async fn prepare_marker_table(&self, plan: &Plan) -> Result<Option<Table>> {
        let destination = &*plan.destination;
        if !destination.capabilities().supports_row_writes {
            return Ok(None);
        }
        if !is_idempotent(plan) {
            return marker::find_or_create_table(destination).await.map(Some);
        }
        // With several nodes, a marker also keeps a paused node from committing late. An idempotent run can do without.
        Ok(if self.has_shared_catalog() { marker::find_or_create_table(destination).await.ok() } else { None })
    }

    /// Opens connections, so call it before the run opens either store.
    pub fn load_run_state<'a>(
        &'a self,
        cx: &'a RunContext,
        plan: &'a Plan,
        checkpoint_store: &'a CheckpointStore,
        marker_table: Option<Table>,
    ) -> BoxFuture<'a, Result<RunState<'a>>> {
        Box::pin(RunState::load(self, cx, plan, checkpoint_store, marker_table))
    }

    /// Call it first in a transaction, so that the transaction never waits for the locks of a paused node.
    pub async fn fence_earlier_attempts(&self, cx: &RunContext, plan: &Plan, writer: &mut dyn Writer) -> Result<()> {
        if self.has_shared_catalog() {
            Marker::new(&plan.main, &cx.run).fence_earlier_attempts(writer).await?;
        }
        Ok(())
    }

    /// Prepares the checkpoint, commits the destination's transaction `writer`, and commits the checkpoint.
    pub fn commit<'a>(
        &'a self,
        cx: &'a RunContext,
        plan: &'a Plan,
        checkpoint_store: &'a CheckpointStore,
        writer: Box<dyn Writer>,
        ready: ReadyToCommit,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let has_written = ready.has_written;
            let prepared = cx.run_until_stopped(prepare_checkpoint(cx, plan, checkpoint_store, ready)).await;
            if has_written && prepared.is_ok() {
                writer.commit().await?;
            } else {
                writer.close().await;
            }
            match prepared? {
                Some(prepared) => prepared.commit().await,
                None => Ok(()),
            }
        })
    }

    /// Commits or aborts a checkpoint that a crash has left prepared, according to the destination's commit marker.
    pub fn recover_checkpoint(&self, root_id: i64) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let owner = get_checkpoint_owner(root_id);
            let Some(prepared) = checkpoint::find_prepared_checkpoint(&self.catalog, &owner).await? else {
                return Ok(());
            };
            let CheckpointMetadata { marker: Some(marker), .. } = serde_json::from_str(&prepared.metadata)? else {
                return prepared.abort().await;
            };
            let was_committed = self.was_marker_committed(&marker).await.map_err(|error| {
                error.with_context(format!(
                    "Whether run {} committed is not known until {} can be read in the data store \"{}\".",
                    prepared.run_id,
                    marker::TABLE_NAME,
                    marker.store_name
                ))
            })?;
            if was_committed { prepared.commit().await } else { prepared.abort().await }
        })
    }

    async fn was_marker_committed(&self, marker: &Marker) -> Result<bool> {
        match self.stores.open_connector(&marker.store_name).await {
            Err(Error::NotFound(message)) => Err(Error::failed(message)),
            store => marker.was_committed(&*store?).await,
        }
    }

    /// Returns the run that saved the current checkpoint, if that run has committed its destination. Call
    /// `recover_checkpoint` first.
    pub async fn find_last_committed_run_id(&self, root_id: i64) -> Result<Option<i64>> {
        let last_commit = checkpoint::find_last_commit(&self.catalog, &get_checkpoint_owner(root_id)).await?;
        let Some((run_id, metadata)) = last_commit else { return Ok(None) };
        // A checkpoint that a user has set has no metadata.
        let metadata = serde_json::from_str::<CheckpointMetadata>(&metadata).ok();
        Ok(metadata.is_some_and(|metadata| metadata.is_run_outcome).then_some(run_id))
    }
}

/// Returns None if the run has no state to save.
async fn prepare_checkpoint(
    cx: &RunContext,
    plan: &Plan,
    checkpoint_store: &CheckpointStore,
    ready: ReadyToCommit,
) -> Result<Option<PreparedCheckpoint>> {
    // A saved cursor that the definition no longer has must be dropped, since runs without it do not maintain it.
    let has_saved_cursor = checkpoint_store.has_cursor() || checkpoint_store.has_table_cursors();
    if ready.marker.is_none() && !has_saved_state(plan) && !has_saved_cursor {
        if ready.has_written {
            // Without a marker, recovery cannot tell whether an interrupted commit has succeeded.
            cx.set_commit_status(CommitStatus::Unknown);
            cx.save_progress().await?;
        }
        return Ok(None);
    }
    let metadata = serde_json::to_string(&CheckpointMetadata { marker: ready.marker, is_run_outcome: true })?;
    checkpoint_store.prepare_checkpoint(cx, ready.checkpoint, metadata).await.map(Some)
}

/// Commits `writer` if `result` is Ok, and otherwise rolls it back.
async fn finish_transaction<T>(writer: Box<dyn Writer>, result: Result<T>) -> Result<T> {
    match result {
        Ok(value) => writer.commit().await.map(|()| value),
        Err(error) => {
            writer.close().await;
            Err(error)
        }
    }
}

/// If no destination table of `root` exists, the run can repeat no row, and ignores its cursor. A cursor that a user has
/// set for this run is kept, since it says where the new tables begin.
fn ignore_cursor_of_new_tables(checkpoint_store: &mut CheckpointStore, root: &PlanNode) {
    if root.incremental_source.is_some() && !checkpoint_store.is_set_by_user() && creates_all_tables(root) {
        checkpoint_store.ignore_saved_state();
    }
}

fn creates_all_tables(root: &PlanNode) -> bool {
    root.list_subtree().iter().all(|node| !node.destination_exists)
}

/// Whether runs of `plan` keep a cursor, links or pending source deletes.
fn has_saved_state(plan: &Plan) -> bool {
    plan.is_incremental() || plan.has_move || plan.list_nodes().iter().any(|node| node.link_storage.is_some())
}

/// Whether a second run would change nothing, so that a crash needs no recovery.
fn is_idempotent(plan: &Plan) -> bool {
    let repeats_effects = |transfer: &Transfer| {
        let definition = transfer.definition();
        (definition.disable_dest_lookup && !definition.delete_all)
            || !definition.triggers.is_empty()
            || definition.new_files_only
    };
    !has_saved_state(plan) && !plan.transfers.iter().any(|transfer| repeats_effects(transfer))
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn checkpoint_metadata() {
        crate::catalog::assert_stored_json::<super::CheckpointMetadata>(
            r#"{"marker":{"store":"erp","transfer":"4-17","run":9,"attempt":1,"token":"t"},"is_outcome":true}"#,
        );
    }
}
