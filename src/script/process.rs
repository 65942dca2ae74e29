//! The server's handle on one worker process, and the protocol on the socket between them.
//!
//! The worker first sends one byte, to report that it is ready. A request is a program and a batch of rows. A reply is
//! a byte that is 1 if the worker accepts another request, and the outcomes of a non-empty prefix of the batch. The
//! program, the batch and the outcomes are each preceded by their length, as a big-endian `u32`.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::data::Batch;

/// Dropping it kills the process.
pub(super) struct WorkerProcess {
    socket: UnixStream,
    _child: Child,
}

pub(super) struct Reply {
    pub outcomes: Batch,
    /// False if the worker exits after this reply.
    pub is_worker_reusable: bool,
}

impl WorkerProcess {
    /// Returns when the worker is ready.
    pub async fn spawn(executable: &Path) -> io::Result<Self> {
        let (server_socket, worker_socket) = std::os::unix::net::UnixStream::pair()?;
        let child = Command::new(executable)
            .arg("script-worker")
            .env_clear()
            .env("TZ", "UTC")
            .stdin(OwnedFd::from(worker_socket))
            .stdout(Stdio::null())
            // Ctrl-C in a terminal must reach only the server, which then stops its runs gracefully.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        server_socket.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(server_socket)?;
        socket.read_u8().await?;
        Ok(Self { socket, _child: child })
    }

    pub async fn send_request(&mut self, program: &[u8], rows: &Batch) -> io::Result<Reply> {
        let program_length = (program.len() as u32).to_be_bytes();
        let rows_length = (rows.bytes().len() as u32).to_be_bytes();
        let mut request = Buf::chain(&program_length[..], program).chain(&rows_length[..]).chain(&rows.bytes()[..]);
        self.socket.write_all_buf(&mut request).await?;

        let is_worker_reusable = self.socket.read_u8().await? != 0;
        let mut outcomes = BytesMut::zeroed(self.socket.read_u32().await? as usize);
        self.socket.read_exact(&mut outcomes).await?;
        Ok(Reply { outcomes: Batch::from_bytes(outcomes.freeze())?, is_worker_reusable })
    }
}
