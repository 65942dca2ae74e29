//! The nested objects of a definition. The JSON of some of them is an input of checkpoint fingerprints.

use async_graphql::{Enum, InputObject, SimpleObject};
use serde::{Deserialize, Serialize};

use crate::data::{Defaulted, Json};
use crate::integration_table::FieldType;

/// Computes a destination field from a source field or a JavaScript expression. `lookup` and then `linkStorage` may
/// translate the value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "FieldMappingInput")]
#[serde(deny_unknown_fields)]
pub struct FieldMapping {
    /// The name of the destination field.
    pub destination: String,
    /// The source field to copy. Null means the field named like `destination`. Ignored with `expression`.
    pub source: Option<String>,
    /// JavaScript over `row`, and `parent` in a child. The result `undefined` leaves the field unchanged. Null copies
    /// `source`.
    pub expression: Option<String>,
    /// The link storage that translates the value from a source key to its destination key. Null for none.
    pub link_storage: Option<String>,
    /// The table that translates the value. Null for none.
    pub lookup: Option<Lookup>,
    /// Write the field in inserts, but not in updates. False by default.
    #[serde(default)]
    pub on_insert_only: Defaulted<bool>,
    /// The type of the field's column, if the run creates the table. Null derives it from the value.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    #[graphql(name = "type")]
    pub field_type: Option<FieldType>,
    /// With the `type` `DECIMAL`: the total number of digits. Null for no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<i32>,
    /// With `precision`: the number of digits after the decimal point. Null means 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<i32>,
    /// Hides the value. Null writes it as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<Mask>,
    /// Free text that has no effect on a run.
    #[serde(default)]
    pub comments: Defaulted<Vec<String>>,
}

/// Translates a value by a table in the source or the destination. A row whose value is not in that table is rejected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "LookupInput")]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    /// The look-up table: `name` or `schema.name`.
    pub table: String,
    /// The field of `table` that must equal the value.
    pub key_field: String,
    /// The field of `table` that replaces the value.
    pub result_field: String,
    /// The data store that has `table`. Null means `SOURCE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub side: Option<LookupSide>,
}

/// The data store of a look-up table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LookupSide {
    /// The transfer's source.
    Source,
    /// The transfer's destination, including the rows that the run has written.
    Destination,
}

/// How a mapping hides a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mask {
    /// A keyed SHA-256 in hex. Equal values have equal hashes in all transfers, so joins still work.
    Hash,
    /// The text `***`.
    Redact,
}

/// Replaces one value of a destination field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "ConversionInput")]
#[serde(deny_unknown_fields)]
pub struct Conversion {
    /// The name of the destination field.
    pub field: String,
    /// The value to replace. Null replaces null.
    pub from: Option<Json>,
    /// The replacement. Null writes null.
    pub to: Option<Json>,
    /// Ignore this conversion. False by default.
    #[serde(default)]
    pub disabled: Defaulted<bool>,
}

/// The two timestamps that delimit each version of a row in the destination.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "HistoryInput")]
#[serde(deny_unknown_fields)]
pub struct History {
    /// The destination field that holds when a version was written.
    pub valid_from_field: String,
    /// The destination field that holds when a version was replaced or deleted, and is null in the current version.
    pub valid_to_field: String,
}

/// States that a child's `field` equals its parent's `parentField`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "ParentLinkInput")]
#[serde(deny_unknown_fields)]
pub struct ParentLink {
    /// A field of the child's table.
    pub field: String,
    /// A field of the parent's table.
    pub parent_field: String,
}

/// A change log in the source, with an increasing counter, an action, and the key fields of the source table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "ActionTableInput")]
#[serde(deny_unknown_fields)]
pub struct ActionTable {
    /// The table of the log: `name` or `schema.name`.
    pub table: String,
    /// The field that increases with each entry.
    pub counter_field: String,
    /// The field that holds `add`, `update`, `updateadd` or `delete`.
    pub action_field: String,
}

/// Where and when a trigger's procedure is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TriggerPoint {
    /// In the source, before it is read.
    SourceBefore,
    /// In the source, after the destination has committed.
    SourceAfter,
    /// In the destination's transaction, before any row is written.
    DestinationBefore,
    /// In the destination's transaction, after the last row is written.
    DestinationAfter,
}

/// A call of a stored procedure. A dry run calls none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "TriggerInput")]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    /// Where and when the procedure is called.
    pub at: TriggerPoint,
    /// A procedure without arguments: `name` or `schema.name`.
    pub procedure: String,
    /// Free text that has no effect on a run.
    #[serde(default)]
    pub comments: Defaulted<Vec<String>>,
}
