//! Finds the problems of a tree before it is saved.

use super::TransferEngine;
use crate::data_store::DataStoreRegistry;
use crate::error::{Problem, Result};
use crate::transfer::plan::{self, SchemaContext};
use crate::transfer::schema::SavedSchemas;
use crate::transfer::{Transfer, TransferSnapshot};

impl TransferEngine {
    /// Lists the problems of the only tree of `pending` on `stores`. `replaced` is the saved root with the same code.
    pub async fn list_pending_problems(
        &self,
        stores: &DataStoreRegistry,
        pending: &TransferSnapshot,
        replaced: Option<&Transfer>,
    ) -> Result<Vec<Problem>> {
        let Some(root) = pending.roots().next() else { return Ok(Vec::new()) };
        let context = match replaced {
            Some(replaced) => SavedSchemas::load(&self.catalog, replaced.id).await?.to_context(),
            None => SchemaContext::default(),
        };
        plan::list_problems(stores, &self.workers, pending, root, &context).await
    }
}
