//! Inserts and updates records, and runs the table's steps on them.
//!
//! A step may derive a record in another table from each record. That write runs the other table's steps, so these
//! functions are mutually recursive. `validate_table_chains` bounds the depth.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use super::step_outputs::{StepOutputs, require_unchanged_keys};
use super::{LockedTable, WriteTransaction};
use crate::connector::{Select, WriteTarget};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Column, Condition, DataType, KeySet, Row, Value};
use crate::error::Result;
use crate::integration_table::pipeline::{StepPipeline, StepTarget, TransformedBatch};
use crate::integration_table::record::inserted_state::{RecordState, RecordUpdater};
use crate::integration_table::record::layout::{
    CREATE_TS, Cells, ERROR, FALSE_CELL, ID, INSERTED, ORIGIN, PAYLOAD, UPDATE_TS, get_record_id,
};
use crate::integration_table::record::undeclared::track_undeclared_names;
use crate::operator::Spool;
use crate::run::RunCounts;

/// The result of an insert. The records have consecutive ids, starting at `first_id`.
#[derive(Clone, Copy, Debug, Default)]
pub struct InsertSummary {
    pub first_id: i64,
    pub record_count: i64,
    /// The number of records on which a step failed. They are stored too.
    pub error_count: i64,
}

/// Which records `update_records` writes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UpdateMode {
    /// The records are as stored, so only those that the steps change.
    ChangedOnly,
    /// The caller has changed their fields.
    All,
    /// The caller may also have given them a payload.
    AllWithPayload,
}

/// `rows` have a cell for each of `input_columns`, which are columns of the table.
pub(crate) fn insert_records<'a>(
    transaction: &'a mut WriteTransaction,
    locked: &'a mut LockedTable,
    input_columns: &'a [Column],
    rows: BatchStream<'a>,
) -> BoxFuture<'a, Result<InsertSummary>> {
    Box::pin(async move {
        let pipeline = transaction.compile_steps(&locked.definition, RecordState::Stored).await?;
        let target = WriteTarget::new(&locked.table, locked.definition.get_columns());
        let input_indices: Vec<_> = (target.columns.iter())
            .map(|column| input_columns.iter().position(|input| input.name == column.name))
            .collect();
        let timestamp = locked.metadata.advance_timestamp();
        let first_id = locked.metadata.last_id + 1;
        let mut outputs = StepOutputs::new(&*pipeline);

        let last_id = &mut locked.metadata.last_id;
        let new_records = rows.map_ok(|batch| build_new_records(&batch, &input_indices, last_id, &timestamp));
        let transformed = pipeline.clone().transform_records(new_records.boxed()).map(|batch| {
            let mut batch = batch?;
            require_unchanged_keys(&batch, &target.columns, &locked.lookup_key_indices)?;
            outputs.add_batch(&mut batch)?;
            Ok(batch.after)
        });
        transaction.session.insert(&target, transformed.boxed()).await?;

        let record_count = locked.metadata.last_id + 1 - first_id;
        let summary = InsertSummary { first_id, record_count, error_count: outputs.error_count };
        locked.metadata.record_count += record_count;
        save_step_outputs(transaction, locked, &*pipeline, outputs, false).await?;
        Ok(summary)
    })
}

/// Adds the built-in columns to input rows. `input_indices` has the index of the input cell for each column.
fn build_new_records(rows: &Batch, input_indices: &[Option<usize>], last_id: &mut i64, timestamp: &Value<'_>) -> Batch {
    let mut records = BatchBuilder::default();
    let mut input_cells = Vec::new();
    for row in rows.rows() {
        input_cells.clear();
        input_cells.extend(row.cells());
        *last_id += 1;
        for (index, input_index) in input_indices.iter().enumerate() {
            match (index, input_index.map_or(Cell::Absent, |input_index| input_cells[input_index])) {
                (ID, _) => records.push_value(&Value::Int(*last_id), DataType::Int64),
                (CREATE_TS | UPDATE_TS, _) => records.push_value(timestamp, DataType::INSTANT),
                (ERROR, _) => records.push_cell(FALSE_CELL),
                (_, Cell::Absent) => records.push_cell(Cell::Null),
                (_, cell) => records.push_cell(cell),
            }
        }
        records.end_row();
    }
    records.finish()
}

