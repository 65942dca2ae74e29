//! Sends batches to the leaders of a topic's partitions. One batch of a partition is in flight at a time, so a retry
//! cannot reorder the messages of a key.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, select_ok};
use rskafka::protocol::error::Error as ProtocolError;
use rskafka::protocol::messages::{
    MetadataRequest, ProduceRequest, ProduceRequestPartitionData, ProduceRequestTopicData, ProduceResponse,
};
use rskafka::protocol::primitives::{Int16, Int32, NullableString, Records, String_};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Kafka;
use super::batch::{Message, encode_batch, take_batch};
use super::connection::{Connection, map_request_error};
use super::partition::choose_partition;
use crate::error::{Error, Result};

/// Half of a broker's default `message.max.bytes`.
const INITIAL_BATCH_BYTES: usize = 512 << 10;
const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_THROTTLE_DELAY: Duration = Duration::from_secs(300);
const ACKS_FROM_ALL_REPLICAS: i16 = -1;

/// The messages that are not yet acknowledged, by partition. No entry is empty.
type PendingMessages = BTreeMap<usize, Vec<Message>>;

pub struct Producer {
    kafka: Kafka,
    topic: String,
    /// The address of each partition's leader, if it has one. The length is fixed by the first metadata response,
    /// so that a key keeps its partition for the whole run.
    leaders: Vec<Option<String>>,
    connections: HashMap<String, Connection>,
    /// Shrinks when a broker rejects a batch as too large.
    max_batch_bytes: usize,
    /// Messages without a key go to one partition in each send, chosen round-robin.
    keyless_counter: usize,
    /// A broker that enforces a quota ignores the connection until then.
    throttled_until: Instant,
}

/// Exponential backoff, until the option `timeoutSeconds` has passed.
struct Backoff {
    deadline: Instant,
    delay: Duration,
}

impl Backoff {
    fn new(timeout: Duration) -> Self {
        Self { deadline: Instant::now() + timeout, delay: INITIAL_RETRY_DELAY }
    }

    /// Sleeps if `error` may be retried, and otherwise returns it.
    async fn wait_for_retry(&mut self, error: Error) -> Result<()> {
        if !error.is_retryable() || Instant::now() + self.delay >= self.deadline {
            return Err(error);
        }
        sleep(self.delay).await;
        self.delay = MAX_RETRY_DELAY.min(self.delay * 2);
        Ok(())
    }
}

impl Producer {
    pub(super) async fn connect(kafka: Kafka, topic: &str) -> Result<Self> {
        let mut backoff = Backoff::new(kafka.retry_timeout);
        let leaders = loop {
            match with_read_timeout(&kafka, fetch_leaders(&kafka, topic)).await? {
                Ok(leaders) => break leaders,
                Err(error) => backoff.wait_for_retry(error).await?,
            }
        };
        Ok(Self {
            kafka,
            topic: topic.into(),
            leaders,
            connections: HashMap::new(),
            max_batch_bytes: INITIAL_BATCH_BYTES,
            keyless_counter: rand::random::<u16>().into(),
            throttled_until: Instant::now(),
        })
    }

    /// Returns once all in-sync replicas have every message. Those of one key keep their order.
    /// After an error, any of them may have arrived.
    pub async fn send(&mut self, messages: Vec<Message>) -> Result<()> {
        self.keyless_counter += 1;
        let partition_count = self.leaders.len();
        let mut pending = PendingMessages::new();
        for message in messages {
            let keyed_partition = message.key.as_ref().map(|key| choose_partition(key, partition_count));
            pending.entry(keyed_partition.unwrap_or(self.keyless_counter % partition_count)).or_default().push(message);
        }
        let mut backoff = None;
        while !pending.is_empty() {
            sleep_until(self.throttled_until).await;
            let Some(outage) = self.send_batches(&mut pending).await? else {
                backoff = None;
                continue;
            };
            backoff.get_or_insert_with(|| Backoff::new(self.kafka.retry_timeout)).wait_for_retry(outage).await?;
            // If the metadata request fails, the known leaders are tried again and report the cause.
            if let Ok(Ok(mut leaders)) = with_read_timeout(&self.kafka, fetch_leaders(&self.kafka, &self.topic)).await {
                leaders.resize(partition_count, None);
                self.leaders = leaders;
            }
        }
        Ok(())
    }

    /// Sends one batch of each partition, and removes what is acknowledged. Returns an error that may be retried.
    async fn send_batches(&mut self, pending: &mut PendingMessages) -> Result<Option<Error>> {
        let mut batches_by_leader = HashMap::<_, Vec<_>>::new();
        let mut outage = None;
        for (index, messages) in pending.iter() {
            let batch = (*index, take_batch(messages, self.max_batch_bytes));
            match &self.leaders[*index] {
                Some(leader) => batches_by_leader.entry(leader.clone()).or_default().push(batch),
                None => outage = Some(map_protocol_error(ProtocolError::LeaderNotAvailable)),
            }
        }
        let mut exchanges = Vec::new();
        for (leader, batches) in batches_by_leader {
            let request = self.build_request(&batches);
            let connection = self.connections.remove(&leader);
            let counts: Vec<_> = batches.iter().map(|(index, batch)| (*index, batch.len())).collect();
            let kafka = &self.kafka;
            exchanges.push(async move {
                let result = with_read_timeout(kafka, send_produce_request(kafka, &leader, connection, request)).await;
                (leader, counts, result)
            });
        }
        for (leader, counts, result) in join_all(exchanges).await {
            let (connection, response) = match result? {
                Ok(exchange) => exchange,
                Err(error) => {
                    outage = Some(require_retryable(error)?);
                    continue;
                }
            };
            self.connections.insert(leader, connection);
            // A throttled request has been processed like any other. Only the next one has to wait.
            let throttle_millis = response.throttle_time_ms.map_or(0, |millis| millis.0.max(0) as u64);
            let throttle_delay = Duration::from_millis(throttle_millis).min(MAX_THROTTLE_DELAY);
            self.throttled_until = self.throttled_until.max(Instant::now() + throttle_delay);
            for (index, count) in counts {
                if let Err(error) = self.apply_result(&response, index, count, pending) {
                    outage = Some(require_retryable(error)?);
                }
            }
        }
        pending.retain(|_, messages| !messages.is_empty());
        Ok(outage)
    }

