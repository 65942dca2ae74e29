//! One pass over the postponed inserts and updates of a table, from the cheapest remedy to the most invasive.

use super::row_sets::{remove_rows, reverse_rows, write_row_id};
use super::self_references::SelfReferences;
use super::temporary_values::find_unreplaced_values;
use super::unique_values::{ReleasedUpdates, UniqueValues};
use super::update_order::sort_updates;
use crate::connector::Constraints;
use crate::data::{BatchBuilder, Cell, Row};
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::execute::layout::UpdateRow;
use crate::transfer::execute::report::RowChangeKind::{self, Insert, Update};
use crate::transfer::execute::write::log::WriteLog;
use crate::transfer::execute::write::sink::OnFailure::{self, FailAllRows, IsolateRows};
use crate::transfer::execute::write::writer::TableWriter;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{
    copy_rows, for_each_row, get_cell, get_nested_row, index_keys, nest_optional_row, write_scratch_row,
};

/// A hierarchy is inserted level by level up to this depth. Deeper rows get their references afterwards.
const MAX_LEVELS: usize = 32;
/// Up to this many updates without a placeholder are first retried one by one, which changes nothing else.
const MAX_RETRIED_UPDATES: u64 = 1_000;

#[derive(Default)]
pub struct PassResult {
    pub inserts: WriteLog,
    pub updates: WriteLog,
    /// Failed rows that still hold a temporary value, so that the pass must be rolled back.
    pub incomplete_inserts: WriteLog,
    pub incomplete_updates: WriteLog,
    /// The fields that hold placeholders in the rows that are to be deleted.
    pub released_indices: Vec<usize>,
}

pub struct ReorderPass<'a, 'w> {
    writer: &'a mut TableWriter<'w>,
    node: &'a PlanNode,
    constraints: &'a Constraints,
    references: SelfReferences<'a>,
    unique_values: UniqueValues<'a>,
    allows_temporary_values: bool,
    /// Rows that were inserted with null in place of their references.
    null_reference_inserts: WriteLog,
    result: PassResult,
}

impl<'a, 'w> ReorderPass<'a, 'w> {
    pub fn new(writer: &'a mut TableWriter<'w>, constraints: &'a Constraints, allows_temporary_values: bool) -> Self {
        let table = writer.table;
        Self {
            writer,
            node: table.node,
            constraints,
            references: SelfReferences::new(table.node, constraints),
            unique_values: UniqueValues::new(table, constraints),
            allows_temporary_values,
            null_reference_inserts: WriteLog::default(),
            result: PassResult::default(),
        }
    }

    /// `deletes` are destination rows that will be deleted later, and may hold unique values until then.
    pub async fn run(mut self, inserts: &mut Spool, updates: &mut Spool, deletes: &mut Spool) -> Result<PassResult> {
        self.references.add_known_keys(&mut self.writer.outcomes.link_changes, updates)?;

        // Most rows need only another order of whole statements.
        self.write_rows(Update, copy_rows(updates)?, FailAllRows).await?;
        self.insert_by_level(copy_rows(inserts)?, FailAllRows).await?;
        if !inserts.is_empty() {
            let failed_updates = self.result.updates.take_failed_rows()?;
            self.write_rows(Update, failed_updates, FailAllRows).await?;
        }

        // The others may need a unique value that another row still holds.
        let releases_values = self.allows_temporary_values && self.count_failed() > 0;
        let released_updates = if releases_values { self.release_unique_values(deletes).await? } else { Vec::new() };
        self.retry_failed_rows().await?;
        if releases_values && self.reinsert_failed_updates().await? {
            self.retry_failed_rows().await?;
        }

        // No temporary value may remain.
        self.set_null_references().await?;
        self.find_incomplete_updates(released_updates).await?;
        Ok(self.result)
    }

    fn count_failed(&self) -> u64 {
        self.result.inserts.count_failed() + self.result.updates.count_failed()
    }

    fn get_log(&mut self, kind: RowChangeKind) -> &mut WriteLog {
        if kind == Insert { &mut self.result.inserts } else { &mut self.result.updates }
    }

