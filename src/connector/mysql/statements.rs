//! The statements that apply staged rows, and `DELETE` by conditions.

use super::dialect::DIALECT;
use super::types;
use crate::connector::WriteTarget;
use crate::connector::sql::{self, Staging};
use crate::data::{Column, DataType};
use crate::error::Result;

/// Seven prefixes of 100 four-byte characters fit into InnoDB's key length of 3,072 bytes.
const MAX_INDEX_PARTS: usize = 7;
const INDEX_PREFIX_LENGTH: u32 = 100;

/// Replaces the staging table with an empty one. `table_options` may name a storage engine.
pub fn build_create_staging(staging: &Staging<'_>, table_options: &str) -> String {
    let name = &staging.name;
    let template = staging.build_template_query();
    // Without an index on either side, MySQL would compare every row with every other.
    let index_parts = sql::join_list(staging.key_columns().iter().filter_map(format_index_part).take(MAX_INDEX_PARTS));
    let index = if index_parts.is_empty() { String::new() } else { format!(", KEY ({index_parts})") };
    // The primary key is for `sql_require_primary_key`. A UNION keeps the types and drops the defaults, which may refer
    // to a column that is omitted here.
    format!(
        "DROP TEMPORARY TABLE IF EXISTS {name}; CREATE TEMPORARY TABLE {name} \
         (_ferryline_staged_id bigint AUTO_INCREMENT PRIMARY KEY{index}) {table_options} \
         ({template}) UNION ALL ({template})"
    )
}

/// None if `column` cannot be indexed.
fn format_index_part(column: &Column) -> Option<String> {
    let needs_prefix = match column.data_type {
        DataType::Json => return None,
        DataType::Text { max_chars: Some(length), .. } | DataType::Binary { max_bytes: Some(length) }
            if length > INDEX_PREFIX_LENGTH =>
        {
            true
        }
        _ => types::is_large_object(&column.native_type),
    };
    let name = sql::quote_identifier(DIALECT, &column.name);
    Some(if needs_prefix { format!("{name}({INDEX_PREFIX_LENGTH})") } else { name })
}

pub fn build_update(staging: &Staging<'_>) -> Result<String> {
    Ok(format!(
        "UPDATE {} AS t, {} AS s SET {} WHERE {}",
        staging.quote_target_table(),
        staging.name,
        staging.build_assignments(staging.value_columns(), "t."),
        staging.build_join_condition()?
    ))
}

pub fn build_delete(staging: &Staging<'_>) -> Result<String> {
    let table = staging.quote_target_table();
    Ok(format!("DELETE t FROM {table} AS t, {} AS s WHERE {}", staging.name, staging.build_join_condition()?))
}

pub fn build_delete_all(target: &WriteTarget) -> Result<String> {
    let table = sql::quote_table(DIALECT, &target.table.name);
    Ok(format!("DELETE t FROM {table} AS t WHERE {}", sql::build_conjunction(DIALECT, &target.conditions)?))
}
