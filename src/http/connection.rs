//! Accepts connections, and closes those whose client sends or reads too slowly.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::limits;

/// Serves `router` until `shutdown` is cancelled and the requests in progress are complete.
pub(crate) async fn serve_connections(mut listener: TcpListener, router: Router, shutdown: CancellationToken) {
    let permits = Arc::new(Semaphore::new(limits::MAX_CONNECTIONS));
    let connections = TaskTracker::new();
    let mut accept = async || {
        let permit = permits.clone().acquire_owned().await.ok()?;
        // axum's listener waits and retries when the process has no file descriptor left.
        let (stream, _) = Listener::accept(&mut listener).await;
        let _ = stream.set_nodelay(true);
        Some(Socket { stream, stream_flag: StreamFlag::default(), send_timer: None, _permit: permit })
    };
    while let Some(Some(socket)) = shutdown.run_until_cancelled(accept()).await {
        connections.spawn(serve_connection(socket, router.clone(), shutdown.child_token()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(socket: Socket, router: Router, shutdown: CancellationToken) {
    let stream_flag = socket.stream_flag.clone();
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(stream_flag.clone());
        router.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::RECEIVE_TIMEOUT)
        .max_buf_size(limits::MAX_HTTP_HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    // Errors are ignored: the client disconnected, timed out or sent invalid HTTP.
    if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// An extension of each request. Set it to give the connection `STREAM_SEND_TIMEOUT` in place of `SEND_TIMEOUT`.
#[derive(Clone, Default)]
pub(super) struct StreamFlag(Arc<AtomicBool>);

impl StreamFlag {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Requires `RECEIVE_WINDOW_BYTES` of a message, or its end, within each `RECEIVE_TIMEOUT`. A timeout between two
/// reads alone would let a client that sends one byte at a time stay indefinitely.
pub(super) struct ReceiveDeadline {
    pub deadline: Instant,
    window_bytes: usize,
}

impl ReceiveDeadline {
    pub fn start() -> Self {
        Self { deadline: Instant::now() + limits::RECEIVE_TIMEOUT, window_bytes: 0 }
    }

    pub fn add_bytes(&mut self, byte_count: usize) {
        self.window_bytes += byte_count;
        if self.window_bytes >= limits::RECEIVE_WINDOW_BYTES {
            *self = Self::start();
        }
    }
}

/// A TCP stream whose writes time out.
struct Socket {
    stream: TcpStream,
    stream_flag: StreamFlag,
    /// Runs while a write is blocked.
    send_timer: Option<Pin<Box<Sleep>>>,
    /// Kept here so that it outlives an upgrade to WebSocket.
    _permit: OwnedSemaphorePermit,
}

impl Socket {
    fn check_timeout(&mut self, cx: &mut Context<'_>, write: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.send_timer = None;
            return write;
        }
        let is_stream = self.stream_flag.0.load(Ordering::Relaxed);
        let timeout = if is_stream { limits::STREAM_SEND_TIMEOUT } else { limits::SEND_TIMEOUT };
        ready!(self.send_timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.check_timeout(cx, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.check_timeout(cx, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
