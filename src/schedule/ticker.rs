//! Starts a run for each tick. Every worker node polls the schedules. A schedule advances in the transaction that
//! inserts its run, so each tick fires exactly once.

use std::time::Duration;

use super::queries::{self, ScheduleRow};
use crate::catalog::Tx;
use crate::data::DateTime;
use crate::error::{Error, Result};
use crate::run::{Dispatcher, NewRun, RetryLink, RunEvent, RunKind, RunService, list_pending_retries};

/// Bounds the delay until a schedule that another request or node has saved is noticed.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The number of schedules that one query loads.
const BATCH_SIZE: i64 = 1_000;
/// The value of `Run::started_by` for scheduled runs.
const STARTED_BY: &str = "schedule";

/// Fires schedules until `dispatcher` shuts down. Does nothing on a node that executes no runs.
pub fn start_scheduler(dispatcher: &Dispatcher, runs: &RunService) {
    dispatcher.spawn_worker_task(Box::pin(run_scheduler_loop(runs.clone())));
}

async fn run_scheduler_loop(runs: RunService) {
    let mut offset = 0;
    loop {
        let delay = fire_due_schedules(&runs, &mut offset).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot fire schedules");
            MAX_POLL_INTERVAL
        });
        tokio::time::sleep(delay.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
    }
}

/// Returns the delay until the next poll. After a full batch, `offset` skips the schedules that have stayed due, so that
/// they cannot fill every batch.
async fn fire_due_schedules(runs: &RunService, offset: &mut i64) -> Result<Duration> {
    let horizon = DateTime::now().to_naive() + MAX_POLL_INTERVAL;
    let mut still_due_count = std::mem::take(offset);
    let rows = queries::list_schedules_due_by(
        &mut runs.catalog().get_connection().await?,
        horizon,
        still_due_count,
        BATCH_SIZE,
    )
    .await?;
    let is_batch_full = rows.len() as i64 == BATCH_SIZE;
    for row in rows {
        // The conversion fails for a negative delay, that is, for a tick that is due.
        if let Ok(delay) = (row.next_tick - DateTime::now().to_naive()).to_std() {
            return Ok(delay);
        }
        match fire_schedule(runs, *row.kind, &row.subject_key).await {
            Ok(is_delayed) => still_due_count += i64::from(is_delayed),
            Err(outage @ Error::Unavailable(_)) => return Err(outage),
            Err(error) => {
                tracing::warn!(%error, subject = row.subject, "cannot fire the schedule");
                still_due_count += 1;
            }
        }
    }
    if !is_batch_full {
        return Ok(MAX_POLL_INTERVAL);
    }
    *offset = still_due_count;
    Ok(MIN_POLL_INTERVAL)
}

/// Returns whether the tick was delayed. A return without a commit restores the removed row.
async fn fire_schedule(runs: &RunService, kind: RunKind, subject_key: &str) -> Result<bool> {
    let mut tx = runs.catalog().begin().await?;
    let row = queries::remove_schedule(&mut tx, kind, subject_key).await?;
    let now = DateTime::now();
    // Another node may have fired it while this one waited for the lock.
    let Some(row) = row.filter(|row| row.next_tick <= now.to_naive()) else { return Ok(false) };
    let Some(schedule) = row.parse_schedule() else {
        report_corrupt_schedule(runs, &mut tx, &row).await?;
        return tx.commit().await.map(|()| false);
    };
    if schedule.until.is_none_or(|until| now < until) {
        // Ticks that were missed during a downtime result in one run, for the last of them.
        let tick = schedule.find_last_tick(now, row.next_tick.into());
        if fire_tick(runs, &mut tx, &row, tick).await? == TickOutcome::Delayed {
            return Ok(true);
        }
    }
    if let Some(next_tick) = schedule.find_next_tick(now) {
        queries::insert_schedule(&mut tx, &ScheduleRow { next_tick: next_tick.to_naive(), ..row }).await?;
    }
    tx.commit().await.map(|()| false)
}

#[derive(PartialEq)]
enum TickOutcome {
    Started,
    Skipped,
    /// The tick stays due.
    Delayed,
}

/// An active run skips the tick, and a pending retry is replaced by it. But a dry run delays it, and so does a retry
/// that selects other rows, such as those of an earlier day, since neither does the tick's work.
async fn fire_tick(runs: &RunService, tx: &mut Tx, row: &ScheduleRow, tick: DateTime) -> Result<TickOutcome> {
    let kind = *row.kind;
    if let Some(active) = RunService::find_active_run(tx, kind, &row.subject_key).await? {
        if active.dry_run || (active.original_run_id.is_some() && !active.selection_key.is_empty()) {
            return Ok(TickOutcome::Delayed);
        }
        let active_run_id = active.id;
        let event =
            RunEvent::TickSkipped { kind, subject: &row.subject, subject_key: &row.subject_key, tick, active_run_id };
        runs.record_event(tx, event).await?;
        let subject = row.subject.clone();
        tx.after_commit(move || report_skipped_tick(kind, &subject, tick, active_run_id));
        return Ok(TickOutcome::Skipped);
    }
    let failed_runs = list_pending_retries(tx, kind, &row.subject_key).await?;
    if failed_runs.iter().any(|failed| !failed.selection_key.is_empty()) {
        return Ok(TickOutcome::Delayed);
    }
    // The count continues, so that the attempts end even if the ticks are more frequent than the retries.
    let retry_link = failed_runs.first().map(RetryLink::restart).unwrap_or_default();
    runs.start_run_in_transaction(tx, NewRun { tick: Some(tick), retry_link, ..build_new_run(row) }).await?;
    Ok(TickOutcome::Started)
}

fn report_skipped_tick(kind: RunKind, subject: &str, tick: DateTime, active_run_id: i64) {
    let kind = kind.get_api_name();
    tracing::warn!(kind, subject, tick = %tick.0, active_run_id, "tick skipped, because a run is still active");
    metrics::counter!("ferryline_ticks_skipped_total", "kind" => kind).increment(1);
}

/// Records a failed run for the tick, so that users can see why the schedule has stopped.
async fn report_corrupt_schedule(runs: &RunService, tx: &mut Tx, row: &ScheduleRow) -> Result<()> {
    let message = format!(
        "The stored schedule of \"{}\" is damaged, and no longer fires. Update its scheduler to restore it.",
        row.subject
    );
    runs.insert_failed_run(tx, build_new_run(row), &message).await?;
    Ok(())
}

fn build_new_run(row: &ScheduleRow) -> NewRun {
    NewRun::new(*row.kind, &row.subject, &row.subject_key, STARTED_BY)
}
