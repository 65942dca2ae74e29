//! Detects that an entry of a look-up table has changed, which outdates rows that a cursor does not read again.
//!
//! For a small table the checkpoint holds a hash of each entry, so that a new entry resets no cursor. For a large one it
//! holds a digest of all rows.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::fingerprint::can_compare_all;
use super::row_sets::LOOKUP_ENTRIES;
use crate::checkpoint::{CheckpointStore, PendingCheckpoint, ResetCause};
use crate::connector::{Reader, Select};
use crate::data::{BatchBuilder, Cell};
use crate::error::Result;
use crate::limits::MAX_TRACKED_LOOKUP_ROWS;
use crate::operator::Spool;
use crate::transfer::LookupSide;
use crate::transfer::plan::{MappingStep, Plan, PlanNode};
use crate::transfer::rows::{for_each_row, get_bytes, get_last_cell, read_rows, write_scratch_row};

/// The hash of each result, by the hash of its key.
type Entries = BTreeMap<u64, u64>;

enum TableState {
    Entries(Entries),
    /// For more than `MAX_TRACKED_LOOKUP_ROWS` rows: the sum of their hashes, which does not depend on their order.
    Digest(u128),
}

/// By the table, key field and result field of each look-up.
///
/// Stored as a row for each look-up: that name, and then either the pairs of hashes in one cell, or null and the digest.
#[derive(Default)]
pub(super) struct LookupEntries(BTreeMap<String, TableState>);

impl LookupEntries {
    /// Reads the look-up tables, and compares them with the saved entries.
    pub async fn read_and_compare(
        plan: &Plan,
        root: &PlanNode,
        checkpoint_store: &CheckpointStore,
        source: &mut dyn Reader,
        destination: &mut dyn Reader,
    ) -> Result<(Self, Option<ResetCause>)> {
        let selects = list_tracked_lookups(plan, root);
        let mut current = Self::default();
        let mut reset_cause = None;
        if selects.is_empty() {
            return Ok((current, reset_cause));
        }
        let mut saved = Self::load(checkpoint_store).await?;
        for (name, (side, select)) in selects {
            let table = select.table.name.to_string();
            let mut state = match side {
                LookupSide::Source => read_table_state(source, select).await?,
                LookupSide::Destination => read_table_state(destination, select).await?,
            };
            let has_changed = match (&mut state, saved.0.remove(&name)) {
                (_, None) => false,
                (TableState::Entries(entries), Some(TableState::Entries(saved_entries))) => {
                    keep_deleted_entries(&saved_entries, entries);
                    entries.iter().any(|(key, result)| saved_entries.get(key).is_some_and(|saved| saved != result))
                }
                (TableState::Digest(digest), Some(TableState::Digest(saved_digest))) => *digest != saved_digest,
                _ => true,
            };
            if has_changed {
                reset_cause = Some(ResetCause::LookupChanged { table });
            }
            current.0.insert(name, state);
        }
        Ok((current, reset_cause))
    }

    async fn load(checkpoint_store: &CheckpointStore) -> Result<Self> {
        let mut saved = Self::default();
        for_each_row(&mut checkpoint_store.load_row_set(LOOKUP_ENTRIES).await?, |row| {
            let state = if let Cell::Bytes(bytes) = row.cell(1) {
                let (hashes, _) = bytes.as_chunks::<8>();
                let (pairs, _) = hashes.as_chunks::<2>();
                let pairs = pairs.iter().map(|[key, result]| (u64::from_be_bytes(*key), u64::from_be_bytes(*result)));
                TableState::Entries(pairs.collect())
            } else {
                // A digest that cannot be read matches no table, so the run compares all rows.
                TableState::Digest(get_bytes(get_last_cell(row)).try_into().map_or(0, u128::from_be_bytes))
            };
            saved.0.insert(String::from_utf8_lossy(row.bytes_at(0)).into_owned(), state);
            Ok(())
        })?;
        Ok(saved)
    }

    pub fn save_to(&self, checkpoint: &mut PendingCheckpoint) -> Result<()> {
        let mut rows = Spool::default();
        let mut scratch = BatchBuilder::default();
        for (name, state) in &self.0 {
            let name = Cell::Bytes(name.as_bytes());
            match state {
                TableState::Entries(entries) => {
                    let hashes = entries.iter().flat_map(|(key, result)| [key, result]);
                    let bytes: Vec<u8> = hashes.flat_map(|hash| hash.to_be_bytes()).collect();
                    rows.push_row(write_scratch_row([name, Cell::Bytes(&bytes)], &mut scratch))?;
                }
                TableState::Digest(digest) => {
                    let bytes = digest.to_be_bytes();
                    rows.push_row(write_scratch_row([name, Cell::Null, Cell::Bytes(&bytes)], &mut scratch))?;
                }
            }
        }
        checkpoint.add_row_set(LOOKUP_ENTRIES, rows);
        Ok(())
    }
}

/// The look-ups whose change a full compare would apply to the destination, by name.
fn list_tracked_lookups<'a>(plan: &Plan, root: &'a PlanNode) -> BTreeMap<String, (LookupSide, &'a Select)> {
    let mut selects = BTreeMap::new();
    // Appended rows are never updated, and moved rows cannot be read again.
    if !can_compare_all(plan, root) || plan.has_move {
        return selects;
    }
    for node in root.list_subtree() {
        for step in &node.mapping.steps {
            let (side, select, field_name) = match step {
                MappingStep::Lookup { select, field_name, .. } => (LookupSide::Source, select, field_name),
                // The planner allows an updated field no look-up in a table that an incremental run writes.
                MappingStep::DestinationLookup(lookup) => (LookupSide::Destination, &lookup.select, &lookup.field_name),
                _ => continue,
            };
            let is_updated = node.definition().update
                && !node.mapping.fields.iter().any(|field| field.insert_only && field.column.name == *field_name);
            if is_updated {
                let [key_field, result_field] = [&select.columns[0].name, &select.columns[1].name];
                let suffix = if side == LookupSide::Destination { "\0destination" } else { "" };
                selects.insert(format!("{}\0{key_field}\0{result_field}{suffix}", select.table.name), (side, select));
            }
        }
    }
    selects
}

async fn read_table_state(reader: &mut dyn Reader, select: &Select) -> Result<TableState> {
    let mut buffer = Vec::new();
    let mut hash_cell = |cell: Cell<'_>| {
        buffer.clear();
        cell.write(&mut buffer);
        xxh3_64(&buffer)
    };
    let mut entries = Entries::new();
    let mut digest = 0u128;
    let mut row_count = 0;
    let mut batches = read_rows(reader, select);
    while let Some(batch) = batches.try_next().await? {
        row_count += batch.len();
        for row in batch.rows() {
            digest = digest.wrapping_add(xxh3_128(row.bytes()));
            if row_count <= MAX_TRACKED_LOOKUP_ROWS {
                // The maximum does not depend on the order of rows with the same key.
                let result = entries.entry(hash_cell(row.cell(0))).or_default();
                *result = hash_cell(row.cell(1)).max(*result);
            }
        }
    }
    Ok(if row_count <= MAX_TRACKED_LOOKUP_ROWS { TableState::Entries(entries) } else { TableState::Digest(digest) })
}

/// Keeps them as far as there is room, since one may return with another result.
fn keep_deleted_entries(saved: &Entries, current: &mut Entries) {
    for (&key, &result) in saved {
        if current.len() < 2 * MAX_TRACKED_LOOKUP_ROWS {
            current.entry(key).or_insert(result);
        }
    }
}
