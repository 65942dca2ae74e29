//! Filters that are bound to columns. Databases evaluate them as SQL, and other sources with `RowMatcher`.

use std::sync::Arc;

use async_graphql::Enum;
use serde::{Deserialize, Serialize};

use super::{Column, Value};

/// How a filter compares a field with its value. As in SQL, a null field matches only `IS_NULL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FilterOperator {
    /// Equal to the value.
    Eq,
    /// Not equal to the value.
    Ne,
    /// Less than the value.
    Lt,
    /// Less than or equal to the value.
    Lte,
    /// Greater than the value.
    Gt,
    /// Greater than or equal to the value.
    Gte,
    /// Equal to one of an array of values.
    In,
    /// Equal to none of an array of values.
    NotIn,
    /// Contains the string, case-sensitively. No character is a wildcard.
    Contains,
    /// Starts with the string, case-sensitively. No character is a wildcard.
    StartsWith,
    /// The field is null. Takes no value.
    IsNull,
    /// The field is not null. Takes no value.
    IsNotNull,
}

impl FilterOperator {
    /// Whether it depends on the order of values.
    pub fn is_range(self) -> bool {
        matches!(self, Self::Lt | Self::Lte | Self::Gt | Self::Gte)
    }
}

#[derive(Clone, Debug)]
pub enum Condition {
    /// `values` has as many operands as `operator` takes, converted to the type of `column`.
    Compare {
        column: Column,
        operator: FilterOperator,
        values: Vec<Value<'static>>,
    },
    /// False if it is empty.
    AnyOf(Vec<Condition>),
    /// True if it is empty.
    AllOf(Vec<Condition>),
    KeyIn(Arc<KeySet>),
    /// For a file's timestamps. The first condition applies to a value that has a time zone, the second to any other.
    ByZone(Column, Box<[Condition; 2]>),
}

/// Keys to look up, at most a few thousand. Each has one non-null value for each of `columns`.
#[derive(Clone, Debug)]
pub struct KeySet {
    pub columns: Vec<Column>,
    pub keys: Vec<Vec<Value<'static>>>,
}

impl Condition {
    pub fn compare(column: &Column, operator: FilterOperator, value: Value<'_>) -> Self {
        Self::Compare { column: column.clone(), operator, values: vec![value.into_owned()] }
    }

    pub fn is_null(column: &Column) -> Self {
        Self::Compare { column: column.clone(), operator: FilterOperator::IsNull, values: Vec::new() }
    }

    /// Returns the columns that it reads, possibly with duplicates.
    pub fn list_columns(&self) -> Vec<&Column> {
        match self {
            Self::Compare { column, .. } | Self::ByZone(column, _) => vec![column],
            Self::AnyOf(conditions) | Self::AllOf(conditions) => {
                conditions.iter().flat_map(Self::list_columns).collect()
            }
            Self::KeyIn(key_set) => key_set.columns.iter().collect(),
        }
    }
}
