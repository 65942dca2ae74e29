//! Link storages: the maps from source keys to the keys that a destination generated.

use async_graphql::{Context, InputObject, Object, SimpleObject};

use crate::auth::Scope;
use crate::checkpoint::links;
use crate::data::{Batch, BatchBuilder, DataType, Json, Row, Value};
use crate::error::{Problems, Result};
use crate::graphql::context::{ContextExt, Services};
use crate::graphql::long_list::LongList;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::limits::MAX_LINK_KEY_FIELDS;

/// Maps the primary key of a source row to that of a destination row.
#[derive(SimpleObject)]
#[graphql(name = "Link")]
struct LinkNode {
    /// The primary key of the source row, as an array of its values.
    source_key: Json,
    /// The primary key of the destination row, as an array of its values.
    destination_key: Json,
    /// The source key as the catalog stores and sorts it.
    #[graphql(skip)]
    sort_key: Vec<u8>,
}

impl LinkNode {
    fn new(stored_key: &[u8], link_row: &[u8]) -> Self {
        let link = links::Link::from_row(Row::new(link_row));
        Self {
            source_key: format_key(Some(link.source)),
            destination_key: format_key(link.destination),
            sort_key: stored_key.to_vec(),
        }
    }
}

fn format_key(key: Option<Row<'_>>) -> Json {
    Json(key.into_iter().flat_map(links::decode_key).map(|value| value.to_api_json()).collect())
}

/// Maps the primary key of a source row to that of a destination row.
#[derive(InputObject)]
struct LinkInput {
    /// The primary key of the source row, as an array of non-null values. A single value is a key of one field.
    source_key: Json,
    /// The primary key of the destination row, in the same form as `sourceKey`.
    destination_key: Json,
}

/// Encodes `inputs` as link rows for the link storage `name`.
fn parse_links(name: &str, inputs: &[LinkInput]) -> Result<Batch> {
    let mut problems = Problems::default();
    problems.validate_name("linkStorage", name);
    let mut rows = BatchBuilder::default();
    for (index, input) in inputs.iter().enumerate() {
        let source = parse_key(&input.source_key.0);
        let destination = parse_key(&input.destination_key.0);
        for (field, key) in [("sourceKey", &source), ("destinationKey", &destination)] {
            if key.is_none() {
                let message = format!("A key must be an array of 1 to {MAX_LINK_KEY_FIELDS} non-null scalar values.");
                problems.add(format!("links[{index}].{field}"), message);
            }
        }
        if let (Some(source), Some(destination)) = (source, destination) {
            links::Link { source: Row::new(&source), destination: Some(Row::new(&destination)) }.write_row(&mut rows);
        }
    }
    problems.into_result()?;
    Ok(rows.finish())
}

/// Returns the key as an encoded row, or None if `json` is not a valid key.
fn parse_key(json: &serde_json::Value) -> Option<Vec<u8>> {
    let parts = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    if parts.is_empty() || parts.len() > MAX_LINK_KEY_FIELDS {
        return None;
    }
    let mut row = BatchBuilder::default();
    for part in parts {
        match Value::from_json(part) {
            Value::Null | Value::Json(_) | Value::Invalid(_) => return None,
            value => row.push_value(&value, DataType::Any),
        }
    }
    Some(row.end_row().bytes().to_vec())
}

struct LinkStorageNode {
    name: String,
}

/// A named map from source keys to the keys that a destination generated.
#[Object(name = "LinkStorage")]
impl LinkStorageNode {
    /// The name of the link storage.
    fn code(&self) -> &str {
        &self.name
    }

    /// The links. Integer source keys are in ascending order. Keys of integration tables require the scope
    /// `tables_read`.
    async fn links(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<LinkNode>> {
        let Services { catalog, transfers, .. } = ctx.services();
        let request = PageRequest::new(ctx, PageArguments { first, after, last, before })?;
        let access = transfers.load_link_access(ctx.caller(), &self.name).await?;
        ctx.caller().require_scopes(&access.get_row_scopes())?;
        let rows = links::load_page(catalog, &self.name, &request.range).await?;
        let nodes = rows.iter().map(|(stored_key, link_row)| LinkNode::new(stored_key, link_row)).collect();
        request.build_page(nodes, |node| node.sort_key.clone(), links::count_links(catalog, &self.name)).await
    }
}

async fn get_link_storage(ctx: &Context<'_>, name: String) -> Result<LinkStorageNode> {
    ctx.require_scope(Scope::TransfersRead)?.transfers.require_link_storage(&name).await?;
    Ok(LinkStorageNode { name })
}

/// Returns the services if the caller may change the link storage `name`.
async fn require_write_access<'a>(ctx: &Context<'a>, name: &str) -> Result<&'a Services> {
    let services = ctx.require_scope(Scope::TransfersWrite)?;
    let access = services.transfers.load_link_access(ctx.caller(), name).await?;
    ctx.caller().require_scopes(&access.get_write_scopes())?;
    Ok(services)
}

#[derive(Default)]
pub struct LinkStorageQuery;

#[Object]
impl LinkStorageQuery {
    /// The link storages that have links or that a transfer refers to, ordered by name.
    async fn link_storages(&self, ctx: &Context<'_>) -> Result<LongList<LinkStorageNode>> {
        let names = ctx.require_scope(Scope::TransfersRead)?.transfers.list_link_storage_names().await?;
        ctx.count_response_objects(names.len())?;
        Ok(LongList(names.into_iter().map(|name| LinkStorageNode { name }).collect()))
    }

    /// One link storage. Null, with the error `NOT_FOUND`, if it has no links and no transfer refers to it.
    async fn link_storage(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the link storage, ignoring case.")] code: String,
    ) -> Option<Result<LinkStorageNode>> {
        Some(get_link_storage(ctx, code).await)
    }
}

#[derive(Default)]
pub struct LinkStorageMutation;

#[Object]
impl LinkStorageMutation {
    /// Links rows that already exist in both the source and the destination. A link replaces any link with the same
    /// source key.
    async fn save_links(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the link storage, which is created if it does not exist.")] link_storage: String,
        #[graphql(desc = "The links, which are saved in one transaction.")] links: Vec<LinkInput>,
    ) -> Result<LinkStorageNode> {
        let services = require_write_access(ctx, &link_storage).await?;
        let rows = parse_links(&link_storage, &links)?;
        links::save_user_links(&services.catalog, &link_storage, &rows).await?;
        Ok(LinkStorageNode { name: link_storage })
    }

    /// Keeps or drops the links of a link storage, after a run has failed because they may no longer match its tables.
    async fn reset_links(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the link storage, ignoring case.")] link_storage: String,
        #[graphql(desc = "If true, binds the links to the current tables. If false, deletes them.", default = false)]
        keep: bool,
    ) -> Result<LinkStorageNode> {
        let services = require_write_access(ctx, &link_storage).await?;
        services.transfers.require_link_storage(&link_storage).await?;
        let snapshot = services.transfers.get_snapshot().await?;
        services.engine.reset_links(&snapshot, &link_storage, keep).await?;
        Ok(LinkStorageNode { name: link_storage })
    }
}
