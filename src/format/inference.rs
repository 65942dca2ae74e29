//! Derives the type of a column from the values of a file that declares none, or from the columns of several files.

use crate::data::{Column, DataType, TextParseOptions, Value};

/// The narrowest type that holds every added value exactly.
#[derive(Clone, Copy, Debug, Default)]
pub struct TypeInference(Option<DataType>);

impl TypeInference {
    /// `json_text` is one valid value without surrounding whitespace.
    pub fn add_json(&mut self, json_text: &str) {
        self.add_type(match json_text.as_bytes() {
            [] | [b'n', ..] => return,
            [b't' | b'f', ..] => DataType::Boolean,
            [b'"', ..] => DataType::TEXT,
            [b'[' | b'{', ..] => DataType::Json,
            _ if json_text.parse::<i64>().is_ok() => DataType::Int64,
            _ => DataType::DECIMAL,
        });
    }

    pub fn add_value(&mut self, value: &Value<'_>) {
        match value.data_type() {
            // The next value of the column may be an exact amount.
            Some(DataType::Float32 | DataType::Float64) => self.add_type(DataType::DECIMAL),
            Some(data_type) => self.add_type(data_type),
            None => {}
        }
    }

    /// `DataType::Any` if the values have no common type, and None if all were null.
    pub fn get_type(&self) -> Option<DataType> {
        self.0
    }

    fn add_type(&mut self, data_type: DataType) {
        self.0 = Some(self.0.map_or(data_type, |current_type| find_common_type(current_type, data_type)));
    }
}

fn find_common_type(left: DataType, right: DataType) -> DataType {
    use DataType::{Any, Date, Json, Timestamp};
    match (left.to_unbounded(), right.to_unbounded()) {
        _ if left == right => left,
        (left, right) if left == right => left,
        (left, right) if left.is_numeric() && right.is_numeric() => DataType::DECIMAL,
        (Date, Timestamp(_)) | (Timestamp(_), Date) => DataType::TIMESTAMP,
        (Json, _) | (_, Json) => Json,
        _ => Any,
    }
}

/// Its cells stay untyped, so that a value of another type in a later version of the file still reaches the destination.
pub fn build_json_column(name: &str, inference: TypeInference) -> Column {
    Column { native_type: "json".into(), inferred_type: inference.get_type(), ..Column::new(name, DataType::Any) }
}

/// Makes `merged` a column that can also be scanned from the file that has `other`. Beside a CSV column every value is
/// text, so that equal values are equal cells. Other types that differ become `DataType::Any`.
pub fn merge_columns(merged: &mut Column, other: &Column) {
    let mut inference = TypeInference::default();
    for column in [&*merged, other] {
        let known_type = if column.data_type == DataType::Any { column.inferred_type } else { Some(column.data_type) };
        if let Some(data_type) = known_type {
            inference.add_type(data_type);
        }
    }
    if is_csv_column(other) {
        merged.data_type = other.data_type;
        merged.native_type.clone_from(&other.native_type);
    } else if merged.data_type != other.data_type && !is_csv_column(merged) {
        merged.data_type = DataType::Any;
        merged.native_type.clear();
    }
    merged.inferred_type = inference.get_type().filter(|_| merged.data_type == DataType::Any);
    merged.nullable |= other.nullable;
    merged.text_options = match (merged.text_options, other.text_options) {
        (Some(left), Some(right)) => Some(TextParseOptions {
            is_point_ambiguous: left.is_point_ambiguous || right.is_point_ambiguous,
            // Amounts with another sign are then rejected.
            currency_sign: left.currency_sign.or(right.currency_sign),
            ..left
        }),
        (left, right) => left.or(right),
    };
}

pub(super) fn is_csv_column(column: &Column) -> bool {
    column.text_options.is_some() && column.data_type == DataType::TEXT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inferred_type_holds_every_value() {
        for (values, expected) in [
            (&["null"][..], None),
            (&["1", "null", "-7"], Some(DataType::Int64)),
            (&["1", "9223372036854775808"], Some(DataType::DECIMAL)),
            (&["1.10", "2"], Some(DataType::DECIMAL)),
            (&["true", "false"], Some(DataType::Boolean)),
            (&["1", "\"007\"", "2"], Some(DataType::Any)),
            (&["1", "\"a\"", "[]", "2"], Some(DataType::Json)),
        ] {
            let mut inference = TypeInference::default();
            for value in values {
                inference.add_json(value);
            }
            assert_eq!(inference.get_type(), expected, "{values:?}");
        }
    }
}
