//! The URL, options and secrets of a data store.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::data::parse_options;
use crate::error::{Error, Result};

/// It does not implement `Debug`, so that its secrets cannot reach a log.
#[derive(Clone, Default)]
pub struct Endpoint {
    /// Without its password, which is the secret `password`.
    pub url: String,
    pub options: serde_json::Map<String, serde_json::Value>,
    pub secrets: BTreeMap<String, String>,
}

impl Endpoint {
    pub fn from_url(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// `T` should deny unknown fields, so that a misspelled option is reported.
    pub fn parse_options<T: DeserializeOwned>(&self) -> Result<T> {
        parse_options(&self.options)
    }

    pub fn get_secret(&self, name: &str) -> Option<&str> {
        self.secrets.get(name).map(String::as_str)
    }

    /// Rejects a secret whose name is not in `supported_names`.
    pub fn check_secret_names(&self, supported_names: &[&str]) -> Result<()> {
        let Some(name) = self.secrets.keys().find(|name| !supported_names.contains(&name.as_str())) else {
            return Ok(());
        };
        let supported_names = supported_names.join(", ");
        Err(Error::invalid_field(
            "secrets",
            format!("This type of data store has no secret \"{name}\". Supported secrets: [{supported_names}]."),
        ))
    }
}
