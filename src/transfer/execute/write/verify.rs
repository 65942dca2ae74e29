//! Reads rows back after a statement whose row count does not prove that each row was written. A trigger, a rule or a
//! row-level security policy can skip a write without an error.

use super::sink::OutcomeSink;
use super::statement::Statement;
use crate::connector::{Reader, Select, Writer};
use crate::data::{Batch, BatchBuilder, DataType, Row, Value};
use crate::error::{Error, Result, Violation};
use crate::operator::{Aggregate, AggregateFunction, GroupRows, HashJoinBuilder, Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::equality::is_field_changed;
use crate::transfer::execute::layout::{RowError, UpdateRow};
use crate::transfer::execute::report::RowChangeKind::{self, Delete, Insert, Update};
use crate::transfer::plan::{MappedField, PlanNode};
use crate::transfer::rows::{
    count_batch_rows, for_each_row, get_cell, partition_by_match, read_by_keys, read_matching_rows, read_rows,
    write_scratch_row,
};

/// What became of the rows of one statement. Unless they are `Written`, it has been rolled back.
pub enum StatementOutcome {
    /// With the values that an insert returned, if it was asked for any.
    Written(Option<Batch>),
    /// The destination skipped some rows, which are recorded as failed. These are the others.
    PartlySkipped(Spool),
    /// It is not known which rows are at fault.
    Failed(StatementError),
}

pub struct StatementError {
    pub error: RowError,
    pub violation: Option<Violation>,
}

impl StatementOutcome {
    /// The destination has skipped unknown rows.
    pub fn skipped(node: &PlanNode, kind: RowChangeKind) -> Self {
        Self::Failed(StatementError {
            error: build_skipped_write_error(node, kind),
            violation: Some(Violation::Trigger),
        })
    }
}

/// Rolls back to the savepoint if `error` is caused by rows. Returns any other error.
pub async fn roll_back_row_error(writer: &mut dyn Writer, error: Error) -> Result<StatementOutcome> {
    let Error::BadRows { message, detail, violation } = error else { return Err(error) };
    writer.roll_back_to_savepoint().await?;
    Ok(StatementOutcome::Failed(StatementError { error: RowError { message, detail }, violation }))
}

pub fn build_skipped_write_error(node: &PlanNode, kind: RowChangeKind) -> RowError {
    let table = &node.destination_table.name;
    let cause = "a trigger, a rule or a row-level security policy";
    RowError::new(match kind {
        Insert => format!("The row is not in \"{table}\" after its insert: {cause} skipped it."),
        Update => {
            format!(
                "The row of \"{table}\" was not updated: {cause} skipped it, or another session deleted it meanwhile."
            )
        }
        Delete => format!("The row is still in \"{table}\" after its delete: {cause} skipped it."),
    })
}

/// Whether a row count that equals the number of sent rows proves that each was written.
pub async fn can_trust_row_count(writer: &mut dyn Writer, sink: &OutcomeSink<'_>) -> Result<bool> {
    let table = sink.table;
    let node = table.node;
    // A key that matches two rows would make up for one that matches none.
    let may_count_twice = sink.kind == Update && sink.summary.has_duplicate_destination_keys;
    if node.destination_table.has_unreliable_row_counts || may_count_twice {
        return Ok(false);
    }
    // A trigger that changes the key stores a row that no later run finds, so that each would insert it again.
    let needs_stored_key =
        sink.kind == Insert && is_looked_up(node) && node.destination_exists && node.link_storage.is_none();
    // An AFTER trigger can remove a row that was counted, and `move` would then delete its only copy.
    let needs_stored_row = table.plan().has_move && table.destination_capabilities().triggers_can_write_own_table;
    if !needs_stored_key && !needs_stored_row {
        return Ok(true);
    }
    Ok(!table.get_constraints(writer).await?.has_triggers)
}

fn is_looked_up(node: &PlanNode) -> bool {
    !node.definition().disable_dest_lookup && !node.mapping.key.is_empty()
}

/// Checks what `statement` has done with `sent_rows`.
pub async fn verify_rows(
    statement: &Statement<'_>,
    writer: &mut dyn Writer,
    sink: &mut OutcomeSink<'_>,
    sent_rows: &mut Spool,
) -> Result<StatementOutcome> {
    let table = sink.table;
    if sink.kind == Insert && !is_looked_up(table.node) {
        return verify_table_growth(table, statement, writer, sent_rows).await;
    }
    let (mut skipped_rows, written_rows) = partition_skipped_rows(writer, sink, sent_rows).await?;
    if skipped_rows.is_empty() {
        return Ok(StatementOutcome::Written(None));
    }
    // A rejected row must leave nothing behind, not even what its trigger wrote.
    writer.roll_back_to_savepoint().await?;
    let error = build_skipped_write_error(table.node, sink.kind);
    for_each_row(&mut skipped_rows, |row| sink.record_failed(row, error.clone()))?;
    Ok(StatementOutcome::PartlySkipped(written_rows))
}

/// Checks that the inserted `rows` are stored under the keys in `returned_rows`.
pub async fn verify_returned_keys(
    writer: &mut dyn Writer,
    sink: &OutcomeSink<'_>,
    rows: &Batch,
    returned_rows: Batch,
) -> Result<StatementOutcome> {
    let node = sink.table.node;
    if node.mapping.key.is_empty() || can_trust_row_count(writer, sink).await? {
        return Ok(StatementOutcome::Written(Some(returned_rows)));
    }
    let mut inserted_rows = Spool::default();
    let mut scratch = BatchBuilder::default();
    for (row, returned_row) in rows.rows().zip(returned_rows.rows()) {
        let cells = row.cells().enumerate().map(|(index, cell)| {
            let returned_index = node.returned_indices.iter().position(|returned| *returned == index);
            returned_index.map_or(cell, |returned_index| get_cell(returned_row, returned_index))
        });
        inserted_rows.push_row(write_scratch_row(cells, &mut scratch))?;
    }
    let (skipped_rows, _) = partition_skipped_rows(writer, sink, &mut inserted_rows).await?;
    if skipped_rows.is_empty() {
        return Ok(StatementOutcome::Written(Some(returned_rows)));
    }
    writer.roll_back_to_savepoint().await?;
    Ok(StatementOutcome::skipped(node, Insert))
}

/// Reads back the destination rows of `select` that have the key of one of `rows`, and indexes them by that key.
pub async fn index_destination_rows(
    destination: &mut dyn Reader,
    node: &PlanNode,
    select: &Select,
    rows: &mut Spool,
) -> Result<HashJoinBuilder> {
    let key = &node.mapping.key;
    key.build_index(read_by_keys(destination, select, &node.get_key_columns(), rows, key).await?).await
}

/// Splits `sent_rows` into those whose write was skipped, and the others. An inserted key must have been absent before.
async fn partition_skipped_rows(
    destination: &mut dyn Reader,
    sink: &OutcomeSink<'_>,
    sent_rows: &mut Spool,
) -> Result<(Spool, Spool)> {
    let OutcomeSink { table, kind, summary, .. } = *sink;
    let mapping = &table.node.mapping;
    let select = if kind == Delete { table.select_deletable_rows() } else { table.select_destination_rows() };
    let index = index_destination_rows(destination, table.node, &select, sent_rows).await?;
    let is_skipped = |row: Row<'_>, mut current_rows: GroupRows<'_>| {
        let exists = current_rows.clone().next().is_some();
        match kind {
            Insert => !exists,
            Delete => exists,
            Update if !exists => true,
            Update => current_rows.any(|current_row| {
                // Of several destination rows with one key, the update has the old values of only one.
                let old_row =
                    if summary.has_duplicate_destination_keys { current_row } else { UpdateRow::new(row).old_row() };
                is_update_skipped(&mapping.fields, row, old_row, current_row)
            }),
        }
    };
    partition_by_match(sent_rows, mapping.key.to_writer(), index, is_skipped).await
}

/// Whether `current_row` still needs the update to `new_row`, and none of the fields to change has changed. A trigger
/// that adjusts the new values has not skipped the update.
fn is_update_skipped(fields: &[MappedField], new_row: Row<'_>, old_row: Row<'_>, current_row: Row<'_>) -> bool {
    let mut is_outdated = false;
    let cells = new_row.cells().zip(old_row.cells()).zip(current_row.cells());
    for (field, ((new_cell, old_cell), current_cell)) in fields.iter().zip(cells) {
        if is_field_changed(field, new_cell, old_cell) && current_cell != old_cell {
            return false;
        }
        is_outdated |= is_field_changed(field, new_cell, current_cell);
    }
    is_outdated
}

/// Checks an insert into a table that may have had equal rows before, so that only a row count tells. To count the rows
/// before the insert, it rolls the insert back and repeats it.
async fn verify_table_growth(
    table: TableContext<'_>,
    statement: &Statement<'_>,
    writer: &mut dyn Writer,
    sent_rows: &mut Spool,
) -> Result<StatementOutcome> {
    let table_name = &table.node.destination_table.name;
    let has_insert_counter = writer.count_own_inserts(table_name).await?.is_some();
    if has_insert_counter {
        writer.roll_back_to_savepoint().await?;
    } else {
        // Other sessions' inserts can make this comparison fail, but never pass.
        let count_after = count_rows_like(table, writer, sent_rows).await?;
        writer.roll_back_to_savepoint().await?;
        if count_after < count_rows_like(table, writer, sent_rows).await? + sent_rows.len() {
            return Ok(StatementOutcome::skipped(table.node, Insert));
        }
    }
    let counter_before = writer.count_own_inserts(table_name).await?;
    let result = statement.execute(writer, sent_rows.stream()?).await;
    if let Err(error) = result {
        return roll_back_row_error(writer, error).await;
    }
    if let Some((before, after)) = counter_before.zip(writer.count_own_inserts(table_name).await?)
        && after - before < sent_rows.len() as i64
    {
        writer.roll_back_to_savepoint().await?;
        return Ok(StatementOutcome::skipped(table.node, Insert));
    }
    Ok(StatementOutcome::Written(None))
}

/// Counts the destination rows that have the key of one of `rows` or, if not all of those have a key, all rows.
async fn count_rows_like(table: TableContext<'_>, destination: &mut dyn Reader, rows: &mut Spool) -> Result<u64> {
    let key = &table.node.mapping.key;
    let mut has_keys = !key.is_empty();
    for_each_row(rows, |row| {
        has_keys &= key.is_non_null_and_valid(row);
        Ok(())
    })?;
    let select = table.select_destination_rows();
    if !has_keys {
        return count_selected_rows(destination, select).await;
    }
    count_batch_rows(read_matching_rows(destination, &select, key, rows, key).await?).await
}

/// Counts the rows that pass the conditions of `select`, in a store that supports queries.
pub async fn count_selected_rows(reader: &mut dyn Reader, select: Select) -> Result<u64> {
    let aggregates = vec![Aggregate { function: AggregateFunction::Count, column: None, name: "row_count".into() }];
    let select = Select { columns: Vec::new(), aggregates, ..select };
    let batch = collect_into_spool(read_rows(reader, &select)).await?.read()?.next().transpose()?;
    match batch.as_ref().and_then(|batch| batch.rows().next()).map(|row| get_cell(row, 0).decode(DataType::Int64)) {
        Some(Value::Int(row_count)) => Ok(row_count as u64),
        _ => Err(Error::internal("count(*) returned no number")),
    }
}
