//! Parses the document of `importTransfers`, within limits on its size.

use foldhash::HashMap;
use heck::{ToSnakeCase, ToUpperCamelCase};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_json::value::RawValue;

use super::conversions::unwrap_conversions;
use super::{CHILD_KEYS, Object, RESET_OMITTED, TYPE_NAMES, csv, list_flat_keys};
use crate::data::{DateTime, count_json_values};
use crate::error::{Error, Problems, Result};
use crate::limits::{MAX_IMPORT_VALUES, MAX_LISTED_PROBLEMS, MAX_REQUEST_VALUES, MAX_TRANSFERS_PER_REQUEST};
use crate::transfer::definition::build_count_error;
use crate::transfer::{DefinitionPatch, TransferType};

/// One transfer of a document, nested or flat.
#[derive(Default)]
pub(super) struct Entry {
    /// Locates it in the document, such as `[2].scatters[0]`.
    pub path: String,
    pub is_top_level: bool,
    pub code: String,
    pub description: Option<String>,
    pub transfer_type: Option<TransferType>,
    pub parent_code: Option<String>,
    pub root_code: Option<String>,
    pub definition: DefinitionPatch,
    pub reset_omitted: bool,
    pub comments: Vec<EntryComment>,
}

#[derive(Deserialize)]
pub(super) struct EntryComment {
    pub comment: String,
    pub created_by: Option<String>,
    pub created_at: Option<DateTime>,
}

/// Parsing a large document is slow, so it is done before the catalog transaction begins.
pub struct ImportDocument {
    /// Entries are large, and each box is freed as soon as its transfer is built.
    #[allow(clippy::vec_box)]
    pub(super) entries: Vec<Box<Entry>>,
}

impl ImportDocument {
    /// `text` is a JSON array, a JSON object or CSV.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut parser = Parser::new(!text.trim_start().starts_with(['[', '{']));
        if parser.is_csv {
            parser.add_csv_rows(text)?;
        } else if text.trim_start().starts_with('{') {
            parser.add_top_level_entry(0, text)?;
        } else {
            parser.add_array_items(text)?;
        }
        parser.problems.into_result()?;
        Ok(parser.document)
    }
}

struct Parser {
    /// The valid keys of an entry, by the result of `normalize_key`.
    known_keys: HashMap<String, String>,
    is_csv: bool,
    /// The number of JSON values that have been parsed.
    value_count: usize,
    document: ImportDocument,
    problems: Problems,
}

fn build_json_error(error: serde_json::Error) -> Error {
    Error::invalid_field("document", format!("The document is not valid JSON: {error}."))
}

/// Keeps only letters and digits, in lower case, so that `sourceTable` matches `source_table`.
fn normalize_key(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|character| character.to_ascii_lowercase()).collect()
}

impl Parser {
    fn new(is_csv: bool) -> Self {
        let mut keys = list_flat_keys();
        keys.extend(CHILD_KEYS.map(|(_, key)| key.to_owned()));
        keys.push(RESET_OMITTED.into());
        Self {
            known_keys: keys.into_iter().map(|key| (normalize_key(&key), key)).collect(),
            is_csv,
            value_count: 0,
            document: ImportDocument { entries: Vec::new() },
            problems: Problems::default(),
        }
    }

    fn add_csv_rows(&mut self, text: &str) -> Result<()> {
        let row_count = csv::read_csv(text, |index, row| self.add_top_level_entry(index, row))?;
        if row_count == 0 && !text.to_lowercase().contains("code") {
            let message = "The document is neither a JSON array of transfers nor CSV with a column \"code\".";
            return Err(Error::invalid_field("document", message));
        }
        Ok(())
    }

    fn add_array_items(&mut self, text: &str) -> Result<()> {
        if serde_json::from_str::<Vec<IgnoredAny>>(text).map_err(build_json_error)?.len() > MAX_TRANSFERS_PER_REQUEST {
            return Err(build_count_error());
        }
        // Items are parsed one at a time, since as values they take ten times the memory.
        let items: Vec<&RawValue> = serde_json::from_str(text).map_err(build_json_error)?;
        for (index, item) in items.into_iter().enumerate() {
            self.add_top_level_entry(index, item.get())?;
        }
        Ok(())
    }

    fn add_top_level_entry(&mut self, index: usize, json: &str) -> Result<()> {
        // A CSV row holds only text, and its empty cells are not kept, so they do not count against the limits.
        let item =
            if self.is_csv { serde_json::from_str(json).map_err(build_json_error)? } else { self.parse_json(json)? };
        self.add_entry(item, Entry { path: format!("[{index}]"), is_top_level: true, ..Entry::default() })
    }

    fn parse_json(&mut self, json: &str) -> Result<Value> {
        let value_count = count_json_values(json).map_err(build_json_error)?;
        self.value_count += value_count;
        if value_count > MAX_REQUEST_VALUES || self.value_count > MAX_IMPORT_VALUES {
            return Err(Error::LimitExceeded(format!(
                "A document may hold at most {MAX_IMPORT_VALUES} JSON values, and one of its entries \
                 {MAX_REQUEST_VALUES}. Import it in parts."
            )));
        }
        serde_json::from_str(json).map_err(build_json_error)
    }

