//! Repeats a run's transaction when it has learned something too late to act on it.
//!
//! A deferred constraint fails the commit, which names no row. The next transaction checks each statement where the
//! database can, and before it commits looks for foreign key values that have no referenced row. If it finds any, the
//! transaction after it rejects the rows with those values.
//!
//! A row whose [cyclic reference](super::cycles) fails has already been written, so the next transaction rejects it first.
//!
//! An incremental run that turns out to depend on source rows which it has not read is repeated as a full compare.

use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::layout::RowError;
use crate::connector::{ForeignKey, Select, TableName, Writer};
use crate::data::{Column, Row};
use crate::error::{Error, Result};
use crate::limits::MAX_TRANSACTION_REPETITIONS;
use crate::transfer::plan::{Plan, PlanNode};
use crate::transfer::rows::{Key, for_each_row, has_rows};
use crate::transfer::{TriggerPoint, commit};

/// For one foreign key, in one transaction.
const MAX_DANGLING_VALUES: usize = 100_000;

/// Values of a foreign key that had no referenced row at the end of an earlier transaction.
pub struct DanglingValues {
    pub foreign_key: ForeignKey,
    /// Results of `hash_key`.
    pub hashes: HashSet<u128>,
}

pub fn hash_key(key: &Key, row: Row<'_>) -> u128 {
    xxh3_128(key.encode(row, &mut Vec::new()))
}

/// The error of each row whose forward reference could not be set, by the `hash_key` of the row's key.
pub type FailedReferences = HashMap<u128, RowError>;

/// Why a transaction has failed in order to be repeated.
enum RepetitionCause {
    /// Another run has filled a table that the plan takes for new.
    StalePlan,
    DanglingValues(Vec<DanglingValues>),
    FailedReferences(TableName, FailedReferences),
    KeyCaseAbandoned,
    /// With a clause that follows "because".
    FullCompare(String),
    /// See `write::key_case`. With the cause of the full compare, unless the transaction already was one.
    KeyCase(Option<String>),
}

/// What a run carries from each transaction to the next.
#[derive(Default)]
pub struct TransactionRetry {
    repetition_count: usize,
    has_failed_commit: bool,
    dangling_values: Vec<DanglingValues>,
    failed_references: HashMap<TableName, FailedReferences>,
    full_compare_cause: Option<String>,
    is_key_case_retry: bool,
    has_tried_key_case: bool,
    /// Whether the current transaction has made its last write, so that a row error can only come from its commit.
    is_committing: AtomicBool,
    /// Set by the current transaction.
    repetition_cause: Mutex<Option<RepetitionCause>>,
}

impl TransactionRetry {
    pub fn is_repetition(&self) -> bool {
        self.repetition_count > 0
    }

    pub fn dangling_values(&self) -> &[DanglingValues] {
        &self.dangling_values
    }

    pub fn get_failed_references(&self, table: &TableName) -> Option<&FailedReferences> {
        self.failed_references.get(table)
    }

    /// Returns the error with which to end the transaction.
    pub fn request_rejection(&self, table: &TableName, rows: FailedReferences) -> Error {
        let message = format!("Rows of \"{table}\" have references that cannot be set. Nothing was changed.");
        self.request_repetition(RepetitionCause::FailedReferences(table.clone(), rows), message)
    }

    /// Why the transaction must ignore the cursor, if it must.
    pub fn full_compare_cause(&self) -> Option<&str> {
        self.full_compare_cause.as_deref()
    }

    /// Returns the error with which to end the transaction. `cause` is a clause that follows "because".
    pub fn request_full_compare(&self, cause: String) -> Error {
        let message = format!("The run must compare all rows, because {cause}.");
        self.request_repetition(RepetitionCause::FullCompare(cause), message)
    }

    /// Whether the transaction is a full compare that looks for keys which have changed only their case.
    pub fn is_key_case_retry(&self) -> bool {
        self.is_key_case_retry
    }

    /// Returns the error with which to end the transaction.
    pub fn request_key_case_update(&self, table: &TableName, reads_all_source_rows: bool) -> Error {
        let cause = format!("a key of \"{table}\" may have changed only its case");
        let message = format!("The run must repeat its transaction, because {cause}.");
        self.request_repetition(RepetitionCause::KeyCase((!reads_all_source_rows).then_some(cause)), message)
    }

    pub fn has_tried_key_case(&self) -> bool {
        self.has_tried_key_case
    }

    /// Returns the error with which to end the transaction.
    pub fn abandon_key_case_update(&self, table: &TableName) -> Error {
        let message = format!("Keys of \"{table}\" cannot change their case, because the run rejects rows.");
        self.request_repetition(RepetitionCause::KeyCaseAbandoned, message)
    }

    /// Returns whether to repeat the transaction that has ended with `error`.
    pub fn prepare_repetition(&mut self, error: &Error, plan: &Plan) -> bool {
        let is_first_commit = std::mem::take(self.is_committing.get_mut()) && !self.has_failed_commit;
        match (error, self.repetition_cause.get_mut().take()) {
            (Error::Failed(_), Some(cause)) => match cause {
                RepetitionCause::StalePlan => {}
                RepetitionCause::FailedReferences(table, rows) => {
                    self.failed_references.entry(table).or_default().extend(rows);
                }
                RepetitionCause::KeyCaseAbandoned => self.is_key_case_retry = false,
                RepetitionCause::KeyCase(cause) => {
                    self.is_key_case_retry = true;
                    self.has_tried_key_case = true;
                    self.full_compare_cause = self.full_compare_cause.take().or(cause);
                }
                RepetitionCause::FullCompare(cause) => self.full_compare_cause = Some(cause),
                RepetitionCause::DanglingValues(values) => self.dangling_values.extend(values),
            },
            (Error::BadRows { .. }, _) if is_first_commit && plan.destination.capabilities().can_defer_constraints => {
                self.has_failed_commit = true;
            }
            // A paged source shows a new column only with the record that has it, which may be read after others.
            (Error::TableChanged(_), _) if plan.source.capabilities().is_paged && !self.is_repetition() => {}
            _ => return false,
        }
        self.repetition_count += 1;
        self.repetition_count <= MAX_TRANSACTION_REPETITIONS
    }

