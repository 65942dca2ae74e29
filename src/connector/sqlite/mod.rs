//! SQLite, on blocking threads. A user's file may be replaced at any time, so each transaction opens it again.

mod catalog;
mod connection;
mod connector;
mod constraints;
mod ddl;
mod dialect;
mod errors;
mod functions;
mod pool;
mod statements;
mod table_status;
mod transaction;
mod types;
mod values;

use std::sync::Arc;

pub use connector::SqliteConnector;
pub use dialect::DIALECT;

use super::sql::Registration;

pub(super) const REGISTRATION: Registration = Registration {
    schemes: &["sqlite"],
    url_prefix: "sqlite:",
    dialect: DIALECT,
    open: |endpoint, allowed_paths| Ok(Arc::new(SqliteConnector::new(endpoint, allowed_paths)?)),
};
