//! One attempt at a run: one source snapshot and one destination transaction, from the first procedure to the commit.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::context::{AttemptContext, TableContext};
use super::destination::Destination;
use super::link_storages::LinkStorages;
use super::read::{ActionReader, TableInput};
use super::reporter::RunReporter;
use super::retry::TransactionRetry;
use super::table::Stores;
use super::tree::{TreeOutput, sync_tree};
use super::{TransferEngine, delete};
use crate::checkpoint::{CheckpointStore, Cursor, DeduplicationSet, PendingCheckpoint};
use crate::connector::{Reader, Table, WriteTarget, Writer, reserve_connections};
use crate::error::Result;
use crate::run::RunContext;
use crate::transfer::commit::{self, NewFiles, ReadyToCommit, RunState, RunWrites};
use crate::transfer::plan::{IncrementalSource, Plan};
use crate::transfer::rows::empty_stream;
use crate::transfer::{TriggerPoint, schema};

/// A run of more tables reports no percentage, since each estimate costs a query.
const MAX_ESTIMATED_TABLES: usize = 50;

pub struct Attempt<'a> {
    pub engine: &'a TransferEngine,
    pub cx: &'a RunContext,
    pub plan: &'a Plan,
    pub checkpoint_store: &'a CheckpointStore,
    pub retry: &'a TransactionRetry,
    /// Set with `newFilesOnly`.
    pub new_files: Option<&'a NewFiles>,
}

/// Owned outside the future that a stop drops, so that the sessions can still be closed in order.
#[derive(Default)]
struct OpenSessions {
    source: Option<Box<dyn Reader>>,
    destination: Option<Destination>,
    /// Open while the `SOURCE_BEFORE` procedures run.
    source_procedure_writer: Option<Box<dyn Writer>>,
}

