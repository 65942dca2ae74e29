//! An extract configuration, as the catalog stores it.

use async_graphql::{Enum, InputObject, SimpleObject};
use diesel::prelude::*;
use serde::{Deserialize, Serialize};

use super::output::ExtractOutput;
use super::query::{DynamicFiltering, ExtractQuery};
use crate::auth::{Caller, Scope};
use crate::catalog::schema::extract_configurations;
use crate::catalog::{LenientJsonColumn, LenientParse};
use crate::data::{DateTime, patchable};
use crate::error::Result;
use crate::schedule::{Period, RetryPolicy, RunSettings, Schedule, Scheduler, TimeUnit};

/// The status of an extract configuration. Writing any status other than `DRAFT` submits the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum ExtractStatus {
    /// Visible only to the caller who saved it, and limited to dry runs.
    Draft,
    /// Submitted, and the current time is between `startDate` and `endDate`.
    Active,
    /// Submitted, and the current time is before `startDate` or after `endDate`.
    Inactive,
    /// Never returned. As a search filter, matches both `ACTIVE` and `INACTIVE`.
    Submitted,
}

/// The format in which records are delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ExtractType {
    /// RFC 4180 files with a header.
    Csv,
    /// JSON Lines files: one JSON object on each line.
    Jsonl,
    /// Parquet files, which preserve types, decimal scales and time zones.
    Parquet,
    /// One JSON object in each Kafka message.
    Json,
    /// CSV files for the entity "General journal" of Dynamics 365 Finance.
    #[graphql(name = "D365_JOURNAL")]
    D365Journal,
    /// Excel workbooks with one sheet. The records that do not fit in a sheet go on in the next file.
    Xlsx,
}

/// The kind of target that receives the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum UploadSpace {
    /// The server keeps the files for download.
    Download,
    /// The directory or S3 data store `targetName`.
    Storage,
    /// A topic of the Kafka data store `targetName`.
    Kafka,
    /// The Dynamics 365 data store `targetName`.
    #[graphql(name = "D365")]
    D365,
}

/// Writes separate files for each value of one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "SplitByInput")]
pub struct SplitBy {
    /// The name of the field.
    pub attribute: String,
    /// Splits a date or a timestamp by `DAYS`, ISO `WEEKS` or `MONTHS`, in the scheduler's time zone. Null splits by value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granularity: Option<TimeUnit>,
}

/// The topic, headers and key of an extract's Kafka messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "KafkaTargetConfigInput")]
pub struct KafkaTargetConfig {
    /// The name of an existing topic.
    pub topic: String,
    /// The value of the message header `entityName`.
    pub entity_name: String,
    /// The fields of the message key: one is sent as text, several as a JSON array. Null means the `splitBy` field,
    /// or else no key.
    pub key_fields: Option<Vec<String>>,
}

