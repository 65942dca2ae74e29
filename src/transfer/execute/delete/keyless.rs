//! Deletes rows of a table without a key. No portable statement deletes one of several equal rows, so the run empties
//! the table and inserts its other rows again, with all their columns.

use futures::TryStreamExt;

use crate::connector::{ReferentialAction, Select, WriteTarget, Writer};
use crate::data::{Cell, Row};
use crate::error::{Error, Result};
use crate::operator::{JoinPartition, Spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::destination::Destination;
use crate::transfer::execute::equality::get_leading_cell_bytes;
use crate::transfer::execute::outcomes::RowOutcomes;
use crate::transfer::execute::report::RowChangeKind::Delete;
use crate::transfer::rows::{index_keys, read_rows};

pub async fn delete_keyless_rows(
    table: TableContext<'_>,
    rows: &mut Spool,
    destination: &mut Destination,
    outcomes: &mut RowOutcomes,
) -> Result<()> {
    // Without a key, any of `rows` may be the previous version of a rejected row.
    let counts = table.get_counts();
    if counts.rejected.0 > 0 && counts.inserted.0 > 0 {
        return Err(Error::failed(format!(
            "{}: The table has no key, so the run cannot distinguish the previous versions of its {} new rows from those \
             of its {} rejected rows. Nothing was changed. Correct the rejected rows, or name a key in tableLinks.",
            table.describe(),
            counts.inserted.0,
            counts.rejected.0
        )));
    }
    if counts.rejected.0 > 0 {
        let warning =
            format!("{}: The table has no key and has rejected rows, so no row was deleted.", table.describe());
        table.reporter().add_warnings([warning]);
        return Ok(());
    }
    if let Some(writer) = destination.as_writer() {
        rewrite_table(table, writer, rows).await?;
    }
    for batch in rows.read()? {
        outcomes.record_written_rows(table, Delete, &batch?, None)?;
    }
    Ok(())
}

async fn rewrite_table(table: TableContext<'_>, writer: &mut dyn Writer, deleted_rows: &mut Spool) -> Result<()> {
    let node = table.node;
    let destination_table = &node.destination_table;
    let references = writer.list_references(&destination_table.name).await?.foreign_keys;
    if table.get_constraints(writer).await?.has_triggers
        || references.iter().any(|foreign_key| foreign_key.on_delete != ReferentialAction::Reject)
        || node.destination_columns.iter().any(|column| column.computed)
    {
        return Err(build_error(table, "a trigger, an ON DELETE action or a filter on a computed field forbids that"));
    }
    let mut columns = node.destination_columns.clone();
    for column in &destination_table.columns {
        if !column.computed && node.destination_columns.iter().all(|other| other.name != column.name) {
            columns.push(column.clone());
        }
    }
    let select = Select { columns: columns.clone(), ..table.select_deletable_rows() };
    let cell_count = node.destination_columns.len();
    let mut kept_rows = read_kept_rows(table, writer, &select, deleted_rows, cell_count).await?;

    let delete_target =
        WriteTarget { conditions: select.conditions, ..WriteTarget::new(destination_table, Vec::new()) };
    if writer.delete_all(&delete_target).await? != kept_rows.len() + deleted_rows.len() {
        return Err(build_error(table, "another session changed the table meanwhile"));
    }
    if !kept_rows.is_empty() {
        let result = writer.insert(&WriteTarget::new(destination_table, columns), kept_rows.stream()?).await;
        result.map_err(|error| error.with_context(format!("{}: Rewriting the table failed.", table.describe())))?;
    }
    Ok(())
}

/// Reads the rows of `select`, less one occurrence of each of `deleted_rows`, which have its first `cell_count` cells.
async fn read_kept_rows(
    table: TableContext<'_>,
    writer: &mut dyn Writer,
    select: &Select,
    deleted_rows: &mut Spool,
    cell_count: usize,
) -> Result<Spool> {
    let write_key =
        move |row: Row<'_>, out: &mut Vec<u8>| out.extend_from_slice(get_leading_cell_bytes(row, cell_count));
    let mut partitions =
        index_keys(deleted_rows, write_key)?.partition_probe_rows(read_rows(writer, select), write_key);
    let mut kept_rows = Spool::default();
    while let Some(JoinPartition { build_rows, mut probe_rows }) = partitions.try_next().await? {
        let mut remaining_counts = Vec::new();
        for group in 0..build_rows.group_count() {
            remaining_counts.push(build_rows.get_group_rows(group).count());
        }
        while let Some(batch) = probe_rows.try_next().await? {
            for row in batch.rows() {
                match build_rows.find_group(get_leading_cell_bytes(row, cell_count)) {
                    Some(group) if remaining_counts[group] > 0 => remaining_counts[group] -= 1,
                    _ if row.cells().any(|cell| matches!(cell, Cell::Invalid(_))) => {
                        return Err(build_error(table, "one of them holds a value that is not valid for its type"));
                    }
                    _ => kept_rows.push_row(row)?,
                }
            }
        }
    }
    Ok(kept_rows)
}

fn build_error(table: TableContext<'_>, cause: &str) -> Error {
    Error::failed(format!(
        "{}: \"{}\" has no key, so delete must write its remaining rows again, but {cause}. Nothing was changed. Name a \
         key in tableLinks.",
        table.describe(),
        table.node.destination_table.name
    ))
}
