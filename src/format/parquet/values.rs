//! Maps Arrow's types and primitive values to `DataType` and `Value`.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType as ArrowType, TimeUnit};

use super::annotation::Annotation;
use crate::data::temporal::{MICROS_PER_DAY, UNIX_OFFSET_DAYS, UNIX_OFFSET_MICROS};
use crate::data::{DataType, Decimal, DecimalSize, Value, is_valid_json};

/// Returns None for a type that cannot be read. Nested types become JSON.
pub fn map_arrow_type(arrow_type: &ArrowType) -> Option<DataType> {
    let get_precision = |unit: &TimeUnit| get_fraction_digits(*unit).min(6);
    Some(match arrow_type {
        ArrowType::Boolean => DataType::Boolean,
        ArrowType::Int8 | ArrowType::UInt8 | ArrowType::Int16 => DataType::Int16,
        ArrowType::UInt16 | ArrowType::Int32 => DataType::Int32,
        ArrowType::UInt32 | ArrowType::Int64 => DataType::Int64,
        ArrowType::UInt64 => DataType::Decimal(Some(DecimalSize { precision: 20, scale: 0 })),
        ArrowType::Float16 | ArrowType::Float32 => DataType::Float32,
        ArrowType::Float64 => DataType::Float64,
        ArrowType::Decimal128(precision, scale) | ArrowType::Decimal256(precision, scale) => {
            DataType::Decimal(Some(DecimalSize { precision: (*precision).into(), scale: (*scale).try_into().ok()? }))
        }
        ArrowType::Null | ArrowType::Utf8 | ArrowType::Duration(_) => DataType::TEXT,
        ArrowType::Binary | ArrowType::FixedSizeBinary(_) => DataType::BINARY,
        ArrowType::Date32 | ArrowType::Date64 => DataType::Date,
        ArrowType::Time32(unit) | ArrowType::Time64(unit) => DataType::Time(get_precision(unit)),
        ArrowType::Timestamp(unit, None) => DataType::Timestamp(get_precision(unit)),
        ArrowType::Timestamp(unit, Some(_)) => DataType::Instant(get_precision(unit)),
        ArrowType::List(item) | ArrowType::Map(item, _) => {
            map_arrow_type(item.data_type()).and(Some(DataType::Json))?
        }
        ArrowType::Struct(fields) if fields.iter().all(|field| map_arrow_type(field.data_type()).is_some()) => {
            DataType::Json
        }
        _ => return None,
    })
}

fn get_fraction_digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

fn get_primitive<T: ArrowPrimitiveType>(array: &dyn Array, row_index: usize) -> T::Native {
    array.as_primitive::<T>().value(row_index)
}

/// Returns the nanoseconds, 0 to 999, that `decode_primitive` truncates.
pub fn get_extra_nanos(array: &dyn Array, row_index: usize) -> i64 {
    match array.data_type() {
        ArrowType::Time64(TimeUnit::Nanosecond) => {
            get_primitive::<Time64NanosecondType>(array, row_index).rem_euclid(1000)
        }
        ArrowType::Timestamp(TimeUnit::Nanosecond, _) => {
            get_primitive::<TimestampNanosecondType>(array, row_index).rem_euclid(1000)
        }
        _ => 0,
    }
}

/// Formats a time or timestamp with nine digits after the second.
pub fn format_with_nanos(value: &Value<'_>, extra_nanos: i64) -> String {
    let text = value.to_string();
    let (local, zone) = text.strip_suffix('Z').map_or((text.as_str(), ""), |local| (local, "Z"));
    let (seconds, micros) = local.split_once('.').unwrap_or((local, ""));
    format!("{seconds}.{micros:0<6}{extra_nanos:03}{zone}")
}

/// Formats as ISO 8601, such as `PT90.5S`, which PostgreSQL reads as an interval.
fn format_duration(array: &dyn Array, row_index: usize, unit: TimeUnit) -> Option<String> {
    let count = match unit {
        TimeUnit::Second => get_primitive::<DurationSecondType>(array, row_index),
        TimeUnit::Millisecond => get_primitive::<DurationMillisecondType>(array, row_index),
        TimeUnit::Microsecond => get_primitive::<DurationMicrosecondType>(array, row_index),
        TimeUnit::Nanosecond => get_primitive::<DurationNanosecondType>(array, row_index),
    };
    Some(format!("PT{}S", Decimal::from_i128(count.into(), get_fraction_digits(unit).into())?.normalized()))
}

