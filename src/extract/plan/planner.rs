//! Builds a plan, and collects the problems of all fields on the way.

use super::filters::FilterContext;
use super::model::{IncrementalRead, JournalIndices, Plan};
use super::period::SplitPeriod;
use crate::checkpoint::Cursor;
use crate::connector::{Capabilities, OrderBy, Select, Table};
use crate::data::{Column, Condition, DataType, is_same_name};
use crate::error::{Error, Problems, Result};
use crate::extract::configuration::{
    Aggregation, BalanceQuery, D365Config, DimensionSet, NamedResource, ResolvedConfiguration, UploadSpace, as_slice,
};
use crate::operator::{self, Aggregate, AggregateFunction};

pub fn build_plan(
    configuration: &ResolvedConfiguration,
    capabilities: &Capabilities,
    table: &Table,
    filter_context: &FilterContext,
) -> Result<Plan> {
    let mut planner = Planner::new(configuration, table);
    let conditions = planner.bind_conditions(filter_context)?;
    let delivered_column_count = planner.add_delivered_columns();
    let mut delivery = planner.resolve_delivery_columns()?;
    let cursor_column = planner.resolve_cursor_column();
    let Planner { mut columns, aggregates, is_grouped, problems, .. } = planner;
    problems.into_result()?;

    // Without aggregates, these are all columns.
    let group_columns = columns[..columns.len() - aggregates.len()].to_vec();
    let mut select = Select::new(table, group_columns.clone()).filter(conditions);
    for (index, column) in group_columns.iter().enumerate() {
        if is_grouped || delivery.split_index == Some(index) {
            select.exact_columns.push(column.name.clone());
        }
    }
    let incremental = cursor_column.map(|column| plan_incremental_read(&column, &mut select)).transpose()?;

    let mut local_aggregation = None;
    if !is_grouped {
        columns.clone_from(&select.columns);
    } else if incremental.is_none() && can_source_aggregate(capabilities, &columns, &aggregates) {
        select.aggregates = aggregates;
    } else {
        // An incremental run must drop the rows that were already delivered before it aggregates.
        let aggregates = select_aggregate_inputs(aggregates, &mut select);
        let emits_empty_total = incremental.is_none();
        local_aggregation = Some(operator::Aggregation { group_columns, aggregates, emits_empty_total });
    }

    let split_period = plan_split_period(configuration, &mut columns, &mut delivery)?;
    if configuration.definition.upload_space == UploadSpace::Kafka && delivery.message_key_indices.is_empty() {
        delivery.message_key_indices.extend(delivery.split_index);
    }
    let partition_index = delivery.split_index.filter(|_| configuration.output().has_hive_partitioning());
    let partition_key =
        partition_index.map(|index| get_partition_key(&columns, index, delivered_column_count)).transpose()?;

    let mut local_sort_indices = delivery.sort_indices;
    if capabilities.supports_queries
        && split_period.is_none()
        && local_aggregation.is_none()
        && local_sort_indices.iter().all(|index| is_typed(&columns[*index]))
    {
        select.order = local_sort_indices.drain(..).map(|index| OrderBy::ascending(&columns[index].name)).collect();
    }
    Ok(Plan {
        select,
        incremental,
        local_aggregation,
        local_sort_indices,
        columns,
        delivered_column_count,
        is_grouped,
        split_index: delivery.split_index,
        split_period,
        partition_key,
        message_key_indices: delivery.message_key_indices,
        journal: delivery.journal,
    })
}

/// With `splitBy.granularity`, appends the period to `columns`, and splits by it in place of the date.
fn plan_split_period(
    configuration: &ResolvedConfiguration,
    columns: &mut Vec<Column>,
    delivery: &mut DeliveryColumns,
) -> Result<Option<SplitPeriod>> {
    let unit = configuration.settings().split_by.as_ref().and_then(|split_by| split_by.granularity);
    let Some((unit, date_index)) = unit.zip(delivery.split_index) else { return Ok(None) };
    let period = SplitPeriod::new(date_index, &columns[date_index], unit, configuration.get_time_zone())
        .map_err(|error| Error::invalid_field("splitBy.granularity", error.to_string()))?;
    delivery.split_index = Some(columns.len());
    delivery.sort_indices[0] = columns.len();
    delivery.sort_indices.push(date_index);
    columns.push(period.column.clone());
    Ok(Some(period))
}

