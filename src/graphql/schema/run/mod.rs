//! Runs of all kinds.

mod extract_fields;
mod link_fields;
mod loaders;
mod node;
mod operations;
mod subject_runs;
mod transfer_fields;

pub(super) use node::RunNode;
pub(super) use operations::{RunMutation, RunQuery, RunSubscription, get_readable_run};
pub(super) use subject_runs::{find_last_run, list_subject_runs};
