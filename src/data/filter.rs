//! Filters as users write them: their validation, and their binding to the columns of a table.

use async_graphql::{InputObject, SimpleObject};
use serde::{Deserialize, Serialize};
use serde_json::Value as JsonValue;

use super::{
    Column, Condition, ConversionError, DataType, Decimal, FilterOperator, Json, Rounding, Subtype, TextParseOptions,
    Value, check_value_depth,
};
use crate::error::{Error, Problems, Result};
use crate::limits::MAX_FILTER_DEPTH;

/// Either one comparison (`field`, `operator` and `value`) or `anyOf`. A row must match every filter of a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "FilterInput")]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// The name of the field to compare. Null with `anyOf`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// The comparison. Null with `anyOf`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<FilterOperator>,
    /// The operand, which is converted to the field's type. Give decimals and large integers as strings. An array for
    /// `IN` and `NOT_IN`. Null for `IS_NULL` and `IS_NOT_NULL`, and with `anyOf`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
    /// Filters of which a row must match at least one. Null in a comparison.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub any_of: Option<Vec<Filter>>,
}

/// A well-formed filter.
enum ParsedFilter<'a> {
    Compare { field: &'a str, operator: FilterOperator, operands: &'a [JsonValue] },
    AnyOf(&'a [Filter]),
}

impl Filter {
    /// Checks the structure of `filters`, without knowing their table.
    pub fn validate(filters: &[Filter], path: &str, problems: &mut Problems) {
        Self::validate_at_depth(filters, path, 0, problems);
    }

    /// The depth limits keep every document that contains a filter within the recursion limit of the JSON parser.
    fn validate_at_depth(filters: &[Filter], path: &str, depth: usize, problems: &mut Problems) {
        for (index, filter) in filters.iter().enumerate() {
            let path = format!("{path}[{index}]");
            match filter.parse() {
                Ok(ParsedFilter::AnyOf(_)) if depth == MAX_FILTER_DEPTH => {
                    problems.add(path, format!("anyOf may be nested at most {MAX_FILTER_DEPTH} deep."));
                }
                Ok(ParsedFilter::AnyOf(filters)) => {
                    Self::validate_at_depth(filters, &format!("{path}.anyOf"), depth + 1, problems);
                }
                Ok(ParsedFilter::Compare { .. }) => {
                    if let Some(value) = &filter.value {
                        check_value_depth(&value.0, &format!("{path}.value"), problems);
                    }
                }
                Err(message) => problems.add(path, message),
            }
        }
    }

    /// The problems of an error have relative paths such as `[0].value`, for `Problems::collect_errors`.
    pub fn bind_to_columns(filters: &[Filter], columns: &[Column]) -> Result<Vec<Condition>> {
        let mut problems = Problems::default();
        let mut conditions = Vec::new();
        for (index, filter) in filters.iter().enumerate() {
            conditions.extend(problems.collect_errors(&format!("[{index}]"), filter.to_condition(columns))?);
        }
        problems.into_result().map(|()| conditions)
    }

    fn to_condition(&self, columns: &[Column]) -> Result<Condition> {
        let mut problems = Problems::default();
        let condition = match self.parse().map_err(Error::invalid_input)? {
            ParsedFilter::AnyOf(filters) => {
                problems.collect_errors("anyOf", Self::bind_to_columns(filters, columns))?.map(Condition::AnyOf)
            }
            ParsedFilter::Compare { field, operator, operands } => {
                let index = problems.collect_errors("field", Column::find_index(columns, field))?;
                index.map(|index| bind_comparison(&columns[index], operator, operands)).transpose()?
            }
        };
        condition.ok_or(Error::InvalidInput(problems))
    }

    fn parse(&self) -> Result<ParsedFilter<'_>, &'static str> {
        use FilterOperator::*;
        let value = self.value.as_ref().map(|json| &json.0).filter(|json| !json.is_null());
        let (field, operator) = match (&self.any_of, &self.field, self.operator, value) {
            (Some(filters), None, None, None) if !filters.is_empty() => return Ok(ParsedFilter::AnyOf(filters)),
            (Some(_), ..) => return Err("anyOf needs at least one filter, and no field, operator or value beside it."),
            (None, Some(field), Some(operator), _) if !field.trim().is_empty() => (field, operator),
            _ => return Err("A filter needs a field and an operator, or anyOf."),
        };
        let operands = match (operator, value) {
            (IsNull | IsNotNull, None) => &[],
            (IsNull | IsNotNull, Some(_)) => return Err("IS_NULL and IS_NOT_NULL take no value."),
            (In | NotIn, Some(JsonValue::Array(items))) if !items.contains(&JsonValue::Null) => &items[..],
            (In | NotIn, _) => return Err("IN and NOT_IN need an array of values, none of them null."),
            (Contains | StartsWith, Some(value)) if !value.is_string() => {
                return Err("CONTAINS and STARTS_WITH need a string.");
            }
            (_, Some(value)) => std::slice::from_ref(value),
            (_, None) => return Err("This operator needs a value. To find nulls, use IS_NULL."),
        };
        Ok(ParsedFilter::Compare { field, operator, operands })
    }
}

