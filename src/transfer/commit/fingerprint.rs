//! The parts of a definition that a checkpoint depends on.
//!
//! Their digests are stored, so any change to this JSON resets the cursors of all users. The lists are explicit, so
//! that neither a description nor the default of a new attribute does that.

use serde_json::{Value as Json, json};

use crate::checkpoint::{MismatchPolicy, compute_digest};
use crate::data::fold_case;
use crate::error::Result;
use crate::transfer::plan::{MappingStep, Plan, PlanNode};
use crate::transfer::{FieldMapping, Transfer, TransferType, Tree};

/// Whether it would write a row twice if it read that row twice.
pub(super) fn is_append_only(transfer: &Transfer) -> bool {
    transfer.definition().disable_dest_lookup && transfer.transfer_type != TransferType::GatherTransfer
}

/// Whether a run may read all rows again without repeating one.
pub(super) fn can_compare_all(plan: &Plan, root: &PlanNode) -> bool {
    !plan.get_transfers_of(root).iter().any(|transfer| is_append_only(transfer))
}

pub(super) fn get_mismatch_policy(plan: &Plan, root: &PlanNode) -> MismatchPolicy {
    if can_compare_all(plan, root) { MismatchPolicy::CompareAll } else { MismatchPolicy::Fail("setTransferCursor") }
}

pub(super) fn fold_name(name: &Option<String>) -> Option<String> {
    name.as_deref().map(fold_case)
}

fn describe_field_mappings(mappings: &[FieldMapping]) -> Vec<Json> {
    let describe = |mapping: &FieldMapping| {
        let FieldMapping { destination, source, expression, link_storage, lookup, on_insert_only, mask, .. } = mapping;
        let description = json!([destination, source, expression, link_storage, lookup, on_insert_only.0]);
        let column_type = mapping.field_type.map(|field_type| json!([field_type, mapping.precision, mapping.scale]));
        append_if_set(description, [("mask", json!(mask)), ("type", json!(column_type))])
    };
    mappings.iter().map(describe).collect()
}

