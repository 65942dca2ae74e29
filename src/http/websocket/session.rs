//! The graphql-transport-ws protocol.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_graphql::parser::types::OperationType;
use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::io::AsyncRead;
use tokio::sync::mpsc::Sender;
use tokio_util::task::AbortOnDropHandle;

use super::frames::{CloseFrame, MessageReader, OutgoingMessage, make_disconnect};
use crate::auth::Authentication;
use crate::error::{Error, Result};
use crate::graphql::{JsonResponse, MessageBuffer, RawRequest, RequestText};
use crate::http::connection::StreamFlag;
use crate::http::{Server, operation};
use crate::limits;

/// Time for the operations of a revoked token to send their last response.
const REVOCATION_GRACE_PERIOD: Duration = Duration::from_secs(1);

const TRY_AGAIN_LATER: u16 = 1013;
const BAD_REQUEST: u16 = 4400;
const UNAUTHORIZED: u16 = 4401;
const FORBIDDEN: u16 = 4403;
const INIT_TIMED_OUT: u16 = 4408;
const DUPLICATE_ID: u16 = 4409;
const TOO_MANY_INITS: u16 = 4429;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum MessageType {
    ConnectionInit,
    Subscribe,
    Complete,
    Ping,
    Pong,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(rename = "type")]
    message_type: MessageType,
    id: Option<String>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    fn parse(json: &'a [u8]) -> Result<Self, CloseFrame> {
        serde_json::from_slice(json).map_err(|error| CloseFrame::new(BAD_REQUEST, format!("Invalid message: {error}")))
    }

    fn require_id(&self) -> Result<String, CloseFrame> {
        let id = self.id.clone().filter(|id| id.chars().count() <= limits::MAX_NAME_CHARS);
        id.ok_or_else(|| {
            CloseFrame::new(
                BAD_REQUEST,
                format!("The message needs an id of at most {} characters.", limits::MAX_NAME_CHARS),
            )
        })
    }
}

/// Serves the client until the connection must end, and returns the close frame to send.
pub(super) async fn run_session(
    server: &Arc<Server>,
    reader: &mut MessageReader<impl AsyncRead + Unpin>,
    outgoing: &Sender<OutgoingMessage>,
    stream_flag: StreamFlag,
) -> CloseFrame {
    let authorization = match authenticate(server, reader, outgoing).await {
        Ok(authorization) => authorization,
        Err(close) => return close,
    };
    stream_flag.set();
    let mut session =
        Session { server, outgoing, authorization: authorization.as_deref(), operations: HashMap::default() };
    let revocation = async {
        let error = server.authenticator.wait_for_token_invalidation(authorization.as_deref()).await;
        tokio::time::sleep(REVOCATION_GRACE_PERIOD).await;
        CloseFrame::new(FORBIDDEN, format!("Forbidden: {error}"))
    };
    // Boxed, so that a connection that never authenticates does not hold this future's memory.
    tokio::select! {
        Err(close) = Box::pin(session.handle_messages(reader)) => close,
        close = revocation => close,
    }
}

/// Returns the `Authorization` value of the client, once it is authenticated.
async fn authenticate(
    server: &Server,
    reader: &mut MessageReader<impl AsyncRead + Unpin>,
    outgoing: &Sender<OutgoingMessage>,
) -> Result<Option<String>, CloseFrame> {
    let authorization =
        tokio::time::timeout(limits::WEBSOCKET_INIT_TIMEOUT, read_connection_init(reader, outgoing)).await;
    let authorization =
        authorization.map_err(|_| CloseFrame::new(INIT_TIMED_OUT, "Connection initialisation timeout"))??;
    match server.authenticator.authenticate(authorization.as_deref()).await {
        Ok(_) => send_json(outgoing, json!({ "type": "connection_ack" })).await.map(|()| authorization),
        Err(Error::Unauthenticated(reason)) => Err(CloseFrame::new(FORBIDDEN, format!("Forbidden: {reason}"))),
        Err(error) => Err(CloseFrame::new(TRY_AGAIN_LATER, error.to_client_message())),
    }
}

/// Returns the `Authorization` value in the payload of `connection_init`.
async fn read_connection_init(
    reader: &mut MessageReader<impl AsyncRead + Unpin>,
    outgoing: &Sender<OutgoingMessage>,
) -> Result<Option<String>, CloseFrame> {
    loop {
        let json =
            reader.read_message(limits::MAX_WEBSOCKET_INIT_BYTES).await?.into_bytes().map_err(|_| make_disconnect())?;
        let message = Message::parse(&json)?;
        match message.message_type {
            MessageType::ConnectionInit => {
                let payload = message.payload.map(|json| serde_json::from_str::<Map<_, _>>(json.get())).transpose();
                let payload = payload
                    .map_err(|_| CloseFrame::new(BAD_REQUEST, "The payload of connection_init must be an object."))?;
                let entry = payload.into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case("authorization"));
                return Ok(entry.and_then(|(_, value)| value.as_str().map(String::from)));
            }
            MessageType::Subscribe | MessageType::Complete => {
                return Err(CloseFrame::new(UNAUTHORIZED, "Unauthorized"));
            }
            MessageType::Ping => send_json(outgoing, json!({ "type": "pong" })).await?,
            MessageType::Pong => {}
        }
    }
}

async fn send_json(outgoing: &Sender<OutgoingMessage>, message: Value) -> Result<(), CloseFrame> {
    outgoing.send(OutgoingMessage::Text(message.to_string())).await.map_err(|_| make_disconnect())
}

