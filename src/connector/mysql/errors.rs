//! Converts the errors of mysql_async, by their error code and SQLSTATE.

use mysql_async::{DriverError, IoError, ServerError};

use crate::connector::sql;
use crate::error::{Error, Violation};

const DATABASE_ACCESS_DENIED: u16 = 1044;
const DUPLICATE_ENTRY: u16 = 1062;
const PARSE_ERROR: u16 = 1064;
pub const ROW_TOO_LARGE: u16 = 1118;
pub const NO_SUCH_TABLE: u16 = 1146;
pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
const ROW_IS_REFERENCED: u16 = 1451;
const NO_REFERENCED_ROW: u16 = 1452;
const DUPLICATE_ENTRY_WITH_KEY_NAME: u16 = 1586;
const SIGNAL_EXCEPTION: u16 = 1644;
const READ_ONLY_TRANSACTION: u16 = 1792;
/// Access denied to a database, a user, a table, a column, an operation or a routine, or without a password.
const ACCESS_DENIED_CODES: [u16; 7] = [DATABASE_ACCESS_DENIED, 1045, 1142, 1143, 1227, 1370, 1698];

pub fn has_code(error: &mysql_async::Error, code: u16) -> bool {
    matches!(error, mysql_async::Error::Server(server_error) if server_error.code == code)
}

pub fn map_connect_error(error: mysql_async::Error) -> Error {
    map_non_row_error("Cannot connect to MySQL", error)
}

/// For a select, where an attempt to write is the fault of the query and not of a failover.
pub fn map_select_error(error: mysql_async::Error) -> Error {
    if has_code(&error, READ_ONLY_TRANSACTION) {
        return Error::failed("The source's query or view must not write: the transaction is read-only.");
    }
    sql::map_read_error(map_driver_error(error))
}

pub fn map_driver_error(error: mysql_async::Error) -> Error {
    if let mysql_async::Error::Server(server_error) = &error
        && let Some(reason) = describe_row_error(server_error)
    {
        let constraint =
            find_constraint_name(server_error).map_or(String::new(), |name| format!(" (constraint \"{name}\")"));
        return Error::BadRows {
            message: format!("MySQL rejected a row: {reason}{constraint}."),
            detail: (server_error.message != reason).then(|| server_error.message.clone()),
            violation: classify_violation(server_error),
        };
    }
    let is_database_denied = has_code(&error, DATABASE_ACCESS_DENIED);
    let mapped = map_non_row_error("MySQL failed", error);
    if is_database_denied {
        let advice = " Updates and deletes need the privilege CREATE TEMPORARY TABLES on that database.";
        return mapped.map_message(|message| message + advice);
    }
    mapped
}

fn map_non_row_error(context: &str, error: mysql_async::Error) -> Error {
    let mut message = format!("{context}: {}.", format_cause(&error));
    if has_code(&error, LOCK_WAIT_TIMEOUT) {
        message += " Try again, or raise lockTimeoutSeconds.";
    }
    let mapped = if is_outage(&error) {
        Error::unavailable(message)
    } else if ACCESS_DENIED_CODES.iter().any(|code| has_code(&error, *code)) {
        Error::denied(message)
    } else {
        Error::failed(message)
    };
    mapped.with_cause(error)
}

fn format_cause(error: &mysql_async::Error) -> String {
    match error {
        // The server's message quotes the statement, and so its values.
        _ if has_code(error, PARSE_ERROR) => format!("the server cannot parse a statement (error {PARSE_ERROR})"),
        mysql_async::Error::Server(server_error) => server_error.message.trim_end_matches('.').into(),
        mysql_async::Error::Io(io_error) => io_error.to_string(),
        mysql_async::Error::Driver(DriverError::CleartextPluginDisabled) => {
            "the server asked for a clear-text password, which was not sent. Use another authentication plugin".into()
        }
        other => other.to_string(),
    }
}

fn is_outage(error: &mysql_async::Error) -> bool {
    match error {
        mysql_async::Error::Server(server_error) => match server_error.code {
            // Too many connections, for the server or the user; offline mode; a Galera node that is not ready.
            1040 | 1135 | 1203 | 1226 | 3032 | 1047 => true,
            // Shutdown; a connection that was lost, killed or idle for too long; an interrupted statement.
            1053 | 1152 | 1158..=1161 | 1927 | 4031 | 1317 | 1969 | 3024 => true,
            // A lock timeout or a deadlock, also of an XA transaction or a named lock; a conflict with a snapshot.
            LOCK_WAIT_TIMEOUT | 1213 | 1613 | 1614 | 3058 | 3101 | 1020 | 1412 => true,
            // A full disk.
            1021 | 1114 => true,
            // Read-only after a failover.
            READ_ONLY_TRANSACTION | 1836 => true,
            // One code covers every server option that forbids a statement, and only the message names the option.
            1290 => server_error.message.contains("read-only"),
            _ => false,
        },
        mysql_async::Error::Io(IoError::Io(io_error)) => sql::is_network_failure(io_error),
        mysql_async::Error::Driver(driver_error) => {
            matches!(driver_error, DriverError::ConnectionClosed | DriverError::PacketOutOfOrder)
        }
        _ => false,
    }
}

/// The protocol has no field for the name, so it is parsed from the message.
fn find_constraint_name(error: &ServerError) -> Option<&str> {
    match error.code {
        // The name comes last, after the duplicate value.
        DUPLICATE_ENTRY | DUPLICATE_ENTRY_WITH_KEY_NAME => {
            error.message.rsplit_once(" for key '")?.1.strip_suffix('\'')
        }
        ROW_IS_REFERENCED | NO_REFERENCED_ROW => error.message.split_once("CONSTRAINT `")?.1.split('`').next(),
        _ => None,
    }
}

fn is_user_signal(error: &ServerError) -> bool {
    error.code == SIGNAL_EXCEPTION || error.state.starts_with("45")
}

fn classify_violation(error: &ServerError) -> Option<Violation> {
    match error.code {
        DUPLICATE_ENTRY | DUPLICATE_ENTRY_WITH_KEY_NAME => Some(Violation::Unique),
        ROW_IS_REFERENCED | NO_REFERENCED_ROW => {
            Some(Violation::ForeignKey { name: find_constraint_name(error).map(str::to_owned) })
        }
        _ if is_user_signal(error) => Some(Violation::Trigger),
        _ => None,
    }
}

/// Returns a reason that quotes no value. None unless a row caused the error.
fn describe_row_error(error: &ServerError) -> Option<&str> {
    Some(match error.code {
        DUPLICATE_ENTRY | DUPLICATE_ENTRY_WITH_KEY_NAME => {
            "its key, or another unique value, already exists under the column's collation"
        }
        ROW_IS_REFERENCED | NO_REFERENCED_ROW => "the row violates a foreign key",
        // These messages name a column or a constraint, and no value.
        1048 | 1264 | 1265 | 1364 | 1369 | 1406 | 3819 | 4025 => &error.message,
        ROW_TOO_LARGE => "its values are too large for one row",
        _ if is_user_signal(error) => "a trigger or procedure raised an error",
        // An incorrect value, or one for which no partition exists.
        1366 | 1526 => "a value is not valid for its column",
        _ if error.state.starts_with("22") => "a value is not valid for its column",
        _ if error.state.starts_with("23") => "the row violates a constraint",
        _ => return None,
    })
}
