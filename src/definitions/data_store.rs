//! Saves and deletes a single data store.

use futures::future::BoxFuture;

use super::Registries;
use super::usage::DataStoreUsages;
use crate::auth::Caller;
use crate::data_store::{DataStore, DataStoreInput};
use crate::error::Result;
use crate::revision::lock_definitions;
use crate::transfer::TransferStatus;

/// Creates or replaces a data store, without connecting to it.
pub(crate) fn save_data_store<'a>(
    registries: Registries<'a>,
    caller: &'a Caller,
    input: DataStoreInput,
    expected_version: Option<i64>,
) -> BoxFuture<'a, Result<DataStore>> {
    Box::pin(async move {
        let mut tx = registries.catalog.begin().await?;
        let (store, _) = registries.stores.save_store(&mut tx, input, expected_version, &caller.subject).await?;
        tx.commit().await?;
        Ok(store)
    })
}

/// Deletes the data store `name`. Fails if a `LIVE` transfer, an extract or the server uses it.
pub(crate) fn delete_data_store<'a>(
    registries: Registries<'a>,
    caller: &'a Caller,
    name: &'a str,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        // Loading the snapshot may take a catalog connection, so it precedes the transaction.
        let transfers = registries.transfers.get_snapshot().await?;
        let mut tx = registries.catalog.begin().await?;
        lock_definitions(&mut tx).await?;
        let usages =
            DataStoreUsages::load(&mut tx, registries.extracts, &transfers, Some(TransferStatus::Live)).await?;
        usages.require_unused(name)?;
        registries.stores.delete_store(&mut tx, name, &caller.subject).await?;
        tx.commit().await
    })
}
