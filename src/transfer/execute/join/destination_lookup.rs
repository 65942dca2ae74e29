//! The step that replaces a value by its entry in a table of the destination.
//!
//! A real run finds its own earlier writes in its transaction. A dry run has made none, so it lays the rows that it
//! would have written over the stored ones.

use super::lookup::{append_match_result, get_unique_result};
use crate::connector::Reader;
use crate::data::{BatchBuilder, BatchStream, Cell, Condition, Row};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, Spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::Sentinel;
use crate::transfer::execute::report::RowChangeKind;
use crate::transfer::plan::{DestinationLookup, PlanNode};
use crate::transfer::rows::{for_each_row, get_cell, read_by_keys, write_scratch_row};

/// A stored entry has a key and a result. An entry of a dry run has one more cell between them.
const DRY_RUN_ENTRY_CELLS: usize = 3;

pub async fn append_destination_lookup<'a>(
    table: TableContext<'_>,
    lookup: &'a DestinationLookup,
    rows: &mut Spool,
    destination: &mut dyn Reader,
) -> Result<BatchStream<'a>> {
    let DestinationLookup { select, value_key, table_key, field_name } = lookup;
    let table_name = &select.table.name;
    let writers = table.plan().list_writers_of(table_name);
    // Old versions and soft-deleted rows are not entries.
    let versioning = writers.iter().find_map(|writer| writer.row_versioning.as_ref());
    let select = select.clone().filter(versioning.map(|versioning| Condition::is_null(&versioning.end_column)));
    let simulated_writers = if table.reporter().is_dry_run() { writers } else { Vec::new() };
    let mut index = HashJoinBuilder::default();
    if !simulated_writers.iter().any(|writer| writer.starts_empty()) {
        let entries = read_by_keys(destination, &select, &select.columns[..1], rows, value_key).await?;
        index = table_key.build_index(entries).await?;
    }
    for writer in simulated_writers {
        table
            .attempt
            .dry_run_writes
            .visit_rows(writer, &mut |kind, rows| add_entries(lookup, writer, kind, rows, &mut index))?;
    }
    append_match_result(rows, index, value_key, move |entries| {
        let is_from_dry_run = |entry: &Row<'_>| entry.cells().count() == DRY_RUN_ENTRY_CELLS;
        let is_overwritten = entries.clone().any(|entry| is_from_dry_run(&entry));
        get_unique_result(entries.filter(|entry| is_from_dry_run(entry) == is_overwritten), field_name, table_name)
    })
}

/// Adds an entry to `index` for each of the mapped `rows` of `writer`.
fn add_entries(
    lookup: &DestinationLookup,
    writer: &PlanNode,
    kind: RowChangeKind,
    rows: &mut Spool,
    index: &mut HashJoinBuilder,
) -> Result<()> {
    let fields = &writer.mapping.fields;
    let find_field = |column_index: usize| {
        let name = &lookup.select.columns[column_index].name;
        let is_written = |is_insert_only: bool| kind == RowChangeKind::Insert || !is_insert_only;
        fields.iter().position(|field| field.column.name == *name && is_written(field.insert_only))
    };
    let Some(key_index) = find_field(0) else { return Ok(()) };
    let result_index = find_field(1);
    let mut scratch = BatchBuilder::default();
    let mut key_buffer = Vec::new();
    for_each_row(rows, |row| {
        let key @ Cell::Bytes(key_bytes) = get_cell(row, key_index) else { return Ok(()) };
        let generated_result = Sentinel::from_pending_key(key_bytes);
        let result = match result_index.map_or(Cell::Absent, |index| get_cell(row, index)) {
            // The stored entry keeps its result.
            Cell::Absent if kind == RowChangeKind::Update => return Ok(()),
            Cell::Absent => generated_result.as_cell(),
            result => result,
        };
        let entry = write_scratch_row([key, Cell::Null, result], &mut scratch);
        index.push(lookup.table_key.encode(entry, &mut key_buffer), entry)
    })
}
