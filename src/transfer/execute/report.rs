//! Stores a run's data errors and dry-run changes in the catalog, and loads them page by page.

use async_graphql::Enum;
use diesel::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::catalog::schema::{runs, transfer_run_rows as report_rows};
use crate::catalog::{Catalog, MAX_ROWS_PER_STATEMENT, query, select_page};
use crate::data::{BatchBuilder, Cell, PageRange};
use crate::error::Result;
use crate::limits::MAX_DRY_RUN_CHANGES;
use crate::operator::Spool;
use crate::run::RunContext;
use crate::transfer::rows::{get_bytes, get_cell, write_row};

/// A rejected row.
#[derive(Serialize, Deserialize)]
pub struct DataError {
    pub transfer_code: String,
    pub message: String,
    /// An object of the row's values by column name.
    pub row: Json,
}

/// The kind of write to a destination row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
pub enum RowChangeKind {
    /// The row is inserted.
    Insert,
    /// At least one field of the row is updated.
    Update,
    /// The row is deleted.
    Delete,
}

/// A write that a dry run would make.
#[derive(Serialize, Deserialize)]
pub struct RowChange {
    pub transfer_code: String,
    /// With `sourceTables`, the name of the source table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    pub kind: RowChangeKind,
    pub key: Vec<Json>,
    /// Each field's name, and its value before and after.
    pub fields: Vec<(String, Json, Json)>,
}

/// The paging key of a report row. It serializes as a pair, which clients hold in their cursors.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(i64, i64)", into = "(i64, i64)")]
pub struct ReportRowKey {
    pub run_id: i64,
    pub row_number: i64,
}

impl From<(i64, i64)> for ReportRowKey {
    fn from((run_id, row_number): (i64, i64)) -> Self {
        Self { run_id, row_number }
    }
}

impl From<ReportRowKey> for (i64, i64) {
    fn from(key: ReportRowKey) -> Self {
        (key.run_id, key.row_number)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Errors,
    Changes,
}

/// No run has more changes, so this page size loads them all.
const UNLIMITED: usize = i32::MAX as usize;

/// The report of an attempt, until it is saved.
#[derive(Default)]
pub(super) struct Report {
    /// Rows of one cell, with the JSON of a `DataError`.
    errors: Spool,
    changes: Vec<RowChange>,
    /// How many of `changes` have each `RowChangeKind`.
    change_counts: [usize; 3],
}

impl Report {
    pub fn count_errors(&self) -> u64 {
        self.errors.len()
    }

    pub fn add_error(&mut self, error: &DataError) -> Result<()> {
        push_json(&mut self.errors, error)
    }

    /// Takes no more of `changes`, which are all of `kind`, than there is room for.
    pub fn add_changes(&mut self, kind: RowChangeKind, changes: impl Iterator<Item = RowChange>) {
        let stored_count = &mut self.change_counts[kind as usize];
        for change in changes.take(MAX_DRY_RUN_CHANGES - *stored_count) {
            self.changes.push(change);
            *stored_count += 1;
        }
    }

