//! Parses the transfers of `applyDefinitions` one tree at a time. As GraphQL values, all trees of a large document
//! together would take gigabytes.

use std::borrow::Cow;

use async_graphql::registry::Registry;
use async_graphql::{InputType, InputValueResult, Pos, Value};

use crate::data::count_json_values;
use crate::error::{Error, Problems, Result};
use crate::graphql::request::parse_value;
use crate::limits::{MAX_IMPORT_VALUES, MAX_REQUEST_VALUES, MAX_TRANSFERS_PER_REQUEST};
use crate::transfer::TransferInput;

/// A `TransferInput` in the schema. A variable arrives as `Value::Binary`, with JSON that validation has not seen.
pub(super) struct DeferredTransfer(Value);

impl InputType for DeferredTransfer {
    type RawValueType = Self;

    fn type_name() -> Cow<'static, str> {
        TransferInput::type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        TransferInput::create_type_info(registry)
    }

    fn parse(value: Option<Value>) -> InputValueResult<Self> {
        Ok(Self(value.unwrap_or(Value::Null)))
    }

    fn to_value(&self) -> Value {
        self.0.clone()
    }

    fn as_raw_value(&self) -> Option<&Self> {
        Some(self)
    }
}

impl DeferredTransfer {
    pub fn get_text_length(&self) -> usize {
        if let Value::Binary(json) = &self.0 { json.len() } else { 0 }
    }
}

pub(super) fn parse_transfers(trees: Vec<DeferredTransfer>) -> Result<Vec<TransferInput>> {
    let mut inputs = Vec::new();
    let mut problems = Problems::default();
    let mut value_count = 0;
    let mut transfer_count = 0;
    for (index, DeferredTransfer(mut value)) in trees.into_iter().enumerate() {
        if let Value::Binary(json) = &value {
            let json = str::from_utf8(json).map_err(Error::internal)?;
            let tree_value_count = count_json_values(json)?;
            value_count += tree_value_count;
            if tree_value_count > MAX_REQUEST_VALUES || value_count > MAX_IMPORT_VALUES {
                return Err(make_size_error());
            }
            value = parse_value(json)?;
        }
        let path = format!("transfers[{index}]");
        match TransferInput::parse(Some(value.clone())) {
            Ok(input) => {
                if let Some(unknown) = find_unknown_field(&value, &input.to_value()) {
                    problems.add(format!("{path}{unknown}"), "The input type has no such field.");
                }
                transfer_count += count_transfers(&input);
                inputs.push(input);
            }
            Err(error) => problems.add(path, error.into_server_error(Pos::default()).message),
        }
        if transfer_count > MAX_TRANSFERS_PER_REQUEST {
            return Err(make_size_error());
        }
    }
    problems.into_result().map(|()| inputs)
}

fn make_size_error() -> Error {
    Error::LimitExceeded(format!(
        "A document may hold at most {MAX_TRANSFERS_PER_REQUEST} transfers with {MAX_IMPORT_VALUES} JSON values, and \
         one tree {MAX_REQUEST_VALUES} values. Apply it in parts."
    ))
}

fn count_transfers(tree: &TransferInput) -> usize {
    let children = [&tree.sub_transfers, &tree.scatters, &tree.gathers].into_iter().flatten().flatten();
    1 + children.map(count_transfers).sum::<usize>()
}

/// Coercion ignores unknown fields. Returns the path of one that `original` has, and that its coerced form lacks.
fn find_unknown_field(original: &Value, coerced: &Value) -> Option<String> {
    match (original, coerced) {
        (Value::Object(original), Value::Object(coerced)) => original.iter().find_map(|(name, original)| {
            let subpath =
                coerced.get(name).map_or(Some(String::new()), |coerced| find_unknown_field(original, coerced))?;
            Some(format!(".{name}{subpath}"))
        }),
        (Value::List(original), Value::List(coerced)) => {
            let mut pairs = original.iter().zip(coerced).enumerate();
            pairs.find_map(|(index, (original, coerced))| {
                Some(format!("[{index}]{}", find_unknown_field(original, coerced)?))
            })
        }
        // GraphQL coerces a single value to a list of one item.
        (original, Value::List(coerced)) => find_unknown_field(original, coerced.first()?),
        _ => None,
    }
}
