//! Writes transfers straight to JSON when a selection has only stored fields. The selection is analyzed once for each
//! request, and no future, map or key is created for a transfer.
//!
//! JSON text cannot be merged with a second selection of the same field. So a plan is used only without the
//! `FieldMeter` extension, which `request::Analysis` requires of each query that repeats a field with subfields.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_graphql::parser::types::{Field, Selection, SelectionSet};
use async_graphql::{Context, Name, Pos, Positioned, Value};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::fields::{StoredField, get_child_type};
use super::node::TransferNode;
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::graphql::memory::FIELD_BYTES;
use crate::graphql::response::to_raw_json_value;
use crate::transfer::TransferType;

/// The initial capacity of the output for each field.
const TYPICAL_FIELD_BYTES: usize = 24;

/// The plans of one request, by the position of their selection set in the query. None if it needs a resolver.
type PlansByPosition = HashMap<Pos, Option<Arc<SelectionPlan>>>;

#[derive(Default)]
pub struct SelectionPlans(Mutex<PlansByPosition>);

/// The entries of an object, with fragments expanded and each key once.
struct SelectionPlan(Vec<(Name, PlannedField)>);

enum PlannedField {
    Stored(StoredField),
    Parent(Arc<SelectionPlan>),
    /// None for children of all types.
    Children(Option<TransferType>, Arc<SelectionPlan>),
}

/// Returns `node` as the value of the field of `ctx`, or None if its selection has no plan.
pub(super) fn write_transfer(node: &TransferNode<'_>, ctx: &Context<'_>) -> Option<Result<Value>> {
    let plan = find_plan(ctx)?;
    let mut writer = JsonWriter::new(ctx, plan.0.len());
    Some(writer.write_object(node, &plan).map(|()| to_raw_json_value(writer.json)))
}

/// As `write_transfer`, for a list whose objects have been counted.
pub(super) fn write_transfers(nodes: &[TransferNode<'_>], ctx: &Context<'_>) -> Option<Result<Value>> {
    let plan = find_plan(ctx)?;
    let mut writer = JsonWriter::new(ctx, nodes.len() * plan.0.len());
    Some(writer.write_list(&mut nodes.iter().copied(), &plan).map(|()| to_raw_json_value(writer.json)))
}

fn find_plan(ctx: &Context<'_>) -> Option<Arc<SelectionPlan>> {
    let state = ctx.state();
    if state.meter.measures_all_fields.load(Ordering::Relaxed) {
        return None;
    }
    let mut plans = state.selection_plans.0.lock();
    Planner { ctx, plans: &mut plans }.plan_selection_set(&ctx.item.node.selection_set)
}

/// async-graphql has already validated the query, and has applied and removed `@skip` and `@include`.
struct Planner<'a> {
    ctx: &'a Context<'a>,
    plans: &'a mut PlansByPosition,
}

impl Planner<'_> {
    fn plan_selection_set(&mut self, set: &Positioned<SelectionSet>) -> Option<Arc<SelectionPlan>> {
        if let Some(plan) = self.plans.get(&set.pos) {
            return plan.clone();
        }
        let mut entries = Vec::new();
        let plan = self.add_selections(&set.node, &mut entries).map(|()| Arc::new(SelectionPlan(entries)));
        self.plans.insert(set.pos, plan.clone());
        plan
    }

    fn add_selections(&mut self, set: &SelectionSet, entries: &mut Vec<(Name, PlannedField)>) -> Option<()> {
        let ctx = self.ctx;
        for selection in &set.items {
            let (type_condition, nested_set) = match &selection.node {
                Selection::Field(field) => {
                    let key = &field.node.response_key().node;
                    let planned_field = self.plan_field(&field.node)?;
                    if entries.iter().all(|(existing_key, _)| existing_key != key) {
                        entries.push((key.clone(), planned_field));
                    }
                    continue;
                }
                Selection::InlineFragment(inline) => (inline.node.type_condition.as_ref(), &inline.node.selection_set),
                Selection::FragmentSpread(spread) => {
                    let fragment = &ctx.query_env.fragments.get(&spread.node.fragment_name.node)?.node;
                    (Some(&fragment.type_condition), &fragment.selection_set)
                }
            };
            if type_condition.is_none_or(|condition| matches!(condition.node.on.node.as_str(), "Transfer" | "Node")) {
                self.add_selections(&nested_set.node, entries)?;
            }
        }
        Some(())
    }

    fn plan_field(&mut self, field: &Field) -> Option<PlannedField> {
        Some(match field.name.node.as_str() {
            "parent" => PlannedField::Parent(self.plan_selection_set(&field.selection_set)?),
            name => match get_child_type(name) {
                Some(child_type) => PlannedField::Children(child_type, self.plan_selection_set(&field.selection_set)?),
                None => PlannedField::Stored(StoredField::find(field)?),
            },
        })
    }
}

/// Counts objects and large values against the limits of a response, as the resolvers do.
struct JsonWriter<'a> {
    ctx: &'a Context<'a>,
    json: Vec<u8>,
}

impl<'a> JsonWriter<'a> {
    fn new(ctx: &'a Context<'a>, field_count: usize) -> Self {
        Self { ctx, json: Vec::with_capacity(field_count * TYPICAL_FIELD_BYTES) }
    }

    fn write_list(&mut self, nodes: &mut dyn Iterator<Item = TransferNode<'_>>, plan: &SelectionPlan) -> Result<()> {
        self.json.push(b'[');
        for (index, node) in nodes.enumerate() {
            if index > 0 {
                self.json.push(b',');
            }
            self.write_object(&node, plan)?;
        }
        self.json.push(b']');
        Ok(())
    }

    fn write_object(&mut self, node: &TransferNode<'_>, plan: &SelectionPlan) -> Result<()> {
        self.json.push(b'{');
        for (index, (key, field)) in plan.0.iter().enumerate() {
            // A GraphQL name has no character that JSON escapes.
            self.json.extend_from_slice(if index == 0 { b"\"" } else { b",\"" });
            self.json.extend_from_slice(key.as_bytes());
            self.json.extend_from_slice(b"\":");
            self.write_field(node, field)?;
        }
        self.json.push(b'}');
        Ok(())
    }

    fn write_field(&mut self, node: &TransferNode<'_>, field: &PlannedField) -> Result<()> {
        match field {
            PlannedField::Stored(stored_field) => {
                let start = self.json.len();
                serde_json::to_writer(&mut self.json, &stored_field.get_value(node, self.ctx))?;
                let byte_count = self.json.len() - start;
                // The estimate for each field already covers a small value.
                if byte_count > FIELD_BYTES / 2 {
                    self.ctx.meter().add_bytes(byte_count)?;
                }
            }
            PlannedField::Parent(plan) => match node.get_parent() {
                Some(parent) => {
                    self.count_objects(1, plan)?;
                    self.write_object(&parent, plan)?;
                }
                None => self.json.extend_from_slice(b"null"),
            },
            PlannedField::Children(child_type, plan) => {
                self.count_objects(node.iterate_children(*child_type).count(), plan)?;
                self.write_list(&mut node.iterate_children(*child_type), plan)?;
            }
        }
        Ok(())
    }

    fn count_objects(&self, object_count: usize, plan: &SelectionPlan) -> Result<()> {
        if object_count == 0 {
            return Ok(());
        }
        self.ctx.meter().add_objects(object_count, object_count * plan.0.len())
    }
}
