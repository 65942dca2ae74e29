//! The description of a read.

use super::{Table, TableName};
use crate::data::{Column, Condition, FilterOperator, Value};
use crate::operator::Aggregate;

/// Every store applies `conditions` and `limit`. `aggregates` and `order` need `Capabilities::supports_queries`.
#[derive(Clone, Debug)]
pub struct Select {
    pub table: Table,
    pub columns: Vec<Column>,
    /// Text is compared by its bytes, regardless of the column's collation, and decimals by value.
    pub conditions: Vec<Condition>,
    /// If not empty, rows are grouped by the exact values of `columns`, and the aggregates follow those in each row.
    pub aggregates: Vec<Aggregate>,
    /// Text is ordered by its bytes, an enum by `Column::enum_labels`, and nulls come last.
    pub order: Vec<OrderBy>,
    pub limit: Option<u64>,
    /// In a writer: locks the selected rows against changes until the transaction ends.
    pub locks_rows: bool,
    /// The consumer is faster than one connection, so the store may read on two.
    pub allow_parallel_scan: bool,
    /// A malformed line of a file becomes a row of invalid cells, regardless of `conditions`, and the cell of the line
    /// column contains the error message. Otherwise such a line fails the read.
    pub includes_malformed_rows: bool,
    /// The names of columns that identify a row. A value that reading would truncate, such as Parquet's nanoseconds, is
    /// invalid in these.
    pub exact_columns: Vec<String>,
    /// Keeps only the rows that match a row of this parent by collation, but not exactly. Only for a store whose
    /// `Reader::read_collation` returns collations.
    pub inexact_parent: Option<Box<CollatedParent>>,
    /// The store may omit the rows below it, even if they satisfy `conditions`.
    pub watermark: Option<Box<Watermark>>,
}

impl Select {
    pub fn new(table: &Table, columns: Vec<Column>) -> Self {
        Self {
            table: table.clone(),
            columns,
            conditions: Vec::new(),
            aggregates: Vec::new(),
            order: Vec::new(),
            limit: None,
            locks_rows: false,
            allow_parallel_scan: false,
            includes_malformed_rows: false,
            exact_columns: Vec::new(),
            inexact_parent: None,
            watermark: None,
        }
    }

    pub fn filter(mut self, conditions: impl IntoIterator<Item = Condition>) -> Self {
        self.conditions.extend(conditions);
        self
    }

    /// `condition` is that of `Cursor::build_condition`, whose first alternative is the watermark.
    pub fn filter_by_cursor(mut self, condition: Option<Condition>) -> Self {
        let lower_bound = match &condition {
            Some(Condition::AnyOf(alternatives)) => alternatives.first(),
            other => other.as_ref(),
        };
        if let Some(Condition::Compare { column, operator: FilterOperator::Gte, values }) = lower_bound {
            self = self.with_watermark(column, values.first().cloned());
        }
        self.filter(condition)
    }

    pub fn with_watermark(self, column: &Column, value: Option<Value<'static>>) -> Self {
        Self { watermark: value.map(|value| Box::new(Watermark { column: column.clone(), value })), ..self }
    }

    pub fn with_parallel_scan(self) -> Self {
        Self { allow_parallel_scan: true, ..self }
    }

    /// The columns of the result: `columns`, then one for each aggregate.
    pub fn get_output_columns(&self) -> Vec<Column> {
        self.columns.iter().cloned().chain(self.aggregates.iter().map(Aggregate::get_output_column)).collect()
    }

    /// Whether it returns one row for each row of the table, up to `limit`.
    pub(super) fn reads_whole_table(&self) -> bool {
        self.conditions.is_empty() && self.aggregates.is_empty()
    }

    pub(super) fn apply_limit(&self, row_count: u64) -> u64 {
        self.limit.map_or(row_count, |limit| limit.min(row_count))
    }
}

/// The lowest value of a cursor's column that a run needs.
#[derive(Clone, Debug)]
pub struct Watermark {
    pub column: Column,
    pub value: Value<'static>,
}

/// The values by which the rows of a child table are linked to those of its parent.
#[derive(Clone, Copy)]
pub struct ParentKeys<'a> {
    /// Reads the parent's linked columns.
    pub select: &'a Select,
    /// The child's field for each column of `select`.
    pub child_fields: &'a [String],
}

/// The rows of `table` that satisfy `conditions`. At least one of `links` has a collation.
#[derive(Clone, Debug)]
pub struct CollatedParent {
    pub table: TableName,
    pub conditions: Vec<Condition>,
    pub links: Vec<CollatedLink>,
    /// Whether `links` cover the primary key of `table`.
    pub is_indexed: bool,
}

/// A column of a child table and the matching column of its parent, each with the result of `Reader::read_collation`.
#[derive(Clone, Debug)]
pub struct CollatedLink {
    pub child: Column,
    pub parent: Column,
    pub child_collation: Option<String>,
    pub parent_collation: Option<String>,
}

/// One term of a sort order.
#[derive(Clone, Debug)]
pub struct OrderBy {
    /// The name of a column of the table, or of an aggregate.
    pub name: String,
    pub descending: bool,
}

impl OrderBy {
    pub fn ascending(name: impl Into<String>) -> Self {
        Self { name: name.into(), descending: false }
    }
}
