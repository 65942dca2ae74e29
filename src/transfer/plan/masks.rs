//! Keeps the clear values of masked fields out of the destination, of reports and of saved state.

use foldhash::HashSet;

use super::Plan;
use super::fields::{MappingInput, MappingResolver};
use super::validation::ValidationErrors;
use crate::data::fold_case;
use crate::error::Problems;
use crate::script::find_accessed_fields;
use crate::transfer::{Definition, FieldMapping, Mask, Transfer, TransferType};

/// The result of the mask `REDACT`, and the stand-in for a masked value in a data error.
pub const REDACTED_TEXT: &str = "***";

/// The source fields that masked mappings read.
#[derive(Default)]
pub struct MaskedInputs {
    folded_names: HashSet<String>,
    /// Whether a masked mapping may read fields besides `folded_names`.
    is_incomplete: bool,
    has_mask: bool,
}

impl MaskedInputs {
    /// Covers the rows of all `transfers`, which are one tree.
    pub fn for_tree<'a>(transfers: impl Iterator<Item = &'a Transfer> + Clone) -> Self {
        let mut inputs = Self::default();
        for transfer in transfers.clone() {
            for mapping in list_masked_mappings(transfer.definition()) {
                inputs.add_mapping(mapping, "row");
                inputs.add_mapping(mapping, "parent");
                // A scatter's items and a gather's rows may come from any field.
                inputs.is_incomplete |=
                    matches!(transfer.transfer_type, TransferType::ScatterTransfer | TransferType::GatherTransfer);
            }
        }
        // Both sides of a join have the same value. Each pass follows the links at least one level further.
        let links: Vec<_> = transfers.flat_map(|transfer| &transfer.definition().source_links).collect();
        for _ in 0..links.len() {
            for link in &links {
                if inputs.contains_name(&link.field) || inputs.contains_name(&link.parent_field) {
                    inputs.folded_names.extend([fold_case(&link.field), fold_case(&link.parent_field)]);
                }
            }
        }
        inputs
    }

    /// Covers only the transfer's own source table.
    fn for_definition(definition: &Definition) -> Self {
        let mut inputs = Self::default();
        for mapping in list_masked_mappings(definition) {
            inputs.add_mapping(mapping, "row");
        }
        inputs
    }

    fn add_mapping(&mut self, mapping: &FieldMapping, variable: &str) {
        self.has_mask = true;
        let names = match &mapping.expression {
            Some(expression) => find_accessed_fields(expression, variable),
            None => Some(vec![mapping.source.as_ref().unwrap_or(&mapping.destination).clone()]),
        };
        self.is_incomplete |= names.is_none();
        self.folded_names.extend(names.iter().flatten().map(|name| fold_case(name)));
    }

    pub fn has_mask(&self) -> bool {
        self.has_mask
    }

    fn contains_name(&self, name: &str) -> bool {
        self.folded_names.contains(&fold_case(name))
    }

    pub fn may_contain(&self, name: &str) -> bool {
        self.is_incomplete || self.contains_name(name)
    }
}

fn list_masked_mappings(definition: &Definition) -> impl Iterator<Item = &FieldMapping> {
    definition.table_links.iter().chain(&definition.field_mappings).filter(|mapping| mapping.mask.is_some())
}

/// `explicit_fields` are the destination fields that the definition maps by name. `key` identifies a row.
pub(super) fn validate_masked_mappings(
    definition: &Definition,
    resolver: &MappingResolver<'_>,
    explicit_fields: &[String],
    key: &[String],
    problems: &mut Problems,
) {
    let masked_inputs = MaskedInputs::for_definition(definition);
    for mapping in &resolver.mappings {
        let name = mapping.name();
        if mapping.mask == Some(Mask::Redact) && key.contains(name) {
            let message = format!("REDACT would give all rows the same value in the key field \"{name}\". Use HASH.");
            problems.add("tableLinks", message);
        }
        let MappingInput::SourceColumn(index) = mapping.input else { continue };
        let source_name = &resolver.source.table.columns[index].name;
        if !explicit_fields.contains(name) && masked_inputs.contains_name(source_name) {
            let message = format!(
                "A masked mapping reads \"{source_name}\", and allFields or the key would also copy it unmasked to \
                 \"{name}\". Add a mapping for \"{name}\", with a mask if it must be hidden."
            );
            problems.add("fieldMappings", message);
        }
    }
}

/// A checkpoint holds the cursor's value and the keys of source rows, and a link storage holds those keys.
pub(super) fn validate_saved_state(plan: &Plan, errors: &mut ValidationErrors) {
    for node in plan.list_nodes() {
        let definition = node.definition();
        let masked_inputs = MaskedInputs::for_definition(definition);
        if !masked_inputs.has_mask() {
            continue;
        }
        let problems = errors.get_mut(&node.transfer);
        if let Some(name) = definition.cursor_field.as_ref().filter(|name| masked_inputs.contains_name(name)) {
            let message = format!("The cursor would save the clear value of the masked field \"{name}\".");
            problems.add("cursorField", message);
        }
        let primary_key = &node.mapping.select.table.primary_key;
        let Some(name) = primary_key.iter().find(|name| masked_inputs.contains_name(name)) else { continue };
        for (is_set, attribute) in [
            (definition.cursor_field.is_some(), "cursorField"),
            (definition.actions, "actions"),
            (plan.has_move, "move"),
            (definition.autogenerate_key, "autogenerateKey"),
        ] {
            if is_set {
                let message = format!(
                    "{attribute} saves primary keys of the source, which would include the clear value of the masked \
                     field \"{name}\"."
                );
                problems.add(attribute, message);
            }
        }
    }
}
