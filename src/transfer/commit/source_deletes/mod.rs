//! `move`: deletes source rows once the destination has committed them.
//!
//! A root row and its descendants are deleted together or not at all. For each root row, the checkpoint holds a
//! *pending delete*: its key, and a digest of all those rows as the run's snapshot had them. After the commit they are
//! read again under lock, and deleted only if the digest is unchanged.

mod cascades;
mod moved_links;
mod tree;

use futures::future::BoxFuture;

use self::cascades::{Cascade, CascadeGuard, list_external_cascades, list_internal_cascades};
use self::moved_links::{MovedLinks, RootStates};
use self::tree::{
    SourceTable, SourceTree, TreeRows, find_columns, find_shared_keys, index_by_root_key, keep_roots, remove_roots,
    write_root_key,
};
use super::row_sets::{PENDING_SOURCE_DELETES, get_deduplication_set_name};
use super::{CheckpointMetadata, CommitCoordinator, finish_transaction};
use crate::checkpoint::{CheckpointStore, DeduplicationSet, PendingCheckpoint};
use crate::connector::{Reader, Select, WriteTarget, Writer};
use crate::data::{BatchBuilder, Condition};
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};
use crate::run::RunContext;
use crate::transfer::Tree;
use crate::transfer::plan::Plan;
use crate::transfer::rows::{Key, copy_rows, count_batch_rows, for_each_row, read_matching_rows, write_scratch_row};

/// Adds a pending delete to `checkpoint` for each of `synced_root_rows` that is not among `retry_row_tags`. The rows of
/// both end in their root key. `reader` must still be on the run's snapshot.
pub fn add_pending_source_deletes<'a>(
    plan: &'a Plan,
    reader: &'a mut dyn Reader,
    mut synced_root_rows: Spool,
    retry_row_tags: &'a mut Spool,
    checkpoint: &'a mut PendingCheckpoint,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let tree = SourceTree::new(plan);
        let roots = remove_roots(&mut synced_root_rows, retry_row_tags).await?;
        let mut rows = tree.read_descendants(reader, roots, false).await?;
        let pending_deletes = collect_into_spool(tree.compute_pending_deletes(&mut rows).await?).await?;
        checkpoint.add_row_set(PENDING_SOURCE_DELETES, pending_deletes);
        Ok(())
    })
}

impl CommitCoordinator {
    /// Carries out the pending deletes of the committed checkpoint, and then removes them from it. Idempotent.
    /// `is_run_outcome` is false if an earlier run has left them.
    pub fn delete_moved_rows<'a>(
        &'a self,
        cx: &'a RunContext,
        tree: &'a Tree,
        plan: &'a Plan,
        is_run_outcome: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if !plan.has_move {
                return Ok(());
            }
            let checkpoint_store = self.open_saved_checkpoint(tree).await?;
            let mut pending_deletes = checkpoint_store.load_row_set(PENDING_SOURCE_DELETES).await?;
            if pending_deletes.is_empty() {
                return Ok(());
            }
            let run_id =
                checkpoint_store.get_run_id().ok_or_else(|| Error::internal("no run saved the pending deletes"))?;
            let moved_links = MovedLinks { catalog: &self.catalog, run_id };
            let result = self.delete_in_source(cx, plan, &moved_links, &mut pending_deletes).await;
            let mut removed_roots = result.map_err(|error| {
                error.with_context(
                    "The destination has committed, but the source rows could not be deleted; the next run tries again.",
                )
            })?;
            let checkpoint = build_next_checkpoint(plan, &checkpoint_store, &mut removed_roots).await?;
            let metadata = serde_json::to_string(&CheckpointMetadata { marker: None, is_run_outcome })?;
            checkpoint_store.prepare_checkpoint(cx, checkpoint, metadata).await?.commit().await
        })
    }

    /// Returns those of `pending_deletes` whose root rows are no longer to be expected in the source.
    async fn delete_in_source(
        &self,
        cx: &RunContext,
        plan: &Plan,
        moved_links: &MovedLinks<'_>,
        pending_deletes: &mut Spool,
    ) -> Result<Spool> {
        let tree = SourceTree::new(plan);
        if !tree.has_same_key_width(pending_deletes)? {
            return Ok(Spool::default());
        }
        let external_cascades = list_external_cascades(&*plan.source, &tree).await?;
        let mut writer = plan.source.begin_write().await?;
        let result = async {
            self.fence_earlier_attempts(cx, plan, &mut *writer).await?;
            delete_unchanged_rows(cx, &mut *writer, &tree, external_cascades, moved_links, pending_deletes).await
        };
        let result = result.await;
        finish_transaction(writer, result).await
    }
}

