//! File names, which are relative to their store's directory and have `/` between their parts.

use crate::error::{Error, Result};

/// Returns `name` unless it could lead out of the directory.
pub fn validate_name(name: &str) -> Result<&str> {
    if name.split('/').any(|part| matches!(part, "" | "." | "..")) || name.contains(char::is_control) {
        return Err(Error::invalid_input(format!(
            "{name:?} is not the name of a file inside the data store's directory. Use a name such as orders.csv or \
             2026/orders.csv."
        )));
    }
    Ok(name)
}

/// Returns the directory with its final `/`, and the remainder.
pub fn split_directory(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash_index| slash_index + 1))
}

/// Prefixes an error of a format with the file's `name`. A malformed file is no fault of the request, so it is
/// `Failed`.
pub fn add_file_name(error: Error, name: &str) -> Error {
    match error {
        Error::InvalidInput(problems) => Error::failed(format!("{name}: {problems}")),
        Error::LimitExceeded(message) => Error::LimitExceeded(format!("{name}: {message}")),
        other => other,
    }
}
