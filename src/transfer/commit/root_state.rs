//! The cursor and the links of one root during an attempt: verified before it writes, and bound to its tables afterwards.
//!
//! Samples of rows show whether each destination table is at the catalog's checkpoint. `Cursor::open` verifies the source.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::destination_table::{DestinationTable, has_destination_rows};
use super::fingerprint::{
    can_compare_all, compute_filter_digest, compute_mapping_digest, get_mismatch_policy, is_append_only,
};
use super::links::WrittenStorage;
use super::lookups::LookupEntries;
use super::run_state::{LinkChanges, TransferWrites};
use super::{CommitCoordinator, creates_all_tables, format_1, ignore_cursor_of_new_tables};
use crate::checkpoint::links::LinkStorage;
use crate::checkpoint::{
    CheckpointStore, Cursor, CursorSource, DestinationBinding, MismatchPolicy, PendingCheckpoint, ResetCause,
    TableBinding, TableIdentity,
};
use crate::connector::{Reader, Select};
use crate::data::{DefinitionKind, fold_case};
use crate::data_store::DataStore;
use crate::error::Result;
use crate::revision::queries::has_deletion;
use crate::transfer::plan::{IncrementalSource, Plan, PlanNode};
use crate::transfer::rows::has_rows;

pub(super) struct RootState<'a> {
    pub root: &'a PlanNode,
    pub cursor: Option<Cursor>,
    coordinator: &'a CommitCoordinator,
    plan: &'a Plan,
    /// With `sourceTables`, the part of the checkpoint that belongs to the root's table.
    checkpoint_store: Cow<'a, CheckpointStore>,
    /// Empty without a cursor.
    tables: Vec<DestinationTable<'a>>,
    written_storages: Vec<WrittenStorage<'a>>,
    /// Set by `verify`.
    lookup_entries: LookupEntries,
    /// The next checkpoint's binding, as far as it is known before the writes.
    binding: DestinationBinding,
}

impl<'a> RootState<'a> {
    pub fn new(
        coordinator: &'a CommitCoordinator,
        plan: &'a Plan,
        root: &'a PlanNode,
        checkpoint_store: &'a CheckpointStore,
    ) -> Self {
        let checkpoint_store = match &root.selected_table {
            None => Cow::Borrowed(checkpoint_store),
            Some(table_name) => {
                let mut table_store = checkpoint_store.select_table(table_name);
                ignore_cursor_of_new_tables(&mut table_store, root);
                Cow::Owned(table_store)
            }
        };
        Self {
            root,
            cursor: None,
            coordinator,
            plan,
            checkpoint_store,
            tables: Vec::new(),
            written_storages: Vec::new(),
            lookup_entries: LookupEntries::default(),
            binding: DestinationBinding::default(),
        }
    }

    /// Reads the identity of each table that a cursor or links describe.
    pub async fn load_tables(&mut self, source_location: &str, location: &str, is_dry_run: bool) -> Result<()> {
        let root = self.root;
        let has_cursor = root.incremental_source.is_some();
        for node in root.list_subtree().into_iter().filter(|node| has_cursor || node.link_storage.is_some()) {
            let identity = self.read_destination_identity(node, location, is_dry_run).await?;
            if let Some(name) = &node.link_storage {
                self.load_written_storage(node, name, identity.clone(), source_location).await?;
            }
            if has_cursor {
                self.tables.push(DestinationTable::new(node, identity));
            }
        }
        Ok(())
    }

    async fn read_destination_identity(
        &self,
        node: &PlanNode,
        location: &str,
        is_dry_run: bool,
    ) -> Result<TableIdentity> {
        let store = &*self.plan.destination;
        let generated_column = node.link_storage.as_ref().and(node.get_key_columns().pop());
        if node.destination_exists {
            return TableIdentity::read(store, location, &node.destination_table, generated_column.as_ref()).await;
        }
        // The store may report another name than the plan has for a table that the run has just created.
        let name = node.destination_table.name.to_string();
        let created_table = if is_dry_run { None } else { store.describe_table(&name).await? };
        match created_table {
            Some(table) => TableIdentity::read(store, location, &table, generated_column.as_ref()).await,
            None => Ok(TableIdentity { location: location.into(), name, version: None }),
        }
    }

