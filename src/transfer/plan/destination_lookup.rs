//! Look-ups with `side: DESTINATION`. They read in the run's transaction, and so see the tables that it wrote earlier.

use super::mapping::MappingStep;
use super::source::describe_table;
use super::validation::ValidationErrors;
use super::{Plan, PlanNode};
use crate::connector::{Connector, Select, Table, TableName};
use crate::data::is_same_name;
use crate::error::{Error, Result};
use crate::transfer::rows::Key;

/// `value_key` reads a work row, and `table_key` a row of `select`, which has the key field and the result field.
pub struct DestinationLookup {
    pub select: Select,
    pub value_key: Key,
    pub table_key: Key,
    pub field_name: String,
}

/// Where look-ups find the tables of the destination.
pub(super) struct LookupDestination<'a> {
    pub store: &'a dyn Connector,
    /// The tables that earlier transfers of the run create, each with its `destinationTable`.
    pub created_tables: &'a [(String, Table)],
}

impl LookupDestination<'_> {
    pub async fn describe_table(&self, name: &str) -> Result<Table> {
        if !self.store.capabilities().supports_row_writes {
            return Err(Error::invalid_input("A look-up cannot read a destination of files. Use the side SOURCE."));
        }
        match self.created_tables.iter().find(|(created_name, _)| is_same_name(created_name, name)) {
            Some((_, table)) => Ok(table.clone()),
            None => describe_table(self.store, name).await,
        }
    }
}

impl PlanNode {
    pub fn list_destination_lookups(&self) -> impl Iterator<Item = &DestinationLookup> {
        self.mapping.steps.iter().filter_map(|step| match step {
            MappingStep::DestinationLookup(lookup) => Some(&**lookup),
            _ => None,
        })
    }
}

impl Plan {
    /// Returns the tables of destination look-ups that no node writes.
    pub fn list_read_only_destination_tables(&self) -> Vec<&Table> {
        let lookups = self.list_nodes().into_iter().flat_map(PlanNode::list_destination_lookups);
        lookups
            .map(|lookup| &lookup.select.table)
            .filter(|table| self.list_writers_of(&table.name).is_empty())
            .collect()
    }

    /// Returns the nodes that write the destination table `name`.
    pub fn list_writers_of(&self, name: &TableName) -> Vec<&PlanNode> {
        let mut nodes = self.list_nodes();
        nodes.retain(|node| node.destination_table.name == *name);
        nodes
    }
}

/// A look-up table must be complete before the first row that needs it is mapped.
pub(super) fn validate_destination_lookups(plan: &Plan, errors: &mut ValidationErrors) {
    let nodes = plan.list_nodes();
    for (index, node) in nodes.iter().enumerate() {
        for DestinationLookup { select, field_name, .. } in node.list_destination_lookups() {
            let table_name = &select.table.name;
            let Some(last_writer_index) = nodes.iter().rposition(|other| other.destination_table.name == *table_name)
            else {
                continue;
            };
            let is_insert_only =
                node.mapping.fields.iter().any(|field| field.insert_only && field.column.name == *field_name);
            let is_incremental = node.definition().is_incremental() || nodes[0].definition().is_incremental();
            let reason = if last_writer_index == index {
                "which this transfer itself writes. To refer to rows of the same table, use linkStorage or copy the key"
            } else if last_writer_index > index {
                "which the run writes only afterwards. Write that table in an earlier transfer"
            } else if is_incremental && node.definition().update && !is_insert_only {
                "which the same incremental run changes, so rows that it does not read would keep an old result. Set \
                 onInsertOnly, or write that table in a separate transfer"
            } else {
                continue;
            };
            let message =
                format!("The look-up for \"{field_name}\" reads the destination table \"{table_name}\", {reason}.");
            errors.get_mut(&node.transfer).add("fieldMappings", message);
        }
    }
}
