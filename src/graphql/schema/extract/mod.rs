//! Extract configurations, the named resources that they refer to, and their runs.

mod configuration;
mod node;
mod resources;
mod run;

pub(super) use configuration::{ConfigurationMutation, ConfigurationQuery, get_configuration};
pub(super) use node::ConfigurationNode;
pub(super) use resources::{ResourceMutation, ResourceQuery};
pub(super) use run::ExtractRunMutation;
