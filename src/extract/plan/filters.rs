//! Binds the filters of an extract to its table, and to the date and the parameters of a run.

use chrono::{NaiveDate, NaiveTime};
use serde_json::{Map, Value as JsonValue};

use crate::connector::Table;
use crate::data::{Column, Condition, DataType, DateTime, Filter, FilterOperator, Json, TimeZone, Value, temporal};
use crate::error::{Error, Problems, Result};
use crate::extract::configuration::{BalanceQuery, DynamicFilter, RelativeDate, as_slice};

/// The inputs of filter binding that differ between runs.
pub struct FilterContext {
    /// The date that relative dates are counted from.
    pub today: NaiveDate,
    time_zone: TimeZone,
    /// None if the configuration is only being validated.
    parameters: Option<Map<String, JsonValue>>,
}

impl FilterContext {
    pub fn new(as_of: DateTime, time_zone: TimeZone, parameters: Map<String, JsonValue>) -> Self {
        Self { today: time_zone.to_local(as_of.0).date(), time_zone, parameters: Some(parameters) }
    }

    pub(super) fn for_validation(time_zone: TimeZone) -> Self {
        Self { parameters: None, ..Self::new(DateTime::now(), time_zone, Map::new()) }
    }

    pub(super) fn bind_filters(&self, filters: &[Filter], table: &Table) -> Result<Vec<Condition>> {
        Ok(self.expand_all_dates(filters, Filter::bind_to_columns(filters, &table.columns)?))
    }

