//! SQL functions and a collation that make SQLite compare and aggregate values as the other databases do.

use std::cmp::Ordering;

use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{Value as SqliteValue, ValueRef};
use rusqlite::{Connection, Result};

use super::types::{Affinity, parse_type};
use super::values;
use crate::data::{DataType, Decimal, ExactSum, MeanScale, Value};

pub fn register_functions(connection: &mut Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_collation("ferryline_decimal", compare_decimals)?;
    connection.create_scalar_function("ferryline_canonical", 2, flags, canonicalize_value)?;
    connection.create_scalar_function("ferryline_json_in", 2, flags, is_json_in)?;
    connection.create_aggregate_function("ferryline_sum", 1, flags, ExactAggregate::Sum)?;
    connection.create_aggregate_function("ferryline_avg", -1, flags, ExactAggregate::Mean)
}

/// Text that is not a number sorts last.
fn compare_decimals(left: &str, right: &str) -> Ordering {
    match (Decimal::parse(left), Decimal::parse(right)) {
        (Some(left), Some(right)) => Value::Decimal(left).compare(&Value::Decimal(right)).unwrap_or(Ordering::Equal),
        (left_decimal, right_decimal) => left_decimal.is_none().cmp(&right_decimal.is_none()).then(left.cmp(right)),
    }
}

/// Returns the first argument as this connector would store it for the type that the second names. A decimal is
/// returned as text.
fn canonicalize_value(context: &mut Context<'_>) -> Result<SqliteValue> {
    let data_type = *context.get_or_create_aux(1, |name| name.as_str().map(parse_type))?;
    let value = values::decode_value(context.get_raw(0), data_type);
    let mut text = Vec::new();
    Ok(match values::encode_value(&value, Affinity::Text, &mut text).unwrap_or(context.get_raw(0)) {
        ValueRef::Null => SqliteValue::Null,
        ValueRef::Integer(number) => SqliteValue::Integer(number),
        ValueRef::Real(number) => SqliteValue::Real(number),
        ValueRef::Text(text) => SqliteValue::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => SqliteValue::Blob(bytes.to_vec()),
    })
}

/// Whether the first argument equals, by value, an item of the JSON array in the second.
fn is_json_in(context: &mut Context<'_>) -> Result<bool> {
    let items = context.get_or_create_aux(1, |array| {
        serde_json::from_slice::<Vec<Box<serde_json::value::RawValue>>>(array.as_bytes().unwrap_or_default())
    })?;
    let value = values::decode_value(context.get_raw(0), DataType::Json);
    let is_json = matches!(value, Value::Json(_));
    Ok(is_json && items.iter().any(|item| value.is_equivalent(&Value::Json(item.get().into()), DataType::Json)))
}

enum ExactAggregate {
    Sum,
    /// An optional second argument is the scale of the result. Null means `MeanScale::Extended`.
    Mean,
}

struct Accumulator {
    sum: ExactSum,
    mean_scale: MeanScale,
}

impl Aggregate<Accumulator, Option<String>> for ExactAggregate {
    fn init(&self, context: &mut Context<'_>) -> Result<Accumulator> {
        let mean_scale = if context.len() > 1 {
            context.get::<Option<u16>>(1)?.map_or(MeanScale::Extended, MeanScale::Fixed)
        } else {
            MeanScale::Unrounded
        };
        Ok(Accumulator { sum: ExactSum::default(), mean_scale })
    }

    fn step(&self, context: &mut Context<'_>, accumulator: &mut Accumulator) -> Result<()> {
        match values::decode_value(context.get_raw(0), DataType::DECIMAL) {
            Value::Null => {}
            Value::Decimal(decimal) => accumulator.sum.add(&decimal),
            _ => return Err(rusqlite::Error::UserFunctionError("a value of SUM or AVG is not a number".into())),
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, accumulator: Option<Accumulator>) -> Result<Option<String>> {
        let Some(accumulator) = accumulator.filter(|accumulator| accumulator.sum.count() > 0) else { return Ok(None) };
        let result = match self {
            Self::Sum => accumulator.sum.get_sum(),
            Self::Mean => accumulator.sum.get_mean(accumulator.mean_scale),
        };
        match result {
            Some(decimal) => Ok(Some(decimal.to_string())),
            None => Err(rusqlite::Error::UserFunctionError("the result of SUM or AVG is too large".into())),
        }
    }
}
