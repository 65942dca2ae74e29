//! Chooses the key by which a source row is matched to a destination row.

use super::fields::{MappingInput, MappingResolver, ResolvedMapping};
use super::source::INDEX_COLUMN;
use crate::connector::Table;
use crate::data::{Column, DataType, is_same_name};
use crate::error::{Error, Result};

/// The parts of a definition that determine its key.
pub(super) struct KeySettings<'a> {
    /// The destination fields of `tableLinks`.
    pub table_link_fields: &'a [String],
    /// The destination fields of `destinationLinks`.
    pub parent_link_fields: &'a [String],
    pub is_scatter: bool,
}

pub(super) fn contains_primary_key(table: &Table, key: &[String]) -> bool {
    !table.primary_key.is_empty() && table.primary_key.iter().all(|name| key.contains(name))
}

impl MappingResolver<'_> {
    /// Returns the fields of the key, which may be none, and adds the mappings that they lack.
    pub fn choose_key(&mut self, settings: &KeySettings<'_>) -> Result<Vec<String>> {
        if !settings.table_link_fields.is_empty() {
            return Ok(self.get_explicit_key(settings));
        }
        let original_mappings = self.mappings.clone();
        if let Some(key) = self.map_destination_key(settings)? {
            return Ok(key);
        }
        self.mappings = original_mappings.clone();
        let key = if settings.is_scatter { self.find_scatter_key(settings) } else { self.map_source_key(settings) };
        if key.is_none() {
            self.mappings = original_mappings;
        }
        Ok(key.unwrap_or_default())
    }

    /// A child's `tableLinks` that are not a primary key, such as a line number, are unique only within their parent.
    /// The key then starts with the fields of `destinationLinks`.
    pub fn get_explicit_key(&self, settings: &KeySettings<'_>) -> Vec<String> {
        let fields = settings.table_link_fields;
        if self.destination_table.is_some_and(|table| contains_primary_key(table, fields))
            || self.copies_source_key(fields)
        {
            return fields.to_vec();
        }
        settings.parent_link_fields.iter().filter(|name| !fields.contains(name)).chain(fields).cloned().collect()
    }

    fn copies_source_key(&self, fields: &[String]) -> bool {
        let copied_indices: Vec<_> =
            fields.iter().filter_map(|name| self.find_mapping(name)?.get_copied_index()).collect();
        let source_key = self.source.list_key_indices();
        !source_key.is_empty() && source_key.iter().all(|index| copied_indices.contains(index))
    }

    /// The destination's primary key, if all its fields can be mapped.
    fn map_destination_key(&mut self, settings: &KeySettings<'_>) -> Result<Option<Vec<String>>> {
        let Some(table) = self.destination_table.filter(|table| !table.primary_key.is_empty()) else { return Ok(None) };
        for column in table.get_key_columns()? {
            // The other source fields of a scatter are its parent's, and so are equal for all items.
            let may_add = !settings.is_scatter || is_same_name(&column.name, INDEX_COLUMN);
            let is_mapped =
                self.find_mapping(&column.name).is_some() || (may_add && self.add_same_name_mapping(&column.name)?);
            if column.computed || !is_mapped {
                return Ok(None);
            }
        }
        Ok(Some(table.primary_key.clone()))
    }

    /// The fields of `destinationLinks`, and the field that is mapped from the item's index.
    fn find_scatter_key(&self, settings: &KeySettings<'_>) -> Option<Vec<String>> {
        let index_column = self.source.table.columns.len() - 1;
        let index_mapping = self.mappings.iter().find(|mapping| match &mapping.input {
            MappingInput::SourceColumn(index) => *index == index_column,
            MappingInput::Expression(expression) => expression.contains(INDEX_COLUMN),
            _ => false,
        })?;
        let parent_fields = settings.parent_link_fields;
        (!parent_fields.is_empty()).then(|| parent_fields.iter().chain([index_mapping.name()]).cloned().collect())
    }

    /// The destination fields that correspond to the source's primary key, if the destination has them all.
    fn map_source_key(&mut self, settings: &KeySettings<'_>) -> Option<Vec<String>> {
        let source = self.source;
        let mut key = Vec::new();
        for (key_index, column_index) in source.list_key_indices().into_iter().enumerate() {
            let column = &source.table.columns[column_index];
            let input = MappingInput::SourceColumn(column_index);
            let copying = self.mappings.iter().find(|mapping| mapping.get_copied_index() == Some(column_index));
            let translating = self
                .mappings
                .iter()
                .find(|mapping| mapping.input == input && (mapping.link_storage.is_some() || mapping.mask.is_some()));
            let is_parent_link = source.links.iter().any(|link| link.child_index == column_index);
            if let Some(mapping) = copying.or(translating) {
                key.push(mapping.name().clone());
            } else if is_parent_link && !settings.parent_link_fields.is_empty() {
                for name in settings.parent_link_fields {
                    if !key.contains(name) {
                        key.push(name.clone());
                    }
                }
            } else {
                let name = self.resolve_field_name(&column.name).ok()?;
                if self.find_mapping(&name).is_none() {
                    self.mappings
                        .insert(key_index.min(self.mappings.len()), ResolvedMapping::new(&name, input, column));
                }
                key.push(name);
            }
        }
        (!key.iter().any(|name| self.is_computed_field(name))).then_some(key)
    }

    pub fn is_computed_field(&self, name: &str) -> bool {
        self.destination_table.is_some_and(|table| table.get_column(name).is_ok_and(|column| column.computed))
    }

    /// Lets the destination generate its primary key, in place of any mapping to it, and returns the key's fields.
    /// `explicit_fields` are the fields that the definition maps by name.
    pub fn map_generated_key(&mut self, explicit_fields: &[String], is_scatter: bool) -> Result<Vec<String>> {
        let key_columns = match self.destination_table {
            Some(table) => table.get_key_columns()?,
            None => {
                let name = match &self.source.table.primary_key[..] {
                    [name] if !is_scatter && !explicit_fields.contains(name) => name.clone(),
                    _ => self.find_unused_id_name(),
                };
                vec![Column { nullable: false, has_default: true, ..Column::new(name, DataType::Int64) }]
            }
        };
        if key_columns.is_empty() || !key_columns.iter().all(|column| column.has_default || column.computed) {
            return Err(Error::invalid_input(
                "The destination table needs a primary key that it generates itself, such as an identity column.",
            ));
        }
        self.mappings.retain(|mapping| key_columns.iter().all(|column| column.name != *mapping.name()));
        for (index, column) in key_columns.iter().enumerate() {
            self.mappings.insert(index, ResolvedMapping::new(&column.name, MappingInput::GeneratedKey(index), column));
        }
        Ok(key_columns.into_iter().map(|column| column.name).collect())
    }

    fn find_unused_id_name(&self) -> String {
        let mut name = String::from("id");
        while self.mappings.iter().any(|mapping| is_same_name(mapping.name(), &name)) {
            name.push('_');
        }
        name
    }
}
