//! Cuts a stream of result rows, which is sorted by the `splitBy` field, wherever that field's value changes.

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::data::{Batch, BatchStream, Value};
use crate::error::Result;
use crate::extract::plan::Plan;
use crate::operator::write_identity_key;

/// Consecutive rows with the same split value.
pub(super) struct SplitBatch {
    /// The split value, if these are its first rows. Always None without `splitBy`.
    pub new_split_value: Option<Value<'static>>,
    pub rows: Batch,
}

pub(super) fn cut_at_splits<'a>(mut rows: BatchStream<'a>, plan: &'a Plan) -> BoxStream<'a, Result<SplitBatch>> {
    let Some(split_index) = plan.split_index else {
        return rows.map_ok(|rows| SplitBatch { new_split_value: None, rows }).boxed();
    };
    let column = &plan.columns[split_index];
    Box::pin(try_stream! {
        // No value has an empty key, so the first row starts a split.
        let mut current_key = Vec::new();
        let mut key = Vec::new();
        let mut new_split_value = None;
        while let Some(batch) = rows.try_next().await? {
            let mut remaining = batch.clone();
            let mut row_count = 0;
            for cell in batch.rows().map(|row| row.cell(split_index)) {
                key.clear();
                write_identity_key(cell, column, &mut key);
                if key != current_key {
                    let (head, tail) = remaining.split_at(row_count);
                    if row_count > 0 {
                        yield SplitBatch { new_split_value: new_split_value.take(), rows: head };
                    }
                    remaining = tail;
                    row_count = 0;
                    new_split_value = Some(cell.decode(column.data_type).into_owned());
                    std::mem::swap(&mut current_key, &mut key);
                }
                row_count += 1;
            }
            yield SplitBatch { new_split_value: new_split_value.take(), rows: remaining };
        }
    })
}
