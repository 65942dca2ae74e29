//! Keeps the `ON UPDATE` action of a foreign key from leaving rows different from the source.
//!
//! When a referenced value moves to another row, the action makes the referencing rows follow the old row, though the
//! source may still give them that value. A later table is compared afterwards, and a row of the same table is set
//! back. Both need the referencing rows to be read from the source.

use crate::connector::{ReferentialAction, Writer};
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::equality::{changes_any_field, is_field_changed};
use crate::transfer::execute::foreign_keys::{ReferencingRows, list_tree_references};
use crate::transfer::execute::layout::UpdateRow;
use crate::transfer::execute::write::statement::{get_columns, try_update_columns};
use crate::transfer::execute::write::verify::index_destination_rows;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{for_each_row, get_cell, write_row};

/// Repeats an incremental run as a full compare if one of `updates` would change other rows of the tree.
pub async fn require_full_compare_for_actions(
    table: TableContext<'_>,
    writer: &mut dyn Writer,
    updates: &mut Spool,
) -> Result<()> {
    let node = table.node;
    let may_be_referenced =
        table.has_self_update_action() || table.plan().roots.len() > 1 || !table.root().children.is_empty();
    if updates.is_empty() || !may_be_referenced || !table.plan().is_incremental() {
        return Ok(());
    }
    for reference in list_tree_references(table, writer).await? {
        let foreign_key = &reference.foreign_key;
        if foreign_key.on_update == ReferentialAction::Reject
            || reference.referencing.reads_all_source_rows()
            || reference.is_declared_before(table)
            || !reference.has_mapped_column()
        {
            continue;
        }
        let field_indices = list_non_key_indices(node, &foreign_key.referenced_columns);
        if field_indices.is_empty() {
            continue;
        }
        let mut old_rows = Spool::default();
        for_each_row(updates, |row| {
            if changes_any_field(&node.mapping.fields, row, &field_indices) {
                old_rows.push_row(UpdateRow::new(row).old_row())?;
            }
            Ok(())
        })?;
        if old_rows.is_empty() {
            continue;
        }
        let partitions = reference.partition_referenced(writer, node, &mut old_rows, ReferencingRows::All).await?;
        if partitions.is_none_or(|(referenced_rows, _)| !referenced_rows.is_empty()) {
            return Err(reference.request_full_compare("ON UPDATE"));
        }
    }
    Ok(())
}

/// Returns the indices of the fields outside the key that fill one of the columns `names`.
fn list_non_key_indices(node: &PlanNode, names: &[String]) -> Vec<usize> {
    let fields = &node.mapping.fields;
    (0..fields.len()).filter(|&index| !fields[index].is_key && names.contains(&fields[index].column.name)).collect()
}

/// Sets back the references that an action within the table has changed. `expected_rows` are `RowOutcomes::expected_rows`.
pub async fn restore_references(
    table: TableContext<'_>,
    writer: &mut dyn Writer,
    expected_rows: &mut Spool,
) -> Result<()> {
    let node = table.node;
    let constraints = table.get_constraints(writer).await?;
    for foreign_key in &constraints.foreign_keys {
        if !foreign_key.is_self_reference() || foreign_key.on_update == ReferentialAction::Reject {
            continue;
        }
        let field_indices = list_non_key_indices(node, &foreign_key.columns);
        if !restore_fields(table, writer, expected_rows, &field_indices).await? {
            return Err(Error::failed(format!(
                "{}: The ON UPDATE action of the foreign key \"{}\" changes rows of \"{}\" that cannot be given their \
                 source values again. Nothing was changed. Correct the references in the source.",
                node.transfer.code, foreign_key.name, node.destination_table.name
            )));
        }
    }
    Ok(())
}

/// Sets the fields at `field_indices` back to their expected values. Returns false if that fails, or if the action has
/// changed the key of a row.
async fn restore_fields(
    table: TableContext<'_>,
    writer: &mut dyn Writer,
    expected_rows: &mut Spool,
    field_indices: &[usize],
) -> Result<bool> {
    let node = table.node;
    let key = &node.mapping.key;
    let index = index_destination_rows(writer, node, &table.select_destination_rows(), expected_rows).await?;
    let mut has_lost_key = false;
    let corrections = index.join(expected_rows.stream()?, key.to_writer(), |expected_row, mut current_rows, out| {
        let Some(current_row) = current_rows.next() else {
            has_lost_key |= key.is_non_null_and_valid(expected_row);
            return Ok(());
        };
        let is_changed = |index: usize| {
            is_field_changed(&node.mapping.fields[index], get_cell(expected_row, index), get_cell(current_row, index))
        };
        if field_indices.iter().copied().any(is_changed) {
            let values = field_indices.iter().map(|&index| {
                if is_changed(index) { get_cell(expected_row, index) } else { get_cell(current_row, index) }
            });
            write_row(key.cells(expected_row).chain(values), out);
        }
        Ok(())
    });
    let mut corrections = collect_into_spool(corrections).await?;
    if has_lost_key {
        return Ok(false);
    }
    Ok(corrections.is_empty()
        || try_update_columns(writer, node, &get_columns(node, field_indices), &mut corrections).await?)
}
