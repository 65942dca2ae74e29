//! The API inputs that create and update a configuration.

use async_graphql::{InputObject, MaybeUndefined};

use super::model::{Configuration, Definition, ExtractStatus, ExtractType, Settings, SettingsPatch, UploadSpace};
use super::query::ExtractQuery;
use crate::data::{DateTime, Long};
use crate::error::Problems;

/// A new extract configuration.
#[derive(Clone, InputObject)]
pub struct ExtractConfigurationInput {
    /// A case-insensitive name of at most 200 characters, unique among the submitted configurations that have not
    /// ended.
    pub extract_configuration_name: String,
    /// `DRAFT` saves a draft. Any other value, or null, submits the configuration.
    pub status: Option<ExtractStatus>,
    /// The time from which the configuration is active.
    pub start_date: DateTime,
    /// The format in which records are delivered.
    pub extract_type: ExtractType,
    /// The kind of target that receives the records.
    pub upload_space: UploadSpace,
    /// The table, fields and rows to read. May be null if `balanceQueryName` is set.
    pub query: Option<ExtractQuery>,
    #[graphql(flatten)]
    pub settings: SettingsPatch,
}

impl ExtractConfigurationInput {
    pub(in crate::extract) fn to_definition(&self) -> Definition {
        let Self { start_date, extract_type, upload_space, query, settings, .. } = self.clone();
        Definition { start_date, extract_type, upload_space, query, settings: settings.apply(Settings::default()) }
    }
}

impl From<Configuration> for ExtractConfigurationInput {
    fn from(configuration: Configuration) -> Self {
        let Definition { start_date, extract_type, upload_space, query, settings } = configuration.definition.0;
        Self {
            extract_configuration_name: configuration.name,
            status: None,
            start_date,
            extract_type,
            upload_space,
            query,
            settings: settings.into(),
        }
    }
}

/// Changes to an extract configuration. An omitted field keeps its value, and null clears it.
#[derive(Clone, InputObject)]
pub struct ExtractConfigurationPatch {
    /// Declares that the draft includes the changes up to this version of the submitted configuration.
    pub based_on_version: MaybeUndefined<Long>,
    /// A new name. Cannot be null.
    pub extract_configuration_name: MaybeUndefined<String>,
    /// `DRAFT` saves the caller's draft. Any other value, or null, submits the configuration.
    pub status: MaybeUndefined<ExtractStatus>,
    /// The time from which the configuration is active. Cannot be null.
    pub start_date: MaybeUndefined<DateTime>,
    /// The format in which records are delivered. Cannot be null.
    pub extract_type: MaybeUndefined<ExtractType>,
    /// The kind of target that receives the records. Cannot be null.
    pub upload_space: MaybeUndefined<UploadSpace>,
    /// The table, fields and rows to read. Replaces the whole query.
    pub query: MaybeUndefined<ExtractQuery>,
    #[graphql(flatten)]
    pub settings: SettingsPatch,
}

impl ExtractConfigurationPatch {
    /// Applies all fields except `status` and `based_on_version`.
    pub(in crate::extract) fn apply_to(self, configuration: &mut Configuration, problems: &mut Problems) {
        let Configuration { name, definition, .. } = configuration;
        // A corrupt definition is repaired by setting its corrupt fields, or replaced by setting all mandatory ones.
        let is_set = |field: &str| match field {
            "start_date" => self.start_date.is_value(),
            "extract_type" => self.extract_type.is_value(),
            "upload_space" => self.upload_space.is_value(),
            "query" => !self.query.is_undefined(),
            _ => false,
        };
        let is_replaced = ["start_date", "extract_type", "upload_space"].into_iter().all(is_set);
        definition.1.take_if(|corruption| is_replaced || corruption.is_repaired_by(is_set));

        let definition = &mut definition.0;
        set_mandatory_field(name, self.extract_configuration_name, "extractConfigurationName", problems);
        set_mandatory_field(&mut definition.start_date, self.start_date, "startDate", problems);
        set_mandatory_field(&mut definition.extract_type, self.extract_type, "extractType", problems);
        set_mandatory_field(&mut definition.upload_space, self.upload_space, "uploadSpace", problems);
        self.query.update_to(&mut definition.query);
        definition.settings = self.settings.apply(std::mem::take(&mut definition.settings));
    }
}

fn set_mandatory_field<T>(target: &mut T, input: MaybeUndefined<T>, field: &str, problems: &mut Problems) {
    match input {
        MaybeUndefined::Undefined => {}
        MaybeUndefined::Null => problems.add(field, format!("{field} cannot be null.")),
        MaybeUndefined::Value(value) => *target = value,
    }
}
