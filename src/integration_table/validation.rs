//! Validates the name and fields of a table, and the graph of tables that write each other. `StepCompiler` validates
//! the steps themselves.

use foldhash::{HashMap, HashSet};

use super::definition::TableDefinition;
use super::field::{Field, FieldType};
use super::record::layout::{RESERVED_PREFIX, is_reserved_name, is_update_ts};
use super::step_definition::{TransformStep, list_target_names};
use crate::data::{fold_case, is_same_name};
use crate::error::{Error, Problems, Result};
use crate::limits::{MAX_DECIMAL_PRECISION, MAX_FIELD_NAME_BYTES, MAX_TABLE_CHAIN_LENGTH, MAX_TABLE_FIELDS};

pub(super) fn validate_name_and_fields(name: &str, fields: &[Field], problems: &mut Problems) {
    problems.validate_name("name", name);
    if fold_case(name).starts_with(RESERVED_PREFIX) {
        problems.add("name", format!("Table names that start with {RESERVED_PREFIX} are reserved."));
    }
    validate_added_fields(&[], fields, "fields", problems);
}

/// `path` is the input field that lists `added`.
pub(super) fn validate_added_fields(existing: &[Field], added: &[Field], path: &str, problems: &mut Problems) {
    let field_count = existing.len() + added.len();
    if field_count > MAX_TABLE_FIELDS {
        problems.add(path, format!("A table may have at most {MAX_TABLE_FIELDS} fields, not {field_count}."));
        return;
    }
    let mut folded_names: HashSet<_> = existing.iter().map(|field| fold_case(&field.name)).collect();
    for (index, field) in added.iter().enumerate() {
        let name = &field.name;
        let name_path = format!("{path}[{index}].name");
        problems.validate_name(name_path.as_str(), name);
        if name.len() > MAX_FIELD_NAME_BYTES {
            let message = format!("A field name may have at most {MAX_FIELD_NAME_BYTES} bytes, not {}.", name.len());
            problems.add(name_path, message);
        } else if is_reserved_name(&fold_case(name)) {
            problems.add(name_path, describe_reserved_name(name));
        } else if !folded_names.insert(fold_case(name)) {
            problems.add(name_path, format!("The table already has a field \"{name}\"."));
        }
        if let Some((parameter, message)) = check_decimal_size(field) {
            problems.add(format!("{path}[{index}].{parameter}"), message);
        }
    }
}

/// Returns the invalid parameter and a message, if there is one.
pub(crate) fn check_decimal_size(field: &Field) -> Option<(&'static str, String)> {
    match (field.precision, field.scale) {
        (None, None) => None,
        _ if field.field_type != FieldType::Decimal => {
            Some(("type", "precision and scale require the type DECIMAL.".into()))
        }
        (None, Some(_)) => Some(("precision", "scale requires a precision.".into())),
        (Some(precision), _) if !(1..=MAX_DECIMAL_PRECISION).contains(&precision) => {
            Some(("precision", format!("precision must be from 1 to {MAX_DECIMAL_PRECISION}, not {precision}.")))
        }
        (Some(precision), Some(scale)) if !(0..=precision).contains(&scale) => {
            Some(("scale", format!("scale must be from 0 to the precision, {precision}, not {scale}.")))
        }
        _ => None,
    }
}

/// Only a new table may declare `update_ts`. In an existing one, cursors may rely on the built-in column of that name.
pub(super) fn reject_added_update_ts(table: &TableDefinition, fields: &[Field], path: &str, problems: &mut Problems) {
    if !table.has_update_ts_field
        && let Some(index) = fields.iter().position(|field| is_update_ts(&field.name))
    {
        problems.add(format!("{path}[{index}].name"), describe_reserved_name(&fields[index].name));
    }
}

fn describe_reserved_name(name: &str) -> String {
    format!("\"{name}\" is reserved for a built-in column. Choose another name.")
}

/// Fails if, with `table` in place of its stored definition among `all_tables`, a step would write a table that does
/// not exist, or a chain of such steps would be a cycle or too long.
pub(crate) fn validate_table_chains(all_tables: &[TableDefinition], table: &TableDefinition) -> Result<()> {
    let mut search = ChainSearch::default();
    for definition in all_tables.iter().chain([table]) {
        search.steps_by_table.insert(fold_case(&definition.name), &definition.settings.transform_steps);
    }
    // `table` comes first, so that the message shows a cycle as starting there.
    for start in [table].into_iter().chain(all_tables) {
        search.measure_chain(&start.name).map_err(|message| Error::invalid_field("transformSteps", message))?;
    }
    Ok(())
}

/// A depth-first search. The keys of its maps are case-folded table names.
#[derive(Default)]
struct ChainSearch<'a> {
    steps_by_table: HashMap<String, &'a [TransformStep]>,
    chain_lengths: HashMap<String, usize>,
    path: Vec<&'a str>,
}

impl<'a> ChainSearch<'a> {
    /// Returns the number of tables in the longest chain that starts at the table `name`.
    fn measure_chain(&mut self, name: &'a str) -> Result<usize, String> {
        if self.path.iter().any(|earlier| is_same_name(earlier, name)) {
            return Err(format!("The tables would write each other in a cycle: {} → {name}.", self.path.join(" → ")));
        }
        let folded_name = fold_case(name);
        let known_length = self.chain_lengths.get(&folded_name).copied();
        if self.path.len() + known_length.unwrap_or(1) > MAX_TABLE_CHAIN_LENGTH {
            return Err(format!("A record may pass through at most {MAX_TABLE_CHAIN_LENGTH} tables."));
        }
        if let Some(length) = known_length {
            return Ok(length);
        }
        let Some(steps) = self.steps_by_table.get(&folded_name).copied() else {
            return Err(format!("There is no integration table \"{name}\"."));
        };
        self.path.push(name);
        let mut length = 1;
        for target_name in list_target_names(steps) {
            length = length.max(1 + self.measure_chain(target_name)?);
        }
        self.path.pop();
        self.chain_lengths.insert(folded_name, length);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_table(name: impl ToString, target_names: &[&str]) -> TableDefinition {
        let build_step = |target_name: &&str| serde_json::json!({ "transform_step_method": "JSON_TO_DIFFERENT_TABLE_FIELDS", "target_table_name": target_name });
        let settings =
            serde_json::json!({ "transform_steps": target_names.iter().map(build_step).collect::<Vec<_>>() });
        TableDefinition::new_unsaved(name.to_string(), serde_json::from_value(settings).unwrap())
    }

    #[test]
    fn a_cycle_is_rejected_and_a_diamond_is_not() {
        let tables = [build_table("a", &["b", "c"]), build_table("b", &["C"]), build_table("c", &[])];
        validate_table_chains(&tables, &tables[0]).unwrap();
        let error = validate_table_chains(&tables, &build_table("c", &["b"])).unwrap_err();
        assert!(error.to_string().contains("c → b → C"), "{error}");
    }

    #[test]
    fn extending_the_end_of_a_chain_counts_its_start() {
        let tables: Vec<_> = (1..MAX_TABLE_CHAIN_LENGTH)
            .map(|number| build_table(number, &[&(number + 1).to_string()]))
            .chain([build_table("extra", &[])])
            .collect();
        validate_table_chains(&tables, &build_table(MAX_TABLE_CHAIN_LENGTH, &[])).unwrap();
        let error = validate_table_chains(&tables, &build_table(MAX_TABLE_CHAIN_LENGTH, &["extra"])).unwrap_err();
        assert!(error.to_string().contains("at most 16 tables"), "{error}");
    }
}
