//! How the new rows of a table depend on each other: by a foreign key to the same table, or by a self link.

use crate::checkpoint::links::{self, Link};
use crate::connector::Constraints;
use crate::data::{BatchBuilder, Cell, DataType, Row};
use crate::error::{Error, Result};
use crate::operator::{HashJoinBuilder, Spool, collect_into_spool};
use crate::transfer::execute::foreign_keys::find_mapped_columns;
use crate::transfer::execute::join::list_self_link_indices;
use crate::transfer::execute::layout::{MappedRow, RowError, Sentinel};
use crate::transfer::execute::link_storages::get_linked_value;
use crate::transfer::execute::write::log::WriteLog;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{Key, append_rows, copy_rows, for_each_row, get_cell, index_keys, partition_by_match};

enum Reference {
    ForeignKey { referencing_key: Key, referenced_key: Key },
    SelfLink { field_index: usize },
}

impl Reference {
    /// Appends the value by which other rows refer to `row`.
    fn write_referenced_value(&self, node: &PlanNode, row: Row<'_>, out: &mut Vec<u8>) {
        match self {
            Self::ForeignKey { referenced_key, .. } => referenced_key.write(row, out),
            Self::SelfLink { .. } => {
                if let Some(source_key) = MappedRow::new(row, &node.mapping).metadata().link_source_key {
                    links::write_key(source_key, out);
                }
            }
        }
    }

    /// Appends the value by which `row` refers to another.
    fn write_referencing_value(&self, row: Row<'_>, out: &mut Vec<u8>) {
        match self {
            Self::ForeignKey { referencing_key, .. } => referencing_key.write(row, out),
            Self::SelfLink { field_index } => {
                out.extend_from_slice(Sentinel::get_unresolved_link(get_cell(row, *field_index)).unwrap_or_default());
            }
        }
    }

    /// Every database accepts a row whose foreign key refers to that row, but a generated key is not known in time.
    fn needs_earlier_insert(&self, row: Row<'_>) -> bool {
        match self {
            Self::ForeignKey { referencing_key, referenced_key } => {
                referencing_key.is_non_null_and_valid(row)
                    && referencing_key.encode(row, &mut Vec::new()) != referenced_key.encode(row, &mut Vec::new())
            }
            Self::SelfLink { field_index } => Sentinel::get_unresolved_link(get_cell(row, *field_index)).is_some(),
        }
    }
}

pub struct SelfReferences<'a> {
    node: &'a PlanNode,
    references: Vec<Reference>,
    link_indices: Vec<usize>,
    /// Rows of `Link`, for the keys that this run has found or generated so far.
    new_links: Spool,
}

