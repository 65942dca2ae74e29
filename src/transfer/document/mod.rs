//! Imports and exports transfers in the format of Rapidi's REST API: an array of objects with snake_case keys, nested
//! or flat. The flat form is also available as CSV.

mod conversions;
mod csv;
mod export;
mod import;
mod parse;

use std::sync::LazyLock;

pub use export::{ExportFormat, export_transfers};
pub use parse::ImportDocument;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Definition, TransferType};
use crate::error::{Error, Result};

type Object = Map<String, Value>;

/// The value of `transfer_type` in the flat form. The index is the value of `type`.
const TYPE_NAMES: [(TransferType, &str); 4] = [
    (TransferType::Transfer, "Transfer"),
    (TransferType::SubTransfer, "Sub-transfer"),
    (TransferType::ScatterTransfer, "Scatter-transfer"),
    (TransferType::GatherTransfer, "Gather-transfer"),
];

/// The key that lists each type of child in the nested form.
const CHILD_KEYS: [(TransferType, &str); 3] = [
    (TransferType::SubTransfer, "subtransfers"),
    (TransferType::ScatterTransfer, "scatters"),
    (TransferType::GatherTransfer, "gathers"),
];

const LEADING_KEYS: [&str; 7] =
    ["id", "code", "description", "type", "transfer_type", "maintransfercode", "parent_code"];

/// With true, the attributes that an entry omits return to their defaults. Otherwise an import keeps them.
const RESET_OMITTED: &str = "reset_omitted";

/// Every attribute of a definition, with its default.
static DEFAULTS: LazyLock<Object> =
    LazyLock::new(|| to_object(&Definition::default()).expect("the default definition is a JSON object"));

fn to_object(definition: &impl Serialize) -> Result<Object> {
    match serde_json::to_value(definition)? {
        Value::Object(object) => Ok(object),
        _ => Err(Error::internal("a definition is not a JSON object")),
    }
}

/// The keys of the flat form, in order.
fn list_flat_keys() -> Vec<String> {
    LEADING_KEYS.into_iter().map(String::from).chain(DEFAULTS.keys().cloned()).chain(["comments".into()]).collect()
}
