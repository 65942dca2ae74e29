//! The server as a whole: transports, access control, limits and startup.

mod access;
mod cli;
mod connections;
mod docs;
mod fixtures;
mod jwt;
mod limits;
mod nodes;
mod protocol;
mod schedules;
mod schema;
mod scopes;
mod startup;
mod store_inspection;
mod stores;
mod transports;
mod values;
