//! Runs a transform step on one record: builds the object `record`, calls the script, and encodes what it changed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rquickjs::object::{Filter, Property};
use rquickjs::{Atom, Function, Object, Value as JsValue};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::json::{parse_frozen_json, parse_json};
use super::projection::PayloadProjection;
use super::sandbox::{Sandbox, ScriptError};
use super::special_values::{AllowedValues, ResultCheck};
use super::values::{convert_from_js, convert_to_js, encode_object};
use crate::data::{BatchBuilder, Cell, ConversionError, DataType, Rounding, Row, Value};
use crate::limits::MAX_RECORD_BYTES;
use crate::script::field_access::find_accessed_fields;
use crate::script::program::StepProgram;
use crate::script::record_layout::{CREATE_TS, ERROR, FIRST_FIELD, ID, PAYLOAD, UNDECLARED};

/// The JSON text of each undeclared field of a record.
type UndeclaredFields<'a> = BTreeMap<String, &'a RawValue>;

pub(super) struct CompiledStep<'js> {
    number: i32,
    log_overwrites: bool,
    function: Function<'js>,
    allowed_values: AllowedValues,
    record_prototype: Object<'js>,
    /// None after the script has needed a full payload.
    projection: Option<PayloadProjection<'js>>,
    /// In the order of their cells.
    properties: Vec<ColumnProperty<'js>>,
    property_indices: HashMap<Atom<'js>, usize>,
    /// True if the code uses `record` only to access `properties` by name. The others need then not be built, and the
    /// object need not be searched for new properties afterwards.
    has_static_access: bool,
    /// For each of `properties` that the current record has and that is writable. Reused to avoid allocations.
    changes: Vec<Option<PropertyChange<'js>>>,
}

/// A property of `record` that has a cell of its own.
struct ColumnProperty<'js> {
    name: String,
    key: Atom<'js>,
    data_type: DataType,
    cell_index: usize,
    is_accessed: bool,
}

struct PropertyChange<'js> {
    before: JsValue<'js>,
    /// None if the script deleted the property.
    after: Option<JsValue<'js>>,
}

impl<'js> CompiledStep<'js> {
    pub fn new(sandbox: &Sandbox<'js>, step: StepProgram) -> Result<Self, ScriptError> {
        let built_in_columns = [
            (("id".into(), DataType::Int64), ID),
            (("create_ts".into(), DataType::INSTANT), CREATE_TS),
            (("source_payload".into(), DataType::Json), PAYLOAD),
        ];
        let columns = built_in_columns.into_iter().chain(step.fields.into_iter().zip(FIRST_FIELD..));
        let accessed_names = find_accessed_fields(&step.code, "record");
        let mut allowed_values = AllowedValues::from_code(&step.code);
        let mut properties = Vec::new();
        for ((name, data_type), cell_index) in columns {
            let key = Atom::from_str(sandbox.context.clone(), &name)?;
            let is_accessed = accessed_names.as_ref().is_some_and(|names| names.contains(&name));
            allowed_values.add_text(&name);
            properties.push(ColumnProperty { name, key, data_type, cell_index, is_accessed });
        }
        let has_static_access = accessed_names
            .is_some_and(|names| names.iter().all(|name| properties.iter().any(|property| property.name == *name)));
        let record_prototype = if step.has_update_ts_field {
            &sandbox.helpers.record_prototype
        } else {
            &sandbox.helpers.record_prototype_with_update_ts
        };
        Ok(Self {
            number: step.number,
            log_overwrites: step.log_overwrites,
            function: sandbox.compile_step(&step.code)?,
            allowed_values,
            record_prototype: record_prototype.clone(),
            projection: Some(PayloadProjection::new(sandbox, &step.code)?),
            property_indices: properties.iter().map(|property| property.key.clone()).zip(0..).collect(),
            has_static_access,
            changes: properties.iter().map(|_| None).collect(),
            properties,
        })
    }

    pub fn disable_projection(&mut self) {
        self.projection = None;
    }

    /// Pushes a cell for each cell of `row`, absent where it is unchanged. Pushes none if the record has failed before.
    pub fn run(&mut self, sandbox: &Sandbox<'js>, row: Row<'_>, output: &mut BatchBuilder) -> Result<(), ScriptError> {
        let cells: SmallVec<Cell, 32> = row.cells().collect();
        if cells[ERROR].decode(DataType::Boolean) == Value::Bool(true) {
            return Ok(());
        }
        let result = self.transform_record(sandbox, &cells, output);
        self.changes.fill_with(|| None);
        let cleanup_result = self.projection.as_mut().map_or(Ok(()), PayloadProjection::clear);
        result.and(cleanup_result)
    }

