//! All integration tests, in one binary so that they link once.

#[macro_use]
pub mod support;

mod api;
mod connectors;
mod definitions;
mod delivery;
mod extract;
mod faults;
mod files;
mod guides;
mod http_api;
mod layers;
mod replication;
mod runs;
mod script;
mod server;
mod transfer;
mod transfer_run;
mod transform;
mod web;
mod webhooks;
