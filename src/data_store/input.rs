//! The API input of a data store, and the validation that needs no catalog.

use std::collections::BTreeMap;

use async_graphql::InputObject;
use serde_json::{Map, Value};

use super::address;
use crate::data::{Json, check_value_depth};
use crate::error::Problems;

/// The definition of a data store.
#[derive(Clone, InputObject)]
pub struct DataStoreInput {
    /// A unique, case-insensitive name. `tables` and `files` are reserved for the built-in data stores.
    pub name: String,
    /// A URL of the form `postgres://`, `mysql://`, `sqlite:PATH`, `file:PATH`, `s3://`, `https://`, `kafka://` or
    /// `d365://`.
    pub url: String,
    /// An object of options, which depend on the URL's scheme. Null uses the defaults.
    pub options: Option<Json>,
    /// An object of strings, such as `password`. Secrets are stored encrypted and never returned. An omitted secret
    /// keeps its value unless the host or the user changes. A null value removes the secret.
    #[graphql(secret)]
    pub secrets: Option<Json>,
}

/// Whether `url` contains a password, which saving a data store moves to its secrets.
pub(crate) fn has_password(url: &str) -> bool {
    address::split_password(url).1.is_some()
}

/// A `DataStoreInput` whose password has been moved from the URL to the secrets.
pub(super) struct ParsedInput {
    pub name: String,
    pub url: String,
    pub options: Map<String, Value>,
    /// Applied in order. None removes the secret.
    secret_changes: Vec<(String, Option<String>)>,
}

impl ParsedInput {
    pub fn new(input: DataStoreInput, problems: &mut Problems) -> Self {
        problems.validate_name("name", &input.name);
        if input.url.chars().any(char::is_control) {
            problems.add("url", "url must not contain control characters.");
        }
        let options = parse_object(input.options, "options", problems);
        for (name, value) in &options {
            check_value_depth(value, &format!("options.{name}"), problems);
        }
        let secrets = parse_object(input.secrets, "secrets", problems);
        let (url, password) = address::split_password(input.url.trim());
        if address::has_ambiguous_userinfo(&url) {
            problems.add("url", "Encode a ? in the user or password as %3F, and an @ in a parameter as %40.");
        }

        let mut secret_changes = Vec::new();
        if password.is_some() {
            secret_changes.push(("password".to_owned(), password));
        }
        for (name, value) in secrets {
            match value {
                Value::String(secret) => secret_changes.push((name, Some(secret))),
                Value::Null => secret_changes.push((name, None)),
                _ => problems.add(format!("secrets.{name}"), "A secret must be a string, or null to remove it."),
            }
        }
        Self { name: input.name, url, options, secret_changes }
    }

    pub fn apply_secret_changes(&self, secrets: &mut BTreeMap<String, String>) {
        for (name, value) in &self.secret_changes {
            match value {
                Some(secret) => secrets.insert(name.clone(), secret.clone()),
                None => secrets.remove(name),
            };
        }
    }
}

/// Null counts as an empty object.
fn parse_object(json: Option<Json>, field: &str, problems: &mut Problems) -> Map<String, Value> {
    match json.map(|json| json.0) {
        Some(Value::Object(object)) => return object,
        None | Some(Value::Null) => {}
        Some(_) => problems.add(field, format!("{field} must be a JSON object.")),
    }
    Map::new()
}
