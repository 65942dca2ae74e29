//! Catalog queries for runs. A run is active until `finished_at` is set.

use chrono::NaiveDateTime;
use diesel::dsl;
use diesel::prelude::*;
use diesel::sql_types::{Nullable, Timestamp};

use super::finish::Outcome;
use super::model::{NewRun, Progress, Run, RunKind, RunStatus};
use crate::auth::Scopes;
use crate::catalog::schema::runs;
use crate::catalog::{Conn, JsonColumn, Tx, query};
use crate::data::DateTime;
use crate::error::{Error, Result};
use crate::limits::MAX_NESTED_RUNS;

diesel::define_sql_function!(fn coalesce(a: Nullable<Timestamp>, b: Timestamp) -> Nullable<Timestamp>);

/// Applies `$changes` to the active run that matches `$condition`, and returns its new state, if there is such a run.
macro_rules! update_active_run {
    ($tx:expr, $condition:expr, $changes:expr) => {{
        let next_sequence = runs::sequence.eq(runs::sequence + 1);
        let update = diesel::update(runs::table.filter(runs::finished_at.is_null()).filter($condition));
        query!($tx, update.set(($changes, next_sequence)).returning(Run::as_returning()) => get_result::<Run>).optional()
    }};
}

/// PostgreSQL rejects NUL in text.
pub(super) fn replace_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

pub(super) async fn insert_run(tx: &mut Tx, new_run: NewRun, parent_id: Option<i64>) -> Result<Run> {
    let row = (
        runs::kind.eq(JsonColumn(new_run.kind)),
        runs::subject.eq(new_run.subject),
        runs::subject_key.eq(new_run.subject_key),
        runs::dry_run.eq(new_run.dry_run),
        runs::parameters.eq(JsonColumn(new_run.parameters)),
        runs::row_scopes.eq(JsonColumn(new_run.row_scopes)),
        runs::started_by.eq(new_run.started_by),
        runs::tick.eq(new_run.tick.map(DateTime::to_naive)),
        runs::parent_id.eq(parent_id),
        runs::status.eq(JsonColumn(RunStatus::Queued)),
        runs::attempt.eq(0),
        runs::stop_requested.eq(false),
        runs::progress.eq(JsonColumn(Progress::default())),
        runs::sequence.eq(0),
        runs::created_at.eq(DateTime::now().to_naive()),
        runs::retry_of_id.eq(new_run.retry_link.retry_of_id),
        runs::retry_count.eq(new_run.retry_link.retry_count),
        runs::original_run_id.eq(new_run.retry_link.original_run_id),
        runs::selection_key.eq(new_run.selection_key),
        runs::owner.eq(new_run.owner),
    );
    Ok(query!(tx, diesel::insert_into(runs::table).values(row).returning(Run::as_returning()) => get_result)?)
}

pub(super) async fn find_run(conn: &mut Conn, id: i64) -> Result<Option<Run>> {
    Ok(query!(conn, runs::table.find(id).select(Run::as_select()) => get_result).optional()?)
}

/// Omits the runs that do not exist.
pub(super) async fn list_runs_by_id(conn: &mut Conn, ids: &[i64]) -> Result<Vec<Run>> {
    Ok(query!(conn, runs::table.filter(runs::id.eq_any(ids)).select(Run::as_select()) => load::<Run>)?)
}

/// Returns the oldest first, and at most one more than `MAX_NESTED_RUNS`.
pub(super) async fn list_child_runs(conn: &mut Conn, parent_ids: &[i64]) -> Result<Vec<Run>> {
    let children = runs::table.filter(runs::parent_id.eq_any(parent_ids)).limit(MAX_NESTED_RUNS as i64 + 1);
    let mut children = query!(conn, children.select(Run::as_select()) => load::<Run>)?;
    children.sort_by_key(|run| run.id);
    Ok(children)
}

/// Returns the runs whose work `run` completes, oldest first.
pub(super) async fn list_resumed_runs(conn: &mut Conn, run: &Run) -> Result<Vec<Run>> {
    let Some(original_id) = run.original_run_id else { return Ok(Vec::new()) };
    let earlier = runs::table
        .filter(runs::kind.eq(JsonColumn(*run.kind)))
        .filter(runs::subject_key.eq(&run.subject_key))
        .filter(runs::id.between(original_id, run.id - 1))
        .order(runs::id);
    let mut earlier = query!(conn, earlier.select(Run::as_select()) => load::<Run>)?;
    earlier.retain(|other| other.original_run_id.unwrap_or(other.id) == original_id);
    Ok(earlier)
}

