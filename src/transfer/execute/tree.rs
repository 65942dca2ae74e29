//! Syncs all tables of a plan: inserts and updates parents first, and then deletes children first.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::context::{AttemptContext, TableContext};
use super::read::{self, TableInput};
use super::table::{Stores, WrittenTable, sync_table};
use super::{cycles, delete, write};
use crate::checkpoint::DeduplicationSet;
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::commit::{LinkChanges, TransferWrites};
use crate::transfer::rows::read_rows;

/// What the next checkpoint needs to know of the run's writes.
#[derive(Default)]
pub struct TreeOutput {
    pub link_changes: LinkChanges,
    pub deduplication_sets: Vec<DeduplicationSet>,
    /// See `RowOutcomes::synced_root_rows`.
    pub synced_root_rows: Spool,
    /// By transfer index.
    pub writes: Vec<TransferWrites>,
}

/// The rows of all tables together that wait in memory for the deletes. Further rows wait in temporary files.
const PENDING_ROW_BUDGET_BYTES: usize = 16 << 20;

/// `root_inputs` has an entry for each root of the plan.
pub async fn sync_tree(
    attempt: &AttemptContext<'_>,
    root_inputs: Vec<TableInput>,
    mut stores: Stores<'_>,
) -> Result<TreeOutput> {
    clear_tables(attempt, &mut stores).await?;

    let mut tables = Vec::new();
    let mut budget_bytes = PENDING_ROW_BUDGET_BYTES;
    for (node, input) in attempt.plan.roots.iter().zip(root_inputs) {
        sync_subtree(TableContext { attempt, node }, input, &mut stores, &mut tables).await?;
        if attempt.plan.roots.len() > 1
            && let Some(WrittenTable { deletes, withheld_references, .. }) = tables.last_mut()
        {
            for rows in [&mut deletes.rows, &mut deletes.placeholder_rows.rows, &mut withheld_references.updates] {
                fit_to_budget(rows, &mut budget_bytes)?;
            }
        }
    }
    for WrittenTable { table, withheld_references, outcomes, .. } in &mut tables {
        withheld_references.set_references(*table, stores.destination, outcomes).await?;
    }

    let mut pending_deletes = Vec::new();
    for written in &mut tables {
        pending_deletes.push((written.table, &mut written.deletes));
    }
    delete::check_deletes(attempt, pending_deletes, stores.source).await?;
    for WrittenTable { table, deletes, .. } in &mut tables {
        cycles::clear_forward_references(*table, &mut deletes.rows, stores.destination).await?;
    }
    for WrittenTable { table, deletes, outcomes, .. } in tables.iter_mut().rev() {
        delete::delete_rows(*table, std::mem::take(deletes), stores.destination, outcomes).await?;
        stores.links.add_changes(table.node, std::mem::take(&mut outcomes.link_changes));
    }
    Ok(collect_output(attempt, tables, stores.links.into_changes()))
}

/// Keeps up to `budget_bytes` of `rows` in memory, and subtracts their size from it.
fn fit_to_budget(rows: &mut Spool, budget_bytes: &mut usize) -> Result<()> {
    let mut fitted_rows = Spool::with_budget(*budget_bytes);
    for batch in rows.read()? {
        let batch = batch?;
        *budget_bytes = budget_bytes.saturating_sub(batch.bytes().len());
        fitted_rows.push(batch)?;
    }
    *rows = fitted_rows;
    Ok(())
}

/// Applies `deleteAll`, children first, and removes the links of the tables that start empty.
async fn clear_tables(attempt: &AttemptContext<'_>, stores: &mut Stores<'_>) -> Result<()> {
    let nodes = attempt.plan.list_nodes();
    for &node in &nodes {
        let table = TableContext { attempt, node };
        if node.definition().delete_all && !attempt.reporter.is_dry_run() && cycles::has_forward_references(table) {
            let rows = read_rows(stores.destination.as_reader(), &table.select_deletable_rows());
            let mut rows = collect_into_spool(rows).await?;
            cycles::clear_forward_references(table, &mut rows, stores.destination).await?;
        }
    }
    for &node in nodes.iter().rev() {
        if node.definition().delete_all && node.destination_exists {
            delete::delete_all_rows(TableContext { attempt, node }, stores.destination).await?;
        }
    }
    for node in nodes {
        // A new or emptied table may generate the keys of its former rows again.
        if node.starts_empty() {
            stores.links.remove_all(node).await?;
        }
    }
    Ok(())
}

/// Syncs `table` and then its descendants, and appends each to `tables`.
fn sync_subtree<'a: 'f, 'f>(
    table: TableContext<'a>,
    input: TableInput,
    stores: &'f mut Stores<'_>,
    tables: &'f mut Vec<WrittenTable<'a>>,
) -> BoxFuture<'f, Result<()>> {
    async move {
        let (written, mut parents) = sync_table(table, input, stores).await?;
        let has_rekeyed_rows = written.has_rekeyed_rows;
        tables.push(written);
        for child in &table.node.children {
            let rows =
                read::list_parent_rows(stores.source, table.node, child.parent_gather_index, &mut parents.rows).await?;
            let obsolete_rows = collect_into_spool(parents.obsolete_rows.stream()?).await?;
            let input = TableInput::Parents(read::ParentRows { rows, obsolete_rows });
            sync_subtree(TableContext { node: child, ..table }, input, stores, tables).await?;
        }
        if has_rekeyed_rows { write::require_no_rejected_rows(table) } else { Ok(()) }
    }
    .boxed()
}

fn collect_output(
    attempt: &AttemptContext<'_>,
    tables: Vec<WrittenTable<'_>>,
    link_changes: LinkChanges,
) -> TreeOutput {
    let mut output = TreeOutput { link_changes, ..TreeOutput::default() };
    for transfer_index in 0..attempt.plan.transfers.len() {
        let counts = attempt.reporter.get_counts(transfer_index);
        output.writes.push(TransferWrites { counts, last_written_rows: Vec::new() });
    }
    for WrittenTable { table, outcomes, .. } in tables.into_iter().rev() {
        let last_written_rows = [outcomes.last_updated_row, outcomes.last_inserted_row];
        output.writes[table.node.transfer_index].last_written_rows.extend(last_written_rows.into_iter().flatten());
        output.deduplication_sets.extend(outcomes.deduplication_set);
        if table.is_root() {
            output.synced_root_rows = outcomes.synced_root_rows;
        }
    }
    output
}
