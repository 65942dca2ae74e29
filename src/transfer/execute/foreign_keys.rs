//! Follows the destination's foreign keys between the tables of a tree, for the write and delete stages.

use super::context::TableContext;
use super::layout::{RowError, UpdateRow};
use super::outcomes::RejectedRows;
use super::report::RowChangeKind;
use super::retry::{DanglingValues, hash_key};
use crate::connector::{ForeignKey, Reader, Select};
use crate::data::{BatchStream, Column, Row};
use crate::error::{Error, Result};
use crate::operator::Spool;
use crate::transfer::plan::PlanNode;
use crate::transfer::rows::{Key, filter_rows, index_keys, partition_by_match, read_by_keys};

/// A foreign key of a table in the tree.
pub struct TreeReference<'a> {
    /// The node whose table declares the key.
    pub referencing: TableContext<'a>,
    pub foreign_key: ForeignKey,
}

/// Lists the foreign keys by which tables of the tree refer to `table`.
pub async fn list_tree_references<'a>(
    table: TableContext<'a>,
    destination: &mut dyn Reader,
) -> Result<Vec<TreeReference<'a>>> {
    let mut references = Vec::new();
    if table.plan().selects_tables() {
        // The plan has the foreign keys of all tables, which saves a query for each.
        for node in &table.plan().roots {
            for foreign_key in &node.destination_foreign_keys {
                if foreign_key.referenced_table == table.node.destination_table.name {
                    references.push(TreeReference {
                        referencing: TableContext { node, ..table },
                        foreign_key: foreign_key.clone(),
                    });
                }
            }
        }
        return Ok(references);
    }
    for node in table.plan().list_nodes() {
        let referencing = TableContext { node, ..table };
        let constraints = referencing.get_constraints(destination).await?;
        for foreign_key in &constraints.foreign_keys {
            if foreign_key.referenced_table == table.node.destination_table.name {
                references.push(TreeReference { referencing, foreign_key: foreign_key.clone() });
            }
        }
    }
    Ok(references)
}

/// Which rows of the referencing table count.
#[derive(Clone, Copy, PartialEq)]
pub enum ReferencingRows {
    All,
    /// The rows within the referencing transfer's `destinationFilters`, except for the partitioned rows themselves.
    OthersInScope,
}

impl TreeReference<'_> {
    /// Whether the referencing table precedes `table` in the plan, so that it is written earlier and deleted from later.
    pub fn is_declared_before(&self, table: TableContext<'_>) -> bool {
        if table.plan().selects_tables() {
            return self.referencing.node.transfer_index < table.node.transfer_index;
        }
        let nodes = table.plan().list_nodes();
        let mut earlier_nodes = nodes.iter().take_while(|node| node.transfer_index != table.node.transfer_index);
        earlier_nodes.any(|node| node.transfer_index == self.referencing.node.transfer_index)
    }

    /// Whether the referencing transfer writes a column of the foreign key.
    pub fn has_mapped_column(&self) -> bool {
        self.referencing.node.mapping.fields.iter().any(|field| self.foreign_key.columns.contains(&field.column.name))
    }

    /// Returns the error that repeats an incremental run as a full compare, because of the foreign key's `action`.
    pub fn request_full_compare(&self, action: &str) -> Error {
        let ForeignKey { name, table, .. } = &self.foreign_key;
        self.referencing.attempt.retry.request_full_compare(format!(
            "the {action} action of the foreign key \"{name}\" reaches rows of \"{table}\" that may not have changed in the source"
        ))
    }

    /// Splits the destination `rows` of `node` into those that are referenced through the foreign key, and the others.
    /// Returns None if `rows` lack a referenced column.
    pub async fn partition_referenced(
        &self,
        destination: &mut dyn Reader,
        node: &PlanNode,
        rows: &mut Spool,
        counted_rows: ReferencingRows,
    ) -> Result<Option<(Spool, Spool)>> {
        let foreign_key = &self.foreign_key;
        let Some(referenced_columns) = find_columns(node, &foreign_key.referenced_columns) else { return Ok(None) };
        let table = &self.referencing.node.destination_table;
        let columns =
            foreign_key.columns.iter().map(|name| table.get_column(name).cloned()).collect::<Result<Vec<_>>>()?;

        // To recognize `rows` among the referencing rows, those are read as destination rows, followed by `columns`.
        let excludes_rows = counted_rows == ReferencingRows::OthersInScope && foreign_key.is_self_reference();
        let leading_columns = if excludes_rows { &node.destination_columns[..] } else { &[] };
        let mut select = Select::new(table, [leading_columns, &columns].concat());
        if counted_rows == ReferencingRows::OthersInScope {
            select = select.filter(self.referencing.node.destination_filters.clone());
        }
        let (referencing_key, referenced_key) =
            Key::pair((leading_columns.len()..).zip(&columns).collect(), referenced_columns);
        let mut referencing_rows = read_by_keys(destination, &select, &columns, rows, &referenced_key).await?;
        if excludes_rows {
            let key = &node.mapping.key;
            referencing_rows = index_keys(rows, key.to_writer())?.anti_join(referencing_rows, key.to_writer());
        }
        let index = referencing_key.build_index(referencing_rows).await?;
        partition_by_match(rows, referenced_key.to_writer(), index, |_, mut matches| matches.next().is_some())
            .await
            .map(Some)
    }
}

