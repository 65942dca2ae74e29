//! Resolves which value each field of a destination row gets.

use super::destination_lookup::LookupDestination;
use super::replacement::ResolvedConversion;
use super::source::{Source, describe_table};
use crate::connector::{Connector, Select, Table};
use crate::data::{Column, DataType, find_by_name, fold_case};
use crate::error::{Error, Problems, Result};
use crate::script::WorkerPool;
use crate::transfer::{FieldMapping, Lookup, LookupSide, Mask, ParentLink};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum MappingInput {
    /// An index into the columns of the source table.
    SourceColumn(usize),
    Expression(String),
    /// An index into the destination fields that the parent passes to its children.
    ParentField(usize),
    /// An index into the key that the destination generates.
    GeneratedKey(usize),
}

/// A `FieldMapping`, or one that is implied, with its names resolved.
#[derive(Clone)]
pub(super) struct ResolvedMapping {
    pub input: MappingInput,
    /// Set if the mapping belongs to a gather.
    pub gather_index: Option<usize>,
    /// Selects the look-up's key field and result field.
    pub lookup: Option<Select>,
    pub is_destination_lookup: bool,
    pub link_storage: Option<String>,
    pub insert_only: bool,
    pub conversions: Vec<ResolvedConversion>,
    pub mask: Option<Mask>,
    pub has_declared_type: bool,
    /// Set if a conversion, the mask or the declared type has changed the type of `output`.
    pub input_type: Option<DataType>,
    /// The type of the value, under the name of the destination field.
    pub output: Column,
}

impl ResolvedMapping {
    pub fn new(name: &str, input: MappingInput, input_column: &Column) -> Self {
        Self {
            input,
            gather_index: None,
            lookup: None,
            is_destination_lookup: false,
            link_storage: None,
            insert_only: false,
            conversions: Vec::new(),
            mask: None,
            has_declared_type: false,
            input_type: None,
            output: input_column.with_name(name),
        }
    }

    fn from_expression(name: &str, expression: String) -> Self {
        Self::new(name, MappingInput::Expression(expression), &Column::new(name, DataType::Any))
    }

    /// The destination field.
    pub fn name(&self) -> &String {
        &self.output.name
    }

    /// The index of the source column, if the mapping only copies it.
    pub fn get_copied_index(&self) -> Option<usize> {
        match self.input {
            _ if self.lookup.is_some() || self.link_storage.is_some() || self.has_replacement() => None,
            MappingInput::SourceColumn(index) => Some(index),
            _ => None,
        }
    }
}

/// A resolved entry of `destinationLinks`.
pub(super) struct DestinationLink {
    pub field_name: String,
    /// An index into the destination fields that the parent passes to its children.
    pub parent_field_index: usize,
}

/// Collects the mappings of one destination table.
pub(super) struct MappingResolver<'a> {
    pub source_store: &'a dyn Connector,
    pub lookup_destination: LookupDestination<'a>,
    pub workers: &'a WorkerPool,
    pub source: &'a Source,
    /// None if it has yet to be created.
    pub destination_table: Option<&'a Table>,
    pub mappings: Vec<ResolvedMapping>,
}

