//! Bulk updates and deletes join the target table, `t`, with a temporary staging table, `s`, that contains the input
//! rows. This module builds the fragments that all databases share; each one's `statements` module assembles them.

use super::Dialect;
use super::condition::build_conjunction;
use super::expression::{build_column_reference, build_comparable_column, is_text};
use super::query::format_insert_target;
use super::syntax::{format_table_source, join_list, quote_identifier};
use crate::connector::{TableName, WriteTarget};
use crate::data::{Column, DataType};
use crate::error::Result;

/// The same column as an expression on the target table and on the staging table.
pub struct OperandPair {
    pub stored: String,
    pub staged: String,
}

pub struct Staging<'a> {
    dialect: &'static dyn Dialect,
    pub target: &'a WriteTarget,
    key_len: usize,
    /// The name of the staging table, which needs no quotes.
    pub name: TableName,
    /// The columns of the staging table: those of `target`, with another name for a key column that occurs again.
    pub columns: Vec<Column>,
}

impl<'a> Staging<'a> {
    /// The first `key_len` columns of `target` identify a row.
    pub fn new(dialect: &'static dyn Dialect, target: &'a WriteTarget, key_len: usize) -> Self {
        // Calls with the same columns share a table, because a transaction may hold a lock on each that it creates.
        let signature = format!("{key_len} {}", format_insert_target(dialect, &target.table.name, &target.columns));
        let name = format!("_ferryline_{:x}", xxhash_rust::xxh3::xxh3_64(signature.as_bytes()));
        let mut columns = target.columns.clone();
        for (index, column) in columns.iter_mut().enumerate().skip(key_len) {
            if target.columns[..key_len].iter().any(|key_column| key_column.name == column.name) {
                column.name = format!("_ferryline_new_{index}");
            }
        }
        Self { dialect, target, key_len, name: TableName::unqualified(name), columns }
    }

    pub fn key_columns(&self) -> &'a [Column] {
        &self.target.columns[..self.key_len]
    }

    pub fn value_columns(&self) -> &'a [Column] {
        &self.target.columns[self.key_len..]
    }

    pub fn quote_target_table(&self) -> String {
        format_table_source(self.dialect, &self.target.table)
    }

    pub fn format_insert_target(&self) -> String {
        format_insert_target(self.dialect, &self.target.table.name, &self.target.columns)
    }

    /// Like `format_insert_target`, for the staging table.
    pub fn format_staging_target(&self) -> String {
        format_insert_target(self.dialect, &self.name, &self.columns)
    }

    /// A query without rows, whose columns have the types of the target's and the names of `columns`.
    pub fn build_template_query(&self) -> String {
        let outputs = self.target.columns.iter().zip(&self.columns).map(|(stored, staged)| {
            let stored_name = quote_identifier(self.dialect, &stored.name);
            format!("{stored_name} AS {}", quote_identifier(self.dialect, &staged.name))
        });
        format!("SELECT {} FROM {} LIMIT 0", join_list(outputs), self.quote_target_table())
    }

    /// The list after `SET`. `qualifier`, such as `t.`, precedes each assigned column.
    pub fn build_assignments(&self, columns: &[Column], qualifier: &str) -> String {
        join_list(columns.iter().map(|column| {
            format!("{qualifier}{} = {}", quote_identifier(self.dialect, &column.name), self.build_new_value(column))
        }))
    }

    /// The staged value that an update assigns to `column`, which is one of `value_columns`.
    pub fn build_new_value(&self, column: &Column) -> String {
        let mut pairs = self.target.columns.iter().zip(&self.columns).skip(self.key_len);
        let staged = pairs.find(|(stored, _)| stored.name == column.name).map_or(column, |(_, staged)| staged);
        self.build_staged_column(staged)
    }

    /// `WriteTarget::conditions` as SQL.
    pub fn build_target_conditions(&self) -> Result<String> {
        build_conjunction(self.dialect, &self.target.conditions)
    }

    /// The `WHERE` condition of an update or a delete: equal keys, and the target's conditions.
    pub fn build_join_condition(&self) -> Result<String> {
        Ok(format!("{} AND {}", self.build_key_equality(), self.build_target_conditions()?))
    }

    /// Compares each key column as it is stored, so that its index applies, and text by its bytes as well.
    pub fn build_key_equality(&self) -> String {
        let mut pairs = Vec::new();
        for column in self.key_columns() {
            if column.data_type != DataType::Json {
                pairs.push(self.build_native_operands(column));
            }
            if is_text(column) || column.data_type == DataType::Any {
                pairs.push(self.build_exact_operands(column));
            }
        }
        build_equalities(pairs)
    }

    pub fn build_native_operands(&self, column: &Column) -> OperandPair {
        OperandPair { stored: build_column_reference(self.dialect, column), staged: self.build_staged_column(column) }
    }

    /// See `Dialect::cast_for_comparison`.
    pub fn build_exact_operands(&self, column: &Column) -> OperandPair {
        OperandPair {
            stored: build_comparable_column(self.dialect, column),
            staged: self.dialect.cast_for_comparison(column, &self.build_staged_column(column)),
        }
    }

    fn build_staged_column(&self, column: &Column) -> String {
        format!("s.{}", quote_identifier(self.dialect, &column.name))
    }
}

pub fn build_equalities(pairs: impl IntoIterator<Item = OperandPair>) -> String {
    let equalities: Vec<_> = pairs.into_iter().map(|pair| format!("{} = {}", pair.stored, pair.staged)).collect();
    equalities.join(" AND ")
}
