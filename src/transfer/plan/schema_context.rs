//! What the planner needs to know about schema changes. `transfer::schema` builds it.

use std::collections::BTreeSet;

use crate::connector::{Table, TableAlteration};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct SchemaContext {
    /// The names of the source tables that an earlier successful run has read.
    pub known_tables: BTreeSet<String>,
    /// The changes that the run makes to destination tables before it writes rows.
    pub alterations: Vec<TableAlteration>,
    /// With `newFilesOnly`, the root's source table. None describes all files that `sourceTable` matches.
    pub new_files: Option<Table>,
}

impl SchemaContext {
    /// Returns the existing destination table `table` as it is after its alteration, if it has one.
    pub(super) fn apply_alteration(&self, table: Table) -> Result<Table> {
        match self.alterations.iter().find(|alteration| alteration.before.name == table.name) {
            None => Ok(table),
            Some(alteration) if alteration.before.columns == table.columns => Ok(alteration.after.clone()),
            Some(_) => Err(Error::TableChanged(table.name.to_string())),
        }
    }
}
