//! Finds the destination rows that `delete` removes.
//!
//! A row is deleted if it passes `destinationFilters`, lies in the run's scope, has a key that no source row has, and,
//! with `autogenerateKey`, has a link.

use super::key_scan::KeyScan;
use super::limit::exceeds_limit;
use crate::checkpoint::links::Link;
use crate::connector::Reader;
use crate::data::{BatchBuilder, BatchStream, RowMatcher};
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::diff::RetainedKeys;
use crate::transfer::execute::foreign_keys::reject_dangling_writes;
use crate::transfer::execute::layout::DeleteRow;
use crate::transfer::execute::link_storages::LinkStorages;
use crate::transfer::execute::outcomes::RejectedRows;
use crate::transfer::execute::read::{ReadOutput, TableInput, scan_for_invalid_links};
use crate::transfer::execute::report::RowChangeKind;
use crate::transfer::execute::write::PlaceholderRows;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{
    Key, ParentRow, append_rows, count_batch_rows, filter_rows, for_each_row, get_cell, read_matching_rows, read_rows,
    write_scratch_row,
};

/// What the earlier stages have learned of the source.
pub struct DeleteInputs<'a> {
    pub input: TableInput,
    pub read_output: ReadOutput,
    /// See `Changes`.
    pub missing_rows: Option<Spool>,
    pub retained_keys: RetainedKeys,
    pub rejected_rows: &'a mut RejectedRows,
}

#[derive(Default)]
pub struct PendingDeletes {
    /// `DeleteRow`s.
    pub rows: Spool,
    /// How many rows `delete` could remove at most. None if `rows` are too few for `maxDeletePercent` to matter.
    pub deletable_row_count: Option<u64>,
    /// Those of `rows` that the write stage has given placeholders.
    pub placeholder_rows: PlaceholderRows,
}

/// Returns a `ParentRow` for each of the destination rows in `spools`, if `node` has children.
pub fn build_obsolete_parents(node: &PlanNode, spools: [&mut Spool; 2]) -> Result<Spool> {
    let mut parent_rows = Spool::default();
    if node.children.is_empty() {
        return Ok(parent_rows);
    }
    let mut scratch = BatchBuilder::default();
    for rows in spools {
        for_each_row(rows, |row| {
            let fields = node.child_input_indices.iter().map(|&index| get_cell(row, index));
            parent_rows
                .push_row(write_scratch_row(ParentRow::build_deleted_header().into_iter().chain(fields), &mut scratch))
        })?;
    }
    Ok(parent_rows)
}

/// Limits the deletes to the destination rows that match one of `rows`: the parents of a child table, or the keys that
/// a change log lists as deleted.
struct DeleteScope<'a> {
    rows: Spool,
    row_key: &'a Key,
    destination_key: &'a Key,
}

pub async fn find_rows_to_delete(
    table: TableContext<'_>,
    inputs: DeleteInputs<'_>,
    source: &mut dyn Reader,
    destination: &mut dyn Reader,
    links: &mut LinkStorages<'_>,
) -> Result<PendingDeletes> {
    let DeleteInputs { input, read_output, missing_rows, mut retained_keys, rejected_rows } = inputs;
    let node = table.node;
    let key = &node.mapping.key;
    if !node.deletes_missing_rows() || !node.destination_exists || missing_rows.as_ref().is_some_and(Spool::is_empty) {
        return Ok(PendingDeletes::default());
    }
    // A rejected row still exists in the source, so its destination row must not be deleted. An empty key would
    // match every row, so `keyless` decides for a table without one.
    if !key.is_empty() {
        for_each_row(&mut rejected_rows.rows, |row| retained_keys.add(row, key))?;
    }

    let mut scope = None;
    match (input, &node.key_mapping, &node.parent_scope) {
        (TableInput::Table(_), Some(key_mapping), _) => {
            // A cursor shows no deletes, and a filter may hide rows to keep, so the keys of the source are read.
            let scan = KeyScan { table, key_mapping, source, destination, links };
            scan.add_all_keys(&mut retained_keys).await?;
        }
        (TableInput::Changes { deleted_keys, .. }, Some(key_mapping), _) => {
            let scan = KeyScan { table, key_mapping, source, destination, links };
            let rows = scan.map_deleted_keys(deleted_keys, &mut retained_keys).await?;
            scope = Some(DeleteScope { rows, row_key: &key_mapping.key, destination_key: key });
        }
        (TableInput::Parents(mut parents), _, Some(join)) => {
            let mut rows = read_output.processed_parents;
            append_rows(&mut rows, &mut parents.obsolete_rows)?;
            scope = Some(DeleteScope { rows, row_key: &join.parent_key, destination_key: &join.child_key });
        }
        _ => {}
    }

    let candidates = match missing_rows {
        Some(missing_rows) => filter_by_scope(node, missing_rows, scope.as_mut()).await?,
        None => read_scope(table, destination, scope.as_mut()).await?,
    };
    let candidates = filter_rows(candidates, |row| Ok(key.is_non_null_and_valid(row)));
    let mut rows = collect_into_spool(retained_keys.index.anti_join(candidates, key.to_writer())).await?;
    if let Some(storage) = &node.link_storage
        && !rows.is_empty()
    {
        rows = collect_into_spool(filter_linked_rows(links, storage, key, rows.stream()?).await?).await?;
    }
    if rows.is_empty() {
        return Ok(PendingDeletes::default());
    }

    if retained_keys.has_invalid_key && table.attempt.get_delete_suppression_cause().is_none() {
        return Err(build_invalid_key_error(node));
    }
    if read_output.may_miss_invalid_links {
        scan_for_invalid_links(table, source).await?;
    }
    if !table.attempt.retry.dangling_values().is_empty() {
        rows = collect_into_spool(reject_dangling_writes(table, RowChangeKind::Delete, rows.stream()?, rejected_rows))
            .await?;
    }
    let deletable_row_count = count_deletable_rows(table, rows.len(), scope, destination, links).await?;
    Ok(PendingDeletes { rows, deletable_row_count, placeholder_rows: PlaceholderRows::default() })
}

