//! The rules for types: which conversions may change a value, and which destination type avoids them.

use crate::connector::{ColumnChange, is_widening};
use crate::data::{Column, DataType, DecimalSize, Subtype};

/// A destination field that receives the values of an input column.
pub(super) struct Target<'a> {
    pub column: &'a Column,
    /// False if the mapping replaces the value, or sets the field's type.
    pub follows_type: bool,
    pub has_conversion: bool,
    pub is_key: bool,
    /// Whether the `destinationLinks` of a child copy the field.
    pub is_child_input: bool,
}

impl Target<'_> {
    /// Whether the field can store every value of `input`.
    pub fn can_store(&self, input: &Column) -> bool {
        let field = self.column;
        let is_wide_enough = field.data_type == input.data_type || is_widening(input.data_type, field.data_type);
        let can_store_type = !self.follows_type || (is_wide_enough && !may_change_values(input, field));
        can_store_type && (field.nullable || !input.nullable)
    }

    /// Returns the changes that would let the field store every value of `input`. The destination skips those that it
    /// cannot make exactly. With `is_parsed_on_purpose`, a field that parses text keeps its type.
    pub fn list_widenings(&self, input: &Column, is_parsed_on_purpose: bool) -> Vec<ColumnChange> {
        let mut changes = Vec::new();
        if self.follows_type {
            changes.extend(self.choose_wider_column(input, is_parsed_on_purpose).map(ColumnChange::Widen));
        }
        if input.nullable && !self.column.nullable {
            changes.push(ColumnChange::AllowNulls(self.column.name.clone()));
        }
        changes
    }

    /// The type must store the field's existing values as well as those of `input`.
    fn choose_wider_column(&self, input: &Column, is_parsed_on_purpose: bool) -> Option<Column> {
        use DataType::{Any, Decimal, Text};
        let field = self.column;
        let data_type = match (field.data_type, input.data_type) {
            (Text { max_chars: Some(length), padded: true }, Text { max_chars: Some(input_length), padded: false })
                if input_length < length =>
            {
                Text { max_chars: Some(length), padded: false }
            }
            (Text { .. }, _) => return Some(input.with_name(&field.name)),
            (field_type, Text { .. } | Any) => {
                // The text of a decimal key depends on its scale, so the rows might no longer match. A child's field
                // would keep its type in this run.
                let must_keep_type = self.is_child_input || (self.is_key && matches!(field_type, Decimal(_)));
                if is_parsed_on_purpose || must_keep_type || is_bit_string(input) {
                    return None;
                }
                DataType::TEXT
            }
            (field_type, input_type) => match find_common_decimal_size(field_type, input_type) {
                Some(size) => Decimal(Some(size)),
                None => return Some(input.with_name(&field.name)),
            },
        };
        Some(Column::new(&field.name, data_type))
    }
}

/// None unless both types are exact numbers of limited size, and neither stores all values of the other.
fn find_common_decimal_size(left: DataType, right: DataType) -> Option<DecimalSize> {
    let (left_digits, left_scale) = get_integer_digits_and_scale(left)?;
    let (right_digits, right_scale) = get_integer_digits_and_scale(right)?;
    let is_each_wider = (left_digits > right_digits && left_scale < right_scale)
        || (left_digits < right_digits && left_scale > right_scale);
    let scale = left_scale.max(right_scale);
    is_each_wider.then(|| DecimalSize { precision: left_digits.max(right_digits).saturating_add(scale), scale })
}

fn get_integer_digits_and_scale(data_type: DataType) -> Option<(u16, u16)> {
    match data_type {
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal(Some(size)) => Some((size.precision.saturating_sub(size.scale), size.scale)),
        _ => None,
    }
}

fn is_bit_string(column: &Column) -> bool {
    matches!(column.subtype, Some(Subtype::BitString { .. }))
}

/// Whether `field` may store a value of `input` as another value, such as `007` as `7`. False if each value is either
/// stored exactly or rejected, and so for every type that Ferryline itself chooses for `input`.
pub(super) fn may_change_values(input: &Column, field: &Column) -> bool {
    use DataType::*;
    let is_normalized = |subtype: &Subtype| subtype.get_family().is_some() || matches!(subtype, Subtype::Array { .. });
    match (input.data_type, field.data_type) {
        (_, Any) => false,
        (Text { padded: false, .. }, Text { padded: true, .. }) | (Binary { .. }, Text { .. }) => true,
        (Text { .. }, Text { .. }) => input.subtype.is_none() && field.subtype.as_ref().is_some_and(is_normalized),
        (_, Text { .. }) => false,
        // Only `jsonb` and MySQL's `json` have a subtype. The others keep the text.
        (Text { .. }, Json) => field.subtype.is_some(),
        (_, Json) => false,
        (Text { .. } | Any | Json, _) => !is_bit_string(input),
        (Time(from), Time(to)) | (Timestamp(from), Timestamp(to)) | (Instant(from), Instant(to)) => from > to,
        (Instant(_), Timestamp(_)) | (Timestamp(_), Instant(_)) => true,
        (Float64, Float32) | (Decimal(_), Float32 | Float64) => true,
        // Such as `double(7,2)`.
        (Float32 | Float64, _) if field.subtype.is_some() => field.subtype != input.subtype,
        (Float32 | Float64, Int16 | Int32 | Int64 | Decimal(Some(_))) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_decimal(precision: u16, scale: u16) -> DataType {
        DataType::Decimal(Some(DecimalSize { precision, scale }))
    }

    #[test]
    fn a_conversion_that_rejects_what_it_cannot_store_changes_no_value() {
        use DataType::*;
        for (input_type, field_type, expected) in [
            (DataType::TEXT, Int32, true),
            (DataType::TEXT, Uuid, true),
            (Any, Boolean, true),
            (Float64, build_decimal(10, 2), true),
            (Timestamp(6), Timestamp(0), true),
            (Instant(6), Timestamp(6), true),
            (build_decimal(12, 4), build_decimal(8, 2), false),
            (Timestamp(6), Date, false),
            (Uuid, Text { max_chars: Some(36), padded: true }, false),
            (Boolean, Int16, false),
        ] {
            let actual = may_change_values(&Column::new("a", input_type), &Column::new("a", field_type));
            assert_eq!(actual, expected, "{input_type:?} into {field_type:?}");
        }
    }

    #[test]
    fn the_common_decimal_stores_both_types() {
        let expected = Some(DecimalSize { precision: 12, scale: 2 });
        assert_eq!(find_common_decimal_size(DataType::Int32, build_decimal(8, 2)), expected);
        assert_eq!(find_common_decimal_size(DataType::Int32, build_decimal(8, 0)), None);
    }
}