    /// Resolves the self links of `rows`, writes them, and adds their outcomes to the result.
    async fn write_rows(&mut self, kind: RowChangeKind, rows: Spool, on_failure: OnFailure) -> Result<()> {
        let mut log = WriteLog::default();
        let mut rows = self.references.resolve_links(rows, &mut log).await?;
        log.append(self.try_write(kind, &mut rows, &[], on_failure).await?)?;
        self.get_log(kind).append(log)
    }

    async fn try_write(
        &mut self,
        kind: RowChangeKind,
        rows: &mut Spool,
        null_indices: &[usize],
        on_failure: OnFailure,
    ) -> Result<WriteLog> {
        let mut log = self.writer.try_write_with_nulls(kind, rows, null_indices, on_failure).await?;
        if kind == Insert {
            self.references.add_generated_keys(&mut log)?;
        }
        Ok(log)
    }

    /// Inserts each row after the rows that it refers to. Rows in a cycle, or too deep, get null references for now.
    async fn insert_by_level(&mut self, mut rows: Spool, on_failure: OnFailure) -> Result<()> {
        let null_indices = if self.allows_temporary_values { self.references.list_nullable_indices() } else { None };
        let mut level = 0;
        while !rows.is_empty() && (level < MAX_LEVELS || null_indices.is_none()) {
            let (independent_rows, dependent_rows) = self.references.partition_independent(rows).await?;
            rows = dependent_rows;
            if independent_rows.is_empty() {
                break;
            }
            self.write_rows(Insert, independent_rows, on_failure).await?;
            level += 1;
        }
        let Some(null_indices) = null_indices.filter(|_| !rows.is_empty()) else {
            return self.write_rows(Insert, rows, on_failure).await;
        };
        // A database that checks foreign keys at the end of a statement accepts a cycle as it is.
        if !self.references.has_links() {
            let mut log = self.try_write(Insert, &mut rows, &[], FailAllRows).await?;
            rows = log.take_failed_rows()?;
            self.result.inserts.append(log)?;
        }
        let mut log = self.try_write(Insert, &mut rows, &null_indices, on_failure).await?;
        self.null_reference_inserts.append(log.take_written())?;
        self.result.inserts.append(log)
    }

    /// Gives placeholders to the rows of the failed updates, and to `deletes`. Returns the updates that got one.
    async fn release_unique_values(&mut self, deletes: &mut Spool) -> Result<Vec<ReleasedUpdates>> {
        let Some(destination) = self.writer.destination.as_writer() else { return Ok(Vec::new()) };
        let mut inserts = self.result.inserts.list_failed_rows()?;
        let mut updates = self.result.updates.list_failed_rows()?;
        let (released_updates, unreleased_count) =
            self.unique_values.release_updated(destination, &mut inserts, &mut updates).await?;
        self.result.released_indices =
            self.unique_values.release_deleted(destination, deletes, &mut inserts, &mut updates).await?;
        if unreleased_count > MAX_RETRIED_UPDATES {
            self.reinsert_failed_updates().await?;
        }
        Ok(released_updates)
    }

    /// Retries the failed rows, isolating those that fail again, until a round writes none.
    async fn retry_failed_rows(&mut self) -> Result<()> {
        // An update may refer to a new row, and a new row may take the unique value that an update releases.
        let kinds = if self.references.is_empty() { [Update, Insert] } else { [Insert, Update] };
        let mut previous_count = u64::MAX;
        let mut is_first_round = true;
        while (1..previous_count).contains(&self.count_failed()) {
            previous_count = self.count_failed();
            for kind in kinds {
                let mut rows = self.get_log(kind).take_failed_rows()?;
                if !is_first_round {
                    rows = reverse_rows(&mut rows).await?;
                }
                if kind == Insert {
                    self.insert_by_level(rows, IsolateRows).await?;
                } else {
                    let rows = sort_updates(self.node, self.constraints, rows).await?;
                    self.write_rows(Update, rows, IsolateRows).await?;
                }
            }
            is_first_round = false;
        }
        Ok(())
    }

