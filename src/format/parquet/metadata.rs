//! What Parquet's own schema cannot express. It is stored as JSON in the key-value metadata of a file.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::data::DataType;

pub const METADATA_KEY: &str = "ferryline";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileMetadata {
    pub primary_key: Vec<String>,
    /// By column name.
    #[serde(rename = "carried")]
    pub type_hints: BTreeMap<String, LogicalTypeHint>,
    /// By column name: the types that have a length or a time precision.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub declared_types: BTreeMap<String, DataType>,
    /// Names of columns. In the Parquet schema all columns are optional.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub not_null: BTreeSet<String>,
}

/// The real type of a column that is stored as text.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogicalTypeHint {
    /// Decimals without a scale, or with more digits than readers of Parquet accept.
    Decimal,
    /// Values of mixed types, as JSON.
    Any,
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn file_metadata() {
        crate::catalog::assert_stored_json::<super::FileMetadata>(
            r#"{"primaryKey":["id"],"carried":{"amount":"decimal","payload":"any"}}"#,
        );
        crate::catalog::assert_stored_json::<super::FileMetadata>(
            r#"{"primaryKey":[],"carried":{},"declaredTypes":{"at":{"Timestamp":3}},"notNull":["at"]}"#,
        );
    }
}
