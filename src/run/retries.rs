//! Pending retries. The transaction that ends a run sets its `retry_at`, and every worker node polls for those that are
//! due. The transaction that inserts the retry clears it, so each retry starts exactly once.
//!
//! A pending retry is not an active run. Any new run that selects the same rows replaces it.

use std::time::Duration;

use chrono::NaiveDateTime;
use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;

use super::log::append_to_log;
use super::model::{NewRun, RetryLink, Run, RunKind};
use super::observer::RunEvent;
use super::queries;
use super::service::RunService;
use super::worker::Worker;
use crate::catalog::schema::runs;
use crate::catalog::{Conn, Tx, query};
use crate::data::DateTime;
use crate::error::{Error, Result};

/// No retry has a shorter delay, so a poll sees each one by the time that it is due.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The number of retries that one poll loads.
const BATCH_SIZE: i64 = 1_000;
/// Makes SQLite use the index of the few pending retries, and not that of the subject's runs.
const HAS_PENDING_RETRY: &str = "id IN (SELECT id FROM runs WHERE retry_at IS NOT NULL)";

/// Returns the new state of the finished run `run_id`.
pub(super) async fn schedule_retry(
    tx: &mut Tx,
    run_id: i64,
    retry_at: NaiveDateTime,
    selection_key: &str,
) -> Result<Run> {
    let changes = (runs::retry_at.eq(retry_at), runs::selection_key.eq(selection_key));
    let update = diesel::update(runs::table.find(run_id)).set(changes);
    Ok(query!(tx, update.returning(Run::as_returning()) => get_result::<Run>)?)
}

/// Returns the new state of the run, or None if it had no pending retry. The change is not published, since a
/// subscriber receives the final state of a run only once.
async fn clear_retry(tx: &mut Tx, run_id: i64) -> Result<Option<Run>> {
    let pending = runs::table.find(run_id).filter(runs::retry_at.is_not_null());
    let update = diesel::update(pending).set(runs::retry_at.eq(None::<NaiveDateTime>));
    Ok(query!(tx, update.returning(Run::as_returning()) => get_result::<Run>).optional()?)
}

/// Makes the outcome of the run final. Returns None if it had no pending retry. `reason` follows "because".
pub(super) async fn cancel_retry(service: &RunService, tx: &mut Tx, run_id: i64, reason: &str) -> Result<Option<Run>> {
    let Some(run) = clear_retry(tx, run_id).await? else { return Ok(None) };
    append_to_log(tx, run_id, format!("The retry was cancelled, because {reason}.")).await?;
    service.record_event(tx, RunEvent::RetryCancelled(&run)).await?;
    Ok(Some(run))
}

/// Returns the runs of a subject whose retry is pending.
pub(crate) async fn list_pending_retries(conn: &mut Conn, kind: RunKind, subject_key: &str) -> Result<Vec<Run>> {
    // The concatenation keeps the databases from using an index of the subject.
    let pending =
        runs::table.filter(sql::<Bool>(HAS_PENDING_RETRY)).filter(runs::subject_key.concat("").eq(subject_key));
    let mut pending = query!(conn, pending.select(Run::as_select()) => load::<Run>)?;
    pending.retain(|run| *run.kind == kind);
    Ok(pending)
}

/// Clears the pending retries that `new_run` makes redundant. `tx` must have locked the subject.
pub(super) async fn replace_pending_retries(tx: &mut Tx, new_run: &Run) -> Result<()> {
    if new_run.dry_run {
        return Ok(());
    }
    for failed in list_pending_retries(tx, *new_run.kind, &new_run.subject_key).await? {
        if failed.selection_key == new_run.selection_key && clear_retry(tx, failed.id).await?.is_some() {
            append_to_log(tx, failed.id, format!("Run {} replaced the retry.", new_run.id)).await?;
        }
    }
    Ok(())
}

/// Returns the lowest id of the runs that a pending or active retry may still read.
pub(super) async fn find_oldest_retried_run_id(conn: &mut Conn) -> Result<Option<i64>> {
    let pending = runs::table.filter(sql::<Bool>(HAS_PENDING_RETRY));
    let mut unresolved = query!(conn, pending.select(Run::as_select()) => load::<Run>)?;
    unresolved.extend(queries::list_active_runs(conn).await?.into_iter().filter(|run| run.original_run_id.is_some()));
    Ok(unresolved.iter().map(|run| run.original_run_id.unwrap_or(run.id)).min())
}

async fn list_retries_due_by(conn: &mut Conn, time: NaiveDateTime, offset: i64) -> Result<Vec<Run>> {
    let due =
        runs::table.filter(runs::retry_at.le(time)).order((runs::retry_at, runs::id)).limit(BATCH_SIZE).offset(offset);
    Ok(query!(conn, due.select(Run::as_select()) => load::<Run>)?)
}

pub(super) async fn run_retry_loop(worker: Worker) {
    let mut offset = 0;
    loop {
        let delay = start_due_retries(&worker, &mut offset).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot start retries");
            POLL_INTERVAL
        });
        tokio::time::sleep(delay).await;
    }
}

/// Returns the delay until the next poll. After a full batch, `offset` skips the retries that have stayed due, so that
/// they cannot fill every batch.
async fn start_due_retries(worker: &Worker, offset: &mut i64) -> Result<Duration> {
    let horizon = DateTime::now().to_naive() + POLL_INTERVAL;
    let mut still_due_count = std::mem::take(offset);
    let failed_runs =
        list_retries_due_by(&mut worker.runs.catalog().get_connection().await?, horizon, still_due_count).await?;
    let is_batch_full = failed_runs.len() as i64 == BATCH_SIZE;
    for failed in failed_runs {
        // The conversion fails for a negative delay, that is, for a retry that is due.
        if let Some(Ok(delay)) = failed.retry_at.map(|retry_at| (retry_at - DateTime::now().to_naive()).to_std()) {
            return Ok(delay);
        }
        match start_retry(worker, &failed).await {
            Ok(()) => continue,
            // An active run, such as a dry run, delays the retry.
            Err(Error::AlreadyRunning { .. }) => {}
            Err(outage @ Error::Unavailable(_)) => return Err(outage),
            Err(error) => tracing::warn!(%error, run_id = failed.id, "cannot start the retry"),
        }
        still_due_count += 1;
    }
    if is_batch_full {
        *offset = still_due_count;
    }
    Ok(POLL_INTERVAL)
}

/// A return without a commit leaves the retry pending.
async fn start_retry(worker: &Worker, failed: &Run) -> Result<()> {
    let catalog = worker.runs.catalog();
    if worker.load_policy(failed).await.get_retry_delay(failed).is_none() {
        let mut tx = catalog.begin().await?;
        cancel_retry(&worker.runs, &mut tx, failed.id, "the definition was deleted, deactivated or changed").await?;
        return tx.commit().await;
    }
    let new_run = NewRun {
        parameters: failed.load_parameters(catalog).await?,
        row_scopes: failed.row_scopes.0.clone(),
        tick: failed.tick.map(DateTime::from),
        selection_key: failed.selection_key.clone(),
        retry_link: RetryLink::resume(failed),
        ..NewRun::new(*failed.kind, &failed.subject, &failed.subject_key, &failed.started_by)
    };
    let mut tx = catalog.begin().await?;
    RunService::lock_subject(&mut tx, *failed.kind, &failed.subject_key).await?;
    if clear_retry(&mut tx, failed.id).await?.is_some() {
        worker.runs.start_run_in_transaction(&mut tx, new_run).await?;
    }
    tx.commit().await
}