/// Returns the columns `names` with their indices in `PlanNode::destination_columns`, if all of them are there.
pub fn find_columns<'a>(node: &'a PlanNode, names: &[String]) -> Option<Vec<(usize, &'a Column)>> {
    let find_column =
        |name: &String| node.destination_columns.iter().enumerate().find(|(_, column)| column.name == *name);
    names.iter().map(find_column).collect()
}

/// As `find_columns`, if a field maps each of them.
pub fn find_mapped_columns<'a>(node: &'a PlanNode, names: &[String]) -> Option<Vec<(usize, &'a Column)>> {
    find_columns(node, names).filter(|columns| columns.iter().all(|(index, _)| *index < node.mapping.fields.len()))
}

/// Rejects the writes that broke a deferred foreign key in an earlier transaction of the run: those that add a
/// dangling value, or remove the row that such a value needs. Streams the other `rows`.
pub fn reject_dangling_writes<'a>(
    table: TableContext<'a>,
    kind: RowChangeKind,
    rows: BatchStream<'a>,
    rejected_rows: &'a mut RejectedRows,
) -> BatchStream<'a> {
    let checks = list_dangling_checks(table, kind);
    if checks.is_empty() {
        return rows;
    }
    filter_rows(rows, move |row| {
        let Some(check) = checks.iter().find(|check| check.is_violated_by(kind, row)) else { return Ok(true) };
        let name = &check.values.foreign_key.name;
        let error = RowError::new(format!("The row breaks a foreign key (deferred constraint \"{name}\")."));
        rejected_rows.reject_write(table, kind, row, error).map(|()| false)
    })
}

/// One side of a foreign key with dangling values.
struct DanglingCheck<'a> {
    values: &'a DanglingValues,
    key: Key,
    is_referencing_side: bool,
}

fn list_dangling_checks(table: TableContext<'_>, kind: RowChangeKind) -> Vec<DanglingCheck<'_>> {
    let node = table.node;
    let mut checks = Vec::new();
    for values in table.attempt.retry.dangling_values() {
        let foreign_key = &values.foreign_key;
        for is_referencing_side in [true, false] {
            let (table_name, names, harmless_kind) = if is_referencing_side {
                (&foreign_key.table, &foreign_key.columns, RowChangeKind::Delete)
            } else {
                (&foreign_key.referenced_table, &foreign_key.referenced_columns, RowChangeKind::Insert)
            };
            if *table_name != node.destination_table.name || kind == harmless_kind {
                continue;
            }
            let columns = if kind == RowChangeKind::Delete {
                find_columns(node, names)
            } else {
                find_mapped_columns(node, names)
            };
            if let Some(columns) = columns {
                checks.push(DanglingCheck { values, key: Key::by_value(columns), is_referencing_side });
            }
        }
    }
    checks
}

impl DanglingCheck<'_> {
    fn is_violated_by(&self, kind: RowChangeKind, row: Row<'_>) -> bool {
        let hash = hash_key(&self.key, row);
        if kind != RowChangeKind::Update {
            return self.values.hashes.contains(&hash);
        }
        let old_hash = hash_key(&self.key, UpdateRow::new(row).old_row());
        hash != old_hash && self.values.hashes.contains(if self.is_referencing_side { &hash } else { &old_hash })
    }
}
