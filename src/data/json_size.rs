//! Measures the size and depth of JSON. Text is measured without building its values,
//! which take up to fifty times as much memory.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::error::Problems;
use crate::limits::MAX_DEFINITION_VALUE_DEPTH;

/// Counts the values in `text`. An object counts twice, since it takes twice the memory of another value.
/// Fails where parsing would fail.
pub fn count_json_values(text: &str) -> serde_json::Result<usize> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let count = ValueCounter.deserialize(&mut deserializer)?;
    deserializer.end().map(|()| count)
}

/// The result of `measure_json_value`.
#[derive(Debug, PartialEq, Eq)]
pub enum JsonExtent {
    /// A comma or a closing bracket follows after this many bytes.
    Length(usize),
    /// The text ends first.
    Unterminated,
    TooDeep,
}

/// Finds the end of the array element that starts `json`, and checks its depth. It does not validate the syntax.
pub fn measure_json_value(json: &[u8], max_depth: usize) -> JsonExtent {
    let mut offset = 0;
    let mut depth = 0;
    while let Some(byte) = json.get(offset) {
        match byte {
            b',' | b']' | b'}' if depth == 0 => return JsonExtent::Length(offset),
            b']' | b'}' => depth -= 1,
            b'[' | b'{' if depth == max_depth => return JsonExtent::TooDeep,
            b'[' | b'{' => depth += 1,
            b'"' => match find_closing_quote(json, offset + 1) {
                Some(quote_offset) => offset = quote_offset,
                None => break,
            },
            _ => {}
        }
        offset += 1;
    }
    JsonExtent::Unterminated
}

/// `offset` is after an opening quote.
fn find_closing_quote(json: &[u8], mut offset: usize) -> Option<usize> {
    loop {
        offset += memchr::memchr2(b'"', b'\\', json.get(offset..)?)?;
        if json[offset] == b'"' {
            return Some(offset);
        }
        offset += 2;
    }
}

/// Whether arrays and objects nest deeper than `max_depth` in the JSON value `json`.
pub fn exceeds_json_depth(json: &[u8], max_depth: usize) -> bool {
    // Most values have too few brackets to need a scan.
    memchr::memchr2_iter(b'[', b'{', json).nth(max_depth).is_some()
        && measure_json_value(json, max_depth) == JsonExtent::TooDeep
}

/// Checks a JSON value that is stored as part of a definition or a run.
pub fn check_value_depth(value: &Value, path: &str, problems: &mut Problems) {
    let depth = get_json_depth(value);
    if depth > MAX_DEFINITION_VALUE_DEPTH {
        problems.add(path, format!("The value may be nested at most {MAX_DEFINITION_VALUE_DEPTH} deep, not {depth}."));
    }
}

/// Returns how deep arrays and objects nest in `value`. A scalar has the depth 0.
fn get_json_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(get_json_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(get_json_depth).max().unwrap_or(0),
        _ => 0,
    }
}

struct ValueCounter;

impl<'de> DeserializeSeed<'de> for ValueCounter {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueCounter {
    type Value = usize;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<usize, E> {
        Ok(1)
    }

    fn visit_bool<E>(self, _: bool) -> Result<usize, E> {
        Ok(1)
    }

    fn visit_i64<E>(self, _: i64) -> Result<usize, E> {
        Ok(1)
    }

    fn visit_u64<E>(self, _: u64) -> Result<usize, E> {
        Ok(1)
    }

    fn visit_f64<E>(self, _: f64) -> Result<usize, E> {
        Ok(1)
    }

    fn visit_str<E>(self, _: &str) -> Result<usize, E> {
        Ok(1)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<usize, A::Error> {
        let mut count = 1;
        while let Some(item_count) = items.next_element_seed(Self)? {
            count += item_count;
        }
        Ok(count)
    }

    /// serde_json also passes a number with a fraction as an object, so that counts as three values.
    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<usize, A::Error> {
        let mut count = 2;
        while fields.next_key::<IgnoredAny>()?.is_some() {
            count += fields.next_value_seed(Self)?;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_quotes_inside_strings_are_skipped() {
        let element = br#"{"a\"]":["[[\\",1]}"#;
        assert_eq!(measure_json_value(&[&element[..], b",2]"].concat(), 2), JsonExtent::Length(element.len()));
        for length in 0..=element.len() {
            assert_eq!(measure_json_value(&element[..length], 2), JsonExtent::Unterminated, "{length}");
        }
        assert!(!exceeds_json_depth(element, 2));
        assert!(exceeds_json_depth(element, 1));
    }
}
