//! The source tables of a tree, and the rows in them that belong to some root rows.
//!
//! Every row in this module ends in an extra cell: the encoded primary key of its root row, or *root key*.

use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_128;

use crate::connector::{Reader, Select};
use crate::data::{BatchBuilder, BatchStream, Cell, Column, Condition, Row};
use crate::error::Result;
use crate::operator::{HashJoinBuilder, Spool, collect_into_spool};
use crate::transfer::Transfer;
use crate::transfer::plan::{Join, Origin, Plan, PlanNode};
use crate::transfer::rows::{Key, get_bytes, get_last_cell, index_keys, read_by_keys, write_row, write_scratch_row};

/// The table of a root, a sub-transfer or a gather.
pub(super) struct SourceTable<'a> {
    pub select: &'a Select,
    pub has_move: bool,
    /// The index of its parent in `SourceTree::tables`, and its join to that.
    pub parent: Option<(usize, &'a Join)>,
    /// The transfer, if it links its rows to generated keys.
    pub linked_transfer: Option<&'a Transfer>,
    /// The scatters that link the items of its rows to generated keys.
    pub linked_scatters: Vec<&'a Transfer>,
}

pub(super) struct SourceTree<'a> {
    /// Parents first. A `TreeRows` has the same indices.
    pub tables: Vec<SourceTable<'a>>,
}

/// The rows of each table of a `SourceTree`.
pub(super) type TreeRows = Vec<Spool>;

pub(super) fn write_root_key(row: Row<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(get_bytes(get_last_cell(row)));
}

pub(super) async fn index_by_root_key(rows: &mut Spool) -> Result<HashJoinBuilder> {
    HashJoinBuilder::from_stream(rows.stream()?, write_root_key).await
}

/// Those of `rows` that have the root key of one of `roots`.
pub(super) async fn keep_roots(rows: &mut Spool, roots: &mut Spool) -> Result<Spool> {
    collect_into_spool(index_by_root_key(roots).await?.semi_join(rows.stream()?, write_root_key)).await
}

/// Those of `rows` that have the root key of none of `roots`.
pub(super) async fn remove_roots(rows: &mut Spool, roots: &mut Spool) -> Result<Spool> {
    collect_into_spool(index_by_root_key(roots).await?.anti_join(rows.stream()?, write_root_key)).await
}

/// Those of `roots` that share their primary key with another. PostgreSQL enforces no key across inheriting tables.
pub(super) async fn find_shared_keys(roots: &mut Spool) -> Result<Spool> {
    let shared = index_keys(roots, write_root_key)?.join(roots.stream()?, write_root_key, |root, mut matches, out| {
        if matches.nth(1).is_some() {
            out.push_row(root);
        }
        Ok(())
    });
    collect_into_spool(shared).await
}

/// The columns `names`, with their indices in the rows of `select`.
pub(super) fn find_columns<'a>(select: &'a Select, names: &[String]) -> Result<Vec<(usize, &'a Column)>> {
    let find_column =
        |name: &String| Column::find_index(&select.columns, name).map(|index| (index, &select.columns[index]));
    names.iter().map(find_column).collect()
}

pub(super) fn find_primary_key(select: &Select) -> Result<Vec<(usize, &Column)>> {
    find_columns(select, &select.table.primary_key)
}

fn get_linked_transfer(node: &PlanNode) -> Option<&Transfer> {
    node.link_storage.as_ref().map(|_| &*node.transfer)
}

/// The scatter `node` and the scatters nested in it, as far as they have links.
fn list_linked_scatters(node: &PlanNode) -> Vec<&Transfer> {
    let nested = node.children.iter().filter(|child| child.is_scatter() && child.parent_gather_index.is_none());
    get_linked_transfer(node).into_iter().chain(nested.flat_map(list_linked_scatters)).collect()
}

