//! Converts the cells of one column to the type of another, including the rules of their subtypes.

use super::array::{ArrayConverter, ArrayType};
use super::{ConversionError, Rounding, TextParseOptions, bits};
use crate::data::temporal::MICROS_PER_DAY;
use crate::data::{BatchBuilder, Cell, Column, DataType, DatabaseKind, Subtype, Value};

/// The conversion from one column to another, planned once so that cells which need none are copied undecoded.
#[derive(Clone, Debug)]
pub struct Converter {
    from: DataType,
    to: DataType,
    from_subtype: Option<Subtype>,
    to_subtype: Option<Subtype>,
    array_converter: Option<Box<ArrayConverter>>,
    rounding: Rounding,
    text_options: Option<TextParseOptions>,
    /// The source is a decimal column of SQLite, which stores fractions as floats.
    has_float_storage: bool,
    /// The source may hold durations, and the destination only times of day.
    requires_time_of_day: bool,
    /// A valid cell has the same bytes in both types.
    is_passthrough: bool,
    is_script_result: bool,
}

impl Converter {
    pub fn new(from: &Column, to: &Column, rounding: Rounding) -> Self {
        let to_type = match to.data_type {
            DataType::Text { .. } if !to.enforces_limits() => DataType::TEXT,
            DataType::Binary { .. } if !to.enforces_limits() => DataType::BINARY,
            declared => declared,
        };
        let from_type = match from.data_type {
            DataType::Int16 | DataType::Int32 => from.data_type,
            declared if !from.enforces_limits() => declared.to_unbounded(),
            declared => declared,
        };
        let (from_subtype, to_subtype) = match (from.subtype.clone(), to.subtype.clone()) {
            (from, to) if from == to => (None, None),
            subtypes => subtypes,
        };
        let requires_time_of_day = matches!(to_type, DataType::Time(_))
            && to.dialect == Some(DatabaseKind::Postgres)
            && from.dialect != Some(DatabaseKind::Postgres);
        let has_destination_rule = match &to_subtype {
            None | Some(Subtype::Money { .. } | Subtype::Duration) => requires_time_of_day,
            Some(_) => to_type != DataType::Json,
        };
        let is_widened = !matches!(from_type, DataType::Int16 | DataType::Int32) && from_type.to_unbounded() == to_type;
        Self {
            from: from_type,
            to: to_type,
            from_subtype,
            to_subtype,
            array_converter: ArrayConverter::new(from, to, rounding).map(Box::new),
            rounding,
            text_options: from.text_options,
            has_float_storage: !from.enforces_limits() && !from.native_type.to_lowercase().contains("text"),
            requires_time_of_day,
            is_passthrough: (from_type == to_type || is_widened) && !has_destination_rule,
            is_script_result: false,
        }
    }

    /// With `is_script_result`, values must also pass `Value::require_safe_integer`.
    pub fn with_script_result(self, is_script_result: bool) -> Self {
        Self { is_script_result, ..self }
    }

    /// Whether every valid cell is copied unchanged.
    pub fn is_passthrough(&self) -> bool {
        self.is_passthrough
    }

