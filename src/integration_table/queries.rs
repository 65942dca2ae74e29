//! Catalog queries for the definitions of integration tables.
//!
//! Functions that return one table fail if its settings are corrupt, unless their name ends in `_unchecked`. Those are
//! for showing, repairing or deleting it.

use diesel::prelude::*;

use super::definition::{TABLE_KIND, TableDefinition, TableSettings, TestTable};
use crate::catalog::schema::{code_versions, discarded_storage, integration_tables};
use crate::catalog::{Conn, JsonColumn, LenientJsonColumn, Tx, query};
use crate::data::fold_case;
use crate::error::{Error, Result};
use crate::revision;

/// The version of the SQL tables that `Storage::create_table` creates. See `upgrade`.
const STORAGE_FORMAT: i64 = 2;

#[derive(Queryable, Selectable)]
#[diesel(table_name = integration_tables)]
struct TableRow {
    id: i64,
    name: String,
    version: i64,
    storage: String,
    settings: LenientJsonColumn<TableSettings>,
    test_table: Option<String>,
    has_update_ts_field: bool,
}

impl From<TableRow> for TableDefinition {
    fn from(row: TableRow) -> Self {
        let LenientJsonColumn(settings, corruption) = row.settings;
        Self {
            id: row.id,
            name: row.name,
            version: row.version,
            settings,
            storage_name: row.storage,
            // A corrupt entry counts as no test table, so that the next test can replace it.
            test_table: row.test_table.and_then(|json| serde_json::from_str(&json).ok()),
            has_update_ts_field: row.has_update_ts_field,
            corruption,
        }
    }
}

/// Locks all definitions until `tx` ends, since each is validated against the others.
pub(crate) async fn lock_definitions(tx: &mut Tx) -> Result<()> {
    revision::lock_definitions(tx).await
}

/// Returns all tables in name order, corrupt ones included.
pub(crate) async fn list_tables(conn: &mut Conn) -> Result<Vec<TableDefinition>> {
    let rows = query!(conn, integration_tables::table.select(TableRow::as_select()) => load::<TableRow>)?;
    let mut tables: Vec<_> = rows.into_iter().map(TableDefinition::from).collect();
    tables.sort_by_cached_key(|table| fold_case(&table.name));
    Ok(tables)
}

/// Returns the tables whose storage has an older format.
pub(super) async fn list_outdated_tables(conn: &mut Conn) -> Result<Vec<TableDefinition>> {
    let outdated = integration_tables::table.filter(integration_tables::storage_format.lt(STORAGE_FORMAT));
    let rows = query!(conn, outdated.select(TableRow::as_select()) => load::<TableRow>)?;
    Ok(rows.into_iter().map(TableDefinition::from).collect())
}

pub(super) async fn mark_upgraded(tx: &mut Tx, table_id: i64, has_update_ts_field: bool) -> Result<()> {
    let changes = (
        integration_tables::storage_format.eq(STORAGE_FORMAT),
        integration_tables::has_update_ts_field.eq(has_update_ts_field),
    );
    query!(tx, diesel::update(integration_tables::table.find(table_id)).set(changes) => execute)?;
    Ok(())
}

async fn find_table_unchecked(conn: &mut Conn, name: &str) -> Result<Option<TableDefinition>> {
    let named = integration_tables::table.filter(integration_tables::folded_name.eq(fold_case(name)));
    let row = query!(conn, named.select(TableRow::as_select()) => get_result::<TableRow>).optional()?;
    Ok(row.map(TableDefinition::from))
}

pub(super) async fn find_table(conn: &mut Conn, name: &str) -> Result<Option<TableDefinition>> {
    let Some(table) = find_table_unchecked(conn, name).await? else { return Ok(None) };
    table.require_intact()?;
    Ok(Some(table))
}

pub(super) async fn get_table_unchecked(conn: &mut Conn, name: &str) -> Result<TableDefinition> {
    find_table_unchecked(conn, name).await?.ok_or_else(|| Error::not_found(TABLE_KIND, name))
}

pub(crate) async fn get_table(conn: &mut Conn, name: &str) -> Result<TableDefinition> {
    find_table(conn, name).await?.ok_or_else(|| Error::not_found(TABLE_KIND, name))
}

