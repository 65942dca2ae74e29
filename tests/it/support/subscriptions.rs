//! GraphQL subscriptions over WebSocket and server-sent events.

use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::io::AsyncBufReadExt;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::{Client, TEST_TIMEOUT, Value, json};

/// The responses of one subscription.
pub struct Subscription(BoxStream<'static, Value>);

impl Subscription {
    /// Returns the next complete response, or None when the subscription has ended.
    pub async fn next_response(&mut self) -> Option<Value> {
        tokio::time::timeout(TEST_TIMEOUT, self.0.next()).await.expect("timed out waiting for an event")
    }

    /// Asserts that the next response has no errors. Returns the value of the subscription's field.
    pub async fn next(&mut self) -> Option<Value> {
        let response = self.next_response().await?;
        assert!(response.get("errors").is_none(), "{response:#}");
        response["data"].as_object().unwrap().values().next().cloned()
    }

    pub async fn collect(mut self) -> Vec<Value> {
        let mut values = Vec::new();
        while let Some(value) = self.next().await {
            values.push(value);
        }
        values
    }
}

pub struct Socket(WebSocketStream<MaybeTlsStream<tokio::net::TcpStream>>);

impl Socket {
    pub async fn connect(url: &str) -> Self {
        let mut request = format!("{}/graphql", url.replacen("http", "ws", 1)).into_client_request().unwrap();
        request.headers_mut().insert("sec-websocket-protocol", "graphql-transport-ws".parse().unwrap());
        Self(tokio_tungstenite::connect_async(request).await.unwrap().0)
    }

    pub async fn send(&mut self, message: Value) {
        self.0.send(Message::text(message.to_string())).await.unwrap();
    }

    /// Returns the next message, or the close code as the error.
    pub async fn receive(&mut self) -> Result<Value, u16> {
        match self.0.next().await {
            Some(Ok(Message::Text(text))) => Ok(serde_json::from_str(&text).unwrap()),
            Some(Ok(Message::Close(Some(frame)))) => Err(frame.code.into()),
            _ => Err(1006),
        }
    }
}

impl Client {
    /// Opens a WebSocket and authenticates it.
    pub async fn open_socket(&self) -> Socket {
        let mut socket = Socket::connect(&self.url).await;
        socket
            .send(
                json!({ "type": "connection_init", "payload": { "Authorization": format!("Bearer {}", self.token) } }),
            )
            .await;
        assert_eq!(socket.receive().await.unwrap()["type"], "connection_ack");
        socket
    }

    /// Subscribes over WebSocket.
    pub async fn subscribe(&self, query: &str, variables: Value) -> Subscription {
        let mut socket = self.open_socket().await;
        socket
            .send(json!({ "type": "subscribe", "id": "1", "payload": { "query": query, "variables": variables } }))
            .await;
        Subscription(Box::pin(async_stream::stream! {
            while let Some(message) = socket.receive().await.ok().filter(|message| message["type"] != "complete") {
                if message["type"] == "error" {
                    yield json!({ "errors": message["payload"] });
                    break;
                }
                yield message["payload"].clone();
            }
        }))
    }

    pub async fn subscribe_over_sse(&self, query: &str, variables: Value) -> Subscription {
        let request = self.build_request(reqwest::Method::POST, "/graphql").header("accept", "text/event-stream");
        let response = request.json(&json!({ "query": query, "variables": variables })).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut lines =
            tokio_util::io::StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)).lines();
        Subscription(Box::pin(async_stream::stream! {
            while let Some(line) = lines.next_line().await.ok().flatten().filter(|line| line != "event: complete") {
                if let Some(data) = line.strip_prefix("data: ") {
                    yield serde_json::from_str(data).unwrap();
                }
            }
        }))
    }
}
