//! Runs transfers.
//!
//! Read these files in order; each calls the next:
//!
//! 1. `transfer_job`: plans the run, and makes attempts until one commits or fails for good.
//! 2. `attempt`: one transaction. Opens both stores, syncs the tree, and commits.
//! 3. `tree`: syncs each table, parents first, and then deletes, children first.
//! 4. `table`: passes the rows of one table through the stages below.
//!
//! | Stage | Takes | Returns |
//! | --- | --- | --- |
//! | `read` | A table, a list of changes, or parent rows | Work rows |
//! | `join` | Work rows | Work rows, extended by expressions, look-ups, gathers and links |
//! | `map` | Work rows | Mapped rows, in the destination's types |
//! | `diff` | Mapped rows | Inserts, updates, and the destination rows that the source lacks |
//! | `write` | Inserts and updates | The outcome of each row |
//! | `delete` | The destination rows that the source lacks | The outcome of each row |
//!
//! `delete` finds its rows before `write` runs, and deletes them once all tables are written. A *gather* is a child
//! transfer whose rows fill fields of its parent's row. A *link* pairs a source key with a key that the destination
//! generated. A dry run takes the same path, with a `Destination` that cannot write.
//!
//! All stages use these:
//!
//! - `layout`: the cells of each kind of row.
//! - `context`: the plan, the cursor and the other facts about the attempt and the table.
//! - `outcomes`: records each synced or rejected row, for the children, the links and the checkpoint.
//! - `reporter`: the run's counts, warnings and data errors, which `report` stores.
//! - `retry`: repeats the transaction.

mod attempt;
mod context;
mod cycles;
mod delete;
mod destination;
mod diff;
mod dry_run_writes;
mod equality;
mod foreign_keys;
mod group_job;
mod join;
mod layout;
mod link_storages;
mod map;
mod outcomes;
mod pending;
mod read;
mod redaction;
pub(crate) mod report;
mod reporter;
mod retry;
mod row_change;
mod run_policy;
mod schema_changes;
mod table;
mod transfer_job;
mod tree;
mod write;

use std::sync::Arc;

use serde_json::Value as Json;

use self::run_policy::ManualRunParameters;
use super::schema::SavedSchemas;
use super::{CommitCoordinator, Transfer, TransferSnapshot, Transfers, groups, plan};
use crate::auth::{Caller, Scopes};
use crate::catalog::Catalog;
use crate::data::fold_case;
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Problem, Result};
use crate::run::{Job, NewRun, Run, RunKind, RunService};
use crate::script::WorkerPool;

/// Starts transfer runs, and provides the jobs that execute them.
#[derive(Clone)]
pub struct TransferEngine {
    catalog: Catalog,
    runs: RunService,
    stores: DataStoreRegistry,
    transfers: Transfers,
    workers: WorkerPool,
    commits: CommitCoordinator,
}

impl TransferEngine {
    pub fn new(
        catalog: Catalog,
        runs: RunService,
        stores: DataStoreRegistry,
        transfers: Transfers,
        workers: WorkerPool,
    ) -> Self {
        let commits = CommitCoordinator::new(catalog.clone(), stores.clone());
        Self { catalog, runs, stores, transfers, workers, commits }
    }

    pub fn create_jobs(&self) -> Vec<(RunKind, Arc<dyn Job>)> {
        vec![
            (RunKind::Transfer, Arc::new(transfer_job::TransferJob { engine: self.clone() })),
            (RunKind::TransferGroup, Arc::new(group_job::GroupJob { engine: self.clone() })),
        ]
    }

    /// Returns the problems of the definition itself as an error. Those that depend on its tables fail the run.
    pub async fn start_run(&self, caller: &Caller, code: &str, dry_run: bool) -> Result<Arc<Run>> {
        let snapshot = self.transfers.get_snapshot().await?;
        let tree = snapshot.build_runnable_tree(snapshot.require(code)?)?;
        let access = self.transfers.load_table_access(&snapshot, &tree.transfer).await?;
        caller.require_scopes(&access.get_write_scopes())?;
        plan::validate_definition(&self.stores, &tree).await?;
        let new_run = build_new_run(&tree.transfer, access.get_row_scopes(), &caller.subject);
        let parameters = serde_json::to_value(ManualRunParameters::new(&tree.transfer))?;
        self.runs.start_run(NewRun { dry_run, parameters, ..new_run }).await
    }

    /// Starts a run of the active root transfers whose `group` is `group`.
    pub async fn start_group_run(&self, caller: &Caller, group: &str) -> Result<Arc<Run>> {
        let snapshot = self.transfers.get_snapshot().await?;
        let mut members = groups::list_members(&snapshot, group);
        if members.is_empty() {
            return Err(Error::not_found("transfer group", group));
        }
        members.retain(|member| member.is_active());
        for member in &members {
            let access = self.transfers.load_table_access(&snapshot, member).await?;
            caller.require_scopes(&access.get_write_scopes())?;
        }
        let parameters = members.iter().map(|member| member.id).collect();
        let new_run = NewRun::new(RunKind::TransferGroup, group, fold_case(group), &caller.subject);
        self.runs.start_run(NewRun { parameters, ..new_run }).await
    }

    /// Lists the problems of `transfer` and of its descendants.
    pub async fn list_problems(&self, snapshot: &TransferSnapshot, transfer: &Arc<Transfer>) -> Result<Vec<Problem>> {
        let saved = SavedSchemas::load(&self.catalog, snapshot.get_root(transfer).id).await?;
        plan::list_problems(&self.stores, &self.workers, snapshot, transfer, &saved.to_context()).await
    }

    pub async fn get_cursor(&self, snapshot: &TransferSnapshot, transfer: &Arc<Transfer>) -> Result<Option<Json>> {
        self.commits.get_cursor(snapshot, transfer).await
    }

    pub async fn set_cursor(
        &self,
        snapshot: &TransferSnapshot,
        transfer: &Arc<Transfer>,
        value: Option<Json>,
    ) -> Result<()> {
        self.commits.set_cursor(snapshot, transfer, value).await
    }

    pub async fn reset_links(&self, snapshot: &TransferSnapshot, name: &str, keeps_links: bool) -> Result<()> {
        self.commits.reset_links(snapshot, name, keeps_links).await
    }

    /// Returns the scopes that a caller needs to see the row values in a run of `root`.
    async fn load_row_scopes(&self, snapshot: &TransferSnapshot, root: &Arc<Transfer>) -> Result<Scopes> {
        Ok(self.transfers.load_table_access(snapshot, root).await?.get_row_scopes())
    }
}

fn build_new_run(root: &Transfer, row_scopes: Scopes, started_by: &str) -> NewRun {
    NewRun { row_scopes, ..NewRun::new(RunKind::Transfer, &root.code, root.id, started_by) }
}
