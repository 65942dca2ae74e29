//! The facts that the stages share: about the whole attempt, and about the table that they work on.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::dry_run_writes::DryRunWrites;
use super::report::RowChangeKind;
use super::reporter::RunReporter;
use super::retry::TransactionRetry;
use crate::checkpoint::{CheckpointStore, Cursor};
use crate::connector::{Capabilities, Constraints, Reader, Select, TableName};
use crate::data::DataType;
use crate::data::temporal::micros_from_instant;
use crate::error::Result;
use crate::run::RunCounts;
use crate::transfer::Definition;
use crate::transfer::plan::{IncrementalSource, Origin, Plan, PlanNode};

/// What all tables of an attempt share.
pub struct AttemptContext<'a> {
    pub plan: &'a Plan,
    pub checkpoint_store: &'a CheckpointStore,
    /// By root index.
    cursors: Vec<Option<&'a Cursor>>,
    /// The time for `softDeleteField` and `history`, in microseconds. It is taken under the destination's locks, so that
    /// it rises from run to run.
    pub started_at: i64,
    pub reporter: &'a RunReporter<'a>,
    pub retry: &'a TransactionRetry,
    /// How many batches scripts evaluate at once.
    pub script_parallelism: usize,
    pub dry_run_writes: DryRunWrites,
    constraint_cache: Mutex<HashMap<TableName, Arc<Constraints>>>,
    delete_suppression_cause: OnceLock<String>,
}

impl<'a> AttemptContext<'a> {
    pub fn new(
        plan: &'a Plan,
        checkpoint_store: &'a CheckpointStore,
        cursors: Vec<Option<&'a Cursor>>,
        reporter: &'a RunReporter<'a>,
        retry: &'a TransactionRetry,
        script_parallelism: usize,
    ) -> Self {
        Self {
            plan,
            checkpoint_store,
            cursors,
            started_at: micros_from_instant(chrono::Utc::now()),
            reporter,
            retry,
            script_parallelism,
            dry_run_writes: DryRunWrites::new(plan),
            constraint_cache: Mutex::default(),
            delete_suppression_cause: OnceLock::new(),
        }
    }

    /// Leaves all deletes of the tree to a later run, because a source row cannot be identified and so any destination
    /// row may be its copy. `cause` is a sentence for the run's warning; the first one is kept.
    pub fn suppress_deletes(&self, cause: String) {
        self.delete_suppression_cause.get_or_init(|| cause);
    }

    pub fn get_delete_suppression_cause(&self) -> Option<&str> {
        self.delete_suppression_cause.get().map(String::as_str)
    }
}

/// One node of the plan, in its attempt.
#[derive(Clone, Copy)]
pub struct TableContext<'a> {
    pub attempt: &'a AttemptContext<'a>,
    pub node: &'a PlanNode,
}

impl<'a> TableContext<'a> {
    pub fn plan(self) -> &'a Plan {
        self.attempt.plan
    }

    pub fn definition(self) -> &'a Definition {
        self.node.definition()
    }

    pub fn reporter(self) -> &'a RunReporter<'a> {
        self.attempt.reporter
    }

    pub fn destination_capabilities(self) -> &'static Capabilities {
        self.attempt.plan.destination.capabilities()
    }

    pub fn root(self) -> &'a PlanNode {
        &self.plan().roots[self.plan().get_root_index(self.node.transfer_index)]
    }

    /// The cursor of the table's root, if that is incremental.
    pub fn cursor(self) -> Option<&'a Cursor> {
        self.attempt.cursors[self.plan().get_root_index(self.node.transfer_index)]
    }

    /// Whether the run reads every source row of the table, even if its root has a cursor or an action table.
    pub fn reads_all_source_rows(self) -> bool {
        match (&self.root().incremental_source, self.cursor()) {
            (Some(IncrementalSource::ActionTable { .. }), Some(cursor)) => cursor.is_reset(),
            (_, cursor) => cursor.and_then(Cursor::build_condition).is_none(),
        }
    }

    /// Names the transfer in a message, and with `sourceTables` the table.
    pub fn describe(self) -> String {
        match &self.node.selected_table {
            Some(table_name) => format!("{}: Table \"{table_name}\"", self.node.transfer.code),
            None => self.node.transfer.code.clone(),
        }
    }

    pub fn is_root(self) -> bool {
        matches!(self.node.origin, Origin::Root)
    }

    pub fn get_counts(self) -> RunCounts {
        self.reporter().get_counts(self.node.transfer_index)
    }

    pub fn count_unchanged(self, row_count: usize) {
        self.reporter().count_unchanged(self.node.transfer_index, row_count);
    }

    pub fn count_written(self, kind: RowChangeKind, row_count: usize) {
        self.reporter().count_written(self.node.transfer_index, kind, row_count);
    }

    /// Returns a select of all destination rows of the table, except the earlier versions of `history`.
    pub fn select_destination_rows(self) -> Select {
        Select::new(&self.node.destination_table, self.node.destination_columns.clone())
            .filter(self.node.build_current_version_condition())
    }

    /// Returns a select of the destination rows within `destinationFilters`.
    pub fn select_deletable_rows(self) -> Select {
        Select { conditions: self.node.destination_filters.clone(), ..self.select_destination_rows() }
    }

    /// Reads the destination table's constraints on first use, so that a run which needs none makes no query for them.
    pub async fn get_constraints(self, destination: &mut dyn Reader) -> Result<Arc<Constraints>> {
        let table_name = &self.node.destination_table.name;
        if let Some(constraints) = self.attempt.constraint_cache.lock().get(table_name) {
            return Ok(constraints.clone());
        }
        let constraints = Arc::new(destination.read_constraints(table_name).await?);
        self.attempt.constraint_cache.lock().insert(table_name.clone(), constraints.clone());
        Ok(constraints)
    }

    /// Whether `write::key_case` may apply to the table.
    pub fn supports_key_case_update(self) -> bool {
        let node = self.node;
        let has_text_key = node
            .mapping
            .fields
            .iter()
            .any(|field| field.is_key && matches!(field.column.data_type, DataType::Text { .. }));
        // Only `delete` declares the source complete. Without it, the old key may be that of another record.
        let may_rekey =
            has_text_key && node.deletes_missing_rows() && node.definition().update && node.link_storage.is_none();
        // Under filters, the old key may belong to a row that this transfer does not read.
        may_rekey
            && node.destination_filters.is_empty()
            && self
                .plan()
                .get_transfers_of(self.root())
                .iter()
                .all(|transfer| transfer.definition().source_filters.is_empty())
    }

    /// Whether the update of one row can change other rows of the table, by the `ON UPDATE` action of a foreign key.
    pub fn has_self_update_action(self) -> bool {
        let referenced_names = &self.node.destination_table.self_cascading_columns;
        !referenced_names.is_empty()
            && self
                .node
                .mapping
                .fields
                .iter()
                .any(|field| !field.is_key && referenced_names.contains(&field.column.name))
    }
}
