//! Starts and executes the runs of extracts. `job` has the steps of a run, and `pipeline` the stages of its rows.

mod job;
mod pipeline;
mod restore_check;
mod run_policy;
mod service;
mod spec;
mod state;

pub use job::ExtractJob;
pub use service::{ExtractRunRequest, ExtractRunService};
