//! Reads the committed checkpoint of a transfer or an extract, and prepares its successor.

use serde::Serialize;
use serde_json::Value as Json;

use super::binding::{DestinationBinding, compute_digest};
use super::data::{CheckpointData, get_row_set_prefix};
use super::encoded_value::EncodedValue;
use super::pending::{NamedRowSet, PendingCheckpoint};
use super::prepared::PreparedCheckpoint;
use super::queries::{self, CheckpointRow, CheckpointState, NewPage};
use crate::catalog::{Catalog, JsonColumn, Tx};
use crate::data::{Batch, Value};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::run::RunContext;

/// Row sets are written in catalog transactions of about this size.
const TRANSACTION_BYTES: usize = 1 << 20;
const PAGES_PER_READ: usize = 8;
/// The run id of a checkpoint that a mutation has set.
const NO_RUN_ID: i64 = 0;

/// The committed checkpoint of one owner, as it was when the store was opened.
#[derive(Clone)]
pub struct CheckpointStore {
    catalog: Catalog,
    owner: String,
    config_fingerprint: String,
    committed_row: Option<CheckpointRow>,
    /// Parsed from `committed_row`, or the default without one. An error if it is corrupt.
    saved_data: Result<CheckpointData>,
    has_same_fingerprint: bool,
    is_ignored: bool,
    /// Empty unless it comes from `select_table`.
    row_set_prefix: String,
}

impl CheckpointStore {
    /// `config` is the part of the definition that the cursor depends on, and `format_1_config` is its equivalent in
    /// format 1. A checkpoint without bindings applies only if it was saved for one of them. One with bindings always
    /// applies, and the run verifies it against the tables.
    pub async fn open(
        catalog: &Catalog,
        owner: &str,
        config: &(impl Serialize + Sync),
        format_1_config: &(impl Serialize + Sync),
    ) -> Result<Self> {
        let config_fingerprint = compute_digest(config)?;
        let format_1_fingerprint = compute_digest(format_1_config)?;
        let mut committed_row =
            queries::find_latest(&mut catalog.get_connection().await?, owner, CheckpointState::Committed).await?;
        let saved_data =
            committed_row.as_ref().map_or_else(|| Ok(CheckpointData::default()), CheckpointRow::parse_data);
        // Freed, since `select_table` clones the row for each table.
        if let Some(row) = &mut committed_row {
            row.data_json = String::new();
        }
        let has_same_fingerprint = committed_row
            .as_ref()
            .is_some_and(|row| [&config_fingerprint, &format_1_fingerprint].contains(&&row.config_fingerprint));
        Ok(Self {
            catalog: catalog.clone(),
            owner: owner.into(),
            config_fingerprint,
            committed_row,
            saved_data,
            has_same_fingerprint,
            is_ignored: false,
            row_set_prefix: String::new(),
        })
    }

    /// The state that the last run passed to `PendingCheckpoint::add_table`, for reading.
    pub fn select_table(&self, table_name: &str) -> Self {
        Self {
            catalog: self.catalog.clone(),
            owner: self.owner.clone(),
            config_fingerprint: self.config_fingerprint.clone(),
            committed_row: self.committed_row.clone(),
            saved_data: self.get_saved_data().map(|data| data.tables.get(table_name).cloned().unwrap_or_default()),
            has_same_fingerprint: self.has_same_fingerprint,
            is_ignored: self.is_ignored,
            row_set_prefix: get_row_set_prefix(table_name),
        }
    }

    pub fn has_table_cursors(&self) -> bool {
        self.saved_data.as_ref().is_ok_and(|data| !data.tables.is_empty())
    }

    fn get_saved_data(&self) -> Result<&CheckpointData> {
        self.saved_data.as_ref().map_err(Error::clone)
    }

    fn get_applicable_row(&self) -> Option<&CheckpointRow> {
        let applies = self.has_same_fingerprint || self.saved_data.as_ref().is_ok_and(CheckpointData::is_bound);
        self.committed_row.as_ref().filter(|_| applies && !self.is_ignored)
    }

    pub(super) fn get_applicable_data(&self) -> Result<CheckpointData> {
        let saved_data = self.get_saved_data()?;
        Ok(if self.get_applicable_row().is_some() { saved_data.clone() } else { CheckpointData::default() })
    }

