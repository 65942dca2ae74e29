//! The aggregate functions, and their state for one group.

use async_graphql::Enum;
use serde::{Deserialize, Serialize};

use super::sort_key::write_sort_key;
use crate::data::{Cell, Column, ConversionError, DataType, DecimalSize, ExactSum, MeanScale, Rounding, Value};
use crate::error::Result;

/// The precision of a sum: the most that common readers of Parquet accept.
const SUM_PRECISION: u16 = 38;
/// A wider input would leave a sum of `SUM_PRECISION` fewer than ten digits to grow by.
const MAX_INPUT_PRECISION: u16 = 28;

/// Combines the values of a group into one. Nulls are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum AggregateFunction {
    /// The number of non-null values or, without a field, the number of rows.
    Count,
    /// The sum, which is exact for integers and decimals.
    Sum,
    /// The smallest value.
    Min,
    /// The largest value.
    Max,
    /// The arithmetic mean. For integers and decimals, a decimal with ten more fractional digits.
    Avg,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// The input. None only for a `Count` of rows.
    pub column: Option<Column>,
    /// The name of the output column.
    pub name: String,
}

impl Aggregate {
    /// The fractional digits that an exact mean has in addition to those of its input.
    pub const MEAN_EXTRA_SCALE: u16 = MeanScale::EXTRA_DIGITS;

    pub fn get_output_column(&self) -> Column {
        use AggregateFunction::*;
        let Some(input) = &self.column else { return Column::new(&self.name, DataType::Int64) };
        let (data_type, enum_labels) = match self.function {
            Count => (DataType::Int64, Vec::new()),
            Min | Max => (input.data_type, input.enum_labels.clone()),
            Sum => (get_sum_type(input.data_type, 0), Vec::new()),
            Avg => (get_sum_type(input.data_type, Self::MEAN_EXTRA_SCALE), Vec::new()),
        };
        // The dialect is kept because SQLite may hold more digits than a column declares, and so may their sum.
        Column { dialect: input.dialect, enum_labels, ..Column::new(&self.name, data_type) }
    }
}

fn get_sum_type(input_type: DataType, extra_scale: u16) -> DataType {
    let scale = match input_type {
        DataType::Float32 | DataType::Float64 => return DataType::Float64,
        DataType::Int16 | DataType::Int32 | DataType::Int64 => extra_scale,
        DataType::Decimal(Some(size)) if size.precision + extra_scale <= MAX_INPUT_PRECISION => {
            size.scale + extra_scale
        }
        _ => return DataType::DECIMAL,
    };
    DataType::Decimal(Some(DecimalSize { precision: SUM_PRECISION.max(scale), scale }))
}

/// The state of one aggregate in one group. Each function uses only the fields that it needs.
#[derive(Clone, Default)]
pub(super) struct Accumulator {
    count: i64,
    exact_sum: ExactSum,
    /// For a floating-point column.
    float_sum: f64,
    /// The sort key and the value of the minimum or maximum.
    extreme: Option<(Vec<u8>, Value<'static>)>,
}

impl Accumulator {
    /// For a `Count` without an input column.
    pub fn count_row(&mut self) {
        self.count += 1;
    }

    pub fn add_cell(&mut self, function: AggregateFunction, cell: Cell<'_>, column: &Column) -> Result<()> {
        use AggregateFunction::*;
        let value = cell.decode(column.data_type);
        if value.is_null() {
            return Ok(());
        }
        self.count += 1;
        match function {
            Count => {}
            Sum | Avg => self.add_number(value, column).map_err(|error| error.to_row_error(&column.name))?,
            Min | Max => {
                value.check_valid(&column.name)?;
                let mut key = Vec::new();
                write_sort_key(cell, column, &mut key);
                let is_new_extreme = match &self.extreme {
                    None => true,
                    Some((extreme_key, _)) if function == Min => key < *extreme_key,
                    Some((extreme_key, _)) => key > *extreme_key,
                };
                if is_new_extreme {
                    self.extreme = Some((key, value.into_owned()));
                }
            }
        }
        Ok(())
    }

    fn add_number(&mut self, value: Value<'_>, column: &Column) -> Result<(), ConversionError> {
        // An untyped column mixes floats with other numbers, so its sum is a decimal.
        let is_typed = column.data_type != DataType::Any;
        match value {
            Value::Int(number) => self.exact_sum.add_integer(number),
            Value::Real(number) if is_typed => self.float_sum += f64::from(number),
            Value::Float(number) if is_typed => self.float_sum += number,
            Value::Text(text) if column.text_options.is_some_and(|options| options.is_null_value(&text)) => {}
            value => {
                let options = column.text_options.unwrap_or_default();
                // JSON's `null` converts to null, which adds nothing.
                if let Value::Decimal(number) =
                    value.convert_with_options(DataType::DECIMAL, Rounding::Never, options)?
                {
                    self.exact_sum.add(&number);
                }
            }
        }
        Ok(())
    }

    /// `output_type` is that of `Aggregate::get_output_column`.
    pub fn finish(self, function: AggregateFunction, output_type: DataType) -> Result<Value<'static>, ConversionError> {
        use AggregateFunction::*;
        let decimal = match (function, output_type) {
            (Count, _) => return Ok(Value::Int(self.count)),
            _ if self.count == 0 => return Ok(Value::Null),
            (Min | Max, _) => return Ok(self.extreme.map_or(Value::Null, |(_, value)| value)),
            (Sum, DataType::Float64) => return Ok(Value::Float(self.float_sum)),
            (Avg, DataType::Float64) => return Ok(Value::Float(self.float_sum / self.count as f64)),
            _ if self.exact_sum.count() == 0 => return Ok(Value::Null),
            (Sum, _) => self.exact_sum.get_sum(),
            (Avg, DataType::Decimal(Some(size))) => self.exact_sum.get_mean(MeanScale::Fixed(size.scale)),
            (Avg, _) => self.exact_sum.get_mean(MeanScale::Extended),
        };
        let value = Value::Decimal(decimal.ok_or(ConversionError::new("is too large"))?);
        // SQLite keeps more digits than a column declares, and so does their sum.
        Ok(value.clone().convert(output_type, Rounding::Never).unwrap_or(value))
    }
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn aggregate_functions() {
        crate::catalog::assert_stored_json::<Vec<super::AggregateFunction>>(r#"["COUNT","SUM","MIN","MAX","AVG"]"#);
    }
}
