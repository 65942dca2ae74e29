//! Sends rows of one kind to the destination, in as few statements as it can. A dry run only records them.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::executor::execute_statement;
use super::log::WriteLog;
use super::sink::{DiffSummary, OnFailure, OutcomeSink, WriteMode};
use super::statement::Statement;
use crate::connector::Writer;
use crate::data::{Batch, BatchBuilder, BatchStream, Cell};
use crate::error::{Error, Result};
use crate::operator::{Spool, stream_batches};
use crate::run::RunPhase;
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::destination::Destination;
use crate::transfer::execute::foreign_keys::reject_dangling_writes;
use crate::transfer::execute::join::list_self_link_indices;
use crate::transfer::execute::layout::Sentinel;
use crate::transfer::execute::outcomes::{RejectedRows, RowOutcomes, record_skipped_row};
use crate::transfer::execute::report::RowChangeKind::{self, Delete, Insert, Update};
use crate::transfer::plan::MappedField;
use crate::transfer::rows::{append_rows, filter_rows, get_cell};

/// Rows that omit different fields need different statements. This many bytes of rows are grouped at a time.
const GROUPING_BYTES: usize = 8 << 20;

/// The rows that its methods take are `MappedRow`s, `UpdateRow`s or `DeleteRow`s, according to `kind`.
pub struct TableWriter<'a> {
    pub table: TableContext<'a>,
    pub destination: &'a mut Destination,
    pub outcomes: &'a mut RowOutcomes,
    pub(super) summary: DiffSummary,
}

impl<'a> TableWriter<'a> {
    /// Creates a writer with an empty `DiffSummary`: no update or delete of the table can release a unique value.
    pub fn new(table: TableContext<'a>, destination: &'a mut Destination, outcomes: &'a mut RowOutcomes) -> Self {
        Self { table, destination, outcomes, summary: DiffSummary::default() }
    }

    /// Writes `rows`, and records their outcomes. Returns the inserts or updates that must wait for other writes.
    pub async fn write_rows(&mut self, kind: RowChangeKind, rows: BatchStream<'_>) -> Result<Spool> {
        let table = self.table;
        let mut dangling_rows = RejectedRows::default();
        let mut postponed_rows = Spool::default();
        let mut failed_rows = {
            let mut rows = rows;
            if kind == Update || (kind == Insert && table.definition().add) {
                rows = reject_dangling_writes(table, kind, rows, &mut dangling_rows);
                rows = postpone_unresolved_links(table, rows, &mut postponed_rows);
            }
            let mut sink = OutcomeSink::new(table, kind, WriteMode::Final, self.summary, self.outcomes);
            send_rows(self.destination, &mut sink, rows, &[]).await?;
            sink.into_postponed_rows()
        };
        self.outcomes.rejected_rows.append(dangling_rows)?;
        append_rows(&mut postponed_rows, &mut failed_rows)?;
        Ok(postponed_rows)
    }

    /// Writes `rows`, and returns their outcomes without recording them, so that the caller can retry or roll back.
    pub async fn try_write_rows(
        &mut self,
        kind: RowChangeKind,
        rows: &mut Spool,
        on_failure: OnFailure,
    ) -> Result<WriteLog> {
        self.try_write_with_nulls(kind, rows, &[], on_failure).await
    }

    /// As `try_write_rows`, but writes null in the fields at `null_indices`.
    pub async fn try_write_with_nulls(
        &mut self,
        kind: RowChangeKind,
        rows: &mut Spool,
        null_indices: &[usize],
        on_failure: OnFailure,
    ) -> Result<WriteLog> {
        let mut sink =
            OutcomeSink::new(self.table, kind, WriteMode::Tentative(on_failure), self.summary, self.outcomes);
        send_rows(self.destination, &mut sink, rows.stream()?, null_indices).await?;
        Ok(sink.into_log())
    }

    /// Updates only the fields at `field_indices`, and returns a log of the rows that failed.
    pub async fn try_update_fields(&mut self, rows: &mut Spool, field_indices: &[usize]) -> Result<WriteLog> {
        let mode = WriteMode::Tentative(OnFailure::IsolateRows);
        let mut sink = OutcomeSink::new(self.table, Update, mode, self.summary, self.outcomes);
        if let Some(writer) = self.destination.as_writer() {
            let statement = Statement::for_fields(self.table, Update, field_indices);
            execute_statement(&statement, writer, &mut sink, rows.stream()?).await?;
        }
        let mut log = sink.into_log();
        log.discard_written();
        Ok(log)
    }

    /// Makes the outcomes in `log` final.
    pub fn record_log(&mut self, kind: RowChangeKind, log: WriteLog) -> Result<()> {
        log.record_outcomes(self.table, kind, self.outcomes)
    }
}

