use serde::{Deserialize, Serialize};

use crate::data::{BatchBuilder, DataType, Row, Value};

/// A typed value, stored as the hex of a row with one cell. Deserializing rejects a corrupt one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct EncodedValue(pub Value<'static>);

impl From<EncodedValue> for String {
    fn from(encoded: EncodedValue) -> Self {
        let mut row = BatchBuilder::default();
        row.push_value(&encoded.0, DataType::Any);
        hex::encode(row.end_row().bytes())
    }
}

impl TryFrom<String> for EncodedValue {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = hex::decode(text).map_err(|_| "a saved value is not hexadecimal")?;
        let mut rest = &bytes[..];
        let row = Row::parse_next(&mut rest).filter(|_| rest.is_empty());
        match row.and_then(|row| row.cells().next()).map(|cell| cell.decode(DataType::Any)) {
            None | Some(Value::Null | Value::Absent | Value::Invalid(_)) => Err("a saved value cannot be decoded"),
            Some(value) => Ok(Self(value.into_owned())),
        }
    }
}
