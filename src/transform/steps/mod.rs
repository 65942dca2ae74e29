//! Compiles the steps of a table into a pipeline, and runs that on batches of records. Inserts, updates, tests and
//! reruns all use it.

mod compiler;
mod format;
mod mapping;
mod output;
mod path;
mod pipeline;
mod start_state;

pub(super) use compiler::PipelineCompiler;
pub(super) use pipeline::{Pipeline, Workload};
