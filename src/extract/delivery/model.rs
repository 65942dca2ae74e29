//! A delivery and its files, as the catalog stores them.

use async_graphql::Enum;
use chrono::NaiveDateTime;
use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use super::naming::FileNaming;
use crate::catalog::JsonColumn;
use crate::catalog::schema::{extract_deliveries, extract_files};
use crate::data::Json;
use crate::extract::configuration::{ResolvedConfiguration, UploadSpace};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeliveryState {
    /// Some files may exist, but none is delivered.
    Writing,
    /// All files are written. The manifest and the checkpoint's commit are pending, and for D365 the import.
    Complete,
    Done,
    /// The delivery failed, and its files are to be deleted.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeliveryTarget {
    Downloads,
    /// The name of a directory or S3 data store.
    Store(String),
    /// Has no files.
    Kafka,
    /// The files are kept among the downloads, and are sent from there.
    D365,
}

impl DeliveryTarget {
    pub fn new(configuration: &ResolvedConfiguration, is_dry_run: bool) -> Self {
        match configuration.definition.upload_space {
            _ if is_dry_run => Self::Downloads,
            UploadSpace::Download => Self::Downloads,
            UploadSpace::Storage => Self::Store(configuration.find_target_name().unwrap_or_default().into()),
            UploadSpace::Kafka => Self::Kafka,
            UploadSpace::D365 => Self::D365,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryDetails {
    #[serde(rename = "place")]
    pub target: DeliveryTarget,
    pub naming: FileNaming,
    /// The fields of the manifest that do not describe its files.
    #[serde(rename = "heading")]
    pub manifest_header: serde_json::Map<String, serde_json::Value>,
    /// See `ExtractRunSpec::format_filter_values`.
    #[serde(rename = "selection")]
    pub filter_values: String,
}

/// The output of one attempt at a run.
#[derive(Clone, Debug, Queryable, Insertable)]
#[diesel(table_name = extract_deliveries)]
pub struct Delivery {
    #[diesel(skip_insertion)]
    pub id: i64,
    pub run_id: i64,
    pub configuration_id: i64,
    pub state: JsonColumn<DeliveryState>,
    /// The run that counts as succeeded once the state is `Done`: `run_id`, or a later run that only had to finish
    /// this delivery.
    #[diesel(column_name = ends_run_id)]
    pub completes_run_id: i64,
    pub details: JsonColumn<DeliveryDetails>,
    pub changed_at: NaiveDateTime,
}

impl Delivery {
    pub fn is_downloadable(&self) -> bool {
        matches!(self.details.target, DeliveryTarget::Downloads | DeliveryTarget::D365)
    }

    /// Returns the path of `file` in its download URL: the stored name, followed by `/` and the name to save it as if
    /// that differs. None if the file was delivered elsewhere.
    pub fn find_download_path(&self, file: &DeliveryFile) -> Option<String> {
        let naming = &self.details.naming;
        if !naming.has_hidden_files {
            return self.is_downloadable().then(|| file.name.clone());
        }
        let base_name = file.name.rsplit('/').next().unwrap_or_default();
        self.is_downloadable().then(|| format!("{}/{base_name}", naming.get_hidden_name(file.number)))
    }

    pub fn is_awaiting_import(&self) -> bool {
        *self.state == DeliveryState::Complete && self.details.target == DeliveryTarget::D365
    }

    /// Returns the metadata that links a prepared checkpoint to this delivery.
    pub fn get_checkpoint_metadata(&self) -> String {
        self.id.to_string()
    }
}

/// Whether a file has reached its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DeliveryStatus {
    /// The file belongs to a dry run, or D365 has not accepted it and the next run sends it.
    NotSent,
    /// The file has reached its target. For D365, it is imported.
    Delivered,
    /// D365 accepted the file but imported none of its lines. The next run sends it again.
    Failed,
    /// D365 may have imported the file. The extract is blocked until D365 reports the outcome or `resolveDelivery`
    /// is called.
    Unknown,
}

#[derive(Clone, Debug, Queryable, Insertable, AsChangeset)]
#[diesel(table_name = extract_files, primary_key(delivery_id, number))]
#[diesel(treat_none_as_default_value = false, treat_none_as_null = true)]
pub struct DeliveryFile {
    pub delivery_id: i64,
    /// The index of the file in its delivery, from 0.
    pub number: i64,
    pub name: String,
    pub split_value: Option<JsonColumn<Json>>,
    pub record_count: i64,
    pub byte_count: i64,
    pub sha256: String,
    pub status: JsonColumn<DeliveryStatus>,
    /// The run that last sent the file to D365.
    pub sent_by_run_id: Option<i64>,
    /// The id that D365 returned for the last send.
    pub message_id: Option<String>,
    /// The error of the last send. It may quote row values.
    pub delivery_error: Option<String>,
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn delivery() {
        assert_stored_json::<DeliveryDetails>(
            r#"{"place":{"Store":"files"},"naming":{"prefix":"orders","stamp":"_20240101T000000Z_run7-2"},"heading":{"runId":"7"},"selection":"[]"}"#,
        );
        assert_stored_json::<Vec<DeliveryTarget>>(r#"["Downloads",{"Store":"files"},"Kafka","D365"]"#);
        assert_stored_json::<Vec<DeliveryState>>(r#"["Writing","Complete","Done","Abandoned"]"#);
        assert_stored_json::<Vec<DeliveryStatus>>(r#"["NOT_SENT","DELIVERED","FAILED","UNKNOWN"]"#);
    }
}
