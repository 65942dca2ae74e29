//! The steps of a run that concern schema changes, and the mutation that accepts them.

use std::sync::Arc;

use super::TransferEngine;
use crate::connector::Table;
use crate::error::Result;
use crate::run::{RunContext, RunKind, RunService};
use crate::transfer::commit::NewFiles;
use crate::transfer::plan::{self, Plan, SchemaContext};
use crate::transfer::schema::{SavedSchemas, SchemaReview, SchemaUpdates};
use crate::transfer::{Transfer, TransferSnapshot, Tree};

impl TransferEngine {
    /// Saves the current schemas of the source tables whose changes would fail the next run.
    pub async fn accept_schema_changes(&self, snapshot: &TransferSnapshot, transfer: &Arc<Transfer>) -> Result<()> {
        let tree = snapshot.build_runnable_tree(transfer)?;
        let new_files = self.select_new_files(&tree, 0).await?;
        if new_files.as_ref().is_some_and(|new_files| new_files.table.is_none()) {
            return Ok(());
        }
        let (plan, saved) = self.build_unaltered_plan(&tree, new_files.and_then(|new_files| new_files.table)).await?;
        let updates = SchemaReview::new(&plan, &saved).await?.into_accepted_updates();
        let mut tx = self.catalog.begin().await?;
        RunService::require_no_active_run(&mut tx, RunKind::Transfer, &transfer.id.to_string()).await?;
        updates.save(&mut tx).await?;
        tx.commit().await
    }

    /// Returns None unless `tree` has `newFilesOnly`. `run_id` is the run that would load the files.
    pub(super) async fn select_new_files(&self, tree: &Tree, run_id: i64) -> Result<Option<NewFiles>> {
        if !tree.transfer.definition().new_files_only {
            return Ok(None);
        }
        plan::validate_definition(&self.stores, tree).await?;
        self.commits.select_new_files(tree, run_id).await
    }

    /// Plans `tree` for its destination tables as they are now. Also returns the schemas of its last successful run.
    pub(super) async fn build_unaltered_plan(
        &self,
        tree: &Tree,
        new_files: Option<Table>,
    ) -> Result<(Plan, SavedSchemas)> {
        let saved = SavedSchemas::load(&self.catalog, tree.transfer.id).await?;
        let context = SchemaContext { new_files, ..saved.to_context() };
        let plan = plan::build_plan(&self.stores, &self.workers, tree, &context).await?;
        Ok((plan, saved))
    }

    /// Fails if the schema changes require it. Otherwise returns the plan for the altered destination tables, and the
    /// schemas to save after the commit.
    pub(super) async fn apply_schema_policy(
        &self,
        cx: &RunContext,
        tree: &Tree,
        unaltered_plan: Plan,
        saved: &SavedSchemas,
    ) -> Result<(Plan, SchemaUpdates)> {
        let review = SchemaReview::new(&unaltered_plan, saved).await?;
        review.report_to_run(cx)?;
        if review.alterations.is_empty() {
            return Ok((unaltered_plan, review.updates));
        }
        let root_table = &unaltered_plan.roots[0].mapping.select.table;
        let new_files = tree.transfer.definition().new_files_only.then(|| root_table.clone());
        let context = SchemaContext { alterations: review.alterations, new_files, ..saved.to_context() };
        Ok((plan::build_plan(&self.stores, &self.workers, tree, &context).await?, review.updates))
    }

    /// An error is only a warning, since the run has committed.
    pub(super) async fn save_schemas(&self, cx: &RunContext, updates: &SchemaUpdates) {
        if updates.is_empty() {
            return;
        }
        let save = async {
            let mut tx = self.catalog.begin().await?;
            updates.save(&mut tx).await?;
            tx.commit().await
        };
        if let Err(error) = save.await {
            let warning = format!(
                "The source's schema was not saved, so the next run lists the same schemaChanges. {}",
                error.to_client_message()
            );
            cx.update_progress(|progress| progress.warnings.push(warning));
        }
    }
}
