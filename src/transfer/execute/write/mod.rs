//! The write stage: sends a table's inserts and then its updates, each as one statement if it can.
//!
//! The way to the SQL is `TableWriter::write_rows`, which groups rows by the fields that they set, then
//! `executor::execute_statement`, which sets the savepoint, and then `Statement::execute`.
//!
//! Only when a statement fails, or its row count is wrong, does the stage do more. `executor` finds the rows at fault,
//! `verify` reads rows back, and `reorder` tries other orders for the rows that a constraint rejects.

mod constraints;
mod executor;
mod key_case;
mod log;
mod overridden_fields;
mod reorder;
mod sink;
mod statement;
mod verify;
mod writer;

pub use constraints::is_filter_column;
use futures::{FutureExt, TryStreamExt};
pub use key_case::{require_no_rejected_rows, update_key_case};
pub use reorder::{MAX_ROLLBACKS, PlaceholderRows, restore_undeleted_rows, reverse_rows};
pub use sink::OnFailure;
pub use statement::try_update_columns;
pub use verify::{build_skipped_write_error, count_selected_rows, index_destination_rows};
pub use writer::TableWriter;

use self::reorder::PostponedRows;
use self::sink::DiffSummary;
use super::context::TableContext;
use super::destination::Destination;
use super::diff::{InsertStream, Writes, build_duplicate_key_error};
use super::outcomes::RowOutcomes;
use super::report::RowChangeKind::{Insert, Update};
use crate::error::{Error, Result};
use crate::operator::{HashJoinBuilder, Spool};
use crate::transfer::rows::filter_rows;

/// Makes the `writes` of a table that has been compared with the destination.
///
/// `deletes` are the `DeleteRow`s of the later delete stage. One that holds a unique value which a write needs is
/// deleted now and removed from `deletes`, or else gets a placeholder and is returned.
pub async fn write_changes(
    table: TableContext<'_>,
    mut writes: Writes,
    deletes: &mut Spool,
    destination: &mut Destination,
    outcomes: &mut RowOutcomes,
) -> Result<PlaceholderRows> {
    let rejected_count = table.get_counts().rejected.0;
    let result = write_inserts_and_updates(table, &mut writes, deletes, destination, outcomes).await;
    let has_rejected_write =
        table.get_counts().rejected.0 > rejected_count && matches!(result, Ok(_) | Err(Error::Failed(_)));
    if has_rejected_write && !writes.inserts.is_empty() && can_retry_for_key_case(table) {
        match key_case::has_case_variants(
            table,
            destination.as_reader(),
            &mut writes.inserts,
            &mut outcomes.rejected_rows,
        )
        .await
        {
            Ok(true) => {
                let table_name = &table.node.destination_table.name;
                return Err(table.attempt.retry.request_key_case_update(table_name, table.reads_all_source_rows()));
            }
            Err(error) if result.is_ok() => return Err(error),
            Ok(false) | Err(_) => {}
        }
    }
    result
}

/// A tree that appends rows cannot ignore its cursor.
fn can_retry_for_key_case(table: TableContext<'_>) -> bool {
    let appends_rows = table.root().list_subtree().iter().any(|node| node.definition().disable_dest_lookup);
    table.supports_key_case_update()
        && !table.attempt.retry.has_tried_key_case()
        && (table.reads_all_source_rows() || !appends_rows)
}

async fn write_inserts_and_updates(
    table: TableContext<'_>,
    writes: &mut Writes,
    deletes: &mut Spool,
    destination: &mut Destination,
    outcomes: &mut RowOutcomes,
) -> Result<PlaceholderRows> {
    let has_duplicate_destination_keys = writes.has_duplicate_destination_keys;
    let Writes { inserts, updates, .. } = writes;
    if let Some(writer) = destination.as_writer() {
        reorder::require_full_compare_for_actions(table, writer, updates).boxed().await?;
    }
    let summary = DiffSummary {
        has_updates: !updates.is_empty(),
        has_deletes: !deletes.is_empty(),
        has_duplicate_destination_keys,
    };
    let mut table_writer = TableWriter { table, destination, outcomes, summary };

    let postponed_inserts = table_writer.write_rows(Insert, inserts.stream()?).await?;
    let rejected_count = table.get_counts().rejected.0;
    let postponed_updates = table_writer.write_rows(Update, updates.stream()?).await?;
    let postponed = PostponedRows { inserts: postponed_inserts, updates: postponed_updates };
    let placeholder_rows = reorder::write_postponed_rows(&mut table_writer, postponed, deletes).await?;

    // A rejected update would look like an overridden one.
    if table.get_counts().rejected.0 == rejected_count
        && let Some(destination) = table_writer.destination.as_writer()
    {
        overridden_fields::warn_of_overridden_fields(table, destination, updates).boxed().await?;
    }
    Ok(placeholder_rows)
}

/// Inserts rows as the earlier stages produce them.
pub async fn write_insert_stream(
    table: TableContext<'_>,
    inserts: InsertStream<'_>,
    destination: &mut Destination,
    outcomes: &mut RowOutcomes,
) -> Result<()> {
    let mut table_writer = TableWriter::new(table, destination, outcomes);
    let mut rows_by_key = HashJoinBuilder::default();
    let postponed_inserts = if inserts.needs_duplicate_check {
        let key = &table.node.mapping.key;
        let mut key_buffer = Vec::new();
        let rows =
            filter_rows(inserts.rows, |row| rows_by_key.push(key.encode(row, &mut key_buffer), row).map(|()| true));
        table_writer.write_rows(Insert, rows).await?
    } else {
        table_writer.write_rows(Insert, inserts.rows).await?
    };

    let mut partitions = rows_by_key.into_partitions();
    while let Some(rows) = partitions.try_next().await? {
        for group in 0..rows.group_count() {
            for duplicate in rows.get_group_rows(group).skip(1) {
                table_writer.outcomes.rejected_rows.reject(table, duplicate, build_duplicate_key_error())?;
            }
        }
        tokio::task::yield_now().await;
    }
    let postponed = PostponedRows { inserts: postponed_inserts, updates: Spool::default() };
    reorder::write_postponed_rows(&mut table_writer, postponed, &mut Spool::default()).await.map(drop)
}
