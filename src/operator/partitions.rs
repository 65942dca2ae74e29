//! Hash partitioning of rows into one temporary file.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::spool::stream_batches;
use crate::data::{Batch, BatchStream, KEY_PART_TERMINATOR, Row};
use crate::error::Result;

const PARTITION_COUNT: usize = 256;
/// Of each partition.
const BUFFER_BYTES: usize = 24 << 10;

/// One flushed buffer in the file.
struct Extent {
    offset: u64,
    byte_count: usize,
}

#[derive(Default)]
struct Partition {
    buffer: Vec<u8>,
    extents: Vec<Extent>,
}

/// Two writers of the same `level` assign equal keys to the same partition. A partition keeps the order of its rows.
pub(super) struct PartitionWriter {
    /// How often these rows have been partitioned before. It seeds the hash, so that each level splits them anew.
    level: u64,
    file: File,
    file_bytes: u64,
    partitions: Vec<Partition>,
}

impl PartitionWriter {
    pub fn new(level: u64) -> Result<Self> {
        let partitions = std::iter::repeat_with(Partition::default).take(PARTITION_COUNT).collect();
        Ok(Self { level, file: tempfile::tempfile()?, file_bytes: 0, partitions })
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], row: Row<'_>) -> Result<()> {
        let index = self.choose_partition(key);
        if self.partitions[index].buffer.len() + row.bytes().len() > BUFFER_BYTES {
            self.flush_partition(index)?;
        }
        self.partitions[index].buffer.extend_from_slice(row.bytes());
        if row.bytes().len() > BUFFER_BYTES { self.flush_partition(index) } else { Ok(()) }
    }

    /// Level 0 ignores the last byte of the key. That keeps adjacent keys together, which a database inserts into its
    /// index much faster than scattered ones.
    #[inline]
    fn choose_partition(&self, mut key: &[u8]) -> usize {
        if self.level == 0 {
            key = key.strip_suffix(&[KEY_PART_TERMINATOR]).unwrap_or(key);
            key = &key[..key.len().saturating_sub(1)];
        }
        xxh3_64_with_seed(key, self.level) as usize % PARTITION_COUNT
    }

    fn flush_partition(&mut self, index: usize) -> Result<()> {
        let Partition { buffer, extents } = &mut self.partitions[index];
        if !buffer.is_empty() {
            self.file.write_all(buffer)?;
            extents.push(Extent { offset: self.file_bytes, byte_count: buffer.len() });
            self.file_bytes += buffer.len() as u64;
            buffer.clear();
            buffer.shrink_to(BUFFER_BYTES);
        }
        Ok(())
    }

    /// Returns the rows of each partition, the empty partitions included.
    pub fn finish(mut self) -> Result<impl Iterator<Item = BatchStream<'static>>> {
        for index in 0..PARTITION_COUNT {
            self.flush_partition(index)?;
        }
        let file = Arc::new(self.file);
        // Collected, so that the buffers are freed before the first partition is loaded.
        let extent_lists: Vec<_> = self.partitions.into_iter().map(|partition| partition.extents).collect();
        Ok(extent_lists.into_iter().map(move |extents| stream_extents(file.clone(), extents)))
    }
}

fn stream_extents(file: Arc<File>, extents: Vec<Extent>) -> BatchStream<'static> {
    stream_batches(extents.into_iter().map(move |extent| {
        let mut bytes = vec![0; extent.byte_count];
        file.read_exact_at(&mut bytes, extent.offset)?;
        Batch::from_bytes(bytes.into())
    }))
}
