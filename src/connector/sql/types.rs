//! Native column types: choosing one for a new column, and parsing a declaration.

use super::Dialect;
use crate::data::{Column, DataType, DecimalSize, Subtype};

/// Returns the native type of `column` if it comes from this database, else the closest lossless type.
pub fn format_column_type(dialect: &dyn Dialect, column: &Column) -> String {
    let is_native = column.dialect == Some(dialect.kind())
        && !column.native_type.is_empty()
        && dialect.parse_type(&column.native_type).is_none_or(|parsed| parsed == column.data_type)
        && dialect.can_reuse_type_name(&column.native_type);
    if is_native { column.native_type.clone() } else { dialect.format_type(get_enforced_type(column)) }
}

/// The type of `column`, without a length that its database declares but does not enforce.
pub fn get_enforced_type(column: &Column) -> DataType {
    match column.data_type {
        DataType::Text { .. } | DataType::Binary { .. } if !column.enforces_limits() => column.data_type.to_unbounded(),
        declared => declared,
    }
}

/// Formats a time type with `precision` fractional digits, which are omitted if they are the default.
pub fn format_with_precision(type_name: &str, precision: u8, default_precision: u8) -> String {
    if precision == default_precision { type_name.into() } else { format!("{type_name}({precision})") }
}

/// A native type such as `timestamp(3) with time zone`, split into its name and its arguments.
pub struct TypeDeclaration {
    /// In lower case, without the arguments: `timestamp with time zone`.
    pub name: String,
    arguments: Vec<i64>,
}

impl TypeDeclaration {
    pub fn parse(native_type: &str) -> Self {
        let (prefix, rest) = native_type.split_once('(').unwrap_or((native_type, ""));
        let (argument_list, suffix) = rest.rsplit_once(')').unwrap_or_default();
        let arguments = argument_list.split(',').filter_map(|argument| argument.trim().parse().ok()).collect();
        Self { name: format!("{}{suffix}", prefix.trim()).to_lowercase(), arguments }
    }

    pub fn get_first_word(&self) -> &str {
        self.name.split(' ').next().unwrap_or_default()
    }

    pub fn get_length(&self) -> Option<u32> {
        self.arguments.first().and_then(|length| (*length).try_into().ok()).filter(|length| *length > 0)
    }

    /// The fractional digits of a second.
    pub fn get_time_precision(&self, default_precision: u8) -> u8 {
        self.arguments.first().map_or(default_precision, |precision| (*precision).clamp(0, 6) as u8)
    }

    pub fn get_scaled_subtype(&self) -> Option<Subtype> {
        Some(Subtype::Scaled { scale: (*self.arguments.get(1)?).try_into().ok()? })
    }

    /// None without a precision, or if the scale is negative or exceeds it.
    pub fn get_decimal_size(&self) -> Option<DecimalSize> {
        let precision = self.get_length()?.try_into().ok()?;
        let scale = self.arguments.get(1).copied().unwrap_or(0).try_into().ok()?;
        (scale <= precision).then_some(DecimalSize { precision, scale })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_removed_from_the_name() {
        let declaration = TypeDeclaration::parse("TIMESTAMP(3) with time zone");
        assert_eq!(declaration.name, "timestamp with time zone");
        assert_eq!(declaration.get_time_precision(6), 3);
    }

    #[test]
    fn a_negative_scale_is_a_subtype() {
        let declaration = TypeDeclaration::parse("numeric(5, -2)");
        assert_eq!(declaration.get_decimal_size(), None);
        assert_eq!(declaration.get_scaled_subtype(), Some(Subtype::Scaled { scale: -2 }));
    }
}