/// Returns the JSON of `NewRun::parameters`, by run id.
pub(super) async fn list_parameters(conn: &mut Conn, ids: &[i64]) -> Result<Vec<(i64, String)>> {
    let parameters = runs::table.filter(runs::id.eq_any(ids)).select((runs::id, runs::parameters));
    Ok(query!(conn, parameters => load::<(i64, String)>)?)
}

pub(super) async fn find_active_run(conn: &mut Conn, kind: RunKind, subject_key: &str) -> Result<Option<Run>> {
    let active = runs::table
        .filter(runs::kind.eq(JsonColumn(kind)))
        .filter(runs::subject_key.eq(subject_key))
        .filter(runs::finished_at.is_null());
    Ok(query!(conn, active.select(Run::as_select()) => get_result).optional()?)
}

/// Returns the oldest first.
pub(super) async fn list_active_runs(conn: &mut Conn) -> Result<Vec<Run>> {
    let active = runs::table.filter(runs::finished_at.is_null());
    let mut active_runs = query!(conn, active.select(Run::as_select()) => load::<Run>)?;
    active_runs.sort_by_key(|run| run.id);
    Ok(active_runs)
}

pub(super) async fn list_runs_finished_before(conn: &mut Conn, time: NaiveDateTime, limit: i64) -> Result<Vec<Run>> {
    let finished = runs::table.filter(runs::finished_at.lt(time)).order(runs::finished_at).limit(limit);
    Ok(query!(conn, finished.select(Run::as_select()) => load)?)
}

pub(super) async fn delete_run(tx: &mut Tx, id: i64) -> Result<()> {
    query!(tx, diesel::delete(runs::table.find(id)) => execute)?;
    Ok(())
}

/// Finishes an unclaimed run immediately. Returns None if the run is not active.
pub(super) async fn request_stop(tx: &mut Tx, id: i64) -> Result<Option<Run>> {
    match update_active_run!(tx, runs::id.eq(id), runs::stop_requested.eq(true))? {
        Some(run) if !run.is_claimed() => {
            finish_run(tx, &run, &Outcome::new(Err(Error::Stopped), Progress::default())).await
        }
        run => Ok(run),
    }
}

/// Starts the next attempt, which fences off the previous one. Returns None if the run is not active.
pub(super) async fn claim_run(tx: &mut Tx, id: i64) -> Result<Option<Run>> {
    let changes = (
        runs::attempt.eq(runs::attempt + 1),
        runs::status.eq(JsonColumn(RunStatus::Running)),
        runs::started_at.eq(coalesce(runs::started_at, DateTime::now().to_naive())),
    );
    Ok(update_active_run!(tx, runs::id.eq(id), changes)?)
}

fn build_attempt_filter(run: &Run) -> dsl::And<dsl::Eq<runs::id, i64>, dsl::Eq<runs::attempt, i32>> {
    runs::id.eq(run.id).and(runs::attempt.eq(run.attempt))
}

/// Returns None if the run has ended or was taken over.
pub(super) async fn save_progress(tx: &mut Tx, run: &Run, progress: &Progress) -> Result<Option<Run>> {
    Ok(update_active_run!(tx, build_attempt_filter(run), runs::progress.eq(JsonColumn(progress)))?)
}

/// Returns None if the run has ended or was taken over.
pub(super) async fn save_row_scopes(tx: &mut Tx, run: &Run, scopes: &Scopes) -> Result<Option<Run>> {
    Ok(update_active_run!(tx, build_attempt_filter(run), runs::row_scopes.eq(JsonColumn(scopes)))?)
}

/// Returns None if the run has ended or was taken over.
pub(super) async fn finish_run(tx: &mut Tx, run: &Run, outcome: &Outcome) -> Result<Option<Run>> {
    let changes = (
        runs::status.eq(JsonColumn(outcome.status)),
        runs::error.eq(outcome.error_message.as_deref().map(replace_nul)),
        runs::error_code.eq(outcome.error.as_ref().map(Error::get_api_code)),
        runs::progress.eq(JsonColumn(&outcome.progress)),
        runs::finished_at.eq(DateTime::now().to_naive()),
    );
    Ok(update_active_run!(tx, build_attempt_filter(run), changes)?)
}