    async fn load_written_storage(
        &mut self,
        node: &'a PlanNode,
        name: &'a str,
        destination_identity: TableIdentity,
        source_location: &str,
    ) -> Result<()> {
        let Self { coordinator, plan, .. } = *self;
        let catalog = &coordinator.catalog;
        let storage = LinkStorage::load(catalog, name).await?;
        let source_table = &node.mapping.select.table;
        let mut source_identity = None;
        if plan.source.capabilities().supports_queries && !source_table.primary_key.is_empty() && !node.is_scatter() {
            source_identity = Some(TableIdentity::read(&*plan.source, source_location, source_table, None).await?);
        }
        // An append-only tree cannot compare all rows, and its own links never change the rows that it wrote.
        if can_compare_all(plan, self.root) {
            self.binding.link_generations.insert(fold_case(name), storage.generation);
        }
        self.binding.link_storages.insert(node.transfer.id, fold_case(name));
        self.written_storages.push(WrittenStorage {
            catalog,
            node,
            name,
            storage,
            destination_identity,
            source_identity,
            current_source: None,
        });
        Ok(())
    }

    pub async fn open_cursor(&mut self, source_store: &DataStore) -> Result<()> {
        let plan = self.plan;
        let definition = self.root.definition();
        let (select, column) = match &self.root.incremental_source {
            None => return Ok(()),
            Some(IncrementalSource::CursorField(column)) => (&self.root.mapping.select, &**column),
            Some(IncrementalSource::ActionTable { select, source_key }) => {
                (&**select, &select.columns[source_key.len()])
            }
        };
        // The rows that `move` has left in the table are undelivered or in the deduplication set, so all may be read.
        let is_moved = definition.r#move && definition.cursor_field.is_some();
        let source = CursorSource {
            store: &*plan.source,
            location: &source_store.get_location(),
            select,
            column,
            filter_digest: &compute_filter_digest(plan, self.root)?,
            lookback: definition.cursor_lookback,
            policy: if is_moved { MismatchPolicy::CompareAll } else { get_mismatch_policy(plan, self.root) },
        };
        let cursor = Cursor::open(&self.checkpoint_store, &source).await?;
        if plan.has_move && cursor.has_passed_rows() {
            // A passed row may never have been delivered, so it must not be deleted as a duplicate.
            source.policy.apply(ResetCause::AheadOfClock)?;
        }
        self.cursor = Some(cursor);
        let parse_options = source_store.get_options_json().filter(|_| plan.source.capabilities().parses_tables);
        self.binding.mapping_digest = compute_mapping_digest(plan, self.root, &parse_options.unwrap_or_default().0)?;
        Ok(())
    }

    /// Verifies the link storages that mappings translate keys by, and that the tree does not write.
    pub async fn load_read_storages(&mut self) -> Result<()> {
        // By folded name: the name, and whether a changed link changes rows that were already written.
        let mut storages = BTreeMap::<String, (&str, bool)>::new();
        for transfer in self.plan.get_transfers_of(self.root) {
            for name in transfer.definition().list_read_link_storages() {
                let (_, affects_written_rows) = storages.entry(fold_case(name)).or_insert((name, false));
                *affects_written_rows |= !is_append_only(transfer);
            }
        }
        for written in &self.written_storages {
            storages.remove(&fold_case(written.name));
        }
        for (folded_name, (name, affects_written_rows)) in storages {
            let storage = LinkStorage::load(&self.coordinator.catalog, name).await?;
            self.coordinator.verify_read_storage(name, &storage).await?;
            if affects_written_rows {
                self.binding.link_generations.insert(folded_name, storage.generation);
            }
        }
        Ok(())
    }

    pub fn has_bound_tables(&self) -> bool {
        !self.tables.is_empty() || !self.written_storages.is_empty()
    }

