//! Stored definitions that cannot be parsed. Such a definition is still listed, with the fields that can be parsed,
//! and can be replaced or deleted. It never runs.

use std::collections::BTreeMap;
use std::io::Write;

use diesel::backend::Backend;
use diesel::deserialize::{self, FromSql, FromSqlRow};
use diesel::expression::AsExpression;
use diesel::pg::Pg;
use diesel::serialize::{self, IsNull, Output, ToSql};
use diesel::sql_types::Text;
use diesel::sqlite::Sqlite;
use heck::ToLowerCamelCase;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Corruption {
    /// The top-level keys of the stored JSON that cannot be parsed. Empty if nothing can be parsed.
    pub fields: Vec<String>,
}

impl Corruption {
    pub fn to_error(&self, kind: &str, name: &str) -> Error {
        let fields: Vec<_> = self.fields.iter().map(|field| field.to_lower_camel_case()).collect();
        let subject = if fields.is_empty() { "its JSON".into() } else { fields.join(", ") };
        Error::failed(format!(
            "The stored definition of the {kind} \"{name}\" is damaged: {subject} cannot be parsed. \
             Replace the definition, or delete it."
        ))
    }

    /// Whether a change that sets the fields for which `is_set` returns true leaves nothing damaged.
    pub fn is_repaired_by(&self, is_set: impl Fn(&str) -> bool) -> bool {
        !self.fields.is_empty() && self.fields.iter().all(|field| is_set(field))
    }
}

/// A definition that is stored as a JSON object.
pub trait LenientParse: Serialize + DeserializeOwned {
    /// Supplies the fields of a damaged definition that cannot be parsed.
    fn make_placeholder() -> Self;

    fn parse_leniently(text: &str) -> (Self, Option<Corruption>) {
        // serde would also read an array as a struct, with defaults for all fields.
        if text.trim_start().starts_with('{')
            && let Ok(intact) = serde_json::from_str(text)
        {
            return (intact, None);
        }
        let (value, corruption) =
            parse_valid_fields(text).unwrap_or_else(|| (Self::make_placeholder(), Corruption::default()));
        (value, Some(corruption))
    }
}

impl LenientParse for Map<String, Value> {
    fn make_placeholder() -> Self {
        Self::new()
    }
}

fn parse_valid_fields<T: LenientParse>(text: &str) -> Option<(T, Corruption)> {
    let stored: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let Ok(Value::Object(mut valid_fields)) = serde_json::to_value(T::make_placeholder()) else { return None };
    let missing = valid_fields.iter().filter(|(key, value)| !value.is_null() && !stored.contains_key(*key));
    let mut fields: Vec<_> = missing.map(|(key, _)| key.clone()).collect();
    let parse = |object: &Map<String, Value>| serde_json::from_str::<T>(&serde_json::to_string(object).ok()?).ok();
    for (key, json) in stored {
        let candidate = serde_json::from_str(json.get()).ok().map(|value| {
            let mut candidate = valid_fields.clone();
            candidate.insert(key.clone(), value);
            candidate
        });
        match candidate.filter(|candidate| parse(candidate).is_some()) {
            Some(candidate) => valid_fields = candidate,
            None => fields.push(key),
        }
    }
    Some((parse(&valid_fields)?, Corruption { fields }))
}

/// As `JsonColumn`, but a damaged value does not fail the query that loads it. Call `require_intact` before using it.
#[derive(Clone, Debug, Default, PartialEq, AsExpression, FromSqlRow)]
#[diesel(sql_type = Text)]
pub struct LenientJsonColumn<T>(pub T, pub Option<Corruption>);

impl<T> LenientJsonColumn<T> {
    pub fn require_intact(&self, kind: &str, name: &str) -> Result<()> {
        self.1.as_ref().map_or(Ok(()), |corruption| Err(corruption.to_error(kind, name)))
    }
}

impl<T: Serialize> LenientJsonColumn<T> {
    fn serialize_intact(&self) -> Result<String> {
        match self.1 {
            None => Ok(serde_json::to_string(&self.0)?),
            Some(_) => Err(Error::internal("the placeholders of a damaged definition must not be stored")),
        }
    }
}

impl<T> From<T> for LenientJsonColumn<T> {
    fn from(value: T) -> Self {
        Self(value, None)
    }
}

impl<T> std::ops::Deref for LenientJsonColumn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: LenientParse, DB: Backend> FromSql<Text, DB> for LenientJsonColumn<T>
where
    String: FromSql<Text, DB>,
{
    fn from_sql(raw: DB::RawValue<'_>) -> deserialize::Result<Self> {
        let (value, corruption) = T::parse_leniently(&String::from_sql(raw)?);
        Ok(Self(value, corruption))
    }
}

impl<T: Serialize + std::fmt::Debug> ToSql<Text, Pg> for LenientJsonColumn<T> {
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Pg>) -> serialize::Result {
        out.write_all(self.serialize_intact()?.as_bytes())?;
        Ok(IsNull::No)
    }
}

impl<T: Serialize + std::fmt::Debug> ToSql<Text, Sqlite> for LenientJsonColumn<T> {
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Sqlite>) -> serialize::Result {
        out.set_value(self.serialize_intact()?);
        Ok(IsNull::No)
    }
}

/// Removes the definitions for which `require_intact` fails from an export, and adds a warning for each.
pub fn retain_intact<T>(
    definitions: &mut Vec<T>,
    warnings: &mut Vec<String>,
    require_intact: impl Fn(&T) -> Result<()>,
) {
    definitions.retain(|definition| {
        let Err(error) = require_intact(definition) else { return true };
        warnings.push(format!("The export leaves out a definition. {error}"));
        false
    });
}
