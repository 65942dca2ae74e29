//! The definition of an integration table, as the catalog stores it and as users provide it.

use async_graphql::InputObject;
use serde::{Deserialize, Serialize};

use super::field::Field;
use super::record::layout;
use super::step_definition::TransformStep;
use crate::catalog::{Corruption, LenientParse};
use crate::data::{Column, DefinitionKind};
use crate::error::{Error, Result};
use crate::schedule::Period;

/// The name of this kind of definition in messages.
pub(crate) const TABLE_KIND: &str = DefinitionKind::IntegrationTable.get_name();

/// Everything that users declare about a table, except its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableSettings {
    pub fields: Vec<Field>,
    pub transform_steps: Vec<TransformStep>,
    pub disable_transform_steps: bool,
    pub log_transform_overwrites: bool,
    pub retention: Option<Period>,
}

impl LenientParse for TableSettings {
    fn make_placeholder() -> Self {
        Self::default()
    }
}

/// The definition of an integration table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, InputObject)]
#[serde(deny_unknown_fields)]
pub struct IntegrationTableInput {
    /// The table's name, which must be unique, ignoring case.
    pub name: String,
    /// The declared fields, at most 300. By default, none.
    pub fields: Option<Vec<Field>>,
    /// The steps that run on each record before it is stored, in order. By default, none.
    pub transform_steps: Option<Vec<TransformStep>>,
    /// If true, records are stored without running the steps; tests and reruns still run them. False by default.
    pub disable_transform_steps: Option<bool>,
    /// If true, each attempt by a script to write a field that is not null is logged. False by default.
    pub log_transform_overwrites: Option<bool>,
    /// How long records are kept after their `create_ts`. By default, indefinitely.
    pub retention: Option<Period>,
}

impl IntegrationTableInput {
    /// Returns the name and the settings.
    pub fn into_parts(self) -> (String, TableSettings) {
        let settings = TableSettings {
            fields: self.fields.unwrap_or_default(),
            transform_steps: self.transform_steps.unwrap_or_default(),
            disable_transform_steps: self.disable_transform_steps.unwrap_or_default(),
            log_transform_overwrites: self.log_transform_overwrites.unwrap_or_default(),
            retention: self.retention,
        };
        (self.name, settings)
    }
}

impl From<TableDefinition> for IntegrationTableInput {
    fn from(TableDefinition { name, settings, .. }: TableDefinition) -> Self {
        Self {
            name,
            fields: Some(settings.fields).filter(|fields| !fields.is_empty()),
            transform_steps: Some(settings.transform_steps).filter(|steps| !steps.is_empty()),
            disable_transform_steps: settings.disable_transform_steps.then_some(true),
            log_transform_overwrites: settings.log_transform_overwrites.then_some(true),
            retention: settings.retention,
        }
    }
}

/// The output of a whole-table test: a transformed copy of the table's records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TestTable {
    pub run_id: i64,
    #[serde(rename = "storage")]
    pub storage_name: String,
    /// The declared fields at the time of the test.
    pub fields: Vec<Field>,
    #[serde(rename = "undeclared")]
    pub undeclared_names: Vec<String>,
    #[serde(rename = "records")]
    pub record_count: i64,
}

#[derive(Clone, Debug)]
pub struct TableDefinition {
    pub id: i64,
    pub name: String,
    pub version: i64,
    pub settings: TableSettings,
    /// The name of the SQL table that holds the records. It is never reused.
    pub(crate) storage_name: String,
    pub(crate) test_table: Option<TestTable>,
    /// Whether `update_ts` names a user's field. It never changes, so a cursor on that name keeps its meaning.
    pub(crate) has_update_ts_field: bool,
    /// If set, the settings that it names hold their defaults, and the table must not be written.
    pub(super) corruption: Option<Corruption>,
}

impl TableDefinition {
    /// A definition that is neither in the catalog nor has storage yet.
    pub(super) fn new_unsaved(name: String, settings: TableSettings) -> Self {
        let has_update_ts_field = settings.fields.iter().any(|field| layout::is_update_ts(&field.name));
        Self {
            id: 0,
            name,
            version: 0,
            settings,
            storage_name: String::new(),
            test_table: None,
            has_update_ts_field,
            corruption: None,
        }
    }

    /// Fails if the stored settings cannot be parsed.
    pub fn require_intact(&self) -> Result<()> {
        self.corruption.as_ref().map_or(Ok(()), |corruption| Err(corruption.to_error(TABLE_KIND, &self.name)))
    }

    /// Whether the stored list of fields cannot be parsed.
    pub fn has_damaged_fields(&self) -> bool {
        self.corruption.as_ref().is_some_and(|corruption| {
            corruption.fields.is_empty() || corruption.fields.iter().any(|name| name == "fields")
        })
    }

    /// Returns the `subject_key` of the table's tests and reruns.
    pub fn get_subject_key(&self) -> String {
        self.id.to_string()
    }

    /// Returns the columns of a record's row.
    pub(crate) fn get_columns(&self) -> Vec<Column> {
        layout::build_columns(&self.settings.fields, self.has_update_ts_field)
    }

    /// Returns the error for work that was prepared for `self`, and finds that the table is now `current`.
    pub(super) fn build_conflict_error(&self, current: &Self) -> Error {
        Error::version_conflict(TABLE_KIND, &self.name, self.version, current.version)
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;
    use crate::integration_table::{FieldType, TransformStepMethod};

    #[test]
    fn settings_keep_their_json() {
        assert_stored_json::<TableSettings>(concat!(
            r#"{"fields":[{"name":"f","type":"DECIMAL","precision":5,"scale":2}],"transform_steps":[{"#,
            r#""transform_step_method":"JAVASCRIPT","name":"n","code":"c","code_name":"p","#,
            r#""map_of_properties_to_fields":[{"record_path":"a.b","field_name":"f","format":"hex"}],"#,
            r#""target_table_name":"t"}],"disable_transform_steps":true,"log_transform_overwrites":true,"#,
            r#""retention":{"count":3,"unit":"DAYS"}}"#,
        ));
        assert_stored_json::<Vec<FieldType>>(
            r#"["BOOLEAN","INTEGER","FLOAT","DECIMAL","TEXT","BINARY","DATE","TIME","TIMESTAMP","JSON"]"#,
        );
        assert_stored_json::<Vec<TransformStepMethod>>(
            r#"["JAVASCRIPT","JSON_TO_TABLE_FIELDS","TABLE_FIELDS_TO_JSON","JSON_TO_DIFFERENT_TABLE_FIELDS"]"#,
        );
    }

    #[test]
    fn a_test_table_keeps_its_json() {
        assert_stored_json::<TestTable>(concat!(
            r#"{"run_id":1,"storage":"test_1_1","fields":[{"name":"f","type":"TEXT","precision":null,"scale":null}],"#,
            r#""undeclared":["u"],"records":2}"#,
        ));
    }
}
