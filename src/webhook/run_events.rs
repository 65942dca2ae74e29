//! Turns the ends of runs and skipped ticks into events.

use async_trait::async_trait;
use diesel::prelude::*;
use serde_json::{Value, json};

use super::event::{Event, EventType, format_slack_name};
use super::outbox::{Alert, Outbox};
use crate::catalog::schema::runs;
use crate::catalog::{JsonColumn, Tx, query};
use crate::data::{DateTime, IdKind};
use crate::error::Result;
use crate::limits::MAX_EVENT_SCHEMA_CHANGES;
use crate::run::{Run, RunEvent, RunKind, RunObserver, RunStatus};

const OUTAGE_CODE: &str = "UNAVAILABLE";

pub struct RunEventRecorder;

#[async_trait]
impl RunObserver for RunEventRecorder {
    async fn record_event(&self, tx: &mut Tx, event: RunEvent<'_>) -> Result<()> {
        match event {
            RunEvent::Finished(run) | RunEvent::RetryCancelled(run) => record_run_end(tx, run).await,
            RunEvent::TickSkipped { kind, subject, subject_key, tick, active_run_id } => {
                let Some(mut outbox) = Outbox::open(tx).await? else { return Ok(()) };
                let alert = Alert {
                    subject_key: format_subject_key(kind, subject_key),
                    condition: active_run_id.to_string(),
                    suppresses_repeats: true,
                };
                outbox.raise_alert(&build_skipped_tick_event(kind, subject, tick, active_run_id), &alert).await
            }
        }
    }
}

async fn record_run_end(tx: &mut Tx, run: &Run) -> Result<()> {
    if run.dry_run || *run.kind == RunKind::TransformTest || run.retry_at.is_some() {
        return Ok(());
    }
    let Some(mut outbox) = Outbox::open(tx).await? else { return Ok(()) };
    match *run.status {
        RunStatus::Succeeded => record_success(&mut outbox, run).await,
        RunStatus::Failed => record_failure(&mut outbox, run).await,
        RunStatus::Queued | RunStatus::Running | RunStatus::Stopped => Ok(()),
    }
}

async fn record_success(outbox: &mut Outbox<'_>, run: &Run) -> Result<()> {
    let counts = run.progress.counts;
    let summary = format!("{} inserted, {} updated, {} deleted", counts.inserted.0, counts.updated.0, counts.deleted.0);
    outbox.add_event(&build_run_event(EventType::RunSucceeded, run, &format!("succeeded: {summary}."))).await?;
    let recovery = build_run_event(EventType::RunRecovered, run, &format!("succeeded after a failure: {summary}."));
    outbox.clear_alerts(&format_subject_key(*run.kind, &run.subject_key), &recovery).await?;

    // The runs of a group's members have reported their own.
    if counts.rejected.0 > 0 && *run.kind != RunKind::TransferGroup {
        let predicate = format!("rejected {} of {} rows.", counts.rejected.0, counts.read.0);
        outbox.add_event(&build_run_event(EventType::RowsRejected, run, &predicate)).await?;
    }
    match build_schema_event(run) {
        Some(event) => outbox.add_event(&event).await,
        None => Ok(()),
    }
}

async fn record_failure(outbox: &mut Outbox<'_>, run: &Run) -> Result<()> {
    let subject_key = format_subject_key(*run.kind, &run.subject_key);
    // Every run finds the same changes again, until one succeeds.
    if let Some(event) = build_schema_event(run) {
        let condition = serde_json::to_string(&run.progress.schema_changes)?;
        outbox
            .raise_alert(&event, &Alert { subject_key: subject_key.clone(), condition, suppresses_repeats: true })
            .await?;
    }
    // A member's failure fails its group's run, which alone knows whether a retry follows.
    if run.parent_id.is_some() {
        return Ok(());
    }
    let failed_member = find_failed_member(outbox.get_transaction(), run).await?;
    let error_code = run.error_code.as_deref().unwrap_or_default();
    let description = describe_error_code(error_code);
    let location = failed_member.as_deref().map(|code| format!(" in the transfer {}", format_slack_name(code)));
    let predicate = format!("failed{}. {description}", location.unwrap_or_default());
    let mut event = build_run_event(EventType::RunFailed, run, &predicate);
    event.data["error"] = json!({ "code": run.error_code, "description": description });
    let mut condition = normalize_failure(error_code, run.error.as_deref().unwrap_or_default());
    if let Some(code) = failed_member {
        event.data["failedTransfer"] = json!(code);
        if error_code != OUTAGE_CODE {
            condition.push_str(&code);
        }
        event.subject_names.push(code);
    }
    outbox.raise_alert(&event, &Alert { subject_key, condition, suppresses_repeats: run.tick.is_some() }).await
}

