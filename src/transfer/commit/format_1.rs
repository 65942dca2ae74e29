//! Checkpoints of format 1 have no bindings. They apply as long as the definition is the one that they were saved for.

use diesel::prelude::*;
use serde_json::{Value as Json, json};

use super::fingerprint::fold_name;
use crate::catalog::schema::format_1_transfers;
use crate::catalog::{Catalog, query};
use crate::error::Result;
use crate::transfer::Tree;
use crate::transfer::plan::Plan;

/// Whether a transfer of the tree was edited or added after the upgrade from format 1.
pub(super) async fn is_edited_since_upgrade(catalog: &Catalog, plan: &Plan) -> Result<bool> {
    let ids: Vec<_> = plan.transfers.iter().map(|transfer| transfer.id).collect();
    let rows = format_1_transfers::table.filter(format_1_transfers::id.eq_any(ids));
    let versions_at_upgrade = query!(catalog.get_connection().await?, rows => load::<(i64, i64)>)?;
    Ok(plan.transfers.iter().any(|transfer| !versions_at_upgrade.contains(&(transfer.id, transfer.version))))
}

/// The input of the configuration fingerprint in format 1. It must never change.
pub(super) fn describe_config(tree: &Tree) -> Json {
    let describe_member = |member: &Tree| {
        let definition = member.transfer.definition();
        json!([
            definition.source_table,
            definition.destination_table,
            definition.source_filters,
            definition.destination_filters,
            definition.cursor_field,
            definition.get_active_action_table(),
        ])
    };
    let root = tree.transfer.definition();
    let store_names = [fold_name(&root.source), fold_name(&root.destination)];
    json!([store_names, tree.list_active().into_iter().map(describe_member).collect::<Vec<_>>()])
}