fn get_partition_key(columns: &[Column], partition_index: usize, delivered_count: usize) -> Result<String> {
    let key = &columns[partition_index].name;
    let other_names: Vec<_> =
        (0..delivered_count).filter(|index| *index != partition_index).map(|index| &columns[index].name).collect();
    let message = if other_names.is_empty() {
        format!("hivePartitioning moves \"{key}\" to the names of directories, which leaves no field for the files.")
    } else if other_names.iter().any(|name| is_same_name(name, key)) {
        format!("hivePartitioning names the directories \"{key}\", which is also the name of a delivered field.")
    } else {
        return Ok(key.clone());
    };
    Err(Error::invalid_field("output.hivePartitioning", message))
}

/// A row is identified by its primary key, or else by all its columns, and by its cursor value.
fn plan_incremental_read(cursor_column: &Column, select: &mut Select) -> Result<IncrementalRead> {
    let table = &select.table;
    let key_columns = if table.primary_key.is_empty() {
        table.list_stored_columns().cloned().collect()
    } else {
        table.get_key_columns()?
    };
    let mut identity_indices = Vec::new();
    for column in key_columns.iter().chain([cursor_column]) {
        identity_indices.push(find_or_add_column(&mut select.columns, column));
    }
    Ok(IncrementalRead { cursor_index: find_or_add_column(&mut select.columns, cursor_column), identity_indices })
}

fn can_source_aggregate(capabilities: &Capabilities, result_columns: &[Column], aggregates: &[Aggregate]) -> bool {
    let input_columns = aggregates.iter().filter_map(|aggregate| aggregate.column.as_ref());
    capabilities.supports_queries && result_columns.iter().chain(input_columns).all(is_typed)
}

/// Adds the input column of each aggregate to `select`, and pairs the aggregate with that column's index.
fn select_aggregate_inputs(aggregates: Vec<Aggregate>, select: &mut Select) -> Vec<(Aggregate, Option<usize>)> {
    let mut with_inputs = Vec::new();
    for aggregate in aggregates {
        let input_index = aggregate.column.as_ref().map(|column| find_or_add_column(&mut select.columns, column));
        with_inputs.push((aggregate, input_index));
    }
    with_inputs
}

/// A source cannot group or order by a column whose values vary in type.
fn is_typed(column: &Column) -> bool {
    column.data_type != DataType::Any
}

fn find_or_add_column(columns: &mut Vec<Column>, column: &Column) -> usize {
    columns.iter().position(|existing| existing.name == column.name).unwrap_or_else(|| {
        columns.push(column.clone());
        columns.len() - 1
    })
}

/// Accepts untyped and text-file columns too, whose values are checked when they are summed.
pub(super) fn require_numeric(column: &Column) -> Result<()> {
    if column.data_type.is_numeric() || column.data_type == DataType::Any || column.text_options.is_some() {
        return Ok(());
    }
    Err(Error::invalid_input(format!(
        "The field \"{}\" is not numeric, so it cannot be summed or averaged.",
        column.name
    )))
}

/// The result columns that the delivery needs. See the fields of `Plan`.
#[derive(Default)]
struct DeliveryColumns {
    split_index: Option<usize>,
    journal: Option<JournalIndices>,
    message_key_indices: Vec<usize>,
    sort_indices: Vec<usize>,
}

/// Resolves field names to result columns.
struct Planner<'a> {
    configuration: &'a ResolvedConfiguration,
    table: &'a Table,
    is_grouped: bool,
    /// The result columns. If rows are grouped: the group columns, followed by one column for each of `aggregates`.
    columns: Vec<Column>,
    aggregates: Vec<Aggregate>,
    problems: Problems,
}

impl<'a> Planner<'a> {
    fn new(configuration: &'a ResolvedConfiguration, table: &'a Table) -> Self {
        let is_grouped = configuration.balance_query.is_some()
            || configuration.settings().dimension_set_name.is_some()
            || !as_slice(&configuration.query().aggregations).is_empty();
        let problems = Problems::default();
        Self { configuration, table, is_grouped, columns: Vec::new(), aggregates: Vec::new(), problems }
    }

