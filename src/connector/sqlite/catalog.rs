//! Lists and describes tables from `sqlite_schema` and the pragma functions.

use std::collections::HashMap;

use rusqlite::{Connection, ffi};

use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::{constraints, types};
use crate::connector::sql::{self, CatalogEntry};
use crate::connector::{Table, TableKind, TableName};
use crate::data::{Column, DatabaseKind};
use crate::error::Result;

pub fn list_tables(connection: &Connection) -> Result<Vec<CatalogEntry>> {
    // A shadow table stores part of a virtual table, such as a full-text index.
    let query = "SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND name NOT GLOB 'sqlite_*'";
    let mut statement = connection.prepare(query).map_err(map_driver_error)?;
    let entries = statement.query_map([], |row| {
        let kind = match row.get::<_, String>(1)?.as_str() {
            "view" => TableKind::View,
            "shadow" => TableKind::Partition,
            _ => TableKind::Table,
        };
        Ok(CatalogEntry { schema: "main".into(), name: row.get(0)?, is_visible: true, kind })
    });
    entries.and_then(Iterator::collect).map_err(map_driver_error)
}

/// What the text of a table's `CREATE` statement shows.
struct Declaration {
    is_view: bool,
    has_deferrable_foreign_key: bool,
    is_managed: bool,
}

/// Reads all declarations at once, because `sqlite_schema` has no index.
fn read_declarations(connection: &Connection) -> rusqlite::Result<HashMap<String, Declaration>> {
    let query = format!(
        "SELECT name, type = 'view', {}, type = 'table' AND instr(sql, '{}') > 0 FROM sqlite_schema
        WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'",
        constraints::HAS_DEFERRABLE_FOREIGN_KEY,
        sql::MANAGED_TABLE_COMMENT
    );
    let mut statement = connection.prepare(&query)?;
    let declarations = statement.query_map([], |row| {
        let (name, is_view, has_deferrable_foreign_key, is_managed) = <(String, bool, bool, bool)>::try_from(row)?;
        Ok((name, Declaration { is_view, has_deferrable_foreign_key, is_managed }))
    })?;
    declarations.collect()
}

/// See `Connector::describe_tables`.
pub fn describe_tables(connection: &Connection, names: &[String]) -> Result<Vec<Option<Table>>> {
    let declarations = read_declarations(connection).map_err(map_driver_error)?;
    let mut entries = Vec::new();
    for (name, declaration) in &declarations {
        let kind = if declaration.is_view { TableKind::View } else { TableKind::Table };
        entries.push(CatalogEntry { schema: "main".into(), name: name.clone(), is_visible: true, kind });
    }
    let mut tables = Vec::new();
    for name in sql::resolve_table_names(&entries, names)? {
        let table = name.map(|name| read_table(connection, &declarations[&name.name], name));
        tables.push(table.transpose().map_err(map_driver_error)?);
    }
    Ok(tables)
}

/// See `Connector::describe_query`. An expression has no declared type, so its column is untyped.
pub fn describe_query(connection: &Connection, name: &str, query: &str) -> Result<Table> {
    let map_error = |error| sql::map_query_error(map_driver_error(error));
    let statement = connection.prepare(query).map_err(map_error)?;
    let column_names: Vec<_> = statement.column_names().map(str::to_owned).collect();
    sql::check_distinct_names(&column_names)?;
    let statement = connection.prepare(&sql::build_wrapped_query(query)).map_err(map_error)?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        let native_type = column.decl_type().unwrap_or_default();
        columns.push(Column {
            native_type: native_type.into(),
            dialect: Some(DatabaseKind::Sqlite),
            ..Column::new(column.name(), types::parse_type(native_type))
        });
    }
    sql::build_query_table(name, query, statement.parameter_count(), columns)
}

/// Fails with `Error::TableChanged` unless each of `tables` is as described.
pub fn check_tables_unchanged(connection: &Connection, tables: &[Table]) -> Result<()> {
    let names: Vec<_> = tables.iter().map(|table| table.name.name.clone()).collect();
    for (table, current) in tables.iter().zip(describe_tables(connection, &names)?) {
        match &table.query {
            Some(query) => table.require_unchanged(Some(&describe_query(connection, &table.name.name, query)?))?,
            None => table.require_unchanged(current.as_ref())?,
        }
    }
    Ok(())
}

