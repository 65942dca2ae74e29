//! The state that an extract keeps in its checkpoint: the cursor, the rows at the cursor that were delivered, the
//! delivered groups, and the number of deliveries. The names of the row sets and the inputs of the fingerprints are
//! stored, and must not change.

use foldhash::HashSet;
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_128;

use super::restore_check::{RestoreDetector, save_last_delivery};
use super::spec::ExtractRunSpec;
use crate::catalog::Catalog;
use crate::checkpoint::{
    CheckpointStore, Cursor, CursorSource, DeduplicationSet, DigestLayout, MismatchPolicy, PendingCheckpoint,
    compute_digest,
};
use crate::connector::{Connector, Table};
use crate::data::{BatchBuilder, BatchStream, Cell, fold_case};
use crate::data_store::DataStoreRegistry;
use crate::error::Result;
use crate::extract::configuration::get_checkpoint_owner;
use crate::extract::delivery::Delivery;
use crate::extract::plan::{IncrementalRead, Plan};
use crate::operator::{Spool, write_identity_key};
use crate::run::RunContext;

const DELIVERY_COUNT_ROW_SET: &str = "round";

/// Also returns the location of the source's data store. The fingerprint has only the table and the cursor field, so
/// that an edit of the filters or fields keeps the checkpoint and repeats no row.
pub(super) async fn open_checkpoint_store(
    catalog: &Catalog,
    stores: &DataStoreRegistry,
    spec: &ExtractRunSpec,
) -> Result<(CheckpointStore, String)> {
    let source = spec.configuration.get_source()?;
    let location =
        stores.get_definition(&mut catalog.get_connection().await?, &source.store_name).await?.get_location();
    let table_name = fold_case(&source.table_name);
    let cursor_field = spec.configuration.find_cursor_field().map(fold_case);
    let fingerprint = (&table_name, &cursor_field);
    let format_1_fingerprint = (&location, &table_name, &cursor_field);
    let owner = get_checkpoint_owner(spec.configuration_id);
    let checkpoints = CheckpointStore::open(catalog, &owner, &fingerprint, &format_1_fingerprint).await?;
    Ok((checkpoints, location))
}

#[derive(Default)]
pub(super) struct IncrementalState {
    /// None if the extract is not incremental and holds no late data.
    checkpoints: Option<CheckpointStore>,
    /// Set for `incremental`.
    pub delivered_rows: Option<DeliveredRows>,
    /// Set for `holdLateDataUntilNewGroupIsFound`.
    pub delivered_groups: Option<DeliveredGroups>,
}

impl IncrementalState {
    pub fn uses_checkpoint(&self) -> bool {
        self.checkpoints.is_some()
    }

    /// The number of incremental deliveries before this run.
    pub fn delivery_count(&self) -> u128 {
        self.delivered_rows.as_ref().map_or(0, |delivered| delivered.delivery_count)
    }

    /// Phase 1 of the two-phase commit. `DeliveryCoordinator` commits or aborts the checkpoint with `delivery`.
    pub async fn prepare_checkpoint(self, cx: &RunContext, delivery: &Delivery) -> Result<()> {
        let Some(checkpoints) = self.checkpoints else { return Ok(()) };
        let mut checkpoint = PendingCheckpoint::default();
        if let Some(DeliveredRows { cursor, deduplication_set, delivery_count }) = self.delivered_rows {
            deduplication_set.save_to(&mut checkpoint, Some(&cursor))?;
            cursor.save_to(&mut checkpoint);
            save_last_delivery(&mut checkpoint, &delivery.details.naming)?;
            save_integers(&mut checkpoint, DELIVERY_COUNT_ROW_SET, [delivery_count + 1])?;
        }
        if let Some(groups) = self.delivered_groups {
            save_integers(&mut checkpoint, &groups.row_set_name, groups.hashes)?;
        }
        checkpoints.prepare_checkpoint(cx, checkpoint, delivery.get_checkpoint_metadata()).await?;
        Ok(())
    }
}

pub(super) struct DeliveredRows {
    pub cursor: Cursor,
    deduplication_set: DeduplicationSet,
    delivery_count: u128,
}

impl DeliveredRows {
    /// Drops the rows that were delivered before, and records the others as delivered. Preserves their order.
    pub fn filter_new_rows<'a>(&'a mut self, rows: BatchStream<'a>, read: &'a IncrementalRead) -> BatchStream<'a> {
        self.deduplication_set.filter_new_rows_by(rows, &self.cursor, read.cursor_index, &read.identity_indices)
    }
}

/// The `splitBy` values that have been delivered.
pub(super) struct DeliveredGroups {
    split_index: usize,
    row_set_name: String,
    hashes: HashSet<u128>,
}