/// Streams the destination rows that pass `destinationFilters` and lie in `scope`.
async fn read_scope<'a>(
    table: TableContext<'_>,
    destination: &'a mut dyn Reader,
    scope: Option<&mut DeleteScope<'_>>,
) -> Result<BatchStream<'a>> {
    let select = table.select_deletable_rows();
    match scope {
        Some(scope) => {
            read_matching_rows(destination, &select, scope.destination_key, &mut scope.rows, scope.row_key).await
        }
        None => Ok(read_rows(destination, &select)),
    }
}

/// As `read_scope`, among `rows` that were read before.
async fn filter_by_scope(
    node: &PlanNode,
    mut rows: Spool,
    scope: Option<&mut DeleteScope<'_>>,
) -> Result<BatchStream<'static>> {
    let filters = RowMatcher::new(&node.destination_filters, &node.destination_columns)?;
    let rows = filter_rows(rows.stream()?, move |row| Ok(filters.matches(row)));
    let Some(scope) = scope else { return Ok(rows) };
    Ok(scope.row_key.build_index(scope.rows.stream()?).await?.semi_join(rows, scope.destination_key.to_writer()))
}

/// Streams a `DeleteRow` for each of the destination `rows` that has a link in `storage`. The transfer did not write
/// the others.
async fn filter_linked_rows<'a>(
    links: &mut LinkStorages<'_>,
    storage: &str,
    key: &Key,
    rows: BatchStream<'a>,
) -> Result<BatchStream<'a>> {
    let index = links.index_by_destination_key(storage).await?;
    Ok(index.join(rows, key.to_untyped().to_writer(), |row, mut matches, out| {
        if let Some(link) = matches.next() {
            DeleteRow::write(row, Some(Link::from_row(link).source), out);
        }
        Ok(())
    }))
}

/// Returns `PendingDeletes::deletable_row_count`.
async fn count_deletable_rows(
    table: TableContext<'_>,
    delete_count: u64,
    scope: Option<DeleteScope<'_>>,
    destination: &mut dyn Reader,
    links: &mut LinkStorages<'_>,
) -> Result<Option<u64>> {
    let node = table.node;
    // Without filters, the unchanged rows are in the scope. That usually shows that the limit holds, with no query.
    let is_unfiltered = node.definition().destination_filters.is_empty() && node.definition().add;
    let unchanged_count = if is_unfiltered { table.get_counts().unchanged.0 as u64 } else { 0 };
    if !exceeds_limit(table.plan(), node, delete_count, delete_count + unchanged_count) {
        return Ok(None);
    }
    // An incremental run sees only a few parents or keys, which are no measure of the table.
    let mut scope = scope.filter(|_| table.root().incremental_source.is_none());
    let mut rows = read_scope(table, destination, scope.as_mut()).await?;
    if let Some(storage) = &node.link_storage {
        rows = filter_linked_rows(links, storage, &node.mapping.key, rows).await?;
    }
    count_batch_rows(rows).await.map(Some)
}

fn build_invalid_key_error(node: &PlanNode) -> Error {
    let names: Vec<_> = node.get_key_columns().into_iter().map(|column| column.name).collect();
    Error::failed(format!(
        "{}: A row of \"{}\" has an invalid value in a key field ({}), so the run cannot tell which rows to delete. \
         Correct that row.",
        node.transfer.code,
        node.mapping.select.table.name,
        names.join(", ")
    ))
}
