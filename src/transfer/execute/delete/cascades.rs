//! Keeps the `ON DELETE` action of a foreign key from deleting or changing a row that the source still has.

use crate::connector::{Reader, ReferentialAction};
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::cycles::find_nullable_field;
use crate::transfer::execute::foreign_keys::{ReferencingRows, TreeReference, list_tree_references};
use crate::transfer::execute::layout::{DeleteRow, RowError};
use crate::transfer::execute::outcomes::reject_delete;
use crate::transfer::execute::write::index_destination_rows;
use crate::transfer::rows::for_each_row;

/// Rejects the deletes whose referential action would reach a row that the source still has, and returns the other
/// `rows`. In a table with `delete` that has read all source keys and made its deletes, every remaining row is such a row.
pub async fn reject_deletes_cascading_to_retained_rows(
    table: TableContext<'_>,
    destination: &mut dyn Reader,
    mut rows: Spool,
    has_placeholders: bool,
) -> Result<Spool> {
    let mut references = list_tree_references(table, destination).await?;
    references.retain(|reference| {
        reference.referencing.node.deletes_missing_rows()
            && (!reference.is_declared_before(table) || is_cleared_before_deletes(reference))
            && changes_copied_data(reference)
    });
    if has_placeholders && !references.is_empty() {
        rows = read_current_values(table, destination, &mut rows).await?;
    }
    let mut previous_count = u64::MAX;
    // A row that stays protects the rows that it refers to in turn.
    while (1..previous_count).contains(&rows.len()) {
        previous_count = rows.len();
        for reference in &references {
            let partitions = reference
                .partition_referenced(destination, table.node, &mut rows, ReferencingRows::OthersInScope)
                .await?;
            let Some((mut referenced_rows, unreferenced_rows)) = partitions else { continue };
            if !referenced_rows.is_empty() && !is_referencing_row_known_in_source(reference) {
                return Err(reference.request_full_compare("ON DELETE"));
            }
            let error = RowError::new(format!(
                "The foreign key \"{}\" would delete or change a row of \"{}\" that this run keeps.",
                reference.foreign_key.name, reference.foreign_key.table
            ));
            for_each_row(&mut referenced_rows, |row| reject_delete(table, row, error.clone()))?;
            rows = unreferenced_rows;
        }
    }
    Ok(rows)
}

/// Whether `cycles::clear_forward_references` has removed the references of the rows that the run deletes later.
fn is_cleared_before_deletes(reference: &TreeReference<'_>) -> bool {
    let referencing = reference.referencing;
    referencing.plan().selects_tables() && find_nullable_field(referencing.node, &reference.foreign_key).is_some()
}

/// Whether the action deletes a row, or changes a value, that the referencing transfer copies.
fn changes_copied_data(reference: &TreeReference<'_>) -> bool {
    match reference.foreign_key.on_delete {
        ReferentialAction::Reject => false,
        ReferentialAction::Cascade => true,
        ReferentialAction::Reset => reference.has_mapped_column(),
    }
}

/// Whether the source may still have a remaining referencing row as it is, so that the delete must be rejected. Otherwise the source's own referential action
/// may have deleted or changed that row, which neither advances a cursor nor need appear in an action table.
fn is_referencing_row_known_in_source(reference: &TreeReference<'_>) -> bool {
    let referencing = reference.referencing;
    // Under a cursor, the root's keys are all read. A rejected row may be one that was to move to another parent.
    let is_row_confirmed = referencing.definition().cursor_field.is_some() || referencing.get_counts().rejected.0 > 0;
    referencing.reads_all_source_rows()
        || (reference.foreign_key.on_delete == ReferentialAction::Cascade && is_row_confirmed)
}

/// Returns the `DeleteRow`s with the values that they have now, since other rows may have taken their old unique values.
async fn read_current_values(table: TableContext<'_>, destination: &mut dyn Reader, rows: &mut Spool) -> Result<Spool> {
    let node = table.node;
    let index = index_destination_rows(destination, node, &table.select_destination_rows(), rows).await?;
    let current_rows = index.join(rows.stream()?, node.mapping.key.to_writer(), |row, mut matches, out| {
        match matches.next() {
            Some(current_row) => DeleteRow::write(current_row, DeleteRow::new(row, node).link_source_key(), out),
            None => out.push_row(row),
        }
        Ok(())
    });
    collect_into_spool(current_rows).await
}
