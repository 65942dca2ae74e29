//! Enforces the time limit of scripts from a second thread.
//!
//! At the limit it sets a flag, on which the engine interrupts the script. A script that is inside a built-in function
//! ignores the flag, so after a grace period the watchdog sends the reply itself and exits the process.

use std::io;
use std::os::unix::process::parent_id;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::reply::ReplyBuffer;
use crate::limits::SCRIPT_TIMEOUT;
use crate::script::outcome::{Outcome, ScriptFailure};

const TICK_INTERVAL: Duration = Duration::from_millis(50);
const TICKS_PER_TIME_SLICE: usize = 2;
/// How long an interrupted script may take to unwind.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Watchdog {
    /// Incremented before and after each call into the engine, so it is odd while a script runs.
    call_sequence: AtomicU64,
    has_timed_out: AtomicBool,
    /// Ticks since the request started. A coarse clock that avoids `Instant::now()` for each row.
    tick_count: AtomicUsize,
    /// The expression that is running, in a script of several.
    expression_index: AtomicUsize,
}

impl Watchdog {
    pub fn spawn(reply: Arc<Mutex<ReplyBuffer>>) -> io::Result<Arc<Self>> {
        let watchdog = Arc::new(Self::default());
        let shared = watchdog.clone();
        std::thread::Builder::new().spawn(move || shared.monitor_calls(&reply))?;
        Ok(watchdog)
    }

    pub fn start_time_slice(&self) {
        self.tick_count.store(0, Relaxed);
    }

    /// Whether the worker should reply now, even if rows remain.
    pub fn has_time_slice_ended(&self) -> bool {
        self.tick_count.load(Relaxed) >= TICKS_PER_TIME_SLICE
    }

    /// Runs `call` under `SCRIPT_TIMEOUT`.
    pub fn run_with_timeout<T>(&self, call: impl FnOnce() -> T) -> T {
        let sequence = self.call_sequence.load(Relaxed);
        self.set_expression_index(0);
        self.call_sequence.store(sequence + 1, Relaxed);
        let result = call();
        self.call_sequence.store(sequence + 2, Relaxed);
        result
    }

    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.load(Relaxed)
    }

    pub fn get_expression_index(&self) -> usize {
        self.expression_index.load(Relaxed)
    }

    pub fn set_expression_index(&self, index: usize) {
        self.expression_index.store(index, Relaxed);
    }

    /// `location` is text such as ` (line 3)`, or empty.
    pub fn build_timeout_failure(&self, location: &str) -> ScriptFailure {
        ScriptFailure {
            expression_index: self.get_expression_index(),
            message: format!("The script exceeded the time limit of {} s{location}.", SCRIPT_TIMEOUT.as_secs()),
            timed_out: true,
        }
    }

    /// Measures processor time, so that a busy machine fails no record. Scripts cannot block. Exits the process when
    /// the server has exited.
    fn monitor_calls(&self, reply: &Mutex<ReplyBuffer>) {
        let server_process_id = parent_id();
        let mut last_sequence = 0;
        let mut call_started_at = Duration::ZERO;
        while parent_id() == server_process_id {
            std::thread::sleep(TICK_INTERVAL);
            self.tick_count.fetch_add(1, Relaxed);
            // While this lock is held, the script thread cannot add an outcome for the same row.
            let mut reply = reply.lock();
            let sequence = self.call_sequence.load(Relaxed);
            if sequence != last_sequence || sequence.is_multiple_of(2) {
                last_sequence = sequence;
                call_started_at = read_processor_time();
            }
            let elapsed = read_processor_time().saturating_sub(call_started_at);
            if elapsed >= SCRIPT_TIMEOUT + GRACE_PERIOD && self.has_timed_out() {
                reply.push_outcome(&Outcome::from_failure(self.build_timeout_failure("")));
                reply.send(false);
            }
            self.has_timed_out.fetch_or(elapsed >= SCRIPT_TIMEOUT, Relaxed);
        }
        std::process::exit(0);
    }
}

fn read_processor_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).expect("processor time is not negative")
}
