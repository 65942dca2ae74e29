//! Creates and alters tables.

use std::collections::HashSet;

use tokio_postgres::Client;

use super::dialect::DIALECT;
use super::query::{query_with, query_with_list};
use crate::connector::sql::{self, ColumnConstraint};
use crate::connector::{ColumnChange, Table, TableAlteration, TableName};
use crate::error::{Error, Result};

/// Fails as `CREATE TABLE` would if the schema of one of `tables` does not allow it. With `creates_schemas`, a schema
/// may be missing if the user can create it.
pub async fn check_can_create(client: &Client, tables: &[TableName], creates_schemas: bool) -> Result<()> {
    let query = "SELECT has_database_privilege(current_database(), 'CREATE'), nspname::text,
            has_schema_privilege(oid, 'CREATE')
        FROM (SELECT) AS one_row LEFT JOIN pg_namespace ON nspname::text = coalesce(nullif($1, ''), current_schema())";
    let mut checked_schemas = HashSet::new();
    for table in tables {
        if !checked_schemas.insert(&table.schema) {
            continue;
        }
        let rows = query_with(client, query, table.schema.as_deref().unwrap_or("")).await?;
        let row = rows.first().ok_or_else(|| Error::internal("the query for a schema returned no row"))?;
        let can_create_schema: bool = row.get(0);
        match row.get::<_, Option<&str>>(1) {
            Some(_) if row.get::<_, bool>(2) => {}
            Some(schema) => {
                return Err(Error::failed(format!(
                    "The table \"{table}\" does not exist, and the user lacks the privilege CREATE on the schema \
                     \"{schema}\"."
                )));
            }
            None if creates_schemas && can_create_schema && table.schema.is_some() => {}
            None => return Err(sql::describe_missing_schema(table)),
        }
    }
    Ok(())
}

/// The statements that create the missing schemas of `tables`. Even with IF NOT EXISTS, `CREATE SCHEMA` needs a
/// privilege on the database.
pub async fn build_create_schemas(client: &Client, tables: &[&Table]) -> Result<String> {
    let schemas: Vec<_> = tables.iter().filter_map(|table| table.name.schema.clone()).collect();
    let query =
        "SELECT DISTINCT name FROM unnest($1) AS name WHERE name NOT IN (SELECT nspname::text FROM pg_namespace)
        ORDER BY name";
    let mut statements = String::new();
    for row in query_with_list(client, query, &schemas).await? {
        let schema: &str = row.get(0);
        let quoted_schema = sql::quote_identifier(DIALECT, schema);
        statements += &format!("{} CREATE SCHEMA IF NOT EXISTS {quoted_schema};", build_name_lock(schema));
    }
    Ok(statements)
}

/// The statements that create each of `tables` that is missing. An existing table keeps its comment.
pub fn build_create_tables(tables: &[&Table]) -> Result<String> {
    // One order for all sessions, so that the locks on the names cannot deadlock.
    let mut tables = tables.to_vec();
    tables.sort_by(|left, right| left.name.name.cmp(&right.name.name));
    let mut statements = String::new();
    for table in tables {
        let name = sql::quote_table(DIALECT, &table.name);
        let mut create = format!("CREATE TABLE {name} ({});", sql::build_table_elements(DIALECT, table)?);
        if table.is_managed {
            create += &format!(" COMMENT ON TABLE {name} IS '{}';", sql::MANAGED_TABLE_COMMENT);
        }
        let block = format!("BEGIN {create} EXCEPTION WHEN duplicate_table THEN NULL; END");
        statements += &format!("{} DO {};", build_name_lock(&table.name.name), sql::quote_text(DIALECT, &block));
    }
    Ok(statements)
}

/// Without this lock, two sessions that create the same object concurrently violate a unique index of the catalog.
fn build_name_lock(name: &str) -> String {
    format!("SELECT pg_advisory_xact_lock({});", xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 1)
}

/// Empty if there are no changes.
pub fn build_alter_table(alteration: &TableAlteration) -> Result<String> {
    let mut actions = Vec::new();
    for change in &alteration.changes {
        actions.push(match change {
            ColumnChange::Add(column) => {
                format!("ADD COLUMN {}", sql::build_column_definition(DIALECT, column, ColumnConstraint::Nullable)?)
            }
            ColumnChange::Widen(column) => {
                format!("ALTER COLUMN {} TYPE {}", sql::quote_identifier(DIALECT, &column.name), column.native_type)
            }
            ColumnChange::AllowNulls(name) => {
                format!("ALTER COLUMN {} DROP NOT NULL", sql::quote_identifier(DIALECT, name))
            }
        });
    }
    if actions.is_empty() {
        return Ok(String::new());
    }
    Ok(format!("ALTER TABLE {} {}", sql::quote_table(DIALECT, &alteration.before.name), actions.join(", ")))
}
