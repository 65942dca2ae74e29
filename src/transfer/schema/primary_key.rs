//! Detects that the destination's rows are matched by a key that the source no longer has.

use super::saved::SavedTable;
use super::targets::list_targets;
use crate::transfer::plan::PlanNode;

/// Returns a reason to fail if rows are matched by the source's previous primary key, and its new one differs.
pub(super) fn check_primary_key(node: &PlanNode, table_name: &str, saved: Option<&SavedTable>) -> Option<String> {
    let definition = node.definition();
    if !node.destination_exists || definition.disable_dest_lookup || definition.delete_all {
        return None;
    }
    let new_key = &node.mapping.select.table.primary_key;
    let has_explicit_key = !definition.table_links.is_empty();
    let old_key = match saved {
        Some(saved) => saved.primary_key.clone(),
        None if has_explicit_key || new_key.is_empty() => return None,
        // Without a saved schema, a table that `sourceTables` created shows what the source's key was.
        None if node.selected_table.is_some() && node.destination_table.is_managed => {
            node.get_key_columns().into_iter().map(|column| column.name).collect()
        }
        None => return None,
    };
    // Without a primary key, `tableLinks` still identify a row, and the run detects duplicates.
    if old_key == *new_key || !is_matched_by(node, &old_key) || (new_key.is_empty() && has_explicit_key) {
        return None;
    }
    let consequence = if !is_matched_by(node, new_key) {
        "rows with the same old key would overwrite each other"
    } else if new_key.len() < old_key.len() && !has_explicit_key && !definition.delete {
        "a row whose old key changes would be inserted a second time"
    } else {
        return None;
    };
    Some(format!(
        "the primary key of \"{table_name}\" has changed from ({}) to ({}), so {consequence} unless you change the key \
         of the destination table \"{}\" too",
        old_key.join(", "),
        new_key.join(", "),
        node.destination_table.name
    ))
}

/// Whether `source_names` are not empty, and all are mapped to key fields.
fn is_matched_by(node: &PlanNode, source_names: &[String]) -> bool {
    !source_names.is_empty()
        && source_names.iter().all(|name| list_targets(node, name).iter().any(|target| target.is_key))
}
