//! Compares all tables of a plan with their saved schemas, and decides what the run does about the differences.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use super::columns::{ColumnComparison, Finding, LossyConversion};
use super::primary_key::check_primary_key;
use super::saved::{SavedColumn, SavedSchemas, SavedTable, SchemaUpdates, TableKey, format_native_type};
use super::type_rules::may_change_values;
use crate::connector::{ColumnChange, Table, TableAlteration};
use crate::data::is_same_name;
use crate::error::{Error, Result};
use crate::run::{RunContext, SchemaChange, SchemaChangeKind};
use crate::transfer::plan::Plan;

const MAX_LISTED_FAILURES: usize = 5;

pub struct SchemaReview {
    /// The run must be planned again with these, if there are any.
    pub alterations: Vec<TableAlteration>,
    /// To be saved once the run has committed.
    pub updates: SchemaUpdates,
    changes: Vec<SchemaChange>,
    warnings: Vec<String>,
    /// The reasons to fail the run, and the tables that cause them.
    failures: Vec<(TableKey, String)>,
    /// An error message for a change that `acceptSchemaChanges` cannot resolve.
    fatal_error: Option<String>,
    /// The source columns whose destination fields `alterations` widen, each with the present type of its field.
    widened_columns: Vec<(TableKey, SavedColumn)>,
}

/// The findings of one source table.
struct TableFindings<'a> {
    key: TableKey,
    destination_table: &'a Table,
    findings: Vec<Finding>,
}

impl SchemaReview {
    /// Changes nothing. `plan` must have no alterations.
    pub async fn new(plan: &Plan, saved: &SavedSchemas) -> Result<Self> {
        let mut review = Self {
            alterations: Vec::new(),
            updates: SchemaUpdates { root_id: saved.root_id, tables: BTreeMap::new() },
            changes: Vec::new(),
            warnings: Vec::new(),
            failures: Vec::new(),
            fatal_error: None,
            widened_columns: Vec::new(),
        };
        let tables = review.compare_tables(plan, saved);
        review.alterations = plan_alterations(plan, &tables).await?;
        for table in tables {
            review.record_findings(table)?;
        }
        Ok(review)
    }

    /// Lists the changes in the run's progress, and fails if a policy says so.
    pub fn report_to_run(&self, cx: &RunContext) -> Result<()> {
        cx.update_progress(|progress| progress.schema_changes.clone_from(&self.changes));
        if self.failures.is_empty() {
            if let Some(message) = &self.fatal_error {
                return Err(Error::failed(message.clone()));
            }
            cx.update_progress(|progress| progress.warnings.extend(self.warnings.iter().cloned()));
            return Ok(());
        }
        let mut causes: Vec<_> =
            self.failures.iter().take(MAX_LISTED_FAILURES).map(|(_, cause)| cause.clone()).collect();
        if self.failures.len() > MAX_LISTED_FAILURES {
            causes.push(format!("and {} more", self.failures.len() - causes.len()));
        }
        Err(Error::failed(format!(
            "The source's schema has changed, so nothing was written: {}. Update the mappings and excludeFields of any \
             renamed column, and then call acceptSchemaChanges.",
            causes.join("; ")
        )))
    }

    /// Returns the updates of the tables that would fail a run. The other tables keep their saved schemas, so that the
    /// next run still follows their changes.
    pub fn into_accepted_updates(mut self) -> SchemaUpdates {
        let failing_keys: BTreeSet<_> = self.failures.into_iter().map(|(key, _)| key).collect();
        self.updates.tables.retain(|key, _| failing_keys.contains(key));
        // With its new type saved, the next run would find no change in such a column, and not widen its field.
        for (key, unwidened) in self.widened_columns {
            if let Some(Some(table)) = self.updates.tables.get_mut(&key)
                && let Some(column) = table.columns.iter_mut().find(|column| column.name == unwidened.name)
            {
                *column = unwidened;
            }
        }
        self.updates
    }

