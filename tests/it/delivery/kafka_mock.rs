//! librdkafka's mock cluster of three brokers, hosted by an idle `kcat`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value as Json;

pub struct KafkaMock {
    host: Child,
    pub brokers: String,
}

#[derive(Debug, PartialEq)]
pub struct ConsumedMessage {
    pub partition: u64,
    pub key: Option<String>,
    pub value: String,
    pub headers: BTreeMap<String, String>,
}

impl KafkaMock {
    /// Each topic has four partitions.
    pub fn start(topics: &[&str]) -> Self {
        // The mock takes the place of the broker that is named here.
        let arguments = ["-b", "mock", "-X", "test.mock.num.brokers=3", "-P", "-t", "idle"];
        let mut host =
            Command::new("kcat").args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(host.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let brokers = log.find_map(|line| Some(line.split_once("replaced with ")?.1.to_owned())).unwrap();
        let mock = Self { host, brokers };
        // Asking for a topic creates it.
        topics.iter().for_each(|topic| drop(mock.run_kcat(&["-L", "-t", topic], "")));
        mock
    }

    pub fn url(&self) -> String {
        format!("kafka://{}", self.brokers)
    }

    pub fn run_kcat(&self, arguments: &[&str], input: &str) -> String {
        let mut command = Command::new("kcat");
        command.args(["-b", &self.brokers, "-m", "60"]).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "kcat {arguments:?} failed");
        String::from_utf8(output.stdout).unwrap()
    }

    /// All of a topic as `kcat` reads it, by partition and then in order.
    pub fn consume_messages(&self, topic: &str) -> Vec<ConsumedMessage> {
        let parse_message = |line: &str| {
            let message: Json = serde_json::from_str(line).unwrap();
            let text = |json: &Json| json.as_str().unwrap().to_owned();
            let headers = message["headers"].as_array().cloned().unwrap_or_default();
            ConsumedMessage {
                partition: message["partition"].as_u64().unwrap(),
                key: message["key"].as_str().map(str::to_owned),
                value: text(&message["payload"]),
                headers: headers.chunks(2).map(|pair| (text(&pair[0]), text(&pair[1]))).collect(),
            }
        };
        let lines = self.run_kcat(
            &["-C", "-t", topic, "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10", "-X", "check.crcs=true"],
            "",
        );
        let mut messages: Vec<_> = lines.lines().map(parse_message).collect();
        messages.sort_by_key(|message| message.partition);
        messages
    }
}

impl Drop for KafkaMock {
    fn drop(&mut self) {
        drop(self.host.kill());
        drop(self.host.wait());
    }
}
