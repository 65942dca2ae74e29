//! Rapidi's form of `conversions`: `{ "list": [{ "field_name", "from_value", "to_value", "disabled" }] }`.

use serde_json::{Value, json};

use super::Object;

pub(super) const CONVERSIONS_KEY: &str = "conversions";

/// Each attribute of a `Conversion`, with its key in a document.
const KEYS: [(&str, &str); 3] = [("field", "field_name"), ("from", "from_value"), ("to", "to_value")];

/// Converts the JSON of `Definition::conversions` to its form in a document.
pub(super) fn wrap_conversions(mut conversions: Value) -> Value {
    for item in conversions.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        for (attribute, key) in KEYS {
            let value = item.shift_remove(attribute).unwrap_or(Value::Null);
            item.insert(key.into(), value);
        }
        let disabled = item.shift_remove("disabled").unwrap_or(Value::Bool(false));
        item.insert("disabled".into(), disabled);
    }
    json!({ "list": conversions })
}

/// The inverse, for the `conversions` of `entry`. Any other form stays, and is parsed as a list of `Conversion`.
pub(super) fn unwrap_conversions(entry: &mut Object) {
    let Some(conversions) = entry.get_mut(CONVERSIONS_KEY) else { return };
    if let Value::Object(wrapper) = conversions
        && wrapper.keys().all(|key| key == "list")
    {
        *conversions = wrapper.remove("list").unwrap_or(Value::Null);
    }
    for item in conversions.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        for (attribute, key) in KEYS {
            if let Some(value) = item.shift_remove(key) {
                item.insert(attribute.into(), value);
            }
        }
    }
}
