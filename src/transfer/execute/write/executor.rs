//! Executes one statement under a savepoint, checks its row count, and finds the rows at fault if it fails.

use futures::{StreamExt, TryStreamExt, stream};

use super::constraints::can_reordering_help;
use super::sink::{OnFailure, OutcomeSink, WriteMode};
use super::statement::Statement;
use super::verify::{self, StatementError, StatementOutcome, roll_back_row_error};
use crate::connector::{PrecheckFailure, Writer};
use crate::data::{Batch, BatchBuilder, BatchStream, Row};
use crate::error::{Error, Result};
use crate::limits::{MAX_DESTINATION_REJECTIONS, MAX_REORDER_REJECTIONS};
use crate::operator::Spool;
use crate::run::RunPhase;
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::RowError;
use crate::transfer::execute::report::RowChangeKind::{Delete, Insert};
use crate::transfer::execute::reporter::Rejection;

/// Rows that cannot all be written at once are written in chunks of this size, each under a savepoint.
const CHUNK_BYTES: usize = 2 << 20;
/// Where any failure ends the run, the sent rows are kept only up to this size, to name the row at fault.
const MAX_OPTIONAL_REPLAY_BYTES: usize = 32 << 20;

/// Writes all `rows` in one statement and, only if that fails or must return values, in chunks.
pub async fn execute_statement(
    statement: &Statement<'_>,
    writer: &mut dyn Writer,
    sink: &mut OutcomeSink<'_>,
    rows: BatchStream<'_>,
) -> Result<()> {
    let table = sink.table;
    let mut rows = rows.fuse();
    let Some(first_batch) = rows.try_next().await? else { return Ok(()) };
    let second_batch = rows.try_next().await?;
    let is_large = second_batch.is_some();
    // A tentative write repeats rows that have already advanced the progress.
    let counts_progress = sink.mode == WriteMode::Final;
    let advance_progress = move |batch: &Batch| {
        table.reporter().advance_progress(if counts_progress { batch.len() } else { 0 }, RunPhase::Writing);
    };
    let first_batches: Vec<Result<Batch>> = [first_batch].into_iter().chain(second_batch).map(Ok).collect();
    let mut rows = stream::iter(first_batches).chain(rows).inspect_ok(advance_progress).boxed();

    let mut executor = Executor { table, statement, writer, sink };
    if !statement.returned_columns.is_empty() {
        return executor.write_in_chunks(rows).await;
    }
    let Some(UnwrittenRows { rows: mut sent_rows, error }) =
        executor.write_in_one_statement(&mut rows, is_large).await?
    else {
        return Ok(());
    };
    let mut rows = sent_rows.stream()?.chain(rows).boxed();
    if let Some(error) = error
        && !executor.should_isolate_failures().await?
    {
        while let Some(batch) = rows.try_next().await? {
            executor.sink.postpone(&batch, &error)?;
        }
        return Ok(());
    }
    executor.write_in_chunks(rows).await
}

/// The rows of a statement that was rolled back.
struct UnwrittenRows {
    rows: Spool,
    /// None if the rows at fault are known, and are not among `rows`.
    error: Option<RowError>,
}

/// What a statement has consumed of its stream.
struct SentRows {
    /// None once it has outgrown `max_replay_bytes`.
    replay_buffer: Option<Spool>,
    max_replay_bytes: usize,
    row_count: usize,
    byte_count: usize,
    last_batch: Batch,
}

impl SentRows {
    fn new(max_replay_bytes: usize) -> Self {
        Self {
            replay_buffer: Some(Spool::default()),
            max_replay_bytes,
            row_count: 0,
            byte_count: 0,
            last_batch: Batch::default(),
        }
    }

    fn add(&mut self, batch: Batch) -> Result<Batch> {
        self.row_count += batch.len();
        self.byte_count += batch.bytes().len();
        self.last_batch = batch.clone();
        if self.byte_count > self.max_replay_bytes {
            self.replay_buffer = None;
        }
        if let Some(replay_buffer) = &mut self.replay_buffer {
            replay_buffer.push(batch.clone())?;
        }
        Ok(batch)
    }
}

struct Executor<'a, 's> {
    table: TableContext<'a>,
    statement: &'a Statement<'a>,
    writer: &'a mut dyn Writer,
    sink: &'a mut OutcomeSink<'s>,
}

