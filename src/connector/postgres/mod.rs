//! PostgreSQL. Except for small reads and writes, rows are transferred by COPY, undecoded where their types allow it.

mod bulk_load;
mod catalog;
mod columns;
mod connection_driver;
mod connector;
mod constraints;
mod copy;
mod ddl;
mod dialect;
mod driver;
mod errors;
mod foreign_tables;
mod inserts;
mod isolation;
mod locks;
mod money;
mod negotiation;
mod normalize;
mod parallel_scan;
mod parameters;
mod precheck;
mod query;
mod relation;
mod settings;
mod short_read;
mod statements;
mod table_status;
mod transaction;
mod types;

use std::sync::Arc;

pub use connector::PostgresConnector;
pub use dialect::DIALECT;
pub use settings::Settings;

use super::sql::Registration;

pub(super) const REGISTRATION: Registration = Registration {
    schemes: &["postgres", "postgresql"],
    url_prefix: "postgres://",
    dialect: DIALECT,
    open: |endpoint, _| Ok(Arc::new(PostgresConnector::new(endpoint)?)),
};
