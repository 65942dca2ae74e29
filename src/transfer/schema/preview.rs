//! Lets a dry run read destination tables as they would be after their alterations.

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future};

use crate::connector::{Constraints, Reader, References, Select, Table, TableAlteration, TableName};
use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Column, ConversionError, Converter, Rounding};
use crate::error::{Error, Result};
use crate::transfer::plan::Plan;

/// Like `Connector::begin_locked_read` on the destination, for `tables` as the plan describes them.
pub async fn begin_preview_read(plan: &Plan, tables: &[&Table]) -> Result<Box<dyn Reader>> {
    if plan.alterations.is_empty() {
        return plan.destination.begin_locked_read(tables).await;
    }
    let alterations = plan.alterations.clone();
    let stored_tables: Vec<_> =
        tables.iter().map(|&table| find_stored_table(&plan.alterations, table).unwrap_or(table)).collect();
    let inner = plan.destination.begin_locked_read(&stored_tables).await?;
    Ok(Box::new(PreviewReader { inner, alterations }))
}

/// Returns None if `table` has no alteration.
fn find_stored_table<'a>(alterations: &'a [TableAlteration], table: &Table) -> Option<&'a Table> {
    alterations.iter().map(|alteration| &alteration.before).find(|stored| stored.name == table.name)
}

struct PreviewReader {
    inner: Box<dyn Reader>,
    alterations: Vec<TableAlteration>,
}

/// How a cell of an altered table is computed from a stored row.
enum CellSource {
    /// The column is yet to be added.
    Null,
    Stored(usize),
    Widened(usize, Box<Converter>),
}

/// Returns the select of the stored table, and the source of each column of `select`.
fn rewrite_select(select: &Select, stored_table: &Table) -> (Select, Vec<CellSource>) {
    let mut columns = Vec::new();
    let mut sources = Vec::new();
    for column in &select.columns {
        let Some(stored) = stored_table.columns.iter().find(|stored| stored.name == column.name) else {
            sources.push(CellSource::Null);
            continue;
        };
        if stored.data_type == column.data_type {
            sources.push(CellSource::Stored(columns.len()));
        } else {
            sources.push(CellSource::Widened(columns.len(), Box::new(Converter::new(stored, column, Rounding::Never))));
        }
        columns.push(stored.clone());
    }
    // A select needs a column in order to return rows.
    if columns.is_empty() && select.aggregates.is_empty() {
        columns.extend(stored_table.columns.first().cloned());
    }
    let first_aggregate_index = columns.len();
    sources.extend((0..select.aggregates.len()).map(|index| CellSource::Stored(first_aggregate_index + index)));
    (Select { table: stored_table.clone(), columns, ..select.clone() }, sources)
}

fn convert_batch(batch: &Batch, sources: &[CellSource]) -> Result<Batch> {
    let mut converted = BatchBuilder::default();
    let mut cells = Vec::new();
    for row in batch.rows() {
        cells.clear();
        cells.extend(row.cells());
        for source in sources {
            match source {
                CellSource::Null => converted.push_cell(Cell::Null),
                CellSource::Widened(index, converter) if !matches!(cells[*index], Cell::Invalid(..)) => {
                    converter.convert_into(cells[*index], &mut converted).map_err(Error::internal)?;
                }
                CellSource::Stored(index) | CellSource::Widened(index, _) => converted.push_cell(cells[*index]),
            }
        }
        converted.end_row();
    }
    Ok(converted.finish())
}

impl PreviewReader {
    fn is_added_column(&self, table_name: &TableName, column: &Column) -> bool {
        let alteration = self.alterations.iter().find(|alteration| alteration.before.name == *table_name);
        alteration.is_some_and(|alteration| alteration.before.columns.iter().all(|stored| stored.name != column.name))
    }
}

#[async_trait]
impl Reader for PreviewReader {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        let Some(stored_table) = find_stored_table(&self.alterations, &select.table) else {
            return self.inner.select(select).await;
        };
        let (stored_select, sources) = rewrite_select(select, stored_table);
        let batches = self.inner.select(&stored_select).await?;
        Ok(batches.and_then(move |batch| future::ready(convert_batch(&batch, &sources))).boxed())
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        match find_stored_table(&self.alterations, &select.table) {
            Some(stored_table) => self.inner.estimate_row_count(&rewrite_select(select, stored_table).0).await,
            None => self.inner.estimate_row_count(select).await,
        }
    }

    async fn normalize_texts(
        &mut self,
        column: &Column,
        texts: &[&str],
    ) -> Result<Vec<Result<String, ConversionError>>> {
        self.inner.normalize_texts(column, texts).await
    }

    async fn read_collation(&mut self, table: &TableName, column: &Column) -> Result<Option<String>> {
        if self.is_added_column(table, column) {
            return Ok(None);
        }
        self.inner.read_collation(table, column).await
    }

    async fn is_case_insensitive(&mut self, table: &TableName, column: &Column) -> Result<bool> {
        Ok(!self.is_added_column(table, column) && self.inner.is_case_insensitive(table, column).await?)
    }

    async fn read_constraints(&mut self, table: &TableName) -> Result<Constraints> {
        self.inner.read_constraints(table).await
    }

    async fn list_base_tables(&mut self, table: &TableName) -> Result<Vec<String>> {
        self.inner.list_base_tables(table).await
    }

    async fn list_references(&mut self, table: &TableName) -> Result<References> {
        self.inner.list_references(table).await
    }

    async fn can_list_all_foreign_keys(&mut self) -> Result<bool> {
        self.inner.can_list_all_foreign_keys().await
    }

    async fn close(self: Box<Self>) {
        self.inner.close().await;
    }
}
