//! Verifies that a destination table still holds the rows below the watermark.

use super::fingerprint::is_append_only;
use crate::checkpoint::{ResetCause, RowSample, RowState, SampledRow, Sampler, TableBinding, TableIdentity};
use crate::connector::{Reader, Select};
use crate::data::{BatchBuilder, Column, DataType, Row};
use crate::error::Result;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{has_rows, write_row};

const SAMPLE_ROW_COUNT: usize = 4;

pub(super) struct DestinationTable<'a> {
    pub node: &'a PlanNode,
    pub identity: TableIdentity,
    /// Whether `find_reset_cause` has found that a consumer emptied the table.
    pub is_drained: bool,
    sampler: Sampler<'a>,
}

pub(super) fn list_mapped_columns(node: &PlanNode) -> Vec<Column> {
    node.mapping.fields.iter().map(|field| field.column.clone()).collect()
}

pub(super) async fn has_destination_rows(reader: &mut dyn Reader, node: &PlanNode) -> Result<bool> {
    Ok(node.destination_exists
        && has_rows(reader, &Select::new(&node.destination_table, node.get_key_columns())).await?)
}

impl<'a> DestinationTable<'a> {
    pub fn new(node: &'a PlanNode, identity: TableIdentity) -> Self {
        let columns = list_mapped_columns(node);
        let mut key = node.get_key_columns();
        if key.is_empty() {
            let is_comparable = |column: &&Column| !matches!(column.data_type, DataType::Json | DataType::Float32);
            key.extend(columns.iter().find(is_comparable).cloned());
        }
        Self { node, identity, is_drained: false, sampler: Sampler::new(&node.destination_table, key, &columns) }
    }

    pub async fn find_reset_cause(
        &mut self,
        reader: &mut dyn Reader,
        saved: Option<&TableBinding>,
    ) -> Result<Option<ResetCause>> {
        let table = self.identity.name.clone();
        let Some(saved) = saved.filter(|saved| saved.identity.name == table) else {
            return Ok(Some(ResetCause::OtherDestination { table }));
        };
        let is_intact = if !self.node.destination_exists {
            saved.sample.rows.is_empty()
        } else if is_append_only(&self.node.transfer) {
            let has_appended_rows = self.has_appended_rows(reader, saved).await?;
            // The commit marker has shown that the rows were delivered here, and a consumer may truncate the table.
            self.is_drained = !has_appended_rows
                && self.identity.has_same_address(&saved.identity)
                && !has_destination_rows(reader, self.node).await?;
            has_appended_rows || self.is_drained
        } else {
            self.has_upserted_rows(reader, saved).await?
        };
        Ok((!is_intact).then_some(ResetCause::DestinationChanged { table }))
    }

    async fn has_upserted_rows(&self, reader: &mut dyn Reader, saved: &TableBinding) -> Result<bool> {
        if self.identity.has_new_storage(&saved.identity) || !self.identity.has_same_definition(&saved.identity) {
            return Ok(false);
        }
        Ok(self.sampler.compare(reader, &saved.sample).await?.iter().all(|state| *state == RowState::Intact))
    }

    /// Consumers may delete old rows from an append-only table, and it may have no index. So its first rows are tried
    /// before any look-up, and one sampled row is enough. A copy of the table must have the row that was written last.
    async fn has_appended_rows(&self, reader: &mut dyn Reader, saved: &TableBinding) -> Result<bool> {
        let has_new_storage = self.identity.has_new_storage(&saved.identity);
        // The table was neither truncated nor replaced, so a consumer has deleted any rows that are missing.
        let is_same_storage =
            !has_new_storage && self.identity.has_exact_version() && saved.identity.has_exact_version();
        if is_same_storage || saved.sample.rows.is_empty() {
            return Ok(true);
        }
        let first_rows = self.sampler.read_first(reader, SAMPLE_ROW_COUNT as u64).await?;
        if !has_new_storage && first_rows.iter().any(|row| saved.sample.rows.contains(row)) {
            return Ok(true);
        }
        // The saved key is used, since an edit of the mappings may have chosen another.
        let table = &self.node.destination_table;
        let saved_key = saved.sample.get_key_fields().iter().map(|name| table.get_column(name).cloned());
        let Ok(saved_key) = saved_key.collect::<Result<Vec<_>>>() else { return Ok(!first_rows.is_empty()) };
        let states =
            Sampler::new(table, saved_key, &list_mapped_columns(self.node)).compare(reader, &saved.sample).await?;
        let lacks_last_written_row = has_new_storage && states[0] == RowState::Missing;
        Ok(states.iter().any(|state| *state < RowState::Overwritten) && !lacks_last_written_row)
    }

    fn sample_mapped_row(&self, mapped_row: Row<'_>) -> Option<SampledRow> {
        let fields = &self.node.mapping.fields;
        let get_cell =
            |column: &Column| Some(mapped_row.cell(fields.iter().position(|field| field.column.name == column.name)?));
        let cells = self.sampler.build_select().columns.iter().map(get_cell).collect::<Option<Vec<_>>>()?;
        self.sampler.sample_row(write_row(cells, &mut BatchBuilder::default()))
    }

    /// Samples the table after the run's writes. `last_written_rows` come first, since a table that is restored from a
    /// backup lacks those.
    pub async fn read_sample(
        &self,
        reader: &mut dyn Reader,
        last_written_rows: &[Vec<u8>],
        saved: Option<&RowSample>,
    ) -> Result<RowSample> {
        let mut rows: Vec<_> =
            last_written_rows.iter().filter_map(|bytes| self.sample_mapped_row(Row::new(bytes))).collect();
        if is_append_only(&self.node.transfer) {
            let first_rows = self.sampler.read_first(reader, SAMPLE_ROW_COUNT as u64).await?;
            // A procedure of the run may have consumed all rows.
            if first_rows.is_empty() {
                rows.clear();
            }
            rows.extend(first_rows);
            return Ok(self.sampler.build_sample(rows));
        }
        let saved_rows = saved.map_or(&[][..], |saved| &saved.rows);
        let keys: Vec<_> = rows.iter().chain(saved_rows).map(SampledRow::get_key).collect();
        rows = self.sampler.read_keys(reader, &keys).await?;
        rows.truncate(SAMPLE_ROW_COUNT);
        if rows.is_empty() {
            rows = self.sampler.read_first(reader, SAMPLE_ROW_COUNT as u64).await?;
        }
        Ok(self.sampler.build_sample(rows))
    }
}
