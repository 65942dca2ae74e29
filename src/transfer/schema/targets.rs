//! Finds the destination fields that receive the values of a column.

use super::type_rules::Target;
use crate::data::{Column, DataType, is_same_name};
use crate::transfer::plan::{MappedField, MappingStep, Plan, PlanNode};
use crate::transfer::{Definition, FieldMapping};

/// The fields that explicit mappings fill from `source_name`, and the field of that name if it is mapped implicitly.
pub(super) fn list_targets<'a>(node: &'a PlanNode, source_name: &str) -> Vec<Target<'a>> {
    let definition = node.definition();
    let mut targets = Vec::new();
    let mut is_same_name_implied = !is_excluded(definition, source_name);
    for mapping in definition.list_mappings() {
        is_same_name_implied &= !is_same_name(&mapping.destination, source_name);
        if get_source_name(mapping).is_some_and(|name| is_same_name(name, source_name))
            && let Ok(column) = node.destination_table.get_column(&mapping.destination)
        {
            targets.push(build_target(node, column, mapping.lookup.is_none() && keeps_input_type(mapping)));
        }
    }
    is_same_name_implied &= !definition.destination_links.iter().any(|link| is_same_name(&link.field, source_name));
    for field in &node.mapping.fields {
        let is_copy = !field.is_generated && field.gather_index.is_none();
        if is_same_name_implied && is_copy && is_same_name(&field.column.name, source_name) {
            targets.push(build_target(node, &field.column, true));
        }
    }
    targets
}

/// The inputs whose types no run saves, each with its target: the results of look-ups, the fields of the parent, and
/// the columns of JSON and xlsx, whose types are inferred from their values.
pub(super) fn list_unsaved_inputs<'a>(plan: &Plan, node: &'a PlanNode) -> Vec<(Column, Target<'a>)> {
    let definition = node.definition();
    let mut inputs = Vec::new();
    let mut add_input = |column: &Column, target: Target<'a>| {
        inputs.push((Column { nullable: false, ..column.with_name(&target.column.name) }, target));
    };
    for step in &node.mapping.steps {
        let (select, field_name) = match step {
            MappingStep::Lookup { select, field_name, .. } => (select, field_name),
            MappingStep::DestinationLookup(lookup) => (&lookup.select, &lookup.field_name),
            _ => continue,
        };
        let mapping = definition.list_mappings().find(|mapping| is_same_name(&mapping.destination, field_name));
        if mapping.is_some_and(keeps_input_type)
            && let Some(field) = find_field(node, field_name)
        {
            add_input(&select.columns[1], build_target(node, &field.column, true));
        }
    }
    for link in &definition.destination_links {
        if let Some(parent) = find_parent(plan, node)
            && let Ok(parent_column) = parent.destination_table.get_column(&link.parent_field)
            && let Some(field) = find_field(node, &link.field)
        {
            add_input(parent_column, build_target(node, &field.column, true));
        }
    }
    for column in &node.mapping.select.table.columns {
        let (input_type, description) = match column.inferred_type {
            None => continue,
            Some(DataType::Any) => (DataType::TEXT, "of mixed types"),
            Some(data_type) if data_type.is_numeric() => (data_type, "a number"),
            Some(DataType::Text { .. }) => (DataType::TEXT, "text"),
            Some(data_type) => (data_type, "of another type"),
        };
        let input = Column { native_type: description.into(), ..Column::new(&column.name, input_type) };
        for target in list_targets(node, &column.name) {
            // A field of any other type was not created for such a column, and so converts its values on purpose.
            let is_inferred = match target.column.data_type {
                DataType::Boolean | DataType::Int64 | DataType::Decimal(None) => true,
                DataType::Float64 => !input_type.is_numeric(),
                DataType::Date => matches!(input_type, DataType::Timestamp(_)),
                _ => false,
            };
            if is_inferred {
                add_input(&input, target);
            }
        }
    }
    inputs
}

fn find_parent<'a>(plan: &'a Plan, node: &PlanNode) -> Option<&'a PlanNode> {
    let is_parent = |other: &&PlanNode| other.children.iter().any(|child| child.transfer_index == node.transfer_index);
    plan.list_nodes().into_iter().find(is_parent)
}

fn find_field<'a>(node: &'a PlanNode, name: &str) -> Option<&'a MappedField> {
    node.mapping.fields.iter().find(|field| is_same_name(&field.column.name, name))
}

fn build_target<'a>(node: &PlanNode, column: &'a Column, follows_type: bool) -> Target<'a> {
    let is_column = |index: usize| node.destination_columns[index].name == column.name;
    let conversions = &node.definition().conversions;
    Target {
        column,
        follows_type,
        has_conversion: conversions.iter().any(|conversion| is_same_name(&conversion.field, &column.name)),
        is_key: node.mapping.key.indices().any(is_column),
        is_child_input: node.child_input_indices.iter().copied().any(is_column),
    }
}

/// Whether the field gets the type of the source field or, with a `lookup`, of its result.
fn keeps_input_type(mapping: &FieldMapping) -> bool {
    mapping.link_storage.is_none() && mapping.mask.is_none() && mapping.field_type.is_none()
}

/// None for an expression.
fn get_source_name(mapping: &FieldMapping) -> Option<&String> {
    mapping.expression.is_none().then(|| mapping.source.as_ref().unwrap_or(&mapping.destination))
}

pub(super) fn is_mapped_explicitly(definition: &Definition, source_name: &str) -> bool {
    definition.list_mappings().filter_map(get_source_name).any(|name| is_same_name(name, source_name))
}

pub(super) fn is_excluded(definition: &Definition, source_name: &str) -> bool {
    definition.exclude_fields.iter().any(|excluded| is_same_name(excluded, source_name))
}
