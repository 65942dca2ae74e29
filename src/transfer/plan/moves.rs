//! Finds the combinations in which `move` would delete a source row that the destination does not keep.

use super::destination::Destination;
use super::planner::Planner;
use super::source::Source;
use super::validation::MOVE_NEEDS_KEY;
use crate::connector::{Connector, Table};
use crate::error::{Problems, Result};
use crate::transfer::{Definition, Transfer};

/// `is_root_of_move` is set for the main transfer of a tree in which any transfer has `move`.
pub(super) fn validate_moved_table(
    definition: &Definition,
    table: &Table,
    is_root_of_move: bool,
    problems: &mut Problems,
) {
    if (definition.r#move || is_root_of_move) && table.primary_key.is_empty() {
        problems.add("move", MOVE_NEEDS_KEY);
    }
    if definition.r#move && !table.can_roll_back {
        let message =
            format!("The source table \"{}\" cannot roll back, so a failure could leave part of a move.", table.name);
        problems.add("move", message);
    }
}

impl Planner<'_> {
    pub async fn validate_move(
        &mut self,
        transfer: &Transfer,
        source: &Source,
        destination: &Destination,
    ) -> Result<()> {
        if !transfer.definition().r#move {
            return Ok(());
        }
        let is_same_table =
            std::ptr::addr_eq(self.source_store, self.destination_store) && source.table.name == destination.table.name;
        if is_same_table || (destination.exists && self.have_common_rows(&source.table, &destination.table).await?) {
            self.errors
                .get_mut(transfer)
                .add("move", "Source and destination are one table, so move would only delete its rows.");
        }
        Ok(())
    }

    /// `move` cannot guard against the cascade of a foreign key that the source hides from its user.
    pub async fn validate_foreign_key_visibility(&mut self, root: &Transfer) -> Result<()> {
        if !self.source_store.capabilities().supports_row_writes {
            return Ok(());
        }
        let mut reader = self.source_store.begin_read().await?;
        let can_list_all = reader.can_list_all_foreign_keys().await;
        reader.close().await;
        if !can_list_all? {
            self.errors.get_mut(root).add(
                "move",
                "The source hides the foreign keys of other tables from its user, so move could delete rows by a cascade \
                 that it cannot see. Run GRANT REFERENCES ON *.* for that user; it allows no reading or writing of rows.",
            );
        }
        Ok(())
    }

    /// Whether two names lead to the same rows: by two data stores on one database, a partition or a view.
    async fn have_common_rows(&self, source: &Table, destination: &Table) -> Result<bool> {
        if self.source_store.capabilities().store_type != self.destination_store.capabilities().store_type {
            return Ok(false);
        }
        let source_tables = list_base_tables(self.source_store, source).await?;
        let destination_tables = list_base_tables(self.destination_store, destination).await?;
        Ok(destination_tables.iter().any(|table| source_tables.contains(table)))
    }
}

async fn list_base_tables(store: &dyn Connector, table: &Table) -> Result<Vec<String>> {
    let mut reader = store.begin_read().await?;
    let base_tables = reader.list_base_tables(&table.name).await;
    reader.close().await;
    base_tables
}
