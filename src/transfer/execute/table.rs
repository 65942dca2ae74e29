//! Passes the rows of one table through the stages: read, join, map, diff and write.

use super::context::TableContext;
use super::cycles::WithheldReferences;
use super::delete::{self, DeleteInputs, PendingDeletes};
use super::destination::Destination;
use super::diff::{self, Changes, Diff, InsertStream};
use super::link_storages::LinkStorages;
use super::outcomes::{RejectedRows, RowOutcomes};
use super::read::{ParentRows, ReadOutput, SourceScan, TableInput};
use super::report::RowChangeKind;
use super::{join, map, write};
use crate::connector::Reader;
use crate::error::Result;
use crate::operator::Spool;

/// What the stages read and write.
pub struct Stores<'a> {
    pub source: &'a mut dyn Reader,
    pub destination: &'a mut Destination,
    pub links: LinkStorages<'a>,
}

/// A table whose inserts and updates are done. Its deletes wait for those of its children.
pub struct WrittenTable<'a> {
    pub table: TableContext<'a>,
    pub deletes: PendingDeletes,
    pub outcomes: RowOutcomes,
    pub withheld_references: WithheldReferences,
    /// Whether `write::update_key_case` has changed a key.
    pub has_rekeyed_rows: bool,
}

/// Inserts and updates the rows of `table`, and finds those to delete. Also returns the input of its children.
pub async fn sync_table<'a>(
    table: TableContext<'a>,
    mut input: TableInput,
    stores: &mut Stores<'_>,
) -> Result<(WrittenTable<'a>, ParentRows)> {
    let Stores { source, destination, links } = stores;
    let mut outcomes = RowOutcomes::load(table).await?;
    let mut withheld_references = WithheldReferences::new(table);

    // Read, join and map return lazy streams, so each borrows a side output, which is complete once its stream ends.
    let mut read_output = ReadOutput::default();
    let mut unmappable_rows = RejectedRows::default();
    let scan = SourceScan { table, mapping: &table.node.mapping, input: &mut input, output: &mut read_output };
    let work_rows = join::apply_steps(scan, &mut **source, destination.as_reader(), links).await?;
    let mapped_rows = map::map_rows(table, work_rows, &mut unmappable_rows);
    let mut changes = match diff::diff_rows(table, mapped_rows, destination.as_reader(), &mut outcomes).await? {
        Diff::Changes(changes) => *changes,
        Diff::InsertsOnly(inserts) => {
            let rows = withheld_references.withhold_from_stream(table, RowChangeKind::Insert, inserts.rows);
            let inserts = InsertStream { rows, needs_duplicate_check: inserts.needs_duplicate_check };
            write::write_insert_stream(table, inserts, destination, &mut outcomes).await?;
            Changes::none()
        }
    };
    outcomes.rejected_rows.append(unmappable_rows)?;
    let mut rekeyed_rows = Spool::default();
    if table.attempt.retry.is_key_case_retry()
        && let Some(writer) = destination.as_writer()
    {
        rekeyed_rows = write::update_key_case(table, writer, &mut changes, &mut outcomes.rejected_rows).await?;
    }
    let Changes { mut writes, missing_rows, retained_keys } = changes;

    // Deletes are found before the inserts are made, since a new row's generated key would not be a source key.
    let rejected_rows = &mut outcomes.rejected_rows;
    let inputs = DeleteInputs { input, read_output, missing_rows, retained_keys, rejected_rows };
    let mut deletes = delete::find_rows_to_delete(table, inputs, &mut **source, destination.as_reader(), links).await?;
    // Children may still refer to the old key of a rekeyed row, as they do to that of a deleted row.
    let obsolete_rows = delete::build_obsolete_parents(table.node, [&mut deletes.rows, &mut rekeyed_rows])?;

    withheld_references.withhold_from_writes(table, &mut writes).await?;
    // A row that only gets a timestamp releases no unique value, and one without a key cannot be deleted early.
    let can_delete_early = table.node.row_versioning.is_none() && !table.node.mapping.key.is_empty();
    let mut no_rows = Spool::default();
    let early_deletes = if can_delete_early { &mut deletes.rows } else { &mut no_rows };
    deletes.placeholder_rows = write::write_changes(table, writes, early_deletes, destination, &mut outcomes).await?;
    withheld_references.remove_rejected(table.node, &mut outcomes.rejected_rows).await?;
    links.add_changes(table.node, std::mem::take(&mut outcomes.link_changes));

    let parents = ParentRows { rows: outcomes.take_parent_rows(table.node)?, obsolete_rows };
    Ok((
        WrittenTable { table, deletes, outcomes, withheld_references, has_rekeyed_rows: !rekeyed_rows.is_empty() },
        parents,
    ))
}
