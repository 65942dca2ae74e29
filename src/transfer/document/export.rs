//! `exportTransfers`.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_graphql::Enum;
use foldhash::HashMap;
use serde::Serializer;
use serde::ser::SerializeSeq;
use serde_json::{Value, json};

use super::conversions::{CONVERSIONS_KEY, wrap_conversions};
use super::{CHILD_KEYS, Object, RESET_OMITTED, TYPE_NAMES, csv, to_object};
use crate::catalog::Catalog;
use crate::data::{DateTime, remove_nested_defaults};
use crate::error::{Error, Result};
use crate::transfer::comments::{self, Comment};
use crate::transfer::{DefinitionPatch, Transfer, TransferFilter, TransferSnapshot};

/// The file format of an export.
#[derive(Clone, Copy, PartialEq, Eq, Enum)]
pub enum ExportFormat {
    /// An array of objects.
    Json,
    /// A row for each transfer, with lists as JSON in their cells. Always flat.
    Csv,
}

pub struct Export {
    pub text: String,
    /// One for each tree that was left out.
    pub warnings: Vec<String>,
}

impl TransferSnapshot {
    /// Returns a warning for each tree that has a corrupt definition, by root id. Exports leave out the whole tree,
    /// since without one of its transfers it would still run, and write other data.
    pub fn find_damaged_trees<'a>(
        &'a self,
        transfers: impl IntoIterator<Item = &'a Arc<Transfer>>,
    ) -> BTreeMap<i64, String> {
        let roots: HashMap<_, _> =
            transfers.into_iter().map(|transfer| self.get_root(transfer)).map(|root| (root.id, root)).collect();
        let mut warnings = BTreeMap::new();
        for (id, root) in roots {
            if let Some(error) = self.walk_subtrees([root]).find_map(|member| member.require_intact().err()) {
                warnings.insert(id, format!("The export leaves out the tree \"{}\". {error}", root.code));
            }
        }
        warnings
    }
}

/// With `subtree`, exports only that transfer and its descendants.
pub async fn export_transfers(
    catalog: &Catalog,
    snapshot: &TransferSnapshot,
    filter: &TransferFilter,
    subtree: Option<&Arc<Transfer>>,
    flatten: bool,
    format: ExportFormat,
) -> Result<Export> {
    let is_flat = flatten || format == ExportFormat::Csv;
    let mut top_level: Vec<_> = match subtree {
        _ if is_flat => snapshot.list_flat(filter, subtree).map(|member| member.transfer).collect(),
        Some(transfer) if snapshot.list_flat(filter, subtree).next().is_some() => vec![transfer],
        Some(_) => Vec::new(),
        None => snapshot.list_roots(filter).collect(),
    };
    let warnings = tokio::task::block_in_place(|| snapshot.find_damaged_trees(top_level.iter().copied()));
    top_level.retain(|transfer| !warnings.contains_key(&snapshot.get_root(transfer).id));
    let ids: Vec<_> = if is_flat {
        top_level.iter().map(|transfer| transfer.id).collect()
    } else {
        snapshot.walk_subtrees(top_level.iter().copied()).map(|transfer| transfer.id).collect()
    };
    let comments = comments::load_by_transfer(&mut catalog.get_connection().await?, &ids).await?;
    let builder = EntryBuilder { snapshot, is_flat, comments };
    let bytes = tokio::task::block_in_place(|| {
        let entries = top_level.iter().map(|transfer| builder.build_entry(transfer, true));
        match format {
            ExportFormat::Csv => csv::write_csv(entries),
            ExportFormat::Json => write_json(entries),
        }
    })?;
    Ok(Export { text: String::from_utf8(bytes).map_err(Error::internal)?, warnings: warnings.into_values().collect() })
}

fn write_json(entries: impl Iterator<Item = Result<Object>>) -> Result<Vec<u8>> {
    let mut serializer = serde_json::Serializer::pretty(Vec::new());
    let mut array = serializer.serialize_seq(None)?;
    for entry in entries {
        array.serialize_element(&entry?)?;
    }
    array.end()?;
    Ok(serializer.into_inner())
}

struct EntryBuilder<'a> {
    snapshot: &'a TransferSnapshot,
    is_flat: bool,
    /// By transfer id.
    comments: HashMap<i64, Vec<Comment>>,
}

impl EntryBuilder<'_> {
    fn build_entry(&self, transfer: &Arc<Transfer>, is_top_level: bool) -> Result<Object> {
        let mut entry = Object::new();
        let mut insert = |key: &str, value: Value| entry.insert(key.into(), value);
        insert("id", transfer.id.into());
        insert("code", transfer.code.as_str().into());
        insert("description", transfer.description.as_str().into());
        insert("type", (transfer.transfer_type as u8).into());
        if self.is_flat {
            let (_, type_name) = TYPE_NAMES[transfer.transfer_type as usize];
            insert("transfer_type", type_name.into());
        }
        if is_top_level && let Some(parent) = self.snapshot.get_parent(transfer) {
            insert("maintransfercode", self.snapshot.get_root(transfer).code.as_str().into());
            insert("parent_code", parent.code.as_str().into());
        }
        insert(RESET_OMITTED, true.into());
        for (key, mut value) in to_object(&DefinitionPatch::from(transfer.definition().clone()))? {
            remove_nested_defaults(&mut value);
            let value = if key == CONVERSIONS_KEY { wrap_conversions(value) } else { value };
            insert(&key, value);
        }
        if let Some(comments) = self.comments.get(&transfer.id) {
            insert("comments", comments.iter().map(comment_to_json).collect());
        }
        if !self.is_flat {
            for (child_type, key) in CHILD_KEYS {
                let children =
                    self.snapshot.get_children(transfer).iter().filter(|child| child.transfer_type == child_type);
                let entries = children.map(|child| self.build_entry(child, false)).collect::<Result<Vec<_>>>()?;
                if !entries.is_empty() {
                    insert(key, entries.into_iter().collect());
                }
            }
        }
        Ok(entry)
    }
}

fn comment_to_json(comment: &Comment) -> Value {
    let created_at = DateTime::from(comment.created_at);
    json!({ "comment": *comment.comment, "created_by": *comment.created_by, "created_at": created_at })
}