    /// Returns None for a filter with a parameter during validation.
    pub(super) fn bind_dynamic_filter(&self, filter: &DynamicFilter, table: &Table) -> Result<Option<Condition>> {
        let DynamicFilter { field, operator, relative_date, parameter } = filter;
        let column = table.get_column(field).map_err(|error| Error::invalid_field("field", error.to_string()))?;
        if let Some(date) = relative_date {
            return self.bind_relative_date(column, *operator, *date).map(Some);
        }
        let (Some(name), Some(parameters)) = (parameter, &self.parameters) else { return Ok(None) };
        let value = parameters.get(name).cloned().map(Json);
        let filter = Filter { field: Some(field.clone()), operator: Some(*operator), value, any_of: None };
        match self.bind_filters(&[filter], table) {
            Ok(mut conditions) => Ok(conditions.pop()),
            Err(Error::InvalidInput(mut problems)) => {
                for problem in &mut problems.0 {
                    problem.field = Some("parameter".into());
                }
                Err(Error::InvalidInput(problems))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn bind_balance_query(&self, query: &BalanceQuery, table: &Table) -> Result<Vec<Condition>> {
        let mut problems = Problems::default();
        let filters = problems.collect_errors("filters", self.bind_filters(as_slice(&query.filters), table))?;
        let date_range = problems.collect_errors("dateField", self.bind_date_range(query, table))?;
        problems.into_result()?;
        Ok([filters, date_range].into_iter().flatten().flatten().collect())
    }

    fn bind_date_range(&self, query: &BalanceQuery, table: &Table) -> Result<Vec<Condition>> {
        let column = table.get_column(&query.date_field)?;
        let mut conditions = vec![self.bind_relative_date(column, FilterOperator::Lte, query.get_last_day())?];
        if let Some(since) = query.since {
            // The movement since the end of a period excludes that period's last day.
            let operator = match since {
                RelativeDate::EndOfPreviousMonth | RelativeDate::EndOfPreviousYear => FilterOperator::Gt,
                _ => FilterOperator::Gte,
            };
            conditions.push(self.bind_relative_date(column, operator, since)?);
        }
        Ok(conditions)
    }

    fn bind_relative_date(&self, column: &Column, operator: FilterOperator, date: RelativeDate) -> Result<Condition> {
        self.compare_with_day(column, operator, date.to_date(self.today))
            .ok_or_else(|| Error::invalid_input(format!("The field \"{}\" is not a date or timestamp.", column.name)))
    }

    /// `conditions` are the bound forms of `filters`.
    fn expand_all_dates(&self, filters: &[Filter], conditions: Vec<Condition>) -> Vec<Condition> {
        filters.iter().zip(conditions).map(|(filter, condition)| self.expand_dates(filter, condition)).collect()
    }

    /// Rewrites each comparison of a timestamp with a date, so that the date stands for its whole day. Binding has
    /// converted the date to a timestamp, so `filter` is needed to recognize it.
    fn expand_dates(&self, filter: &Filter, condition: Condition) -> Condition {
        use FilterOperator::*;
        match condition {
            Condition::AnyOf(alternatives) => {
                Condition::AnyOf(self.expand_all_dates(as_slice(&filter.any_of), alternatives))
            }
            Condition::Compare { ref column, operator, ref values } if may_contain_timestamps(column) => {
                let days = parse_operands_as_dates(filter);
                if days.iter().all(Option::is_none) {
                    return condition;
                }
                let (operand_operator, combine): (_, fn(_) -> _) = match operator {
                    Contains | StartsWith => return condition,
                    In => (Eq, Condition::AnyOf),
                    NotIn => (Ne, Condition::AllOf),
                    other => (other, Condition::AllOf),
                };
                let mut comparisons = Vec::new();
                for (day, value) in days.into_iter().zip(values) {
                    let by_day = day.and_then(|day| self.compare_with_day(column, operand_operator, day));
                    comparisons
                        .push(by_day.unwrap_or_else(|| Condition::compare(column, operand_operator, value.clone())));
                }
                combine(comparisons)
            }
            other => other,
        }
    }

    /// Returns None if `column` cannot be compared with a date.
    fn compare_with_day(&self, column: &Column, operator: FilterOperator, day: NaiveDate) -> Option<Condition> {
        let compare_as = |data_type| self.compare_with_day_as(data_type, column, operator, day);
        if !column.is_untyped() {
            return compare_as(column.data_type);
        }
        // Such a column can mix timestamps with and without a time zone, whose days start at different values.
        let local_type = if column.text_options.is_some() { DataType::TIMESTAMP } else { column.data_type };
        Some(Condition::ByZone(column.clone(), [compare_as(DataType::INSTANT)?, compare_as(local_type)?].into()))
    }

    fn compare_with_day_as(
        &self,
        data_type: DataType,
        column: &Column,
        operator: FilterOperator,
        day: NaiveDate,
    ) -> Option<Condition> {
        use FilterOperator::*;
        let day_start = self.get_start_of_day(day, data_type)?;
        let next_day_start = self.get_start_of_day(day.succ_opt()?, data_type)?;
        let is_before = |bound| Condition::compare(column, Lt, bound);
        let is_at_or_after = |bound| Condition::compare(column, Gte, bound);
        Some(match operator {
            Lt => is_before(day_start),
            Lte => is_before(next_day_start),
            Gt => is_at_or_after(next_day_start),
            Gte => is_at_or_after(day_start),
            Ne => Condition::AnyOf(vec![is_before(day_start), is_at_or_after(next_day_start)]),
            _ => Condition::AllOf(vec![is_at_or_after(day_start), is_before(next_day_start)]),
        })
    }

    fn get_start_of_day(&self, day: NaiveDate, data_type: DataType) -> Option<Value<'static>> {
        let days = temporal::days_from_date(day);
        Some(match data_type {
            DataType::Date => Value::Date(days),
            DataType::Instant(_) => {
                let midnight = self.time_zone.resolve_local_time(day.and_time(NaiveTime::MIN))?;
                Value::Instant(temporal::micros_from_instant(midnight))
            }
            DataType::Timestamp(_) => Value::Timestamp(temporal::micros_from_days(days)?),
            // ISO 8601 text sorts chronologically.
            DataType::Text { .. } | DataType::Any => Value::text(day.to_string()),
            _ => return None,
        })
    }
}

/// Returns one item for each operand of `filter`: None if that operand is not a date without a time.
fn parse_operands_as_dates(filter: &Filter) -> Vec<Option<NaiveDate>> {
    let operands = match filter.value.as_ref().map(|json| &json.0) {
        Some(JsonValue::Array(items)) => &items[..],
        single => single.map(std::slice::from_ref).unwrap_or_default(),
    };
    operands.iter().map(|operand| operand.as_str()?.parse().ok()).collect()
}

fn may_contain_timestamps(column: &Column) -> bool {
    column.is_untyped() || matches!(column.data_type, DataType::Timestamp(_) | DataType::Instant(_))
}
