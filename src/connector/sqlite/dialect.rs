//! SQLite's SQL dialect. The functions and the collation called `ferryline_*` are defined in `functions`.

use super::{types, values};
use crate::connector::capabilities::InvalidValues;
use crate::connector::sql::{self, CollatedJoin, ColumnConstraint, Dialect};
use crate::connector::{CollatedLink, CollatedParent, ColumnCapabilities};
use crate::data::{Column, ConversionError, DataType, DatabaseKind, Value};

pub const DIALECT: &dyn Dialect = &SqliteDialect;

struct SqliteDialect;

impl Dialect for SqliteDialect {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::Sqlite
    }

    fn column_capabilities(&self) -> &'static ColumnCapabilities {
        &ColumnCapabilities {
            supports_key_lookup: true,
            accepts_nul: true,
            is_strictly_typed: false,
            compares_unrelated_types: true,
            may_alter_json_numbers: false,
            invalid_values: InvalidValues::InAnyColumn,
        }
    }

    fn get_string_escape(&self, byte: u8) -> Option<&'static [u8]> {
        if byte == 0 { Some(b"' || char(0) || '") } else { None }
    }

    fn write_literal(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), ConversionError> {
        match value {
            Value::Bool(flag) => out.push(b'0' + u8::from(*flag)),
            // SQLite's own parser can be off by one unit in the last place.
            Value::Real(_) | Value::Float(_) => {
                out.extend_from_slice(build_canonical(&format!("'{value}'"), DataType::Float64).as_bytes());
            }
            Value::Instant(_) => {
                out.push(b'\'');
                values::write_text(value, out);
                out.push(b'\'');
            }
            _ => return sql::write_standard_literal(self, value, out),
        }
        Ok(())
    }

    fn parse_type(&self, native_type: &str) -> Option<DataType> {
        Some(types::parse_type(native_type))
    }

    fn format_type(&self, data_type: DataType) -> String {
        types::format_type(data_type)
    }

    fn can_reuse_type_name(&self, native_type: &str) -> bool {
        types::can_reuse_type_name(native_type)
    }

    fn format_column_constraint(&self, constraint: ColumnConstraint) -> &'static str {
        match constraint {
            ColumnConstraint::Nullable => "",
            ColumnConstraint::NotNull | ColumnConstraint::GeneratedKey => " NOT NULL",
        }
    }

    /// Without it, the key of a deleted row is generated again, and old links would find the new row.
    fn get_generated_key_modifier(&self) -> &'static str {
        " AUTOINCREMENT"
    }

    fn cast_for_comparison(&self, column: &Column, value: &str) -> String {
        if types::has_multiple_representations(column.data_type) {
            build_canonical(value, column.data_type)
        } else if sql::is_text(column) || column.data_type == DataType::Any {
            self.collate_by_bytes(value)
        } else {
            value.into()
        }
    }

    fn collate_by_bytes(&self, value: &str) -> String {
        format!("({value} COLLATE BINARY)")
    }

    fn get_position_function(&self) -> &'static str {
        "instr"
    }

    fn build_json_in(&self, json: &str, documents: &[String]) -> String {
        format!("ferryline_json_in({json}, {})", sql::quote_text(self, &format!("[{}]", documents.join(", "))))
    }

    fn build_sum(&self, _column: &Column, value: &str) -> String {
        format!("(ferryline_sum({value}) COLLATE ferryline_decimal)")
    }

    fn build_float_mean(&self, value: &str) -> String {
        format!("(ferryline_avg({value}) COLLATE ferryline_decimal)")
    }

    fn build_exact_mean(&self, value: &str, scale: Option<u16>) -> String {
        let scale = scale.map_or("NULL".into(), |scale| scale.to_string());
        format!("(ferryline_avg({value}, {scale}) COLLATE ferryline_decimal)")
    }

    fn apply_collation(
        &self,
        value: &str,
        collation: &str,
        column_collation: Option<&str>,
        _: &CollatedLink,
    ) -> String {
        if column_collation == Some(collation) { value.into() } else { format!("({value} COLLATE {collation})") }
    }

    fn plan_collated_join(&self, _parent: &CollatedParent) -> CollatedJoin {
        CollatedJoin { materializes_parents: true, ..CollatedJoin::default() }
    }

    /// A writer has already locked the whole file.
    fn get_row_lock_clause(&self) -> &'static str {
        ""
    }
}

/// Converts `value` to the representation that this connector writes for `data_type`.
fn build_canonical(value: &str, data_type: DataType) -> String {
    let collation = if matches!(data_type, DataType::Decimal(_)) { " COLLATE ferryline_decimal" } else { "" };
    format!("(ferryline_canonical({value}, '{}'){collation})", types::format_type(data_type.to_unbounded()))
}
