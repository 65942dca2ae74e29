//! The errors and limits of text files. Each error names its line and quotes no value.

use std::fmt::Display;

use crate::error::{Error, Result};
use crate::limits::{MAX_FILE_COLUMNS, MAX_RECORD_BYTES};

/// `predicate` completes the sentence "Line 7 ...".
pub fn line_error(line: u64, predicate: impl Display) -> Error {
    Error::invalid_input(format!("Line {line} {predicate}"))
}

pub fn check_record_size(byte_count: usize, line: u64) -> Result<()> {
    if byte_count <= MAX_RECORD_BYTES {
        return Ok(());
    }
    Err(Error::LimitExceeded(format!(
        "The record on line {line} is larger than the limit of {} MiB, or has a quote or bracket that is never closed.",
        MAX_RECORD_BYTES >> 20
    )))
}

pub fn check_column_count(column_count: usize, line: u64) -> Result<()> {
    if column_count <= MAX_FILE_COLUMNS {
        return Ok(());
    }
    Err(Error::LimitExceeded(format!("On line {line} the file exceeds the limit of {MAX_FILE_COLUMNS} columns.")))
}

/// If most lines of a file are malformed, it has another layout than was assumed. Rejecting its rows one by one would
/// hide that.
#[derive(Default)]
pub struct MalformedLineCounter {
    line_count: usize,
    malformed_count: usize,
    first_error: Option<Error>,
}

impl MalformedLineCounter {
    pub fn add_line(&mut self, parse_result: Result<()>) {
        self.line_count += 1;
        if let Err(error) = parse_result {
            self.malformed_count += 1;
            self.first_error.get_or_insert(error);
        }
    }

    /// Fails with the first error if more than two thirds of the lines are malformed.
    pub fn check_ratio(self) -> Result<()> {
        match self.first_error {
            Some(error) if 3 * self.malformed_count > 2 * self.line_count => Err(error),
            _ => Ok(()),
        }
    }
}