    /// Fails, or resets the cursor, unless the saved state describes the root's tables. Returns the links to remove.
    pub async fn verify(
        &mut self,
        marker_mismatch: Option<ResetCause>,
        source: &mut dyn Reader,
        destination: &mut dyn Reader,
    ) -> Result<LinkChanges> {
        let mut link_removals = LinkChanges::new();
        for written in &mut self.written_storages {
            let removals =
                written.verify(&self.checkpoint_store, marker_mismatch.as_ref(), source, destination).await?;
            if !removals.is_empty() {
                link_removals.push((fold_case(written.name), removals));
            }
        }
        if self.cursor.is_none() {
            return Ok(link_removals);
        }
        let (lookup_entries, lookup_change) =
            LookupEntries::read_and_compare(self.plan, self.root, &self.checkpoint_store, source, destination).await?;
        self.lookup_entries = lookup_entries;
        if self.checkpoint_store.is_set_by_user() || creates_all_tables(self.root) {
            return Ok(link_removals);
        }
        if self.may_repeat_deleted_transfer(destination).await? {
            get_mismatch_policy(self.plan, self.root).apply(ResetCause::TransferRecreated)?;
        }
        let cause = match marker_mismatch {
            Some(cause) => Some(cause),
            None => self.find_reset_cause(destination, !link_removals.is_empty()).await?,
        };
        if let Some(cause) = cause.or(lookup_change) {
            self.reset_cursor(&cause.to_string())?;
        }
        Ok(link_removals)
    }

    /// Whether a first run would append the rows that a deleted transfer with the same code may have appended.
    async fn may_repeat_deleted_transfer(&self, destination: &mut dyn Reader) -> Result<bool> {
        let Self { coordinator, plan, root, ref checkpoint_store, .. } = *self;
        if checkpoint_store.has_cursor() || can_compare_all(plan, root) || plan.has_move || !root.destination_exists {
            return Ok(false);
        }
        let mut conn = coordinator.catalog.get_connection().await?;
        let was_deleted = has_deletion(&mut conn, DefinitionKind::Transfer, &plan.main.code).await?;
        drop(conn);
        let select = Select::new(&root.destination_table, root.destination_columns.clone());
        Ok(was_deleted && has_rows(destination, &select).await?)
    }

    /// Makes the run compare all rows, or fails if the tree is append-only. `cause` is a clause that follows "because".
    pub fn reset_cursor(&mut self, cause: &str) -> Result<()> {
        match &mut self.cursor {
            Some(cursor) => cursor.reset(&get_mismatch_policy(self.plan, self.root), cause),
            None => Ok(()),
        }
    }

    /// Why the cursor does not apply to the definition, the links or the destination's tables.
    async fn find_reset_cause(
        &mut self,
        destination: &mut dyn Reader,
        has_link_removals: bool,
    ) -> Result<Option<ResetCause>> {
        let has_lost_links = has_link_removals || self.written_storages.iter().any(WrittenStorage::is_reset);
        if has_lost_links && self.checkpoint_store.has_cursor() && can_compare_all(self.plan, self.root) {
            return Ok(Some(ResetCause::LinksRemoved));
        }
        let Some(saved) = self.checkpoint_store.get_destination()?.filter(|saved| !saved.tables.is_empty()) else {
            return self.find_unbound_reset_cause(destination).await;
        };
        if saved.mapping_digest != self.binding.mapping_digest {
            return Ok(Some(ResetCause::MappingChanged));
        }
        if saved.link_generations != self.binding.link_generations {
            return Ok(Some(ResetCause::LinksChanged));
        }
        if saved.needs_full_compare {
            return Ok(Some(ResetCause::IncompleteFullCompare));
        }
        for table in &mut self.tables {
            let saved_table = saved.tables.get(&table.node.transfer.id);
            if let Some(cause) = table.find_reset_cause(destination, saved_table).await? {
                return Ok(Some(cause));
            }
            if table.is_drained
                && let Some(cursor) = &mut self.cursor
            {
                cursor.add_warning(format!(
                    "The destination table \"{}\" was emptied since the last run, and gets only new rows. To insert all \
                     rows again, call setTransferCursor with null.",
                    table.identity.name
                ));
            }
        }
        Ok(None)
    }

