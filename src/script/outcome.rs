//! The result of a script for each input row. A worker sends it as a row of three cells: failure, log and result.

use async_graphql::{Enum, SimpleObject};
use serde::{Deserialize, Serialize};

use crate::data::{Batch, BatchBuilder, Cell, Row};

/// Why a script returned no result for a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScriptFailure {
    /// The index of the expression that failed, in a script of several.
    pub expression_index: usize,
    /// May quote the row's values.
    pub message: String,
    pub timed_out: bool,
}

impl ScriptFailure {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }
}

/// The cause of a log entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LogEntryKind {
    /// The step failed.
    Error,
    /// A script tried to write a field that was not null. Logged only with `logTransformOverwrites`.
    Overwrite,
    /// A script called `console.log`.
    Message,
}

/// An entry that a transform step added to the log of a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject)]
pub struct LogEntry {
    /// The cause of the entry.
    pub kind: LogEntryKind,
    /// The number of the step that wrote the entry. The first step is 1.
    pub step: i32,
    /// The error message, the old and new value, or the arguments of `console.log`.
    pub message: String,
    /// The name of the overwritten field. Null for the other kinds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

/// The result of a script for one input row.
pub struct Outcome<'a> {
    pub result: Result<Row<'a>, ScriptFailure>,
    /// The `LogEntry` values of a step, as a non-empty JSON array.
    pub log: Option<&'a [u8]>,
}

impl<'a> Outcome<'a> {
    pub(super) fn from_failure(failure: ScriptFailure) -> Self {
        Self { result: Err(failure), log: None }
    }

    pub(super) fn encode(&self, output: &mut BatchBuilder) {
        let failure = self.result.as_ref().err().and_then(|failure| serde_json::to_vec(failure).ok());
        let result = self.result.as_ref().ok().map(|row| row.bytes());
        for bytes in [failure.as_deref(), self.log, result] {
            output.push_cell(bytes.map_or(Cell::Null, Cell::Bytes));
        }
        output.end_row();
    }

    pub(super) fn decode(row: Row<'a>) -> Self {
        let mut cells = row.cells().map(|cell| if let Cell::Bytes(bytes) = cell { Some(bytes) } else { None });
        let [failure, log, result] = std::array::from_fn(|_| cells.next().flatten());
        Self { result: result.map(Row::new).ok_or_else(|| decode_failure(failure.unwrap_or_default())), log }
    }
}

fn decode_failure(json: &[u8]) -> ScriptFailure {
    serde_json::from_slice(json)
        .unwrap_or_else(|error| ScriptFailure::new(format!("The reply of the script worker is malformed: {error}.")))
}

/// One outcome for each input row, in the order of the rows.
#[derive(Debug, Default)]
pub struct Outcomes {
    pub(super) batches: Vec<Batch>,
}

impl Outcomes {
    pub fn iter(&self) -> impl Iterator<Item = Outcome<'_>> {
        self.batches.iter().flat_map(Batch::rows).map(Outcome::decode)
    }

    pub fn len(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Returns the array items in the result of a scatter expression, as cells of `DataType::Any`.
pub fn get_scatter_items(result: Row<'_>) -> impl Iterator<Item = Cell<'_>> {
    split_nested_rows(result.cell(0)).map(|item| item.cell(0))
}

/// Returns the rows whose concatenated bytes `cell` holds.
pub(super) fn split_nested_rows(cell: Cell<'_>) -> impl Iterator<Item = Row<'_>> {
    let mut rest = if let Cell::Bytes(bytes) = cell { bytes } else { &[] };
    std::iter::from_fn(move || Row::parse_next(&mut rest))
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn log_entries_keep_their_json() {
        crate::catalog::assert_stored_json::<Vec<super::LogEntry>>(concat!(
            r#"[{"kind":"ERROR","step":1,"message":"m"},{"kind":"OVERWRITE","step":2,"message":"m","field":"f"},"#,
            r#"{"kind":"MESSAGE","step":3,"message":"m"}]"#,
        ));
    }
}
