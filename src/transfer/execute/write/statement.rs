//! One INSERT, UPDATE or DELETE: its columns, and how a row becomes its values.
//!
//! With `RowVersioning`, a delete is an UPDATE of the end column. With `history`, an update is that UPDATE and an INSERT.

use futures::{StreamExt, TryStreamExt};

use crate::connector::{WriteTarget, Writer};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Column, DataType};
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::{MappedRow, UpdateRow};
use crate::transfer::execute::report::RowChangeKind::{self, Delete, Insert, Update};
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{count_batch_rows, write_row};

pub struct Statement<'a> {
    table: TableContext<'a>,
    kind: RowChangeKind,
    pub target: WriteTarget,
    /// The field for each of the first columns of `target`. Those of an update or a delete start with the key.
    field_indices: Vec<usize>,
    /// The encoded value, or null, for each further column of `target`, which are those of `RowVersioning`.
    timestamps: Vec<Option<[u8; 8]>>,
    /// The fields that are written as null, whatever the row holds.
    pub null_indices: &'a [usize],
    /// The columns whose values an insert must return.
    pub returned_columns: Vec<Column>,
}

impl<'a> Statement<'a> {
    /// Writes all fields that `kind` can write, except those at `omitted_indices`.
    pub fn new(
        table: TableContext<'a>,
        kind: RowChangeKind,
        omitted_indices: &[usize],
        null_indices: &'a [usize],
    ) -> Self {
        let mut written_indices = Vec::new();
        for (index, field) in table.node.mapping.fields.iter().enumerate() {
            let is_writable = match kind {
                Insert => true,
                Update => !field.is_key && !field.insert_only,
                Delete => false,
            };
            if is_writable && !field.is_generated && !omitted_indices.contains(&index) {
                written_indices.push(index);
            }
        }
        Self { null_indices, ..Self::for_fields(table, kind, &written_indices) }
    }

    /// Writes only the fields at `written_indices`.
    pub fn for_fields(table: TableContext<'a>, kind: RowChangeKind, written_indices: &[usize]) -> Self {
        let node = table.node;
        let mut field_indices = if kind == Insert { Vec::new() } else { node.mapping.key.indices().collect() };
        field_indices.extend_from_slice(written_indices);
        let mut target = WriteTarget::new(&node.destination_table, get_columns(node, &field_indices));
        if kind == Delete {
            target.conditions = node.destination_filters.clone();
        }
        let mut timestamps = Vec::new();
        if let Some(versioning) = &node.row_versioning {
            let now = table.attempt.started_at;
            target.columns.push(versioning.end_column.clone());
            timestamps.push((kind == Delete).then(|| encode_timestamp(now, &versioning.end_column)));
            if let Some(start_column) = versioning.start_column.as_ref().filter(|_| kind == Insert) {
                target.columns.push(start_column.clone());
                timestamps.push(Some(encode_timestamp(now, start_column)));
            }
        }
        let returned_columns = if kind == Insert { get_columns(node, &node.returned_indices) } else { Vec::new() };
        Self { table, kind, target, field_indices, timestamps, null_indices: &[], returned_columns }
    }

    /// Returns `rows` in the columns of the target.
    pub fn project_rows(&self, rows: &Batch) -> Batch {
        let mapping = &self.table.node.mapping;
        let is_identity = self.kind == Insert
            && mapping.is_identity_mapping
            && self.null_indices.is_empty()
            && self.timestamps.is_empty();
        if is_identity && mapping.fields.iter().all(|field| !field.may_be_absent) {
            return rows.clone();
        }
        let mut cells = Vec::new();
        let mut out = BatchBuilder::default();
        for row in rows.rows() {
            cells.clear();
            cells.extend(MappedRow::new(row, mapping).fields());
            for &index in self.null_indices {
                cells[index] = Cell::Null;
            }
            for &index in &self.field_indices {
                out.push_cell(if cells[index] == Cell::Absent { Cell::Null } else { cells[index] });
            }
            for timestamp in &self.timestamps {
                out.push_cell(timestamp.as_ref().map_or(Cell::Null, |bytes| Cell::Bytes(bytes)));
            }
            out.end_row();
        }
        out.finish()
    }

    fn project_stream<'s>(&'s self, rows: BatchStream<'s>) -> BatchStream<'s> {
        rows.map_ok(|batch| self.project_rows(&batch)).boxed()
    }