/// A deleted row that returns unchanged is a new row, so the deduplication sets lose the entries of `removed_roots`.
async fn build_next_checkpoint(
    plan: &Plan,
    checkpoint_store: &CheckpointStore,
    removed_roots: &mut Spool,
) -> Result<PendingCheckpoint> {
    let mut checkpoint = checkpoint_store.new_checkpoint_with_same_cursor()?;
    for node in plan.list_nodes() {
        if node.needs_deduplication {
            let name = get_deduplication_set_name(&node.transfer);
            let removed_tags = index_by_root_key(removed_roots).await?;
            DeduplicationSet::save_without_tags(checkpoint_store, &name, removed_tags, &mut checkpoint).await?;
        }
    }
    Ok(checkpoint)
}

/// Returns those of `pending_deletes` that it has carried out, or whose root row was already missing.
async fn delete_unchanged_rows<'a>(
    cx: &RunContext,
    writer: &mut dyn Writer,
    tree: &SourceTree<'a>,
    mut cascades: Vec<Cascade>,
    moved_links: &MovedLinks<'a>,
    pending_deletes: &mut Spool,
) -> Result<Spool> {
    let moved_tables = tree.tables.iter().filter(|table| table.has_move).map(|table| table.select.table.name.clone());
    writer.acquire_write_locks(&moved_tables.collect::<Vec<_>>()).await?;
    // `sourceFilters` may have been edited since, so they apply only if a key alone does not identify a root row.
    let mut existing_roots = tree.read_roots(writer, pending_deletes, &[], true).await?;
    let mut shared_key_roots = find_shared_keys(&mut existing_roots).await?;
    let root_conditions = if shared_key_roots.is_empty() { &[][..] } else { &tree.get_root_select().conditions[..] };
    let roots = match root_conditions {
        [] => copy_rows(&mut existing_roots)?,
        conditions => tree.read_roots(writer, pending_deletes, conditions, true).await?,
    };
    let mut rows = tree.read_descendants(writer, roots, true).await?;
    require_all_rows_locked(writer, tree, &rows, pending_deletes, root_conditions).await?;

    let mut unchanged = find_unchanged(tree, &mut rows, pending_deletes).await?;
    cascades.extend(list_internal_cascades(writer, tree).await?);
    let mut guard = CascadeGuard { tree, cascades: &cascades, rows: &mut rows };
    let mut deletes = guard.remove_unsafe_deletes(cx, writer, copy_rows(&mut unchanged)?).await?;
    let mut remaining_roots = remove_roots(&mut existing_roots, &mut deletes).await?;
    let has_missing = !remove_roots(pending_deletes, &mut existing_roots).await?.is_empty();
    let root_states = RootStates { unchanged: &mut unchanged, remaining: &mut remaining_roots, has_missing };
    moved_links.recover_marks(cx, tree, &mut rows, root_states).await?;
    warn_of_shared_keys(cx, tree, remove_roots(&mut shared_key_roots, &mut deletes).await?.len());

    let mut deleted_rows = Vec::new();
    for (table, table_rows) in tree.tables.iter().zip(&mut rows).rev() {
        if table.has_move {
            let mut table_rows = keep_roots(table_rows, &mut deletes).await?;
            let conditions = if table.parent.is_some() { &table.select.conditions[..] } else { root_conditions };
            delete_rows(writer, table, &mut table_rows, conditions).await?;
            deleted_rows.push((table, table_rows));
        }
    }
    // The links are marked before the source commits. After a crash, a new row under a deleted key would otherwise
    // overwrite the only copy of the moved row.
    for (table, mut table_rows) in deleted_rows {
        moved_links.mark_rows(cx, table, &mut table_rows).await?;
    }
    remove_roots(pending_deletes, &mut remaining_roots).await
}

