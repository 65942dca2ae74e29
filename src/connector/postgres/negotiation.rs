//! Withholds a clear-text password from a server that declines TLS.
//!
//! tokio-postgres answers any authentication request, and has no hook on an unencrypted connection. With
//! `sslnegotiation=direct` it passes the new socket to the TLS connector at once. So this connector negotiates TLS
//! itself, and if the server declines, it inspects the server's first message.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_postgres::Socket;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::either::Either;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xD2, 0x16, 0x2F];
/// The start of an authentication request: the tag `R`, the message's length and the method.
const HEADER_BYTES: usize = 9;

type RustlsConnect = <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect;
type RustlsStream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

#[derive(Clone)]
pub struct MakeNegotiator {
    pub(super) rustls: MakeRustlsConnect,
    /// If false, the driver negotiates, and this only does the handshake.
    pub(super) protects_password: bool,
}

impl MakeTlsConnect<Socket> for MakeNegotiator {
    type Stream = NegotiatedStream;
    type TlsConnect = Negotiator;
    type Error = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Error;

    fn make_tls_connect(&mut self, domain: &str) -> Result<Negotiator, Self::Error> {
        let rustls = MakeTlsConnect::<Socket>::make_tls_connect(&mut self.rustls, domain)?;
        Ok(Negotiator { rustls, protects_password: self.protects_password })
    }
}

pub struct Negotiator {
    rustls: RustlsConnect,
    protects_password: bool,
}

impl TlsConnect<Socket> for Negotiator {
    type Stream = NegotiatedStream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<NegotiatedStream>>;

    fn connect(self, mut socket: Socket) -> Self::Future {
        Box::pin(async move {
            if self.protects_password {
                socket.write_all(&SSL_REQUEST).await?;
                if socket.read_u8().await? != b'S' {
                    return Ok(NegotiatedStream { inner: Either::Right(socket), header: Some(Vec::new()) });
                }
            }
            Ok(NegotiatedStream { inner: Either::Left(self.rustls.connect(socket).await?), header: None })
        })
    }
}

pub struct NegotiatedStream {
    inner: Either<RustlsStream, Socket>,
    /// The start of the server's first message, while that is still to be checked.
    header: Option<Vec<u8>>,
}

impl AsyncRead for NegotiatedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(cx, buffer))?;
        if let Some(header) = &mut self.header {
            header.extend(buffer.filled()[start..].iter().take(HEADER_BYTES - header.len()));
            if let [b'R', _, _, _, _, 0, 0, 0, 3] = header[..] {
                buffer.set_filled(start);
                let message = "the server declined TLS and asked for a clear-text password, which was not sent. \
                    Enable TLS on the server, or set sslmode to accept that";
                return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, message)));
            }
        }
        self.header.take_if(|header| header.len() == HEADER_BYTES);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for NegotiatedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

impl TlsStream for NegotiatedStream {
    fn channel_binding(&self) -> ChannelBinding {
        match &self.inner {
            Either::Left(encrypted) => encrypted.channel_binding(),
            Either::Right(_) => ChannelBinding::none(),
        }
    }
}
