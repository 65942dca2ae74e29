//! The query of an extract, as users write it.

use async_graphql::{Enum, InputObject, SimpleObject};
use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::data::{Filter, FilterOperator};
use crate::operator::AggregateFunction;
use crate::schedule::Period;

/// The table, fields and rows that an extract reads. Rows are filtered, then aggregated, then sorted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "ExtractQueryInput")]
pub struct ExtractQuery {
    /// The name of the source data store. Null means `tables`, the integration tables.
    pub namespace: Option<String>,
    /// The name of the source table. Required unless `balanceQueryName` is set.
    pub entity: Option<String>,
    /// The fields to deliver, or with aggregations the fields to group by. Without aggregations, null means all.
    pub fields: Option<Vec<String>>,
    /// Conditions that a row must all satisfy. Null means all rows.
    pub filters: Option<Vec<Filter>>,
    /// The values to compute for each group.
    pub aggregations: Option<Vec<Aggregation>>,
    /// The fields to sort by, in ascending order with nulls last.
    pub clustering: Option<Vec<String>>,
    /// For `incremental`: a field whose values come from a monotonic clock or sequence. Integration tables use `id`
    /// by default, or `update_ts` to deliver changed records again.
    pub cursor_field: Option<String>,
    /// How far a time cursor stays behind the source's clock, so that rows which commit late are read. Rows that are
    /// read twice are delivered once. Null means 5 minutes on MySQL and MariaDB, and none elsewhere.
    pub cursor_lookback: Option<Period>,
}

/// A value that is computed for each group of rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "AggregationInput")]
pub struct Aggregation {
    /// The aggregate function.
    pub function: AggregateFunction,
    /// The input field. Null is allowed only for `COUNT`, which then counts rows.
    pub field: Option<String>,
    /// The name of the output field.
    pub name: String,
}

/// Filters whose values are computed for each run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "DynamicFilteringInput")]
pub struct DynamicFiltering {
    /// Conditions that a row must all satisfy.
    pub filters: Vec<DynamicFilter>,
}

/// Compares a field with either a relative date or a parameter of `runExtract`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "DynamicFilterInput")]
pub struct DynamicFilter {
    /// The field to compare.
    pub field: String,
    /// The comparison operator.
    pub operator: FilterOperator,
    /// The date to compare with. For a timestamp field it stands for the whole day. Null if `parameter` is set.
    pub relative_date: Option<RelativeDate>,
    /// The name of the parameter to compare with. Null if `relativeDate` is set.
    pub parameter: Option<String>,
}

/// A date relative to the run's date. That is the date, in the scheduler's time zone, of the run's `asOf`, or else of
/// its scheduled time, or else of its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RelativeDate {
    /// The run's date.
    Today,
    /// The day before the run's date.
    Yesterday,
    /// The first day of the current month.
    StartOfMonth,
    /// The first day of the previous month.
    StartOfPreviousMonth,
    /// The last day of the previous month.
    EndOfPreviousMonth,
    /// 1 January of the current year.
    StartOfYear,
    /// 31 December of the previous year.
    EndOfPreviousYear,
}

impl RelativeDate {
    pub(in crate::extract) fn to_date(self, today: NaiveDate) -> NaiveDate {
        let date = match self {
            Self::Today => Some(today),
            Self::Yesterday => today.pred_opt(),
            Self::StartOfMonth => today.with_day(1),
            Self::StartOfPreviousMonth => Self::EndOfPreviousMonth.to_date(today).with_day(1),
            Self::EndOfPreviousMonth => Self::StartOfMonth.to_date(today).pred_opt(),
            Self::StartOfYear => today.with_ordinal(1),
            Self::EndOfPreviousYear => Self::StartOfYear.to_date(today).pred_opt(),
        };
        // Only the first day that chrono can represent has no predecessor.
        date.unwrap_or(today)
    }
}

/// Treats an omitted list as empty.
pub fn as_slice<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::RelativeDate::*;

    #[test]
    fn relative_dates_cross_month_and_year_boundaries() {
        let cases = [
            ("2028-03-01", Yesterday, "2028-02-29"),
            ("2028-03-31", StartOfMonth, "2028-03-01"),
            ("2028-03-31", EndOfPreviousMonth, "2028-02-29"),
            ("2028-01-15", StartOfPreviousMonth, "2027-12-01"),
            ("2028-12-31", StartOfYear, "2028-01-01"),
            ("2028-01-01", EndOfPreviousYear, "2027-12-31"),
        ];
        for (today, relative_date, expected) in cases {
            assert_eq!(relative_date.to_date(today.parse().unwrap()).to_string(), expected);
        }
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn query() {
        assert_stored_json::<ExtractQuery>(
            r#"{"namespace":"shop","entity":"orders","fields":["a"],"filters":[{"field":"a","operator":"EQ","value":1}],"aggregations":[{"function":"SUM","field":"b","name":"c"}],"clustering":["a"],"cursor_field":"id","cursor_lookback":{"count":5,"unit":"MINUTES"}}"#,
        );
    }

    #[test]
    fn dynamic_filters() {
        assert_stored_json::<DynamicFiltering>(
            r#"{"filters":[{"field":"d","operator":"GTE","relative_date":"TODAY","parameter":"p"}]}"#,
        );
        assert_stored_json::<Vec<RelativeDate>>(
            r#"["TODAY","YESTERDAY","START_OF_MONTH","START_OF_PREVIOUS_MONTH","END_OF_PREVIOUS_MONTH","START_OF_YEAR","END_OF_PREVIOUS_YEAR"]"#,
        );
    }
}
