//! A record as the API returns it.

use async_graphql::indexmap::IndexMap;
use serde_json::Value as Json;
use serde_json::value::{RawValue, to_raw_value};

use super::layout::{self, CREATE_TS, FIRST_FIELD, LOG, PAYLOAD, PAYLOAD_NAME, UNDECLARED, UPDATE_TS};
use super::undeclared::to_undeclared_value;
use crate::data::{Cell, DataType, DateTime, Row, Value, temporal};
use crate::error::{Error, Result};
use crate::integration_table::field::Field;
use crate::script::LogEntry;

#[derive(Clone, Debug)]
pub struct Record {
    pub id: i64,
    pub create_ts: DateTime,
    pub update_ts: DateTime,
    /// JSON text.
    pub payload: Option<String>,
    /// The declared fields, then the undeclared ones. They stay text, since parsed JSON is up to fifty times larger.
    pub fields: IndexMap<String, Box<RawValue>>,
    pub error: bool,
    pub log: Vec<LogEntry>,
}

impl Record {
    /// `fields` are the declared fields of the row's table.
    pub(crate) fn from_row(row: Row<'_>, fields: &[Field]) -> Result<Self> {
        let id = layout::get_record_id(row)?;
        let cells: Vec<_> = row.cells().collect();
        let read_json = |index: usize| match cells[index].decode(DataType::Json) {
            Value::Json(text) => Some(text),
            _ => None,
        };
        let read_timestamp = |index: usize| match cells[index].decode(DataType::INSTANT) {
            Value::Instant(micros) if let Some(instant) = temporal::instant_from_micros(micros) => {
                Ok(DateTime(instant))
            }
            _ => Err(Error::internal(format!("record {id} has an invalid timestamp"))),
        };
        Ok(Self {
            id,
            create_ts: read_timestamp(CREATE_TS)?,
            update_ts: read_timestamp(UPDATE_TS)?,
            payload: read_json(PAYLOAD).map(Into::into),
            fields: read_field_values(&cells, fields)?,
            error: layout::has_error(row),
            log: read_json(LOG).map_or(Ok(Vec::new()), |json| serde_json::from_str(&json))?,
        })
    }

    /// Returns the name, old value and new value of the payload and of each field that differs in `after`.
    pub fn list_changes(&self, after: &Self) -> Vec<(String, [Json; 2])> {
        let mut changes = Vec::new();
        if self.payload != after.payload {
            changes.push((PAYLOAD_NAME.into(), [self.parse_payload(), after.parse_payload()]));
        }
        let removed_names = self.fields.keys().filter(|name| !after.fields.contains_key(*name));
        for name in after.fields.keys().chain(removed_names) {
            let texts = [self, after].map(|record| record.fields.get(name).map_or("null", |json| json.get()));
            if texts[0] == texts[1] {
                continue;
            }
            let values = texts.map(|text| serde_json::from_str::<Json>(text).unwrap_or_else(|_| text.into()));
            if values[0] != values[1] {
                changes.push((name.clone(), values));
            }
        }
        changes
    }

    fn parse_payload(&self) -> Json {
        self.payload.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

fn read_field_values(cells: &[Cell<'_>], fields: &[Field]) -> Result<IndexMap<String, Box<RawValue>>> {
    let mut values = IndexMap::new();
    for (field, cell) in fields.iter().zip(&cells[FIRST_FIELD..]) {
        let json = match cell.decode(field.to_data_type()) {
            Value::Json(text) => RawValue::from_string(text.into_owned())?,
            value => to_raw_value(&value.to_api_json())?,
        };
        values.insert(field.name.clone(), json);
    }
    let Cell::Bytes(undeclared) = cells[UNDECLARED] else { return Ok(values) };
    for (name, json) in serde_json::from_slice::<IndexMap<String, &RawValue>>(undeclared)? {
        // A field that was declared later keeps its undeclared value until its own cell has one.
        if values.get(&name).is_some_and(|declared| declared.get() != "null") {
            continue;
        }
        let json = if json.get().starts_with(['[', '{']) {
            json.to_owned()
        } else {
            to_raw_value(&to_undeclared_value(&serde_json::from_str(json.get())?).to_api_json())?
        };
        values.insert(name, json);
    }
    Ok(values)
}
