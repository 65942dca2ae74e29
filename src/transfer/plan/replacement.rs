//! `conversions`, `mask` and `type`: what replaces a mapped value after its look-up, and the column that holds it.

use foldhash::HashMap;

use super::Plan;
use super::fields::{MappingInput, ResolvedMapping};
use super::mapping::MappedField;
use super::validation::ValidationErrors;
use crate::auth::MaskKey;
use crate::connector::Table;
use crate::data::{BatchBuilder, Column, ConversionError, Converter, DataType, Rounding, Value, is_same_name};
use crate::error::Problems;
use crate::integration_table::{Field, FieldType, check_decimal_size};
use crate::script::find_accessed_fields;
use crate::transfer::rows::Key;
use crate::transfer::{Conversion, FieldMapping, Mask};

/// The length of a SHA-256 hash in hex.
const HASH_CHARS: u32 = 64;

/// The mapping step that applies the conversions of one field, and then its mask.
pub struct Replacement {
    /// Reads the value from a work row.
    pub value_key: Key,
    /// By `encode_match_key` of the value. Without a mask, the results have the type of the destination field.
    pub conversions: HashMap<Vec<u8>, Value<'static>>,
    pub field_name: String,
    pub output: ReplacementOutput,
}

impl Replacement {
    /// Identifies the key of the mask `HASH` without revealing it. None for any other output.
    pub fn compute_key_fingerprint(&self) -> Option<String> {
        let ReplacementOutput::Hashed(key) = &self.output else { return None };
        Some(key.compute_hash(b"fingerprint"))
    }
}

pub enum ReplacementOutput {
    /// The value in the type of the destination field, to which this converts the values that no conversion lists.
    Converted(Box<MappedField>),
    Hashed(MaskKey),
    Redacted,
}

#[derive(Clone)]
pub(super) struct ResolvedConversion {
    /// The index in `conversions`, for problems.
    index: usize,
    match_keys: Vec<Vec<u8>>,
    result: Value<'static>,
}

/// Writes bytes that are equal for equal values, whatever their types. They are the input of the mask `HASH`, so they
/// must never change.
pub fn encode_match_key(value: &Value<'_>, buffer: &mut Vec<u8>) {
    buffer.clear();
    value.write_canonical_key(buffer);
}

impl ResolvedMapping {
    pub fn has_replacement(&self) -> bool {
        self.mask.is_some() || !self.conversions.is_empty()
    }

    pub fn build_conversion_table(&self) -> HashMap<Vec<u8>, Value<'static>> {
        let mut table = HashMap::default();
        for conversion in &self.conversions {
            table.extend(conversion.match_keys.iter().map(|key| (key.clone(), conversion.result.clone())));
        }
        table
    }

    /// Applies the `mask` and the `type` of `mapping`, which `self` is resolved from.
    pub fn apply_mask_and_type(&mut self, mapping: &FieldMapping, problems: &mut Problems) {
        self.mask = mapping.mask;
        // `masks` can keep a clear value from being copied or saved only if it knows the field.
        if mapping.mask.is_some()
            && let Some(expression) = &mapping.expression
            && find_accessed_fields(expression, "row").is_none()
        {
            let message = "An expression with a mask must use row only as row.name or row[\"name\"], so that the \
                           fields to hide are known.";
            problems.add("expression", message);
        }
        if mapping.mask.is_some() && mapping.link_storage.is_some() {
            problems.add("mask", "A key from linkStorage cannot be masked.");
        }
        if mapping.mask.is_some() && mapping.field_type.is_some_and(|field_type| field_type != FieldType::Text) {
            problems.add("type", "A masked value is text, so type must be TEXT or null.");
        }
        let field = Field {
            name: self.name().clone(),
            field_type: mapping.field_type.unwrap_or(FieldType::Text),
            precision: mapping.precision,
            scale: mapping.scale,
        };
        if let Some((parameter, message)) = check_decimal_size(&field) {
            return problems.add(parameter, message);
        }
        self.has_declared_type = mapping.field_type.is_some();
        match mapping.mask {
            _ if self.has_declared_type => self.set_output_type(field.to_data_type()),
            Some(Mask::Hash) => self.set_output_type(DataType::Text { max_chars: Some(HASH_CHARS), padded: false }),
            Some(Mask::Redact) => self.set_output_type(DataType::TEXT),
            None => {}
        }
    }

    fn set_output_type(&mut self, data_type: DataType) {
        let output = Column { nullable: self.output.nullable, ..Column::new(self.name(), data_type) };
        let previous = std::mem::replace(&mut self.output, output);
        self.input_type.get_or_insert(previous.data_type);
    }

    /// The type of the value before its conversions, its mask and its declared type.
    pub fn get_input_type(&self) -> DataType {
        self.input_type.unwrap_or(self.output.data_type)
    }

    fn add_conversion(&mut self, index: usize, conversion: &Conversion) -> Result<(), String> {
        let name = self.name();
        if self.link_storage.is_some()
            || !matches!(self.input, MappingInput::SourceColumn(_) | MappingInput::Expression(_))
        {
            return Err(format!(
                "\"{name}\" holds a key from linkStorage, a parent or the destination, which cannot be converted."
            ));
        }
        let from = conversion.from.as_ref().map_or(&serde_json::Value::Null, |json| &json.0);
        // The text "1.50" also matches the number 1.5 in a numeric field.
        let typed_from = Value::from_api_json(from, self.get_input_type().to_unbounded(), Rounding::Never);
        let mut match_keys = Vec::new();
        for value in [Value::from_json(from)].into_iter().chain(typed_from.ok()) {
            let mut key = Vec::new();
            encode_match_key(&value, &mut key);
            match_keys.push(key);
        }
        let is_duplicate =
            |earlier: &&ResolvedConversion| earlier.match_keys.iter().any(|key| match_keys.contains(key));
        if let Some(earlier) = self.conversions.iter().find(is_duplicate) {
            return Err(format!("conversions[{}] already replaces the same value of \"{name}\".", earlier.index));
        }
        let result = conversion.to.as_ref().map_or(Value::Null, |json| Value::from_json(&json.0).into_owned());
        self.output.nullable |= result.is_null();
        if self.mask.is_none() && !self.has_declared_type && !can_hold_result(&self.output, &result) {
            self.set_output_type(DataType::TEXT);
        }
        self.conversions.push(ResolvedConversion { index, match_keys, result });
        Ok(())
    }
}

