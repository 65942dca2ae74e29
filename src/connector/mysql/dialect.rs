//! The SQL dialect that MySQL and MariaDB share.

use std::io::Write;
use std::ops::RangeInclusive;

use super::types;
use crate::connector::capabilities::InvalidValues;
use crate::connector::sql::{self, CollatedJoin, ColumnConstraint, Dialect, HashedComparison};
use crate::connector::{CollatedLink, CollatedParent, ColumnCapabilities};
use crate::data::temporal::{self, MICROS_PER_DAY};
use crate::data::{Column, ConversionError, DataType, DatabaseKind, Subtype, Value};

pub const DIALECT: &dyn Dialect = &MySqlDialect;

const MAX_IDENTIFIER_CHARS: usize = 64;
/// 0000-01-01 to 9999-12-31.
const DAY_RANGE: RangeInclusive<i64> = -730_485..=2_921_939;

pub struct MySqlDialect;

impl Dialect for MySqlDialect {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::MySql
    }

    fn column_capabilities(&self) -> &'static ColumnCapabilities {
        &ColumnCapabilities {
            supports_key_lookup: true,
            accepts_nul: true,
            is_strictly_typed: false,
            compares_unrelated_types: true,
            may_alter_json_numbers: true,
            invalid_values: InvalidValues::InTemporalColumns,
        }
    }

    fn get_identifier_quote(&self) -> char {
        '`'
    }

    fn find_exceeded_identifier_limit(&self, name: &str) -> Option<&'static str> {
        (name.chars().count() > MAX_IDENTIFIER_CHARS).then_some("64 characters")
    }

    fn get_string_escape(&self, byte: u8) -> Option<&'static [u8]> {
        if byte == 0 { Some(br"\0") } else { Some(br"\\") }
    }

    fn write_literal(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), ConversionError> {
        const YEAR_OUT_OF_RANGE: ConversionError = ConversionError::new("is outside MySQL's years 0 to 9999");
        match value {
            Value::Real(number) => return self.write_literal(&Value::Float((*number).into()), out),
            Value::Float(number) if number.is_finite() => drop(write!(out, "{number:e}")),
            Value::Decimal(decimal) if decimal.count_integer_digits() + u32::from(decimal.get_min_scale()) > 65 => {
                return Err(ConversionError::new("has more than the 65 digits that MySQL stores"));
            }
            Value::Decimal(decimal) if decimal.scale() > 30 => decimal.clone().normalized().write(out),
            Value::Decimal(decimal) if decimal.is_finite() => decimal.write(out),
            Value::Float(_) | Value::Decimal(_) => {
                return Err(ConversionError::new("is NaN or infinite, which MySQL cannot store"));
            }
            Value::Date(days) if !DAY_RANGE.contains(&i64::from(*days)) => return Err(YEAR_OUT_OF_RANGE),
            Value::Timestamp(micros) | Value::Instant(micros) => {
                if !DAY_RANGE.contains(&micros.div_euclid(MICROS_PER_DAY)) {
                    return Err(YEAR_OUT_OF_RANGE);
                }
                out.push(b'\'');
                temporal::write_timestamp(*micros, false, out);
                out.push(b'\'');
            }
            _ => return sql::write_standard_literal(self, value, out),
        }
        Ok(())
    }

    fn parse_type(&self, native_type: &str) -> Option<DataType> {
        Some(types::parse_type(native_type))
    }

    fn parse_subtype(&self, native_type: &str) -> Option<Subtype> {
        types::parse_subtype(native_type)
    }

    fn format_type(&self, data_type: DataType) -> String {
        types::format_type(data_type)
    }

    fn override_column_type(&self, column: &Column) -> Option<String> {
        match column.subtype {
            Some(Subtype::BitString { length: Some(width @ ..=64) }) => Some(format!("bit({width})")),
            _ if column.data_type == DataType::Json => Some(types::JSON_TEXT.into()),
            _ => None,
        }
    }

    fn is_wider_type_name(&self, from: &str, to: &str) -> bool {
        types::is_wider_type_name(from, to)
    }

    fn fit_columns_to_limits(&self, columns: &mut [Column], key_indices: &[usize]) {
        types::fit_columns_to_limits(columns, key_indices);
    }

    fn format_column_constraint(&self, constraint: ColumnConstraint) -> &'static str {
        match constraint {
            // With explicit_defaults_for_timestamp = OFF, a timestamp would be NOT NULL and store null as the time.
            ColumnConstraint::Nullable => " NULL",
            ColumnConstraint::NotNull => " NOT NULL",
            ColumnConstraint::GeneratedKey => " NOT NULL AUTO_INCREMENT",
        }
    }

    fn cast_for_decoding(&self, column: &Column, value: &str) -> String {
        if column.data_type == DataType::Float32 {
            // MySQL prints only six digits of a float.
            format!("({value} + 0e0)")
        } else if column.native_type.starts_with("bit") || column.native_type.starts_with("year") {
            // Bits would be sent as bytes, and 5 would mean 2005 in a comparison with a year.
            format!("({value} + 0)")
        } else {
            value.into()
        }
    }

    fn collate_by_bytes(&self, value: &str) -> String {
        format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)")
    }

    fn get_position_function(&self) -> &'static str {
        "instr"
    }

    fn build_json_in(&self, json: &str, documents: &[String]) -> String {
        let equalities: Vec<_> = documents.iter().map(|document| build_json_equality(json, document)).collect();
        equalities.join(" OR ")
    }

    fn format_row_list(&self, rows: &str) -> String {
        rows.into()
    }

    /// MySQL fails a comparison with text that the column's character set cannot represent.
    fn can_compare_natively(&self, column: &Column, literals: &str) -> bool {
        !column.native_type.contains(types::CHARSET_CLAUSE) || literals.is_ascii()
    }

    fn build_sum(&self, _column: &Column, value: &str) -> String {
        format!("sum({value})")
    }

    fn build_float_mean(&self, value: &str) -> String {
        format!("avg({value})")
    }

    fn build_exact_mean(&self, value: &str, scale: Option<u16>) -> String {
        let max_scale = types::WIDEST_DECIMAL.scale;
        format!("round(avg({value}), {})", scale.map_or(max_scale, |scale| scale.min(max_scale)))
    }

    /// A binary collation takes precedence over any other.
    fn choose_link_collation<'a>(&self, link: &'a CollatedLink) -> Option<&'a str> {
        let child_collation = link.child_collation.as_deref();
        let is_binary = child_collation.is_none_or(|name| name.ends_with("_bin"));
        if is_binary { child_collation } else { link.parent_collation.as_deref() }
    }

    fn apply_collation(
        &self,
        value: &str,
        collation: &str,
        column_collation: Option<&str>,
        _: &CollatedLink,
    ) -> String {
        if column_collation == Some(collation) {
            return value.into();
        }
        let charset = collation.split_once('_').map_or(collation, |(charset, _)| charset);
        format!("(CONVERT({value} USING {charset}) COLLATE {collation})")
    }

    fn plan_collated_join(&self, parent: &CollatedParent) -> CollatedJoin {
        let is_converted = |link: &CollatedLink| self.choose_link_collation(link) != link.parent_collation.as_deref();
        if parent.is_indexed && !parent.links.iter().any(is_converted) {
            // MariaDB plans a semi-join only for IN.
            return CollatedJoin { uses_in_predicate: true, ..CollatedJoin::default() };
        }
        // The parent's index does not apply, and MariaDB does not index long text in a materialized subquery.
        let comparison = HashedComparison {
            build_hash: |operand| format!("crc32(weight_string(rtrim({operand})))"),
            build_equality: |left, right| format!("strcmp({left}, {right}) = 0"),
        };
        CollatedJoin { hashed_comparison: Some(comparison), materializes_parents: true, uses_in_predicate: false }
    }

    fn build_nulls_last_order(&self, value: &str, direction: &str) -> String {
        format!("{value} IS NULL, {value}{direction}")
    }
}

/// `json_overlaps` is the only comparison by value that MySQL and MariaDB share. MariaDB compares strings without
/// unescaping them, and both compare long numbers as floats, so the digits of a long integer must also occur in `json`.
fn build_json_equality(json: &str, document: &str) -> String {
    const MAX_EXACT_FLOAT_DIGITS: usize = 15;
    let escape_code_unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x80) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let escaped_document: String = document.encode_utf16().map(escape_code_unit).collect();
    let candidates = sql::quote_text(DIALECT, &format!("[{document},{escaped_document}]"));
    let mut condition = format!("json_overlaps(concat('[', {json}, ']'), {candidates})");
    for digits in document.split(|character: char| !character.is_ascii_digit() && character != '.') {
        if digits.len() > MAX_EXACT_FLOAT_DIGITS && !digits.contains('.') {
            condition += &format!(" AND instr({json}, '{digits}') > 0");
        }
    }
    format!("({condition})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_backslashes_and_nul_are_escaped() {
        assert_eq!(sql::quote_identifier(DIALECT, "a`b"), "`a``b`");
        assert_eq!(sql::quote_text(DIALECT, "a'\\\0"), r"'a''\\\0'");
    }
}
