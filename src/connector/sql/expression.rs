//! Columns as SQL expressions. In every statement, the user's table has the alias `t`.

use super::Dialect;
use super::syntax::{quote_identifier, quote_text};
use crate::data::{Column, DataType, Subtype};

pub fn is_text(column: &Column) -> bool {
    matches!(column.data_type, DataType::Text { .. } | DataType::Json)
}

/// The type as which the database parses the text of `column`. None if it stores that text unchanged.
pub fn get_parsed_type_name(column: &Column) -> Option<&str> {
    column.subtype.as_ref().and_then(Subtype::get_parsed_type_name)
}

/// The column as it is stored, so that its index applies.
pub fn build_column_reference(dialect: &dyn Dialect, column: &Column) -> String {
    format!("t.{}", quote_identifier(dialect, &column.name))
}

/// See `Dialect::cast_for_decoding`.
pub fn build_decodable_column(dialect: &dyn Dialect, column: &Column) -> String {
    dialect.cast_for_decoding(column, &build_column_reference(dialect, column))
}

/// See `Dialect::cast_for_comparison`.
pub fn build_comparable_column(dialect: &dyn Dialect, column: &Column) -> String {
    dialect.cast_for_comparison(column, &build_column_reference(dialect, column))
}

/// The index of the value of an enum `column` in `Column::enum_labels`, by which it is ordered.
pub fn build_enum_index(dialect: &dyn Dialect, column: &Column) -> String {
    let mut expression = format!("CASE {}", build_comparable_column(dialect, column));
    for (index, label) in column.enum_labels.iter().enumerate() {
        expression += &format!(" WHEN {} THEN {index}", quote_text(dialect, label));
    }
    expression + " END"
}

/// The inverse of `build_enum_index`.
pub fn build_enum_label(dialect: &dyn Dialect, column: &Column, index_expression: &str) -> String {
    let mut expression = format!("CASE {index_expression}");
    for (index, label) in column.enum_labels.iter().enumerate() {
        expression += &format!(" WHEN {index} THEN {}", quote_text(dialect, label));
    }
    expression + " END"
}
