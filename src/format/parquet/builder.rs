//! Builds an Arrow array from the cells of one column.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::*;
use arrow_buffer::i256;
use arrow_schema::DataType as ArrowType;

use crate::data::temporal::{MICROS_PER_DAY, UNIX_OFFSET_DAYS, UNIX_OFFSET_MICROS};
use crate::data::{Cell, DataType, Decimal, DecimalSize, Value};

pub enum ColumnBuilder {
    Boolean(BooleanBuilder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Decimal(Decimal128Builder, DecimalSize),
    WideDecimal(Decimal256Builder, DecimalSize),
    /// As bytes, so that ASCII is not decoded. The file's schema says that they are text.
    Text(BinaryBuilder, DataType),
    Binary(BinaryBuilder),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Uuid(FixedSizeBinaryBuilder),
}

/// Evaluates `$body` with the builder of any variant.
macro_rules! with_builder {
    ($column_builder:expr, $builder:ident => $body:expr) => {
        with_builder!($column_builder, $builder => $body, Boolean Int16 Int32 Int64 Float32 Float64 Decimal WideDecimal Text
            Binary Date Time Timestamp Uuid)
    };
    ($column_builder:expr, $builder:ident => $body:expr, $($variant:ident)+) => {
        match $column_builder { $(ColumnBuilder::$variant($builder, ..) => $body,)+ }
    };
}

impl ColumnBuilder {
    pub fn new(data_type: DataType, row_capacity: usize) -> Self {
        let create_binary_builder = || BinaryBuilder::with_capacity(row_capacity, row_capacity * 32);
        match data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(row_capacity)),
            DataType::Int16 => Self::Int16(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Int32 => Self::Int32(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Int64 => Self::Int64(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Float32 => Self::Float32(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Float64 => Self::Float64(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Decimal(Some(size @ DecimalSize { precision: 1..=76, scale })) if scale <= size.precision => {
                let precision = size.precision as u8;
                let scale = scale as i8;
                if precision <= 38 {
                    let arrow_type = ArrowType::Decimal128(precision, scale);
                    Self::Decimal(PrimitiveBuilder::with_capacity(row_capacity).with_data_type(arrow_type), size)
                } else {
                    let arrow_type = ArrowType::Decimal256(precision, scale);
                    Self::WideDecimal(PrimitiveBuilder::with_capacity(row_capacity).with_data_type(arrow_type), size)
                }
            }
            DataType::Decimal(_) | DataType::Text { .. } | DataType::Json | DataType::Any => {
                Self::Text(create_binary_builder(), data_type)
            }
            DataType::Binary { .. } => Self::Binary(create_binary_builder()),
            DataType::Date => Self::Date(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Time(_) => Self::Time(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Timestamp(_) => Self::Timestamp(PrimitiveBuilder::with_capacity(row_capacity)),
            DataType::Instant(_) => Self::Timestamp(PrimitiveBuilder::with_capacity(row_capacity).with_timezone("UTC")),
            DataType::Uuid => Self::Uuid(FixedSizeBinaryBuilder::with_capacity(row_capacity, 16)),
        }
    }

    /// Fails with the first cell that Parquet cannot store.
    pub fn append_cells<'a>(&mut self, cells: impl Iterator<Item = Cell<'a>>) -> Result<(), Cell<'a>> {
        // Each loop has a constant type, which reduces decoding to a load.
        macro_rules! append_decoded {
            ($builder:ident, $data_type:ident, $pattern:pat => $value:expr) => {
                for cell in cells {
                    match cell {
                        Cell::Null | Cell::Absent => $builder.append_null(),
                        _ => match cell.decode_inlined(DataType::$data_type) {
                            $pattern if let Some(value) = $value => $builder.append_value(value),
                            _ => return Err(cell),
                        },
                    }
                }
            };
        }
        let mut scratch = Vec::new();
        match self {
            Self::Boolean(builder) => append_decoded!(builder, Boolean, Value::Bool(flag) => Some(flag)),
            Self::Int16(builder) => append_decoded!(builder, Int16, Value::Int(number) => Some(number as i16)),
            Self::Int32(builder) => append_decoded!(builder, Int32, Value::Int(number) => Some(number as i32)),
            Self::Int64(builder) => append_decoded!(builder, Int64, Value::Int(number) => Some(number)),
            Self::Float32(builder) => append_decoded!(builder, Float32, Value::Real(number) => Some(number)),
            Self::Float64(builder) => append_decoded!(builder, Float64, Value::Float(number) => Some(number)),
            Self::Decimal(builder, size) => {
                append_decoded!(builder, DECIMAL, Value::Decimal(ref decimal) => to_unscaled_i128(decimal, *size));
            }
            Self::WideDecimal(builder, size) => {
                append_decoded!(builder, DECIMAL, Value::Decimal(ref decimal) => to_unscaled_i256(decimal, *size, &mut scratch));
            }
            Self::Binary(builder) => append_decoded!(builder, BINARY, Value::Binary(ref bytes) => Some(bytes)),
            Self::Date(builder) => {
                append_decoded!(builder, Date, Value::Date(days) => days.checked_add(UNIX_OFFSET_DAYS).filter(|_| days != i32::MIN));
            }
            Self::Time(builder) => {
                append_decoded!(builder, TIME, Value::Time(micros @ 0..MICROS_PER_DAY) => Some(micros))
            }
            Self::Timestamp(builder) => {
                append_decoded!(builder, TIMESTAMP, Value::Timestamp(micros) => to_unix_micros(micros));
            }
            Self::Uuid(builder) => {
                for cell in cells {
                    match cell {
                        Cell::Null | Cell::Absent => builder.append_null(),
                        Cell::Bytes(bytes) if builder.append_value(bytes).is_ok() => {}
                        _ => return Err(cell),
                    }
                }
            }
            Self::Text(builder, data_type) => {
                let is_text = matches!(data_type, DataType::Text { .. } | DataType::Json);
                for cell in cells {
                    match cell {
                        Cell::Null | Cell::Absent => builder.append_null(),
                        Cell::Bytes(bytes) if is_text && bytes.is_ascii() => builder.append_value(bytes),
                        _ => builder.append_value(format_cell(cell, *data_type, &mut scratch).ok_or(cell)?),
                    }
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> ArrayRef {
        with_builder!(&mut self, builder => Arc::new(builder.finish()))
    }
}

fn to_unix_micros(micros: i64) -> Option<i64> {
    micros.checked_add(UNIX_OFFSET_MICROS).filter(|_| micros != i64::MIN)
}

/// Returns None for an invalid cell.
fn format_cell<'s>(cell: Cell<'_>, data_type: DataType, scratch: &'s mut Vec<u8>) -> Option<&'s [u8]> {
    scratch.clear();
    match cell.decode(data_type) {
        Value::Invalid(_) => return None,
        value if data_type == DataType::Any => value.write_json(scratch),
        value => value.write_text(scratch),
    }
    Some(scratch)
}

/// Only SQLite returns a value with more decimal places than its column's `size`. It stores such a value as a float.
#[inline]
fn fit_exactly<'a>(decimal: &Decimal<'a>, size: DecimalSize) -> Option<Decimal<'a>> {
    if decimal.fits_scale(size.scale) {
        return decimal.clone().fit_to_size(size);
    }
    Some(decimal.clone().remove_float_noise()).filter(|decimal| decimal.fits_scale(size.scale))?.fit_to_size(size)
}

#[inline]
fn to_unscaled_i128(decimal: &Decimal<'_>, size: DecimalSize) -> Option<i128> {
    fit_exactly(decimal, size)?.to_i128(size.scale)
}

fn to_unscaled_i256(decimal: &Decimal<'_>, size: DecimalSize, scratch: &mut Vec<u8>) -> Option<i256> {
    scratch.clear();
    fit_exactly(decimal, size)?.write(scratch);
    scratch.retain(|byte| *byte != b'.');
    i256::from_string(str::from_utf8(scratch).ok()?)
}
