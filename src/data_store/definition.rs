//! The definition of a data store, and its catalog queries.

use diesel::prelude::*;
use serde_json::{Map, Value};

use super::address;
use super::input::DataStoreInput;
use crate::catalog::schema::data_stores;
use crate::catalog::{Conn, LenientJsonColumn, Tx, query};
use crate::data::{DefinitionKind, Json, fold_case};
use crate::error::Result;

#[derive(Clone, PartialEq, Queryable, Selectable, AsChangeset, Insertable)]
#[diesel(treat_none_as_null = true)]
pub struct DataStore {
    /// Negative for a built-in store, and 0 until the definition is saved.
    #[diesel(skip_insertion)]
    pub id: i64,
    pub name: String,
    pub version: i64,
    /// Contains no password.
    pub url: String,
    pub options: LenientJsonColumn<Map<String, Value>>,
    /// A JSON object of strings, encrypted with the server's secret key.
    #[diesel(column_name = sealed_secrets)]
    pub(super) encrypted_secrets: Option<String>,
}

impl DataStore {
    /// The name of this kind of definition in messages.
    pub(super) const KIND: &'static str = DefinitionKind::DataStore.get_name();

    pub(super) fn new_built_in(id: i64, name: &str, url: &str) -> Self {
        let options = LenientJsonColumn::default();
        Self { id, name: name.into(), version: 1, url: url.into(), options, encrypted_secrets: None }
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.id < 0
    }

    /// Returns a text that changes when the store is pointed at other data. Checkpoints store it.
    pub fn get_location(&self) -> String {
        address::get_location(&self.url, &self.options)
    }

    /// Fails if the stored options cannot be parsed.
    pub fn require_intact(&self) -> Result<()> {
        self.options.require_intact(Self::KIND, &self.name)
    }

    /// Returns the definition without its secrets.
    pub(super) fn to_input(&self) -> DataStoreInput {
        DataStoreInput {
            name: self.name.clone(),
            url: self.url.clone(),
            options: self.get_options_json(),
            secrets: None,
        }
    }

    /// Returns None if there are no options.
    pub fn get_options_json(&self) -> Option<Json> {
        (!self.options.is_empty()).then(|| Json(self.options.0.clone().into()))
    }
}

pub(super) async fn find_store(conn: &mut Conn, name: &str) -> Result<Option<DataStore>> {
    let by_name = data_stores::table.filter(data_stores::folded_name.eq(fold_case(name)));
    Ok(query!(conn, by_name.select(DataStore::as_select()) => get_result).optional()?)
}

pub(super) async fn list_stores(conn: &mut Conn) -> Result<Vec<DataStore>> {
    Ok(query!(conn, data_stores::table.select(DataStore::as_select()) => load)?)
}

/// Upserts by name.
pub(super) async fn save_store(tx: &mut Tx, store: DataStore) -> Result<DataStore> {
    let folded_name = data_stores::folded_name.eq(fold_case(&store.name));
    let insert = diesel::insert_into(data_stores::table).values((&store, folded_name));
    let upsert = insert.on_conflict(data_stores::folded_name).do_update().set(&store);
    Ok(query!(tx, upsert.returning(DataStore::as_returning()) => get_result)?)
}

pub(super) async fn delete_store(tx: &mut Tx, name: &str) -> Result<()> {
    let by_name = data_stores::table.filter(data_stores::folded_name.eq(fold_case(name)));
    query!(tx, diesel::delete(by_name) => execute)?;
    Ok(())
}
