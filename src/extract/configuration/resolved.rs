//! A configuration with the named resources that it refers to.

use serde::{Deserialize, Serialize};

use super::model::{Configuration, Definition, ExtractType, Settings, UploadSpace};
use super::output::ExtractOutput;
use super::query::{DynamicFilter, ExtractQuery, as_slice};
use super::resources::{BalanceQuery, D365Config, DimensionSet, NamedResource};
use super::source::Source;
use super::{queries, resource_queries};
use crate::auth::Scopes;
use crate::catalog::Conn;
use crate::data::{TimeZone, is_same_name};
use crate::error::{Error, Problems, Result};
use crate::format::{self, Format};
use crate::schedule::Scheduler;

static EMPTY_QUERY: ExtractQuery = ExtractQuery {
    namespace: None,
    entity: None,
    fields: None,
    filters: None,
    aggregations: None,
    clustering: None,
    cursor_field: None,
    cursor_lookback: None,
};

static DEFAULT_OUTPUT: ExtractOutput = ExtractOutput {
    delimiter: None,
    decimal_separator: None,
    byte_order_mark: None,
    compression: None,
    file_name_template: None,
    hive_partitioning: None,
};

/// Stored in the parameters of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedConfiguration {
    pub name: String,
    pub definition: Definition,
    #[serde(rename = "balance")]
    pub balance_query: Option<BalanceQuery>,
    pub dimension_set: Option<DimensionSet>,
    #[serde(rename = "d365")]
    pub d365_config: Option<D365Config>,
}

impl ResolvedConfiguration {
    /// A resource that is missing or corrupt is None, and is reported in `problems`.
    pub async fn load(conn: &mut Conn, configuration: &Configuration, problems: &mut Problems) -> Result<Self> {
        let definition = configuration.definition.0.clone();
        Ok(Self {
            name: configuration.name.clone(),
            balance_query: load_reference(conn, &definition.settings, problems).await?,
            dimension_set: load_reference(conn, &definition.settings, problems).await?,
            d365_config: load_reference(conn, &definition.settings, problems).await?,
            definition,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.definition.settings
    }

    pub fn query(&self) -> &ExtractQuery {
        self.definition.query.as_ref().unwrap_or(&EMPTY_QUERY)
    }

    pub fn output(&self) -> &ExtractOutput {
        self.settings().output.as_ref().unwrap_or(&DEFAULT_OUTPUT)
    }

    pub fn has_custom_file_names(&self) -> bool {
        self.output().file_name_template.is_some() || self.output().has_hive_partitioning()
    }

    pub fn dynamic_filters(&self) -> &[DynamicFilter] {
        self.settings().dynamic_filtering.as_ref().map_or(&[], |filtering| &filtering.filters)
    }

    /// Returns None if the query names no table, or if its balance query is missing.
    pub fn find_source(&self) -> Option<Source> {
        if self.settings().balance_query_name.is_some() {
            return self.balance_query.as_ref().map(BalanceQuery::get_source);
        }
        let query = self.query();
        Some(Source::new(query.namespace.as_deref(), query.entity.as_deref()?))
    }

    pub fn get_source(&self) -> Result<Source> {
        self.find_source()
            .ok_or_else(|| Error::invalid_field("query.entity", "query.entity must name the table to read."))
    }

    /// Returns the input path under which problems of the source are reported.
    pub fn get_source_path(&self) -> &'static str {
        if self.balance_query.is_some() { BalanceQuery::REFERENCE_FIELD } else { "query" }
    }

    /// Returns the name of the data store that receives the records. None for a download.
    pub fn find_target_name(&self) -> Option<&str> {
        self.settings().target_name.as_deref().filter(|_| self.definition.upload_space != UploadSpace::Download)
    }

    /// Like `find_target_name`, but None unless the upload space is `upload_space`.
    pub fn find_target_name_for(&self, upload_space: UploadSpace) -> Option<&str> {
        self.find_target_name().filter(|_| self.definition.upload_space == upload_space)
    }

    /// Adds the name of the target to an outage error.
    pub fn add_target_name(&self, error: Error) -> Error {
        match self.find_target_name() {
            Some(name) => error.with_store_name(name),
            None => error,
        }
    }

    pub fn get_row_scopes(&self) -> Scopes {
        self.find_source().map(|source| source.get_row_scopes()).unwrap_or_default()
    }

    pub fn get_time_zone(&self) -> TimeZone {
        self.settings().scheduler.as_ref().map_or(TimeZone::UTC, Scheduler::get_time_zone)
    }

    pub fn is_excluded_dimension(&self, name: &str) -> bool {
        as_slice(&self.settings().excluded_dimensions).iter().any(|excluded| is_same_name(excluded, name))
    }

    /// Returns the cursor field that applies if the extract is incremental.
    pub fn find_cursor_field(&self) -> Option<&str> {
        let configured = self.query().cursor_field.as_deref();
        if self.find_source()?.is_integration_table() {
            return configured.filter(|name| is_same_name(name, "update_ts")).or(Some("id"));
        }
        configured
    }

    pub fn get_chunk_size(&self) -> usize {
        self.settings().chunk_size.map_or(usize::MAX, |size| size.max(1) as usize)
    }

    /// An extract to Kafka writes files only in a dry run.
    pub fn get_file_format(&self) -> &'static dyn Format {
        match self.definition.extract_type {
            ExtractType::Csv | ExtractType::D365Journal => format::CSV,
            ExtractType::Jsonl | ExtractType::Json => format::JSON_LINES,
            ExtractType::Parquet => format::PARQUET,
            ExtractType::Xlsx => format::XLSX,
        }
    }
}

async fn load_reference<T: NamedResource>(
    conn: &mut Conn,
    settings: &Settings,
    problems: &mut Problems,
) -> Result<Option<T>> {
    let Some(name) = T::get_reference(settings) else { return Ok(None) };
    let stored = resource_queries::get_resource::<T>(conn, name).await;
    Ok(problems.collect_errors(T::REFERENCE_FIELD, stored)?.map(|versioned| versioned.resource))
}

/// Returns the name of each data store that a live configuration reads or writes, with the name of that configuration.
pub async fn list_store_usages(conn: &mut Conn) -> Result<Vec<(String, String)>> {
    let mut usages = Vec::new();
    for configuration in queries::list_live(conn).await? {
        let resolved = ResolvedConfiguration::load(conn, &configuration, &mut Problems::default()).await?;
        let source_name = resolved.find_source().map(|source| source.store_name);
        for store_name in source_name.into_iter().chain(resolved.find_target_name().map(String::from)) {
            usages.push((store_name, configuration.name.clone()));
        }
    }
    Ok(usages)
}