impl DeliveredGroups {
    /// Returns all of `rows` if one of them has a new split value, and otherwise none.
    pub async fn hold_late_rows(
        &mut self,
        cx: &RunContext,
        mut rows: BatchStream<'_>,
        plan: &Plan,
    ) -> Result<BatchStream<'static>> {
        let old_group_count = self.hashes.len();
        let mut spool = Spool::default();
        let mut key = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            for row in batch.rows() {
                key.clear();
                write_identity_key(row.cell(self.split_index), &plan.columns[self.split_index], &mut key);
                self.hashes.insert(xxh3_128(&key));
            }
            spool.push(batch)?;
        }
        if self.hashes.len() == old_group_count && !spool.is_empty() {
            let warning = format!("Late records are held until a new group is found: {}.", spool.len());
            cx.update_progress(|progress| progress.warnings.push(warning));
            spool = Spool::default();
        }
        spool.stream()
    }
}

pub(super) struct StateLoader<'a> {
    pub cx: &'a RunContext,
    pub catalog: &'a Catalog,
    pub stores: &'a DataStoreRegistry,
    pub spec: &'a ExtractRunSpec,
    pub plan: &'a Plan,
}

impl StateLoader<'_> {
    /// Call it before the source's snapshot is taken.
    pub async fn load_state(
        &self,
        source: &dyn Connector,
        restore_detector: &RestoreDetector,
    ) -> Result<IncrementalState> {
        let plan = self.plan;
        let holds_late_data = self.spec.configuration.settings().hold_late_data_until_new_group_is_found;
        let held_split_index = plan.split_index.filter(|_| holds_late_data);
        let mut state = IncrementalState::default();
        if plan.incremental.is_none() && held_split_index.is_none() {
            return Ok(state);
        }
        let (mut checkpoints, location) = open_checkpoint_store(self.catalog, self.stores, self.spec).await?;
        // No row of another table has been delivered, so starting over repeats none.
        if checkpoints.get_source_table()?.is_some_and(|name| name != plan.select.table.name.to_string()) {
            checkpoints.ignore_saved_state();
        }
        if let Some(read) = &plan.incremental {
            restore_detector.check_target(self.cx, self.spec, &checkpoints).await?;
            state.delivered_rows = Some(self.load_delivered_rows(&checkpoints, source, &location, read).await?);
        }
        if let Some(split_index) = held_split_index {
            let name = format!("groups of {}", plan.columns[split_index].name);
            let row_set_name = qualify_row_set_name(&name, &plan.select.table);
            let hashes = load_integers(&checkpoints, &row_set_name).await?;
            state.delivered_groups = Some(DeliveredGroups { split_index, row_set_name, hashes });
        }
        state.checkpoints = Some(checkpoints);
        Ok(state)
    }

    async fn load_delivered_rows(
        &self,
        checkpoints: &CheckpointStore,
        source: &dyn Connector,
        location: &str,
        read: &IncrementalRead,
    ) -> Result<DeliveredRows> {
        let configuration = &self.spec.configuration;
        let select = &self.plan.select;
        let filters =
            (&configuration.query().filters, configuration.dynamic_filters(), self.spec.format_filter_values());
        let filter_digest = compute_digest(&filters)?;
        let cursor_source = CursorSource {
            store: source,
            location,
            select,
            column: &select.columns[read.cursor_index],
            filter_digest: &filter_digest,
            lookback: configuration.query().cursor_lookback,
            policy: MismatchPolicy::Fail("setExtractCursor"),
        };
        let mut cursor = Cursor::open(checkpoints, &cursor_source).await?;
        self.cx.update_progress(|progress| progress.warnings.extend(cursor.take_warnings()));

        let identity_columns: Vec<_> =
            read.identity_indices.iter().map(|index| select.columns[*index].clone()).collect();
        let layout = DigestLayout::new(&select.table, &identity_columns, filter_digest.clone());
        let row_set_name = qualify_row_set_name("rows", &select.table);
        let deduplication_set = DeduplicationSet::load(checkpoints, &row_set_name, layout).await?;
        let delivery_count = load_integers(checkpoints, DELIVERY_COUNT_ROW_SET).await?.into_iter().max().unwrap_or(0);
        Ok(DeliveredRows { cursor, deduplication_set, delivery_count })
    }
}

/// Includes the table's identity, because a recreated table reuses keys and split values for other rows.
fn qualify_row_set_name(name: &str, table: &Table) -> String {
    format!("{name} in {}", table.identity.as_deref().unwrap_or("the table"))
}

/// Loads a row set whose rows each have one big-endian integer.
async fn load_integers(checkpoints: &CheckpointStore, row_set_name: &str) -> Result<HashSet<u128>> {
    let mut integers = HashSet::default();
    for batch in checkpoints.load_row_set(row_set_name).await?.read()? {
        integers.extend(batch?.rows().filter_map(|row| row.bytes_at(0).try_into().ok()).map(u128::from_be_bytes));
    }
    Ok(integers)
}

fn save_integers(
    checkpoint: &mut PendingCheckpoint,
    row_set_name: &str,
    integers: impl IntoIterator<Item = u128>,
) -> Result<()> {
    let mut rows = Spool::default();
    let mut row = BatchBuilder::default();
    for integer in integers {
        row.clear();
        row.push_cell(Cell::Bytes(&integer.to_be_bytes()));
        rows.push_row(row.end_row())?;
    }
    checkpoint.add_row_set(row_set_name, rows);
    Ok(())
}
