//! A transfer that deletes repeats its `sourceFilters` in `destinationFilters`. If one side compares text and the other a
//! number or a time, a row can be outside the source's filter and inside the destination's, and would be deleted.

use super::destination::Destination;
use super::source::Source;
use crate::data::{Column, Condition, DataType, Filter, FilterOperator, Rounding, Value};
use crate::error::Problems;
use crate::transfer::Definition;

/// A filter without `anyOf`, and its parts as they are bound to a table.
#[derive(Clone, Copy)]
struct Comparison<'a> {
    filter: &'a Filter,
    column: &'a Column,
    operator: FilterOperator,
    operands: &'a [Value<'static>],
}

pub(super) struct FilterPairs<'a> {
    pub definition: &'a Definition,
    pub source: &'a Source,
    pub destination: &'a Destination,
    /// Whether `delete` can scan the keys of the source, and the source parses text as the type of any operand.
    pub can_scan_keys: bool,
}

impl<'a> FilterPairs<'a> {
    /// Conditions for the source rows that match `sourceFilters` as either side compares them. `delete` keeps the
    /// destination rows of all of those. None if the sides agree.
    pub fn build_widened_conditions(&self) -> Option<Vec<Condition>> {
        let filters = &self.definition.source_filters;
        let comparisons = list_comparisons(filters, &self.source.conditions);
        let has_mismatch =
            comparisons.iter().any(|source| self.can_widen(source) && self.find_mismatch(source).is_some());
        has_mismatch.then(|| self.widen_conditions(filters, &self.source.conditions))
    }

    fn widen_conditions(&self, filters: &[Filter], conditions: &[Condition]) -> Vec<Condition> {
        let mut widened = Vec::new();
        for (filter, condition) in filters.iter().zip(conditions) {
            if let (Some(alternatives), Condition::AnyOf(bound)) = (&filter.any_of, condition) {
                widened.push(Condition::AnyOf(self.widen_conditions(alternatives, bound)));
            } else if let Some(source) = to_comparison(filter, condition)
                && self.can_widen(&source)
                && let Some(Comparison { operator, operands, .. }) = self.find_mismatch(&source)
            {
                let alternative =
                    Condition::Compare { column: source.column.clone(), operator, values: operands.to_vec() };
                widened.push(Condition::AnyOf(vec![condition.clone(), alternative]));
            } else {
                widened.push(condition.clone());
            }
        }
        widened
    }

    fn can_widen(&self, source: &Comparison<'_>) -> bool {
        let is_untyped = source.column.text_options.is_some() || source.column.data_type == DataType::Any;
        self.can_scan_keys && self.definition.delete && !self.definition.delete_all && is_untyped
    }

