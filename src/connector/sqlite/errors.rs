//! Converts the errors of rusqlite, by their result code.

use rusqlite::{ErrorCode, ffi};

use crate::error::{Error, Violation};

pub fn map_driver_error(error: rusqlite::Error) -> Error {
    if let rusqlite::Error::SqlInputError { msg, .. } = &error {
        // The full error quotes the statement, and so the values of its filters.
        return Error::failed(format!("SQLite failed: {msg}."));
    }
    let mapped = match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
            return map_row_error(&error);
        }
        Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => {
            Error::unavailable("Another connection has locked the SQLite file. Try again, or raise lockTimeoutSeconds.")
        }
        Some(ErrorCode::DiskFull) => Error::unavailable(format!("SQLite failed: {error}.")),
        Some(ErrorCode::CannotOpen) => Error::failed("Cannot open the SQLite file. Check its path and permissions."),
        _ => Error::failed(format!("SQLite failed: {error}.")),
    };
    mapped.with_cause(error)
}

fn map_row_error(error: &rusqlite::Error) -> Error {
    let violation = match error.sqlite_error().map(|failure| failure.extended_code) {
        Some(ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_ROWID) => {
            Some(Violation::Unique)
        }
        Some(ffi::SQLITE_CONSTRAINT_FOREIGNKEY) => Some(Violation::ForeignKey { name: None }),
        // A foreign key with a RESTRICT action also reports this code.
        Some(ffi::SQLITE_CONSTRAINT_TRIGGER) => Some(Violation::Trigger),
        _ => None,
    };
    // Only a trigger's message can contain a value. The others name columns and constraints.
    if violation == Some(Violation::Trigger) {
        let message = "SQLite rejected a row: a trigger or a foreign key forbids it.".into();
        return Error::BadRows { message, detail: Some(error.to_string()), violation };
    }
    Error::BadRows { message: format!("SQLite rejected a row: {error}."), detail: None, violation }
}
