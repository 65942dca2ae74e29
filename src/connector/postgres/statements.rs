//! The statements that apply staged rows, and `DELETE` by conditions.
//!
//! `input` is the SQL for the rows to apply: the staging table, or `ParameterRows::build_values_query`.

use super::dialect::DIALECT;
use crate::connector::WriteTarget;
use crate::connector::sql::{self, Staging};
use crate::data::Column;
use crate::error::Result;

/// Creates the staging table if it is missing, and empties it.
pub fn build_create_staging(staging: &Staging<'_>) -> String {
    let name = &staging.name;
    let template = staging.build_template_query();
    format!("CREATE TEMPORARY TABLE IF NOT EXISTS {name} ON COMMIT DROP AS {template}; TRUNCATE {name}")
}

/// Gives the planner the row count, so that it joins few rows by index and many by a scan.
pub fn build_analyze(staging: &Staging<'_>) -> String {
    let first_key_column = staging.key_columns().iter().take(1);
    let names = first_key_column.map(|column| sql::quote_identifier(DIALECT, &column.name));
    format!("ANALYZE {} ({})", staging.name, sql::join_list(names))
}

pub fn build_insert(staging: &Staging<'_>) -> String {
    format!("INSERT INTO {} OVERRIDING SYSTEM VALUE SELECT * FROM {}", staging.format_insert_target(), staging.name)
}

/// Returns one row if an update would change `column` in any row.
pub fn build_change_probe(staging: &Staging<'_>, input: &str, column: &Column) -> Result<String> {
    Ok(format!(
        "SELECT 1 FROM {} AS t, {input} AS s WHERE {} AND {} IS DISTINCT FROM {} LIMIT 1",
        staging.quote_target_table(),
        staging.build_join_condition()?,
        sql::build_column_reference(DIALECT, column),
        staging.build_new_value(column)
    ))
}

pub fn build_update(staging: &Staging<'_>, input: &str, columns: &[Column]) -> Result<String> {
    Ok(format!(
        "UPDATE {} AS t SET {} FROM {input} AS s WHERE {}",
        staging.quote_target_table(),
        staging.build_assignments(columns, ""),
        staging.build_join_condition()?
    ))
}

pub fn build_delete(staging: &Staging<'_>, input: &str) -> Result<String> {
    let table = staging.quote_target_table();
    Ok(format!("DELETE FROM {table} AS t USING {input} AS s WHERE {}", staging.build_join_condition()?))
}

pub fn build_delete_all(target: &WriteTarget) -> Result<String> {
    let table = sql::format_table_source(DIALECT, &target.table);
    Ok(format!("DELETE FROM {table} AS t WHERE {}", sql::build_conjunction(DIALECT, &target.conditions)?))
}
