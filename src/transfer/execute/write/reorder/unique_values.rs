//! Releases unique values that other rows are about to take. The rows that hold them get a placeholder or, where no
//! placeholder is allowed and nothing else can observe it, are deleted and inserted again.

use super::placeholders::{PlaceholderStrategy, list_strategies};
use super::temporary_values::attach_current_rows;
use crate::connector::{Constraints, References, ReferentialAction, UniqueKey, WriteTarget, Writer};
use crate::data::{BatchBuilder, Cell, Column, Row};
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::equality::{changes_any_field, is_field_changed};
use crate::transfer::execute::layout::UpdateRow;
use crate::transfer::execute::write::constraints::{can_conflict, is_filter_column, list_updatable_indices};
use crate::transfer::execute::write::statement::{roll_back_unless_applied, try_update_columns};
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{for_each_row, get_cell, write_scratch_row};

/// `UpdateRow`s whose old row has a placeholder at `field_index`.
pub struct ReleasedUpdates {
    pub field_index: usize,
    pub rows: Spool,
}

/// In its methods, `inserts` and `updates` are the rows that are still to be written, whose values a placeholder must avoid.
pub struct UniqueValues<'a> {
    table: TableContext<'a>,
    constraints: &'a Constraints,
    /// The foreign keys to the table, read on first use.
    references: Option<References>,
}

impl<'a> UniqueValues<'a> {
    pub fn new(table: TableContext<'a>, constraints: &'a Constraints) -> Self {
        Self { table, constraints, references: None }
    }

    async fn get_references(&mut self, writer: &mut dyn Writer) -> Result<&References> {
        let references = match self.references.take() {
            Some(references) => references,
            None => writer.list_references(&self.table.node.destination_table.name).await?,
        };
        Ok(self.references.insert(references))
    }

    /// Releases the values that `updates` replace. Returns the updates that got a placeholder, and how many got none.
    pub async fn release_updated(
        &mut self,
        writer: &mut dyn Writer,
        inserts: &mut Spool,
        updates: &mut Spool,
    ) -> Result<(Vec<ReleasedUpdates>, u64)> {
        let node = self.table.node;
        let mut released = Vec::new();
        let mut unreleased_count = 0;
        for unique_key in &self.constraints.unique_keys {
            let indices = list_updatable_indices(node, unique_key);
            let mut rows = Spool::default();
            let mut old_rows = Spool::default();
            for_each_row(updates, |row| {
                // The update must overwrite the placeholder, which it does not where it omits a field.
                if changes_any_field(&node.mapping.fields, row, &indices)
                    && indices.iter().all(|&index| get_cell(row, index) != Cell::Absent)
                {
                    rows.push_row(row)?;
                    old_rows.push_row(UpdateRow::new(row).old_row())?;
                }
                Ok(())
            })?;
            match self.write_placeholders(writer, unique_key, indices, &mut old_rows, inserts, updates).await? {
                Some(field_index) => {
                    let rows = attach_current_rows(self.table, writer, &mut rows).await?;
                    released.push(ReleasedUpdates { field_index, rows });
                }
                None => unreleased_count += rows.len(),
            }
        }
        Ok((released, unreleased_count))
    }

    /// Releases the values of the destination rows `deletes`. Returns the indices of the fields that got placeholders.
    pub async fn release_deleted(
        &mut self,
        writer: &mut dyn Writer,
        deletes: &mut Spool,
        inserts: &mut Spool,
        updates: &mut Spool,
    ) -> Result<Vec<usize>> {
        let node = self.table.node;
        let mut candidate_indices = Vec::new();
        for (index, field) in node.mapping.fields.iter().enumerate() {
            if !field.is_key && !is_filter_column(node, &field.column.name) {
                candidate_indices.push(index);
            }
        }
        // An invalid value could not be restored.
        for_each_row(deletes, |row| {
            candidate_indices.retain(|&index| !matches!(get_cell(row, index), Cell::Invalid(_)));
            Ok(())
        })?;
        let mut released_indices: Vec<usize> = Vec::new();
        for unique_key in &self.constraints.unique_keys {
            let is_released = released_indices
                .iter()
                .any(|&index| unique_key.columns.contains(&node.destination_columns[index].name));
            if can_conflict(node, unique_key) && !is_released {
                let indices = candidate_indices.clone();
                released_indices
                    .extend(self.write_placeholders(writer, unique_key, indices, deletes, inserts, updates).await?);
            }
        }
        Ok(released_indices)
    }

