//! Encodes cells as bytes that compare as their values do. No key is a prefix of another, so the keys of several cells
//! can be concatenated.

use crate::data::{Cell, Column, DataType, Decimal, Value, ValueRank};

/// Appends a key that sorts as the cell does, with nulls last. It is equal only for equal values.
pub fn write_sort_key(cell: Cell<'_>, column: &Column, out: &mut Vec<u8>) {
    if !column.enum_labels.is_empty()
        && let Cell::Bytes(label) = cell
    {
        // MySQL stores an invalid label as the empty string, which it sorts first.
        let index = column.enum_labels.iter().position(|declared| declared.as_bytes() == label);
        write_integer(TYPED_INTEGER_TAG, index.map_or(-1, |index| index as i64), out);
    }
    let value = cell.decode(column.data_type);
    match &value {
        Value::Text(_) if column.text_options.is_some() => write_parsed_text(&value, column, out),
        Value::Date(_) if column.text_options.is_some() => {
            write_value(&column.to_comparable(value.clone()).unwrap_or(Value::Null), out);
        }
        _ => write_value_key(&value, column, out),
    }
}

/// The first byte of the key in an integer column, where no other kind of number can occur.
const TYPED_INTEGER_TAG: u8 = 1;
/// The first byte of any other number's key. All lie between the ranks of booleans and of dates.
const NEGATIVE_INFINITY_TAG: u8 = 1;
const NEGATIVE_TAG: u8 = 2;
const NON_NEGATIVE_TAG: u8 = 3;
const INFINITY_TAG: u8 = 4;
const NAN_TAG: u8 = 5;

/// Like `write_sort_key`, but independent of an enum's label order and a column's currency sign. Checkpoints store these bytes and their
/// hashes, so the encoding must never change.
pub fn write_identity_key(cell: Cell<'_>, column: &Column, out: &mut Vec<u8>) {
    write_value_key(&cell.decode(column.data_type), column, out);
}

#[inline]
fn write_value_key(value: &Value<'_>, column: &Column, out: &mut Vec<u8>) {
    match (value, column.data_type) {
        (Value::Int(number), data_type) if data_type != DataType::Any => write_integer(TYPED_INTEGER_TAG, *number, out),
        (Value::Text(text), DataType::Text { padded: true, .. }) => {
            write_bytes(ValueRank::Text as u8, text.trim_end_matches(' ').as_bytes(), out);
        }
        // Stored keys treat an amount such as `(12.50)` as plain text.
        (Value::Text(text), _) if column.text_options.is_some_and(|options| options.is_accounting_number(text)) => {
            write_value(value, out);
            write_value(value, out);
        }
        (Value::Text(_), _) if column.text_options.is_some() => write_parsed_text(value, column, out),
        _ => write_value(value, out),
    }
}

/// A CSV cell sorts as the number or timestamp that it represents, but `007` still differs from `7`.
fn write_parsed_text(text: &Value<'_>, column: &Column, out: &mut Vec<u8>) {
    write_value(&column.to_comparable(text.clone()).unwrap_or(Value::Null), out);
    write_value(text, out);
}

fn write_value(value: &Value<'_>, out: &mut Vec<u8>) {
    let tag = value.rank() as u8;
    match value {
        Value::Bool(flag) => write_integer(tag, (*flag).into(), out),
        Value::Int(_) | Value::Real(_) | Value::Float(_) | Value::Decimal(_) => {
            write_number(value.to_decimal().expect("every number has a decimal form").normalized(), out);
        }
        Value::Date(days) => write_integer(tag, (*days).into(), out),
        Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros) => write_integer(tag, *micros, out),
        Value::Text(text) | Value::Json(text) | Value::Invalid(text) => write_bytes(tag, text.as_bytes(), out),
        Value::Binary(bytes) => write_bytes(tag, bytes, out),
        Value::Uuid(bytes) => write_bytes(tag, bytes, out),
        Value::Null | Value::Absent => out.push(tag),
    }
}

/// Flipping the sign bit makes two's complement sort as unsigned bytes.
fn write_integer(tag: u8, number: i64, out: &mut Vec<u8>) {
    out.push(tag);
    out.extend((number ^ i64::MIN).to_be_bytes());
}

/// The terminator is `00 00`, and a zero byte in `bytes` is escaped as `00 01`.
fn write_bytes(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    for chunk in bytes.split_inclusive(|byte| *byte == 0) {
        out.extend_from_slice(chunk);
        if chunk.ends_with(&[0]) {
            out.push(1);
        }
    }
    out.extend([0, 0]);
}

