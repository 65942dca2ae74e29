//! The JavaScript sandbox, for transform steps and transfer expressions.
//!
//! Scripts run in worker processes of this binary, because QuickJS cannot interrupt a long built-in function and only
//! killing the process ends it. The server side is `pool` and `process`; `worker` is the code of the child process. A
//! worker receives one request for each batch of undecoded rows, and replies with an [`Outcome`] for each row.
//!
//! `tokens`, `field_access` and `missing_fields` analyse code without running it.

mod field_access;
mod missing_fields;
mod outcome;
mod pool;
mod process;
mod program;
pub(crate) mod record_layout;
mod tokens;
mod worker;

pub use field_access::find_accessed_fields;
pub use missing_fields::find_missing_fields;
pub use outcome::{LogEntry, LogEntryKind, Outcome, Outcomes, ScriptFailure, get_scatter_items};
pub use pool::{Script, WorkerPool};
pub use program::ScriptInput;
pub(crate) use program::StepProgram;
pub use worker::serve_worker;
