//! Creates a table within the server's rules on primary keys and row sizes.

use std::collections::HashSet;

use mysql_async::prelude::Queryable;

use super::catalog::{SURROGATE_KEY, format_schema};
use super::dialect::DIALECT;
use super::driver::Connection;
use super::errors::{ROW_TOO_LARGE, has_code, map_driver_error};
use super::types::JSON_TEXT;
use crate::connector::{Table, TableName, sql};
use crate::data::Column;
use crate::error::{Error, Result};

const SHOW_KEY_RULES: &str = "SHOW VARIABLES WHERE value = 'ON' AND variable_name IN \
    ('sql_require_primary_key', 'sql_generate_invisible_primary_key', 'innodb_force_primary_key')";

pub async fn create_table(connection: &mut Connection, table: &Table) -> Result<()> {
    let mut table = table.clone();
    for column in &mut table.columns {
        use_native_json(connection, column);
    }
    let mut elements = sql::build_table_elements(DIALECT, &table)?;
    if table.primary_key.is_empty() && !connection.query::<(String, String)>(SHOW_KEY_RULES).await?.is_empty() {
        elements += &format!(", {SURROGATE_KEY} bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY");
    }
    let mut create = format!("CREATE TABLE IF NOT EXISTS {} ({elements})", sql::quote_table(DIALECT, &table.name));
    if table.is_managed {
        create += &format!(" COMMENT = '{}'", sql::MANAGED_TABLE_COMMENT);
    }
    // Other binary collations ignore trailing spaces.
    let collation = if connection.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
    let create = format!("{create} ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE = {collation}");
    match connection.conn.query_drop(create).await {
        Err(error) if has_code(&error, ROW_TOO_LARGE) => Err(Error::failed(format!(
            "MySQL cannot create the table \"{}\": its {} columns could exceed the row size limit. Map fewer fields, or \
             grant the user SESSION_VARIABLES_ADMIN, which lets Ferryline turn off innodb_strict_mode.",
            table.name,
            table.columns.len()
        ))),
        result => result.map_err(map_driver_error),
    }
}

/// MariaDB's `json` is stored as text, so it loses no digits.
pub fn use_native_json(connection: &Connection, column: &mut Column) {
    if connection.is_mariadb && column.native_type == JSON_TEXT {
        column.native_type = "json".into();
    }
}

/// Creates the missing databases of `tables`, and then the tables.
pub async fn create_tables(connection: &mut Connection, tables: &[&Table]) -> Result<()> {
    let mut checked_schemas = HashSet::new();
    for table in tables {
        // Even with IF NOT EXISTS, CREATE DATABASE needs a privilege.
        if let Some(schema) = &table.name.schema
            && checked_schemas.insert(schema.clone())
            && !has_schema(connection, &table.name).await?
        {
            let create = format!("CREATE DATABASE IF NOT EXISTS {}", sql::quote_identifier(DIALECT, schema));
            connection.conn.query_drop(create).await.map_err(map_driver_error)?;
        }
        create_table(connection, table).await?;
    }
    Ok(())
}

/// Fails as `CREATE TABLE` would if the database of `table` is missing.
pub async fn check_can_create(connection: &mut Connection, table: &TableName) -> Result<()> {
    if has_schema(connection, table).await? { Ok(()) } else { Err(sql::describe_missing_schema(table)) }
}

async fn has_schema(connection: &mut Connection, table: &TableName) -> Result<bool> {
    let schema = format_schema(table);
    let query = format!(
        "SELECT 1 FROM information_schema.schemata WHERE lower(schema_name) = lower({schema})
            AND (@@lower_case_table_names > 0 OR CAST(schema_name AS BINARY) = {schema})"
    );
    Ok(!connection.query::<u8>(&query).await?.is_empty())
}
