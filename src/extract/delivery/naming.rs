//! File names: `CONFIGURATION[_SPLIT]_START_runID[-ATTEMPT]_PART.EXTENSION`.

use chrono::{NaiveDateTime, SubsecRound};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::download_url::encode_file_name;
use crate::data::Value;
use crate::error::Error;
use crate::run::Run;

/// The limit of the configuration's name and of the split label, which keeps a file name within 255 bytes.
const MAX_COMPONENT_BYTES: usize = 80;
const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";
const MANIFEST_SUFFIX: &str = "_manifest.json";
/// With `hivePartitioning`. Readers of a data set skip a name that starts with `_`.
pub const MANIFEST_DIRECTORY: &str = "_manifests/";

/// The parts that all file names of one delivery share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileNaming {
    /// The sanitized name of the configuration.
    pub prefix: String,
    /// The start time, run id and attempt. Including the attempt keeps a node that was taken over from overwriting
    /// the files of its successor.
    #[serde(rename = "stamp")]
    run_suffix: String,
    /// Whether the files are written under `get_hidden_name`, because they have `CustomNames`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_hidden_files: bool,
    /// Whether the manifest is in `MANIFEST_DIRECTORY`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_manifest_directory: bool,
}

/// The run in a delivery's name. Values are ordered by time.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct RunStamp {
    /// Truncated to seconds.
    pub started_at: NaiveDateTime,
    pub run_id: i64,
}

impl RunStamp {
    pub fn from_run(run: &Run) -> Self {
        Self { started_at: run.get_start_time().to_naive().trunc_subsecs(0), run_id: run.id }
    }
}

impl FileNaming {
    pub fn new(configuration_name: &str, run: &Run) -> Self {
        let attempt = if run.attempt > 1 { format!("-{}", run.attempt) } else { String::new() };
        let run_suffix = format!("_{}_run{}{attempt}", run.get_start_time().0.format(TIME_FORMAT), run.id);
        Self {
            prefix: sanitize_component(configuration_name),
            run_suffix,
            has_hidden_files: false,
            has_manifest_directory: false,
        }
    }

    pub fn get_file_name(&self, split_label: Option<&str>, part_number: usize, extension: &str) -> String {
        let split = split_label.map(|label| format!("_{label}")).unwrap_or_default();
        format!("{}{split}{}_{part_number:04}.{extension}", self.prefix, self.run_suffix)
    }

    /// `file_number` is `DeliveryFile::number`. The name has no extension, since a glob may match hidden files.
    pub fn get_hidden_name(&self, file_number: i64) -> String {
        format!(".{}_{file_number}", self.get_delivery_id())
    }

    /// Returns the start of the names under which the files are written.
    pub fn get_file_prefix(&self) -> String {
        if self.has_hidden_files { format!(".{}", self.prefix) } else { self.prefix.clone() }
    }

    /// Identifies the delivery at its target: in the name of its manifest, or in a header of its messages.
    pub fn get_delivery_id(&self) -> String {
        format!("{}{}", self.prefix, self.run_suffix)
    }

    pub fn get_manifest_name(&self) -> String {
        let directory = if self.has_manifest_directory { MANIFEST_DIRECTORY } else { "" };
        format!("{directory}{}{MANIFEST_SUFFIX}", self.get_delivery_id())
    }

    /// Parses the name of a manifest of any delivery with this prefix.
    pub fn parse_manifest_name(&self, name: &str) -> Option<RunStamp> {
        self.parse_delivery_id(name.trim_start_matches(MANIFEST_DIRECTORY).strip_suffix(MANIFEST_SUFFIX)?)
    }

    /// Parses the id of any delivery with this prefix.
    pub fn parse_delivery_id(&self, delivery_id: &str) -> Option<RunStamp> {
        let stamp = delivery_id.strip_prefix(&self.prefix)?.strip_prefix('_')?;
        let (started_at, run_and_attempt) = stamp.split_once("_run")?;
        Some(RunStamp {
            started_at: NaiveDateTime::parse_from_str(started_at, TIME_FORMAT).ok()?,
            run_id: run_and_attempt.split('-').next()?.parse().ok()?,
        })
    }