/// Runs `pipeline` on full record rows, and stores the results. `update_ts` advances where the steps change a record.
pub(crate) fn update_records<'a>(
    transaction: &'a mut WriteTransaction,
    locked: &'a mut LockedTable,
    pipeline: Arc<dyn StepPipeline>,
    records: BatchStream<'a>,
    mode: UpdateMode,
) -> BoxFuture<'a, Result<RunCounts>> {
    Box::pin(async move {
        let columns = locked.definition.get_columns();
        let mut outputs = StepOutputs::new(&*pipeline);
        let mut updates = UpdateBuffer::new(mode, locked.metadata.advance_timestamp());
        let mut counts = RunCounts::default();
        let mut transformed = pipeline.clone().transform_records(records);
        while let Some(mut batch) = transformed.try_next().await? {
            require_unchanged_keys(&batch, &columns, &locked.lookup_key_indices)?;
            outputs.add_batch(&mut batch)?;
            updates.add_batch(&batch)?;
            counts.read.0 += batch.after.len() as i64;
        }

        let partial_columns: Vec<_> = (0..columns.len())
            .filter(|index| is_partial_row_column(*index))
            .map(|index| columns[index].clone())
            .collect();
        for (mut rows, columns) in [(updates.partial_rows, partial_columns), (updates.full_rows, columns)] {
            counts.updated.0 += rows.len() as i64;
            if !rows.is_empty() {
                transaction.session.update(&WriteTarget::new(&locked.table, columns), 1, rows.stream()?).await?;
            }
        }
        counts.unchanged.0 = counts.read.0 - counts.updated.0;
        counts.rejected.0 = outputs.error_count;
        save_step_outputs(transaction, locked, &*pipeline, outputs, true).await?;
        Ok(counts)
    })
}

/// The rows that `update_records` writes. Payloads are large and rarely change, so most rows omit them.
struct UpdateBuffer {
    mode: UpdateMode,
    update_ts: Value<'static>,
    /// Rows of the columns for which `is_partial_row_column` is true.
    partial_rows: Spool,
    full_rows: Spool,
}

impl UpdateBuffer {
    fn new(mode: UpdateMode, update_ts: Value<'static>) -> Self {
        Self { mode, update_ts, partial_rows: Spool::default(), full_rows: Spool::default() }
    }

    fn add_batch(&mut self, batch: &TransformedBatch) -> Result<()> {
        let mut buffer = BatchBuilder::default();
        for (before, after) in batch.before.rows().zip(batch.after.rows()) {
            let is_changed = has_visible_change(before, after);
            if !is_changed && self.mode == UpdateMode::ChangedOnly {
                continue;
            }
            let is_full_row = self.mode == UpdateMode::AllWithPayload || before.cell(PAYLOAD) != after.cell(PAYLOAD);
            buffer.clear();
            for (index, cell) in after.cells().enumerate() {
                if index == UPDATE_TS && is_changed {
                    buffer.push_value(&self.update_ts, DataType::INSTANT);
                } else if is_full_row || is_partial_row_column(index) {
                    buffer.push_cell(cell);
                }
            }
            let rows = if is_full_row { &mut self.full_rows } else { &mut self.partial_rows };
            rows.push_row(buffer.end_row())?;
        }
        Ok(())
    }
}

fn is_partial_row_column(index: usize) -> bool {
    !matches!(index, CREATE_TS | PAYLOAD | ORIGIN)
}

/// Whether the records differ in anything but their inserted state.
fn has_visible_change(before: Row<'_>, after: Row<'_>) -> bool {
    let mut cell_pairs = before.cells().zip(after.cells()).enumerate();
    before != after && cell_pairs.any(|(index, (before, after))| index != INSERTED && before != after)
}

/// Saves the table's metadata, and writes the derived records. After an update, those may already exist.
async fn save_step_outputs(
    transaction: &mut WriteTransaction,
    locked: &mut LockedTable,
    pipeline: &dyn StepPipeline,
    mut outputs: StepOutputs,
    is_update: bool,
) -> Result<()> {
    track_undeclared_names(&mut locked.metadata.undeclared_names, outputs.undeclared_names);
    locked.metadata.has_inserted_states |= pipeline.has_steps();
    transaction.save_metadata(locked).await?;
    for (target, output) in pipeline.targets().iter().zip(&mut outputs.targets) {
        write_derived_records(transaction, target, std::mem::take(&mut output.derived_records), is_update).await?;
    }
    for (target, output) in pipeline.targets().iter().zip(&mut outputs.targets) {
        delete_derived_records(transaction, target, &mut output.failed_source_ids).await?;
    }
    Ok(())
}

