//! Checkpoints in the catalog: a row of `ledger_stages` for each, and its row sets as pages in `ledger_pages`.

use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use super::data::CheckpointData;
use crate::catalog::schema::{ledger_pages as pages, ledger_stages as checkpoints};
use crate::catalog::{Catalog, Conn, JsonColumn, Tx, query};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum CheckpointState {
    /// Its pages are being written, so its destination has not committed.
    #[serde(rename = "Filling")]
    Writing,
    /// It is complete, and its destination may have committed.
    #[serde(rename = "Sealed")]
    Prepared,
    #[serde(rename = "Promoted")]
    Committed,
}

#[derive(Clone, Debug, Queryable)]
pub(super) struct CheckpointRow {
    pub id: i64,
    pub owner: String,
    pub state: JsonColumn<CheckpointState>,
    pub run_id: i64,
    pub config_fingerprint: String,
    /// `CheckpointData` as JSON. It is parsed on demand, so that a corrupt checkpoint can be replaced.
    pub data_json: String,
    pub metadata: String,
}

impl CheckpointRow {
    pub fn parse_data(&self) -> Result<CheckpointData> {
        serde_json::from_str(&self.data_json).map_err(|error| {
            Error::failed("The saved cursor is damaged. Set it again with setTransferCursor or setExtractCursor.")
                .with_cause(error)
        })
    }
}

/// Begins a transaction that holds the lock on the checkpoints of `owner`.
pub(super) async fn begin_locked(catalog: &Catalog, owner: &str) -> Result<Tx> {
    let mut tx = catalog.begin().await?;
    lock_owner(&mut tx, owner).await?;
    Ok(tx)
}

pub(super) async fn lock_owner(tx: &mut Tx, owner: &str) -> Result<()> {
    tx.lock(&format!("ledger {owner}")).await
}

pub(super) async fn find_latest(conn: &mut Conn, owner: &str, state: CheckpointState) -> Result<Option<CheckpointRow>> {
    let rows = checkpoints::table.filter(checkpoints::owner.eq(owner).and(checkpoints::state.eq(JsonColumn(state))));
    Ok(query!(conn, rows.order(checkpoints::id.desc()) => first::<CheckpointRow>).optional()?)
}

/// Ignores `row.id`, and returns the generated one.
pub(super) async fn insert_checkpoint(tx: &mut Tx, row: &CheckpointRow) -> Result<i64> {
    let values = (
        checkpoints::owner.eq(&row.owner),
        checkpoints::state.eq(&row.state),
        checkpoints::run_id.eq(row.run_id),
        checkpoints::basis.eq(&row.config_fingerprint),
        checkpoints::position.eq(&row.data_json),
        checkpoints::note.eq(&row.metadata),
    );
    Ok(query!(tx, diesel::insert_into(checkpoints::table).values(values).returning(checkpoints::id) => get_result)?)
}

pub(super) async fn set_state(tx: &mut Tx, id: i64, state: CheckpointState) -> Result<()> {
    query!(tx, diesel::update(checkpoints::table.find(id)).set(checkpoints::state.eq(JsonColumn(state))) => execute)?;
    Ok(())
}

/// Deletes the checkpoints of `owner` that are older than `id`, with their pages.
pub(super) async fn delete_before(tx: &mut Tx, owner: &str, id: i64) -> Result<()> {
    let older = checkpoints::table.filter(checkpoints::owner.eq(owner).and(checkpoints::id.lt(id)));
    query!(tx, diesel::delete(older) => execute)?;
    Ok(())
}

pub(super) async fn delete_if_prepared(tx: &mut Tx, id: i64) -> Result<()> {
    let prepared = checkpoints::table.find(id).filter(checkpoints::state.eq(JsonColumn(CheckpointState::Prepared)));
    query!(tx, diesel::delete(prepared) => execute)?;
    Ok(())
}

/// One batch of a row set.
#[derive(Insertable)]
#[diesel(table_name = pages, treat_none_as_default_value = false)]
pub(super) struct NewPage<'a> {
    #[diesel(column_name = stage_id)]
    pub checkpoint_id: i64,
    /// Counts through all row sets of the checkpoint.
    pub number: i64,
    #[diesel(column_name = is_links)]
    pub is_link_changes: bool,
    pub name: &'a str,
    pub content: &'a [u8],
}

#[derive(Queryable)]
pub(super) struct Page {
    pub number: i64,
    pub name: String,
    pub content: Vec<u8>,
}

pub(super) async fn insert_page(tx: &mut Tx, page: NewPage<'_>) -> Result<()> {
    query!(tx, diesel::insert_into(pages::table).values(page) => execute)?;
    Ok(())
}

/// Up to `limit` pages of the row set `name`, from `first_number` on.
pub(super) async fn load_pages(
    conn: &mut Conn,
    checkpoint_id: i64,
    name: &str,
    first_number: i64,
    limit: usize,
) -> Result<Vec<Page>> {
    let condition = pages::stage_id.eq(checkpoint_id).and(pages::number.ge(first_number)).and(pages::name.eq(name));
    let rows = pages::table.filter(condition).order(pages::number).limit(limit as i64);
    Ok(query!(conn, rows.select((pages::number, pages::name, pages::content)) => load::<Page>)?)
}

pub(super) async fn find_first_link_page(tx: &mut Tx, checkpoint_id: i64) -> Result<Option<Page>> {
    let rows = pages::table.filter(pages::stage_id.eq(checkpoint_id).and(pages::is_links)).order(pages::number);
    Ok(query!(tx, rows.select((pages::number, pages::name, pages::content)) => first::<Page>).optional()?)
}

pub(super) async fn delete_page(tx: &mut Tx, checkpoint_id: i64, number: i64) -> Result<()> {
    query!(tx, diesel::delete(pages::table.find((checkpoint_id, number))) => execute)?;
    Ok(())
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn checkpoint_state() {
        crate::catalog::assert_stored_json::<Vec<super::CheckpointState>>(r#"["Filling","Sealed","Promoted"]"#);
    }
}
