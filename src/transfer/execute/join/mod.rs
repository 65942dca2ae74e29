//! The join stage: applies the mapping's steps. Each appends cells to every work row, from a script, a look-up table,
//! a gather or a link storage. A step that fails for a row appends a `Sentinel` with the error, which `map` reports.

mod destination_lookup;
mod expressions;
mod gather;
mod generated_keys;
mod lookup;
mod normalize;
mod replacement;
mod self_links;

pub use self_links::list_self_link_indices;

use super::context::TableContext;
use super::layout::{RowError, Sentinel};
use super::link_storages::LinkStorages;
use super::read::SourceScan;
use crate::connector::Reader;
use crate::data::{BatchBuilder, BatchStream, Cell, Row};
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::plan::{MappingPlan, MappingStep};
use crate::transfer::rows::write_row;

/// Runs `scan`, and streams its work rows as they are after the last step.
pub async fn apply_steps<'a>(
    scan: SourceScan<'a>,
    source: &'a mut dyn Reader,
    destination: &mut dyn Reader,
    links: &mut LinkStorages<'_>,
) -> Result<BatchStream<'a>> {
    let SourceScan { table, mapping, .. } = scan;
    if mapping.steps.iter().all(is_streaming_step) {
        let mut rows = scan.read(source).await?;
        for step in &mapping.steps {
            rows = apply_streaming_step(table, mapping, step, rows, links).await?;
        }
        return Ok(rows);
    }
    // The scan ends first, so that steps can use the source's connection.
    let mut spooled_rows = collect_into_spool(scan.read(source).await?).await?;
    let mut rows: BatchStream<'a> = spooled_rows.stream()?;
    for (index, step) in mapping.steps.iter().enumerate() {
        if is_streaming_step(step) {
            rows = apply_streaming_step(table, mapping, step, rows, links).await?;
            continue;
        }
        if index > 0 {
            spooled_rows = collect_into_spool(rows).await?;
        }
        rows = apply_blocking_step(table, mapping, step, &mut spooled_rows, source, destination, links).await?;
    }
    Ok(rows)
}

/// Whether `step` can start before it has seen all rows. The others ask a store for the keys of all rows at once.
fn is_streaming_step(step: &MappingStep) -> bool {
    matches!(step, MappingStep::Evaluate { .. } | MappingStep::FindLink { .. } | MappingStep::Replace(_))
}

async fn apply_streaming_step<'a>(
    table: TableContext<'a>,
    mapping: &'a MappingPlan,
    step: &'a MappingStep,
    rows: BatchStream<'a>,
    links: &mut LinkStorages<'_>,
) -> Result<BatchStream<'a>> {
    match step {
        MappingStep::Evaluate { script, arguments, field_names } => {
            let step = expressions::ExpressionStep { mapping, script, arguments, field_names };
            Ok(step.append_results(rows, table.attempt.script_parallelism))
        }
        MappingStep::FindLink { storage, source_key, key_width } => {
            generated_keys::append_linked_key(rows, links, storage.as_deref(), source_key, *key_width).await
        }
        MappingStep::Replace(step) => Ok(replacement::append_replacement(step, rows)),
        _ => Err(Error::internal("a blocking step was applied to a stream")),
    }
}

async fn apply_blocking_step<'a>(
    table: TableContext<'a>,
    mapping: &'a MappingPlan,
    step: &'a MappingStep,
    rows: &mut Spool,
    source: &mut dyn Reader,
    destination: &mut dyn Reader,
    links: &mut LinkStorages<'_>,
) -> Result<BatchStream<'a>> {
    match step {
        MappingStep::Gather(gather_index) => gather::append_gathered_rows(table, *gather_index, rows, source).await,
        MappingStep::Lookup { select, value_key, table_key, field_name } => {
            lookup::append_lookup_result(rows, source, select, value_key, table_key, field_name).await
        }
        MappingStep::DestinationLookup(lookup) => {
            destination_lookup::append_destination_lookup(table, lookup, rows, destination).await
        }
        MappingStep::TranslateKey { storage, value_key, field_name } => {
            // A key mapping writes no rows, so it has no new keys to wait for.
            if std::ptr::eq(mapping, &table.node.mapping)
                && self_links::find_self_link_index(table.node, step).is_some()
            {
                return self_links::append_self_link(table.node, rows, destination, links, value_key, field_name).await;
            }
            lookup::append_translated_key(rows, links, storage, value_key, field_name).await
        }
        MappingStep::Normalize(fields) => {
            normalize::append_normalized(destination, fields, rows.stream()?).await?.stream()
        }
        MappingStep::MatchByNaturalKey { select, value_key, table_key, linked_key_index } => {
            let step =
                generated_keys::NaturalKeyStep { select, value_key, table_key, linked_key_index: *linked_key_index };
            step.append_matched_key(rows, destination).await
        }
        MappingStep::Evaluate { .. } | MappingStep::FindLink { .. } | MappingStep::Replace(_) => {
            Err(Error::internal("a streaming step was applied to a spool"))
        }
    }
}

/// Writes `row` to `out`, followed by one cell with `result`.
fn write_with_result(row: Row<'_>, result: Result<Cell<'_>, RowError>, out: &mut BatchBuilder) {
    match result {
        Ok(cell) => write_row(row.cells().chain([cell]), out),
        Err(error) => write_row(row.cells().chain([Sentinel::from_error(&error).as_cell()]), out),
    };
}
