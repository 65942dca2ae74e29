//! The steps that find the destination key of a row under `autogenerateKey`: by its link, or else by `tableLinks`.

use std::iter::repeat_n;

use futures::StreamExt;

use crate::checkpoint::links::{self, Link};
use crate::connector::{Reader, Select};
use crate::data::{BatchBuilder, BatchStream, Cell, DataType};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, Spool};
use crate::transfer::execute::layout::{RowError, Sentinel};
use crate::transfer::execute::link_storages::{LinkStorages, MAX_LINK_LOOKUP_KEYS};
use crate::transfer::rows::{Key, get_cell, nest_row, read_by_keys, write_row};

/// Appends one cell with the row's `source_key`, and then the `key_width` cells of the destination key that it is
/// linked to. A row without a link gets a pending key made from its source key, so that `diff` still finds duplicates.
pub async fn append_linked_key<'a>(
    mut rows: BatchStream<'a>,
    storages: &mut LinkStorages<'_>,
    storage: Option<&str>,
    source_key: &'a Key,
    key_width: usize,
) -> Result<BatchStream<'a>> {
    let mut index = HashJoinBuilder::default();
    if let Some(storage) = storage {
        let mut first_rows = Spool::default();
        let has_all_rows = first_rows.fill_from(&mut rows, MAX_LINK_LOOKUP_KEYS).await?;
        index = storages.index_by_source_key(storage, has_all_rows.then_some(&mut first_rows), source_key).await?;
        rows = first_rows.stream()?.chain(rows).boxed();
    }
    let mut scratch = BatchBuilder::default();
    let mut key_buffer = Vec::new();
    Ok(index.join(rows, source_key.to_writer(), move |row, matches, out| {
        // The destination key repeats a null or invalid source key, for `map` to reject.
        if let Some(cell) =
            source_key.cells(row).find(|cell| !matches!(cell, Cell::Bytes(_)) && !Sentinel::is_pending(*cell))
        {
            write_row(row.cells().chain([Cell::Null]).chain(repeat_n(cell, key_width)), out);
            return Ok(());
        }
        scratch.clear();
        for value in source_key.values(row) {
            scratch.push_value(&value, DataType::Any);
        }
        let cells = row.cells().chain([nest_row(scratch.end_row())]);
        // A source row under the key of a moved one is a new row.
        let link = matches.last().filter(|link| !links::is_moved(*link));
        match link.and_then(|link| Link::from_row(link).destination) {
            Some(key) if key.cells().count() == key_width => {
                write_row(cells.chain(key.cells()), out);
            }
            _ => {
                let pending_key = Sentinel::from_pending_key(source_key.encode(row, &mut key_buffer));
                write_row(cells.chain(repeat_n(pending_key.as_cell(), key_width)), out);
            }
        }
        Ok(())
    }))
}

/// Finds the destination row for a source row that has no link, by the natural key that `tableLinks` name.
pub struct NaturalKeyStep<'a> {
    /// Selects the destination's natural key, and then its generated key.
    pub select: &'a Select,
    /// The natural key in a work row.
    pub value_key: &'a Key,
    /// The natural key in a row of `select`.
    pub table_key: &'a Key,
    /// Where `append_linked_key` has put the destination key.
    pub linked_key_index: usize,
}

impl<'a> NaturalKeyStep<'a> {
    /// Appends the destination key again: that of the matching row if it was pending, and otherwise as it was.
    pub async fn append_matched_key(self, rows: &mut Spool, destination: &mut dyn Reader) -> Result<BatchStream<'a>> {
        let Self { select, value_key, table_key, linked_key_index } = self;
        let (natural_columns, generated_columns) = select.columns.split_at(table_key.len());
        let candidates = read_by_keys(destination, select, natural_columns, rows, value_key).await?;
        let candidates = table_key.build_index(candidates).await?;
        let table_name = &select.table.name;
        let names: Vec<_> = natural_columns.iter().map(|column| column.name.as_str()).collect();
        let ambiguous_match = Sentinel::from_error(&RowError::new(format!(
            "tableLinks ({}) match more than one row of the destination table \"{table_name}\". Link the source key to \
             one destination key with saveLinks.",
            names.join(", ")
        )));
        Ok(candidates.join(rows.stream()?, value_key.to_writer(), move |row, mut matches, out| {
            let key_width = generated_columns.len();
            match matches.next().filter(|_| Sentinel::is_pending(get_cell(row, linked_key_index))) {
                None => {
                    write_row(row.cells().chain(row.cells().skip(linked_key_index).take(key_width)), out);
                }
                Some(_) if matches.next().is_some() => {
                    write_row(row.cells().chain(repeat_n(ambiguous_match.as_cell(), key_width)), out);
                }
                Some(matched_row) => {
                    for cell in row.cells() {
                        out.push_cell(cell);
                    }
                    for (cell, column) in matched_row.cells().skip(natural_columns.len()).zip(generated_columns) {
                        out.push_value(&cell.decode(column.data_type), DataType::Any);
                    }
                    out.end_row();
                }
            }
            Ok(())
        }))
    }
}
