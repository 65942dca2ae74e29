//! Transfers.

mod comment;
mod fields;
mod group;
mod list;
mod mutation;
mod node;
mod owned_node;
mod query;
mod selection_plan;

pub(super) use comment::{CommentNode, get_readable_comment};
pub(super) use group::{TransferGroupMutation, TransferGroupQuery};
pub(super) use mutation::TransferMutation;
pub(super) use owned_node::{OwnedTransferNode, find_readable_transfer};
pub(super) use query::{TransferQuery, reserve_export_memory};
pub(in crate::graphql) use selection_plan::SelectionPlans;
