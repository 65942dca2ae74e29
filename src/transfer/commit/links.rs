//! Verifies the link storages that a tree writes or reads, and binds those that it writes to their tables.

use super::CommitCoordinator;
use super::destination_table::{has_destination_rows, list_mapped_columns};
use crate::catalog::Catalog;
use crate::checkpoint::links::{
    LinkBinding, LinkDestination, LinkSource, LinkStorage, LinkedTable, build_link_error, has_unmoved_link,
};
use crate::checkpoint::{CheckpointStore, ResetCause, RowState, Sampler, TableBinding, TableIdentity};
use crate::connector::Reader;
use crate::data::{Column, fold_case};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::transfer::plan::PlanNode;

const SOURCE_SAMPLE_ROW_COUNT: u64 = 4;

/// A link storage that a transfer of the tree writes with `autogenerateKey`.
pub(super) struct WrittenStorage<'a> {
    pub catalog: &'a Catalog,
    pub node: &'a PlanNode,
    pub name: &'a str,
    pub storage: LinkStorage,
    pub destination_identity: TableIdentity,
    /// Set if the primary key of a source table is the source key of the links.
    pub source_identity: Option<TableIdentity>,
    /// The source as it is now. Set by `verify`.
    pub current_source: Option<LinkSource>,
}

impl WrittenStorage<'_> {
    fn build_linked_table(&self) -> LinkedTable<'_> {
        let node = self.node;
        LinkedTable {
            catalog: self.catalog,
            storage_name: self.name,
            storage: &self.storage,
            identity: &self.destination_identity,
            sampler: Sampler::new(&node.destination_table, node.get_key_columns(), &list_mapped_columns(node)),
        }
    }

    /// Whether `resetLinks` was called since the transfer's last run.
    pub fn is_reset(&self) -> bool {
        self.storage.binding.reset_transfer_ids.contains(&self.node.transfer.id)
    }

    /// Fails if the links may point to other rows than they were saved for. Returns the changes that remove the links
    /// whose destination rows are gone.
    pub async fn verify(
        &mut self,
        checkpoint_store: &CheckpointStore,
        marker_mismatch: Option<&ResetCause>,
        source: &mut dyn Reader,
        destination: &mut dyn Reader,
    ) -> Result<Spool> {
        let node = self.node;
        let (current_source, source_mismatch) = self.verify_source(source, checkpoint_store).await?;
        self.current_source = Some(current_source);
        // The run drops all links of a table that it creates or empties.
        if node.starts_empty() {
            if !node.destination_exists
                && !node.definition().delete_all
                && let Some(saved) = self.storage.binding.get_sampled_destination()
                && !saved.identity.has_same_address(&self.destination_identity)
            {
                let cause = format!("they belong to another destination, the table \"{}\"", saved.identity.name);
                return Err(build_link_error(self.name, &cause));
            }
            return Ok(Spool::default());
        }
        let storage_mismatch = self.find_storage_mismatch(checkpoint_store)?;
        if let Some(cause) = marker_mismatch.map(ToString::to_string).or(source_mismatch).or(storage_mismatch)
            && !self.is_reset()
            && has_destination_rows(destination, node).await?
        {
            return Err(build_link_error(self.name, &cause));
        }
        Ok(self.build_linked_table().verify(destination).await?.removals)
    }

    /// Detects that `linkStorage` now names an unused storage.
    fn find_storage_mismatch(&self, checkpoint_store: &CheckpointStore) -> Result<Option<String>> {
        let is_unused = self.storage.generation == 0 && self.storage.binding.destination.is_none();
        let previous_name =
            checkpoint_store.get_destination()?.and_then(|saved| saved.link_storages.get(&self.node.transfer.id));
        Ok(previous_name
            .filter(|name| is_unused && **name != fold_case(self.name))
            .map(|name| format!("the transfer's rows are linked in another storage, \"{name}\"")))
    }

    /// Returns the source as it is now, and why its keys may no longer identify the rows that were linked.
    async fn verify_source(
        &self,
        reader: &mut dyn Reader,
        checkpoint_store: &CheckpointStore,
    ) -> Result<(LinkSource, Option<String>)> {
        let key_fields = self.list_source_key_fields();
        let saved = self.find_saved_source(checkpoint_store);
        let mut mismatch =
            saved.filter(|saved| saved.key_fields != key_fields || !self.has_same_source_table(saved)).map(|saved| {
                let table =
                    saved.table.as_ref().map_or(String::new(), |table| format!(" of \"{}\"", table.identity.name));
                format!("they were saved for another source key, ({}){table}", saved.key_fields.join(", "))
            });
        let Some(identity) = self.source_identity.clone() else {
            return Ok((LinkSource { key_fields, table: None }, mismatch));
        };

        let select = &self.node.mapping.select;
        let sampler = Sampler::new(&select.table, select.table.get_key_columns()?, &select.columns);
        let saved_table = saved.and_then(|saved| saved.table.as_ref()).filter(|_| mismatch.is_none());
        if let Some(saved_table) = saved_table
            && is_replaced(&sampler, reader, saved_table, &identity).await?
            // The links of moved rows match no source row, so their keys may be reused.
            && (!self.node.definition().r#move || has_unmoved_link(self.catalog, self.name).await?)
        {
            mismatch = Some(format!(
                "the source table \"{}\" was replaced, and has other rows under the same keys",
                identity.name
            ));
        }
        let sample = sampler.build_sample(sampler.read_first(reader, SOURCE_SAMPLE_ROW_COUNT).await?);
        let table = match saved_table {
            // An empty table proves nothing, so the check is repeated once it has rows.
            Some(saved_table) if sample.rows.is_empty() && !self.is_reset() => saved_table.clone(),
            _ => TableBinding { identity, sample },
        };
        Ok((LinkSource { key_fields, table: Some(table) }, mismatch))
    }

    /// See `LinkSource::key_fields`.
    fn list_source_key_fields(&self) -> Vec<String> {
        let primary_key = &self.node.mapping.select.table.primary_key;
        if !primary_key.is_empty() {
            return primary_key.iter().map(|name| fold_case(name)).collect();
        }
        let table_links = self.node.definition().table_links.iter();
        table_links
            .map(|link| fold_case(link.source.as_ref().or(link.expression.as_ref()).unwrap_or(&link.destination)))
            .collect()
    }

    fn has_same_source_table(&self, saved: &LinkSource) -> bool {
        saved.table.as_ref().map(|table| &table.identity.name)
            == self.source_identity.as_ref().map(|identity| &identity.name)
    }

    /// The source that this transfer, or else another one, has saved the links for.
    fn find_saved_source(&self, checkpoint_store: &CheckpointStore) -> Option<&LinkSource> {
        let sources = &self.storage.binding.sources;
        match sources.get(&self.node.transfer.id) {
            Some(saved) => Some(saved),
            // The transfer already shared the storage in format 1.
            None if checkpoint_store.is_unbound() => None,
            None => sources.values().find(|saved| self.has_same_source_table(saved)).or(sources.values().next()),
        }
    }

    /// Updates `binding` after the run's writes. Returns link removals that must be applied before `changes`.
    pub async fn update_binding(
        &self,
        store_name: &str,
        destination: &mut dyn Reader,
        changes: Vec<&mut Spool>,
        binding: &mut LinkBinding,
    ) -> Result<Spool> {
        let transfer_id = self.node.transfer.id;
        let (sample, removals) = self.build_linked_table().read_sample(destination, changes).await?;
        binding.destination = Some(LinkDestination {
            store_name: store_name.into(),
            identity: self.destination_identity.clone(),
            sample,
            generation: self.storage.generation,
        });
        if let Some(source) = &self.current_source {
            binding.sources.insert(transfer_id, source.clone());
        }
        binding.reset_transfer_ids.remove(&transfer_id);
        Ok(removals)
    }
}