patchable! {
    /// The optional settings of an extract configuration.
    pub struct Settings / SettingsPatch {
        /// A free-text description.
        pub description: Option<String> = None,
        /// From this time on the extract cannot run, and its name can be reused. Null means no end.
        pub end_date: Option<DateTime> = None,
        /// The data store that receives the records. Required unless `uploadSpace` is `DOWNLOAD`.
        pub target_name: Option<String> = None,
        /// The name of a balance query to read in place of `query.entity`.
        pub balance_query_name: Option<String> = None,
        /// The name of the D365 configuration that maps records to journal lines. Required if `uploadSpace` is `D365`.
        pub d365_config_name: Option<String> = None,
        /// The name of a dimension set whose dimensions are added to the grouping.
        pub dimension_set_name: Option<String> = None,
        /// The dimensions of `dimensionSetName` to leave out of the grouping.
        pub excluded_dimensions: Option<Vec<String>> = None,
        /// If true, each run delivers only the rows that no earlier run has delivered. False by default.
        pub incremental: bool = false,
        /// If true, rows whose `splitBy` value was already delivered are held back until a run finds a new value.
        /// False by default.
        pub hold_late_data_until_new_group_is_found: bool = false,
        /// The maximum number of records in one file, or in one send to Kafka. Null means no maximum.
        pub chunk_size: Option<i32> = None,
        /// Starts runs automatically while the configuration is active. Null means manual runs only.
        pub scheduler: Option<Scheduler> = None,
        /// A run that takes longer is stopped, and fails. Null means no limit.
        pub timeout: Option<Period> = None,
        /// How a run is retried after an outage. Null means 3 attempts for a scheduled run, and no retry for a manual
        /// one.
        pub retry: Option<RetryPolicy> = None,
        /// Writes separate files for each value of one field.
        pub split_by: Option<SplitBy> = None,
        /// The topic, headers and key of the messages. Required if `uploadSpace` is `KAFKA`.
        pub kafka_target_config: Option<KafkaTargetConfig> = None,
        /// Filters whose values are computed for each run.
        pub dynamic_filtering: Option<DynamicFiltering> = None,
        /// The dialect, compression and names of the files. Null means the defaults.
        pub output: Option<ExtractOutput> = None,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub start_date: DateTime,
    pub extract_type: ExtractType,
    pub upload_space: UploadSpace,
    pub query: Option<ExtractQuery>,
    pub settings: Settings,
}

impl LenientParse for Definition {
    fn make_placeholder() -> Self {
        Self {
            start_date: DateTime(chrono::DateTime::UNIX_EPOCH),
            extract_type: ExtractType::Csv,
            upload_space: UploadSpace::Download,
            query: None,
            settings: Settings::default(),
        }
    }
}

impl Definition {
    pub(in crate::extract) fn get_run_settings(&self) -> RunSettings {
        RunSettings { timeout: self.settings.timeout, retry: self.settings.retry }
    }

    pub(in crate::extract) fn has_ended(&self) -> bool {
        self.settings.end_date.is_some_and(|end_date| end_date <= DateTime::now())
    }

    /// Requires `data_structure_read` if the query names an entity, since that reveals a data store's structure.
    pub fn require_structure_scope(&self, caller: &Caller) -> Result<()> {
        if self.query.as_ref().is_some_and(|query| query.entity.is_some()) {
            caller.require_scope(Scope::DataStructureRead)?;
        }
        Ok(())
    }

    /// Returns whether the two differ at most in their description, dates, scheduler, timeout and retries.
    pub(in crate::extract) fn has_same_output(&self, other: &Self) -> bool {
        let Settings { description, end_date, scheduler, timeout, retry, .. } = other.settings.clone();
        let settings = Settings { description, end_date, scheduler, timeout, retry, ..self.settings.clone() };
        Self { start_date: other.start_date, settings, ..self.clone() } == *other
    }
}

/// A draft or a submitted configuration.
#[derive(Clone, Debug, Queryable, Selectable, Insertable, AsChangeset)]
#[diesel(table_name = extract_configurations, treat_none_as_null = true)]
pub struct Configuration {
    /// 0 until it is saved. The id of a deleted configuration is never reused.
    #[diesel(skip_insertion)]
    pub id: i64,
    pub name: String,
    /// The subject of the only caller who can see this draft. None if the configuration is submitted.
    #[diesel(column_name = holder)]
    pub(in crate::extract) draft_owner: Option<String>,
    /// For a draft, the id of the submitted configuration that it was created from.
    pub(in crate::extract) replaces_id: Option<i64>,
    /// For a draft, the version of the submitted configuration that it may replace.
    pub based_on_version: Option<i64>,
    pub version: i64,
    pub definition: LenientJsonColumn<Definition>,
}

impl Configuration {
    /// The name of this kind of definition in messages.
    pub(in crate::extract) const KIND: &'static str = "extract configuration";

    pub fn is_draft(&self) -> bool {
        self.draft_owner.is_some()
    }

    /// A draft is visible only to its owner.
    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        self.draft_owner.as_ref().is_none_or(|owner| *owner == caller.subject)
    }

    /// Fails if the stored definition cannot be parsed.
    pub fn require_intact(&self) -> Result<()> {
        self.definition.require_intact(Self::KIND, &self.name)
    }

    pub fn get_status(&self) -> ExtractStatus {
        if self.is_draft() {
            ExtractStatus::Draft
        } else if self.definition.has_ended() || DateTime::now() < self.definition.start_date {
            ExtractStatus::Inactive
        } else {
            ExtractStatus::Active
        }
    }

    /// Returns the schedule that applies once it is submitted. None without a scheduler, or if the definition is corrupt.
    pub fn get_schedule(&self) -> Option<Schedule> {
        self.require_intact().ok()?;
        let Definition { start_date, settings, .. } = &*self.definition;
        Some(Schedule { scheduler: settings.scheduler.clone()?, from: *start_date, until: settings.end_date })
    }

    /// Returns the key of its runs and its schedule.
    pub(in crate::extract) fn get_subject_key(&self) -> String {
        self.id.to_string()
    }
}

/// Returns the stored key of a configuration's checkpoints.
pub fn get_checkpoint_owner(configuration_id: i64) -> String {
    format!("extract:{configuration_id}")
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn definition() {
        assert_stored_json::<Definition>(
            r#"{"start_date":"2024-01-01T00:00:00Z","extract_type":"CSV","upload_space":"STORAGE","query":{"namespace":"shop","entity":"orders","fields":["a"],"filters":[{"field":"a","operator":"EQ","value":1}],"aggregations":[{"function":"SUM","field":"b","name":"c"}],"clustering":["a"],"cursor_field":"id","cursor_lookback":{"count":5,"unit":"MINUTES"}},"settings":{"description":"d","end_date":"2025-01-01T00:00:00Z","target_name":"files","balance_query_name":"b","d365_config_name":"c","dimension_set_name":"s","excluded_dimensions":["x"],"incremental":true,"hold_late_data_until_new_group_is_found":true,"chunk_size":10,"scheduler":{"frequency":{"count":2,"unit":"DAYS"},"cron":"0 6 * * *","time_zone":"Europe/Berlin","disabled":true},"timeout":{"count":1,"unit":"HOURS"},"retry":{"max_attempts":2,"delay":null},"split_by":{"attribute":"a"},"kafka_target_config":{"topic":"t","entity_name":"e","key_fields":["k"]},"dynamic_filtering":{"filters":[{"field":"d","operator":"GTE","relative_date":"TODAY","parameter":"p"}]},"output":null}}"#,
        );
        assert_stored_json::<Vec<ExtractType>>(r#"["CSV","JSONL","PARQUET","JSON","D365_JOURNAL","XLSX"]"#);
        assert_stored_json::<SplitBy>(r#"{"attribute":"a","granularity":"MONTHS"}"#);
        assert_stored_json::<Vec<UploadSpace>>(r#"["DOWNLOAD","STORAGE","KAFKA","D365"]"#);
    }
}
