use std::assert_matches;

use ferryline::connector::kafka::{Kafka, Message};
use ferryline::error::Error;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::KafkaMock;
use crate::files::build_endpoint;

fn create_client(url: &str, timeout_seconds: u16) -> Kafka {
    Kafka::new(&build_endpoint(url, json!({ "timeoutSeconds": timeout_seconds }), &[])).unwrap()
}

fn build_message(key: Option<&str>, value: &str) -> Message {
    Message { key: key.map(Into::into), value: value.into(), headers: Default::default() }
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn keys_go_to_the_partitions_that_other_clients_choose_and_keep_their_order() {
    let mock = KafkaMock::start(&["ours", "theirs"]);
    let pairs: Vec<_> = (0..300).map(|n| (format!("{}{}", "ä".repeat(n % 5), n % 100), n.to_string())).collect();
    let mut producer = create_client(&mock.url(), 60).connect_producer("ours").await.unwrap();
    for pairs in pairs.chunks(120) {
        producer.send(pairs.iter().map(|(key, value)| build_message(Some(key), value)).collect()).await.unwrap();
    }
    let lines: String = pairs.iter().map(|(key, value)| format!("{key}:{value}\n")).collect();
    mock.run_kcat(&["-P", "-t", "theirs", "-K", ":", "-X", "partitioner=murmur2_random"], &lines);
    let actual = mock.consume_messages("ours");
    assert_eq!((actual.len(), actual[0].partition, actual[299].partition), (300, 0, 3));
    assert_eq!(actual, mock.consume_messages("theirs"));
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn headers_digits_and_sends_larger_than_a_request_arrive() {
    let mock = KafkaMock::start(&["orders"]);
    let values: Vec<_> =
        (0..5).map(|n| format!(r#"{{"id":900719925474099{n},"x":"{}"}}"#, "x".repeat(200_000))).collect();
    let with_header = |value: &String| Message {
        headers: [("entity".into(), "Größe".into())].into(),
        ..build_message(None, value)
    };
    let mut producer = create_client(&mock.url(), 60).connect_producer("orders").await.unwrap();
    producer.send(values.iter().map(with_header).collect()).await.unwrap();
    let messages = mock.consume_messages("orders");
    assert!(messages.iter().map(|message| &message.value).eq(&values));
    assert!(messages.iter().all(|message| message.key.is_none() && message.headers["entity"] == "Größe"));
}

#[tokio::test]
#[ignore = "needs kcat"]
async fn a_missing_topic_and_a_cluster_that_goes_away_are_errors() {
    let mock = KafkaMock::start(&["orders"]);
    let kafka = create_client(&mock.url(), 3);
    assert!(kafka.connect_producer("oders").await.err().unwrap().to_string().contains("no topic \"oders\""));
    let mut producer = kafka.connect_producer("orders").await.unwrap();
    producer.send(vec![build_message(Some("k"), "1")]).await.unwrap();
    drop(mock);
    assert_matches!(producer.send(vec![build_message(Some("k"), "2")]).await, Err(Error::Unavailable(_)));
}

#[tokio::test]
async fn a_broker_that_is_down_or_silent_is_unavailable() {
    let (closed, silent) = (super::reserve_closed_port(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for address in [closed.local_addr().unwrap(), silent.local_addr().unwrap()] {
        assert_matches!(
            create_client(&format!("kafka://{address}"), 1).connect_producer("t").await.err(),
            Some(Error::Unavailable(_))
        );
    }
}

#[tokio::test]
async fn a_password_turns_tls_on() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("kafka://{}", listener.local_addr().unwrap());
    let kafka = Kafka::new(&build_endpoint(&url, json!({"username": "u"}), &[("password", "p")])).unwrap();
    let first_byte = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    tokio::select! {
        byte = first_byte => assert_eq!(byte, 0x16, "a TLS handshake starts with this byte"),
        _ = kafka.connect_producer("t") => panic!("it gave up before it had connected"),
    }
}

#[test]
fn settings_are_checked_without_connecting() {
    let is_valid = |url: &str, options| Kafka::new(&build_endpoint(url, options, &[])).is_ok();
    assert!(is_valid("kafka://a.invalid:9092,b.invalid:9092", json!({"tls": true})));
    for url in ["kafka://", "kafka://a.invalid", "kafka://a.invalid:9092,", "kafka://u@a.invalid:9092", "http://a:1"] {
        assert!(!is_valid(url, json!({})), "{url}");
    }
    for options in [json!({"username": "u"}), json!({"saslMechanism": "GSSAPI"}), json!({"ssl": true})] {
        assert!(!is_valid("kafka://a.invalid:9092", options));
    }
}
