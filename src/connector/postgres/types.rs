//! PostgreSQL's column types.

use crate::connector::sql::{self, TypeDeclaration, format_with_precision};
use crate::data::{Column, DataType, DatabaseKind, DecimalSize, Subtype};

/// Parses a name that the server or `format_type` prints. None for the other types, which are transferred as text.
pub fn parse_type(native_type: &str) -> Option<DataType> {
    let declaration = TypeDeclaration::parse(native_type);
    Some(match declaration.name.as_str() {
        "boolean" => DataType::Boolean,
        "smallint" => DataType::Int16,
        "integer" => DataType::Int32,
        "bigint" => DataType::Int64,
        "real" => DataType::Float32,
        "double precision" => DataType::Float64,
        "numeric" => DataType::Decimal(declaration.get_decimal_size()),
        "text" | "character varying" => DataType::Text { max_chars: declaration.get_length(), padded: false },
        "character" | "bpchar" => DataType::Text { max_chars: declaration.get_length(), padded: true },
        "bytea" => DataType::BINARY,
        "date" => DataType::Date,
        "time without time zone" => DataType::Time(declaration.get_time_precision(6)),
        "timestamp without time zone" => DataType::Timestamp(declaration.get_time_precision(6)),
        "timestamp with time zone" => DataType::Instant(declaration.get_time_precision(6)),
        "uuid" => DataType::Uuid,
        "json" | "jsonb" => DataType::Json,
        _ => return None,
    })
}

pub fn parse_subtype(native_type: &str) -> Option<Subtype> {
    if let Some(element) = native_type.strip_suffix("[]") {
        let element_type = parse_type(element).unwrap_or(DataType::TEXT);
        let element_subtype = parse_subtype(element).map(Box::new);
        return Some(Subtype::Array { type_name: native_type.into(), element_type, element_subtype });
    }
    let declaration = TypeDeclaration::parse(native_type);
    match declaration.name.as_str() {
        "bit" => Some(Subtype::BitString { length: declaration.get_length() }),
        "bit varying" | "\"bit\"" => Some(Subtype::BitString { length: None }),
        "numeric" if declaration.get_decimal_size().is_none() => declaration.get_scaled_subtype(),
        name if name == "jsonb" || parse_type(native_type).is_none() => {
            Some(Subtype::Parsed { type_name: native_type.into() })
        }
        _ => None,
    }
}

pub fn format_type(data_type: DataType) -> String {
    match data_type {
        DataType::Boolean => "boolean".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "integer".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "real".into(),
        DataType::Float64 => "double precision".into(),
        DataType::Decimal(Some(DecimalSize { precision: precision @ ..=1000, scale })) => {
            format!("numeric({precision},{scale})")
        }
        DataType::Decimal(_) => "numeric".into(),
        DataType::Text { max_chars: Some(length @ 1..=10_485_760), padded } => {
            format!("character{}({length})", if padded { "" } else { " varying" })
        }
        DataType::Text { .. } | DataType::Any => "text".into(),
        DataType::Binary { .. } => "bytea".into(),
        DataType::Date => "date".into(),
        DataType::Time(precision) => format_with_precision("time", precision, 6) + " without time zone",
        DataType::Timestamp(precision) => format_with_precision("timestamp", precision, 6) + " without time zone",
        DataType::Instant(precision) => format_with_precision("timestamp", precision, 6) + " with time zone",
        DataType::Uuid => "uuid".into(),
        // jsonb would drop duplicate keys and reject \u0000.
        DataType::Json => "json".into(),
    }
}

/// Whether `column` has a native type without a `DataType` of its own, such as an enum, a domain or an array.
pub fn has_unmapped_type(column: &Column) -> bool {
    column.dialect == Some(DatabaseKind::Postgres)
        && !column.native_type.is_empty()
        && parse_type(&column.native_type).is_none()
}

/// `citext` ignores case under every collation.
pub fn is_citext(column: &Column) -> bool {
    sql::get_parsed_type_name(column).is_some_and(|name| name.rsplit('.').next() == Some("citext"))
}

/// The `Subtype::Money` of a `money` column, or of the elements of a `money[]` column.
pub fn find_money_subtype(column: &Column) -> Option<&Subtype> {
    let subtype = match column.subtype.as_ref()? {
        Subtype::Array { element_subtype, .. } => element_subtype.as_deref()?,
        subtype => subtype,
    };
    matches!(subtype, Subtype::Money { .. }).then_some(subtype)
}
