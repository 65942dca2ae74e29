//! The job that runs one transfer tree: plan, attempt, and the work on the source that follows the commit.

use std::time::Duration;

use async_trait::async_trait;

use super::attempt::Attempt;
use super::retry::TransactionRetry;
use super::run_policy::load_run_policy;
use super::{TransferEngine, report};
use crate::checkpoint::CheckpointStore;
use crate::error::{Error, Result};
use crate::run::{CommitStatus, Job, Progress, Recovery, Run, RunContext, RunPolicy};
use crate::transfer::commit::NewFiles;
use crate::transfer::plan::Plan;
use crate::transfer::schema::SchemaUpdates;
use crate::transfer::{TransferSnapshot, Tree, TriggerPoint};

const SOURCE_NOT_UPDATED: &str =
    "The destination has committed, but the source was not updated; the next run does that.";
/// How long a stopped run may still work on `move` and `SOURCE_AFTER`. Recovery gets this time once more.
const STOP_GRACE_PERIOD: Duration = Duration::from_millis(700);

pub struct TransferJob {
    pub engine: TransferEngine,
}

struct AttemptInputs {
    tree: Tree,
    plan: Plan,
    checkpoint_store: CheckpointStore,
    schema_updates: SchemaUpdates,
    new_files: Option<NewFiles>,
}