/// Every attribute that determines which rows `transfer` writes, and their values.
fn describe_mapping(transfer: &Transfer) -> Json {
    let definition = transfer.definition();
    let description = json!([
        transfer.id,
        [fold_name(&definition.source_table), fold_name(&definition.destination_table)],
        [&definition.source_filters, &definition.destination_filters],
        [describe_field_mappings(&definition.table_links), describe_field_mappings(&definition.field_mappings)],
        [&definition.source_links, &definition.destination_links],
        definition.scatter_expression,
        transfer.get_written_link_storage().map(fold_case),
        [definition.add, definition.update, definition.delete, definition.r#move],
        [definition.all_fields, definition.allow_rounding],
    ]);
    let newer_attributes = [
        ("source_query", json!(definition.source_query)),
        ("exclude_fields", json!(definition.exclude_fields)),
        ("conversions", json!(definition.conversions)),
        ("soft_delete_field", json!(definition.soft_delete_field)),
        ("history", json!(definition.history)),
    ];
    append_if_set(description, newer_attributes)
}

/// Appends the attributes that are neither null nor empty, so that a definition without them keeps its fingerprint.
fn append_if_set(mut description: Json, attributes: impl IntoIterator<Item = (&'static str, Json)>) -> Json {
    for (name, value) in attributes {
        if !value.is_null()
            && value != json!([])
            && let Json::Array(items) = &mut description
        {
            items.push(json!([name, value]));
        }
    }
    description
}

/// An append-only transfer applies an edit to new rows only, so it is left out.
fn describe_mappings<'a>(transfers: impl Iterator<Item = &'a Transfer>) -> Vec<Json> {
    transfers.filter(|transfer| !is_append_only(transfer)).map(describe_mapping).collect()
}

/// The input of the configuration fingerprint: what can be known without the tables.
pub(super) fn describe_config(tree: &Tree) -> Json {
    let root = tree.transfer.definition();
    json!([
        [fold_name(&root.source_table), fold_name(&root.cursor_field)],
        root.get_active_action_table(),
        describe_mappings(tree.list_active().into_iter().map(|member| &*member.transfer)),
    ])
}

/// Includes the resolved fields, which change under `allFields` when both tables gain a column. If the tree can compare
/// all rows, it also includes their types, and `parse_options`: the options of a source of files.
pub(super) fn compute_mapping_digest(plan: &Plan, root: &PlanNode, parse_options: &Json) -> Result<String> {
    let can_compare = can_compare_all(plan, root);
    let mut upserted_nodes = root.list_subtree();
    upserted_nodes.retain(|node| !is_append_only(&node.transfer));
    let describe_fields = |node: &&PlanNode| {
        let columns = node.mapping.fields.iter().map(|field| &field.column);
        columns.map(|column| json!([column.name, can_compare.then_some(column.data_type)])).collect()
    };
    let fields: Vec<Vec<Json>> = upserted_nodes.iter().map(describe_fields).collect();
    // A gather of an append-only transfer is part of that transfer's mapping.
    let gathers = upserted_nodes.iter().flat_map(|node| &node.gathers).map(|gather| &*gather.transfer);
    let mappings = describe_mappings(upserted_nodes.iter().map(|node| &*node.transfer).chain(gathers));
    let action_table = root.definition().get_active_action_table();
    let description = json!([mappings, fields, action_table, can_compare.then_some(parse_options)]);
    // A new secret key changes every hash, including those of the rows that a cursor does not read again.
    let mask_key_fingerprint = upserted_nodes.iter().flat_map(|node| &node.mapping.steps).find_map(|step| match step {
        MappingStep::Replace(replacement) => replacement.compute_key_fingerprint(),
        _ => None,
    });
    compute_digest(&append_if_set(description, [("mask_key", json!(mask_key_fingerprint))]))
}

/// Covers the whole tree, since a filter anywhere above a transfer changes which of its rows are read.
pub(super) fn compute_filter_digest(plan: &Plan, root: &PlanNode) -> Result<String> {
    let transfers = plan.get_transfers_of(root);
    compute_digest(&transfers.iter().map(|transfer| &transfer.definition().source_filters).collect::<Vec<_>>())
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::transfer::commit::format_1;

    fn build_tree() -> Tree {
        let definition = r#"{
            "source": "Shop", "destination": "ERP", "source_table": "Orders", "destination_table": "Sales",
            "cursor_field": "Changed", "autogenerate_key": true, "delete": true, "all_fields": true, "actions": true,
            "action_table": { "table": "log", "counter_field": "n", "action_field": "what" },
            "source_filters": [{ "field": "id", "operator": "GT", "value": 1 }],
            "source_links": [{ "field": "a", "parent_field": "b" }], "scatter_expression": "[]",
            "field_mappings": [{ "destination": "d", "source": "s", "expression": "e", "link_storage": "L",
                "lookup": { "table": "t", "key_field": "k", "result_field": "r" }, "comments": ["ignored"] }]
        }"#;
        let mut transfer = Transfer::new(7, "Code".into());
        transfer.set_definition(serde_json::from_str(definition).unwrap());
        Tree { transfer: transfer.into(), children: Vec::new() }
    }

    #[test]
    fn config_fingerprint_input() {
        let expected = concat!(
            r#"[["orders","changed"],{"table":"log","counter_field":"n","action_field":"what"},"#,
            r#"[[7,["orders","sales"],[[{"field":"id","operator":"GT","value":1}],[]],"#,
            r#"[[],[["d","s","e","L",{"table":"t","key_field":"k","result_field":"r"},false]]],"#,
            r#"[[{"field":"a","parent_field":"b"}],[]],"[]","code",[true,true,true,false],[true,false]]]]"#,
        );
        assert_eq!(describe_config(&build_tree()).to_string(), expected);
    }

    #[test]
    fn format_1_fingerprint_input() {
        let expected = concat!(
            r#"[["shop","erp"],[["Orders","Sales",[{"field":"id","operator":"GT","value":1}],[],"Changed","#,
            r#"{"table":"log","counter_field":"n","action_field":"what"}]]]"#,
        );
        assert_eq!(format_1::describe_config(&build_tree()).to_string(), expected);
    }
}
