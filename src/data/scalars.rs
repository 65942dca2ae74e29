//! The API's scalars. They live here so that definitions can derive their GraphQL types directly.

use async_graphql::{InputValueError, InputValueResult, Name, Scalar, ScalarType, Value};
use chrono::{NaiveDateTime, SecondsFormat, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

/// The key of the object as which serde_json passes an arbitrary-precision number to another library's visitor.
const NUMBER_TOKEN: &str = "$serde_json::private::Number";
/// The key of an object that async-graphql serializes as the raw JSON text in its value.
const RAW_TOKEN: &str = "$serde_json::private::RawValue";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(pub serde_json::Value);

impl Json {
    /// Embeds the valid JSON `text` in a response unparsed, but without line breaks, which would end a server-sent
    /// event.
    pub fn from_raw_text(text: &str) -> Self {
        // Valid JSON has line breaks only between its tokens.
        let has_line_break = memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some();
        let line = if has_line_break { text.replace(['\n', '\r'], "") } else { text.to_owned() };
        Self(serde_json::Value::from_iter([(RAW_TOKEN, line)]))
    }
}

/// Any JSON value.
#[Scalar(name = "JSON")]
impl ScalarType for Json {
    fn parse(value: Value) -> InputValueResult<Self> {
        Ok(Self(graphql_to_json(value)))
    }

    fn to_value(&self) -> Value {
        json_to_graphql(&self.0)
    }
}

/// Keeps every digit of a number, which async-graphql's own conversion does not.
pub fn graphql_to_json(value: Value) -> serde_json::Value {
    match value {
        Value::Null => serde_json::Value::Null,
        Value::Boolean(flag) => flag.into(),
        Value::Number(number) => number.into(),
        Value::String(text) => text.into(),
        Value::Enum(name) => name.as_str().into(),
        Value::Binary(bytes) => bytes.iter().copied().collect(),
        Value::List(items) => items.into_iter().map(graphql_to_json).collect(),
        Value::Object(fields) => match fields.get(NUMBER_TOKEN) {
            Some(Value::String(digits)) if let (1, Ok(number)) = (fields.len(), digits.parse()) => {
                serde_json::Value::Number(number)
            }
            _ => fields.into_iter().map(|(name, value)| (name.to_string(), graphql_to_json(value))).collect(),
        },
    }
}

fn json_to_graphql(json: &serde_json::Value) -> Value {
    match json {
        serde_json::Value::Null => Value::Null,
        serde_json::Value::Bool(flag) => Value::Boolean(*flag),
        serde_json::Value::Number(number) => Value::Number(number.clone()),
        serde_json::Value::String(text) => Value::String(text.clone()),
        serde_json::Value::Array(items) => Value::List(items.iter().map(json_to_graphql).collect()),
        serde_json::Value::Object(fields) => {
            Value::Object(fields.iter().map(|(name, json)| (Name::new(name), json_to_graphql(json))).collect())
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Long(pub i64);

/// A 64-bit integer, as a JSON number.
#[Scalar]
impl ScalarType for Long {
    fn parse(value: Value) -> InputValueResult<Self> {
        let number = match &value {
            Value::Number(number) => number.as_i64(),
            Value::String(digits) => digits.parse().ok(),
            _ => None,
        };
        number.map(Self).ok_or_else(|| InputValueError::custom("a whole number of at most 64 bits is needed"))
    }

    fn is_valid(value: &Value) -> bool {
        <Self as ScalarType>::parse(value.clone()).is_ok()
    }

    fn to_value(&self) -> Value {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DateTime(pub chrono::DateTime<Utc>);

impl DateTime {
    /// Truncated to microseconds, which is what databases store.
    pub fn now() -> Self {
        Self(Utc::now().trunc_subsecs(6))
    }

    /// As the catalog stores it.
    pub fn to_naive(self) -> NaiveDateTime {
        self.0.naive_utc()
    }
}

impl From<NaiveDateTime> for DateTime {
    fn from(utc: NaiveDateTime) -> Self {
        Self(utc.and_utc())
    }
}

/// An RFC 3339 instant. Returned in UTC.
#[Scalar]
impl ScalarType for DateTime {
    fn parse(value: Value) -> InputValueResult<Self> {
        match &value {
            Value::String(text) if let Ok(instant) = chrono::DateTime::parse_from_rfc3339(text) => {
                Ok(Self(instant.to_utc().trunc_subsecs(6)))
            }
            _ => Err(InputValueError::custom("an RFC 3339 instant such as \"2026-03-29T02:30:00Z\" is needed")),
        }
    }

    fn to_value(&self) -> Value {
        self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true).into()
    }
}
