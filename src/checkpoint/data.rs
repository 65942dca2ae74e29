//! The part of a checkpoint that is stored as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::binding::DestinationBinding;
use super::cursor::SourceBinding;
use super::deduplication::DigestLayout;
use super::encoded_value::EncodedValue;
use super::links::LinkBinding;
use crate::data::Value;

/// Format 1 has only the first three fields. A new field needs a default, so that stored checkpoints still parse.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CheckpointData {
    /// The inclusive lower bound of the next run's read. `deserialize_with` makes the key mandatory, so that a
    /// corrupt object is not parsed as a null cursor.
    #[serde(rename = "floor", deserialize_with = "Option::deserialize")]
    pub watermark: Option<EncodedValue>,
    /// A candidate for the watermark, and the ids of the source transactions that must end before it is safe.
    #[serde(rename = "pending")]
    pub pending_watermark: Option<(EncodedValue, Vec<String>)>,
    /// The `Table::identity` that the watermarks belong to. A table that is created again restarts its values.
    #[serde(rename = "table")]
    pub table_identity: Option<String>,
    /// The source's clock when `pending_watermark` was read.
    pub pending_since: Option<i64>,
    pub source: Option<SourceBinding>,
    pub destination: Option<DestinationBinding>,
    /// The token of the commit marker that the destination holds if it is at this checkpoint.
    pub commit_token: Option<String>,
    /// By the row-set name of each deduplication set.
    #[serde(default)]
    pub digest_layouts: BTreeMap<String, DigestLayout>,
    /// Copied to their link storages when the checkpoint is committed.
    #[serde(default)]
    pub link_bindings: BTreeMap<String, LinkBinding>,
    /// With `sourceTables`, the state of each table that has a cursor, by the name of its source table.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, CheckpointData>,
}

impl CheckpointData {
    pub fn get_watermark(&self) -> Option<Value<'static>> {
        self.watermark.clone().map(|watermark| watermark.0)
    }

    /// Whether a run can verify the checkpoint against its tables. Otherwise only the fingerprint can be compared.
    pub fn is_bound(&self) -> bool {
        self.source.is_some() || self.destination.is_some()
    }
}

/// The prefix of the row sets that belong to one entry of `CheckpointData::tables`.
pub(super) fn get_row_set_prefix(table_name: &str) -> String {
    format!("table {table_name} ")
}

#[cfg(test)]
mod stored_format {
    use crate::catalog::assert_stored_json;

    const VALUE: &str = r#""000100000009010000000000000005""#;
    const IDENTITY: &str = concat!(
        r#"{"location":"postgres://db/shop","name":"orders","version":{"id":"1:2","is_exact":true,"#,
        r#""reuses_keys":false,"sequence_value":7,"caches_sequence":false,"definition":"ab"}}"#
    );

    #[test]
    fn table_cursors() {
        let fields = concat!(
            r#""floor":null,"pending":null,"table":null,"pending_since":null,"source":null,"destination":null,"#,
            r#""commit_token":null,"digest_layouts":{},"link_bindings":{}"#
        );
        assert_stored_json::<super::CheckpointData>(&format!(r#"{{{fields},"tables":{{"orders":{{{fields}}}}}}}"#));
        assert_eq!(super::get_row_set_prefix("orders"), "table orders ");
    }

    #[test]
    fn checkpoint_data() {
        let sample = format!(
            r#"{{"key_fields":["id"],"fields":["name"],"rows":[{{"key":[{VALUE}],"cursor":{VALUE},"digests":[3]}}]}}"#
        );
        let table = format!(r#"{{"identity":{IDENTITY},"sample":{sample}}}"#);
        let fields = [
            format!(r#""floor":{VALUE},"pending":[{VALUE},["731"]],"table":"t1","pending_since":9"#),
            format!(r#""source":{{"identity":{IDENTITY},"cursor_field":"id","filter_digest":"cd""#),
            format!(r#""newest":{sample},"older":{sample},"has_reached_cursor":true}}"#),
            r#""destination":{"mapping_digest":"ef","link_generations":{"a":1},"link_storages":{"4":"a"}"#.into(),
            format!(r#""tables":{{"4":{table}}},"needs_full_compare":true}},"commit_token":"token""#),
            r#""digest_layouts":{"delivered 4":{"fields":["id"],"filter_digest":"cd""#.into(),
            format!(r#""encodings":{{"id":"Int32"}},"highest":{VALUE}}}}}"#),
            format!(r#""link_bindings":{{"a":{{"destination":{{"store":"erp","identity":{IDENTITY}"#),
            format!(r#""sample":{sample},"generation":1}},"sources":{{"4":{{"key_fields":["id"],"table":{table}}}}}"#),
            r#""reset_transfer_ids":[4]}}"#.into(),
        ];
        assert_stored_json::<super::CheckpointData>(&format!("{{{}}}", fields.join(",")));
    }
}
