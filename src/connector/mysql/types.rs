//! The column types of MySQL and MariaDB.

use crate::connector::sql::{TypeDeclaration, format_with_precision, get_enforced_type};
use crate::data::{Column, DataType, DatabaseKind, DecimalSize, Subtype};

/// Represents a decimal without a declared size. No value is rounded to fit it.
pub const WIDEST_DECIMAL: DecimalSize = DecimalSize { precision: 65, scale: 30 };
/// Marks a `datetime` that stores instants. `timestamp` is not used, because its range ends in 2038.
pub const UTC_COMMENT: &str = " COMMENT 'UTC'";
/// Stores JSON verbatim. MySQL's `json` type converts numbers to floats.
pub const JSON_TEXT: &str = "longtext COMMENT 'JSON'";
/// Precedes the character set in a native type, unless that is utf8mb4.
pub const CHARSET_CLAUSE: &str = " CHARSET ";

const MAX_KEY_BYTES: u32 = 3072;
/// The part of InnoDB's row size limit of 8 kB that text with a declared length may use.
const MAX_INLINE_BYTES: u64 = 4000;
const MAX_CHAR_BYTES: u32 = 4;

pub fn parse_type(native_type: &str) -> DataType {
    let declaration = TypeDeclaration::parse(native_type);
    let is_unsigned = declaration.name.contains("unsigned");
    let unsigned_64_bits = DataType::Decimal(Some(DecimalSize { precision: 20, scale: 0 }));
    match declaration.get_first_word() {
        "tinyint" | "year" => DataType::Int16,
        "smallint" if !is_unsigned => DataType::Int16,
        "smallint" | "mediumint" => DataType::Int32,
        "int" if !is_unsigned => DataType::Int32,
        "bigint" if is_unsigned => unsigned_64_bits,
        "int" | "bigint" => DataType::Int64,
        "bit" => match declaration.get_length() {
            Some(64) => unsigned_64_bits,
            Some(2..) => DataType::Int64,
            _ => DataType::Boolean,
        },
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "decimal" => DataType::Decimal(declaration.get_decimal_size().filter(|size| *size != WIDEST_DECIMAL)),
        word @ ("char" | "varchar") => DataType::Text { max_chars: declaration.get_length(), padded: word == "char" },
        "binary" | "varbinary" => DataType::Binary { max_bytes: declaration.get_length() },
        "date" => DataType::Date,
        "time" => DataType::Time(declaration.get_time_precision(0)),
        "datetime" if !native_type.ends_with(UTC_COMMENT) => DataType::Timestamp(declaration.get_time_precision(0)),
        "datetime" | "timestamp" => DataType::Instant(declaration.get_time_precision(0)),
        "uuid" => DataType::Uuid,
        "json" => DataType::Json,
        "longtext" if native_type == JSON_TEXT => DataType::Json,
        word if ["blob", "point", "linestring", "polygon", "geom", "vector"].iter().any(|part| word.contains(part)) => {
            DataType::BINARY
        }
        _ => DataType::TEXT,
    }
}

pub fn parse_subtype(native_type: &str) -> Option<Subtype> {
    let declaration = TypeDeclaration::parse(native_type);
    match declaration.get_first_word() {
        "bit" => Some(Subtype::BitField { width: declaration.get_length().unwrap_or(1) }),
        "bigint" if declaration.name.contains("unsigned") => Some(Subtype::UnsignedInteger),
        "float" | "double" => declaration.get_scaled_subtype(),
        "time" => Some(Subtype::Duration),
        "set" => Some(Subtype::Set { members: parse_members(native_type) }),
        name @ ("json" | "inet4" | "inet6") => Some(Subtype::Parsed { type_name: name.into() }),
        _ => None,
    }
}

/// The labels of an enum in MySQL's order, in which the empty string for an invalid value comes first. Empty for any
/// other type.
pub fn parse_enum_labels(native_type: &str) -> Vec<String> {
    if !native_type.starts_with("enum(") {
        return Vec::new();
    }
    let mut labels = parse_members(native_type);
    if !labels.iter().any(String::is_empty) {
        labels.insert(0, String::new());
    }
    labels
}

/// The string literals of a type such as `set('a','it''s')`.
fn parse_members(native_type: &str) -> Vec<String> {
    let mut members = Vec::new();
    let mut characters = native_type.chars().peekable();
    while characters.any(|character| character == '\'') {
        let mut member = String::new();
        while let Some(character) = characters.next() {
            match character {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => member.extend(characters.next().map(|escaped| match escaped {
                    'n' => '\n',
                    'r' => '\r',
                    '0' => '\0',
                    other => other,
                })),
                other => member.push(other),
            }
        }
        members.push(member);
    }
    members
}