fn bind_comparison(column: &Column, operator: FilterOperator, operands: &[JsonValue]) -> Result<Condition> {
    if operator.is_range() {
        column.require_order().map_err(|error| Error::invalid_field("operator", error.to_string()))?;
    }
    if operator.is_range() && !column.enum_labels.is_empty() {
        return bind_enum_range(column, operator, operands);
    }
    let values = operands.iter().map(|json| convert_operand(json, column, operator)).collect::<Result<_>>()?;
    Ok(Condition::Compare { column: column.clone(), operator, values })
}

/// Enums are ordered by declaration and not by their text, so a range becomes the list of its labels.
fn bind_enum_range(column: &Column, operator: FilterOperator, operands: &[JsonValue]) -> Result<Condition> {
    let labels = &column.enum_labels;
    let bound = operands.first().and_then(JsonValue::as_str);
    let Some(index) = labels.iter().position(|label| Some(label.as_str()) == bound) else {
        let message = format!("The value for \"{}\" is not a label of its enum: {}.", column.name, labels.join(", "));
        return Err(Error::invalid_field("value", message));
    };
    let matching_labels = match operator {
        FilterOperator::Lt => &labels[..index],
        FilterOperator::Lte => &labels[..=index],
        FilterOperator::Gt => &labels[index + 1..],
        _ => &labels[index..],
    };
    if matching_labels.is_empty() {
        return Ok(Condition::AnyOf(Vec::new()));
    }
    let values = matching_labels.iter().map(|label| Value::text(label.clone())).collect();
    Ok(Condition::Compare { column: column.clone(), operator: FilterOperator::In, values })
}

fn convert_operand(json: &JsonValue, column: &Column, operator: FilterOperator) -> Result<Value<'static>> {
    let is_csv_column = column.text_options.is_some();
    let to_input_error =
        |error: ConversionError| Error::invalid_field("value", format!("The value for \"{}\" {error}.", column.name));
    // An integration table's undeclared field is untyped too, but is computed, and cannot reject text that does not parse.
    let is_file_column = column.is_untyped() && !column.computed;
    if operator.is_range()
        && is_file_column
        && let Some(text) = json.as_str()
        && let Some(bound) = parse_range_bound(text, column.text_options.unwrap_or_default()).map_err(to_input_error)?
    {
        return Ok(bound);
    }
    let data_type = match operator {
        FilterOperator::Contains | FilterOperator::StartsWith => DataType::TEXT,
        // A CSV cell is parsed as the type of the operand, so that 9 is less than 10.
        _ if is_csv_column => DataType::Any,
        _ => column.data_type.to_unbounded(),
    };
    if let (Some(Subtype::Duration), DataType::Time(_)) = (&column.subtype, data_type)
        && let Some(duration) = json.as_str().and_then(Value::parse_duration)
    {
        return Ok(duration);
    }
    Value::from_api_json(json, data_type, Rounding::Never).map(Value::into_owned).map_err(to_input_error)
}

/// Parses a string operand as a number or a timestamp, so that `"9.5"` is below a file's text `10`. A plain number is
/// read as such, and any other notation as a cell with `options` is. None for other text, which is compared as text.
fn parse_range_bound(text: &str, options: TextParseOptions) -> Result<Option<Value<'static>>, ConversionError> {
    if let Some(number) = Decimal::parse(text) {
        return Ok(number.is_finite().then_some(Value::Decimal(number)));
    }
    for data_type in [DataType::DECIMAL, DataType::TIMESTAMP] {
        match Value::text(text.to_owned()).convert_with_options(data_type, Rounding::Never, options) {
            Ok(bound) => return Ok(Some(bound)),
            Err(error) if error.is_ambiguity() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{BatchBuilder, RowMatcher};

    #[test]
    fn a_range_on_an_enum_follows_the_declaration_order() {
        use FilterOperator::*;
        let labels = ["low", "medium", "high"];
        let columns = [Column { enum_labels: labels.map(String::from).into(), ..Column::new("v", DataType::TEXT) }];
        let list_matches = |operator, bound: &str| -> Result<String> {
            let matcher = RowMatcher::new(&[bind_comparison(&columns[0], operator, &[bound.into()])?], &columns)?;
            let is_match = |label: &&str| {
                let mut row = BatchBuilder::default();
                row.push_value(&Value::text(*label), DataType::TEXT);
                matcher.matches(row.end_row())
            };
            Ok(labels.into_iter().filter(is_match).collect::<Vec<_>>().join(","))
        };
        for (operator, expected) in [(Lt, "low"), (Lte, "low,medium"), (Gt, "high"), (Gte, "medium,high")] {
            assert_eq!(list_matches(operator, "medium").unwrap(), expected);
        }
        assert_eq!(list_matches(Gt, "high").unwrap(), "");
        assert!(list_matches(Gt, "other").unwrap_err().to_string().contains("not a label"));
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn filters() {
        assert_stored_json::<Vec<Filter>>(
            r#"[{"field":"a","operator":"IN","value":[1.10,"b"]},{"any_of":[{"field":"a","operator":"IS_NULL"}]}]"#,
        );
        assert_stored_json::<Vec<FilterOperator>>(
            r#"["EQ","NE","LT","LTE","GT","GTE","IN","NOT_IN","CONTAINS","STARTS_WITH","IS_NULL","IS_NOT_NULL"]"#,
        );
    }
}
