//! Reads the rows of a table: all of them, or those with given keys.

use std::sync::Arc;

use async_stream::try_stream;
use foldhash::HashSet;
use futures::TryStreamExt;

use super::key::Key;
use super::streams::count_batch_rows;
use crate::connector::{Reader, Select, Table, get_column_capabilities};
use crate::data::{BatchStream, Column, Condition, KeySet, Rounding, Row, Value};
use crate::error::Result;
use crate::limits::MAX_API_PATH_KEYS;
use crate::operator::Spool;

pub const MAX_KEYS_PER_STATEMENT: usize = 2_000;
const MAX_INDEXED_LOOKUP_KEYS: usize = 100_000;
/// Without an index, each statement scans the table.
const MAX_UNINDEXED_LOOKUP_KEYS: usize = 10 * MAX_KEYS_PER_STATEMENT;
/// Looking up one key costs about as much as scanning this many rows.
const SCANNED_ROWS_PER_LOOKUP: u64 = 32;

pub enum ScanStrategy {
    FullScan,
    KeyLookup(KeySet),
}

impl ScanStrategy {
    /// Chooses the cheaper way to read the rows of `select` whose `columns` equal the `key` of one of `rows`.
    pub async fn for_keys(
        reader: &mut dyn Reader,
        select: &Select,
        columns: &[Column],
        rows: &mut Spool,
        key: &Key,
    ) -> Result<Self> {
        let supports_lookup = columns.iter().all(|column| get_column_capabilities(column).supports_key_lookup);
        let requires_keys = !select.table.path_fields.is_empty();
        if !supports_lookup && !requires_keys && !rows.is_empty() {
            return Ok(Self::FullScan);
        }
        let max_keys = if requires_keys {
            MAX_API_PATH_KEYS
        } else if rows.len() <= MAX_KEYS_PER_STATEMENT as u64 {
            MAX_KEYS_PER_STATEMENT
        } else {
            estimate_max_lookup_keys(reader, select, columns).await?
        };
        let to_operands = |row: Row<'_>, _: &[u8]| {
            key.values(row).zip(columns).map(|(value, column)| to_operand(value, column)).collect()
        };
        Ok(match list_distinct_keys(rows, key, max_keys, to_operands)? {
            Some(keys) => Self::KeyLookup(KeySet { columns: columns.to_vec(), keys }),
            None if requires_keys => return Err(Table::build_path_key_limit_error()),
            None => Self::FullScan,
        })
    }

    pub fn is_full_scan(&self) -> bool {
        matches!(self, Self::FullScan)
    }

    /// Returns the condition of each statement.
    pub fn into_conditions(self) -> Vec<Option<Condition>> {
        let Self::KeyLookup(KeySet { columns, keys }) = self else { return vec![None] };
        let mut conditions = Vec::new();
        for keys in keys.chunks(MAX_KEYS_PER_STATEMENT) {
            let key_set = KeySet { columns: columns.clone(), keys: keys.to_vec() };
            conditions.push(Some(Condition::KeyIn(Arc::new(key_set))));
        }
        conditions
    }

    pub fn read<'a>(self, reader: &'a mut dyn Reader, select: &Select) -> BatchStream<'a> {
        let select = select.clone();
        let conditions = match self {
            // Each select of such a table scans all records that were requested, so there is only one.
            Self::KeyLookup(keys) if !select.table.path_fields.is_empty() => {
                vec![Some(Condition::KeyIn(Arc::new(keys)))]
            }
            strategy => strategy.into_conditions(),
        };
        Box::pin(try_stream! {
            for condition in conditions {
                let select = select.clone().filter(condition);
                let mut rows = reader.select(&select).await?;
                while let Some(batch) = rows.try_next().await? {
                    yield batch;
                    // A store that always has a batch ready would otherwise keep the task from seeing a stop.
                    tokio::task::yield_now().await;
                }
            }
        })
    }
}

/// Returns None if `column` cannot hold `value`, so that no row matches it.
fn to_operand(value: Value<'_>, column: &Column) -> Option<Value<'static>> {
    match value.convert(column.data_type.to_unbounded(), Rounding::Never).ok()? {
        Value::Text(text) if !get_column_capabilities(column).accepts_nul && text.contains('\0') => None,
        value => Some(value.into_owned()),
    }
}

/// Returns the number of keys up to which a lookup by `columns` is cheaper than a full scan.
pub async fn estimate_max_lookup_keys(reader: &mut dyn Reader, select: &Select, columns: &[Column]) -> Result<usize> {
    let row_count = reader.estimate_row_count(select).await?.unwrap_or_default();
    let is_indexed = columns.iter().any(|column| select.table.primary_key.first() == Some(&column.name));
    let max_keys = if is_indexed { MAX_INDEXED_LOOKUP_KEYS } else { MAX_UNINDEXED_LOOKUP_KEYS };
    Ok(((row_count / SCANNED_ROWS_PER_LOOKUP) as usize).clamp(MAX_KEYS_PER_STATEMENT, max_keys))
}

/// Calls `convert` with the first row and the encoding of each non-null, valid key, and collects its results.
/// Returns None if there are more than `max_keys` such keys.
pub fn list_distinct_keys<T>(
    rows: &mut Spool,
    key: &Key,
    max_keys: usize,
    mut convert: impl FnMut(Row<'_>, &[u8]) -> Option<T>,
) -> Result<Option<Vec<T>>> {
    let mut seen_keys = HashSet::default();
    let mut results = Vec::new();
    let mut buffer = Vec::new();
    for batch in rows.read()? {
        for row in batch?.rows().filter(|row| key.is_non_null_and_valid(*row)) {
            let encoded_key = key.encode(row, &mut buffer);
            if seen_keys.contains(encoded_key) {
                continue;
            }
            if seen_keys.len() == max_keys {
                return Ok(None);
            }
            seen_keys.insert(encoded_key.to_vec());
            results.extend(convert(row, encoded_key));
        }
    }
    Ok(Some(results))
}

/// Streams all rows of `select`.
pub fn read_rows<'a>(reader: &'a mut dyn Reader, select: &Select) -> BatchStream<'a> {
    ScanStrategy::FullScan.read(reader, select)
}

pub async fn has_rows(reader: &mut dyn Reader, select: &Select) -> Result<bool> {
    let first_row = Select { limit: Some(1), ..select.clone() };
    Ok(count_batch_rows(read_rows(reader, &first_row)).await? > 0)
}

/// Streams the rows of `select` whose `columns` equal the `key` of one of `rows`. A full scan returns the other rows
/// too, so the caller must join the result.
pub async fn read_by_keys<'a>(
    reader: &'a mut dyn Reader,
    select: &Select,
    columns: &[Column],
    rows: &mut Spool,
    key: &Key,
) -> Result<BatchStream<'a>> {
    Ok(ScanStrategy::for_keys(reader, select, columns, rows, key).await?.read(reader, select))
}

/// Streams exactly the rows of `select` whose `select_key` equals the `row_key` of one of `rows`.
pub async fn read_matching_rows<'a>(
    reader: &'a mut dyn Reader,
    select: &Select,
    select_key: &Key,
    rows: &mut Spool,
    row_key: &Key,
) -> Result<BatchStream<'a>> {
    let columns: Vec<_> = select_key.indices().map(|index| select.columns[index].clone()).collect();
    let index = row_key.build_index(rows.stream()?).await?;
    let candidates = read_by_keys(reader, select, &columns, rows, row_key).await?;
    Ok(index.semi_join(candidates, select_key.to_writer()))
}
