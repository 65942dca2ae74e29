//! Builds the data store of a `Location`, from the option flags and the credentials in the environment.

use serde_json::{Map, Value, json};

use super::location::{Location, get_scheme};
use crate::data_store::has_password;
use crate::error::{Error, Result};

/// The name and the value of a data store's option.
pub(super) type StoreOption = (String, Value);

/// Parses `NAME=VALUE`. The value is JSON, or else a string.
pub(super) fn parse_option(argument: &str) -> Result<StoreOption, String> {
    let (name, value) = argument.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// Returns a `DataStoreInput`. The URL and `options` take precedence over the environment.
pub(super) fn build_store_input(name: &str, location: &Location, options: &[StoreOption]) -> Result<Value> {
    let mut options: Map<String, Value> = options.iter().cloned().collect();
    let variables_by_secret: &[(&str, &str)] = match get_scheme(&location.url) {
        Some("postgres" | "postgresql") if !has_password(&location.url) => &[("password", "PGPASSWORD")],
        Some("mysql" | "mariadb") if !has_password(&location.url) => &[("password", "MYSQL_PWD")],
        Some("s3") => {
            add_s3_options(&mut options);
            if options.get("useAmbientCredentials") == Some(&Value::Bool(true)) { &[] } else { require_s3_keys()? }
        }
        _ => &[],
    };
    let mut secrets = Map::new();
    for &(secret, variable) in variables_by_secret {
        if let Some(value) = read_variable(variable) {
            secrets.insert(secret.into(), value.into());
        }
    }
    Ok(json!({ "name": name, "url": location.url, "options": options, "secrets": secrets }))
}

/// Reads the same variables as the AWS CLI.
fn add_s3_options(options: &mut Map<String, Value>) {
    for (option, variables) in
        [("region", ["AWS_REGION", "AWS_DEFAULT_REGION"]), ("endpoint", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])]
    {
        if let Some(value) = variables.into_iter().find_map(read_variable) {
            options.entry(option).or_insert(value.into());
        }
    }
    if options.get("endpoint").and_then(Value::as_str).is_some_and(|endpoint| endpoint.starts_with("http://")) {
        options.entry("allowHttp").or_insert(true.into());
    }
}

/// Returns each secret of an S3 store with its environment variable.
fn require_s3_keys() -> Result<&'static [(&'static str, &'static str)]> {
    const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
    const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
    if read_variable(KEY_ID).is_none() || read_variable(SECRET_KEY).is_none() {
        return Err(Error::invalid_input(format!(
            "S3 needs credentials. Set {KEY_ID} and {SECRET_KEY}, or set the option useAmbientCredentials to true."
        )));
    }
    Ok(&[("accessKeyId", KEY_ID), ("secretAccessKey", SECRET_KEY), ("sessionToken", "AWS_SESSION_TOKEN")])
}

fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
