//! Data stores behind one contract ([`Connector`], [`Reader`], [`Writer`]), and the systems that extracts deliver to.
//!
//! To add a SQL database, create a directory like `sqlite/` that implements the contract and `sql::Dialect`, add it
//! to `DATABASES` below, and give it a variant of `data::DatabaseKind`.

mod alteration;
mod capabilities;
mod connection_limits;
mod constraints;
mod contract;
pub mod d365;
mod data_directory;
mod endpoint;
pub mod files;
pub mod http_api;
pub mod http_client;
mod http_errors;
pub mod kafka;
mod limiter;
pub mod mysql;
mod paths;
pub mod postgres;
mod registry;
mod select;
pub(crate) mod sql;
pub mod sqlite;
mod table;
mod table_status;
mod tls;
mod waits;

pub use alteration::{ColumnChange, TableAlteration, is_widening};
pub use capabilities::{Capabilities, ColumnCapabilities, WriteLockScope};
use connection_limits::ConnectionLimits;
pub use constraints::{Constraints, ForeignKey, References, ReferentialAction, UniqueKey};
pub(crate) use contract::reserve_connections;
pub use contract::{Connector, PrecheckFailure, Reader, WriteTarget, Writer};
pub use endpoint::Endpoint;
pub use limiter::ConnectionLimiter;
use limiter::Purpose;
pub use paths::AllowedPaths;
pub(crate) use registry::{choose_link_collation, get_column_capabilities, list_database_url_prefixes, open_database};
pub use select::{CollatedLink, CollatedParent, OrderBy, ParentKeys, Select, Watermark};
pub use table::{FileVersion, Inheritance, NewTable, Table, TableKind, TableListing, TableName};
pub use table_status::{SourceStatus, TableVersion};
use tls::{SslMode, TlsSettings};
pub use waits::WaitRegistry;

/// The SQL databases that a data store can use.
const DATABASES: &[sql::Registration] = &[postgres::REGISTRATION, mysql::REGISTRATION, sqlite::REGISTRATION];