    /// Handles the broker's result for the first `count` pending messages of the partition `index`.
    fn apply_result(
        &mut self,
        response: &ProduceResponse,
        index: usize,
        count: usize,
        pending: &mut PendingMessages,
    ) -> Result<()> {
        let messages = pending.get_mut(&index).ok_or_else(|| Error::internal("a batch has no pending messages"))?;
        let mut results = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let result = results.find(|result| result.index.0 == index as i32);
        let result = result.ok_or_else(|| Error::failed(format!("Kafka's response omits partition {index}.")))?;
        match result.error {
            None => drop(messages.drain(..count)),
            Some(ProtocolError::MessageTooLarge | ProtocolError::RecordListTooLarge) if count > 1 => {
                let rejected_bytes: usize = messages[..count].iter().map(Message::estimate_size).sum();
                self.max_batch_bytes = self.max_batch_bytes.min(rejected_bytes / 2);
            }
            Some(error) => return Err(map_protocol_error(error)),
        }
        Ok(())
    }

    fn build_request(&self, batches: &[(usize, &[Message])]) -> ProduceRequest {
        let partition_data = batches.iter().map(|(index, messages)| ProduceRequestPartitionData {
            index: Int32(*index as i32),
            records: Records(vec![encode_batch(messages, self.kafka.compression)]),
        });
        let topic_data =
            ProduceRequestTopicData { name: String_(self.topic.clone()), partition_data: partition_data.collect() };
        ProduceRequest {
            transactional_id: NullableString(None),
            acks: Int16(ACKS_FROM_ALL_REPLICAS),
            timeout_ms: Int32(self.kafka.read_timeout.as_millis().try_into().unwrap_or(i32::MAX)),
            topic_data: vec![topic_data],
        }
    }
}

/// A timeout is the outer error. It is not retried, since the broker may still process the request.
pub(super) async fn with_read_timeout<T>(kafka: &Kafka, request: impl Future<Output = T>) -> Result<T> {
    timeout(kafka.read_timeout, request).await.map_err(|_| {
        let seconds = kafka.read_timeout.as_secs();
        Error::unavailable(format!(
            "Kafka did not answer within {seconds} s (readTimeoutSeconds). Check that its brokers are up."
        ))
    })
}

/// The connection is dropped on an error.
async fn send_produce_request(
    kafka: &Kafka,
    leader: &str,
    connection: Option<Connection>,
    request: ProduceRequest,
) -> Result<(Connection, ProduceResponse)> {
    let connection = match connection {
        Some(connection) => connection,
        None => kafka.connect(leader).await?,
    };
    let response = connection.request(request).await.map_err(|error| map_request_error(&error))?;
    Ok((connection, response))
}

/// Queries the first bootstrap broker that accepts a connection.
pub(super) async fn fetch_leaders(kafka: &Kafka, topic: &str) -> Result<Vec<Option<String>>> {
    let attempts: Vec<_> = kafka.brokers.iter().map(|address| kafka.connect(address).boxed()).collect();
    let connection = select_ok(attempts).await?.0;
    // Asking for the topic by name would create it on some brokers.
    let request = MetadataRequest { topics: None, allow_auto_topic_creation: None };
    let metadata = connection.request(request).await.map_err(|error| map_request_error(&error))?;
    let topic_metadata =
        metadata.topics.iter().find(|topic_metadata| topic_metadata.name.0 == topic).ok_or_else(|| {
            Error::failed(format!("Kafka has no topic \"{topic}\" that this user may see. Create it first."))
        })?;
    if topic_metadata.partitions.is_empty() {
        return Err(map_protocol_error(topic_metadata.error.unwrap_or(ProtocolError::LeaderNotAvailable)));
    }
    let mut leaders = vec![None; topic_metadata.partitions.len()];
    for partition in &topic_metadata.partitions {
        let broker = metadata.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
        if let Some(leader) = leaders.get_mut(partition.partition_index.0 as usize) {
            *leader = broker.map(|broker| format!("{}:{}", broker.host.0, broker.port.0));
        }
    }
    Ok(leaders)
}

/// Returns `error` as `Ok` if the request may be retried.
fn require_retryable(error: Error) -> Result<Error> {
    if error.is_retryable() { Ok(error) } else { Err(error) }
}

pub(super) fn map_protocol_error(error: ProtocolError) -> Error {
    use ProtocolError::*;
    match error {
        MessageTooLarge | RecordListTooLarge => {
            Error::failed("Kafka rejected a record as too large. Raise the topic's max.message.bytes.")
        }
        BrokerNotAvailable
        | FencedLeaderEpoch
        | KafkaStorageError
        | LeaderNotAvailable
        | NetworkException
        | NotEnoughReplicas
        | NotEnoughReplicasAfterAppend
        | NotLeaderOrFollower
        | ReplicaNotAvailable
        | RequestTimedOut
        | ThrottlingQuotaExceeded
        | UnknownLeaderEpoch
        | UnknownTopicOrPartition => Error::unavailable(format!("Kafka answered with {error}.")),
        _ => Error::failed(format!("Kafka answered with {error}.")),
    }
}
