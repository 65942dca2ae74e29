//! Transform steps as users declare them. `crate::transform` compiles and runs them.

use async_graphql::{Enum, InputObject, SimpleObject};
use serde::{Deserialize, Serialize};

/// The operation of a transform step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TransformStepMethod {
    /// Runs a script that changes `record`.
    Javascript,
    /// Copies each `recordPath` to its `fieldName`. A path that does not exist yields null.
    JsonToTableFields,
    /// Copies each `fieldName` to its `recordPath`, and creates missing objects and arrays along the path.
    TableFieldsToJson,
    /// Copies each `recordPath` to a record of `targetTableName`, which also gets `source_table` and `source_id`.
    JsonToDifferentTableFields,
}

/// One step of the transformation of each record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "TransformStepInput")]
#[serde(deny_unknown_fields)]
pub struct TransformStep {
    /// The operation of the step.
    pub transform_step_method: TransformStepMethod,
    /// An optional label for display.
    pub name: Option<String>,
    /// For JAVASCRIPT: the code, which changes `record`. Null if `codeName` is set.
    pub code: Option<String>,
    /// For JAVASCRIPT: the name of a code package, whose latest version runs. Null if `code` is set.
    pub code_name: Option<String>,
    /// The values to copy, from 1 to 1,000. Null for JAVASCRIPT.
    pub map_of_properties_to_fields: Option<Vec<PropertyMapping>>,
    /// For JSON_TO_DIFFERENT_TABLE_FIELDS: the integration table to write. Null for other methods.
    pub target_table_name: Option<String>,
}

impl TransformStep {
    pub(crate) fn get_mappings(&self) -> &[PropertyMapping] {
        self.map_of_properties_to_fields.as_deref().unwrap_or_default()
    }
}

/// Maps a path in a record's JSON to a field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "PropertyMappingInput")]
#[serde(deny_unknown_fields)]
pub struct PropertyMapping {
    /// A field name followed by a JSON path, such as `source_payload.a.b[0]` or `source_payload.items[last]["a.b"]`.
    pub record_path: String,
    /// The field that the value is copied to or from.
    pub field_name: String,
    /// The encoding of the value in the JSON: a strftime pattern, `hex` or `base64`. Null means none.
    pub format: Option<String>,
}

/// Returns the name of the table that each of `steps` writes, if it writes another table.
pub(crate) fn list_target_names(steps: &[TransformStep]) -> Vec<&str> {
    steps.iter().filter_map(|step| step.target_table_name.as_deref()).collect()
}
