//! Collects what a run reports: its counts, progress, warnings and rejected rows, and the changes of a dry run.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value as Json};

use super::layout::{RowError, Sentinel};
use super::redaction::redact_rejection;
use super::report::{DataError, Report, RowChange, RowChangeKind};
use crate::connector::files::FileSet;
use crate::data::{BatchBuilder, Cell, DataType, Long, Value};
use crate::error::{Error, Result};
use crate::limits::MAX_STORED_DATA_ERRORS;
use crate::operator::Spool;
use crate::run::{RunContext, RunCounts, RunPhase};
use crate::transfer::plan::Plan;
use crate::transfer::rows::{RootTag, for_each_row, get_cell, write_row};

/// A `transfer_index` is an index in `Plan::transfers`.
pub struct RunReporter<'a> {
    cx: &'a RunContext,
    plan: &'a Plan,
    state: Mutex<ReporterState>,
}

#[derive(Default)]
struct ReporterState {
    report: Report,
    /// The `RootTag`s of the root rows that the next run must process again.
    retry_tags: Spool,
    /// Rows of a root's index, and a value that its cursor must not pass.
    cursor_limits: Spool,
    /// The files of the root's `FileSet` that have a rejected row.
    rejected_file_indices: BTreeSet<usize>,
    /// Whether a row was rejected that may belong to any of those files, as that of a child does.
    has_rejection_without_file: bool,
    /// Each row counts one step when it is read, and another when it is written or found unchanged.
    completed_steps: u64,
    expected_row_count: u64,
}

/// A row that cannot be transferred.
pub struct Rejection<'a> {
    pub error: RowError,
    /// The row's values by column name.
    pub values: Map<String, Json>,
    /// See `RowMetadata::line`.
    pub line: Cell<'a>,
    /// That of the table which `line` is from.
    pub file_set: Option<Arc<FileSet>>,
    pub tag: Option<RootTag<'a>>,
    /// Whether the row is rejected only because its parent was. Such a row never fails the run, even if its own
    /// transfer lacks `continueOnError`.
    pub is_parent_rejected: bool,
}

impl Rejection<'_> {
    pub fn new(error: RowError, values: Map<String, Json>) -> Self {
        Self { error, values, line: Cell::Null, file_set: None, tag: None, is_parent_rejected: false }
    }
}

impl<'a> RunReporter<'a> {
    pub fn new(cx: &'a RunContext, plan: &'a Plan) -> Self {
        cx.update_progress(|progress| {
            progress.phase = Some(RunPhase::Reading);
            progress.counts_by_transfer =
                plan.transfers.iter().map(|transfer| (transfer.code.clone(), RunCounts::default())).collect();
            if plan.selects_tables() {
                progress.table_names = plan.roots.iter().map(|root| root.selected_table.clone()).collect();
            }
        });
        Self { cx, plan, state: Mutex::default() }
    }

    pub fn is_dry_run(&self) -> bool {
        self.cx.run.dry_run
    }

    pub fn add_warnings(&self, warnings: impl IntoIterator<Item = String>) {
        self.cx.update_progress(|progress| progress.warnings.extend(warnings));
    }

    pub fn add_expected_rows(&self, row_count: u64) {
        self.state.lock().expected_row_count += row_count;
    }

    pub fn get_counts(&self, transfer_index: usize) -> RunCounts {
        // `get_progress` would copy the counts of all tables.
        let mut counts = RunCounts::default();
        self.cx.update_progress(|progress| counts = progress.counts_by_transfer[transfer_index].1);
        counts
    }

    pub fn count_read(&self, transfer_index: usize, row_count: usize) {
        self.add_to_counter(transfer_index, |counts| &mut counts.read, row_count);
        self.advance_progress(row_count, RunPhase::Reading);
    }

    pub fn count_unchanged(&self, transfer_index: usize, row_count: usize) {
        self.add_to_counter(transfer_index, |counts| &mut counts.unchanged, row_count);
        self.advance_progress(row_count, RunPhase::Reading);
    }

    /// Does not advance the progress, which happens as the rows are sent.
    pub fn count_written(&self, transfer_index: usize, kind: RowChangeKind, row_count: usize) {
        match kind {
            RowChangeKind::Insert => self.add_to_counter(transfer_index, |counts| &mut counts.inserted, row_count),
            RowChangeKind::Update => self.add_to_counter(transfer_index, |counts| &mut counts.updated, row_count),
            RowChangeKind::Delete => self.add_to_counter(transfer_index, |counts| &mut counts.deleted, row_count),
        }
    }

    fn add_to_counter(&self, transfer_index: usize, get_counter: fn(&mut RunCounts) -> &mut Long, row_count: usize) {
        self.cx.update_progress(|progress| {
            get_counter(&mut progress.counts).0 += row_count as i64;
            get_counter(&mut progress.counts_by_transfer[transfer_index].1).0 += row_count as i64;
        });
    }

    pub fn advance_progress(&self, step_count: usize, phase: RunPhase) {
        let mut state = self.state.lock();
        state.completed_steps += step_count as u64;
        let total_steps = 2 * state.expected_row_count;
        let percent = (total_steps > 0).then(|| 100.0 * state.completed_steps as f64 / total_steps as f64);
        self.cx.update_progress(|progress| {
            progress.phase = Some(phase);
            progress.percent = percent;
        });
    }

