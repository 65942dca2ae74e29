//! The type `Transfer`.
//!
//! async-graphql gives every field a future as large as that of the type's largest resolver, and copies it twice.
//! Transfers come in long lists, so `TransferNode` implements the output traits by hand and returns stored values
//! without such a future. `TransferFields` declares the GraphQL type, and defines the value of every field.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_graphql::indexmap::IndexMap;
use async_graphql::parser::types::{Field, Selection};
use async_graphql::registry::Registry;
use async_graphql::resolver_utils::{resolve_container, resolve_container_serial};
use async_graphql::{
    ContainerType, Context, ContextSelectionSet, Name, ObjectType, OutputType, Positioned, ServerResult, Value,
};
use futures::future::{BoxFuture, try_join_all};

use super::fields::{StoredField, TransferFields, get_child_type};
use super::selection_plan::write_transfer;
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::memory::{FIELD_BYTES, SMALL_FUTURE_BYTES, get_value_bytes};
use crate::graphql::response::to_server_error;
use crate::transfer::{Transfer, TransferSnapshot, TransferType};

/// Each field with its index in the response's object.
type UnresolvedFields<'a> = Vec<(usize, &'a Positioned<Field>)>;

/// A transfer with the snapshot that it was read from, so that its parent and children are consistent with it.
#[derive(Clone, Copy)]
pub struct TransferNode<'a> {
    pub snapshot: &'a TransferSnapshot,
    pub transfer: &'a Arc<Transfer>,
}

impl<'a> TransferNode<'a> {
    pub fn from_id(snapshot: &'a TransferSnapshot, id: i64) -> Result<Self> {
        Ok(Self { snapshot, transfer: snapshot.get(id).ok_or_else(|| Error::not_found("transfer", id))? })
    }

    pub(super) fn get_parent(&self) -> Option<Self> {
        self.snapshot.get_parent(self.transfer).map(|transfer| Self { snapshot: self.snapshot, transfer })
    }

    /// `child_type` is None for children of all types.
    pub(super) fn iterate_children(&self, child_type: Option<TransferType>) -> impl Iterator<Item = Self> + use<'a> {
        let snapshot = self.snapshot;
        let children = snapshot.get_children(self.transfer).iter();
        children
            .filter(move |child| child_type.is_none_or(|child_type| child.transfer_type == child_type))
            .map(move |transfer| Self { snapshot, transfer })
    }

    /// Returns None if the field of `ctx` needs its resolver's future.
    fn get_stored_value(&self, ctx: &Context<'_>) -> Option<Value> {
        StoredField::find(&ctx.item.node).map(|field| field.get_value(self, ctx))
    }

    /// Returns the object with its stored values, and the fields that need a resolver, whose values are still null.
    /// None if the selection needs async-graphql's own rules: for a fragment, a directive, a repeated key or the
    /// `FieldMeter` extension.
    fn build_partial_object<'c>(
        &self,
        ctx: &ContextSelectionSet<'c>,
    ) -> Option<(IndexMap<Name, Value>, UnresolvedFields<'c>)> {
        let selection_set = ctx.item;
        let mut object = IndexMap::with_capacity(selection_set.node.items.len());
        let mut unresolved_fields = Vec::new();
        for (index, selection) in selection_set.node.items.iter().enumerate() {
            let Selection::Field(field) = &selection.node else { return None };
            if !field.node.directives.is_empty() {
                return None;
            }
            if index == 0 && ctx.with_field(field).meter().measures_all_fields.load(Ordering::Relaxed) {
                return None;
            }
            let value = self.get_stored_value(&ctx.with_field(field));
            if value.is_none() {
                unresolved_fields.push((index, field));
            }
            if object.insert(field.node.response_key().node.clone(), value.unwrap_or_default()).is_some() {
                return None;
            }
        }
        Some((object, unresolved_fields))
    }

    #[inline(never)]
    fn run_resolver<'s>(&'s self, ctx: &'s Context<'_>) -> BoxFuture<'s, ServerResult<Option<Value>>> {
        Box::pin(async move {
            let name = ctx.item.node.name.node.as_str();
            if matches!(name, "comments" | "problems" | "lastRun" | "cursor") {
                count_response_bytes(ctx, SMALL_FUTURE_BYTES)?;
            }
            let value = TransferFields(self).resolve_field(ctx).await?;
            // Nested transfers count their own values.
            if name != "parent" && get_child_type(name).is_none() {
                count_response_bytes(ctx, value.as_ref().map_or(0, get_value_bytes))?;
            }
            Ok(value)
        })
    }
}

/// Counts `bytes` against the memory limit of a response that runs without the `FieldMeter` extension.
#[inline]
fn count_response_bytes(ctx: &Context<'_>, bytes: usize) -> ServerResult<()> {
    // The estimate for each field already covers a small value.
    if bytes <= FIELD_BYTES / 2 || ctx.meter().measures_all_fields.load(Ordering::Relaxed) {
        return Ok(());
    }
    ctx.meter().add_bytes(bytes).map_err(to_server_error)
}

fn is_leaf(field: &Field) -> bool {
    field.selection_set.node.items.is_empty()
}

impl ObjectType for TransferNode<'_> {}

impl ContainerType for TransferNode<'_> {
    async fn resolve_field(&self, ctx: &Context<'_>) -> ServerResult<Option<Value>> {
        if let Some(value) = self.get_stored_value(ctx) {
            return count_response_bytes(ctx, get_value_bytes(&value)).map(|()| Some(value));
        }
        self.run_resolver(ctx).await
    }
}

impl OutputType for TransferNode<'_> {
    fn type_name() -> Cow<'static, str> {
        TransferFields::type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        TransferFields::create_type_info(registry)
    }

    async fn resolve(&self, ctx: &ContextSelectionSet<'_>, field: &Positioned<Field>) -> ServerResult<Value> {
        if let Some(json) = write_transfer(self, &ctx.with_field(field)) {
            return json.map_err(to_server_error);
        }
        let Some((mut object, unresolved_fields)) = self.build_partial_object(ctx) else {
            // Leaf fields share no loader batch, so resolving them concurrently would only add overhead.
            let is_leaf_field =
                |item: &Positioned<Selection>| matches!(&item.node, Selection::Field(field) if is_leaf(&field.node));
            if ctx.item.node.items.iter().all(is_leaf_field) {
                return resolve_container_serial(ctx, self).await;
            }
            return resolve_container(ctx, self).await;
        };
        for (selection, value) in ctx.item.node.items.iter().zip(object.values()) {
            if let Selection::Field(field) = &selection.node {
                count_response_bytes(&ctx.with_field(field), get_value_bytes(value))?;
            }
        }
        if !unresolved_fields.is_empty() {
            // Concurrent resolution lets fields share a loader batch.
            let mut resolvers = Vec::with_capacity(unresolved_fields.len());
            for &(index, field) in &unresolved_fields {
                resolvers.push(async move {
                    let field_context = ctx.with_field(field);
                    let value = self.run_resolver(&field_context).await;
                    value.map(|value| (index, value.unwrap_or_default()))
                });
            }
            for (index, value) in try_join_all(resolvers).await? {
                object[index] = value;
            }
        }
        Ok(Value::Object(object))
    }
}
