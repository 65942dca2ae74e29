//! Fails a run, or suppresses its deletes, when the source may be incomplete.

use super::find::PendingDeletes;
use super::limit::{check_limit, has_limit};
use crate::connector::{Reader, Select};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::transfer::execute::context::{AttemptContext, TableContext};
use crate::transfer::plan::{Plan, PlanNode};
use crate::transfer::rows::{count_batch_rows, has_rows, read_rows};

/// Call it with the deletes of all tables, before it is too late to suppress them. Rows that `deleteAll` or a
/// reordering has already deleted count too.
pub async fn check_deletes(
    attempt: &AttemptContext<'_>,
    mut tables: Vec<(TableContext<'_>, &mut PendingDeletes)>,
    source: &mut dyn Reader,
) -> Result<()> {
    if let Some(cause) = attempt.get_delete_suppression_cause() {
        drop_suppressed_deletes(attempt, &mut tables, cause)?;
    }
    // The tables of one root are adjacent.
    let mut checked_root = None;
    for (table, deletes) in &tables {
        let root = TableContext { node: table.root(), ..*table };
        let deletes_rows = !deletes.rows.is_empty() || table.get_counts().deleted.0 > 0;
        if deletes_rows
            && checked_root.replace(root.node.transfer_index) != Some(root.node.transfer_index)
            && !root.definition().allow_empty_source
            && root.get_counts().read.0 == 0
            && !has_rows(source, &root.node.mapping.select).await?
        {
            return Err(build_empty_source_error(root));
        }
    }
    for (table, deletes) in tables {
        let counts = table.get_counts();
        let deleted_count = counts.deleted.0 as u64 + deletes.rows.len();
        if let Some(deletable_row_count) =
            deletes.deletable_row_count.or(table.definition().delete_all.then_some(deleted_count))
        {
            check_limit(
                attempt.plan,
                table.node,
                deleted_count.saturating_sub(counts.inserted.0 as u64),
                deletable_row_count,
            )?;
        }
    }
    Ok(())
}

/// Carries out `AttemptContext::suppress_deletes`.
fn drop_suppressed_deletes(
    attempt: &AttemptContext<'_>,
    tables: &mut [(TableContext<'_>, &mut PendingDeletes)],
    cause: &str,
) -> Result<()> {
    let mut row_count = 0;
    for (table, deletes) in tables {
        // `keyless` checks the table's own rejected rows, and also that no old version stays beside a new one.
        if table.node.mapping.key.is_empty() {
            continue;
        }
        if table.node.deletes_missing_rows() && !table.node.children.is_empty() && table.get_counts().deleted.0 > 0 {
            // A parent was deleted early, to release a unique value. No later run would find its children.
            return Err(Error::failed(format!(
                "{cause} So the run cannot tell which rows to delete. Correct that row."
            )));
        }
        if !deletes.rows.is_empty() {
            // The next run must see the same parents and actions again.
            attempt.reporter.freeze_cursor(table.node.transfer_index)?;
        }
        row_count += deletes.rows.len();
        deletes.rows = Spool::default();
        deletes.deletable_row_count = None;
    }
    if row_count == 0 {
        return Ok(());
    }
    attempt
        .reporter
        .add_warnings([format!("{cause} So no row was deleted, though {row_count} seem to be gone from the source.")]);
    Ok(())
}

/// Applies the same guards to a destination table that the commit replaces, such as a file.
pub async fn check_replaced_table(table: TableContext<'_>) -> Result<()> {
    let plan = table.plan();
    let root = table.node;
    let counts = table.get_counts();
    let definition = root.definition();
    if !plan.destination.capabilities().replaces_tables || !(definition.delete || definition.delete_all) {
        return Ok(());
    }
    if counts.read.0 == 0 && !definition.allow_empty_source {
        let name = definition.destination_table.as_deref().unwrap_or_default();
        if plan.destination.describe_table(name).await?.is_some() {
            return Err(build_empty_source_error(table));
        }
    }
    if !has_limit(plan, root) {
        return Ok(());
    }
    let previous_count = match count_replaced_rows(plan, root).await {
        // A file that cannot be read has no rows to lose, and must stay replaceable.
        Err(Error::Failed(_) | Error::Denied(_) | Error::InvalidInput(_) | Error::BadRows { .. }) => 0,
        result => result?,
    };
    check_limit(plan, root, previous_count.saturating_sub(counts.inserted.0 as u64), previous_count)
}

async fn count_replaced_rows(plan: &Plan, root: &PlanNode) -> Result<u64> {
    let name = root.destination_table.name.to_string();
    let Some(table) = plan.destination.describe_table(&name).await? else { return Ok(0) };
    let select = Select::new(&table, table.columns.iter().take(1).cloned().collect());
    let mut reader = plan.destination.begin_read().await?;
    let row_count = count_batch_rows(read_rows(&mut *reader, &select)).await;
    reader.close().await;
    row_count
}

fn build_empty_source_error(root: TableContext<'_>) -> Error {
    let code = root.describe();
    Error::failed(format!(
        "{code}: The source is empty, and the run would delete rows. If that is intended, set allowEmptySource."
    ))
}
