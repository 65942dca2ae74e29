//! What a SQL database provides besides `Connector`.

use std::sync::Arc;

use async_trait::async_trait;

use super::Dialect;
use crate::connector::{AllowedPaths, Connector, Endpoint, Writer};
use crate::error::Result;

type OpenConnector = fn(&Endpoint, &AllowedPaths) -> Result<Arc<dyn Connector>>;

/// An entry of `connector::DATABASES`.
pub(in crate::connector) struct Registration {
    /// The URL schemes that select this database.
    pub schemes: &'static [&'static str],
    /// How its URLs usually start, for error messages.
    pub url_prefix: &'static str,
    pub dialect: &'static dyn Dialect,
    pub open: OpenConnector,
}

/// A database that can store integration tables, which need their own DDL and locks.
#[async_trait]
pub trait Database: Connector {
    fn dialect(&self) -> &'static dyn Dialect;

    /// Like `begin_write`, for a transaction that can also execute SQL.
    async fn begin_session(&self) -> Result<Box<dyn Session>>;
}

#[async_trait]
pub trait Session: Writer {
    /// Executes statements inside the transaction, and discards their rows.
    async fn execute(&mut self, sql: &str) -> Result<()>;
}