pub fn format_type(data_type: DataType) -> String {
    match data_type {
        DataType::Boolean => "tinyint(1)".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal(size) => {
            let DecimalSize { precision, scale } =
                size.filter(|size| size.scale <= WIDEST_DECIMAL.scale).unwrap_or(WIDEST_DECIMAL);
            format!("decimal({},{scale})", precision.min(WIDEST_DECIMAL.precision))
        }
        DataType::Text { max_chars: Some(length @ ..=255), padded: true } => format!("char({length})"),
        DataType::Text { max_chars: Some(length), .. } => format!("varchar({length})"),
        DataType::Text { .. } | DataType::Any => "longtext".into(),
        DataType::Binary { max_bytes: Some(length) } => format!("varbinary({length})"),
        DataType::Binary { .. } => "longblob".into(),
        DataType::Date => "date".into(),
        DataType::Time(precision) => format_with_precision("time", precision, 0),
        DataType::Timestamp(precision) => format_with_precision("datetime", precision, 0),
        DataType::Instant(precision) => format_with_precision("datetime", precision, 0) + UTC_COMMENT,
        // MariaDB's `uuid` type rejects some values, and MySQL has no such type.
        DataType::Uuid => "char(36)".into(),
        DataType::Json => JSON_TEXT.into(),
    }
}

/// For types that differ in range but have the same `DataType`.
pub fn is_wider_type_name(from: &str, to: &str) -> bool {
    const TYPES_BY_RANGE: [&[&str]; 3] = [
        &["tinyint", "smallint", "mediumint", "int", "bigint"],
        &["tinytext", "text", "mediumtext", "longtext"],
        &["tinyblob", "blob", "mediumblob", "longblob"],
    ];
    if from.starts_with("enum(") {
        let from_labels = parse_members(from);
        let to_labels = parse_members(to);
        return to.starts_with("enum(") && to_labels.len() > from_labels.len() && to_labels.starts_with(&from_labels);
    }
    let loses_negatives = to.contains("unsigned") && !from.contains("unsigned");
    let [from, to] = [from, to].map(TypeDeclaration::parse);
    !loses_negatives
        && TYPES_BY_RANGE.iter().any(|names| {
            let mut wider_names = names.iter().skip_while(|name| **name != from.get_first_word()).skip(1);
            wider_names.any(|name| *name == to.get_first_word())
        })
}

/// Whether the type is stored outside the row, so that an index can contain only a prefix.
pub fn is_large_object(native_type: &str) -> bool {
    ["text", "blob"].iter().any(|suffix| TypeDeclaration::parse(native_type).get_first_word().ends_with(suffix))
}

/// Limits the length of key columns so that the key fits into an index. If the other columns could exceed the row size,
/// removes their lengths so that they are stored outside the row.
pub fn fit_columns_to_limits(columns: &mut [Column], key_indices: &[usize]) {
    let inline_bytes: u64 = columns.iter().filter_map(get_max_variable_bytes).sum();
    let variable_key_count =
        key_indices.iter().filter(|index| get_max_variable_bytes(&columns[**index]) != Some(0)).count() as u32;
    // A UUID is the widest fixed-size type.
    let fixed_key_bytes = (key_indices.len() as u32 - variable_key_count) * 36 * MAX_CHAR_BYTES;
    let bytes_per_key_column = MAX_KEY_BYTES.saturating_sub(fixed_key_bytes) / variable_key_count.max(1);
    for (index, column) in columns.iter_mut().enumerate() {
        match (key_indices.contains(&index), get_max_variable_bytes(column)) {
            (true, max_bytes) if max_bytes.is_none_or(|max_bytes| max_bytes > bytes_per_key_column.into()) => {
                set_max_bytes(column, Some(bytes_per_key_column));
            }
            (false, Some(1..)) if inline_bytes > MAX_INLINE_BYTES => set_max_bytes(column, None),
            _ => remove_charset(column),
        }
    }
}

/// The declared size of a text or binary column: None if it is unlimited, and 0 for a fixed-size type.
fn get_max_variable_bytes(column: &Column) -> Option<u64> {
    match get_enforced_type(column) {
        DataType::Text { max_chars: Some(length), .. } => Some(u64::from(length) * u64::from(MAX_CHAR_BYTES)),
        DataType::Binary { max_bytes: Some(length) } => Some(length.into()),
        DataType::Text { .. } | DataType::Binary { .. } | DataType::Json | DataType::Any => None,
        _ => Some(0),
    }
}

fn set_max_bytes(column: &mut Column, max_bytes: Option<u32>) {
    let data_type = match column.data_type {
        DataType::Binary { .. } => DataType::Binary { max_bytes },
        _ => DataType::Text { max_chars: max_bytes.map(|bytes| bytes / MAX_CHAR_BYTES), padded: false },
    };
    *column = Column::new(&column.name, data_type);
}

/// The new table's default character set can store all text, and its collation is binary.
fn remove_charset(column: &mut Column) {
    if column.dialect == Some(DatabaseKind::MySql)
        && let Some(clause_start) = column.native_type.rfind(CHARSET_CLAUSE)
    {
        column.native_type.truncate(clause_start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_unescaped() {
        assert_eq!(parse_members(r"set('a','it''s','x\\y\n')"), ["a", "it's", "x\\y\n"]);
    }

    #[test]
    fn text_columns_share_the_key_length() {
        let mut columns = [Column::new("first", DataType::TEXT), Column::new("second", DataType::TEXT)];
        fit_columns_to_limits(&mut columns, &[0, 1]);
        assert_eq!(columns.map(|column| format_type(column.data_type)), ["varchar(384)", "varchar(384)"]);
    }
}