    /// Reports the numbers and times that are compared as text, where the conditions cannot be widened. Whole numbers
    /// for equality are accepted, since their usual text compares as they do.
    pub fn validate(&self, problems: &mut Problems) {
        if !self.definition.delete && !self.definition.delete_all {
            return;
        }
        for source in list_comparisons(&self.definition.source_filters, &self.source.conditions) {
            let Some(destination) = self.find_mismatch(&source).filter(|_| !self.can_widen(&source)) else { continue };
            let depends_on_type = |operand: &Value<'static>| {
                operand.data_type().is_some_and(|data_type| data_type.is_numeric())
                    && (source.operator.is_range() || operand.to_string().contains('.'))
            };
            if source.operands.iter().chain(destination.operands).any(depends_on_type) {
                let message = format!(
                    "The filter on \"{}\" compares text on one side and numbers on the other, so rows that the source \
                     still has could be deleted. Give the field one type on both sides, or filter by another field.",
                    destination.column.name
                );
                problems.add("destinationFilters", message);
            } else if source.operands.iter().chain(destination.operands).any(is_time)
                && !compares_like_time(&source, &destination)
            {
                let remedy = if is_time_type(source.column.data_type) {
                    "use GTE and LT with dates such as 2024-01-31"
                } else if source.column.is_untyped() {
                    "use a range filter and a destination field of a time type"
                } else {
                    "convert it in a sourceQuery"
                };
                let message = format!(
                    "The filter on \"{}\" compares text on one side and times on the other, so rows that the source \
                     still has could be deleted. Give the field one type on both sides, or {remedy}.",
                    destination.column.name
                );
                problems.add("destinationFilters", message);
            }
        }
    }

    /// The destination's filter that repeats `source` on the copy of its field, if only one of the two compares text.
    fn find_mismatch(&self, source: &Comparison<'_>) -> Option<Comparison<'a>> {
        let Self { definition, destination, .. } = *self;
        let source_index = Column::find_index(&self.source.table.columns, &source.column.name).ok()?;
        let is_copy = |column: &Column| {
            let mut copies =
                destination.mappings.iter().filter(|mapping| mapping.get_copied_index() == Some(source_index));
            copies
                .any(|mapping| destination.table.get_column(mapping.name()).is_ok_and(|copy| copy.name == column.name))
        };
        let is_text = |operand: &Value<'static>| matches!(operand, Value::Text(_));
        list_comparisons(&definition.destination_filters, &destination.filters).into_iter().find(|other| {
            other.filter.operator == source.filter.operator
                && format_value(other.filter) == format_value(source.filter)
                && is_copy(other.column)
                && source.operands.iter().zip(other.operands).any(|(left, right)| is_text(left) != is_text(right))
        })
    }
}

fn is_time_type(data_type: DataType) -> bool {
    matches!(data_type, DataType::Date | DataType::Time(_) | DataType::Timestamp(_) | DataType::Instant(_))
}

fn is_time(operand: &Value<'static>) -> bool {
    operand.data_type().is_some_and(is_time_type)
}

/// Whether the text that Ferryline writes for the times of `source` matches `destination` exactly when those times
/// match `source`. The format of any other text is unknown.
fn compares_like_time(source: &Comparison<'_>, destination: &Comparison<'_>) -> bool {
    let source_type = source.column.data_type;
    let is_range = source.operator.is_range();
    // Other columns may store another format. A `Z` or a sign breaks the order of the text.
    let follows_own_text = matches!(destination.column.data_type, DataType::Text { .. })
        && (!is_range || matches!(source_type, DataType::Date | DataType::Timestamp(_)));
    // A date is a prefix of the text of its midnight, and so sorts directly before it.
    let accepts_date =
        source_type == DataType::Date || matches!(source.operator, FilterOperator::Gte | FilterOperator::Lt);
    is_time_type(source_type)
        && source.operands.iter().zip(destination.operands).all(|(time, text)| {
            let text = text.to_string();
            let date = time.clone().convert(DataType::Date, Rounding::Never);
            (follows_own_text && time.to_string() == text)
                || (accepts_date && date.is_ok_and(|date| date.to_string() == text))
        })
}

/// Without quotes, so that `"9.5"` equals `9.5`.
fn format_value(filter: &Filter) -> Option<String> {
    filter.value.as_ref().map(|value| value.0.to_string().replace('"', ""))
}

fn to_comparison<'a>(filter: &'a Filter, condition: &'a Condition) -> Option<Comparison<'a>> {
    match condition {
        Condition::Compare { column, operator, values } => {
            Some(Comparison { filter, column, operator: *operator, operands: values })
        }
        _ => None,
    }
}

/// `conditions` are `filters` after `Filter::bind_to_columns`.
fn list_comparisons<'a>(filters: &'a [Filter], conditions: &'a [Condition]) -> Vec<Comparison<'a>> {
    let mut comparisons = Vec::new();
    for (filter, condition) in filters.iter().zip(conditions) {
        match (&filter.any_of, condition) {
            (Some(alternatives), Condition::AnyOf(bound)) => comparisons.extend(list_comparisons(alternatives, bound)),
            _ => comparisons.extend(to_comparison(filter, condition)),
        }
    }
    comparisons
}
