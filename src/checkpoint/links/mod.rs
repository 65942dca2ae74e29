//! Link storages: named maps from a source key to the key that a destination generated for that row.

mod storage;
mod verify;

use std::collections::BTreeMap;

use async_stream::try_stream;
use diesel::prelude::*;
use futures::TryStreamExt;

pub use self::storage::{LinkBinding, LinkDestination, LinkSource, LinkStorage};
pub use self::verify::{LinkedTable, build_link_error};
use crate::catalog::schema::links;
use crate::catalog::{Catalog, Conn, MAX_ROWS_PER_STATEMENT, Tx, query, select_page};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, DataType, PageRange, Row, Value, fold_case};
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool, sort_rows, stream_batches};
use crate::run::RunContext;

const LINKS_PER_READ: usize = 5_000;
/// Longer keys are stored as their hash, since the size of an index entry is limited.
const MAX_STORED_KEY_BYTES: usize = 254;

/// A source key and its destination key, each a row of `DataType::Any` cells. Encoded as a row, a link has the two
/// keys as its cells, and if it `is_moved`, the id of the run that moved its row.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub source: Row<'a>,
    /// None in a change that removes the link.
    pub destination: Option<Row<'a>>,
}

impl<'a> Link<'a> {
    pub fn from_row(row: Row<'a>) -> Self {
        let destination = if let Cell::Bytes(bytes) = row.cell(1) { Some(Row::new(bytes)) } else { None };
        Self { source: Row::new(row.bytes_at(0)), destination }
    }

    pub fn write_row(self, out: &mut BatchBuilder) -> Row<'_> {
        self.push_cells(out);
        out.end_row()
    }

    fn push_cells(self, out: &mut BatchBuilder) {
        out.push_cell(Cell::Bytes(self.source.bytes()));
        out.push_cell(self.destination.map_or(Cell::Null, |key| Cell::Bytes(key.bytes())));
    }
}

/// Whether `move` has deleted the source row of `link_row`. The link still translates its source key, but a source row
/// with that key is a new row.
pub fn is_moved(link_row: Row<'_>) -> bool {
    link_row.cells().count() > 2
}

/// Whether `link_row` was marked as moved for the deletes of the run `run_id`.
pub fn is_moved_by(link_row: Row<'_>, run_id: i64) -> bool {
    link_row.cells().nth(2) == Some(Cell::Bytes(&run_id.to_be_bytes()))
}

/// Marks `link_rows` as moved for the deletes of the run `run_id`.
pub async fn mark_moved(
    cx: &RunContext,
    catalog: &Catalog,
    storage_name: &str,
    mut link_rows: BatchStream<'_>,
    run_id: i64,
) -> Result<()> {
    while let Some(batch) = link_rows.try_next().await? {
        let mut changes = BatchBuilder::default();
        for row in batch.rows().filter(|row| !is_moved(*row)) {
            Link::from_row(row).push_cells(&mut changes);
            changes.push_cell(Cell::Bytes(&run_id.to_be_bytes()));
            changes.end_row();
        }
        apply_fenced_changes(cx, catalog, storage_name, &changes.finish()).await?;
    }
    Ok(())
}

/// Undoes `mark_moved` for `run_id`. Reads all links of the storage.
pub async fn unmark_moved(cx: &RunContext, catalog: &Catalog, storage_name: &str, run_id: i64) -> Result<()> {
    let mut link_rows = read_all(catalog, storage_name);
    while let Some(batch) = link_rows.try_next().await? {
        let mut changes = BatchBuilder::default();
        for row in batch.rows().filter(|row| is_moved_by(*row, run_id)) {
            Link::from_row(row).write_row(&mut changes);
        }
        apply_fenced_changes(cx, catalog, storage_name, &changes.finish()).await?;
    }
    Ok(())
}

/// Fails if the run has been taken over.
async fn apply_fenced_changes(cx: &RunContext, catalog: &Catalog, storage_name: &str, link_rows: &Batch) -> Result<()> {
    if link_rows.is_empty() {
        return Ok(());
    }
    let mut tx = catalog.begin().await?;
    apply_changes(&mut tx, storage_name, link_rows).await?;
    cx.fence_and_save_progress(&mut tx).await?;
    tx.commit().await
}

