//! Keeps `ON DELETE CASCADE` from deleting source rows that were not moved.

use super::tree::{SourceTable, SourceTree, TreeRows, find_columns, find_primary_key, keep_roots, remove_roots};
use crate::connector::{Connector, ForeignKey, Reader, ReferentialAction, Select};
use crate::data::BatchStream;
use crate::error::{Error, Result};
use crate::operator::{Spool, collect_into_spool};
use crate::run::RunContext;
use crate::transfer::plan::{InexactMatches, Join, describe_table};
use crate::transfer::rows::{Key, count_batch_rows, read_by_keys, read_rows};

/// A foreign key with `ON DELETE CASCADE`.
pub(super) struct Cascade {
    foreign_key: ForeignKey,
    /// Reads the referencing rows.
    select: Select,
}

/// The cascades from the moved tables to tables outside `tree`. Opens connections, so call it before the source's
/// transaction begins.
pub(super) async fn list_external_cascades(source: &dyn Connector, tree: &SourceTree<'_>) -> Result<Vec<Cascade>> {
    let mut reader = source.begin_read().await?;
    let foreign_keys = list_external_foreign_keys(&mut *reader, tree).await;
    reader.close().await;
    let mut cascades = Vec::new();
    for foreign_key in foreign_keys? {
        let table = describe_table(source, &foreign_key.table.to_string()).await?;
        if table.has_row_security {
            return Err(Error::failed(format!(
                "The foreign key \"{}\" may delete rows of \"{}\" that a row-level security policy hides. Connect as a \
                 role that bypasses the policy.",
                foreign_key.name, table.name
            )));
        }
        let columns = foreign_key.columns.iter().map(|name| table.get_column(name).cloned()).collect::<Result<_>>()?;
        // The locks on the referenced rows block new references, so this read needs no lock and no UPDATE privilege.
        cascades.push(Cascade { select: Select::new(&table, columns), foreign_key });
    }
    Ok(cascades)
}

async fn list_external_foreign_keys(reader: &mut dyn Reader, tree: &SourceTree<'_>) -> Result<Vec<ForeignKey>> {
    let mut foreign_keys = Vec::new();
    for table in &tree.tables {
        if table.has_move {
            foreign_keys.extend(reader.list_references(&table.select.table.name).await?.foreign_keys);
        }
    }
    foreign_keys.retain(|foreign_key| {
        foreign_key.on_delete == ReferentialAction::Cascade
            && tree.tables.iter().all(|table| table.select.table.name != foreign_key.table)
    });
    Ok(foreign_keys)
}

/// The cascades to the tables of `tree`.
pub(super) async fn list_internal_cascades(reader: &mut dyn Reader, tree: &SourceTree<'_>) -> Result<Vec<Cascade>> {
    let mut cascades = Vec::new();
    for SourceTable { select, .. } in &tree.tables {
        let select = Select { locks_rows: true, ..Select::new(&select.table, select.columns.clone()) };
        for foreign_key in reader.read_constraints(&select.table.name).await?.foreign_keys {
            if foreign_key.on_delete == ReferentialAction::Cascade {
                cascades.push(Cascade { foreign_key, select: select.clone() });
            }
        }
    }
    Ok(cascades)
}

pub(super) struct CascadeGuard<'a> {
    pub tree: &'a SourceTree<'a>,
    pub cascades: &'a [Cascade],
    pub rows: &'a mut TreeRows,
}

impl<'a> CascadeGuard<'a> {
    /// Returns those of `deletes` that cascade only to rows that are deleted anyway, and warns of the others.
    pub async fn remove_unsafe_deletes(
        &mut self,
        cx: &RunContext,
        reader: &mut dyn Reader,
        mut deletes: Spool,
    ) -> Result<Spool> {
        // A root row that stays may in turn keep the rows that it refers to.
        while let Some((mut blocked_rows, foreign_key)) = self.find_blocked_rows(reader, &mut deletes).await? {
            let remaining = remove_roots(&mut deletes, &mut blocked_rows).await?;
            let subject = match deletes.len() - remaining.len() {
                1 => "1 copied row stays".to_string(),
                row_count => format!("{row_count} copied rows stay"),
            };
            let warning = format!(
                "{subject} in the source, because the foreign key \"{}\" would delete rows of \"{}\" that were \
                 not moved.",
                foreign_key.name, foreign_key.table
            );
            super::add_warning(cx, warning);
            deletes = remaining;
        }
        self.require_exact_references(reader, &mut deletes).await?;
        Ok(deletes)
    }

