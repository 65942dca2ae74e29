//! Quotas, size limits and transient errors of a broker.

use std::assert_matches;
use std::time::{Duration, Instant};

use ferryline::connector::kafka::{Kafka, Message, Producer};
use ferryline::error::Error;
use rskafka::protocol::record::RecordBatchCompression;
use serde_json::{Value, json};

use super::KafkaMock;
use super::fake_broker::{BrokerState, FakeBroker};
use crate::files::build_endpoint;

const NOT_LEADER_OR_FOLLOWER: i16 = 6;
const NOT_ENOUGH_REPLICAS: i16 = 19;
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;

async fn connect_producer(url: &str, options: Value) -> Producer {
    Kafka::new(&build_endpoint(url, options, &[])).unwrap().connect_producer("t").await.unwrap()
}

fn build_messages(count: usize, size: usize) -> Vec<Message> {
    (0..count).map(|index| Message { value: format!("{index:size$}").into(), ..Message::default() }).collect()
}

fn assert_stored_once(broker: &FakeBroker, expected: &[Message]) {
    assert!(broker.state.lock().values.iter().eq(expected.iter().map(|message| &message.value)));
}

#[tokio::test]
async fn a_quota_delays_the_next_batch_and_repeats_none() {
    let broker = FakeBroker::start(BrokerState { throttle_millis: 100, ..BrokerState::default() }).await;
    let (mut producer, messages) = (connect_producer(&broker.url, json!({})).await, build_messages(30, 10));
    let started_at = Instant::now();
    for chunk in messages.chunks(10) {
        producer.send(chunk.to_vec()).await.unwrap();
    }
    assert!(started_at.elapsed() >= Duration::from_millis(200));
    assert_stored_once(&broker, &messages);
}

#[tokio::test]
async fn transient_errors_are_retried_until_the_timeout() {
    let error_codes = [NOT_ENOUGH_REPLICAS, NOT_LEADER_OR_FOLLOWER, NOT_ENOUGH_REPLICAS].into();
    let broker = FakeBroker::start(BrokerState { error_codes, ..BrokerState::default() }).await;
    let messages = build_messages(10, 10);
    connect_producer(&broker.url, json!({})).await.send(messages.clone()).await.unwrap();

    let mut producer = connect_producer(&broker.url, json!({ "timeoutSeconds": 1, "readTimeoutSeconds": 60 })).await;
    broker.state.lock().error_codes = [NOT_ENOUGH_REPLICAS; 100].into();
    let result = producer.send(messages.clone()).await;
    assert_matches!(result, Err(Error::Unavailable(message)) if message.contains("NotEnoughReplicas"));
    broker.state.lock().error_codes = [TOPIC_AUTHORIZATION_FAILED].into();
    assert_matches!(producer.send(messages.clone()).await, Err(Error::Failed(_)));
    assert_stored_once(&broker, &messages);
}

#[tokio::test]
async fn batches_shrink_to_max_message_bytes() {
    let broker = FakeBroker::start(BrokerState { max_message_bytes: Some(128 << 10), ..BrokerState::default() }).await;
    let mut producer = connect_producer(&broker.url, json!({ "compression": "none" })).await;
    let messages = build_messages(600, 1_000);
    producer.send(messages.clone()).await.unwrap();
    let oversized = Message { value: vec![b'x'; 200_000], ..Message::default() };
    let result = producer.send(vec![oversized]).await;
    assert_matches!(result, Err(Error::Failed(message)) if message.contains("max.message.bytes"));
    assert_stored_once(&broker, &messages);
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn each_compression_codec_is_used_and_readable_by_librdkafka() {
    use RecordBatchCompression::*;
    let (broker, mock) = (FakeBroker::start(BrokerState::default()).await, KafkaMock::start(&["t"]));
    let codecs = [("none", NoCompression), ("gzip", Gzip), ("snappy", Snappy), ("lz4", Lz4), ("zstd", Zstd)];
    for (name, expected) in codecs {
        for url in [&broker.url, &mock.url()] {
            let message = Message { key: Some("k".into()), value: name.repeat(100).into(), ..Message::default() };
            connect_producer(url, json!({ "compression": name })).await.send(vec![message]).await.unwrap();
        }
        assert_eq!(broker.state.lock().compression, Some(expected));
    }
    let values: Vec<_> = mock.consume_messages("t").into_iter().map(|message| message.value).collect();
    assert_eq!(values, codecs.map(|(name, _)| name.repeat(100)));
}

#[tokio::test]
async fn a_leader_that_does_not_answer_a_connection_is_tried_again() {
    let broker = FakeBroker::start(BrokerState::default()).await;
    let (mut producer, messages) = (connect_producer(&broker.url, json!({})).await, build_messages(3, 10));
    broker.state.lock().stalled_connection_count = 1;
    producer.send(messages.clone()).await.unwrap();
    assert_stored_once(&broker, &messages);
}