/// Decodes a value that is not null, with times truncated to microseconds. Returns None if it is invalid.
pub fn decode_primitive<'a>(array: &'a dyn Array, row_index: usize, annotation: &Annotation) -> Option<Value<'a>> {
    let to_time = |micros: i64| (0..=MICROS_PER_DAY).contains(&micros).then_some(Value::Time(micros));
    Some(match array.data_type() {
        ArrowType::Null => Value::Null,
        ArrowType::Boolean => Value::Bool(array.as_boolean().value(row_index)),
        ArrowType::Int8 => Value::Int(get_primitive::<Int8Type>(array, row_index).into()),
        ArrowType::Int16 => Value::Int(get_primitive::<Int16Type>(array, row_index).into()),
        ArrowType::Int32 => Value::Int(get_primitive::<Int32Type>(array, row_index).into()),
        ArrowType::Int64 => Value::Int(get_primitive::<Int64Type>(array, row_index)),
        ArrowType::UInt8 => Value::Int(get_primitive::<UInt8Type>(array, row_index).into()),
        ArrowType::UInt16 => Value::Int(get_primitive::<UInt16Type>(array, row_index).into()),
        ArrowType::UInt32 => Value::Int(get_primitive::<UInt32Type>(array, row_index).into()),
        ArrowType::UInt64 => {
            Value::Decimal(Decimal::from_i128(get_primitive::<UInt64Type>(array, row_index).into(), 0)?)
        }
        ArrowType::Float16 => Value::Real(get_primitive::<Float16Type>(array, row_index).to_f32()),
        ArrowType::Float32 => Value::Real(get_primitive::<Float32Type>(array, row_index)),
        ArrowType::Float64 => Value::Float(get_primitive::<Float64Type>(array, row_index)),
        ArrowType::Decimal128(_, scale) => {
            Value::Decimal(Decimal::from_i128(get_primitive::<Decimal128Type>(array, row_index), (*scale).into())?)
        }
        ArrowType::Decimal256(_, scale) => {
            Value::Decimal(Decimal::parse(&format!("{}e-{scale}", get_primitive::<Decimal256Type>(array, row_index)))?)
        }
        ArrowType::Utf8 if matches!(annotation, Annotation::Json) => {
            let text = array.as_string::<i32>().value(row_index);
            is_valid_json(text).then(|| Value::Json(text.into()))?
        }
        ArrowType::Binary if matches!(annotation, Annotation::Enum) => {
            Value::text(str::from_utf8(array.as_binary::<i32>().value(row_index)).ok()?)
        }
        ArrowType::FixedSizeBinary(16) if matches!(annotation, Annotation::Uuid) => {
            Value::Uuid(array.as_fixed_size_binary().value(row_index).try_into().ok()?)
        }
        ArrowType::Utf8 => Value::text(array.as_string::<i32>().value(row_index)),
        ArrowType::Binary => Value::Binary(array.as_binary::<i32>().value(row_index).into()),
        ArrowType::FixedSizeBinary(_) => Value::Binary(array.as_fixed_size_binary().value(row_index).into()),
        // DuckDB writes the infinities as the greatest integer and its negative.
        ArrowType::Date32 => Value::Date(match get_primitive::<Date32Type>(array, row_index) {
            i32::MAX => i32::MAX,
            days if days == -i32::MAX => i32::MIN,
            days => days.checked_sub(UNIX_OFFSET_DAYS)?,
        }),
        ArrowType::Date64 => {
            let days = get_primitive::<Date64Type>(array, row_index).div_euclid(MICROS_PER_DAY / 1000);
            Value::Date(i32::try_from(days).ok()?.checked_sub(UNIX_OFFSET_DAYS)?)
        }
        ArrowType::Duration(unit) => Value::text(format_duration(array, row_index, *unit)?),
        ArrowType::Time32(TimeUnit::Second) => {
            to_time(i64::from(get_primitive::<Time32SecondType>(array, row_index)) * 1_000_000)?
        }
        ArrowType::Time32(_) => to_time(i64::from(get_primitive::<Time32MillisecondType>(array, row_index)) * 1000)?,
        ArrowType::Time64(TimeUnit::Microsecond) => to_time(get_primitive::<Time64MicrosecondType>(array, row_index))?,
        ArrowType::Time64(_) => to_time(get_primitive::<Time64NanosecondType>(array, row_index).div_euclid(1000))?,
        ArrowType::Timestamp(unit, zone) => {
            let micros = match unit {
                TimeUnit::Second => get_primitive::<TimestampSecondType>(array, row_index).checked_mul(1_000_000)?,
                TimeUnit::Millisecond => {
                    get_primitive::<TimestampMillisecondType>(array, row_index).checked_mul(1000)?
                }
                TimeUnit::Microsecond => get_primitive::<TimestampMicrosecondType>(array, row_index),
                TimeUnit::Nanosecond => get_primitive::<TimestampNanosecondType>(array, row_index).div_euclid(1000),
            };
            let micros = match micros {
                i64::MAX => i64::MAX,
                _ if micros == -i64::MAX => i64::MIN,
                _ => micros.checked_sub(UNIX_OFFSET_MICROS)?,
            };
            if zone.is_some() { Value::Instant(micros) } else { Value::Timestamp(micros) }
        }
        _ => return None,
    })
}
