use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

const HANDSHAKE: &str = "GET /graphql HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
    Sec-WebSocket-Protocol: graphql-transport-ws\r\n\r\n";
const TEXT: u8 = 0x81;

/// Returns the header of a client's frame whose mask is zero.
fn build_frame_header(first_byte: u8, length: usize) -> Vec<u8> {
    [&[first_byte, 0xff][..], &(length as u64).to_be_bytes(), &[0; 4]].concat()
}

fn build_frame(first_byte: u8, payload: &str) -> Vec<u8> {
    [&build_frame_header(first_byte, payload.len()), payload.as_bytes()].concat()
}

fn build_post_head(token: &str, length: usize) -> Vec<u8> {
    let headers =
        format!("Authorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: {length}");
    format!("POST /graphql HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n").into_bytes()
}

/// Sends `start`, and then `trickle` every second. Returns what the server sent until it closed the connection.
async fn read_until_closed(server: &Server, start: Vec<u8>, trickle: &[u8]) -> String {
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let ((mut reader, mut writer), mut received, started_at) = (socket.split(), Vec::new(), Instant::now());
    let send = async {
        let _ = writer.write_all(&start).await;
        while started_at.elapsed() < Duration::from_secs(30) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let _ = writer.write_all(trickle).await;
        }
    };
    tokio::select! {
        biased;
        _ = reader.read_to_end(&mut received) => {}
        () = send => panic!("still open: {}", String::from_utf8_lossy(&start[..start.len().min(200)])),
    }
    String::from_utf8_lossy(&received).into_owned()
}

