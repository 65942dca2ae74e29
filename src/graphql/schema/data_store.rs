//! Data stores, and the tables in them.

use async_graphql::{Context, ID, Object, SimpleObject};

use super::arguments::to_version;
use super::table_layout::{self, TableLayout};
use crate::auth::Scope;
use crate::data::{IdKind, Json, Long};
use crate::data_store::{DataStore, DataStoreInput};
use crate::definitions;
use crate::error::{Error, Result};
use crate::graphql::context::{ContextExt, Services};

pub(super) struct DataStoreNode(DataStore);

/// A database, directory or external system that transfers and extracts refer to by name.
#[Object(name = "DataStore")]
impl DataStoreNode {
    /// The id of the data store.
    fn id(&self) -> ID {
        IdKind::DataStore.format_id(self.0.id)
    }

    /// The name that definitions refer to. Unique, ignoring case.
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The version of the definition, which each change increments. Pass it as `expectedVersion`.
    fn version(&self) -> Long {
        Long(self.0.version)
    }

    /// The connection URL, without the password.
    fn url(&self) -> &str {
        &self.0.url
    }

    /// Why the stored definition cannot be parsed, or null if it can. A damaged data store cannot be used, and the
    /// fields that this message names return placeholders.
    fn definition_error(&self) -> Option<String> {
        self.0.require_intact().err().map(|error| error.to_string())
    }

    /// The connector's options, as a JSON object. Null if none are set.
    fn options(&self) -> Option<Json> {
        self.0.get_options_json()
    }

    /// The names of the secrets that are stored, such as `password`. Their values are never returned.
    fn secret_names(&self, ctx: &Context<'_>) -> Vec<String> {
        ctx.services().stores.list_secret_names(&self.0)
    }

    /// The names in `tables`. This is faster, since it describes no table. Requires the scope `data_structure_read`.
    async fn table_names(&self, ctx: &Context<'_>) -> Option<Result<Vec<String>>> {
        let name = &self.0.name;
        Some(Box::pin(table_layout::list_table_names(ctx, name)).await.map_err(|error| error.with_store_name(name)))
    }

    /// The tables that the data store has now, ordered by name. Null, with an error, if they cannot be listed, as
    /// during an outage. Requires the scope `data_structure_read`.
    async fn tables(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Only tables whose name contains this text, ignoring case.")] search: Option<String>,
    ) -> Option<Result<Vec<TableLayout>>> {
        let name = &self.0.name;
        Some(Box::pin(table_layout::list_tables(ctx, name, search)).await.map_err(|error| error.with_store_name(name)))
    }

    /// One table. Null, with the error `NOT_FOUND`, if it does not exist. Requires the scope `data_structure_read`.
    async fn table(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table, as in `sourceTable`.")] name: String,
    ) -> Option<Result<TableLayout>> {
        let layout = Box::pin(table_layout::get_table(ctx, &self.0.name, &name)).await;
        Some(layout.map_err(|error| error.with_store_name(&self.0.name)))
    }

    /// The first rows of a table, in no particular order, as JSON objects. Decimals, and integers beyond 2^53, are
    /// strings. The list ends early once it holds 1 MiB. Null, with an error, if the table cannot be read. Requires the
    /// scope `admin`.
    async fn preview_rows(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the table, as in `sourceTable`.")] table: String,
        #[graphql(desc = "The number of rows: 50 by default, at most 1,000.")] first: Option<i32>,
    ) -> Option<Result<Vec<Json>>> {
        let rows = Box::pin(table_layout::preview_rows(ctx, &self.0.name, &table, first)).await;
        Some(rows.map_err(|error| error.with_store_name(&self.0.name)))
    }
}

/// The result of `testDataStore`.
#[derive(SimpleObject)]
struct DataStoreTest {
    /// Whether the definition is valid, and the data store has accepted a connection with it.
    ok: bool,
    /// What has succeeded, or what has failed and why.
    message: String,
}

/// Any scope whose definitions refer to data stores may list them.
fn require_read_scope<'a>(ctx: &Context<'a>) -> Result<&'a Services> {
    if ctx.caller().has_scope(Scope::DataStructureRead) || ctx.caller().has_scope(Scope::ExtractsRead) {
        return Ok(ctx.services());
    }
    ctx.require_scope(Scope::TransfersRead)
}

async fn get_data_store(ctx: &Context<'_>, name: &str) -> Result<DataStoreNode> {
    let Services { stores, catalog, .. } = require_read_scope(ctx)?;
    stores.get_definition(&mut catalog.get_connection().await?, name).await.map(DataStoreNode)
}

pub(super) async fn get_data_store_by_id(ctx: &Context<'_>, id: i64) -> Result<DataStoreNode> {
    let Services { stores, catalog, .. } = require_read_scope(ctx)?;
    let definitions = stores.list_definitions(&mut catalog.get_connection().await?).await?;
    let definition = definitions.into_iter().find(|definition| definition.id == id);
    definition.map(DataStoreNode).ok_or_else(|| Error::not_found("data store", id))
}

#[derive(Default)]
pub struct DataStoreQuery;

#[Object]
impl DataStoreQuery {
    /// All data stores, ordered by name, including the built-in `files` and `tables`.
    async fn data_stores(&self, ctx: &Context<'_>) -> Result<Vec<DataStoreNode>> {
        let Services { stores, catalog, .. } = require_read_scope(ctx)?;
        let definitions = stores.list_definitions(&mut catalog.get_connection().await?).await?;
        ctx.count_response_objects(definitions.len())?;
        Ok(definitions.into_iter().map(DataStoreNode).collect())
    }

    /// One data store. Null, with the error `NOT_FOUND`, if it does not exist.
    async fn data_store(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the data store, ignoring case.")] name: String,
    ) -> Option<Result<DataStoreNode>> {
        Some(get_data_store(ctx, &name).await)
    }
}

#[derive(Default)]
pub struct DataStoreMutation;

#[Object]
impl DataStoreMutation {
    /// Creates or replaces a data store, without connecting to it. Requires the scope `admin`.
    async fn save_data_store(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The complete definition.")] input: DataStoreInput,
        #[graphql(
            desc = "The version that the data store must have, or 0 if it must not exist. Null skips the check."
        )]
        expected_version: Option<Long>,
    ) -> Result<DataStoreNode> {
        let registries = ctx.require_scope(Scope::Admin)?.as_registries();
        definitions::save_data_store(registries, ctx.caller(), input, to_version(expected_version))
            .await
            .map(DataStoreNode)
    }

    /// Connects to a data store and signs in, without saving its definition. An omitted secret has the value that
    /// `saveDataStore` would keep. Requires the scope `admin`.
    async fn test_data_store(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The complete definition.")] input: DataStoreInput,
    ) -> Result<DataStoreTest> {
        Ok(match Box::pin(ctx.require_scope(Scope::Admin)?.stores.test_store(input)).await {
            Ok(message) => DataStoreTest { ok: true, message },
            Err(error) => DataStoreTest { ok: false, message: error.to_client_message() },
        })
    }

    /// Deletes the definition of a data store, but none of its data, and returns true. Fails if a `LIVE` transfer, an
    /// extract or `--download-store` uses it. Requires the scope `admin`.
    async fn delete_data_store(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the data store.")] name: String,
    ) -> Result<bool> {
        definitions::delete_data_store(ctx.require_scope(Scope::Admin)?.as_registries(), ctx.caller(), &name).await?;
        Ok(true)
    }
}
