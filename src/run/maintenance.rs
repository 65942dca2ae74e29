//! Periodic work on every worker node: purging expired runs, and the maintenance hooks of the jobs.

use std::time::Duration;

use chrono::TimeDelta;

use super::worker::Worker;
use super::{queries, retries};
use crate::data::DateTime;
use crate::error::Result;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(3);
const PURGE_BATCH_SIZE: i64 = 500;

pub(super) async fn run_maintenance_loop(worker: Worker, run_retention: Duration) {
    loop {
        tokio::time::sleep(MAINTENANCE_INTERVAL).await;
        log_failure(purge_expired_runs(&worker, run_retention).await);
        for job in worker.jobs.values() {
            log_failure(job.run_maintenance().await);
        }
    }
}

fn log_failure(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!(%error, "maintenance failed");
    }
}

async fn purge_expired_runs(worker: &Worker, retention: Duration) -> Result<()> {
    let now = DateTime::now().to_naive();
    let cutoff = TimeDelta::from_std(retention).ok().and_then(|retention| now.checked_sub_signed(retention));
    // A retention that overflows the calendar keeps all runs.
    let Some(cutoff) = cutoff else { return Ok(()) };
    let catalog = worker.runs.catalog();
    let mut conn = catalog.get_connection().await?;
    let mut expired_runs = queries::list_runs_finished_before(&mut conn, cutoff, PURGE_BATCH_SIZE).await?;
    // A retry reads from the earlier runs what has been committed.
    if !expired_runs.is_empty()
        && let Some(oldest_retried_id) = retries::find_oldest_retried_run_id(&mut conn).await?
    {
        expired_runs.retain(|run| run.id < oldest_retried_id);
    }
    drop(conn);
    for run in expired_runs {
        if let Some(job) = worker.jobs.get(&run.kind)
            && let Err(error) = job.purge_run_data(&run).await
        {
            tracing::warn!(%error, run_id = run.id, "cannot purge the run yet");
            continue;
        }
        let mut tx = catalog.begin().await?;
        queries::delete_run(&mut tx, run.id).await?;
        tx.commit().await?;
    }
    Ok(())
}
