//! Serializes all writes of configurations and named resources, so that names stay unique and references valid.

use crate::catalog::{Catalog, Tx};
use crate::error::Result;
use crate::revision::lock_definitions;

pub(super) async fn begin_locked_transaction(catalog: &Catalog) -> Result<Tx> {
    let mut tx = catalog.begin().await?;
    lock_definitions(&mut tx).await?;
    Ok(tx)
}
