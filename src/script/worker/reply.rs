//! The reply that a worker is building. The script thread shares it with the watchdog thread.

use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::data::BatchBuilder;
use crate::script::outcome::Outcome;

pub(super) struct ReplyBuffer {
    socket: UnixStream,
    outcomes: BatchBuilder,
}

impl ReplyBuffer {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, outcomes: BatchBuilder::default() }
    }

    /// Returns the size of the reply so far, in bytes.
    pub fn push_outcome(&mut self, outcome: &Outcome<'_>) -> usize {
        outcome.encode(&mut self.outcomes);
        self.outcomes.byte_len()
    }

    /// Sends the outcomes. Exits the process if `is_worker_reusable` is false, or if the server is gone.
    pub fn send(&mut self, is_worker_reusable: bool) {
        let outcomes = self.outcomes.finish();
        let length = (outcomes.bytes().len() as u32).to_be_bytes();
        let message = [&[u8::from(is_worker_reusable)][..], &length, outcomes.bytes()].concat();
        if self.socket.write_all(&message).is_err() || !is_worker_reusable {
            std::process::exit(0);
        }
    }
}
