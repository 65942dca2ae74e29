//! Converts the errors of tokio-postgres, by their SQLSTATE.

use std::error::Error as _;

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::connector::sql;
use crate::data::Column;
use crate::error::{Error, Violation};

const INVALID_VALUE: &str = "a value is not valid for its type";
/// `DbError::routine` for PL/pgSQL's `RAISE`, which can set any SQLSTATE.
const RAISE_ROUTINE: &str = "exec_stmt_raise";

pub fn map_connect_error(error: tokio_postgres::Error) -> Error {
    map_non_row_error("Cannot connect to PostgreSQL", error)
}

pub fn map_driver_error(error: tokio_postgres::Error) -> Error {
    map_statement_error(error, &[])
}

/// For a statement whose parameters are rows of `parameter_columns`.
pub fn map_statement_error(error: tokio_postgres::Error, parameter_columns: &[Column]) -> Error {
    if let Some(db_error) = error.as_db_error()
        && let Some(reason) = describe_row_error(db_error)
    {
        let field = db_error
            .column()
            .or_else(|| find_copy_column(db_error))
            .or_else(|| find_parameter_column(db_error, parameter_columns));
        let detail = format!("{}. {}", db_error.message(), db_error.detail().unwrap_or_default());
        return Error::BadRows {
            message: format_rejection(reason, db_error.constraint(), field),
            detail: Some(detail.trim_end().into()),
            violation: classify_violation(db_error),
        };
    }
    map_non_row_error("PostgreSQL failed", error)
}

/// For a select in a read-only transaction, where an attempt to write is the fault of the query and not of a failover.
pub fn map_select_error(error: Error) -> Error {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<tokio_postgres::Error>());
    match cause.and_then(tokio_postgres::Error::as_db_error) {
        Some(db_error) if *db_error.code() == SqlState::READ_ONLY_SQL_TRANSACTION => {
            Error::failed(format!("The source's query or view must not write: {}.", db_error.message()))
        }
        _ => sql::map_read_error(error),
    }
}

fn map_non_row_error(context: &str, error: tokio_postgres::Error) -> Error {
    let mut message = format!("{context}: {}.", format_cause(&error));
    let state = error.code().map(SqlState::code);
    if state == Some(SqlState::LOCK_NOT_AVAILABLE.code()) {
        message += " Try again, or raise lockTimeoutSeconds.";
    }
    // Only the hint distinguishes a full lock table from other lack of memory.
    if let Some(hint) = error.as_db_error().and_then(DbError::hint)
        && state == Some(SqlState::OUT_OF_MEMORY.code())
    {
        message += &format!(" {hint}");
    }
    let lacks_privilege = state == Some(SqlState::INSUFFICIENT_PRIVILEGE.code());
    // Only the message has the type of the object.
    if lacks_privilege && message.contains("denied for table") {
        message += " If the user is granted only some columns, use a view of those: allFields, expressions, child \
            transfers and move read every column.";
    }
    let mapped = if is_outage(&error) {
        Error::unavailable(message)
    } else if lacks_privilege || state.is_some_and(|state| state.starts_with("28")) {
        Error::denied(message)
    } else {
        Error::failed(message)
    };
    mapped.with_cause(error)
}

fn is_outage(error: &tokio_postgres::Error) -> bool {
    let Some(db_error) = error.as_db_error() else {
        let io_error = error.source().and_then(|source| source.downcast_ref());
        return error.is_closed() || io_error.is_some_and(sql::is_network_failure);
    };
    match db_error.code().code() {
        // PgBouncer uses this code for all its errors, so only the message identifies a wrong password.
        "08P01" => db_error.parsed_severity() != Some(Severity::Error) && !db_error.message().contains("auth"),
        // The database does not accept connections, as during a restore.
        "55000" => db_error.parsed_severity() == Some(Severity::Fatal),
        // Read-only after a failover; idle or transaction timeout; serialization failure; deadlock; lock timeout.
        "25006" | "25P03" | "25P04" | "40001" | "40P01" | "55P03" => true,
        // Out of disk, memory or connections; cancelled; shutting down or starting; idle session timeout.
        "53000" | "53100" | "53200" | "53300" | "57014" | "57P01" | "57P02" | "57P03" | "57P05" => true,
        state => state.starts_with("08"),
    }
}

fn format_cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(db_error), _) => db_error.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

/// The message for a rejected row. It names `constraint`, or else `field`.
pub fn format_rejection(reason: &str, constraint: Option<&str>, field: Option<&str>) -> String {
    let subject = match (constraint, field) {
        (Some(constraint), _) => format!(" (constraint \"{constraint}\")"),
        (None, Some(field)) => format!(" (field \"{field}\")"),
        (None, None) => String::new(),
    };
    format!("PostgreSQL rejected a row: {reason}{subject}.")
}

/// Returns a reason that quotes no value. None unless a row caused the error.
fn describe_row_error(db_error: &DbError) -> Option<&'static str> {
    let state = db_error.code().code();
    match db_error.routine() {
        Some(RAISE_ROUTINE) => Some("a trigger or procedure raised an error"),
        Some("ExecWithCheckOptions") if state == "42501" => Some("a row-level security policy forbids it"),
        // Some input functions report a syntax error, which is a row's only inside COPY.
        _ if state.starts_with("42") => find_copy_column(db_error).map(|_| INVALID_VALUE),
        _ => describe_sqlstate(state),
    }
}

/// None unless `state` is that of a row error.
pub fn describe_sqlstate(state: &str) -> Option<&'static str> {
    Some(match state {
        "23502" => "a required value is null",
        "23503" | "23001" => "the row violates a foreign key",
        "23505" => "its key, or another unique value, already exists",
        "22001" => "a value is too long",
        "22003" | "22008" => "a value is out of range",
        "22021" | "22P05" => "text contains a NUL or another character that the database cannot store",
        "54000" => "a value is too large for its row or its index",
        // Malformed COPY data is not caused by a row's values.
        "22P04" => return None,
        _ if state.starts_with("23") || state.starts_with("44") => "the row violates a constraint",
        _ if state.starts_with("22") => INVALID_VALUE,
        _ => return None,
    })
}

fn classify_violation(db_error: &DbError) -> Option<Violation> {
    match *db_error.code() {
        _ if db_error.routine() == Some(RAISE_ROUTINE) => Some(Violation::Trigger),
        SqlState::UNIQUE_VIOLATION | SqlState::EXCLUSION_VIOLATION => Some(Violation::Unique),
        SqlState::FOREIGN_KEY_VIOLATION | SqlState::RESTRICT_VIOLATION => {
            Some(Violation::ForeignKey { name: db_error.constraint().map(str::to_owned) })
        }
        _ => None,
    }
}

/// Parses a context such as `COPY orders, line 3, column total: "abc"`.
fn find_copy_column(db_error: &DbError) -> Option<&str> {
    let context = db_error.where_()?.lines().find(|line| line.starts_with("COPY "))?;
    Some(context.split(": ").next()?.split_once(", column ")?.1)
}

/// Parses a context such as `unnamed portal parameter $3 = '...'`.
fn find_parameter_column<'a>(db_error: &DbError, columns: &'a [Column]) -> Option<&'a str> {
    let context = db_error.where_()?.lines().find_map(|line| line.strip_prefix("unnamed portal parameter $"))?;
    let parameter_number: usize = context.split(' ').next()?.parse().ok()?;
    Some(&columns.iter().cycle().nth(parameter_number.checked_sub(1)?)?.name)
}
