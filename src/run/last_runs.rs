//! An in-memory index of each subject's last run, not counting dry runs. Each read first loads what has changed.

use std::sync::Arc;

use chrono::NaiveDateTime;
use diesel::dsl::{self, sql};
use diesel::prelude::*;
use diesel::sql_types::{Bool, Timestamp};
use foldhash::HashMap;

use super::events::CLOCK_TOLERANCE;
use super::model::{RunKind, RunStatus};
use crate::catalog::schema::runs;
use crate::catalog::{Catalog, Conn, JsonColumn, query};
use crate::data::DateTime;
use crate::error::Result;

/// The active runs, and the last finished and the last successful run of each subject.
const INITIAL_CONDITION: &str = r#"id IN (
    SELECT id FROM runs WHERE finished_at IS NULL
    UNION ALL SELECT max(id) FROM runs WHERE NOT dry_run AND finished_at IS NOT NULL
        GROUP BY kind, subject_key, status = '"SUCCEEDED"')"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastRun {
    pub run_id: i64,
    pub status: RunStatus,
    pub created_at: NaiveDateTime,
    pub finished_at: Option<NaiveDateTime>,
    /// When the subject's last successful run ended.
    pub succeeded_at: Option<NaiveDateTime>,
    /// The id and the status of the subject's last run that has ended.
    pub last_outcome: Option<(i64, RunStatus)>,
}

#[derive(Clone, Default)]
pub struct LastRuns {
    by_subject_id: HashMap<(RunKind, i64), LastRun>,
    by_folded_group_name: HashMap<String, LastRun>,
}

impl LastRuns {
    /// For every kind except a group.
    pub fn get(&self, kind: RunKind, subject_id: i64) -> Option<&LastRun> {
        self.by_subject_id.get(&(kind, subject_id))
    }

    pub fn get_for_group(&self, folded_name: &str) -> Option<&LastRun> {
        self.by_folded_group_name.get(folded_name)
    }

    fn get_for_row(&self, row: &RunRow) -> Option<&LastRun> {
        match row.parse_subject_id() {
            Some(subject_id) => self.get(*row.kind, subject_id),
            None => self.get_for_group(&row.subject_key),
        }
    }

    fn insert(&mut self, row: RunRow, last_run: LastRun) {
        match row.parse_subject_id() {
            Some(subject_id) => self.by_subject_id.insert((*row.kind, subject_id), last_run),
            None => self.by_folded_group_name.insert(row.subject_key, last_run),
        };
    }
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = runs)]
struct RunRow {
    id: i64,
    kind: JsonColumn<RunKind>,
    subject_key: String,
    dry_run: bool,
    status: JsonColumn<RunStatus>,
    created_at: NaiveDateTime,
    finished_at: Option<NaiveDateTime>,
}

impl RunRow {
    /// None for a group.
    fn parse_subject_id(&self) -> Option<i64> {
        self.subject_key.parse().ok().filter(|_| *self.kind != RunKind::TransferGroup)
    }

    /// Returns the subject's entry with this run applied. The order in which a subject's runs are applied is irrelevant.
    fn merge_into(&self, entry: Option<&LastRun>) -> LastRun {
        let Self { id: run_id, created_at, finished_at, .. } = *self;
        let status = *self.status;
        let succeeded_at = finished_at.filter(|_| status == RunStatus::Succeeded);
        let last_outcome = finished_at.map(|_| (run_id, status));
        let own = LastRun { run_id, status, created_at, finished_at, succeeded_at, last_outcome };
        let Some(&entry) = entry else { return own };
        LastRun {
            succeeded_at: succeeded_at.max(entry.succeeded_at),
            last_outcome: last_outcome.into_iter().chain(entry.last_outcome).max_by_key(|(id, _)| *id),
            ..if run_id >= entry.run_id { own } else { entry }
        }
    }
}

#[derive(Default)]
pub(super) struct LastRunIndex {
    last_runs: Arc<LastRuns>,
    /// None until the first load.
    loaded_at: Option<NaiveDateTime>,
    max_run_id: i64,
    /// As of the last load.
    active_run_ids: Vec<i64>,
    /// The earliest `finished_at` in the catalog at the last load. It increases when runs are purged.
    oldest_finish: Option<NaiveDateTime>,
}

impl LastRunIndex {
    pub async fn refresh(&mut self, catalog: &Catalog) -> Result<Arc<LastRuns>> {
        let started_at = DateTime::now().to_naive();
        let mut conn = catalog.get_connection().await?;
        let rows = self.load_changed_rows(&mut conn).await?;
        let select_oldest = runs::table.select(dsl::min(runs::finished_at));
        let oldest_finish = query!(conn, select_oldest => get_result::<Option<NaiveDateTime>>)?;

        if self.loaded_at.is_some() && oldest_finish != self.oldest_finish {
            let is_stored = |run: &LastRun| {
                run.finished_at.is_none_or(|finished_at| oldest_finish.is_some_and(|oldest| finished_at >= oldest))
            };
            let last_runs = Arc::make_mut(&mut self.last_runs);
            last_runs.by_subject_id.retain(|_, run| is_stored(run));
            last_runs.by_folded_group_name.retain(|_, run| is_stored(run));
        }
        self.oldest_finish = oldest_finish;
        self.loaded_at = Some(started_at);
        self.active_run_ids.clear();
        for row in rows {
            self.apply_row(row);
        }
        Ok(self.last_runs.clone())
    }

    fn apply_row(&mut self, row: RunRow) {
        self.max_run_id = self.max_run_id.max(row.id);
        if row.dry_run {
            return;
        }
        if row.finished_at.is_none() {
            self.active_run_ids.push(row.id);
        }
        let entry = self.last_runs.get_for_row(&row);
        let merged = row.merge_into(entry);
        // A change copies the index while a reader holds it.
        if entry != Some(&merged) {
            Arc::make_mut(&mut self.last_runs).insert(row, merged);
        }
    }

    async fn load_changed_rows(&self, conn: &mut Conn) -> Result<Vec<RunRow>> {
        let Some(loaded_at) = self.loaded_at else {
            let initial = runs::table.filter(sql::<Bool>(INITIAL_CONDITION));
            return Ok(query!(conn, initial.select(RunRow::as_select()) => load::<RunRow>)?);
        };
        // Ids are not committed in order, so a new run may have an id below `max_run_id`. It is then active, or has
        // finished recently. The id 0 keeps the list from being empty.
        let active_ids: String = self.active_run_ids.iter().map(|id| format!(", {id}")).collect();
        let condition = format!(
            "id IN (SELECT id FROM runs WHERE id > {} UNION ALL SELECT id FROM runs WHERE id IN (0{active_ids}) \
             UNION ALL SELECT id FROM runs WHERE finished_at IS NULL UNION ALL SELECT id FROM runs WHERE finished_at >= ",
            self.max_run_id
        );
        let has_changed = sql::<Bool>(&condition).bind::<Timestamp, _>(loaded_at - CLOCK_TOLERANCE).sql(")");
        Ok(query!(conn, runs::table.filter(has_changed).select(RunRow::as_select()) => load::<RunRow>)?)
    }
}
