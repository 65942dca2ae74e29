//! GraphQL over WebSocket: the handshake, and the lifecycle of a connection.

mod frames;
mod session;

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::frames::{CloseFrame, MessageReader, OutgoingMessage};
use super::connection::StreamFlag;
use super::{Server, get_header};
use crate::error::{Error, Result};
use crate::limits;

const SUBPROTOCOL: &str = "graphql-transport-ws";
/// How long the close frame may take, and how long input is discarded after it. A client that is still sending would
/// otherwise get a connection reset instead of the close reason.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const GOING_AWAY: u16 = 1001;

pub(super) fn accept_upgrade(server: Arc<Server>, parts: &mut Parts) -> Result<Response> {
    let headers = &parts.headers;
    // Browsers apply no CORS to WebSockets.
    if let Some(origin) = get_header(headers, header::ORIGIN)
        && origin.split_once("://").map(|(_, host)| host) != get_header(headers, header::HOST)
        && !server.allowed_origins.iter().any(|allowed| allowed == origin)
    {
        return Err(Error::Forbidden(format!("The origin \"{origin}\" is not listed in the server's --allow-origin.")));
    }
    if !has_token(headers, header::SEC_WEBSOCKET_PROTOCOL, SUBPROTOCOL) {
        return Err(Error::invalid_input(format!("Use the WebSocket subprotocol {SUBPROTOCOL}.")));
    }
    let is_handshake = has_token(headers, header::CONNECTION, "upgrade")
        && has_token(headers, header::UPGRADE, "websocket")
        && has_token(headers, header::SEC_WEBSOCKET_VERSION, "13");
    let (true, Some(key), Some(on_upgrade), Some(stream_flag)) = (
        is_handshake,
        headers.get(header::SEC_WEBSOCKET_KEY),
        parts.extensions.remove::<OnUpgrade>(),
        parts.extensions.remove::<StreamFlag>(),
    ) else {
        return Err(Error::invalid_input("The request is not a WebSocket handshake of version 13."));
    };
    tokio::spawn(serve_websocket(server, on_upgrade, stream_flag));
    let headers = [
        (header::CONNECTION, "upgrade".to_owned()),
        (header::UPGRADE, "websocket".to_owned()),
        (header::SEC_WEBSOCKET_PROTOCOL, SUBPROTOCOL.to_owned()),
        (header::SEC_WEBSOCKET_ACCEPT, tungstenite::handshake::derive_accept_key(key.as_bytes())),
    ];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// Whether the comma-separated values of the header `name` include `token`.
fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let values = headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|item| item.trim().eq_ignore_ascii_case(token))
}

async fn serve_websocket(server: Arc<Server>, on_upgrade: OnUpgrade, stream_flag: StreamFlag) {
    let Ok(Ok(socket)) = timeout(limits::SEND_TIMEOUT, on_upgrade).await else { return };
    let (read_half, write_half) = tokio::io::split(TokioIo::new(socket));
    // Backpressure: each operation buffers at most one response for a slow client.
    let (outgoing, messages) = mpsc::channel(1);
    let mut writer_task = AbortOnDropHandle::new(tokio::spawn(frames::write_messages(write_half, messages)));
    let mut reader = MessageReader::new(read_half, outgoing.clone());
    let close = tokio::select! {
        close = session::run_session(&server, &mut reader, &outgoing, stream_flag) => close,
        () = server.shutdown.cancelled() => CloseFrame::new(GOING_AWAY, "The server is shutting down."),
        _ = &mut writer_task => return,
    };
    let close_handshake = async {
        let _ = outgoing.send(OutgoingMessage::Close(close)).await;
        let _ = tokio::join!(writer_task, reader.discard_input());
    };
    let _ = timeout(CLOSE_TIMEOUT, close_handshake).await;
}