fn read_table(connection: &Connection, declaration: &Declaration, name: TableName) -> rusqlite::Result<Table> {
    // A primary key without an index is the rowid, which SQLite fills. In a strict table, ANY means untyped.
    let query = "SELECT name, iif(type = 'ANY' AND (SELECT strict FROM pragma_table_list(?1)), '', type), \"notnull\",
            dflt_value IS NOT NULL, pk, hidden > 1,
            pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk')
        FROM pragma_table_xinfo(?1) WHERE hidden <> 1 ORDER BY cid";
    let mut statement = connection.prepare_cached(query)?;
    let mut rows = statement.query([&name.name])?;
    let mut columns = Vec::new();
    let mut key_columns = Vec::new();
    while let Some(row) = rows.next()? {
        let (column_name, native_type, is_not_null, has_default, key_position, computed, is_rowid) =
            <(String, String, bool, bool, i64, bool, bool)>::try_from(row)?;
        if key_position > 0 {
            key_columns.push((key_position, column_name.clone()));
        }
        let data_type = types::parse_type(&native_type);
        columns.push(Column {
            nullable: !is_rowid && !is_not_null,
            native_type,
            dialect: Some(DatabaseKind::Sqlite),
            computed,
            has_default: is_rowid || has_default,
            ..Column::new(column_name, data_type)
        });
    }
    key_columns.sort();
    Ok(Table {
        // Only INSTEAD OF triggers can write a view, and SQLite does not count their rows.
        has_unreliable_row_counts: declaration.is_view,
        self_cascading_columns: constraints::list_self_cascading_columns(connection, &name)?,
        has_deferrable_foreign_key: declaration.has_deferrable_foreign_key,
        is_managed: declaration.is_managed,
        ..Table::new(name, columns, key_columns.into_iter().map(|(_, name)| name).collect())
    })
}

/// The clause that overrides a table's `ON CONFLICT REPLACE` or `IGNORE`. It is empty for other tables, because it also
/// overrides the conflict clauses inside triggers.
pub fn get_conflict_clause(connection: &Connection, table: &TableName) -> rusqlite::Result<&'static str> {
    let query = "SELECT 1 FROM sqlite_schema WHERE name = ?1 AND sql LIKE '%ON%CONFLICT%'";
    Ok(if connection.prepare_cached(query)?.exists([&table.name])? { " OR ABORT" } else { "" })
}

pub fn has_self_reference(connection: &Connection, table: &TableName) -> rusqlite::Result<bool> {
    let query = "SELECT 1 FROM pragma_foreign_key_list(?1) WHERE \"table\" = ?1 COLLATE NOCASE";
    connection.prepare_cached(query)?.exists([&table.name])
}

pub fn count_rows(connection: &Connection, table: &TableName) -> rusqlite::Result<i64> {
    connection.query_row(&format!("SELECT count(*) FROM {}", sql::quote_table(DIALECT, table)), [], |row| row.get(0))
}

/// No pragma reports the collation of a column, but a UNION removes duplicates by that of its first operand.
pub fn read_collation(connection: &Connection, table: &TableName, column_name: &str) -> Result<Option<String>> {
    let table = sql::quote_table(DIALECT, table);
    let column = sql::quote_identifier(DIALECT, column_name);
    let query = format!(
        "SELECT count(*) FROM (SELECT t.{column} FROM {table} AS t WHERE 0 UNION VALUES ('a'), ('A'), ('a '), ('a  '))"
    );
    match connection.query_row(&query, [], |row| row.get::<_, i64>(0)) {
        Ok(2) => Ok(Some("RTRIM".into())),
        Ok(3) => Ok(Some("NOCASE".into())),
        Ok(_) => Ok(None),
        // Only the application that defines a collation can evaluate it.
        Err(rusqlite::Error::SqliteFailure(error, _) | rusqlite::Error::SqlInputError { error, .. })
            if error.extended_code == ffi::SQLITE_ERROR_MISSING_COLLSEQ =>
        {
            Ok(None)
        }
        Err(error) => Err(map_driver_error(error)),
    }
}