    /// A cursor without a binding accepts the tables, unless they cannot be the ones that it has filled.
    async fn find_unbound_reset_cause(&self, destination: &mut dyn Reader) -> Result<Option<ResetCause>> {
        let Self { coordinator, plan, root, ref checkpoint_store, .. } = *self;
        if !checkpoint_store.has_cursor() {
            return Ok(None);
        }
        let can_compare = can_compare_all(plan, self.root);
        if can_compare
            && checkpoint_store.is_unbound()
            && format_1::is_edited_since_upgrade(&coordinator.catalog, plan).await?
        {
            return Ok(Some(ResetCause::DefinitionChanged));
        }
        let is_missing = root.list_subtree().iter().any(|node| !node.destination_exists)
            || (can_compare && !has_destination_rows(destination, root).await?);
        Ok(is_missing.then_some(ResetCause::DestinationMissing))
    }

    fn is_cursor_reset(&self) -> bool {
        self.cursor.as_ref().is_some_and(Cursor::is_reset)
    }

    /// Whether the run reads its source table although it has an action table.
    pub fn replaces_actions(&self) -> bool {
        matches!(self.root.incremental_source, Some(IncrementalSource::ActionTable { .. })) && self.is_cursor_reset()
    }

    /// Adds the cursor and the links to `checkpoint`, and returns the binding of the destination's tables.
    pub async fn save_to(
        &self,
        checkpoint: &mut PendingCheckpoint,
        destination: &mut dyn Reader,
        store_name: &str,
        writes: &[TransferWrites],
        link_changes: LinkChanges,
    ) -> Result<DestinationBinding> {
        if let Some(cursor) = &self.cursor {
            cursor.save_to(checkpoint);
        }
        let binding = self.build_destination_binding(destination, writes).await?;
        self.add_links(destination, store_name, link_changes, checkpoint).await?;
        self.lookup_entries.save_to(checkpoint)?;
        Ok(binding)
    }

    async fn build_destination_binding(
        &self,
        destination: &mut dyn Reader,
        writes: &[TransferWrites],
    ) -> Result<DestinationBinding> {
        let mut binding = self.binding.clone();
        binding.needs_full_compare =
            self.replaces_actions() && writes.iter().any(|writes| writes.counts.rejected.0 > 0);
        for table in &self.tables {
            let transfer_id = table.node.transfer.id;
            let TransferWrites { counts, last_written_rows } = &writes[table.node.transfer_index];
            let saved_table = self.checkpoint_store.get_destination()?.and_then(|saved| saved.tables.get(&transfer_id));
            let is_unchanged = !self.is_cursor_reset() && counts.inserted.0 + counts.updated.0 + counts.deleted.0 == 0;
            let sample = match saved_table.map(|saved| &saved.sample) {
                Some(saved_sample) if is_unchanged && !table.is_drained => saved_sample.clone(),
                saved_sample => table.read_sample(destination, last_written_rows, saved_sample).await?,
            };
            binding.tables.insert(transfer_id, TableBinding { identity: table.identity.clone(), sample });
        }
        Ok(binding)
    }

    async fn add_links(
        &self,
        destination: &mut dyn Reader,
        store_name: &str,
        mut link_changes: LinkChanges,
        checkpoint: &mut PendingCheckpoint,
    ) -> Result<()> {
        let mut bindings = BTreeMap::new();
        for written in &self.written_storages {
            let name = fold_case(written.name);
            let binding = bindings.entry(name.clone()).or_insert_with(|| written.storage.binding.clone());
            let changes = link_changes.iter_mut().filter(|(other, _)| *other == name).map(|(_, rows)| rows).collect();
            let removals = written.update_binding(store_name, destination, changes, binding).await?;
            if !removals.is_empty() {
                link_changes.insert(0, (name, removals));
            }
        }
        for (name, binding) in bindings {
            checkpoint.bind_links(&name, binding);
        }
        checkpoint.add_link_changes(link_changes).await
    }
}