    /// A foreign key compares by collation, so it also cascades from `US` to `us`. Only the source can tell which row
    /// such a reference belongs to, so no row is deleted while there is one.
    async fn require_exact_references(&mut self, reader: &mut dyn Reader, deletes: &mut Spool) -> Result<()> {
        for (cascade, table_index) in self.list_references() {
            let join = self.build_join(cascade, table_index)?;
            let mut deleted_rows = keep_roots(&mut self.rows[table_index], deletes).await?;
            let matches =
                join.find_inexact_matches(reader, &cascade.select, &mut deleted_rows, &join.parent_key).await?;
            let Some(InexactMatches { field_names, parent_table, selects }) = matches else { continue };
            for select in &selects {
                let remaining_rows = self.remove_deleted_rows(read_rows(reader, select), select, deletes).await?;
                let row_count = count_batch_rows(remaining_rows).await?;
                if row_count > 0 {
                    return Err(Error::failed(format!(
                        "The foreign key \"{}\" would delete {row_count} rows of \"{}\" that were not moved. Their field \
                         \"{}\" matches a row of \"{parent_table}\" only by the source's collation. Make the values \
                         identical, or delete those rows.",
                        cascade.foreign_key.name,
                        cascade.foreign_key.table,
                        field_names.join("\" or \"")
                    )));
                }
            }
        }
        Ok(())
    }

    /// Each cascade, with the index of each moved table that it refers to.
    fn list_references(&self) -> Vec<(&'a Cascade, usize)> {
        let mut references = Vec::new();
        for cascade in self.cascades {
            for (table_index, table) in self.tree.tables.iter().enumerate() {
                if table.has_move && table.select.table.name == cascade.foreign_key.referenced_table {
                    references.push((cascade, table_index));
                }
            }
        }
        references
    }

    /// Joins the referencing rows of `cascade` to the rows of the table `table_index`.
    fn build_join(&self, cascade: &Cascade, table_index: usize) -> Result<Join> {
        let referencing_columns = find_columns(&cascade.select, &cascade.foreign_key.columns)?;
        let referenced = self.tree.tables[table_index].select;
        let referenced_columns = find_columns(referenced, &cascade.foreign_key.referenced_columns)?;
        let columns = referenced_columns.iter().map(|(_, column)| (*column).clone()).collect();
        let parent_select = Some(Box::new(Select::new(&referenced.table, columns)));
        Ok(Join { parent_select, ..Join::new(referencing_columns, referenced_columns) })
    }

    /// Finds rows of `deletes`, in any table, to which a row refers that is not deleted.
    async fn find_blocked_rows(
        &mut self,
        reader: &mut dyn Reader,
        deletes: &mut Spool,
    ) -> Result<Option<(Spool, &'a ForeignKey)>> {
        for (cascade, table_index) in self.list_references() {
            let join = self.build_join(cascade, table_index)?;
            let mut deleted_rows = keep_roots(&mut self.rows[table_index], deletes).await?;
            let referencing_rows =
                read_by_keys(reader, &cascade.select, &join.child_columns, &mut deleted_rows, &join.parent_key).await?;
            let remaining_rows = self.remove_deleted_rows(referencing_rows, &cascade.select, deletes).await?;
            let references = join.child_key.build_index(remaining_rows).await?;
            let blocked_rows =
                collect_into_spool(references.semi_join(deleted_rows.stream()?, join.parent_key.to_writer())).await?;
            if !blocked_rows.is_empty() {
                return Ok(Some((blocked_rows, &cascade.foreign_key)));
            }
        }
        Ok(None)
    }

    /// Removes from `rows`, which are rows of `select`, those that `deletes` cover.
    async fn remove_deleted_rows<'r>(
        &mut self,
        mut rows: BatchStream<'r>,
        select: &Select,
        deletes: &mut Spool,
    ) -> Result<BatchStream<'r>> {
        for (table, table_rows) in self.tree.tables.iter().zip(self.rows.iter_mut()) {
            if table.has_move && table.select.table.name == select.table.name {
                let deleted_rows = keep_roots(table_rows, deletes).await?.stream()?;
                let deleted_keys = Key::new(find_primary_key(table.select)?).build_index(deleted_rows).await?;
                rows = deleted_keys.anti_join(rows, Key::new(find_primary_key(select)?).to_writer());
            }
        }
        Ok(rows)
    }
}