    fn transform_record(
        &mut self,
        sandbox: &Sandbox<'js>,
        cells: &[Cell],
        output: &mut BatchBuilder,
    ) -> Result<(), ScriptError> {
        let undeclared: UndeclaredFields = match cells[UNDECLARED] {
            Cell::Bytes(json) => {
                serde_json::from_slice(json).map_err(|error| ScriptError::Rejected(error.to_string()))?
            }
            _ => UndeclaredFields::new(),
        };
        let is_partial = self.has_static_access && undeclared.is_empty();
        let record = self.build_record(sandbox, cells, &undeclared, is_partial)?;

        sandbox.begin_step(self.number);
        let argument =
            if self.log_overwrites { sandbox.helpers.log_overwrites.call((record.clone(),))? } else { record.clone() };
        self.function.call::<_, ()>((argument,))?;

        let undeclared_values = if is_partial {
            self.read_accessed_properties(&record)?;
            Vec::new()
        } else {
            self.read_all_properties(&record)?
        };
        let add_inputs = |allowed: &mut AllowedValues| self.add_allowed_values(cells, allowed);
        let check = ResultCheck::new(self.allowed_values, &add_inputs);
        let mut undeclared_json = Vec::new();
        for (name, value) in &undeclared_values {
            write_undeclared_field(sandbox, name, value, &undeclared, &check, &mut undeclared_json)?;
        }
        if !undeclared_json.is_empty() {
            undeclared_json.push(b'}');
        }
        let mut changes = self.properties.iter().zip(&self.changes).peekable();
        for (index, cell) in cells.iter().enumerate() {
            match changes.next_if(|(property, _)| property.cell_index == index) {
                Some((property, Some(change))) => push_change(sandbox, property, *cell, change, &check, output)?,
                None if index == UNDECLARED && undeclared_json.is_empty() => output.push_cell(Cell::Null),
                None if index == UNDECLARED => output.push_cell(Cell::Bytes(&undeclared_json)),
                _ => output.push_cell(Cell::Absent),
            }
            check_output_size(output.byte_len())?;
        }
        Ok(())
    }

    /// With `is_partial`, the object has only the properties that the code accesses.
    fn build_record(
        &mut self,
        sandbox: &Sandbox<'js>,
        cells: &[Cell],
        undeclared: &UndeclaredFields,
        is_partial: bool,
    ) -> Result<Object<'js>, ScriptError> {
        let record = Object::new_proto(sandbox.context.clone(), Some(&self.record_prototype))?;
        for (property, change) in self.properties.iter().zip(&mut self.changes) {
            if is_partial && !property.is_accessed {
                continue;
            }
            let cell = cells[property.cell_index];
            let is_read_only = match property.cell_index {
                ID | CREATE_TS => true,
                PAYLOAD => cell != Cell::Null,
                _ => false,
            };
            let value = match &cell.decode(property.data_type) {
                Value::Json(payload) if is_read_only => match &mut self.projection {
                    Some(projection) => projection.load_payload(sandbox, payload)?,
                    None => parse_frozen_json(sandbox, payload)?,
                },
                value => convert_to_js(sandbox, value)?,
            };
            if !is_read_only {
                *change = Some(PropertyChange { before: value.clone(), after: None });
            }
            let descriptor = Property::from(value).enumerable();
            let descriptor = if is_read_only { descriptor } else { descriptor.writable().configurable() };
            record.prop(property.key.clone(), descriptor)?;
        }
        for (name, json) in undeclared {
            // A field that was declared later keeps its undeclared value until its own cell has one.
            let is_shadowed = self
                .properties
                .iter()
                .any(|property| property.name == *name && cells[property.cell_index] != Cell::Null);
            if !is_shadowed {
                let descriptor = Property::from(parse_json(sandbox, json.get())?);
                record.prop(name, descriptor.enumerable().writable().configurable())?;
            }
        }
        Ok(record)
    }

    fn read_accessed_properties(&mut self, record: &Object<'js>) -> Result<(), ScriptError> {
        for (property, change) in self.properties.iter().zip(&mut self.changes) {
            if let Some(change) = change {
                change.after = Some(record.get(property.key.clone())?);
            }
        }
        Ok(())
    }

    /// Returns the name and value of each undeclared field.
    fn read_all_properties(&mut self, record: &Object<'js>) -> Result<Vec<(String, JsValue<'js>)>, ScriptError> {
        let mut undeclared_values = Vec::new();
        for key in record.own_keys::<Atom>(Filter::new().string()) {
            let key = key?;
            match self.property_indices.get(&key).map(|index| &mut self.changes[*index]) {
                Some(Some(change)) => change.after = Some(record.get(key)?),
                Some(None) => {}
                None => undeclared_values.push((key.to_string()?, record.get(key)?)),
            }
        }
        Ok(undeclared_values)
    }

    fn add_allowed_values(&self, cells: &[Cell], allowed: &mut AllowedValues) {
        allowed.add_value(&cells[UNDECLARED].decode(DataType::Json));
        for property in &self.properties {
            allowed.add_value(&cells[property.cell_index].decode(property.data_type));
        }
    }
}

