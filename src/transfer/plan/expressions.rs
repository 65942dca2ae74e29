//! Reports expressions that read a field which their rows lack.

use super::planner::{ChildPlans, Planner};
use super::source::Source;
use crate::error::Problems;
use crate::script::{ScriptInput, find_missing_fields};
use crate::transfer::{FieldMapping, Transfer, TransferType};

impl Planner<'_> {
    /// Checks the expressions of `transfer` and of its gathers against the variables that `MappingBuilder` gives them.
    pub fn validate_expression_fields(
        &mut self,
        transfer: &Transfer,
        source: &Source,
        parent: Option<&Source>,
        children: &ChildPlans<'_>,
    ) {
        let build_input = |name, source: &Source| ScriptInput::row(name, source.table.columns.clone());
        let is_scatter = transfer.transfer_type == TransferType::ScatterTransfer;
        let mut inputs = vec![build_input("row", parent.filter(|_| is_scatter).unwrap_or(source))];
        inputs.extend(parent.map(|parent| build_input("parent", parent)));

        let definition = transfer.definition();
        let problems = self.errors.get_mut(transfer);
        validate_mappings("tableLinks", &definition.table_links, &inputs, problems);
        validate_mappings("fieldMappings", &definition.field_mappings, &inputs, problems);
        if is_scatter && let Some(expression) = &definition.scatter_expression {
            for message in find_missing_fields(expression, &inputs) {
                problems.add("scatterExpression", message);
            }
        }
        for (gather, gather_source) in children.gathers.iter().zip(&children.gather_sources) {
            let rows = ScriptInput::rows("rows", gather_source.table.columns.clone());
            let inputs = [build_input("row", source), build_input("parent", source), rows];
            let problems = self.errors.get_mut(&gather.transfer);
            validate_mappings("fieldMappings", &gather.transfer.definition().field_mappings, &inputs, problems);
        }
    }
}

fn validate_mappings(list_name: &str, mappings: &[FieldMapping], inputs: &[ScriptInput], problems: &mut Problems) {
    for (index, mapping) in mappings.iter().enumerate() {
        for message in mapping.expression.iter().flat_map(|expression| find_missing_fields(expression, inputs)) {
            problems.add(format!("{list_name}[{index}].expression"), message);
        }
    }
}
