//! A single broker with one topic `t` of one partition, which enforces quotas and size limits and fails on request.

use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::Arc;

use parking_lot::Mutex;
use rskafka::protocol::primitives::{Int16, Int32, NullableString, Records, String_};
use rskafka::protocol::record::{ControlBatchOrRecords, RecordBatchCompression};
use rskafka::protocol::traits::ReadType;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const PRODUCE: i16 = 0;
const METADATA: i16 = 3;
const API_VERSIONS: i16 = 18;
const MESSAGE_TOO_LARGE: i16 = 10;
const UNSUPPORTED_VERSION: i16 = 35;

#[derive(Default)]
pub struct BrokerState {
    pub throttle_millis: i32,
    pub max_message_bytes: Option<usize>,
    /// The error codes of the next produce requests.
    pub error_codes: VecDeque<i16>,
    /// Once the broker has this many values, it answers each produce request with this error code.
    pub outage_after: Option<(usize, i16)>,
    /// How many of the next connections are accepted and never answered.
    pub stalled_connection_count: usize,
    pub values: Vec<Vec<u8>>,
    pub compression: Option<RecordBatchCompression>,
}

pub struct FakeBroker {
    pub url: String,
    pub state: Arc<Mutex<BrokerState>>,
    _server: AbortOnDropHandle<()>,
}

impl FakeBroker {
    pub async fn start(state: BrokerState) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, state) = (format!("kafka://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(state)));
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(serve_connection(socket, shared.clone()));
            }
        });
        Self { url, state, _server: AbortOnDropHandle::new(server) }
    }
}

async fn serve_connection(mut socket: TcpStream, state: Arc<Mutex<BrokerState>>) -> std::io::Result<()> {
    let remaining = state.lock().stalled_connection_count.checked_sub(1);
    if let Some(remaining) = remaining {
        state.lock().stalled_connection_count = remaining;
        return std::future::pending().await;
    }
    loop {
        let mut request = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut request).await?;
        let response = build_response(request, socket.local_addr()?.port(), &mut state.lock());
        socket.write_all(&[encode_i32(response.len() as i32), response].concat()).await?;
    }
}

fn decode<T: ReadType<Cursor<Vec<u8>>>>(request: &mut Cursor<Vec<u8>>) -> T {
    T::read(request).unwrap()
}

fn encode_i16(number: i16) -> Vec<u8> {
    number.to_be_bytes().into()
}

fn encode_i32(number: i32) -> Vec<u8> {
    number.to_be_bytes().into()
}

fn encode_string(text: &str) -> Vec<u8> {
    [encode_i16(text.len() as i16), text.into()].concat()
}

fn encode_array(items: &[Vec<u8>]) -> Vec<u8> {
    [encode_i32(items.len() as i32), items.concat()].concat()
}

fn build_response(request: Vec<u8>, port: u16, state: &mut BrokerState) -> Vec<u8> {
    let request = &mut Cursor::new(request);
    let (Int16(api_key), Int16(version), Int32(correlation_id), NullableString(_)) =
        (decode(request), decode(request), decode(request), decode(request));
    let body = match api_key {
        API_VERSIONS if version > 0 => vec![encode_i16(UNSUPPORTED_VERSION), encode_array(&[])],
        API_VERSIONS => {
            let ranges = [[PRODUCE, 3, 3], [METADATA, 1, 1], [API_VERSIONS, 0, 0]];
            vec![encode_i16(0), encode_array(&ranges.map(|range| range.map(encode_i16).concat()))]
        }
        METADATA => {
            let (node_id, no_rack, is_internal) = (encode_i32(1), encode_i16(-1), vec![0]);
            let broker = [node_id.clone(), encode_string("127.0.0.1"), encode_i32(port.into()), no_rack].concat();
            let replicas = encode_array(std::slice::from_ref(&node_id));
            let partition = [encode_i16(0), encode_i32(0), node_id.clone(), replicas.clone(), replicas].concat();
            let topic = [encode_i16(0), encode_string("t"), is_internal, encode_array(&[partition])].concat();
            vec![encode_array(&[broker]), node_id, encode_array(&[topic])]
        }
        PRODUCE => {
            let offset_and_time = vec![0; 16];
            let partition = [encode_i32(0), encode_i16(append_batch(request, state)), offset_and_time].concat();
            let topic = [encode_string("t"), encode_array(&[partition])].concat();
            vec![encode_array(&[topic]), encode_i32(state.throttle_millis)]
        }
        other => panic!("unexpected API key {other}"),
    };
    [encode_i32(correlation_id), body.concat()].concat()
}

/// Returns the error code.
fn append_batch(request: &mut Cursor<Vec<u8>>, state: &mut BrokerState) -> i16 {
    let (NullableString(_), Int16(acks), Int32(_timeout)) = (decode(request), decode(request), decode(request));
    let (Int32(topic_count), String_(_), Int32(partition_count), Int32(_index)) =
        (decode(request), decode(request), decode(request), decode(request));
    assert_eq!((acks, topic_count, partition_count), (-1, 1, 1));
    let batch_bytes = request.get_ref().len() - request.position() as usize;
    if state.max_message_bytes.is_some_and(|limit| batch_bytes > limit) {
        return MESSAGE_TOO_LARGE;
    }
    if let Some((_, code)) = state.outage_after.filter(|(value_count, _)| state.values.len() >= *value_count) {
        return code;
    }
    if let Some(code) = state.error_codes.pop_front() {
        return code;
    }
    for batch in decode::<Records>(request).0 {
        let ControlBatchOrRecords::Records(records) = batch.records else { panic!("unexpected control batch") };
        state.values.extend(records.into_iter().map(|record| record.value.unwrap()));
        state.compression = Some(batch.compression);
    }
    0
}
