//! Makes sure that no temporary value is committed. A trigger can keep one even though the update was counted.

use crate::connector::{Reader, Writer};
use crate::data::BatchBuilder;
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::UpdateRow;
use crate::transfer::execute::report::RowChangeKind;
use crate::transfer::execute::write::log::WriteLog;
use crate::transfer::execute::write::statement::{get_columns, try_update_columns};
use crate::transfer::execute::write::verify::{build_skipped_write_error, index_destination_rows};
use crate::transfer::rows::{count_batch_rows, for_each_row, get_cell, write_scratch_row};

/// Destination rows that are to be deleted, and that hold placeholders in the fields at `field_indices` until then.
#[derive(Default)]
pub struct PlaceholderRows {
    /// With their original values.
    pub rows: Spool,
    pub field_indices: Vec<usize>,
}

impl PlaceholderRows {
    pub fn has_placeholders(&self) -> bool {
        !self.field_indices.is_empty()
    }
}

/// Returns an `UpdateRow` for each of `rows` that is in the destination. Its old row is the destination row as it is now.
pub async fn attach_current_rows(
    table: TableContext<'_>,
    destination: &mut dyn Reader,
    rows: &mut Spool,
) -> Result<Spool> {
    let index = index_destination_rows(destination, table.node, &table.select_destination_rows(), rows).await?;
    let updates = index.join(rows.stream()?, table.node.mapping.key.to_writer(), |row, mut current_rows, out| {
        if let Some(current_row) = current_rows.next() {
            UpdateRow::write(row, current_row, out);
        }
        Ok(())
    });
    collect_into_spool(updates).await
}

/// `updates` are `UpdateRow`s whose old row has temporary values at `field_indices`. Returns a log in which the rows
/// that still hold one of those have failed.
pub async fn find_unreplaced_values(
    table: TableContext<'_>,
    destination: &mut dyn Reader,
    updates: &mut Spool,
    field_indices: &[usize],
) -> Result<WriteLog> {
    let error = build_skipped_write_error(table.node, RowChangeKind::Update);
    let mut log = WriteLog::default();
    let index = index_destination_rows(destination, table.node, &table.select_destination_rows(), updates).await?;
    let joined = index.join(updates.stream()?, table.node.mapping.key.to_writer(), |row, mut current_rows, _| {
        let Some(current_row) = current_rows.next() else { return Ok(()) };
        let old_row = UpdateRow::new(row).old_row();
        let is_unreplaced = |&index: &usize| {
            let temporary_cell = get_cell(old_row, index);
            get_cell(row, index) != temporary_cell && get_cell(current_row, index) == temporary_cell
        };
        if field_indices.iter().any(is_unreplaced) { log.add_failed(row, &error) } else { Ok(()) }
    });
    count_batch_rows(joined).await?;
    Ok(log)
}

/// Gives their original values back to the released rows whose delete has failed.
pub async fn restore_undeleted_rows(
    table: TableContext<'_>,
    writer: &mut dyn Writer,
    released: PlaceholderRows,
) -> Result<()> {
    if !released.has_placeholders() {
        return Ok(());
    }
    let node = table.node;
    let PlaceholderRows { mut rows, field_indices } = released;
    let mut undeleted_rows = attach_current_rows(table, writer, &mut rows).await?;
    if undeleted_rows.is_empty() {
        return Ok(());
    }
    let mut original_values = Spool::default();
    let mut scratch = BatchBuilder::default();
    for_each_row(&mut undeleted_rows, |row| {
        let cells = node.mapping.key.cells(row).chain(field_indices.iter().map(|&index| get_cell(row, index)));
        original_values.push_row(write_scratch_row(cells, &mut scratch))
    })?;
    let columns = get_columns(node, &field_indices);
    if try_update_columns(writer, node, &columns, &mut original_values).await?
        && find_unreplaced_values(table, writer, &mut undeleted_rows, &field_indices).await?.count_failed() == 0
    {
        return Ok(());
    }
    let constraints = table.get_constraints(writer).await?;
    let mut key_names = Vec::new();
    for unique_key in &constraints.unique_keys {
        if columns.iter().any(|column| unique_key.columns.contains(&column.name)) {
            key_names.push(format!("\"{}\"", unique_key.name));
        }
    }
    Err(Error::failed(format!(
        "{}: A row of \"{}\" cannot be deleted, and another row needs its value in the unique key {}. Nothing was changed. \
         The run's dataErrors show the cause.",
        node.transfer.code,
        node.destination_table.name,
        key_names.join(" or ")
    )))
}