/// A table that is reloaded in place keeps the meaning of its keys, unless it generates them.
async fn is_replaced(
    sampler: &Sampler<'_>,
    reader: &mut dyn Reader,
    saved: &TableBinding,
    identity: &TableIdentity,
) -> Result<bool> {
    let has_new_address = !identity.has_same_address(&saved.identity);
    let may_have_restarted =
        !identity.has_same_version(&saved.identity) && sampler.key.iter().any(|column| column.has_default);
    if !has_new_address && !may_have_restarted {
        return Ok(false);
    }
    let best_match = sampler.compare(reader, &saved.sample).await?.into_iter().min();
    Ok(match best_match {
        None | Some(RowState::Intact) => false,
        Some(RowState::Replaced) => true,
        Some(RowState::Missing | RowState::Recognized) => has_new_address,
        Some(RowState::Advanced | RowState::Edited | RowState::Overwritten) => {
            identity.has_new_storage(&saved.identity)
        }
    })
}

impl CommitCoordinator {
    /// For a storage that another tree writes. Its destination table may have been replaced since that tree last ran.
    pub(super) async fn verify_read_storage(&self, name: &str, storage: &LinkStorage) -> Result<()> {
        let Some(saved) = storage.binding.get_sampled_destination() else { return Ok(()) };
        let store = match self.stores.open_connector(&saved.store_name).await {
            // Links outlive the data store that they were saved for.
            Err(Error::NotFound(_)) => return Ok(()),
            store => store?,
        };
        let build_error = || {
            let cause = format!(
                "rows that they point to are gone from \"{}\" in \"{}\"; a run of the transfer that writes the links \
                 inserts those again",
                saved.identity.name, saved.store_name
            );
            build_link_error(name, &cause)
        };
        let table = store.describe_table(&saved.identity.name).await?.ok_or_else(build_error)?;
        let find_columns = |names: &[String]| -> Vec<Column> {
            names.iter().filter_map(|name| table.get_column(name).ok().cloned()).collect()
        };
        let key = find_columns(saved.sample.get_key_fields());
        let location = self.load_data_store(&saved.store_name).await?.get_location();
        let identity = TableIdentity::read(&*store, &location, &table, key.last()).await?;
        let linked_table = LinkedTable {
            catalog: &self.catalog,
            storage_name: name,
            // Links that were saved after the sample are verified by the transfer that writes the storage.
            storage: &LinkStorage { generation: saved.generation, ..storage.clone() },
            identity: &identity,
            sampler: Sampler::new(&table, key, &find_columns(saved.sample.get_fields())),
        };
        let mut reader = store.begin_read().await?;
        let scan = linked_table.verify(&mut *reader).await;
        reader.close().await;
        let scan = scan?;
        let has_lost_rows = scan.existing_count == 0 || identity.has_new_storage(&saved.identity);
        if !scan.removals.is_empty() && has_lost_rows { Err(build_error()) } else { Ok(()) }
    }
}
