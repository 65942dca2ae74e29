//! Measures each field of a response as it is resolved. An extension nearly doubles the cost of a field, so simple
//! queries of transfers run without it, and `TransferNode` measures their values.

use std::sync::Arc;

use async_graphql::extensions::{Extension, ExtensionContext, ExtensionFactory, NextResolve, ResolveInfo};
use async_graphql::{QueryPathNode, QueryPathSegment, ServerResult, Value};
use tokio::sync::Semaphore;

use super::context::RequestState;
use super::memory::{FIELD_BYTES, FIELD_FUTURE_BYTES, OBJECT_BYTES, SMALL_FUTURE_BYTES, get_value_bytes};
use super::response::to_server_error;
use crate::error::Error;

/// The data that a field loads is measured only when it is returned, so only a few fields may load concurrently.
const MAX_CONCURRENT_ROOT_FIELDS: usize = 4;
/// Fields below the root that load many rows. One runs at a time, so nesting one in another would deadlock.
const BULK_FIELDS: [(&str, &str); 8] = [
    ("IntegrationTable", "records"),
    ("TestTable", "records"),
    ("TestedRecord", "changes"),
    ("CodePackage", "history"),
    ("LinkStorage", "links"),
    ("Run", "dataErrors"),
    ("Run", "changes"),
    ("Run", "files"),
];
/// The estimated memory of one error in a response.
const ERROR_BYTES: usize = 512;

pub(super) struct FieldMeterFactory;

impl ExtensionFactory for FieldMeterFactory {
    fn create(&self) -> Arc<dyn Extension> {
        Arc::new(FieldMeter { root_fields: Semaphore::new(MAX_CONCURRENT_ROOT_FIELDS), bulk_fields: Semaphore::new(1) })
    }
}

struct FieldMeter {
    root_fields: Semaphore,
    bulk_fields: Semaphore,
}

#[async_trait::async_trait]
impl Extension for FieldMeter {
    /// async-graphql also calls this for each item of a list.
    async fn resolve(
        &self,
        ctx: &ExtensionContext<'_>,
        info: ResolveInfo<'_>,
        next: NextResolve<'_>,
    ) -> ServerResult<Option<Value>> {
        let meter = &ctx.data_unchecked::<Arc<RequestState>>().meter;
        let path = info.path_node;
        let field = info.field;
        let is_leaf = field.selection_set.node.items.is_empty();
        let is_item = matches!(path.segment, QueryPathSegment::Index(_));
        if is_leaf && is_item {
            return next.run(ctx, info).await;
        }
        let has_small_future = is_item || matches!(info.parent_type, "Transfer" | "TransferEdge");
        // The largest resolvers below the root take about half as much as those of the root.
        let large_future_bytes = if path.parent.is_none() { FIELD_FUTURE_BYTES } else { FIELD_FUTURE_BYTES / 2 };
        let future_bytes = if has_small_future { SMALL_FUTURE_BYTES } else { large_future_bytes };
        meter.add_bytes(future_bytes).map_err(to_server_error)?;
        let semaphore = match path.parent {
            None => Some(&self.root_fields),
            Some(_) => BULK_FIELDS.contains(&(info.parent_type, info.name)).then_some(&self.bulk_fields),
        };
        let _permit = match semaphore {
            Some(semaphore) => {
                Some(semaphore.acquire().await.map_err(|error| to_server_error(Error::internal(error)))?)
            }
            None => None,
        };
        meter.reserve(0).await.map_err(to_server_error)?;
        let result = next.run(ctx, info).await;
        meter.subtract_bytes(future_bytes);
        let alias_bytes = field.alias.as_ref().map_or(0, |alias| alias.node.len());
        let value_bytes = match &result {
            // A null may come with an error. Only aliases can multiply errors.
            Ok(None | Some(Value::Null)) | Err(_) => get_path_bytes(path) + alias_bytes.min(1) * ERROR_BYTES,
            Ok(Some(value)) if is_leaf => get_value_bytes(value),
            // Its fields have been counted, except `__typename`.
            Ok(Some(Value::Object(fields))) => OBJECT_BYTES + fields.len() * FIELD_BYTES / 2,
            Ok(Some(_)) => 0,
        };
        let entry_bytes = if is_item { 0 } else { FIELD_BYTES / 2 + alias_bytes };
        meter.add_bytes(entry_bytes + value_bytes).map_err(to_server_error)?;
        result
    }
}

fn get_path_bytes(path: &QueryPathNode<'_>) -> usize {
    let nodes = std::iter::successors(Some(path), |node| node.parent);
    nodes.map(|node| if let QueryPathSegment::Name(name) = node.segment { name.len() } else { 0 }).sum()
}
