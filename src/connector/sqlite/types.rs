//! SQLite's declared column types, and their affinities.

use crate::connector::sql::{TypeDeclaration, format_with_precision};
use crate::data::{DataType, DecimalSize};

/// The number of decimal digits that a float always preserves.
const MAX_EXACT_FLOAT_DIGITS: u16 = 15;

/// The storage class to which SQLite converts a value, by the column's declared type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Affinity {
    Integer,
    Text,
    None,
    Real,
    Numeric,
}

impl Affinity {
    pub fn from_type_name(native_type: &str) -> Self {
        let native_type = native_type.to_lowercase();
        let contains_any = |parts: &[&str]| parts.iter().any(|part| native_type.contains(part));
        match () {
            () if contains_any(&["int"]) => Self::Integer,
            () if contains_any(&["char", "clob", "text"]) => Self::Text,
            () if contains_any(&["blob"]) || native_type.is_empty() => Self::None,
            () if contains_any(&["real", "floa", "doub"]) => Self::Real,
            () => Self::Numeric,
        }
    }
}

pub fn parse_type(native_type: &str) -> DataType {
    let declaration = TypeDeclaration::parse(native_type);
    match (declaration.get_first_word(), Affinity::from_type_name(native_type)) {
        ("boolean" | "bool", _) => DataType::Boolean,
        // SMALLINT and INT store 64 bits like any integer, so narrower columns are declared with custom names.
        ("int16", _) => DataType::Int16,
        ("int32", _) => DataType::Int32,
        ("float32", _) => DataType::Float32,
        ("numeric" | "decimal" | "decimal_text", _) => DataType::Decimal(declaration.get_decimal_size()),
        ("date", _) => DataType::Date,
        ("time", _) => DataType::Time(declaration.get_time_precision(6)),
        ("timestamptz", _) => DataType::Instant(declaration.get_time_precision(6)),
        ("timestamp", _) if declaration.name.ends_with("with time zone") => {
            DataType::Instant(declaration.get_time_precision(6))
        }
        ("datetime" | "timestamp", _) => DataType::Timestamp(declaration.get_time_precision(6)),
        ("uuid", _) => DataType::Uuid,
        ("json" | "json_text", _) => DataType::Json,
        ("" | "point" | "interval", _) | (_, Affinity::Numeric) => DataType::Any,
        (_, Affinity::Integer) => DataType::Int64,
        (_, Affinity::Text) => DataType::Text { max_chars: declaration.get_length(), padded: false },
        (_, Affinity::None) => DataType::BINARY,
        (_, Affinity::Real) => DataType::Float64,
    }
}

/// A name that contains `TEXT` prevents SQLite from converting digits to a float.
pub fn format_type(data_type: DataType) -> String {
    match data_type {
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int16 => "INT16".into(),
        DataType::Int32 => "INT32".into(),
        DataType::Int64 => "INTEGER".into(),
        DataType::Float32 => "FLOAT32".into(),
        DataType::Float64 => "REAL".into(),
        DataType::Decimal(Some(DecimalSize { precision, scale })) => {
            format!(
                "{}({precision},{scale})",
                if precision <= MAX_EXACT_FLOAT_DIGITS { "NUMERIC" } else { "DECIMAL_TEXT" }
            )
        }
        DataType::Decimal(None) => "DECIMAL_TEXT".into(),
        DataType::Text { max_chars: Some(length), .. } => format!("VARCHAR({length})"),
        DataType::Text { .. } => "TEXT".into(),
        DataType::Binary { .. } => "BLOB".into(),
        DataType::Date => "DATE".into(),
        DataType::Time(precision) => format_with_precision("TIME", precision, 6),
        DataType::Timestamp(precision) => format_with_precision("DATETIME", precision, 6),
        DataType::Instant(precision) => format_with_precision("TIMESTAMPTZ", precision, 6),
        DataType::Uuid => "UUID".into(),
        DataType::Json => "JSON_TEXT".into(),
        DataType::Any => String::new(),
    }
}

/// A file may declare arbitrary text as a type, which must not be copied into a statement. Nor is `ANY` reusable: it
/// converts no value in a strict table, but does in other tables.
pub fn can_reuse_type_name(native_type: &str) -> bool {
    let (name, arguments) =
        native_type.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((native_type, ""));
    name.trim().chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && arguments.chars().all(|character| character.is_ascii_digit() || character == ',' || character == ' ')
        && parse_type(native_type) != DataType::Any
}

/// Whether one value of `data_type` can be stored in several ways, such as `2021-01-01T00:00` and `2021-01-01
/// 00:00:00`.
pub fn has_multiple_representations(data_type: DataType) -> bool {
    use DataType::*;
    matches!(data_type, Boolean | Decimal(_) | Date | Time(_) | Timestamp(_) | Instant(_) | Uuid)
}
