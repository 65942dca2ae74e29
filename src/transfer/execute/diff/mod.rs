//! The diff stage: compares mapped rows with the destination, and reads no more of it than it must.
//!
//! | Case | What is read of the destination |
//! | --- | --- |
//! | `disableDestLookup`, or a file | Nothing: all rows are inserts (`append`) |
//! | No key | All rows (`multiset`) |
//! | The table is empty | Nothing: all rows are inserts |
//! | Few source rows | The rows with their keys (`by_key`) |
//! | Many source rows, or `delete` needs the rows that the source lacks | All rows (`identical_rows`, then `by_key`) |

mod append;
mod by_key;
mod changes;
mod identical_rows;
mod multiset;

pub use by_key::build_duplicate_key_error;
pub use changes::{Changes, Diff, InsertStream, RetainedKeys, Writes};
use futures::StreamExt;

use self::by_key::KeyedDiff;
use self::identical_rows::{Side, WINDOW_BYTES, skip_identical_rows};
use super::context::TableContext;
use super::outcomes::RowOutcomes;
use crate::connector::Reader;
use crate::data::{BatchStream, RowMatcher};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, Spool};
use crate::transfer::rows::{
    MAX_KEYS_PER_STATEMENT, ScanStrategy, empty_stream, estimate_max_lookup_keys, filter_rows, has_rows,
};

/// Returns the writes that bring the destination in line with `rows`. Unchanged rows and duplicates go to `outcomes`.
pub async fn diff_rows<'a>(
    table: TableContext<'a>,
    mut rows: BatchStream<'a>,
    destination: &mut dyn Reader,
    outcomes: &mut RowOutcomes,
) -> Result<Diff<'a>> {
    let node = table.node;
    let key = &node.mapping.key;
    let definition = table.definition();
    if key.is_empty() && node.destination_exists && !definition.disable_dest_lookup && !definition.delete_all {
        return Ok(Diff::Changes(Box::new(multiset::diff_multisets(table, rows, destination).await?)));
    }
    if definition.disable_dest_lookup || key.is_empty() {
        return append::diff_without_lookup(table, rows, outcomes).await;
    }
    let select = table.select_destination_rows();
    let key_columns = node.get_key_columns();
    let is_incremental_root = node.incremental_source.is_some();
    let is_key_case_retry = table.attempt.retry.is_key_case_retry() && table.supports_key_case_update();
    let needs_full_scan = is_key_case_retry || (table.is_root() && !is_incremental_root && node.deletes_missing_rows());

    // Buffer the first rows, to learn whether there are few enough to look them up by key.
    let mut first_rows = Spool::default();
    let mut has_all_rows = first_rows.fill_from(&mut rows, MAX_KEYS_PER_STATEMENT).await?;
    let mut is_destination_empty = node.starts_empty();
    if !has_all_rows && !is_destination_empty {
        is_destination_empty = !has_rows(destination, &select).await?;
        if !is_destination_empty && !needs_full_scan {
            let max_keys = estimate_max_lookup_keys(destination, &select, &key_columns).await?;
            has_all_rows = first_rows.fill_from(&mut rows, max_keys).await?;
        }
    }
    let rows: BatchStream<'a> = first_rows.stream()?.chain(rows).boxed();

    // Where a duplicate key fails the run anyway, a large first load can look for one after its inserts.
    let allows_duplicates = is_incremental_root || node.mapping.select.table.has_several_files();
    let can_defer_duplicate_check = !table.definition().continue_on_error && !allows_duplicates && !has_all_rows;
    if is_destination_empty && (node.keys_are_distinct || can_defer_duplicate_check) {
        return Ok(Diff::InsertsOnly(InsertStream { rows, needs_duplicate_check: !node.keys_are_distinct }));
    }

    let strategy = if has_all_rows && !needs_full_scan && !is_destination_empty {
        ScanStrategy::for_keys(destination, &select, &key_columns, &mut first_rows, key).await?
    } else {
        ScanStrategy::FullScan
    };
    let sees_missing_rows = is_destination_empty || (strategy.is_full_scan() && !is_incremental_root);
    let collects_missing_rows = is_key_case_retry || (sees_missing_rows && node.deletes_missing_rows());
    let mut destination_rows = if is_destination_empty { empty_stream() } else { strategy.read(destination, &select) };
    if table.definition().delete_all {
        // A dry run has not deleted these rows.
        let delete_all_filter = RowMatcher::new(&node.destination_filters, &node.destination_columns)?;
        destination_rows = filter_rows(destination_rows, move |row| Ok(!delete_all_filter.matches(row)));
    }
    let diff = KeyedDiff::new(table, outcomes, collects_missing_rows);
    let changes = compare_streams(table, diff, rows, destination_rows).await?;
    Ok(Diff::Changes(Box::new(changes)))
}

async fn compare_streams(
    table: TableContext<'_>,
    diff: KeyedDiff<'_>,
    source_rows: BatchStream<'_>,
    destination_rows: BatchStream<'_>,
) -> Result<Changes> {
    let node = table.node;
    let key = &node.mapping.key;
    let has_unique_keys = node.keys_are_distinct && node.key_is_primary;
    if !has_unique_keys || diff.needs_unchanged_rows() {
        return diff.compare(key.build_index(source_rows).await?, destination_rows).await;
    }
    let mut other_source_rows = HashJoinBuilder::default();
    let mut other_destination_rows = Spool::default();
    let mut key_buffer = Vec::new();
    let sides = [
        Side {
            rows: source_rows,
            on_unpaired: &mut |row| other_source_rows.push(key.encode(row, &mut key_buffer), row),
        },
        Side { rows: destination_rows, on_unpaired: &mut |row| other_destination_rows.push_row(row) },
    ];
    skip_identical_rows(sides, node.mapping.fields.len(), WINDOW_BYTES, |count| table.count_unchanged(count)).await?;
    diff.compare(other_source_rows, other_destination_rows.stream()?).await
}
