//! The type `ExtractConfiguration`.

use async_graphql::{Context, ID, Object};

use crate::data::{DateTime, IdKind, Json, Long};
use crate::error::Result;
use crate::extract::{Configuration, ExtractQuery, ExtractStatus, ExtractType, Settings, UploadSpace};
use crate::graphql::context::ContextExt;
use crate::graphql::long_list::LongList;
use crate::graphql::paging::{Page, PageArguments};
use crate::graphql::schema::next_runs::list_next_runs;
use crate::graphql::schema::run::{RunNode, find_last_run, list_subject_runs};
use crate::run::{RunKind, RunStatus};

pub struct ConfigurationNode(pub Configuration);

/// The definition of an extract: what it reads, where it delivers the records, and when.
#[Object(name = "ExtractConfiguration")]
impl ConfigurationNode {
    /// The id of the configuration. A draft has a different id from the configuration that it would replace.
    fn id(&self) -> ID {
        IdKind::ExtractConfiguration.format_id(self.0.id)
    }

    /// The name of the configuration.
    fn extract_configuration_name(&self) -> &str {
        &self.0.name
    }

    /// `DRAFT`, `ACTIVE` or `INACTIVE`. `SUBMITTED` occurs only in inputs.
    fn status(&self) -> ExtractStatus {
        self.0.get_status()
    }

    /// The version, which increases with each write and is never reused under the same name. Pass it as
    /// `expectedVersion`.
    fn version(&self) -> Long {
        Long(self.0.version)
    }

    /// The submitted configuration that this draft would replace. Null if there is none, or this is not a draft.
    async fn submitted(&self, ctx: &Context<'_>) -> Option<Result<ConfigurationNode>> {
        if !self.0.is_draft() {
            return None;
        }
        let replaced = ctx.services().extracts.configurations.find_replaced_configuration(&self.0).await.transpose()?;
        Some(ctx.count_response_objects(1).and(replaced.map(Self)))
    }

    /// The version of `submitted` that this draft started from. Submitting the draft fails if that version has
    /// changed. Null unless this is a draft of a submitted configuration.
    fn based_on_version(&self) -> Option<Long> {
        self.0.based_on_version.map(Long)
    }

    /// Why the stored definition cannot be parsed, or null if it can. A damaged configuration cannot be used, and the
    /// fields that this message names return placeholders.
    fn definition_error(&self) -> Option<String> {
        self.0.require_intact().err().map(|error| error.to_string())
    }

    /// When the configuration becomes active.
    fn start_date(&self) -> DateTime {
        self.0.definition.start_date
    }

    /// The output format of the records.
    fn extract_type(&self) -> ExtractType {
        self.0.definition.extract_type
    }

    /// The kind of target that the records are delivered to.
    fn upload_space(&self) -> UploadSpace {
        self.0.definition.upload_space
    }

    /// The table, fields and filters that the extract reads. Null if none is set, as with a balance query. A query
    /// that names an entity requires the scope `data_structure_read`.
    fn query(&self, ctx: &Context<'_>) -> Option<Result<&ExtractQuery>> {
        let definition = &self.0.definition;
        let query = definition.query.as_ref()?;
        Some(definition.require_structure_scope(ctx.caller()).map(|()| query))
    }

    #[graphql(flatten)]
    fn settings(&self) -> &Settings {
        &self.0.definition.settings
    }

    /// The next scheduled start times. For a draft, the times that it would have if it were submitted.
    async fn next_runs(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The number of times to return, at most 1,000.", default = 5)] count: i32,
    ) -> Result<LongList<DateTime>> {
        list_next_runs(ctx, self.0.get_schedule(), count).await
    }

    /// The latest run of this configuration, not counting dry runs. Null if there is none, as for a draft.
    async fn last_run(&self, ctx: &Context<'_>) -> Option<Result<RunNode>> {
        Box::pin(find_last_run(ctx, RunKind::Extract, self.0.id.to_string())).await.transpose()
    }

    /// The runs of this configuration under any name that it has had, newest first. A draft has only its own dry runs.
    #[allow(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn runs(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "Only runs with this status.")] status: Option<RunStatus>,
        #[graphql(desc = "True lists only dry runs, and false only other runs.")] dry_run: Option<bool>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<RunNode>> {
        let arguments = PageArguments { first, after, last, before };
        Box::pin(list_subject_runs(ctx, RunKind::Extract, self.0.id, status, dry_run, arguments)).await
    }

    /// The watermark: the lowest value of the cursor field that the next incremental run reads. Null if it reads all
    /// rows.
    async fn cursor(&self, ctx: &Context<'_>) -> Option<Result<Json>> {
        let cursor = ctx.services().extracts.runs.get_cursor(ctx.caller(), &self.0).await.transpose()?;
        Some(cursor.map(Json))
    }
}