    /// Makes the run start like a first run. Call it only if no delivered row can be repeated.
    pub fn ignore_saved_state(&mut self) {
        self.is_ignored = true;
    }

    /// The run that saved the checkpoint. None without a checkpoint, or if a mutation set it.
    pub fn get_run_id(&self) -> Option<i64> {
        self.committed_row.as_ref().map(|row| row.run_id).filter(|run_id| *run_id != NO_RUN_ID)
    }

    /// Whether the cursor was set since the last run. The next run then accepts the tables as they are.
    pub fn is_set_by_user(&self) -> bool {
        self.committed_row.is_some() && self.get_run_id().is_none()
    }

    /// Whether a run has saved a checkpoint without any binding, as in format 1.
    pub fn is_unbound(&self) -> bool {
        self.get_run_id().is_some() && self.saved_data.as_ref().is_ok_and(|data| !data.is_bound())
    }

    /// Whether the checkpoint has a cursor, whatever definition it was saved for.
    pub fn has_cursor(&self) -> bool {
        self.saved_data
            .as_ref()
            .is_ok_and(|data| data.watermark.is_some() || data.pending_watermark.is_some() || data.source.is_some())
    }

    pub(super) fn has_ignored_cursor(&self) -> bool {
        self.is_ignored && self.has_cursor()
    }

    /// Whether there is a cursor without a binding that was saved for another definition.
    pub(super) fn has_outdated_cursor(&self) -> bool {
        !self.is_ignored && self.get_applicable_row().is_none() && self.has_cursor()
    }

    /// The name of the table that the cursor is bound to.
    pub fn get_source_table(&self) -> Result<Option<&str>> {
        Ok(self.get_saved_data()?.source.as_ref().map(|source| source.identity.name.as_str()))
    }

    pub fn get_destination(&self) -> Result<Option<&DestinationBinding>> {
        Ok(self.get_saved_data()?.destination.as_ref().filter(|_| !self.is_ignored))
    }

    /// Whether the destination is at this checkpoint. `marker` is the run id and the token of its commit marker.
    pub fn matches_marker(&self, marker: Option<(i64, &str)>) -> Result<bool> {
        Ok(match (&self.get_saved_data()?.commit_token, &self.committed_row) {
            (Some(expected_token), _) => marker.is_some_and(|(_, token)| token == expected_token),
            (None, None) => marker.is_none(),
            // Without a token, only the marker of a later run shows that the catalog was restored.
            (None, Some(_)) => {
                marker.zip(self.get_run_id()).is_none_or(|((run_id, _), saved_run_id)| run_id <= saved_run_id)
            }
        })
    }

    /// The watermark of the next run, as the API shows it. The watermarks of several tables form an object.
    pub fn get_cursor(&self) -> Result<Option<Json>> {
        let data = self.get_saved_data()?;
        let to_json = |data: &CheckpointData| data.get_watermark().map(|watermark| watermark.to_api_json());
        let cursor = if data.tables.is_empty() {
            to_json(data)
        } else {
            let watermarks = data.tables.iter().map(|(name, table)| (name.clone(), to_json(table).unwrap_or_default()));
            Some(Json::Object(watermarks.collect()))
        };
        Ok(cursor.filter(|_| self.has_same_fingerprint))
    }

    /// Also drops all row sets and bindings, so that every row from `value` on is delivered again.
    pub async fn set_cursor(&self, value: Option<&Json>) -> Result<()> {
        let watermark = value.map(|value| Value::from_json(value).into_owned()).filter(|value| !value.is_null());
        let data = CheckpointData {
            watermark: watermark.map(EncodedValue),
            // Links are still verified by the token.
            commit_token: self.saved_data.as_ref().ok().and_then(|data| data.commit_token.clone()),
            ..CheckpointData::default()
        };
        let row = self.build_row(CheckpointState::Committed, NO_RUN_ID, &data, String::new())?;
        let mut tx = queries::begin_locked(&self.catalog, &self.owner).await?;
        if let Some(prepared) = queries::find_latest(&mut tx, &self.owner, CheckpointState::Prepared).await? {
            return Err(Error::AlreadyRunning { run_id: prepared.run_id });
        }
        let id = queries::insert_checkpoint(&mut tx, &row).await?;
        queries::delete_before(&mut tx, &self.owner, id).await?;
        tx.commit().await
    }

