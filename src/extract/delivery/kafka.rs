//! Sends each result row as one Kafka message.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_128;

use super::naming::FileNaming;
use super::sent_rows::{RowDigest, count_sent_rows};
use crate::connector::kafka::{Kafka, Message};
use crate::data::{BatchStream, JsonObjectWriter, Row};
use crate::error::{Error, Result};
use crate::extract::configuration::{KafkaTargetConfig, ResolvedConfiguration};
use crate::extract::plan::Plan;
use crate::limits::MAX_RESTORE_CHECK_MESSAGES;
use crate::run::RunContext;

/// Set by incremental extracts, so that a later run can detect a restored catalog.
const DELIVERY_ID_HEADER: &str = "deliveryId";

pub struct KafkaTarget<'a> {
    pub kafka: &'a Kafka,
    /// The location of its data store.
    pub location: &'a str,
}

/// Returns after all in-sync replicas have acknowledged every message. `delivery_count` is the number of incremental
/// deliveries before this one.
pub async fn send_to_kafka(
    cx: &RunContext,
    target: KafkaTarget<'_>,
    configuration: &ResolvedConfiguration,
    plan: &Plan,
    naming: &FileNaming,
    delivery_count: u128,
    rows: BatchStream<'_>,
) -> Result<()> {
    let config = get_target_config(configuration)?;
    let mut common_headers = BTreeMap::from([("entityName".to_owned(), config.entity_name.clone().into_bytes())]);
    if plan.incremental.is_some() {
        common_headers.insert(DELIVERY_ID_HEADER.to_owned(), naming.get_delivery_id().into_bytes());
    }
    let mut producer = target.kafka.connect_producer(&config.topic).await?;
    let value_writer = JsonObjectWriter::new(plan.delivered_columns());
    // Two increments can have equal aggregates, and must still have different ids.
    let mut record_ids = RecordIds::new(&config.entity_name, if plan.is_grouped { delivery_count } else { 0 });
    let column_names: Vec<_> = plan.delivered_columns().iter().map(|column| &column.name).collect();
    let mut digest =
        RowDigest::new(&serde_json::to_vec(&(target.location, config, &plan.message_key_indices, column_names))?);
    let (skipped_count, mut rows) = count_sent_rows(cx, digest.clone(), rows).await?;
    while let Some(batch) = rows.try_next().await? {
        let mut remaining_rows = batch.rows().peekable();
        for row in remaining_rows.by_ref().take(skipped_count.saturating_sub(digest.row_count()) as usize) {
            // The ids of equal rows are numbered.
            record_ids.generate_id(row.bytes());
            digest.push_row(row);
            cx.update_progress(|progress| progress.counts.unchanged.0 += 1);
        }
        while remaining_rows.peek().is_some() {
            let mut messages = Vec::new();
            for row in remaining_rows.by_ref().take(configuration.get_chunk_size()) {
                let mut value = Vec::new();
                value_writer.write_row(row, &mut value)?;
                let mut headers = common_headers.clone();
                headers.insert("recordId".to_owned(), record_ids.generate_id(row.bytes()).into_bytes());
                digest.push_row(row);
                messages.push(Message { key: build_message_key(row, plan)?, value, headers });
            }
            let message_count = messages.len() as i64;
            producer.send(messages).await?;
            cx.update_progress(|progress| {
                progress.counts.inserted.0 += message_count;
                progress.sent_rows = Some(digest.to_sent_rows());
            });
        }
    }
    Ok(())
}

/// Returns the delivery ids with the prefix of `naming` among the newest messages of the configuration's topic.
pub async fn list_recent_delivery_ids(
    kafka: &Kafka,
    configuration: &ResolvedConfiguration,
    naming: &FileNaming,
) -> Result<Vec<String>> {
    let topic = &get_target_config(configuration)?.topic;
    let prefix = naming.prefix.as_bytes();
    let values = kafka.read_recent_header_values(topic, MAX_RESTORE_CHECK_MESSAGES, DELIVERY_ID_HEADER, prefix).await?;
    Ok(values.into_iter().filter_map(|value| String::from_utf8(value).ok()).collect())
}

fn get_target_config(configuration: &ResolvedConfiguration) -> Result<&KafkaTargetConfig> {
    let config = configuration.settings().kafka_target_config.as_ref();
    config.ok_or_else(|| Error::internal("the configuration has no kafkaTargetConfig"))
}

/// One field is sent as text, or as no key if it is null. Several fields are sent as a JSON array.
fn build_message_key(row: Row<'_>, plan: &Plan) -> Result<Option<Vec<u8>>> {
    let mut values = Vec::new();
    for &index in &plan.message_key_indices {
        let column = &plan.columns[index];
        values.push(row.cell(index).decode(column.data_type).require_valid(&column.name)?);
    }
    Ok(match &values[..] {
        [] => None,
        [value] => (!value.is_null()).then(|| value.to_string().into_bytes()),
        values => {
            let mut json = Vec::new();
            for value in values {
                json.push(if json.is_empty() { b'[' } else { b',' });
                value.write_json(&mut json);
            }
            json.push(b']');
            Some(json)
        }
    })
}

/// Generates deterministic record ids, so that consumers can drop a record that is sent again. The plan ensures that
/// equal rows are adjacent, so numbering them makes their ids unique.
struct RecordIds {
    salt: u128,
    previous_hash: u128,
    repeat_count: u64,
}

impl RecordIds {
    fn new(entity_name: &str, delivery_count: u128) -> Self {
        Self { salt: xxh3_128(entity_name.as_bytes()) ^ delivery_count, previous_hash: 0, repeat_count: 0 }
    }

    fn generate_id(&mut self, row_bytes: &[u8]) -> String {
        let hash = xxh3_128(row_bytes);
        self.repeat_count = if hash == self.previous_hash { self.repeat_count + 1 } else { 0 };
        self.previous_hash = hash;
        let input = [self.salt, hash, self.repeat_count.into()].map(u128::to_be_bytes);
        format!("{:032x}", xxh3_128(input.as_flattened()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_ids(entity_name: &str, delivery_count: u128) -> [String; 3] {
        let mut record_ids = RecordIds::new(entity_name, delivery_count);
        [b"a", b"a", b"b"].map(|row| record_ids.generate_id(row))
    }

    #[test]
    fn record_ids_are_repeatable_and_unique() {
        let ids = generate_ids("Sale", 0);
        assert_eq!(ids, generate_ids("Sale", 0));
        assert!(ids[0] != ids[1] && ids[1] != ids[2]);
        assert_ne!(ids[0], generate_ids("Sale", 1)[0]);
        assert_ne!(ids[0], generate_ids("Refund", 0)[0]);
    }
}
