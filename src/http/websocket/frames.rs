//! WebSocket messages, streamed to and from a `MessageBuffer`. tungstenite's own reader has one size limit for the
//! whole connection, and keeps the memory of the largest message. Here the limit rises once the client is
//! authenticated.

use std::io::{self, Cursor, Write};

use futures::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout_at;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::error::Error;
use crate::graphql::MessageBuffer;
use crate::http::connection::ReceiveDeadline;

const READ_BUFFER_BYTES: usize = 1 << 10;
/// A multiple of the mask's four bytes.
const PAYLOAD_CHUNK_BYTES: usize = 32 << 10;
const MAX_CONTROL_PAYLOAD_BYTES: usize = 125;

const NORMAL_CLOSURE: u16 = 1000;
const PROTOCOL_ERROR: u16 = 1002;
const POLICY_VIOLATION: u16 = 1008;
const MESSAGE_TOO_BIG: u16 = 1009;
const INTERNAL_ERROR: u16 = 1011;

/// The close code and reason with which a connection ends.
pub(super) struct CloseFrame {
    code: u16,
    reason: String,
}

impl CloseFrame {
    pub fn new(code: u16, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }
}

pub(super) enum OutgoingMessage {
    Text(String),
    /// A JSON object that is `prefix`, then `payload`, then the closing brace.
    Object {
        prefix: String,
        payload: MessageBuffer,
    },
    Pong(Vec<u8>),
    Close(CloseFrame),
}

pub(super) struct MessageReader<R> {
    reader: BufReader<R>,
    outgoing: mpsc::Sender<OutgoingMessage>,
}

impl<R: AsyncRead + Unpin> MessageReader<R> {
    pub fn new(reader: R, outgoing: mpsc::Sender<OutgoingMessage>) -> Self {
        Self { reader: BufReader::with_capacity(READ_BUFFER_BYTES, reader), outgoing }
    }

    /// Returns the next data message, and answers pings. Not cancellation safe.
    pub async fn read_message(&mut self, max_bytes: usize) -> Result<MessageBuffer, CloseFrame> {
        let mut message = MessageBuffer::for_stream();
        let mut is_fragmented = false;
        let mut timer = ReceiveDeadline::start();
        loop {
            // There is no timeout between messages.
            let mut first_byte = [0];
            if is_fragmented {
                self.read_exact(&mut first_byte, &mut timer).await?;
            } else {
                first_byte[0] = self.reader.read_u8().await.map_err(|_| make_disconnect())?;
                timer = ReceiveDeadline::start();
            }
            let (header, length, mask) = self.read_header(first_byte[0], &mut timer).await?;
            match header.opcode {
                OpCode::Control(control) if header.is_final && length <= MAX_CONTROL_PAYLOAD_BYTES => {
                    let mut payload = Vec::new();
                    self.read_payload(length, mask, &mut payload, &mut timer).await?;
                    match control {
                        Control::Ping => {
                            self.outgoing.send(OutgoingMessage::Pong(payload)).await.map_err(|_| make_disconnect())?
                        }
                        Control::Pong => {}
                        _ => return Err(make_disconnect()),
                    }
                }
                OpCode::Data(data) if (data == Data::Continue) == is_fragmented => {
                    if length > max_bytes - message.get_length() {
                        let reason = format!("This message may have at most {} KiB.", max_bytes >> 10);
                        return Err(CloseFrame::new(MESSAGE_TOO_BIG, reason));
                    }
                    self.read_payload(length, mask, &mut message, &mut timer).await?;
                    if header.is_final {
                        return Ok(message);
                    }
                    is_fragmented = true;
                }
                _ => return Err(make_protocol_error()),
            }
        }
    }

    /// Discards input until the client closes its side.
    pub async fn discard_input(&mut self) {
        let _ = tokio::io::copy(&mut self.reader, &mut tokio::io::sink()).await;
    }

