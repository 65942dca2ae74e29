//! Exports all definitions as JSON in the shape of the API's `DefinitionsInput`.

use async_graphql::indexmap::IndexMap;
use async_graphql::{InputType, Name, Value};
use futures::future::BoxFuture;

use super::Registries;
use super::variables::insert_placeholders;
use crate::auth::Caller;
use crate::data::{Json, graphql_to_json, remove_nested_defaults, to_definition_json};
use crate::error::{Error, Result};
use crate::extract;
use crate::transfer::{TransferInput, TransferSnapshot, groups};

pub(crate) struct ExportedDocument {
    /// Without secrets, drafts and default values.
    pub json: Json,
    /// One for each damaged definition, which `json` omits.
    pub warnings: Vec<String>,
}

/// The transfers come from `transfers`, so that the caller can reserve memory for them first. With
/// `has_placeholders`, variables stand for addresses and secrets.
pub(crate) fn export_document<'a>(
    registries: Registries<'a>,
    caller: &'a Caller,
    transfers: &'a TransferSnapshot,
    has_placeholders: bool,
) -> BoxFuture<'a, Result<ExportedDocument>> {
    Box::pin(async move {
        let mut warnings = Vec::new();
        let mut conn = registries.catalog.begin_snapshot().await?;
        let (integration_tables, code_packages) =
            registries.transforms.export_definitions(&mut conn, &mut warnings).await?;
        let data_stores = registries.stores.export_stores(&mut conn, has_placeholders, &mut warnings).await?;
        let transfer_groups = groups::export_groups(&mut conn, &mut warnings).await?;
        let webhooks = registries.webhooks.export_webhooks(&mut conn, &mut warnings).await?;
        let extracts = extract::export_document(&mut conn, caller, &mut warnings).await?;
        drop(conn);

        let mut lists = IndexMap::from([
            (Name::new("dataStores"), data_stores.to_value()),
            (Name::new("codePackages"), code_packages.to_value()),
            (Name::new("integrationTables"), integration_tables.to_value()),
            (Name::new("transfers"), Value::List(Vec::new())),
            (Name::new("transferGroups"), transfer_groups.to_value()),
        ]);
        let Value::Object(extract_lists) = extracts.to_value() else {
            return Err(Error::internal("ExtractDocument is not an input object"));
        };
        lists.extend(extract_lists);
        lists.insert(Name::new("webhooks"), webhooks.to_value());
        let mut json = graphql_to_json(Value::Object(lists));
        if has_placeholders {
            insert_placeholders(&mut json);
        }
        remove_nested_defaults(&mut json);

        let transfers_text = tokio::task::block_in_place(|| serialize_transfers(transfers, &mut warnings));
        json["transfers"] = Json::from_raw_text(&transfers_text).0;
        Ok(ExportedDocument { json: Json(json), warnings })
    })
}

/// Returns a JSON array of the undamaged trees. Serializes one tree at a time, since JSON values take ten times the
/// memory of their text.
fn serialize_transfers(snapshot: &TransferSnapshot, warnings: &mut Vec<String>) -> String {
    let damaged_trees = snapshot.find_damaged_trees(snapshot.roots());
    let mut text = String::from("[");
    for (index, root) in snapshot.roots().filter(|root| !damaged_trees.contains_key(&root.id)).enumerate() {
        let tree = to_definition_json(&TransferInput::from(&snapshot.build_tree(root)));
        if index > 0 {
            text.push(',');
        }
        text.push_str(&tree.to_string());
    }
    text.push(']');
    warnings.extend(damaged_trees.into_values());
    text
}
