//! The history of definitions: `revisions`, `restoreRevision` and `definitionChanges`.

use std::sync::Arc;

use async_graphql::{Context, ID, Object, SimpleObject, Subscription};
use foldhash::HashMap;
use futures::{Stream, TryStreamExt};
use tokio::sync::OnceCell;

use super::arguments::to_version;
use crate::data::{DateTime, DefinitionChange, DefinitionKind, FieldChange, IdKind, Json, Long, is_same_name};
use crate::definitions;
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::memory::DOCUMENT_MEMORY_FACTOR;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::limits::MAX_PAGE_BYTES;
use crate::revision::queries::{self, RevisionFilter};
use crate::revision::{Revision, RevisionAccess, RevisionContent};

/// The contents of the revisions on one page. They can be large, so they are loaded when the first is selected.
struct PageContents {
    ids: Vec<i64>,
    byte_count: usize,
    loaded: OnceCell<HashMap<i64, RevisionContent>>,
}

impl PageContents {
    fn new(revisions: &[Revision]) -> Arc<Self> {
        Arc::new(Self {
            ids: revisions.iter().map(|revision| revision.id).collect(),
            byte_count: revisions.iter().map(|revision| revision.byte_count as usize).sum(),
            loaded: OnceCell::new(),
        })
    }

    async fn load(&self, ctx: &Context<'_>) -> Result<HashMap<i64, RevisionContent>> {
        if self.byte_count > MAX_PAGE_BYTES {
            return Err(Error::LimitExceeded(format!(
                "The definitions on a page of revisions may have at most {MAX_PAGE_BYTES} bytes, not {}. Request a \
                 smaller page.",
                self.byte_count
            )));
        }
        ctx.meter().reserve(self.byte_count * DOCUMENT_MEMORY_FACTOR).await?;
        queries::load_contents(&mut ctx.services().catalog.get_connection().await?, &self.ids).await
    }
}

pub struct RevisionNode {
    revision: Revision,
    contents: Arc<PageContents>,
}

impl RevisionNode {
    fn new(revision: Revision) -> Self {
        Self { contents: PageContents::new(std::slice::from_ref(&revision)), revision }
    }

    async fn get_content(&self, ctx: &Context<'_>) -> Result<&RevisionContent> {
        let contents = self.contents.loaded.get_or_try_init(|| Box::pin(self.contents.load(ctx))).await?;
        contents.get(&self.revision.id).ok_or_else(|| Error::internal("a revision has no content"))
    }
}

/// One change to a definition: who made it, when, and the resulting definition.
#[Object(name = "Revision")]
impl RevisionNode {
    /// The id to pass to `restoreRevision`.
    fn id(&self) -> ID {
        IdKind::Revision.format_id(self.revision.id)
    }

    /// The kind of definition, as in `AppliedDefinition`, such as "transfer" or "data store".
    fn kind(&self) -> &str {
        self.revision.kind.get_name()
    }

    /// The name of the definition at that time, or the code of a transfer.
    fn name(&self) -> &str {
        &self.revision.name
    }

    /// The version that the change saved. For a deletion, the last version.
    fn version(&self) -> Long {
        Long(self.revision.version)
    }

    /// How the definition changed. `UNCHANGED` marks the state of a definition from before revisions were recorded.
    fn change(&self) -> DefinitionChange {
        self.revision.change.0
    }

    /// Whether the definition is the caller's draft of an extract configuration.
    fn is_draft(&self) -> bool {
        self.revision.draft_owner.is_some()
    }

    /// The whole definition after the change, or before its deletion, as in `exportDefinitions`, so without secrets.
    /// A transfer has its children only in its deletion. Null if the stored definition was damaged.
    async fn definition(&self, ctx: &Context<'_>) -> Option<Result<Json>> {
        match self.get_content(ctx).await {
            Ok(content) if content.definition.is_null() => None,
            result => Some(result.map(|content| Json(content.definition.clone()))),
        }
    }

    /// The fields that changed. Empty unless `change` is `UPDATED`. A secret's value is shown as `***`.
    async fn changes(&self, ctx: &Context<'_>) -> Result<Vec<FieldChange>> {
        let changes = &self.get_content(ctx).await?.field_changes;
        ctx.count_response_objects(changes.len())?;
        Ok(changes.clone())
    }

    /// The subject of the token that made the change. "unknown" if `change` is `UNCHANGED`.
    fn created_by(&self) -> &str {
        &self.revision.created_by
    }

