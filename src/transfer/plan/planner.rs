//! Walks a tree and binds each transfer to its tables. It continues after a problem, to report the others too.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::destination::{Destination, find_existing_table};
use super::destination_lookup::validate_destination_lookups;
use super::fields::ResolvedMapping;
use super::file_sources::{describe_new_files, validate_output_files};
use super::filter_pairs::FilterPairs;
use super::keys::contains_primary_key;
use super::mapping::MappingPlan;
use super::mapping_builder::MappingBuilder;
use super::masks::validate_saved_state;
use super::moves::validate_moved_table;
use super::replacement::validate_conversion_fields;
use super::source::{Source, describe_source, resolve_action_table};
use super::validation::{ValidationErrors, validate_shared_tables};
use super::{Connectors, Gather, IncrementalSource, Origin, Plan, PlanNode, SchemaContext};
use crate::auth::MaskKey;
use crate::checkpoint::Cursor;
use crate::connector::{Connector, Select, Table};
use crate::data::Column;
use crate::error::{Error, Result};
use crate::script::{ScriptInput, WorkerPool};
use crate::transfer::{Transfer, TransferType, Tree};

pub(super) struct Planner<'a> {
    pub source_store: &'a dyn Connector,
    pub destination_store: &'a dyn Connector,
    pub workers: &'a WorkerPool,
    pub errors: &'a mut ValidationErrors,
    pub schema_context: &'a SchemaContext,
    /// With `sourceTables`, those of the tables so far.
    pub transfers: Vec<Arc<Transfer>>,
    pub warnings: Vec<String>,
    /// The tables of the next root, if the selector has described them.
    pub described_tables: Option<DescribedTables>,
    /// The destination tables that the nodes so far create, each with its `destinationTable`.
    pub created_tables: Vec<(String, Table)>,
    mask_key: MaskKey,
    has_move: bool,
    is_incremental: bool,
}

pub(super) struct DescribedTables {
    pub source: Table,
    /// See `find_existing_table`.
    pub destination: Option<Table>,
}

/// What a child needs to know of its parent.
#[derive(Clone, Copy)]
pub(super) struct ParentContext<'a> {
    /// The source of the parent node or, with `gather_index`, of that gather.
    pub source: &'a Source,
    pub destination_table: &'a Table,
    /// The destination fields that the parent passes to its children.
    pub fields: &'a [Column],
    pub mapping: &'a MappingPlan,
    pub gather_index: Option<usize>,
}

/// The planned gathers of a node at every depth, and the child nodes that are still to be planned.
#[derive(Default)]
pub(super) struct ChildPlans<'a> {
    pub gathers: Vec<Gather>,
    /// The source of each of `gathers`.
    pub gather_sources: Vec<Source>,
    pub nodes: Vec<ChildNode<'a>>,
}

pub(super) struct ChildNode<'a> {
    pub tree: &'a Tree,
    pub parent_gather_index: Option<usize>,
}

