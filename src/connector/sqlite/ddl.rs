//! Creates and alters tables.
//!
//! SQLite has no statement that changes a column's type, and rebuilding a table would run the delete actions of the
//! foreign keys that reference it. But the declared type is not part of the stored rows, so it is edited in
//! `sqlite_schema`, by the procedure that SQLite's documentation of `ALTER TABLE` describes.

use rusqlite::Connection;

use super::constraints::split_first_list;
use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::types::{self, Affinity};
use crate::connector::sql::{self, ColumnConstraint};
use crate::connector::{ColumnChange, Table, TableAlteration};
use crate::data::Column;
use crate::error::{Error, Result};

pub fn build_create_table(table: &Table) -> Result<String> {
    // SQLite stores the text of the statement, with the comments inside its parentheses.
    let comment = if table.is_managed { format!(" /* {} */", sql::MANAGED_TABLE_COMMENT) } else { String::new() };
    let elements = sql::build_table_elements(DIALECT, table)?;
    Ok(format!("CREATE TABLE IF NOT EXISTS {} ({elements}{comment});", sql::quote_table(DIALECT, &table.name)))
}

/// The only column of a primary key is the rowid if its type is exactly `INTEGER`, which changes how rows are stored.
pub fn is_rowid(table: &Table, column: &Column) -> bool {
    table.primary_key == [column.name.as_str()] && column.native_type.eq_ignore_ascii_case("INTEGER")
}

pub fn alter_table(connection: &Connection, alteration: &TableAlteration) -> Result<()> {
    let table = sql::quote_table(DIALECT, &alteration.before.name);
    for change in &alteration.changes {
        let statement = match change {
            ColumnChange::Add(column) => {
                let definition = sql::build_column_definition(DIALECT, column, ColumnConstraint::Nullable)?;
                format!("ALTER TABLE {table} ADD COLUMN {definition}")
            }
            ColumnChange::AllowNulls(name) => {
                format!("ALTER TABLE {table} ALTER COLUMN {} DROP NOT NULL", sql::quote_identifier(DIALECT, name))
            }
            ColumnChange::Widen(column) => build_type_change(connection, &alteration.before, column)?,
        };
        connection.execute_batch(&statement).map_err(map_driver_error)?;
    }
    Ok(())
}

/// The statements that give the column of `table` with the name of `column` its type.
fn build_type_change(connection: &Connection, table: &Table, column: &Column) -> Result<String> {
    let query = "SELECT s.sql, schema_version, c.cid, c.type
        FROM sqlite_schema AS s, pragma_schema_version, pragma_table_xinfo(?1) AS c
        WHERE s.type = 'table' AND s.name = ?1 AND c.name = ?2";
    let (create_table, schema_version, column_index, old_type) = connection
        .query_row(query, [&table.name.name, &column.name], |row| <(String, i64, u32, String)>::try_from(row))
        .map_err(map_driver_error)?;
    let new_type = if is_rowid(table, column) { "BIGINT" } else { &column.native_type };
    let create_table =
        replace_column_type(&create_table, column_index as usize, &old_type, new_type).ok_or_else(|| {
            Error::failed(format!(
                "The type of the column \"{}\" is not in its definition. Alter it by hand.",
                column.name
            ))
        })?;
    let mut statements = format!(
        "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = {} WHERE type = 'table' AND name = {};
         PRAGMA schema_version = {}; PRAGMA writable_schema = RESET;",
        sql::quote_text(DIALECT, &create_table),
        sql::quote_text(DIALECT, &table.name.name),
        schema_version + 1
    );
    if Affinity::from_type_name(new_type) == Affinity::Text && Affinity::from_type_name(&old_type) != Affinity::Text {
        // The stored numbers become text. SQLite's own conversion of a float would keep only 15 digits.
        let name = sql::quote_identifier(DIALECT, &column.name);
        statements += &format!(
            "UPDATE {} SET {name} = ferryline_canonical({name}, '{}') WHERE {name} IS NOT NULL;",
            sql::quote_table(DIALECT, &table.name),
            types::format_type(column.data_type)
        );
    }
    Ok(statements)
}

/// None unless `old_type` directly follows the name of the column at `column_index`.
fn replace_column_type(create_table: &str, column_index: usize, old_type: &str, new_type: &str) -> Option<String> {
    let definition = split_first_list(create_table).0.get(column_index)?.trim_start();
    let rest = skip_identifier(definition)?.trim_start();
    if !rest.get(..old_type.len())?.eq_ignore_ascii_case(old_type) {
        return None;
    }
    // `rest` is a slice of `create_table`.
    let type_start = rest.as_ptr().addr() - create_table.as_ptr().addr();
    Some(format!("{}{new_type}{}", &create_table[..type_start], &create_table[type_start + old_type.len()..]))
}

fn skip_identifier(sql: &str) -> Option<&str> {
    match sql.chars().next()? {
        '[' => Some(sql.split_once(']')?.1),
        quote @ ('"' | '`' | '\'') => {
            let rest = sql[1..].split_once(quote)?.1;
            // A doubled quote continues the identifier.
            if rest.starts_with(quote) { skip_identifier(rest) } else { Some(rest) }
        }
        '-' | '/' => None,
        _ => Some(sql.trim_start_matches(|character: char| !character.is_whitespace())),
    }
}

#[cfg(test)]
mod tests {
    use super::replace_column_type;

    #[test]
    fn only_the_type_of_the_column_is_replaced() {
        let create_table = r#"CREATE TABLE t (a INT32, "b ""INT32" int32 DEFAULT 'INT32', /* c */ c INT32)"#;
        let expected = r#"CREATE TABLE t (a INT32, "b ""INT32" INTEGER DEFAULT 'INT32', /* c */ c INT32)"#;
        assert_eq!(replace_column_type(create_table, 1, "INT32", "INTEGER").as_deref(), Some(expected));
        assert_eq!(replace_column_type(create_table, 2, "INT32", "INTEGER"), None);
    }
}
