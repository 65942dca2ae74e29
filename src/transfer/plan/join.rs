//! The equi-join between the rows of a child and those of its parent.

use std::mem::discriminant;

use crate::connector::{
    CollatedLink, CollatedParent, Reader, Select, TableName, choose_link_collation, get_column_capabilities,
};
use crate::data::{BatchBuilder, Column, DataType, Row};
use crate::error::Result;
use crate::operator::{Spool, collect_into_spool};
use crate::transfer::rows::{Key, ScanStrategy, read_by_keys};

/// Columns, each with its index in a row.
pub type KeyColumns<'a> = Vec<(usize, &'a Column)>;

#[derive(Clone)]
pub struct Join {
    pub child_key: Key,
    pub parent_key: Key,
    /// The columns that `child_key` reads.
    pub child_columns: Vec<Column>,
    /// Selects the columns that `parent_key` reads, if they are all in a source table.
    pub parent_select: Option<Box<Select>>,
}

/// How to find the child rows that match a parent by the source's collation, but not byte for byte.
pub struct InexactMatches {
    /// The child's join columns that are compared by a collation.
    pub field_names: Vec<String>,
    pub parent_table: TableName,
    /// Together they return those rows.
    pub selects: Vec<Select>,
}

impl Join {
    pub fn new(child: KeyColumns<'_>, parent: KeyColumns<'_>) -> Self {
        let child_columns = child.iter().map(|(_, column)| (*column).clone()).collect();
        let (child_key, parent_key) = Key::pair(child, parent);
        Self { child_key, parent_key, child_columns, parent_select: None }
    }

    /// Calls `write_pair` with each row of `select` and each of its `parents`, and returns the rows that it writes.
    /// `parent_key` is `self.parent_key`, adapted to the layout of `parents`.
    pub async fn read_children(
        &self,
        reader: &mut dyn Reader,
        select: &Select,
        parents: &mut Spool,
        parent_key: &Key,
        mut write_pair: impl FnMut(Row<'_>, Row<'_>, &mut BatchBuilder) + Send,
    ) -> Result<Spool> {
        let parents_by_key = parent_key.build_index(parents.stream()?).await?;
        let children = read_by_keys(reader, select, &self.child_columns, parents, parent_key).await?;
        let pairs = parents_by_key.join(children, self.child_key.to_writer(), |child, parents, out| {
            for parent in parents {
                write_pair(child, parent, out);
            }
            Ok(())
        });
        collect_into_spool(pairs).await
    }

    /// Keys are joined by their bytes, while the source may also consider `us` equal to `US`. Returns None if it
    /// cannot: no join column has such a collation, or there are no `parents`.
    pub async fn find_inexact_matches(
        &self,
        reader: &mut dyn Reader,
        child_select: &Select,
        parents: &mut Spool,
        parent_key: &Key,
    ) -> Result<Option<InexactMatches>> {
        let Some(parent_select) = self.parent_select.as_deref().filter(|_| !parents.is_empty()) else {
            return Ok(None);
        };
        let parent_table = &parent_select.table;
        // A query has no catalog entry that would name its collations.
        if parent_table.query.is_some() || child_select.table.query.is_some() {
            return Ok(None);
        }
        let mut links = Vec::new();
        let mut field_names = Vec::new();
        for (child, parent) in self.child_columns.iter().zip(&parent_select.columns) {
            if !is_comparable(child, parent) {
                return Ok(None);
            }
            let mut link = CollatedLink {
                child: child.clone(),
                parent: parent.clone(),
                child_collation: None,
                parent_collation: None,
            };
            if can_have_collation(child) && can_have_collation(parent) {
                link.parent_collation = reader.read_collation(&parent_table.name, parent).await?;
            }
            if link.parent_collation.is_some() {
                link.child_collation = reader.read_collation(&child_select.table.name, child).await?;
            }
            if choose_link_collation(&link).is_some() {
                field_names.push(child.name.clone());
            }
            links.push(link);
        }
        if field_names.is_empty() {
            return Ok(None);
        }

        let is_joined = |name: &String| links.iter().any(|link| link.parent.name == *name);
        let is_indexed = !parent_table.primary_key.is_empty() && parent_table.primary_key.iter().all(is_joined);
        let parent_scan =
            ScanStrategy::for_keys(reader, parent_select, &parent_select.columns, parents, parent_key).await?;
        let mut selects = Vec::new();
        for key_condition in parent_scan.into_conditions() {
            let conditions = parent_select.conditions.iter().cloned().chain(key_condition).collect();
            let parent =
                CollatedParent { table: parent_table.name.clone(), conditions, links: links.clone(), is_indexed };
            selects.push(Select { inexact_parent: Some(Box::new(parent)), ..child_select.clone() });
        }
        Ok(Some(InexactMatches { field_names, parent_table: parent_table.name.clone(), selects }))
    }
}

fn can_have_collation(column: &Column) -> bool {
    matches!(column.data_type, DataType::Text { .. } | DataType::Any)
}

/// Whether the store has an equality operator for the two columns.
fn is_comparable(child: &Column, parent: &Column) -> bool {
    get_column_capabilities(child).compares_unrelated_types
        || discriminant(&child.data_type) == discriminant(&parent.data_type)
        || (child.data_type.is_numeric() && parent.data_type.is_numeric())
}
