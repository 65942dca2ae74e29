//! Differences between two JSON values, field by field.

use async_graphql::SimpleObject;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Json;

/// The value of one field before and after a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject)]
pub struct FieldChange {
    /// The name of the field. In a definition, its path, such as `fieldMappings[2].source`.
    field: String,
    /// The value before the change. Null if the field was null or absent.
    before: Option<Json>,
    /// The value after the change. Null if the field is null or absent.
    after: Option<Json>,
}

impl FieldChange {
    pub fn new(field: String, before: Value, after: Value) -> Self {
        let to_nullable = |json: Value| (!json.is_null()).then_some(Json(json));
        Self { field, before: to_nullable(before), after: to_nullable(after) }
    }

    /// Returns the innermost fields in which the objects `before` and `after` differ. An absent field counts as null.
    pub fn list_differences(before: &Value, after: &Value) -> Vec<Self> {
        let mut changes = Vec::new();
        collect_differences("", before, after, &mut changes);
        changes
    }
}

fn collect_differences(path: &str, before: &Value, after: &Value, changes: &mut Vec<FieldChange>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(before_fields), Value::Object(after_fields)) => {
            let removed_names = before_fields.keys().filter(|name| !after_fields.contains_key(*name));
            for name in after_fields.keys().chain(removed_names) {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                collect_differences(&path, &before[name], &after[name], changes);
            }
        }
        (Value::Array(before_items), Value::Array(after_items)) => {
            // Without the common suffix, an inserted or removed item is one change, and does not shift all later ones.
            let reversed_pairs = before_items.iter().rev().zip(after_items.iter().rev());
            let suffix_length = reversed_pairs.take_while(|(before, after)| before == after).count();
            let before_items = &before_items[..before_items.len() - suffix_length];
            let after_items = &after_items[..after_items.len() - suffix_length];
            let null = Value::Null;
            for index in 0..before_items.len().max(after_items.len()) {
                let before = before_items.get(index).unwrap_or(&null);
                let after = after_items.get(index).unwrap_or(&null);
                collect_differences(&format!("{path}[{index}]"), before, after, changes);
            }
        }
        _ => changes.push(FieldChange::new(path.into(), before.clone(), after.clone())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn differences_name_the_innermost_fields() {
        let before = json!({ "same": 1, "removed": 2, "nested": { "a": 1 }, "items": [{ "a": 1 }, { "a": 3 }] });
        let after = json!({ "same": 1, "nested": { "a": 2 }, "items": [{ "a": 1 }, { "a": 2 }, { "a": 3 }] });
        let expected = [
            FieldChange::new("nested.a".into(), json!(1), json!(2)),
            FieldChange::new("items[1]".into(), Value::Null, json!({ "a": 2 })),
            FieldChange::new("removed".into(), json!(2), Value::Null),
        ];
        assert_eq!(FieldChange::list_differences(&before, &after), expected);
    }
}