fn push_change<'js>(
    sandbox: &Sandbox<'js>,
    property: &ColumnProperty<'js>,
    stored: Cell<'_>,
    change: &PropertyChange<'js>,
    check: &ResultCheck<'_>,
    output: &mut BatchBuilder,
) -> Result<(), ScriptError> {
    let data_type = property.data_type;
    match &change.after {
        Some(after)
            if *after == change.before
                && (!after.is_object() || has_same_content(sandbox, after, &stored.decode(data_type))?) =>
        {
            output.push_cell(Cell::Absent);
        }
        Some(after) if !after.is_undefined() => match convert_from_js(sandbox, after)? {
            Ok(ref value) if let Err(error) = check.check_value(value) => {
                return Err(reject_field(&property.name, error));
            }
            // The conversion would return it unchanged, but moving a value that was just built stalls the processor.
            Ok(ref value) if value.data_type() == Some(data_type) => output.push_value(value, data_type),
            other => {
                let converted = other.and_then(|value| {
                    value.require_safe_integer(data_type)?;
                    value.convert_dynamic(data_type, Rounding::ToScale)
                });
                output.push_value(&converted.map_err(|error| reject_field(&property.name, error))?, data_type);
            }
        },
        _ => output.push_cell(Cell::Null),
    }
    Ok(())
}

/// Whether `value` still equals `stored`. The stored text then stays, with its formatting.
fn has_same_content<'js>(
    sandbox: &Sandbox<'js>,
    value: &JsValue<'js>,
    stored: &Value<'_>,
) -> Result<bool, ScriptError> {
    Ok(encode_object(sandbox, value)? == encode_object(sandbox, &convert_to_js(sandbox, stored)?)?)
}

/// Appends a member to the unclosed JSON object in `output`.
fn write_undeclared_field<'js>(
    sandbox: &Sandbox<'js>,
    name: &str,
    value: &JsValue<'js>,
    stored: &UndeclaredFields,
    check: &ResultCheck<'_>,
    output: &mut Vec<u8>,
) -> Result<(), ScriptError> {
    if value.is_undefined() {
        return Ok(());
    }
    if matches!(name, "error" | "log") {
        return Err(ScriptError::Rejected(format!("TypeError: '{name}' is read-only")));
    }
    let value = match stored.get(name).map(|json| Value::Json(json.get().into())) {
        Some(stored_value) if has_same_content(sandbox, value, &stored_value)? => stored_value,
        _ => match convert_from_js(sandbox, value)?.map_err(|error| reject_field(name, error))? {
            Value::Float(number) if !number.is_finite() => {
                return Err(reject_field(name, ConversionError::new("is not a finite number")));
            }
            value => {
                check.check_value(&value).map_err(|error| reject_field(name, error))?;
                value
            }
        },
    };
    output.push(if output.is_empty() { b'{' } else { b',' });
    Value::text(name).write_json(output);
    output.push(b':');
    value.write_json(output);
    check_output_size(output.len())
}

fn reject_field(name: &str, error: ConversionError) -> ScriptError {
    ScriptError::Rejected(error.format_for_field(name))
}

fn check_output_size(byte_count: usize) -> Result<(), ScriptError> {
    if byte_count > MAX_RECORD_BYTES {
        let message = format!("The step writes more than the limit of {} MiB.", MAX_RECORD_BYTES >> 20);
        return Err(ScriptError::Rejected(message));
    }
    Ok(())
}
