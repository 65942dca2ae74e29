//! The saved state of a transfer as users read and change it: its cursor and its links.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value as Json;

use super::CommitCoordinator;
use crate::catalog::Tx;
use crate::checkpoint::links::LinkStorage;
use crate::data::{Value, is_same_name};
use crate::error::{Error, Result};
use crate::run::{RunKind, RunService};
use crate::transfer::plan::{describe_source, describe_table};
use crate::transfer::{Transfer, TransferSnapshot};

impl CommitCoordinator {
    /// The watermark of the next run, or with `sourceTables` an object of them by table. None if it reads all rows.
    pub async fn get_cursor(&self, snapshot: &TransferSnapshot, transfer: &Arc<Transfer>) -> Result<Option<Json>> {
        if transfer.parent_id.is_some() || !transfer.definition().is_incremental() {
            return Ok(None);
        }
        self.open_saved_checkpoint(&snapshot.build_runnable_tree(transfer)?).await?.get_cursor()
    }

    pub async fn set_cursor(
        &self,
        snapshot: &TransferSnapshot,
        transfer: &Arc<Transfer>,
        value: Option<Json>,
    ) -> Result<()> {
        let tree = snapshot.build_runnable_tree(transfer)?;
        transfer.require_intact()?;
        let value = match value.filter(|value| !value.is_null()) {
            Some(value) => Some(self.convert_cursor_value(&tree.transfer, &value).await?),
            None => None,
        };
        self.recover_idle_transfer(transfer.id).await?;
        self.open_saved_checkpoint(&tree).await?.set_cursor(value.as_ref()).await
    }

    /// Converts `value` to the type of the cursor field or the action counter of `root`.
    async fn convert_cursor_value(&self, root: &Transfer, value: &Json) -> Result<Json> {
        let definition = root.definition();
        if definition.source_tables.is_some() {
            let message =
                "With sourceTables, each table has its own cursor, so value must be null. That resets all of them.";
            return Err(Error::invalid_field("value", message));
        }
        let build_no_cursor_error = || {
            let message = format!(
                "The transfer \"{}\" has no cursor. Give it a source, and a cursorField or actions.",
                root.code
            );
            Error::invalid_field("code", message)
        };
        let action_table = definition.get_active_action_table();
        let field_name = action_table.map(|table| &table.counter_field).or(definition.cursor_field.as_ref());
        let (field_name, store_name) = field_name.zip(definition.source.as_ref()).ok_or_else(build_no_cursor_error)?;
        let store = self.stores.open_connector(store_name).await?;
        let table = match action_table {
            Some(action_table) => describe_table(&*store, &action_table.table).await?,
            None => describe_source(&*store, definition).await?.ok_or_else(build_no_cursor_error)?,
        };
        match table.get_column(field_name)?.to_comparable(Value::from_json(value)) {
            Ok(value) => Ok(value.to_api_json()),
            Err(error) => Err(Error::invalid_field("value", format!("The value for \"{field_name}\" {error}."))),
        }
    }

    /// Lets the next run of each transfer that writes the link storage `name` accept its tables.
    pub async fn reset_links(&self, snapshot: &TransferSnapshot, name: &str, keeps_links: bool) -> Result<()> {
        let mut writer_ids = BTreeSet::new();
        let mut root_ids = BTreeSet::new();
        for transfer in snapshot.walk_subtrees(snapshot.roots()) {
            if transfer.get_written_link_storage().is_some_and(|storage_name| is_same_name(storage_name, name)) {
                writer_ids.insert(transfer.id);
                root_ids.insert(snapshot.get_root(transfer).id);
            }
        }
        for root_id in &root_ids {
            self.recover_idle_transfer(*root_id).await?;
        }
        let mut tx = self.catalog.begin().await?;
        for root_id in &root_ids {
            require_idle(&mut tx, *root_id).await?;
        }
        LinkStorage::reset(&mut tx, name, keeps_links, writer_ids).await?;
        tx.commit().await
    }

    /// Fails if the transfer is running, since its prepared checkpoint is then not in doubt.
    async fn recover_idle_transfer(&self, root_id: i64) -> Result<()> {
        let mut tx = self.catalog.begin().await?;
        require_idle(&mut tx, root_id).await?;
        tx.commit().await?;
        self.recover_checkpoint(root_id).await
    }
}

async fn require_idle(tx: &mut Tx, root_id: i64) -> Result<()> {
    RunService::require_no_active_run(tx, RunKind::Transfer, &root_id.to_string()).await
}
