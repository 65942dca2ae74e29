//! `deleteAll`: empties a table, within `destinationFilters`, before the run reads any row.

use futures::TryStreamExt;

use super::find::PendingDeletes;
use super::rows::delete_rows;
use crate::connector::{ForeignKey, Select, WriteTarget, Writer};
use crate::error::{Error, Result};
use crate::operator::collect_into_spool;
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::destination::Destination;
use crate::transfer::execute::outcomes::{RowOutcomes, reject_delete};
use crate::transfer::execute::report::RowChangeKind::Delete;
use crate::transfer::execute::write::{build_skipped_write_error, count_selected_rows};
use crate::transfer::rows::{filter_rows, for_each_row, read_rows};

pub async fn delete_all_rows(table: TableContext<'_>, destination: &mut Destination) -> Result<()> {
    let key = &table.node.mapping.key;
    let select = table.select_deletable_rows();
    let constraints = table.get_constraints(destination.as_reader()).await?;
    // Nothing depends on the outcomes: the links of the table are removed as a whole.
    let mut outcomes = RowOutcomes::default();

    // Where foreign keys are checked row by row, one statement cannot empty a table that refers to itself.
    if table.destination_capabilities().checks_foreign_keys_per_row
        && constraints.foreign_keys.iter().any(ForeignKey::is_self_reference)
        && !key.is_empty()
        && let Some(writer) = destination.as_writer()
    {
        let rows = filter_rows(read_rows(writer, &select), |row| Ok(key.is_non_null_and_valid(row)));
        let deletes = PendingDeletes { rows: collect_into_spool(rows).await?, ..PendingDeletes::default() };
        delete_rows(table, deletes, destination, &mut outcomes).await?;
    }
    if let Some(writer) = destination.as_writer() {
        return execute_delete_all(table, writer, select, constraints.has_triggers).await;
    }
    let mut batches = read_rows(destination.as_reader(), &select);
    while let Some(batch) = batches.try_next().await? {
        outcomes.record_written_rows(table, Delete, &batch, None)?;
    }
    Ok(())
}

/// Deletes the rows of `select` in one statement. With `has_triggers`, its row count is not relied on.
async fn execute_delete_all(
    table: TableContext<'_>,
    writer: &mut dyn Writer,
    select: Select,
    has_triggers: bool,
) -> Result<()> {
    let node = table.node;
    let count_before = if has_triggers { Some(count_selected_rows(writer, select.clone()).await?) } else { None };
    let target = WriteTarget { conditions: select.conditions.clone(), ..WriteTarget::new(&select.table, Vec::new()) };
    let reported_count = writer.delete_all(&target).await.map_err(|error| match error {
        Error::BadRows { .. } => error.with_context(format!("{}: deleteAll failed.", node.transfer.code)),
        other => other,
    })?;
    if has_triggers {
        let mut remaining_rows = collect_into_spool(read_rows(writer, &Select { limit: Some(1), ..select })).await?;
        // This fails the run, since `deleteAll` excludes `continueOnError`.
        for_each_row(&mut remaining_rows, |row| reject_delete(table, row, build_skipped_write_error(node, Delete)))?;
    }
    table.count_written(Delete, count_before.unwrap_or(reported_count) as usize);
    Ok(())
}