    /// Returns the rows that the last run passed to `PendingCheckpoint::add_row_set` under `name`.
    pub async fn load_row_set(&self, name: &str) -> Result<Spool> {
        let mut rows = Spool::default();
        let Some(checkpoint) = self.get_applicable_row() else { return Ok(rows) };
        let name = &format!("{}{name}", self.row_set_prefix);
        let mut next_number = 0;
        loop {
            let mut conn = self.catalog.get_connection().await?;
            let pages = queries::load_pages(&mut conn, checkpoint.id, name, next_number, PAGES_PER_READ).await?;
            let is_last_read = pages.len() < PAGES_PER_READ;
            for page in pages {
                rows.push(Batch::from_bytes(page.content.into())?)?;
                next_number = page.number + 1;
            }
            if is_last_read {
                return Ok(rows);
            }
        }
    }

    /// Phase 1 of the commit. Fails if the run has been taken over, so commit the destination only after it.
    pub async fn prepare_checkpoint(
        &self,
        cx: &RunContext,
        checkpoint: PendingCheckpoint,
        metadata: String,
    ) -> Result<PreparedCheckpoint> {
        let mut row = self.build_row(CheckpointState::Writing, cx.run.id, &checkpoint.data, metadata)?;
        let mut tx = queries::begin_locked(&self.catalog, &self.owner).await?;
        row.id = queries::insert_checkpoint(&mut tx, &row).await?;
        let mut tx = self.write_row_sets(tx, row.id, checkpoint.row_sets).await?;
        cx.fence_and_save_progress(&mut tx).await?;
        let committed_row = queries::find_latest(&mut tx, &self.owner, CheckpointState::Committed).await?;
        if committed_row.map(|row| row.id) != self.committed_row.as_ref().map(|row| row.id) {
            return Err(Error::failed("The cursor was set while the run was in progress. Start the run again."));
        }
        queries::set_state(&mut tx, row.id, CheckpointState::Prepared).await?;
        tx.commit().await?;
        Ok(PreparedCheckpoint::new(&self.catalog, row))
    }

    /// Commits `tx` and begins another after each `TRANSACTION_BYTES`. Returns the one that is open at the end.
    async fn write_row_sets(&self, mut tx: Tx, checkpoint_id: i64, row_sets: Vec<NamedRowSet>) -> Result<Tx> {
        let mut number = 0;
        let mut uncommitted_bytes = 0;
        for NamedRowSet { is_link_changes, name, mut rows } in row_sets {
            for batch in rows.read()? {
                let batch = batch?;
                let content = &batch.bytes()[..];
                queries::insert_page(&mut tx, NewPage { checkpoint_id, number, is_link_changes, name: &name, content })
                    .await?;
                number += 1;
                uncommitted_bytes += content.len();
                if uncommitted_bytes >= TRANSACTION_BYTES {
                    tx.commit().await?;
                    tx = queries::begin_locked(&self.catalog, &self.owner).await?;
                    uncommitted_bytes = 0;
                }
            }
        }
        Ok(tx)
    }

    /// Keeps the cursor and the bindings, but no row set.
    pub fn new_checkpoint_with_same_cursor(&self) -> Result<PendingCheckpoint> {
        let mut data = self.get_applicable_data()?;
        data.link_bindings.clear();
        Ok(PendingCheckpoint { data, row_sets: Vec::new() })
    }

    fn build_row(
        &self,
        state: CheckpointState,
        run_id: i64,
        data: &CheckpointData,
        metadata: String,
    ) -> Result<CheckpointRow> {
        Ok(CheckpointRow {
            id: 0,
            owner: self.owner.clone(),
            state: JsonColumn(state),
            run_id,
            config_fingerprint: self.config_fingerprint.clone(),
            data_json: serde_json::to_string(data)?,
            metadata,
        })
    }
}

/// Deletes all checkpoints of `owner`. Link storages stay, since other transfers may use them.
pub async fn delete_checkpoints(tx: &mut Tx, owner: &str) -> Result<()> {
    queries::lock_owner(tx, owner).await?;
    queries::delete_before(tx, owner, i64::MAX).await
}