    /// Returns whether `name` is a file or the manifest of this delivery.
    pub fn matches_file_name(&self, name: &str) -> bool {
        name.trim_start_matches('.').starts_with(&self.prefix)
            && name.rsplit_once('_').is_some_and(|(head, _)| head.ends_with(&self.run_suffix))
    }
}

/// Assigns each split value of a run a label that is unique even on a case-insensitive file system.
#[derive(Default)]
pub(super) struct SplitLabels {
    lowercase_labels: HashSet<String>,
}

impl SplitLabels {
    /// The label is the value itself, if that is safe and unused. Otherwise it has a hash of the value as a suffix.
    pub fn assign_label(&mut self, value: &Value<'_>) -> String {
        let text = if value.is_null() { "null".into() } else { value.to_string() };
        let sanitized = sanitize_component(&text);
        let is_unambiguous = sanitized == text && (text != "null" || value.is_null());
        if is_unambiguous && self.lowercase_labels.insert(sanitized.to_lowercase()) {
            return sanitized;
        }
        let mut seed = 0;
        loop {
            let label = format!("{sanitized}-{:08x}", xxh3_64_with_seed(text.as_bytes(), seed) as u32);
            if self.lowercase_labels.insert(label.to_lowercase()) {
                return label;
            }
            seed += 1;
        }
    }
}

fn sanitize_component(text: &str) -> String {
    let replace_unsafe =
        |character: char| if character.is_alphanumeric() || character == '_' { character } else { '-' };
    let mut component: String = text.chars().take(MAX_COMPONENT_BYTES).map(replace_unsafe).collect();
    component.truncate(component.floor_char_boundary(MAX_COMPONENT_BYTES));
    // A shell command would parse a leading hyphen as an option.
    if component.is_empty() || component.starts_with('-') { format!("_{component}") } else { component }
}

/// Removes `name` from the message of `error`. A file name can contain a split value, and the errors of runs and the
/// log must not contain row values.
pub(super) fn redact_file_name(error: Error, name: &str) -> Error {
    error.map_message(|message: String| {
        message.replace(&format!("\"{name}\""), "a file").replace(name, "FILE").replace(&encode_file_name(name), "FILE")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_naming(run_suffix: &str) -> FileNaming {
        FileNaming {
            prefix: "orders".into(),
            run_suffix: run_suffix.into(),
            has_hidden_files: false,
            has_manifest_directory: false,
        }
    }

    #[test]
    fn each_attempt_matches_only_its_own_files() {
        let first = create_naming("_20260329T023000Z_run12");
        let second = create_naming("_20260329T023000Z_run12-2");
        let name = second.get_file_name(Some("DE"), 1, "csv");
        assert_eq!(name, "orders_DE_20260329T023000Z_run12-2_0001.csv");
        assert!(second.matches_file_name(&name) && second.matches_file_name(&second.get_manifest_name()));
        assert!(!first.matches_file_name(&name));
    }

    #[test]
    fn manifest_names_are_parsed_and_ordered_by_time() {
        let naming = create_naming("_20260329T023000Z_run12-2");
        let stamp = naming.parse_manifest_name(&naming.get_manifest_name()).unwrap();
        assert_eq!((stamp.started_at.to_string().as_str(), stamp.run_id), ("2026-03-29 02:30:00", 12));
        assert!(naming.parse_manifest_name("orders_20260329T023001Z_run3_manifest.json").unwrap() > stamp);
        assert_eq!(naming.parse_manifest_name("orders_eu_20260329T023001Z_run3_manifest.json"), None);
    }

    #[test]
    fn colliding_split_values_get_a_hash_suffix() {
        let mut labels = SplitLabels::default();
        assert_eq!(labels.assign_label(&Value::text("usa")), "usa");
        assert!(labels.assign_label(&Value::text("USA")).starts_with("USA-"));
        assert!(labels.assign_label(&Value::text("null")).starts_with("null-"));
        assert_eq!(labels.assign_label(&Value::Null), "null");
        assert!(labels.assign_label(&Value::text("../x")).starts_with("_---x-"));
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn file_naming() {
        assert_stored_json::<FileNaming>(r#"{"prefix":"orders","stamp":"_20240101T000000Z_run7-2"}"#);
        assert_stored_json::<FileNaming>(
            r#"{"prefix":"orders","stamp":"_20240101T000000Z_run7","has_hidden_files":true,"has_manifest_directory":true}"#,
        );
    }
}