    /// Applies failed updates by deleting and inserting their rows. Returns whether it applied any.
    async fn reinsert_failed_updates(&mut self) -> Result<bool> {
        let Some(destination) = self.writer.destination.as_writer() else { return Ok(false) };
        let log = &mut self.result.updates;
        let mut reinserted_rows = self.unique_values.reinsert_rows(destination, &mut log.list_failed_rows()?).await?;
        if reinserted_rows.is_empty() {
            return Ok(false);
        }
        let other_rows = remove_rows(self.node, &mut log.take_failed_rows()?, &mut reinserted_rows).await?;
        for_each_row(&mut reinserted_rows, |row| log.add_written(row, None))?;
        self.write_rows(Update, other_rows, FailAllRows).await?;
        Ok(true)
    }

    /// Sets the references of the rows that were inserted with null in their place.
    async fn set_null_references(&mut self) -> Result<()> {
        let Some(null_indices) = self.references.list_nullable_indices() else { return Ok(()) };
        let mut updates = Spool::default();
        self.null_reference_inserts.for_each_written(|row, returned_row| {
            updates.push_row(ReferenceUpdate::write(
                self.node,
                row,
                returned_row,
                &null_indices,
                &mut BatchBuilder::default(),
            ))
        })?;
        let incomplete = &mut self.result.incomplete_inserts;
        let mut updates = self.references.resolve_links(updates, incomplete).await?;
        incomplete.append(self.writer.try_update_fields(&mut updates, &null_indices).await?)?;
        if incomplete.count_failed() == 0
            && !updates.is_empty()
            && let Some(destination) = self.writer.destination.as_writer()
        {
            *incomplete = find_unreplaced_values(self.writer.table, destination, &mut updates, &null_indices).await?;
        }
        for_each_row(&mut updates, |row| self.result.inserts.add_written(row, ReferenceUpdate(row).returned_row()))
    }

    /// Finds the updates that have not overwritten their placeholder.
    async fn find_incomplete_updates(&mut self, released_updates: Vec<ReleasedUpdates>) -> Result<()> {
        let table = self.writer.table;
        let write_id = |row: Row<'_>, out: &mut Vec<u8>| write_row_id(table.node, row, out);
        for ReleasedUpdates { field_index, mut rows } in released_updates {
            let mut incomplete = self.result.updates.select_failed(index_keys(&mut rows, write_id)?, write_id).await?;
            if incomplete.count_failed() == 0 {
                let destination = self.writer.destination.as_reader();
                incomplete = find_unreplaced_values(table, destination, &mut rows, &[field_index]).await?;
            }
            // One field's failures are enough for a rollback, and a row must not be reported twice.
            if incomplete.count_failed() > 0 {
                self.result.incomplete_updates = incomplete;
                break;
            }
        }
        Ok(())
    }
}

/// The `UpdateRow` that sets the references of an inserted row: `[mapped row..., returned row, old row]`.
struct ReferenceUpdate<'a>(Row<'a>);

impl<'a> ReferenceUpdate<'a> {
    /// `row` was inserted with null at `null_indices`, and the insert returned `returned_row`.
    fn write<'b>(
        node: &PlanNode,
        row: Row<'_>,
        returned_row: Option<Row<'_>>,
        null_indices: &[usize],
        out: &'b mut BatchBuilder,
    ) -> Row<'b> {
        let mut cells: Vec<_> = row.cells().collect();
        for (&index, cell) in node.returned_indices.iter().zip(returned_row.into_iter().flat_map(Row::cells)) {
            if node.mapping.fields.get(index).is_some_and(|field| field.is_key) {
                cells[index] = cell;
            }
        }
        let mut new_scratch = BatchBuilder::default();
        let new_row =
            write_scratch_row(cells.iter().copied().chain([nest_optional_row(returned_row)]), &mut new_scratch);
        for &index in null_indices {
            cells[index] = Cell::Null;
        }
        UpdateRow::write(new_row, write_scratch_row(cells, &mut BatchBuilder::default()), out)
    }

    fn returned_row(self) -> Option<Row<'a>> {
        get_nested_row(get_cell(self.0, self.0.cells().count() - 2))
    }
}
