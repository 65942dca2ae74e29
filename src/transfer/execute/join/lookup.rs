//! The steps that replace a value: by its entry in a look-up table, or by the key that a link storage has for it.

use super::write_with_result;
use crate::connector::{Reader, Select, TableName};
use crate::data::{BatchStream, Cell, Row};
use crate::error::Result;
use crate::operator::{GroupRows, HashJoinBuilder, Spool};
use crate::transfer::execute::layout::RowError;
use crate::transfer::execute::link_storages::{LinkStorages, get_linked_value};
use crate::transfer::rows::{Key, get_last_cell, read_by_keys};

/// `select` reads the look-up table's key column and then its result column.
pub async fn append_lookup_result<'a>(
    rows: &mut Spool,
    source: &mut dyn Reader,
    select: &'a Select,
    value_key: &'a Key,
    table_key: &Key,
    field_name: &'a str,
) -> Result<BatchStream<'a>> {
    let entries = read_by_keys(source, select, &select.columns[..table_key.len()], rows, value_key).await?;
    let entries = table_key.build_index(entries).await?;
    let table_name = &select.table.name;
    append_match_result(rows, entries, value_key, move |entries| get_unique_result(entries, field_name, table_name))
}

/// Returns the last cell of `entries`, which must be the same in all.
pub(super) fn get_unique_result<'a>(
    entries: impl Iterator<Item = Row<'a>>,
    field_name: &str,
    table_name: &TableName,
) -> Result<Cell<'a>, RowError> {
    let mut results = entries.map(get_last_cell);
    let problem = match results.next() {
        Some(result) if results.all(|other| other == result) => return Ok(result),
        Some(_) => "has several results in",
        None => "is not in",
    };
    Err(RowError::new(format!("The value for \"{field_name}\" {problem} the look-up table \"{table_name}\".")))
}

pub async fn append_translated_key<'a>(
    rows: &mut Spool,
    links: &mut LinkStorages<'_>,
    storage: &'a str,
    value_key: &'a Key,
    field_name: &'a str,
) -> Result<BatchStream<'a>> {
    let index = links.index_by_source_key(storage, Some(&mut *rows), value_key).await?;
    append_match_result(rows, index, value_key, move |links| get_linked_value(links.last(), storage, field_name))
}

/// Appends what `get_result` returns for the rows of `index` that match `value_key`. A null or invalid value is
/// appended as it is.
pub(super) fn append_match_result<'a>(
    rows: &mut Spool,
    index: HashJoinBuilder,
    value_key: &'a Key,
    get_result: impl Fn(GroupRows<'_>) -> Result<Cell<'_>, RowError> + Send + 'a,
) -> Result<BatchStream<'a>> {
    Ok(index.join(rows.stream()?, value_key.to_writer(), move |row, matches, out| {
        match value_key.find_null_or_invalid_cell(row) {
            Some(cell) => write_with_result(row, Ok(cell), out),
            None => write_with_result(row, get_result(matches), out),
        }
        Ok(())
    }))
}
