//! Undeclared fields: values that a record holds under names for which its table has no column. The `UNDECLARED` cell
//! holds them as one JSON object, and is null if there are none.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::Value as Json;

use crate::data::{Cell, DataType, Value};
use crate::limits::MAX_UNDECLARED_NAMES;

const MAX_TRACKED_NAME_BYTES: usize = 1_000;

pub type JsonObject = serde_json::Map<String, Json>;

pub fn parse_undeclared_fields(cell: Cell<'_>) -> JsonObject {
    match cell {
        Cell::Bytes(json) => serde_json::from_slice(json).unwrap_or_default(),
        _ => JsonObject::new(),
    }
}

/// The inverse of `parse_undeclared_fields`. None is a null cell.
pub fn encode_undeclared_fields(fields: &JsonObject) -> Option<Vec<u8>> {
    (!fields.is_empty()).then(|| serde_json::to_vec(fields).expect("a JSON object can be serialized"))
}

pub fn list_undeclared_names(cell: Cell<'_>) -> impl Iterator<Item = String> + use<> {
    let members: BTreeMap<String, IgnoredAny> = match cell {
        Cell::Bytes(json) => serde_json::from_slice(json).unwrap_or_default(),
        _ => BTreeMap::new(),
    };
    members.into_keys()
}

/// Converts the JSON of an undeclared field. A fraction becomes a float, unless that would lose digits.
pub fn to_undeclared_value(json: &Json) -> Value<'_> {
    let value = Value::from_json(json);
    match (&value, json.as_f64().map(Value::Float)) {
        (Value::Decimal(exact), Some(float)) if exact.scale() > 0 && float.is_equivalent(&value, DataType::Any) => {
            float
        }
        _ => value,
    }
}

/// Adds the new ones of `names` to `tracked_names`. The list is bounded, since a script may use data as names.
pub fn track_undeclared_names(tracked_names: &mut Vec<String>, names: impl IntoIterator<Item = String>) {
    for name in names {
        if tracked_names.len() < MAX_UNDECLARED_NAMES
            && name.len() <= MAX_TRACKED_NAME_BYTES
            && !tracked_names.contains(&name)
        {
            tracked_names.push(name);
        }
    }
}
