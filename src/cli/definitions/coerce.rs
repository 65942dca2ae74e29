//! Converts nodes to JSON by the input types of the API. The type of a field, and not the look of its value, decides
//! what an unquoted scalar is, so `code: 007` and `description: NO` are text.

use async_graphql::indexmap::IndexMap;
use async_graphql::registry::{MetaInputValue, MetaType, MetaTypeName, Registry};
use foldhash::HashSet;
use serde_json::{Map, Number, Value};

use super::node::{Content, Node};
use crate::definitions::variables::{LISTS_WITH_VARIABLES, expand_variables};

/// The most edits between an unknown field and the field that its error suggests.
const MAX_SUGGESTION_DISTANCE: usize = 3;

/// Its message quotes no value, since that may be a secret.
pub(super) struct FieldError {
    pub line: usize,
    /// Empty for the whole document.
    pub path: String,
    pub message: String,
}

/// Where a node is in its document.
#[derive(Clone, Default)]
struct Position {
    path: String,
    expands_variables: bool,
    is_secret: bool,
}

impl Position {
    fn enter_field(&self, name: &str) -> Self {
        if self.path.is_empty() {
            return Self {
                path: name.into(),
                expands_variables: LISTS_WITH_VARIABLES.contains(&name),
                is_secret: false,
            };
        }
        Self { path: format!("{}.{name}", self.path), ..*self }
    }

    fn enter_item(&self, index: usize) -> Self {
        Self { path: format!("{}[{index}]", self.path), ..*self }
    }
}

/// Returns `node` as a value of the type `type_name` in `registry`, or all its errors.
pub(super) fn coerce_document(
    node: &Node,
    registry: &Registry,
    type_name: &str,
    get_variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Value, Vec<FieldError>> {
    let mut coercer = Coercer { registry, get_variable, errors: Vec::new() };
    let value = coercer.coerce_value(node, type_name, &Position::default());
    if coercer.errors.is_empty() { Ok(value) } else { Err(coercer.errors) }
}

/// Its methods return null for an invalid value, and go on to find the other errors.
struct Coercer<'a> {
    registry: &'a Registry,
    get_variable: &'a dyn Fn(&str) -> Option<String>,
    errors: Vec<FieldError>,
}

