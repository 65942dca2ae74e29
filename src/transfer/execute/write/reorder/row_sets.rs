//! Operations on the spools of rows that are retried.

use crate::data::Row;
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool, sort_rows};
use crate::transfer::execute::layout::MappedRow;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::index_keys;

/// Appends what identifies the mapped `row` in its table, both before and after it has a generated key.
pub fn write_row_id(node: &PlanNode, row: Row<'_>, out: &mut Vec<u8>) {
    match MappedRow::new(row, &node.mapping).metadata().link_source_key {
        Some(source_key) => out.extend_from_slice(source_key.bytes()),
        None => node.mapping.key.write(row, out),
    }
}

/// Returns the mapped `rows` that are not among `removed_rows`.
pub async fn remove_rows(node: &PlanNode, rows: &mut Spool, removed_rows: &mut Spool) -> Result<Spool> {
    let write_id = |row: Row<'_>, out: &mut Vec<u8>| write_row_id(node, row, out);
    collect_into_spool(index_keys(removed_rows, write_id)?.anti_join(rows.stream()?, write_id)).await
}

/// Retrying in alternating directions resolves a chain of dependencies in two rounds, whichever way it runs.
pub async fn reverse_rows(rows: &mut Spool) -> Result<Spool> {
    let mut rank = u64::MAX;
    let write_rank = move |_: Row<'_>, out: &mut Vec<u8>| {
        rank -= 1;
        out.extend_from_slice(&rank.to_be_bytes());
    };
    collect_into_spool(sort_rows(rows.stream()?, write_rank).await?).await
}
