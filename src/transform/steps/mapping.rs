//! Copies values between JSON paths and fields, for the three step methods that have mappings.

use serde_json::Value as Json;

use super::format::ValueFormat;
use super::path::RecordPath;
use crate::data::{
    BatchBuilder, Cell, Column, ConversionError, Converter, DataType, MISSING_HEADER_HINT, Rounding, Row,
    TextParseOptions, Value, is_same_name,
};
use crate::integration_table::record::csv_origin::decode_csv_origin;
use crate::integration_table::record::draft::{RecordDraft, convert_to_json};
use crate::integration_table::record::layout::PAYLOAD_NAME;

/// A compiled `PropertyMapping`.
#[derive(Clone, Debug)]
pub(super) struct Mapping {
    pub path: RecordPath,
    pub field_name: String,
    pub format: ValueFormat,
}

/// Applies the mappings of one step to one record. An error is a message for the record's log.
pub(super) struct RecordMapper<'a> {
    draft: RecordDraft<'a>,
    /// The parsed JSON of each field in which a path has started, by field name.
    documents: Vec<(&'a str, Json)>,
}

impl<'a> RecordMapper<'a> {
    pub fn new(columns: &'a [Column], record: Row<'a>) -> Self {
        Self { draft: RecordDraft::new(columns, Some(record)), documents: Vec::new() }
    }

    pub fn copy_json_to_fields(&mut self, mappings: &'a [Mapping]) -> Result<(), String> {
        for mapping in mappings {
            let value = self.read_path(mapping, self.draft.columns())?;
            self.documents.retain(|(field_name, _)| *field_name != mapping.field_name);
            self.draft.set_value(&mapping.field_name, value)?;
        }
        self.check_csv_header(mappings)
    }

    /// Writes the fields of `destination`, which is a record of another table.
    pub fn copy_json_to_draft(
        &mut self,
        destination: &mut RecordDraft<'_>,
        mappings: &'a [Mapping],
    ) -> Result<(), String> {
        for mapping in mappings {
            let value = self.read_path(mapping, destination.columns())?;
            destination.set_value(&mapping.field_name, value)?;
        }
        self.check_csv_header(mappings)
    }

    pub fn copy_fields_to_json(&mut self, mappings: &'a [Mapping]) -> Result<(), String> {
        for Mapping { path, field_name, format } in mappings {
            let json = format.encode_value(self.draft.get_value(field_name)).and_then(|value| convert_to_json(&value));
            let json = json.map_err(|error| error.format_for_field(field_name))?;
            let document = self.get_document(&path.field_name)?;
            path.write_value(document, json).map_err(|error| error.format_for_field(&path.field_name))?;
        }
        for (field_name, json) in std::mem::take(&mut self.documents) {
            self.draft.set_value(field_name, Value::from_json(&json))?;
        }
        Ok(())
    }

    /// Pushes a cell for each column, absent where nothing was written.
    pub fn push_changes(&self, output: &mut BatchBuilder) {
        self.draft.push_changes(output);
    }

    /// A missing column is null. But if a CSV row has none of the mapped columns, and they are several or numbered, the first
    /// line of its file was probably data, and was taken for the header.
    fn check_csv_header(&mut self, mappings: &[Mapping]) -> Result<(), String> {
        let payload_mappings = mappings.iter().filter(|mapping| mapping.path.field_name == PAYLOAD_NAME);
        let names = payload_mappings.filter_map(|mapping| mapping.path.get_column_name());
        let is_numbered = |name: &str| name.strip_prefix("column").is_some_and(|number| number.parse::<u16>().is_ok());
        let is_conclusive = names.clone().nth(1).is_some() || names.clone().any(is_numbered);
        if decode_csv_origin(self.draft.get_stored_origin()).is_none() || !is_conclusive {
            return Ok(());
        }
        let Json::Object(cells) = self.get_document(PAYLOAD_NAME)? else { return Ok(()) };
        if names.clone().any(|name| cells.keys().any(|key| is_same_name(key, name))) {
            return Ok(());
        }
        Err(format!("The CSV has none of the mapped columns {:?}. {MISSING_HEADER_HINT}", names.collect::<Vec<_>>()))
    }

    fn get_document(&mut self, field_name: &'a str) -> Result<&mut Json, String> {
        let index = match self.documents.iter().position(|(name, _)| *name == field_name) {
            Some(index) => index,
            None => {
                let json = convert_to_json(&self.draft.get_value(field_name));
                self.documents.push((field_name, json.map_err(|error| error.format_for_field(field_name))?));
                self.documents.len() - 1
            }
        };
        Ok(&mut self.documents[index].1)
    }

    /// Returns the value at the path of `mapping`, decoded for its field among `destination_columns`.
    fn read_path(&mut self, mapping: &'a Mapping, destination_columns: &[Column]) -> Result<Value<'static>, String> {
        let Mapping { path, field_name, format } = mapping;
        let column = destination_columns.iter().find(|column| column.name == *field_name);
        let data_type = column.map_or(DataType::Any, |column| column.data_type);
        let csv_options =
            if path.field_name == PAYLOAD_NAME { decode_csv_origin(self.draft.get_stored_origin()) } else { None };
        let value = if path.is_whole_field() {
            self.draft.get_value(&path.field_name)
        } else if csv_options.is_some() {
            let json = path.read_csv_column(self.get_document(&path.field_name)?);
            Value::from_json(json.map_err(|error| error.to_string())?)
        } else {
            Value::from_json(path.read_value(self.get_document(&path.field_name)?))
        };
        let result = match (&value, csv_options, format) {
            (Value::Text(text), Some(options), ValueFormat::Plain) => convert_csv_cell(text, options, data_type),
            _ => format.decode_value(value, data_type).map(Value::into_owned),
        };
        result.map_err(|error| error.format_for_field(field_name))
    }
}

/// Parses `text` as a transfer from a CSV file does. `RecordDraft::set_value` then applies the field's own limits.
fn convert_csv_cell(
    text: &str,
    options: TextParseOptions,
    data_type: DataType,
) -> Result<Value<'static>, ConversionError> {
    let source = Column { text_options: Some(options), ..Column::new("", DataType::TEXT) };
    let converter = Converter::new(&source, &Column::new("", data_type.to_unbounded()), Rounding::FloatsOnly);
    converter.convert(Cell::Bytes(text.as_bytes())).map(Value::into_owned)
}
