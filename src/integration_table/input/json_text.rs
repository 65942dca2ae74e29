//! A GraphQL input type for JSON that is stored without being parsed.

use std::borrow::Cow;

use async_graphql::registry::Registry;
use async_graphql::{InputType, InputValueError, InputValueResult, Value};

use crate::data::{Json, graphql_to_json};

/// The scalar `JSON` as compact text, which takes a fraction of the memory of its values. A variable arrives as
/// `Value::Binary`, with valid JSON that has not been parsed.
#[derive(Clone, Debug)]
pub struct JsonText(pub String);

impl InputType for JsonText {
    type RawValueType = Self;

    fn type_name() -> Cow<'static, str> {
        <Json as InputType>::type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        <Json as InputType>::create_type_info(registry)
    }

    fn parse(value: Option<Value>) -> InputValueResult<Self> {
        match value {
            Some(Value::Binary(json)) => Ok(Self(compact_json(str::from_utf8(&json)?)?)),
            Some(value) => Ok(Self(graphql_to_json(value).to_string())),
            None => Err(InputValueError::expected_type(Value::Null)),
        }
    }

    fn to_value(&self) -> Value {
        Value::Binary(self.0.clone().into())
    }

    fn as_raw_value(&self) -> Option<&Self> {
        Some(self)
    }
}

/// Removes whitespace and redundant escapes, so that the text does not depend on the client's encoder.
fn compact_json(mut rest: &str) -> serde_json::Result<String> {
    let mut compact = String::with_capacity(rest.len());
    loop {
        let (tokens, string_and_rest) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        compact.extend(tokens.split_ascii_whitespace());
        let mut strings = serde_json::Deserializer::from_str(string_and_rest).into_iter::<String>();
        let Some(decoded) = strings.next().transpose()? else { return Ok(compact) };
        let (string, after) = string_and_rest.split_at(strings.byte_offset());
        if string.contains('\\') {
            compact.push_str(&serde_json::to_string(&decoded)?);
        } else {
            compact.push_str(string);
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn compacting_keeps_digits_and_the_content_of_strings() {
        let compact = super::compact_json(r#" { "a b" : [ 1.50, "\u00e9 \" " ] } "#).unwrap();
        assert_eq!(compact, r#"{"a b":[1.50,"é \" "]}"#);
    }
}