/// Writes the sign, the number of integer digits and the digits. The last two are inverted in a negative number.
fn write_number(number: Decimal<'_>, out: &mut Vec<u8>) {
    if !number.is_finite() {
        out.push(match number.to_string().as_str() {
            "-Infinity" => NEGATIVE_INFINITY_TAG,
            "Infinity" => INFINITY_TAG,
            _ => NAN_TAG,
        });
        return;
    }
    let tag_index = out.len();
    out.push(NON_NEGATIVE_TAG);
    out.extend(number.count_integer_digits().to_be_bytes());
    let text_start = out.len();
    number.write(out);
    out.push(0);
    if out[text_start] == b'-' {
        out[tag_index] = NEGATIVE_TAG;
        for byte in &mut out[tag_index + 1..] {
            *byte = !*byte;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{BatchBuilder, TextParseOptions};

    fn encode_key(value: &Value<'_>, column: &Column) -> Vec<u8> {
        let mut row = BatchBuilder::default();
        row.push_value(value, column.data_type);
        let mut key = Vec::new();
        write_sort_key(row.end_row().cell(0), column, &mut key);
        key
    }

    fn parse_decimal(text: &str) -> Value<'static> {
        Value::Decimal(Decimal::parse(text).unwrap())
    }

    fn build_csv_column() -> Column {
        Column { text_options: Some(TextParseOptions::default()), ..Column::new("v", DataType::TEXT) }
    }

    #[track_caller]
    fn assert_ascending(values: &[Value<'_>], column: &Column) {
        for pair in values.windows(2) {
            assert!(encode_key(&pair[0], column) < encode_key(&pair[1], column), "{pair:?}");
        }
    }

    #[test]
    fn keys_agree_with_the_total_order_of_values() {
        let values = [
            Value::Bool(false),
            Value::Bool(true),
            Value::Float(f64::NEG_INFINITY),
            Value::Int(-10),
            parse_decimal("-9.55"),
            Value::Float(-9.5),
            parse_decimal("-0.01"),
            Value::Int(0),
            parse_decimal("0.5"),
            Value::Int(9),
            parse_decimal("9.05"),
            Value::Int(10),
            parse_decimal("1e60"),
            Value::Float(f64::INFINITY),
            Value::Float(f64::NAN),
            Value::Date(-1),
            Value::Date(0),
            Value::Time(0),
            Value::Timestamp(-1),
            Value::Instant(0),
            Value::text(""),
            Value::text("a"),
            Value::text("a\0"),
            Value::text("ab"),
            Value::Binary(vec![0].into()),
            Value::Uuid([0; 16]),
            Value::Null,
        ];
        assert_ascending(&values, &Column::new("v", DataType::Any));
        for pair in values.windows(2) {
            assert!(pair[0].total_cmp(&pair[1]).is_lt() && pair[1].total_cmp(&pair[0]).is_gt(), "{pair:?}");
        }
    }

    #[test]
    fn csv_cells_sort_by_value_and_then_by_text() {
        assert_ascending(&["007", "7", "9", "10", "2026-01-02", "abc"].map(Value::text), &build_csv_column());
    }

    #[test]
    fn enums_sort_in_declaration_order() {
        let enum_labels = vec!["low".into(), "medium".into(), "high".into()];
        let column = Column { enum_labels, ..Column::new("v", DataType::TEXT) };
        assert_ascending(&[Value::text("low"), Value::text("medium"), Value::text("high"), Value::Null], &column);
    }

    #[test]
    fn stored_keys_keep_their_bytes() {
        let padded_text = DataType::Text { max_chars: Some(4), padded: true };
        let cases = [
            (Value::Int(1), DataType::Int32, "018000000000000001"),
            (Value::Bool(true), DataType::Boolean, "008000000000000001"),
            (parse_decimal("1.50"), DataType::DECIMAL, "0300000001312e3500"),
            (Value::Int(-1), DataType::Any, "02fffffffed2ceff"),
            (Value::Date(0), DataType::Date, "068000000000000000"),
            (Value::Time(0), DataType::TIME, "078000000000000000"),
            (Value::Instant(-1), DataType::INSTANT, "087fffffffffffffff"),
            (Value::text("a\0"), DataType::TEXT, "096100010000"),
            (Value::text("a  "), padded_text, "09610000"),
            (Value::Json("1".into()), DataType::Json, "0a310000"),
            (Value::Binary(vec![7].into()), DataType::BINARY, "0b070000"),
            (Value::Uuid([17; 16]), DataType::Uuid, "0c111111111111111111111111111111110000"),
            (Value::Invalid("x".into()), DataType::Date, "0d780000"),
            (Value::Null, DataType::Date, "ff"),
        ];
        for (value, data_type, expected) in cases {
            assert_eq!(hex::encode(encode_key(&value, &Column::new("v", data_type))), expected, "{value:?}");
        }
        assert_eq!(hex::encode(encode_key(&Value::text("07"), &build_csv_column())), "030000000137000930370000");
    }
}
