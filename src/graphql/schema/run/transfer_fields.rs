//! The fields of `Run` that apply to transfers and transfer groups.

use std::sync::Arc;

use async_graphql::{Context, Object, SimpleObject};

use crate::auth::Scope;
use crate::data::{FieldChange, Json};
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::limits::MAX_PAGE_BYTES;
use crate::run::{Run, RunCounts, RunKind, RunStatus, SchemaChange};
use crate::transfer::execute::report::{self, DataError, ReportRowKey, RowChange, RowChangeKind};

/// The memory of parsed JSON, as a multiple of its text length.
const PARSED_SIZE_FACTOR: usize = 8;

/// The row counts of one transfer in a tree or group.
#[derive(SimpleObject)]
struct TransferCounts {
    /// The code of the transfer.
    code: String,
    /// With `sourceTables`, the source table that the counts are for. Null for any other transfer.
    table: Option<String>,
    /// The counts of the transfer's own rows, without those of its children.
    counts: RunCounts,
}

/// A row that a transfer rejected.
#[derive(SimpleObject)]
#[graphql(name = "DataError")]
struct DataErrorNode {
    /// The code of the transfer that rejected the row.
    transfer_code: String,
    /// Why the row was rejected.
    message: String,
    /// An object of the source fields that the transfer reads, or for a rejected delete, the destination fields. Empty
    /// if the destination rejected a large write without identifying the row.
    row: Json,
    #[graphql(skip)]
    sort_key: ReportRowKey,
}

impl DataErrorNode {
    fn new(sort_key: ReportRowKey, error: DataError) -> Self {
        Self { transfer_code: error.transfer_code, message: error.message, row: Json(error.row), sort_key }
    }
}

/// A change to one destination row that a dry run found.
#[derive(SimpleObject)]
#[graphql(name = "RowChange")]
struct RowChangeNode {
    /// The code of the transfer that would make the change.
    transfer_code: String,
    /// With `sourceTables`, the name of the source table. Null for any other transfer.
    table: Option<String>,
    /// Whether the row would be inserted, updated or deleted.
    kind: RowChangeKind,
    /// The row's key, as an array of values. A value that the destination would generate is null.
    key: Json,
    /// For an update, the fields that differ. Otherwise all mapped fields.
    changes: Vec<FieldChange>,
}

impl From<RowChange> for RowChangeNode {
    fn from(change: RowChange) -> Self {
        let changes = change.fields.into_iter().map(|(field, before, after)| FieldChange::new(field, before, after));
        Self {
            transfer_code: change.transfer_code,
            table: change.table,
            kind: change.kind,
            key: Json(change.key.into()),
            changes: changes.collect(),
        }
    }
}

pub struct TransferRunFields(pub Arc<Run>);

#[Object]
impl TransferRunFields {
    /// The row counts of each transfer in the tree or group, parents first. Empty for other kinds of run.
    fn counts_by_transfer(&self, ctx: &Context<'_>) -> Result<Vec<TransferCounts>> {
        let entries = &self.0.progress.counts_by_transfer;
        // Each entry is a `TransferCounts` and a `RunCounts`.
        ctx.count_response_objects(2 * entries.len())?;
        let mut table_names = self.0.progress.table_names.iter().cloned();
        let build_entry = |(code, counts): &(String, RunCounts)| TransferCounts {
            code: code.clone(),
            table: table_names.next().flatten(),
            counts: *counts,
        };
        Ok(entries.iter().map(build_entry).collect())
    }

    /// How the source's schema differs from that of the last successful run. Empty for other kinds of run.
    fn schema_changes(&self, ctx: &Context<'_>) -> Result<Vec<SchemaChange>> {
        let mut changes = self.0.progress.schema_changes.clone();
        ctx.count_response_objects(changes.len())?;
        if matches!(*self.0.status, RunStatus::Failed | RunStatus::Stopped) {
            for change in &mut changes {
                change.applied = false;
            }
        }
        Ok(changes)
    }

    /// The first 10,000 rejected rows of each transfer run, and the row that failed the run. Empty until the run has
    /// ended.
    async fn data_errors(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The page size when paging forward: 50 by default, at most 1,000.")] first: Option<i32>,
        #[graphql(desc = "Only items after this cursor, such as the `endCursor` of a page.")] after: Option<String>,
        #[graphql(desc = "The page size when paging backward: at most 1,000.")] last: Option<i32>,
        #[graphql(desc = "Only items before this cursor, such as the `startCursor` of a page.")] before: Option<String>,
    ) -> Result<Page<DataErrorNode>> {
        let catalog = &ctx.services().catalog;
        let request = PageRequest::new(ctx, PageArguments { first, after, last, before })?;
        let run_ids = list_runs_with_data_errors(ctx, &self.0).await?;
        reserve_report_memory(ctx, report::measure_errors(catalog, &run_ids, &request.range).await?).await?;
        let errors = report::load_errors(catalog, &run_ids, &request.range).await?;
        let nodes = errors.into_iter().map(|(sort_key, error)| DataErrorNode::new(sort_key, error)).collect();
        request.build_page(nodes, |node| node.sort_key, report::count_errors(catalog, &run_ids)).await
    }

    /// The rows that a transfer's dry run would change: the first 1,000 of each kind. Empty until it has ended, and for
    /// other runs.
    async fn changes(&self, ctx: &Context<'_>) -> Result<Vec<RowChangeNode>> {
        let run = &self.0;
        if !run.dry_run || *run.kind != RunKind::Transfer {
            return Ok(Vec::new());
        }
        run.require_row_access(ctx.caller())?;
        let catalog = &ctx.services().catalog;
        reserve_report_memory(ctx, report::measure_changes(catalog, run.id).await?).await?;
        let changes = report::load_changes(catalog, run.id).await?;
        ctx.count_response_objects(changes.iter().map(|change| 1 + change.fields.len()).sum())?;
        Ok(changes.into_iter().map(RowChangeNode::from).collect())
    }
}

/// Returns the ids of the runs that store the data errors of `run`. Fails unless the caller may see the rows of all.
async fn list_runs_with_data_errors(ctx: &Context<'_>, run: &Run) -> Result<Vec<i64>> {
    run.require_row_access(ctx.caller())?;
    if run.progress.counts.rejected.0 == 0 {
        return Ok(Vec::new());
    }
    match *run.kind {
        RunKind::Transfer => Ok(vec![run.id]),
        RunKind::TransferGroup => {
            let member_ids = report::list_member_runs(&ctx.services().catalog, run.id).await?;
            // A member may have been edited to read integration tables after the group's run started.
            if !ctx.caller().has_scope(Scope::TablesRead) {
                for member_id in &member_ids {
                    ctx.services().runs.get_run(*member_id).await?.require_row_access(ctx.caller())?;
                }
            }
            Ok(member_ids)
        }
        _ => Ok(Vec::new()),
    }
}

/// Waits for the memory to load report rows that are stored as `stored_bytes` of JSON.
async fn reserve_report_memory(ctx: &Context<'_>, stored_bytes: usize) -> Result<()> {
    if stored_bytes > MAX_PAGE_BYTES {
        return Err(Error::LimitExceeded(format!(
            "A page may hold at most {} MiB of rows. Lower `first`, or narrow the dry run with sourceFilters.",
            MAX_PAGE_BYTES >> 20
        )));
    }
    ctx.meter().reserve(stored_bytes * PARSED_SIZE_FACTOR).await
}
