//! The rows of a scatter: one for each item that `scatterExpression` returns for a parent.

use futures::{StreamExt, TryStreamExt};

use crate::data::{Batch, BatchBuilder, BatchStream, Cell};
use crate::error::Result;
use crate::operator::Spool;
use crate::script::{self, Script};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::layout::RowError;
use crate::transfer::execute::reporter::Rejection;
use crate::transfer::rows::{ParentRow, filter_rows, nest_row, write_row};

/// Streams work rows of the parent's source cells, the item, the item's index and the `ParentRow`.
pub fn scatter_parents<'a>(
    table: TableContext<'a>,
    script: &'a Script,
    parents: BatchStream<'a>,
    processed_parents: &'a mut Spool,
) -> BatchStream<'a> {
    let evaluate_batch = move |parents: Batch| async move {
        let mut arguments = BatchBuilder::default();
        for parent in parents.rows() {
            // The expression gets the parent's source row both as `row` and as `parent`.
            write_row([nest_row(ParentRow::new(parent).source_row()); 2], &mut arguments);
        }
        Ok((script.run(arguments.finish()).await?, parents))
    };
    let mut evaluated = filter_rows(parents, |parent| Ok(!ParentRow::new(parent).is_rejected()))
        .map_ok(evaluate_batch)
        .try_buffered(table.attempt.script_parallelism)
        .boxed();
    Box::pin(async_stream::try_stream! {
        let mut out = BatchBuilder::default();
        while let Some((outcomes, parents)) = evaluated.try_next().await? {
            for (parent, outcome) in parents.rows().zip(outcomes.iter()) {
                let items = match outcome.result {
                    Ok(result) => script::get_scatter_items(result),
                    Err(failure) => {
                        report_failure(table, ParentRow::new(parent), failure.message)?;
                        continue;
                    }
                };
                if table.node.deletes_missing_rows() {
                    processed_parents.push_row(parent)?;
                }
                let source_row = ParentRow::new(parent).source_row();
                for (item, index) in items.zip(0i64..) {
                    let index = index.to_be_bytes();
                    write_row(source_row.cells().chain([item, Cell::Bytes(&index)]).chain(parent.cells()), &mut out);
                    if let Some(batch) = out.finish_if_full() {
                        yield batch;
                    }
                }
            }
        }
        if let Some(batch) = out.finish_if_not_empty() {
            yield batch;
        }
    })
}

/// A parent whose expression fails counts as one rejected row of the scatter.
fn report_failure(table: TableContext<'_>, parent: ParentRow<'_>, detail: String) -> Result<()> {
    let node = table.node;
    let error = RowError::with_detail("scatterExpression failed.", detail);
    let values = parent.source_row().to_api_json(&node.mapping.select.columns);
    table.reporter().count_read(node.transfer_index, 1);
    table.reporter().reject_row(node.transfer_index, Rejection { tag: parent.tag(), ..Rejection::new(error, values) })
}
