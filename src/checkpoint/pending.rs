//! A checkpoint that a run is building.

use std::collections::BTreeMap;

use super::binding::DestinationBinding;
use super::data::{CheckpointData, get_row_set_prefix};
use super::links::{self, LinkBinding};
use crate::error::Result;
use crate::operator::Spool;

/// The state to save once the destination has committed. It replaces the cursor and all row sets.
#[derive(Default)]
pub struct PendingCheckpoint {
    pub(super) data: CheckpointData,
    pub(super) row_sets: Vec<NamedRowSet>,
}

pub(super) struct NamedRowSet {
    /// Whether `rows` are changes to the link storage `name`. The commit applies those, and keeps the other sets.
    pub is_link_changes: bool,
    pub name: String,
    pub rows: Spool,
}

impl PendingCheckpoint {
    /// `commit_token` is that of the marker which the destination holds once the run has committed.
    pub fn bind_destination(&mut self, binding: DestinationBinding, commit_token: Option<String>) {
        self.data.destination = Some(binding);
        self.data.commit_token = commit_token;
    }

    pub fn bind_links(&mut self, storage_name: &str, binding: LinkBinding) {
        self.data.link_bindings.insert(storage_name.into(), binding);
    }

    /// Adds the state that `CheckpointStore::select_table` returns in the next run. It must have no link changes.
    pub fn add_table(&mut self, table_name: &str, table_checkpoint: Self) {
        let prefix = get_row_set_prefix(table_name);
        for NamedRowSet { name, rows, .. } in table_checkpoint.row_sets {
            self.add_row_set(&format!("{prefix}{name}"), rows);
        }
        self.data.tables.insert(table_name.into(), table_checkpoint.data);
    }

    /// Adds rows that `CheckpointStore::load_row_set` returns in the next run.
    pub fn add_row_set(&mut self, name: &str, rows: Spool) {
        self.row_sets.push(NamedRowSet { is_link_changes: false, name: name.into(), rows });
    }

    /// `changes` are rows of `links::Link` by storage name; the last for a source key wins. The changes of one storage
    /// are merged, so that a link which is removed and added again counts as changed.
    pub async fn add_link_changes(&mut self, changes: Vec<(String, Spool)>) -> Result<()> {
        let mut changes_by_storage = BTreeMap::<String, Vec<Spool>>::new();
        for (storage_name, rows) in changes {
            changes_by_storage.entry(storage_name).or_default().push(rows);
        }
        for (name, spools) in changes_by_storage {
            let rows = links::sort_by_stored_key(spools).await?;
            self.row_sets.push(NamedRowSet { is_link_changes: true, name, rows });
        }
        Ok(())
    }
}
