//! The programs that a worker runs. A program is sent as JSON with each request.

use serde::{Deserialize, Serialize};

use crate::data::{Column, DataType};

/// The name and type of each cell of a row.
pub(super) type FieldTypes = Vec<(String, DataType)>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Program {
    Step(StepProgram),
    Expressions { inputs: Vec<ScriptInput>, expressions: Vec<String> },
    Scatter { inputs: Vec<ScriptInput>, expression: String },
    CheckStep(String),
    CheckExpression(String),
}

/// A transform step that changes `record`. It skips records whose `error` is set.
///
/// Its result row has the layout of a record, with `Cell::Absent` for each unchanged cell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StepProgram {
    /// The one-based step number, for log entries.
    pub number: i32,
    pub code: String,
    /// The declared fields of the table.
    pub fields: Vec<(String, DataType)>,
    pub log_overwrites: bool,
    /// True if `update_ts` is a user's field. Otherwise it is the built-in column, which steps cannot access.
    pub has_update_ts_field: bool,
}

/// A variable that expressions can read. Each input takes one cell of the input row; a null cell is `null`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptInput {
    pub(super) name: String,
    pub(super) input_type: InputType,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum InputType {
    Value(DataType),
    Row(FieldTypes),
    Rows(FieldTypes),
}

impl ScriptInput {
    /// A single value.
    pub fn value(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), input_type: InputType::Value(data_type) }
    }

    /// An object. Its cell holds the bytes of one row of `columns`.
    pub fn row(name: impl Into<String>, columns: Vec<Column>) -> Self {
        Self { name: name.into(), input_type: InputType::Row(to_field_types(columns)) }
    }

    /// An array of objects. Its cell holds the concatenated bytes of rows of `columns`.
    pub fn rows(name: impl Into<String>, columns: Vec<Column>) -> Self {
        Self { name: name.into(), input_type: InputType::Rows(to_field_types(columns)) }
    }

    pub(super) fn get_field_names(&self) -> Vec<String> {
        match &self.input_type {
            InputType::Value(_) => Vec::new(),
            InputType::Row(fields) | InputType::Rows(fields) => fields.iter().map(|(name, _)| name.clone()).collect(),
        }
    }
}

fn to_field_types(columns: Vec<Column>) -> FieldTypes {
    columns.into_iter().map(|column| (column.name, column.data_type)).collect()
}