/// Whether a column like the source's can hold a conversion's `result`. Otherwise a created table gets a text column.
fn can_hold_result(column: &Column, result: &Value<'_>) -> bool {
    let column = &Column { data_type: column.get_created_type(), ..column.clone() };
    // The text "007" would become the number 7.
    let is_text_for_number = matches!(result, Value::Text(_)) && column.data_type.is_numeric();
    result.is_null() || (column.subtype.is_none() && !is_text_for_number && convert_result(result, column).is_ok())
}

fn convert_result(result: &Value<'_>, column: &Column) -> Result<Value<'static>, ConversionError> {
    let mut buffer = BatchBuilder::default();
    buffer.push_value(result, DataType::Any);
    let converter = Converter::new(&Column::new("", DataType::Any), column, Rounding::Never);
    converter.convert(buffer.end_row().cell(0)).map(Value::into_owned)
}

/// Adds each enabled conversion to the mapping of its field. `validate_conversion_fields` reports those that have none.
pub(super) fn add_conversions(conversions: &[Conversion], mappings: &mut [ResolvedMapping], problems: &mut Problems) {
    for (index, conversion) in conversions.iter().enumerate().filter(|(_, conversion)| !conversion.disabled.0) {
        let exact_index = mappings.iter().position(|mapping| *mapping.name() == conversion.field);
        let mapping_index =
            exact_index.or_else(|| mappings.iter().position(|mapping| is_same_name(mapping.name(), &conversion.field)));
        if let Some(mapping_index) = mapping_index
            && let Err(message) = mappings[mapping_index].add_conversion(index, conversion)
        {
            problems.add(format!("conversions[{index}]"), message);
        }
    }
}

/// Converts the results of conversions to the types of `table`, and checks that it can hold masked values.
pub(super) fn bind_replacements(mappings: &mut [ResolvedMapping], table: &Table, problems: &mut Problems) {
    for mapping in mappings.iter_mut().filter(|mapping| mapping.has_replacement()) {
        let Ok(column) = table.get_column(mapping.name()) else { continue };
        if mapping.mask.is_some() {
            if !matches!(column.data_type, DataType::Text { .. } | DataType::Json | DataType::Any) {
                let message = format!("A masked value is text, which the column \"{}\" cannot hold.", column.name);
                problems.add("fieldMappings", message);
            }
            continue;
        }
        for conversion in &mut mapping.conversions {
            match convert_result(&conversion.result, column) {
                Ok(result) => conversion.result = result,
                Err(error) => {
                    problems.add(format!("conversions[{}].to", conversion.index), error.format_for_field(&column.name));
                }
            }
        }
    }
}

/// Reports conversions of fields that are not mapped. With `sourceTables`, one of the tables must map the field.
pub(super) fn validate_conversion_fields(plan: &Plan, errors: &mut ValidationErrors) {
    let nodes = plan.list_nodes();
    for node in &nodes {
        for gather in node.gathers.iter().filter(|gather| !gather.transfer.definition().conversions.is_empty()) {
            let message = "A gather fills fields of its parent's table. Move its conversions to that transfer.";
            errors.get_mut(&gather.transfer).add("conversions", message);
        }
        let candidates = if plan.selects_tables() { &nodes[..] } else { std::slice::from_ref(node) };
        for (index, conversion) in node.definition().conversions.iter().enumerate() {
            let mut fields = candidates.iter().flat_map(|candidate| &candidate.mapping.fields);
            if !conversion.disabled.0 && !fields.any(|field| is_same_name(&field.column.name, &conversion.field)) {
                let message = format!("No mapping fills the destination field \"{}\".", conversion.field);
                errors.get_mut(&node.transfer).add(format!("conversions[{index}].field"), message);
            }
        }
        // All selected tables have the same conversions.
        if plan.selects_tables() {
            break;
        }
    }
}
