//! Waits for a run while showing its progress, and reports its result.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::client::{Client, as_items, as_text};
use super::output::escape_for_terminal;
use crate::error::{Error, Result};
use crate::limits::CLI_RECONNECT_TIMEOUT;

const REJECTED_ROWS_EXIT_CODE: u8 = 3;
const RECONNECT_DELAY: Duration = Duration::from_millis(500);
/// The fields of `RunCounts`, in display order.
const COUNT_FIELDS: &str = "read inserted updated unchanged deleted rejected";
const STOP_MUTATION: &str = "mutation($id: ID!) { stopRun(id: $id) { id } }";

/// Returns the final state of the run. Stops the run when `stop_signal` completes.
pub(super) async fn wait_for_run(
    client: &Client,
    run_id: &Value,
    stop_signal: impl Future<Output = ()>,
) -> Result<Value> {
    tokio::select! {
        run = follow_run(client, run_id) => run,
        () = stop_signal => {
            // This fails if the run has just ended. Its final state is reported either way.
            let _ = client.execute(STOP_MUTATION, json!({ "id": run_id })).await;
            follow_run(client, run_id).await
        }
    }
}

/// Returns the final state of the run, and reconnects if the connection is lost. On a terminal, shows a progress bar.
async fn follow_run(client: &Client, run_id: &Value) -> Result<Value> {
    let subscription = format!(
        "subscription($id: ID!) {{ runProgress(id: $id) {{
            id subject status dryRun phase percentComplete error warnings finishedAt counts {{ {COUNT_FIELDS} }}
        }} }}"
    );
    let progress_bar = create_progress_bar()?;
    let mut latest_state = Value::Null;
    let mut disconnected_at = None;
    loop {
        let on_state = |run: Value| {
            progress_bar.set_position((run["percentComplete"].as_f64().unwrap_or(0.0) * 10.0) as u64);
            let phase = run["phase"].as_str().unwrap_or(as_text(&run["status"])).to_lowercase();
            progress_bar.set_message(format!("{phase}: {}", format_counts(&run["counts"])));
            latest_state = run;
            disconnected_at = None;
        };
        let result = client.subscribe(&subscription, json!({ "id": run_id }), on_state).await;
        if !latest_state["finishedAt"].is_null() {
            return Ok(latest_state);
        }
        if let Err(error) = result
            && !error.is_retryable()
        {
            return Err(error);
        }
        if disconnected_at.get_or_insert_with(Instant::now).elapsed() > CLI_RECONNECT_TIMEOUT {
            return Err(Error::unavailable(format!(
                "The server has been unreachable for {} s. The run {run_id} may still be in progress.",
                CLI_RECONNECT_TIMEOUT.as_secs()
            )));
        }
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

/// The bar's position is in tenths of a percent.
fn create_progress_bar() -> Result<ProgressBar> {
    let template = "{spinner} {bar:30} {percent:>3}% {elapsed} {wide_msg}";
    let style = ProgressStyle::with_template(template).map_err(Error::internal)?;
    let progress_bar = ProgressBar::new(1000).with_style(style).with_finish(ProgressFinish::AndClear);
    progress_bar.enable_steady_tick(Duration::from_millis(100));
    Ok(progress_bar)
}

pub(super) struct FinishedRun {
    /// The result of `wait_for_run`.
    pub state: Value,
    /// Null if the query for them failed.
    pub details: Value,
}

impl FinishedRun {
    /// With `lists_changes`, the report of a dry run has a line for each row that would change.
    pub async fn load(client: &Client, state: Value, lists_changes: bool) -> Self {
        let query = format!(
            "query($id: ID!, $listsChanges: Boolean!) {{ run(id: $id) {{
                changes @include(if: $listsChanges) {{ transferCode table kind key changes {{ field before after }} }}
                dataErrors(first: 20) {{ nodes {{ transferCode message row }} }}
                schemaChanges {{ kind table column before after applied }}
                countsByTransfer {{ table counts {{ {COUNT_FIELDS} }} }}
                files {{ name url recordCount }}
            }} }}"
        );
        let variables = json!({ "id": state["id"], "listsChanges": lists_changes });
        let details = client.execute(&query, variables).await.unwrap_or_else(|error| {
            eprintln!("warning: cannot load the run's details: {error}");
            Value::Null
        });
        Self { state, details }
    }

    /// Fails with the run's error unless it succeeded.
    pub fn get_exit_code(&self) -> Result<ExitCode> {
        if self.state["status"] != "SUCCEEDED" {
            return Err(self.state["error"].as_str().map_or(Error::Stopped, Error::failed));
        }
        Ok(if self.state["counts"]["rejected"] == 0 { ExitCode::SUCCESS } else { REJECTED_ROWS_EXIT_CODE.into() })
    }

    /// The last line starts with `label`. Row values and table names are escaped, so that their control characters do
    /// not reach the terminal.
    pub fn format_report(&self, label: &str) -> String {
        let Self { state, details } = self;
        let mut lines = Vec::new();
        for change in as_items(&details["changes"]) {
            let kind = as_text(&change["kind"]).to_lowercase();
            let subject = escape_for_terminal(change["table"].as_str().unwrap_or(as_text(&change["transferCode"])));
            lines.push(format!("{kind} {subject} {}", change["key"]));
            if change["kind"] == "UPDATE" {
                for field in as_items(&change["changes"]) {
                    lines.push(format!("    {}: {} -> {}", field["field"], field["before"], field["after"]));
                }
            }
        }
        for error in as_items(&details["dataErrors"]["nodes"]) {
            let message = escape_for_terminal(as_text(&error["message"]));
            lines.push(format!("rejected {} {}: {message}", as_text(&error["transferCode"]), error["row"]));
        }
        lines.extend(as_items(&details["schemaChanges"]).iter().map(format_schema_change));
        // The counts of a run that did not succeed describe writes that were rolled back.
        if state["status"] == "SUCCEEDED" {
            for entry in as_items(&details["countsByTransfer"]) {
                if let Some(table) = entry["table"].as_str() {
                    lines.push(format!("{}: {}", escape_for_terminal(table), format_counts(&entry["counts"])));
                }
            }
        }
        for file in as_items(&details["files"]) {
            let unit = if file["recordCount"] == 1 { "record" } else { "records" };
            lines.push(format!("{} ({} {unit})", as_text(&file["name"]), file["recordCount"]));
        }
        for warning in as_items(&state["warnings"]) {
            lines.push(format!("warning: {}", escape_for_terminal(as_text(warning))));
        }
        let status = as_text(&state["status"]).to_lowercase();
        lines.push(format!("{label} {status}: {}.\n", format_counts(&state["counts"])));
        lines.join("\n")
    }
}

/// Omits zero counts, except `read`.
fn format_counts(counts: &Value) -> String {
    let names = COUNT_FIELDS.split(' ').filter(|name| *name == "read" || counts[*name] != 0);
    names.map(|name| format!("{} {name}", counts[name])).collect::<Vec<_>>().join(", ")
}

/// Returns a line such as `column changed: items.price, numeric(8,2) -> numeric(12,4)`.
fn format_schema_change(change: &Value) -> String {
    let kind = as_text(&change["kind"]).to_lowercase().replace('_', " ");
    let mut line = format!("{kind}: {}", escape_for_terminal(as_text(&change["table"])));
    if let Some(column) = change["column"].as_str() {
        line += &format!(".{}", escape_for_terminal(column));
    }
    if let (Some(before), Some(after)) = (change["before"].as_str(), change["after"].as_str()) {
        line += &format!(", {} -> {}", escape_for_terminal(before), escape_for_terminal(after));
    }
    if change["applied"] == false {
        line += " (not applied)";
    }
    line
}