impl Executor<'_, '_> {
    /// Streams `rows` into one statement. If that is rolled back, returns the rows that it has consumed.
    async fn write_in_one_statement(
        &mut self,
        rows: &mut BatchStream<'_>,
        is_large: bool,
    ) -> Result<Option<UnwrittenRows>> {
        let table = self.table;
        let kind = self.sink.kind;
        let trusts_row_count = verify::can_trust_row_count(self.writer, self.sink).await?;
        let needs_replay = !trusts_row_count || self.needs_replay_buffer(is_large).await?;
        let mut sent = SentRows::new(if needs_replay { usize::MAX } else { MAX_OPTIONAL_REPLAY_BYTES });

        self.writer.set_savepoint().await?;
        let rows = rows.map(|batch| sent.add(batch?)).boxed();
        let result =
            if kind == Insert && is_large && self.sink.mode == WriteMode::Final && !table.node.destination_exists {
                self.statement.load_new_table(self.writer, rows).await
            } else {
                self.statement.execute(self.writer, rows).await
            };
        let outcome = match (result, &mut sent.replay_buffer) {
            (Ok(row_count), _) if trusts_row_count && row_count == sent.row_count as u64 => {
                StatementOutcome::Written(None)
            }
            (Ok(_), Some(replay_buffer)) => {
                verify::verify_rows(self.statement, self.writer, self.sink, replay_buffer).await?
            }
            // Without triggers, only another session or a cascade can have made a delete unnecessary.
            (Ok(_), None) if kind == Delete => StatementOutcome::Written(None),
            (Ok(_), None) => StatementOutcome::skipped(table.node, kind),
            (Err(error), _) => roll_back_row_error(self.writer, error).await?,
        };

        match (outcome, sent.replay_buffer) {
            (StatementOutcome::Written(_), Some(mut replay_buffer)) if self.sink.needs_written_rows() => {
                let mut batches = replay_buffer.stream()?;
                while let Some(batch) = batches.try_next().await? {
                    self.sink.record_written(&batch, None)?;
                }
            }
            (StatementOutcome::Written(_), _) => {
                self.sink.outcomes.record_written_count(table, kind, sent.row_count, &sent.last_batch);
            }
            (StatementOutcome::PartlySkipped(rows), _) => return Ok(Some(UnwrittenRows { rows, error: None })),
            (StatementOutcome::Failed(failure), Some(rows)) => {
                return Ok(Some(UnwrittenRows { rows, error: Some(failure.error) }));
            }
            // There is no replay buffer only without `continueOnError`, so this fails the run.
            (StatementOutcome::Failed(failure), None) => {
                table
                    .reporter()
                    .reject_row(table.node.transfer_index, Rejection::new(failure.error, Default::default()))?;
            }
        }
        Ok(None)
    }

    /// Whether all sent rows must be kept: to record them, to name a file's line, or to write them again.
    async fn needs_replay_buffer(&mut self, is_large: bool) -> Result<bool> {
        let table = self.table;
        if self.sink.needs_written_rows()
            || table.definition().continue_on_error
            || table.node.mapping.line_index.is_some()
        {
            return Ok(true);
        }
        // A single batch is kept anyway, which saves the query for the constraints.
        if !is_large {
            return Ok(false);
        }
        let constraints = table.get_constraints(self.writer).await?;
        Ok(constraints.has_triggers || can_reordering_help(table.node, &constraints, self.sink.summary))
    }

    /// Whether to search a failed statement for the rows at fault. Otherwise all its rows are postponed.
    async fn should_isolate_failures(&mut self) -> Result<bool> {
        match self.sink.mode {
            WriteMode::Tentative(on_failure) => Ok(on_failure == OnFailure::IsolateRows),
            WriteMode::Final if self.sink.kind == Delete => Ok(true),
            WriteMode::Final => {
                let constraints = self.table.get_constraints(self.writer).await?;
                Ok(!can_reordering_help(self.table.node, &constraints, self.sink.summary))
            }
        }
    }

    async fn write_in_chunks(&mut self, mut rows: BatchStream<'_>) -> Result<()> {
        let mut chunk = BatchBuilder::default();
        while let Some(batch) = rows.try_next().await? {
            for row in batch.rows() {
                chunk.push_row(row);
            }
            if chunk.byte_len() >= CHUNK_BYTES {
                self.write_with_bisection(chunk.finish()).await?;
            }
        }
        self.write_with_bisection(chunk.finish()).await
    }