    /// Records a data error. Returns the error that fails the run, unless the transfer has `continueOnError`.
    pub fn reject_row(&self, transfer_index: usize, rejection: Rejection<'_>) -> Result<()> {
        let transfer = &self.plan.transfers[transfer_index];
        self.record_rejected_file(&rejection);
        let RowError { mut message, mut detail } = rejection.error;
        if let Value::Int(line) = rejection.line.decode(DataType::Int64) {
            message = match &rejection.file_set {
                Some(file_set) => format!("{}: {message}", file_set.format_position(line)),
                None => format!("Line {line}: {message}"),
            };
        }
        let fails_run = !transfer.definition().continue_on_error && !rejection.is_parent_rejected;
        let stored_count = self.state.lock().report.count_errors();
        if fails_run || stored_count < MAX_STORED_DATA_ERRORS {
            let mut values = rejection.values;
            redact_rejection(&self.plan.transfers, transfer_index, &mut values, &mut detail);
            if let Some(table_name) = self.plan.roots[self.plan.get_root_index(transfer_index)].selected_table.as_ref()
            {
                message = format!("Table \"{table_name}\": {message}");
            }
            let error = DataError {
                transfer_code: transfer.code.clone(),
                message: detail.map_or_else(|| message.clone(), |detail| format!("{message} {detail}")),
                row: Json::Object(values),
            };
            self.state.lock().report.add_error(&error)?;
        }
        self.add_to_counter(transfer_index, |counts| &mut counts.rejected, 1);
        if let Some(tag) = rejection.tag {
            self.add_retry_tag(transfer_index, tag)?;
        }
        if fails_run {
            let code = &transfer.code;
            return Err(Error::failed(format!(
                "{code}: {message} Nothing was changed. The run's dataErrors show the row."
            )));
        }
        Ok(())
    }

    fn get_root_file_set(&self) -> Option<&Arc<FileSet>> {
        self.plan.roots[0].mapping.select.table.file_set.as_ref()
    }

    fn record_rejected_file(&self, rejection: &Rejection<'_>) {
        let Some(root_files) = self.get_root_file_set().filter(|_| !rejection.is_parent_rejected) else { return };
        let own_files = rejection.file_set.as_ref().filter(|file_set| Arc::ptr_eq(file_set, root_files));
        let mut state = self.state.lock();
        match own_files.and_then(|file_set| file_set.find_file_index(rejection.line)) {
            Some(index) => _ = state.rejected_file_indices.insert(index),
            None => state.has_rejection_without_file = true,
        }
    }

    /// Returns the indices of the root's files that may have a rejected row.
    pub fn take_rejected_file_indices(&self) -> BTreeSet<usize> {
        let mut state = self.state.lock();
        match self.get_root_file_set() {
            Some(file_set) if state.has_rejection_without_file => (0..file_set.list_names().len()).collect(),
            _ => std::mem::take(&mut state.rejected_file_indices),
        }
    }

    /// Keeps the cursor from passing the root row of `tag`, and `move` from deleting it.
    fn add_retry_tag(&self, transfer_index: usize, tag: RootTag<'_>) -> Result<()> {
        let root_index = (self.plan.get_root_index(transfer_index) as i64).to_be_bytes();
        let mut state = self.state.lock();
        state
            .cursor_limits
            .push_row(write_row([Cell::Bytes(&root_index), tag.cursor_cell()], &mut BatchBuilder::default()))?;
        state.retry_tags.push_row(tag.as_row())
    }

    /// Keeps the cursor where it is, for a row whose root row is unknown.
    pub fn freeze_cursor(&self, transfer_index: usize) -> Result<()> {
        self.add_retry_tag(transfer_index, RootTag::build(Sentinel::UNKNOWN, None, &mut BatchBuilder::default()))
    }

    /// Keeps `move` from deleting the root row with `root_key`. The cursor may pass it.
    pub fn exclude_from_move(&self, transfer_index: usize, root_key: &[u8]) -> Result<()> {
        self.add_retry_tag(transfer_index, RootTag::build(Cell::Null, Some(root_key), &mut BatchBuilder::default()))
    }

    /// Stores the `changes` of a dry run, which are all of `kind`.
    pub fn add_changes(&self, kind: RowChangeKind, changes: impl Iterator<Item = RowChange>) {
        self.state.lock().report.add_changes(kind, changes);
    }

    /// Calls `visit` with the index of a root, and each value that its cursor must not pass.
    pub fn for_each_cursor_limit(&self, mut visit: impl FnMut(usize, Cell<'_>)) -> Result<()> {
        for_each_row(&mut self.state.lock().cursor_limits, |row| {
            let Value::Int(root_index) = get_cell(row, 0).decode(DataType::Int64) else {
                return Err(Error::internal("a cursor limit has no root index"));
            };
            visit(root_index as usize, get_cell(row, 1));
            Ok(())
        })
    }

    pub fn take_retry_tags(&self) -> Spool {
        std::mem::take(&mut self.state.lock().retry_tags)
    }

    pub fn take_report(&self) -> Report {
        std::mem::take(&mut self.state.lock().report)
    }
}
