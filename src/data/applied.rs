//! The kinds of definition, and how a write changes one.

use async_graphql::{Enum, InputType, Pos, SimpleObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FieldChange, Json, graphql_to_json};
use crate::error::{Error, Result};

/// The catalog stores the names of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DefinitionKind {
    DataStore,
    CodePackage,
    IntegrationTable,
    Transfer,
    TransferGroup,
    BalanceQuery,
    DimensionSet,
    D365Config,
    ExtractConfiguration,
    Webhook,
}

impl DefinitionKind {
    pub const ALL: [Self; 10] = [
        Self::DataStore,
        Self::CodePackage,
        Self::IntegrationTable,
        Self::Transfer,
        Self::TransferGroup,
        Self::BalanceQuery,
        Self::DimensionSet,
        Self::D365Config,
        Self::ExtractConfiguration,
        Self::Webhook,
    ];

    /// Returns the name in messages and in the API. The catalog stores it too, so it must not change.
    pub const fn get_name(self) -> &'static str {
        match self {
            Self::DataStore => "data store",
            Self::CodePackage => "code package",
            Self::IntegrationTable => "integration table",
            Self::Transfer => "transfer",
            Self::TransferGroup => "transfer group",
            Self::BalanceQuery => "balance query",
            Self::DimensionSet => "dimension set",
            Self::D365Config => "D365 configuration",
            Self::ExtractConfiguration => "extract configuration",
            Self::Webhook => "webhook",
        }
    }
}

/// What applying a document did to one definition or, in a dry run, would do.
#[derive(Clone, Debug, SimpleObject)]
pub struct AppliedDefinition {
    /// The kind of definition, such as "transfer" or "data store".
    pub kind: &'static str,
    /// The name of the definition, or the code of a transfer.
    pub name: String,
    /// How the stored definition changed.
    pub change: DefinitionChange,
    /// The fields that changed. Empty unless `change` is `UPDATED`. A secret's value is shown as `***`.
    pub changes: Vec<FieldChange>,
}

impl AppliedDefinition {
    pub fn unchanged(kind: DefinitionKind, name: &str) -> Self {
        Self { kind: kind.get_name(), name: name.into(), change: DefinitionChange::Unchanged, changes: Vec::new() }
    }
}

/// How a write changed a stored definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
pub enum DefinitionChange {
    /// The definition did not exist.
    Created,
    /// The definition was replaced by a new version.
    Updated,
    /// The definition keeps its content and its version.
    Unchanged,
    /// The definition no longer exists.
    Deleted,
}

/// Returns a definition as a document holds it: the JSON of its GraphQL input, without defaults.
pub fn to_definition_json(input: &impl InputType) -> Value {
    let mut json = graphql_to_json(input.to_value());
    remove_nested_defaults(&mut json);
    json
}

/// The inverse of `to_definition_json`. Ignores fields that `T` lacks.
pub fn parse_definition_json<T: InputType>(json: Value) -> Result<T> {
    T::parse(Some(Json(json).to_value())).map_err(|error| {
        let cause = error.into_server_error(Pos::default()).message;
        Error::failed(format!("The stored definition cannot be parsed: {cause}"))
    })
}

/// Removes nulls, and the defaults of mappings, triggers and schedulers. A filter's `value`, a conversion's values
/// and a data store's `options` are user data, and stay unchanged.
pub fn remove_nested_defaults(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                remove_nested_defaults(item);
            }
        }
        Value::Object(object) => object.retain(|key, value| match (key.as_str(), value) {
            (_, Value::Null) | ("on_insert_only" | "onInsertOnly" | "disabled", Value::Bool(false)) => false,
            ("value" | "from" | "to" | "options", _) => true,
            ("comments", Value::Array(comments)) => !comments.is_empty(),
            (_, value) => {
                remove_nested_defaults(value);
                true
            }
        }),
        _ => {}
    }
}
