//! Link storages as a run sees them: the committed links, overlaid with the run's own changes.
//!
//! A link pairs the key of a source row with the key that the destination generated for it (`autogenerateKey`).

use futures::{StreamExt, TryStreamExt};

use super::layout::RowError;
use crate::catalog::Catalog;
use crate::checkpoint::links::{self, Link};
use crate::data::{BatchBuilder, BatchStream, Cell, Row, fold_case};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, Spool};
use crate::transfer::commit::LinkChanges;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{Key, get_cell, list_distinct_keys};

/// Above this many keys, reading all links of a storage is faster than looking them up.
pub const MAX_LINK_LOOKUP_KEYS: usize = 50_000;

pub struct LinkStorages<'a> {
    catalog: &'a Catalog,
    /// Applied to the catalog with the run's checkpoint.
    changes: LinkChanges,
}

impl<'a> LinkStorages<'a> {
    pub fn new(catalog: &'a Catalog, changes: LinkChanges) -> Self {
        Self { catalog, changes }
    }

    pub fn into_changes(self) -> LinkChanges {
        self.changes
    }

    /// Adds `changes`, which are rows of `Link`, to the storage that `node` writes.
    pub fn add_changes(&mut self, node: &PlanNode, changes: Spool) {
        if let Some(storage) = &node.link_storage
            && !changes.is_empty()
        {
            self.changes.push((fold_case(storage), changes));
        }
    }

    /// Removes all committed links from the storage that `node` writes.
    pub async fn remove_all(&mut self, node: &PlanNode) -> Result<()> {
        let Some(storage) = &node.link_storage else { return Ok(()) };
        let mut batches = links::read_all(self.catalog, storage);
        let mut removals = Spool::default();
        let mut scratch = BatchBuilder::default();
        while let Some(batch) = batches.try_next().await? {
            for row in batch.rows() {
                scratch.clear();
                removals.push_row(Link { destination: None, ..Link::from_row(row) }.write_row(&mut scratch))?;
            }
        }
        self.changes.push((fold_case(storage), removals));
        Ok(())
    }

    /// Indexes the links of `storage` by source key: at least those for the `source_key` of `rows`, or all if `rows`
    /// is None. Of the links with one key, the last is current.
    pub async fn index_by_source_key(
        &mut self,
        storage: &str,
        rows: Option<&mut Spool>,
        source_key: &Key,
    ) -> Result<HashJoinBuilder> {
        let keys = match rows {
            Some(rows) => list_distinct_keys(rows, source_key, MAX_LINK_LOOKUP_KEYS, |_, key| Some(key.to_vec()))?,
            None => None,
        };
        let mut link_rows: BatchStream<'_> = match keys {
            Some(keys) => links::read_by_keys(self.catalog, storage, keys),
            None => links::read_all(self.catalog, storage),
        };
        let folded_name = fold_case(storage);
        for (name, changes) in &mut self.changes {
            if *name == folded_name {
                link_rows = link_rows.chain(changes.stream()?).boxed();
            }
        }
        HashJoinBuilder::from_stream(link_rows, |row, out| links::write_key(Link::from_row(row).source, out)).await
    }

    /// Indexes the committed links of `storage` by destination key.
    pub async fn index_by_destination_key(&mut self, storage: &str) -> Result<HashJoinBuilder> {
        let write_key = |row: Row<'_>, out: &mut Vec<u8>| {
            if let Some(destination_key) = Link::from_row(row).destination {
                links::write_key(destination_key, out);
            }
        };
        HashJoinBuilder::from_stream(links::read_all(self.catalog, storage), write_key).await
    }
}

/// Returns the destination key of `link`, as the value of the field `field_name`.
pub fn get_linked_value<'a>(link: Option<Row<'a>>, storage: &str, field_name: &str) -> Result<Cell<'a>, RowError> {
    match link.and_then(|link| Link::from_row(link).destination) {
        Some(key) if key.cells().count() == 1 => Ok(get_cell(key, 0)),
        Some(_) => Err(RowError::new(format!(
            "The value for \"{field_name}\" is linked to a key of several fields in \"{storage}\"."
        ))),
        None => {
            Err(RowError::new(format!("The value for \"{field_name}\" has no link in the link storage \"{storage}\".")))
        }
    }
}
