//! The statements that apply staged rows, and `DELETE` by conditions.
//!
//! A key is first matched as it is stored, by index. Another program may have stored it in a non-canonical
//! representation, such as `2021-01-01T00:00`, so a second statement matches the remaining keys by value, with a scan.
//! `conflict_clause` is the result of `catalog::get_conflict_clause`.

use super::dialect::DIALECT;
use super::types;
use crate::connector::sql::{self, OperandPair, Staging};
use crate::connector::{Table, WriteTarget};
use crate::error::Result;

/// Creates the staging table if it is missing, and empties it.
pub fn build_create_staging(staging: &Staging<'_>) -> String {
    let name = &staging.name;
    format!("CREATE TEMPORARY TABLE IF NOT EXISTS {name} AS {}; DELETE FROM {name}", staging.build_template_query())
}

pub fn build_insert(staging: &Staging<'_>, conflict_clause: &str) -> String {
    format!("INSERT{conflict_clause} INTO {} SELECT * FROM {}", staging.format_insert_target(), staging.name)
}

pub fn may_have_noncanonical_keys(staging: &Staging<'_>) -> bool {
    staging.key_columns().iter().any(|column| types::has_multiple_representations(column.data_type))
}

pub fn build_update(staging: &Staging<'_>, conflict_clause: &str) -> Result<String> {
    build_update_where(staging, conflict_clause, &staging.build_key_equality())
}

/// Indexes the staging table for `build_noncanonical_update`.
pub fn build_canonical_key_index(staging: &Staging<'_>) -> String {
    let index_parts = staging
        .key_columns()
        .iter()
        .map(|column| DIALECT.cast_for_comparison(column, &sql::quote_identifier(DIALECT, &column.name)));
    format!("CREATE INDEX IF NOT EXISTS {0}_index ON {0} ({1})", staging.name, sql::join_list(index_parts))
}

/// Updates the rows that `build_update` did not match.
pub fn build_noncanonical_update(staging: &Staging<'_>, conflict_clause: &str) -> Result<String> {
    let is_equal_by_value = sql::build_equalities(list_exact_key_operands(staging));
    let key_condition = format!("{is_equal_by_value} AND NOT ({})", staging.build_key_equality());
    build_update_where(staging, conflict_clause, &key_condition)
}

fn build_update_where(staging: &Staging<'_>, conflict_clause: &str, key_condition: &str) -> Result<String> {
    Ok(format!(
        "UPDATE{conflict_clause} {} AS t SET {} FROM {} AS s WHERE {key_condition} AND {}",
        staging.quote_target_table(),
        staging.build_assignments(staging.value_columns(), ""),
        staging.name,
        staging.build_target_conditions()?
    ))
}

pub fn build_delete(staging: &Staging<'_>) -> Result<String> {
    let native_operands = staging.key_columns().iter().map(|column| staging.build_native_operands(column)).collect();
    let condition = format!("{} AND {}", build_match_by_value(staging)?, build_is_staged(staging, native_operands));
    Ok(build_delete_where(&staging.target.table, &condition))
}

/// Deletes the rows that `build_delete` did not match.
pub fn build_noncanonical_delete(staging: &Staging<'_>) -> Result<String> {
    Ok(build_delete_where(&staging.target.table, &build_match_by_value(staging)?))
}

pub fn build_delete_all(target: &WriteTarget) -> Result<String> {
    Ok(build_delete_where(&target.table, &sql::build_conjunction(DIALECT, &target.conditions)?))
}

fn build_delete_where(table: &Table, condition: &str) -> String {
    let name = sql::quote_table(DIALECT, &table.name);
    let is_view = table.has_unreliable_row_counts;
    if !is_view {
        return format!("DELETE FROM {name} AS t WHERE {condition}");
    }
    // SQLite loses the alias in a DELETE from a view, so a subquery defines it.
    let columns =
        table.columns.iter().map(|column| format!("{name}.{0} AS {0}", sql::quote_identifier(DIALECT, &column.name)));
    let row = sql::join_list(columns);
    format!("DELETE FROM {name} WHERE EXISTS (SELECT 1 FROM (SELECT {row}) AS t WHERE {condition})")
}

fn build_match_by_value(staging: &Staging<'_>) -> Result<String> {
    let is_staged = build_is_staged(staging, list_exact_key_operands(staging));
    Ok(format!("{} AND {is_staged}", staging.build_target_conditions()?))
}

fn list_exact_key_operands(staging: &Staging<'_>) -> Vec<OperandPair> {
    staging.key_columns().iter().map(|column| staging.build_exact_operands(column)).collect()
}

fn build_is_staged(staging: &Staging<'_>, operands: Vec<OperandPair>) -> String {
    let (stored, staged): (Vec<_>, Vec<_>) = operands.into_iter().map(|pair| (pair.stored, pair.staged)).unzip();
    format!("({}) IN (SELECT {} FROM {} AS s)", stored.join(", "), staged.join(", "), staging.name)
}
