//! The log of one run: a bounded list of what it did and waited for. It is stored apart from the run's row, so that
//! lists of runs do not load it.

use std::time::Duration;

use async_graphql::SimpleObject;
use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use crate::catalog::schema::run_logs;
use crate::catalog::{Conn, JsonColumn, Tx, query};
use crate::data::DateTime;
use crate::error::Result;
use crate::limits::{MAX_RUN_LOG_ENTRIES, MAX_RUN_LOG_MESSAGE_BYTES};

/// A full log keeps this many of its first entries, and otherwise its latest ones.
const FIRST_ENTRY_COUNT: usize = 50;

/// One event in a run.
#[derive(Clone, Debug, Serialize, Deserialize, SimpleObject)]
pub struct RunLogEntry {
    /// The time of the event.
    pub at: DateTime,
    /// What the run did or waited for. It contains no row value and no secret.
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct RunLog {
    entries: Vec<RunLogEntry>,
    /// The number of entries that were removed after the first `FIRST_ENTRY_COUNT`.
    omitted_count: u64,
}

impl RunLog {
    pub fn push(&mut self, mut message: String) {
        if message.len() > MAX_RUN_LOG_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_RUN_LOG_MESSAGE_BYTES - '…'.len_utf8()));
            message.push('…');
        }
        // The entry that reports the omission counts towards the limit.
        if self.entries.len() + 1 >= MAX_RUN_LOG_ENTRIES {
            self.entries.remove(FIRST_ENTRY_COUNT);
            self.omitted_count += 1;
        }
        self.entries.push(RunLogEntry { at: DateTime::now(), message });
    }

    /// Increases with each `push`.
    pub fn get_total_count(&self) -> u64 {
        self.entries.len() as u64 + self.omitted_count
    }

    pub fn into_entries(mut self) -> Vec<RunLogEntry> {
        if self.omitted_count > 0
            && let Some(next) = self.entries.get(FIRST_ENTRY_COUNT)
        {
            let message = format!("Entries omitted from the log: {}.", self.omitted_count);
            let entry = RunLogEntry { at: next.at, message };
            self.entries.insert(FIRST_ENTRY_COUNT, entry);
        }
        self.entries
    }
}

/// Formats `duration` for a message, such as "1m 30s".
pub(super) fn format_duration(duration: Duration) -> String {
    humantime::format_duration(Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000)).to_string()
}

/// Omits the runs that have no log.
pub(super) async fn load_logs(conn: &mut Conn, run_ids: &[i64]) -> Result<Vec<(i64, RunLog)>> {
    let rows =
        query!(conn, run_logs::table.filter(run_logs::run_id.eq_any(run_ids)) => load::<(i64, JsonColumn<RunLog>)>)?;
    Ok(rows.into_iter().map(|(run_id, log)| (run_id, log.0)).collect())
}

pub(super) async fn load_log(conn: &mut Conn, run_id: i64) -> Result<RunLog> {
    Ok(load_logs(conn, &[run_id]).await?.pop().map(|(_, log)| log).unwrap_or_default())
}

/// `tx` must have locked the run's row.
pub(super) async fn save_log(tx: &mut Tx, run_id: i64, log: &RunLog) -> Result<()> {
    let json = serde_json::to_string(log)?;
    let set_content = run_logs::content.eq(json.as_str());
    let insert = diesel::insert_into(run_logs::table).values((run_logs::run_id.eq(run_id), set_content));
    query!(tx, insert.on_conflict(run_logs::run_id).do_update().set(set_content) => execute)?;
    Ok(())
}

/// Only for a finished run, since a worker overwrites the stored log with its own. `tx` must have locked the run's row.
pub(super) async fn append_to_log(tx: &mut Tx, run_id: i64, message: String) -> Result<()> {
    let mut log = load_log(tx, run_id).await?;
    log.push(message);
    save_log(tx, run_id, &log).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_keeps_its_first_and_last_entries() {
        let mut log = RunLog::default();
        for number in 0..1_000 {
            log.push(number.to_string());
        }
        log.push("é".repeat(MAX_RUN_LOG_MESSAGE_BYTES));
        assert_eq!(log.get_total_count(), 1_001);
        let messages: Vec<_> = log.into_entries().into_iter().map(|entry| entry.message).collect();
        assert_eq!(messages.len(), MAX_RUN_LOG_ENTRIES);
        assert_eq!(messages[49..52], ["49", "Entries omitted from the log: 802.", "852"]);
        let last_message = messages.last().unwrap();
        assert!(last_message.len() <= MAX_RUN_LOG_MESSAGE_BYTES && last_message.ends_with("é…"));
    }
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn log() {
        crate::catalog::assert_stored_json::<super::RunLog>(
            r#"{"entries":[{"at":"2027-01-01T00:00:00Z","message":"m"}],"omitted_count":2}"#,
        );
    }
}
