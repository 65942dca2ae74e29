//! Rows of two integers, a key and a payload, for the operators' tests.

use futures::TryStreamExt;

use super::stream_batches;
use crate::data::{Batch, BatchBuilder, BatchStream, DataType, Row, Value};

pub fn build_batch(pairs: &[(i64, i64)]) -> Batch {
    let mut rows = BatchBuilder::default();
    for (key, payload) in pairs {
        rows.push_value(&Value::Int(*key), DataType::Int64);
        rows.push_value(&Value::Int(*payload), DataType::Int64);
        rows.end_row();
    }
    rows.finish()
}

pub fn stream_pairs(pairs: &[(i64, i64)], batch_size: usize) -> BatchStream<'static> {
    let batches: Vec<_> = pairs.chunks(batch_size).map(build_batch).collect();
    stream_batches(batches.into_iter().map(Ok))
}

pub fn decode_pair(row: Row<'_>) -> (i64, i64) {
    let decode = |index| i64::from_be_bytes(row.bytes_at(index).try_into().unwrap());
    (decode(0), decode(1))
}

pub async fn collect_pairs(rows: BatchStream<'_>) -> Vec<(i64, i64)> {
    let batches: Vec<Batch> = rows.try_collect().await.unwrap();
    batches.iter().flat_map(Batch::rows).map(decode_pair).collect()
}

/// Keys that are not negative sort by value.
pub fn write_key(row: Row<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(row.bytes_at(0));
}
