//! Integration tables, their records and steps, and code packages.

mod code_package;
mod mutation;
mod query;
mod record;
mod step_test;
mod subscription;
mod table;

pub(super) use mutation::TransformMutation;
pub(super) use query::{TransformQuery, get_integration_table_by_id};
pub(super) use subscription::TransformSubscription;
pub(super) use table::IntegrationTableNode;
