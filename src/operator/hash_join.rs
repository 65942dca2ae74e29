//! A grace hash join. The build side is held in a hash table, which the probe side is streamed past. If the build side
//! exceeds the memory budget, both sides are partitioned on disk by key, and each pair of partitions is joined in the
//! same way. Keys are compared as bytes. A join that spills does not keep the order of the probe rows.

use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::DEFAULT_BUDGET_BYTES;
use super::keyed_row::KeyedRow;
use super::multimap::{GroupRows, RowMultimap};
use super::partitions::PartitionWriter;
use crate::data::{BatchBuilder, BatchStream, Row};
use crate::error::Result;

/// Rows that are still in one partition at this level share a key, so partitioning cannot split them.
const MAX_LEVEL: u64 = 3;

/// Appends the key of a row.
type KeyWriter<'a> = Arc<dyn Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + 'a>;

/// Collects the build side of a join.
pub struct HashJoinBuilder {
    budget_bytes: usize,
    /// How often its rows have been partitioned.
    level: u64,
    /// Empty once the rows have been spilled.
    build_rows: RowMultimap,
    /// Holds `KeyedRow`s.
    spilled_rows: Option<PartitionWriter>,
    scratch: BatchBuilder,
}

/// The build rows of some keys, and all probe rows that can have one of those keys.
pub struct JoinPartition<'a> {
    pub build_rows: RowMultimap,
    pub probe_rows: BatchStream<'a>,
}

impl Default for HashJoinBuilder {
    fn default() -> Self {
        Self::with_budget(DEFAULT_BUDGET_BYTES)
    }
}

impl HashJoinBuilder {
    pub fn with_budget(budget_bytes: usize) -> Self {
        Self {
            budget_bytes,
            level: 0,
            build_rows: RowMultimap::default(),
            spilled_rows: None,
            scratch: BatchBuilder::default(),
        }
    }

