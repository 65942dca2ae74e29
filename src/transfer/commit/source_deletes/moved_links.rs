//! Marks the links of deleted source rows, so that a new row under the same key is inserted and overwrites nothing.
//!
//! The marks are saved before the source commits its deletes. After a crash in between, a row with a marked link is
//! either a new row or, if the source rolled back, the old one. The other pending deletes usually show which.

use futures::{StreamExt, TryStreamExt};

use super::tree::{SourceTable, SourceTree, TreeRows, find_primary_key, keep_roots};
use crate::catalog::Catalog;
use crate::checkpoint::links::{self, Link, LinkStorage};
use crate::data::{Batch, BatchStream, Row};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::run::RunContext;
use crate::transfer::Transfer;
use crate::transfer::rows::Key;

pub(super) struct MovedLinks<'a> {
    pub catalog: &'a Catalog,
    /// The run that saved the pending deletes.
    pub run_id: i64,
}

/// What has become of the root rows of the pending deletes.
pub(super) struct RootStates<'a> {
    /// Those whose digest is unchanged.
    pub unchanged: &'a mut Spool,
    /// Those that this transaction does not delete.
    pub remaining: &'a mut Spool,
    pub has_missing: bool,
}

impl<'a> MovedLinks<'a> {
    /// Marks the links of `rows`, which are rows of `table`, and those of their scattered items.
    pub async fn mark_rows(&self, cx: &RunContext, table: &SourceTable<'a>, rows: &mut Spool) -> Result<()> {
        for (transfer, link_rows) in self.read_links(table, rows).await? {
            links::mark_moved(cx, self.catalog, transfer.get_link_storage(), link_rows, self.run_id).await?;
        }
        Ok(())
    }

    /// Removes the marks of an earlier attempt whose deletes were rolled back, since the next run would insert the rows
    /// that remain a second time. Fails if the source's rows do not show whether that attempt committed.
    pub async fn recover_marks(
        &self,
        cx: &RunContext,
        tree: &SourceTree<'a>,
        rows: &mut TreeRows,
        roots: RootStates<'_>,
    ) -> Result<()> {
        let Some(transfer) = self.find_marked_transfer(tree, rows, roots.remaining).await? else { return Ok(()) };
        let has_undeleted_rows = self.find_marked_transfer(tree, rows, roots.unchanged).await?.is_some();
        let is_rolled_back = match (has_undeleted_rows, roots.has_missing) {
            (true, false) => true,
            (false, true) => false,
            _ => self.require_reset(transfer).await.map(|()| true)?,
        };
        if is_rolled_back {
            for table in &tree.tables {
                for transfer in table.linked_transfer.iter().chain(&table.linked_scatters).collect::<Vec<_>>() {
                    links::unmark_moved(cx, self.catalog, transfer.get_link_storage(), self.run_id).await?;
                }
            }
        }
        Ok(())
    }

    /// `resetLinks` states that the links are right for the rows that the source has.
    async fn require_reset(&self, transfer: &Transfer) -> Result<()> {
        let name = transfer.get_link_storage();
        if LinkStorage::load(self.catalog, name).await?.binding.reset_transfer_ids.contains(&transfer.id) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "Run {} ended while the source was committing its deletes, and the source now has other values under their \
             keys. If those rows were edited, call resetLinks for \"{name}\" with keep: true, so that their copies are \
             updated. If they are new rows, call setTransferCursor with null, so that they are inserted.",
            self.run_id
        )))
    }

    /// Finds a transfer that has a link with this run's mark for one of the `rows` that belong to `roots`.
    async fn find_marked_transfer(
        &self,
        tree: &SourceTree<'a>,
        rows: &mut TreeRows,
        roots: &mut Spool,
    ) -> Result<Option<&'a Transfer>> {
        for (table, table_rows) in tree.tables.iter().zip(rows) {
            let has_links = table.linked_transfer.is_some() || !table.linked_scatters.is_empty();
            if !table.has_move || !has_links || roots.is_empty() {
                continue;
            }
            let mut table_rows = keep_roots(table_rows, roots).await?;
            for (transfer, mut link_rows) in self.read_links(table, &mut table_rows).await? {
                while let Some(batch) = link_rows.try_next().await? {
                    if batch.rows().any(|link_row| links::is_moved_by(link_row, self.run_id)) {
                        return Ok(Some(transfer));
                    }
                }
            }
        }
        Ok(None)
    }

    /// The links of `rows` and of their scattered items, with the transfer that writes each storage.
    async fn read_links(
        &self,
        table: &SourceTable<'a>,
        rows: &mut Spool,
    ) -> Result<Vec<(&'a Transfer, BatchStream<'a>)>> {
        let catalog = self.catalog;
        let mut streams = Vec::new();
        if rows.is_empty() {
            return Ok(streams);
        }
        let key = Key::by_value(find_primary_key(table.select)?);
        let key_width = key.len();
        for &scatter in &table.linked_scatters {
            // The source key of an item is the primary key of its row, followed by indices.
            let write_row_key = move |link_row: Row<'_>, out: &mut Vec<u8>| {
                for value in links::decode_key(Link::from_row(link_row).source).take(key_width) {
                    value.write_canonical_key(out);
                }
            };
            let all_links = links::read_all(catalog, scatter.get_link_storage());
            streams.push((scatter, key.build_index(rows.stream()?).await?.semi_join(all_links, write_row_key)));
        }
        if let Some(transfer) = table.linked_transfer {
            let read_batch_links = move |batch: Batch| {
                let source_keys = batch.rows().map(|row| key.encode(row, &mut Vec::new()).to_vec()).collect();
                links::read_by_keys(catalog, transfer.get_link_storage(), source_keys)
            };
            streams.push((transfer, rows.stream()?.map_ok(read_batch_links).try_flatten().boxed()));
        }
        Ok(streams)
    }
}