    /// Records an error as a problem at `path`.
    fn collect_problem<T>(&mut self, path: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.problems.add(path, error.to_string())).ok()
    }

    fn bind_conditions(&mut self, context: &FilterContext) -> Result<Vec<Condition>> {
        let configuration = self.configuration;
        let bound = context.bind_filters(as_slice(&configuration.query().filters), self.table);
        let mut conditions = self.problems.collect_errors("query.filters", bound)?.unwrap_or_default();
        if let Some(balance_query) = &configuration.balance_query {
            let bound = context.bind_balance_query(balance_query, self.table);
            conditions.extend(self.problems.collect_errors(BalanceQuery::REFERENCE_FIELD, bound)?.unwrap_or_default());
        }
        for (index, filter) in configuration.dynamic_filters().iter().enumerate() {
            let bound = context.bind_dynamic_filter(filter, self.table);
            let path = format!("dynamicFiltering.filters[{index}]");
            conditions.extend(self.problems.collect_errors(&path, bound)?.flatten());
        }
        Ok(conditions)
    }

    /// Returns the number of delivered columns.
    fn add_delivered_columns(&mut self) -> usize {
        let configuration = self.configuration;
        let query = configuration.query();
        let mut amount_fields: &[String] = &[];
        if let Some(balance_query) = &configuration.balance_query {
            amount_fields = &balance_query.amount_fields;
            for name in &balance_query.group_by {
                self.add_table_column(BalanceQuery::REFERENCE_FIELD, name);
            }
        }
        for (index, name) in as_slice(&query.fields).iter().enumerate() {
            if !amount_fields.iter().any(|amount_field| is_same_name(amount_field, name)) {
                self.add_table_column(&format!("query.fields[{index}]"), name);
            }
        }
        for name in configuration.dimension_set.iter().flat_map(|set| &set.dimensions) {
            if !configuration.is_excluded_dimension(name) {
                self.add_table_column(DimensionSet::REFERENCE_FIELD, name);
            }
        }
        if !self.is_grouped && as_slice(&query.fields).is_empty() {
            self.columns = self.table.list_stored_columns().cloned().collect();
        }

        for field in amount_fields {
            let name = self.table.get_column(field).map_or(field, |column| &column.name).clone();
            let sum = Aggregation { function: AggregateFunction::Sum, field: Some(field.clone()), name };
            self.add_aggregate(&sum, &|_| BalanceQuery::REFERENCE_FIELD.into());
        }
        for (index, aggregation) in as_slice(&query.aggregations).iter().enumerate() {
            self.add_aggregate(aggregation, &|field| format!("query.aggregations[{index}].{field}"));
        }

        let delivered_count = self.columns.len();
        if self.is_grouped && self.aggregates.is_empty() {
            if delivered_count == 0 && configuration.dimension_set.is_some() {
                self.problems.add("excludedDimensions", "excludedDimensions leaves no field to deliver.");
            }
            // A `Select` groups only if it has an aggregate, so this adds one that is not delivered.
            let count = Aggregation { function: AggregateFunction::Count, field: None, name: "#rows".into() };
            self.add_aggregate(&count, &|_| DimensionSet::REFERENCE_FIELD.into());
        }
        delivered_count
    }

    fn add_table_column(&mut self, path: &str, name: &str) {
        if let Some(column) = self.collect_problem(path, self.table.get_column(name)) {
            find_or_add_column(&mut self.columns, column);
        }
    }

    /// `get_path` returns the path at which a problem of a field of `aggregation` is reported.
    fn add_aggregate(&mut self, aggregation: &Aggregation, get_path: &dyn Fn(&str) -> String) {
        use AggregateFunction::*;
        let Aggregation { function, field, name } = aggregation.clone();
        self.problems.validate_name(get_path("name"), &name);
        if self.columns.iter().any(|column| is_same_name(&column.name, &name)) {
            self.problems.add(get_path("name"), format!("Another delivered field is named \"{name}\"."));
        }
        let input = match (field.map(|field| self.table.get_column(&field).cloned()), function) {
            (None, Count) => Ok(None),
            (None, _) => Err(Error::invalid_input("field is required unless function is COUNT.")),
            (Some(Ok(column)), Sum | Avg) => require_numeric(&column).map(|()| Some(column)),
            (Some(Ok(column)), Min | Max) => column.require_order().map(|()| Some(column)),
            (Some(column), _) => column.map(Some),
        };
        let aggregate = Aggregate { function, column: self.collect_problem(&get_path("field"), input).flatten(), name };
        self.columns.push(aggregate.get_output_column());
        self.aggregates.push(aggregate);
    }

    /// Rows are sorted by split value first, so that only one file is open at a time, and then by journal and voucher.
    fn resolve_delivery_columns(&mut self) -> Result<DeliveryColumns> {
        let configuration = self.configuration;
        let settings = configuration.settings();
        let upload_space = configuration.definition.upload_space;
        let mut delivery = DeliveryColumns::default();
        if let Some(split_by) = &settings.split_by {
            let index = self.resolve_field("splitBy.attribute", &split_by.attribute);
            delivery.split_index = Some(index);
            delivery.sort_indices.push(index);
        }
        if let (UploadSpace::D365, Some(d365_config)) = (upload_space, &configuration.d365_config) {
            let journal = self.resolve_journal_fields(d365_config);
            delivery.sort_indices.extend(journal.journal_name);
            delivery.sort_indices.push(journal.voucher);
            delivery.journal = Some(journal);
        }
        delivery.sort_indices.extend(self.resolve_fields("query.clustering", &configuration.query().clustering));
        if let (UploadSpace::Kafka, Some(kafka_config)) = (upload_space, &settings.kafka_target_config) {
            delivery.message_key_indices = self.resolve_fields("kafkaTargetConfig.keyFields", &kafka_config.key_fields);
            delivery.sort_indices.extend(self.add_record_identity_columns()?);
        }
        Ok(delivery)
    }

    /// Returns the index of the result column `name`. If rows are not grouped, any column of the table can be added.
    /// After a problem the index is meaningless, and the plan is discarded.
    fn resolve_field(&mut self, path: &str, name: &str) -> usize {
        let index = match self.table.get_column(name) {
            table_column if !self.is_grouped => {
                table_column.map(|column| find_or_add_column(&mut self.columns, column))
            }
            table_column => Column::find_index(&self.columns, name).map_err(|error| match table_column {
                Ok(_) => {
                    Error::invalid_input(format!("The rows are not grouped by \"{name}\". Add it to query.fields."))
                }
                Err(_) => error,
            }),
        };
        self.collect_problem(path, index).unwrap_or_default()
    }

    fn resolve_fields(&mut self, path: &str, names: &Option<Vec<String>>) -> Vec<usize> {
        let mut indices = Vec::new();
        for (index, name) in as_slice(names).iter().enumerate() {
            indices.push(self.resolve_field(&format!("{path}[{index}]"), name));
        }
        indices
    }

    fn resolve_journal_fields(&mut self, config: &D365Config) -> JournalIndices {
        let configuration = self.configuration;
        let mut resolve = |name: &str| self.resolve_field(D365Config::REFERENCE_FIELD, name);
        let journal_name = config.journal_name_field.as_deref().map(&mut resolve);
        let mut account_segments = Vec::new();
        for name in &config.account_display_value {
            account_segments.push((!configuration.is_excluded_dimension(name)).then(|| resolve(name)));
        }
        JournalIndices {
            journal_name,
            account_segments,
            voucher: resolve(&config.voucher_field),
            date: resolve(&config.date_field),
            currency: resolve(&config.currency_field),
            amount: resolve(&config.amount_field),
        }
    }

    /// A Kafka record id is a hash of the result row, so this adds the primary key or the line number to make rows
    /// unique. If the table has neither, it returns the columns to sort by, so that equal rows are adjacent and can
    /// be numbered.
    fn add_record_identity_columns(&mut self) -> Result<Vec<usize>> {
        if self.is_grouped {
            return Ok(Vec::new());
        }
        let mut key_columns = self.table.get_key_columns()?;
        if key_columns.is_empty() || self.table.has_several_files() {
            key_columns.extend(self.table.line_column.clone());
        }
        if key_columns.is_empty() {
            return Ok(self.table.columns.iter().map(|column| find_or_add_column(&mut self.columns, column)).collect());
        }
        for column in &key_columns {
            find_or_add_column(&mut self.columns, column);
        }
        Ok(Vec::new())
    }

    fn resolve_cursor_column(&mut self) -> Option<Column> {
        let configuration = self.configuration;
        let name = configuration.find_cursor_field().filter(|_| configuration.settings().incremental)?;
        self.collect_problem("query.cursorField", Cursor::find_column(self.table, name))
    }
}
