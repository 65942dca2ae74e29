//! Reads the source rows of a sub-transfer or a gather.
//!
//! A row with an invalid value in a `sourceLinks` field matches no parent, but the source still has it. So it is
//! rejected, and its copy must not be deleted.

use super::inexact_matches::reject_inexact_matches;
use crate::connector::{Reader, Select, get_column_capabilities};
use crate::data::{BatchStream, Cell, Row};
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::execute::context::{AttemptContext, TableContext};
use crate::transfer::execute::layout::RowError;
use crate::transfer::execute::reporter::Rejection;
use crate::transfer::plan::{Join, Origin};
use crate::transfer::rows::{Key, ScanStrategy, count_batch_rows, filter_rows, get_cell, read_rows};

/// The source table of a child transfer, and its join with the parent.
#[derive(Clone, Copy)]
pub struct ChildSource<'a> {
    pub attempt: &'a AttemptContext<'a>,
    pub transfer_index: usize,
    pub select: &'a Select,
    pub join: &'a Join,
}

impl<'a> ChildSource<'a> {
    /// Streams at least the rows that belong to `parents`, and rejects those with an invalid link or an inexact match.
    /// Also returns whether it may have missed invalid links, because it asked only for the keys of `parents`.
    pub async fn read_rows(
        self,
        source: &'a mut dyn Reader,
        parents: &mut Spool,
        parent_key: &Key,
    ) -> Result<(BatchStream<'a>, bool)> {
        let Self { attempt, transfer_index, select, join } = self;
        reject_inexact_matches(attempt, transfer_index, source, select, join, parents, parent_key).await?;
        let columns = &join.child_columns;
        let can_be_invalid =
            columns.iter().any(|column| get_column_capabilities(column).can_be_invalid(column.data_type));
        let root = &attempt.plan.roots[attempt.plan.get_root_index(transfer_index)];
        // A run that reads all parents needs nearly all children anyway.
        let reads_all_parents = root.incremental_source.is_none() && root.mapping.select.conditions.is_empty();
        // A table with path fields has no rows other than those of its parents.
        let can_scan = select.table.path_fields.is_empty();
        let strategy = if can_scan && can_be_invalid && reads_all_parents && !parents.is_empty() {
            ScanStrategy::FullScan
        } else {
            ScanStrategy::for_keys(source, select, columns, parents, parent_key).await?
        };
        let may_miss_invalid_links = can_scan && can_be_invalid && !strategy.is_full_scan();
        let mut exact_select = Select { includes_malformed_rows: true, ..select.clone() };
        exact_select.exact_columns.extend(columns.iter().map(|column| column.name.clone()));
        let rows = strategy.read(source, &exact_select);
        Ok((if can_be_invalid { self.reject_invalid_links(rows) } else { rows }, may_miss_invalid_links))
    }

    fn reject_invalid_links(self, rows: BatchStream<'a>) -> BatchStream<'a> {
        filter_rows(rows, move |row| self.check_link_fields(row))
    }

    /// Returns whether the link fields of `row` are valid, and rejects it if not.
    fn check_link_fields(self, row: Row<'_>) -> Result<bool> {
        let Self { attempt, transfer_index, select, join } = self;
        let mut link_cells = join.child_key.cells(row).zip(&join.child_columns);
        let Some((cell, column)) = link_cells.find(|(cell, _)| matches!(cell, Cell::Invalid(_))) else {
            return Ok(true);
        };
        // A file's line is selected after its fields.
        let has_line = select.table.line_column.is_some();
        let field_count = select.columns.len() - usize::from(has_line);
        let line = if has_line { get_cell(row, field_count) } else { Cell::Null };
        let error = match line {
            Cell::Invalid(message) => RowError::new(String::from_utf8_lossy(message)),
            _ => RowError::with_detail(
                format!("The link field \"{}\" has a value that is not valid for its type.", column.name),
                format!("The value is {:?}.", cell.decode(column.data_type).to_string()),
            ),
        };
        let transfer = &attempt.plan.transfers[transfer_index];
        if transfer.definition().delete {
            attempt.suppress_deletes(format!("{}: {}", transfer.code, error.message));
        }
        let values = row.to_api_json(&select.columns[..field_count]);
        attempt.reporter.count_read(transfer_index, 1);
        let file_set = select.table.file_set.clone();
        attempt.reporter.reject_row(transfer_index, Rejection { line, file_set, ..Rejection::new(error, values) })?;
        Ok(false)
    }
}

/// Scans the whole source table of a sub-transfer for the invalid links that `ChildSource::read_rows` may have missed.
pub async fn scan_for_invalid_links(table: TableContext<'_>, source: &mut dyn Reader) -> Result<()> {
    let node = table.node;
    let Origin::SubTransfer(join) = &node.origin else { return Ok(()) };
    let child =
        ChildSource { attempt: table.attempt, transfer_index: node.transfer_index, select: &node.mapping.select, join };
    count_batch_rows(child.reject_invalid_links(read_rows(source, child.select))).await.map(drop)
}
