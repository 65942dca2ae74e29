//! Evaluates the expressions of a transfer on named inputs.

use rquickjs::function::Rest;
use rquickjs::object::Property;
use rquickjs::{Array, Atom, Function, Object, Value as JsValue};

use super::sandbox::{Sandbox, ScriptError};
use super::special_values::{AllowedValues, ResultCheck};
use super::values::{convert_from_js, convert_to_js, is_raw_text};
use crate::data::{BatchBuilder, Cell, ConversionError, DataType, Row, Value};
use crate::limits::MAX_SCRIPT_MEMORY_BYTES;
use crate::script::missing_fields::describe_missing_field;
use crate::script::outcome::split_nested_rows;
use crate::script::program::{InputType, ScriptInput};

pub(super) struct CompiledExpressions<'js> {
    inputs: Vec<CompiledInput<'js>>,
    expressions: Vec<CompiledExpression<'js>>,
}

struct CompiledExpression<'js> {
    function: Function<'js>,
    allowed_values: AllowedValues,
}

impl<'js> CompiledExpressions<'js> {
    pub fn new(sandbox: &Sandbox<'js>, inputs: Vec<ScriptInput>, expressions: &[String]) -> Result<Self, ScriptError> {
        let parameters: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        let mut compiled = Vec::new();
        for (index, expression) in expressions.iter().enumerate() {
            sandbox.begin_expression(index);
            let function = sandbox.compile_expression(&parameters, expression)?;
            compiled.push(CompiledExpression { function, allowed_values: AllowedValues::from_code(expression) });
        }
        let inputs = inputs.into_iter().map(|input| CompiledInput::new(sandbox, input)).collect::<Result<_, _>>()?;
        Ok(Self { inputs, expressions: compiled })
    }

    /// Pushes a cell for each expression.
    pub fn evaluate_all(
        &self,
        sandbox: &Sandbox<'js>,
        row: Row<'_>,
        output: &mut BatchBuilder,
    ) -> Result<(), ScriptError> {
        let arguments = self.build_arguments(sandbox, row)?;
        let add_inputs = |allowed: &mut AllowedValues| self.add_allowed_values(row, allowed);
        for (index, expression) in self.expressions.iter().enumerate() {
            sandbox.begin_expression(index);
            let check = ResultCheck::new(expression.allowed_values, &add_inputs);
            push_result(sandbox, &expression.function.call((Rest(arguments.clone()),))?, &check, output)?;
        }
        Ok(())
    }

    /// Pushes one cell, which holds a nested row for each item of the array that the first expression returns.
    pub fn evaluate_scatter(
        &self,
        sandbox: &Sandbox<'js>,
        row: Row<'_>,
        output: &mut BatchBuilder,
    ) -> Result<(), ScriptError> {
        let expression = &self.expressions[0];
        let add_inputs = |allowed: &mut AllowedValues| self.add_allowed_values(row, allowed);
        let check = ResultCheck::new(expression.allowed_values, &add_inputs);
        let result: JsValue = expression.function.call((Rest(self.build_arguments(sandbox, row)?),))?;
        let mut items = BatchBuilder::default();
        match result.as_array() {
            Some(array) => {
                for index in 0..array.as_object().get::<_, u32>("length")? {
                    push_result(sandbox, &array.as_object().get(index)?, &check, &mut items)?;
                    items.end_row();
                }
            }
            None if result.is_null() || result.is_undefined() => {}
            None => return Err(ScriptError::Rejected("scatterExpression must return an array or null.".into())),
        }
        output.push_cell(Cell::Bytes(items.finish().bytes()));
        Ok(())
    }

    fn add_allowed_values(&self, row: Row<'_>, allowed: &mut AllowedValues) {
        for (cell, input) in row.cells().zip(&self.inputs) {
            match &input.input_type {
                InputType::Value(data_type) => allowed.add_value(&cell.decode(*data_type)),
                InputType::Row(fields) | InputType::Rows(fields) => {
                    for nested_row in split_nested_rows(cell) {
                        for (field_cell, (name, data_type)) in nested_row.cells().zip(fields) {
                            allowed.add_text(name);
                            allowed.add_value(&field_cell.decode(*data_type));
                        }
                    }
                }
            }
        }
    }

