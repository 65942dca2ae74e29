//! Finds missing attributes, and combinations of attributes that would lose data.

use foldhash::HashMap;

use super::row_versioning::validate_row_versioning;
use super::{Plan, PlanNode};
use crate::connector::Capabilities;
use crate::data::is_same_name;
use crate::error::{Error, Problem, Problems, Result};
use crate::transfer::{Definition, SchemaChangePolicy, Transfer, TransferStatus, TransferType, Tree, TriggerPoint};

/// Both the data store and the table can cause this problem. With the same text, it is listed once.
pub(super) const MOVE_NEEDS_KEY: &str = "move needs an SQL table with a primary key as its source.";

/// The problems of a tree, by transfer id.
#[derive(Default)]
pub(super) struct ValidationErrors(HashMap<i64, Problems>);

impl ValidationErrors {
    pub fn get_mut(&mut self, transfer: &Transfer) -> &mut Problems {
        self.0.entry(transfer.id).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(Problems::is_empty)
    }

    /// The distinct problems of `tree`, with paths such as `subTransfers[0].sourceTable`.
    pub fn collect_subtree(&self, tree: &Tree) -> Problems {
        let mut problems = Problems::default();
        for problem in self.0.get(&tree.transfer.id).into_iter().flat_map(|problems| &problems.0) {
            if !problems.0.contains(problem) {
                problems.0.push(problem.clone());
            }
        }
        for (child_type, field) in TransferType::CHILD_FIELDS {
            for (index, child) in tree.list_children_of_type(child_type).enumerate() {
                problems.add_nested(&format!("{field}[{index}]"), self.collect_subtree(child));
            }
        }
        problems
    }

    pub fn into_result(self, tree: &Tree) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(Error::InvalidInput(self.collect_subtree(tree))) }
    }
}

/// Each is None if its data store is not named, or cannot be opened.
#[derive(Clone, Copy)]
pub(super) struct StoreCapabilities {
    pub source: Option<&'static Capabilities>,
    pub destination: Option<&'static Capabilities>,
}

/// Adds the problems that can be found without the tables.
pub(super) fn validate_tree(root: &Tree, capabilities: StoreCapabilities, errors: &mut ValidationErrors) {
    for member in root.list_active() {
        if let Err(error) = member.transfer.require_intact() {
            return errors.get_mut(&member.transfer).0.push(Problem { field: None, message: error.to_string() });
        }
    }
    validate_root(root, errors.get_mut(&root.transfer));
    Validator { root, capabilities }.validate_subtree(root, &mut Vec::new(), errors);
}

fn validate_root(root: &Tree, problems: &mut Problems) {
    let code = &root.transfer.code;
    let definition = root.transfer.definition();
    if !definition.enabled {
        problems.add("enabled", format!("The transfer \"{code}\" is disabled. Enable it to run it."));
    }
    if definition.status == TransferStatus::Archived {
        problems.add("status", format!("The transfer \"{code}\" is archived. Give it another status to run it."));
    }
    for (field, store_name) in [("source", &definition.source), ("destination", &definition.destination)] {
        if store_name.is_none() {
            problems.add(field, format!("{field} must name a data store."));
        }
    }
    if definition.cursor_field.is_some() && definition.actions {
        problems.add("cursorField", "Use either cursorField or actions, not both.");
    }
    if definition.actions && definition.action_table.is_none() {
        problems.add("actionTable", "With actions, actionTable must name the table that lists the changes.");
    }
    let has_child_tables =
        root.list_active()[1..].iter().any(|member| member.transfer.transfer_type != TransferType::ScatterTransfer);
    if definition.is_incremental() && has_child_tables && !definition.cursor_covers_children {
        problems.add(
            "cursorCoversChildren",
            "A cursor or actions would miss changes to the rows of sub-transfers and gathers. \
             Set cursorCoversChildren if every such change also marks its main row as changed.",
        );
    }
}

struct Validator<'a> {
    root: &'a Tree,
    capabilities: StoreCapabilities,
}

