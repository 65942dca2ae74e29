//! The metadata of one table's records.

use serde::{Deserialize, Serialize};

use crate::data::{DateTime, Value, temporal};
use crate::run::RunCounts;

/// State that commits together with a table's records, so it is a row in their database. The lock on that row is the
/// table's write lock, which makes ids rise in commit order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TableMetadata {
    /// The highest id so far. No id is reused, even after its record is deleted.
    pub last_id: i64,
    #[serde(rename = "records")]
    pub record_count: i64,
    /// The names of the undeclared fields that have been written.
    #[serde(rename = "undeclared")]
    pub undeclared_names: Vec<String>,
    #[serde(rename = "rerun")]
    pub rerun_progress: Option<RerunProgress>,
    /// No record's `create_ts` or `update_ts` is later.
    pub last_timestamp_micros: Option<i64>,
    /// How many of the declared fields have received the undeclared values that records held under their names.
    #[serde(rename = "moved_field_count")]
    pub backfilled_field_count: usize,
    /// False while the `INSERTED` cell of every record is null.
    pub has_inserted_states: bool,
}

impl TableMetadata {
    /// Returns the timestamp for the next write. It is taken under the write lock and exceeds all earlier ones, whatever
    /// the clocks of the nodes say, so timestamps rise in commit order and a cursor never passes an uncommitted change.
    pub fn advance_timestamp(&mut self) -> Value<'static> {
        let now = temporal::micros_from_instant(DateTime::now().0);
        let next = self.last_timestamp_micros.map_or(now, |last| now.max(last + 1));
        self.last_timestamp_micros = Some(next);
        Value::Instant(next)
    }
}

/// The committed progress of the table's latest rerun.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RerunProgress {
    pub run_id: i64,
    #[serde(rename = "after_id")]
    pub last_processed_id: i64,
    pub is_done: bool,
    pub counts: RunCounts,
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn table_metadata_keeps_its_json() {
        crate::catalog::assert_stored_json::<super::TableMetadata>(concat!(
            r#"{"last_id":9,"records":8,"undeclared":["u"],"rerun":{"run_id":1,"after_id":2,"is_done":true,"counts":"#,
            r#"{"read":1,"inserted":2,"updated":3,"unchanged":4,"deleted":5,"rejected":6}},"#,
            r#""last_timestamp_micros":7,"moved_field_count":3,"has_inserted_states":true}"#,
        ));
    }
}
