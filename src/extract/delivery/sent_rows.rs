//! Keeps a retry from sending the Kafka messages that a failed run has sent. A run records the count and a digest of the
//! rows that Kafka has acknowledged. Its retry skips as many rows, but only if they have the same digest.

use futures::StreamExt;
use xxhash_rust::xxh3::Xxh3;

use crate::data::{BatchStream, Row};
use crate::error::Result;
use crate::operator::Spool;
use crate::run::{RunContext, SentRows};

/// A digest of a target and of the first rows of a result.
#[derive(Clone)]
pub(super) struct RowDigest {
    hasher: Box<Xxh3>,
    row_count: u64,
}

impl RowDigest {
    /// `target` describes everything besides the rows that determines the messages and where they go.
    pub fn new(target: &[u8]) -> Self {
        let mut hasher = Box::new(Xxh3::new());
        hasher.update(target);
        Self { hasher, row_count: 0 }
    }

    pub fn push_row(&mut self, row: Row<'_>) {
        self.hasher.update(row.bytes());
        self.row_count += 1;
    }

    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    pub fn to_sent_rows(&self) -> SentRows {
        SentRows { count: self.row_count, digest: format!("{:032x}", self.hasher.digest128()) }
    }
}

/// Returns the number of leading `rows` that a run which `cx` resumes has sent, and all of `rows`. `digest` has no rows.
pub(super) async fn count_sent_rows<'a>(
    cx: &RunContext,
    mut digest: RowDigest,
    mut rows: BatchStream<'a>,
) -> Result<(u64, BatchStream<'a>)> {
    let failed_runs = cx.list_resumed_runs().await?;
    let Some(sent) = failed_runs.into_iter().rev().find_map(|run| run.progress.0.sent_rows) else {
        return Ok((0, rows));
    };
    let mut leading_rows = Spool::default();
    while digest.row_count < sent.count
        && let Some(batch) = rows.next().await
    {
        let batch = batch?;
        for row in batch.rows().take((sent.count - digest.row_count) as usize) {
            digest.push_row(row);
        }
        leading_rows.push(batch)?;
    }
    let skipped_count = if digest.to_sent_rows() == sent {
        cx.log(format!("Skipping the rows that Kafka has already acknowledged: {}.", sent.count));
        sent.count
    } else {
        cx.log("Sending all rows again, because the rows or the target have changed since the failed run.");
        0
    };
    // `rows` may have ended, and must not be polled again then.
    let remaining_rows = if digest.row_count < sent.count { futures::stream::empty().boxed() } else { rows };
    Ok((skipped_count, leading_rows.stream()?.chain(remaining_rows).boxed()))
}
