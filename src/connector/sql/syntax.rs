//! Identifiers and literals as SQL text. Each connector configures its sessions so that this text is unambiguous.

use super::Dialect;
use crate::connector::{Inheritance, Table, TableName};
use crate::data::{Column, ConversionError, Value};
use crate::error::{Error, Result};

/// Joins `items` with commas.
pub fn join_list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

pub fn quote_identifier(dialect: &dyn Dialect, name: &str) -> String {
    let quote = dialect.get_identifier_quote();
    format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
}

pub fn quote_table(dialect: &dyn Dialect, table: &TableName) -> String {
    let name = quote_identifier(dialect, &table.name);
    match &table.schema {
        Some(schema) => format!("{}.{name}", quote_identifier(dialect, schema)),
        None => name,
    }
}

/// The SQL for the rows of `table` after `FROM` or `UPDATE`. The caller appends an alias.
pub fn format_table_source(dialect: &dyn Dialect, table: &Table) -> String {
    match (&table.query, table.inheritance) {
        // The query may end with a line comment.
        (Some(query), _) => format!("({query}\n)"),
        (None, Inheritance::ExcludesChildren) => format!("ONLY {}", quote_table(dialect, &table.name)),
        (None, _) => quote_table(dialect, &table.name),
    }
}

pub fn quote_column_list(dialect: &dyn Dialect, columns: &[Column]) -> String {
    join_list(columns.iter().map(|column| quote_identifier(dialect, &column.name)))
}

/// Rejects a name that the database would truncate or cannot store.
pub fn check_identifier(dialect: &dyn Dialect, name: &str) -> Result<()> {
    let reason = if name.is_empty() {
        "is empty".into()
    } else if name.contains('\0') {
        "contains a NUL character".into()
    } else if let Some(limit) = dialect.find_exceeded_identifier_limit(name) {
        format!("exceeds the database's limit of {limit}")
    } else {
        return Ok(());
    };
    Err(Error::invalid_input(format!("The name {name:?} {reason}. Choose another name.")))
}

pub fn check_table_name(dialect: &dyn Dialect, table: &TableName) -> Result<()> {
    if let Some(schema) = &table.schema {
        check_identifier(dialect, schema)?;
    }
    check_identifier(dialect, &table.name)
}

/// Returns `text` as a string literal.
pub fn quote_text(dialect: &dyn Dialect, text: &str) -> String {
    let mut out = Vec::new();
    write_string_literal(dialect, text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

fn write_string_literal(dialect: &dyn Dialect, text: &[u8], out: &mut Vec<u8>) {
    out.push(b'\'');
    let mut start = 0;
    for index in memchr::memchr3_iter(b'\'', b'\\', 0, text) {
        let escape = if text[index] == b'\'' { Some(&b"''"[..]) } else { dialect.get_string_escape(text[index]) };
        let Some(escape) = escape else { continue };
        out.extend_from_slice(&text[start..index]);
        out.extend_from_slice(escape);
        start = index + 1;
    }
    out.extend_from_slice(&text[start..]);
    out.push(b'\'');
}

/// Fails if the database cannot represent `value`.
pub fn format_literal(dialect: &dyn Dialect, value: &Value<'_>) -> Result<String, ConversionError> {
    let mut out = Vec::new();
    dialect.write_literal(value, &mut out)?;
    Ok(String::from_utf8_lossy(&out).into_owned())
}

/// The fallback of `Dialect::write_literal`, for the values that need no special syntax.
#[inline]
pub fn write_standard_literal(
    dialect: &dyn Dialect,
    value: &Value<'_>,
    out: &mut Vec<u8>,
) -> Result<(), ConversionError> {
    match value {
        Value::Null | Value::Absent => out.extend_from_slice(b"NULL"),
        Value::Invalid(_) => return Err(ConversionError::new("is not valid for the type of its column")),
        Value::Text(text) | Value::Json(text) => write_string_literal(dialect, text.as_bytes(), out),
        Value::Bool(_) | Value::Int(_) => value.write_text(out),
        Value::Binary(bytes) => {
            out.extend_from_slice(b"x'");
            let start = out.len();
            out.resize(start + 2 * bytes.len(), 0);
            let _ = hex::encode_to_slice(bytes, &mut out[start..]);
            out.push(b'\'');
        }
        _ => {
            out.push(b'\'');
            value.write_text(out);
            out.push(b'\'');
        }
    }
    Ok(())
}
