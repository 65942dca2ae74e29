//! The file names of `fileNameTemplate` and `hivePartitioning`.
//!
//! Such a name does not identify its delivery, and readers of a partitioned directory ignore manifests. So each file is
//! written under a hidden name from `FileNaming`, and moved to its own name only after the delivery's commit.

use chrono::NaiveDateTime;
use foldhash::HashSet;
use futures::{StreamExt, TryStreamExt};

use super::model::{Delivery, DeliveryFile, DeliveryTarget};
use super::naming::redact_file_name;
use crate::connector::files::{FileStore, MoveOutcome, NULL_PARTITION, add_name_suffix};
use crate::data::{DateTime, Value};
use crate::error::{Error, Result};
use crate::extract::configuration::{NameTemplate, NameValues, ResolvedConfiguration};
use crate::extract::plan::Plan;

/// The limit of common file systems for one part of a path, and that of S3 for a key, less room for a store's prefix.
const MAX_PART_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 768;
const MAX_CONCURRENT_MOVES: usize = 8;

/// Assigns names that no other file of the delivery or of its target has.
pub struct CustomNames {
    template: Option<NameTemplate>,
    partition_key: Option<String>,
    /// In the scheduler's time zone.
    as_of: NaiveDateTime,
    lowercase_names: HashSet<String>,
}

/// The group of `splitBy` that a file belongs to.
pub(super) struct Split {
    pub label: String,
    pub value: Value<'static>,
}

impl CustomNames {
    /// Returns None if the files have the names of `FileNaming`.
    pub fn new(configuration: &ResolvedConfiguration, plan: &Plan, as_of: DateTime) -> Result<Option<Self>> {
        if !configuration.has_custom_file_names() {
            return Ok(None);
        }
        Ok(Some(Self {
            template: configuration.output().file_name_template.as_deref().map(NameTemplate::parse).transpose()?,
            partition_key: plan.partition_key.clone(),
            as_of: configuration.get_time_zone().to_local(as_of.0),
            lowercase_names: HashSet::default(),
        }))
    }

    pub(super) async fn assign_name(
        &mut self,
        delivery: &Delivery,
        directory: &FileStore,
        split: Option<&Split>,
        part_number: usize,
        extension: &str,
    ) -> Result<String> {
        let preferred_name = self.build_name(delivery, split, part_number, extension)?;
        // A download keeps its hidden name, and the names of `FileNaming` are unique.
        let may_exist = self.template.is_some() && matches!(delivery.details.target, DeliveryTarget::Store(_));
        let mut name = preferred_name.clone();
        for attempt in 1.. {
            if name.len() > MAX_NAME_BYTES || name.split('/').any(|part| part.len() > MAX_PART_BYTES) {
                return Err(Error::LimitExceeded(format!(
                    "A file name would have more than {MAX_NAME_BYTES} bytes, or a part of more than {MAX_PART_BYTES}. \
                     Shorten fileNameTemplate, or use a splitBy field with shorter values."
                )));
            }
            if self.lowercase_names.insert(name.to_lowercase())
                && !(may_exist && directory.has_file(&name).await.map_err(|error| redact_file_name(error, &name))?)
            {
                break;
            }
            let counter = if attempt > 1 { format!("-{attempt}") } else { String::new() };
            name = add_name_suffix(&preferred_name, &format!("_run{}{counter}", delivery.run_id));
        }
        Ok(name)
    }

    fn build_name(
        &self,
        delivery: &Delivery,
        split: Option<&Split>,
        part_number: usize,
        extension: &str,
    ) -> Result<String> {
        let naming = &delivery.details.naming;
        let name = match &self.template {
            Some(template) => template.build_name(&NameValues {
                name: &naming.prefix,
                split: split.map_or("", |split| split.label.as_str()),
                as_of: self.as_of,
                run_id: delivery.run_id,
                part_number,
                extension,
            })?,
            None => naming.get_file_name(None, part_number, extension),
        };
        let Some((key, split)) = self.partition_key.as_ref().zip(split) else { return Ok(name) };
        let value = match split.value.clone().require_valid(key)? {
            value if value.is_null() => NULL_PARTITION.to_owned(),
            value => encode_partition_text(&value.to_string()),
        };
        // Readers skip names that start with `_`.
        let name = format!("/{name}").replace("/_", "/part_");
        Ok(format!("{}={value}{name}", encode_partition_text(key)))
    }
}

/// Percent-encodes all but letters, digits, `-`, `_` and `.`. The first character is also encoded if readers would
/// otherwise skip the directory, or take the text for null.
fn encode_partition_text(text: &str) -> String {
    let has_special_start = text.starts_with(['_', '.']) || text.eq_ignore_ascii_case("null");
    let mut encoded = String::new();
    for (offset, character) in text.char_indices() {
        if (character.is_alphanumeric() || "-_.".contains(character)) && !(offset == 0 && has_special_start) {
            encoded.push(character);
        } else {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                encoded.push_str(&format!("%{byte:02X}"));
            }
        }
    }
    encoded
}

/// Moves the hidden files of a complete delivery to their names. Idempotent.
pub(super) async fn publish_files(directory: &FileStore, delivery: &Delivery, files: &[DeliveryFile]) -> Result<()> {
    let naming = &delivery.details.naming;
    let names: Vec<_> = files.iter().map(|file| (naming.get_hidden_name(file.number), file.name.clone())).collect();
    let publish = |(hidden_name, name): (String, String)| async move {
        match directory.move_file(&hidden_name, None, &name).await.map_err(|error| redact_file_name(error, &name))? {
            MoveOutcome::Moved | MoveOutcome::SourceChanged => Ok(()),
            MoveOutcome::TargetExists => Err(Error::failed(format!(
                "Another program has created a file with the name that \"{hidden_name}\" was to get. Move that file \
                 away; the next run then finishes this delivery."
            ))),
        }
    };
    futures::stream::iter(names).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_MOVES, publish).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_values_stay_one_visible_directory() {
        let encoded = ["São Paulo", "../a=b%", "NULL", "_id", "2026-03"].map(encode_partition_text);
        assert_eq!(encoded, ["São%20Paulo", "%2E.%2Fa%3Db%25", "%4EULL", "%5Fid", "2026-03"]);
    }
}
