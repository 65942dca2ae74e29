//! Reads the newest messages of a topic. It joins no consumer group, so it needs only the `Read` permission on the
//! topic.

use std::collections::BTreeSet;
use std::collections::hash_map::{Entry, HashMap};

use rskafka::protocol::error::Error as ProtocolError;
use rskafka::protocol::messages::{
    FetchRequest, FetchRequestPartition, FetchRequestTopic, ListOffsetsRequest, ListOffsetsRequestPartition,
    ListOffsetsRequestTopic, NORMAL_CONSUMER,
};
use rskafka::protocol::primitives::{Int32, Int64, String_};
use rskafka::protocol::record::{ControlBatchOrRecords, RecordBatch};

use super::Kafka;
use super::connection::{Connection, map_request_error};
use super::producer::{fetch_leaders, map_protocol_error, with_read_timeout};
use crate::error::{Error, Result};

/// The timestamps by which a ListOffsets request asks for the start and the end of a partition.
const EARLIEST_TIMESTAMP: i64 = -2;
const LATEST_TIMESTAMP: i64 = -1;
/// A broker returns the first batch even if it is larger.
const FETCH_BYTES: i32 = 1 << 20;

impl Kafka {
    /// Returns the distinct values of the header `header_name` that start with `value_prefix`, among at least the last
    /// `message_count` offsets of each partition.
    pub async fn read_recent_header_values(
        &self,
        topic: &str,
        message_count: i64,
        header_name: &str,
        value_prefix: &[u8],
    ) -> Result<BTreeSet<Vec<u8>>> {
        let leaders = with_read_timeout(self, fetch_leaders(self, topic)).await??;
        let mut connections = HashMap::new();
        let mut values = BTreeSet::new();
        for (leader, index) in leaders.into_iter().zip(0..) {
            let leader = leader.ok_or_else(|| map_protocol_error(ProtocolError::LeaderNotAvailable))?;
            let connection = match connections.entry(leader) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let connection = self.connect(entry.key()).await?;
                    entry.insert(connection)
                }
            };
            let partition = PartitionReader { kafka: self, connection, topic, index };
            let end_offset = partition.find_offset(LATEST_TIMESTAMP).await?;
            let mut offset = partition.find_offset(EARLIEST_TIMESTAMP).await?.max(end_offset - message_count);
            while offset < end_offset {
                let batches = partition.fetch_batches(offset).await?;
                // Compaction can leave no batch before the end offset.
                let Some(last_batch) = batches.last() else { break };
                offset = offset.max(last_batch.base_offset + i64::from(last_batch.last_offset_delta)) + 1;
                for batch in batches {
                    let ControlBatchOrRecords::Records(records) = batch.records else { continue };
                    for header in records.into_iter().flat_map(|record| record.headers) {
                        if header.key == header_name && header.value.starts_with(value_prefix) {
                            values.insert(header.value);
                        }
                    }
                }
            }
        }
        Ok(values)
    }
}

struct PartitionReader<'a> {
    kafka: &'a Kafka,
    /// To the partition's leader.
    connection: &'a Connection,
    topic: &'a str,
    index: i32,
}

impl PartitionReader<'_> {
    async fn find_offset(&self, timestamp: i64) -> Result<i64> {
        let partition = ListOffsetsRequestPartition {
            partition_index: Int32(self.index),
            timestamp: Int64(timestamp),
            max_num_offsets: Some(Int32(1)),
        };
        let request = ListOffsetsRequest {
            replica_id: NORMAL_CONSUMER,
            isolation_level: None,
            topics: vec![ListOffsetsRequestTopic { name: String_(self.topic.into()), partitions: vec![partition] }],
        };
        let response = with_read_timeout(self.kafka, self.connection.request(request)).await?;
        let response = response.map_err(|error| map_request_error(&error))?;
        let result = response.topics.into_iter().flat_map(|topic| topic.partitions).next();
        let result = result.ok_or_else(|| self.build_incomplete_response_error())?;
        if let Some(error) = result.error_code {
            return Err(map_protocol_error(error));
        }
        Ok(result.offset.ok_or_else(|| self.build_incomplete_response_error())?.0)
    }

    /// The first batch may start before `offset`.
    async fn fetch_batches(&self, offset: i64) -> Result<Vec<RecordBatch>> {
        let partition = FetchRequestPartition {
            partition: Int32(self.index),
            fetch_offset: Int64(offset),
            partition_max_bytes: Int32(FETCH_BYTES),
        };
        let request = FetchRequest {
            replica_id: NORMAL_CONSUMER,
            max_wait_ms: Int32(0),
            min_bytes: Int32(1),
            max_bytes: Some(Int32(FETCH_BYTES)),
            isolation_level: None,
            topics: vec![FetchRequestTopic { topic: String_(self.topic.into()), partitions: vec![partition] }],
        };
        let response = with_read_timeout(self.kafka, self.connection.request(request)).await?;
        let response = response.map_err(|error| map_request_error(&error))?;
        let result = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
        let result = result.ok_or_else(|| self.build_incomplete_response_error())?;
        match result.error_code {
            Some(error) => Err(map_protocol_error(error)),
            None => Ok(result.records.0),
        }
    }

    fn build_incomplete_response_error(&self) -> Error {
        Error::failed(format!("Kafka's response has no result for partition {}.", self.index))
    }
}
