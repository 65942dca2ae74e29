//! Verifies that the destination keys of a link storage still belong to the rows that they were generated for.
//!
//! A generator only returns keys above all that the table holds. So while the linked row with the highest key is
//! unchanged, no linked key has been generated again, and one lookup verifies the whole storage. Otherwise the links
//! above the highest unchanged row are checked one by one.

use std::cmp::Ordering;

use foldhash::HashSet;
use futures::TryStreamExt;

use super::{Link, LinkDestination, LinkStorage, decode_key, read_all};
use crate::catalog::Catalog;
use crate::checkpoint::binding::TableIdentity;
use crate::checkpoint::sample::{
    KeyValues, RowSample, RowState, SampledRow, Sampler, compare_keys, encode_key, is_uuid,
};
use crate::connector::Reader;
use crate::data::BatchBuilder;
use crate::error::{Error, Result};
use crate::operator::Spool;

const HIGHEST_KEY_COUNT: usize = 8;
const LOWEST_KEY_COUNT: usize = 2;
/// An edit that changes this many fields, and leaves none, is less likely than a new row under the same key.
const MIN_REPLACED_FIELD_COUNT: usize = 3;

/// The table that a storage's destination keys point to.
pub struct LinkedTable<'a> {
    pub catalog: &'a Catalog,
    pub storage_name: &'a str,
    pub storage: &'a LinkStorage,
    pub identity: &'a TableIdentity,
    /// Its key is the generated key.
    pub sampler: Sampler<'a>,
}

#[derive(Default)]
pub struct LinkScan {
    /// Rows of `Link` that remove the links whose rows are gone.
    pub removals: Spool,
    /// Of the checked links, those whose key the table has.
    pub existing_count: u64,
    extreme_keys: ExtremeKeys,
}

/// The highest and the lowest of the keys that are added, in descending order.
#[derive(Default)]
struct ExtremeKeys(Vec<KeyValues>);

impl ExtremeKeys {
    fn add(&mut self, key: KeyValues) {
        if let Err(index) = self.0.binary_search_by(|known| compare_keys(&key, known)) {
            self.0.insert(index, key);
            if self.0.len() > HIGHEST_KEY_COUNT + LOWEST_KEY_COUNT {
                self.0.remove(HIGHEST_KEY_COUNT);
            }
        }
    }
}

/// `cause` is a clause that follows "because".
pub fn build_link_error(storage_name: &str, cause: &str) -> Error {
    Error::failed(format!(
        "The links in \"{storage_name}\" may point to other rows than they were saved for, because {cause}. Nothing was \
         changed. Call resetLinks with keep: true if the links are right for the present tables, or with keep: false \
         to drop them, so that their rows are inserted again."
    ))
}