#[async_trait]
impl Job for TransferJob {
    async fn run(&self, cx: &RunContext) -> Result<()> {
        if let Some(run_id) = cx.run_until_stopped(self.resume_failed_runs(cx)).await? {
            let message = format!("Run {run_id} had committed the destination, so this retry did not write it again.");
            cx.log(message.as_str());
            cx.update_progress(|progress| progress.warnings.push(message));
            return self.finish_committed_run(cx).await;
        }
        let mut retry = TransactionRetry::default();
        loop {
            let Some(AttemptInputs { tree, plan, checkpoint_store, schema_updates, new_files }) =
                cx.run_until_stopped(self.prepare_attempt(cx, &retry)).await?
            else {
                return Ok(());
            };
            cx.log(format!("Planned the run. Destination tables: {}.", plan.list_nodes().len()));
            let attempt = Attempt {
                engine: &self.engine,
                cx,
                plan: &plan,
                checkpoint_store: &checkpoint_store,
                retry: &retry,
                new_files: new_files.as_ref(),
            };
            let result = attempt.run().await;
            match result {
                Ok(()) if cx.run.dry_run => return Ok(()),
                Ok(()) => {
                    cx.set_commit_status(CommitStatus::Committed);
                    cx.log("Committed the destination.");
                    self.engine.save_schemas(cx, &schema_updates).await;
                    return run_after_commit(cx, self.update_source(cx, &tree, &plan)).await;
                }
                Err(error) if retry.prepare_repetition(&error, &plan) => {
                    cx.log(format!("Rolled back, and starting again. {}", error.to_client_message()));
                    cx.update_progress(|progress| {
                        *progress = Progress { is_source_prepared: progress.is_source_prepared, ..Progress::default() };
                    });
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn recover(&self, cx: &RunContext) -> Result<Recovery> {
        let root_id = get_root_id(&cx.run)?;
        self.engine.commits.recover_checkpoint(root_id).await?;
        if self.engine.commits.find_last_committed_run_id(root_id).await? != Some(cx.run.id) {
            return Ok(Recovery::CleanedUp);
        }
        cx.log("Found that the destination has committed.");
        self.finish_committed_run(cx).await?;
        Ok(Recovery::Committed)
    }

    async fn load_policy(&self, run: &Run) -> Result<RunPolicy> {
        load_run_policy(&self.engine, get_root_id(run)?, run).await
    }
}

impl TransferJob {
    /// For a retry, takes over what the failed runs have committed. Returns the run that has committed the destination.
    async fn resume_failed_runs(&self, cx: &RunContext) -> Result<Option<i64>> {
        let Some(original_run_id) = cx.run.original_run_id else { return Ok(None) };
        let failed_runs = cx.list_resumed_runs().await?;
        let is_source_prepared = failed_runs.iter().any(|run| run.progress.is_source_prepared);
        cx.update_progress(|progress| progress.is_source_prepared |= is_source_prepared);
        let root_id = get_root_id(&cx.run)?;
        self.engine.commits.recover_checkpoint(root_id).await?;
        // A run without a checkpoint has only its own record of the commit.
        let committed = failed_runs.iter().find(|run| run.get_commit_status() == Some(CommitStatus::Committed));
        let last_run_id = self.engine.commits.find_last_committed_run_id(root_id).await?;
        Ok(committed.map(|run| run.id).or(last_run_id.filter(|id| *id >= original_run_id)))
    }

    /// Does what follows the commit of an earlier attempt or run.
    async fn finish_committed_run(&self, cx: &RunContext) -> Result<()> {
        cx.set_commit_status(CommitStatus::Committed);
        let root_id = get_root_id(&cx.run)?;
        let snapshot = self.engine.transfers.get_snapshot().await?;
        if has_source_updates(&snapshot, root_id) {
            let resume = async {
                let (tree, plan) = self.build_recovery_plan(cx, &snapshot).await.map_err(|error| match error {
                    Error::Unavailable(_) | Error::Failed(_) | Error::Denied(_) => {
                        error.with_context(SOURCE_NOT_UPDATED)
                    }
                    other => Error::failed(format!("{SOURCE_NOT_UPDATED} {}", other.to_client_message())),
                })?;
                self.update_source(cx, &tree, &plan).await
            };
            run_after_commit(cx, resume).await?;
        }
        if snapshot.get(root_id).is_some_and(|root| root.definition().archive_directory.is_some()) {
            let tree = build_tree(cx, &snapshot)?;
            run_after_commit(cx, self.engine.commits.archive_loaded_files(cx, &tree)).await?;
        }
        Ok(())
    }

    /// Completes what earlier attempts and runs have left unfinished, and plans the next attempt. Returns None if
    /// `newFilesOnly` has no columns to plan with, since no file has arrived.
    async fn prepare_attempt(&self, cx: &RunContext, retry: &TransactionRetry) -> Result<Option<AttemptInputs>> {
        let engine = &self.engine;
        if cx.run.attempt > 1 || retry.is_repetition() {
            report::delete_report(&engine.catalog, cx).await?;
        }
        engine.commits.recover_checkpoint(get_root_id(&cx.run)?).await?;
        let snapshot = engine.transfers.get_snapshot().await?;
        let tree = build_tree(cx, &snapshot)?;
        let new_files = engine.select_new_files(&tree, cx.run.id).await?;
        let new_files_table = new_files.as_ref().and_then(|new_files| new_files.table.clone());
        if let Some(new_files) = &new_files {
            cx.update_progress(|progress| progress.warnings.extend(new_files.warnings.iter().cloned()));
            if new_files_table.is_none() {
                return Ok(None);
            }
        }
        let (plan, saved_schemas) = engine.build_unaltered_plan(&tree, new_files_table).await?;
        cx.add_row_scopes(engine.load_row_scopes(&snapshot, &tree.transfer).await?).await?;
        if !cx.run.dry_run {
            let is_run_outcome = false;
            engine.commits.delete_moved_rows(cx, &tree, &plan, is_run_outcome).await?;
        }
        let (plan, schema_updates) = engine.apply_schema_policy(cx, &tree, plan, &saved_schemas).await?;
        let checkpoint_store = engine.commits.open_checkpoint_store(&tree, &plan).await?;
        Ok(Some(AttemptInputs { tree, plan, checkpoint_store, schema_updates, new_files }))
    }

    async fn build_recovery_plan(&self, cx: &RunContext, snapshot: &TransferSnapshot) -> Result<(Tree, Plan)> {
        let tree = build_tree(cx, snapshot)?;
        let (plan, _) = self.engine.build_unaltered_plan(&tree, None).await?;
        Ok((tree, plan))
    }

    /// Deletes the moved rows, archives the loaded files and calls the `SOURCE_AFTER` procedures.
    async fn update_source(&self, cx: &RunContext, tree: &Tree, plan: &Plan) -> Result<()> {
        let is_run_outcome = true;
        if plan.has_move {
            cx.log("Deleting the moved rows from the source.");
        }
        self.engine.commits.delete_moved_rows(cx, tree, plan, is_run_outcome).await?;
        self.engine.commits.archive_loaded_files(cx, tree).await?;
        self.engine.commits.call_source_after_procedures(plan).await
    }
}

fn build_tree(cx: &RunContext, snapshot: &TransferSnapshot) -> Result<Tree> {
    let root = snapshot.get(get_root_id(&cx.run)?).ok_or_else(|| Error::not_found("transfer", &cx.run.subject))?;
    snapshot.build_runnable_tree(root)
}

fn get_root_id(run: &Run) -> Result<i64> {
    run.subject_key.parse().map_err(Error::internal)
}

/// Whether the transfer still exists, and its tree has `move` or a `SOURCE_AFTER` procedure.
fn has_source_updates(snapshot: &TransferSnapshot, root_id: i64) -> bool {
    let Some(root) = snapshot.get(root_id) else { return false };
    snapshot.build_tree(root).list_active().iter().any(|subtree| {
        let definition = subtree.transfer.definition();
        definition.r#move || definition.triggers.iter().any(|trigger| trigger.at == TriggerPoint::SourceAfter)
    })
}

/// A run that has committed cannot end as stopped, so a stop that interrupts `work` fails the run.
async fn run_after_commit(cx: &RunContext, work: impl Future<Output = Result<()>>) -> Result<()> {
    let wait_for_stop = async {
        _ = cx.run_until_stopped(std::future::pending::<Result<()>>()).await;
        tokio::time::sleep(STOP_GRACE_PERIOD).await;
    };
    tokio::select! {
        result = work => result,
        () = wait_for_stop => Err(Error::failed(format!("{SOURCE_NOT_UPDATED} The run was stopped."))),
    }
}