impl Coercer<'_> {
    fn reject(&mut self, node: &Node, position: &Position, message: impl Into<String>) -> Value {
        self.errors.push(FieldError { line: node.line, path: position.path.clone(), message: message.into() });
        Value::Null
    }

    fn coerce_value(&mut self, node: &Node, type_name: &str, position: &Position) -> Value {
        let registry = self.registry;
        match MetaTypeName::create(type_name) {
            MetaTypeName::NonNull(_) if node.is_null() => self.reject(node, position, "The value must not be null."),
            MetaTypeName::NonNull(inner_type) => self.coerce_value(node, inner_type, position),
            _ if node.is_null() => Value::Null,
            MetaTypeName::List(item_type) => {
                let items = node.as_items().iter().enumerate();
                items.map(|(index, item)| self.coerce_value(item, item_type, &position.enter_item(index))).collect()
            }
            MetaTypeName::Named("JSON") => self.coerce_untyped(node, position),
            MetaTypeName::Named(name) => match registry.types.get(name) {
                Some(MetaType::InputObject { input_fields, .. }) => self.coerce_object(node, input_fields, position),
                Some(MetaType::Enum { enum_values, .. }) => match self.coerce_scalar(node, "String", position) {
                    Value::String(text) if !enum_values.contains_key(&text) => {
                        let names: Vec<_> = enum_values.keys().map(String::as_str).collect();
                        self.reject(node, position, format!("The value must be one of {}.", names.join(", ")))
                    }
                    value => value,
                },
                _ => self.coerce_scalar(node, name, position),
            },
        }
    }

    fn coerce_object(&mut self, node: &Node, types: &IndexMap<String, MetaInputValue>, position: &Position) -> Value {
        let Content::Map(fields) = &node.content else {
            let names: Vec<_> = types.keys().take(4).map(String::as_str).collect();
            let message = format!("The value must be a map, with fields such as {}.", names.join(", "));
            return self.reject(node, position, message);
        };
        self.reject_repeated_names(fields, position);
        let mut object = Map::new();
        for (name, value) in fields {
            let mut position = position.enter_field(name);
            let Some(field_type) = types.get(name) else {
                self.reject(value, &position, build_unknown_field_message(name, types));
                continue;
            };
            position.is_secret |= field_type.is_secret;
            // `transfers:` without items is null in YAML.
            if !(value.is_null() && field_type.default_value.is_some()) {
                object.insert(name.clone(), self.coerce_value(value, &field_type.ty, &position));
            }
        }
        for (name, field_type) in types {
            if field_type.ty.ends_with('!') && field_type.default_value.is_none() && !object.contains_key(name) {
                self.reject(node, &position.enter_field(name), "The field is required.");
            }
        }
        Value::Object(object)
    }

    fn reject_repeated_names(&mut self, fields: &[(String, Node)], position: &Position) {
        let mut names = HashSet::default();
        for (name, value) in fields {
            if !names.insert(name) {
                self.reject(value, &position.enter_field(name), "The field occurs more than once.");
            }
        }
    }

    fn coerce_scalar(&mut self, node: &Node, type_name: &str, position: &Position) -> Value {
        let (text, is_plain) = match &node.content {
            Content::Plain(text) => (text, true),
            Content::Text(text) => (text, false),
            _ => return self.reject(node, position, "The value must be a single value, not a list or a map."),
        };
        let number = text.parse::<Number>().ok();
        let (value, requirement) = match type_name {
            "Boolean" => (text.to_lowercase().parse().ok().filter(|_| is_plain).map(Value::Bool), "true or false"),
            "Int" => {
                let fits = |number: &Number| is_plain && number.as_i64().is_some_and(|n| i32::try_from(n).is_ok());
                (number.filter(fits).map(Value::Number), "a whole number of at most 32 bits")
            }
            "Long" => (number.filter(Number::is_i64).map(Value::Number), "a whole number of at most 64 bits"),
            "Float" => (number.filter(|_| is_plain).map(Value::Number), "a number"),
            "DateTime" => {
                let is_valid = chrono::DateTime::parse_from_rfc3339(text).is_ok();
                (is_valid.then(|| text.as_str().into()), "an RFC 3339 instant, such as 2026-03-29T02:30:00Z")
            }
            _ => return self.coerce_text(node, text, position),
        };
        value.unwrap_or_else(|| self.reject(node, position, format!("The value must be {requirement}.")))
    }

    /// The value of a variable stays text, whatever it looks like.
    fn coerce_text(&mut self, node: &Node, text: &str, position: &Position) -> Value {
        if !position.expands_variables {
            return text.into();
        }
        match expand_variables(text, self.get_variable) {
            Ok(expanded) => expanded.into(),
            Err(error) => self.reject(node, position, error.to_string()),
        }
    }

    /// Where any JSON is allowed, an unquoted scalar is text unless JSON would read it as something else.
    fn coerce_untyped(&mut self, node: &Node, position: &Position) -> Value {
        match &node.content {
            _ if node.is_null() => Value::Null,
            Content::Plain(text) if !position.is_secret => match (text.parse::<bool>(), text.parse::<Number>()) {
                (Ok(flag), _) => Value::Bool(flag),
                (_, Ok(number)) => Value::Number(number),
                _ => self.coerce_text(node, text, position),
            },
            Content::Plain(text) | Content::Text(text) => self.coerce_text(node, text, position),
            Content::List(items) => {
                let items = items.iter().enumerate();
                items.map(|(index, item)| self.coerce_untyped(item, &position.enter_item(index))).collect()
            }
            Content::Map(fields) => {
                self.reject_repeated_names(fields, position);
                let mut object = Map::new();
                for (name, value) in fields {
                    object.insert(name.clone(), self.coerce_untyped(value, &position.enter_field(name)));
                }
                Value::Object(object)
            }
        }
    }
}

fn build_unknown_field_message(name: &str, types: &IndexMap<String, MetaInputValue>) -> String {
    let candidates = types.keys().map(|candidate| (strsim::osa_distance(candidate, name), candidate));
    match candidates.min().filter(|(distance, _)| *distance <= MAX_SUGGESTION_DISTANCE) {
        Some((_, nearest)) => format!("There is no such field. Did you mean {nearest}?"),
        None => "There is no such field.".into(),
    }
}
