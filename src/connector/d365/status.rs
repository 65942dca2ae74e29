//! Polls the status of an enqueued file.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep};

use super::session::Session;
use crate::error::{Error, Result};

const INITIAL_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(15);
const MAX_ERROR_CHARS: usize = 4_000;
/// Any other status is final. Microsoft's documentation and the service name the error statuses differently.
const PENDING_STATUSES: [&str; 5] = ["enqueued", "dequeued", "acked", "preprocessing", "processing"];
/// How long a status request that D365 rejects is repeated, in case the message is not visible yet.
const REJECTED_POLL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum ImportOutcome {
    Imported,
    /// Nothing was imported, so the file may be sent again. The message includes D365's, which may quote row values.
    Failed(String),
    /// The import is still running, D365 cannot be reached, or some lines may have been imported. In the last case the
    /// error is `BadRows`, with D365's message as the detail.
    Unknown(Error),
}

pub(super) async fn wait_for_import(session: &Session, message_id: &str, timeout: Duration) -> ImportOutcome {
    let started_at = Instant::now();
    let mut interval = INITIAL_POLL_INTERVAL;
    loop {
        let error = match call_action(session, "GetMessageStatus", json!({ "messageId": message_id })).await {
            Ok(status) if status == "Processed" => return ImportOutcome::Imported,
            Ok(status) if PENDING_STATUSES.contains(&status.to_lowercase().as_str()) => {
                Error::unavailable(format!("D365 has not finished the import: its status is \"{status}\"."))
            }
            Ok(status) => return classify_failed_import(session, message_id, &status).await,
            Err(error) => error,
        };
        let timeout = if error.is_retryable() { timeout } else { timeout.min(REJECTED_POLL_TIMEOUT) };
        let Some(remaining) = timeout.checked_sub(started_at.elapsed()) else { return ImportOutcome::Unknown(error) };
        sleep(interval.min(remaining)).await;
        interval = MAX_POLL_INTERVAL.min(interval * 2);
    }
}

/// An import that ends with errors may have imported its other lines, unless its execution failed as a whole. If the
/// execution cannot be queried, the outcome is therefore unknown.
async fn classify_failed_import(session: &Session, message_id: &str, status: &str) -> ImportOutcome {
    let mut errors = String::new();
    let mut execution_status = String::new();
    if let Ok(id) = call_action(session, "GetExecutionIdByMessageId", json!({ "_messageId": message_id })).await {
        let arguments = json!({ "executionId": id });
        errors = call_action(session, "GetExecutionErrors", arguments.clone()).await.unwrap_or_default();
        execution_status = call_action(session, "GetExecutionSummaryStatus", arguments).await.unwrap_or_default();
    }
    let errors: String = errors.chars().take(MAX_ERROR_CHARS).collect();
    if status.eq_ignore_ascii_case("PreProcessingError") || execution_status == "Failed" {
        return ImportOutcome::Failed(format!("D365 reports {status}. {errors}").trim_end().into());
    }
    let message = format!("D365 reports {status}, so some lines of the file may have been imported.");
    ImportOutcome::Unknown(Error::BadRows { message, detail: Some(errors), violation: None })
}

/// Calls an OData action of data management, and returns its value as text.
async fn call_action(session: &Session, name: &str, arguments: Json) -> Result<String> {
    let path = format!("/data/DataManagementDefinitionGroups/Microsoft.Dynamics.DataEntities.{name}");
    let request = session.build_request(&path, "application/json", arguments.to_string().into())?;
    let body = session.send(&request).await?;
    match serde_json::from_slice::<Json>(&body).unwrap_or_default().get("value") {
        Some(Json::String(text)) => Ok(text.clone()),
        Some(other) => Ok(other.to_string()),
        None => Err(Error::failed(format!("D365's response to {name} is not a JSON object with a value."))),
    }
}
