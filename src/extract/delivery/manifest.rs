//! The manifest: a JSON file that lists the files of a delivery. Consumers treat a file as delivered once a manifest
//! lists it.

use serde_json::{Map, Value, json};

use super::model::DeliveryFile;
use crate::data::DateTime;
use crate::error::Result;
use crate::extract::configuration::ResolvedConfiguration;
use crate::run::Run;

const NAME_FIELD: &str = "extractConfigurationName";
const DRY_RUN_FIELD: &str = "dryRun";

/// Returns the fields that are known before the files are written.
pub fn build_manifest_header(configuration: &ResolvedConfiguration, run: &Run, as_of: DateTime) -> Map<String, Value> {
    let fields = [
        (NAME_FIELD, json!(configuration.name)),
        ("runId", json!(run.id.to_string())),
        (DRY_RUN_FIELD, json!(run.dry_run)),
        ("startedAt", json!(run.get_start_time())),
        ("asOf", json!(as_of)),
        ("extractType", json!(configuration.definition.extract_type)),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(super) fn build_manifest(header: &Map<String, Value>, files: &[DeliveryFile]) -> Result<Vec<u8>> {
    let mut manifest = Value::Object(header.clone());
    manifest["recordCount"] = files.iter().map(|file| file.record_count).sum::<i64>().into();
    manifest["files"] = files.iter().map(build_file_entry).collect();
    Ok(serde_json::to_vec_pretty(&manifest)?)
}

fn build_file_entry(file: &DeliveryFile) -> Value {
    let DeliveryFile { name, record_count, byte_count, sha256, .. } = file;
    let mut entry = json!({ "name": name, "recordCount": record_count, "byteCount": byte_count, "sha256": sha256 });
    if let Some(split_value) = &file.split_value {
        entry["splitValue"] = json!(split_value.0);
    }
    entry
}

/// Returns whether `content` is a manifest of the extract `configuration_name`, and not that of a dry run.
pub fn is_real_manifest_of(content: &[u8], configuration_name: &str) -> bool {
    serde_json::from_slice::<Value>(content)
        .is_ok_and(|manifest| manifest[NAME_FIELD] == *configuration_name && manifest[DRY_RUN_FIELD] == false)
}
