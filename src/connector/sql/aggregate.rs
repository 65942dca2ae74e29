//! Aggregates as SQL expressions.

use super::Dialect;
use super::expression::{
    build_column_reference, build_comparable_column, build_decodable_column, build_enum_index, build_enum_label,
};
use crate::data::{Column, DataType};
use crate::operator::{Aggregate, AggregateFunction};

pub fn build_aggregate(dialect: &dyn Dialect, aggregate: &Aggregate) -> String {
    let Some(column) = &aggregate.column else { return "count(*)".into() };
    match aggregate.function {
        AggregateFunction::Count => format!("count({})", build_column_reference(dialect, column)),
        AggregateFunction::Min => build_extremum(dialect, "min", column),
        AggregateFunction::Max => build_extremum(dialect, "max", column),
        AggregateFunction::Sum => dialect.build_sum(column, &build_decodable_column(dialect, column)),
        AggregateFunction::Avg => build_mean(dialect, column),
    }
}

/// The expression by which `aggregate` is sorted.
pub fn build_aggregate_sort_key(dialect: &dyn Dialect, aggregate: &Aggregate) -> String {
    let enum_column = aggregate.column.as_ref().filter(|column| !column.enum_labels.is_empty());
    match (aggregate.function, enum_column) {
        (AggregateFunction::Min, Some(column)) => format!("min({})", build_enum_index(dialect, column)),
        (AggregateFunction::Max, Some(column)) => format!("max({})", build_enum_index(dialect, column)),
        _ => build_aggregate(dialect, aggregate),
    }
}

fn build_extremum(dialect: &dyn Dialect, function: &str, column: &Column) -> String {
    if column.enum_labels.is_empty() {
        dialect.build_extremum(function, &build_comparable_column(dialect, column), column.data_type)
    } else {
        build_enum_label(dialect, column, &format!("{function}({})", build_enum_index(dialect, column)))
    }
}

fn build_mean(dialect: &dyn Dialect, column: &Column) -> String {
    let value = build_decodable_column(dialect, column);
    if column.data_type.is_float() {
        return dialect.build_float_mean(&value);
    }
    let column_scale = match column.data_type {
        DataType::Int16 | DataType::Int32 | DataType::Int64 => Some(0),
        DataType::Decimal(Some(size)) => Some(size.scale),
        _ => None,
    };
    dialect.build_exact_mean(&value, column_scale.map(|scale| scale + Aggregate::MEAN_EXTRA_SCALE))
}
