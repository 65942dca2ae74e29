//! The metadata of a link storage: the tables that its links describe, and its generation.

use std::collections::{BTreeMap, BTreeSet};

use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use crate::catalog::schema::link_storages;
use crate::catalog::{Catalog, Conn, JsonColumn, Tx, query};
use crate::checkpoint::binding::{TableBinding, TableIdentity};
use crate::checkpoint::sample::RowSample;
use crate::data::fold_case;
use crate::error::Result;

#[derive(Clone, Default)]
pub struct LinkStorage {
    /// Increases when a link gets another destination key, and with each change by a user. Rows that were mapped
    /// through the storage may then be outdated.
    pub generation: i64,
    pub binding: LinkBinding,
}

/// With the default, the next run accepts the tables as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkBinding {
    pub destination: Option<LinkDestination>,
    /// By the id of each transfer that writes the storage.
    pub sources: BTreeMap<i64, LinkSource>,
    /// The transfers that have not run since `resetLinks`. Their next run accepts its tables.
    pub reset_transfer_ids: BTreeSet<i64>,
}

impl LinkBinding {
    /// None if the destination had no linked row, so that there is nothing to verify.
    pub fn get_sampled_destination(&self) -> Option<&LinkDestination> {
        self.destination.as_ref().filter(|destination| !destination.sample.rows.is_empty())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkDestination {
    #[serde(rename = "store")]
    pub store_name: String,
    pub identity: TableIdentity,
    /// The linked rows with the highest keys and those with the lowest, in descending order.
    pub sample: RowSample,
    /// The storage's generation when the sample was chosen.
    pub generation: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkSource {
    /// The folded names, or the expressions, that make up a source key.
    pub key_fields: Vec<String>,
    /// None for a source whose keys do not depend on a table: a file, a scatter, or `tableLinks`.
    pub table: Option<TableBinding>,
}

impl LinkStorage {
    /// Returns the default for a storage that does not exist.
    pub async fn load(catalog: &Catalog, name: &str) -> Result<Self> {
        load_storage(&mut catalog.get_connection().await?, name).await
    }

    pub(super) async fn increment_generation(tx: &mut Tx, name: &str) -> Result<()> {
        let mut storage = load_locked(tx, name).await?;
        storage.generation += 1;
        save_storage(tx, name, storage).await
    }

    pub(in crate::checkpoint) async fn save_binding(tx: &mut Tx, name: &str, binding: LinkBinding) -> Result<()> {
        let generation = load_locked(tx, name).await?.generation;
        save_storage(tx, name, Self { generation, binding }).await
    }

    /// Unbinds the storage, and deletes its links unless `keeps_links`. `transfer_ids` are the transfers that write it.
    pub async fn reset(tx: &mut Tx, name: &str, keeps_links: bool, transfer_ids: BTreeSet<i64>) -> Result<()> {
        let generation = load_locked(tx, name).await?.generation + 1;
        let binding = LinkBinding { reset_transfer_ids: transfer_ids, ..LinkBinding::default() };
        save_storage(tx, name, Self { generation, binding }).await?;
        if !keeps_links {
            super::delete_all(tx, name).await?;
        }
        Ok(())
    }
}

async fn load_storage(conn: &mut Conn, name: &str) -> Result<LinkStorage> {
    let row = link_storages::table.find(fold_case(name)).select((link_storages::generation, link_storages::binding));
    let row = query!(conn, row => first::<(i64, JsonColumn<LinkBinding>)>).optional()?;
    Ok(row.map_or_else(LinkStorage::default, |(generation, binding)| LinkStorage { generation, binding: binding.0 }))
}

async fn load_locked(tx: &mut Tx, name: &str) -> Result<LinkStorage> {
    super::lock_storage(tx, &fold_case(name)).await?;
    load_storage(tx, name).await
}

async fn save_storage(tx: &mut Tx, name: &str, storage: LinkStorage) -> Result<()> {
    let folded_name = fold_case(name);
    query!(tx, diesel::delete(link_storages::table.find(&folded_name)) => execute)?;
    let binding = JsonColumn(storage.binding);
    let values = (
        link_storages::name.eq(&folded_name),
        link_storages::generation.eq(storage.generation),
        link_storages::binding.eq(&binding),
    );
    query!(tx, diesel::insert_into(link_storages::table).values(values) => execute)?;
    Ok(())
}
