//! Conditions as SQL, with the same meaning as in `data::RowMatcher`.

use super::Dialect;
use super::expression::{build_comparable_column, build_decodable_column};
use super::syntax::{format_literal, join_list};
use crate::data::{Column, Condition, ConversionError, DataType, FilterOperator, Rounding, Value};
use crate::error::{Error, Result};

const TRUE: &str = "1 = 1";
const FALSE: &str = "1 = 0";

pub fn build_conjunction(dialect: &dyn Dialect, conditions: &[Condition]) -> Result<String> {
    if conditions.is_empty() { Ok(TRUE.into()) } else { join_conditions(dialect, conditions, " AND ") }
}

fn join_conditions(dialect: &dyn Dialect, conditions: &[Condition], operator: &str) -> Result<String> {
    let operands = conditions.iter().map(|condition| build_condition(dialect, condition));
    Ok(format!("({})", operands.collect::<Result<Vec<_>>>()?.join(operator)))
}

fn build_condition(dialect: &dyn Dialect, condition: &Condition) -> Result<String> {
    match condition {
        Condition::Compare { column, operator, values } => build_comparison(dialect, column, *operator, values),
        Condition::AnyOf(operands) if operands.is_empty() => Ok(FALSE.into()),
        Condition::AnyOf(operands) => join_conditions(dialect, operands, " OR "),
        Condition::AllOf(operands) => build_conjunction(dialect, operands),
        Condition::KeyIn(set) => Ok(build_key_in(dialect, &set.columns, set.keys.iter().map(Vec::as_slice))),
        Condition::ByZone(..) => Err(Error::internal("Condition::ByZone is only valid for files")),
    }
}

fn build_comparison(
    dialect: &dyn Dialect,
    column: &Column,
    operator: FilterOperator,
    values: &[Value<'_>],
) -> Result<String> {
    use FilterOperator::*;
    let value = build_decodable_column(dialect, column);
    let operand = values.first().unwrap_or(&Value::Null);
    let sql_operator = match operator {
        IsNull => return Ok(format!("{value} IS NULL")),
        IsNotNull => return Ok(format!("{value} IS NOT NULL")),
        Eq | In => return Ok(build_value_in(dialect, column, values)),
        Ne | NotIn => {
            return Ok(format!("({value} IS NOT NULL AND NOT ({}))", build_value_in(dialect, column, values)));
        }
        Contains => return Ok(build_position_test(dialect, &value, operand, "> 0")),
        StartsWith => return Ok(build_position_test(dialect, &value, operand, "= 1")),
        Lt => "<",
        Lte => "<=",
        Gt => ">",
        Gte => ">=",
    };
    let bound = format_operand(dialect, column, operand)
        .map_err(|error| Error::invalid_input(format!("The filter's value for \"{}\" {error}.", column.name)))?;
    Ok(format!("{} {sql_operator} {bound}", build_comparable_column(dialect, column)))
}

/// Applies `test` to the position of `substring` in the expression `value`.
fn build_position_test(dialect: &dyn Dialect, value: &str, substring: &Value<'_>, test: &str) -> String {
    match format_literal(dialect, &Value::text(substring.to_string())) {
        Ok(literal) => {
            format!("{}({}, {literal}) {test}", dialect.get_position_function(), dialect.collate_by_bytes(value))
        }
        // No stored text contains what the database cannot represent.
        Err(_) => FALSE.into(),
    }
}

/// Formats `value` as a literal that can be compared with `column`.
fn format_operand(dialect: &dyn Dialect, column: &Column, value: &Value<'_>) -> Result<String, ConversionError> {
    let data_type = match (column.data_type, value) {
        // An untyped column stores a fraction as a float, which equals no text.
        (DataType::Any, Value::Decimal(_)) => DataType::Float64,
        (declared, _) => declared.to_unbounded(),
    };
    format_literal(dialect, value.clone().convert(data_type, Rounding::Never).as_ref().unwrap_or(value))
}

fn build_value_in(dialect: &dyn Dialect, column: &Column, values: &[Value<'_>]) -> String {
    if column.data_type != DataType::Json || values.is_empty() {
        return build_key_in(dialect, std::slice::from_ref(column), values.chunks(1));
    }
    let mut documents = Vec::new();
    for value in values {
        let mut document = Vec::new();
        value.write_json(&mut document);
        documents.push(String::from_utf8_lossy(&document).into_owned());
    }
    format!("({})", dialect.build_json_in(&build_decodable_column(dialect, column), &documents))
}

fn build_key_in<'a>(dialect: &dyn Dialect, columns: &[Column], keys: impl Iterator<Item = &'a [Value<'a>]>) -> String {
    let mut literals = join_list(keys.filter_map(|key| format_key(dialect, columns, key)));
    if literals.is_empty() {
        return FALSE.into();
    }
    if columns.len() > 1 {
        literals = dialect.format_row_list(&literals);
    }
    let exact_operands = join_list(columns.iter().map(|column| build_comparable_column(dialect, column)));
    let exact_test = format!("({exact_operands}) IN ({literals})");
    let needs_native_test = |column: &Column| {
        matches!(column.data_type, DataType::Text { .. }) && dialect.can_compare_natively(column, &literals)
    };
    if !columns.iter().any(needs_native_test) {
        return exact_test;
    }
    // An index on text applies only under the column's own collation, which may match more rows than the exact test.
    let native_operands = join_list(columns.iter().map(|column| {
        if needs_native_test(column) {
            build_decodable_column(dialect, column)
        } else {
            build_comparable_column(dialect, column)
        }
    }));
    format!("(({native_operands}) IN ({literals}) AND {exact_test})")
}

/// None if the database cannot represent `key`, and so has no row with it.
fn format_key(dialect: &dyn Dialect, columns: &[Column], key: &[Value<'_>]) -> Option<String> {
    let literals = columns.iter().zip(key).map(|(column, value)| format_operand(dialect, column, value).ok());
    let literals = literals.collect::<Option<Vec<_>>>()?.join(", ");
    Some(if columns.len() == 1 { literals } else { format!("({literals})") })
}