impl MappingResolver<'_> {
    pub fn find_mapping(&self, name: &str) -> Option<&ResolvedMapping> {
        self.mappings.iter().find(|mapping| mapping.name() == name)
    }

    /// Returns `name` in the case that the destination table, or else an earlier mapping, has it.
    pub fn resolve_field_name(&self, name: &str) -> Result<String> {
        match self.destination_table {
            Some(table) => Ok(table.get_column(name)?.name.clone()),
            None => {
                let earlier = find_by_name(&self.mappings, name, |mapping| &mapping.output.name)?;
                Ok(earlier.map_or(name, |mapping| mapping.name().as_str()).into())
            }
        }
    }

    /// `parent_fields` are the columns of `parent_table` that the parent passes to its children.
    pub fn add_destination_links(
        &mut self,
        links: &[ParentLink],
        parent_fields: &[Column],
        parent_table: &Table,
        problems: &mut Problems,
    ) -> Result<Vec<DestinationLink>> {
        let mut resolved_links = Vec::new();
        for (index, link) in links.iter().enumerate() {
            let path = format!("destinationLinks[{index}]");
            let field_name = problems.collect_errors(&format!("{path}.field"), self.resolve_field_name(&link.field))?;
            let parent_field_index = parent_table
                .get_column(&link.parent_field)
                .and_then(|column| Column::find_index(parent_fields, &column.name));
            let parent_field_index = problems.collect_errors(&format!("{path}.parentField"), parent_field_index)?;
            if let Some((field_name, parent_field_index)) = field_name.zip(parent_field_index) {
                let input = MappingInput::ParentField(parent_field_index);
                self.mappings.push(ResolvedMapping::new(&field_name, input, &parent_fields[parent_field_index]));
                resolved_links.push(DestinationLink { field_name, parent_field_index });
            }
        }
        Ok(resolved_links)
    }

    /// Adds the entries of the list `list_name`, and returns their destination fields. A field that an earlier list has
    /// mapped keeps that mapping; in a gather it is a problem.
    pub async fn add_mappings(
        &mut self,
        list_name: &str,
        mappings: &[FieldMapping],
        gather_index: Option<usize>,
        problems: &mut Problems,
    ) -> Result<Vec<String>> {
        let repeatable_count = if gather_index.is_some() { 0 } else { self.mappings.len() };
        let mut field_names = Vec::new();
        for (index, mapping) in mappings.iter().enumerate() {
            let path = format!("{list_name}[{index}]");
            let destination_path = format!("{path}.destination");
            let Some(name) =
                problems.collect_errors(&destination_path, self.resolve_field_name(&mapping.destination))?
            else {
                continue;
            };
            match self.mappings.iter().position(|earlier| *earlier.name() == name) {
                Some(earlier_index) if earlier_index < repeatable_count => {
                    if mapping.mask.is_some() && mapping.mask != self.mappings[earlier_index].mask {
                        let message =
                            format!("tableLinks or destinationLinks already fills \"{name}\" without this mask.");
                        problems.add(format!("{path}.mask"), message);
                    }
                }
                Some(_) => problems.add(destination_path, format!("Another mapping already fills \"{name}\".")),
                None => {
                    let resolved = self.resolve_mapping(&name, mapping, gather_index).await;
                    self.mappings.extend(problems.collect_errors(&path, resolved)?);
                }
            }
            field_names.push(name);
        }
        Ok(field_names)
    }

    async fn resolve_mapping(
        &self,
        name: &str,
        mapping: &FieldMapping,
        gather_index: Option<usize>,
    ) -> Result<ResolvedMapping> {
        let mut problems = Problems::default();
        let resolved = match &mapping.expression {
            Some(expression) => problems
                .collect_errors("expression", self.workers.check_expression(expression).await)?
                .map(|()| ResolvedMapping::from_expression(name, expression.clone())),
            None if gather_index.is_some() => {
                return Err(Error::invalid_field(
                    "expression",
                    "A mapping of a gather needs an expression over `rows`.",
                ));
            }
            None => {
                let columns = &self.source.table.columns;
                problems
                    .collect_errors(
                        "source",
                        Column::find_index(columns, mapping.source.as_ref().unwrap_or(&mapping.destination)),
                    )?
                    .map(|index| ResolvedMapping::new(name, MappingInput::SourceColumn(index), &columns[index]))
            }
        };
        let lookup = match &mapping.lookup {
            Some(lookup) => problems.collect_errors("lookup", self.resolve_lookup(lookup).await)?,
            None => None,
        };
        let Some(mut resolved) = resolved.filter(|_| problems.is_empty()) else {
            return Err(Error::InvalidInput(problems));
        };
        if let Some(select) = &lookup {
            resolved.output = Column { nullable: true, ..select.columns[1].with_name(name) };
        }
        if mapping.link_storage.is_some() {
            resolved.output = Column::new(name, DataType::Any);
        }
        resolved.apply_mask_and_type(mapping, &mut problems);
        if !problems.is_empty() {
            return Err(Error::InvalidInput(problems));
        }
        Ok(ResolvedMapping {
            gather_index,
            lookup,
            is_destination_lookup: mapping
                .lookup
                .as_ref()
                .is_some_and(|lookup| lookup.side == Some(LookupSide::Destination)),
            link_storage: mapping.link_storage.clone(),
            insert_only: mapping.on_insert_only.0,
            ..resolved
        })
    }

    async fn resolve_lookup(&self, lookup: &Lookup) -> Result<Select> {
        let mut problems = Problems::default();
        let table = match lookup.side {
            None | Some(LookupSide::Source) => describe_table(self.source_store, &lookup.table).await,
            Some(LookupSide::Destination) => self.lookup_destination.describe_table(&lookup.table).await,
        };
        if let Some(table) = problems.collect_errors("table", table)? {
            let key = problems.collect_errors("keyField", table.get_column(&lookup.key_field).cloned())?;
            let result = problems.collect_errors("resultField", table.get_column(&lookup.result_field).cloned())?;
            if let Some((key, result)) = key.zip(result) {
                let exact_columns = vec![key.name.clone()];
                return Ok(Select { exact_columns, ..Select::new(&table, vec![key, result]) });
            }
        }
        Err(Error::InvalidInput(problems))
    }

    /// Maps the field `name` from the source field of the same name, unless it is mapped. Returns whether it now is.
    pub fn add_same_name_mapping(&mut self, name: &str) -> Result<bool> {
        if self.find_mapping(name).is_none() {
            Column::check_unambiguous(&self.source.table.columns, name)?;
            let columns = self.source.table.columns.iter().enumerate();
            let Some((index, column)) = find_by_name(columns, name, |(_, column)| &column.name)? else {
                return Ok(false);
            };
            self.mappings.push(ResolvedMapping::new(name, MappingInput::SourceColumn(index), column));
        }
        Ok(true)
    }

    /// `allFields`.
    pub fn add_all_fields(&mut self) -> Result<()> {
        let explicit_names: Vec<_> = self.mappings.iter().map(|mapping| fold_case(mapping.name())).collect();
        let columns = &self.destination_table.unwrap_or(&self.source.table).columns;
        for column in columns {
            let is_implied = !explicit_names.contains(&fold_case(&column.name))
                && !self.source.table.is_virtual_column(&column.name);
            if self.destination_table.is_some() || is_implied {
                self.add_same_name_mapping(&column.name)?;
            }
        }
        // In column order, so that a new table looks like its source, and rows pass between equal tables unchanged.
        self.mappings.sort_by_cached_key(|mapping| Column::find_index(columns, mapping.name()).unwrap_or(usize::MAX));
        Ok(())
    }

    /// `allFields` in a scatter, whose source fields are the properties of its items.
    pub fn add_item_properties(&mut self) -> Result<()> {
        let Some(table) = self.destination_table else {
            return Err(Error::invalid_input(
                "A scatter's items have no fixed fields. Create the table, or map each field.",
            ));
        };
        for column in &table.columns {
            if self.find_mapping(&column.name).is_none() {
                let exact_name = serde_json::to_string(&column.name)?;
                // Compared with the result of JavaScript's `toLowerCase`, which does not fold case.
                let lower_name = serde_json::to_string(&column.name.to_lowercase())?;
                let expression = format!(
                    "item?.[Object.keys(item ?? {{}}).filter(key => key.toLowerCase() === {lower_name})\
                     .sort(key => key === {exact_name} ? -1 : 1)[0]]"
                );
                self.mappings.push(ResolvedMapping::from_expression(&column.name, expression));
            }
        }
        Ok(())
    }
}
