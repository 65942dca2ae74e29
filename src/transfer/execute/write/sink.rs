//! Where the outcomes of a statement's rows go: to the table's outcomes, or to a log while they may still change.

use super::log::WriteLog;
use crate::data::{Batch, Row};
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::RowError;
use crate::transfer::execute::outcomes::RowOutcomes;
use crate::transfer::execute::report::RowChangeKind;

#[derive(Clone, Copy, PartialEq)]
pub enum WriteMode {
    /// Outcomes are recorded at once. The rows of a failed statement are postponed if another order may help.
    Final,
    /// Outcomes go to a `WriteLog`.
    Tentative(OnFailure),
}

/// What a tentative write does when a statement fails.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    /// All rows of the statement count as failed, which costs no further statement.
    FailAllRows,
    /// Bisection finds the rows at fault, and the others are written.
    IsolateRows,
}

/// What the diff has found for the whole table.
#[derive(Clone, Copy, Default)]
pub struct DiffSummary {
    /// An update or a delete may release a unique value that a failed row needs.
    pub has_updates: bool,
    pub has_deletes: bool,
    /// See `Writes::has_duplicate_destination_keys`.
    pub has_duplicate_destination_keys: bool,
}

pub struct OutcomeSink<'a> {
    pub table: TableContext<'a>,
    pub kind: RowChangeKind,
    pub mode: WriteMode,
    pub summary: DiffSummary,
    pub outcomes: &'a mut RowOutcomes,
    /// Filled by a final write.
    postponed_rows: Spool,
    /// Filled by a tentative write.
    log: WriteLog,
}

impl<'a> OutcomeSink<'a> {
    pub fn new(
        table: TableContext<'a>,
        kind: RowChangeKind,
        mode: WriteMode,
        summary: DiffSummary,
        outcomes: &'a mut RowOutcomes,
    ) -> Self {
        Self { table, kind, mode, summary, outcomes, postponed_rows: Spool::default(), log: WriteLog::default() }
    }

    pub fn into_postponed_rows(self) -> Spool {
        self.postponed_rows
    }

    pub fn into_log(self) -> WriteLog {
        self.log
    }

    /// Whether `record_written` must see every row. Otherwise `RowOutcomes::record_written_count` is enough.
    pub fn needs_written_rows(&self) -> bool {
        self.mode != WriteMode::Final || RowOutcomes::records_each_row(self.table)
    }

    pub fn record_written(&mut self, rows: &Batch, returned_rows: Option<&Batch>) -> Result<()> {
        if self.mode == WriteMode::Final {
            return self.outcomes.record_written_rows(self.table, self.kind, rows, returned_rows);
        }
        let mut returned_rows = returned_rows.into_iter().flat_map(Batch::rows);
        for row in rows.rows() {
            self.log.add_written(row, returned_rows.next())?;
        }
        Ok(())
    }

    /// Records a row that is known to be at fault.
    pub fn record_failed(&mut self, row: Row<'_>, error: RowError) -> Result<()> {
        match self.mode {
            WriteMode::Final => self.reject(row, error),
            WriteMode::Tentative(_) => self.log.add_failed(row, &error),
        }
    }

    /// Records the `rows` of a failed statement, to be tried again in another order.
    pub fn postpone(&mut self, rows: &Batch, error: &RowError) -> Result<()> {
        match self.mode {
            WriteMode::Final => self.postponed_rows.push(rows.clone()),
            WriteMode::Tentative(_) => rows.rows().try_for_each(|row| self.log.add_failed(row, error)),
        }
    }

    /// Rejects `row` for good, whatever the mode.
    pub fn reject(&mut self, row: Row<'_>, error: RowError) -> Result<()> {
        self.outcomes.rejected_rows.reject_write(self.table, self.kind, row, error)
    }
}
