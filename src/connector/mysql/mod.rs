//! MySQL and MariaDB.

mod alter;
mod catalog;
mod connector;
mod constraints;
mod create;
mod dialect;
mod driver;
mod errors;
mod inserts;
mod locks;
mod normalize;
mod source_query;
mod statements;
mod table_status;
mod transaction;
mod types;
mod values;

use std::sync::Arc;

pub use connector::MySqlConnector;

use super::sql::Registration;

pub(super) const REGISTRATION: Registration = Registration {
    schemes: &["mysql", "mariadb"],
    url_prefix: "mysql://",
    dialect: dialect::DIALECT,
    open: |endpoint, _| Ok(Arc::new(MySqlConnector::new(endpoint)?)),
};
