//! The outcomes of writes that may still be rolled back or retried.

use crate::data::{BatchBuilder, Cell, Row};
use crate::error::{Error, Result};
use crate::operator::{HashJoinBuilder, Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::{RowError, Sentinel};
use crate::transfer::execute::outcomes::RowOutcomes;
use crate::transfer::execute::report::RowChangeKind;
use crate::transfer::rows::{
    append_rows, for_each_row, get_cell, get_nested_row, nest_optional_row, nest_row, require_nested_row,
    write_scratch_row,
};

/// `[row, result]`. The result of a written row is what its insert returned, if anything, and that of a failed row is
/// its error.
#[derive(Clone, Copy)]
struct LogEntry<'a>(Row<'a>);

impl<'a> LogEntry<'a> {
    fn row(self) -> Row<'a> {
        require_nested_row(get_cell(self.0, 0))
    }

    fn result(self) -> Cell<'a> {
        get_cell(self.0, 1)
    }
}

/// Holds rows of one `RowChangeKind`.
#[derive(Default)]
pub struct WriteLog {
    written: Spool,
    failed: Spool,
    scratch: BatchBuilder,
}

impl WriteLog {
    pub fn add_written(&mut self, row: Row<'_>, returned_row: Option<Row<'_>>) -> Result<()> {
        self.written.push_row(write_scratch_row([nest_row(row), nest_optional_row(returned_row)], &mut self.scratch))
    }

    pub fn add_failed(&mut self, row: Row<'_>, error: &RowError) -> Result<()> {
        let error = Sentinel::from_error(error);
        self.failed.push_row(write_scratch_row([nest_row(row), error.as_cell()], &mut self.scratch))
    }

    pub fn count_failed(&self) -> u64 {
        self.failed.len()
    }

    /// Calls `visit` with each written row, and what its insert returned.
    pub fn for_each_written(&mut self, mut visit: impl FnMut(Row<'_>, Option<Row<'_>>) -> Result<()>) -> Result<()> {
        for_each_row(&mut self.written, |entry| visit(LogEntry(entry).row(), get_nested_row(LogEntry(entry).result())))
    }

    /// Calls `visit` with each failed row, and its error.
    pub fn for_each_failed(&mut self, mut visit: impl FnMut(Row<'_>, RowError) -> Result<()>) -> Result<()> {
        for_each_row(&mut self.failed, |entry| {
            let entry = LogEntry(entry);
            let error =
                Sentinel::get_error(entry.result()).ok_or_else(|| Error::internal("a failed row has no error"))?;
            visit(entry.row(), error)
        })
    }

    pub fn list_failed_rows(&mut self) -> Result<Spool> {
        let mut rows = Spool::default();
        for_each_row(&mut self.failed, |entry| rows.push_row(LogEntry(entry).row()))?;
        Ok(rows)
    }

    /// Removes the failed rows, so that they can be tried again.
    pub fn take_failed_rows(&mut self) -> Result<Spool> {
        let rows = self.list_failed_rows()?;
        self.failed = Spool::default();
        Ok(rows)
    }

    /// Returns a log of the failed rows whose key, as `write_key` encodes it, is in `keys`.
    pub async fn select_failed(
        &mut self,
        keys: HashJoinBuilder,
        write_key: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync,
    ) -> Result<Self> {
        let write_entry_key = |entry: Row<'_>, out: &mut Vec<u8>| write_key(LogEntry(entry).row(), out);
        let failed = collect_into_spool(keys.semi_join(self.failed.stream()?, write_entry_key)).await?;
        Ok(Self { failed, ..Self::default() })
    }

    /// Moves the written rows to a log of their own.
    pub fn take_written(&mut self) -> Self {
        Self { written: std::mem::take(&mut self.written), ..Self::default() }
    }

    pub fn discard_written(&mut self) {
        self.written = Spool::default();
    }

    pub fn append(&mut self, mut other: Self) -> Result<()> {
        append_rows(&mut self.written, &mut other.written)?;
        append_rows(&mut self.failed, &mut other.failed)
    }

    /// Rejects the failed rows, and records the written ones.
    pub fn record_outcomes(
        mut self,
        table: TableContext<'_>,
        kind: RowChangeKind,
        outcomes: &mut RowOutcomes,
    ) -> Result<()> {
        self.for_each_failed(|row, error| outcomes.rejected_rows.reject_write(table, kind, row, error))?;
        let mut rows = BatchBuilder::default();
        let mut returned_rows = BatchBuilder::default();
        for entries in self.written.read()? {
            for entry in entries?.rows().map(LogEntry) {
                rows.push_row(entry.row());
                if let Some(returned_row) = get_nested_row(entry.result()) {
                    returned_rows.push_row(returned_row);
                }
            }
            outcomes.record_written_rows(table, kind, &rows.finish(), returned_rows.finish_if_not_empty().as_ref())?;
        }
        Ok(())
    }
}
