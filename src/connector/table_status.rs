//! What a store reports about a table beyond its schema. Checkpoints use it to check whether they still apply.

use chrono::{Local, TimeDelta, TimeZone, Utc};
use serde::{Deserialize, Serialize};

use crate::data::temporal::{MICROS_PER_SECOND, micros_from_instant};

/// No daylight saving change sets a clock back by more than this.
pub const MAX_CLOCK_CHANGE_HOURS: i64 = 3;

/// Identifies the physical storage of a table. A dump and restore changes it, and so may a rewrite such as
/// `VACUUM FULL`, so a different version is a reason to check the rows and no proof that they were replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableVersion {
    pub id: String,
    /// Whether `id` changes with each truncation and re-creation, and not with changes to other tables.
    pub is_exact: bool,
    /// Whether the store generates the key of a deleted row again, as SQLite does without `AUTOINCREMENT`.
    pub reuses_keys: bool,
    /// The last value of the sequence that fills the requested column, if it can be read.
    pub sequence_value: Option<i64>,
    /// Whether each session reserves its own range of that sequence, so that values do not rise with time.
    pub caches_sequence: bool,
    /// A digest of the other objects that determine its rows: view definitions, row security policies and partitions.
    pub definition: Option<String>,
}

impl TableVersion {
    pub fn exact(id: String) -> Self {
        Self { id, is_exact: true, reuses_keys: false, sequence_value: None, caches_sequence: false, definition: None }
    }
}

/// The properties of a source table that limit how far a cursor may advance.
#[derive(Clone, Debug)]
pub struct SourceStatus {
    /// The source's clock in UTC, in the microseconds of `data::temporal`.
    pub clock: i64,
    /// The UTC offset of the source's default time zone in microseconds: the lower one, if daylight saving ends
    /// within `MAX_CLOCK_CHANGE_HOURS`.
    pub utc_offset: i64,
    /// Set if rows come from transactions that `Connector::list_open_transactions` cannot list. Completes the
    /// sentence "The source ...".
    pub hidden_writers: Option<String>,
}

impl SourceStatus {
    /// For a store without a clock of its own.
    pub fn from_local_clock() -> Self {
        let now = Utc::now();
        let get_offset = |hours| {
            let instant = now + TimeDelta::hours(hours);
            i64::from(Local.offset_from_utc_datetime(&instant.naive_utc()).local_minus_utc()) * MICROS_PER_SECOND
        };
        let utc_offset = get_offset(0).min(get_offset(MAX_CLOCK_CHANGE_HOURS));
        Self { clock: micros_from_instant(now), utc_offset, hidden_writers: None }
    }
}

#[cfg(test)]
mod stored_format {
    use super::TableVersion;

    #[test]
    fn table_version() {
        crate::catalog::assert_stored_json::<TableVersion>(
            r#"{"id":"16384 16390","is_exact":true,"reuses_keys":false,"sequence_value":7,"caches_sequence":true,"definition":"ab"}"#,
        );
    }
}