    pub async fn save(self, catalog: &Catalog, cx: &RunContext) -> Result<()> {
        let mut changes = Spool::default();
        for change in &self.changes {
            push_json(&mut changes, change)?;
        }
        save_section(catalog, cx, Section::Errors, self.errors).await?;
        save_section(catalog, cx, Section::Changes, changes).await
    }
}

fn push_json(spool: &mut Spool, item: &impl Serialize) -> Result<()> {
    spool.push_row(write_row([Cell::Bytes(&serde_json::to_vec(item)?)], &mut BatchBuilder::default()))
}

/// Uses a transaction for each batch, so that the catalog is never locked for long.
async fn save_section(catalog: &Catalog, cx: &RunContext, section: Section, mut rows: Spool) -> Result<()> {
    let mut row_numbers = 0i64..;
    for batch in rows.read()? {
        let batch = batch?;
        let texts: Vec<_> = batch.rows().map(|row| String::from_utf8_lossy(get_bytes(get_cell(row, 0)))).collect();
        let mut tx = catalog.begin().await?;
        cx.fence_and_save_progress(&mut tx).await?;
        for texts in texts.chunks(MAX_ROWS_PER_STATEMENT) {
            let mut values = Vec::new();
            for (text, row_number) in texts.iter().zip(&mut row_numbers) {
                values.push((
                    report_rows::run_id.eq(cx.run.id),
                    report_rows::is_change.eq(section == Section::Changes),
                    report_rows::number.eq(row_number),
                    report_rows::content.eq(&**text),
                ));
            }
            query!(tx, diesel::insert_into(report_rows::table).values(values) => execute)?;
        }
        tx.commit().await?;
    }
    Ok(())
}

/// Deletes what earlier attempts at the run have saved.
pub(super) async fn delete_report(catalog: &Catalog, cx: &RunContext) -> Result<()> {
    let mut tx = catalog.begin().await?;
    cx.fence_and_save_progress(&mut tx).await?;
    query!(tx, diesel::delete(report_rows::table.filter(report_rows::run_id.eq(cx.run.id))) => execute)?;
    tx.commit().await
}

/// Builds a boxed query for the rows of `$section` of the runs `$run_ids` in `$range`.
macro_rules! select_report_rows {
    ($run_ids:expr, $section:expr, $range:expr) => {{
        let rows = report_rows::table
            .filter(report_rows::run_id.eq_any($run_ids))
            .filter(report_rows::is_change.eq($section == Section::Changes));
        let key_range = $range.clone().map_keys(<(i64, i64)>::from);
        select_page!(rows.into_boxed(), (report_rows::run_id, report_rows::number), key_range)
    }};
}

async fn load_page<T: DeserializeOwned>(
    catalog: &Catalog,
    run_ids: &[i64],
    section: Section,
    range: &PageRange<ReportRowKey>,
) -> Result<Vec<(ReportRowKey, T)>> {
    let mut page = Vec::new();
    for (run_id, row_number, text) in load_texts(catalog, run_ids, section, range).await? {
        page.push((ReportRowKey { run_id, row_number }, serde_json::from_str(&text)?));
    }
    Ok(page)
}

/// Returns the run id, the row number and the JSON of each row.
async fn load_texts(
    catalog: &Catalog,
    run_ids: &[i64],
    section: Section,
    range: &PageRange<ReportRowKey>,
) -> Result<Vec<(i64, i64, String)>> {
    if run_ids.is_empty() {
        return Ok(Vec::new());
    }
    Ok(query!(catalog.get_connection().await?, {
        select_report_rows!(run_ids, section, range)
            .select((report_rows::run_id, report_rows::number, report_rows::content))
    } => load)?)
}

diesel::define_sql_function!(fn length(text: diesel::sql_types::Text) -> diesel::sql_types::Integer);

/// Returns the size of the text that `load_page` would load.
async fn measure_page(
    catalog: &Catalog,
    run_ids: &[i64],
    section: Section,
    range: &PageRange<ReportRowKey>,
) -> Result<usize> {
    if run_ids.is_empty() {
        return Ok(0);
    }
    let lengths = query!(catalog.get_connection().await?, {
        select_report_rows!(run_ids, section, range).select(length(report_rows::content))
    } => load::<i32>)?;
    Ok(lengths.into_iter().map(|row_length| row_length as usize).sum())
}

pub async fn load_errors(
    catalog: &Catalog,
    run_ids: &[i64],
    range: &PageRange<ReportRowKey>,
) -> Result<Vec<(ReportRowKey, DataError)>> {
    load_page(catalog, run_ids, Section::Errors, range).await
}

/// Returns the size of the text that `load_errors` would load.
pub async fn measure_errors(catalog: &Catalog, run_ids: &[i64], range: &PageRange<ReportRowKey>) -> Result<usize> {
    measure_page(catalog, run_ids, Section::Errors, range).await
}

pub async fn count_errors(catalog: &Catalog, run_ids: &[i64]) -> Result<i64> {
    let errors = report_rows::table.filter(report_rows::run_id.eq_any(run_ids).and(report_rows::is_change.eq(false)));
    Ok(query!(catalog.get_connection().await?, errors => count)?)
}

pub async fn load_changes(catalog: &Catalog, run_id: i64) -> Result<Vec<RowChange>> {
    let page = load_page(catalog, &[run_id], Section::Changes, &PageRange::forward(None, UNLIMITED)).await?;
    Ok(page.into_iter().map(|(_, change)| change).collect())
}

/// Returns the size of the text that `load_changes` would load.
pub async fn measure_changes(catalog: &Catalog, run_id: i64) -> Result<usize> {
    measure_page(catalog, &[run_id], Section::Changes, &PageRange::forward(None, UNLIMITED)).await
}

/// Returns the ids of the child runs of a group's run, in ascending order.
pub async fn list_member_runs(catalog: &Catalog, group_run_id: i64) -> Result<Vec<i64>> {
    let members = runs::table.filter(runs::id.gt(group_run_id).and(runs::parent_id.eq(group_run_id)));
    Ok(query!(catalog.get_connection().await?, members.order(runs::id).select(runs::id) => load)?)
}

#[cfg(test)]
mod stored_format {
    use super::{DataError, ReportRowKey, RowChange};
    use crate::catalog::assert_stored_json;

    #[test]
    fn data_error_is_pinned() {
        assert_stored_json::<DataError>(r#"{"transfer_code":"ORDERS","message":"Line 2: bad.","row":{"id":1}}"#);
    }

    #[test]
    fn paging_key_is_pinned() {
        assert_stored_json::<ReportRowKey>("[38,2]");
    }

    #[test]
    fn row_changes_are_pinned() {
        assert_stored_json::<RowChange>(r#"{"transfer_code":"A","table":"t","kind":"Insert","key":[],"fields":[]}"#);
        assert_stored_json::<RowChange>(r#"{"transfer_code":"A","kind":"Insert","key":[1],"fields":[["n",null,"b"]]}"#);
        assert_stored_json::<RowChange>(r#"{"transfer_code":"A","kind":"Update","key":[1],"fields":[["n","a","b"]]}"#);
        assert_stored_json::<RowChange>(r#"{"transfer_code":"A","kind":"Delete","key":[1],"fields":[["n","a",null]]}"#);
    }
}
