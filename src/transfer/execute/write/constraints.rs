//! How the writes of a table can depend on each other through its constraints.

use super::sink::DiffSummary;
use crate::connector::{Constraints, ForeignKey, UniqueKey};
use crate::data::{Column, Condition, DataType};
use crate::transfer::plan::PlanNode;

/// Whether a row that the destination rejects now could be accepted after other writes to the same table.
pub fn can_reordering_help(node: &PlanNode, constraints: &Constraints, summary: DiffSummary) -> bool {
    // Reordering writes placeholders and deletes rows, which would change versions that are final.
    if node.keeps_history() {
        return false;
    }
    let may_release_value = |unique_key: &UniqueKey| {
        (summary.has_deletes && can_conflict(node, unique_key))
            || (summary.has_updates && !list_updatable_indices(node, unique_key).is_empty())
    };
    constraints.foreign_keys.iter().any(ForeignKey::is_self_reference)
        || constraints.unique_keys.iter().any(may_release_value)
}

/// Whether two rows with different keys can collide in `unique_key`. Text keys can, by their collation.
pub fn can_conflict(node: &PlanNode, unique_key: &UniqueKey) -> bool {
    let is_compared_exactly = |column: &Column| !matches!(column.data_type, DataType::Text { .. } | DataType::Any);
    !node
        .get_key_columns()
        .iter()
        .all(|column| is_compared_exactly(column) && unique_key.columns.contains(&column.name))
}

/// Returns the indices of the fields that decide a row's entry in `unique_key`.
pub fn list_unique_key_indices(node: &PlanNode, unique_key: &UniqueKey) -> Vec<usize> {
    let mut indices = Vec::new();
    for (index, field) in node.mapping.fields.iter().enumerate() {
        let name = &field.column.name;
        if unique_key.columns.contains(name) || unique_key.predicate_columns.contains(name) {
            indices.push(index);
        }
    }
    indices
}

/// Returns those of `list_unique_key_indices` that an update can change.
pub fn list_updatable_indices(node: &PlanNode, unique_key: &UniqueKey) -> Vec<usize> {
    let fields = &node.mapping.fields;
    let mut indices = list_unique_key_indices(node, unique_key);
    indices.retain(|&index| !fields[index].is_key && !fields[index].insert_only);
    indices
}

/// Whether `destinationFilters` read the column, so that a delete would miss a row with a temporary value in it.
pub fn is_filter_column(node: &PlanNode, name: &str) -> bool {
    node.destination_filters.iter().flat_map(Condition::list_columns).any(|column| column.name == name)
}
