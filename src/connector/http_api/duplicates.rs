//! Finds the records that paging, or a second pass, has returned more than once.

use futures::TryStreamExt;

use super::settings::ApiTable;
use crate::data::{BatchBuilder, Cell, Row};
use crate::error::{Error, Result};
use crate::operator::{Spool, sort_rows};

/// Where a record has come from.
#[derive(Clone, Copy, Default)]
pub struct RecordOrigin {
    /// Identifies the URL whose pages were read.
    pub request_index: u64,
    pub pass: u64,
    /// Unique among all pages of the download.
    pub page_index: u64,
}

/// What is compared of a record. Its first cell is the hash of its primary key.
#[derive(Clone, Copy)]
struct Entry {
    key_hash: u128,
    content_hash: u64,
    record_index: u64,
    origin: RecordOrigin,
}

impl Entry {
    fn write(self, out: &mut BatchBuilder) -> Row<'_> {
        let RecordOrigin { request_index, pass, page_index } = self.origin;
        let numbers = [self.content_hash, self.record_index, request_index, pass, page_index];
        out.clear();
        out.push_cell(Cell::Bytes(&self.key_hash.to_le_bytes()));
        out.push_cell(Cell::Bytes(numbers.map(u64::to_le_bytes).as_flattened()));
        out.end_row()
    }

    fn read(row: Row<'_>) -> Result<Self> {
        let (Ok(key_hash), Ok(numbers)) =
            (<[u8; 16]>::try_from(row.bytes_at(0)), <[[u8; 8]; 5]>::try_from(row.bytes_at(1).as_chunks::<8>().0))
        else {
            return Err(Error::internal("an entry of a key index has the wrong length"));
        };
        let [content_hash, record_index, request_index, pass, page_index] = numbers.map(u64::from_le_bytes);
        let origin = RecordOrigin { request_index, pass, page_index };
        Ok(Self { key_hash: u128::from_le_bytes(key_hash), content_hash, record_index, origin })
    }
}

/// The primary keys of a download's records, in bounded memory.
#[derive(Default)]
pub struct KeyIndex {
    entries: Spool,
    scratch: BatchBuilder,
}

impl KeyIndex {
    /// Call it for every record, in order.
    pub fn add_record(&mut self, key_hash: u128, content_hash: u64, origin: RecordOrigin) -> Result<()> {
        let entry = Entry { key_hash, content_hash, record_index: self.entries.len(), origin };
        self.entries.push_row(entry.write(&mut self.scratch))
    }

    /// Returns, for each record, whether a later one has its key. Fails if the key is evidently not unique, since
    /// records would then be lost.
    pub async fn find_superseded(&mut self, table: &ApiTable) -> Result<Vec<bool>> {
        let mut is_superseded = vec![false; self.entries.len() as usize];
        let mut batches = sort_rows(self.entries.stream()?, |row, key| key.extend_from_slice(row.bytes_at(0))).await?;
        let mut previous_entry: Option<Entry> = None;
        while let Some(batch) = batches.try_next().await? {
            for row in batch.rows() {
                let entry = Entry::read(row)?;
                let Some(previous) = previous_entry.replace(entry).filter(|other| other.key_hash == entry.key_hash)
                else {
                    continue;
                };
                check_same_row(previous, entry, table)?;
                is_superseded[previous.record_index as usize] = true;
            }
        }
        Ok(is_superseded)
    }
}

fn check_same_row(earlier: Entry, later: Entry, table: &ApiTable) -> Result<()> {
    let advice = if earlier.origin.page_index == later.origin.page_index && earlier.content_hash != later.content_hash {
        "One page has two different records with the same key."
    } else if earlier.origin.pass == later.origin.pass && earlier.origin.request_index != later.origin.request_index {
        "Two parent rows have a record with the same key. Add the fields of the path to primaryKey."
    } else {
        return Ok(());
    };
    let key = table.primary_key.join(", ");
    Err(Error::failed(format!("The primaryKey ({key}) of the table \"{}\" is not unique. {advice}", table.name)))
}