impl<'a> SourceTree<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut tree = Self { tables: Vec::new() };
        tree.add_node(&plan.roots[0], None);
        tree
    }

    fn add_node(&mut self, node: &'a PlanNode, parent: Option<(usize, &'a Join)>) {
        let node_index = self.tables.len();
        // The tables of the node's gathers follow its own.
        let get_parent_index =
            |gather_index: Option<usize>| gather_index.map_or(node_index, |index| node_index + 1 + index);
        self.tables.push(SourceTable {
            select: &node.mapping.select,
            has_move: node.definition().r#move,
            parent,
            linked_transfer: get_linked_transfer(node),
            linked_scatters: Vec::new(),
        });
        for gather in &node.gathers {
            self.tables.push(SourceTable {
                select: &gather.select,
                has_move: gather.transfer.definition().r#move,
                parent: Some((get_parent_index(gather.parent_gather_index), &gather.join)),
                linked_transfer: None,
                linked_scatters: Vec::new(),
            });
        }
        for child in &node.children {
            let parent_index = get_parent_index(child.parent_gather_index);
            match &child.origin {
                Origin::SubTransfer(join) => self.add_node(child, Some((parent_index, join))),
                _ => self.tables[parent_index].linked_scatters.extend(list_linked_scatters(child)),
            }
        }
    }

    pub fn get_root_select(&self) -> &'a Select {
        self.tables[0].select
    }

    /// Reads the root rows of `pending_deletes` that meet `conditions`, as they are now.
    pub async fn read_roots(
        &self,
        reader: &mut dyn Reader,
        pending_deletes: &mut Spool,
        conditions: &[Condition],
        locks_rows: bool,
    ) -> Result<Spool> {
        let root = self.get_root_select();
        let select =
            Select { locks_rows, ..Select::new(&root.table, root.columns.clone()) }.filter(conditions.to_vec());
        let primary_key = find_primary_key(root)?;
        let key_columns: Vec<_> = primary_key.iter().map(|(_, column)| (*column).clone()).collect();
        let pending_key = Key::new(key_columns.iter().enumerate().collect());
        let pending_by_key = pending_key.build_index(pending_deletes.stream()?).await?;
        let rows = read_by_keys(reader, &select, &key_columns, pending_deletes, &pending_key).await?;
        let roots = pending_by_key.join(rows, Key::new(primary_key).to_writer(), |row, mut matches, out| {
            if let Some(pending_delete) = matches.next() {
                write_row(row.cells().chain([get_last_cell(pending_delete)]), out);
            }
            Ok(())
        });
        collect_into_spool(roots).await
    }

    /// Returns `roots` and their descendants in each table.
    pub async fn read_descendants(&self, reader: &mut dyn Reader, roots: Spool, locks_rows: bool) -> Result<TreeRows> {
        let mut rows = vec![roots];
        for table in &self.tables {
            let Some((parent_index, join)) = table.parent else { continue };
            let select = Select { locks_rows, ..table.select.clone() };
            let append_root_key = |child: Row<'_>, parent: Row<'_>, out: &mut BatchBuilder| {
                write_row(child.cells().chain([get_last_cell(parent)]), out);
            };
            let children =
                join.read_children(reader, &select, &mut rows[parent_index], &join.parent_key, append_root_key).await?;
            rows.push(children);
        }
        Ok(rows)
    }

    /// Returns a pending delete for each root row: the cells of its primary key, the sum of the digests of the row and
    /// its descendants, and its root key. This layout is stored.
    pub async fn compute_pending_deletes(&self, rows: &mut TreeRows) -> Result<BatchStream<'static>> {
        let mut digests_by_root = HashJoinBuilder::default();
        let mut scratch = BatchBuilder::default();
        for table_rows in rows.iter_mut() {
            let mut batches = table_rows.stream()?;
            while let Some(batch) = batches.try_next().await? {
                for row in batch.rows() {
                    let digest = xxh3_128(row.bytes()).to_be_bytes();
                    digests_by_root
                        .push(get_bytes(get_last_cell(row)), write_scratch_row([Cell::Bytes(&digest)], &mut scratch))?;
                }
            }
        }
        let primary_key = Key::new(find_primary_key(self.get_root_select())?);
        Ok(digests_by_root.join(rows[0].stream()?, write_root_key, move |root, digests, out| {
            let digests = digests.map(|row| row.bytes_at(0).try_into().map_or(0, u128::from_be_bytes));
            let sum = digests.fold(0, u128::wrapping_add).to_be_bytes();
            write_row(primary_key.cells(root).chain([Cell::Bytes(&sum), get_last_cell(root)]), out);
            Ok(())
        }))
    }

    /// False if the root's primary key has gained or lost columns since `pending_deletes` were saved.
    pub fn has_same_key_width(&self, pending_deletes: &mut Spool) -> Result<bool> {
        let expected_cell_count = self.get_root_select().table.primary_key.len() + 2;
        let first_batch = pending_deletes.read()?.next().transpose()?;
        Ok(first_batch.is_none_or(|batch| batch.rows().all(|row| row.cells().count() == expected_cell_count)))
    }
}
