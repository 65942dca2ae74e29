//! Temporary values that release a row's value in a unique key. The database may reject any of them, by a check
//! constraint or a type's limits, so each type has several strategies to try.

use std::ops::Range;

use crate::connector::{Reader, Select};
use crate::data::temporal::MICROS_PER_DAY;
use crate::data::{DataType, Rounding, Value};
use crate::error::Result;
use crate::operator::{Aggregate, AggregateFunction, Spool, collect_into_spool};
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{for_each_row, get_cell, read_rows};

/// An ordinal is a number, or a date as a number of days.
#[derive(Clone, Copy)]
pub enum PlaceholderStrategy {
    /// `start`, `start + step` and so on, as ordinals.
    Sequence {
        start: i64,
        step: i64,
    },
    /// The old value plus this ordinal distance. It suits a narrow column in a composite key.
    Offset(i64),
    /// A random prefix and the row's number before the old text, which keeps the form of an email address.
    Prefixed(u32),
    /// `~` and the row's number, for short columns.
    Short,
    /// Random digits and letters in place of those of the old text, for a fixed format.
    SameFormat,
    RandomBytes,
    Null,
}

/// Returns the strategies for the field at `field_index`, best first. They avoid the values in the destination, and
/// those of `inserts` and `updates`.
pub async fn list_strategies(
    destination: &mut dyn Reader,
    node: &PlanNode,
    field_index: usize,
    inserts: &mut Spool,
    updates: &mut Spool,
) -> Result<Vec<PlaceholderStrategy>> {
    let column = &node.destination_columns[field_index];
    match column.data_type {
        DataType::Text { .. } | DataType::Any => {
            return Ok(vec![
                PlaceholderStrategy::Prefixed(rand::random()),
                PlaceholderStrategy::Short,
                PlaceholderStrategy::SameFormat,
            ]);
        }
        DataType::Uuid | DataType::Binary { .. } => return Ok(vec![PlaceholderStrategy::RandomBytes]),
        DataType::Boolean | DataType::Json | DataType::Time(_) => return Ok(Vec::new()),
        _ => {}
    }
    let build_aggregate =
        |function, name: &str| Aggregate { function, column: Some(column.clone()), name: name.into() };
    let aggregates =
        vec![build_aggregate(AggregateFunction::Min, "minimum"), build_aggregate(AggregateFunction::Max, "maximum")];
    let select = Select { aggregates, ..Select::new(&node.destination_table, Vec::new()) };
    let mut stored_bounds = collect_into_spool(read_rows(destination, &select)).await?;

    let mut bounds = None;
    extend_bounds(&mut bounds, &mut stored_bounds, 0..2, column.data_type)?;
    for rows in [inserts, updates] {
        extend_bounds(&mut bounds, rows, field_index..field_index + 1, column.data_type)?;
    }
    let (minimum, maximum) = bounds.unwrap_or((0, 0));
    let span = maximum.saturating_sub(minimum).saturating_add(1);
    Ok(vec![
        PlaceholderStrategy::Sequence { start: maximum.saturating_add(1), step: 1 },
        PlaceholderStrategy::Sequence { start: minimum.saturating_sub(1), step: -1 },
        PlaceholderStrategy::Offset(span),
        PlaceholderStrategy::Offset(-span),
    ])
}

/// Extends the minimum and maximum in `bounds` by the ordinals at `cell_indices` of `rows`.
fn extend_bounds(
    bounds: &mut Option<(i64, i64)>,
    rows: &mut Spool,
    cell_indices: Range<usize>,
    data_type: DataType,
) -> Result<()> {
    for_each_row(rows, |row| {
        for index in cell_indices.clone() {
            if let Some(ordinal) = get_ordinal(&get_cell(row, index).decode(data_type)) {
                let (minimum, maximum) = bounds.unwrap_or((ordinal, ordinal));
                *bounds = Some((minimum.min(ordinal), maximum.max(ordinal)));
            }
        }
        Ok(())
    })
}

