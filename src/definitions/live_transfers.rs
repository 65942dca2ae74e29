//! Keeps a document from putting a transfer into service that cannot run.

use futures::StreamExt;
use futures::future::BoxFuture;

use super::{Document, Registries};
use crate::auth::Caller;
use crate::data::to_definition_json;
use crate::data_store::DataStoreRegistry;
use crate::error::{Problems, Result};
use crate::transfer::{TransferInput, TransferSnapshot, TransferStatus};

const MAX_CONCURRENT_PLANS: usize = 4;

/// Fails with the `problems` of the enabled `LIVE` trees that `document` creates, changes or directs at a changed data
/// store. They are planned on the data stores and integration tables as the document defines them.
pub(super) async fn validate_live_transfers(
    registries: Registries<'_>,
    caller: &Caller,
    document: &Document,
) -> Result<()> {
    let trees = &document.transfers;
    let live_indices: Vec<usize> = (0..trees.len()).filter(|index| is_live(&trees[*index])).collect();
    if live_indices.is_empty() {
        return Ok(());
    }
    let tables_connector = registries.transforms.create_pending_connector(&document.integration_tables);
    let stores = registries.stores.preview_stores(&document.data_stores, tables_connector).await?;
    let saved = registries.transfers.get_snapshot().await?;
    let validator = TreeValidator { registries, caller, trees, stores, saved: &saved };
    let validations: Vec<_> = live_indices.into_iter().map(|index| validator.list_problems(index)).collect();
    let mut results = futures::stream::iter(validations).buffered(MAX_CONCURRENT_PLANS).boxed();
    let mut problems = Problems::default();
    while let Some(tree_problems) = results.next().await {
        problems.0.extend(tree_problems?.0);
    }
    problems.into_result()
}

fn is_live(input: &TransferInput) -> bool {
    input.definition.status.value() == Some(&TransferStatus::Live) && input.definition.enabled.value() != Some(&false)
}

struct TreeValidator<'a> {
    registries: Registries<'a>,
    caller: &'a Caller,
    trees: &'a [TransferInput],
    /// As the document defines them.
    stores: DataStoreRegistry,
    saved: &'a TransferSnapshot,
}

impl TreeValidator<'_> {
    /// Returns the problems of `trees[index]`, with their paths in the document.
    fn list_problems(&self, index: usize) -> BoxFuture<'_, Result<Problems>> {
        Box::pin(async move {
            let input = &self.trees[index];
            let mut problems = Problems::default();
            // Saving the tree reports why it has no snapshot.
            let Some(pending) = TransferSnapshot::from_input(self.caller, input.clone()) else { return Ok(problems) };
            if !self.uses_pending_store(input) && self.is_saved(&pending, &input.code) {
                return Ok(problems);
            }
            let replaced = self.saved.find(&input.code).map(|transfer| &**transfer);
            let result = self.registries.engine.list_pending_problems(&self.stores, &pending, replaced).await;
            let context = format!("Cannot validate the LIVE transfer \"{}\".", input.code);
            let mut found = result.map_err(|error| error.with_context(context))?;
            for problem in &mut found {
                problem.message = format!("The LIVE transfer \"{}\" cannot run. {}", input.code, problem.message);
            }
            problems.add_nested(&format!("transfers[{index}]"), Problems(found));
            Ok(problems)
        })
    }

    fn uses_pending_store(&self, input: &TransferInput) -> bool {
        let store_names = [&input.definition.source, &input.definition.destination];
        store_names.into_iter().filter_map(|name| name.value()?.as_deref()).any(|name| self.stores.is_pending(name))
    }

    /// Whether the root transfer `code` has the same tree in `pending` as in the catalog.
    fn is_saved(&self, pending: &TransferSnapshot, code: &str) -> bool {
        let to_json = |snapshot: &TransferSnapshot| {
            let root = snapshot.find(code).filter(|transfer| transfer.parent_id.is_none())?;
            Some(to_definition_json(&TransferInput::from(&snapshot.build_tree(root))))
        };
        to_json(pending) == to_json(self.saved)
    }
}
