//! The main loop of a worker process. `script::process` describes the protocol.

mod expressions;
mod json;
mod numbers;
mod projection;
mod reply;
mod sandbox;
mod special_values;
mod step;
mod values;
mod watchdog;

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

use self::expressions::CompiledExpressions;
use self::reply::ReplyBuffer;
use self::sandbox::{Sandbox, ScriptError};
use self::step::CompiledStep;
use self::watchdog::Watchdog;
use super::outcome::{Outcome, ScriptFailure};
use super::program::Program;
use crate::data::{BatchBuilder, Row};

const THREAD_STACK_BYTES: usize = 16 << 20;
const MAX_CACHED_PROGRAMS: usize = 32;
/// A worker replies when its outcomes exceed this size. The server then sends the remaining rows again.
const REPLY_THRESHOLD_BYTES: usize = 1 << 20;

/// Runs scripts for the server whose socket is standard input, until the server closes it or exits.
pub fn serve_worker() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let reply = Arc::new(Mutex::new(ReplyBuffer::new(socket.try_clone()?)));
    let watchdog = Watchdog::spawn(reply.clone())?;
    let script_thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(move || {
        sandbox::run_in_sandbox(watchdog.clone(), |sandbox| {
            Worker { sandbox, watchdog: &watchdog, reply: &reply }.serve_requests(&socket)
        })
    })?;
    script_thread.join().map_err(|_| io::Error::other("the script thread panicked"))?
}

struct Worker<'a, 'js> {
    sandbox: &'a Sandbox<'js>,
    watchdog: &'a Watchdog,
    reply: &'a Mutex<ReplyBuffer>,
}

struct CachedProgram<'js> {
    json: Vec<u8>,
    /// A compile error is the outcome of every row.
    compiled: Result<CompiledProgram<'js>, ScriptFailure>,
}

impl<'js> Worker<'_, 'js> {
    fn serve_requests(&self, mut socket: &UnixStream) -> io::Result<()> {
        // Reports that the worker is ready.
        socket.write_all(&[1])?;
        let mut requests = BufReader::new(socket);
        let mut program_json = Vec::new();
        let mut rows = Vec::new();
        let mut result_buffer = BatchBuilder::default();
        // The most recently used program comes first.
        let mut cache: VecDeque<CachedProgram<'js>> = VecDeque::new();
        while read_frame(&mut requests, &mut program_json).and_then(|()| read_frame(&mut requests, &mut rows)).is_ok() {
            self.sandbox.begin_program(&program_json);
            let cache_index = cache.iter().position(|cached| cached.json == program_json);
            let mut program = match cache_index.and_then(|index| cache.remove(index)) {
                Some(cached) => cached,
                None => self.compile_program(&program_json)?,
            };
            self.process_rows(&mut program.compiled, &rows, &mut result_buffer);
            self.reply.lock().send(!self.sandbox.is_poisoned());
            cache.truncate(MAX_CACHED_PROGRAMS - 1);
            cache.push_front(program);
        }
        Ok(())
    }

    fn compile_program(&self, json: &[u8]) -> io::Result<CachedProgram<'js>> {
        let program = serde_json::from_slice(json)?;
        let compiled =
            self.watchdog.run_with_timeout(|| self.sandbox.finish_call(CompiledProgram::new(self.sandbox, program)));
        Ok(CachedProgram { json: json.to_vec(), compiled })
    }

    /// Adds the outcomes of a non-empty prefix of `rows` to the reply.
    fn process_rows(
        &self,
        program: &mut Result<CompiledProgram<'js>, ScriptFailure>,
        mut rows: &[u8],
        result_buffer: &mut BatchBuilder,
    ) {
        let Self { sandbox, watchdog, reply } = *self;
        watchdog.start_time_slice();
        while let Some(row) = Row::parse_next(&mut rows) {
            let (result, log) = loop {
                result_buffer.clear();
                let result = match program {
                    Ok(program) => {
                        watchdog.run_with_timeout(|| sandbox.finish_call(program.run(sandbox, row, result_buffer)))
                    }
                    Err(failure) => Err(failure.clone()),
                };
                let log = sandbox.take_log();
                match program {
                    // The loop then runs the row again.
                    Ok(CompiledProgram::Step(step)) if sandbox.take_needs_full_payload() => step.disable_projection(),
                    _ => break (result, log),
                }
            };
            let outcome = Outcome { result: result.map(|()| result_buffer.end_row()), log: log.as_deref() };
            let reply_bytes = reply.lock().push_outcome(&outcome);
            if sandbox.is_poisoned() || reply_bytes > REPLY_THRESHOLD_BYTES || watchdog.has_time_slice_ended() {
                break;
            }
        }
    }
}

/// Reads a length, and then that many bytes into `frame`.
fn read_frame(requests: &mut impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    requests.read_exact(&mut length)?;
    frame.resize(u32::from_be_bytes(length) as usize, 0);
    requests.read_exact(frame)
}

enum CompiledProgram<'js> {
    Step(Box<CompiledStep<'js>>),
    Expressions(CompiledExpressions<'js>),
    Scatter(CompiledExpressions<'js>),
    SyntaxCheck,
}

impl<'js> CompiledProgram<'js> {
    fn new(sandbox: &Sandbox<'js>, program: Program) -> Result<Self, ScriptError> {
        match program {
            Program::Step(step) => Ok(Self::Step(Box::new(CompiledStep::new(sandbox, step)?))),
            Program::Expressions { inputs, expressions } => {
                CompiledExpressions::new(sandbox, inputs, &expressions).map(Self::Expressions)
            }
            Program::Scatter { inputs, expression } => {
                CompiledExpressions::new(sandbox, inputs, &[expression]).map(Self::Scatter)
            }
            Program::CheckStep(code) => sandbox.compile_step(&code).map(|_| Self::SyntaxCheck),
            Program::CheckExpression(code) => sandbox.compile_expression(&[], &code).map(|_| Self::SyntaxCheck),
        }
    }

    /// Pushes the cells of the result row to `output`.
    fn run(&mut self, sandbox: &Sandbox<'js>, row: Row<'_>, output: &mut BatchBuilder) -> Result<(), ScriptError> {
        match self {
            Self::Step(step) => step.run(sandbox, row, output),
            Self::Expressions(expressions) => expressions.evaluate_all(sandbox, row, output),
            Self::Scatter(expression) => expression.evaluate_scatter(sandbox, row, output),
            Self::SyntaxCheck => Ok(()),
        }
    }
}