    /// Returns the row count that the destination reports.
    pub async fn execute(&self, writer: &mut dyn Writer, rows: BatchStream<'_>) -> Result<u64> {
        let node = self.table.node;
        let key_length = node.mapping.key.len();
        match self.kind {
            Insert => writer.insert(&self.target, self.project_stream(rows)).await,
            Update if node.keeps_history() => self.add_versions(writer, rows).await,
            // A row whose key alone has changed (see `key_case`) has no column left to set.
            Update if self.target.columns.len() == key_length => count_batch_rows(rows).await,
            Delete if node.row_versioning.is_none() => writer.delete(&self.target, self.project_stream(rows)).await,
            Update | Delete => writer.update(&self.target, key_length, self.project_stream(rows)).await,
        }
    }

    /// As `execute`, for an insert into a table that the run has created, whose key may be built after the load.
    pub async fn load_new_table(&self, writer: &mut dyn Writer, rows: BatchStream<'_>) -> Result<u64> {
        writer.insert_into_new_table(&self.target, self.project_stream(rows)).await
    }

    /// Ends the current version of each of the `UpdateRow`s, and inserts the next.
    async fn add_versions(&self, writer: &mut dyn Writer, rows: BatchStream<'_>) -> Result<u64> {
        let node = self.table.node;
        let mut rows = collect_into_spool(rows).await?;
        let mut end_statement = Self::for_fields(self.table, Delete, &[]);
        end_statement.target.conditions = Vec::from_iter(node.build_current_version_condition());
        let ended_rows = end_statement.project_stream(rows.stream()?);
        let ended_count = writer.update(&end_statement.target, node.mapping.key.len(), ended_rows).await?;

        let insert_statement = Self::new(self.table, Insert, &[], &[]);
        let versions = rows.stream()?.map_ok(|batch| merge_with_old_rows(node, &batch)).boxed();
        let inserted_count = writer.insert(&insert_statement.target, insert_statement.project_stream(versions)).await?;
        if ended_count < rows.len() {
            let message =
                format!("The current version of a row of \"{}\" could not be ended.", node.destination_table.name);
            return Err(Error::BadRows { message, detail: None, violation: None });
        }
        Ok(inserted_count)
    }
}

/// Returns the fields of each `UpdateRow`, with the old value wherever an update would keep it.
fn merge_with_old_rows(node: &PlanNode, updates: &Batch) -> Batch {
    let mut out = BatchBuilder::default();
    for row in updates.rows() {
        let cell_pairs = row.cells().zip(UpdateRow::new(row).old_row().cells());
        let cells = node.mapping.fields.iter().zip(cell_pairs).map(|(field, (new_cell, old_cell))| {
            if field.insert_only || new_cell == Cell::Absent { old_cell } else { new_cell }
        });
        write_row(cells, &mut out);
    }
    out.finish()
}

/// Encodes the instant `micros` for `column`: in UTC, and cut to the column's precision.
fn encode_timestamp(micros: i64, column: &Column) -> [u8; 8] {
    let digits = match column.data_type {
        DataType::Timestamp(digits) | DataType::Instant(digits) => digits.min(6),
        _ => 6,
    };
    (micros - micros.rem_euclid(10i64.pow(u32::from(6 - digits)))).to_be_bytes()
}

/// Returns the elements of `PlanNode::destination_columns` at `indices`.
pub fn get_columns(node: &PlanNode, indices: &[usize]) -> Vec<Column> {
    indices.iter().map(|&index| node.destination_columns[index].clone()).collect()
}

/// Sets `columns` in destination rows, as a step that the run does not count. Each of `rows` has the node's key and
/// then the new values. Returns whether all rows were updated, and changes nothing otherwise.
pub async fn try_update_columns(
    writer: &mut dyn Writer,
    node: &PlanNode,
    columns: &[Column],
    rows: &mut Spool,
) -> Result<bool> {
    let key_columns = node.get_key_columns();
    let mut target = WriteTarget::new(&node.destination_table, [&key_columns, columns].concat());
    target.conditions.extend(node.build_current_version_condition());
    writer.set_savepoint().await?;
    let result = writer.update(&target, key_columns.len(), rows.stream()?).await;
    // SQLite counts no rows for a view, but a view has no unique or foreign keys either.
    roll_back_unless_applied(writer, result.map(|row_count| row_count >= rows.len())).await
}

/// `result` says whether the writes since the savepoint were applied. Rolls them back if not, and returns the same.
/// A missing privilege counts like a violated constraint, since the transfer's own writes may not need it.
pub async fn roll_back_unless_applied(writer: &mut dyn Writer, result: Result<bool>) -> Result<bool> {
    match result {
        Ok(true) => Ok(true),
        Ok(false) | Err(Error::BadRows { .. } | Error::Failed(_) | Error::Denied(_)) => {
            writer.roll_back_to_savepoint().await.map(|()| false)
        }
        Err(error) => Err(error),
    }
}
