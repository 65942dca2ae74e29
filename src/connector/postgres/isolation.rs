//! Keeps a data store out of the catalog's schemas, while other tables of the same database stay usable.
//!
//! A catalog is recognized by its tables, so the URL that leads to it does not matter. Names, views and rules are
//! checked when a table is described. Procedures, functions and triggers can reach anything, but PostgreSQL locks
//! every relation that a transaction uses until it ends, so the transaction's locks show what they reached.

use tokio_postgres::Client;

use super::query::{query_rows, query_with_list, quote_tables};
use crate::connector::{TableName, sql};
use crate::error::{Error, Result};

const CATALOG_SCHEMAS: [&str; 3] = ["ferryline", "ferryline_tables", "ferryline_queue"];
const ADVICE: &str =
    "No data store can use Ferryline's catalog. Read integration tables through the data store \"tables\".";

fn build_schema_array(prefix: &str) -> String {
    format!("ARRAY[{}]", sql::join_list(CATALOG_SCHEMAS.map(|schema| format!("'{prefix}{schema}'"))))
}

/// The foreign tables that postgres_fdw has mapped to a catalog.
fn build_foreign_tables_query() -> String {
    format!("SELECT ftrelid FROM pg_foreign_table WHERE ftoptions && {}", build_schema_array("schema_name="))
}

/// A condition on a row `c` of `pg_class`.
fn build_catalog_condition() -> String {
    format!(
        "(c.relnamespace::regnamespace::text = ANY({}) OR c.oid IN ({}))",
        build_schema_array(""),
        build_foreign_tables_query()
    )
}

/// Returns one row, with the `search_path` without the catalog's schemas, if the database holds a catalog.
pub fn build_search_path_query() -> String {
    format!(
        "SELECT coalesce((SELECT string_agg(quote_ident(name), ', ' ORDER BY position)
            FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (name, position)
            WHERE name::text <> ALL({})), '''''')
        WHERE EXISTS (SELECT FROM pg_class WHERE relname = 'data_stores' AND relnamespace = to_regnamespace('{}'))
            OR EXISTS ({})",
        build_schema_array(""),
        CATALOG_SCHEMAS[0],
        build_foreign_tables_query()
    )
}

pub fn is_catalog_schema(schema: &str) -> bool {
    CATALOG_SCHEMAS.contains(&schema)
}

/// `tables` need not exist.
pub async fn check_tables(client: &Client, tables: &[TableName]) -> Result<()> {
    let query = format!(
        "WITH RECURSIVE reached (n, id) AS (
            SELECT n, to_regclass(name)::oid FROM unnest($1) WITH ORDINALITY AS requested (name, n)
            UNION SELECT n, dependency.id FROM reached, LATERAL (
                SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.objid = r.oid
                WHERE r.ev_class = reached.id AND d.classid = 'pg_rewrite'::regclass
                    AND d.refclassid = 'pg_class'::regclass
                UNION ALL SELECT inhrelid FROM pg_inherits WHERE inhparent = reached.id) AS dependency (id))
        SELECT n - 1 FROM reached JOIN pg_class c ON c.oid = reached.id WHERE {}",
        build_catalog_condition()
    );
    let mut catalog_table = tables.iter().find(|table| table.schema.as_deref().is_some_and(is_catalog_schema));
    if catalog_table.is_none() {
        let rows = query_with_list(client, &query, &quote_tables(tables)).await?;
        catalog_table = rows.first().map(|row| &tables[row.get::<_, i64>(0) as usize]);
    }
    match catalog_table {
        Some(table) => {
            Err(Error::invalid_input(format!("The table \"{table}\" is in the catalog, or depends on it. {ADVICE}")))
        }
        None => Ok(()),
    }
}

/// Fails if the query that the transaction has just prepared names a relation of the catalog.
pub async fn check_prepared_query(client: &Client) -> Result<()> {
    if has_locked_catalog(client).await? {
        return Err(Error::invalid_input(format!("The query reads a table of the catalog. {ADVICE}")));
    }
    Ok(())
}

/// Fails if the transaction has used a relation of the catalog. It must then be rolled back.
pub async fn check_transaction(client: &Client) -> Result<()> {
    if has_locked_catalog(client).await? {
        return Err(Error::failed(format!("A procedure, function or trigger used a table of the catalog. {ADVICE}")));
    }
    Ok(())
}

async fn has_locked_catalog(client: &Client) -> Result<bool> {
    let query = format!(
        "SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation WHERE l.pid = pg_backend_pid() AND {} LIMIT 1",
        build_catalog_condition()
    );
    Ok(!query_rows(client, &query).await?.is_empty())
}