    /// Returns the header, the payload's length and its mask.
    async fn read_header(
        &mut self,
        first_byte: u8,
        timer: &mut ReceiveDeadline,
    ) -> Result<(FrameHeader, usize, [u8; 4]), CloseFrame> {
        let mut bytes = [first_byte; 14];
        // A masked header has 6, 8 or 14 bytes, and the shortest unmasked one has 2.
        let mut start = 1;
        for end in [2, 6, 8, 14] {
            self.read_exact(&mut bytes[start..end], timer).await?;
            start = end;
            let parsed = FrameHeader::parse(&mut Cursor::new(&bytes[..end])).map_err(|_| make_protocol_error())?;
            if let Some((header, length)) = parsed {
                let mask = header.mask.filter(|_| !(header.rsv1 || header.rsv2 || header.rsv3));
                return Ok((header, length.try_into().unwrap_or(usize::MAX), mask.ok_or_else(make_protocol_error)?));
            }
        }
        Err(make_protocol_error())
    }

    async fn read_payload(
        &mut self,
        mut length: usize,
        mask: [u8; 4],
        output: &mut (impl Write + Send),
        timer: &mut ReceiveDeadline,
    ) -> Result<(), CloseFrame> {
        let mut buffer = vec![0; length.min(PAYLOAD_CHUNK_BYTES)];
        while length > 0 {
            let chunk = &mut buffer[..length.min(PAYLOAD_CHUNK_BYTES)];
            self.read_exact(chunk, timer).await?;
            for (index, byte) in chunk.iter_mut().enumerate() {
                *byte ^= mask[index % 4];
            }
            output
                .write_all(chunk)
                .map_err(|error| CloseFrame::new(INTERNAL_ERROR, Error::from(error).to_client_message()))?;
            timer.add_bytes(chunk.len());
            length -= chunk.len();
        }
        Ok(())
    }

    async fn read_exact(&mut self, buffer: &mut [u8], timer: &mut ReceiveDeadline) -> Result<(), CloseFrame> {
        match timeout_at(timer.deadline, self.reader.read_exact(buffer)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(_)) => Err(make_disconnect()),
            Err(_) => Err(CloseFrame::new(POLICY_VIOLATION, "The message timed out before its end.")),
        }
    }
}

/// For a connection that the client has closed, or that is broken.
pub(super) fn make_disconnect() -> CloseFrame {
    CloseFrame::new(NORMAL_CLOSURE, "")
}

fn make_protocol_error() -> CloseFrame {
    CloseFrame::new(PROTOCOL_ERROR, "Invalid WebSocket frame.")
}

/// Writes messages until it has written a close frame.
pub(super) async fn write_messages(
    mut writer: impl AsyncWrite + Unpin,
    mut messages: mpsc::Receiver<OutgoingMessage>,
) -> io::Result<()> {
    const TEXT: OpCode = OpCode::Data(Data::Text);
    while let Some(message) = messages.recv().await {
        // Created for each message, so that an idle connection holds no buffer.
        let mut writer = BufWriter::new(&mut writer);
        match message {
            OutgoingMessage::Text(text) => writer.write_all(&start_frame(TEXT, text.len(), text.as_bytes())?).await?,
            OutgoingMessage::Object { prefix, payload } => {
                writer
                    .write_all(&start_frame(TEXT, prefix.len() + payload.get_length() + 1, prefix.as_bytes())?)
                    .await?;
                let mut chunks = std::pin::pin!(payload.into_chunks());
                while let Some(chunk) = chunks.try_next().await? {
                    writer.write_all(&chunk).await?;
                }
                writer.write_all(b"}").await?;
            }
            OutgoingMessage::Pong(payload) => {
                writer.write_all(&start_frame(OpCode::Control(Control::Pong), payload.len(), &payload)?).await?;
            }
            OutgoingMessage::Close(CloseFrame { code, reason }) => {
                let reason = &reason[..reason.floor_char_boundary(MAX_CONTROL_PAYLOAD_BYTES - 2)];
                let payload = [&code.to_be_bytes()[..], reason.as_bytes()].concat();
                writer.write_all(&start_frame(OpCode::Control(Control::Close), payload.len(), &payload)?).await?;
                return writer.shutdown().await;
            }
        }
        writer.flush().await?;
    }
    Ok(())
}

/// Returns the header of a frame with `length` bytes of payload, followed by `first_bytes` of that payload.
fn start_frame(opcode: OpCode, length: usize, first_bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    FrameHeader { opcode, ..FrameHeader::default() }.format(length as u64, &mut bytes).map_err(io::Error::other)?;
    bytes.extend_from_slice(first_bytes);
    Ok(bytes)
}
