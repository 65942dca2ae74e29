use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// Parses the options of a data store or an upload. `T` should deny unknown fields, so that a misspelled option is
/// reported.
pub fn parse_options<T: DeserializeOwned>(options: &Map<String, Value>) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(options.clone()))
        .map_err(|error| Error::invalid_field("options", format!("{error}.")))
}