impl LinkedTable<'_> {
    /// Whether links were added or changed that the sample does not account for.
    fn needs_full_scan(&self) -> bool {
        self.storage.binding.destination.as_ref().is_none_or(|saved| saved.generation != self.storage.generation)
    }

    /// Fails if a linked key may now belong to another row. Links to rows that are gone must be removed, before the
    /// table generates their keys again.
    pub async fn verify(&self, reader: &mut dyn Reader) -> Result<LinkScan> {
        if let Some(saved) = self.storage.binding.get_sampled_destination() {
            let states = self.sampler.compare(reader, &saved.sample).await?;
            if states[0] != RowState::Intact {
                self.verify_changed(reader, saved, &states).await?;
                return self.scan_links(reader, None).await;
            }
        }
        if self.needs_full_scan() { self.scan_links(reader, None).await } else { Ok(LinkScan::default()) }
    }

    /// For a table whose highest linked row was edited, deleted or replaced.
    async fn verify_changed(
        &self,
        reader: &mut dyn Reader,
        saved: &LinkDestination,
        states: &[RowState],
    ) -> Result<()> {
        let identity = self.identity;
        let name = &identity.name;
        let intact_index = states.iter().position(|state| *state == RowState::Intact);
        if intact_index.is_none()
            && !(identity.has_same_address(&saved.identity) && self.sampler.has_same_key(&saved.sample))
        {
            let cause = format!(
                "they belong to the table \"{}\" as it was at the last run, and the destination \"{name}\" does not hold its rows",
                saved.identity.name
            );
            return Err(build_link_error(self.storage_name, &cause));
        }
        let changed = &states[..intact_index.unwrap_or(states.len())];
        let is_same_generator = identity.has_same_address(&saved.identity)
            && identity.has_same_version(&saved.identity)
            && !identity.reuses_keys();
        let has_intact_row = intact_index.is_some();
        // A generator can be restarted without a change of the version, so its version alone proves nothing.
        let looks_like_edits = match states[0] {
            _ if has_intact_row && changed.iter().all(|state| state.is_edit()) => true,
            _ if !is_same_generator => false,
            RowState::Missing => has_intact_row && changed.iter().all(|state| *state == RowState::Missing),
            RowState::Recognized => true,
            RowState::Edited => has_intact_row || identity.has_exact_version(),
            RowState::Replaced if self.sampler.fields.len() >= MIN_REPLACED_FIELD_COUNT => false,
            _ => has_intact_row,
        };
        let has_random_keys = saved.sample.rows.iter().all(|row| row.get_key().iter().any(is_uuid));
        if looks_like_edits || has_random_keys {
            return Ok(());
        }
        let verified_key = intact_index.map(|index| saved.sample.rows[index].get_key());
        match self.scan_links(reader, verified_key.as_ref()).await?.existing_count {
            0 => Ok(()),
            row_count => {
                let cause = format!(
                    "the rows under the {row_count} highest linked keys of \"{name}\" were changed or deleted by another \
                     program, and the table may have generated these keys again"
                );
                Err(build_link_error(self.storage_name, &cause))
            }
        }
    }

    /// Looks up the saved links whose key is above `verified_key`.
    async fn scan_links(&self, reader: &mut dyn Reader, verified_key: Option<&KeyValues>) -> Result<LinkScan> {
        let key_sampler = Sampler::new(self.sampler.table, self.sampler.key.clone(), &[]);
        let mut scan = LinkScan::default();
        let mut scratch = BatchBuilder::default();
        let mut batches = read_all(self.catalog, self.storage_name);
        while let Some(batch) = batches.try_next().await? {
            let mut checked_links = Vec::new();
            let mut keys = Vec::new();
            for link in batch.rows().map(Link::from_row) {
                let key = link.destination.and_then(|key| self.sampler.convert_key(decode_key(key)));
                if let Some(key) = key
                    && verified_key.is_none_or(|verified| compare_keys(&key, verified) == Ordering::Greater)
                {
                    checked_links.push(link);
                    keys.push(key);
                }
            }
            let mut existing = HashSet::default();
            key_sampler.visit_keys(reader, &keys, |row| _ = existing.insert(encode_key(&row.get_key()))).await?;
            for (link, key) in checked_links.into_iter().zip(keys) {
                if existing.contains(&encode_key(&key)) {
                    scan.existing_count += 1;
                    scan.extreme_keys.add(key);
                } else {
                    scratch.clear();
                    scan.removals.push_row(Link { destination: None, ..link }.write_row(&mut scratch))?;
                }
            }
        }
        Ok(scan)
    }

    /// Samples the table after a run's writes. `changes` are the run's rows of `Link`. Also returns the removals of
    /// links that turn out to have no row, which must be applied before `changes`.
    pub async fn read_sample(&self, reader: &mut dyn Reader, changes: Vec<&mut Spool>) -> Result<(RowSample, Spool)> {
        let saved = self.storage.binding.destination.as_ref().map_or(&[][..], |saved| &saved.sample.rows);
        let saved_keys: Vec<_> = saved.iter().map(SampledRow::get_key).collect();
        let mut added = ExtremeKeys::default();
        for spool in changes {
            for batch in spool.read()? {
                for key in batch?.rows().filter_map(|row| Link::from_row(row).destination) {
                    if let Some(key) = self.sampler.convert_key(decode_key(key)) {
                        added.add(key);
                    }
                }
            }
        }
        let merge_keys = |keys: Vec<KeyValues>| {
            let mut merged = ExtremeKeys(added.0.clone());
            for key in keys {
                merged.add(key);
            }
            merged.0
        };
        if !self.needs_full_scan() {
            let keys = merge_keys(saved_keys);
            let rows = self.sampler.read_keys(reader, &keys).await?;
            if rows.len() == keys.len() {
                return Ok((self.sampler.build_sample(rows), Spool::default()));
            }
        }
        let scan = self.scan_links(reader, None).await?;
        let rows = self.sampler.read_keys(reader, &merge_keys(scan.extreme_keys.0)).await?;
        Ok((self.sampler.build_sample(rows), scan.removals))
    }
}