impl<'a> Validator<'a> {
    /// `ancestors` lead from the root to the parent of `tree`.
    fn validate_subtree(&self, tree: &'a Tree, ancestors: &mut Vec<&'a Tree>, errors: &mut ValidationErrors) {
        let transfer = &tree.transfer;
        let problems = errors.get_mut(transfer);
        validate_required_attributes(transfer, problems);
        if transfer.transfer_type != TransferType::Transfer {
            self.validate_child(transfer, problems);
        }
        // The transfers whose rows are written or rejected together with those of this one.
        let lineage: Vec<&Tree> = ancestors.iter().copied().chain(tree.list_active()).collect();
        if transfer.transfer_type != TransferType::GatherTransfer {
            self.validate_deletes(transfer.definition(), &lineage, problems);
        }
        if transfer.definition().r#move {
            self.validate_move(transfer, ancestors, &lineage, problems);
        }
        if transfer.definition().source_query.is_some() {
            self.validate_source_query(transfer, problems);
        }
        if transfer.definition().schema_changes == Some(SchemaChangePolicy::Evolve)
            && self.capabilities.destination.is_some_and(|store| store.supports_row_writes && !store.can_alter_tables)
        {
            problems
                .add("schemaChanges", "The destination cannot alter its tables, so schemaChanges cannot be EVOLVE.");
        }
        validate_row_versioning(transfer, self.capabilities.destination, problems);
        self.validate_triggers(transfer.definition(), problems);
        if self.capabilities.destination.is_some_and(|destination| destination.replaces_tables) {
            validate_file_destination(transfer, problems);
        }
        ancestors.push(tree);
        for child in tree.list_active_children() {
            self.validate_subtree(child, ancestors, errors);
        }
        ancestors.pop();
    }

    fn validate_child(&self, transfer: &Transfer, problems: &mut Problems) {
        let definition = transfer.definition();
        let root = self.root.transfer.definition();
        for (field, store_name, root_store_name) in
            [("source", &definition.source, &root.source), ("destination", &definition.destination, &root.destination)]
        {
            if let (Some(store_name), Some(root_store_name)) = (store_name, root_store_name)
                && !is_same_name(store_name, root_store_name)
            {
                let message = format!(
                    "A tree is one transaction, so a child uses its parent's data stores: \"{root_store_name}\", not \
                     \"{store_name}\". Leave {field} out."
                );
                problems.add(field, message);
            }
        }
        if definition.cursor_field.is_some() {
            problems.add("cursorField", "Only a main transfer can have a cursor.");
        }
        if definition.source_tables.is_some() {
            problems.add("sourceTables", "Only a main transfer can have sourceTables.");
        }
        if definition.actions {
            problems.add("actions", "Only a main transfer can have actions.");
        }
        if transfer.transfer_type != TransferType::GatherTransfer
            && definition.delete
            && definition.destination_links.is_empty()
        {
            problems.add(
                "destinationLinks",
                "With delete, destinationLinks must join a child's destination rows to its parent's.",
            );
        }
    }

    fn validate_deletes(&self, definition: &Definition, lineage: &[&Tree], problems: &mut Problems) {
        if definition.delete_all {
            let members = self.root.list_active();
            let conflicts = [
                (is_set_in_any(&members, |member| member.cursor_field.is_some()), "a cursor"),
                (is_set_in_any(&members, |member| member.actions), "actions"),
                (is_set_in_any(&members, |member| member.r#move), "move"),
                (is_set_in_any(lineage, |member| member.continue_on_error), "continueOnError"),
            ];
            for (_, setting) in conflicts.into_iter().filter(|(is_set, _)| *is_set) {
                problems.add(
                    "deleteAll",
                    format!("deleteAll with {setting} would delete rows that are not written again."),
                );
            }
        }
        if definition.delete && !definition.source_filters.is_empty() && definition.destination_filters.is_empty() {
            problems.add(
                "destinationFilters",
                "delete with sourceFilters would delete every row outside them. Add destinationFilters that select this \
                 transfer's rows.",
            );
        }
    }

    fn validate_move(&self, transfer: &Transfer, ancestors: &[&Tree], lineage: &[&Tree], problems: &mut Problems) {
        if is_set_in_any(lineage, |member| member.delete) {
            problems.add("move", "move with delete would delete the moved rows from the destination in the next run.");
        }
        let is_scatter = |transfer: &Transfer| transfer.transfer_type == TransferType::ScatterTransfer;
        if is_scatter(transfer) || ancestors.iter().any(|ancestor| is_scatter(&ancestor.transfer)) {
            problems.add("move", "The rows of a scatter, and of its descendants, cannot be moved.");
        }
        if transfer.transfer_type == TransferType::GatherTransfer
            && ancestors.last().is_some_and(|parent| !parent.transfer.definition().r#move)
        {
            problems
                .add("move", "The parent would be gathered again without the moved rows. Set move on the parent too.");
        }
        if self.capabilities.source.is_some_and(|source| !source.supports_row_writes) {
            problems.add("move", MOVE_NEEDS_KEY);
        }
    }

    fn validate_source_query(&self, transfer: &Transfer, problems: &mut Problems) {
        if transfer.definition().source_table.is_some() {
            problems.add("sourceQuery", "Use either sourceTable or sourceQuery, not both.");
        }
        if transfer.transfer_type == TransferType::ScatterTransfer {
            problems.add("sourceQuery", "A scatter reads no table, so it cannot have a sourceQuery.");
        }
        if is_set_in_any(&self.root.list_active(), |member| member.r#move) {
            problems
                .add("sourceQuery", "move deletes rows of tables, so no transfer of its tree can have a sourceQuery.");
        }
        if self.capabilities.source.is_some_and(|source| !source.supports_source_queries) {
            problems.add("sourceQuery", "Only a SQL database can run a query.");
        }
    }

    fn validate_triggers(&self, definition: &Definition, problems: &mut Problems) {
        for (index, trigger) in definition.triggers.iter().enumerate() {
            let capabilities = match trigger.at {
                TriggerPoint::SourceBefore | TriggerPoint::SourceAfter => self.capabilities.source,
                TriggerPoint::DestinationBefore | TriggerPoint::DestinationAfter => self.capabilities.destination,
            };
            if capabilities.is_some_and(|store| !store.supports_procedures) {
                problems.add(format!("triggers[{index}]"), "Only PostgreSQL and MySQL have stored procedures.");
            }
        }
    }
}

fn is_set_in_any(trees: &[&Tree], is_set: fn(&Definition) -> bool) -> bool {
    trees.iter().any(|tree| is_set(tree.transfer.definition()))
}

fn validate_required_attributes(transfer: &Transfer, problems: &mut Problems) {
    use TransferType::{GatherTransfer, ScatterTransfer, SubTransfer};
    let transfer_type = transfer.transfer_type;
    let definition = transfer.definition();
    let selects_tables = definition.source_tables.is_some();
    let has_source = definition.source_table.is_some() || definition.source_query.is_some() || selects_tables;
    if transfer_type != ScatterTransfer && !has_source {
        problems.add("sourceTable", "sourceTable must name the table to read.");
    }
    if transfer_type != GatherTransfer && definition.destination_table.is_none() && !selects_tables {
        problems.add("destinationTable", "destinationTable must name the table to write.");
    }
    if matches!(transfer_type, SubTransfer | GatherTransfer) && definition.source_links.is_empty() {
        problems.add("sourceLinks", "sourceLinks must join a child's source rows to its parent's.");
    }
    if transfer_type == ScatterTransfer && definition.scatter_expression.is_none() {
        problems.add(
            "scatterExpression",
            "A scatter needs a scatterExpression that returns an array for the parent's row.",
        );
    }
    if transfer_type == ScatterTransfer && !definition.exclude_fields.is_empty() {
        problems.add("excludeFields", "A scatter reads no table. Set excludeFields on the transfer that reads it.");
    }
    if transfer_type == ScatterTransfer && !definition.source_filters.is_empty() {
        problems.add("sourceFilters", "A scatter reads no table. Filter the array in scatterExpression.");
    }
}

fn validate_file_destination(transfer: &Transfer, problems: &mut Problems) {
    let definition = transfer.definition();
    let unsupported_settings = [
        (definition.cursor_field.is_some(), "cursorField", "a cursor"),
        (definition.actions, "actions", "actions"),
        (definition.r#move, "move", "move"),
        (definition.autogenerate_key, "autogenerateKey", "generated keys"),
        (transfer.transfer_type == TransferType::SubTransfer, "destination", "sub-transfers"),
        (transfer.transfer_type == TransferType::ScatterTransfer, "destination", "scatters"),
        (!definition.add && transfer.transfer_type == TransferType::Transfer, "add", "add switched off"),
        (!definition.destination_filters.is_empty(), "destinationFilters", "destinationFilters"),
    ];
    for (_, field, setting) in unsupported_settings.into_iter().filter(|(is_set, ..)| *is_set) {
        problems.add(field, format!("A file destination is replaced by a full copy, so it cannot have {setting}."));
    }
}

/// `delete` would treat the rows that another transfer of the tree writes to the same table as missing from its source.
pub(super) fn validate_shared_tables(plan: &Plan, errors: &mut ValidationErrors) {
    let nodes = plan.list_nodes();
    for node in &nodes {
        if !node.deletes_missing_rows()
            || !node.definition().destination_filters.is_empty()
            || node.link_storage.is_some()
        {
            continue;
        }
        if let Some(other) = nodes.iter().find(|other| can_delete_rows_of(node, other)) {
            let message = format!(
                "delete would delete the rows that \"{}\" writes to \"{}\". Add destinationFilters that select this \
                 transfer's rows.",
                other.transfer.code, node.destination_table.name
            );
            errors.get_mut(&node.transfer).add("destinationFilters", message);
        }
    }
}

fn can_delete_rows_of(node: &PlanNode, other: &PlanNode) -> bool {
    let is_in_scope = match (&node.parent_scope, &other.parent_scope) {
        (Some(scope), Some(other_scope)) => scope.child_columns == other_scope.child_columns,
        (scope, _) => scope.is_none(),
    };
    other.transfer_index != node.transfer_index
        && other.destination_table.name == node.destination_table.name
        && is_in_scope
}