/// Returns the code of the transfer that failed the run of a group.
async fn find_failed_member(tx: &mut Tx, run: &Run) -> Result<Option<String>> {
    if *run.kind != RunKind::TransferGroup {
        return Ok(None);
    }
    let failed_members =
        runs::table.filter(runs::parent_id.eq(run.id)).filter(runs::status.eq(JsonColumn(RunStatus::Failed)));
    Ok(query!(tx, failed_members.order(runs::id).select(runs::subject) => load::<String>)?.pop())
}

/// Events never contain `Run::error`: it may quote a database, a script or a file, and any of those a row value.
fn describe_error_code(error_code: &str) -> &'static str {
    match error_code {
        OUTAGE_CODE => "A data store or the server was unavailable.",
        "LIMIT_EXCEEDED" => "A limit was exceeded.",
        "INTERNAL" => "The server had an internal error.",
        _ => "The run's error has the cause.",
    }
}

/// Returns a text that is equal for two failures with the same cause. One outage shows as a lost connection and then
/// as a refused one, and other messages differ in their ids, counts and times.
fn normalize_failure(error_code: &str, message: &str) -> String {
    let mut normalized = error_code.to_owned();
    if error_code != OUTAGE_CODE {
        normalized.extend(message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())));
    }
    normalized
}

/// `predicate` completes the sentence "Run 1 of the transfer A".
fn build_run_event(event_type: EventType, run: &Run, predicate: &str) -> Event {
    let data = json!({
        "runId": format_run_id(run.id),
        "parentRunId": run.parent_id.map(format_run_id),
        "kind": *run.kind,
        "subject": run.subject,
        "status": *run.status,
        "startedBy": run.started_by,
        "startedAt": run.get_start_time(),
        "finishedAt": run.finished_at.map(DateTime::from),
        "retryCount": run.retry_count,
        "counts": run.progress.counts,
    });
    let slack_text = format!("Run {} of {} {predicate}", run.id, describe_subject(*run.kind, &run.subject));
    Event { event_type, subject_names: vec![run.subject.clone()], data, slack_text }
}

fn build_schema_event(run: &Run) -> Option<Event> {
    let changes = &run.progress.schema_changes;
    let first = changes.first().filter(|_| *run.kind != RunKind::TransferGroup)?;
    let location = match &first.column {
        Some(column) => format!("{}.{column}", first.table),
        None => first.table.clone(),
    };
    let others = if changes.len() > 1 { format!(", and {} more", changes.len() - 1) } else { String::new() };
    let predicate = format!("found a schema change in {}{others}.", format_slack_name(&location));
    let mut event = build_run_event(EventType::SchemaChanged, run, &predicate);
    event.data["schemaChangeCount"] = json!(changes.len());
    event.data["schemaChanges"] = json!(changes[..changes.len().min(MAX_EVENT_SCHEMA_CHANGES)]);
    Some(event)
}

fn build_skipped_tick_event(kind: RunKind, subject: &str, tick: DateTime, active_run_id: i64) -> Event {
    Event {
        event_type: EventType::TickSkipped,
        subject_names: vec![subject.into()],
        data: json!({ "kind": kind, "subject": subject, "tick": tick, "activeRunId": format_run_id(active_run_id) }),
        slack_text: format!(
            "The schedule of {} skipped a tick, because run {active_run_id} has not ended.",
            describe_subject(kind, subject)
        ),
    }
}

fn describe_subject(kind: RunKind, subject: &str) -> String {
    let noun = match kind {
        RunKind::Transfer => "transfer",
        RunKind::TransferGroup => "group",
        RunKind::Extract => "extract",
        RunKind::TransformTest | RunKind::TransformRerun => "integration table",
    };
    format!("the {noun} {}", format_slack_name(subject))
}

fn format_run_id(run_id: i64) -> Value {
    IdKind::Run.format_id(run_id).0.into()
}

/// The catalog stores it, so it uses the serialized name of `kind`.
fn format_subject_key(kind: RunKind, subject_key: &str) -> String {
    json!([kind, subject_key]).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_equal_unless_their_causes_differ() {
        let normalize = |message| normalize_failure("BAD_USER_INPUT", message);
        assert_eq!(
            normalize("Run 7 of A failed. 3 rows are invalid."),
            normalize("Run 9 of A failed. 12 rows are invalid.")
        );
        assert_ne!(normalize("There is no table \"a\"."), normalize("There is no table \"b\"."));
        assert_eq!(normalize_failure(OUTAGE_CODE, "Connection lost."), normalize_failure(OUTAGE_CODE, "Refused."));
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;

    #[test]
    fn subject_key() {
        assert_eq!(format_subject_key(RunKind::TransferGroup, "a"), r#"["TRANSFER_GROUP","a"]"#);
    }
}
