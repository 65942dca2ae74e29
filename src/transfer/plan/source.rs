//! The source side of a transfer: its table, its filters, its join to its parent, and its action table.

use super::IncrementalSource;
use super::exclusions::remove_excluded_fields;
use super::join::{Join, KeyColumns};
use crate::checkpoint::Cursor;
use crate::connector::{Connector, ParentKeys, Select, Table, TableName};
use crate::data::{Column, Condition, DataType, Filter};
use crate::error::{Error, Problems, Result};
use crate::transfer::{ActionTable, Definition, FieldMapping, ParentLink};

/// The two columns that a scatter appends to its parent's row.
pub(super) const ITEM_COLUMN: &str = "item";
pub(super) const INDEX_COLUMN: &str = "index";

#[derive(Clone)]
pub(super) struct Source {
    /// Without the fields of `excludeFields`.
    pub table: Table,
    /// With those fields, if there are any.
    full_table: Option<Box<Table>>,
    pub conditions: Vec<Condition>,
    /// The resolved `sourceLinks`.
    pub links: Vec<SourceLink>,
    /// False if a row can be read twice, because it joins two parents or is in two files.
    pub rows_are_distinct: bool,
    /// Of a scatter: the source whose rows it expands.
    scattered_source: Option<Box<Source>>,
}

/// A column of the child's table that equals one of the parent's.
#[derive(Clone, Copy)]
pub(super) struct SourceLink {
    pub child_index: usize,
    pub parent_index: usize,
}

/// Fails if the table does not exist.
pub async fn describe_table(store: &dyn Connector, name: &str) -> Result<Table> {
    store.describe_table(name).await?.ok_or_else(|| Error::not_found("table", name))
}

/// Describes the `sourceQuery` or the `sourceTable` of `definition`. None if it has neither.
pub async fn describe_source(store: &dyn Connector, definition: &Definition) -> Result<Option<Table>> {
    match (&definition.source_query, &definition.source_table) {
        (Some(query), _) => store.describe_query("sourceQuery", query).await.map(Some),
        (None, Some(name)) => describe_table(store, name).await.map(Some),
        (None, None) => Ok(None),
    }
}

impl Source {
    /// A filter may refer to an excluded field, since the store evaluates it.
    pub fn new(stored_table: Table, definition: &Definition, problems: &mut Problems) -> Result<Self> {
        let conditions = Filter::bind_to_columns(&definition.source_filters, &stored_table.columns);
        let conditions = problems.collect_errors("sourceFilters", conditions)?.unwrap_or_default();
        let (table, full_table) = if definition.exclude_fields.is_empty() {
            (stored_table, None)
        } else {
            (remove_excluded_fields(&stored_table, definition, problems)?, Some(Box::new(stored_table)))
        };
        let rows_are_distinct = !table.has_several_files();
        Ok(Self { table, full_table, conditions, links: Vec::new(), rows_are_distinct, scattered_source: None })
    }

    /// The table as the store describes it. A reader compares that description with the table.
    fn get_stored_table(&self) -> &Table {
        self.full_table.as_deref().unwrap_or(&self.table)
    }

    /// The source of a scatter below this one. Its rows are this source's row, then the item and its index.
    pub fn build_scatter_source(&self) -> Self {
        // The item and the index of an enclosing scatter get other names.
        let rename = |name: &String| match name.as_str() {
            ITEM_COLUMN | INDEX_COLUMN => format!("{name}{}", self.table.columns.len()),
            _ => name.clone(),
        };
        let mut columns: Vec<_> =
            self.table.columns.iter().map(|column| column.with_name(rename(&column.name))).collect();
        columns.push(Column::new(ITEM_COLUMN, DataType::Any));
        columns.push(Column { nullable: false, ..Column::new(INDEX_COLUMN, DataType::Int64) });
        let mut primary_key: Vec<_> = self.table.primary_key.iter().map(rename).collect();
        if !primary_key.is_empty() {
            primary_key.push(INDEX_COLUMN.into());
        }
        Self {
            table: Table::new(TableName::unqualified(&self.table.name.name), columns, primary_key),
            full_table: None,
            conditions: Vec::new(),
            links: Vec::new(),
            rows_are_distinct: self.rows_are_distinct,
            scattered_source: Some(Box::new(self.clone())),
        }
    }

    /// Describes the table `name` as that of a child of this source, with the given `sourceLinks`.
    pub async fn describe_child(&self, store: &dyn Connector, name: &str, links: &[ParentLink]) -> Result<Table> {
        let find_parent_index = |link: &ParentLink| Column::find_index(&self.table.columns, &link.parent_field).ok();
        let parent_indices: Option<Vec<_>> = links.iter().map(find_parent_index).collect();
        let select = parent_indices.and_then(|indices| self.build_stored_select(&indices));
        let child_fields: Vec<_> = links.iter().map(|link| link.field.clone()).collect();
        let parent = select.as_ref().map(|select| ParentKeys { select, child_fields: &child_fields });
        store.describe_child_table(name, parent).await?.ok_or_else(|| Error::not_found("table", name))
    }

