//! Variables in the data stores and webhooks of a document. `${NAME}` stands for the value of `NAME`, and `$${` for the
//! text `${`. `ferryline apply` expands them, so the server never reads its own environment for a caller.

use foldhash::HashSet;
use serde_json::Value;

use crate::data_store::is_credential_scope_setting;
use crate::error::{Error, Result};

/// The lists of a document in which variables are expanded. Other definitions hold JavaScript, which has its own `${`.
pub(crate) const LISTS_WITH_VARIABLES: [&str; 2] = ["dataStores", "webhooks"];
/// `ferryline apply` reads these itself.
const RESERVED_NAMES: [&str; 2] = ["FERRYLINE_URL", "FERRYLINE_TOKEN"];

/// Replaces each variable in `text`. A value is inserted as it is, and not expanded again. No error quotes `text`.
pub(crate) fn expand_variables(text: &str, get_value: &dyn Fn(&str) -> Option<String>) -> Result<String> {
    let mut expanded = String::new();
    let mut unset_names = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_variable_name(name)) else {
            return Err(Error::invalid_input(
                "A variable must have the form ${NAME}, with letters, digits and _. Write $${ for the text ${.",
            ));
        };
        expanded.push_str(before);
        match get_value(name) {
            Some(value) => expanded.push_str(&value),
            None => unset_names.push(name),
        }
        rest = after;
    }
    match unset_names[..] {
        [] => Ok(expanded + rest),
        [name] => Err(Error::invalid_input(format!("The environment variable {name} is not set."))),
        _ => Err(Error::invalid_input(format!("The environment variables {} are not set.", unset_names.join(", ")))),
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// Escapes the text of an exported `document`, so that expanding its variables changes nothing.
pub(crate) fn escape_variables(document: &mut Value) {
    for list_name in LISTS_WITH_VARIABLES {
        if let Some(list) = document.get_mut(list_name) {
            escape_strings(list);
        }
    }
}

fn escape_strings(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(items) => {
            for item in items {
                escape_strings(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                escape_strings(field);
            }
        }
        _ => {}
    }
}

/// Replaces what differs between servers with variables: URLs, the options that are part of an address, and secrets.
/// The `secrets` of each store in `document` must have their names.
pub(super) fn insert_placeholders(document: &mut Value) {
    escape_variables(document);
    let mut namer = VariableNamer { used_names: RESERVED_NAMES.into_iter().map(String::from).collect() };
    for store in document["dataStores"].as_array_mut().into_iter().flatten() {
        let prefix = store["name"].as_str().unwrap_or_default().to_owned();
        store["url"] = namer.create_placeholder(&prefix, "url");
        namer.replace_address_options(&prefix, &mut store["options"]);
        // An HTTP API has the address of its OAuth server one level down.
        if let Some(auth) = store["options"].get_mut("auth") {
            namer.replace_address_options(&prefix, auth);
        }
        for (name, value) in store["secrets"].as_object_mut().into_iter().flatten() {
            *value = namer.create_placeholder(&prefix, name);
        }
    }
    for webhook in document["webhooks"].as_array_mut().into_iter().flatten() {
        let prefix = format!("{} webhook", webhook["name"].as_str().unwrap_or_default());
        webhook["url"] = namer.create_placeholder(&prefix, "url");
        if webhook["format"] != "SLACK" {
            webhook["secret"] = namer.create_placeholder(&prefix, "secret");
        }
    }
}

struct VariableNamer {
    used_names: HashSet<String>,
}

impl VariableNamer {
    fn replace_address_options(&mut self, prefix: &str, options: &mut Value) {
        for (name, value) in options.as_object_mut().into_iter().flatten() {
            if value.is_string() && is_credential_scope_setting(name) {
                *value = self.create_placeholder(prefix, name);
            }
        }
    }

    /// Returns `${PREFIX_FIELD}`, with a number if another value has that name.
    fn create_placeholder(&mut self, prefix: &str, field: &str) -> Value {
        let words = heck::AsShoutySnakeCase(format!("{prefix} {field}")).to_string();
        let mut base_name = words.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        if !is_variable_name(&base_name) {
            base_name.insert(0, '_');
        }
        let mut name = base_name.clone();
        let mut number = 1;
        while !self.used_names.insert(name.clone()) {
            number += 1;
            name = format!("{base_name}_{number}");
        }
        format!("${{{name}}}").into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expand(text: &str) -> Result<String> {
        expand_variables(text, &|name| (name == "A").then(|| "${B}".to_owned()))
    }

    #[test]
    fn a_value_is_inserted_once_and_escaped_text_is_kept() {
        assert_eq!(expand("$x-${A}-$${A}-$").unwrap(), "$x-${B}-${A}-$");
        for text in ["${A}", "$${A}", "$$${", "a${b${c"] {
            let mut document = json!({ "dataStores": [text] });
            escape_variables(&mut document);
            assert_eq!(expand(document["dataStores"][0].as_str().unwrap()).unwrap(), text);
        }
    }

    #[test]
    fn errors_name_unset_variables_and_quote_no_text() {
        assert_eq!(expand("${B}:${C}").unwrap_err().to_string(), "The environment variables B, C are not set.");
        for text in ["hunter2${", "${hunter2!}", "${}", "${2hunter2}"] {
            assert!(!expand(text).unwrap_err().to_string().contains("hunter2"));
        }
    }

    #[test]
    fn each_address_and_secret_gets_its_own_variable() {
        let mut document = json!({
            "dataStores": [
                { "name": "my-lake", "url": "s3://a", "options": { "endpoint": "e", "region": "r" }, "secrets": { "secretAccessKey": null } },
                { "name": "my lake", "url": "s3://b" },
                { "name": "1ä", "url": "s3://c" },
            ],
            "webhooks": [{ "name": "chat", "format": "SLACK" }],
        });
        insert_placeholders(&mut document);
        let stores = &document["dataStores"];
        assert_eq!(stores[0]["options"], json!({ "endpoint": "${MY_LAKE_ENDPOINT}", "region": "r" }));
        assert_eq!(stores[0]["secrets"], json!({ "secretAccessKey": "${MY_LAKE_SECRET_ACCESS_KEY}" }));
        assert_eq!(stores[0]["url"], "${MY_LAKE_URL}");
        assert_eq!(stores[1]["url"], "${MY_LAKE_URL_2}");
        assert_eq!(stores[2]["url"], "${_1__URL}");
        assert_eq!(document["webhooks"], json!([{ "name": "chat", "format": "SLACK", "url": "${CHAT_WEBHOOK_URL}" }]));
    }
}
