//! The saved state of all roots during one attempt, and the commit marker that they share.
//!
//! The marker shows whether the destination's database is at the catalog's checkpoint.

use futures::future::BoxFuture;

use super::marker::{self, Marker};
use super::new_files::{NewFiles, build_reset_error};
use super::root_state::RootState;
use super::{CommitCoordinator, ReadyToCommit};
use crate::checkpoint::{CheckpointStore, Cursor, DestinationBinding, PendingCheckpoint, ResetCause};
use crate::connector::{Reader, Table, Writer};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::run::{RunContext, RunCounts};
use crate::transfer::plan::{Plan, PlanNode};

/// Rows of `Link` by folded storage name, in the order in which they apply.
pub type LinkChanges = Vec<(String, Spool)>;

/// What an attempt has done in the destination's transaction.
pub struct RunWrites {
    /// Whether there is anything to commit.
    pub has_written: bool,
    pub link_changes: LinkChanges,
    /// By `transfer_index`.
    pub by_transfer: Vec<TransferWrites>,
}

pub struct TransferWrites {
    pub counts: RunCounts,
    /// The bytes of the last mapped row that was updated, and of the last that was inserted.
    pub last_written_rows: Vec<Vec<u8>>,
}

pub struct RunState<'a> {
    /// In the order of `Plan::roots`.
    roots: Vec<RootState<'a>>,
    checkpoint_store: &'a CheckpointStore,
    /// The marker that this attempt would write.
    marker: Marker,
    marker_table: Option<Table>,
    /// The token of the marker that the destination holds. Set by `verify`.
    stored_token: Option<String>,
}

impl<'a> RunState<'a> {
    pub(super) async fn load(
        coordinator: &'a CommitCoordinator,
        cx: &RunContext,
        plan: &'a Plan,
        checkpoint_store: &'a CheckpointStore,
        mut marker_table: Option<Table>,
    ) -> Result<Self> {
        let marker = Marker::new(&plan.main, &cx.run);
        let mut roots: Vec<_> =
            plan.roots.iter().map(|root| RootState::new(coordinator, plan, root, checkpoint_store)).collect();
        if plan.is_incremental() || plan.list_nodes().iter().any(|node| node.link_storage.is_some()) {
            let source_name =
                plan.main.definition().source.as_deref().ok_or_else(|| Error::internal("a plan has no source"))?;
            let source_store = coordinator.load_data_store(source_name).await?;
            let destination_location = coordinator.load_data_store(&marker.store_name).await?.get_location();
            if cx.run.dry_run {
                marker_table = marker::find_table(&*plan.destination).await?;
            }
            for state in &mut roots {
                let root = state.root;
                state.load_tables(&source_store.get_location(), &destination_location, cx.run.dry_run).await?;
                state.open_cursor(&source_store).await.map_err(|error| add_table_context(error, root))?;
            }
        }
        if cx.run.dry_run && plan.main.definition().new_files_only {
            marker_table = marker::find_table(&*plan.destination).await?;
        }
        for state in &mut roots {
            state.load_read_storages().await?;
        }
        Ok(Self { roots, checkpoint_store, marker, marker_table, stored_token: None })
    }

    /// `root_index` is an index into `Plan::roots`.
    pub fn get_cursor(&self, root_index: usize) -> Option<&Cursor> {
        self.roots[root_index].cursor.as_ref()
    }

    pub fn get_cursor_mut(&mut self, root_index: usize) -> Option<&mut Cursor> {
        self.roots[root_index].cursor.as_mut()
    }