    /// Adds `item` and its nested children. `entry` has the fields that follow from the item's position.
    fn add_entry(&mut self, item: Value, mut entry: Entry) -> Result<()> {
        if self.document.entries.len() >= MAX_TRANSFERS_PER_REQUEST {
            return Err(build_count_error());
        }
        if self.problems.0.len() > MAX_LISTED_PROBLEMS {
            return std::mem::take(&mut self.problems).into_result();
        }
        let path = entry.path.clone();
        let Value::Object(item) = item else {
            self.problems.add(path, "An entry must be an object.");
            return Ok(());
        };
        let mut object = self.resolve_keys(item, &path);
        if self.is_csv {
            csv::restore_types(&mut object, |json| self.parse_json(json))?;
        }
        let children = CHILD_KEYS.map(|(_, key)| self.take_field::<Vec<Value>>(&mut object, &path, key));
        self.fill_entry(&mut entry, object, &path);
        let code = entry.code.clone();
        self.document.entries.push(Box::new(entry));

        for ((child_type, key), items) in CHILD_KEYS.into_iter().zip(children) {
            for (index, item) in items.into_iter().flatten().enumerate() {
                let child = Entry {
                    path: format!("{path}.{key}[{index}]"),
                    transfer_type: Some(child_type),
                    parent_code: Some(code.clone()),
                    ..Entry::default()
                };
                self.add_entry(item, child)?;
            }
        }
        Ok(())
    }

    /// Replaces each key by its canonical form, and reports unknown ones.
    fn resolve_keys(&mut self, item: Object, path: &str) -> Object {
        let mut object = Object::new();
        for (key, value) in item {
            match self.known_keys.get(&normalize_key(&key)) {
                Some(known_key) => drop(object.insert(known_key.clone(), value)),
                None => self.problems.add(format!("{path}.{key}"), "A transfer has no such attribute."),
            }
        }
        object
    }

    fn fill_entry(&mut self, entry: &mut Entry, mut object: Object, path: &str) {
        for value in object.values_mut() {
            convert_keys_to_snake_case(value);
        }
        unwrap_conversions(&mut object);
        if let Some(Value::String(status)) = object.get_mut("status") {
            *status = status.to_upper_camel_case();
        }
        object.remove("id");
        entry.code = self.take_field(&mut object, path, "code").unwrap_or_default();
        if object.contains_key("description") {
            entry.description = Some(self.take_field(&mut object, path, "description").unwrap_or_default());
        }
        entry.comments = self.take_field(&mut object, path, "comments").unwrap_or_default();
        entry.reset_omitted = self.take_field(&mut object, path, RESET_OMITTED).unwrap_or(false);
        let transfer_type = self.take_transfer_type(&mut object, path);
        let parent_code = self.take_field::<String>(&mut object, path, "parent_code");
        let root_code = self.take_field::<String>(&mut object, path, "maintransfercode");
        if entry.is_top_level {
            entry.transfer_type = transfer_type;
            entry.parent_code = parent_code.filter(|code| !code.is_empty());
            entry.root_code = root_code.filter(|code| !code.is_empty());
        }
        entry.definition = self.deserialize_value(Value::Object(object), path).unwrap_or_default();
    }

    fn take_transfer_type(&mut self, object: &mut Object, path: &str) -> Option<TransferType> {
        let number = self.take_field::<usize>(object, path, "type");
        let found = match self.take_field::<String>(object, path, "transfer_type") {
            Some(name) => TYPE_NAMES.iter().find(|(_, type_name)| normalize_key(type_name) == normalize_key(&name)),
            None => TYPE_NAMES.get(number?),
        };
        if found.is_none() {
            let names = TYPE_NAMES.map(|(_, type_name)| type_name).join(", ");
            self.problems.add(path, format!("type must be 0 to 3, and transfer_type one of: {names}."));
        }
        found.map(|(transfer_type, _)| *transfer_type)
    }

    /// None if the field is missing, null or invalid.
    fn take_field<T: DeserializeOwned>(&mut self, object: &mut Object, path: &str, key: &str) -> Option<T> {
        self.deserialize_value::<Option<T>>(object.remove(key)?, &format!("{path}.{key}"))?
    }

    /// Returns None after adding a problem.
    fn deserialize_value<T: DeserializeOwned>(&mut self, value: Value, path: &str) -> Option<T> {
        let add_problem = |error: serde_path_to_error::Error<serde_json::Error>| {
            let inner_path = error.path().to_string();
            let path = if inner_path == "." { path.to_owned() } else { format!("{path}.{inner_path}") };
            self.problems.add(path, format!("The value is not valid: {}.", error.inner()));
        };
        serde_path_to_error::deserialize(value).map_err(add_problem).ok()
    }
}

/// The values of filters and conversions are user data, and stay unchanged.
fn convert_keys_to_snake_case(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                convert_keys_to_snake_case(item);
            }
        }
        Value::Object(object) => {
            for (key, mut value) in std::mem::take(object) {
                let key = key.to_snake_case();
                if !matches!(key.as_str(), "value" | "from" | "to" | "from_value" | "to_value") {
                    convert_keys_to_snake_case(&mut value);
                }
                object.insert(key, value);
            }
        }
        _ => {}
    }
}
