//! The rules for the columns of one source table: what each change means under each policy.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::saved::{SavedColumn, SavedTable};
use super::targets::{is_excluded, is_mapped_explicitly, list_targets, list_unsaved_inputs};
use super::type_rules::{Target, may_change_values};
use crate::connector::ColumnChange;
use crate::data::{Column, fold_case, is_same_name};
use crate::run::{SchemaChange, SchemaChangeKind};
use crate::transfer::plan::{MaskedInputs, Plan, PlanNode};
use crate::transfer::{SchemaChangePolicy, Transfer};

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    /// Alters the destination table.
    Evolve,
    /// The default for a table that Ferryline did not create.
    KeepTable,
    /// The run creates the table or replaces the file, so there is nothing to alter and no value can become stale.
    NewTable,
    Fail,
}

/// A change of one column, and what the run does about it.
pub(super) struct Finding {
    pub change: SchemaChange,
    /// False if the column differs only from the destination, and not from the saved schema. It is then reported only
    /// if one of `alterations` takes effect.
    pub is_source_change: bool,
    /// Requests, of which the destination skips those that it does not need.
    pub alterations: Vec<ColumnChange>,
    pub warning: Option<String>,
    /// Set if the run must fail: a clause that names the change.
    pub failure: Option<String>,
    /// Each fails the run, unless `alterations` make it exact.
    pub lossy_conversions: Vec<LossyConversion>,
    /// Whether the saved schema holds the column's type, so that `acceptSchemaChanges` applies to it.
    pub is_type_saved: bool,
}

/// A destination field that may store the values of `input` as other values.
pub(super) struct LossyConversion {
    pub input: Column,
    pub field_name: String,
}

pub(super) struct ColumnComparison<'a> {
    plan: &'a Plan,
    node: &'a PlanNode,
    /// The transfers whose masked mappings may read the node's source table.
    related_transfers: &'a [Arc<Transfer>],
    table_name: &'a str,
    saved: Option<&'a SavedTable>,
    policy: Policy,
    /// By folded name.
    destination_columns: HashMap<String, &'a Column>,
    /// The folded names of the destination fields that the plan writes.
    written_fields: HashSet<String>,
}

impl<'a> ColumnComparison<'a> {
    pub fn new(plan: &'a Plan, node: &'a PlanNode, table_name: &'a str, saved: Option<&'a SavedTable>) -> Self {
        let main = plan.main.definition();
        let policy = match node.definition().schema_changes.or(main.schema_changes) {
            Some(SchemaChangePolicy::Fail) => Policy::Fail,
            _ if !node.destination_exists => Policy::NewTable,
            Some(SchemaChangePolicy::Evolve) => Policy::Evolve,
            None if node.destination_table.is_managed => Policy::Evolve,
            None => Policy::KeepTable,
        };
        let destination_columns =
            node.destination_table.columns.iter().map(|column| (fold_case(&column.name), column)).collect();
        let written_fields = node.mapping.fields.iter().map(|field| fold_case(&field.column.name)).collect();
        let related_transfers: &[Arc<Transfer>] =
            if plan.selects_tables() { std::slice::from_ref(&node.transfer) } else { &plan.transfers };
        Self { plan, node, related_transfers, table_name, saved, policy, destination_columns, written_fields }
    }