impl Planner<'_> {
    /// Adds the problems that depend on tables to `errors`. The plan is valid only if `errors` stays empty.
    pub fn build_plan<'a>(
        connectors: Connectors,
        workers: &'a WorkerPool,
        tree: &'a Tree,
        schema_context: &'a SchemaContext,
        errors: &'a mut ValidationErrors,
    ) -> BoxFuture<'a, Result<Option<Plan>>> {
        Box::pin(async move {
            let Connectors { source: Some(source), destination: Some(destination), mask_key } = connectors else {
                return Ok(None);
            };
            let transfers: Vec<_> = tree.list_active().into_iter().map(|member| member.transfer.clone()).collect();
            let has_move = transfers.iter().any(|transfer| transfer.definition().r#move);
            let mut planner = Planner {
                source_store: &*source,
                destination_store: &*destination,
                workers,
                errors: &mut *errors,
                schema_context,
                transfers: Vec::new(),
                warnings: Vec::new(),
                described_tables: None,
                created_tables: Vec::new(),
                mask_key,
                has_move,
                is_incremental: tree.transfer.definition().is_incremental(),
            };
            let main = tree.transfer.clone();
            let roots = match &main.definition().source_tables {
                Some(selection) => planner.plan_selected_roots(&main, selection).await?,
                None => {
                    planner.transfers = transfers;
                    Vec::from_iter(planner.plan_node(tree, None).await?)
                }
            };
            if roots.is_empty() {
                return Ok(None);
            }
            if has_move {
                planner.validate_foreign_key_visibility(&tree.transfer).await?;
            }
            let Planner { transfers, warnings, .. } = planner;
            let alterations = schema_context.alterations.clone();
            let plan = Plan { source, destination, main, transfers, roots, alterations, has_move, warnings };
            // The selector has rejected tables with the same destination.
            if !plan.selects_tables() {
                validate_shared_tables(&plan, errors);
            }
            validate_saved_state(&plan, errors);
            validate_output_files(&plan, errors);
            validate_conversion_fields(&plan, errors);
            validate_destination_lookups(&plan, errors);
            Ok(Some(plan))
        })
    }

    fn get_transfer_index(&self, transfer: &Transfer) -> Result<usize> {
        // The tables of `sourceTables` have one id, and the last of them is being planned.
        let index = self.transfers.iter().rposition(|active| active.id == transfer.id);
        index.ok_or_else(|| Error::internal("an inactive transfer was planned"))
    }

    /// Plans `tree` and its descendants. Returns None if a problem prevents that.
    pub fn plan_node<'b>(
        &'b mut self,
        tree: &'b Tree,
        parent: Option<ParentContext<'b>>,
    ) -> BoxFuture<'b, Result<Option<PlanNode>>> {
        async move {
            let transfer = &tree.transfer;
            let parent_source = parent.map(|parent| parent.source);
            let (source, existing_table) = match self.described_tables.take() {
                Some(tables) => (self.bind_source(transfer, tables.source, None), Ok(tables.destination)),
                None => {
                    let existing_table = find_existing_table(self.destination_store, transfer.definition());
                    tokio::join!(self.resolve_source(transfer, parent_source), existing_table)
                }
            };
            let existing_table = match existing_table {
                Ok(Some(table)) => Ok(Some(self.schema_context.apply_alteration(table)?)),
                other => other,
            };
            let Some(source) = source? else { return Ok(None) };
            let children = self.plan_gathers(tree, &source).await?;
            self.validate_expression_fields(transfer, &source, parent_source, &children);
            let Some(destination) =
                self.resolve_destination(transfer, existing_table, &source, parent, &children).await?
            else {
                return Ok(None);
            };
            let incremental_source = match parent {
                None => self.resolve_incremental_source(transfer, &source, &destination).await?,
                Some(_) => None,
            };

            let (mapping, key_mapping) =
                self.build_mappings(tree, &source, &destination, parent, &children, incremental_source.as_ref())?;
            let (destination_columns, child_input_indices) = destination.list_read_columns(&mapping, &children);
            let child_inputs: Vec<_> =
                child_input_indices.iter().map(|index| destination_columns[*index].clone()).collect();
            self.validate_child_inputs(transfer, &mapping, &child_inputs);
            self.validate_move(transfer, &source, &destination).await?;
            if transfer.definition().history.is_some()
                && !list_returned_indices(&mapping, destination_columns.len(), &child_input_indices).is_empty()
            {
                let message = "With history, the destinationLinks of children must name fields that every row maps.";
                self.errors.get_mut(transfer).add("history", message);
            }
            let mut child_nodes = Vec::new();
            for child in &children.nodes {
                let context = ParentContext {
                    source: child.parent_gather_index.map_or(&source, |index| &children.gather_sources[index]),
                    destination_table: &destination.table,
                    fields: &child_inputs,
                    mapping: &mapping,
                    gather_index: child.parent_gather_index,
                };
                child_nodes.extend(self.plan_node(child.tree, Some(context)).await?);
            }

            let origin = self.resolve_origin(transfer, &source, &mapping.select, parent_source).await?;
            Ok(Some(PlanNode {
                transfer_index: self.get_transfer_index(transfer)?,
                transfer: transfer.clone(),
                origin,
                selected_table: None,
                incremental_source,
                destination_foreign_keys: Vec::new(),
                returned_indices: list_returned_indices(&mapping, destination_columns.len(), &child_input_indices),
                key_is_primary: contains_primary_key(&destination.table, &destination.key),
                keys_are_distinct: destination.has_distinct_keys(&source, &mapping),
                parent_scope: parent.and_then(|parent| destination.build_parent_scope(&destination_columns, parent)),
                link_storage: transfer.get_written_link_storage().map(String::from),
                needs_deduplication: self.needs_deduplication(transfer),
                parent_gather_index: parent.and_then(|parent| parent.gather_index),
                gathers: children.gathers,
                children: child_nodes,
                destination_table: destination.table,
                destination_exists: destination.exists,
                destination_filters: destination.filters,
                row_versioning: destination.row_versioning,
                mapping,
                key_mapping,
                destination_columns,
                child_input_indices,
            }))
        }
        .boxed()
    }

    fn needs_deduplication(&self, transfer: &Transfer) -> bool {
        transfer.definition().disable_dest_lookup && (self.has_move || self.is_incremental)
    }

    async fn resolve_source(&mut self, transfer: &Transfer, parent: Option<&Source>) -> Result<Option<Source>> {
        if let (Some(parent), TransferType::ScatterTransfer) = (parent, transfer.transfer_type) {
            return Ok(Some(parent.build_scatter_source()));
        }
        let definition = transfer.definition();
        let field = if definition.source_query.is_some() { "sourceQuery" } else { "sourceTable" };
        let table = match parent.zip(definition.source_table.as_deref()) {
            Some((parent, name)) if self.source_store.capabilities().is_paged => {
                parent.describe_child(self.source_store, name, &definition.source_links).await.map(Some)
            }
            None if definition.new_files_only => {
                describe_new_files(self.source_store, definition, self.schema_context).await
            }
            _ => describe_source(self.source_store, definition).await,
        };
        match self.errors.get_mut(transfer).collect_errors(field, table)?.flatten() {
            Some(table) => self.bind_source(transfer, table, parent),
            None => Ok(None),
        }
    }

    /// Applies the filters, exclusions and links of `transfer` to its source table.
    fn bind_source(&mut self, transfer: &Transfer, table: Table, parent: Option<&Source>) -> Result<Option<Source>> {
        let definition = transfer.definition();
        let problems = self.errors.get_mut(transfer);
        let mut source = Source::new(table, definition, problems)?;
        let table = &source.table;
        validate_moved_table(definition, table, self.has_move && parent.is_none(), problems);
        let deletes = definition.delete && transfer.transfer_type != TransferType::GatherTransfer;
        if deletes && table.has_row_security && definition.destination_filters.is_empty() {
            let message = format!(
                "A row-level security policy filters \"{}\", so delete would delete every row that it hides. \
                 Add destinationFilters that select this transfer's rows, or read as a user who bypasses the policy.",
                table.name
            );
            problems.add("destinationFilters", message);
        }
        if let Some(parent) = parent {
            source.resolve_links(&definition.source_links, parent, problems)?;
        }
        source.validate_path_fields(problems);
        Ok(Some(source))
    }

    async fn plan_gathers<'b>(&mut self, tree: &'b Tree, source: &Source) -> Result<ChildPlans<'b>> {
        let mut plans = ChildPlans::default();
        // Each entry is the node itself or a planned gather, whose children are still to be visited.
        let mut stack = vec![(tree, source.clone(), None)];
        while let Some((parent_tree, parent_source, parent_gather_index)) = stack.pop() {
            for child in parent_tree.list_active_children() {
                let transfer = &child.transfer;
                if transfer.transfer_type != TransferType::GatherTransfer {
                    plans.nodes.push(ChildNode { tree: child, parent_gather_index });
                    continue;
                }
                let Some(source) = self.resolve_source(transfer, Some(&parent_source)).await? else { continue };
                let exact_columns = list_joined_fields(child, &source.table);
                let select = Select { exact_columns, ..source.build_select(&source.list_all_indices()) };
                stack.push((child, source.clone(), Some(plans.gathers.len())));
                plans.gathers.push(Gather {
                    transfer_index: self.get_transfer_index(transfer)?,
                    transfer: transfer.clone(),
                    table_column_count: source.table.columns.len(),
                    join: source.build_parent_join(&select, &parent_source)?,
                    sort_indices: source
                        .resolve_sort_indices(&transfer.definition().table_links, self.errors.get_mut(transfer))?,
                    select,
                    parent_gather_index,
                });
                plans.gather_sources.push(source);
            }
        }
        Ok(plans)
    }

    async fn resolve_incremental_source(
        &mut self,
        root: &Transfer,
        source: &Source,
        destination: &Destination,
    ) -> Result<Option<IncrementalSource>> {
        let problems = self.errors.get_mut(root);
        if let Some(action_table) = root.definition().get_active_action_table() {
            let mut key_indices = source.list_key_indices();
            if key_indices.is_empty() {
                let key_mappings =
                    destination.mappings.iter().filter(|mapping| destination.key.contains(mapping.name()));
                key_indices.extend(key_mappings.filter_map(ResolvedMapping::get_copied_index));
            }
            let source_key = key_indices.into_iter().map(|index| source.table.columns[index].clone()).collect();
            return problems.collect_errors(
                "actionTable",
                resolve_action_table(self.source_store, action_table, source_key).await,
            );
        }
        let Some(name) = &root.definition().cursor_field else { return Ok(None) };
        Ok(problems
            .collect_errors("cursorField", Cursor::find_column(&source.table, name))?
            .map(|column| IncrementalSource::CursorField(Box::new(column))))
    }

    /// Returns `PlanNode::mapping` and `PlanNode::key_mapping`.
    fn build_mappings(
        &mut self,
        tree: &Tree,
        source: &Source,
        destination: &Destination,
        parent: Option<ParentContext<'_>>,
        children: &ChildPlans<'_>,
        incremental_source: Option<&IncrementalSource>,
    ) -> Result<(MappingPlan, Option<MappingPlan>)> {
        let definition = tree.transfer.definition();
        let is_root = parent.is_none();
        let is_scatter = tree.transfer.transfer_type == TransferType::ScatterTransfer;
        let has_children = tree.list_active_children().next().is_some();
        let needs_source_row = has_children || self.has_move || self.needs_deduplication(&tree.transfer);
        let required_indices = if needs_source_row || is_scatter {
            source.list_all_indices()
        } else {
            source.links.iter().map(|link| link.child_index).collect()
        };
        let cursor_column_index = match incremental_source {
            Some(IncrementalSource::CursorField(column)) => {
                Some(Column::find_index(&source.table.columns, &column.name)?)
            }
            _ => None,
        };
        let joined_source_fields = list_joined_fields(tree, &source.table);
        let child_input_fields: Vec<_> =
            destination.list_child_input_columns(children).into_iter().map(|column| column.name.clone()).collect();
        let builder = MappingBuilder {
            workers: self.workers,
            mask_key: &self.mask_key,
            source,
            destination,
            gathers: &children.gathers,
            parent,
            is_scatter,
            allow_rounding: definition.allow_rounding,
            required_indices: &required_indices,
            joined_source_fields: &joined_source_fields,
            child_input_fields: &child_input_fields,
            cursor_column_index,
            has_action_counter: is_root && definition.actions,
            needs_root_key: is_root && self.has_move,
            needs_context: has_children || self.has_move || definition.is_incremental(),
            needs_source_row,
        };
        let can_scan_keys =
            is_root && !destination.key.is_empty() && !self.source_store.capabilities().supports_queries;
        let filter_pairs = FilterPairs { definition, source, destination, can_scan_keys };
        filter_pairs.validate(self.errors.get_mut(&tree.transfer));
        let widened_conditions = filter_pairs.build_widened_conditions();
        let needs_key_scan = definition.delete && (definition.is_incremental() || widened_conditions.is_some());
        let mut key_mapping = needs_key_scan.then(|| builder.build_for_key()).transpose()?;
        if let (Some(key_mapping), Some(conditions)) = (&mut key_mapping, widened_conditions) {
            key_mapping.select.conditions = conditions;
        }
        Ok((builder.build()?, key_mapping))
    }

    /// A duplicate row is not looked up in the destination, so only its mapped fields are known.
    fn validate_child_inputs(&mut self, transfer: &Transfer, mapping: &MappingPlan, child_inputs: &[Column]) {
        let is_unmapped = |column: &&Column| mapping.fields.iter().all(|field| field.column.name != column.name);
        if self.needs_deduplication(transfer)
            && let Some(column) = child_inputs.iter().find(is_unmapped)
        {
            let message = format!(
                "With disableDestLookup and cursorField, actions or move, destinationLinks.parentField of a child must be \
                 a mapped field or the generated key; \"{}\" is neither.",
                column.name
            );
            self.errors.get_mut(transfer).add("disableDestLookup", message);
        }
    }

    async fn resolve_origin(
        &mut self,
        transfer: &Transfer,
        source: &Source,
        select: &Select,
        parent: Option<&Source>,
    ) -> Result<Origin> {
        let Some(parent) = parent else { return Ok(Origin::Root) };
        if transfer.transfer_type == TransferType::ScatterTransfer
            && let Some(expression) = &transfer.definition().scatter_expression
        {
            let result = self.workers.check_expression(expression).await;
            self.errors.get_mut(transfer).collect_errors("scatterExpression", result)?;
            let inputs = ["row", "parent"].map(|name| ScriptInput::row(name, parent.table.columns.clone()));
            return Ok(Origin::Scatter(self.workers.create_scatter_script(inputs.into(), expression.clone())));
        }
        Ok(Origin::SubTransfer(source.build_parent_join(select, parent)?))
    }
}

/// The columns of `table`, the source of `tree`, that the `sourceLinks` of its children refer to.
fn list_joined_fields(tree: &Tree, table: &Table) -> Vec<String> {
    let mut names = Vec::new();
    for child in tree.list_active_children() {
        if child.transfer.transfer_type == TransferType::ScatterTransfer {
            // A scatter's rows include the columns of its parent.
            names.extend(list_joined_fields(child, table));
        } else {
            let links = &child.transfer.definition().source_links;
            names.extend(links.iter().filter_map(|link| Some(table.get_column(&link.parent_field).ok()?.name.clone())));
        }
    }
    names
}

/// The generated key, and the inputs of children that the destination may fill with a default.
fn list_returned_indices(mapping: &MappingPlan, column_count: usize, child_input_indices: &[usize]) -> Vec<usize> {
    let is_returned = |index: &usize| match mapping.fields.get(*index) {
        Some(field) => {
            field.is_generated || (field.may_be_absent && !field.is_key && child_input_indices.contains(index))
        }
        None => child_input_indices.contains(index),
    };
    (0..column_count).filter(is_returned).collect()
}