    /// Call it after `resolve_links`, if the source has a parent.
    pub fn validate_path_fields(&self, problems: &mut Problems) {
        for field in &self.table.path_fields {
            if self.links.iter().all(|link| self.table.columns[link.child_index].name != *field) {
                let message = format!(
                    "The path of the table \"{}\" has {{{field}}}, so only a child transfer can read it, with an entry \
                     for the field \"{field}\" in sourceLinks.",
                    self.table.name
                );
                problems.add("sourceLinks", message);
            }
        }
    }

    /// Sets `links` and `rows_are_distinct`.
    pub fn resolve_links(&mut self, links: &[ParentLink], parent: &Source, problems: &mut Problems) -> Result<()> {
        for (index, link) in links.iter().enumerate() {
            let child_index = Column::find_index(&self.table.columns, &link.field);
            let child_index = problems.collect_errors(&format!("sourceLinks[{index}].field"), child_index)?;
            let parent_index = Column::find_index(&parent.table.columns, &link.parent_field);
            let parent_index = problems.collect_errors(&format!("sourceLinks[{index}].parentField"), parent_index)?;
            if let Some((child_index, parent_index)) = child_index.zip(parent_index) {
                self.links.push(SourceLink { child_index, parent_index });
            }
        }
        let parent_key = parent.list_key_indices();
        self.rows_are_distinct &= parent.rows_are_distinct
            && !parent_key.is_empty()
            && parent_key.iter().all(|index| self.links.iter().any(|link| link.parent_index == *index));
        Ok(())
    }

    /// The join by `links`, for child rows that have the columns of `select`.
    pub fn build_parent_join(&self, select: &Select, parent: &Source) -> Result<Join> {
        let mut child_columns = KeyColumns::new();
        let mut parent_columns = KeyColumns::new();
        for link in &self.links {
            let column = &self.table.columns[link.child_index];
            child_columns.push((Column::find_index(&select.columns, &column.name)?, column));
            parent_columns.push((link.parent_index, &parent.table.columns[link.parent_index]));
        }
        let parent_indices: Vec<_> = self.links.iter().map(|link| link.parent_index).collect();
        let parent_select = parent.build_stored_select(&parent_indices).map(Box::new);
        Ok(Join { parent_select, ..Join::new(child_columns, parent_columns) })
    }

    pub fn list_key_indices(&self) -> Vec<usize> {
        self.table.primary_key.iter().filter_map(|name| Column::find_index(&self.table.columns, name).ok()).collect()
    }

    pub fn list_all_indices(&self) -> Vec<usize> {
        (0..self.table.columns.len()).collect()
    }

    /// The sort key of a gather: the source fields of its `tableLinks`, then the primary key.
    pub fn resolve_sort_indices(&self, table_links: &[FieldMapping], problems: &mut Problems) -> Result<Vec<usize>> {
        let mut sort_indices = Vec::new();
        for (index, link) in table_links.iter().enumerate() {
            let found = Column::find_index(&self.table.columns, link.source.as_ref().unwrap_or(&link.destination));
            sort_indices.extend(problems.collect_errors(&format!("tableLinks[{index}].source"), found)?);
        }
        sort_indices.extend(self.list_key_indices());
        Ok(sort_indices)
    }

    /// Selects the columns at `indices`, then the line number of a file.
    pub fn build_select(&self, indices: &[usize]) -> Select {
        let columns =
            indices.iter().map(|index| self.table.columns[*index].clone()).chain(self.table.line_column.clone());
        Select::new(self.get_stored_table(), columns.collect()).filter(self.conditions.clone())
    }

    /// Selects the columns at `indices` from the store's table. None if one of them is a scatter's item or index.
    fn build_stored_select(&self, indices: &[usize]) -> Option<Select> {
        if let Some(source) = &self.scattered_source {
            return source.build_stored_select(indices);
        }
        let columns = indices.iter().map(|index| self.table.columns.get(*index).cloned()).collect::<Option<_>>()?;
        Some(Select::new(self.get_stored_table(), columns).filter(self.conditions.clone()))
    }
}

/// `source_key` are the source columns by which the log identifies a row.
pub(super) async fn resolve_action_table(
    store: &dyn Connector,
    action_table: &ActionTable,
    source_key: Vec<Column>,
) -> Result<IncrementalSource> {
    let mut problems = Problems::default();
    let Some(table) = problems.collect_errors("table", describe_table(store, &action_table.table).await)? else {
        return Err(Error::InvalidInput(problems));
    };
    if source_key.is_empty() {
        problems.add(
            "table",
            "The source has no key by which the log could list rows. Give it a primary key, or set tableLinks.",
        );
    }
    let mut columns = Vec::new();
    for key_column in &source_key {
        columns.extend(problems.collect_errors("table", table.get_column(&key_column.name).cloned())?);
    }
    columns.extend(problems.collect_errors("counterField", Cursor::find_column(&table, &action_table.counter_field))?);
    columns.extend(problems.collect_errors("actionField", table.get_column(&action_table.action_field).cloned())?);
    problems.into_result()?;
    Ok(IncrementalSource::ActionTable { select: Box::new(Select::new(&table, columns)), source_key })
}