    /// `write_key` appends the key of a build row.
    pub async fn from_stream(mut rows: BatchStream<'_>, write_key: impl Fn(Row<'_>, &mut Vec<u8>)) -> Result<Self> {
        let mut builder = Self::default();
        let mut key = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            for row in batch.rows() {
                key.clear();
                write_key(row, &mut key);
                builder.push(&key, row)?;
            }
        }
        Ok(builder)
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], row: Row<'_>) -> Result<()> {
        if let Some(partitions) = &mut self.spilled_rows {
            return partitions.push(key, KeyedRow::encode(key, row, &mut self.scratch));
        }
        self.build_rows.push(key, row);
        if self.build_rows.byte_len() > self.budget_bytes && self.level < MAX_LEVEL {
            self.spill_rows()?;
        }
        Ok(())
    }

    fn spill_rows(&mut self) -> Result<()> {
        let partitions = self.spilled_rows.insert(PartitionWriter::new(self.level)?);
        let build_rows = std::mem::take(&mut self.build_rows);
        for group_index in 0..build_rows.group_count() {
            let key = build_rows.get_group_key(group_index);
            for row in build_rows.get_group_rows(group_index) {
                partitions.push(key, KeyedRow::encode(key, row, &mut self.scratch))?;
            }
        }
        Ok(())
    }

    /// Calls `emit_rows` with each probe row and the build rows of its key, and returns the rows that it appends.
    pub fn join<'a>(
        self,
        probe_rows: BatchStream<'a>,
        write_key: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + 'a,
        mut emit_rows: impl FnMut(Row<'_>, GroupRows<'_>, &mut BatchBuilder) -> Result<()> + Send + 'a,
    ) -> BatchStream<'a> {
        let write_key: KeyWriter<'a> = Arc::new(write_key);
        let mut partitions = self.partition_recursively(probe_rows, write_key.clone());
        Box::pin(try_stream! {
            let mut output = BatchBuilder::default();
            let mut key = Vec::new();
            while let Some(JoinPartition { build_rows, mut probe_rows }) = partitions.try_next().await? {
                while let Some(batch) = probe_rows.try_next().await? {
                    for row in batch.rows() {
                        key.clear();
                        write_key(row, &mut key);
                        emit_rows(row, build_rows.find_rows(&key), &mut output)?;
                        if let Some(full_batch) = output.finish_if_full() {
                            yield full_batch;
                        }
                    }
                }
            }
            if let Some(last_batch) = output.finish_if_not_empty() {
                yield last_batch;
            }
        })
    }

    /// Returns the probe rows whose key is on the build side.
    pub fn semi_join<'a>(
        self,
        probe_rows: BatchStream<'a>,
        write_key: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + 'a,
    ) -> BatchStream<'a> {
        self.filter_probe_rows(probe_rows, write_key, true)
    }

    /// Returns the probe rows whose key is not on the build side.
    pub fn anti_join<'a>(
        self,
        probe_rows: BatchStream<'a>,
        write_key: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + 'a,
    ) -> BatchStream<'a> {
        self.filter_probe_rows(probe_rows, write_key, false)
    }

    fn filter_probe_rows<'a>(
        self,
        probe_rows: BatchStream<'a>,
        write_key: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + 'a,
        keeps_matched_rows: bool,
    ) -> BatchStream<'a> {
        self.join(probe_rows, write_key, move |row, mut matches, output| {
            if matches.next().is_some() == keeps_matched_rows {
                output.push_row(row);
            }
            Ok(())
        })
    }

    /// Returns the build rows grouped by key, one partition at a time.
    pub fn into_partitions(self) -> BoxStream<'static, Result<RowMultimap>> {
        let partitions = self.partition_probe_rows(futures::stream::empty().boxed(), |_, _| ());
        partitions.map_ok(|partition| partition.build_rows).boxed()
    }

    /// Pairs each partition of the build side with its probe rows. If the build side fits in memory, there is one
    /// partition, and `probe_rows` passes through unread.
    pub fn partition_probe_rows<'a>(
        self,
        probe_rows: BatchStream<'a>,
        write_key: impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + 'a,
    ) -> BoxStream<'a, Result<JoinPartition<'a>>> {
        self.partition_recursively(probe_rows, Arc::new(write_key))
    }

    fn partition_recursively<'a>(
        self,
        mut probe_rows: BatchStream<'a>,
        write_key: KeyWriter<'a>,
    ) -> BoxStream<'a, Result<JoinPartition<'a>>> {
        let Self { budget_bytes, level, build_rows, spilled_rows, .. } = self;
        let Some(spilled_rows) = spilled_rows else {
            return futures::stream::iter([Ok(JoinPartition { build_rows, probe_rows })]).boxed();
        };
        Box::pin(try_stream! {
            let build_partitions = spilled_rows.finish()?;
            let mut probe_partitions = PartitionWriter::new(level)?;
            let mut key = Vec::new();
            while let Some(batch) = probe_rows.try_next().await? {
                for row in batch.rows() {
                    key.clear();
                    write_key(row, &mut key);
                    probe_partitions.push(&key, row)?;
                }
            }
            for (keyed_rows, probe_rows) in build_partitions.zip(probe_partitions.finish()?) {
                let builder = Self::load_partition(keyed_rows, budget_bytes, level + 1).await?;
                let mut partitions = builder.partition_recursively(probe_rows, write_key.clone());
                while let Some(partition) = partitions.try_next().await? {
                    yield partition;
                }
            }
        })
    }

    async fn load_partition(mut keyed_rows: BatchStream<'_>, budget_bytes: usize, level: u64) -> Result<Self> {
        let mut builder = Self { level, ..Self::with_budget(budget_bytes) };
        while let Some(batch) = keyed_rows.try_next().await? {
            for row in batch.rows() {
                let keyed_row = KeyedRow(row);
                builder.push(keyed_row.key(), keyed_row.row())?;
            }
        }
        Ok(builder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::test_rows::{build_batch, collect_pairs, decode_pair, stream_pairs, write_key};

    /// With 0, every partition spills down to `MAX_LEVEL`. With 400, only the frequent key does.
    const BUDGETS: [usize; 3] = [0, 400, DEFAULT_BUDGET_BYTES];

    /// The even keys below 40, and 30 more rows of the key 6. Multiplying by 100 spreads them over several partitions.
    fn list_build_pairs() -> Vec<(i64, i64)> {
        (0..40).step_by(2).chain([6; 30]).map(|key| key * 100).zip(0..).collect()
    }

    fn list_probe_pairs() -> Vec<(i64, i64)> {
        (0..50).chain(0..10).map(|key| key * 100).zip(0..).collect()
    }

    fn create_builder(budget_bytes: usize) -> HashJoinBuilder {
        let mut builder = HashJoinBuilder::with_budget(budget_bytes);
        for row in build_batch(&list_build_pairs()).rows() {
            builder.push(row.bytes_at(0), row).unwrap();
        }
        assert_eq!(builder.spilled_rows.is_some(), budget_bytes != DEFAULT_BUDGET_BYTES);
        builder
    }

    #[tokio::test]
    async fn join_equals_a_nested_loop_under_every_budget() {
        let mut expected = Vec::new();
        for (probe_key, probe_payload) in list_probe_pairs() {
            for (build_key, build_payload) in list_build_pairs() {
                if probe_key == build_key {
                    expected.push((probe_payload, build_payload));
                }
            }
        }
        for budget_bytes in BUDGETS {
            let probe_rows = stream_pairs(&list_probe_pairs(), 7);
            let joined = create_builder(budget_bytes).join(probe_rows, write_key, |probe_row, matches, output| {
                let pairs: Vec<_> = matches.map(|row| (decode_pair(probe_row).1, decode_pair(row).1)).collect();
                for row in build_batch(&pairs).rows() {
                    output.push_row(row);
                }
                Ok(())
            });
            let mut actual = collect_pairs(joined).await;
            // The sort is stable, so this also checks that the matches of a row keep their order.
            actual.sort_by_key(|(probe_payload, _)| *probe_payload);
            assert_eq!(actual, expected, "budget {budget_bytes}");
        }
    }

    #[tokio::test]
    async fn semi_join_and_anti_join_split_the_probe_rows() {
        let probe_pairs = list_probe_pairs();
        let (expected_matched, expected_unmatched): (Vec<_>, Vec<_>) =
            probe_pairs.iter().copied().partition(|(key, _)| key % 200 == 0 && *key < 4000);
        for budget_bytes in BUDGETS {
            let semi_join = create_builder(budget_bytes).semi_join(stream_pairs(&probe_pairs, 7), write_key);
            let anti_join = create_builder(budget_bytes).anti_join(stream_pairs(&probe_pairs, 7), write_key);
            for (rows, expected) in [(semi_join, &expected_matched), (anti_join, &expected_unmatched)] {
                let mut actual = collect_pairs(rows).await;
                actual.sort_by_key(|(_, payload)| *payload);
                assert_eq!(&actual, expected, "budget {budget_bytes}");
            }
        }
    }

    #[tokio::test]
    async fn rows_of_one_key_are_partitioned_down_to_the_last_level() {
        let mut builder = HashJoinBuilder::with_budget(0);
        for row in build_batch(&[(1, 1), (1, 2)]).rows() {
            builder.push(row.bytes_at(0), row).unwrap();
        }
        let partitions: Vec<RowMultimap> = builder.into_partitions().try_collect().await.unwrap();
        assert_eq!(partitions.len() as u64, 255 * MAX_LEVEL + 1);
        let filled: Vec<_> = partitions.iter().filter(|partition| !partition.is_empty()).collect();
        assert_eq!((filled.len(), filled[0].group_count()), (1, 1));
        assert_eq!(filled[0].get_group_rows(0).map(decode_pair).collect::<Vec<_>>(), [(1, 1), (1, 2)]);
    }
}
