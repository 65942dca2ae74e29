//! The stages from source rows to result rows: read, deduplicate, aggregate, add the period, sort, and hold back late rows. A stage
//! that the plan does not need is left out, so batches pass undecoded if the source does all the work.

use futures::{StreamExt, TryStreamExt, future};

use super::state::IncrementalState;
use crate::connector::Reader;
use crate::data::{Batch, BatchStream, Row};
use crate::error::Result;
use crate::extract::plan::Plan;
use crate::operator::{aggregate_rows, sort_rows, write_sort_key};
use crate::run::RunContext;

/// Returns the result rows, in non-empty batches. Consuming them updates `state` for the next checkpoint.
pub(super) async fn read_result_rows<'a>(
    cx: &'a RunContext,
    plan: &'a Plan,
    state: &'a mut IncrementalState,
    reader: &'a mut dyn Reader,
) -> Result<BatchStream<'a>> {
    let cursor_condition = state.delivered_rows.as_ref().and_then(|delivered| delivered.cursor.build_condition());
    let select = plan.select.clone().with_parallel_scan().filter_by_cursor(cursor_condition);
    let estimated_count = reader.estimate_row_count(&select).await?;
    let mut scanned_count = 0;
    let update_percent = move |batch: &Batch| {
        scanned_count += batch.len();
        let percent = estimated_count.map(|total| 100.0 * scanned_count as f64 / total as f64);
        cx.update_progress(|progress| progress.percent = percent);
    };
    let mut rows = reader.select(&select).await?.inspect_ok(update_percent).boxed();

    if let (Some(delivered), Some(incremental)) = (&mut state.delivered_rows, &plan.incremental) {
        rows = delivered.filter_new_rows(rows, incremental);
    }
    rows = rows.inspect_ok(|batch| cx.update_progress(|progress| progress.counts.read.0 += batch.len() as i64)).boxed();
    if let Some(aggregation) = &plan.local_aggregation {
        rows = aggregate_rows(rows, aggregation).await?;
    }
    if let Some(period) = &plan.split_period {
        rows = rows.map(move |batch| period.append_periods(&batch?)).boxed();
    }
    if !plan.local_sort_indices.is_empty() {
        let write_key = |row: Row<'_>, key: &mut Vec<u8>| {
            for &index in &plan.local_sort_indices {
                write_sort_key(row.cell(index), &plan.columns[index], key);
            }
        };
        rows = sort_rows(rows, write_key).await?;
    }
    if let Some(delivered_groups) = &mut state.delivered_groups {
        rows = delivered_groups.hold_late_rows(cx, rows, plan).await?;
    }
    Ok(rows.try_filter(|batch| future::ready(!batch.is_empty())).boxed())
}