impl<'a> SelfReferences<'a> {
    pub fn new(node: &'a PlanNode, constraints: &Constraints) -> Self {
        let link_indices = list_self_link_indices(node);
        let mut references: Vec<_> =
            link_indices.iter().map(|&field_index| Reference::SelfLink { field_index }).collect();
        for foreign_key in &constraints.foreign_keys {
            if foreign_key.is_self_reference()
                && let Some(referencing) = find_mapped_columns(node, &foreign_key.columns)
                && let Some(referenced) = find_mapped_columns(node, &foreign_key.referenced_columns)
            {
                let (referencing_key, referenced_key) = Key::pair(referencing, referenced);
                references.push(Reference::ForeignKey { referencing_key, referenced_key });
            }
        }
        Self { node, references, link_indices, new_links: Spool::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.references.is_empty()
    }

    pub fn has_links(&self) -> bool {
        !self.link_indices.is_empty()
    }

    /// Returns the fields to leave null so that a row refers to no other, or None if that is impossible or unnecessary.
    pub fn list_nullable_indices(&self) -> Option<Vec<usize>> {
        let is_nullable = |index: &usize| {
            let field = &self.node.mapping.fields[*index];
            // An absent value stands for the column's default, which a later update could not set.
            field.column.nullable && !field.is_key && !(field.column.has_default && field.may_be_absent)
        };
        let mut indices = Vec::new();
        for reference in &self.references {
            indices.push(match reference {
                Reference::SelfLink { field_index } => Some(*field_index).filter(is_nullable)?,
                Reference::ForeignKey { referencing_key, referenced_key } => {
                    let is_referenced = |index: &usize| referenced_key.indices().any(|other| other == *index);
                    referencing_key.indices().find(|index| is_nullable(index) && !is_referenced(index))?
                }
            });
        }
        indices.sort_unstable();
        indices.dedup();
        (!indices.is_empty() && !self.node.mapping.key.is_empty()).then_some(indices)
    }

    /// Splits `rows` into those that refer to none of `rows`, and the others.
    pub async fn partition_independent(&self, mut rows: Spool) -> Result<(Spool, Spool)> {
        let mut independent_rows = copy_rows(&mut rows)?;
        let mut dependent_rows = Spool::default();
        for reference in &self.references {
            let index = index_keys(&mut rows, |row, out| reference.write_referenced_value(self.node, row, out))?;
            let (mut dependent, independent) = partition_by_match(
                &mut independent_rows,
                |row, out| reference.write_referencing_value(row, out),
                index,
                |row, mut matches| matches.next().is_some() && reference.needs_earlier_insert(row),
            )
            .await?;
            append_rows(&mut dependent_rows, &mut dependent)?;
            independent_rows = independent;
        }
        Ok((independent_rows, dependent_rows))
    }

    /// Adds the links of the rows that are already synced, and the keys of `updates`, which `tableLinks` may have
    /// found without a link.
    pub fn add_known_keys(&mut self, link_changes: &mut Spool, updates: &mut Spool) -> Result<()> {
        if !self.has_links() {
            return Ok(());
        }
        for_each_row(link_changes, |row| match Link::from_row(row).destination {
            Some(_) => self.new_links.push_row(row),
            None => Ok(()),
        })?;
        let key_index = self.get_key_index()?;
        for_each_row(updates, |row| self.add_link(row, get_cell(row, key_index)))
    }

    pub fn add_generated_keys(&mut self, inserts: &mut WriteLog) -> Result<()> {
        if !self.has_links() {
            return Ok(());
        }
        let key_index = self.get_key_index()?;
        let returned_index = self.node.returned_indices.iter().position(|index| *index == key_index);
        // A dry run generates no keys.
        let pending_key = Sentinel::from_pending_key(&[]);
        inserts.for_each_written(|row, returned_row| match returned_row.zip(returned_index) {
            Some((returned_row, index)) => self.add_link(row, get_cell(returned_row, index)),
            None => self.add_link(row, pending_key.as_cell()),
        })
    }

    /// A table with self links has a key of one field.
    fn get_key_index(&self) -> Result<usize> {
        self.node.mapping.key.indices().next().ok_or_else(|| Error::internal("a linked row has no key"))
    }

    fn add_link(&mut self, mapped_row: Row<'_>, key_cell: Cell<'_>) -> Result<()> {
        let metadata = MappedRow::new(mapped_row, &self.node.mapping).metadata();
        let source = metadata.link_source_key.ok_or_else(|| Error::internal("a linked row has no source key"))?;
        let key_type = self.node.destination_columns[self.get_key_index()?].data_type;
        let mut key = BatchBuilder::default();
        key.push_value(&key_cell.decode(key_type), DataType::Any);
        self.new_links
            .push_row(Link { source, destination: Some(key.end_row()) }.write_row(&mut BatchBuilder::default()))
    }

    /// Returns `rows` with destination keys in place of unresolved links. A row that still lacks one fails in `log`.
    pub async fn resolve_links(&mut self, mut rows: Spool, log: &mut WriteLog) -> Result<Spool> {
        let node = self.node;
        for &field_index in &self.link_indices {
            if rows.is_empty() {
                break;
            }
            let write_source_key = |row: Row<'_>, out: &mut Vec<u8>| links::write_key(Link::from_row(row).source, out);
            let index = HashJoinBuilder::from_stream(self.new_links.stream()?, write_source_key).await?;
            let write_link = move |row: Row<'_>, out: &mut Vec<u8>| {
                Reference::SelfLink { field_index }.write_referencing_value(row, out);
            };
            let resolved = index.join(rows.stream()?, write_link, |row, matches, out| {
                match write_resolved_row(node, row, field_index, matches.last(), out) {
                    Ok(()) => Ok(()),
                    Err(error) => log.add_failed(row, &error),
                }
            });
            rows = collect_into_spool(resolved).await?;
        }
        Ok(rows)
    }
}

/// Writes `row` to `out`, with the destination key of `link` in place of an unresolved link at `field_index`.
fn write_resolved_row(
    node: &PlanNode,
    row: Row<'_>,
    field_index: usize,
    link: Option<Row<'_>>,
    out: &mut BatchBuilder,
) -> Result<(), RowError> {
    if Sentinel::get_unresolved_link(get_cell(row, field_index)).is_none() {
        out.push_row(row);
        return Ok(());
    }
    let field = &node.mapping.fields[field_index];
    let key = get_linked_value(link, node.transfer.get_link_storage(), &field.column.name)?;
    for (index, cell) in row.cells().enumerate() {
        if index != field_index {
            out.push_cell(cell);
        } else if Sentinel::is_pending(key) {
            out.push_cell(key);
        } else if let Err(error) = field.converter.convert_into(key, out) {
            out.discard_row();
            return Err(RowError::new(error.format_for_field(&field.column.name)));
        }
    }
    out.end_row();
    Ok(())
}
