//! Ferryline, a data-integration server. `docs/architecture.md` shows how the modules fit together.

// Async resolvers nest deeply.
#![recursion_limit = "256"]

pub mod app;
pub mod auth;
pub mod catalog;
mod checkpoint;
pub mod cli;
pub mod connector;
pub mod data;
pub mod data_store;
mod definitions;
mod demo;
pub mod error;
pub mod extract;
pub mod format;
mod graphql;
mod http;
pub mod integration_table;
pub mod limits;
pub mod operator;
mod revision;
pub mod run;
pub mod schedule;
pub mod script;
pub mod transfer;
pub mod transform;
mod webhook;
