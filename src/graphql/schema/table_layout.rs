//! The tables of a data store: their structure, and a preview of their rows.

use std::sync::Arc;

use async_graphql::{Context, Enum, SimpleObject};
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};

use crate::auth::Scope;
use crate::connector::{Connector, Table, TableKind, TableName};
use crate::data::{Json, fold_case};
use crate::data_store;
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::limits::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE};

const MAX_CONCURRENT_DESCRIBES: usize = 4;

/// The structure of a table or file in a data store.
#[derive(SimpleObject)]
pub(super) struct TableLayout {
    /// The name to use as `sourceTable`, `destinationTable` or `entity`.
    name: String,
    /// Whether this is a table, a view or a file.
    kind: TableKindNode,
    /// The columns, in table order. Empty for a file that cannot be read. Those of an HTTP API come from a sample of
    /// its records, unless the table declares them.
    columns: Vec<ColumnNode>,
    /// The names of the primary key's columns. Empty if the table has no primary key.
    primary_key: Vec<String>,
    /// The foreign keys that the table declares.
    foreign_keys: Vec<ForeignKeyNode>,
}

/// What a data store keeps under the name of a table.
#[derive(Clone, Copy, PartialEq, Eq, Enum)]
#[graphql(name = "TableKind")]
enum TableKindNode {
    /// A table or a partition of a database, an integration table, or a table of an HTTP API.
    Table,
    /// A view, a materialized view, a foreign table, or a table of an HTTP API whose path has a `{field}`. The patterns
    /// of `sourceTables` do not select it.
    View,
    /// A file, or a directory of files.
    File,
}

/// A column of a table in a data store.
#[derive(SimpleObject)]
#[graphql(name = "Column")]
struct ColumnNode {
    /// The name of the column.
    name: String,
    /// The column's type in the data store's own syntax, such as `numeric(10,2)`.
    native_type: String,
    /// Whether the column accepts null.
    nullable: bool,
}

/// A reference from columns of one table to columns of another, or of the same one.
#[derive(SimpleObject)]
#[graphql(name = "ForeignKey")]
struct ForeignKeyNode {
    /// The referencing columns.
    fields: Vec<String>,
    /// The name of the referenced table, as in `TableLayout.name`.
    table: String,
    /// The referenced columns, in the order of `fields`.
    referenced_fields: Vec<String>,
}

/// Returns None for a store without tables.
async fn open_for_description(ctx: &Context<'_>, store_name: &str) -> Result<Option<Arc<dyn Connector>>> {
    let store = ctx.require_scope(Scope::DataStructureRead)?.stores.open_store(store_name).await?;
    Ok(store.into_sampler().to_connector())
}

pub(super) async fn list_table_names(ctx: &Context<'_>, store_name: &str) -> Result<Vec<String>> {
    let Some(connector) = open_for_description(ctx, store_name).await? else { return Ok(Vec::new()) };
    let names = connector.list_table_names().await?;
    ctx.count_response_objects(names.len())?;
    Ok(names)
}

pub(super) async fn list_tables(
    ctx: &Context<'_>,
    store_name: &str,
    search: Option<String>,
) -> Result<Vec<TableLayout>> {
    let Some(connector) = open_for_description(ctx, store_name).await? else { return Ok(Vec::new()) };
    let search = fold_case(&search.unwrap_or_default());
    let mut names = connector.list_table_names().await?;
    names.retain(|name| fold_case(name).contains(&search));
    ctx.count_response_objects(names.len())?;
    let describes = futures::stream::iter(names).map(|name| describe_listed_table(&*connector, name));
    let tables: Vec<_> = describes.buffered(MAX_CONCURRENT_DESCRIBES).try_collect().await?;
    build_layouts(ctx, &*connector, tables.into_iter().flatten().collect()).await
}

pub(super) async fn get_table(ctx: &Context<'_>, store_name: &str, name: &str) -> Result<TableLayout> {
    let connector = open_for_description(ctx, store_name).await?.ok_or_else(|| Error::not_found("table", name))?;
    let table = connector.describe_table(name).await?.ok_or_else(|| Error::not_found("table", name))?;
    let mut layouts = build_layouts(ctx, &*connector, vec![(table.name.to_string(), table)]).await?;
    layouts.pop().ok_or_else(|| Error::internal("a described table has no layout"))
}