/// Returns the greatest whole number, or number of days, that is not above `value`.
fn get_ordinal(value: &Value<'_>) -> Option<i64> {
    match value {
        Value::Int(number) => Some(*number),
        Value::Date(days) => Some((*days).into()),
        Value::Timestamp(micros) | Value::Instant(micros) => Some(micros.div_euclid(MICROS_PER_DAY)),
        Value::Real(_) | Value::Float(_) | Value::Decimal(_) => {
            Some(value.to_string().parse::<f64>().ok()?.floor() as i64)
        }
        _ => None,
    }
}

fn convert_ordinal(ordinal: i64, data_type: DataType) -> Option<Value<'static>> {
    Some(match data_type {
        DataType::Date => Value::Date(ordinal.try_into().ok()?),
        DataType::Timestamp(_) => Value::Timestamp(ordinal.checked_mul(MICROS_PER_DAY)?),
        DataType::Instant(_) => Value::Instant(ordinal.checked_mul(MICROS_PER_DAY)?),
        _ => Value::Int(ordinal),
    })
}

impl PlaceholderStrategy {
    /// Returns the placeholder for the row with `row_number` and `old_value`, or None if it does not fit `data_type`.
    pub fn build_value(self, row_number: u64, old_value: &Value<'_>, data_type: DataType) -> Option<Value<'static>> {
        let value = match self {
            Self::Null => return Some(Value::Null),
            Self::Sequence { start, step } => convert_ordinal(start.checked_add(step * row_number as i64)?, data_type)?,
            Self::Offset(distance) => convert_ordinal(get_ordinal(old_value)?.checked_add(distance)?, data_type)?,
            Self::Prefixed(prefix) => {
                let unique = format!("t{prefix:08x}{row_number}x");
                let max_chars =
                    if let DataType::Text { max_chars: Some(max), .. } = data_type { max as usize } else { usize::MAX };
                let old_value = old_value.to_string();
                let excess = old_value.chars().count().saturating_sub(max_chars.checked_sub(unique.len())?);
                Value::text(unique + &old_value.chars().skip(excess).collect::<String>())
            }
            Self::Short => Value::text(format!("~{row_number:x}")),
            Self::SameFormat => Value::text(old_value.to_string().chars().map(randomize_character).collect::<String>()),
            Self::RandomBytes => match data_type {
                DataType::Binary { max_bytes } => {
                    let length = if let Value::Binary(old_value) = old_value { old_value.len().max(16) } else { 16 };
                    let length = max_bytes.map_or(length, |max| length.min(max as usize));
                    Value::Binary((0..length).map(|_| rand::random::<u8>()).collect())
                }
                _ => Value::Uuid(uuid::Uuid::new_v4().into_bytes()),
            },
        };
        value.convert(data_type, Rounding::Never).ok()
    }
}

fn randomize_character(character: char) -> char {
    match character {
        '0'..='9' => rand::random_range('0'..='9'),
        'a'..='z' => rand::random_range('a'..='z'),
        'A'..='Z' => rand::random_range('A'..='Z'),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixed_placeholder_fits_its_column_and_keeps_the_end_of_the_text() {
        let data_type = DataType::Text { max_chars: Some(18), padded: false };
        let value = PlaceholderStrategy::Prefixed(1).build_value(7, &Value::text("somebody@b.test"), data_type);
        assert_eq!(value, Some(Value::text("t000000017x@b.test")));
    }

    #[test]
    fn placeholder_outside_the_range_of_its_type_is_none() {
        let strategy = PlaceholderStrategy::Sequence { start: i16::MAX.into(), step: 1 };
        assert_eq!(strategy.build_value(0, &Value::Int(1), DataType::Int16), Some(Value::Int(i16::MAX.into())));
        assert_eq!(strategy.build_value(1, &Value::Int(1), DataType::Int16), None);
    }
}
