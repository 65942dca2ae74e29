//! Stores and reports the final state of a run.

use std::time::Duration;

use super::context::RunContext;
use super::log::{self, format_duration};
use super::model::{Progress, Run, RunStatus};
use super::observer::RunEvent;
use super::policy::RunPolicy;
use super::{queries, retries};
use crate::data::DateTime;
use crate::error::{Error, Result};

/// How a run has ended.
pub(super) struct Outcome {
    pub status: RunStatus,
    /// None unless the run has failed.
    pub error: Option<Error>,
    /// The message of `error` for clients.
    pub error_message: Option<String>,
    pub progress: Progress,
}

impl Outcome {
    pub fn new(result: Result<()>, mut progress: Progress) -> Self {
        let (status, error) = match result {
            Ok(()) => (RunStatus::Succeeded, None),
            Err(Error::Stopped) => (RunStatus::Stopped, None),
            Err(error) => (RunStatus::Failed, Some(error)),
        };
        if status == RunStatus::Succeeded {
            progress.percent = Some(100.0);
        }
        Self { status, error_message: error.as_ref().map(Error::to_client_message), error, progress }
    }

    fn describe(&self) -> String {
        match (self.status, &self.error_message) {
            (_, Some(message)) => format!("Failed. {message}"),
            (RunStatus::Stopped, None) => "Stopped.".into(),
            (_, None) => {
                let counts = self.progress.counts;
                format!(
                    "Succeeded: {} read, {} inserted, {} updated, {} unchanged, {} deleted, {} rejected.",
                    counts.read.0,
                    counts.inserted.0,
                    counts.updated.0,
                    counts.unchanged.0,
                    counts.deleted.0,
                    counts.rejected.0
                )
            }
        }
    }
}

/// Stores `outcome` with its log, its events and the retry that `policy` allows, in one transaction. Returns
/// `Error::Stopped` if the run was taken over or has already ended.
pub(super) async fn save_outcome(cx: &RunContext, outcome: &Outcome, policy: &RunPolicy) -> Result<()> {
    let mut tx = cx.runs.catalog().begin().await?;
    let mut run = queries::finish_run(&mut tx, &cx.run, outcome).await?.ok_or(Error::Stopped)?;
    // A copy, since this transaction may be repeated.
    let mut run_log = cx.shared.log.lock().clone();
    run_log.push(outcome.describe());
    if let Some(delay) = policy.get_retry_delay(&run).filter(|_| !run.stop_requested) {
        run =
            retries::schedule_retry(&mut tx, run.id, DateTime::now().to_naive() + delay, &policy.selection_key).await?;
        run_log.push(format!("A retry is due in {}.", format_duration(delay)));
    }
    log::save_log(&mut tx, run.id, &run_log).await?;
    cx.runs.record_event(&mut tx, RunEvent::Finished(&run)).await?;
    let run = cx.runs.events.publish_state(&mut tx, run).await?;
    tx.commit().await?;
    report_outcome(&run);
    Ok(())
}

/// Writes the server's log and the metrics.
pub(super) fn report_outcome(run: &Run) {
    let started_at = run.get_start_time().to_naive();
    let duration: Duration = (run.finished_at.unwrap_or(started_at) - started_at).to_std().unwrap_or_default();
    let seconds = duration.as_secs_f64();
    let kind = run.kind.get_api_name();
    let status = run.status.get_api_name();
    match &run.error {
        Some(cause) => tracing::error!(
            run_id = run.id,
            kind,
            subject = run.subject,
            cause,
            code = run.error_code,
            dry_run = run.dry_run,
            will_retry = run.retry_at.is_some(),
            seconds,
            "run failed"
        ),
        None => tracing::info!(kind, subject = run.subject, status = ?*run.status, seconds, "run ended"),
    }
    metrics::counter!("ferryline_runs_total", "kind" => kind.clone(), "status" => status).increment(1);
    metrics::counter!("ferryline_rows_read_total", "kind" => kind.clone()).increment(run.progress.counts.read.0 as u64);
    metrics::histogram!("ferryline_run_seconds", "kind" => kind).record(duration);
}
