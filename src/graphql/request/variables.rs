//! A request's variables. They are measured as text, and become values only once their memory is reserved.

use std::fmt;

use async_graphql::indexmap::IndexMap;
use async_graphql::{InputType, Name, Value, Variables};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::analysis::{Analysis, ArgumentPosition, ArgumentSize};
use super::json::map_json_error;
use crate::data::{Json, count_json_values, exceeds_json_depth, graphql_to_json};
use crate::error::{Error, Result};
use crate::limits::{MAX_QUERY_NESTING, MAX_RECORD_DEPTH};

/// serde_json rejects deeper nesting.
const MAX_PARSED_JSON_DEPTH: usize = 127;

/// The variables that the query uses.
pub struct MeasuredVariables<'a> {
    /// The JSON object that the variables are slices of.
    json: &'a Bytes,
    variables: Vec<(Name, Variable<'a>)>,
    /// The size of the variables and of the query's literals.
    pub size: ArgumentSize,
}

/// Records are the largest variables, and are stored as text, so their members stay JSON text in a `Value::Binary`.
/// The transfers of a document do too, until `DeferredTransfer` parses them.
enum Variable<'a> {
    Records(Vec<RawRecord<'a>>),
    Record(RawRecord<'a>),
    RecordMember(&'a RawValue),
    /// A document, and the array that is its `transfers`.
    Definitions(&'a RawValue, &'a RawValue),
    Other(&'a RawValue),
}

#[derive(Deserialize)]
struct RawDefinitions<'a> {
    #[serde(borrow)]
    transfers: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RawRecord<'a> {
    #[serde(borrow)]
    source_payload: Option<&'a RawValue>,
    #[serde(borrow)]
    fields: Option<&'a RawValue>,
}

impl<'a> RawRecord<'a> {
    /// Returns None if `json` is not a record, which validation reports.
    fn parse(json: &'a RawValue) -> Option<Self> {
        json.get().starts_with('{').then(|| serde_json::from_str(json.get()).ok()).flatten()
    }

    fn list_members(&self) -> impl Iterator<Item = (&'static str, &'a RawValue)> {
        let members = [("sourcePayload", self.source_payload), ("fields", self.fields)];
        members.into_iter().filter_map(|(name, json)| Some((name, json?)))
    }
}

impl<'a> MeasuredVariables<'a> {
    /// `json` is an object, or empty.
    pub fn new(json: &'a Bytes, analysis: &Analysis) -> Result<Self> {
        let mut measured = Self { json, variables: Vec::new(), size: analysis.literals };
        if !json.is_empty() {
            let visitor = MemberVisitor(|name: String, value| measured.add_variable(&name, value, analysis));
            serde_json::Deserializer::from_slice(json).deserialize_map(visitor).map_err(map_json_error)??;
        }
        Ok(measured)
    }

    fn add_variable(&mut self, name: &str, json: &'a RawValue, analysis: &Analysis) -> Result<()> {
        let full_count = validate_and_count_values(json.get())?;
        let Some((name, usage)) = analysis.variables.get_key_value(name) else {
            return self.size.add(full_count, json.get().len());
        };
        let variable = match usage.position {
            ArgumentPosition::Records if json.get().starts_with('[') => {
                let record_count = serde_json::from_str::<Vec<IgnoredAny>>(json.get()).map_err(map_json_error)?.len();
                ArgumentSize::default().add(2 * record_count, 0)?;
                let items: Vec<&RawValue> = serde_json::from_str(json.get()).map_err(map_json_error)?;
                items.into_iter().map(RawRecord::parse).collect::<Option<_>>().map(Variable::Records)
            }
            ArgumentPosition::Records => RawRecord::parse(json).map(Variable::Record),
            ArgumentPosition::RecordMember if json.get() != "null" => Some(Variable::RecordMember(json)),
            ArgumentPosition::Definitions if json.get().starts_with('{') => {
                let transfers =
                    serde_json::from_str::<RawDefinitions<'_>>(json.get()).ok().map(|document| document.transfers);
                transfers.filter(|array| array.get().starts_with('[')).map(|array| Variable::Definitions(json, array))
            }
            _ => None,
        };
        let variable = variable.unwrap_or(Variable::Other(json));
        let value_count = match &variable {
            Variable::Records(records) => records.iter().map(|record| 2 + record.list_members().count()).sum(),
            Variable::Record(_) | Variable::RecordMember(_) => 4,
            Variable::Definitions(_, transfers) => {
                let tree_count = serde_json::from_str::<Vec<IgnoredAny>>(transfers.get())?.len();
                full_count - count_json_values(transfers.get())? + tree_count
            }
            Variable::Other(_) => full_count,
        };
        self.size.add(value_count * usage.use_count, json.get().len() * usage.use_count)?;
        self.variables.push((name.clone(), variable));
        Ok(())
    }

    pub fn into_values(self) -> Result<Variables> {
        let to_text = |json: &RawValue| Value::Binary(self.json.slice_ref(json.get().as_bytes()));
        let to_object = |record: &RawRecord<'_>| {
            Value::Object(record.list_members().map(|(name, json)| (Name::new(name), to_text(json))).collect())
        };
        let mut values = Variables::default();
        for (name, variable) in self.variables {
            let value = match variable {
                Variable::Records(records) => Value::List(records.iter().map(to_object).collect()),
                Variable::Record(record) => to_object(&record),
                Variable::RecordMember(json) => to_text(json),
                Variable::Definitions(json, transfers) => {
                    let trees = serde_json::from_str::<Vec<&RawValue>>(transfers.get())?.into_iter().map(to_text);
                    let mut members = IndexMap::from([(Name::new("transfers"), Value::List(trees.collect()))]);
                    for (name, json) in serde_json::from_str::<IndexMap<String, &RawValue>>(json.get())? {
                        if name != "transfers" {
                            members.insert(Name::new(name), parse_value(json.get())?);
                        }
                    }
                    Value::Object(members)
                }
                Variable::Other(json) => parse_value(json.get())?,
            };
            values.insert(name, value);
        }
        Ok(values)
    }
}

/// Checks the depth and the escapes of `json`, parts of which may never be parsed again. Returns its value count.
fn validate_and_count_values(json: &str) -> Result<usize> {
    count_json_values(json).map_err(|error| {
        if exceeds_json_depth(json.as_bytes(), MAX_PARSED_JSON_DEPTH) {
            return Error::LimitExceeded(format!(
                "A request may nest JSON at most {MAX_QUERY_NESTING} deep, and a record {MAX_RECORD_DEPTH} deep."
            ));
        }
        map_json_error(error)
    })
}

/// Parses `json`, whose depth has been checked, into a GraphQL value.
pub fn parse_value(json: &str) -> Result<Value> {
    let mut value = serde_json::from_str(json).map_err(map_json_error)?;
    normalize_value(&mut value);
    Ok(value)
}

/// Frees spare capacity, and unwraps numbers: serde_json represents one with a fraction or many digits as an object.
fn normalize_value(value: &mut Value) {
    match value {
        Value::List(items) => {
            items.shrink_to_fit();
            for item in items {
                normalize_value(item);
            }
        }
        Value::Object(fields) if fields.len() == 1 && matches!(fields[0], Value::String(_)) => {
            *value = Json(graphql_to_json(std::mem::take(value))).to_value();
        }
        Value::Object(fields) => {
            fields.shrink_to_fit();
            for field in fields.values_mut() {
                normalize_value(field);
            }
        }
        _ => {}
    }
}

/// Passes each member of an object to a callback, until the callback fails. Stores no member.
struct MemberVisitor<F>(F);

impl<'de, F: FnMut(String, &'de RawValue) -> Result<()>> Visitor<'de> for MemberVisitor<F> {
    type Value = Result<()>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object of variables")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut result = Ok(());
        while let Some((name, value)) = members.next_entry()? {
            result = result.and_then(|()| self.0(name, value));
        }
        Ok(result)
    }
}