    /// Writes `chunk`. A part of it that fails is halved, until the rows at fault stand alone.
    async fn write_with_bisection(&mut self, chunk: Batch) -> Result<()> {
        let mut stack = vec![chunk];
        // A rollback leaves the savepoint set.
        let mut has_savepoint = false;
        let mut can_precheck = self.sink.kind == Insert;
        while let Some(rows) = stack.pop() {
            if rows.is_empty() {
                continue;
            }
            if !has_savepoint {
                self.writer.set_savepoint().await?;
            }
            let outcome = self.write_batch(&rows).await?;
            has_savepoint = !matches!(outcome, StatementOutcome::Written(_));
            match outcome {
                StatementOutcome::Written(returned_rows) => self.sink.record_written(&rows, returned_rows.as_ref())?,
                StatementOutcome::PartlySkipped(mut other_rows) => {
                    stack.extend(other_rows.read()?.collect::<Result<Vec<_>>>()?.into_iter().rev());
                }
                StatementOutcome::Failed(failure) => {
                    if !self.should_isolate_failures().await? {
                        self.sink.postpone(&rows, &failure.error)?;
                    } else if rows.len() == 1 {
                        self.record_isolated_failure(Row::new(rows.bytes()), failure).await?;
                    } else if std::mem::take(&mut can_precheck)
                        && let Some(other_rows) = self.remove_precheck_failures(&rows).await?
                    {
                        stack.push(other_rows);
                    } else {
                        let (first_half, second_half) = rows.split_at(rows.len() / 2);
                        stack.extend([second_half, first_half]);
                    }
                }
            }
        }
        Ok(())
    }

    /// The savepoint must be set.
    async fn write_batch(&mut self, rows: &Batch) -> Result<StatementOutcome> {
        let statement = self.statement;
        if !statement.returned_columns.is_empty() {
            let values = statement.project_rows(rows);
            let result = self.writer.insert_returning(&statement.target, values, &statement.returned_columns).await;
            return match result {
                Ok(returned_rows) => verify::verify_returned_keys(self.writer, self.sink, rows, returned_rows).await,
                Err(error) => roll_back_row_error(self.writer, error).await,
            };
        }
        let result = statement.execute(self.writer, rows.clone().into_stream()).await;
        let row_count = match result {
            Ok(row_count) => row_count,
            Err(error) => return roll_back_row_error(self.writer, error).await,
        };
        if row_count == rows.len() as u64 && verify::can_trust_row_count(self.writer, self.sink).await? {
            return Ok(StatementOutcome::Written(None));
        }
        let mut sent_rows = Spool::default();
        sent_rows.push(rows.clone())?;
        verify::verify_rows(statement, self.writer, self.sink, &mut sent_rows).await
    }

    /// Asks the destination which of `rows` an insert would reject, which is cheaper than bisection. If it names any,
    /// records those and returns the others.
    async fn remove_precheck_failures(&mut self, rows: &Batch) -> Result<Option<Batch>> {
        let failures =
            self.writer.precheck_constraints(&self.statement.target, self.statement.project_rows(rows)).await?;
        if failures.is_empty() {
            return Ok(None);
        }
        let mut failures = failures.into_iter().peekable();
        let mut other_rows = BatchBuilder::default();
        for (index, row) in rows.rows().enumerate() {
            match failures.next_if(|failure| failure.row_index == index) {
                Some(PrecheckFailure { message, detail, .. }) => {
                    self.sink.record_failed(row, RowError::with_detail(message, detail))?;
                }
                None => other_rows.push_row(row),
            }
        }
        Ok(Some(other_rows.finish()))
    }

    async fn record_isolated_failure(&mut self, row: Row<'_>, failure: StatementError) -> Result<()> {
        if self.is_fatal(&failure).await? {
            return self.sink.reject(row, failure.error);
        }
        self.sink.outcomes.isolated_failure_count += 1;
        let limit =
            if self.sink.mode == WriteMode::Final { MAX_DESTINATION_REJECTIONS } else { MAX_REORDER_REJECTIONS };
        if self.sink.outcomes.isolated_failure_count <= limit {
            return self.sink.record_failed(row, failure.error);
        }
        let code = &self.table.node.transfer.code;
        let cause = failure.error.message.clone();
        self.sink.reject(row, failure.error)?;
        Err(Error::failed(format!(
            "{code}: The destination rejected more than {limit} rows, so nothing was changed. {cause} See the run's dataErrors."
        )))
    }

    /// Whether a row with `failure` fails the run whatever the order of the other writes, so that searching on is useless.
    async fn is_fatal(&mut self, failure: &StatementError) -> Result<bool> {
        if self.table.definition().continue_on_error
            || self.sink.kind == Delete
            || !self.statement.null_indices.is_empty()
        {
            return Ok(false);
        }
        Ok(!self.table.get_constraints(self.writer).await?.may_depend_on_order(failure.violation.as_ref()))
    }
}
