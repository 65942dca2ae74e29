//! Maps the errors of the `parquet` crate.

use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::errors::ParquetError;

use crate::error::{Error, Result};

pub fn corrupt_file_error(reason: impl Display) -> Error {
    Error::invalid_input(format!("The file cannot be read as Parquet ({reason})."))
}

pub fn unsupported_type_error(column: &str, type_name: impl Display) -> Error {
    Error::invalid_input(format!(
        "The column \"{column}\" has the type {type_name}, which cannot be read. Write the file with it cast to text."
    ))
}

/// The decoder panics on some corrupt files.
pub fn catch_decoder_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(corrupt_file_error("its data is corrupt")))
}

/// Distinguishes an error of the storage, such as an outage, from a corrupt file.
pub fn map_read_error(error: ParquetError) -> Error {
    if let ParquetError::External(cause) = &error
        && let Some(inner) = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref)
        && let Some(storage_error) = inner.downcast_ref::<Error>()
    {
        return storage_error.clone();
    }
    corrupt_file_error(&error)
}

/// Values are checked before they reach the writer, so any error but one of the output is internal.
pub fn map_write_error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => match cause.downcast::<io::Error>() {
            Ok(io_error) => (*io_error).into(),
            Err(other) => Error::internal(other),
        },
        other => Error::internal(other),
    }
}