    /// Returns the error with which to end the transaction. The run reports `message` if no repetition is left.
    fn request_repetition(&self, cause: RepetitionCause, message: String) -> Error {
        *self.repetition_cause.lock() = Some(cause);
        Error::failed(message)
    }

    /// Call it before the transaction's first write. It waits for other runs that write one of the plan's tables.
    pub async fn prepare_transaction(&self, plan: &Plan, writer: &mut dyn Writer) -> Result<()> {
        if !plan.destination.capabilities().supports_row_writes {
            return Ok(());
        }
        let nodes = plan.list_nodes();
        let table_names = list_destination_table_names(plan);
        writer.acquire_write_locks(&table_names).await?;
        let new_nodes = nodes.iter().filter(|node| !node.destination_exists);
        writer.announce_new_tables(new_nodes.map(|node| node.destination_table.name.clone()).collect());
        for node in &nodes {
            let table = &node.destination_table;
            // Among many tables, a query for each is saved where the key rejects the other run's rows anyway.
            let needs_check = !plan.selects_tables() || table.primary_key.is_empty();
            if needs_check
                && !node.destination_exists
                && has_rows(writer, &Select::new(table, node.destination_columns.clone())).await?
            {
                let message = format!("Another run has created and filled \"{}\".", table.name);
                return Err(self.request_repetition(RepetitionCause::StalePlan, message));
            }
        }
        if table_names.len() > 1 && nodes.iter().any(|node| node.destination_table.has_deferrable_foreign_key) {
            writer.defer_constraints().await?;
        }
        if self.has_failed_commit && !has_destination_procedures(plan) {
            writer.undefer_constraints(&table_names).await?;
        }
        Ok(())
    }

    /// Call it after the transaction's last write. Requests a repetition if it finds new dangling values.
    pub async fn check_deferred_keys(&self, plan: &Plan, writer: &mut dyn Writer) -> Result<()> {
        self.is_committing.store(true, Ordering::Relaxed);
        if !self.has_failed_commit {
            return Ok(());
        }
        let table_names = list_destination_table_names(plan);
        let mut checked_keys = Vec::new();
        let mut found = Vec::new();
        for node in plan.list_nodes() {
            let table_name = &node.destination_table.name;
            let mut foreign_keys = writer.read_constraints(table_name).await?.foreign_keys;
            foreign_keys.extend(writer.list_references(table_name).await?.foreign_keys);
            for foreign_key in foreign_keys {
                let is_within_tree =
                    table_names.contains(&foreign_key.table) && table_names.contains(&foreign_key.referenced_table);
                let is_deferred = plan.destination.capabilities().defers_all_foreign_keys
                    || (foreign_key.is_deferrable && (is_within_tree || has_destination_procedures(plan)));
                if is_deferred && !checked_keys.contains(&foreign_key) {
                    checked_keys.push(foreign_key.clone());
                    found.extend(self.find_new_dangling_values(writer, node, foreign_key).await?);
                }
            }
        }
        let Some(DanglingValues { foreign_key: ForeignKey { name, table, .. }, .. }) = found.first() else {
            return Ok(());
        };
        let message = format!("Rows of \"{table}\" violate the deferred foreign key \"{name}\". Nothing was changed.");
        Err(self.request_repetition(RepetitionCause::DanglingValues(found), message))
    }

    async fn find_new_dangling_values(
        &self,
        writer: &mut dyn Writer,
        node: &PlanNode,
        foreign_key: ForeignKey,
    ) -> Result<Option<DanglingValues>> {
        let table = &node.destination_table;
        let names =
            if foreign_key.table == table.name { &foreign_key.columns } else { &foreign_key.referenced_columns };
        let columns = names.iter().map(|name| table.get_column(name).cloned()).collect::<Result<Vec<Column>>>()?;
        let key = Key::by_value(columns.iter().enumerate().collect());
        let mut values = writer.find_dangling_references(&foreign_key, &columns).await?;
        let known: Vec<_> = self.dangling_values.iter().filter(|known| known.foreign_key == foreign_key).collect();
        let mut hashes = HashSet::default();
        for_each_row(&mut values, |row| {
            let hash = hash_key(&key, row);
            // The rows with a known value were rejected, so one that still dangles did so before this run.
            if hashes.len() < MAX_DANGLING_VALUES && !known.iter().any(|known| known.hashes.contains(&hash)) {
                hashes.insert(hash);
            }
            Ok(())
        })?;
        Ok((!hashes.is_empty()).then_some(DanglingValues { foreign_key, hashes }))
    }
}

fn list_destination_table_names(plan: &Plan) -> Vec<TableName> {
    let mut names = Vec::new();
    for node in plan.list_nodes() {
        if !names.contains(&node.destination_table.name) {
            names.push(node.destination_table.name.clone());
        }
    }
    names
}

/// A procedure may rely on a constraint being deferred.
fn has_destination_procedures(plan: &Plan) -> bool {
    commit::has_procedures(plan, TriggerPoint::DestinationBefore)
        || commit::has_procedures(plan, TriggerPoint::DestinationAfter)
}