pub(super) async fn preview_rows(
    ctx: &Context<'_>,
    store_name: &str,
    table_name: &str,
    first: Option<i32>,
) -> Result<Vec<Json>> {
    let stores = &ctx.require_scope(Scope::Admin)?.stores;
    let first = first.unwrap_or(DEFAULT_PAGE_SIZE as i32);
    let row_count = usize::try_from(first).ok().filter(|count| *count <= MAX_PAGE_SIZE).ok_or_else(|| {
        Error::invalid_field("first", format!("`first` must be from 0 to {MAX_PAGE_SIZE}, not {first}."))
    })?;
    let connector = stores.open_store(store_name).await?.to_connector();
    let connector = connector.ok_or_else(|| Error::not_found("table", table_name))?;
    // One preview at a time, so that the response's meter has seen each before the next is read.
    let _guard = ctx.state().blocking_task_lock.lock().await;
    ctx.count_response_objects(row_count)?;
    data_store::preview_rows(&*connector, table_name, row_count as u64).await
}

/// Returns None if the table no longer exists. An unreadable table has no columns, so that it does not hide the others.
async fn describe_listed_table(connector: &dyn Connector, name: String) -> Result<Option<(String, Table)>> {
    let table = match connector.describe_table(&name).await {
        Err(error) if is_specific_to_table(&error, connector) => {
            Some(Table::new(TableName::unqualified(&name), Vec::new(), Vec::new()))
        }
        result => result?,
    };
    Ok(table.map(|table| (name, table)))
}

/// A file store and an HTTP API report a parse error as a failure. In a database, a failure affects all tables.
fn is_specific_to_table(error: &Error, connector: &dyn Connector) -> bool {
    let capabilities = connector.capabilities();
    match error {
        Error::InvalidInput(_) | Error::BadRows { .. } => true,
        Error::Failed(_) | Error::LimitExceeded(_) => capabilities.parses_tables || capabilities.is_paged,
        Error::Denied(_) => capabilities.parses_tables,
        _ => false,
    }
}

/// Reads the kinds and the foreign keys of all `tables` at once, and only if the query selects them.
async fn build_layouts(
    ctx: &Context<'_>,
    connector: &dyn Connector,
    tables: Vec<(String, Table)>,
) -> Result<Vec<TableLayout>> {
    let is_selected = |field: &str| ctx.look_ahead().field(field).exists();
    let has_files = connector.capabilities().replaces_tables;
    let mut kinds = HashMap::default();
    if is_selected("kind") && !has_files {
        kinds.extend(connector.list_tables().await?.into_iter().map(|listing| (listing.name, listing.kind)));
    }
    let mut foreign_keys = HashMap::<TableName, Vec<ForeignKeyNode>>::default();
    if is_selected("foreignKeys") && !tables.is_empty() {
        let names: Vec<_> = tables.iter().map(|(_, table)| table.name.clone()).collect();
        for key in connector.list_foreign_keys(&names).await? {
            let table = key.referenced_table.to_string();
            let node = ForeignKeyNode { fields: key.columns, table, referenced_fields: key.referenced_columns };
            foreign_keys.entry(key.table).or_default().push(node);
        }
    }
    let mut layouts = Vec::new();
    for (name, table) in tables {
        let kind = match kinds.get(&table.name) {
            _ if has_files => TableKindNode::File,
            Some(TableKind::View) => TableKindNode::View,
            _ => TableKindNode::Table,
        };
        let columns = table.columns.into_iter().map(|column| ColumnNode {
            name: column.name,
            native_type: column.native_type,
            nullable: column.nullable,
        });
        let foreign_keys = foreign_keys.remove(&table.name).unwrap_or_default();
        layouts.push(TableLayout {
            name,
            kind,
            columns: columns.collect(),
            primary_key: table.primary_key,
            foreign_keys,
        });
    }
    Ok(layouts)
}
