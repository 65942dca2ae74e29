//! Computes the destination keys of source rows that a run has not read.

use futures::TryStreamExt;

use crate::connector::Reader;
use crate::data::Row;
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::diff::RetainedKeys;
use crate::transfer::execute::link_storages::LinkStorages;
use crate::transfer::execute::read::{ReadOutput, SourceScan, TableInput};
use crate::transfer::execute::{join, map};
use crate::transfer::plan::MappingPlan;
use crate::transfer::rows::for_each_row;

/// Passes source rows through the read, join and map stages for their destination key alone. A row whose key cannot be
/// mapped is added to `retained_keys`, so that nothing is deleted for it.
pub struct KeyScan<'a, 'l> {
    pub table: TableContext<'a>,
    pub key_mapping: &'a MappingPlan,
    pub source: &'a mut dyn Reader,
    pub destination: &'a mut dyn Reader,
    pub links: &'a mut LinkStorages<'l>,
}

impl KeyScan<'_, '_> {
    pub async fn add_all_keys(self, retained_keys: &mut RetainedKeys) -> Result<()> {
        let key = &self.key_mapping.key;
        let mut unmappable_rows =
            self.map_keys(TableInput::Table(None), &mut |row| retained_keys.add(row, key)).await?;
        for_each_row(&mut unmappable_rows, |row| retained_keys.add(row, key))
    }

    /// Returns the mapped rows for `deleted_keys`.
    pub async fn map_deleted_keys(self, deleted_keys: Spool, retained_keys: &mut RetainedKeys) -> Result<Spool> {
        let key = &self.key_mapping.key;
        let input = TableInput::Changes { rows: deleted_keys, deleted_keys: Spool::default() };
        let mut rows = Spool::default();
        let mut unmappable_rows = self.map_keys(input, &mut |row| rows.push_row(row)).await?;
        for_each_row(&mut unmappable_rows, |row| retained_keys.add(row, key))?;
        Ok(rows)
    }

    /// Calls `on_row` with each valid mapped row, and returns the others.
    async fn map_keys(
        self,
        mut input: TableInput,
        on_row: &mut (dyn FnMut(Row<'_>) -> Result<()> + Send),
    ) -> Result<Spool> {
        let Self { table, key_mapping, source, destination, links } = self;
        let mut unmappable_rows = Spool::default();
        let mut output = ReadOutput::default();
        let scan = SourceScan { table, mapping: key_mapping, input: &mut input, output: &mut output };
        let work_rows = join::apply_steps(scan, source, destination, links).await?;
        let requires_key = true;
        let mut batches =
            map::convert_rows(key_mapping, work_rows, requires_key, |row, _| unmappable_rows.push_row(row));
        while let Some(batch) = batches.try_next().await? {
            for row in batch.rows() {
                on_row(row)?;
            }
        }
        drop(batches);
        Ok(unmappable_rows)
    }
}