/// Streams the rows that can be written now, and adds those with an unresolved self link to `postponed_rows`.
fn postpone_unresolved_links<'a>(
    table: TableContext<'_>,
    rows: BatchStream<'a>,
    postponed_rows: &'a mut Spool,
) -> BatchStream<'a> {
    let link_indices = list_self_link_indices(table.node);
    if link_indices.is_empty() {
        return rows;
    }
    filter_rows(rows, move |row| {
        if link_indices.iter().all(|index| Sentinel::get_unresolved_link(get_cell(row, *index)).is_none()) {
            return Ok(true);
        }
        postponed_rows.push_row(row).map(|()| false)
    })
}

/// Boxed, since many callers lead to this large future.
fn send_rows<'a>(
    destination: &'a mut Destination,
    sink: &'a mut OutcomeSink<'_>,
    rows: BatchStream<'a>,
    null_indices: &'a [usize],
) -> BoxFuture<'a, Result<()>> {
    // A row error that the source reports must not pass for the destination's rejection of the statement.
    let rows = rows.map_err(|error| match error {
        Error::BadRows { message, .. } => Error::failed(message),
        other => other,
    });
    let mut rows: BatchStream<'a> = rows.try_filter(|batch| std::future::ready(!batch.is_empty())).boxed();
    async move {
        let table = sink.table;
        if sink.kind == Insert && !table.definition().add {
            while let Some(batch) = rows.try_next().await? {
                for row in batch.rows() {
                    record_skipped_row(table, row)?;
                }
                table.count_unchanged(batch.len());
            }
        } else if let Some(writer) = destination.as_writer() {
            send_by_omitted_fields(writer, sink, rows, null_indices).await?;
        } else {
            while let Some(batch) = rows.try_next().await? {
                table.reporter().advance_progress(batch.len(), RunPhase::Writing);
                sink.record_written(&batch, None)?;
            }
        }
        Ok(())
    }
    .boxed()
}

/// Groups `rows` by the fields that they leave absent, and executes a statement for each group.
async fn send_by_omitted_fields(
    writer: &mut dyn Writer,
    sink: &mut OutcomeSink<'_>,
    mut rows: BatchStream<'_>,
    null_indices: &[usize],
) -> Result<()> {
    let table = sink.table;
    let kind = sink.kind;
    let fields = &table.node.mapping.fields;
    let optional_indices: Vec<_> = (0..fields.len()).filter(|index| can_omit(&fields[*index], kind)).collect();
    if optional_indices.is_empty() || (kind == Update && table.node.keeps_history()) {
        return execute_statement(&Statement::new(table, kind, &[], null_indices), writer, sink, rows).await;
    }
    let mut groups = BTreeMap::<Vec<usize>, Vec<Batch>>::new();
    let mut buffered_bytes = 0;
    loop {
        let batch = rows.try_next().await?;
        if let Some(batch) = &batch {
            buffered_bytes += batch.bytes().len();
            for (omitted_indices, mut group) in group_by_omitted_fields(batch, &optional_indices) {
                groups.entry(omitted_indices).or_default().push(group.finish());
            }
        }
        if batch.is_none() || buffered_bytes >= GROUPING_BYTES {
            for (omitted_indices, batches) in std::mem::take(&mut groups) {
                let statement = Statement::new(table, kind, &omitted_indices, null_indices);
                execute_statement(&statement, writer, sink, stream_batches(batches.into_iter().map(Ok))).await?;
            }
            buffered_bytes = 0;
        }
        if batch.is_none() {
            return Ok(());
        }
    }
}

fn group_by_omitted_fields(batch: &Batch, optional_indices: &[usize]) -> BTreeMap<Vec<usize>, BatchBuilder> {
    let mut groups = BTreeMap::<Vec<usize>, BatchBuilder>::new();
    let mut omitted_indices = Vec::new();
    for row in batch.rows() {
        omitted_indices.clear();
        for (index, cell) in row.cells().enumerate() {
            if cell == Cell::Absent && optional_indices.contains(&index) {
                omitted_indices.push(index);
            }
        }
        match groups.get_mut(&omitted_indices) {
            Some(group) => group.push_row(row),
            None => groups.entry(omitted_indices.clone()).or_default().push_row(row),
        }
    }
    groups
}

/// Whether `field` may be absent in a row, and omitting it from the statement differs from writing null.
fn can_omit(field: &MappedField, kind: RowChangeKind) -> bool {
    let differs_from_null = match kind {
        Insert => field.column.has_default,
        Update => !field.insert_only,
        Delete => false,
    };
    differs_from_null && field.may_be_absent && !field.is_key
}
