//! Finds a registered database by the scheme of a URL, or by the `DatabaseKind` of a column.

use std::sync::Arc;

use super::sql::{Dialect, Registration};
use super::{AllowedPaths, CollatedLink, ColumnCapabilities, Connector, DATABASES, Endpoint};
use crate::data::{Column, DatabaseKind};
use crate::error::Result;

/// Creates a connector, which does not connect yet. None if no database has the scheme of `endpoint.url`.
pub fn open_database(endpoint: &Endpoint, allowed_paths: &AllowedPaths) -> Option<Result<Arc<dyn Connector>>> {
    let (scheme, _) = endpoint.url.split_once(':')?;
    let database = DATABASES.iter().find(|database| database.schemes.contains(&scheme))?;
    Some((database.open)(endpoint, allowed_paths))
}

/// One prefix for each database, such as `postgres://`, for error messages.
pub fn list_database_url_prefixes() -> Vec<&'static str> {
    DATABASES.iter().map(|database| database.url_prefix).collect()
}

pub fn get_column_capabilities(column: &Column) -> &'static ColumnCapabilities {
    match column.dialect {
        Some(kind) => get_dialect(kind).column_capabilities(),
        None => &ColumnCapabilities::UNKNOWN,
    }
}

/// The collation by which the database compares the two columns of `link`. None if it compares their bytes.
pub fn choose_link_collation(link: &CollatedLink) -> Option<&str> {
    match link.child.dialect {
        Some(kind) => get_dialect(kind).choose_link_collation(link),
        None => link.parent_collation.as_deref(),
    }
}

fn get_dialect(kind: DatabaseKind) -> &'static dyn Dialect {
    let has_kind = |database: &&Registration| database.dialect.kind() == kind;
    DATABASES.iter().find(has_kind).expect("DATABASES has an entry for each DatabaseKind").dialect
}