#[tokio::test]
async fn idle_and_slow_sockets_are_closed_within_30_seconds() {
    let server = Server::start(Catalog::Sqlite).await;
    let init = json!({ "type": "connection_init", "payload": { "Authorization": format!("Bearer {}", server.token) } });
    let authenticated = [HANDSHAKE.as_bytes(), &build_frame(TEXT, &init.to_string())].concat();
    let mut subscriber = server.open_socket().await;
    let cases: [(Vec<u8>, &[u8], &str); 8] = [
        (Vec::new(), b"", ""),
        (b"GET /healthz HTTP/1.1\r\nX-Slow: ".into(), b"x", ""),
        (b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n".into(), b"", "200 OK"),
        (build_post_head("", 1 << 20), b" ", "401"),
        (build_post_head(&server.token, 1000), b" ", "408"),
        (HANDSHAKE.into(), b"", "initialisation timeout"),
        ([HANDSHAKE.as_bytes(), &build_frame_header(TEXT, 1000)].concat(), b" ", "initialisation timeout"),
        ([authenticated, build_frame_header(TEXT, 1000)].concat(), b" ", "timed out"),
    ];
    let checks = cases.into_iter().map(async |(start, trickle, expected)| {
        let received = read_until_closed(&server, start, trickle).await;
        assert!(received.contains(expected), "{expected}: {received}");
    });
    join_all(checks).await;

    // An authenticated socket may be idle.
    subscriber.send(json!({ "type": "ping" })).await;
    assert_eq!(subscriber.receive().await, Ok(json!({ "type": "pong" })));
}

#[tokio::test]
async fn unauthenticated_sockets_cost_little_memory() {
    let server = Server::start(Catalog::Sqlite).await;
    server.open_socket().await;
    let megabytes_before = server.get_peak_memory_megabytes();
    let init = format!(r#"{{"type":"connection_init","payload":[{}0]}}"#, "0,".repeat(8_000_000));
    let large_init = [HANDSHAKE.as_bytes(), &build_frame(TEXT, &init)].concat();
    let large_body = [build_post_head("", init.len()), init.into_bytes()].concat();
    let large_head = format!("GET /healthz HTTP/1.1\r\nX-Large: {}", "x".repeat(40_000)).into_bytes();
    for received in join_all((0..3).map(|_| read_until_closed(&server, large_init.clone(), b""))).await {
        assert!(received.contains("at most 16 KiB"), "{received}");
    }
    read_until_closed(&server, large_head, b"").await;
    let mut sockets = Vec::new();
    for start in [&large_body[..]; 3].into_iter().chain([HANDSHAKE.as_bytes(); 300]) {
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        let _ = socket.write_all(start).await;
        socket.read_u8().await.unwrap();
        sockets.push(socket);
    }
    let growth = server.get_peak_memory_megabytes() - megabytes_before;
    assert!(growth < 15, "{growth} MB");
}

#[tokio::test]
async fn fragments_and_pings_are_understood_and_protocol_errors_close_the_socket() {
    let server = Server::start(Catalog::Sqlite).await;
    let rest = format!(r#""connection_init","payload":{{"authorization":"Bearer {}"}}}}"#, server.token);
    let (first_fragment, ping, last_fragment) = (0x01, 0x89, 0x80);
    let frames = [
        HANDSHAKE.into(),
        build_frame(first_fragment, r#"{"type":"#),
        build_frame(ping, "echo"),
        build_frame(last_fragment, &rest),
        build_frame(last_fragment, "no message has begun"),
    ];
    let received = read_until_closed(&server, frames.concat(), b"").await;
    for expected in ["echo", "connection_ack", "Invalid WebSocket frame"] {
        assert!(received.contains(expected), "{expected}: {received}");
    }

    let mut unauthenticated = Socket::connect(&server.url).await;
    unauthenticated.send(json!({ "type": "subscribe", "id": "1", "payload": { "query": "{ __typename }" } })).await;
    assert_eq!(unauthenticated.receive().await, Err(4401));
    for (message, code) in [(json!({ "type": "connection_init" }), 4429), (json!({ "type": "unknown" }), 4400)] {
        let mut socket = server.open_socket().await;
        socket.send(message).await;
        assert_eq!(socket.receive().await, Err(code));
    }
}

#[tokio::test]
async fn a_socket_has_a_limit_of_subscriptions() {
    let server = Server::start(Catalog::Sqlite).await;
    let mut socket = server.open_socket().await;
    let subscribe =
        |id: usize, query: &str| json!({ "type": "subscribe", "id": id.to_string(), "payload": { "query": query } });
    for batch in Vec::from_iter(0..10_000).chunks(200) {
        for id in batch {
            socket.send(subscribe(*id, "subscription { runUpdates { id } }")).await;
        }
        for id in batch.iter().filter(|id| **id >= 200) {
            let rejection = socket.receive().await.unwrap();
            assert_eq!(rejection["payload"][0]["extensions"]["code"], "LIMIT_EXCEEDED", "{rejection}");
            assert_eq!((&rejection["id"], &rejection["type"]), (&json!(id.to_string()), &json!("error")));
        }
    }
    socket.send(json!({ "type": "complete", "id": "0" })).await;
    socket.send(subscribe(10_000, "{ __typename }")).await;
    assert_eq!(socket.receive().await.unwrap()["payload"], json!({ "data": { "__typename": "Query" } }));

    let mut aliased = server.subscribe("subscription { a: runUpdates { id } b: runUpdates { id } }", json!({})).await;
    assert_eq!(aliased.next_response().await.unwrap()["errors"][0]["extensions"]["code"], "BAD_USER_INPUT");
    assert_memory_is_bounded(&server);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slow_subscriber_gets_each_final_state_once() {
    const BATCH_SIZE: usize = 50;
    let server = Server::start(Catalog::Sqlite).await;
    add_shop_store(&server).await;
    // Each run fails at once, since its source table is missing.
    let transfers: Vec<_> = (0..BATCH_SIZE)
        .map(|index| build_transfer(&format!("T{index}"), json!({ "sourceTable": "missing" })))
        .collect();
    server.execute(APPLY, json!({ "definitions": { "transfers": transfers } })).await;
    let fields: String =
        (0..BATCH_SIZE).map(|index| format!(r#"a{index}: runTransfer(code: "T{index}") {{ id }} "#)).collect();
    let run_batches = async |count: usize| {
        for _ in 0..count {
            server.execute(&format!("mutation {{ {fields} }}"), json!({})).await;
            let unfinished = "{ a: runs(status: QUEUED) { totalCount } b: runs(status: RUNNING) { totalCount } }";
            let expected = json!({ "a": { "totalCount": 0 }, "b": { "totalCount": 0 } });
            // A run may start between the two counts, so they must be 0 twice in a row.
            let is_idle = async || server.execute_raw(unfinished, json!({})).await["data"] == expected;
            wait_until("the runs to end", async || (is_idle().await && is_idle().await).then_some(())).await;
        }
    };
    // The long alias fills the socket's buffers while the subscriber does not read.
    let query = format!("subscription {{ runUpdates {{ id status {}: kind }} }}", "x".repeat(20_000));
    let mut updates = server.subscribe(&query, json!({})).await;
    tokio::time::sleep(Duration::from_secs(1)).await;

    let mut finished_ids = BTreeSet::new();
    for batch_count in [6, 12, 1] {
        run_batches(batch_count).await;
        let expected_count = finished_ids.len() + batch_count * BATCH_SIZE;
        while finished_ids.len() < expected_count {
            let run = updates.next().await.unwrap();
            let id = run["id"].as_str().unwrap().to_owned();
            assert!(!finished_ids.contains(&id), "run {id} came again after its final state");
            if run["status"] == "FAILED" {
                finished_ids.insert(id);
            }
        }
    }
}
