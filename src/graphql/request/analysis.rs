//! Estimates the cost of a parsed query, with its fragments expanded.

use async_graphql::parser::types::{Directive, ExecutableDocument, Field, Selection, SelectionSet};
use async_graphql::{Name, Positioned};
use async_graphql_value::Value;
use foldhash::{HashMap, HashSet};

use crate::error::{Error, Result};
use crate::limits::{MAX_ARGUMENT_BYTES, MAX_QUERY_REPEATED_FIELDS, MAX_REQUEST_VALUES};
use crate::transfer::Definition;

/// Root fields below which `TransferNode` and `ContextExt::count_response_objects` measure the whole response.
const TRANSFER_ROOT_FIELDS: [&str; 5] = ["transfer", "transfers", "flattenedTransfers", "viewer", "__typename"];
/// Fields that need the `FieldMeter` even below those: they load many rows, or must be able to wait for memory.
const METERED_FIELDS: [&str; 7] = ["dataErrors", "changes", "files", "nextRuns", "runs", "log", "transformSteps"];
/// Repeated fields multiply a response, so they need the `FieldMeter` too. But the fragments of Relay and Apollo repeat
/// `id` and `__typename`, so this many repetitions of a transfer's stored values are exempt.
const MAX_UNMETERED_REPETITIONS: usize = 32;
const MAX_UNMETERED_ALIAS_BYTES: usize = 64;

/// The size of literals and variables, counted once for each use, since async-graphql copies them for each field.
#[derive(Clone, Copy, Default)]
pub struct ArgumentSize {
    pub value_count: usize,
    pub byte_count: usize,
}

impl ArgumentSize {
    pub fn add(&mut self, value_count: usize, byte_count: usize) -> Result<()> {
        self.value_count = self.value_count.saturating_add(value_count);
        self.byte_count = self.byte_count.saturating_add(byte_count);
        if self.value_count <= MAX_REQUEST_VALUES && self.byte_count <= MAX_ARGUMENT_BYTES {
            return Ok(());
        }
        Err(Error::LimitExceeded(format!(
            "The variables and literals of a request may hold at most {MAX_REQUEST_VALUES} JSON values and {} MiB, \
             counted once for each use. Split the request, or send many records to POST /tables/NAME/records.",
            MAX_ARGUMENT_BYTES >> 20
        )))
    }
}

/// The argument that a value is passed to. Variables in some positions are kept as JSON text.
#[derive(Clone, Copy, PartialEq)]
pub enum ArgumentPosition {
    /// The `records` of `insertRecords`, or one of them.
    Records,
    /// The `sourcePayload` or `fields` of such a record.
    RecordMember,
    /// The `definitions` of `applyDefinitions`.
    Definitions,
    Other,
}

#[derive(Clone, Copy)]
pub struct VariableUsage {
    pub use_count: usize,
    /// `Other` unless all uses have the same position.
    pub position: ArgumentPosition,
}

#[derive(Default)]
pub struct Analysis {
    pub literals: ArgumentSize,
    pub variables: HashMap<Name, VariableUsage>,
    /// Fields that have an alias, or are selected again in the same selection set. `__typename` has no resolver, and
    /// does not count.
    pub repeated_field_count: usize,
    /// Always true if a field with subfields is repeated, which `selection_plan` relies on.
    pub needs_field_meter: bool,
    unmetered_repetition_count: usize,
}

impl Analysis {
    /// `document` must have passed `size_limits::check_expanded_size`, which bounds the expansion.
    pub fn new(document: &ExecutableDocument) -> Result<Self> {
        let mut visitor = QueryVisitor { document, analysis: Self::default(), used_fragments: HashSet::default() };
        for (_, operation) in document.operations.iter() {
            let operation = &operation.node;
            let mut root_fields = HashSet::default();
            visitor.visit_directives(&operation.directives)?;
            visitor.visit_selections(&operation.selection_set.node, &mut root_fields)?;
            visitor.analysis.needs_field_meter |= root_fields.iter().any(|name| !TRANSFER_ROOT_FIELDS.contains(name));
            for variable in operation.variable_definitions.iter().map(|variable| &variable.node) {
                let Some(default) = &variable.default_value else { continue };
                let use_count = visitor.analysis.variables.get(&variable.name.node).map_or(0, |usage| usage.use_count);
                let default = default.node.clone().into_value();
                for _ in 0..use_count {
                    visitor.visit_value(&default, ArgumentPosition::Other)?;
                }
            }
        }
        // async-graphql rejects an unused fragment too, but only after it has copied the variables in it.
        if let Some(unused) = document.fragments.keys().find(|name| !visitor.used_fragments.contains(name)) {
            return Err(Error::invalid_input(format!("The fragment \"{unused}\" is never used.")));
        }
        if visitor.analysis.repeated_field_count > MAX_QUERY_REPEATED_FIELDS {
            return Err(Error::LimitExceeded(format!(
                "A query may have at most {MAX_QUERY_REPEATED_FIELDS} fields that have an alias or are selected again."
            )));
        }
        Ok(visitor.analysis)
    }
}