    /// The warnings of all cursors.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        for RootState { root, cursor, .. } in &mut self.roots {
            for warning in cursor.iter_mut().flat_map(Cursor::take_warnings) {
                warnings.push(match &root.selected_table {
                    Some(table_name) => format!("Table \"{table_name}\": {warning}"),
                    None => warning,
                });
            }
        }
        warnings
    }

    fn has_bound_tables(&self) -> bool {
        self.roots.iter().any(RootState::has_bound_tables)
    }

    /// Fails, or resets the cursor, unless the saved state describes the destination. Call it in the destination's
    /// transaction, whose reads keep the tables from being truncated. Returns the links that the run must remove.
    pub fn verify<'s>(
        &'s mut self,
        source: &'s mut dyn Reader,
        destination: &'s mut dyn Reader,
    ) -> BoxFuture<'s, Result<LinkChanges>> {
        Box::pin(async move {
            let mut link_removals = LinkChanges::new();
            if !self.has_bound_tables() {
                return Ok(link_removals);
            }
            let marker_mismatch = self.verify_marker(destination).await?;
            for state in &mut self.roots {
                link_removals.extend(state.verify(marker_mismatch.clone(), source, destination).await?);
            }
            Ok(link_removals)
        })
    }

    /// Fails if the destination is not the one that the files were loaded into, or if it or the catalog was restored.
    pub async fn verify_loaded_files(&mut self, new_files: &NewFiles, destination: &mut dyn Reader) -> Result<()> {
        match self.verify_marker(destination).await? {
            Some(cause) if new_files.verifies_marker => Err(build_reset_error(&cause)),
            _ => Ok(()),
        }
    }

    /// Makes the run compare all rows, or fails if the tree is append-only. `cause` is a clause that follows "because".
    pub fn reset_cursor(&mut self, cause: &str) -> Result<()> {
        self.roots.iter_mut().try_for_each(|state| state.reset_cursor(cause))
    }

    async fn verify_marker(&mut self, destination: &mut dyn Reader) -> Result<Option<ResetCause>> {
        let stored = match &self.marker_table {
            Some(table) => self.marker.read_stored(destination, table).await.map_err(|error| {
                let table_name = marker::TABLE_NAME;
                error.with_context(format!(
                    "This transfer needs SELECT, INSERT and UPDATE on {table_name} in its destination."
                ))
            })?,
            None => None,
        };
        let is_current = self
            .checkpoint_store
            .matches_marker(stored.as_ref().map(|stored| (stored.run_id, stored.token.as_str())))?;
        self.stored_token = stored.map(|stored| stored.token);
        Ok(match (is_current, &self.stored_token) {
            (true, _) => None,
            (false, None) => Some(ResetCause::MarkerMissing),
            (false, Some(_)) => Some(ResetCause::MarkerDiffers),
        })
    }

    /// Whether the run reads its source table although it has an action table.
    pub fn replaces_actions(&self) -> bool {
        self.roots.iter().any(RootState::replaces_actions)
    }

    /// Adds the cursors, the bindings and the link changes to `checkpoint`, and writes the commit marker. Call it after
    /// the run's last write.
    pub fn finish<'s>(
        &'s self,
        writer: &'s mut dyn Writer,
        mut checkpoint: PendingCheckpoint,
        writes: RunWrites,
    ) -> BoxFuture<'s, Result<ReadyToCommit>> {
        Box::pin(async move {
            let binding = self.save_roots(&mut checkpoint, writer, &writes.by_transfer, writes.link_changes).await?;
            // The first checkpoint needs a marker even if no row was written.
            let needs_marker = writes.has_written || (self.stored_token.is_none() && self.has_bound_tables());
            let Some(marker_table) = self.marker_table.as_ref().filter(|_| needs_marker) else {
                checkpoint.bind_destination(binding, self.stored_token.clone());
                return Ok(ReadyToCommit { checkpoint, marker: None, has_written: writes.has_written });
            };
            self.marker.write_marker(writer, marker_table).await?;
            checkpoint.bind_destination(binding, Some(self.marker.token.clone()));
            Ok(ReadyToCommit { checkpoint, marker: Some(self.marker.clone()), has_written: true })
        })
    }

    /// Returns the binding for `checkpoint` itself, which is empty with `sourceTables`: each table has its own.
    async fn save_roots(
        &self,
        checkpoint: &mut PendingCheckpoint,
        destination: &mut dyn Reader,
        writes: &[TransferWrites],
        link_changes: LinkChanges,
    ) -> Result<DestinationBinding> {
        let store_name = &self.marker.store_name;
        for state in &self.roots {
            let Some(table_name) = &state.root.selected_table else {
                return state.save_to(checkpoint, destination, store_name, writes, link_changes).await;
            };
            if state.cursor.is_some() {
                let mut table_checkpoint = PendingCheckpoint::default();
                let binding = state.save_to(&mut table_checkpoint, destination, store_name, writes, Vec::new()).await?;
                table_checkpoint.bind_destination(binding, None);
                checkpoint.add_table(table_name, table_checkpoint);
            }
        }
        Ok(DestinationBinding::default())
    }
}

/// Names the table of `sourceTables` in a failure. An outage concerns no single table.
fn add_table_context(error: Error, root: &PlanNode) -> Error {
    match &root.selected_table {
        Some(table_name) if matches!(error, Error::Failed(_)) => {
            error.with_context(format!("The cursor of the table \"{table_name}\" cannot be used."))
        }
        _ => error,
    }
}
