//! `SELECT` statements.

use super::Dialect;
use super::aggregate::{build_aggregate, build_aggregate_sort_key};
use super::collation::build_inexact_match;
use super::condition::build_conjunction;
use super::expression::{build_column_reference, build_comparable_column, build_enum_index};
use super::syntax::{format_table_source, join_list, quote_column_list, quote_identifier, quote_table};
use crate::connector::{ForeignKey, OrderBy, Select, Table, TableName};
use crate::data::Column;
use crate::error::Result;

pub fn build_select(dialect: &dyn Dialect, select: &Select) -> Result<String> {
    let table = format_table_source(dialect, &select.table);
    let mut sql = format!("SELECT {} FROM {table} AS t", build_select_list(dialect, select));
    if !select.conditions.is_empty() || select.inexact_parent.is_some() {
        sql += &format!(" WHERE {}", build_conjunction(dialect, &select.conditions)?);
    }
    if let Some(parent) = &select.inexact_parent {
        sql += &format!(" AND {}", build_inexact_match(dialect, parent)?);
    }
    if !select.aggregates.is_empty() && !select.columns.is_empty() {
        let group_keys = select.columns.iter().map(|column| build_comparable_column(dialect, column));
        sql += &format!(" GROUP BY {}", join_list(group_keys));
    }
    if !select.order.is_empty() {
        let terms = select.order.iter().map(|order| build_order_term(dialect, select, order));
        sql += &format!(" ORDER BY {}", join_list(terms.collect::<Result<Vec<_>>>()?));
    }
    if let Some(limit) = select.limit {
        sql += &format!(" LIMIT {}", limit.min(i64::MAX as u64));
    }
    if select.locks_rows {
        sql += dialect.get_row_lock_clause();
    }
    Ok(sql)
}

fn build_select_list(dialect: &dyn Dialect, select: &Select) -> String {
    let mut outputs = Vec::new();
    for column in &select.columns {
        outputs.push(if select.aggregates.is_empty() {
            dialect.cast_for_select_list(column, &build_column_reference(dialect, column))
        } else {
            build_comparable_column(dialect, column)
        });
    }
    outputs.extend(select.aggregates.iter().map(|aggregate| build_aggregate(dialect, aggregate)));
    if outputs.is_empty() { dialect.get_empty_select_list().into() } else { join_list(outputs) }
}

fn build_order_term(dialect: &dyn Dialect, select: &Select, order: &OrderBy) -> Result<String> {
    let direction = if order.descending { " DESC" } else { "" };
    if let Some(aggregate) = select.aggregates.iter().find(|aggregate| aggregate.name == order.name) {
        return Ok(dialect.build_nulls_last_order(&build_aggregate_sort_key(dialect, aggregate), direction));
    }
    let column = select.table.get_column(&order.name)?;
    let value = build_comparable_column(dialect, column);
    if !column.enum_labels.is_empty() {
        // The label keeps equal values adjacent even if the catalog has reported a label inexactly.
        let index_term = dialect.build_nulls_last_order(&build_enum_index(dialect, column), direction);
        return Ok(format!("{index_term}, {}", dialect.build_nulls_last_order(&value, direction)));
    }
    // An explicit position for nulls can prevent the use of an index for the order.
    Ok(if column.nullable { dialect.build_nulls_last_order(&value, direction) } else { format!("{value}{direction}") })
}

/// The query for `Writer::find_dangling_references`.
pub fn build_dangling_references_query(
    dialect: &dyn Dialect,
    foreign_key: &ForeignKey,
    columns: &[Column],
) -> Result<String> {
    let columns: Vec<_> =
        columns.iter().zip(&foreign_key.columns).map(|(column, name)| column.with_name(name)).collect();
    let table = Table::new(foreign_key.table.clone(), columns.clone(), Vec::new());
    let qualify = |alias: &str, name: &String| format!("{alias}.{}", quote_identifier(dialect, name));
    let not_null: String = foreign_key.columns.iter().map(|name| qualify("t", name) + " IS NOT NULL AND ").collect();
    Ok(format!(
        "{} WHERE {not_null} NOT EXISTS (SELECT 1 FROM {} AS p WHERE ({}) = ({}))",
        build_select(dialect, &Select::new(&table, columns))?,
        quote_table(dialect, &foreign_key.referenced_table),
        join_list(foreign_key.referenced_columns.iter().map(|name| qualify("p", name))),
        join_list(foreign_key.columns.iter().map(|name| qualify("t", name)))
    ))
}

/// Returns `"table" ("a", "b")`, as `INSERT` and `COPY` name their target.
pub fn format_insert_target(dialect: &dyn Dialect, table: &TableName, columns: &[Column]) -> String {
    let table = quote_table(dialect, table);
    if columns.is_empty() { table } else { format!("{table} ({})", quote_column_list(dialect, columns)) }
}