    /// Sets one of the fields at `candidate_indices` to placeholders in all `destination_rows`, and returns its index.
    async fn write_placeholders(
        &mut self,
        writer: &mut dyn Writer,
        unique_key: &UniqueKey,
        mut candidate_indices: Vec<usize>,
        destination_rows: &mut Spool,
        inserts: &mut Spool,
        updates: &mut Spool,
    ) -> Result<Option<usize>> {
        if destination_rows.is_empty() {
            return Ok(None);
        }
        let node = self.table.node;
        let foreign_keys = &self.constraints.foreign_keys;
        let is_referencing =
            |column: &Column| foreign_keys.iter().any(|foreign_key| foreign_key.columns.contains(&column.name));
        candidate_indices.retain(|&index| unique_key.columns.contains(&node.destination_columns[index].name));
        candidate_indices.sort_by_key(|&index| is_referencing(&node.destination_columns[index]));
        for index in candidate_indices {
            let column = &node.destination_columns[index];
            let references = self.get_references(writer).await?;
            let has_update_action = |action: ReferentialAction| {
                references
                    .foreign_keys
                    .iter()
                    .any(|key| key.on_update == action && key.referenced_columns.contains(&column.name))
            };
            // Referencing rows follow a placeholder and come back with the final value, but never from null.
            if has_update_action(ReferentialAction::Reset) {
                continue;
            }
            let allows_null =
                column.nullable && references.is_complete && !has_update_action(ReferentialAction::Cascade);
            let mut strategies = Vec::new();
            // A made-up value in a referencing column would break its foreign key.
            if !is_referencing(column) {
                strategies = list_strategies(writer, node, index, inserts, updates).await?;
            }
            if allows_null {
                strategies.push(PlaceholderStrategy::Null);
            }
            for strategy in strategies {
                if let Some(mut rows) = build_placeholder_rows(node, destination_rows, index, strategy)?
                    && try_update_columns(writer, node, std::slice::from_ref(column), &mut rows).await?
                {
                    return Ok(Some(index));
                }
            }
        }
        Ok(None)
    }

    /// Applies those `updates` that change a unique value, by deleting their rows and inserting them again. Returns
    /// them, or no rows if that could lose anything or fails.
    pub async fn reinsert_rows(&mut self, writer: &mut dyn Writer, updates: &mut Spool) -> Result<Spool> {
        let node = self.table.node;
        let fields = &node.mapping.fields;
        let mut indices = Vec::new();
        for unique_key in &self.constraints.unique_keys {
            indices.extend(list_updatable_indices(node, unique_key));
        }
        let is_valid = |row: Row<'_>| row.cells().take(fields.len()).all(|cell| !matches!(cell, Cell::Invalid(_)));
        let mut rows = Spool::default();
        for_each_row(updates, |row| {
            let is_candidate = changes_any_field(&node.mapping.fields, row, &indices)
                && is_valid(row)
                && is_valid(UpdateRow::new(row).old_row());
            if is_candidate { rows.push_row(row) } else { Ok(()) }
        })?;
        // A single row cannot be in a cycle.
        if rows.len() < 2 || !self.can_reinsert_safely(writer).await? {
            return Ok(Spool::default());
        }

        let mut keys = Spool::default();
        let mut new_rows = Spool::default();
        let mut scratch = BatchBuilder::default();
        for_each_row(&mut rows, |row| {
            keys.push_row(write_scratch_row(node.mapping.key.cells(row), &mut scratch))?;
            let cell_pairs = row.cells().zip(UpdateRow::new(row).old_row().cells());
            let cells = fields.iter().zip(cell_pairs).map(|(field, (new_cell, old_cell))| {
                if is_field_changed(field, new_cell, old_cell) { new_cell } else { old_cell }
            });
            new_rows.push_row(write_scratch_row(cells, &mut scratch))
        })?;
        writer.set_savepoint().await?;
        let result = delete_and_insert(writer, node, &mut keys, &mut new_rows).await;
        Ok(if roll_back_unless_applied(writer, result).await? { rows } else { Spool::default() })
    }

    /// Whether a delete and an insert lose no column, and fire no trigger or referential action.
    async fn can_reinsert_safely(&mut self, writer: &mut dyn Writer) -> Result<bool> {
        let node = self.table.node;
        let is_restorable = |column: &Column| {
            column.computed || node.mapping.fields.iter().any(|field| field.column.name == column.name)
        };
        if self.constraints.has_triggers || !node.destination_table.columns.iter().all(is_restorable) {
            return Ok(false);
        }
        let References { foreign_keys, is_complete } = self.get_references(writer).await?;
        Ok(*is_complete && foreign_keys.iter().all(|foreign_key| foreign_key.on_delete == ReferentialAction::Reject))
    }
}

/// Returns whether both statements affected all rows.
async fn delete_and_insert(
    writer: &mut dyn Writer,
    node: &PlanNode,
    keys: &mut Spool,
    new_rows: &mut Spool,
) -> Result<bool> {
    let table = &node.destination_table;
    if writer.delete(&WriteTarget::new(table, node.get_key_columns()), keys.stream()?).await? != keys.len() {
        return Ok(false);
    }
    let target = WriteTarget::new(table, node.destination_columns[..node.mapping.fields.len()].to_vec());
    Ok(writer.insert(&target, new_rows.stream()?).await? == new_rows.len())
}

/// Returns rows of the key and a placeholder, or None if `strategy` has no placeholder for one of `destination_rows`.
fn build_placeholder_rows(
    node: &PlanNode,
    destination_rows: &mut Spool,
    field_index: usize,
    strategy: PlaceholderStrategy,
) -> Result<Option<Spool>> {
    let data_type = node.destination_columns[field_index].data_type;
    let mut rows = Spool::default();
    let mut scratch = BatchBuilder::default();
    for batch in destination_rows.read()? {
        for row in batch?.rows() {
            let old_value = get_cell(row, field_index).decode(data_type);
            let Some(placeholder) = strategy.build_value(rows.len(), &old_value, data_type) else { return Ok(None) };
            scratch.clear();
            for cell in node.mapping.key.cells(row) {
                scratch.push_cell(cell);
            }
            scratch.push_value(&placeholder, data_type);
            rows.push_row(scratch.end_row())?;
        }
    }
    Ok(Some(rows))
}