    /// When the revision was recorded.
    fn created_at(&self) -> DateTime {
        self.revision.created_at.into()
    }
}

/// A committed change to a definition.
#[derive(SimpleObject)]
struct DefinitionEvent {
    /// The kind of definition, as in `AppliedDefinition`, such as "transfer" or "data store".
    kind: &'static str,
    /// The name of the definition after the change, or the code of a transfer.
    name: String,
    /// How the definition changed. Never `UNCHANGED`.
    change: DefinitionChange,
    /// The new version. Null if the definition was deleted.
    version: Option<Long>,
    /// Whether the definition is the caller's draft of an extract configuration.
    is_draft: bool,
    /// The subject of the token that made the change.
    changed_by: String,
}

impl From<Revision> for DefinitionEvent {
    fn from(revision: Revision) -> Self {
        let change = revision.change.0;
        Self {
            kind: revision.kind.get_name(),
            name: revision.name,
            change,
            version: (change != DefinitionChange::Deleted).then_some(Long(revision.version)),
            is_draft: revision.draft_owner.is_some(),
            changed_by: revision.created_by,
        }
    }
}

pub async fn get_revision(ctx: &Context<'_>, id: i64) -> Result<RevisionNode> {
    // Checked first, so that a caller without any read scope cannot learn which ids exist.
    RevisionAccess::new(ctx.caller(), None)?;
    definitions::get_readable_revision(&ctx.services().catalog, ctx.caller(), id).await.map(RevisionNode::new)
}

fn parse_kind(text: &str) -> Result<DefinitionKind> {
    DefinitionKind::ALL.into_iter().find(|kind| is_same_name(kind.get_name(), text)).ok_or_else(|| {
        let names = DefinitionKind::ALL.map(|kind| format!("\"{}\"", kind.get_name())).join(", ");
        Error::invalid_field("kind", format!("kind must be one of {names}, not \"{text}\"."))
    })
}

#[derive(Default)]
pub struct RevisionQuery;

#[Object]
impl RevisionQuery {
    /// The changes to the definitions that the caller may read, deleted ones included, newest first. The revisions of a
    /// draft are listed only for its owner.
    #[allow(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn revisions(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Only definitions of this kind, such as \"transfer\" or \"data store\".")] kind: Option<
            String,
        >,
        #[graphql(desc = "Only definitions that have or have had this name, ignoring case.")] name: Option<String>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<RevisionNode>> {
        let access = RevisionAccess::new(ctx.caller(), kind.as_deref().map(parse_kind).transpose()?)?;
        let request = PageRequest::<i64>::new(ctx, PageArguments { first, after, last, before })?;
        let mut conn = ctx.services().catalog.get_connection().await?;
        let filter = RevisionFilter::new(&mut conn, access, name.as_deref()).await?;
        let revisions = filter.load_page(&mut conn, &request.range).await?;
        let contents = PageContents::new(&revisions);
        let nodes =
            revisions.into_iter().map(|revision| RevisionNode { revision, contents: contents.clone() }).collect();
        request.build_page(nodes, |node: &RevisionNode| node.revision.id, filter.count_matches(&mut conn)).await
    }
}

#[derive(Default)]
pub struct RevisionMutation;

#[Object]
impl RevisionMutation {
    /// Saves the definition in a revision as a new version, or creates it again if it was deleted. Returns the revision
    /// of the current version. Requires the same scopes as saving the definition. Secrets, records and cursors are not
    /// restored.
    async fn restore_revision(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The id of the revision.")] id: ID,
        #[graphql(
            desc = "The version that the definition must have, or 0 if it must not exist. Null skips the check."
        )]
        expected_version: Option<Long>,
    ) -> Result<RevisionNode> {
        let id = IdKind::Revision.parse_id(&id)?;
        let registries = ctx.services().as_registries();
        let restored =
            definitions::restore_revision(registries, ctx.caller(), id, to_version(expected_version)).await?;
        Ok(RevisionNode::new(restored))
    }
}

#[derive(Default)]
pub struct RevisionSubscription;

#[Subscription]
impl RevisionSubscription {
    /// Sends each change to a definition that the caller may read, from any node, in commit order. The changes to a
    /// draft are sent only to its owner.
    async fn definition_changes(
        &self,
        ctx: &Context<'_>,
    ) -> Result<impl Stream<Item = Result<DefinitionEvent>> + use<>> {
        let access = RevisionAccess::new(ctx.caller(), None)?;
        Ok(ctx.services().definition_changes.subscribe(access).await?.map_ok(DefinitionEvent::from))
    }
}
