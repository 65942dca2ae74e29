//! Timeouts of the catalog, and the errors that mean that it is unavailable.

use std::fmt::Display;
use std::time::Duration;

use diesel::QueryResult;
use diesel::result::{DatabaseErrorKind, Error as DieselError};

use crate::error::Error;
use crate::limits::{CATALOG_BULK_TIMEOUT, CATALOG_TIMEOUT};

/// Shorter than `CATALOG_TIMEOUT`, so that PostgreSQL cancels a blocked statement before the client abandons it.
const LOCK_TIMEOUT: Duration = CATALOG_TIMEOUT.saturating_sub(Duration::from_secs(5));
/// SQLSTATE prefixes: connection exception, transaction rollback, insufficient resources, operator intervention
/// (shutdown and statement timeout), system error, lock timeout, read-only transaction and session timeouts.
const OUTAGE_SQLSTATES: [&str; 9] = ["08", "40", "53", "57", "58", "55P03", "25006", "25P03", "25P04"];

/// Returns the SQL that overrides the defaults of the PostgreSQL server, database and role in a catalog session.
pub fn build_session_setup() -> String {
    let (statement_timeout, lock_timeout) = (CATALOG_BULK_TIMEOUT.as_millis(), LOCK_TIMEOUT.as_millis());
    // `idle_in_transaction_session_timeout`: a node that freezes in a transaction must not block the takeover of its
    // runs. The last two settings exist only since PostgreSQL 14 and 17.
    format!(
        "SET statement_timeout = {statement_timeout}; SET lock_timeout = {lock_timeout}; \
         SET default_transaction_isolation = 'read committed'; SET idle_in_transaction_session_timeout = '10s'; \
         SELECT set_config(name, '0', false) FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) name \
         WHERE current_setting(name, true) IS NOT NULL"
    )
}

/// Awaits a statement on PostgreSQL for at most `CATALOG_TIMEOUT`.
pub async fn with_timeout<T>(statement: impl Future<Output = QueryResult<T>>) -> QueryResult<T> {
    with_custom_timeout(CATALOG_TIMEOUT, statement).await
}

pub(super) async fn with_custom_timeout<T>(
    timeout: Duration,
    statement: impl Future<Output = QueryResult<T>>,
) -> QueryResult<T> {
    tokio::time::timeout(timeout, statement).await.unwrap_or_else(|_| {
        let message = String::from("the statement timed out");
        Err(DieselError::DatabaseError(DatabaseErrorKind::ClosedConnection, Box::new(message)))
    })
}

/// Logs `cause` and does not return it: it may name hosts and roles, and the caller may not be authenticated yet.
pub(super) fn report_outage(cause: impl Display) -> Error {
    tracing::warn!(%cause, "the catalog is unavailable");
    Error::catalog_unavailable()
}

impl From<DieselError> for Error {
    fn from(error: DieselError) -> Self {
        let DieselError::DatabaseError(kind, info) = &error else { return Self::internal(error) };
        // Diesel exposes no result code of SQLite, only the fixed text that `sqlite3_errmsg` returns for it.
        if info.message().contains("disk is full") {
            return std::io::Error::from(std::io::ErrorKind::StorageFull).into();
        }
        let sqlstate = info.sqlstate().map(|sqlstate| sqlstate.to_string());
        let is_outage = matches!(kind, DatabaseErrorKind::ClosedConnection | DatabaseErrorKind::UnableToSendCommand)
            || sqlstate.is_some_and(|sqlstate| OUTAGE_SQLSTATES.iter().any(|prefix| sqlstate.starts_with(prefix)))
            || info.message() == "database is locked";
        if is_outage { report_outage(error) } else { Self::internal(error) }
    }
}
