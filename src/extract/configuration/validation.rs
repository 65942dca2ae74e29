//! The validation of a configuration that needs no connection to a data store. `plan::validation` has the rest.

use super::model::{ExtractType, UploadSpace};
use super::query::{DynamicFilter, as_slice};
use super::resolved::ResolvedConfiguration;
use crate::catalog::Conn;
use crate::data::{Filter, FilterOperator, is_same_name};
use crate::data_store::{DataStoreRegistry, StoreClient, TABLES_STORE_NAME};
use crate::error::{Problems, Result};

/// The only validation that applies to drafts too.
pub fn validate_syntax(configuration: &ResolvedConfiguration, problems: &mut Problems) {
    problems.validate_name("extractConfigurationName", &configuration.name);
    Filter::validate(as_slice(&configuration.query().filters), "query.filters", problems);
    configuration.definition.get_run_settings().validate(problems);
    if let Some(lookback) = configuration.query().cursor_lookback {
        lookback.validate("query.cursorLookback", problems);
    }
}

pub fn validate_schedule(configuration: &ResolvedConfiguration, problems: &mut Problems) {
    let settings = configuration.settings();
    if settings.end_date.is_some_and(|end_date| end_date <= configuration.definition.start_date) {
        problems.add("endDate", "endDate must be after startDate.");
    }
    let Some(scheduler) = &settings.scheduler else { return };
    scheduler.validate("scheduler", problems);
    if !*scheduler.disabled && configuration.dynamic_filters().iter().any(|filter| filter.parameter.is_some()) {
        let message = "A scheduled run has no parameters, but a dynamic filter needs one. Disable the scheduler.";
        problems.add("scheduler", message);
    }
}

/// Validates the settings that determine what a run reads and where it delivers.
pub async fn validate_run_settings(
    conn: &mut Conn,
    stores: &DataStoreRegistry,
    configuration: &ResolvedConfiguration,
    problems: &mut Problems,
) -> Result<()> {
    validate_source(configuration, problems);
    validate_excluded_dimensions(configuration, problems);
    for (index, filter) in configuration.dynamic_filters().iter().enumerate() {
        if let Some(message) = find_dynamic_filter_problem(filter) {
            problems.add(format!("dynamicFiltering.filters[{index}]"), message);
        }
    }
    validate_incremental(configuration, problems);
    validate_delivery(configuration, problems);
    configuration.output().validate(&configuration.definition, problems);
    if let Some(name) = configuration.find_target_name()
        && let Some(target) =
            problems.collect_errors("targetName", stores.open_store_with_connection(conn, name).await)?
    {
        validate_target(configuration.definition.upload_space, name, &target, problems);
    }
    Ok(())
}

fn validate_source(configuration: &ResolvedConfiguration, problems: &mut Problems) {
    let query = configuration.query();
    match (&query.entity, &configuration.settings().balance_query_name) {
        (None, None) => problems.add("query.entity", "Set query.entity or balanceQueryName."),
        (Some(_), Some(_)) => problems.add("query.entity", "Set either query.entity or balanceQueryName, not both."),
        _ => {}
    }
    if let (Some(namespace), Some(balance_query)) = (&query.namespace, &configuration.balance_query)
        && !is_same_name(namespace, balance_query.namespace.as_deref().unwrap_or(TABLES_STORE_NAME))
    {
        let message = format!("The balance query does not read the data store \"{namespace}\". Omit query.namespace.");
        problems.add("query.namespace", message);
    }
}

fn validate_excluded_dimensions(configuration: &ResolvedConfiguration, problems: &mut Problems) {
    let settings = configuration.settings();
    for (index, excluded) in as_slice(&settings.excluded_dimensions).iter().enumerate() {
        let path = format!("excludedDimensions[{index}]");
        match &configuration.dimension_set {
            Some(set) if !set.dimensions.iter().any(|dimension| is_same_name(dimension, excluded)) => {
                problems.add(path, format!("The dimension set \"{}\" has no dimension \"{excluded}\".", set.name));
            }
            None if settings.dimension_set_name.is_none() => {
                problems.add(path, "excludedDimensions requires dimensionSetName.");
            }
            _ => {}
        }
    }
}

fn find_dynamic_filter_problem(filter: &DynamicFilter) -> Option<&'static str> {
    use FilterOperator::*;
    match (filter.relative_date, &filter.parameter, filter.operator) {
        (Some(_), Some(_), _) | (None, None, _) => Some("Set exactly one of relativeDate and parameter."),
        (Some(_), None, Eq | Ne | Lt | Lte | Gt | Gte) => None,
        (Some(_), None, _) => Some("relativeDate requires the operator EQ, NE, LT, LTE, GT or GTE."),
        (None, Some(_), IsNull | IsNotNull) => {
            Some("IS_NULL and IS_NOT_NULL take no parameter. Move this filter to query.filters.")
        }
        (None, Some(_), _) => None,
    }
}

