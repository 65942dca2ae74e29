//! Reads and counts records for the API.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::TryStreamExt;

use super::field::Field;
use super::record::layout::{self, ID, reads_undeclared_field};
use super::record::model::Record;
use super::select::select_records;
use super::storage::Storage;
use crate::connector::sql::Database;
use crate::connector::{OrderBy, Reader, Select, Table};
use crate::data::{Condition, DataType, Filter, FilterOperator, PageRange, Row, Value};
use crate::error::{Error, Problems, Result};
use crate::operator::{Aggregate, AggregateFunction};

type RowVisitor<'a> = dyn FnMut(Row<'_>) -> Result<ControlFlow<()>> + Send + 'a;

/// A query for the records of a table or of a test table.
#[derive(Clone)]
pub struct RecordSet {
    database: Arc<dyn Database>,
    table: Table,
    fields: Vec<Field>,
    undeclared_names: Vec<String>,
    unfiltered_count: i64,
    conditions: Vec<Condition>,
}

impl RecordSet {
    /// Without `with_statistics`, it knows no undeclared names and cannot count all records.
    pub(super) fn new(storage: &Storage, storage_name: &str, fields: &[Field], has_update_ts_field: bool) -> Self {
        Self {
            database: storage.get_database_for(storage_name),
            table: storage.build_table(storage_name, layout::build_columns(fields, has_update_ts_field)),
            fields: fields.to_vec(),
            undeclared_names: Vec::new(),
            unfiltered_count: 0,
            conditions: Vec::new(),
        }
    }

    pub(super) fn with_statistics(self, record_count: i64, undeclared_names: Vec<String>) -> Self {
        Self { unfiltered_count: record_count, undeclared_names, ..self }
    }

    pub fn with_filters(mut self, filters: &[Filter]) -> Result<Self> {
        let columns = layout::to_visible_columns(self.table.columns.clone(), &self.undeclared_names);
        let mut problems = Problems::default();
        let conditions = problems.collect_errors("filters", Filter::bind_to_columns(filters, &columns))?;
        problems.into_result()?;
        self.conditions.extend(conditions.into_iter().flatten());
        Ok(self)
    }

    pub(crate) fn with_ids(mut self, ids: &[i64]) -> Self {
        self.conditions.push(layout::build_id_list_condition(&self.table.columns[ID], ids));
        self
    }

    /// Returns the name of the SQL table.
    pub fn get_storage_name(&self) -> &str {
        &self.table.name.name
    }

    /// Selects all columns, in id order.
    pub(crate) fn build_select(&self) -> Select {
        let select = Select::new(&self.table, self.table.columns.clone()).filter(self.conditions.clone());
        Select { order: vec![OrderBy::ascending("id")], ..select }
    }

    /// Calls `visitor` for each row of `select`, until it breaks or fails.
    pub(crate) async fn visit_rows(&self, select: Select, visitor: &mut RowVisitor<'_>) -> Result<()> {
        let mut reader = self.database.begin_read().await?;
        let visitor_result = visit_selected_rows(&mut *reader, select, visitor).await?;
        reader.close().await;
        visitor_result
    }

    /// Returns the ids in ascending order.
    pub(crate) async fn list_ids(&self, limit: Option<u64>) -> Result<Vec<i64>> {
        let select = Select { columns: vec![self.table.columns[ID].clone()], limit, ..self.build_select() };
        let mut ids = Vec::new();
        self.visit_rows(select, &mut |row| {
            ids.push(layout::get_record_id(row)?);
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        Ok(ids)
    }

    /// Returns the records of `range`, whose keys are ids, or None if they take more than `byte_limit`.
    pub async fn read_page(&self, range: &PageRange<i64>, byte_limit: usize) -> Result<Option<Vec<Record>>> {
        let limit = range.limit;
        let after_condition = range.after.map(|id| layout::build_id_condition(FilterOperator::Gt, id));
        let before_condition = range.before.map(|id| layout::build_id_condition(FilterOperator::Lt, id));
        let select = Select {
            order: vec![OrderBy { name: "id".into(), descending: range.is_backward }],
            limit: Some(limit as u64),
            ..self.build_select().filter(after_condition).filter(before_condition)
        };
        // If the database applies the limit, reading to the end keeps the connection reusable.
        let is_pushed_down = self.is_pushed_down();
        let mut records = Vec::new();
        let mut byte_count = 0;
        self.visit_rows(select, &mut |row| {
            byte_count += row.bytes().len();
            if byte_count > byte_limit {
                return Ok(ControlFlow::Break(()));
            }
            records.push(Record::from_row(row, &self.fields)?);
            Ok(if is_pushed_down || records.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })
        .await?;
        Ok((byte_count <= byte_limit).then_some(records))
    }

    pub async fn count_records(&self) -> Result<i64> {
        if self.conditions.is_empty() {
            return Ok(self.unfiltered_count);
        }
        let mut select = Select::new(&self.table, Vec::new()).filter(self.conditions.clone());
        let is_pushed_down = self.is_pushed_down();
        if is_pushed_down {
            select.aggregates.push(Aggregate {
                function: AggregateFunction::Count,
                column: None,
                name: "count".into(),
            });
        }
        let mut record_count = 0;
        self.visit_rows(select, &mut |row| {
            if !is_pushed_down {
                record_count += 1;
            } else if let Value::Int(count) = row.cell(0).decode(DataType::Int64) {
                record_count += count;
            } else {
                return Err(Error::internal("the count of records is not an integer"));
            }
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        Ok(record_count)
    }

    /// Whether the database evaluates all conditions.
    fn is_pushed_down(&self) -> bool {
        !self.conditions.iter().any(reads_undeclared_field)
    }
}

/// The outer error is the database's. The inner one is the visitor's, after which the reader can still be closed.
async fn visit_selected_rows(
    reader: &mut dyn Reader,
    select: Select,
    visitor: &mut RowVisitor<'_>,
) -> Result<Result<()>> {
    let mut batches = select_records(reader, select).await?;
    while let Some(batch) = batches.try_next().await? {
        for row in batch.rows() {
            match visitor(row) {
                Ok(ControlFlow::Continue(())) => {}
                end => return Ok(end.map(drop)),
            }
        }
    }
    Ok(Ok(()))
}
