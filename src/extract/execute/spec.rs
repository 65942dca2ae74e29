//! The inputs of one run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as JsonValue, json};

use crate::catalog::{Catalog, Conn};
use crate::connector::Connector;
use crate::data::{DateTime, Json, check_value_depth};
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Problems, Result};
use crate::extract::configuration::{Configuration, ResolvedConfiguration, queries};
use crate::extract::plan::{FilterContext, Plan, build_plan};
use crate::run::Run;

/// Stored as the parameters of a manual run, so that a later edit cannot change what the caller was authorized to run.
#[derive(Serialize, Deserialize)]
pub(super) struct ExtractRunSpec {
    /// The configuration whose checkpoint the run uses. For a draft, this is the one that it would replace.
    pub configuration_id: i64,
    #[serde(rename = "recipe")]
    pub configuration: ResolvedConfiguration,
    /// The time that relative dates are counted from.
    pub as_of: DateTime,
    pub parameters: Map<String, JsonValue>,
}

impl ExtractRunSpec {
    /// Fails if the configuration is corrupt, or refers to a missing resource.
    pub async fn from_configuration(conn: &mut Conn, configuration: &Configuration, as_of: DateTime) -> Result<Self> {
        configuration.require_intact()?;
        let mut problems = Problems::default();
        let resolved = ResolvedConfiguration::load(conn, configuration, &mut problems).await?;
        problems.into_result()?;
        let replaced = if configuration.is_draft() { queries::find_replaced(conn, configuration).await? } else { None };
        let configuration_id = replaced.map_or(configuration.id, |replaced| replaced.id);
        Ok(Self { configuration_id, configuration: resolved, as_of, parameters: Map::new() })
    }

    /// A scheduled run has no stored spec, and uses the current configuration.
    pub async fn from_run(catalog: &Catalog, run: &Run) -> Result<Self> {
        if let Some(spec) = run.load_parameters(catalog).await? {
            return Ok(spec);
        }
        let mut conn = catalog.get_connection().await?;
        let configuration = queries::find_by_id(&mut conn, parse_subject_id(run)?).await?;
        let configuration = configuration.ok_or_else(|| Error::not_found(Configuration::KIND, &run.subject))?;
        Self::from_configuration(&mut conn, &configuration, run.tick.unwrap_or(run.created_at).into()).await
    }

    /// `input` must have exactly the parameters that the dynamic filters name.
    pub fn set_parameters(&mut self, input: Option<Json>, problems: &mut Problems) {
        match input.unwrap_or_default().0 {
            JsonValue::Object(parameters) => self.parameters = parameters,
            JsonValue::Null => {}
            _ => {
                problems.add("parameters", "parameters must be a JSON object.");
                return;
            }
        }
        for (name, value) in &self.parameters {
            check_value_depth(value, &format!("parameters.{name}"), problems);
        }
        let filters = self.configuration.dynamic_filters();
        let expected_names: Vec<_> = filters.iter().filter_map(|filter| filter.parameter.as_ref()).collect();
        for &name in &expected_names {
            if self.parameters.get(name).is_none_or(JsonValue::is_null) {
                let message = format!("A dynamic filter requires the parameter \"{name}\".");
                problems.add(format!("parameters.{name}"), message);
            }
        }
        for name in self.parameters.keys() {
            if !expected_names.contains(&name) {
                let message = format!("No dynamic filter uses the parameter \"{name}\".");
                problems.add(format!("parameters.{name}"), message);
            }
        }
    }

    /// Returns the values of the relative dates and parameters that select this run's rows, as a JSON array.
    /// Deliveries store this text, and checkpoints a hash of it.
    pub fn format_filter_values(&self) -> String {
        let today = self.create_filter_context().today;
        let mut values = Vec::new();
        for filter in self.configuration.dynamic_filters() {
            values.push(match (filter.relative_date, &filter.parameter) {
                (Some(date), _) => json!(date.to_date(today)),
                (None, parameter) => json!(parameter.as_ref().and_then(|name| self.parameters.get(name))),
            });
        }
        if let Some(balance_query) = &self.configuration.balance_query {
            values.push(json!(balance_query.get_last_day().to_date(today)));
            if let Some(since) = balance_query.since {
                values.push(json!(since.to_date(today)));
            }
        }
        JsonValue::Array(values).to_string()
    }

    /// See `NewRun::selection_key`.
    pub fn get_selection_key(&self) -> String {
        let has_filter_values =
            !self.configuration.dynamic_filters().is_empty() || self.configuration.balance_query.is_some();
        if has_filter_values { self.format_filter_values() } else { String::new() }
    }

    /// Describes the source table, and plans the run. Also returns the source's connector.
    pub async fn plan_run(&self, stores: &DataStoreRegistry) -> Result<(Arc<dyn Connector>, Plan)> {
        let source = self.configuration.get_source()?;
        let description = source.describe_table(stores.open_store(&source.store_name).await).await;
        let mut problems = Problems::default();
        let description = problems.collect_errors(self.configuration.get_source_path(), description)?;
        let (connector, table) = description.ok_or(Error::InvalidInput(problems))?;
        let plan = build_plan(&self.configuration, connector.capabilities(), &table, &self.create_filter_context())?;
        Ok((connector, plan))
    }

    fn create_filter_context(&self) -> FilterContext {
        FilterContext::new(self.as_of, self.configuration.get_time_zone(), self.parameters.clone())
    }
}

/// Returns the id of the configuration that `run` executes, which may be a draft.
pub(super) fn parse_subject_id(run: &Run) -> Result<i64> {
    run.subject_key.parse().map_err(Error::internal)
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn run_parameters() {
        assert_stored_json::<ExtractRunSpec>(
            r#"{"configuration_id":3,"recipe":{"name":"n","definition":{"start_date":"2024-01-01T00:00:00Z","extract_type":"CSV","upload_space":"STORAGE","query":null,"settings":{"description":"d","end_date":"2025-01-01T00:00:00Z","target_name":"files","balance_query_name":"b","d365_config_name":"c","dimension_set_name":"s","excluded_dimensions":["x"],"incremental":true,"hold_late_data_until_new_group_is_found":true,"chunk_size":10,"scheduler":null,"timeout":null,"retry":null,"split_by":{"attribute":"a"},"kafka_target_config":{"topic":"t","entity_name":"e","key_fields":["k"]},"dynamic_filtering":null,"output":null}},"balance":{"name":"b","namespace":"shop","entity":"orders","group_by":["g"],"amount_fields":["a"],"date_field":"d","as_of":"TODAY","since":"START_OF_YEAR","filters":[{"field":"a","operator":"EQ","value":1}]},"dimension_set":{"name":"s","dimensions":["x"]},"d365":{"name":"c","recurring_integration_id":"r","company":"usmf","journal_name":"j","journal_name_field":"f","account_display_value":["a"],"delimiter":"-","voucher_field":"v","date_field":"d","currency_field":"c","amount_field":"m"}},"as_of":"2024-02-01T00:00:00Z","parameters":{"p":1}}"#,
        );
    }
}