/// May read all links of the storage.
pub async fn has_unmoved_link(catalog: &Catalog, storage_name: &str) -> Result<bool> {
    let mut batches = read_all(catalog, storage_name);
    while let Some(batch) = batches.try_next().await? {
        if !batch.rows().all(is_moved) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn decode_key(key: Row<'_>) -> impl Iterator<Item = Value<'_>> {
    key.cells().map(|cell| cell.decode(DataType::Any))
}

/// Appends the canonical form of `key`, which is equal for equal values of different types.
pub fn write_key(key: Row<'_>, out: &mut Vec<u8>) {
    for value in decode_key(key) {
        value.write_canonical_key(out);
    }
}

fn to_canonical_key(key: Row<'_>) -> Vec<u8> {
    let mut canonical_key = Vec::new();
    write_key(key, &mut canonical_key);
    canonical_key
}

/// The value of the column `source_key`. The length comes first, so that integers are stored and listed in order.
fn to_stored_key(canonical_key: &[u8]) -> Vec<u8> {
    match canonical_key.len() {
        length @ ..=MAX_STORED_KEY_BYTES => [&[length as u8], canonical_key].concat(),
        _ => [&[u8::MAX][..], &xxhash_rust::xxh3::xxh3_128(canonical_key).to_be_bytes()].concat(),
    }
}

fn compute_stored_key(link_row: Row<'_>, scratch: &mut Vec<u8>) -> Vec<u8> {
    scratch.clear();
    write_key(Link::from_row(link_row).source, scratch);
    to_stored_key(scratch)
}

/// Sorts rows of `Link` in index order. In any other order, each applied page would rewrite much of the index.
pub(super) async fn sort_by_stored_key(mut spools: Vec<Spool>) -> Result<Spool> {
    let readers = spools.iter_mut().map(Spool::read).collect::<Result<Vec<_>>>()?;
    let mut scratch = Vec::new();
    let write_stored_key = move |row: Row<'_>, out: &mut Vec<u8>| out.extend(compute_stored_key(row, &mut scratch));
    let sorted = sort_rows(stream_batches(readers.into_iter().flatten()), write_stored_key).await?;
    collect_into_spool(sorted).await
}

async fn lock_storage(tx: &mut Tx, folded_name: &str) -> Result<()> {
    tx.lock(&format!("links {folded_name}")).await
}

async fn delete_all(tx: &mut Tx, storage_name: &str) -> Result<()> {
    query!(tx, diesel::delete(links::table.filter(links::storage.eq(fold_case(storage_name)))) => execute)?;
    Ok(())
}

/// Saves the rows of `Link` that a user has supplied, in one transaction.
pub async fn save_user_links(catalog: &Catalog, storage_name: &str, link_rows: &Batch) -> Result<()> {
    let mut tx = catalog.begin().await?;
    apply_changes(&mut tx, storage_name, link_rows).await?;
    LinkStorage::increment_generation(&mut tx, storage_name).await?;
    tx.commit().await
}

/// Applies rows of `Link`. The last for a source key wins.
pub(super) async fn apply_changes(tx: &mut Tx, storage_name: &str, link_rows: &Batch) -> Result<()> {
    let folded_name = fold_case(storage_name);
    lock_storage(tx, &folded_name).await?;
    let mut scratch = Vec::new();
    let mut changes = BTreeMap::new();
    for row in link_rows.rows() {
        changes.insert(compute_stored_key(row, &mut scratch), row);
    }
    let mut has_changed_destination = false;
    for chunk in changes.iter().collect::<Vec<_>>().chunks(MAX_ROWS_PER_STATEMENT) {
        let stored_keys: Vec<&Vec<u8>> = chunk.iter().map(|(stored_key, _)| *stored_key).collect();
        let old_links = links::table.filter(links::storage.eq(&folded_name).and(links::source_key.eq_any(stored_keys)));
        let deleted = diesel::delete(old_links).returning((links::source_key, links::pair));
        for (stored_key, old_row) in query!(tx, deleted => load::<(Vec<u8>, Vec<u8>)>)? {
            let old_key = Link::from_row(Row::new(&old_row)).destination;
            let new_key = changes.get(&stored_key).and_then(|row| Link::from_row(*row).destination);
            has_changed_destination |=
                new_key.is_some() && new_key.map(to_canonical_key) != old_key.map(to_canonical_key);
        }
        let mut new_links = Vec::new();
        for &(stored_key, row) in chunk {
            if Link::from_row(*row).destination.is_some() {
                new_links.push((
                    links::storage.eq(&folded_name),
                    links::source_key.eq(stored_key),
                    links::pair.eq(row.bytes()),
                ));
            }
        }
        query!(tx, diesel::insert_into(links::table).values(new_links) => execute)?;
    }
    if has_changed_destination {
        LinkStorage::increment_generation(tx, &folded_name).await?;
    }
    Ok(())
}

/// Returns the stored key and the encoded row of each link in `range`, whose keys are stored keys.
pub async fn load_page(
    catalog: &Catalog,
    storage_name: &str,
    range: &PageRange<Vec<u8>>,
) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    Ok(query!(catalog.get_connection().await?, {
        let rows = links::table.filter(links::storage.eq(fold_case(storage_name))).into_boxed();
        select_page!(rows, links::source_key, range.clone()).select((links::source_key, links::pair))
    } => load)?)
}

pub async fn count_links(catalog: &Catalog, storage_name: &str) -> Result<i64> {
    let rows = links::table.filter(links::storage.eq(fold_case(storage_name)));
    Ok(query!(catalog.get_connection().await?, rows => count)?)
}

pub async fn has_links(conn: &mut Conn, storage_name: &str) -> Result<bool> {
    let keys = links::table.filter(links::storage.eq(fold_case(storage_name))).select(links::source_key);
    Ok(query!(conn, keys => first::<Vec<u8>>).optional()?.is_some())
}

/// Returns the folded names of the storages that have links. One index look-up finds each, whatever its size.
pub async fn list_storage_names(conn: &mut Conn) -> Result<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    loop {
        let following = links::table.filter(links::storage.gt(names.last().cloned().unwrap_or_default()));
        match query!(conn, following.order(links::storage).select(links::storage) => first::<String>).optional()? {
            Some(name) => names.push(name),
            None => return Ok(names),
        }
    }
}

/// Streams every link of the storage, as rows of `Link`.
pub fn read_all<'a>(catalog: &'a Catalog, storage_name: &'a str) -> BatchStream<'a> {
    Box::pin(try_stream! {
        let mut next_page = Some(Vec::new());
        while let Some(after) = next_page {
            let page = load_page(catalog, storage_name, &PageRange::forward(Some(after), LINKS_PER_READ)).await?;
            next_page = page.get(LINKS_PER_READ - 1).map(|(stored_key, _)| stored_key.clone());
            yield build_batch(page.iter().map(|(_, link_row)| link_row));
        }
    })
}

/// Streams the links of `canonical_keys`, which are source keys in the form of `write_key`.
pub fn read_by_keys<'a>(catalog: &'a Catalog, storage_name: &'a str, canonical_keys: Vec<Vec<u8>>) -> BatchStream<'a> {
    Box::pin(try_stream! {
        for chunk in canonical_keys.chunks(MAX_ROWS_PER_STATEMENT) {
            yield load_by_keys(catalog, storage_name, chunk).await?;
        }
    })
}

async fn load_by_keys(catalog: &Catalog, storage_name: &str, canonical_keys: &[Vec<u8>]) -> Result<Batch> {
    let stored_keys: Vec<_> = canonical_keys.iter().map(|key| to_stored_key(key)).collect();
    let rows =
        links::table.filter(links::storage.eq(fold_case(storage_name)).and(links::source_key.eq_any(stored_keys)));
    let link_rows = query!(catalog.get_connection().await?, rows.select(links::pair) => load::<Vec<u8>>)?;
    Ok(build_batch(link_rows.iter()))
}

fn build_batch<'a>(link_rows: impl Iterator<Item = &'a Vec<u8>>) -> Batch {
    let mut batch = BatchBuilder::default();
    for bytes in link_rows {
        batch.push_row(Row::new(bytes));
    }
    batch.finish()
}