fn validate_incremental(configuration: &ResolvedConfiguration, problems: &mut Problems) {
    let settings = configuration.settings();
    if settings.hold_late_data_until_new_group_is_found && settings.split_by.is_none() {
        let message = "holdLateDataUntilNewGroupIsFound requires splitBy, whose values are the groups.";
        problems.add("holdLateDataUntilNewGroupIsFound", message);
    }
    if !settings.incremental {
        return;
    }
    if settings.balance_query_name.is_some() {
        problems.add("incremental", "incremental cannot be combined with balanceQueryName: a balance sums all rows.");
        return;
    }
    let cursor_field = configuration.find_cursor_field();
    match (&configuration.query().cursor_field, cursor_field) {
        (Some(configured), Some(effective)) if !is_same_name(configured, effective) => {
            let message =
                format!("The cursorField of an integration table must be id or update_ts, not \"{configured}\".");
            problems.add("query.cursorField", message);
        }
        (None, None) if configuration.find_source().is_some() => {
            let message = "incremental requires query.cursorField: a field whose value increases with every new row.";
            problems.add("query.cursorField", message);
        }
        _ => {}
    }
    for (index, filter) in configuration.dynamic_filters().iter().enumerate() {
        if can_match_rows_behind_cursor(filter, cursor_field) {
            let message = format!(
                "The dynamic filter on \"{}\" can skip rows when incremental is true. Use relativeDate with GT or GTE, \
                 or with EQ, LT or LTE on the cursor field.",
                filter.field
            );
            problems.add(format!("dynamicFiltering.filters[{index}]"), message);
        }
    }
}

/// Returns whether a later run could match a row that an earlier run filtered out and moved the cursor past.
/// Relative dates only increase, so a lower bound is safe. An upper bound is safe on the cursor field, since the
/// cursor stops at the highest row that matches the filters.
fn can_match_rows_behind_cursor(filter: &DynamicFilter, cursor_field: Option<&str>) -> bool {
    use FilterOperator::*;
    match filter.operator {
        _ if filter.parameter.is_some() => true,
        Gt | Gte => false,
        Eq | Lt | Lte => !cursor_field.is_some_and(|cursor_field| is_same_name(cursor_field, &filter.field)),
        _ => true,
    }
}

fn validate_delivery(configuration: &ResolvedConfiguration, problems: &mut Problems) {
    use ExtractType::*;
    let upload_space = configuration.definition.upload_space;
    let settings = configuration.settings();
    let (allowed_types, message): (&[_], _) = match upload_space {
        UploadSpace::Download | UploadSpace::Storage => (
            &[Csv, Jsonl, Parquet, Xlsx],
            "uploadSpace DOWNLOAD or STORAGE requires extractType CSV, JSONL, PARQUET or XLSX.",
        ),
        UploadSpace::Kafka => (&[Json], "uploadSpace KAFKA requires extractType JSON."),
        UploadSpace::D365 => (&[D365Journal], "uploadSpace D365 requires extractType D365_JOURNAL."),
    };
    if !allowed_types.contains(&configuration.definition.extract_type) {
        problems.add("extractType", message);
    }
    if let Some(chunk_size) = settings.chunk_size
        && chunk_size < 1
    {
        problems.add("chunkSize", format!("chunkSize must be at least 1, not {chunk_size}."));
    }
    if upload_space != UploadSpace::Download && settings.target_name.is_none() {
        problems.add("targetName", "targetName is required unless uploadSpace is DOWNLOAD.");
    }
    match (upload_space, &settings.kafka_target_config) {
        (UploadSpace::Kafka, None) => {
            problems.add("kafkaTargetConfig", "uploadSpace KAFKA requires kafkaTargetConfig.")
        }
        (UploadSpace::Kafka, Some(kafka_config)) => {
            problems.require_non_blank("kafkaTargetConfig.topic", &kafka_config.topic);
            problems.require_non_blank("kafkaTargetConfig.entityName", &kafka_config.entity_name);
        }
        (UploadSpace::D365, _) if settings.d365_config_name.is_none() => {
            problems.add("d365ConfigName", "uploadSpace D365 requires d365ConfigName.");
        }
        _ => {}
    }
}

fn validate_target(upload_space: UploadSpace, target_name: &str, target: &StoreClient, problems: &mut Problems) {
    let expected_prefix = match (upload_space, target) {
        (UploadSpace::Download, _)
        | (UploadSpace::Storage, StoreClient::Files(_))
        | (UploadSpace::Kafka, StoreClient::Kafka(_))
        | (UploadSpace::D365, StoreClient::D365(_)) => return,
        (UploadSpace::Storage, _) => "file: or s3://",
        (UploadSpace::Kafka, _) => "kafka://",
        (UploadSpace::D365, _) => "d365://",
    };
    let message =
        format!("For this uploadSpace, the URL of the data store \"{target_name}\" must start with {expected_prefix}.");
    problems.add("targetName", message);
}
