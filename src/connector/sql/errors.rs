//! Errors that all SQL databases report in the same words.

use std::fmt::Display;
use std::io::ErrorKind;
use std::time::Duration;

use crate::connector::TableName;
use crate::data::{Column, ConversionError, Value};
use crate::error::{Error, Violation};

const MAX_QUOTED_VALUE_CHARS: usize = 200;

/// For a `value` that the database would change or reject.
pub fn describe_bad_value(column: &Column, value: &Value<'_>, error: &ConversionError) -> Error {
    let excerpt: String = value.to_string().chars().take(MAX_QUOTED_VALUE_CHARS).collect();
    let detail = (!value.is_null()).then(|| format!("The value is {excerpt:?}."));
    Error::BadRows { message: error.format_for_field(&column.name), detail, violation: None }
}

pub fn describe_skipped_insert() -> Error {
    Error::BadRows {
        message: "A trigger skipped the insert, so the row has no generated key.".into(),
        detail: None,
        violation: Some(Violation::Trigger),
    }
}

pub fn describe_lock_timeout(table: impl Display, timeout: Duration) -> Error {
    Error::unavailable(format!(
        "Another transaction held a lock on the table \"{table}\" for more than {} s. Try again, or raise \
         lockTimeoutSeconds.",
        timeout.as_secs_f64()
    ))
}

pub fn describe_missing_schema(table: &TableName) -> Error {
    let schema = table.schema.as_ref().map_or("The default schema".into(), |name| format!("The schema \"{name}\""));
    Error::failed(format!("{schema} does not exist, so the table \"{table}\" cannot be created. Create the schema."))
}

/// A read cannot skip single rows, so a row error fails it as a whole.
pub fn map_read_error(error: Error) -> Error {
    match error {
        Error::BadRows { message, .. } => Error::failed(message),
        other => other,
    }
}

/// Whether a connection was refused, lost or timed out, as opposed to a rejected certificate or message.
pub fn is_network_failure(error: &std::io::Error) -> bool {
    !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput)
}