/// A locking read omits the rows that no UPDATE policy admits, which would then seem to be deleted or changed.
async fn require_all_rows_locked(
    reader: &mut dyn Reader,
    tree: &SourceTree<'_>,
    locked_rows: &TreeRows,
    pending_deletes: &mut Spool,
    root_conditions: &[Condition],
) -> Result<()> {
    if !tree.tables.iter().any(|table| table.select.table.has_row_security) {
        return Ok(());
    }
    let roots = tree.read_roots(reader, pending_deletes, root_conditions, false).await?;
    let visible_rows = tree.read_descendants(reader, roots, false).await?;
    for ((table, locked), visible) in tree.tables.iter().zip(locked_rows).zip(visible_rows) {
        if visible.len() > locked.len() {
            return Err(build_undeleted_error(table, visible.len() - locked.len()));
        }
    }
    Ok(())
}

/// Returns those of `pending_deletes` whose digest `rows` still have.
async fn find_unchanged(tree: &SourceTree<'_>, rows: &mut TreeRows, pending_deletes: &mut Spool) -> Result<Spool> {
    let current = tree.compute_pending_deletes(rows).await?;
    let unchanged =
        index_by_root_key(pending_deletes).await?.join(current, write_root_key, |current, mut saved, out| {
            if saved.any(|saved| saved == current) {
                out.push_row(current);
            }
            Ok(())
        });
    collect_into_spool(unchanged).await
}

/// Deletes `rows`, and fails if one of them remains. They are matched by all that selected them: their primary key,
/// their join to their parent and `conditions`. So a row that only shares its key with one of them stays.
async fn delete_rows(
    writer: &mut dyn Writer,
    table: &SourceTable<'_>,
    rows: &mut Spool,
    conditions: &[Condition],
) -> Result<()> {
    let mut key_names = table.select.table.primary_key.clone();
    for column in table.parent.iter().flat_map(|(_, join)| &join.child_columns) {
        if !key_names.contains(&column.name) {
            key_names.push(column.name.clone());
        }
    }
    let key_columns = find_columns(table.select, &key_names)?;
    let columns = key_columns.iter().map(|(_, column)| (*column).clone()).collect();
    let target = WriteTarget { conditions: conditions.to_vec(), ..WriteTarget::new(&table.select.table, columns) };
    let row_key = Key::new(key_columns);
    let mut keys = Spool::default();
    let mut scratch = BatchBuilder::default();
    for_each_row(rows, |row| keys.push_row(write_scratch_row(row_key.cells(row), &mut scratch)))?;
    let deleted_count = writer.delete(&target, keys.stream()?).await?;
    // The count is also too low for a row that has two parents, or that a cascade has deleted.
    if deleted_count == keys.len() && !target.table.has_unreliable_row_counts {
        return Ok(());
    }
    let key = Key::new(target.columns.iter().enumerate().collect());
    let select = Select::new(&target.table, target.columns.clone()).filter(conditions.to_vec());
    match count_batch_rows(read_matching_rows(writer, &select, &key, &mut keys, &key).await?).await? {
        0 => Ok(()),
        row_count => Err(build_undeleted_error(table, row_count)),
    }
}

fn build_undeleted_error(table: &SourceTable<'_>, row_count: u64) -> Error {
    Error::failed(format!(
        "A trigger, a rule or a row-level security policy keeps {row_count} of the moved rows in \"{}\".",
        table.select.table.name
    ))
}

fn warn_of_shared_keys(cx: &RunContext, tree: &SourceTree<'_>, row_count: u64) {
    if row_count > 0 {
        let warning = format!(
            "{row_count} rows of \"{}\" stay in the source, because they share their primary key with a row that was not \
             moved, as table inheritance allows.",
            tree.get_root_select().table.name
        );
        add_warning(cx, warning);
    }
}

fn add_warning(cx: &RunContext, warning: String) {
    cx.update_progress(|progress| {
        if !progress.warnings.contains(&warning) {
            progress.warnings.push(warning);
        }
    });
}
