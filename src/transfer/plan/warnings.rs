//! `allFields` does not map a header such as `Ordered On` to the field `ordered_on`, but a run warns of it.

use foldhash::HashMap;

use super::{Plan, PlanNode};
use crate::data::{fold_case, is_same_name};

impl Plan {
    pub fn list_warnings(&self) -> Vec<String> {
        let name_warnings = self.list_nodes().into_iter().flat_map(list_similar_name_warnings);
        let selects = self.list_nodes().into_iter().map(|node| &node.mapping.select);
        let file_warnings = selects.flat_map(|select| select.table.list_file_warnings(&select.columns));
        self.warnings.iter().cloned().chain(name_warnings).chain(file_warnings).collect()
    }
}

fn normalize_name(name: &str) -> String {
    fold_case(name).chars().filter(|character| character.is_alphanumeric()).collect()
}

/// A warning for each unmapped destination field whose name differs from a source field's only in punctuation.
fn list_similar_name_warnings(node: &PlanNode) -> Vec<String> {
    if !node.definition().all_fields || node.is_scatter() {
        return Vec::new();
    }
    let is_excluded = |name: &String| node.definition().exclude_fields.iter().any(|other| is_same_name(other, name));
    let source_columns = node.mapping.select.table.columns.iter().filter(|column| !is_excluded(&column.name));
    let source_names: HashMap<_, _> =
        source_columns.map(|column| (normalize_name(&column.name), &column.name)).collect();
    let mut warnings = Vec::new();
    for column in node.destination_table.columns.iter().filter(|column| !column.computed) {
        let is_mapped = node.mapping.fields.iter().any(|field| field.column.name == column.name);
        if !is_mapped && let Some(source_name) = source_names.get(&normalize_name(&column.name)) {
            warnings.push(format!(
                "{}: \"{}\" is not filled. To copy the source field \"{source_name}\" to it, add that to fieldMappings.",
                node.selected_table.as_ref().unwrap_or(&node.transfer.code), column.name
            ));
        }
    }
    warnings
}