impl Attempt<'_> {
    pub async fn run(&self) -> Result<()> {
        let Self { engine, cx, plan, checkpoint_store, .. } = *self;
        let _reservation = cx.run_until_stopped(reserve_connections([&*plan.source, &*plan.destination])).await?;
        let reporter = RunReporter::new(cx, plan);
        let mut sessions = OpenSessions::default();
        let transaction: BoxFuture<'_, _> = self.run_transaction(&reporter, &mut sessions).boxed();
        let result = cx.run_until_stopped(transaction).await;

        if let Some(source) = sessions.source {
            source.close().await;
        }
        if let Some(writer) = sessions.source_procedure_writer {
            writer.close().await;
        }
        if let Some(destination) = sessions.destination.take_if(|_| result.is_err()) {
            destination.close().await;
        }
        // Saved before the commit, so that a run which crashes after it still has its report.
        let saved = cx.run_until_stopped(reporter.take_report().save(&engine.catalog, cx)).await;
        match (result.and_then(|ready| saved.map(|()| ready)), sessions.destination) {
            (Ok(Some(ready)), Some(Destination::Transaction(writer))) => {
                engine.commits.commit(cx, plan, checkpoint_store, writer, ready).await
            }
            (result, destination) => {
                if let Some(destination) = destination {
                    destination.close().await;
                }
                result.map(drop)
            }
        }
    }

    /// Does everything but the commit. Returns None in a dry run.
    async fn run_transaction(
        &self,
        reporter: &RunReporter<'_>,
        sessions: &mut OpenSessions,
    ) -> Result<Option<ReadyToCommit>> {
        let Self { engine, cx, plan, checkpoint_store, retry, new_files } = *self;
        reporter.add_warnings(plan.list_warnings());

        // Open both stores, and verify the checkpoint against them.
        let marker_table = if cx.run.dry_run { None } else { self.prepare_stores(sessions).await? };
        let mut state = engine.commits.load_run_state(cx, plan, checkpoint_store, marker_table).await?;
        // The cursors come from the first pass, so that the second sees every change below them.
        if plan.needs_every_row() {
            plan.source.require_second_pass();
        }
        let (source, destination) = self.open_stores(&mut sessions.source, &mut sessions.destination).await?;
        self.estimate_row_count(source, reporter, &state).await?;
        let link_removals = state.verify(source, destination.as_reader()).await?;
        if let Some(new_files) = new_files {
            state.verify_loaded_files(new_files, destination.as_reader()).await?;
        }
        if let Some(cause) = retry.full_compare_cause() {
            state.reset_cursor(cause)?;
        }
        reporter.add_warnings(state.take_warnings());
        if let Some(writer) = destination.as_writer() {
            commit::call_procedures(plan, writer, TriggerPoint::DestinationBefore).await?;
        }

        // Bring the destination in line with the source.
        let (inputs, seen_actions) = self.build_root_inputs(&state, source, reporter).await?;
        let parallelism = engine.workers.parallelism();
        let cursors = (0..plan.roots.len()).map(|index| state.get_cursor(index)).collect();
        let context = AttemptContext::new(plan, checkpoint_store, cursors, reporter, retry, parallelism);
        let links = LinkStorages::new(&engine.catalog, link_removals);
        let mut output = sync_tree(&context, inputs, Stores { source, destination, links }).await?;
        for node in &plan.roots {
            delete::check_replaced_table(TableContext { attempt: &context, node }).await?;
        }
        drop(context);
        let Some(writer) = destination.as_writer() else { return Ok(None) };

        // Build the next checkpoint, and make the last writes.
        let mut checkpoint = self.build_checkpoint(&mut state, &mut output, seen_actions, source, reporter).await?;
        // A `DESTINATION_AFTER` procedure may truncate a source table, which the snapshot has locked.
        if let Some(source) = sessions.source.take() {
            source.close().await;
        }
        let mut has_written = self.finish_writes(writer, reporter).await?;
        if let Some(new_files) = new_files {
            reporter.add_warnings(new_files.save_to(&mut checkpoint, &reporter.take_rejected_file_indices())?);
            // A file that has changed no row is loaded too, so the run needs its commit marker and its checkpoint.
            has_written |= new_files.has_changes;
        }
        retry.check_deferred_keys(plan, writer).await?;
        let writes = RunWrites { has_written, link_changes: output.link_changes, by_transfer: output.writes };
        state.finish(writer, checkpoint, writes).await.map(Some)
    }

    /// Does what must precede the snapshot and the transaction. Returns the commit marker's table, if the run uses one.
    async fn prepare_stores(&self, sessions: &mut OpenSessions) -> Result<Option<Table>> {
        let plan = self.plan;
        let is_repetition = self.retry.is_repetition() || self.cx.is_replanned;
        if commit::has_procedures(plan, TriggerPoint::SourceBefore)
            && !is_repetition
            && !self.cx.get_progress().is_source_prepared
        {
            let writer = sessions.source_procedure_writer.insert(plan.source.begin_write().await?);
            commit::call_procedures(plan, &mut **writer, TriggerPoint::SourceBefore).await?;
            if let Some(writer) = sessions.source_procedure_writer.take() {
                writer.commit().await?;
            }
            self.cx.update_progress(|progress| progress.is_source_prepared = true);
            self.cx.log("Committed the SOURCE_BEFORE procedures.");
        }
        let mut new_tables = Vec::new();
        for node in plan.list_nodes() {
            if !node.destination_exists {
                new_tables.push(&node.destination_table);
            }
        }
        if plan.selects_tables() && !new_tables.is_empty() {
            plan.destination.create_tables(&new_tables).await?;
        } else {
            for table in new_tables {
                plan.destination.create_table(table).await?;
            }
        }
        schema::alter_before_transaction(plan).await?;
        self.engine.commits.prepare_marker_table(plan).await
    }

    /// A run usually waits for the destination's locks before it locks its source, since the run that holds them may
    /// need the source tables in order to finish. But it must not lock a whole SQLite file, or the integration tables,
    /// while it waits for a source on another server.
    async fn open_stores<'s, 'd>(
        &self,
        source: &'s mut Option<Box<dyn Reader>>,
        destination: &'d mut Option<Destination>,
    ) -> Result<(&'s mut dyn Reader, &'d mut Destination)> {
        let plan = self.plan;
        let tables = plan.list_source_tables();
        if plan.destination.capabilities().should_open_before(plan.source.capabilities()) {
            let destination = self.open_destination(destination).await?;
            let source = source.insert(plan.source.begin_locked_read(&tables).await?);
            Ok((&mut **source, destination))
        } else {
            let source = source.insert(plan.source.begin_locked_read(&tables).await?);
            let destination = self.open_destination(destination).await?;
            Ok((&mut **source, destination))
        }
    }

    async fn open_destination<'d>(&self, session: &'d mut Option<Destination>) -> Result<&'d mut Destination> {
        let Self { engine, cx, plan, retry, .. } = *self;
        let destination = session.insert(Destination::open(plan, cx.run.dry_run).await?);
        if let Some(writer) = destination.as_writer() {
            engine.commits.fence_earlier_attempts(cx, plan, writer).await?;
            retry.prepare_transaction(plan, writer).await?;
            schema::alter_in_transaction(plan, writer).await?;
        }
        Ok(destination)
    }

    /// Sets the total for the run's progress. How much an incremental run reads is not known in advance.
    async fn estimate_row_count(
        &self,
        source: &mut dyn Reader,
        reporter: &RunReporter<'_>,
        state: &RunState<'_>,
    ) -> Result<()> {
        let root_count = self.plan.roots.len();
        let has_watermark = |index| state.get_cursor(index).and_then(Cursor::build_condition).is_some();
        if root_count > MAX_ESTIMATED_TABLES || (0..root_count).any(has_watermark) {
            return Ok(());
        }
        for node in self.plan.list_nodes() {
            if !node.is_scatter() {
                reporter.add_expected_rows(source.estimate_row_count(&node.mapping.select).await?.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Decides which rows of each root table to read. With an action table, also returns the actions that were seen.
    async fn build_root_inputs(
        &self,
        state: &RunState<'_>,
        source: &mut dyn Reader,
        reporter: &RunReporter<'_>,
    ) -> Result<(Vec<TableInput>, Option<DeduplicationSet>)> {
        let mut inputs = Vec::new();
        let mut seen_actions = None;
        for (index, root) in self.plan.roots.iter().enumerate() {
            inputs.push(match (&root.incremental_source, state.get_cursor(index)) {
                (Some(IncrementalSource::ActionTable { .. }), _) if state.replaces_actions() => TableInput::Table(None),
                (Some(IncrementalSource::ActionTable { select, source_key }), Some(cursor)) => {
                    let seen_actions =
                        seen_actions.insert(commit::load_seen_actions(self.checkpoint_store, select).await?);
                    let actions = ActionReader { root, select, source_key, cursor, reporter };
                    actions.read_changes(source, seen_actions).await?
                }
                (_, cursor) => TableInput::Table(cursor.and_then(Cursor::build_condition)),
            });
        }
        Ok((inputs, seen_actions))
    }

    /// Limits the next cursors, and collects the deduplication sets and the source rows that `move` deletes after the commit.
    async fn build_checkpoint(
        &self,
        state: &mut RunState<'_>,
        output: &mut TreeOutput,
        seen_actions: Option<DeduplicationSet>,
        source: &mut dyn Reader,
        reporter: &RunReporter<'_>,
    ) -> Result<PendingCheckpoint> {
        let mut checkpoint = PendingCheckpoint::default();
        let mut retry_tags = reporter.take_retry_tags();
        reporter.for_each_cursor_limit(|root_index, limit| {
            if let Some(cursor) = state.get_cursor_mut(root_index) {
                cursor.cap_next_watermark(limit);
            }
        })?;
        // After a rejected row, the next run must apply all actions from that row's on again, so none counts as seen.
        let seen_actions = seen_actions.filter(|_| retry_tags.is_empty());
        for set in output.deduplication_sets.drain(..).chain(seen_actions) {
            // Only a plan with one root has such sets.
            set.save_to(&mut checkpoint, state.get_cursor(0))?;
        }
        if self.plan.has_move {
            let synced_rows = std::mem::take(&mut output.synced_root_rows);
            commit::add_pending_source_deletes(self.plan, source, synced_rows, &mut retry_tags, &mut checkpoint)
                .await?;
        }
        Ok(checkpoint)
    }

    /// Returns whether the transaction has anything to commit.
    async fn finish_writes(&self, writer: &mut dyn Writer, reporter: &RunReporter<'_>) -> Result<bool> {
        let plan = self.plan;
        let counts = self.cx.get_progress().counts;
        let replaces_table = plan.destination.capabilities().replaces_tables;
        for root in &plan.roots {
            if replaces_table && reporter.get_counts(root.transfer_index).inserted.0 == 0 {
                let target = WriteTarget::new(&root.destination_table, root.destination_columns.clone());
                writer.insert(&target, empty_stream()).await?;
            }
        }
        commit::call_procedures(plan, writer, TriggerPoint::DestinationAfter).await?;
        let has_procedures = plan.transfers.iter().any(|transfer| !transfer.definition().triggers.is_empty());
        let has_alterations = !plan.alterations.is_empty();
        Ok(replaces_table
            || has_procedures
            || has_alterations
            || counts.inserted.0 + counts.updated.0 + counts.deleted.0 > 0)
    }
}
