//! The rows that a dry run would have written to the tables which its destination look-ups read.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::report::RowChangeKind;
use crate::data::Batch;
use crate::error::Result;
use crate::operator::Spool;
use crate::transfer::plan::{Plan, PlanNode};

/// By transfer index. It has entries only for the nodes that write a look-up table.
pub struct DryRunWrites(Mutex<HashMap<usize, WrittenRows>>);

/// Mapped rows.
#[derive(Default)]
struct WrittenRows {
    inserts: Spool,
    updates: Spool,
}

impl DryRunWrites {
    pub fn new(plan: &Plan) -> Self {
        let mut nodes = plan.list_nodes();
        let lookups = nodes.iter().copied().flat_map(PlanNode::list_destination_lookups);
        let table_names: HashSet<_> = lookups.map(|lookup| &lookup.select.table.name).collect();
        nodes.retain(|node| table_names.contains(&node.destination_table.name));
        Self(Mutex::new(nodes.iter().map(|node| (node.transfer_index, WrittenRows::default())).collect()))
    }

    pub fn add_rows(&self, node: &PlanNode, kind: RowChangeKind, rows: &Batch) -> Result<()> {
        match (self.0.lock().get_mut(&node.transfer_index), kind) {
            (Some(written), RowChangeKind::Insert) => written.inserts.push(rows.clone()),
            (Some(written), RowChangeKind::Update) => written.updates.push(rows.clone()),
            // Deletes follow all inserts and updates, so no look-up misses a deleted row.
            _ => Ok(()),
        }
    }

    pub fn visit_rows(
        &self,
        node: &PlanNode,
        visit: &mut dyn FnMut(RowChangeKind, &mut Spool) -> Result<()>,
    ) -> Result<()> {
        if let Some(written) = self.0.lock().get_mut(&node.transfer_index) {
            visit(RowChangeKind::Insert, &mut written.inserts)?;
            visit(RowChangeKind::Update, &mut written.updates)?;
        }
        Ok(())
    }
}