    /// Returns a masked or excluded column of which `added` may be the renamed original. A new column is usually the
    /// last, while a renamed one keeps its index, and so precedes the column that has taken over its name.
    fn find_replaced_secret(&self, added: &Column) -> Option<&'a str> {
        let saved_columns = &self.saved?.columns;
        let node: &'a PlanNode = self.node;
        let columns = &node.mapping.select.table.columns;
        let added_index = columns.iter().position(|column| column.name == added.name)?;
        let masked_inputs = MaskedInputs::for_tree(self.related_transfers.iter().map(Arc::as_ref));
        let is_secret = |name: &str| is_excluded(node.definition(), name) || masked_inputs.may_contain(name);
        // Among many files, the older ones keep the old name in the table.
        if let Some(file_set) = &node.mapping.select.table.file_set
            && let Some(name) = file_set.list_partial_columns().find(|name| *name != added.name && is_secret(name))
        {
            return Some(name);
        }
        for (index, column) in columns.iter().enumerate().skip(added_index + 1) {
            let Some(old_index) = saved_columns.iter().position(|old| old.name == column.name) else { continue };
            let has_changed = old_index != index || !saved_columns[old_index].has_same_type(column);
            if has_changed && is_secret(&column.name) {
                return Some(column.name.as_str());
            }
        }
        None
    }

    pub fn list_findings(&self) -> Vec<Finding> {
        let source_columns = &self.node.mapping.select.table.columns;
        let mut findings = self.check_unsaved_inputs();
        let Some(saved) = self.saved else {
            for column in source_columns {
                findings.extend(self.check_missing_field(column).or_else(|| self.check_unknown_column(column)));
            }
            findings.extend(self.list_orphaned_fields());
            return findings;
        };
        let mut unmatched: Vec<&SavedColumn> = saved.columns.iter().collect();
        for column in source_columns {
            // An exact match comes first, since a table may have two names that differ only in case.
            let index = unmatched.iter().position(|old| old.name == column.name).or_else(|| {
                unmatched.iter().position(|old| {
                    is_same_name(&old.name, &column.name) && source_columns.iter().all(|other| other.name != old.name)
                })
            });
            match index.map(|index| unmatched.remove(index)) {
                None => {
                    findings.push(self.handle_added_column(column));
                    // The destination has the field if the source had the column before, maybe with another type.
                    findings.extend(self.check_unknown_column(column));
                }
                Some(old) => {
                    findings.extend(self.check_missing_field(column));
                    findings.extend(self.check_partial_column(old, column, saved));
                    if !old.has_same_type(column) {
                        findings.push(self.handle_changed_column(old, column));
                    }
                }
            }
        }
        findings.extend(unmatched.into_iter().map(|old| self.handle_removed_column(old, saved)));
        findings
    }

    fn handle_added_column(&self, column: &Column) -> Finding {
        let name = &column.name;
        let mut finding = self
            .check_missing_field(column)
            .unwrap_or_else(|| self.create_finding(SchemaChangeKind::ColumnAdded, name, None, Some(column)));
        finding.is_source_change = true;
        finding.change.applied = !list_targets(self.node, name).is_empty();
        if !self.is_selected_by_all_fields(name) {
            return finding;
        }
        if self.policy == Policy::Fail {
            finding.failure = Some(format!("\"{}\" has the new column \"{name}\"", self.table_name));
        } else if (finding.change.applied || self.policy != Policy::KeepTable)
            && let Some(secret) = self.find_replaced_secret(column)
        {
            finding.failure = Some(format!(
                "the new column \"{name}\" of \"{}\" may be the masked or excluded column \"{secret}\" under a new name",
                self.table_name
            ));
        } else if self.policy == Policy::KeepTable && !finding.change.applied {
            finding.warning = Some(format!(
                "The new column \"{name}\" of \"{}\" is not copied, because the destination table \"{}\" has no such \
                 column. Add it there. To let runs add columns, set schemaChanges to EVOLVE.",
                self.table_name, self.node.destination_table.name
            ));
        }
        finding
    }

    /// Needs no saved schema, so that it also works for the first run after `EVOLVE` is set, and for `ferryline copy`.
    fn check_missing_field(&self, column: &Column) -> Option<Finding> {
        let name = &column.name;
        if self.policy != Policy::Evolve
            || self.destination_columns.contains_key(&fold_case(name))
            || !self.is_selected_by_all_fields(name)
        {
            return None;
        }
        let mut finding = self.create_finding(SchemaChangeKind::ColumnAdded, name, None, Some(column));
        finding.is_source_change = false;
        finding.alterations.push(ColumnChange::Add(column.clone()));
        let definition = self.node.definition();
        if !definition.delete_all && (definition.disable_dest_lookup || !definition.update || definition.r#move) {
            finding.warning = Some(format!(
                "The new column \"{name}\" of \"{}\" stays null in the existing destination rows, because this \
                 transfer does not update them.",
                self.table_name
            ));
        }
        Some(finding)
    }

    /// For a column that all files had, and that some now lack. Read alone, such a file would write no null to it.
    fn check_partial_column(&self, old: &SavedColumn, column: &Column, saved: &SavedTable) -> Option<Finding> {
        let name = &column.name;
        let file_name = self.node.mapping.select.table.file_set.as_ref()?.find_file_without_column(name)?;
        let definition = self.node.definition();
        let updates_rows = definition.update && !definition.disable_dest_lookup;
        if saved.partial_columns.contains(&old.name)
            || self.policy == Policy::NewTable
            || (self.policy == Policy::Evolve && !updates_rows)
            || (list_targets(self.node, name).is_empty() && !is_mapped_explicitly(definition, name))
        {
            return None;
        }
        let mut finding = self.create_finding(SchemaChangeKind::ColumnRemoved, name, Some(old), None);
        finding.failure =
            Some(format!("\"{file_name}\" lacks the copied column \"{name}\", which its rows would set to null"));
        Some(finding)
    }

    fn handle_changed_column(&self, old: &SavedColumn, column: &Column) -> Finding {
        let mut finding = self.create_finding(SchemaChangeKind::ColumnChanged, &column.name, Some(old), Some(column));
        let targets = list_targets(self.node, &column.name);
        if targets.is_empty() {
            return finding;
        }
        finding.change.applied =
            self.policy == Policy::NewTable || targets.iter().all(|target| target.can_store(column));
        match self.policy {
            Policy::Evolve | Policy::KeepTable => {
                for target in &targets {
                    self.review_conversion(&mut finding, column, target, old.was_converted_like(column, target.column));
                }
            }
            Policy::Fail => {
                let new_type = SavedColumn::from_column(column).format_type();
                finding.failure = Some(format!(
                    "the column \"{}\" of \"{}\" has changed from {} to {new_type}",
                    column.name,
                    self.table_name,
                    old.format_type()
                ));
            }
            Policy::NewTable => {}
        }
        finding
    }

    /// Adds to `finding` what keeps the values of `input` unchanged in `target`. With `is_intended`, the conversion is
    /// known to be what the user expects.
    fn review_conversion(&self, finding: &mut Finding, input: &Column, target: &Target<'_>, is_intended: bool) {
        if self.policy == Policy::Evolve {
            finding.alterations.extend(target.list_widenings(input, is_intended));
        }
        let may_round = self.node.definition().allow_rounding && input.data_type.is_numeric();
        if target.follows_type && !is_intended && !may_round && may_change_values(input, target.column) {
            let field_name = target.column.name.clone();
            finding.lossy_conversions.push(LossyConversion { input: input.clone(), field_name });
        }
    }

    /// Whether the types of the destination table show what those of its inputs were. In a table that Ferryline did
    /// not create, another type may be intended.
    fn has_derived_types(&self) -> bool {
        self.policy == Policy::Evolve && self.node.destination_table.is_managed
    }

    /// For a source column that the saved schema lacks.
    fn check_unknown_column(&self, column: &Column) -> Option<Finding> {
        if !self.has_derived_types() {
            return None;
        }
        self.compare_with_targets(column, list_targets(self.node, &column.name))
    }

    fn check_unsaved_inputs(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.has_derived_types() {
            for (input, target) in list_unsaved_inputs(self.plan, self.node) {
                findings.extend(self.compare_with_targets(&input, vec![target]));
            }
        }
        for finding in &mut findings {
            finding.is_type_saved = false;
        }
        findings
    }

    fn compare_with_targets(&self, input: &Column, mut targets: Vec<Target<'_>>) -> Option<Finding> {
        targets.retain(|target| !target.can_store(input));
        let old = SavedColumn::from_column(targets.first()?.column);
        let mut finding = self.create_finding(SchemaChangeKind::ColumnChanged, &input.name, Some(&old), Some(input));
        finding.is_source_change = false;
        for target in &targets {
            self.review_conversion(&mut finding, input, target, input.is_untyped() || target.has_conversion);
        }
        Some(finding)
    }

    /// Without a saved schema: the columns of a table that `sourceTables` created, for which the source has no value.
    fn list_orphaned_fields(&self) -> Vec<Finding> {
        let node = self.node;
        if self.policy != Policy::Evolve || !node.destination_table.is_managed || node.selected_table.is_none() {
            return Vec::new();
        }
        let definition = node.definition();
        let mut other_names: Vec<&String> =
            node.mapping.select.table.columns.iter().map(|column| &column.name).collect();
        other_names.extend(&definition.soft_delete_field);
        if let Some(history) = &definition.history {
            other_names.extend([&history.valid_from_field, &history.valid_to_field]);
        }
        let mut findings = Vec::new();
        for column in &node.destination_table.columns {
            if self.find_unwritten_field(&column.name).is_some()
                && !column.has_default
                && !other_names.iter().any(|name| is_same_name(name, &column.name))
            {
                let saved = SavedTable::from_table(&node.mapping.select.table);
                findings.push(self.handle_removed_column(&SavedColumn::from_column(column), &saved));
            }
        }
        findings
    }

    fn handle_removed_column(&self, old: &SavedColumn, saved: &SavedTable) -> Finding {
        let name = &old.name;
        let table_name = self.table_name;
        let mut finding = self.create_finding(SchemaChangeKind::ColumnRemoved, name, Some(old), None);
        if let Some(role) = self.find_protected_role(name, saved) {
            finding.failure = Some(format!("\"{table_name}\" no longer has {role} \"{name}\""));
            return finding;
        }
        let stale_field = self.find_unwritten_field(name);
        let was_copied = self.node.definition().all_fields && (stale_field.is_some() || !self.node.destination_exists);
        match (self.policy, stale_field) {
            _ if !was_copied => {}
            (Policy::Fail | Policy::KeepTable, _) => {
                finding.failure = Some(format!("\"{table_name}\" no longer has the copied column \"{name}\""));
            }
            (Policy::Evolve, Some(field)) => {
                finding.change.applied = true;
                finding.alterations.push(ColumnChange::AllowNulls(field.name.clone()));
                finding.warning = Some(format!(
                    "\"{table_name}\" no longer has the column \"{name}\". It stays in the destination, where it is no \
                     longer updated and is null in new rows."
                ));
            }
            (Policy::Evolve | Policy::NewTable, _) => {
                finding.change.applied = true;
                finding.warning = Some(format!("\"{table_name}\" no longer has the column \"{name}\"."));
            }
        }
        finding
    }

    /// Such a column fails the run under every policy. If it was renamed, its values would otherwise arrive unmasked
    /// under the new name, or rows would be matched by another key.
    fn find_protected_role(&self, name: &str, saved: &SavedTable) -> Option<&'static str> {
        let is_listed = |names: &[String]| names.iter().any(|listed| is_same_name(listed, name));
        let own = self.node.definition();
        // Under `sourceTables`, the main transfer may name columns that the definition of this table omits.
        let shared = if self.node.selected_table.is_some() { self.plan.main.definition() } else { own };
        let is_destination_key = own.all_fields
            && is_listed(&self.node.destination_table.primary_key)
            && self.find_unwritten_field(name).is_some();
        if is_listed(&own.exclude_fields) || is_listed(&shared.exclude_fields) {
            Some("the excluded column")
        } else if is_mapped_explicitly(own, name) {
            Some("the mapped column")
        } else if MaskedInputs::for_tree(self.related_transfers.iter().map(Arc::as_ref)).may_contain(name) {
            Some("a possible input of a mask, the column")
        } else if is_listed(own.cursor_field.as_slice()) || is_listed(shared.cursor_field.as_slice()) {
            Some("the cursor field")
        } else if is_listed(&saved.primary_key) || is_destination_key {
            Some("the key column")
        } else {
            None
        }
    }

    /// Whether `allFields` is all that decides if the source column `name` is copied.
    fn is_selected_by_all_fields(&self, name: &str) -> bool {
        let definition = self.node.definition();
        definition.all_fields
            && !self.node.mapping.select.table.is_virtual_column(name)
            && !is_excluded(definition, name)
            && !is_mapped_explicitly(definition, name)
    }

    fn find_unwritten_field(&self, name: &str) -> Option<&'a Column> {
        let folded_name = fold_case(name);
        let column = *self.destination_columns.get(&folded_name)?;
        (!column.computed && !self.written_fields.contains(&folded_name)).then_some(column)
    }

    fn create_finding(
        &self,
        kind: SchemaChangeKind,
        column_name: &str,
        before: Option<&SavedColumn>,
        after: Option<&Column>,
    ) -> Finding {
        let change = SchemaChange {
            kind,
            table: self.table_name.into(),
            column: Some(column_name.into()),
            before: before.map(SavedColumn::format_type),
            after: after.map(|column| SavedColumn::from_column(column).format_type()),
            applied: false,
        };
        Finding {
            change,
            is_source_change: true,
            alterations: Vec::new(),
            warning: None,
            failure: None,
            lossy_conversions: Vec::new(),
            is_type_saved: true,
        }
    }
}