async fn write_derived_records(
    transaction: &mut WriteTransaction,
    target: &StepTarget,
    mut records: Spool,
    may_exist: bool,
) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    let mut locked = transaction.lock_table(&target.table).await?;
    if locked.definition.settings.fields != target.table.settings.fields {
        return Err(target.table.build_conflict_error(&locked.definition));
    }
    locked.metadata.has_inserted_states = true;
    if may_exist {
        records = update_derived_records(transaction, &mut locked, records).await?;
    }
    if !records.is_empty() {
        insert_records(transaction, &mut locked, &target.table.get_columns(), records.stream()?).await?;
    }
    Ok(())
}

/// Updates the stored records that have the origin of one of `records`. Returns the others, which are new.
async fn update_derived_records(
    transaction: &mut WriteTransaction,
    locked: &mut LockedTable,
    mut records: Spool,
) -> Result<Spool> {
    let pipeline = transaction.compile_steps(&locked.definition, RecordState::Inserted).await?;
    let updater = RecordUpdater {
        columns: locked.definition.get_columns(),
        is_by_step: true,
        has_steps: pipeline.has_steps(),
        update_ts: locked.metadata.advance_timestamp(),
    };
    let mut updated_records = Spool::default();
    let mut new_records = Spool::default();
    let mut buffer = BatchBuilder::default();
    for batch in records.read()? {
        let batch = batch?;
        let mut unmatched: HashMap<_, _> = batch.rows().map(|row| (get_origin(row), row)).collect();
        let select = build_select_by_origin(locked, locked.table.columns.clone(), unmatched.keys().cloned().collect());
        let mut stored_batches = transaction.session.select(&select).await?;
        while let Some(stored_batch) = stored_batches.try_next().await? {
            for stored in stored_batch.rows() {
                if let Some(changes) = unmatched.remove(&get_origin(stored)) {
                    let changes: Cells = changes.cells().collect();
                    updated_records.push_row(updater.apply_changes(stored, &changes, &mut buffer))?;
                }
            }
        }
        for row in batch.rows().filter(|row| unmatched.contains_key(&get_origin(*row))) {
            new_records.push_row(row)?;
        }
    }
    update_records(transaction, locked, pipeline, updated_records.stream()?, UpdateMode::AllWithPayload).await?;
    Ok(new_records)
}

/// Deletes the records that `target`'s step derived from `source_ids`, and recursively those derived from them.
fn delete_derived_records<'a>(
    transaction: &'a mut WriteTransaction,
    target: &'a StepTarget,
    source_ids: &'a mut Spool,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        if source_ids.is_empty() {
            return Ok(());
        }
        let mut locked = transaction.lock_table(&target.table).await?;
        let id_columns = vec![locked.table.columns[ID].clone()];
        let mut derived_ids = Spool::default();
        for batch in source_ids.read()? {
            let mut origins = Vec::new();
            for row in batch?.rows() {
                origins.push(target.format_origin(get_record_id(row)?));
            }
            let select = build_select_by_origin(&locked, id_columns.clone(), origins);
            let mut id_batches = transaction.session.select(&select).await?;
            while let Some(ids) = id_batches.try_next().await? {
                derived_ids.push(ids)?;
            }
        }
        if derived_ids.is_empty() {
            return Ok(());
        }
        let by_id = WriteTarget::new(&locked.table, id_columns);
        let deleted_count = transaction.session.delete(&by_id, derived_ids.stream()?).await?;
        transaction.subtract_deleted_records(&mut locked, deleted_count).await?;
        // Steps that are disabled now may have derived records earlier, so `compile_steps` does not apply.
        let pipeline = transaction.compiler.compile_for_write(&locked.definition, RecordState::Stored).await?;
        for next_target in pipeline.targets() {
            delete_derived_records(transaction, next_target, &mut derived_ids).await?;
        }
        Ok(())
    })
}

fn get_origin(record: Row<'_>) -> String {
    record.cell(ORIGIN).decode(DataType::TEXT).to_string()
}

fn build_select_by_origin(locked: &LockedTable, columns: Vec<Column>, origins: Vec<String>) -> Select {
    let keys = origins.into_iter().map(|origin| vec![Value::text(origin)]).collect();
    let key_set = KeySet { columns: vec![locked.table.columns[ORIGIN].clone()], keys };
    Select::new(&locked.table, columns).filter([Condition::KeyIn(key_set.into())])
}