    pub fn convert<'a>(&self, cell: Cell<'a>) -> Result<Value<'a>, ConversionError> {
        self.convert_value(cell.decode(self.from))
    }

    #[inline]
    pub(super) fn convert_value<'a>(&self, value: Value<'a>) -> Result<Value<'a>, ConversionError> {
        if self.is_script_result {
            value.require_safe_integer(self.to)?;
        }
        let value = match value {
            Value::Text(text) if self.is_null_text(&text) => return Ok(Value::Null),
            value @ (Value::Null | Value::Absent | Value::Invalid(_)) => return self.convert_data_type(value),
            Value::Decimal(decimal) if self.has_float_storage && self.rounding != Rounding::Never => match self.to {
                DataType::Decimal(Some(digits)) if !decimal.fits_scale(digits.scale) => {
                    Value::Decimal(decimal.remove_float_noise())
                }
                _ => Value::Decimal(decimal),
            },
            value => value,
        };
        let value = match &self.from_subtype {
            Some(subtype) => self.decode_subtype(value, subtype)?,
            None => value,
        };
        match &self.to_subtype {
            Some(subtype) if self.to != DataType::Json => self.encode_subtype(value.unwrap_json_scalar(), subtype),
            _ => self.convert_data_type(value),
        }
    }

    /// Appends the converted cell to `out`, or nothing on an error.
    #[inline]
    pub fn convert_into(&self, cell: Cell<'_>, out: &mut BatchBuilder) -> Result<(), ConversionError> {
        match cell {
            Cell::Null | Cell::Absent => out.push_cell(cell),
            Cell::Bytes(_) if self.is_passthrough => out.push_cell(cell),
            _ => out.push_value(&self.convert(cell)?, self.to),
        }
        Ok(())
    }

    /// Whether a CSV cell with `text` becomes null.
    #[inline]
    fn is_null_text(&self, text: &str) -> bool {
        let Some(options) = &self.text_options else { return false };
        if self.treats_blank_as_null() {
            text.trim().is_empty() || options.is_null_value(text)
        } else {
            matches!(self.to, DataType::Binary { .. }) && options.is_null_value(text)
        }
    }

    /// Whether a blank CSV cell becomes null. Spreadsheets quote empty cells, and empty text is no number, date or
    /// array.
    fn treats_blank_as_null(&self) -> bool {
        match &self.to_subtype {
            Some(Subtype::Array { .. } | Subtype::BitString { length: Some(_) }) => true,
            Some(subtype) if subtype.get_family().is_some() => true,
            _ => !matches!(self.to, DataType::Text { .. } | DataType::Binary { .. } | DataType::Any),
        }
    }

    /// Converts to the destination's `DataType`, ignoring its subtype.
    fn convert_data_type<'a>(&self, value: Value<'a>) -> Result<Value<'a>, ConversionError> {
        let converted = match self.text_options {
            Some(text_options) => value.convert_with_options(self.to, self.rounding, text_options),
            None if self.from == DataType::Any => value.convert_dynamic(self.to, self.rounding),
            None => value.convert(self.to, self.rounding),
        };
        match converted {
            Ok(Value::Time(micros)) if self.requires_time_of_day && !(0..=MICROS_PER_DAY).contains(&micros) => {
                Err(ConversionError::new("is outside 00:00 to 24:00; use a destination column of type interval"))
            }
            other => other,
        }
    }

    /// Returns what the source's value means for the destination's type, where its cell would be misread.
    fn decode_subtype<'a>(&self, value: Value<'a>, subtype: &Subtype) -> Result<Value<'a>, ConversionError> {
        match (subtype, &value, self.to) {
            (Subtype::BitField { width }, _, DataType::Binary { .. }) => {
                bits::pack_bytes(&bits::format_bits(&value, *width)?)
            }
            (Subtype::BitField { width }, ..) if self.to_subtype == Some(Subtype::BitString { length: None }) => {
                bits::format_bits(&value, *width).map(Value::text)
            }
            (Subtype::BitString { .. }, Value::Text(digits), to) => match to {
                DataType::Text { .. } if self.to_subtype.as_ref().is_some_and(Subtype::is_oid) => {
                    bits::parse_number(digits)
                }
                DataType::Text { .. } if self.to_subtype.as_ref().and_then(Subtype::get_family).is_none() => Ok(value),
                DataType::Any | DataType::Json => value.convert_dynamic(to, self.rounding),
                DataType::Binary { .. } => bits::pack_bytes(digits),
                _ => bits::parse_number(digits),
            },
            (Subtype::Array { type_name, element_type, .. }, Value::Text(literal), DataType::Json) => {
                ArrayType::new(type_name, *element_type).convert_to_json(literal)
            }
            (_, Value::Text(digits), _) if subtype.is_oid() => {
                Value::text(digits.as_ref()).convert(DataType::Int64, Rounding::Never).map(Value::into_owned)
            }
            (Subtype::Parsed { type_name }, Value::Text(_), to) => match (subtype.get_family(), to) {
                // The text of a range, such as `[1,2]`, would be read as a JSON array.
                (Some(_), _) if matches!(self.to_subtype, Some(Subtype::Array { .. })) => {
                    Err(format!("has the type {type_name}, which has no conversion to an array").into())
                }
                // The text of an extension's type, such as a vector, may be JSON already.
                (None, DataType::Json) if let Ok(json) = value.clone().convert(to, self.rounding) => Ok(json),
                (_, DataType::Json) => value.convert_dynamic(to, self.rounding),
                (None, _) | (_, DataType::Text { .. } | DataType::Any) | (Some("interval"), DataType::Time(_)) => {
                    Ok(value)
                }
                _ => Err(format!("has the type {type_name}, which has no conversion to its column's type").into()),
            },
            _ => Ok(value),
        }
    }

    /// Converts `value` to the form that a destination of `subtype` stores unchanged.
    fn encode_subtype<'a>(&self, value: Value<'a>, subtype: &Subtype) -> Result<Value<'a>, ConversionError> {
        match (subtype, value) {
            (_, Value::Null) => Ok(Value::Null),
            (Subtype::BitString { length }, value) => {
                let digits = match value {
                    Value::Text(text) if bits::is_bit_string(&text) => text,
                    other => bits::format_bits(&other, length.unwrap_or(1))?.into(),
                };
                match length {
                    Some(length) if digits.len() != *length as usize => {
                        Err(format!("does not have the length of its column of bit({length})").into())
                    }
                    _ => Ok(Value::Text(digits)),
                }
            }
            // As a decimal number, text of `width` digits would not fit, so it is not ambiguous.
            (Subtype::BitField { width }, Value::Text(text))
                if text.len() == *width as usize && bits::is_bit_string(&text) =>
            {
                self.convert_data_type(bits::parse_number(&text)?)
            }
            (Subtype::BitField { .. }, bytes @ Value::Binary(_)) => {
                self.convert_data_type(bits::parse_number(&bits::format_bits(&bytes, 0)?)?)
            }
            // MySQL would store a negative number in `bit(64)` as its two's complement.
            (Subtype::BitField { width: 64 } | Subtype::UnsignedInteger, value) => {
                let number = value.into_whole_number(self.rounding, self.text_options.unwrap_or_default())?;
                if number.to_i128(0).and_then(|number| u64::try_from(number).ok()).is_none() {
                    return Err(format!("is outside the range of its column, 0 to {}", u64::MAX).into());
                }
                self.convert_data_type(Value::Decimal(number))
            }
            (Subtype::Scaled { scale }, value) => {
                let decimal =
                    value.into_scaled_decimal(*scale, self.rounding, self.text_options.unwrap_or_default())?;
                self.convert_data_type(Value::Decimal(decimal))
            }
            (Subtype::Duration, Value::Text(text)) if let Some(duration) = Value::parse_duration(&text) => {
                self.convert_data_type(duration)
            }
            (Subtype::Set { members }, value) => sort_set_members(&value.to_string(), members),
            (Subtype::Array { .. }, value) if let Some(converter) = &self.array_converter => {
                converter.convert_to_literal(&value)
            }
            (Subtype::Parsed { type_name }, value) if let Some(family) = subtype.get_family() => {
                let is_compatible = match (&value, &self.from_subtype) {
                    (Value::Text(_), Some(Subtype::Array { .. })) => false,
                    (Value::Text(_), Some(source)) => source.get_family().is_none_or(|source| source == family),
                    (Value::Text(_), None) => true,
                    (Value::Time(_), _) => matches!(family, "interval" | "time with time zone"),
                    _ => false,
                };
                if !is_compatible {
                    return Err(format!("has a type that has no conversion to {type_name}").into());
                }
                match type_name.split(['(', ')']).nth(1).and_then(|precision| precision.parse().ok()) {
                    Some(precision) if self.rounding != Rounding::Never => {
                        Ok(Value::text(truncate_seconds(&value.to_string(), precision)))
                    }
                    _ => self.convert_data_type(value),
                }
            }
            (_, value) => self.convert_data_type(value),
        }
    }
}

/// Keeps `precision` digits after the seconds in `text`, such as `23:59:59.9+02`. PostgreSQL would round them.
fn truncate_seconds(text: &str, precision: usize) -> String {
    let is_digit = |character: char| character.is_ascii_digit();
    match text.rsplit_once('.') {
        Some((clock, rest)) if clock.trim_end_matches(is_digit).ends_with(':') => {
            let suffix = rest.trim_start_matches(is_digit);
            let fraction = &rest[..precision.min(rest.len() - suffix.len())];
            format!("{clock}.{fraction}0{suffix}")
        }
        _ => text.to_owned(),
    }
}

fn sort_set_members(text: &str, members: &[String]) -> Result<Value<'static>, ConversionError> {
    let parts: Vec<_> = text.split(',').filter(|_| !text.is_empty()).collect();
    let sorted: Vec<_> = members.iter().map(String::as_str).filter(|member| parts.contains(member)).collect();
    if sorted.len() != parts.len() {
        return Err(ConversionError::new("has a part that is repeated, or is not one of its set's values"));
    }
    Ok(Value::text(sorted.join(",")))
}