pub(super) async fn reload_table_unchecked(conn: &mut Conn, table: &TableDefinition) -> Result<TableDefinition> {
    let current = find_table_unchecked(conn, &table.name).await?;
    current.filter(|current| current.id == table.id).ok_or_else(|| Error::not_found(TABLE_KIND, &table.name))
}

/// Returns the current definition of `table`. Fails if it was deleted, even if another table now has its name.
pub(crate) async fn reload_table(conn: &mut Conn, table: &TableDefinition) -> Result<TableDefinition> {
    let current = reload_table_unchecked(conn, table).await?;
    current.require_intact()?;
    Ok(current)
}

pub(super) async fn has_code_package(conn: &mut Conn, name: &str) -> Result<bool> {
    let named = code_versions::table.filter(code_versions::folded_name.eq(fold_case(name)));
    Ok(query!(conn, named.select(code_versions::version) => first::<i64>).optional()?.is_some())
}

pub(super) async fn insert_table(tx: &mut Tx, table: &TableDefinition) -> Result<TableDefinition> {
    let row = (
        integration_tables::name.eq(&table.name),
        integration_tables::folded_name.eq(fold_case(&table.name)),
        integration_tables::version.eq(1),
        integration_tables::storage.eq(&table.storage_name),
        integration_tables::settings.eq(JsonColumn(&table.settings)),
        integration_tables::storage_format.eq(STORAGE_FORMAT),
        integration_tables::has_update_ts_field.eq(table.has_update_ts_field),
    );
    let insert = diesel::insert_into(integration_tables::table).values(row);
    Ok(query!(tx, insert.returning(TableRow::as_returning()) => get_result::<TableRow>)?.into())
}

/// Also increments the table's version.
pub(super) async fn update_settings(tx: &mut Tx, table_id: i64, settings: &TableSettings) -> Result<TableDefinition> {
    let changes = (
        integration_tables::settings.eq(JsonColumn(settings)),
        integration_tables::version.eq(integration_tables::version + 1),
    );
    let update = diesel::update(integration_tables::table.find(table_id)).set(changes);
    Ok(query!(tx, update.returning(TableRow::as_returning()) => get_result::<TableRow>)?.into())
}

pub(super) async fn set_column_claim(tx: &mut Tx, table_id: i64, claim: &str) -> Result<()> {
    let update = diesel::update(integration_tables::table.find(table_id));
    query!(tx, update.set(integration_tables::column_claim.eq(claim)) => execute)?;
    Ok(())
}

pub(super) async fn get_column_claim(conn: &mut Conn, table_id: i64) -> Result<Option<String>> {
    Ok(query!(conn, integration_tables::table.find(table_id).select(integration_tables::column_claim) => get_result)?)
}

/// Discards the previous test table. `table` must have been read under `lock_definitions`.
pub(crate) async fn set_test_table(tx: &mut Tx, table: &TableDefinition, test_table: Option<&TestTable>) -> Result<()> {
    if let Some(previous) = &table.test_table {
        discard_storage(tx, &previous.storage_name).await?;
    }
    let update = diesel::update(integration_tables::table.find(table.id));
    query!(tx, update.set(integration_tables::test_table.eq(test_table.map(JsonColumn))) => execute)?;
    Ok(())
}

pub(super) async fn delete_table(tx: &mut Tx, table: &TableDefinition) -> Result<()> {
    set_test_table(tx, table, None).await?;
    query!(tx, diesel::delete(integration_tables::table.find(table.id)) => execute)?;
    discard_storage(tx, &table.storage_name).await
}

/// Queues a SQL table for `maintenance` to drop.
pub(crate) async fn discard_storage(tx: &mut Tx, storage_name: &str) -> Result<()> {
    let insert = diesel::insert_into(discarded_storage::table).values(discarded_storage::name.eq(storage_name));
    query!(tx, insert.on_conflict_do_nothing() => execute)?;
    Ok(())
}

pub(super) async fn list_discarded_storage(conn: &mut Conn) -> Result<Vec<String>> {
    Ok(query!(conn, discarded_storage::table.select(discarded_storage::name) => load)?)
}

pub(super) async fn dequeue_discarded_storage(tx: &mut Tx, storage_name: &str) -> Result<()> {
    query!(tx, diesel::delete(discarded_storage::table.find(storage_name)) => execute)?;
    Ok(())
}
