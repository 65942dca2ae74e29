//! Encodes messages as record batches.

use std::collections::BTreeMap;

use rskafka::protocol::record::{
    ControlBatchOrRecords, Record, RecordBatch, RecordBatchCompression, RecordBatchTimestampType, RecordHeader,
};
use serde::Deserialize;

/// An upper bound for the lengths, offset and timestamp that are stored with each record.
const RECORD_OVERHEAD_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Vec<u8>,
    pub headers: BTreeMap<String, Vec<u8>>,
}

impl Message {
    /// The size in a batch, before compression.
    pub(super) fn estimate_size(&self) -> usize {
        let header_bytes: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.key.as_ref().map_or(0, Vec::len) + self.value.len() + header_bytes + RECORD_OVERHEAD_BYTES
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    #[default]
    Snappy,
    Lz4,
    Zstd,
}

/// Returns the longest prefix of at most `max_bytes`, and always at least one message.
pub fn take_batch(messages: &[Message], max_bytes: usize) -> &[Message] {
    let mut bytes = 0;
    let prefix = messages.iter().take_while(|message| {
        bytes += message.estimate_size();
        bytes <= max_bytes
    });
    &messages[..prefix.count().max(1)]
}

pub fn encode_batch(messages: &[Message], compression: Compression) -> RecordBatch {
    let to_record = |(Message { key, value, headers }, offset_delta)| Record {
        key,
        value: Some(value),
        headers: headers.into_iter().map(|(key, value)| RecordHeader { key, value }).collect(),
        timestamp_delta: 0,
        offset_delta,
    };
    let timestamp = chrono::Utc::now().timestamp_millis();
    RecordBatch {
        base_offset: 0,
        partition_leader_epoch: 0,
        last_offset_delta: messages.len() as i32 - 1,
        first_timestamp: timestamp,
        max_timestamp: timestamp,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        records: ControlBatchOrRecords::Records(messages.iter().cloned().zip(0..).map(to_record).collect()),
        compression: match compression {
            Compression::None => RecordBatchCompression::NoCompression,
            Compression::Gzip => RecordBatchCompression::Gzip,
            Compression::Snappy => RecordBatchCompression::Snappy,
            Compression::Lz4 => RecordBatchCompression::Lz4,
            Compression::Zstd => RecordBatchCompression::Zstd,
        },
        is_transactional: false,
        timestamp_type: RecordBatchTimestampType::CreateTime,
    }
}