    fn build_arguments(&self, sandbox: &Sandbox<'js>, row: Row<'_>) -> Result<Vec<JsValue<'js>>, ScriptError> {
        row.cells().zip(&self.inputs).map(|(cell, input)| input.build_argument(sandbox, cell)).collect()
    }
}

struct CompiledInput<'js> {
    input_type: InputType,
    field_keys: Vec<Atom<'js>>,
    /// Throws when a missing field is read. Reading a field that exists never reaches it, and so costs nothing more.
    row_prototype: Object<'js>,
}

impl<'js> CompiledInput<'js> {
    fn new(sandbox: &Sandbox<'js>, input: ScriptInput) -> rquickjs::Result<Self> {
        let field_names = input.get_field_names();
        let field_keys =
            field_names.iter().map(|name| Atom::from_str(sandbox.context.clone(), name)).collect::<Result<_, _>>()?;
        let ScriptInput { name: variable, input_type } = input;
        let describe_field = move |name: String| describe_missing_field(&variable, &name, &field_names);
        let describe_field = Function::new(sandbox.context.clone(), describe_field)?;
        let row_prototype = sandbox.helpers.create_row_prototype.call((describe_field,))?;
        Ok(Self { input_type, field_keys, row_prototype })
    }

    fn build_argument(&self, sandbox: &Sandbox<'js>, cell: Cell<'_>) -> Result<JsValue<'js>, ScriptError> {
        match (&self.input_type, cell) {
            (InputType::Value(data_type), _) => convert_to_js(sandbox, &cell.decode(*data_type)),
            (InputType::Row(fields), Cell::Bytes(bytes)) => self.build_row_object(sandbox, Row::new(bytes), fields),
            (InputType::Rows(fields), Cell::Bytes(_)) => {
                let array = Array::new(sandbox.context.clone())?;
                for (index, row) in split_nested_rows(cell).enumerate() {
                    array.set(index, self.build_row_object(sandbox, row, fields)?)?;
                }
                Ok(array.into_value())
            }
            _ => Ok(JsValue::new_null(sandbox.context.clone())),
        }
    }

    fn build_row_object(
        &self,
        sandbox: &Sandbox<'js>,
        row: Row<'_>,
        fields: &[(String, DataType)],
    ) -> Result<JsValue<'js>, ScriptError> {
        let object = Object::new_proto(sandbox.context.clone(), Some(&self.row_prototype))?;
        for ((cell, (name, data_type)), key) in row.cells().zip(fields).zip(&self.field_keys) {
            match cell.decode(*data_type) {
                Value::Invalid(text) if !is_raw_text(&text) => {
                    let message =
                        format!("the value of \"{name}\" is not valid for the type of its column in the source");
                    sandbox.helpers.define_unreadable_field.call::<_, ()>((object.clone(), name, message))?;
                }
                value => {
                    let property = Property::from(convert_to_js(sandbox, &value)?);
                    object.prop(key.clone(), property.enumerable().writable().configurable())?;
                }
            }
        }
        Ok(object.into_value())
    }
}

fn push_result<'js>(
    sandbox: &Sandbox<'js>,
    result: &JsValue<'js>,
    check: &ResultCheck<'_>,
    output: &mut BatchBuilder,
) -> Result<(), ScriptError> {
    let reject_result = |error: ConversionError| ScriptError::Rejected(format!("The result {error}."));
    let value = convert_from_js(sandbox, result)?.map_err(reject_result)?;
    check.check_value(&value).map_err(reject_result)?;
    output.push_value(&value, DataType::Any);
    if output.byte_len() > MAX_SCRIPT_MEMORY_BYTES {
        let message = format!("The result is larger than the limit of {} MiB.", MAX_SCRIPT_MEMORY_BYTES >> 20);
        return Err(ScriptError::Rejected(message));
    }
    Ok(())
}
