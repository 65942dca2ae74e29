//! Finds the records and other values in the JSON of one page, without decoding them.

use serde_json::value::RawValue;

use super::settings::ApiTable;
use crate::data::Value;
use crate::error::{Error, Result};
use crate::format::visit_properties;

const MAX_LISTED_PROPERTIES: usize = 20;

/// Error messages continue a sentence whose subject is the page.
pub struct PageJson<'a> {
    text: &'a str,
    /// Empty unless the page is an object.
    properties: Vec<(String, &'a str)>,
}

impl<'a> PageJson<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let text = str::from_utf8(body).map_err(|_| Error::failed("is not JSON in UTF-8."))?;
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        // `list_records` validates an array.
        let properties = if text.starts_with('[') { Some(Vec::new()) } else { list_properties(text) };
        Ok(Self { text, properties: properties.ok_or_else(build_syntax_error)? })
    }

    /// Returns the JSON text at `path`, whose names are separated by dots. A name may itself contain dots.
    pub fn find_json(&self, path: &str) -> Option<&'a str> {
        find_in_properties(&self.properties, path)
    }

    /// `json` must be a part of the page.
    pub fn is_whole_page(&self, json: &str) -> bool {
        json.len() == self.text.len()
    }

    /// Returns the text of each record, which is a JSON object.
    pub fn list_records(&self, table: &ApiTable) -> Result<Vec<&'a str>> {
        let json = table.records_path.as_deref().map_or(Some(self.text), |path| self.find_json(path));
        let records = match json {
            Some(json) if json.starts_with('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| build_syntax_error())?;
                items.into_iter().map(RawValue::get).collect()
            }
            // A path such as `customers/{id}` names one record. An object that wraps an array of them does not.
            Some(json) if json.starts_with('{') && is_single_record(json, table) => vec![json],
            _ => return Err(self.build_missing_records_error(table)),
        };
        if records.iter().any(|record| !record.starts_with('{')) {
            return Err(Error::failed("has a record that is not a JSON object."));
        }
        Ok(records)
    }

    fn build_missing_records_error(&self, table: &ApiTable) -> Error {
        let names: Vec<_> = self.properties.iter().take(MAX_LISTED_PROPERTIES).map(|(name, _)| name.as_str()).collect();
        let problem = match &table.records_path {
            Some(path) => format!("has no array at \"{path}\"."),
            None => "is not an array.".to_owned(),
        };
        let advice = if self.text.starts_with('[') {
            "The page is an array, so leave the option records out.".to_owned()
        } else {
            format!("Set records to the path of the array of records. The page's properties are: {}.", names.join(", "))
        };
        Error::failed(format!("{problem} {advice}"))
    }
}

fn build_syntax_error() -> Error {
    Error::failed("is not a JSON object or array.")
}

fn is_single_record(json: &str, table: &ApiTable) -> bool {
    let properties = list_properties(json).unwrap_or_default();
    let path_fields = table.path.get_fields();
    let has_array = properties.iter().any(|(_, value)| value.starts_with('['));
    let has_key_field = |field: &String| {
        properties.iter().any(|(name, _)| name == field) || (path_fields.contains(field) && !has_array)
    };
    !path_fields.is_empty() && !table.primary_key.is_empty() && table.primary_key.iter().all(has_key_field)
}

/// None unless `json` is a valid object.
fn list_properties(json: &str) -> Option<Vec<(String, &str)>> {
    let mut properties = Vec::new();
    visit_properties(json, 1, |name, value| properties.push((name.to_owned(), value))).ok()?;
    Some(properties)
}

fn find_in_properties<'a>(properties: &[(String, &'a str)], path: &str) -> Option<&'a str> {
    properties.iter().find_map(|(name, json)| match path.strip_prefix(name.as_str())? {
        "" => Some(*json),
        rest => find_in_object(json, rest.strip_prefix('.')?),
    })
}

pub fn find_in_object<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    find_in_properties(&list_properties(json)?, path)
}

/// Returns a string or a number as text. None for a missing value, null, false and the empty string.
pub fn to_token(json: Option<&str>, path: &str) -> Result<Option<String>> {
    let Some(json) = json else { return Ok(None) };
    match Value::from_json_text(json) {
        Value::Null | Value::Bool(false) => Ok(None),
        Value::Text(text) => Ok((!text.is_empty()).then(|| text.into_owned())),
        Value::Int(_) | Value::Decimal(_) => Ok(Some(json.to_owned())),
        _ => Err(Error::failed(format!("has a value at \"{path}\" that is neither a string nor a number."))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_finds_nested_properties_and_names_with_dots() {
        let page = PageJson::parse(br#" {"me": 1, "meta": {"next": 1.50}, "@odata.nextLink": "a"} "#).unwrap();
        assert_eq!(page.find_json("meta.next"), Some("1.50"));
        assert_eq!(page.find_json("@odata.nextLink"), Some(r#""a""#));
        assert_eq!(page.find_json("me.next"), None);
        assert!(PageJson::parse(b"<html>").is_err() && PageJson::parse(b"").is_err());
    }
}