fn is_stored_leaf(field: &Field) -> bool {
    let name = field.name.node.as_str();
    field.selection_set.node.items.is_empty()
        && field.response_key().node.len() <= MAX_UNMETERED_ALIAS_BYTES
        && (matches!(name, "__typename" | "id" | "code" | "version") || Definition::find_graphql_getter(name).is_some())
}

struct QueryVisitor<'a> {
    document: &'a ExecutableDocument,
    analysis: Analysis,
    used_fragments: HashSet<&'a Name>,
}

impl<'a> QueryVisitor<'a> {
    /// Adds the names of the fields that `set` selects to `field_names`.
    fn visit_selections(&mut self, set: &'a SelectionSet, field_names: &mut HashSet<&'a str>) -> Result<()> {
        for selection in &set.items {
            self.visit_directives(selection.node.directives())?;
            match &selection.node {
                Selection::Field(field) => {
                    let is_repeated = !field_names.insert(field.node.name.node.as_str()) || field.node.alias.is_some();
                    if is_repeated {
                        self.analysis.unmetered_repetition_count += 1;
                        self.analysis.needs_field_meter |= !is_stored_leaf(&field.node)
                            || self.analysis.unmetered_repetition_count > MAX_UNMETERED_REPETITIONS;
                    }
                    if is_repeated && field.node.name.node != "__typename" {
                        self.analysis.repeated_field_count += 1;
                    }
                    self.visit_field(&field.node)?;
                }
                Selection::InlineFragment(inline) => {
                    self.visit_selections(&inline.node.selection_set.node, field_names)?
                }
                Selection::FragmentSpread(spread) => {
                    let name = &spread.node.fragment_name.node;
                    self.used_fragments.insert(name);
                    if let Some(fragment) = self.document.fragments.get(name) {
                        self.visit_directives(&fragment.node.directives)?;
                        self.visit_selections(&fragment.node.selection_set.node, field_names)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn visit_field(&mut self, field: &'a Field) -> Result<()> {
        let field_name = field.name.node.as_str();
        self.analysis.needs_field_meter |= METERED_FIELDS.contains(&field_name);
        for (name, value) in &field.arguments {
            let position = match (field_name, name.node.as_str()) {
                ("insertRecords", "records") => ArgumentPosition::Records,
                ("applyDefinitions", "definitions") => ArgumentPosition::Definitions,
                _ => ArgumentPosition::Other,
            };
            self.visit_value(&value.node, position)?;
        }
        self.visit_selections(&field.selection_set.node, &mut HashSet::default())
    }

    fn visit_directives(&mut self, directives: &[Positioned<Directive>]) -> Result<()> {
        for directive in directives {
            self.analysis.literals.add(1, 0)?;
            for (_, value) in &directive.node.arguments {
                self.visit_value(&value.node, ArgumentPosition::Other)?;
            }
        }
        Ok(())
    }

    fn visit_value(&mut self, value: &Value, position: ArgumentPosition) -> Result<()> {
        use ArgumentPosition::{Other, RecordMember, Records};
        match value {
            Value::Variable(name) => {
                let usage =
                    self.analysis.variables.entry(name.clone()).or_insert(VariableUsage { use_count: 0, position });
                usage.use_count += 1;
                if usage.position != position {
                    usage.position = Other;
                }
                self.analysis.literals.add(1, name.len())
            }
            Value::List(items) => {
                for item in items {
                    self.visit_value(item, if position == Records { Records } else { Other })?;
                }
                self.analysis.literals.add(1, 0)
            }
            Value::Object(members) => {
                for (name, member) in members {
                    self.analysis.literals.add(0, name.len())?;
                    self.visit_value(member, if position == Records { RecordMember } else { Other })?;
                }
                self.analysis.literals.add(2, 0)
            }
            Value::String(text) => self.analysis.literals.add(1, text.len()),
            Value::Number(number) => self.analysis.literals.add(1, number.as_str().len()),
            Value::Enum(name) => self.analysis.literals.add(1, name.len()),
            _ => self.analysis.literals.add(1, 0),
        }
    }
}
