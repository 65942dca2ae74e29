//! Plans a root for each table of `sourceTables`.

use super::PlanNode;
use super::planner::{DescribedTables, Planner};
use super::selection::{SelectedTable, TableSelector};
use super::validation::{StoreCapabilities, validate_tree};
use crate::error::Result;
use crate::transfer::{TableSelection, Transfer, Tree};

impl Planner<'_> {
    /// Returns the roots in write order. They are complete only if no problem was added to `main`.
    pub async fn plan_selected_roots(&mut self, main: &Transfer, selection: &TableSelection) -> Result<Vec<PlanNode>> {
        // Each table would repeat a problem of the main transfer.
        if !self.errors.is_empty() {
            return Ok(Vec::new());
        }
        let mut selector = TableSelector {
            source: self.source_store,
            destination: self.destination_store,
            main,
            selection,
            known_tables: &self.schema_context.known_tables,
            problems: self.errors.get_mut(main),
            warnings: &mut self.warnings,
        };
        let tables = selector.select_tables().await?;
        let capabilities = StoreCapabilities {
            source: Some(self.source_store.capabilities()),
            destination: Some(self.destination_store.capabilities()),
        };
        // All tables have the id of `main`, so `self.errors` holds the problems of one table at a time.
        let mut problems = std::mem::take(self.errors.get_mut(main));
        let mut roots = Vec::new();
        for SelectedTable { transfer, source_table, destination_table, foreign_keys, problem_context } in tables {
            let selected_table = transfer.definition().source_table.clone();
            self.transfers.push(transfer.clone());
            let tree = Tree { transfer, children: Vec::new() };
            validate_tree(&tree, capabilities, self.errors);
            self.described_tables = Some(DescribedTables { source: source_table, destination: destination_table });
            if let Some(root) = self.plan_node(&tree, None).await? {
                roots.push(PlanNode { selected_table, destination_foreign_keys: foreign_keys, ..root });
            }
            problem_context.add_problems(std::mem::take(self.errors).collect_subtree(&tree), selection, &mut problems);
        }
        let new_tables: Vec<_> = self.created_tables.iter().map(|(_, table)| table.name.clone()).collect();
        problems
            .collect_errors("destinationTable", self.destination_store.check_can_create_tables(&new_tables).await)?;
        *self.errors.get_mut(main) = problems;
        Ok(roots)
    }
}