    fn compare_tables<'a>(&mut self, plan: &'a Plan, saved: &SavedSchemas) -> Vec<TableFindings<'a>> {
        let mut tables = Vec::new();
        let mut current_keys = BTreeSet::new();
        // A scatter has no table of its own.
        for node in plan.list_nodes().into_iter().filter(|node| !node.is_scatter()) {
            let key = TableKey::from_node(node);
            current_keys.insert(key.clone());
            let source_table = &node.mapping.select.table;
            // An empty file says nothing about its columns.
            if source_table.columns.is_empty() {
                continue;
            }
            let saved_table = saved.tables.get(&key);
            if plan.selects_tables() && !saved.tables.is_empty() && saved_table.is_none_or(|table| table.is_removed) {
                self.changes.push(build_table_change(SchemaChangeKind::TableAdded, &key, true));
            }
            let current_table = SavedTable::from_table(source_table);
            if saved_table != Some(&current_table) {
                self.updates.tables.insert(key.clone(), Some(current_table));
            }
            let findings = ColumnComparison::new(plan, node, &key.table_name, saved_table).list_findings();
            let key_failure = check_primary_key(node, &key.table_name, saved_table);
            self.failures.extend(key_failure.map(|cause| (key.clone(), cause)));
            if !findings.is_empty() {
                tables.push(TableFindings { key, destination_table: &node.destination_table, findings });
            }
        }
        for (key, table) in &saved.tables {
            if !current_keys.contains(key) {
                self.handle_unread_table(plan, key, table);
            }
        }
        tables
    }

    fn handle_unread_table(&mut self, plan: &Plan, key: &TableKey, table: &SavedTable) {
        if plan.selects_tables() && key.transfer_id == plan.main.id {
            if !table.is_removed {
                self.changes.push(build_table_change(SchemaChangeKind::TableRemoved, key, false));
                self.warnings.push(format!(
                    "sourceTables no longer selects \"{}\". Its destination table is left as it is.",
                    key.table_name
                ));
                self.updates.tables.insert(key.clone(), Some(SavedTable { is_removed: true, ..table.clone() }));
            }
        } else if plan.transfers.iter().any(|transfer| transfer.id == key.transfer_id) {
            // The transfer names another table now. A disabled child keeps its schema until it runs again.
            self.updates.tables.insert(key.clone(), None);
        }
    }

    fn record_findings(&mut self, table: TableFindings<'_>) -> Result<()> {
        let alteration =
            self.alterations.iter().find(|alteration| alteration.before.name == table.destination_table.name);
        let effective_changes = alteration.map_or(&[][..], |alteration| &alteration.changes);
        let altered_table = alteration.map_or(table.destination_table, |alteration| &alteration.after);
        for mut finding in table.findings {
            let mut is_lossy = false;
            for LossyConversion { input, field_name } in &finding.lossy_conversions {
                let field = altered_table.get_column(field_name)?;
                if !may_change_values(input, field) {
                    continue;
                }
                is_lossy = true;
                let cause = format!(
                    "the field \"{field_name}\" of the destination table \"{}\" is {} and its input is {}, so values \
                     may change unless you change the type of that field",
                    altered_table.name,
                    field.native_type,
                    format_native_type(&input.native_type)
                );
                if finding.is_type_saved {
                    self.failures.push((table.key.clone(), cause));
                } else {
                    self.fatal_error.get_or_insert(format!(
                        "Nothing was written, because {cause}. To convert the values on purpose, set type on the \
                         field's entry in fieldMappings."
                    ));
                }
            }
            let mut is_altered = false;
            for requested in &finding.alterations {
                if !effective_changes.iter().any(|effective| is_same_change(requested, effective)) {
                    continue;
                }
                is_altered = true;
                if let (ColumnChange::Widen(field), Some(name)) = (requested, &finding.change.column)
                    && finding.is_type_saved
                    && !is_lossy
                {
                    let unwidened = table.destination_table.get_column(&field.name)?.with_name(name);
                    self.widened_columns.push((table.key.clone(), SavedColumn::from_column(&unwidened)));
                }
            }
            if !is_altered && !is_lossy && !finding.is_source_change {
                continue;
            }
            finding.change.applied |= is_altered;
            self.changes.push(finding.change);
            self.warnings.extend(finding.warning);
            self.failures.extend(finding.failure.map(|cause| (table.key.clone(), cause)));
        }
        Ok(())
    }
}

/// Plans one alteration for each destination table, since several transfers of a tree may write the same table.
async fn plan_alterations(plan: &Plan, tables: &[TableFindings<'_>]) -> Result<Vec<TableAlteration>> {
    let mut requests = BTreeMap::<String, (&Table, Vec<ColumnChange>)>::new();
    for table in tables {
        for change in table.findings.iter().flat_map(|finding| &finding.alterations) {
            let destination = table.destination_table;
            let (_, changes) = requests.entry(destination.name.to_string()).or_insert((destination, Vec::new()));
            if matches!(change, ColumnChange::Widen(_)) || !changes.iter().any(|other| is_same_change(change, other)) {
                changes.push(change.clone());
            }
        }
    }
    let mut alterations = Vec::new();
    for (table, changes) in requests.into_values() {
        let alteration = plan.destination.plan_alteration(table, &changes).await?;
        if !alteration.changes.is_empty() {
            alterations.push(alteration);
        }
    }
    Ok(alterations)
}

/// Ignores the types.
fn is_same_change(left: &ColumnChange, right: &ColumnChange) -> bool {
    discriminant(left) == discriminant(right) && is_same_name(get_column_name(left), get_column_name(right))
}

fn get_column_name(change: &ColumnChange) -> &str {
    match change {
        ColumnChange::Add(column) | ColumnChange::Widen(column) => &column.name,
        ColumnChange::AllowNulls(name) => name,
    }
}

fn build_table_change(kind: SchemaChangeKind, key: &TableKey, applied: bool) -> SchemaChange {
    SchemaChange { kind, table: key.table_name.clone(), column: None, before: None, after: None, applied }
}
