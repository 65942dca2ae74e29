//! An append-only sequence of rows that can be read any number of times.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use crate::data::{Batch, BatchBuilder, BatchStream, Row};
use crate::error::Result;

/// Small, since a run holds many spools.
const SPOOL_BUDGET_BYTES: usize = 1 << 20;

/// One batch of a spool.
#[derive(Clone)]
enum Segment {
    InMemory(Batch),
    OnDisk { file: Arc<File>, offset: u64, byte_count: usize, row_count: usize },
}

/// Holds batches in memory up to a budget, and the others in a temporary file.
pub struct Spool {
    segments: Vec<Segment>,
    /// Rows from `push_row` that do not fill a batch yet.
    pending_rows: BatchBuilder,
    file: Option<Arc<File>>,
    file_bytes: u64,
    remaining_budget_bytes: usize,
    row_count: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self::with_budget(SPOOL_BUDGET_BYTES)
    }
}

impl Spool {
    pub fn with_budget(budget_bytes: usize) -> Self {
        Self {
            segments: Vec::new(),
            pending_rows: BatchBuilder::default(),
            file: None,
            file_bytes: 0,
            remaining_budget_bytes: budget_bytes,
            row_count: 0,
        }
    }

    #[inline]
    pub fn push_row(&mut self, row: Row<'_>) -> Result<()> {
        self.row_count += 1;
        self.pending_rows.push_row(row);
        self.pending_rows.finish_if_full().map_or(Ok(()), |batch| self.store_batch(batch))
    }

    pub fn push(&mut self, batch: Batch) -> Result<()> {
        self.flush_pending_rows()?;
        self.row_count += batch.len() as u64;
        self.store_batch(batch)
    }

    /// Appends batches of `rows` until the spool has more than `max_rows` rows. Returns true if `rows` ended first. It
    /// is then replaced by an empty stream, which is safe to poll again.
    pub async fn fill_from(&mut self, rows: &mut BatchStream<'_>, max_rows: usize) -> Result<bool> {
        while self.len() <= max_rows as u64 {
            let Some(batch) = rows.try_next().await? else {
                *rows = futures::stream::empty().boxed();
                return Ok(true);
            };
            self.push(batch)?;
        }
        Ok(false)
    }

    fn flush_pending_rows(&mut self) -> Result<()> {
        self.pending_rows.finish_if_not_empty().map_or(Ok(()), |batch| self.store_batch(batch))
    }

    fn store_batch(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let byte_count = batch.bytes().len();
        if byte_count <= self.remaining_budget_bytes {
            self.remaining_budget_bytes -= byte_count;
            self.segments.push(Segment::InMemory(batch));
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(Arc::new(tempfile::tempfile()?)),
        };
        file.write_all(batch.bytes())?;
        let offset = self.file_bytes;
        self.segments.push(Segment::OnDisk { file: file.clone(), offset, byte_count, row_count: batch.len() });
        self.file_bytes += byte_count as u64;
        Ok(())
    }

    /// The number of rows.
    pub fn len(&self) -> u64 {
        self.row_count
    }

    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    /// Returns the rows that have been pushed so far, in their order. Later pushes do not affect the reader.
    pub fn read(&mut self) -> Result<SpoolReader> {
        self.flush_pending_rows()?;
        Ok(SpoolReader { segments: self.segments.clone().into_iter() })
    }

    /// Like `read`, as a stream.
    pub fn stream(&mut self) -> Result<BatchStream<'static>> {
        Ok(stream_batches(self.read()?))
    }
}

pub struct SpoolReader {
    segments: std::vec::IntoIter<Segment>,
}

impl Iterator for SpoolReader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.segments.next().map(Segment::load)
    }
}

impl Segment {
    fn load(self) -> Result<Batch> {
        match self {
            Self::InMemory(batch) => Ok(batch),
            Self::OnDisk { file, offset, byte_count, row_count } => {
                let mut bytes = vec![0; byte_count];
                file.read_exact_at(&mut bytes, offset)?;
                Ok(Batch::from_bytes_unchecked(bytes.into(), row_count))
            }
        }
    }
}

/// Turns `batches` into a stream that yields to the runtime before each batch, so that its run can be stopped.
pub fn stream_batches<'a>(batches: impl Iterator<Item = Result<Batch>> + Send + 'a) -> BatchStream<'a> {
    let yield_first = |batch| async {
        tokio::task::yield_now().await;
        batch
    };
    futures::stream::iter(batches).then(yield_first).boxed()
}

pub async fn collect_into_spool(mut rows: BatchStream<'_>) -> Result<Spool> {
    let mut spool = Spool::default();
    spool.fill_from(&mut rows, usize::MAX).await?;
    Ok(spool)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::test_rows::{build_batch, collect_pairs, stream_pairs};

    #[tokio::test]
    async fn rows_keep_their_order_across_memory_and_disk() {
        let pairs: Vec<_> = (0..30).map(|number| (number, -number)).collect();
        for (budget_bytes, expects_file) in [(0, true), (300, true), (1 << 20, false)] {
            let mut spool = Spool::with_budget(budget_bytes);
            spool.push(build_batch(&pairs[..20])).unwrap();
            for row in build_batch(&pairs[20..25]).rows() {
                spool.push_row(row).unwrap();
            }
            let earlier_stream = spool.stream().unwrap();
            spool.push(build_batch(&pairs[25..])).unwrap();
            assert_eq!((spool.len(), spool.file.is_some()), (30, expects_file));
            assert_eq!(collect_pairs(earlier_stream).await, pairs[..25]);
            assert_eq!(collect_pairs(spool.stream().unwrap()).await, pairs);
        }
    }

    #[tokio::test]
    async fn fill_from_stops_after_max_rows() {
        let mut rows = stream_pairs(&[(0, 0); 10], 2);
        let mut spool = Spool::default();
        assert!(!spool.fill_from(&mut rows, 4).await.unwrap());
        assert_eq!(spool.len(), 6);
        assert!(spool.fill_from(&mut rows, 10).await.unwrap());
        assert_eq!(spool.len(), 10);
    }
}
