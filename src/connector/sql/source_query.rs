//! A user's `SELECT` in place of a table.
//!
//! Each connector prepares the query twice, without running it: alone, which proves that it is one complete statement
//! and so cannot close the parentheses around it, and as a subquery, which proves that it is a `SELECT`. It runs only
//! as a subquery, in a read-only transaction.

use std::collections::HashSet;

use crate::connector::{Table, TableName, TableVersion};
use crate::data::{Column, fold_case};
use crate::error::{Error, Result};

/// Removes a final semicolon, and fails if nothing remains.
pub fn trim_query(query: &str) -> Result<&str> {
    let query = query.trim_start().trim_end_matches(|character: char| character == ';' || character.is_whitespace());
    if query.is_empty() { Err(Error::invalid_input("The query is empty.")) } else { Ok(query) }
}

pub fn build_wrapped_query(query: &str) -> String {
    format!("SELECT * FROM ({query}\n) AS t")
}

/// Reports a query that the database rejects as invalid input. An outage stays an outage.
pub fn map_query_error(error: Error) -> Error {
    match error {
        Error::Failed(_) | Error::BadRows { .. } => {
            Error::invalid_input(format!("The query must be one valid SELECT statement. {error}"))
        }
        other => other,
    }
}

pub fn check_distinct_names(column_names: &[String]) -> Result<()> {
    let mut folded_names = HashSet::new();
    match column_names.iter().find(|name| !folded_names.insert(fold_case(name))) {
        Some(name) => Err(Error::invalid_input(format!(
            "The query returns more than one column named \"{name}\". Give each a distinct name with AS."
        ))),
        None => Ok(()),
    }
}

pub fn build_query_table(name: &str, query: &str, parameter_count: usize, columns: Vec<Column>) -> Result<Table> {
    if parameter_count > 0 {
        return Err(Error::invalid_input("The query must have no parameters. Use sourceFilters instead."));
    }
    Ok(Table { query: Some(query.into()), ..Table::new(TableName::unqualified(name), columns, Vec::new()) })
}

/// A query has no storage of its own, so its version is not exact.
pub fn get_query_version(query: &str) -> TableVersion {
    let definition = Some(format!("{:x}", xxhash_rust::xxh3::xxh3_128(query.as_bytes())));
    TableVersion { is_exact: false, definition, ..TableVersion::exact(String::new()) }
}
