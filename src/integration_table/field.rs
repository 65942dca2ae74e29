//! The declared fields of an integration table.

use async_graphql::{Enum, InputObject, SimpleObject};
use serde::{Deserialize, Serialize};

use crate::data::{Column, DataType, DecimalSize};

/// The type of a declared field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FieldType {
    /// True or false.
    Boolean,
    /// A signed 64-bit integer.
    Integer,
    /// A 64-bit floating-point number.
    Float,
    /// An exact number. Without `precision` it keeps every digit.
    Decimal,
    /// Text of any length, without NUL characters.
    Text,
    /// Bytes. The API formats them as `\x` followed by hexadecimal digits.
    Binary,
    /// A date, such as `2026-03-29`.
    Date,
    /// A time of day, with microsecond precision.
    Time,
    /// An instant, with microsecond precision. A value without a time zone is read as UTC.
    Timestamp,
    /// Any JSON value.
    Json,
}

/// A declared field, which is stored in a typed column of its table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "FieldInput")]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// The field's name: at most 63 bytes, and unique in its table, ignoring case.
    pub name: String,
    /// The type of the field's values.
    #[graphql(name = "type")]
    #[serde(rename = "type")]
    pub field_type: FieldType,
    /// For DECIMAL only: the total number of digits, from 1 to 1,000. Null means unlimited.
    pub precision: Option<i32>,
    /// For DECIMAL with `precision` only: the number of digits after the decimal point. Null means 0. The result of a
    /// script is rounded to it; any other value must fit exactly.
    pub scale: Option<i32>,
}

impl Field {
    /// Returns a field of the narrowest type that holds every value of `data_type`.
    pub(super) fn from_data_type(name: &str, data_type: DataType) -> Self {
        let size = match data_type {
            DataType::Decimal(Some(size)) if size.scale <= size.precision => Some(size),
            _ => None,
        };
        Self {
            name: name.into(),
            field_type: FieldType::from_data_type(data_type),
            precision: size.map(|size| size.precision.into()),
            scale: size.map(|size| size.scale.into()),
        }
    }

    pub(crate) fn to_data_type(&self) -> DataType {
        match self.field_type {
            FieldType::Boolean => DataType::Boolean,
            FieldType::Integer => DataType::Int64,
            FieldType::Float => DataType::Float64,
            FieldType::Decimal => {
                let scale = self.scale.unwrap_or(0) as u16;
                DataType::Decimal(self.precision.map(|precision| DecimalSize { precision: precision as u16, scale }))
            }
            FieldType::Text => DataType::TEXT,
            FieldType::Binary => DataType::BINARY,
            FieldType::Date => DataType::Date,
            FieldType::Time => DataType::TIME,
            FieldType::Timestamp => DataType::INSTANT,
            FieldType::Json => DataType::Json,
        }
    }

    pub(super) fn to_column(&self) -> Column {
        Column::new(&self.name, self.to_data_type())
    }
}

impl FieldType {
    pub(super) fn from_data_type(data_type: DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int16 | DataType::Int32 | DataType::Int64 => Self::Integer,
            DataType::Float32 | DataType::Float64 => Self::Float,
            DataType::Decimal(_) => Self::Decimal,
            DataType::Text { .. } | DataType::Uuid => Self::Text,
            DataType::Binary { .. } => Self::Binary,
            DataType::Date => Self::Date,
            DataType::Time(_) => Self::Time,
            DataType::Timestamp(_) | DataType::Instant(_) => Self::Timestamp,
            DataType::Json | DataType::Any => Self::Json,
        }
    }
}
