//! The read stage: streams the work rows of a table, from the source table, a list of changes or its parent's rows.

mod actions;
mod child_rows;
mod inexact_matches;
mod scatter;

pub use actions::ActionReader;
pub use child_rows::{ChildSource, scan_for_invalid_links};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
pub use inexact_matches::reject_inexact_matches;

use super::context::TableContext;
use crate::connector::{Reader, Select};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Condition};
use crate::error::{Error, Result};
use crate::operator::{HashJoinBuilder, Spool, collect_into_spool};
use crate::transfer::plan::{Join, MappingPlan, Origin, PlanNode};
use crate::transfer::rows::{ParentRow, nest_row, read_rows, write_row, write_scratch_row};

/// Says which rows of a table a run processes.
pub enum TableInput {
    /// The root's source table, or the part of it that passes the cursor's condition.
    Table(Option<Condition>),
    /// The rows of the root table that a change log lists.
    Changes {
        /// Work rows, as the source has them now.
        rows: Spool,
        /// For the rows that the source no longer has: work rows of `PlanNode::key_mapping`.
        deleted_keys: Spool,
    },
    /// The rows that belong to these parents.
    Parents(ParentRows),
}

/// Spools of `ParentRow`.
pub struct ParentRows {
    /// The parents that the run has synced or rejected.
    pub rows: Spool,
    /// The parents that the run will delete, and the old keys of those that it has rekeyed.
    pub obsolete_rows: Spool,
}

/// What the delete stage needs to know of the read.
#[derive(Default)]
pub struct ReadOutput {
    /// The `ParentRow`s whose children were all read. `delete` removes only rows of these, or of a deleted parent.
    pub processed_parents: Spool,
    /// Whether rows with an invalid value in a `sourceLinks` field may exist without having been read.
    pub may_miss_invalid_links: bool,
}

/// A read that has not started. The join stage starts it, since it may need the source's connection afterwards.
pub struct SourceScan<'a> {
    pub table: TableContext<'a>,
    /// The node's mapping, or its key mapping.
    pub mapping: &'a MappingPlan,
    pub input: &'a mut TableInput,
    pub output: &'a mut ReadOutput,
}

impl<'a> SourceScan<'a> {
    /// Streams the work rows as they are before the first mapping step.
    pub async fn read(self, source: &'a mut dyn Reader) -> Result<BatchStream<'a>> {
        let Self { table, mapping, input, output } = self;
        match (input, &table.node.origin) {
            (TableInput::Table(condition), _) => Ok(read_root_table(table, mapping, condition.clone(), source)),
            (TableInput::Changes { rows, .. }, _) => rows.stream(),
            (TableInput::Parents(parents), Origin::SubTransfer(join)) => {
                read_sub_transfer(table, join, &mut parents.rows, source, output).await
            }
            (TableInput::Parents(parents), Origin::Scatter(script)) => {
                Ok(scatter::scatter_parents(table, script, parents.rows.stream()?, &mut output.processed_parents))
            }
            (TableInput::Parents(_), Origin::Root) => Err(Error::internal("a root table was given parent rows")),
        }
    }
}

fn read_root_table<'a>(
    table: TableContext<'_>,
    mapping: &MappingPlan,
    condition: Option<Condition>,
    source: &'a mut dyn Reader,
) -> BatchStream<'a> {
    let mut select = Select { includes_malformed_rows: true, ..mapping.select.clone() }.filter_by_cursor(condition);
    if table.destination_capabilities().replaces_tables {
        // A file is written faster than one connection can read.
        select = select.with_parallel_scan();
    }
    let rows = read_rows(source, &select);
    let expects_counter = table.definition().actions && mapping.cursor_index.is_some();
    if expects_counter { rows.map_ok(append_null_counter).boxed() } else { rows }
}

/// For a full compare in place of an action table, whose work rows would each end in their action's counter.
fn append_null_counter(batch: Batch) -> Batch {
    let mut rows = BatchBuilder::default();
    for row in batch.rows() {
        write_row(row.cells().chain([Cell::Null]), &mut rows);
    }
    rows.finish()
}

/// Joins the source rows with `parents` by `sourceLinks`.
async fn read_sub_transfer<'a>(
    table: TableContext<'a>,
    join: &'a Join,
    parents: &mut Spool,
    source: &'a mut dyn Reader,
    output: &mut ReadOutput,
) -> Result<BatchStream<'a>> {
    let node = table.node;
    let parent_key = join.parent_key.nested_in(ParentRow::SOURCE_ROW_INDEX);
    let needs_parent_source = node.mapping.reads_parent();
    let mut parent_index = HashJoinBuilder::default();
    let mut key_buffer = Vec::new();
    let mut scratch = BatchBuilder::default();
    let mut batches = parents.stream()?;
    while let Some(batch) = batches.try_next().await? {
        for row in batch.rows().filter(|row| !parent_key.has_null(*row)) {
            let parent = ParentRow::new(row);
            // Each child row gets a copy of its parent, so the source row is dropped unless an expression reads it.
            let indexed_row = if needs_parent_source {
                row
            } else {
                write_scratch_row(parent.replace_source_row(Cell::Null), &mut scratch)
            };
            parent_index.push(parent_key.encode(row, &mut key_buffer), indexed_row)?;
            if node.deletes_missing_rows() && !parent.is_rejected() {
                output.processed_parents.push_row(indexed_row)?;
            }
        }
    }

    let child =
        ChildSource { attempt: table.attempt, transfer_index: node.transfer_index, select: &node.mapping.select, join };
    let (rows, may_miss_invalid_links) = child.read_rows(source, parents, &parent_key).await?;
    output.may_miss_invalid_links = may_miss_invalid_links;
    Ok(parent_index.join(rows, join.child_key.to_writer(), |row, parents, out| {
        // A parent that was rejected as a duplicate must not reject the children of the parent that was accepted.
        let mut accepted = parents.clone().filter(|parent| !ParentRow::new(*parent).is_rejected()).peekable();
        let first_rejected = parents.take(usize::from(accepted.peek().is_none()));
        for parent in accepted.chain(first_rejected) {
            write_row(row.cells().chain(parent.cells()), out);
        }
        Ok(())
    }))
}

/// Returns the parents for a child of `node`, given the node's own `parent_rows`. Below the gather at `gather_index`,
/// each gathered source row is a parent, with the destination fields of the row that it was gathered into.
pub fn list_parent_rows<'a>(
    source: &'a mut dyn Reader,
    node: &'a PlanNode,
    gather_index: Option<usize>,
    parent_rows: &'a mut Spool,
) -> BoxFuture<'a, Result<Spool>> {
    async move {
        let Some(gather_index) = gather_index else { return collect_into_spool(parent_rows.stream()?).await };
        let gather = &node.gathers[gather_index];
        let mut parents = list_parent_rows(source, node, gather.parent_gather_index, parent_rows).await?;
        let parent_key = gather.join.parent_key.nested_in(ParentRow::SOURCE_ROW_INDEX);
        let mut scratch = BatchBuilder::default();
        let rows = gather.join.read_children(source, &gather.select, &mut parents, &parent_key, |row, parent, out| {
            let source_row = write_scratch_row(row.cells().take(gather.table_column_count), &mut scratch);
            write_row(ParentRow::new(parent).replace_source_row(nest_row(source_row)), out);
        });
        rows.await
    }
    .boxed()
}