struct Session<'a> {
    server: &'a Arc<Server>,
    outgoing: &'a Sender<OutgoingMessage>,
    authorization: Option<&'a str>,
    /// By id.
    operations: HashMap<String, Operation>,
}

struct Operation {
    /// If it were polled only with the socket, it could stall while holding a catalog connection.
    task: AbortOnDropHandle<Result<(), CloseFrame>>,
    /// Set before its last message is sent, since the client may then use its id again.
    has_ended: Arc<AtomicBool>,
    is_subscription: bool,
}

impl Session<'_> {
    async fn handle_messages(
        &mut self,
        reader: &mut MessageReader<impl AsyncRead + Unpin>,
    ) -> Result<Infallible, CloseFrame> {
        loop {
            let text = RequestText::load(reader.read_message(limits::MAX_GRAPHQL_BODY_BYTES).await?).await;
            let text = text.map_err(|error| CloseFrame::new(TRY_AGAIN_LATER, error.to_client_message()))?;
            let json = text.json().clone();
            let message = Message::parse(&json)?;
            match message.message_type {
                MessageType::Subscribe => {
                    let id = message.require_id()?;
                    let request = text.parse_embedded_request(message.payload.map_or("null", RawValue::get).as_bytes());
                    drop(json);
                    let request = request.map_err(|error| CloseFrame::new(BAD_REQUEST, error.to_client_message()))?;
                    self.start_operation(id, request).await?;
                }
                MessageType::Complete => drop(self.operations.remove(&message.require_id()?)),
                MessageType::Ping => {
                    drop((text, json));
                    send_json(self.outgoing, json!({ "type": "pong" })).await?;
                }
                MessageType::Pong => {}
                MessageType::ConnectionInit => {
                    return Err(CloseFrame::new(TOO_MANY_INITS, "Too many initialisation requests"));
                }
            }
        }
    }

    async fn start_operation(&mut self, id: String, request: RawRequest) -> Result<(), CloseFrame> {
        if self.operations.remove(&id).is_some_and(|operation| !operation.has_ended.load(Ordering::Acquire)) {
            return Err(CloseFrame::new(DUPLICATE_ID, format!("Subscriber for {id} already exists")));
        }
        self.operations.retain(|_, operation| !operation.task.is_finished());
        let prepared = match self.admit_operation().await {
            Ok(authentication) => self.server.api.prepare_request(request, authentication).await,
            Err(error) => {
                // It may hold the parser permit.
                drop(request);
                if matches!(error, Error::RateLimited { .. }) {
                    self.wait_for_queries_and_mutations().await;
                    return Err(CloseFrame::new(TRY_AGAIN_LATER, error.to_client_message()));
                }
                Err(JsonResponse::from_error(error))
            }
        };
        let is_rejected = prepared.is_err();
        let is_subscription =
            prepared.as_ref().is_ok_and(|prepared| prepared.operation_type == Some(OperationType::Subscription));
        let responses =
            operation::stream_responses(self.server.clone(), prepared, self.authorization.map(String::from));
        let has_ended = Arc::new(AtomicBool::new(false));
        let sending = send_responses(id.clone(), responses, self.outgoing.clone(), has_ended.clone());
        // Backpressure: no further message is read until the client has accepted the rejection.
        if is_rejected {
            return sending.await;
        }
        let task = AbortOnDropHandle::new(tokio::spawn(sending));
        self.operations.insert(id, Operation { task, has_ended, is_subscription });
        Ok(())
    }

    /// Checks the number of operations, the token and the rate limit.
    async fn admit_operation(&self) -> Result<Authentication> {
        if self.operations.len() >= limits::MAX_WEBSOCKET_OPERATIONS {
            return Err(Error::LimitExceeded(format!(
                "A WebSocket may have at most {} operations at once. Follow many runs with runUpdates.",
                limits::MAX_WEBSOCKET_OPERATIONS
            )));
        }
        self.server.authenticator.authenticate(self.authorization).await
    }

    /// A client that reconnects sends its unanswered operations again, which would repeat a mutation.
    async fn wait_for_queries_and_mutations(&mut self) {
        self.operations.retain(|_, operation| !operation.is_subscription);
        let tasks = self.operations.values_mut().map(|operation| &mut operation.task);
        let completion = futures::future::join_all(tasks);
        let _ = tokio::time::timeout(limits::SEND_TIMEOUT, completion).await;
    }
}

/// An operation that is rejected before its execution gets `error`, which ends it.
async fn send_responses(
    id: String,
    mut responses: BoxStream<'static, JsonResponse>,
    outgoing: Sender<OutgoingMessage>,
    has_ended: Arc<AtomicBool>,
) -> Result<(), CloseFrame> {
    let id = Value::from(id);
    let build_message = |message_type: &str, payload: MessageBuffer| OutgoingMessage::Object {
        prefix: format!(r#"{{"type":"{message_type}","id":{id},"payload":"#),
        payload,
    };
    let mut is_first = true;
    let last_message = loop {
        match responses.next().await {
            None => break OutgoingMessage::Text(json!({ "type": "complete", "id": id }).to_string()),
            Some(response) if is_first && response.is_request_error => {
                break build_message("error", response.into_errors().map_err(|_| make_disconnect())?);
            }
            Some(response) => {
                outgoing.send(build_message("next", response.json)).await.map_err(|_| make_disconnect())?
            }
        }
        is_first = false;
    };
    drop(responses);
    has_ended.store(true, Ordering::Release);
    outgoing.send(last_message).await.map_err(|_| make_disconnect())
}
